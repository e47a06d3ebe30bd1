//! The feed and search over several hosts and hubs.

use serde_json::json;

use crate::{
    http::unattended::{create, events_of, listed},
    support::{Lab, Transcript},
};

cases! {
    NEWEST: [
        an_id_is_forgotten_before_it_is_used_again,
        a_cursor_moves_between_hubs_and_outlasts_a_hosts_crash,
        a_search_merges_the_hosts_and_names_those_that_are_away,
        the_feed_tells_of_a_host_that_comes_and_dies,
    ]
}

async fn a_cursor_moves_between_hubs_and_outlasts_a_hosts_crash(lab: &Lab) {
    let url = lab.nats().await.url();
    let hubs = [lab.hub(&url, &[]).await, lab.hub(&url, &[]).await];
    let (one, two) = (lab.host(&url, "one", &[]).await, lab.host(&url, "two", &[]).await);
    let mut sessions = Vec::new();
    for host in ["one", "two", "two"] {
        sessions.push(create(&hubs[0], json!({"host": host})).await);
        hubs[0].prompt(sessions.last().unwrap(), "run: echo hi\nsay: first").await.rest().await;
    }
    // As after a crash between sending a batch and noting that.
    one.kill().await;
    let store = rusqlite::Connection::open(lab.outside("one/store.sqlite")).unwrap();
    store.execute("UPDATE mirrored SET seq = 2, changed = 0", []).unwrap();
    drop(store);
    let one = lab.host(&url, "one", &[]).await;
    hubs[1].prompt(&sessions[0], "say: last").await.rest().await;
    hubs[0].send("DELETE", &sessions.pop().unwrap(), "").await.is(204);

    let (mut seen, mut cursor) = (Transcript::default(), "start".to_owned());
    while !seen.each("turn_result", "text").contains(&"last") || seen.all("forgotten").is_empty() {
        let mut feed = hubs[seen.0.len() % 2].follow(&format!("/v1/feed?after={cursor}")).await;
        seen.0.push(feed.next().await.unwrap());
        cursor = feed.cursor;
    }
    for session in &sessions {
        assert_eq!(events_of(&seen, session), hubs[0].transcript(session).await.folded());
    }
    assert_eq!(seen.all("forgotten").len(), 1);
    tokio::join!(one.stop(), two.stop());
    for hub in hubs {
        hub.stop().await;
    }
}

async fn a_search_merges_the_hosts_and_names_those_that_are_away(lab: &Lab) {
    let url = lab.nats().await.url();
    let hub = lab.hub(&url, &[]).await;
    let (one, two) = (lab.host(&url, "one", &[]).await, lab.host(&url, "two", &[]).await);
    for (id, host) in [("a", "one"), ("b", "two"), ("c", "two"), ("d", "one"), ("e", "two")] {
        create(&hub, json!({"id": id, "host": host, "title": format!("walrus {id}")})).await;
    }
    hub.send("PATCH", "/v1/sessions/b", r#"{"meta": {"a": "b"}}"#).await.is(200);
    assert_eq!(listed(&hub, "q=walrus").await.concat(), "edcba");
    assert_eq!(listed(&hub, "q=walrus&order=updated").await.concat(), "bedca");
    assert_eq!(listed(&hub, "q=walrus&host=one").await.concat(), "da");
    two.stop().await;
    let page = hub.get("/v1/sessions?q=walrus").await.is(200);
    assert_eq!(
        (page["sessions"].as_array().unwrap().len(), &page["unsearched"]),
        (2, &json!(["two"]))
    );
    one.stop().await;
    hub.stop().await;
}

async fn an_id_is_forgotten_before_it_is_used_again(lab: &Lab) {
    let url = lab.nats().await.url();
    let (hub, host) = (lab.hub(&url, &[]).await, lab.host(&url, "one", &[]).await);
    let session = create(&hub, json!({"id": "ticket"})).await;
    let mut feed = hub.follow("/v1/feed").await;
    lab.set("TURNWIRE_DATA_DIR", lab.outside("one"));
    lab.cli(&["forget", "ticket"]).await.exits(0);
    crate::support::eventually("the hub knows", async || {
        hub.send("GET", &session, "").await.status == 404
    })
    .await;
    create(&hub, json!({"id": "ticket", "title": "new"})).await;
    while feed.until("session").await["title"] != "new" {}
    assert_eq!(feed.seen.all("forgotten").len(), 1);
    tokio::join!(host.stop(), hub.stop());
}

async fn the_feed_tells_of_a_host_that_comes_and_dies(lab: &Lab) {
    let url = lab.nats().await.url();
    let hub = lab.hub(&url, &[]).await;
    let mut feed = hub.follow("/v1/feed?hosts=true").await;
    assert_eq!(feed.until("hosts").await, json!({"hosts": []}));
    let host = lab.host(&url, "one", &[]).await;
    assert_eq!(feed.until("hosts").await["hosts"][0]["online"], true);
    host.kill().await;
    // Its heartbeats changed nothing, so they gave no entry.
    let away = feed.until("hosts").await;
    assert_eq!(away["hosts"][0]["online"], false);
    assert_eq!(away, hub.get("/v1/hosts").await.is(200));
    hub.stop().await;
}
