//! Budgets, judged by the calls that the model got and the commands that ran.

use std::time::Duration;

use turnwire::{Answer, Budget, ErrorKind, Family, Posture, Price, Prompt, Session, TurnStatus};

use super::runaway;
use crate::support::{
    Lab, Transcript, assert_has, eventually, in_time, next_ask, processes::Signal, say, until,
};

cases! {
    COUNTERS: [tokens_stop_a_runaway_within_one_call]
    EVERY_FAMILY: [tool_calls_and_time_stop_a_turn, a_shutdown_is_told_from_a_stop]
    DELEGATORS: [dollars_stop_a_runaway, a_sub_agent_spends_its_parents_budget]
    ACP: [what_cannot_be_measured_is_refused]
    NEWEST: [
        waiting_for_a_person_is_free,
        a_sessions_budget_holds_its_queue_until_it_is_raised,
        both_budgets_survive_a_kill, silent_time_survives_a_kill,
        dollars_need_a_price,
    ]
}

async fn stopped(session: &Session, prompt: String, budget: Budget) -> Transcript {
    let turn = Transcript::run(session, Prompt::text(prompt).budget(budget)).await;
    assert_eq!(
        (turn.statuses(), turn.each("turn_result", "code")),
        (vec!["interrupted"], vec!["budget_spent"]),
        "{turn}"
    );
    assert_has(&turn.one("turn_result")["error"], &budget.to_string());
    turn
}

async fn tokens_stop_a_runaway_within_one_call(lab: &Lab) {
    let session = lab.session_of(lab.unrestricted()).await;
    for _ in 0..2 {
        let before = lab.calls();
        let turn = stopped(&session, runaway(), Budget::new().tokens(40)).await;
        assert!((3..=4).contains(&(lab.calls() - before)), "{turn}");
        assert!(turn.one("usage")["total_tokens"].as_u64() >= Some(45), "{turn}");
    }
    // The call that spends it gives the answer, so there is nothing to stop.
    assert_eq!(
        say(&session, Prompt::text("say: done").budget(Budget::new().tokens(1))).await,
        "done"
    );
    assert_eq!(say(&session, "run: true\nrun: true\nrun: true\nsay: free").await, "free");
}

async fn tool_calls_and_time_stop_a_turn(lab: &Lab) {
    let (session, two) = (lab.session_of(lab.unrestricted()).await, Budget::new().tool_calls(2));
    assert_eq!(
        say(&session, Prompt::text("run: true\nrun: true\nsay: done").budget(two)).await,
        "done"
    );
    assert_eq!(stopped(&session, runaway(), two).await.all("tool_call").len(), 3);
    stopped(&session, "run: sleep 600".into(), Budget::new().time(Duration::from_secs(2))).await;
}

async fn dollars_stop_a_runaway(lab: &Lab) {
    let spec = lab.unrestricted();
    let config = lab.config().price("scripted", Price::new(1000.0, 1000.0, 2000.0).unwrap());
    let session = lab.open(config).await.create(spec).await.unwrap();
    let one_call =
        Transcript::run(&session, "say: one").await.one("usage")["cost_usd"].as_f64().unwrap();
    for _ in 0..2 {
        let before = lab.calls();
        let turn = stopped(&session, runaway(), Budget::new().usd(2.5 * one_call)).await;
        assert!((3..=4).contains(&(lab.calls() - before)), "{turn}");
        assert!(turn.one("usage")["cost_usd"].as_f64() >= Some(2.9 * one_call), "{turn}");
        session.release().await;
    }
}

async fn a_sub_agent_spends_its_parents_budget(lab: &Lab) {
    let session = lab.session_of(lab.unrestricted()).await;
    stopped(&session, lab.delegate(&runaway()) + "\nhang", Budget::new().tokens(70)).await;
    session.release_after_sub_agents().await;
    assert!(
        lab.calls() <= 8 && lab.read("runs").lines().count() <= 5,
        "{}",
        Transcript::of(&session).await
    );
}

async fn what_cannot_be_measured_is_refused(lab: &Lab) {
    let service = lab.service().await;
    let tokens = (lab.family == Family::OPENCODE).then(|| Budget::new().tokens(5));
    for budget in tokens.into_iter().chain([Budget::new().usd(1.0)]) {
        let refusals = [
            service.create(lab.spec().budget(budget)).await.unwrap_err(),
            service.start(lab.spec(), Prompt::text("hello").budget(budget)).await.unwrap_err(),
        ];
        assert_eq!(refusals.map(|error| error.kind()), [ErrorKind::Unsupported; 2]);
    }
    assert_eq!(service.stats().await.unwrap().sessions, 0);
}

