//! Deadlines and the throttle, on a clock that the test moves.

use std::time::Duration;

use serde_json::{Value, json};

use super::sim::{Sim, spec};
use crate::{
    ApprovalPolicy, Limits, Payload,
    driver::{calls::Calls, session::PromptKind},
    wire::{codex::params::Call, jsonrpc::Id},
};

fn prompted(approve: ApprovalPolicy) -> Sim {
    let mut sim = Sim::new(spec());
    sim.send("t", "hello", PromptKind::Prompt, approve);
    sim.settle();
    sim
}

/// A session whose `turn/start` has just been answered.
fn started() -> Sim {
    started_under(ApprovalPolicy::Ask)
}

fn started_under(approve: ApprovalPolicy) -> Sim {
    let mut sim = prompted(approve);
    answer_calls(&mut sim);
    sim
}

fn answer_calls(sim: &mut Sim) {
    while let Some(frame) = sim.written.pop_front() {
        let result =
            json!({"thread": {"id": "th"}, "sandbox": {"type": "readOnly"}, "turn": {"id": "u"}});
        sim.receive(
            &json!({"id": frame["id"].as_i64().unwrap_or(-1), "result": result}).to_string(),
        );
        sim.settle();
    }
}

fn notify(sim: &mut Sim, method: &str, mut params: Value) {
    params["threadId"] = "th".into();
    sim.receive(&json!({"method": method, "params": params}).to_string());
    sim.settle();
}

#[test]
fn a_silent_engine_fails_the_turn_at_the_handshake_deadline() {
    let mut sim = prompted(ApprovalPolicy::Ask);
    assert_eq!(sim.skip_to_deadline(), Some(Limits::default().startup));
    assert!(
        sim.transcript().ends_with("(the limit `startup`)\",\"code\":\"timeout\"}\n"),
        "{}",
        sim.transcript()
    );
}

#[test]
fn an_early_interrupt_waits_until_codex_has_recorded_the_prompt() {
    let mut sim = started();
    sim.db.post_interrupt(&sim.session, None).unwrap();
    notify(&mut sim, "turn/started", json!({"turn": {"id": "u"}}));
    assert_eq!(sim.written.len(), 0);
    notify(&mut sim, "item/completed", json!({"item": {"type": "userMessage", "clientId": "t"}}));
    assert_eq!(sim.written[0]["params"], json!({"threadId": "th", "turnId": "u"}));
}

#[test]
fn an_early_interrupt_goes_to_the_turn_that_took_the_prompt_and_not_the_promised_one() {
    let mut sim = started();
    sim.db.post_interrupt(&sim.session, None).unwrap();
    let item = json!({"type": "userMessage", "clientId": "t"});
    notify(&mut sim, "item/completed", json!({"turnId": "own", "item": item}));
    assert_eq!(sim.written[0]["params"], json!({"threadId": "th", "turnId": "own"}));
}

