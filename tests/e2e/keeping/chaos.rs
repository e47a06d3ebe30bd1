//! Seeded kills of `serve --keep`, at random points of send, stream, park, answer and take-over.
//!
//! `TURNWIRE_CHAOS_KILLS` and `TURNWIRE_CHAOS_SEED` make a longer or another run.

use std::{
    cell::{Cell, RefCell},
    fs,
    time::{Duration, Instant},
};

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{assert_deltas_join, shape};
use crate::{
    http::client::{Api, text},
    support::{Lab, TURNWIRE, eventually, in_time, processes::Signal},
};

cases! {
    ONE_OF_EACH: [every_turn_completes_and_every_command_runs_once]
}

const SESSIONS: usize = 2;
/// A session is stopped after this many turns, so that kills also meet engines that start and end.
const TURNS_AN_ENGINE: usize = 8;
/// The event after which a kill comes, and the longest wait between the two, in microseconds.
const POINTS: [(&str, u64); 8] = [
    ("input", 30_000),
    ("turn_start", 20_000),
    ("text_delta", 100_000),
    ("approval_request", 30_000),
    ("approval_resolved", 1),
    ("tool_result", 30_000),
    ("turn_result", 30_000),
    ("take-over", 0),
];

#[derive(Default)]
struct Load {
    /// `None` while there is no server.
    api: RefCell<Option<Api>>,
    is_over: Cell<bool>,
}

async fn every_turn_completes_and_every_command_runs_once(lab: &Lab) {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (kills, seed) = (setting("TURNWIRE_CHAOS_KILLS", 16), setting("TURNWIRE_CHAOS_SEED", 1));
    let (mut random, load) = (fastrand::Rng::with_seed(seed), Load::default());
    lab.clean_project().await;
    let mut api = lab.keeping().await;
    let sessions = join_all((0..=SESSIONS).map(|_| lab.asking_session(&api, json!({})))).await;
    load.api.replace(Some(api.api.clone()));
    // A session's first turn has notices of its own.
    let mut calm = Value::Null;
    for (number, session) in
        sessions.iter().enumerate().chain([(SESSIONS + 1, &sessions[SESSIONS])])
    {
        calm = load.turn(session, &format!("calm-{number}")).await;
    }
    let expected = shape_of(
        &api.transcript(&sessions[SESSIONS]).await.0,
        &calm,
        &format!("calm-{}", SESSIONS + 1),
    );

    let killer = async {
        let mut start_up = Duration::from_millis(100);
        let mut points = Vec::from_iter(POINTS.into_iter().cycle().take(kills as usize));
        random.shuffle(&mut points);
        for (point, longest) in points {
            if longest > 0 {
                api.follow(&format!("/v1/feed?kinds={point}")).await.until(point).await;
                std::thread::sleep(Duration::from_micros(random.u64(..longest)));
            }
            load.api.take();
            // Where the next server is killed as it takes over, this one may as well have handed over.
            api.signal(if longest == 0 && random.bool() { Signal::Term } else { Signal::Kill });
            api.owner_exited().await;
            if longest == 0 {
                let mut next = lab
                    .command(TURNWIRE)
                    .args(["serve", "--listen", "0", "--keep", "10m"])
                    .spawn()
                    .unwrap();
                sleep(start_up.mul_f64(random.f64())).await;
                next.kill().await.unwrap();
            }
            sleep(Duration::from_millis(random.u64(..200))).await;
            let began = Instant::now();
            api = lab.keeping().await;
            start_up = began.elapsed();
            load.api.replace(Some(api.api.clone()));
        }
        load.is_over.set(true);
        api
    };
    let (turns, api) = tokio::join!(
        join_all(sessions[..SESSIONS].iter().map(|session| load.drive(session))),
        killer
    );

    let ran = fs::read_to_string(lab.outside("ran")).unwrap();
    let asked = Vec::from_iter(
        lab.model()
            .requests()
            .iter()
            .filter(|request| !request.tools().is_empty())
            .map(|request| request.user_messages().join("\n")),
    );
    for (session, turns) in sessions.iter().zip(&turns) {
        let events = api.transcript(session).await;
        assert_deltas_join(&events);
        assert!(events.all("lifecycle").iter().all(|event| event["expected"] != false), "{events}");
        for (key, turn) in turns {
            assert_eq!(shape_of(&events.0, turn, key), expected, "{key}");
            assert_eq!(ran.lines().filter(|line| line == key).count(), 1, "{key}");
            let mark = format!("echo {key} ");
            assert_eq!(
                asked.iter().map(|request| request.matches(&mark).count()).max(),
                Some(1),
                "{key}"
            );
        }
    }
    println!(
        "\nchaos with keepers on {}, seed {seed}: {} turns completed, {kills} kills",
        lab.engine,
        turns.concat().len()
    );
    lab.end_keeping(api, &Vec::from_iter(sessions.iter().map(String::as_str))).await;
}

/// Without the notices of an engine that has just started.
fn shape_of(events: &[Value], turn: &Value, key: &str) -> Vec<String> {
    let own = events.iter().filter(|event| event["turn"] == *turn && event["kind"] != "notice");
    shape(own).iter().map(|line| line.replace(key, "KEY")).collect()
}

impl Load {
    /// Gives each key with its turn.
    async fn drive(&self, session: &str) -> Vec<(String, Value)> {
        let mut turns = Vec::new();
        while !self.is_over.get() {
            let key = format!("{}-{}", super::id_of(session), turns.len());
            turns.push((key.clone(), self.turn(session, &key).await));
            if turns.len() % TURNS_AN_ENGINE == 0 {
                self.call("POST", &format!("{session}/stop"), json!({})).await;
            }
        }
        turns
    }

    async fn turn(&self, session: &str, key: &str) -> Value {
        let script = format!("stream: 4 0.03\nrun-escalated: echo {key} >> ../ran\nsay: done");
        let turn = self
            .call("POST", &format!("{session}/prompts"), json!({"text": script, "key": key}))
            .await["turn"]
            .clone();
        eventually("the turn ends", async || {
            let shown = self.call("GET", session, Value::Null).await;
            for ask in shown["asks"].as_array().unwrap() {
                self.call(
                    "POST",
                    &format!("{session}/approvals/{}", text(&ask["id"])),
                    json!({"decision": "accept"}),
                )
                .await;
            }
            shown["last_turn"]["id"] == turn
        })
        .await;
        turn
    }

    async fn call(&self, method: &str, path: &str, body: Value) -> Value {
        in_time(path, async {
            loop {
                let api = self.api.borrow().clone();
                if let Some(api) = api
                    && let Some(reply) = api.try_send(method, path, body.to_string()).await
                    && reply.status != 503
                {
                    assert!(
                        reply.status < 300 || reply.text.contains("ask_closed"),
                        "{path}: {reply:?}"
                    );
                    return serde_json::from_str(&reply.text).unwrap();
                }
                sleep(Duration::from_millis(10)).await;
            }
        })
        .await
    }
}
