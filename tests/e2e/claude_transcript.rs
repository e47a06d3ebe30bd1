//! What the transcript tells of Claude Code.

use std::fs;

use serde_json::json;
use turnwire::{Answer, ApprovalPolicy, Posture, Prompt};

use crate::support::{Lab, Transcript, assert_has, next_ask, samples};

cases! {
    CLAUDE: [
        an_edits_diff_is_what_happens_on_disk,
        a_command_has_its_folder_and_a_question_its_choices,
        a_request_that_is_skipped_is_declined,
        stdout_has_the_answer_alone,
        run_waits_for_a_sub_agent_and_its_asks,
        each_failure_has_its_code_and_its_sentence,
    ]
}

async fn an_edits_diff_is_what_happens_on_disk(lab: &Lab) {
    let long = String::from_iter(
        (1..=30).map(|n| if n % 12 == 0 { "old\n".into() } else { format!("line {n}\n") }),
    );
    let file = lab.inside("f.txt");
    let edit = |old: &str, new: &str, all: bool| {
        format!(
            "Edit {}",
            json!({"file_path": file, "old_string": old, "new_string": new, "replace_all": all})
        )
    };
    let cases = [
        (
            long.clone(),
            format!(
                "Write {}",
                json!({"file_path": file, "content": long.replace("line 20", "twenty")})
            ),
        ),
        (long.clone(), edit("old", "new", true)),
        (long.replace('\n', "\r\n"), edit("line 19\nline 20", "joined\ntwo", false)),
        (long.clone(), edit("line 21", "", false)),
    ];
    let service = lab.service().await;
    for posture in [Posture::Ask, Posture::WorkspaceWrite] {
        let session = service.create(lab.spec().posture(posture)).await.unwrap();
        for (before, call) in &cases {
            fs::write(&file, before).unwrap();
            let script = format!("call: Read {}\ncall: {call}", json!({"file_path": file}));
            let turn =
                Transcript::run(&session, Prompt::text(script).approve(ApprovalPolicy::Accept))
                    .await;
            let after = fs::read_to_string(&file).unwrap();
            assert_ne!(&after, before, "{turn}");
            let hunks = similar::TextDiff::from_lines(before, &after).unified_diff().to_string();
            let diff = format!("--- {0}\n+++ {0}\n{hunks}", file.display());
            assert_eq!(turn.all("tool_call")[1]["input"]["diff"], diff, "{call}");
            assert_eq!(
                turn.each("approval_request", "diff"),
                Vec::from_iter((posture == Posture::Ask).then_some(&diff))
            );
        }
    }
}

async fn a_command_has_its_folder_and_a_question_its_choices(lab: &Lab) {
    fs::create_dir(lab.inside("sub")).unwrap();
    let session = lab.session(Posture::Ask).await;
    let turn = Transcript::run(
        &session,
        Prompt::text("run: cd sub\nrun: touch made").approve(ApprovalPolicy::Accept),
    )
    .await;
    let folders =
        Vec::from_iter(turn.all("tool_call").iter().map(|call| call["input"]["cwd"].clone()));
    assert_eq!(folders, [json!(lab.workspace()), json!(lab.inside("sub"))]);
    assert_eq!(
        (&turn.one("approval_request")["cwd"], lab.inside("sub/made").exists()),
        (&folders[1], true)
    );

    let turn = session.send(samples::several_colours()).await.unwrap();
    let ask = next_ask(&mut turn.events()).await;
    assert!(ask.questions[0].multiple);
    session.answer(ask.id(), Answer::questions([("q1", "red"), ("q1", "blue")])).await.unwrap();
    assert_has(Transcript::of_turn(&turn).await.answer(), "red, blue");
}

async fn a_request_that_is_skipped_is_declined(lab: &Lab) {
    lab.set("TURNWIRE_LIMITS", "frame_bytes=70000");
    let write = json!({"file_path": lab.inside("made"), "content": "x".repeat(80_000)});
    let script = format!("call: Write {write}\nsay: over");
    let run =
        lab.cli(&["run", "--engine", "claude", "--posture", "workspace-write", &script]).await;
    assert_has(run.exits(1).stderr, "the frame with its result is longer than");
    assert!(lab.model_saw("because the request is longer than") && !lab.inside("made").exists());
}

