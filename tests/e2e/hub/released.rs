//! Hubs and hosts of this release and the last, in one cluster.

use std::path::Path;

use futures::TryStreamExt;
use serde_json::{Value, json};

use super::id_of;
use crate::{
    http::{
        client::{Api, TOKEN, text},
        server::Daemon,
    },
    support::{Lab, TURNWIRE, assert_has, eventually, released},
};

cases! {
    NEWEST: [every_hub_drives_every_host, a_host_and_its_waiting_prompt_survive_an_upgrade]
    STAND_IN: [a_new_option_for_an_old_host_is_unsupported, a_record_from_a_later_release_is_no_deletion]
}

async fn hub(lab: &Lab, program: impl AsRef<Path>) -> (Daemon, Api) {
    lab.set("TURNWIRE_TOKEN", TOKEN);
    let mut command = lab.command(program.as_ref());
    command.args(["hub", "--listen", "127.0.0.1:0", "--nats", &lab.nats().await.url()]);
    let (hub, url) = Daemon::start(command).await;
    let mut api = Api::at(&url);
    api.is_current = program.as_ref() == Path::new(TURNWIRE);
    (hub, api)
}

async fn host(lab: &Lab, program: impl AsRef<Path>, name: &str) -> Daemon {
    let mut command = lab.command(program.as_ref());
    command.env("TURNWIRE_DATA_DIR", lab.outside(name));
    command.args(["host", "--name", name, "--nats", &lab.nats().await.url()]);
    Daemon::start(command).await.0
}

async fn every_hub_drives_every_host(lab: &Lab) {
    lab.project(&crate::repair::project::SHELL).await;
    let hubs = [hub(lab, released()).await, hub(lab, TURNWIRE).await];
    let hosts = [host(lab, released(), "old").await, host(lab, TURNWIRE, "new").await];
    for (index, (_, api)) in hubs.iter().enumerate() {
        let other = &hubs[1 - index].1;
        for name in ["old", "new"] {
            let session = api.session_on(name).await;
            api.send("PATCH", &session, json!({"instructions": "Be terse."}).to_string())
                .await
                .is(200);
            let made = format!("made-{index}-{name}");
            let prompt = json!({"text": format!("run-escalated: touch ../{made}"), "key": "k", "attachments": [{"name": "a.txt", "data": "aGk="}]});
            let accepted = api.send_prompt(&session, prompt.clone()).await;
            let ask =
                other.follow(&format!("{session}/events")).await.until("approval_request").await;
            assert_eq!(other.get("/v1/approvals").await.is(200)["approvals"][0]["id"], ask["id"]);
            other.answer(&session, &ask, json!({"decision": "accept"})).await.is(200);
            assert_eq!(api.turn(&session, &accepted).await.statuses(), ["completed"]);
            assert!(lab.outside(&made).exists());
            assert_eq!(other.send_prompt(&session, prompt).await["turn"], accepted["turn"]);
            assert_eq!(api.transcript(&session).await.0, other.transcript(&session).await.0);

            api.post(&format!("{session}/stop"), json!({})).await.is(200);
            let fork = api.post(&format!("{session}/fork"), json!({})).await.is(201);
            api.send("DELETE", &format!("/v1/sessions/{}", text(&fork["id"])), "").await.is(204);
            api.get(&format!("/v1/repository?cwd=.&host={name}")).await.is(200);
            let repair = json!({"cwd": ".", "host": name, "check_only": true, "detached": true, "command": ["true"]});
            let repair = format!(
                "/v1/repairs/{}",
                text(&api.post("/v1/repairs", repair).await.is(201)["id"])
            );
            eventually("it has passed", async || {
                let shown = api.get(&repair).await.is(200);
                shown["result"]["verdict"] == "already_passing" && shown["status"] == "idle"
            })
            .await;
        }
    }
    for (hub, api) in hubs {
        assert_eq!(api.get("/v1/hosts").await.is(200)["hosts"].as_array().unwrap().len(), 2);
        assert_eq!(api.get("/v1/sessions").await.is(200)["sessions"].as_array().unwrap().len(), 8);
        assert_has(
            api.get("/metrics").await.text,
            "turnwire_turns_total{status=\"completed\"} 8\n",
        );
        hub.stop().await;
    }
    futures::future::join_all(hosts.map(Daemon::stop)).await;
}

