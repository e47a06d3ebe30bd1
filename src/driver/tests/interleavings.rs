//! Seeded random interleavings of the user, both machines, the engine, the clock, owners that
//! leave, and crashes between any two steps.
//!
//! They hold two rules: nothing is sent before it is recorded, and each prompt and ask ends
//! exactly once with no prompt lost or doubled. `TURNWIRE_SEEDS` makes a longer run.

use std::{collections::HashMap, time::Duration};

use serde_json::Value;

use super::{
    model_engine::ModelEngine,
    sim::{Sim, Wish, spec},
};
use crate::{
    Answer, ApprovalPolicy, Error, Event, Payload, TurnStatus,
    driver::session::{PromptKind, SessionInput},
    payload::ResolvedBy,
};

const STEPS: usize = 400;

struct World {
    sim: Sim,
    engine: ModelEngine,
    random: fastrand::Rng,
    is_remote: bool,
    connection: u32,
    prompts: Vec<(String, PromptKind)>,
    accepts_read: usize,
}

#[test]
fn prompts_and_asks_end_once_and_nothing_is_sent_unrecorded() {
    let seeds = std::env::var("TURNWIRE_SEEDS").map_or(300, |count| count.parse().unwrap());
    let first = std::env::var("TURNWIRE_FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut endings = HashMap::new();
    for seed in first..first + seeds {
        let mut world = World::new(seed);
        for _ in 0..STEPS {
            world.step();
        }
        world.run_out();
        for status in world.check(&format!("seed {seed}")) {
            *endings.entry(status).or_insert(0) += 1;
        }
    }
    assert_eq!(endings.len(), 6, "some kind of ending never came up: {endings:?}");
}

impl World {
    fn new(seed: u64) -> Self {
        let is_remote = seed % 2 == 1;
        let sim = Sim::new(if is_remote { spec().connect("ws://engine") } else { spec() });
        let random = fastrand::Rng::with_seed(seed);
        Self {
            sim,
            engine: ModelEngine::default(),
            random,
            is_remote,
            connection: 0,
            prompts: Vec::new(),
            accepts_read: 0,
        }
    }

    fn step(&mut self) {
        let (sim, random) = (&mut self.sim, &mut self.random);
        match random.u16(..400) {
            0..10 => {
                let (id, kind) = (
                    format!("p{}", self.prompts.len()),
                    if random.u8(..4) == 0 { PromptKind::Steer } else { PromptKind::Prompt },
                );
                sim.send(
                    &id,
                    &id,
                    kind,
                    if random.bool() { ApprovalPolicy::Ask } else { ApprovalPolicy::Accept },
                );
                self.prompts.push((id, kind));
            }
            10..13 => drop(sim.db.post_interrupt(&sim.session, None).unwrap()),
            13 => drop(sim.db.post_stop(&sim.session).unwrap()),
            14..16 => sim.crash(),
            16..18 => sim.disconnect(Error::engine("gone"), true),
            18 if self.is_remote => {
                self.engine.die(random);
                sim.disconnect(Error::engine("gone"), true);
            }
            18..21 => self.engine.start_own_turn(),
            21..33 => self.answer_asks(),
            33 => sim.wish = Wish::Release(random.i64(0..=self.prompts.len() as i64)),
            34 => sim.wish = Wish::Shutdown,
            35..60 => sim.pass(Duration::from_millis(random.u64(..300))),
            60..125 => sim.step_session(random.usize(..4), random.usize(1..4)),
            125..175 => sim.step_connection(random.usize(..3)),
            175..245 => drop(self.engine_reads()),
            245..335 => drop(self.we_read()),
            _ => drop(self.engine.work(random)),
        }
        self.follow_connection();
    }

    /// A local engine is ended before the next one starts. A remote one reads what was on its way.
    fn follow_connection(&mut self) {
        if !self.sim.is_connected() && self.random.bool() {
            self.engine_reads();
        }
        if self.connection != self.sim.connections {
            self.connection = self.sim.connections;
            self.engine.sent.clear();
            if !self.is_remote {
                self.engine.die(&mut self.random);
            }
        }
    }

    fn answer_asks(&mut self) {
        for request in self.sim.db.open_asks(&self.sim.session).unwrap() {
            if let Payload::ApprovalRequest(ask) = request.payload() {
                // An answer that is already in the inbox wins over this one.
                let _ = self.sim.db.post_answer(
                    &self.sim.session,
                    ask.id().clone(),
                    Answer::accept(),
                    None,
                );
            }
        }
    }

    fn engine_reads(&mut self) -> bool {
        let Some(frame) = self.sim.written.pop_front() else { return false };
        self.sim.trace.push(format!("the engine reads {}", frame["id"]));
        self.assert_recorded(&frame);
        self.engine.read(&frame, &mut self.random);
        true
    }

    fn assert_recorded(&mut self, frame: &Value) {
        if let Some(prompt) = frame["params"]["clientUserMessageId"].as_str() {
            let (stored, _) =
                self.sim.db.inputs_after(&self.sim.session, Default::default()).unwrap();
            let is_queued = |input: &SessionInput| matches!(input, SessionInput::Queued(waiting) if waiting.turn.as_str() == prompt);
            assert!(!stored.iter().any(is_queued), "{prompt} was sent while recorded as queued");
        } else if frame["result"]["decision"] == "accept" {
            self.accepts_read += 1;
            let is_answer = |event: &&Event| matches!(event.payload(), Payload::ApprovalResolved(end) if matches!(end.by, ResolvedBy::User | ResolvedBy::Policy));
            assert!(
                self.sim.events().iter().filter(is_answer).count() >= self.accepts_read,
                "an answer was sent unrecorded"
            );
        }
    }

    fn we_read(&mut self) -> bool {
        self.engine.sent.pop_front().map(|frame| self.sim.receive(&frame.to_string())).is_some()
    }

    /// With no more faults, everything must come to an end.
    fn run_out(&mut self) {
        for _ in 0..20_000 {
            self.answer_asks();
            self.sim.settle();
            self.follow_connection();
            let has_moved = self.engine_reads()
                || self.we_read()
                || self.sim.is_connected() && self.engine.work(&mut self.random);
            let has_asks = !self.sim.db.open_asks(&self.sim.session).unwrap().is_empty();
            if !has_moved && self.sim.skip_to_deadline().is_none() && !has_asks {
                return;
            }
            self.follow_connection();
        }
        panic!("it never comes to rest:\n{}", self.sim.transcript());
    }

    fn check(&self, context: &str) -> Vec<TurnStatus> {
        assert_ended_once(&self.sim, context);
        let (history, events) = (self.engine.prompts(), self.sim.events());
        let context = format!("{context}, history {history:?}\n{}", self.sim.transcript());
        let mut statuses = Vec::new();
        // A message whose fate was never looked up may be taken for a later one.
        let mut has_unsettled = false;
        for (prompt, _) in &self.prompts {
            let result = events.iter().find_map(|event| match event.payload() {
                Payload::TurnResult(result) if event.turn()?.as_str() == prompt => Some(result),
                _ => None,
            });
            let result = result.unwrap();
            let says = |words| result.error.as_ref().is_some_and(|why| why.contains(words));
            let was_found = result.status == TurnStatus::Merged || says("cut short");
            let allowed = match (result.status, result.code.as_deref()) {
                (TurnStatus::Cancelled, _) | (_, Some("not_delivered")) => 0..=0,
                _ if self.engine.forgotten.iter().any(|id| id == prompt) => 0..=1,
                (TurnStatus::Completed, _) | (_, Some("crash" | "model_failed")) => 1..=1,
                _ if was_found && !has_unsettled => 1..=1,
                _ => 0..=1,
            };
            assert!(
                allowed.contains(&history.iter().filter(|id| *id == prompt).count()),
                "{prompt} ended {result:?}; {context}"
            );
            has_unsettled |= says("looked up") && history.contains(&prompt.as_str());
            statuses.push(result.status);
        }
        let places = history.iter().filter_map(|id| {
            self.prompts
                .iter()
                .position(|(prompt, kind)| prompt == id && *kind == PromptKind::Prompt)
        });
        assert!(places.is_sorted(), "prompts are out of order; {context}");
        statuses
    }
}

pub fn assert_ended_once(sim: &Sim, context: &str) {
    // For each turn, ask and message: how often it began, and how often it ended.
    let mut counts: HashMap<String, (u32, u32)> = HashMap::new();
    let mut streamed: HashMap<String, String> = HashMap::new();
    let fail = |what: &str| panic!("{context}: {what}\n{}", sim.transcript());
    for event in sim.events() {
        let turn = || event.turn().unwrap().to_string();
        match event.payload() {
            Payload::Input(_) => counts.entry(turn()).or_default().0 += 1,
            Payload::TurnStart(_) => counts.entry(turn()).or_default().0 = 1,
            Payload::TurnResult(_) => counts.entry(turn()).or_default().1 += 1,
            Payload::ApprovalRequest(ask) => counts.entry(ask.id().to_string()).or_default().0 += 1,
            Payload::ApprovalResolved(end) => counts.entry(end.id.to_string()).or_default().1 += 1,
            Payload::TextDelta(delta) => {
                let text = streamed.entry(delta.id.clone()).or_default();
                if delta.offset != text.len() as u64 {
                    fail(&format!("a delta of {} is out of place", delta.id));
                }
                *text += &delta.text;
            }
            Payload::Text(text) => drop(streamed.remove(&text.id)),
            _ => {}
        }
    }
    if let Some((what, counts)) = counts.iter().find(|(_, counts)| **counts != (1, 1)) {
        fail(&format!("{what} began and ended {counts:?} times"));
    } else if !streamed.is_empty() {
        fail(&format!("{:?} never got a final event", streamed.keys()));
    }
}
