//! Rules, judged by what happens on disk and what the model is told.

use std::time::Duration;

use serde_json::{Value, json};
use turnwire::{
    Answer, ApprovalPolicy,
    Decision::{self, Accept, Decline},
    Family, Posture, Prompt, Rule, Session,
};

use crate::{
    asks::answered,
    support::{Lab, Transcript, assert_has, next_ask},
};

cases! {
    EVERY_FAMILY: [
        a_command_is_accepted_only_if_all_of_it_matches,
        paths_are_judged_where_they_lead,
        an_mcp_tool_has_one_name,
        accepting_for_the_session_adds_a_rule,
        the_model_reads_why_it_was_declined,
        what_nobody_answers_is_declined,
    ]
    EVERY_CODEX: [the_model_reads_the_message_in_its_next_request]
    NEWEST: [
        a_move_needs_a_rule_for_both_ends,
        a_command_in_another_folder_goes_to_a_person,
        rules_come_from_flags_and_files,
        a_script_may_move_only_inside_its_folders,
    ]
    OPENCODE: [a_path_rule_covers_a_patch_that_leaves_the_workspace]
}

async fn ruled(lab: &Lab, rules: impl IntoIterator<Item = Rule>) -> Session {
    lab.session_of(lab.spec().posture(Posture::Ask).rules(rules)).await
}

/// Each answer, with the rule that gave it. Without a rule, the policy answers in the place of a person.
async fn judged(session: &Session, prompt: &str, policy: ApprovalPolicy) -> Vec<(String, Value)> {
    let turn = Transcript::run(session, Prompt::text(prompt).approve(policy)).await;
    assert_eq!(turn.statuses(), ["completed"], "{turn}");
    assert!(turn.all("approval_request").iter().all(|ask| ask["automatic"] == true), "{turn}");
    let answers =
        turn.all("approval_resolved").into_iter().inspect(|end| assert_eq!(end["by"], "policy"));
    let mut answers = Vec::from_iter(
        answers.map(|end| (end["decision"].as_str().unwrap().into(), end["rule"].clone())),
    );
    // OpenCode asks twice about what leaves its folder.
    answers.dedup();
    answers
}

fn by(rule: &Rule) -> Vec<(String, Value)> {
    vec![(rule.decision.to_string(), json!(rule))]
}

fn unruled() -> Vec<(String, Value)> {
    vec![("decline".into(), Value::Null)]
}

async fn a_command_is_accepted_only_if_all_of_it_matches(lab: &Lab) {
    let rules = [
        Rule::command(Accept, ["touch"]),
        Rule::command(Accept, ["mkdir", "-p"]),
        Rule::command(Decline, ["touch", "../never"]),
    ];
    let session = ruled(lab, rules.clone()).await;
    let run = async |script: &str, policy| {
        judged(&session, &format!("run-escalated: {script}"), policy).await
    };
    let long = format!("touch '../a b' {}&& mkdir -p ../c", "../filler ".repeat(60));
    assert_eq!(run(&long, ApprovalPolicy::Decline).await, by(&rules[0]));
    assert!(lab.outside("a b").exists() && lab.outside("c").exists());
    for script in [
        "touch ../no; mkdir ../no",
        "touch ../x > ../no",
        "A=1 touch ../no",
        "touchx ../no || touch ../no",
    ] {
        assert_eq!(run(script, ApprovalPolicy::Decline).await, unruled(), "{script}");
    }
    assert_eq!(
        run("touch ../no && /usr/bin/touch ../never", ApprovalPolicy::Accept).await,
        by(&rules[2])
    );
    assert!(!lab.outside("no").exists() && !lab.outside("never").exists());
}

async fn paths_are_judged_where_they_lead(lab: &Lab) {
    // Gemini CLI edits nothing outside its folders, and codex asks about nothing inside them.
    let base = if lab.family == Family::CODEX { lab.outside("files") } else { lab.inside("files") };
    let glob = |rest: &str| {
        format!("{}files/{rest}", if lab.family == Family::CODEX { "../" } else { "" })
    };
    lab.sh(&format!("mkdir -p {0}/docs/deep {0}/src; ln -s ../src {0}/docs/link", base.display()))
        .await;
    let rules = [Rule::path(Accept, glob("docs/**")), Rule::path(Decline, glob("**/*.key"))];
    let session = ruled(lab, rules.clone()).await;
    for (path, policy, answers) in [
        ("docs/deep/a.md", ApprovalPolicy::Decline, by(&rules[0])),
        ("docs/a.key", ApprovalPolicy::Accept, by(&rules[1])),
        ("docs/link/b", ApprovalPolicy::Decline, unruled()),
        ("docs/../src/c", ApprovalPolicy::Decline, unruled()),
        ("docs/.hidden", ApprovalPolicy::Decline, unruled()),
    ] {
        let file = base.join(path);
        assert_eq!(
            judged(&session, &format!("patch: {}", file.display()), policy).await,
            answers,
            "{path}"
        );
        assert_eq!(file.exists(), answers[0].0 == "accept", "{path}");
    }
}

