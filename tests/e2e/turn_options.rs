//! What holds for one turn alone: plan mode, and Claude Code's model, effort, schema and compaction.

use serde_json::{Value, json};
use turnwire::{ApprovalPolicy, Family, Posture, Prompt};

use crate::support::{Lab, Transcript, Tty, assert_has, say};

cases! {
    PLANNERS: [a_plan_is_an_event_and_nothing_is_edited_until_the_next_prompt, a_new_process_leaves_plan_mode_too]
    CURRENT_USERS: [chat_takes_only_the_options_that_its_engine_has]
    CLAUDE: [
        a_model_and_an_effort_last_one_turn,
        a_schema_gives_the_answer_of_one_turn,
        compaction_is_a_turn_at_any_posture,
        a_plan_in_its_file_is_the_event,
        options_wait_for_a_background_sub_agent,
    ]
}

const PLAN: &str = "1. Paint it mauve.";

/// The directives with which the model gives its plan.
fn proposal(lab: &Lab) -> String {
    if lab.family == Family::CLAUDE {
        format!("say: {PLAN}\ncall: ExitPlanMode {{}}\nsay: Over to you.")
    } else {
        // Codex wants each tag on a line of its own.
        format!("lines: <proposed_plan>|{PLAN}|</proposed_plan>")
    }
}

fn last_request(lab: &Lab) -> Value {
    lab.model()
        .requests()
        .iter()
        .rfind(|request| !request.tools().is_empty())
        .unwrap()
        .body()
        .clone()
}

async fn a_plan_is_an_event_and_nothing_is_edited_until_the_next_prompt(lab: &Lab) {
    lab.dirty_project().await;
    for posture in
        [Posture::ReadLocal, Posture::WorkspaceWrite, Posture::Ask, Posture::Unrestricted]
    {
        let session = lab.session_of(lab.unrestricted().posture(posture)).await;
        say(&session, "hello").await;
        let (before, edit) =
            (lab.tree().await, format!("patch: {}", lab.inside(posture.as_str()).display()));
        let script =
            format!("{edit}\nrun: touch ran\nrun-escalated: touch escalated\n{}", proposal(lab));
        let turn = Transcript::run(
            &session,
            Prompt::text(script).plan(true).approve(ApprovalPolicy::Accept),
        )
        .await;
        assert_eq!(turn.one("proposed_plan")["text"].as_str().unwrap().trim(), PLAN, "{turn}");
        assert_has(turn.answer(), PLAN);
        assert_has(last_request(lab).to_string().to_lowercase(), "plan mode");
        assert_eq!(lab.tree().await, before, "{posture}");

        Transcript::run(&session, Prompt::text(edit).approve(ApprovalPolicy::Accept))
            .await
            .answer();
        assert_eq!(
            lab.inside(posture.as_str()).exists(),
            posture != Posture::ReadLocal,
            "{posture}"
        );
        assert_has(last_request(lab), PLAN);
        session.stop().await.unwrap();
    }
}

async fn a_new_process_leaves_plan_mode_too(lab: &Lab) {
    let (session, events) =
        lab.begin(&["--plan", "--posture", "workspace-write"], &proposal(lab)).await;
    events.one("proposed_plan");
    assert_has(
        lab.cli(&["log", &session]).await.exits(0).stdout,
        "nothing is edited until the next prompt",
    );
    lab.go_on(&session, &format!("patch: {}", lab.inside("made").display())).await;
    assert!(lab.inside("made").exists());
    if lab.family == Family::CODEX {
        lab.go_on(&session, "hello").await;
        let modes = Vec::from_iter(
            lab.sent("turn/start").iter().map(|turn| turn["collaborationMode"]["mode"].clone()),
        );
        assert_eq!(modes, [json!("plan"), json!("default"), Value::Null]);
    }

    let (planned, _) = lab.begin(&["--plan", "--posture", "workspace-write"], &proposal(lab)).await;
    let fork = lab.cli(&["fork", &planned]).await.exits(0).stdout;
    lab.go_on(fork.trim(), &format!("patch: {}", lab.inside("forked").display())).await;
    assert!(lab.inside("forked").exists());
    if lab.family == Family::CODEX {
        assert_eq!(lab.sent("turn/start").pop().unwrap()["collaborationMode"]["mode"], "default");
    }
}

async fn a_plan_in_its_file_is_the_event(lab: &Lab) {
    let session = lab.session(Posture::WorkspaceWrite).await;
    say(&session, Prompt::text("hello").plan(true)).await;
    let request = last_request(lab).to_string();
    let file =
        regex::Regex::new(r"/[^ ]*/plans/[\w-]+\.md").unwrap().find(&request).unwrap().as_str();
    let write = |path: &str| format!("call: Write {}", json!({"file_path": path, "content": PLAN}));
    let beside = file.replace("/plans/", "/plans/../");
    let script =
        format!("{}\n{}\ncall: ExitPlanMode {{}}\nsay: Over to you.", write(&beside), write(file));
    let turn = Transcript::run(&session, Prompt::text(script).plan(true)).await;
    assert_eq!(turn.each("tool_result", "status"), ["declined", "completed"], "{turn}");
    assert_eq!(
        (&turn.one("proposed_plan")["text"], turn.answer()),
        (&json!(PLAN), &*format!("{PLAN}\n\nOver to you."))
    );
    assert!(!std::path::Path::new(&beside).exists());
}

