//! A host that is away, NATS that is away, and messages that come twice.

use futures::StreamExt;
use serde_json::json;

use super::id_of;
use crate::{
    http::client::text,
    support::{Lab, assert_has, eventually, processes::Signal},
};

cases! {
    NEWEST: [
        prompts_wait_for_an_absent_host_and_keys_hold,
        sessions_go_on_through_an_outage_and_catch_up,
    ]
    STAND_IN: [
        a_waiting_prompt_that_the_host_refuses_gets_its_ending,
        a_waiting_prompt_whose_key_or_id_is_taken_loses_nothing,
        a_command_that_comes_again_is_carried_out_once,
        events_that_are_mirrored_again_are_read_once,
        a_frozen_host_gets_its_prompt_when_it_wakes,
    ]
}

async fn prompts_wait_for_an_absent_host_and_keys_hold(lab: &Lab) {
    let nats = lab.nats().await;
    let url = nats.url();
    let (hub, host) = (lab.hub(&url, &[]).await, lab.host(&url, "a", &[]).await);
    let spare = lab.host(&url, "b", &[]).await;
    let session = hub.session_on("a").await;
    let keyed = |name: &str| json!({"text": format!("say: {name}"), "key": name});
    let first = hub.send_prompt(&session, keyed("first")).await;
    hub.turn(&session, &first).await;
    host.kill().await;

    let second = hub.send_prompt(&session, keyed("second")).await;
    let third = hub.send_prompt(&session, json!({"text": "say: third"})).await;
    assert_eq!(second["undelivered"], true);
    // Neither the hub nor JetStream's window of two minutes has a part in what follows.
    hub.kill().await;
    nats.kill();
    nats.restart().await;
    let hub = lab.hub(&url, &[]).await;
    assert_eq!(hub.send_prompt(&session, keyed("second")).await, second);
    let shown = hub.get(&session).await.is(200);
    let gist = ["host_online", "status", "queued", "undelivered"].map(|key| shown[key].clone());
    assert_eq!(json!(gist), json!([false, "queued", 2, [second["turn"], third["turn"]]]));
    let turn = hub.get(&format!("{session}/turns/{}", text(&second["turn"]))).await.is(200);
    assert_eq!(turn["undelivered_text"], "say: second");
    assert_eq!(hub.turn(&session, &first).await.answer(), "first");
    assert_eq!(hub.send_prompt(&session, keyed("first")).await["turn"], first["turn"]);
    assert_eq!(
        hub.get(&format!("{session}/turns/{}", text(&first["turn"]))).await.is(200)["result"]["text"],
        "first"
    );
    hub.post(&format!("{session}/stop"), json!({})).await.refuses(
        503,
        "host_away",
        "the host a is away",
    );
    eventually("its heartbeat is missed", async || {
        hub.get("/v1/hosts").await.is(200)["hosts"][0]["online"] == false
    })
    .await;
    assert_eq!(hub.get("/v1/sessions").await.is(200)["sessions"][0]["status"], "queued");
    hub.post("/v1/sessions", json!({"cwd": ".", "host": "a"})).await.refuses(
        503,
        "host_away",
        "a is away",
    );
    assert_eq!(lab.model().requests().len(), 1, "nothing moves to another host");

    let waiting = hub.follow(&format!("{session}/events?turn={}", text(&third["turn"]))).await;
    let host = lab.host(&url, "a", &[]).await;
    assert_eq!(waiting.rest().await.answer(), "third");
    assert_eq!(hub.send_prompt(&session, keyed("second")).await["turn"], second["turn"]);
    assert_eq!(lab.history(), ["say: first", "say: second", "say: third"]);
    assert_eq!(hub.transcript(&session).await.statuses(), ["completed"; 3]);
    tokio::join!(host.stop(), spare.stop(), hub.stop());
}

