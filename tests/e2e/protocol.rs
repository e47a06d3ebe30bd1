//! Steering, forks, compaction, options for one turn, host tools, sub-agents and the rest.

use std::fs;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use turnwire::{
    Answer, ApprovalPolicy, AskType, ErrorKind, Family, HostTool, Mode, Posture, Prompt, Turn,
    TurnStatus,
};

use crate::support::{Lab, Transcript, assert_has, eventually, next_ask, processes, say, until};

cases! {
    CODEX: [
        a_session_is_not_idle_while_a_sub_agent_runs_a_command,
        a_steering_prompt_is_not_accepted_under_anothers_policy,
        a_steering_prompt_joins_the_running_turn,
        steering_prompts_go_in_order_and_only_one_is_ever_in_doubt,
        a_steering_prompt_that_an_interrupt_would_lose_gets_its_own_turn,
        a_fork_shares_the_past_and_not_the_future,
        compaction_is_a_turn_in_the_queue,
        a_model_and_an_effort_last_for_one_turn,
        an_output_schema_reaches_the_model,
        the_host_program_provides_a_tool,
        a_thread_begun_in_codex_is_adopted,
        a_thread_held_by_another_program_is_a_typed_error_and_can_be_forked,
        a_sub_agents_ask_is_lifted_and_its_ending_is_its_own,
        an_interrupt_ends_sub_agents_and_their_commands,
        turns_that_the_engine_starts_are_recorded_and_a_prompt_gets_through,
        models_are_listed,
    ]
    STAND_IN: [a_refused_steer_is_queued_once]
}

fn steer(text: &str) -> Prompt {
    Prompt::text(text).mode(Mode::Steer)
}

async fn a_steering_prompt_joins_the_running_turn(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let turn = session.send("stream: 40 0.05").await.unwrap();
    until(&mut turn.events(), "text_delta").await;
    let result = session.send(steer("say: steered")).await.unwrap().wait().await.unwrap();
    assert_eq!((result.status, result.into.as_ref()), (TurnStatus::Merged, Some(turn.id())));
    let turn = Transcript::of_turn(&turn).await;
    assert_eq!((turn.answer(), turn.all("text").len()), ("steered", 2));
    assert_eq!(
        say(&session, steer("say: idle, so a turn of its own")).await,
        "idle, so a turn of its own"
    );
    assert_eq!(lab.history().len(), 3);
}

async fn steering_prompts_go_in_order_and_only_one_is_ever_in_doubt(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let prompts = ["stream: 40 0.05", "stream: 41 0.05", "stream: 42 0.05", "say: last"];
    let turn = session.send(prompts[0]).await.unwrap();
    until(&mut turn.events(), "text_delta").await;
    let mut steers = Vec::new();
    for prompt in &prompts[1..] {
        steers.push(session.send(steer(prompt)).await.unwrap());
    }
    for steer in &steers {
        assert_eq!(steer.wait().await.unwrap().into.as_ref(), Some(turn.id()));
    }
    assert_eq!(Transcript::of_turn(&turn).await.answer(), "last");
    assert_eq!(lab.history(), prompts);

    let frames = lab.frames();
    let first_frame = |method: &str, turn: &Turn| {
        let is_it = |frame: &str| frame.contains(method) && frame.contains(turn.id().as_str());
        frames.iter().position(|frame| is_it(&frame.2)).unwrap()
    };
    for pair in steers.windows(2) {
        assert!(first_frame("item/completed", &pair[0]) < first_frame("turn/steer", &pair[1]));
    }
}

async fn a_steering_prompt_that_an_interrupt_would_lose_gets_its_own_turn(lab: &Lab) {
    let session = lab.session_of(lab.spec().config("features.instant_interrupt", false)).await;
    let turn = session.send("stream: 9000 0.05").await.unwrap();
    until(&mut turn.events(), "text_delta").await;
    let waiting = session.send(steer("say: steered")).await.unwrap();
    eventually("it is sent", async || !lab.sent("turn/steer").is_empty()).await;
    turn.interrupt().await.unwrap();
    waiting.wait().await.unwrap();
    say(&session, "last").await;
    assert_eq!(lab.history(), ["stream: 9000 0.05", "say: steered", "last"]);
}