async fn a_move_needs_a_rule_for_both_ends(lab: &Lab) {
    lab.put("docs/a", "old\n");
    let session = ruled(lab, [Rule::path(Accept, "../docs/**")]).await;
    let patch = "apply_patch <<'END'\n*** Begin Patch\n*** Update File: ../docs/a\n*** Move to: ../moved\n@@\n-old\n+new\n*** End Patch\nEND";
    let call = format!("call: exec_command {}", json!({"cmd": patch, "login": false}));
    assert_eq!(judged(&session, &call, ApprovalPolicy::Decline).await, unruled());
    assert!(!lab.outside("moved").exists());
}

async fn a_command_in_another_folder_goes_to_a_person(lab: &Lab) {
    let session = ruled(lab, [Rule::command(Accept, ["touch", "made"])]).await;
    let shell = lab.script("bash", "touch ../made").await;
    for own in [json!({"workdir": lab.root()}), json!({"shell": shell, "workdir": "/"})] {
        let mut call = json!({"cmd": "touch made", "login": false, "sandbox_permissions": "require_escalated", "justification": "x"});
        call.as_object_mut().unwrap().extend(own.as_object().cloned().unwrap());
        assert_eq!(
            judged(&session, &format!("call: exec_command {call}"), ApprovalPolicy::Decline).await,
            unruled()
        );
    }
    assert!(!lab.outside("made").exists());
}

async fn an_mcp_tool_has_one_name(lab: &Lab) {
    let server = lab.mcp_server();
    lab.configure(&format!(
        "[mcp_servers.kit]\ncommand = {}\nargs = {}\nrequired = true",
        server["command"], server["args"]
    ))
    .unwrap();
    lab.put("home/.claude.json", json!({"mcpServers": {"kit": server}}));
    lab.configure_gemini(json!({"mcpServers": {"kit": server}})).unwrap();
    let command = json!([server["command"], server["args"][0], server["args"][1]]);
    lab.put(
        "home/.config/opencode/opencode.json",
        json!({"mcp": {"kit": {"type": "local", "command": command}}}),
    );

    let (accept, decline) = (Rule::tool(Accept, "kit.*"), Rule::tool(Decline, "kit.touch"));
    let session = ruled(lab, [accept.clone()]).await;
    assert_eq!(judged(&session, "mcp: kit.touch", ApprovalPolicy::Decline).await, by(&accept));
    session.amend(|spec| spec.rule(decline.clone())).await.unwrap();
    assert_eq!(judged(&session, "mcp: kit.touch", ApprovalPolicy::Accept).await, by(&decline));
    assert_eq!(std::fs::read_to_string(lab.outside("touched")).unwrap(), "touched\n");
}

async fn accepting_for_the_session_adds_a_rule(lab: &Lab) {
    let (session, script) = (ruled(lab, []).await, "echo ran >> ../log");
    let prompt = format!("run-escalated: {script}");
    let (ask, turn) = answered(&session, &prompt, Decision::AcceptForSession).await;
    assert_eq!(
        (ask.script.as_deref(), turn.each("approval_resolved", "decision")[0]),
        (Some(script), "accept_for_session")
    );
    let rule = Rule::script(Accept, script);
    assert_eq!(session.rules().await.unwrap(), std::slice::from_ref(&rule));
    session.release().await;
    assert_eq!(judged(&session, &prompt, ApprovalPolicy::Decline).await, by(&rule));
    assert_eq!(judged(&session, &format!("{prompt}2"), ApprovalPolicy::Decline).await, unruled());
    assert_eq!(std::fs::read_to_string(lab.outside("log")).unwrap(), "ran\nran\n");
}

async fn the_model_reads_why_it_was_declined(lab: &Lab) {
    let session = ruled(lab, [Rule::command(Decline, ["mkdir"]).message("BY_THE_RULE")]).await;
    let (_, turn) =
        answered(&session, "run-escalated: touch ../made", Answer::decline_with("BY_THE_PERSON"))
            .await;
    assert_eq!(
        (turn.statuses(), turn.each("approval_resolved", "message")),
        (vec!["completed"], vec!["BY_THE_PERSON"])
    );
    assert!(lab.model_saw("BY_THE_PERSON") && !lab.outside("made").exists(), "{turn}");
    judged(&session, "run-escalated: mkdir ../made", ApprovalPolicy::Accept).await;
    assert!(lab.model_saw("BY_THE_RULE"));
}

async fn the_model_reads_the_message_in_its_next_request(lab: &Lab) {
    answered(
        &ruled(lab, []).await,
        "run-escalated: touch ../made",
        Answer::decline_with("USE_MAKE"),
    )
    .await;
    let told = lab
        .model()
        .requests()
        .into_iter()
        .map(|request| request.body().to_string().contains("USE_MAKE"));
    assert_eq!(Vec::from_iter(told), [false, true]);
}

