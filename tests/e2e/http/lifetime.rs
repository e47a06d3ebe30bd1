//! Stopping a server, and starting it again.

use serde_json::json;

use super::client::text;
use crate::support::{
    Lab, assert_has, eventually,
    processes::{self, Signal},
};

cases! {
    CODEX: [
        a_signal_drains_to_a_deadline_and_the_queue_goes_on_after_a_restart,
        after_a_kill_the_next_server_recovers_and_followers_miss_nothing,
    ]
    NEWEST: [a_restart_lifts_no_hold]
    STAND_IN: [a_second_signal_waits_no_longer]
}

async fn a_signal_drains_to_a_deadline_and_the_queue_goes_on_after_a_restart(lab: &Lab) {
    let api = lab.serve(&["--drain", "8s"]).await;
    let (asking, endless) = (api.session("ask").await, api.session("ask").await);
    let mut finishing = api.prompt(&asking, "run-escalated: true\nsay: finished").await;
    let cut = api.prompt(&endless, "run: sleep 600\nhang").await;
    let queued = text(
        &api.post(&format!("{asking}/prompts"), json!({"text": "say: later"})).await.is(202)["turn"],
    );
    let ask = finishing.until("approval_request").await;
    eventually("the command runs", async || processes::is_running(lab, "sleep 600")).await;

    api.signal(Signal::Term);
    eventually("it drains", async || api.is_draining().await).await;
    api.post(&format!("{asking}/fork"), json!({})).await.refuses(503, "shut_down", "no new work");
    // A host keeps a prompt for its next start.
    let late = api.post(&format!("{endless}/prompts"), json!({"text": "a"})).await;
    assert_eq!(late.status, if lab.is_hub { 202 } else { 503 });
    api.answer(&asking, &ask, json!({"decision": "accept"})).await.is(200);
    assert_eq!(
        (finishing.rest().await.answer(), cut.rest().await.statuses()),
        ("finished", vec!["interrupted"])
    );
    api.exited().await;
    assert_eq!(processes::command_lines(lab), [""; 0]);
    assert!(lab.model().requests().iter().all(|request| request.user_messages().len() == 1));

    let api = lab.serve(&[]).await;
    assert_eq!(
        api.follow(&format!("{asking}/events?turn={queued}")).await.rest().await.answer(),
        "later"
    );
    api.stop().await;
}

async fn after_a_kill_the_next_server_recovers_and_followers_miss_nothing(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let (session, address) = (api.session("ask").await, api.address.clone());
    let mut follower = api.follow(&format!("{session}/events")).await;
    for prompt in ["run-escalated: true", "say: second"] {
        api.post(&format!("{session}/prompts"), json!({"text": prompt})).await.is(202);
    }
    follower.until("approval_request").await;
    api.kill().await;
    let mut joined = follower.rest().await;

    let api = lab.serve(&["--listen", &address]).await;
    let mut follower = api
        .with("last-event-id", &joined.0.last().unwrap()["seq"])
        .follow(&format!("{session}/events"))
        .await;
    while follower.until("turn_result").await["text"] != "second" {}
    joined.0.append(&mut follower.seen.0);
    assert_eq!(joined.statuses(), ["lost", "completed"]);
    assert_eq!(joined.folded(), api.transcript(&session).await.folded());
    assert_eq!(lab.history(), ["run-escalated: true", "say: second"]);
    api.stop().await;
}

async fn a_restart_lifts_no_hold(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let session = api.session("ask").await;
    let mut failing = api.prompt(&session, "run-escalated: true\nfail: 401").await;
    let mut held = api.prompt(&session, "say: later").await;
    api.answer(&session, &failing.until("approval_request").await, json!({"decision": "accept"}))
        .await
        .is(200);
    assert_eq!(held.until("notice").await["code"], "queue_held");
    api.stop().await;

    let api = lab.serve(&[]).await;
    // A whole turn elsewhere gives the held prompt time to go wrong.
    api.prompt(&api.session("ask").await, "hello").await.rest().await;
    assert_has(api.get("/metrics").await.text, "turnwire_queued_prompts 1\n");
    let turn = text(&api.post(&format!("{session}/proceed"), json!({})).await.is(200)["turns"][0]);
    assert_eq!(
        api.follow(&format!("{session}/events?turn={turn}")).await.rest().await.answer(),
        "later"
    );
    api.stop().await;
}

async fn a_second_signal_waits_no_longer(lab: &Lab) {
    let api = lab.serve(&["--drain", "1h"]).await;
    let session = api.session("ask").await;
    api.prompt(&session, "approvals 1").await.until("approval_request").await;
    assert_has(
        lab.cli(&["serve", "--listen", &api.address]).await.exits(2).stderr,
        "cannot listen on",
    );
    api.signal(Signal::Interrupt);
    eventually("it drains", async || api.is_draining().await).await;
    api.stop().await;
    assert_eq!(lab.log(session.rsplit('/').next().unwrap()).await.statuses(), ["interrupted"]);
}