async fn a_refused_steer_is_queued_once(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let turn = session.send("wait").await.unwrap();
    let refused = session.send(steer("mine")).await.unwrap();
    until(&mut refused.events(), "notice").await;
    turn.interrupt().await.unwrap();
    assert_eq!(Transcript::of_turn(&refused).await.answer(), "mine");
    assert_eq!((lab.sent("turn/steer").len(), lab.sent("turn/start").len()), (1, 2));
}

async fn a_fork_shares_the_past_and_not_the_future(lab: &Lab) {
    let first = lab.cli(&["run", "--json", "--model", "own", "past"]).await.exits(0).events();
    let fork = lab.cli(&["fork", first.session().as_str()]).await.exits(0).stdout;
    lab.cli(&["run", "--resume", first.session().as_str(), "source's future"]).await.exits(0);
    let turn = lab
        .cli(&["run", "--json", "--resume", fork.trim(), "fork's future"])
        .await
        .exits(0)
        .events();
    assert_eq!(lab.history(), ["past", "fork's future"]);
    assert_eq!(
        (&lab.model().requests()[2].body()["model"], &turn.one("usage")["total_tokens"]),
        (&json!("own"), &json!(15))
    );
    assert_has(lab.log(fork.trim()).await.notice("forked"), first.session().as_str());
}

async fn compaction_is_a_turn_in_the_queue(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    session.send("say: a long answer").await.unwrap();
    let compaction = session.compact().await.unwrap();
    say(&session, "after").await;
    let compaction = Transcript::of_turn(&compaction).await;
    assert_eq!(
        (compaction.statuses(), compaction.each("tool_call", "tool")),
        (vec!["completed"], vec!["compaction"])
    );
    let last = lab.model().requests().pop().unwrap();
    assert!(
        !last.body()["input"].as_array().unwrap().iter().any(|item| item["role"] == "assistant")
    );
    session.stop().await.unwrap();
    lab.cli(&["compact", session.id().as_str()]).await.exits(0);
}

async fn a_model_and_an_effort_last_for_one_turn(lab: &Lab) {
    let file = lab.codex_home().join("config.toml");
    fs::write(
        &file,
        fs::read_to_string(&file).unwrap().replace("model = \"scripted\"", "model = \"gpt-5.5\""),
    )
    .unwrap();
    let session = lab.session(Posture::ReadLocal).await;
    let used = async |prompt: Prompt| {
        say(&session, prompt).await;
        let request = lab.model().requests().pop().unwrap();
        (request.body()["model"].clone(), request.body()["reasoning"]["effort"].clone())
    };
    let usual = used("one".into()).await;
    let special = || Prompt::text("two").model("gpt-5.6-sol").effort("xhigh");
    assert_eq!(used(special()).await, (json!("gpt-5.6-sol"), json!("xhigh")));
    assert_eq!(used("three".into()).await, usual);
    used(special()).await;
    session.stop().await.unwrap();
    assert_eq!(used("after a resume".into()).await, usual);
}

async fn an_output_schema_reaches_the_model(lab: &Lab) {
    let schema = json!({"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"], "additionalProperties": false});
    fs::write(lab.inside("schema.json"), format!("\u{feff}{schema}\r\n")).unwrap();
    let run =
        async |script| lab.cli(&["run", "--output-schema", "schema.json", script]).await.exits(0);
    let fitting = run("say: thinking aloud\nsay: {\"a\": 1}").await;
    assert_eq!((fitting.json(), fitting.stderr.contains("does not fit")), (json!({"a": 1}), false));
    assert_eq!(lab.model().requests()[0].body()["text"]["format"]["schema"], schema);
    assert_has(run("say: {}").await.stderr, "does not fit the schema");
}