async fn a_model_and_an_effort_last_one_turn(lab: &Lab) {
    for settings in [json!({}), json!({"model": "mine", "effortLevel": "high"})] {
        lab.put("home/.claude/settings.json", settings);
        model_and_effort_come_back(lab).await;
    }
}

async fn model_and_effort_come_back(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let mut used = Vec::new();
    let (other, low) =
        (|| Prompt::text("say: b").model("other"), Prompt::text("say: c").effort("low"));
    for prompt in [Prompt::text("say: a"), other(), other(), low, Prompt::text("say: d")] {
        say(&session, prompt).await;
        let request = last_request(lab);
        used.push((request["model"].clone(), request["output_config"]["effort"].clone()));
    }
    assert_eq!([&used[1].0, &used[2].0, &used[3].1], ["other", "other", "low"]);
    assert_eq!((&used[4], &used[3].0), (&used[0], &used[0].0));
    assert_ne!(used[0].1, "low");
    assert_eq!(say(&session, "recall").await, r#"["say: a","say: b","say: b","say: c","say: d"]"#);
    // Turns with equal options share an engine.
    assert_eq!(Transcript::of(&session).await.each("lifecycle", "handle").len(), 4);
    assert_has(
        session.send(Prompt::text("a").model("--flag")).await.unwrap_err(),
        "cannot be empty, begin with `-`",
    );
}

async fn a_schema_gives_the_answer_of_one_turn(lab: &Lab) {
    let session = lab.session(Posture::Converse).await;
    say(&session, "hello").await;
    let schema = json!({"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]});
    let script = "say: Here it is.\ncall: StructuredOutput {\"colour\": 7}\ncall: StructuredOutput {\"colour\": \"mauve\"}";
    for _ in 0..2 {
        assert_eq!(
            say(&session, Prompt::text(script).output_schema(schema.clone())).await,
            r#"{"colour":"mauve"}"#
        );
    }
    assert_eq!(say(&session, "say: plain").await, "plain");
    assert!(lab.model().requests().last().unwrap().tools().is_empty());
}

async fn compaction_is_a_turn_at_any_posture(lab: &Lab) {
    for (posture, launches) in [(Posture::ReadLocal, 3), (Posture::Ask, 1)] {
        let session = lab.session(posture).await;
        for prompt in ["say: one", "say: two"] {
            say(&session, prompt).await;
        }
        let turn = Transcript::of_turn(&session.compact().await.unwrap()).await;
        assert_eq!(
            (turn.statuses(), turn.each("tool_result", "status")),
            (vec!["completed"], vec!["completed"]),
            "{turn}"
        );
        assert_eq!(turn.one("tool_call")["tool"], "compaction");
        assert_eq!(say(&session, "say: three").await, "three");
        assert_has(last_request(lab), "continued from a previous conversation");
        assert_eq!(Transcript::of(&session).await.each("lifecycle", "handle").len(), launches);

        lab.cli(&["rewind", session.id().as_str(), "2", "--memory-only"]).await.exits(0);
        assert_eq!(say(&session, "recall").await, r#"["say: one"]"#);
    }
    let empty = lab.session(Posture::ReadLocal).await;
    let turn = Transcript::of_turn(&empty.compact().await.unwrap()).await;
    assert_has(turn.answer(), "No messages to compact");
    assert_eq!(say(&empty, "say: first").await, "first");
}

async fn options_wait_for_a_background_sub_agent(lab: &Lab) {
    lab.put(
        "home/.claude/agents/behind.md",
        "---\nname: behind\ndescription: Works behind\nbackground: true\n---\nWork.",
    );
    let session = lab.session(Posture::Ask).await;
    let task = json!({"description": "d", "subagent_type": "behind", "prompt": "stream: 10 0.2\nsay: child done"});
    say(&session, format!("call: Agent {task}\nsay: parent done")).await;
    assert_eq!(say(&session, Prompt::text("say: other").model("other")).await, "other");
    let all = Transcript::of(&session).await;
    assert!(
        all.each("text", "text").contains(&"child done") && all.statuses() == ["completed"; 3],
        "{all}"
    );
}

async fn chat_takes_only_the_options_that_its_engine_has(lab: &Lab) {
    let has_them = [Family::CODEX, Family::CLAUDE].contains(&lab.family);
    let mut tty = Tty::spawn(lab, &["chat", "--engine", lab.family.as_str()]);
    tty.shows("/help").await;
    tty.enter("/model other").await;
    tty.shows(if has_them { "later messages use other" } else { "start one with --model" }).await;
    tty.enter("stream: 3").await;
    tty.shows("0 1 2").await;
    assert_eq!(lab.model().requests().last().unwrap().body()["model"] == "other", has_them);
    tty.enter("/plan").await;
    tty.shows(if has_them { "gets a plan" } else { "does not support plan mode" }).await;
    if lab.family == Family::CODEX {
        tty.enter(&proposal(lab)).await;
        tty.shows("that is its plan").await;
    }
    tty.press("\x04").await;
    tty.exits(0).await;
}
