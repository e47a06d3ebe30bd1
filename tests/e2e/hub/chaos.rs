//! A cluster of three, two hubs and three hosts under load, with `kill -9` for each kind in turn.
//!
//! `TURNWIRE_CHAOS_SESSIONS` and `TURNWIRE_CHAOS_ROUNDS` make a larger run.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    http::client::{Api, text},
    support::{Lab, NatsServer, eventually},
};

cases! {
    NEWEST: [no_prompt_is_lost_or_doubled_across_a_cluster, with_keepers_no_turn_is_lost]
}

const HOSTS: [&str; 3] = ["a", "b", "c"];
const STREAMS: [&str; 2] = ["turnwire-commands", "turnwire-events"];

struct Load {
    hubs: RefCell<Vec<Api>>,
    is_over: Cell<bool>,
    accepted: Cell<usize>,
    sessions: usize,
}

async fn no_prompt_is_lost_or_doubled_across_a_cluster(lab: &Lab) {
    chaos(lab, &[]).await;
}

async fn with_keepers_no_turn_is_lost(lab: &Lab) {
    let endings = chaos(lab, &["--keep", "10m"]).await;
    assert_eq!(Vec::from_iter(endings.keys()), ["completed"]);
}

/// Gives how many turns ended with each status.
async fn chaos(lab: &Lab, host_flags: &[&str]) -> BTreeMap<String, usize> {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (count, rounds) =
        (setting("TURNWIRE_CHAOS_SESSIONS", 6), setting("TURNWIRE_CHAOS_ROUNDS", 1));
    let cluster = NatsServer::cluster(lab).await;
    let url = Vec::from_iter(cluster.iter().map(NatsServer::url)).join(",");
    let mut hubs = vec![lab.hub(&url, &["--replicas", "3"]).await, lab.hub(&url, &[]).await];
    let mut hosts = join_all(HOSTS.map(|name| lab.host(&url, name, host_flags))).await;
    let mut sessions = Vec::new();
    for index in 0..count {
        let made = hubs[index % 2]
            .post("/v1/sessions", json!({"cwd": ".", "posture": "ask"}))
            .await
            .is(201);
        sessions.push((format!("/v1/sessions/{}", text(&made["id"])), text(&made["host"])));
    }
    let load = Load {
        hubs: Vec::from_iter(hubs.iter().map(|hub| hub.api.clone())).into(),
        is_over: false.into(),
        accepted: 0.into(),
        sessions: count,
    };
    let kills = async {
        for round in 0..rounds {
            load.progress().await;
            let leader = &cluster[leader_of(&cluster, STREAMS[round % 2]).await];
            let (followed, host) = &sessions[round % count];
            let mut follower = hubs[0].follow(&format!("{followed}/events")).await;
            leader.kill();
            load.progress().await;
            leader.restart().await;

            load.progress().await;
            let own = lab.log_on(host, followed).await;
            while follower.seen.folded().len() < own.folded().len() {
                follower.next().await.expect("a follower outlasts an election");
            }
            assert_eq!(follower.seen.folded(), own.folded());
            hubs.remove(0).kill().await;
            load.progress().await;
            hubs.push(lab.hub(&url, &[]).await);
            load.hubs.replace(hubs.iter().map(|hub| hub.api.clone()).collect());

            hosts.remove(0).kill().await;
            load.progress().await;
            hosts.push(lab.host(&url, HOSTS[round % 3], host_flags).await);
        }
        load.progress().await;
        load.is_over.set(true);
    };
    let (prompts, ()) =
        tokio::join!(join_all(sessions.iter().map(|(session, _)| load.drive(session))), kills);

    let mut endings = BTreeMap::<String, usize>::new();
    // Each request's prompts, and whether it is the first of its turn.
    let requests = Vec::from_iter(lab.model().requests().iter().map(|request| {
        (
            request.user_messages(),
            request.body()["input"].as_array().unwrap().last().unwrap()["role"] == "user",
        )
    }));
    let ran = std::fs::read_to_string(lab.outside("ran")).unwrap();
    for ((session, host), prompts) in sessions.iter().zip(prompts) {
        let own = lab.log_on(host, session).await;
        for hub in &hubs {
            assert_eq!(hub.transcript(session).await.folded(), own.folded());
        }
        assert_eq!(own.each("input", "key"), Vec::from_iter(prompts.iter().map(|(key, _)| key)));
        for (key, turn) in &prompts {
            let results = Vec::from_iter(
                own.0
                    .iter()
                    .filter(|event| event["kind"] == "turn_result" && event["turn"] == *turn),
            );
            let [result] = results[..] else { panic!("{key} has not one ending:\n{own}") };
            let status = text(&result["payload"]["status"]);
            let is_it = |message: &&String| message.starts_with(&format!("{key}\n"));
            let copies =
                requests.iter().map(|(messages, _)| messages.iter().filter(is_it).count()).max();
            let first_requests = requests
                .iter()
                .filter(|(messages, is_first)| *is_first && is_it(&messages.last().unwrap()))
                .count();
            let counts =
                [copies.unwrap(), first_requests, ran.lines().filter(|line| line == key).count()];
            assert!(
                counts == [1; 3] || status == "lost" && counts.iter().all(|count| *count <= 1),
                "{key}: {status}, {counts:?}\n{own}"
            );
            *endings.entry(status).or_default() += 1;
        }
    }
    println!(
        "\nchaos on a cluster, {count} sessions, {} kills, {host_flags:?}: {endings:?}",
        3 * rounds
    );
    for (session, _) in &sessions {
        load.call("POST", &format!("{session}/stop"), json!({})).await;
    }
    join_all(hosts.into_iter().map(|host| host.stop())).await;
    join_all(hubs.into_iter().map(|hub| hub.stop())).await;
    endings
}