async fn the_host_program_provides_a_tool(lab: &Lab) {
    let tool = HostTool::new(
        "lookup",
        "Looks a word up.",
        json!({"type": "object", "properties": {"word": {"type": "string"}}}),
    );
    let session = lab.session_of(lab.spec().tool(tool)).await;
    for (answer, status) in [
        (Answer::tool_output("a fruit"), "completed"),
        (Answer::tool_error("a fruit? no idea"), "failed"),
    ] {
        let turn = session.send(r#"call: lookup {"word": "plum"}"#).await.unwrap();
        let call = next_ask(&mut turn.events()).await;
        assert_eq!(
            (call.kind, call.tool.as_deref(), &call.input),
            (AskType::HostTool, Some("lookup"), &Some(json!({"word": "plum"})))
        );
        session.answer(call.id(), answer).await.unwrap();
        let turn = Transcript::of_turn(&turn).await;
        assert_has(turn.answer(), "a fruit");
        assert_eq!(turn.each("tool_result", "status"), [status]);
        session.stop().await.unwrap();
    }
    let absent =
        lab.cli(&["run", "--resume", session.id().as_str(), "call: lookup {}"]).await.exits(0);
    assert_has(absent.stdout, "is not running");
}

async fn a_thread_begun_in_codex_is_adopted(lab: &Lab) {
    let exec = lab
        .command(&lab.binary)
        .args(["exec", "--json", "--skip-git-repo-check", "from codex itself"])
        .output()
        .await
        .unwrap();
    let started: Value =
        serde_json::from_slice(exec.stdout.split(|byte| *byte == b'\n').next().unwrap()).unwrap();
    let turn = lab
        .cli(&["run", "--json", "--adopt", started["thread_id"].as_str().unwrap(), "recall"])
        .await
        .exits(0)
        .events();
    assert_eq!(
        (turn.answer(), &turn.one("usage")["total_tokens"]),
        (r#"["from codex itself"]"#, &json!(15))
    );
    assert_has(
        lab.cli(&["run", "--adopt", "00000000-0000-0000-0000-000000000000", "hi"])
            .await
            .exits(1)
            .stderr,
        "could not resume",
    );
}

async fn a_thread_held_by_another_program_is_a_typed_error_and_can_be_forked(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    say(&session, "past").await;
    session.stop().await.unwrap();

    let mut holder = lab
        .command(&lab.binary)
        .arg("app-server")
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let hello = json!({"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "other", "version": "1"}}});
    let resume = json!({"id": 2, "method": "thread/resume", "params": {"threadId": session.info().await.unwrap().handle}});
    holder
        .stdin
        .as_mut()
        .unwrap()
        .write_all(format!("{hello}\n{resume}\n").as_bytes())
        .await
        .unwrap();
    let mut lines = BufReader::new(holder.stdout.take().unwrap()).lines();
    while !lines.next_line().await.unwrap().unwrap().starts_with(r#"{"id":2,"result""#) {}

    let result = session.send("blocked").await.unwrap().wait().await.unwrap();
    assert_eq!(result.code.unwrap().parse(), Ok(ErrorKind::ThreadInUse));
    assert_has(result.error.unwrap(), "fork");
    assert_eq!(say(&session.fork().await.unwrap(), "recall").await, r#"["past"]"#);
    holder.wait().await.unwrap();
}

fn spawn_agent(script: &str) -> String {
    format!("call: spawn_agent {}", json!({"message": script}))
}

async fn a_sub_agents_ask_is_lifted_and_its_ending_is_its_own(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    let parent = session
        .send(spawn_agent("run-escalated: touch ../made\nsay: child done") + "\nsay: spawned")
        .await
        .unwrap();
    let request = until(&mut session.events(0), "approval_request").await;
    assert_eq!((request.agent().is_some(), request.turn()), (true, Some(parent.id())));
    assert_eq!(parent.wait().await.unwrap().text.as_deref(), Some("spawned"));

    // The child asks after its parent's turn, and ends in the middle of the next.
    let next =
        session.send("run: until [ -e go ]; do sleep 0.1; done\nsay: parent done").await.unwrap();
    until(&mut next.events(), "turn_start").await;
    session.answer(session.open_asks().await.unwrap()[0].id(), Answer::accept()).await.unwrap();
    let child_has_ended = async || {
        Transcript::of(&session)
            .await
            .0
            .iter()
            .any(|event| event["kind"] == "usage" && event["agent"].is_string())
    };
    eventually("the child ends", child_has_ended).await;
    assert!(lab.outside("made").exists());
    assert_eq!(Transcript::of(&session).await.statuses().len(), 1);
    fs::write(lab.inside("go"), "").unwrap();
    assert_eq!(next.wait().await.unwrap().status, TurnStatus::Completed);
}

async fn an_interrupt_ends_sub_agents_and_their_commands(lab: &Lab) {
    let session = lab.session(Posture::WorkspaceWrite).await;
    let turn =
        session.send(spawn_agent("run: sleep 601\nrun: touch marker") + "\nhang").await.unwrap();
    eventually("the child's command runs", async || processes::is_running(lab, "sleep 601")).await;
    session.interrupt().await.unwrap();
    assert_eq!(turn.wait().await.unwrap().status, TurnStatus::Interrupted);
    eventually("the command is gone", async || !processes::is_running(lab, "sleep 601")).await;
    say(&session, "again").await;
    assert!(!lab.inside("marker").exists());
}

async fn turns_that_the_engine_starts_are_recorded_and_a_prompt_gets_through(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    say(&session, "call: create_goal {\"objective\": \"keep going\"}\nstream: 2 0.05").await;
    let own_turns = async || {
        Transcript::of(&session)
            .await
            .each("turn_start", "origin")
            .iter()
            .filter(|origin| **origin == "engine")
            .count()
    };
    eventually("codex starts turns", async || own_turns().await >= 2).await;
    for n in 0..3 {
        assert_eq!(say(&session, format!("say: mine {n}")).await, format!("mine {n}"));
    }
    session.stop().await.unwrap();
    assert_eq!(lab.history().iter().filter(|message| message.starts_with("say: mine")).count(), 3);
}

async fn models_are_listed(lab: &Lab) {
    let models = lab.service().await.models(&Family::CODEX).await.unwrap();
    assert!(models.iter().any(|model| model.is_default && model.efforts.contains(&"high".into())));
    assert_eq!(lab.cli(&["models", "--json"]).await.exits(0).json(), json!(models));
}

async fn a_steering_prompt_is_not_accepted_under_anothers_policy(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    let turn = session
        .send(Prompt::text("stream: 20 0.05").approve(ApprovalPolicy::Accept))
        .await
        .unwrap();
    until(&mut turn.events(), "text_delta").await;
    session
        .send(steer("run-escalated: touch ../made").approve(ApprovalPolicy::Decline))
        .await
        .unwrap();
    until(&mut session.events(0), "tool_result").await;
    assert!(!lab.outside("made").exists());
}

async fn a_session_is_not_idle_while_a_sub_agent_runs_a_command(lab: &Lab) {
    let service = lab.service_with(&[("idle", "2s")]).await;
    let prompt = spawn_agent("run: sleep 4; touch made") + "\nsay: spawned";
    let (session, _) =
        service.start(lab.spec().posture(Posture::WorkspaceWrite), prompt).await.unwrap();
    eventually("it is released", async || {
        Transcript::of(&session).await.each("lifecycle", "reason") == ["idle"]
    })
    .await;
    assert!(lab.inside("made").exists());
}