async fn sessions_go_on_through_an_outage_and_catch_up(lab: &Lab) {
    let nats = lab.nats().await;
    let (hub, host) = (lab.hub(&nats.url(), &[]).await, lab.host(&nats.url(), "a", &[]).await);
    let session = hub.session_on("a").await;
    let mut follower = hub.follow(&format!("{session}/events")).await;
    for prompt in ["run-escalated: touch ../made\nstream: 9", "say: second"] {
        hub.send_prompt(&session, json!({"text": prompt})).await;
    }
    let ask = follower.until("approval_request").await;
    nats.kill();
    hub.answer(&session, &ask, json!({"decision": "decline"})).await.refuses(
        503,
        "unavailable",
        "NATS",
    );
    lab.cli_on("a", &["answer", id_of(&session), &text(&ask["id"]), "accept"]).await.exits(0);
    eventually("both turns end", async || lab.log_on("a", &session).await.statuses().len() == 2)
        .await;
    assert!(lab.outside("made").exists());

    nats.restart().await;
    eventually("the hub has caught up", async || {
        let page = hub.get(&format!("{session}/events?before=end&limit=1")).await;
        page.status == 200 && page.is(200)["events"][0]["payload"]["text"] == "second"
    })
    .await;
    assert_eq!(hub.transcript(&session).await.folded(), lab.log_on("a", &session).await.folded());
    assert_eq!(hub.prompt(&session, "say: third").await.rest().await.answer(), "third");
    tokio::join!(host.stop(), hub.stop());
}

async fn a_waiting_prompt_that_the_host_refuses_gets_its_ending(lab: &Lab) {
    let (url, limits) = (lab.nats().await.url(), ["--limit", "prompt_chars=10,queued_prompts=3"]);
    let (hub, host) = (lab.hub(&url, &[]).await, lab.host(&url, "a", &limits).await);
    let session = hub.session_on("a").await;
    host.stop().await;
    let long =
        hub.send_prompt(&session, json!({"text": "far too long for it", "key": "long"})).await;
    let kept = hub.send_prompt(&session, json!({"text": "one", "key": "k"})).await;
    assert_eq!(hub.send_prompt(&session, json!({"text": "other", "key": "k"})).await, kept);
    let last = hub.send_prompt(&session, json!({"text": "last"})).await;
    let prompts = format!("{session}/prompts");
    hub.post(&prompts, json!({"text": "more"})).await.refuses(429, "queue_full", "queued_prompts");
    hub.post(&prompts, json!({"text": " "})).await.refuses(400, "invalid_input", "empty");
    for textless in [json!({"review": "uncommitted"}), json!({"skills": ["tidy"]})] {
        hub.post(&prompts, textless).await.refuses(429, "queue_full", "queued_prompts");
    }

    let host = lab.host(&url, "a", &limits).await;
    assert_eq!(hub.turn(&session, &last).await.answer(), "last");
    assert_eq!(hub.turn(&session, &kept).await.answer(), "one");
    let refused = hub.turn(&session, &long).await;
    assert_eq!(
        (refused.statuses(), refused.each("turn_result", "code")),
        (vec!["failed"], vec!["limit_exceeded"])
    );
    assert_eq!(
        hub.send_prompt(&session, json!({"text": "shorter", "key": "long"})).await["turn"],
        long["turn"]
    );
    assert_has(hub.transcript(&session).await.notice("prompt_refused"), "a different prompt");
    tokio::join!(host.stop(), hub.stop());
}

async fn a_waiting_prompt_whose_key_or_id_is_taken_loses_nothing(lab: &Lab) {
    let url = lab.nats().await.url();
    let (hub, host) = (lab.hub(&url, &[]).await, lab.host(&url, "a", &[]).await);
    let (session, other) = (hub.session_on("a").await, hub.session_on("a").await);
    hub.prompt_with(&session, json!({"text": "once", "id": "mine", "key": "k"})).await.rest().await;
    host.kill().await;
    let retry = json!({"text": "once", "key": "k"});
    let accepted = hub.send_prompt(&session, retry.clone()).await;
    hub.send_prompt(&other, json!({"text": "misnamed", "id": "mine"})).await;
    let listed = hub.get("/v1/sessions").await.is(200)["sessions"][0].take();
    assert_eq!((&listed["host_online"], &listed["queued"]), (&json!(false), &json!(1)));

    let host = lab.host(&url, "a", &[]).await;
    assert_eq!(
        *hub.turn(&session, &accepted).await.one("turn_result"),
        json!({"status": "merged", "into": "mine"})
    );
    assert_eq!(hub.send_prompt(&session, retry).await["turn"], "mine");
    let mut follower = hub.follow(&format!("{other}/events")).await;
    assert_eq!(follower.until("turn_result").await["code"], "conflict");
    assert_eq!(follower.seen.one("input")["text"], "misnamed");
    tokio::join!(host.stop(), hub.stop());
}

