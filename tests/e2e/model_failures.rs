//! A model that fails, stalls or runs out.

use turnwire::{Answer, Posture, SessionStatus};

use crate::support::{Lab, Transcript, assert_has, eventually, next_ask, say, until};

cases! {
    CODEX: [
        a_refusal_fails_the_turn_and_reaches_the_exit_code,
        a_retry_is_a_notice_and_supersedes_the_cut_try,
        a_silent_model_fails_the_turn_and_names_the_clock,
        no_clock_runs_during_a_tool_or_an_ask,
        an_unreachable_model_is_not_retried_for_ever,
        a_spent_quota_or_an_expired_login_holds_the_queue,
        a_held_queue_goes_on_at_the_reset_time,
    ]
    CLAUDE: [an_answer_that_is_resumed_says_so]
}

async fn a_refusal_fails_the_turn_and_reaches_the_exit_code(lab: &Lab) {
    for status in ["400", "429"] {
        let turn = lab.cli(&["run", "--json", &format!("fail: {status}")]).await.exits(1).events();
        assert_eq!(turn.statuses(), ["failed"]);
        assert_has(&turn.one("turn_result")["error"], status);
        assert_eq!(
            lab.cli(&["run", "--resume", turn.session().as_str(), "say: fine"])
                .await
                .exits(0)
                .stdout,
            "fine\n"
        );
    }
}

async fn a_retry_is_a_notice_and_supersedes_the_cut_try(lab: &Lab) {
    for has_used_tokens in [false, true] {
        let session = lab.session(Posture::ReadLocal).await;
        if has_used_tokens {
            Transcript::run(&session, "say: whole").await;
        }
        let turn = Transcript::run(&session, "say: part\ncut").await;
        assert_has(turn.notice("retrying"), "Reconnecting");
        let [first, second] = turn.all("text")[..] else { panic!("{turn}") };
        assert_eq!((&second["replaces"], turn.statuses()), (&first["id"], vec!["failed"]));
    }
}

async fn an_answer_that_is_resumed_says_so(lab: &Lab) {
    let turn = Transcript::run(&lab.session(Posture::ReadLocal).await, "say: part\ncut").await;
    assert_eq!(turn.each("notice", "code"), ["retrying"; 3], "{turn}");
    assert_eq!(turn.each("text", "text"), ["part"; 4]);
}

async fn a_silent_model_fails_the_turn_and_names_the_clock(lab: &Lab) {
    let session =
        lab.service_with(&[("model_silence", "3s")]).await.create(lab.spec()).await.unwrap();
    let turn = Transcript::run(&session, "hang").await;
    assert_eq!(
        (turn.statuses(), turn.each("turn_result", "code")),
        (vec!["failed"], vec!["model_silent"])
    );
    assert_has(&turn.one("error")["message"], "model_silence");
    assert_has(say(&session, "recall").await, "hang");
}

async fn no_clock_runs_during_a_tool_or_an_ask(lab: &Lab) {
    let service =
        lab.service_with(&[("model_silence", "3s"), ("idle", "1s"), ("liveness", "4s")]).await;
    let (_, sleeping) = service.start(lab.spec(), "run: sleep 5\nsay: slept").await.unwrap();
    let (session, asking) = service
        .start(lab.spec().posture(Posture::Ask), "run-escalated: true\nsay: asked")
        .await
        .unwrap();
    let ask = next_ask(&mut asking.events()).await;
    assert_eq!(Transcript::of_turn(&sleeping).await.answer(), "slept");
    session.answer(ask.id(), Answer::accept()).await.unwrap();
    assert_eq!(Transcript::of_turn(&asking).await.answer(), "asked");
}

async fn an_unreachable_model_is_not_retried_for_ever(lab: &Lab) {
    let gone = turnwire::testkit::ScriptedModel::start().unwrap().url();
    let spec = || lab.spec().config("model_providers.scripted.base_url", format!("{gone}/v1"));
    let turn = Transcript::run(&lab.session_of(spec()).await, "hi").await;
    assert_eq!(turn.each("turn_result", "code"), ["model_failed"]);

    // A user may ask codex for endless retries; they do not count as signs of life.
    let endless = spec()
        .config("features.unbounded_connection_retries", true)
        .config("model_providers.scripted.stream_max_retries", 100);
    let (_, turn) =
        lab.service_with(&[("model_silence", "3s")]).await.start(endless, "hi").await.unwrap();
    assert_eq!(Transcript::of_turn(&turn).await.each("turn_result", "code"), ["model_silent"]);
}

async fn a_spent_quota_or_an_expired_login_holds_the_queue(lab: &Lab) {
    let service = lab.service_with(&[("idle", "200ms")]).await;
    for (failure, code, why) in [
        ("429 usage_limit_reached", "quota_spent", "usage limit"),
        ("401", "unauthorized", "login"),
    ] {
        let (session, failed) =
            service.start(lab.spec(), format!("run: sleep 0.5\nfail: {failure}")).await.unwrap();
        let held = session.send("say: later").await.unwrap();
        assert_eq!(failed.wait().await.unwrap().code.as_deref(), Some(code));
        eventually("the engine is released", async || {
            Transcript::of(&session).await.each("lifecycle", "reason") == ["idle"]
        })
        .await;
        assert_has(Transcript::of(&session).await.notice("queue_held"), why);
        assert_eq!(
            (session.info().await.unwrap().status, lab.history().len()),
            (SessionStatus::Queued, 1)
        );
        session.proceed().await.unwrap();
        assert_eq!(Transcript::of_turn(&held).await.answer(), "later");
    }
}

async fn a_held_queue_goes_on_at_the_reset_time(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    session.send("run: sleep 0.5\nfail: 429 usage_limit_reached 3").await.unwrap();
    let held = session.send("say: later").await.unwrap();
    let (notice, start) =
        (until(&mut held.events(), "notice").await, until(&mut held.events(), "turn_start").await);
    assert!(start.ts() > notice.ts() + std::time::Duration::from_millis(500), "it did not wait");
    let held = Transcript::of_turn(&held).await;
    assert_has(held.notice("queue_held"), "it goes on at 20");
    assert_eq!(held.answer(), "later");
}
