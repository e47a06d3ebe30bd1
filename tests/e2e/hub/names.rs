//! Whose name is whose, and the settings that NATS keeps.

use std::time::Duration;

use serde_json::json;

use crate::support::{Lab, NatsServer, assert_has, eventually};

cases! {
    STAND_IN: [
        a_name_has_one_process_and_one_store,
        a_host_mirrors_everything_again_when_nats_has_lost_it,
        replicas_and_retention_are_settings,
        what_cannot_work_is_named,
    ]
}

async fn a_name_has_one_process_and_one_store(lab: &Lab) {
    let url = lab.nats().await.url();
    let (hub, host) = (lab.hub(&url, &[]).await, lab.host(&url, "a", &[]).await);
    let session = hub.session_on("a").await;
    let refusal = async |folder, name| {
        lab.cli_on(folder, &["host", "--nats", &url, "--name", name]).await.exits(2).stderr
    };
    assert_has(refusal("other", "a").await, "already running under the name a");
    assert_has(refusal("a", "b").await, "already running with the data folder");
    hub.send("DELETE", "/v1/hosts/a", "").await.refuses(409, "conflict", "online");
    assert_eq!(hub.prompt(&session, "unharmed").await.rest().await.answer(), "unharmed");

    host.stop().await;
    assert_has(refusal("other", "a").await, "another data folder");
    assert_has(refusal("a", "b").await, "registered as the host a");
    hub.send_prompt(&session, json!({"text": "dropped"})).await;
    hub.send("DELETE", "/v1/hosts/a", "").await.is(204);
    hub.get(&session).await.refuses(404, "not_found", "no session");
    assert_eq!(hub.get("/v1/hosts").await.is(200), json!({"hosts": []}));

    // Its store is the truth, so it can come back with all its sessions.
    let host = lab.host(&url, "a", &[]).await;
    eventually("it is mirrored again", async || hub.get(&session).await.status == 200).await;
    assert_eq!(hub.transcript(&session).await.answer(), "unharmed");
    tokio::join!(host.stop(), hub.stop());
}

async fn a_host_mirrors_everything_again_when_nats_has_lost_it(lab: &Lab) {
    let nats = lab.nats().await;
    let (mut hub, host) = (lab.hub(&nats.url(), &[]).await, lab.host(&nats.url(), "a", &[]).await);
    let (session, data) = (hub.session_on("a").await, nats.data());
    let ask = hub.prompt(&session, "approvals 1").await.until("approval_request").await;
    lab.shell(&format!("cp -R {data:?} ../backup")).await.exits(0);
    let later = hub.session_on("a").await;
    hub.send_prompt(&session, json!({"text": "queued after the backup"})).await;
    let heartbeats = nats.jetstream().await.get_stream("KV_turnwire-hosts").await.unwrap();
    let then = heartbeats.cached_info().state.last_sequence;
    eventually("it beats", async || {
        heartbeats.get_info().await.unwrap().state.last_sequence > then + 1
    })
    .await;

    for is_restored in [true, false] {
        nats.kill();
        std::fs::remove_dir_all(&data).unwrap();
        if is_restored {
            std::fs::rename(lab.outside("backup"), &data).unwrap();
        }
        nats.restart().await;
        if !is_restored {
            hub.stop().await;
            hub = lab.hub(&nats.url(), &[]).await;
        }
        eventually("it is mirrored again", async || {
            let page = hub.get(&format!("{session}/events")).await;
            page.text.contains("queued after the backup") && hub.get(&later).await.status == 200
        })
        .await;
        assert_eq!(
            hub.transcript(&session).await.folded(),
            lab.log_on("a", &session).await.folded()
        );
    }
    // Its turn has gone on throughout.
    eventually("it takes commands", async || {
        hub.answer(&session, &ask, json!({"decision": "accept"})).await.status == 200
    })
    .await;
    hub.prompt(&session, "last").await.rest().await;
    assert_eq!(hub.transcript(&session).await.statuses(), ["completed"; 3]);
    tokio::join!(host.stop(), hub.stop());
}

async fn replicas_and_retention_are_settings(lab: &Lab) {
    let cluster = NatsServer::cluster(lab).await;
    let (url, jetstream) = (cluster[0].url(), cluster[0].jetstream().await);
    let (hub, host) = (lab.hub(&url, &[]).await, lab.host(&url, "a", &[]).await);
    let session = hub.session_on("a").await;
    let setter = lab.hub(&url, &["--replicas", "3", "--retention", "7d"]).await;
    eventually("the host's bucket follows", async || {
        jetstream
            .get_stream("OBJ_turnwire-a")
            .await
            .is_ok_and(|stream| stream.cached_info().config.num_replicas == 3)
    })
    .await;
    setter.stop().await;
    lab.hub(&url, &[]).await.stop().await;

    let week = Duration::from_secs(7 * 24 * 3600);
    for (stream, age) in [
        ("turnwire-events", week),
        ("OBJ_turnwire-a", week),
        ("turnwire-commands", Duration::ZERO),
        ("KV_turnwire-hosts", Duration::ZERO),
        ("KV_turnwire-sessions", Duration::ZERO),
    ] {
        let config = jetstream.get_stream(stream).await.unwrap().cached_info().config.clone();
        assert_eq!((config.num_replicas, config.max_age), (3, age), "{stream}");
    }
    assert_eq!(hub.prompt(&session, "hello").await.rest().await.answer(), "hello");
    tokio::join!(host.stop(), hub.stop());
}

async fn what_cannot_work_is_named(lab: &Lab) {
    let nats = lab.nats().await;
    let url = nats.url();
    for (arguments, cause) in [
        (&["host", "--nats", &url, "--name", "a.b"][..], "letters, digits"),
        (&["host", "--nats", "http://user:hunter2@127.0.0.1", "--name", "a"], "nats://HOST:PORT"),
        (&["hub", "--nats", &url, "--replicas", "3"], "need a cluster"),
        (&["hub", "--nats", &url, "--replicas", "0"], "1 to 5"),
        (&["hub", "--nats", &url, "--retention", "5s"], "two minutes"),
        (&["hub", "--nats", &url, "--nats-ca", "absent.pem"], "absent.pem"),
        (&["hub", "--nats", &url, "--nats-creds", "absent.creds"], "absent.creds"),
    ] {
        let stderr = lab.cli(arguments).await.exits(2).stderr;
        assert!(stderr.contains(cause) && !stderr.contains("hunter2"), "{stderr}");
    }
    nats.kill();
    assert_has(
        lab.cli(&["hub", "--nats", &url]).await.exits(1).stderr,
        "cannot connect to NATS at 127.0.0.1",
    );
}
