//! What the transcript tells of codex, above all with its default model.

use std::fs;

use serde_json::json;
use turnwire::{Answer, AskType, Posture, Prompt};

use crate::support::{Lab, Transcript, assert_has, eventually, next_ask, say};

cases! {
    LOGGED_IN: [
        a_command_that_the_sandbox_stops_is_there_once,
        a_scripts_error_and_a_rerouted_model_are_events,
        a_patch_over_a_file_shows_what_it_replaces,
        a_schema_is_made_strict_or_refused_with_the_reason,
        each_failure_has_its_code_and_its_sentence,
    ]
    CODEX: [a_command_that_the_sandbox_stops_is_there_once, run_waits_for_a_sub_agent_that_outlives_the_turn]
    NEWEST_LOGGED_IN: [the_answer_is_whole_and_has_no_commentary, a_question_is_an_ask_and_its_answer_is_steered_in, a_generated_image_has_its_path]
}

async fn a_command_that_the_sandbox_stops_is_there_once(lab: &Lab) {
    lab.shell("git init -q && mkdir sub && touch draft.txt").await.exits(0);
    let session = lab.session(Posture::WorkspaceWrite).await;
    let commands =
        Vec::from_iter((0..8).map(|n| format!("rm -v draft.txt; git add -A; exit 1{n}")));
    let script = String::from_iter(commands.iter().map(|command| format!("run: {command}\n")));
    for _ in ["start", "resume"] {
        let turn = Transcript::run(&session, script.as_str()).await;
        let (calls, results) = (turn.all("tool_call"), turn.all("tool_result"));
        assert_eq!(
            (calls.len(), results.len(), lab.inside("draft.txt").exists()),
            (8, 8, false),
            "{turn}"
        );
        for (n, command) in commands.iter().enumerate() {
            assert_has(&calls[n]["input"]["command"], command);
            assert_eq!(
                (&calls[n]["input"]["cwd"], &results[n]["exit_code"]),
                (&json!(lab.workspace()), &json!(10 + n))
            );
        }
        session.stop().await.unwrap();
    }
    let longest = format!("run: : '{}'; git add -A", "\"".repeat(100_000));
    assert_eq!(Transcript::run(&session, longest).await.each("tool_result", "status"), ["failed"]);
}

async fn a_scripts_error_and_a_rerouted_model_are_events(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let source = "for (const n of [1, 2, 3]) await tools.exec_command({cmd: `touch f${n}`, login: false}); throw new Error('boom')";
    let turn = Transcript::run(&session, format!("js: {source}")).await;
    assert_eq!(
        turn.each("tool_call", "tool"),
        ["command", "command", "command", "script"],
        "{turn}"
    );
    assert_has(turn.each("tool_call", "title")[2], "touch f3");
    assert_eq!(
        (&turn.all("tool_call")[3]["input"]["source"], turn.each("tool_result", "status")[3]),
        (&json!(source), "failed")
    );
    assert_has(turn.each("tool_result", "output")[3], "Error: boom");

    let turn = Transcript::run(&session, "reroute: other-model").await;
    assert_has(turn.notice("model_rerouted"), "other-model");
}

async fn the_answer_is_whole_and_has_no_commentary(lab: &Lab) {
    let script =
        "say: Looking.\nrun: true\npart: First half.\ncomment: Nearly there.\nsay: Second half.";
    let run = lab.cli(&["run", script]).await.exits(0);
    assert_eq!(run.stdout, "First half.\n\nSecond half.\n");
    ["Looking.", "Nearly there."].iter().for_each(|remark| assert_has(&run.stderr, remark));

    let turn = lab.cli(&["run", "--json", script]).await.exits(0).events();
    assert_eq!(turn.answer(), "First half.\n\nSecond half.");
    assert_eq!(turn.each("text", "phase"), ["commentary", "answer", "commentary", "answer"]);
    assert_eq!(turn.each("text_delta", "phase"), turn.each("text", "phase"));

    let objects = lab.cli(&["run", "--json", "part: {\"a\": 1}\nsay: {\"a\": 2}"]).await.exits(0);
    assert_eq!(objects.events().answer(), "{\"a\": 2}");

    let silent =
        lab.cli(&["run", "--json", "comment: Only a remark.\nsay:"]).await.exits(0).events();
    assert_eq!(silent.one("turn_result").get("text"), None);
}

