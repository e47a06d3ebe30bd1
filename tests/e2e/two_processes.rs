//! A second terminal on a session that the first one runs.

use turnwire::{ErrorKind, Posture};

use crate::support::{Lab, assert_has, eventually, processes, say};

cases! {
    CODEX: [
        a_held_queue_is_held_for_every_process,
        an_ask_is_followed_and_answered_from_outside,
        interrupt_ends_the_turn_and_a_second_run_goes_on,
        stop_ends_the_queue_and_every_process,
        a_waiting_sender_takes_over_from_an_owner_that_dies,
        a_second_run_can_steer,
    ]
    STAND_IN: [
        an_interrupt_that_was_acknowledged_outlives_the_owner,
        opening_a_copy_of_the_store_ends_nothing_of_the_originals,
        an_owner_runs_anothers_prompt_under_that_prompts_policy,
        a_flag_that_conflicts_with_a_running_session_is_an_error,
        many_senders_each_get_their_own_turn_once,
        another_process_follows_and_sends_during_a_flood_of_approvals,
        forget_stops_a_running_session_and_ends_its_followers,
        a_process_that_only_looks_for_work_is_no_conflict,
    ]
}

async fn a_process_that_only_looks_for_work_is_no_conflict(lab: &Lab) {
    let (ours, theirs) = (lab.service().await, lab.service().await);
    for _ in 0..20 {
        let session = ours.create(lab.spec().posture(Posture::ReadLocal)).await.unwrap();
        let other = theirs.session(session.id()).await.unwrap();
        for posture in [Posture::WorkspaceWrite, Posture::ReadLocal] {
            other.recover().await.unwrap();
            session.amend(|spec| spec.posture(posture)).await.unwrap();
            assert_eq!(other.info().await.unwrap().posture, posture);
        }
        other.proceed().await.unwrap();
        session.forget().await.unwrap();
    }
}

async fn an_ask_is_followed_and_answered_from_outside(lab: &Lab) {
    let feature = "features.default_mode_request_user_input=true";
    let mut owner = lab.spawn(&[
        "run",
        "--posture",
        "ask",
        "--approve",
        "ask",
        "-c",
        feature,
        "run-escalated: touch ../made\nask",
    ]);
    let (command, session) = (owner.ask().await, owner.session());
    let mut follower = lab.spawn(&["log", &session, "--follow"]);
    assert_eq!(follower.ask().await, command);
    assert_eq!(lab.cli(&["sessions", "--json"]).await.exits(0).json()[0]["status"], "waiting");
    assert_has(
        lab.cli(&["log", &session]).await.exits(0).stdout,
        &format!("turnwire answer {session} {command}"),
    );
    assert_has(
        lab.cli(&["answer", &session, &command, "perhaps"]).await.exits(2).stderr,
        "not a decision",
    );
    lab.cli(&["answer", &session, &command, "accept"]).await.exits(0);

    let questions = follower.ask().await;
    assert!(lab.outside("made").exists());
    assert_has(
        lab.cli(&["answer", &session, &questions, "green"]).await.exits(2).stderr,
        "colour=TEXT name=TEXT",
    );
    lab.cli(&["answer", &session, &questions, "colour=green", "name=a=b c"]).await.exits(0);
    assert_has(owner.exits(0).await.answer(), "a=b c");
    assert_eq!(follower.until("turn_result").await["status"], "completed");
    follower.kill().await;
}

