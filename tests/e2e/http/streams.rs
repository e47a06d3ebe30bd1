//! Following a transcript, and paging through it.

use serde_json::{Value, json};

use super::client::text;
use crate::support::{Lab, Transcript};

cases! {
    CODEX: [a_stream_cut_at_every_event_joins_to_the_same_transcript]
    STAND_IN: [pages_go_both_ways_and_a_stalled_follower_holds_nobody_up]
}

async fn a_stream_cut_at_every_event_joins_to_the_same_transcript(lab: &Lab) {
    let mut api = lab.serve(&[]).await;
    let session = api.session("ask").await;
    let events = format!("{session}/events?after=0");
    let whole = api
        .prompt(&session, "think\nplan\nrun-escalated: echo a; sleep 0.2; echo b\nstream: 20 0.03")
        .await;
    let (mut joined, mut last) = (Transcript::default(), String::new());
    while joined.statuses().is_empty() {
        let event = api.with("last-event-id", &last).follow(&events).await.next().await.unwrap();
        if event["kind"] == "approval_request" {
            api.answer(&session, &event["payload"], json!({"decision": "accept"})).await.is(200);
        }
        last = event["seq"].to_string();
        joined.0.push(event);
    }
    assert_eq!(joined.each("text_delta", "text").concat(), whole.rest().await.answer());
    assert_eq!(joined.folded(), api.transcript(&session).await.folded());

    // Every cursor still holds after a restart, although the deltas are gone by then.
    api.stop().await;
    api = lab.serve(&[]).await;
    for cut in 0..joined.0.len() - 1 {
        let mut rest = api.with("last-event-id", &joined.0[cut]["seq"]).follow(&events).await;
        rest.until("turn_result").await;
        let again = Transcript([&joined.0[..=cut], &rest.seen.0].concat());
        assert_eq!(again.folded(), joined.folded());
    }
    let finished = format!("{session}/events?turn={}", text(&joined.0[0]["turn"]));
    assert!(api.with("last-event-id", last).follow(&finished).await.rest().await.0.is_empty());
    let unreadable = api.with("last-event-id", "x").with("accept", "text/event-stream");
    unreadable.get(&events).await.refuses(400, "invalid_input", "Last-Event-ID");
    api.stop().await;
}

async fn pages_go_both_ways_and_a_stalled_follower_holds_nobody_up(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let session = api.session("ask").await;
    let mut stalled = api.follow(&format!("{session}/events")).await;
    api.prompt(&session, "items 300").await.rest().await;
    assert_eq!(
        api.prompt(&session, "bigframe 5").await.until("text").await["text"]
            .as_str()
            .unwrap()
            .len(),
        5 << 20
    );
    for _ in 0..2 {
        stalled.until("turn_result").await;
    }
    let forwards = api.transcript(&session).await;

    let mut backwards: Vec<Value> = Vec::new();
    loop {
        let before = backwards.first().map_or("end".into(), |first| first["seq"].to_string());
        match &api.get(&format!("{session}/events?before={before}&limit=97")).await.is(200)["events"].as_array().unwrap()[..] {
            [] => break,
            page => backwards = [page, &backwards].concat(),
        }
    }
    assert!(forwards.0.len() > 600 && Transcript(backwards).folded() == forwards.folded());
    assert!(stalled.seen.folded() == forwards.folded());
    drop(stalled);
    api.stop().await;
}
