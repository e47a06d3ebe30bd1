//! Turns, the queue, the events, and resume.

use std::fs;

use serde_json::json;
use turnwire::{
    Answer, ErrorKind, HostTool, Listing, Posture, Prompt, Rewind, SessionStatus, TurnStatus,
    WhichTurn,
};

use crate::support::{Lab, Transcript, assert_has, next_ask, say, schema, until};

cases! {
    CODEX: [
        a_second_process_resumes_with_memory_and_repeats_no_event,
        prompts_sent_before_the_handshake_run_in_order,
        every_kind_of_activity_becomes_an_event,
        deltas_are_throttled_and_carry_only_new_text,
        usage_is_each_turns_own_across_a_restart,
        configuration_is_sent_again_on_resume,
        new_instructions_reach_the_model_once,
        a_retry_tells_a_settled_ask_from_an_open_one,
        a_tool_that_codex_would_refuse_makes_no_session,
        a_used_thread_is_never_replaced,
        a_thread_with_no_turn_is_recreated_quietly,
        the_schema_check_fails_on_what_codex_rejects,
    ]
    OLDEST: [a_second_process_resumes_with_memory_and_repeats_no_event]
    STAND_IN: [
        a_key_or_an_id_makes_a_retry_harmless,
        a_rejected_prompt_leaves_no_trace,
        an_environment_is_used_and_never_stored,
        sessions_are_listed_in_pages,
        finished_deltas_are_pruned_and_the_text_stays,
    ]
}

async fn a_second_process_resumes_with_memory_and_repeats_no_event(lab: &Lab) {
    let first =
        lab.cli(&["run", "--json", "the codeword is plum\nstream: 5 0.06"]).await.exits(0).events();
    assert_eq!(first.answer(), "0 1 2 3 4 ");
    assert_eq!(first.each("text_delta", "text").concat(), first.answer());
    let session = first.session().to_string();

    let second =
        lab.cli(&["run", "--json", "--resume", &session, "recall"]).await.exits(0).events();
    assert_has(second.answer(), "the codeword is plum");
    assert_eq!(lab.history().len(), 2);
    assert!(second.0[0]["seq"].as_u64() > first.0.last().unwrap()["seq"].as_u64());
    let (before, after) = (first.all("lifecycle")[0], second.all("lifecycle")[0]);
    assert_eq!(
        (&before["resumed"], &after["resumed"], &after["handle"]),
        (&json!(false), &json!(true), &before["handle"])
    );
    assert_eq!(format!("codex-{}", after["version"].as_str().unwrap()), lab.engine.to_string());
    assert_eq!(after["transport"], "stdio");
    assert_eq!(lab.sent("thread/resume")[0]["excludeTurns"], true);

    let folded = |events: Vec<serde_json::Value>| {
        Vec::from_iter(events.into_iter().filter(|event| event["kind"] != "text_delta"))
    };
    assert_eq!(folded(lab.log(&session).await.0), folded([first.0, second.0].concat()));
}

async fn prompts_sent_before_the_handshake_run_in_order(lab: &Lab) {
    // No engine can start while its home is locked.
    let gate = fs::File::open(lab.codex_home()).unwrap();
    gate.lock().unwrap();
    let session = lab.session(Posture::ReadLocal).await;
    let prompts = ["say: one", "say: two", "say: three"];
    let mut turns = Vec::new();
    for prompt in prompts {
        turns.push(session.send(prompt).await.unwrap());
    }
    assert_eq!(session.info().await.unwrap().status, SessionStatus::Queued);
    drop(gate);

    turns[2].wait().await.unwrap();
    let transcript = Transcript::of(&session).await;
    assert_eq!(transcript.each("turn_result", "text"), ["one", "two", "three"]);
    assert_eq!(transcript.all("turn_start").len(), 3);
    let seen: Vec<_> =
        lab.model().requests().iter().map(|request| request.user_messages()).collect();
    assert_eq!(seen, [&prompts[..1], &prompts[..2], &prompts[..3]]);
}