async fn a_patch_over_a_file_shows_what_it_replaces(lab: &Lab) {
    let service = lab.service().await;
    let change = |before: &str| format!("@@ -1,2 +1 @@\n-{before}\n hello\n");
    for posture in [Posture::WorkspaceWrite, Posture::Unrestricted] {
        lab.put("workspace/a.txt", "old\nhello\n");
        let session = service.create(lab.spec().posture(posture)).await.unwrap();
        let turn = Transcript::run(&session, "patch: a.txt\npatch: new.txt").await;
        let diffs = Vec::from_iter(
            turn.all("tool_call").iter().map(|call| call["input"]["diff"].as_str().unwrap()),
        );
        assert_eq!(
            diffs[0],
            format!("--- {0}\n+++ {0}\n{1}", lab.inside("a.txt").display(), change("old")),
            "{posture}"
        );
        assert!(diffs[1].starts_with("--- /dev/null\n"), "{posture}: {}", diffs[1]);
        fs::remove_file(lab.inside("new.txt")).unwrap();
    }
    lab.put("beyond.txt", "theirs\nhello\n");
    let patch = format!("patch: {}", lab.outside("beyond.txt").display());
    let (session, turn) = service.start(lab.spec().posture(Posture::Ask), patch).await.unwrap();
    let ask = next_ask(&mut turn.events()).await;
    assert_has(ask.diff.as_ref().unwrap(), &change("theirs"));
    session.answer(ask.id(), Answer::accept()).await.unwrap();
    assert_eq!(Transcript::of_turn(&turn).await.one("tool_call")["input"]["diff"], json!(ask.diff));
}

async fn a_schema_is_made_strict_or_refused_with_the_reason(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let keys = json!({"name": {"type": "string"}, "note": {"type": "string"}});
    let loose = json!({"type": "object", "properties": keys, "required": ["name"]});
    let turn = Transcript::run(&session, Prompt::text("hi").output_schema(loose)).await;
    assert_has(turn.notice("schema_narrowed"), "note");
    assert_eq!(
        lab.model().requests()[0].body()["text"]["format"]["schema"],
        json!({"type": "object", "properties": keys, "required": ["name", "note"], "additionalProperties": false})
    );
    let list =
        Prompt::text("hi").output_schema(json!({"type": "array", "items": {"type": "string"}}));
    let refused = session.send(list).await.unwrap().wait().await.unwrap();
    assert_has(refused.error.unwrap(), "top level must be one object");
    assert_eq!((refused.code.as_deref(), lab.model().requests().len()), (Some("invalid_input"), 1));
    assert_eq!(say(&session, "say: still here").await, "still here");
}

async fn each_failure_has_its_code_and_its_sentence(lab: &Lab) {
    let service = lab.service().await;
    let body = |kind: &str, message: &str| json!({"error": {"type": kind, "code": kind, "message": message}});
    for (script, code, sentence) in [
        ("abort: insufficient_quota No credit.".into(), "quota_spent", "billing"),
        ("abort: context_length_exceeded Too long.".into(), "context_full", "context window"),
        (
            format!("reject: 429 {}", body("rate_limit_exceeded", "Slow down.")),
            "rate_limited",
            "429",
        ),
        (
            format!("reject: 400 {}", body("exceed_context_size_error", "It does not fit.")),
            "context_full",
            "It does not fit.",
        ),
        (
            format!("reject: 400 {}", body("invalid_request_error", "No such model.")),
            "model_failed",
            "No such model.",
        ),
        // The reset time is in no header, only in the account's usage.
        ("fail: 429 usage_limit_reached 3000".into(), "quota_spent", "usage limit"),
        (
            format!("reject: 401 {}", body("token_revoked", "Revoked.")),
            "unauthorized",
            "sign in again",
        ),
    ] {
        let result =
            service.start(lab.spec(), script.as_str()).await.unwrap().1.wait().await.unwrap();
        let error = result.error.unwrap();
        assert!(
            result.code.as_deref() == Some(code)
                && error.contains(sentence)
                && !error.contains('{'),
            "{script}: {:?} {error}",
            result.code
        );
        let wait = result
            .resets_at
            .map(|time| humantime::parse_rfc3339(&time).unwrap().elapsed().unwrap_err().duration());
        assert_eq!(
            wait.is_some_and(|wait| (2900..=3000).contains(&wait.as_secs())),
            script.ends_with("3000"),
            "{script}"
        );
    }
}

