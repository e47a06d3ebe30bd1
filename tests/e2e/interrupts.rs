//! Interrupt and stop.

use turnwire::{Answer, ErrorKind, Posture, TurnStatus};

use crate::support::{Lab, Transcript, eventually, next_ask, processes, say, until};

cases! {
    CODEX: [
        stop_finds_commands_under_a_list_of_allowed_variables,
        straight_after_a_send_it_ends_the_turn_and_the_prompt_is_remembered,
        a_cut_turn_keeps_its_partial_text_and_the_queue_goes_on,
        it_closes_a_parked_ask,
        it_ends_a_running_command,
        stop_cancels_the_queue_and_ends_even_detached_commands,
        a_background_command_reports_after_its_turn,
    ]
    STAND_IN: [a_waiting_turn_is_cancelled_alone, an_interrupt_with_no_turn_does_not_hit_the_next]
}

async fn straight_after_a_send_it_ends_the_turn_and_the_prompt_is_remembered(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    // The first is sent before the engine has started, the rest to a thread that is open.
    let mut prompts = Vec::from_iter((0..8).map(|n| format!("prompt {n}\nhang")));
    for prompt in &prompts {
        let turn = session.send(prompt.as_str()).await.unwrap();
        session.interrupt().await.unwrap();
        assert_eq!(Transcript::of_turn(&turn).await.statuses(), ["interrupted"]);
    }
    say(&session, "recall").await;
    prompts.push("recall".into());
    assert_eq!(lab.history(), prompts);
}

async fn a_cut_turn_keeps_its_partial_text_and_the_queue_goes_on(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let (cut, next) = (
        session.send("stream: 9000 0.02").await.unwrap(),
        session.send("say: next").await.unwrap(),
    );
    until(&mut cut.events(), "text_delta").await;
    session.interrupt().await.unwrap();
    let cut = Transcript::of_turn(&cut).await;
    assert_eq!((cut.statuses(), &cut.one("text")["partial"]), (vec!["interrupted"], &true.into()));
    assert_eq!(cut.one("text")["text"], cut.each("text_delta", "text").concat());
    assert_eq!(Transcript::of_turn(&next).await.answer(), "next");
}

async fn it_closes_a_parked_ask(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    let turn = session.send("run-escalated: touch ../made").await.unwrap();
    let ask = next_ask(&mut turn.events()).await;
    session.interrupt().await.unwrap();
    let turn = Transcript::of_turn(&turn).await;
    assert_eq!(
        (turn.statuses(), turn.each("approval_resolved", "by")),
        (vec!["interrupted"], vec!["turn_end"])
    );
    assert_eq!(
        session.answer(ask.id(), Answer::accept()).await.unwrap_err().kind(),
        ErrorKind::AskClosed
    );
    say(&session, "again").await;
    assert!(!lab.outside("made").exists());
}

async fn it_ends_a_running_command(lab: &Lab) {
    let service = lab.service().await;
    for posture in [Posture::WorkspaceWrite, Posture::Unrestricted] {
        let (session, turn) = service
            .start(lab.spec().posture(posture), "run: sleep 601; touch marker")
            .await
            .unwrap();
        eventually("the command runs", async || processes::is_running(lab, "sleep 601")).await;
        session.interrupt().await.unwrap();
        assert_eq!(turn.wait().await.unwrap().status, TurnStatus::Interrupted);
        eventually("the command is gone", async || !processes::is_running(lab, "sleep 601")).await;
        say(&session, "again").await;
        assert!(!lab.inside("marker").exists());
    }
}

async fn stop_cancels_the_queue_and_ends_even_detached_commands(lab: &Lab) {
    let session = lab
        .session_of(
            lab.spec().posture(Posture::Unrestricted).config("mcp_servers.kit", lab.mcp_server()),
        )
        .await;
    say(&session, "run: setsid -f sleep 601 >/dev/null 2>&1; sleep 0.2").await;
    session.send("run: env -i setsid sleep 602 & trap '' TERM HUP; sleep 603").await.unwrap();
    session.send("say: never").await.unwrap();
    let all_run = async || {
        ["sleep 601", "sleep 602", "sleep 603"]
            .iter()
            .all(|command| processes::is_running(lab, command))
    };
    eventually("the commands run", all_run).await;

    session.stop().await.unwrap();
    assert_eq!(processes::command_lines(lab), [""; 0]);
    let transcript = Transcript::of(&session).await;
    assert_eq!(transcript.statuses(), ["completed", "cancelled", "interrupted"]);
    assert_eq!(transcript.each("lifecycle", "reason"), ["stop"]);
    assert!(!say(&session, "recall").await.contains("never"));
}

async fn a_background_command_reports_after_its_turn(lab: &Lab) {
    let session = lab.session(Posture::WorkspaceWrite).await;
    let call = r#"call: exec_command {"cmd": "until [ -e go ]; do sleep 0.1; done; echo late", "login": false, "yield_time_ms": 300}"#;
    let turn = session.send(call).await.unwrap();
    assert_eq!(Transcript::of_turn(&turn).await.all("tool_result").len(), 0);
    say(&session, "another turn").await;
    std::fs::write(lab.inside("go"), "").unwrap();
    assert_eq!(until(&mut session.events(0), "tool_result").await.turn(), Some(turn.id()));
    assert_eq!(Transcript::of(&session).await.each("tool_result", "output"), ["late\n"]);
}

async fn a_waiting_turn_is_cancelled_alone(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let mut turns = Vec::new();
    for prompt in ["wait", "unwanted", "wanted"] {
        turns.push(session.send(prompt).await.unwrap());
    }
    turns[1].interrupt().await.unwrap();
    turns[0].interrupt().await.unwrap();
    turns[2].wait().await.unwrap();
    assert_eq!(
        Transcript::of(&session).await.statuses(),
        ["cancelled", "interrupted", "completed"]
    );
    assert_eq!(lab.sent("turn/start").len(), 2);
}

async fn an_interrupt_with_no_turn_does_not_hit_the_next(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    session.interrupt().await.unwrap();
    let first = session.send("one").await.unwrap();
    first.wait().await.unwrap();
    let second = session.send("approvals 1").await.unwrap();
    let ask = next_ask(&mut second.events()).await;
    first.interrupt().await.unwrap();
    session.answer(ask.id(), Answer::accept()).await.unwrap();
    assert_eq!(Transcript::of_turn(&second).await.answer(), "done");
}

async fn stop_finds_commands_under_a_list_of_allowed_variables(lab: &Lab) {
    lab.configure("shell_environment_policy.include_only = [\"PATH\", \"HOME\"]\n").unwrap();
    let session = lab.session(Posture::Unrestricted).await;
    assert!(
        !say(&session, "run: setsid -f sleep 601 >/dev/null 2>&1; sleep 0.2; env")
            .await
            .contains("NO_PROXY")
    );
    assert!(processes::is_running(lab, "sleep 601"));
    session.stop().await.unwrap();
    assert!(!processes::is_running(lab, "sleep 601"));
}
