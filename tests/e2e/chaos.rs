//! Seeded `kill -9`s of us or the real engine, at random points of send, stream, park and answer.
//!
//! `TURNWIRE_CHAOS_KILLS` and `TURNWIRE_CHAOS_SEED` make a longer or another run.

use std::{collections::BTreeMap, fs, time::Duration};

use serde_json::Value;

use crate::support::{
    Lab, Running,
    processes::{self, Signal},
};

cases! {
    CODEX: [no_prompt_is_lost_or_doubled]
}

const KILLS_A_SESSION: u32 = 20;
/// The event after which a kill comes, and the longest wait between the two, in milliseconds.
const POINTS: [(&str, u64); 8] = [
    ("spawn", 60),
    ("input", 300),
    ("lifecycle", 15),
    ("lifecycle", 80),
    ("turn_start", 40),
    ("text_delta", 60),
    ("approval_request", 40),
    ("approval_resolved", 20),
];

struct Chaos<'a> {
    lab: &'a Lab,
    random: fastrand::Rng,
    tally: BTreeMap<String, u32>,
    kills: u32,
}

async fn no_prompt_is_lost_or_doubled(lab: &Lab) {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (wanted, seed) = (setting("TURNWIRE_CHAOS_KILLS", 20), setting("TURNWIRE_CHAOS_SEED", 1));
    let mut chaos = Chaos {
        lab,
        random: fastrand::Rng::with_seed(seed.into()),
        tally: BTreeMap::new(),
        kills: 0,
    };
    while chaos.kills < wanted {
        chaos.session(wanted.min(chaos.kills + KILLS_A_SESSION)).await;
    }
    println!("\nchaos on {}, seed {seed}, {} kills: {:?}", lab.engine, chaos.kills, chaos.tally);
}

impl Chaos<'_> {
    async fn session(&mut self, until_kills: u32) {
        let service = self.lab.service().await;
        let session = service
            .create(self.lab.spec().posture(turnwire::Posture::Ask))
            .await
            .unwrap()
            .id()
            .to_string();
        // Recovery is left to the programs under test.
        service.shutdown().await;
        let mut prompts = Vec::new();
        while self.kills < until_kills {
            let key = format!("{session}-{}", prompts.len());
            let prompt =
                format!("{key}\nstream: 4 0.02\nrun-escalated: echo {key} >> ../ran\nsay: done");
            let run = ["run", "--resume", &session, "--approve", "ask", "--key", &key, &prompt];
            // Some prompts are retried under their key until they end; others stay in the queue.
            while !self.attempt(&session, &run).await
                && (self.random.u8(..4) > 0 || !self.is_accepted(&session, &key).await)
            {
            }
            prompts.push(prompt.clone());
        }
        let mut last = self.lab.spawn(&["run", "--resume", &session]);
        while let Some(event) = last.next().await {
            self.answer(&session, &event).await;
        }
        last.kill().await;
        self.lab.cli(&["run", "--resume", &session, "the end"]).await.exits(0);
        self.judge(&session, &prompts).await;
    }

    async fn is_accepted(&self, session: &str, key: &str) -> bool {
        self.lab.log(session).await.each("input", "key").contains(&key)
    }

    /// Runs the program with at most one kill, and says whether the turn got its result.
    async fn attempt(&mut self, session: &str, run: &[&str]) -> bool {
        let (point, longest) = POINTS[self.random.usize(..POINTS.len())];
        let (delay, is_ours) =
            (Duration::from_micros(self.random.u64(..longest * 1000)), self.random.bool());
        let mut program = self.lab.spawn(run);
        let mut is_armed = true;
        let mut event = serde_json::json!({"kind": "spawn"});
        loop {
            if is_armed && event["kind"] == point {
                is_armed = false;
                let kill = async {
                    tokio::time::sleep(delay).await;
                    if is_ours {
                        program.signal(Signal::Kill)
                    } else {
                        processes::signal_engines(self.lab, Signal::Kill)
                    }
                };
                if tokio::join!(kill, self.answer(session, &event)).0 {
                    self.kills += 1;
                    self.count(format!(
                        "{} killed after {point}",
                        if is_ours { "we" } else { "codex" }
                    ));
                }
            } else {
                self.answer(session, &event).await;
            }
            match self.next(session, &mut program).await {
                Some(next) => event = next,
                None => return !program.kill().await.statuses().is_empty(),
            }
        }
    }

    /// The next event. Meanwhile an older prompt from the queue may need an answer.
    async fn next(&self, session: &str, program: &mut Running) -> Option<Value> {
        for _ in 0..100 {
            if let Ok(event) =
                tokio::time::timeout(Duration::from_millis(900), program.next()).await
            {
                return event;
            }
            for event in self.lab.log(session).await.0.iter().rev().take(2) {
                self.answer(session, event).await;
            }
        }
        panic!("the turn hangs:\n{}", self.lab.log(session).await)
    }

    async fn answer(&self, session: &str, event: &Value) {
        if event["kind"] == "approval_request" {
            let answered = self
                .lab
                .cli(&["answer", session, event["payload"]["id"].as_str().unwrap(), "accept"])
                .await;
            assert!(answered.code == Some(0) || answered.stderr.contains(" ask "), "{answered:?}");
        }
    }

    async fn judge(&mut self, session: &str, prompts: &[String]) {
        let (log, history, frames) =
            (self.lab.log(session).await, self.lab.history(), self.lab.frames());
        let ran = fs::read_to_string(self.lab.outside("ran")).unwrap_or_default();
        let mut expected = Vec::new();
        for prompt in prompts {
            let key = prompt.lines().next().unwrap();
            let [turn] = Vec::from_iter(
                log.0
                    .iter()
                    .filter(|event| event["payload"]["key"] == key)
                    .map(|event| &event["turn"]),
            )[..] else {
                panic!("{key} was not accepted exactly once:\n{log}")
            };
            let result = log
                .0
                .iter()
                .find(|event| event["kind"] == "turn_result" && event["turn"] == *turn)
                .expect("a result");
            let status = result["payload"]["status"].as_str().unwrap();
            let runs = ran.lines().filter(|line| *line == key).count();
            assert!(
                runs <= 1 && (status != "completed" || runs == 1),
                "{key} ended {status} and its command ran {runs} times"
            );
            self.count(format!("turns {status}"));

            let receipt = format!("\"clientId\":{turn}");
            let codex_took_it = frames
                .iter()
                .any(|frame| frame.2.contains("item/completed") && frame.2.contains(&receipt));
            if history.contains(prompt) {
                expected.push(prompt.clone());
            } else {
                assert!(codex_took_it, "we lost {key}:\n{log}");
                self.count("prompts that codex took and dropped".into());
            }
        }
        expected.push("the end".into());
        let keys = |prompts: &[String]| {
            Vec::from_iter(
                prompts.iter().filter_map(|prompt| prompt.lines().next().map(String::from)),
            )
        };
        assert_eq!(keys(&history), keys(&expected), "a prompt is doubled or out of order");
        assert_eq!(processes::command_lines(self.lab), [""; 0]);
    }

    fn count(&mut self, what: String) {
        *self.tally.entry(what).or_default() += 1;
    }
}
