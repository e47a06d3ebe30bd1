//! Sessions on several hosts, through several hubs.

use async_nats::jetstream::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{TryStreamExt, future::join_all};
use serde_json::{Value, json};

use super::id_of;
use crate::{
    http::client::text,
    support::{Lab, Transcript, eventually, samples::PNG},
};

cases! {
    NEWEST: [
        an_ask_is_answered_through_either_hub_and_a_follower_moves_between_them,
        a_session_has_the_same_events_as_a_local_one,
        a_large_image_and_a_large_event_get_through_and_are_purged,
    ]
    STAND_IN: [
        a_session_goes_to_the_least_loaded_host_that_fits,
        an_id_goes_to_one_host_however_the_hubs_race,
        a_hosts_own_command_line_shows_through_the_hub,
    ]
}

async fn an_ask_is_answered_through_either_hub_and_a_follower_moves_between_them(lab: &Lab) {
    let url = lab.nats().await.url();
    let hubs = [lab.hub(&url, &[]).await, lab.hub(&url, &[]).await];
    let hosts = [lab.host(&url, "a", &[]).await, lab.host(&url, "b", &[]).await];
    let (session, other) = (hubs[0].session_on("a").await, hubs[1].session_on("b").await);
    let elsewhere =
        hubs[0].prompt(&other, "run-escalated: true").await.until("approval_request").await;
    let script =
        "run-escalated: touch ../first\nstream: 20 0.03\nrun-escalated: touch ../second\nsay: done";
    hubs[1].send_prompt(&session, json!({"text": script})).await;

    let (mut joined, mut last) = (Transcript::default(), String::new());
    while joined.statuses().is_empty() {
        let hub = &hubs[joined.0.len() % 2];
        let event = hub
            .with("last-event-id", &last)
            .follow(&format!("{session}/events"))
            .await
            .next()
            .await
            .unwrap();
        if event["kind"] == "approval_request" {
            let answered = joined.all("approval_request").len();
            let inbox = hubs[answered].get("/v1/approvals").await.is(200)["approvals"].take();
            let listed = Vec::from_iter(
                inbox.as_array().unwrap().iter().map(|ask| (&ask["id"], &ask["host"])),
            );
            assert_eq!(
                listed,
                [(&elsewhere["id"], &json!("b")), (&event["payload"]["id"], &json!("a"))]
            );
            let accept = json!({"decision": "accept"});
            hubs[answered].answer(&session, &event["payload"], accept.clone()).await.is(200);
            hubs[1 - answered].answer(&session, &event["payload"], accept).await.refuses(
                409,
                "ask_closed",
                "",
            );
        }
        last = event["seq"].to_string();
        joined.0.push(event);
    }
    assert!(lab.outside("first").exists() && lab.outside("second").exists());
    assert_eq!(joined.each("text_delta", "text").concat(), joined.each("text", "text").concat());
    assert_eq!(joined.folded(), lab.log_on("a", &session).await.folded());
    join_all(hosts.map(|host| host.stop())).await;
    join_all(hubs.map(|hub| hub.stop())).await;
}

async fn a_session_has_the_same_events_as_a_local_one(lab: &Lab) {
    let url = lab.nats().await.url();
    let (hub, host) = (lab.hub(&url, &[]).await, lab.host(&url, "a", &[]).await);
    let script = "think\nplan\nrun-escalated: true\nsay: done";
    let local = lab
        .cli(&["run", "--json", "--posture", "ask", "--approve", "accept", script])
        .await
        .exits(0)
        .events();
    let session = hub.session_on("a").await;
    hub.prompt_with(&session, json!({"text": script, "approve": "accept"})).await.rest().await;
    host.stop().await;

    let shape = |transcript: &Transcript| {
        let keys = |object: &Value| Vec::from_iter(object.as_object().unwrap().keys().cloned());
        let events = transcript.folded().into_iter();
        Vec::from_iter(
            events.map(|event| (event["kind"].clone(), keys(event), keys(&event["payload"]))),
        )
    };
    assert_eq!(shape(&hub.transcript(&session).await), shape(&local));
    hub.stop().await;
}