async fn dollars_need_a_price(lab: &Lab) {
    let run = ["run", "--json", "--posture", "unrestricted", "--budget", "usd=1"];
    assert_has(lab.cli(&[&run[..], &["hello"]].concat()).await.exits(2).stderr, "[prices]");
    lab.put("data/config.toml", "prices.other = { input = 1, output = 1 }");
    assert_has(
        lab.cli(&[&run[..], &["--model", "scripted", "hello"]].concat()).await.exits(2).stderr,
        "price of scripted",
    );
    let turn = lab.cli(&[&run[..], &[&runaway()]].concat()).await.exits(1).events();
    assert!(turn.one("turn_result")["code"] == "unsupported" && lab.calls() <= 2, "{turn}");
}

async fn waiting_for_a_person_is_free(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    let prompt = Prompt::text("run-escalated: touch ../made\nhang")
        .budget(Budget::new().time(Duration::from_secs(4)));
    let turn = session.send(prompt).await.unwrap();
    let ask = next_ask(&mut turn.events()).await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    session.answer(ask.id(), Answer::accept()).await.unwrap();
    assert_eq!(Transcript::of_turn(&turn).await.each("turn_result", "code"), ["budget_spent"]);
    assert!(lab.outside("made").exists());
}

async fn a_sessions_budget_holds_its_queue_until_it_is_raised(lab: &Lab) {
    let session = lab.session_of(lab.unrestricted().budget(Budget::new().tokens(40))).await;
    let (first, second) =
        (session.send(runaway()).await.unwrap(), session.send("say: later").await.unwrap());
    assert_has(&Transcript::of_turn(&first).await.one("turn_result")["error"], "session's budget");
    until(&mut second.events(), "notice").await;
    let calls = lab.calls();
    session.proceed().await.unwrap();
    session.amend(|spec| spec.budget(Budget::new().tokens(41))).await.unwrap();
    let info = session.info().await.unwrap();
    assert_eq!(
        (info.held.unwrap().code, info.queued, lab.calls()),
        ("budget_spent".into(), 1, calls)
    );

    let other = lab.service().await.session(session.id()).await.unwrap();
    other.amend(|spec| spec.budget(Budget::new().tokens(1000))).await.unwrap();
    let turn = Transcript::of_turn(&second).await;
    assert_eq!((turn.answer(), turn.each("notice", "code")), ("later", vec!["queue_held"]));
}

async fn both_budgets_survive_a_kill(lab: &Lab) {
    let (id, _) = lab.begin(&["--session-budget", "tokens=30"], "run: true\nsay: done").await;
    let mut held = lab.spawn(&["run", "--continue", "--budget", "tool_calls=1", &runaway()]);
    assert_eq!(held.until("notice").await["code"], "queue_held");
    held.kill().await;
    assert_eq!(lab.info(&id).await["held"]["code"], "budget_spent");
    assert_has(lab.cli(&["sessions", "--status", "held"]).await.exits(0).stdout, &id);
    let turn = lab
        .cli(&["run", "--json", "--resume", &id[..8], "--session-budget", "none"])
        .await
        .exits(130)
        .events();
    assert_has(&turn.one("turn_result")["error"], "turn's budget is spent: tool_calls=1");
    assert_has(lab.cli(&["sessions"]).await.exits(0).stdout, "codex   interrupted (budget_spent)");
}

async fn a_shutdown_is_told_from_a_stop(lab: &Lab) {
    let service = lab.service().await;
    let (session, stopped) = service.start(lab.spec(), "hang").await.unwrap();
    eventually("the model is asked", async || lab.calls() == 1).await;
    session.stop().await.unwrap();
    let result = in_time("the result", stopped.wait()).await.unwrap();
    assert_eq!((result.status, result.code), (TurnStatus::Interrupted, None));

    let run = lab.spawn(&["run", "--resume", session.id().as_str(), "hang"]);
    eventually("the model is asked again", async || lab.calls() == 2).await;
    run.signal(Signal::Term);
    let turn = run.exits(130).await;
    assert_eq!(
        (turn.statuses(), turn.each("turn_result", "code")),
        (vec!["interrupted"], vec!["shut_down"])
    );
}

async fn silent_time_survives_a_kill(lab: &Lab) {
    let mut run = lab.spawn(&["run", "--session-budget", "time=1h", "hang"]);
    run.until("turn_start").await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    let id = run.kill().await.session().to_string();
    let mut next = lab.spawn(&["run", "--resume", &id, "--session-budget", "time=3s", "say: no"]);
    while next.until("notice").await["code"] != "queue_held" {}
    next.kill().await;
    assert_eq!(lab.info(&id).await["held"]["code"], "budget_spent");
}