async fn a_host_and_its_waiting_prompt_survive_an_upgrade(lab: &Lab) {
    let ((old_hub, api), old_host) = (hub(lab, released()).await, host(lab, released(), "a").await);
    let session = api.session_on("a").await;
    api.prompt(&session, "say: before").await.rest().await;
    old_host.stop().await;
    let waiting = api.send_prompt(&session, json!({"text": "recall"})).await;
    let before = api.transcript(&session).await;
    old_hub.stop().await;

    let (new_hub, api) = hub(lab, TURNWIRE).await;
    assert_eq!(api.transcript(&session).await.0, before.0);
    assert_eq!(api.get(&session).await.is(200)["undelivered"], json!([waiting["turn"]]));
    let new_host = host(lab, TURNWIRE, "a").await;
    assert_has(api.turn(&session, &waiting).await.answer(), "say: before");
    tokio::join!(new_host.stop(), new_hub.stop());
}

async fn a_new_option_for_an_old_host_is_unsupported(lab: &Lab) {
    let ((hub, api), old) = (hub(lab, TURNWIRE).await, host(lab, released(), "old").await);
    let (session, wanted) =
        (api.session_on("old").await, json!({"cwd": ".", "posture": "ask", "network": true}));
    let refusal = "old runs an older turnwire, which does not have `network`; upgrade that host";
    api.post("/v1/sessions", wanted.clone()).await.refuses(400, "unsupported", refusal);
    api.send("PATCH", &session, r#"{"network": true}"#).await.refuses(400, "unsupported", refusal);
    api.post("/v1/sessions", json!({"cwd": ".", "network": null})).await.is(201);

    let new = host(lab, TURNWIRE, "new").await;
    for _ in 0..4 {
        assert_eq!(api.post("/v1/sessions", wanted.clone()).await.is(201)["host"], "new");
    }
    tokio::join!(old.stop(), new.stop(), hub.stop());
}

async fn a_record_from_a_later_release_is_no_deletion(lab: &Lab) {
    let ((first, api), host) = (hub(lab, TURNWIRE).await, host(lab, TURNWIRE, "a").await);
    let session = api.session_on("a").await;
    host.stop().await;
    let jetstream = lab.nats().await.jetstream().await;
    for (bucket, pointer) in
        [("turnwire-sessions", "/session/info/status"), ("turnwire-hosts", "/phase")]
    {
        let bucket = jetstream.get_key_value(bucket).await.unwrap();
        for key in bucket.keys().await.unwrap().try_collect::<Vec<_>>().await.unwrap() {
            let mut record: Value =
                serde_json::from_slice(&bucket.get(&key).await.unwrap().unwrap()).unwrap();
            if let Some(word) = record.pointer_mut(pointer) {
                *word = "asleep".into();
                bucket.put(key, record.to_string().into()).await.unwrap();
            }
        }
    }
    assert_eq!(api.get("/v1/hosts").await.is(200)["hosts"][0]["sessions"], 1);
    assert_eq!(api.get(&session).await.is(200)["status"], "idle");
    lab.nats().await.kill();
    lab.nats().await.restart().await;
    let later = self::host(lab, TURNWIRE, "later").await;
    let hosts = async || api.get("/v1/hosts").await.is(200)["hosts"].take();
    eventually("the hub has read the buckets again", async || hosts().await[1]["name"] == "later")
        .await;
    assert_eq!(hosts().await[0]["sessions"], 1);
    later.stop().await;
    assert_has(first.stop().await.stderr, "a record in NATS is unreadable");

    let (second, api) = hub(lab, TURNWIRE).await;
    api.get(&session).await.refuses(400, "unsupported", "upgrade this hub");
    let url = lab.nats().await.url();
    assert_has(
        lab.cli_on("other", &["host", "--name", "a", "--nats", &url]).await.exits(2).stderr,
        "another data folder",
    );
    let other = self::host(lab, TURNWIRE, "b").await;
    api.post("/v1/sessions", json!({"cwd": ".", "id": id_of(&session)}))
        .await
        .refuses(409, "conflict", "already");
    tokio::join!(other.stop(), second.stop());
}