async fn stored_bytes(jetstream: &Context, stream: &str) -> u64 {
    jetstream.get_stream(stream).await.unwrap().cached_info().state.bytes
}

async fn a_large_image_and_a_large_event_get_through_and_are_purged(lab: &Lab) {
    let (url, jetstream) = (lab.nats().await.url(), lab.nats().await.jetstream().await);
    let (hub, host) = (lab.hub(&url, &[]).await, lab.host(&url, "a", &[]).await);
    let session = hub.session_on("a").await;
    let mut random = fastrand::Rng::with_seed(5);
    let image = Vec::from_iter(
        PNG.iter().copied().chain(std::iter::repeat_with(|| random.u8(..))).take(10 << 20),
    );
    let upload = json!({"name": "a.png", "data": BASE64_STANDARD.encode(&image)});
    let speech = "marzipan".repeat((5 << 20) / 8);
    lab.model().when("describe it", format!("say: {speech}"));
    let turn = hub
        .prompt_with(&session, json!({"text": "describe it", "attachments": [upload]}))
        .await
        .rest()
        .await;
    assert_eq!(turn.one("input")["attachments"][0]["size"], 10 << 20);
    assert!(lab.model().requests()[0].body().to_string().contains(&BASE64_STANDARD.encode(&image)));
    assert!(turn.answer() == speech);
    let result = hub.get(&format!("{session}/turns/{}", text(&turn.0[0]["turn"]))).await.is(200);
    assert!(result["result"]["text"] == speech);

    let kept = hub.session_on("a").await;
    hub.prompt(&kept, "say: kept").await.rest().await;
    assert!(stored_bytes(&jetstream, "OBJ_turnwire-a").await > 10 << 20);
    hub.send("DELETE", &session, "").await.is(204);
    assert!(stored_bytes(&jetstream, "OBJ_turnwire-a").await < 10_000);
    let events = jetstream.get_stream("turnwire-events").await.unwrap();
    let subjects: Vec<_> =
        events.info_with_subjects(">").await.unwrap().try_collect().await.unwrap();
    assert!(matches!(&subjects[..], [(only, _)] if only.contains(id_of(&kept))), "{subjects:?}");
    let keys: Vec<_> = jetstream
        .get_key_value("turnwire-sessions")
        .await
        .unwrap()
        .keys()
        .await
        .unwrap()
        .try_collect()
        .await
        .unwrap();
    assert!(keys.len() == 2 && keys.iter().all(|key| key.starts_with(id_of(&kept))), "{keys:?}");
    assert_eq!(hub.transcript(&kept).await.answer(), "kept");
    host.stop().await;
    hub.stop().await;
}