async fn every_kind_of_activity_becomes_an_event(lab: &Lab) {
    let session = lab.session(Posture::WorkspaceWrite).await;
    let script = "think\nsearch: rust\nplan\nrun: sleep 0.5; echo out; sleep 0.2; exit 3\npatch: a.txt\nsay: done";
    let turn = Transcript::run(&session, script).await;
    assert_eq!(turn.answer(), "done");
    assert_eq!(turn.one("thought")["text"], "Let me think.");
    assert_eq!(turn.one("plan")["steps"][1], json!({"step": "Mend it", "status": "in_progress"}));
    assert_eq!(turn.each("tool_call", "tool"), ["web_search", "command", "file_change"]);
    assert_eq!(turn.each("tool_result", "status"), ["completed", "failed", "completed"]);
    let command = turn.all("tool_result")[1];
    assert_eq!((&command["output"], &command["exit_code"]), (&json!("out\n"), &json!(3)));
    assert_has(&turn.one("diff")["diff"], "+hello");
    assert_eq!(fs::read_to_string(lab.inside("a.txt")).unwrap(), "hello\n");
    assert_eq!(turn.one("usage")["input_tokens"], 40);
}

async fn deltas_are_throttled_and_carry_only_new_text(lab: &Lab) {
    let session =
        lab.service_with(&[("delta_interval", "1h")]).await.create(lab.spec()).await.unwrap();
    let turn = Transcript::run(
        &session,
        "run: sleep 1; for n in 1 2 3 4 5; do echo $n; sleep 0.1; done\nstream: 300 0.001",
    )
    .await;
    for (kind, whole) in [("text_delta", turn.answer()), ("tool_delta", "1\n2\n3\n4\n5\n")] {
        // The first goes at once, and the rest just before the final event.
        let [first, rest] = turn.all(kind)[..] else { panic!("{turn}") };
        assert_eq!(turn.each(kind, "text").concat(), whole);
        assert_eq!(
            (&first["offset"], &rest["offset"]),
            (&json!(0), &json!(first["text"].as_str().unwrap().len()))
        );
    }
}

async fn usage_is_each_turns_own_across_a_restart(lab: &Lab) {
    let service = lab.service().await;
    let session = service.create(lab.spec()).await.unwrap();
    for prompt in ["one", "run: true", "three"] {
        say(&session, prompt).await;
    }
    service.shutdown().await;
    let session = lab.service().await.session(session.id()).await.unwrap();
    say(&session, "four").await;
    let transcript = Transcript::of(&session).await;
    assert_eq!(
        Vec::from_iter(transcript.all("usage").iter().map(|usage| &usage["total_tokens"])),
        [15, 30, 15, 15]
    );
}