async fn stdout_has_the_answer_alone(lab: &Lab) {
    let script =
        "say: Looking.\ncall: Glob {\"pattern\": \"*\"}\nsay: First half.\nsay: Second half.";
    let run = lab.cli(&["run", "--engine", "claude", script]).await.exits(0);
    assert_eq!(
        (&*run.stdout, run.stderr.contains("Looking.")),
        ("First half.\n\nSecond half.\n", true)
    );
    let turn = lab.cli(&["run", "--engine", "claude", "--json", script]).await.exits(0).events();
    assert_eq!(
        (turn.answer(), turn.each("text", "phase")),
        (run.stdout.trim_end(), vec!["commentary", "answer", "answer"])
    );
}

async fn run_waits_for_a_sub_agent_and_its_asks(lab: &Lab) {
    lab.put(
        "home/.claude/agents/behind.md",
        "---\nname: behind\ndescription: Works in the background.\nbackground: true\n---\nWork.",
    );
    for kind in ["general-purpose", "behind"] {
        let task = json!({"description": "Make it", "subagent_type": kind, "prompt": "stream: 5 0.2\nrun: touch made\nsay: child done", "run_in_background": true});
        let script = format!("call: Agent {task}\nsay: parent done");
        let mut run = lab.spawn(&[
            "run",
            "--engine",
            "claude",
            "--posture",
            "ask",
            "--approve",
            "ask",
            &script,
        ]);
        let ask = run.ask().await;
        let request = run.seen.0.last().unwrap().clone();
        assert_eq!(request["agent"], run.seen.all("tool_call")[0]["id"], "{}", run.seen);
        assert!(!lab.inside("made").exists());
        lab.cli(&["answer", &run.session(), &ask, "accept"]).await.exits(0);
        let transcript = run.exits(0).await;
        fs::remove_file(lab.inside("made")).unwrap();
        assert_eq!(transcript.each("turn_result", "text")[0], "parent done");
        assert_eq!(transcript.each("tool_result", "status"), ["completed"; 2], "{transcript}");
        assert!(transcript.each("text", "text").contains(&"child done"), "{transcript}");
        // The parent gets a background sub-agent's result in a turn of its own.
        let turns = if kind == "behind" { 2 } else { 1 };
        let log =
            lab.cli(&["log", "--json", transcript.session().as_str()]).await.exits(0).events();
        assert_eq!(log.statuses(), vec!["completed"; turns], "{log}");
    }
}

async fn each_failure_has_its_code_and_its_sentence(lab: &Lab) {
    lab.unset("ANTHROPIC_API_KEY");
    lab.set("CLAUDE_CODE_OAUTH_TOKEN", "dummy");
    lab.set("CLAUDE_CODE_MAX_RETRIES", "0");
    let body = |kind: &str, message: &str| json!({"type": "error", "error": {"type": kind, "message": message}});
    let reset = std::time::SystemTime::now() + std::time::Duration::from_secs(3000);
    let seconds = reset.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs();
    let spent = ["status=rejected", "representative-claim=five_hour", &format!("reset={seconds}")]
        .map(|header| format!("anthropic-ratelimit-unified-{header}"))
        .join(" ");
    let service = lab.service().await;
    for (reply, code, sentence) in [
        (
            format!("429 {spent} {}", body("rate_limit_error", "Limit.")),
            "quota_spent",
            "5-hour limit",
        ),
        (format!("429 {}", body("rate_limit_error", "Slow down.")), "rate_limited", "Slow down."),
        (
            format!("400 {}", body("invalid_request_error", "Your credit balance is too low.")),
            "quota_spent",
            "Credit balance",
        ),
        (
            format!("403 {}", body("permission_error", "OAuth token has been revoked.")),
            "unauthorized",
            "revoked",
        ),
        (
            format!(
                "400 {}",
                body("invalid_request_error", "prompt is too long: 9 tokens > 8 maximum")
            ),
            "context_full",
            "too long",
        ),
        (
            format!(
                "400 {}",
                body("exceed_context_size_error", "It exceeds the available context size.")
            ),
            "context_full",
            "context size",
        ),
        (
            format!("403 {}", body("permission_error", "Not for this model.")),
            "model_failed",
            "Not for this model.",
        ),
    ] {
        let (session, turn) = service.start(lab.spec(), format!("reject: {reply}")).await.unwrap();
        let result = turn.wait().await.unwrap();
        let error = result.error.unwrap();
        assert!(
            result.code.as_deref() == Some(code)
                && error.contains(sentence)
                && !error.contains('{'),
            "{reply}: {:?} {error}",
            result.code
        );
        assert_eq!(
            result.resets_at,
            reply.contains(&spent).then(|| humantime::format_rfc3339_seconds(reset).to_string())
        );
        if code == "model_failed" {
            assert_has(Transcript::of(&session).await.notice("model_rerouted"), "Switched to");
        }
        session.stop().await.unwrap();
    }
}