async fn a_session_goes_to_the_least_loaded_host_that_fits(lab: &Lab) {
    let url = lab.nats().await.url();
    let hub = lab.hub(&url, &[]).await;
    let create = async |new: Value| hub.post("/v1/sessions", new).await;
    create(json!({"cwd": "."})).await.refuses(503, "no_host", "no host has registered");
    let other = lab.outside("other");
    std::fs::create_dir_all(other.join("inner")).unwrap();
    let narrow = [
        "--max-posture",
        "read-local",
        "--label",
        "gpu=yes",
        "--capacity",
        "1",
        "--allow",
        other.to_str().unwrap(),
    ];
    let hosts = [
        lab.host(&url, "a", &["--capacity", "4"]).await,
        lab.host(&url, "b", &["--capacity", "4"]).await,
        lab.host(&url, "c", &narrow).await,
    ];
    let place = async |new: Value| text(&create(new).await.is(201)["host"]);
    let mut burst = join_all((0..6).map(|_| place(json!({"cwd": lab.workspace()})))).await;
    burst.sort();
    assert!(burst[1] == "a" && burst[4] == "b" && burst[5] == "b", "{burst:?}");
    hub.prompt(&hub.session_on("a").await, "wait").await.until("turn_start").await;
    for _ in 0..4 {
        assert_eq!(place(json!({"cwd": ".", "posture": "ask"})).await, "b");
    }
    for new in [
        json!({"cwd": other}),
        json!({"cwd": "inner"}),
        json!({"cwd": ".", "labels": {"gpu": "yes"}}),
    ] {
        assert_eq!(place(new).await, "c");
    }

    let listed = hub.get("/v1/sessions?host=c").await.is(200)["sessions"].take();
    assert_eq!(listed.as_array().unwrap().len(), 3);
    hub.prompt(&format!("/v1/sessions/{}", text(&listed[0]["id"])), "wait")
        .await
        .until("turn_start")
        .await;
    create(json!({"cwd": ".", "labels": {"gpu": "yes"}})).await.refuses(
        503,
        "no_host",
        "b lacks the label gpu=yes; c is full",
    );
    create(json!({"cwd": "/nowhere"})).await.refuses(
        403,
        "folder_not_allowed",
        "a does not --allow /nowhere",
    );
    create(json!({"cwd": ".", "engine": "claude"})).await.refuses(
        424,
        "engine_missing",
        "not installed claude",
    );
    std::os::unix::fs::symlink(lab.workspace(), lab.outside("link")).unwrap();
    create(json!({"cwd": lab.outside("link")})).await.is(201);
    // A host that is named holds to its own limits.
    create(json!({"cwd": other, "host": "a"})).await.refuses(
        403,
        "folder_not_allowed",
        "leads outside",
    );
    create(json!({"cwd": ".", "host": "b", "posture": "unrestricted"})).await.refuses(
        403,
        "posture_not_allowed",
        "this server has ask",
    );
    hub.get("/v1/repository?cwd=.").await.refuses(400, "invalid_input", "2 hosts fit");

    let shown = hub.get("/v1/hosts").await.is(200)["hosts"][2].take();
    let gist = ["name", "labels", "capacity", "working", "sessions", "allow", "max_posture"]
        .map(|key| shown[key].clone());
    assert_eq!(json!(gist), json!(["c", {"gpu": "yes"}, 1, 1, 3, [other], "read-local"]));
    join_all(hosts.map(|host| host.stop())).await;
    hub.stop().await;
}

async fn an_id_goes_to_one_host_however_the_hubs_race(lab: &Lab) {
    let url = lab.nats().await.url();
    let hubs = [lab.hub(&url, &[]).await, lab.hub(&url, &[]).await];
    let hosts = [lab.host(&url, "a", &[]).await, lab.host(&url, "b", &[]).await];
    let create = async |hub: usize, id: &str| {
        hubs[hub]
            .post("/v1/sessions", json!({"id": id, "cwd": ".", "host": (["a", "b"][hub])}))
            .await
            .status
    };
    for id in ["one", "two", "three"] {
        let mut statuses = join_all([create(0, id), create(1, id)]).await;
        statuses.sort();
        assert_eq!(statuses, [201, 409]);
    }
    for hub in [0, 1, 0] {
        hubs[hub].send("DELETE", "/v1/sessions/one", "").await.is(204);
        assert_eq!(create(hub, "one").await, 201);
        let answer = format!("from hub{hub}");
        hubs[1 - hub].prompt("/v1/sessions/one", &answer).await.rest().await;
        assert_eq!(hubs[hub].transcript("/v1/sessions/one").await.answer(), answer);
    }
    join_all(hosts.map(|host| host.stop())).await;
    join_all(hubs.map(|hub| hub.stop())).await;
}

async fn a_hosts_own_command_line_shows_through_the_hub(lab: &Lab) {
    let (url, jetstream) = (lab.nats().await.url(), lab.nats().await.jetstream().await);
    let (hub, host) = (lab.hub(&url, &[]).await, lab.host(&url, "a", &[]).await);
    lab.cli_on("a", &["run", "--cwd", "..", "a secret"]).await.exits(0);
    let local = lab.cli_on("a", &["run", "--json", "hello"]).await.exits(0).events();
    let session = format!("/v1/sessions/{}", local.session());
    eventually("it is mirrored", async || hub.get(&session).await.status == 200).await;
    assert_eq!(hub.transcript(&session).await.folded(), local.folded());

    lab.cli_on("a", &["forget", id_of(&session)]).await.exits(0);
    eventually("it is purged", async || stored_bytes(&jetstream, "turnwire-events").await == 0)
        .await;
    assert_eq!(hub.get("/v1/sessions").await.is(200)["sessions"], json!([]));
    host.stop().await;
    hub.stop().await;
}