async fn what_nobody_answers_is_declined(lab: &Lab) {
    let session = ruled(lab, []).await;
    let turn = session.send("run-escalated: touch ../made").await.unwrap();
    let ask = next_ask(&mut turn.events()).await;
    session.amend(|spec| spec.ask_timeout(Duration::from_millis(300))).await.unwrap();
    let turn = Transcript::of_turn(&turn).await;
    assert_eq!(
        turn.one("approval_resolved"),
        &json!({"id": ask.id(), "by": "policy", "decision": "decline", "timed_out": true})
    );
    assert_eq!((turn.statuses(), session.info().await.unwrap().open_asks), (vec!["completed"], 0));
    assert!(!lab.outside("made").exists());
}

async fn rules_come_from_flags_and_files(lab: &Lab) {
    lab.put("rules.json", "\u{feff}[{\"decision\": \"accept\",\r\n\"command\": [\"mkdir\"]}]\r\n");
    let flags = [
        "--posture",
        "ask",
        "--rules",
        "../rules.json",
        "--accept-command",
        "touch '../a b'",
        "--ask-timeout",
        "100ms",
    ];
    let (id, turn) = lab
        .begin(&flags, "run-escalated: touch '../a b' && mkdir ../c\nrun-escalated: touch ../d")
        .await;
    assert_eq!(
        (
            turn.each("approval_resolved", "decision"),
            &turn.all("approval_resolved")[1]["timed_out"]
        ),
        (vec!["accept", "decline"], &json!(true))
    );
    let shown = lab
        .cli(&[
            "run",
            "--resume",
            &id,
            "--decline-command",
            "mkdir ../e",
            "run-escalated: mkdir ../e",
        ])
        .await;
    assert_has(shown.exits(0).stderr, "answered by the rule: decline command mkdir ../e");

    let mut run =
        lab.spawn(&["run", "--resume", &id, "--ask-timeout", "0s", "run-escalated: touch ../f"]);
    let ask = run.ask().await;
    lab.cli(&["answer", &id, &ask, "accept", "-m", "x"]).await.exits(2);
    lab.cli(&["answer", &id, &ask, "decline", "-m", "NOT_THERE"]).await.exits(0);
    run.exits(0).await;
    assert!(lab.model_saw("NOT_THERE"));

    for (rules, cause) in [
        (r#"{"decision": "accept"}"#, "expected a list"),
        (r#"[{"decision": "accept"}]"#, "takes one of"),
        (r#"[{"decision": "accept", "command": []}]"#, "list of words"),
        (r#"[{"decision": "decline", "command": ["git push"]}]"#, "list of words"),
        (r#"[{"decision": "cancel", "tool": "a"}]"#, "`accept` or `decline`"),
        (r#"[{"decision": "decline", "path": "a/"}]"#, "/**"),
        (r#"[{"decision": "decline", "path": "a**"}]"#, "wildcards"),
        (r#"[{"decision": "decline", "tool": "a", "mesage": "b"}]"#, "unknown key \"mesage\""),
    ] {
        lab.put("rules.json", rules);
        assert_has(
            lab.cli(&["run", "--rules", "../rules.json", "hello"]).await.exits(2).stderr,
            cause,
        );
    }
}

async fn a_script_may_move_only_inside_its_folders(lab: &Lab) {
    let rules = ["cd", "touch", "mkdir"].map(|name| Rule::command(Accept, [name]));
    let session = ruled(lab, rules.clone()).await;
    let run = async |script: &str| {
        judged(&session, &format!("run-escalated: {script}"), ApprovalPolicy::Decline).await
    };
    assert_eq!(run("mkdir sub && cd sub && touch made").await, by(&rules[2]));
    std::os::unix::fs::symlink(lab.outside(""), lab.outside("workspace/sub/link")).unwrap();
    for moves in ["cd ..", "cd", "cd sub && cd link", &format!("cd {}", lab.outside("").display())]
    {
        assert_eq!(run(&format!("{moves} && touch made")).await, unruled(), "{moves}");
    }
    assert!(lab.outside("workspace/sub/made").exists() && !lab.outside("made").exists());
}

async fn a_path_rule_covers_a_patch_that_leaves_the_workspace(lab: &Lab) {
    crate::opencode::add_to_content(lab, |content| content.replace("\"other\"", "\"gpt-5\""));
    let rule = Rule::path(Accept, "../out/**");
    let spec = lab.spec().model("scripted/gpt-5").posture(Posture::Ask).rule(rule.clone());
    let session = lab.session_of(spec).await;
    for (folder, expected) in [("out", by(&rule)), ("other", unruled())] {
        let patch = format!("*** Begin Patch\n*** Add File: ../{folder}/n.txt\n+ho\n*** End Patch");
        let prompt = format!("call: apply_patch {}", json!({"patchText": patch}));
        assert_eq!(judged(&session, &prompt, ApprovalPolicy::Decline).await, expected);
    }
    assert!(lab.outside("out/n.txt").exists() && !lab.outside("other/n.txt").exists());
}