async fn leader_of(cluster: &[NatsServer], stream: &str) -> usize {
    let (jetstream, mut leader) = (cluster[0].jetstream().await, None);
    eventually("the stream is whole and has a leader", async || {
        let info = jetstream
            .get_stream(stream)
            .await
            .ok()
            .and_then(|stream| stream.cached_info().cluster.clone());
        leader = info
            .filter(|info| {
                info.replicas.len() == 2 && info.replicas.iter().all(|peer| peer.current)
            })
            .and_then(|info| info.leader);
        leader.is_some()
    })
    .await;
    leader.unwrap().trim_start_matches("nats").parse().unwrap()
}

impl Load {
    /// Waits until about every second session has had another prompt accepted.
    async fn progress(&self) {
        let goal = self.accepted.get() + self.sessions / 2;
        eventually("prompts are accepted", async || self.accepted.get() > goal).await;
    }

    /// Keeps two prompts unfinished, as a client would that retries under its key on any hub.
    /// Gives each key with its turn.
    async fn drive(&self, session: &str) -> Vec<(String, Value)> {
        let mut prompts: Vec<(String, Value)> = Vec::new();
        while !self.is_over.get() {
            let key = format!("{}-{}", super::id_of(session), prompts.len());
            let script =
                format!("{key}\nstream: 4 0.05\nrun-escalated: echo {key} >> ../ran\nsay: done");
            let accepted = self
                .call("POST", &format!("{session}/prompts"), json!({"text": script, "key": key}))
                .await;
            self.accepted.set(self.accepted.get() + 1);
            prompts.push((key, accepted["turn"].clone()));
            self.attend(session, 1).await;
        }
        self.attend(session, 0).await;
        prompts
    }

    /// Answers the session's asks until it has at most this many unfinished prompts.
    async fn attend(&self, session: &str, at_most: u64) {
        loop {
            let shown = self.call("GET", session, Value::Null).await;
            let in_flight = u64::from(!matches!(shown["status"].as_str(), Some("idle" | "queued")));
            let is_sure =
                at_most > 0 || shown["host_online"] == true && shown["undelivered"] == json!([]);
            // One more is sent to a host that is away, so that some prompts wait for it.
            let extra = u64::from(at_most > 0 && shown["host_online"] == false);
            if is_sure && shown["queued"].as_u64().unwrap() + in_flight <= at_most + extra {
                return;
            }
            for ask in
                shown["asks"].as_array().unwrap().iter().filter(|_| shown["host_online"] == true)
            {
                self.call(
                    "POST",
                    &format!("{session}/approvals/{}", text(&ask["id"])),
                    json!({"decision": "accept"}),
                )
                .await;
            }
            sleep(Duration::from_millis(50) * self.sessions as u32).await;
        }
    }

    async fn call(&self, method: &str, path: &str, body: Value) -> Value {
        for attempt in fastrand::usize(..2)..400 {
            let hub = self.hubs.borrow()[attempt % 2].clone();
            match hub.try_send(method, path, body.to_string()).await {
                Some(reply) if reply.status < 300 => {
                    return serde_json::from_str(&reply.text).unwrap();
                }
                Some(reply) if reply.text.contains("ask_closed") => return Value::Null,
                Some(reply) => {
                    assert!(matches!(reply.status, 503 | 504), "{method} {path}: {reply:?}")
                }
                None => {}
            }
            sleep(Duration::from_millis(250)).await;
        }
        panic!("{method} {path} never got through")
    }
}
