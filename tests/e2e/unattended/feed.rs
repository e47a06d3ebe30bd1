//! The feed of the library and the command line.

use serde_json::{Value, json};
use turnwire::{ErrorKind, Feed, FeedCursor, FeedFilter, Service};

use crate::support::{Lab, Transcript, in_time};

cases! {
    NEWEST: [any_cursor_resumes_with_no_gap_or_repeat, deltas_come_once_and_only_when_asked_for]
    STAND_IN: [a_flood_that_is_killed_is_in_the_feed_as_in_its_transcript]
}

async fn read_until(feed: &mut Feed, is_last: impl Fn(&Value) -> bool) -> Vec<Value> {
    let mut entries = Vec::new();
    while entries.last().is_none_or(|entry| !is_last(entry)) {
        entries.push(json!(in_time("an entry", feed.next()).await.unwrap().unwrap()));
    }
    entries
}

async fn after(service: &Service, filter: &FeedFilter, entry: &Value) -> Feed {
    service
        .feed(filter.clone().after(entry["cursor"].as_str().unwrap().parse().unwrap()))
        .await
        .unwrap()
}

fn events_of(entries: &[Value], session: &str) -> Transcript {
    let mut events = Vec::from_iter(
        entries
            .iter()
            .filter(|entry| entry["session"] == session && entry["seq"].is_u64())
            .cloned(),
    );
    events.iter_mut().for_each(|event| drop(event.as_object_mut().unwrap().remove("cursor")));
    Transcript(events)
}

fn is_forgotten(entry: &Value) -> bool {
    entry["kind"] == "forgotten"
}

async fn any_cursor_resumes_with_no_gap_or_repeat(lab: &Lab) {
    let service = lab.service().await;
    let (before, _) = lab.begin(&[], "say: before").await;
    let mut live = service.feed(FeedFilter::new()).await.unwrap();
    let (start, mut shell) = (
        live.start(),
        lab.spawn(&["feed", "--after", "start", "--kinds", "input,forgotten", "--meta", "a=b"]),
    );
    let script = "run: echo hi\nstream: 5 0.05";
    let ((one, _), (two, _)) =
        tokio::join!(lab.begin(&["--meta", "a=b"], script), lab.begin(&[], script));
    lab.cli(&["rename", &two, "Second"]).await.exits(0);
    lab.cli(&["forget", &before]).await.exits(0);

    let entries = read_until(&mut live, is_forgotten).await;
    for id in [&one, &two] {
        assert_eq!(Vec::from_iter(&events_of(&entries, id).0), lab.log(id).await.folded());
    }
    let summary = &entries
        .iter()
        .rfind(|entry| entry["kind"] == "session" && entry["session"] == two)
        .unwrap()["payload"];
    assert_eq!(
        (&summary["title"], &summary["last_turn"]["status"]),
        (&json!("Second"), &json!("completed"))
    );
    assert_eq!(entries.last().unwrap()["session"], before);

    service.shutdown().await;
    assert_eq!(live.next().await.unwrap().unwrap_err().kind(), ErrorKind::ShutDown);
    let (service, filter) = (lab.service().await, FeedFilter::new());
    assert_eq!(
        read_until(&mut service.feed(filter.clone().after(start)).await.unwrap(), is_forgotten)
            .await,
        entries
    );
    for (place, entry) in entries[..entries.len() - 1].iter().enumerate() {
        assert_eq!(
            read_until(&mut after(&service, &filter, entry).await, is_forgotten).await,
            entries[place + 1..]
        );
    }
    assert!(service.feed(filter.after("999999.0.0".parse().unwrap())).await.is_err());
    lab.cli(&["feed", "--kinds", "turn_results"]).await.exits(2);

    shell.until("forgotten").await;
    let shown = Vec::from_iter(
        shell.kill().await.0.iter().map(|entry| json!([entry["kind"], entry["session"]])),
    );
    assert_eq!(shown, [json!(["input", one]), json!(["forgotten", before])]);
}

async fn deltas_come_once_and_only_when_asked_for(lab: &Lab) {
    let service = lab.service().await;
    let filter = FeedFilter::new().kind("text_delta").kind("text");
    let mut feed = service.feed(filter.clone()).await.unwrap();
    let mut sessions = Vec::new();
    for _ in 0..3 {
        sessions.push(service.start(lab.spec(), "stream: 60 0.03").await.unwrap().0);
    }
    let (mut entries, mut was_live): (Vec<Value>, _) = (Vec::new(), false);
    while entries.iter().filter(|entry| entry["kind"] == "text").count() < 3 {
        let entry = read_until(&mut feed, |_| true).await.remove(0);
        let is_running = sessions[2].info().await.unwrap().last_turn.is_none();
        was_live |= is_running && entry["payload"]["offset"].as_u64() > Some(0);
        feed = after(&service, &filter, &entry).await;
        entries.push(entry);
    }
    for session in &sessions {
        let events = events_of(&entries, session.id().as_str());
        assert_eq!(events.each("text_delta", "text").concat(), events.each("text", "text")[0]);
    }
    assert!(was_live);
    let mut plain = service.feed(FeedFilter::new().after(FeedCursor::START)).await.unwrap();
    assert!(
        read_until(&mut plain, |entry| entry["kind"] == "turn_result")
            .await
            .iter()
            .all(|entry| entry["kind"] != "text_delta")
    );
}

async fn a_flood_that_is_killed_is_in_the_feed_as_in_its_transcript(lab: &Lab) {
    let mut run =
        lab.spawn(&["run", "--posture", "ask", "--approve", "accept", "approvals 100000"]);
    for _ in 0..700 {
        run.ask().await;
    }
    let id = run.kill().await.session();
    let service = lab.service().await;
    let session = service.session(&id).await.unwrap();
    let mut feed = service.feed(FeedFilter::new().after(FeedCursor::START)).await.unwrap();
    let entries = read_until(&mut feed, |entry| entry["payload"]["phase"] == "stopped").await;
    let (fed, stored) = (events_of(&entries, id.as_str()), Transcript::of(&session).await);
    assert!(Vec::from_iter(&fed.0) == stored.folded(), "{fed}");
}