async fn a_command_that_comes_again_is_carried_out_once(lab: &Lab) {
    let (url, jetstream) = (lab.nats().await.url(), lab.nats().await.jetstream().await);
    let (hub, host) = (lab.hub(&url, &[]).await, lab.host(&url, "a", &[]).await);
    let session = hub.session_on("a").await;
    let mut sent = jetstream.client().subscribe("turnwire.command.>").await.unwrap();
    jetstream.client().flush().await.unwrap();
    hub.prompt(&session, "first").await.rest().await;
    hub.post(&format!("{session}/stop"), json!({})).await.is(200);
    let commands = [sent.next().await.unwrap(), sent.next().await.unwrap()];

    host.stop().await;
    let host = lab.host(&url, "a", &[]).await;
    let mut turn = hub.prompt(&session, "approvals 1").await;
    let ask = turn.until("approval_request").await;
    for command in commands {
        jetstream.publish(command.subject, command.payload).await.unwrap().await.unwrap();
    }
    // It comes after them, and would find its ask closed by a second stop.
    hub.answer(&session, &ask, json!({"decision": "accept"})).await.is(200);
    turn.rest().await;
    assert_eq!(hub.transcript(&session).await.statuses(), ["completed"; 2]);
    eventually("all are acknowledged", async || {
        jetstream.get_stream("turnwire-commands").await.unwrap().cached_info().state.messages == 0
    })
    .await;
    tokio::join!(host.stop(), hub.stop());
}

/// As after a crash between a batch and its cursor, but with every batch and each cursor.
async fn events_that_are_mirrored_again_are_read_once(lab: &Lab) {
    let (url, jetstream) = (lab.nats().await.url(), lab.nats().await.jetstream().await);
    let (hub, host) = (lab.hub(&url, &[]).await, lab.host(&url, "a", &[]).await);
    let session = hub.session_on("a").await;
    for _ in 0..3 {
        hub.prompt(&session, "items 3").await.rest().await;
    }
    host.stop().await;
    let whole = hub.transcript(&session).await.0;
    let stream = jetstream.get_stream("turnwire-events").await.unwrap();
    for place in 2..=stream.cached_info().state.last_sequence {
        let batch = stream.get_raw_message(place).await.unwrap();
        jetstream.publish(batch.subject, batch.payload).await.unwrap().await.unwrap();
    }
    for (index, event) in whole.iter().enumerate() {
        let page = async |cursor| {
            hub.get(&format!("{session}/events?{cursor}={}", event["seq"])).await.is(200)["events"]
                .take()
        };
        assert_eq!(
            (page("before").await, page("after").await),
            (json!(whole[..index]), json!(whole[index + 1..]))
        );
    }
    hub.stop().await;
}

async fn a_frozen_host_gets_its_prompt_when_it_wakes(lab: &Lab) {
    let url = lab.nats().await.url();
    let (hub, host) = (lab.hub(&url, &[]).await, lab.host(&url, "a", &[]).await);
    let session = hub.session_on("a").await;
    host.signal(Signal::Stop);
    let accepted = hub.send_prompt(&session, json!({"text": "hello"})).await;
    assert_eq!(hub.get(&session).await.is(200)["undelivered"], json!([accepted["turn"]]));
    host.signal(Signal::Continue);
    assert_eq!(hub.turn(&session, &accepted).await.answer(), "hello");
    tokio::join!(host.stop(), hub.stop());
}