#[test]
fn an_ask_that_an_interrupt_overtakes_is_not_accepted_and_needs_nobody() {
    let mut sim = started_under(ApprovalPolicy::Accept);
    notify(&mut sim, "turn/started", json!({"turn": {"id": "u"}}));
    sim.db.post_interrupt(&sim.session, None).unwrap();
    sim.settle();
    let params = json!({"threadId": "th", "turnId": "u", "itemId": "c"});
    let method = "item/commandExecution/requestApproval";
    sim.receive(&json!({"method": method, "id": 0, "params": params}).to_string());
    sim.settle();
    notify(&mut sim, "turn/completed", json!({"turn": {"id": "u", "status": "interrupted"}}));
    answer_calls(&mut sim);
    let transcript = sim.transcript();
    assert!(transcript.contains(r#""automatic":true"#), "{transcript}");
    assert!(transcript.contains(r#""by":"turn_end""#), "{transcript}");
}

#[test]
fn an_early_interrupt_does_not_wait_for_ever() {
    let mut sim = started();
    sim.db.post_interrupt(&sim.session, None).unwrap();
    sim.settle();
    assert_eq!(sim.skip_to_deadline(), Some(Duration::from_secs(3)));
    assert_eq!(sim.written[0]["params"], json!({"threadId": "th", "turnId": ""}));
}

#[test]
fn the_first_delta_goes_at_once_and_later_ones_each_interval() {
    let mut sim = started();
    notify(&mut sim, "turn/started", json!({"turn": {"id": "u"}}));
    notify(&mut sim, "item/started", json!({"item": {"type": "agentMessage", "id": "m"}}));
    let deltas = |sim: &Sim| {
        Vec::from_iter(sim.events().iter().filter_map(|event| match event.payload() {
            Payload::TextDelta(delta) => Some((delta.offset, delta.text.clone())),
            _ => None,
        }))
    };
    for text in ["é", "b", "c"] {
        notify(&mut sim, "item/agentMessage/delta", json!({"itemId": "m", "delta": text}));
    }
    assert_eq!(deltas(&sim), [(0, "é".into())]);
    assert_eq!(sim.skip_to_deadline(), Some(Duration::from_millis(50)));
    notify(
        &mut sim,
        "item/completed",
        json!({"item": {"type": "agentMessage", "id": "m", "text": "ébc"}}),
    );
    notify(&mut sim, "item/agentMessage/delta", json!({"itemId": "m", "delta": "late"}));
    assert_eq!(deltas(&sim), [(0, "é".into()), (2, "bc".into())]);
}

#[test]
fn a_hold_ends_by_the_wall_clock_after_the_machine_has_slept() {
    const HOUR: Duration = Duration::from_secs(3600);
    let mut sim = started();
    sim.send("next", "again", PromptKind::Prompt, ApprovalPolicy::Ask);
    notify(&mut sim, "turn/started", json!({"turn": {"id": "u"}}));
    notify(&mut sim, "item/completed", json!({"item": {"type": "userMessage", "clientId": "t"}}));
    let limit = json!({"primary": {"usedPercent": 100, "resetsAt": 5 * HOUR.as_secs()}});
    notify(&mut sim, "account/rateLimits/updated", json!({"rateLimits": limit}));
    let error = json!({"message": "spent", "codexErrorInfo": "usageLimitExceeded"});
    let turn = json!({"id": "u", "status": "failed", "error": error});
    notify(&mut sim, "turn/completed", json!({"turn": turn}));
    while let Some(frame) = sim.written.pop_front() {
        sim.receive(&json!({"id": frame["id"], "result": {}}).to_string());
        sim.settle();
    }
    let is_held = |sim: &Sim| sim.db.info(&sim.session).unwrap().held.is_some();

    sim.now.wall += 4 * HOUR;
    sim.skip_to_deadline();
    assert!(is_held(&sim));
    sim.now.wall += HOUR;
    assert_eq!(sim.skip_to_deadline(), Some(Duration::from_secs(10)));
    assert!(!is_held(&sim));
    assert_eq!(sim.written[0]["params"]["clientUserMessageId"], "next");
}

#[test]
fn calls_past_the_cap_wait_for_a_reply() {
    let (mut calls, now) = (Calls::new(), std::time::Instant::now());
    calls.widen(64);
    (0..100).for_each(|n| calls.submit(now, Call::probe(), n, Duration::from_secs(1)));
    assert_eq!(std::iter::from_fn(|| calls.poll_write(now)).count(), 64);
    assert_eq!(calls.settle(now, &Id::Number(7), None), Some(6));
    assert_eq!(std::iter::from_fn(|| calls.poll_write(now)).count(), 1);
}

/// Codex 0.147 does this when `turn/start` meets the start of a turn for its goal.
#[test]
fn a_prompt_that_codex_drops_between_turns_of_its_own_is_sent_again() {
    for is_in_history in [false, true] {
        let mut sim = started();
        notify(&mut sim, "turn/started", json!({"turn": {"id": "own0"}}));
        for (n, seconds) in [0, 3, 1, 0].into_iter().enumerate() {
            assert_eq!(sim.written.len(), usize::from(n > 2));
            sim.pass(Duration::from_secs(seconds));
            let turn = json!({"id": format!("own{n}"), "status": "completed"});
            notify(&mut sim, "turn/completed", json!({"turn": turn}));
            notify(&mut sim, "turn/started", json!({"turn": {"id": format!("own{}", n + 1)}}));
        }
        let lookup = sim.written.pop_front().unwrap();
        let items = Vec::from_iter(
            is_in_history.then(|| json!({"type": "userMessage", "id": "i", "clientId": "t"})),
        );
        let page = json!({"data": [{"id": "own1", "status": "completed", "items": items}]});
        sim.receive(&json!({"id": lookup["id"], "result": page}).to_string());
        sim.settle();
        // Codex is busy again by then.
        assert!(sim.written.iter().all(|frame| frame["method"] != "turn/start"));
        notify(&mut sim, "turn/completed", json!({"turn": {"id": "own4", "status": "completed"}}));
        let is_prompt = |frame: &&Value| frame["params"]["clientUserMessageId"] == "t";
        assert_eq!(sim.written.iter().filter(is_prompt).count(), usize::from(!is_in_history));
        assert_eq!(sim.db.unfinished(&sim.session).unwrap().len(), usize::from(!is_in_history));
    }
}