async fn run_waits_for_a_sub_agent_that_outlives_the_turn(lab: &Lab) {
    let task = json!({"message": "run: until [ -e go ]; do sleep 0.1; done\nrun-escalated: touch ../made\nsay: child done"});
    let mut run = lab.spawn(&[
        "run",
        "--posture",
        "ask",
        "--approve",
        "ask",
        &format!("call: spawn_agent {task}\nsay: parent done"),
    ]);
    assert_eq!(run.until("turn_result").await["text"], "parent done");
    lab.put("workspace/go", "");
    let ask = run.ask().await;
    lab.cli(&["answer", &run.session(), &ask, "accept"]).await.exits(0);
    let transcript = run.exits(0).await;
    assert_eq!(
        (transcript.each("text", "text"), lab.outside("made").exists()),
        (vec!["parent done", "child done"], true)
    );

    let task = json!({"message": "hang"});
    let mut run = lab.spawn(&["run", &format!("call: spawn_agent {task}\nsay: parent done")]);
    run.until("turn_result").await;
    run.signal(crate::support::processes::Signal::Interrupt);
    run.exits(0).await;

    for (limit, child) in [("model_silence=5s", "stream: 3 600"), ("idle=2s", "hang")] {
        let script = format!("call: spawn_agent {}\nsay: parent done", json!({"message": child}));
        let run = lab.cli(&["run", "--limit", limit, &script]).await.exits(0);
        assert_has(run.stderr, "a sub-agent was stopped unfinished");
    }
}

async fn a_question_is_an_ask_and_its_answer_is_steered_in(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let asking = format!(
        "call: request_user_input_async {}",
        json!({"questions": [{"title": "Which colour?", "options": ["green", "blue"]}]})
    );
    lab.model().when(r#"My answer to "Which colour?": blue"#, "say: Blue it is.");
    let turn = session.send(format!("{asking}\nstream: 9000 0.05")).await.unwrap();
    let ask = next_ask(&mut turn.events()).await;
    assert_eq!(
        (ask.kind, ask.is_async, &*ask.questions[0].options[1].label),
        (AskType::Question, true, "blue")
    );
    lab.cli(&["answer", session.id().as_str(), ask.id().as_str(), "q1=blue"]).await.exits(0);
    assert_eq!(Transcript::of_turn(&turn).await.answer(), "Blue it is.");
    eventually("the answer has merged", async || {
        Transcript::of(&session).await.statuses() == ["merged", "completed"]
    })
    .await;

    let stalled = format!("{asking}\nhang");
    let run = lab
        .cli(&["run", "--json", "--approve", "ask", "--limit", "model_silence=3s", &stalled])
        .await;
    assert_eq!(run.events().one("turn_result")["code"], "model_silent");

    let unanswered = Transcript::run(&session, format!("{asking}\nsay: I chose green.")).await;
    assert_eq!(
        (unanswered.answer(), unanswered.each("approval_resolved", "by")),
        ("I chose green.", vec!["turn_end"])
    );
}

async fn a_generated_image_has_its_path(lab: &Lab) {
    let session = lab.session(Posture::WorkspaceWrite).await;
    let turn = Transcript::run(
        &session,
        "js: await tools.image_gen__imagegen({prompt: 'a green square'})",
    )
    .await;
    assert_eq!(turn.each("tool_call", "tool"), ["image_generation"], "{turn}");
    assert!(
        fs::read(turn.each("tool_result", "output")[0]).unwrap().starts_with(b"\x89PNG"),
        "{turn}"
    );
}
