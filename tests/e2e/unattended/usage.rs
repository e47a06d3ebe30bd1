//! What a turn and a session have used, judged by the requests that the model got.

use serde_json::json;
use turnwire::Price;

use super::CALL;
use crate::support::{Lab, Transcript, assert_has, say};

cases! {
    COUNTERS: [each_call_is_followed_by_an_update, a_killed_turn_keeps_its_usage]
    DELEGATORS: [sub_agents_are_counted_once]
    NEWEST: [the_cost_comes_from_the_users_prices, a_sub_agent_with_its_parents_memory_is_counted_once]
    CLAUDE: [claude_gives_each_turn_its_own_cost]
    OPENCODE: [opencode_is_marked_as_partial_and_gives_its_own_cost]
    GEMINI: [gemini_is_priced_by_the_model_that_it_used]
}

const THREE_CALLS: &str = "run: sleep 0.2\nrun: true\nsay: done";

fn totals(turn: &Transcript, kind: &str) -> Vec<u64> {
    turn.all(kind).iter().map(|usage| usage["total_tokens"].as_u64().unwrap()).collect()
}

async fn each_call_is_followed_by_an_update(lab: &Lab) {
    let session = lab.session_of(lab.unrestricted()).await;
    for turns in 1..=2 {
        let turn = Transcript::run(&session, THREE_CALLS).await;
        let mut updates = totals(&turn, "usage_update");
        updates.dedup();
        assert_eq!((updates, totals(&turn, "usage")), (vec![15, 30, 45], vec![45]), "{turn}");
        let last = *turn.all("usage_update").last().unwrap();
        assert!(
            last["context_tokens"] == CALL && last["context_window"].as_u64() > Some(1000),
            "{last}"
        );
        assert_eq!(
            (&last["input_tokens"], &turn.one("usage")["partial"]),
            (&json!(30), &json!(null))
        );
        let usage = session.info().await.unwrap().usage;
        assert_eq!(
            (usage.total_tokens, usage.input_tokens, usage.partial),
            (45 * turns, 30 * turns, false)
        );
        session.release().await;
    }
}

async fn a_killed_turn_keeps_its_usage(lab: &Lab) {
    let (id, _) = lab.begin(&[], "say: one").await;
    let mut run = lab.spawn(&["run", "--resume", &id, "run: true\nrun: true\nhang"]);
    while run.until("usage_update").await["total_tokens"] != 30 {}
    run.kill().await;
    let log = lab.log(&id).await;
    assert_eq!((log.statuses(), totals(&log, "usage")), (vec!["completed", "lost"], vec![15, 30]));
    assert_eq!(totals(&lab.go_on(&id, "say: three").await, "usage"), [15]);
    let usage = lab.info(&id).await["usage"].take();
    assert!(usage["total_tokens"] == 60 && usage["partial"] == true, "{usage}");
}

async fn is_counted_once(lab: &Lab, delegation: &str) {
    let session = lab.session_of(lab.unrestricted()).await;
    say(&session, "say: one").await;
    say(&session, format!("run: true\n{delegation}\nsay: parent")).await;
    session.release_after_sub_agents().await;
    let log = Transcript::of(&session).await;
    let of_agents =
        log.0.iter().filter(|event| event["kind"] == "usage" && event["agent"].is_string());
    assert_eq!(
        Vec::from_iter(of_agents.map(|event| &event["payload"]["total_tokens"])),
        [30],
        "{log}"
    );
    let sums =
        [totals(&log, "usage").iter().sum(), session.info().await.unwrap().usage.total_tokens];
    assert_eq!(sums, [lab.calls() * CALL; 2], "{log}");
}

async fn sub_agents_are_counted_once(lab: &Lab) {
    is_counted_once(lab, &lab.delegate("run: true\nsay: child")).await;
}

async fn a_sub_agent_with_its_parents_memory_is_counted_once(lab: &Lab) {
    let task = json!({"message": "run: true\nsay: child", "fork_context": true});
    is_counted_once(lab, &format!("call: spawn_agent {task}\nrun: sleep 2")).await;
}

async fn the_cost_comes_from_the_users_prices(lab: &Lab) {
    let (id, unpriced) = lab.begin(&[], "say: one").await;
    assert!(unpriced.one("usage")["cost_usd"].is_null());
    lab.put("data/config.toml", "\u{feff}[prices.scripted]\r\ninput = 1000\r\noutput = 4000.0\r\n");
    assert_eq!(lab.go_on(&id, THREE_CALLS).await.one("usage")["cost_usd"], 0.09);
    assert_eq!(lab.info(&id).await["usage"]["cost_usd"], 0.09);
    lab.put("data/config.toml", "[prices.scripted]\ninput = -1\noutput = 1\n");
    assert_has(lab.cli(&["sessions"]).await.exits(2).stderr, "0 or more dollars");
    lab.put("data/config.toml", "");
}

async fn claude_gives_each_turn_its_own_cost(lab: &Lab) {
    let (id, first) = lab.begin(&[], "say: one").await;
    let cost = |turn: &Transcript| turn.one("usage")["cost_usd"].as_f64().unwrap();
    let second = lab.go_on(&id, THREE_CALLS).await;
    assert!(cost(&first) > 0.0 && (cost(&second) - 3.0 * cost(&first)).abs() < 1e-9, "{second}");
}

async fn opencode_is_marked_as_partial_and_gives_its_own_cost(lab: &Lab) {
    let config = lab.environment()["OPENCODE_CONFIG_CONTENT"].to_str().unwrap().to_owned();
    let priced = r#""cost":{"input":1000,"output":2000},"limit":{"context":100000,"output":1000},"modalities""#;
    lab.set("OPENCODE_CONFIG_CONTENT", config.replace(r#""modalities""#, priced));
    let (id, first) = lab.begin(&[], "say: one").await;
    let second = lab.go_on(&id, THREE_CALLS).await;
    let seen =
        |turn: &Transcript| json!([turn.one("usage")["partial"], turn.one("usage")["cost_usd"]]);
    assert_eq!((seen(&first), seen(&second)), (json!([null, 0.02]), json!([true, 0.06])));
    assert_eq!(second.one("usage_update")["context_window"], 100_000);
    assert_eq!(lab.info(&id).await["usage"]["partial"], true);
}

async fn gemini_is_priced_by_the_model_that_it_used(lab: &Lab) {
    let config = lab.config().price("gemini-3.8-flash", Price::new(1000.0, 500.0, 2000.0).unwrap());
    let session = lab.open(config).await.create(lab.spec()).await.unwrap();
    say(&session, "say: one").await;
    let cost = async || session.info().await.unwrap().usage.cost_usd.map(f64::from);
    assert_eq!(cost().await, Some(0.018));
}