async fn configuration_is_sent_again_on_resume(lab: &Lab) {
    // The provider exists only in the session, and codex's default one would need a login.
    fs::write(
        lab.codex_home().join("config.toml"),
        "features.plugins = false\nanalytics.enabled = false\n",
    )
    .unwrap();
    let provider =
        format!(r#"model_providers.own={{ name = "own", base_url = "{}/v1" }}"#, lab.model().url());
    let flags = [
        "--model",
        "m",
        "-c",
        "model_provider=own",
        "-c",
        &provider,
        "-c",
        "features.shell_tool=false",
        "--instructions",
        "Be brief.",
    ];
    let first = lab.cli(&[&["run", "--json", "one"], &flags[..]].concat()).await.exits(0).events();
    lab.cli(&["run", "--resume", first.session().as_str(), "two"]).await.exits(0);

    let request = lab.model().requests().pop().unwrap();
    assert_eq!(
        (request.user_messages(), &request.body()["model"]),
        (vec!["one".into(), "two".into()], &json!("m"))
    );
    assert!(!request.tools().contains(&"exec_command".into()));
    assert_has(request.body(), "Be brief.");
    assert!(!lab.log(first.session().as_str()).await.to_string().contains("base_url"));
}

async fn new_instructions_reach_the_model_once(lab: &Lab) {
    let session = lab.session_of(lab.spec().instructions("PERSONA_ONE")).await;
    let counts_after_a_resume = async || {
        say(&session, "hello").await;
        session.stop().await.unwrap();
        let input = lab.model().requests().pop().unwrap().body()["input"].to_string();
        ["PERSONA_ONE", "PERSONA_TWO"].map(|persona| input.matches(persona).count())
    };
    for _ in 0..2 {
        assert_eq!(counts_after_a_resume().await, [1, 0]);
    }
    session.amend(|spec| spec.instructions("PERSONA_TWO")).await.unwrap();
    for _ in 0..2 {
        assert_eq!(counts_after_a_resume().await[1], 1);
    }
    session.rewind(Rewind::to("2".parse::<WhichTurn>().unwrap()).memory_only()).await.unwrap();
    assert_eq!(counts_after_a_resume().await[1], 1);
}

async fn a_retry_tells_a_settled_ask_from_an_open_one(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    for is_open in [true, false] {
        let turn = session.send(Prompt::text("run-escalated: true").key("k")).await.unwrap();
        let ask = next_ask(&mut turn.events()).await;
        assert_eq!(session.awaits_answer(&ask).await.unwrap(), is_open);
        assert_eq!(session.answer(ask.id(), Answer::accept()).await.is_ok(), is_open);
        turn.wait().await.unwrap();
    }
}

async fn a_tool_that_codex_would_refuse_makes_no_session(lab: &Lab) {
    let service = lab.service().await;
    let with = |name: &str, schema| lab.spec().tool(HostTool::new(name, "Looks up.", schema));
    for name in ["look up", "mcp", "mcp__a", &"a".repeat(129)] {
        assert_has(service.create(with(name, json!({}))).await.unwrap_err(), "cannot be used");
    }
    assert_has(service.create(with("a", json!("x"))).await.unwrap_err(), "JSON object");
    let longest = with(&"a-_1".repeat(32), json!({"type": "object"}));
    assert_eq!(say(&service.create(longest).await.unwrap(), "hello").await, "ok");
}

async fn a_used_thread_is_never_replaced(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    say(&session, "remember me").await;
    session.stop().await.unwrap();
    fs::remove_dir_all(lab.codex_home().join("sessions")).unwrap();
    let turn = Transcript::run(&session, "recall").await;
    assert_eq!(turn.statuses(), ["failed"]);
    assert_has(&turn.one("error")["message"], "could not resume");
    assert_eq!(lab.model().requests().len(), 1);
}

async fn a_thread_with_no_turn_is_recreated_quietly(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    session.raw_request("thread/loaded/list", json!({})).await.unwrap();
    session.stop().await.unwrap();
    assert_eq!(say(&session, "say: hi").await, "hi");
    assert_eq!(Transcript::of(&session).await.all("error").len(), 0);
}

async fn the_schema_check_fails_on_what_codex_rejects(lab: &Lab) {
    lab.sends_bad_frames.set(true);
    let session = lab.session(Posture::ReadLocal).await;
    say(&session, "hi").await;
    let (schema, mut params) = (schema(lab), lab.sent("turn/start").remove(0));
    assert_eq!(schema.check_call("turn/start", &params), Ok(()));

    params["input"] = json!([{"type": "input_image", "image_url": "data:image/png;base64,"}]);
    assert_has(schema.check_call("turn/start", &params).unwrap_err(), "/input/0");
    assert_has(session.raw_request("turn/start", params).await.unwrap_err(), "unknown variant");
    assert_has(
        schema.check_call("thread/start", &json!({"sandbx": "read-only"})).unwrap_err(),
        "no param sandbx",
    );
    assert!(
        schema
            .check_answer("mcpServer/elicitation/request", &json!({"decision": "decline"}))
            .is_err()
    );
}

async fn a_key_or_an_id_makes_a_retry_harmless(lab: &Lab) {
    let service = lab.service().await;
    let keyed = |text| Prompt::text(text).key("ticket-42");
    let (session, turn) = service.start(lab.spec(), keyed("hello")).await.unwrap();
    turn.wait().await.unwrap();
    service.shutdown().await;

    let service = lab.service().await;
    let (again, retry) = service.start(lab.spec(), keyed("hello")).await.unwrap();
    assert_eq!((again.id(), retry.id()), (session.id(), turn.id()));
    assert_eq!(Transcript::run(&again, keyed("hello")).await.answer(), "hello");
    assert_eq!(again.send(keyed("changed")).await.unwrap_err().kind(), ErrorKind::Conflict);

    let minted = |text| Prompt::text(text).id("mine".parse().unwrap());
    assert_eq!(
        (say(&again, minted("two")).await, say(&again, minted("two")).await),
        ("two".into(), "two".into())
    );
    assert_eq!(
        service.start(lab.spec(), minted("two")).await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
    assert_eq!(lab.sent("turn/start").len(), 2);
}

async fn a_rejected_prompt_leaves_no_trace(lab: &Lab) {
    let service = lab.service_with(&[("queued_prompts", "2")]).await;
    for (prompt, kind, cause) in [
        (Prompt::text(" \n"), ErrorKind::InvalidInput, "empty"),
        (
            Prompt::text("é".repeat((1 << 20) + 1)),
            ErrorKind::LimitExceeded,
            "prompt_chars is 1048576",
        ),
        (Prompt::text("x").key("a\nb"), ErrorKind::InvalidInput, "control characters"),
        (Prompt::text("x").output_schema(json!(3)), ErrorKind::InvalidInput, "JSON object"),
    ] {
        let error = service.start(lab.spec(), prompt).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_has(error, cause);
    }
    assert_eq!(service.sessions(Listing::newest(9)).await.unwrap(), []);

    let (session, running) = service.start(lab.spec(), "wait").await.unwrap();
    let queued = session.send("é".repeat(1 << 20)).await.unwrap();
    assert_has(session.send("third").await.unwrap_err(), "queued_prompts is 2");
    until(&mut running.events(), "turn_start").await;
    running.interrupt().await.unwrap();
    assert_eq!(queued.wait().await.unwrap().status, TurnStatus::Completed);
    assert_eq!(Transcript::of(&session).await.all("input").len(), 2);
}

async fn an_environment_is_used_and_never_stored(lab: &Lab) {
    let environment = |fault| [("TURNWIRE_STAND_IN", fault), ("SECRET", "hunter2")];
    let service = lab.service().await;
    let spec =
        lab.spec().environment(environment("logged-out")).config("token", "hunter2 in config");
    assert!(
        !format!(
            "{spec:?} {:?} {:?}",
            Prompt::text("hunter2"),
            lab.config().environment(environment(""))
        )
        .contains("hunter2")
    );
    let session = service.create(lab.spec().environment(environment("logged-out"))).await.unwrap();
    assert_eq!(Transcript::run(&session, "hi").await.one("turn_result")["code"], "logged_out");
    service.shutdown().await;
    assert_eq!(lab.shell("grep -rl hunter2 \"$TURNWIRE_DATA_DIR\"").await.exits(1).stdout, "");

    let session = lab.service().await.session(session.id()).await.unwrap();
    assert_has(session.send("hi").await.unwrap_err(), "never stored");
    session.amend(|spec| spec.environment(environment(""))).await.unwrap();
    assert_eq!(say(&session, "hi").await, "hi");
}

async fn sessions_are_listed_in_pages(lab: &Lab) {
    let service = lab.open(turnwire::Config::in_memory().environment(lab.environment())).await;
    for name in ["a", "b", "c"] {
        service
            .start(lab.spec().id(name.parse().unwrap()), name)
            .await
            .unwrap()
            .1
            .wait()
            .await
            .unwrap();
    }
    assert_eq!(
        service.create(lab.spec().id("a".parse().unwrap())).await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
    let titles = async |listing| {
        Vec::from_iter(service.sessions(listing).await.unwrap().into_iter().map(|info| info.title))
    };
    assert_eq!(titles(Listing::newest(2)).await, ["c", "b"]);
    assert_eq!(titles(Listing::newest(2).before(2)).await, ["a"]);
    assert_eq!(titles(Listing::newest(2).in_folder(lab.root())).await, [""; 0]);
}

async fn finished_deltas_are_pruned_and_the_text_stays(lab: &Lab) {
    let run = lab.cli(&["run", "--json", "deltas 5000"]).await.exits(0).events();
    assert_eq!(run.each("text_delta", "text").concat(), run.answer());
    let log = lab.log(run.session().as_str()).await;
    assert_eq!((log.all("text_delta").len(), log.each("text", "text")), (0, vec![run.answer()]));
}