async fn interrupt_ends_the_turn_and_a_second_run_goes_on(lab: &Lab) {
    let mut owner = lab.spawn(&["run", "hang"]);
    owner.until("turn_start").await;
    let mut second = lab.spawn(&["run", "--resume", &owner.session(), "recall"]);
    second.until("input").await;
    lab.cli(&["interrupt", &owner.session()]).await.exits(0);
    assert_eq!(owner.exits(130).await.statuses(), ["interrupted"]);
    assert_eq!(second.exits(0).await.answer(), r#"["hang"]"#);
}

async fn stop_ends_the_queue_and_every_process(lab: &Lab) {
    let mut owner =
        lab.spawn(&["run", "--posture", "unrestricted", "run: setsid -f sleep 601; sleep 602"]);
    owner.until("input").await;
    let mut second = lab.spawn(&["run", "--resume", &owner.session(), "never"]);
    second.until("input").await;
    eventually("the commands run", async || {
        processes::is_running(lab, "sleep 601") && processes::is_running(lab, "sleep 602")
    })
    .await;
    lab.cli(&["stop", &owner.session()]).await.exits(0);
    assert!(
        processes::engines(lab).is_empty()
            && !processes::is_running(lab, "sleep 601")
            && !processes::is_running(lab, "sleep 602")
    );
    assert_eq!(owner.exits(130).await.statuses(), ["interrupted"]);
    assert_eq!(second.exits(130).await.statuses(), ["cancelled"]);
}

async fn a_waiting_sender_takes_over_from_an_owner_that_dies(lab: &Lab) {
    let mut owner = lab.spawn(&["run", "stream: 9000 0.05"]);
    owner.until("text_delta").await;
    let mut second = lab.spawn(&["run", "--resume", &owner.session(), "recall"]);
    second.until("input").await;
    owner.kill().await;
    assert_has(second.exits(0).await.answer(), "stream: 9000");
}

async fn a_second_run_can_steer(lab: &Lab) {
    let mut owner =
        lab.spawn(&["run", "--posture", "ask", "--approve", "ask", "run-escalated: true"]);
    let (ask, session) = (owner.ask().await, owner.session());
    let second = lab.spawn(&["run", "--resume", &session, "--steer", "say: steered"]);
    eventually("it is sent", async || !lab.sent("turn/steer").is_empty()).await;
    lab.cli(&["answer", &session, &ask, "accept"]).await.exits(0);
    assert_eq!(second.exits(0).await.statuses(), ["merged"]);
    assert_eq!(owner.exits(0).await.answer(), "steered");
}

async fn an_owner_runs_anothers_prompt_under_that_prompts_policy(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    say(&session, "first").await;
    for (policy, status) in [("accept", "completed"), ("decline", "declined")] {
        let turn = lab
            .cli(&[
                "run",
                "--json",
                "--resume",
                session.id().as_str(),
                "--approve",
                policy,
                "approvals 1",
            ])
            .await
            .exits(0);
        assert_eq!(turn.events().each("tool_result", "status"), [status]);
    }
    assert_eq!(lab.sent("initialize").len(), 1);
}

async fn a_flag_that_conflicts_with_a_running_session_is_an_error(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    say(&session, "first").await;
    let resume = async |flags: &[&str]| {
        lab.cli(&[&["run", "--json", "--resume", session.id().as_str(), "hi"], flags].concat())
            .await
    };
    assert_has(resume(&["--posture", "unrestricted"]).await.exits(2).stderr, "is running");
    assert_has(resume(&["--cwd", "/"]).await.exits(2).stderr, "--cwd");
    resume(&["--posture", "read-local", "--cwd", "."]).await.exits(0);
    let elsewhere = lab.service().await.session(session.id()).await.unwrap();
    assert_eq!(
        elsewhere.raw_request("model/list", serde_json::json!({})).await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
    assert_eq!(lab.sent("turn/start").len(), 2);

    session.release().await;
    assert_eq!(
        resume(&["--posture", "ask"]).await.exits(0).events().all("lifecycle")[0]["posture"],
        "ask"
    );
}

async fn many_senders_each_get_their_own_turn_once(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let prompts = Vec::from_iter((0..12).map(|n| format!("prompt {n}")));
    let senders = Vec::from_iter(
        prompts.iter().map(|prompt| lab.spawn(&["run", "--resume", session.id().as_str(), prompt])),
    );
    for (sender, prompt) in senders.into_iter().zip(&prompts) {
        assert_eq!(sender.exits(0).await.answer(), prompt);
    }
    let log = lab.log(session.id().as_str()).await;
    assert_eq!(
        (log.each("turn_result", "text"), lab.sent("turn/start").len()),
        (log.each("input", "text"), 12)
    );
}

async fn forget_stops_a_running_session_and_ends_its_followers(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    say(&session, "a private matter").await;
    session.send("wait").await.unwrap();
    let mut follower = lab.spawn(&["log", session.id().as_str(), "--follow"]);
    follower.until("turn_result").await;
    lab.cli(&["forget", session.id().as_str()]).await.exits(0);
    follower.exits(2).await;
    assert_eq!(session.send("more").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(lab.cli(&["sessions", "--json"]).await.exits(0).stdout, "[]\n");
    assert_eq!(
        lab.shell("grep -rl 'private matter' \"$TURNWIRE_DATA_DIR\"").await.exits(1).stdout,
        ""
    );
}

async fn opening_a_copy_of_the_store_ends_nothing_of_the_originals(lab: &Lab) {
    let mut owner = lab.spawn(&["run", "--approve", "ask", "approvals 1"]);
    let ask = owner.ask().await;
    lab.shell("cp -R ../data ../copy && TURNWIRE_DATA_DIR=../copy $0 sessions").await.exits(0);
    lab.cli(&["answer", &owner.session(), &ask, "accept"]).await.exits(0);
    assert_eq!(owner.exits(0).await.answer(), "done");
}

async fn an_interrupt_that_was_acknowledged_outlives_the_owner(lab: &Lab) {
    lab.set("TURNWIRE_STAND_IN", "silent");
    let mut owner = lab.spawn(&["run", "wait"]);
    owner.until("input").await;
    eventually("it has the session", async || !processes::engines(lab).is_empty()).await;
    lab.cli(&["interrupt", &owner.session()]).await.exits(0);
    let session = owner.kill().await.session();
    lab.set("TURNWIRE_STAND_IN", "");
    assert_eq!(
        lab.spawn(&["run", "--resume", session.as_str()]).exits(130).await.statuses(),
        ["interrupted"]
    );
}

async fn a_held_queue_is_held_for_every_process(lab: &Lab) {
    let mut owner = lab
        .spawn(&["run", "run: until [ -e go ]; do sleep 0.1; done\nfail: 429 usage_limit_reached"]);
    owner.until("turn_start").await;
    let session = owner.session();
    let mut second = lab.spawn(&["run", "--resume", &session, "say: later"]);
    second.until("input").await;
    std::fs::write(lab.inside("go"), "").unwrap();
    owner.exits(1).await;
    second.kill().await;
    let mut third = lab.spawn(&["run", "--resume", &session, "say: last"]);
    assert_eq!(
        (third.until("notice").await["code"].as_str(), lab.history().len()),
        (Some("queue_held"), 1)
    );
    assert_eq!(lab.cli(&["run", "--resume", &session]).await.exits(0).stdout, "later\nlast\n");
    third.exits(0).await;
}

async fn another_process_follows_and_sends_during_a_flood_of_approvals(lab: &Lab) {
    let mut owner = lab.spawn(&["run", "--approve", "accept", "approvals 3000"]);
    owner.until("approval_resolved").await;
    let session = owner.session();
    let mut follower = lab.spawn(&["log", &session, "--follow"]);
    let sender = lab.spawn(&["run", "--resume", &session, "meanwhile"]);
    let (flood, second) = tokio::join!(owner.exits(0), sender.exits(0));
    assert_eq!((flood.all("approval_resolved").len(), second.answer()), (3000, "meanwhile"));
    while follower.until("turn_result").await["text"] != "meanwhile" {}
    assert!(lab.log(&session).await.folded().starts_with(&follower.kill().await.folded()));
}
