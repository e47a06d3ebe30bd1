//! A dialect whose every step is noted with a keeper, so that another process can take the same steps again.
//!
//! A step is one input, with its time and with what the dialect found out about this machine. A saved state
//! makes the steps before it needless.

use std::{
    collections::BTreeMap,
    io,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    Family, Limits,
    driver::{
        dialects::AnyDialect,
        protocol::{DialectInput, DialectOutput, LeaseId, Order},
        saving::Context,
    },
    service::outside::{Answers, OUTSIDE, with_answers},
    transport::keeper::Line,
};

/// The state is saved after this many bytes of steps, or after as many as it has itself.
const SAVE_AFTER: usize = 512 << 10;

pub struct Journal {
    pub state: State,
    context: Context,
    /// The dialect's clock stands still while it has no process, so it differs from ours by this.
    ahead: Duration,
    unsaved_bytes: usize,
    state_bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    pub family: Family,
    /// The dialect keeps them for life. With others, the same steps would have other effects.
    limits: Vec<(String, String)>,
    dialect: AnyDialect,
    /// The numbers of the last step and the last output, and the time of that step.
    pub step: u64,
    output: u64,
    time: Duration,
    pub leases: BTreeMap<LeaseId, LeaseState>,
    pub has_shaken_hands: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct LeaseState {
    /// The number of its last order. It is 0 for a lease that is no session's.
    pub orders: u64,
    pub is_closing: bool,
}

#[derive(Serialize, Deserialize)]
pub enum StepInput {
    /// The keeper's output of this number.
    Output(u64),
    Order(LeaseId, Order, Option<u64>),
    Tick,
}

/// A step as the keeper holds it.
#[derive(Serialize, Deserialize)]
pub struct Note<I = StepInput> {
    time: Duration,
    pub at: SystemTime,
    pub input: I,
    answers: Answers,
}

pub struct Snapshot {
    pub step: u64,
    pub output: u64,
    pub state: String,
}

impl Journal {
    pub fn new(now: Instant, limits: Arc<Limits>, family: Family, dialect: AnyDialect) -> Self {
        let (time, leases) = Default::default();
        let state = State {
            family,
            limits: limits.entries(),
            dialect,
            step: 0,
            output: 0,
            time,
            leases,
            has_shaken_hands: false,
        };
        Self::of(state, Context { origin: now, limits, outside: OUTSIDE })
    }

    pub fn restore(now: Instant, saved: &[u8]) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct OnlyLimits {
            limits: Vec<(String, String)>,
        }
        let mut limits = Limits::default();
        for (name, value) in serde_json::from_slice::<OnlyLimits>(saved)?.limits {
            // One that this version does not know is of no use to it.
            let _ = limits.set(&name, &value);
        }
        let context = Context { origin: now, limits: Arc::new(limits), outside: OUTSIDE };
        Ok(Self::of(context.restore(saved)?, context))
    }

    fn of(state: State, context: Context) -> Self {
        Self { ahead: state.time, state, context, unsaved_bytes: 0, state_bytes: 0 }
    }

    pub fn read_note(&self, note: &[u8]) -> io::Result<Note> {
        Ok(self.context.restore(note)?)
    }

    /// Takes a noted step again. Its frames have been written already.
    pub fn replay(
        &mut self,
        Note { time, input, answers, .. }: Note,
        lines: &[u8],
    ) -> Vec<DialectOutput> {
        self.ahead = time;
        self.take(time, input, lines, answers).0
    }

    /// Takes a new step, and gives its note too. `at` is when the engine gave the lines, if there are any.
    pub fn step(
        &mut self,
        now: Instant,
        at: SystemTime,
        input: StepInput,
        lines: &[u8],
    ) -> io::Result<(Vec<DialectOutput>, String)> {
        let time = now.saturating_duration_since(self.context.origin) + self.ahead;
        // The step uses the input up, and only then are the answers known.
        let noted = self.context.save(&input)?;
        let (outputs, answers) = self.take(time, input, lines, Answers::new());
        let note = serde_json::to_string(&Note {
            time,
            at,
            input: RawValue::from_string(noted)?,
            answers,
        })?;
        self.unsaved_bytes += note.len();
        Ok((outputs, note))
    }

    fn take(
        &mut self,
        time: Duration,
        input: StepInput,
        lines: &[u8],
        known: Answers,
    ) -> (Vec<DialectOutput>, Answers) {
        let (state, now, mut outputs) = (&mut self.state, self.context.origin + time, Vec::new());
        (state.step, state.time) = (state.step + 1, time);
        self.unsaved_bytes += lines.len();
        let dialect = state.dialect.get();
        let answers = with_answers(known, || {
            match input {
                StepInput::Output(number) => {
                    state.output = number;
                    for line in Line::all(lines) {
                        match line {
                            Line::Frame(frame) => dialect.handle(now, DialectInput::Frame(frame)),
                            Line::Oversized(start) => {
                                dialect.handle(now, DialectInput::Oversized(start))
                            }
                            Line::Stderr(text) => dialect.log(now, &String::from_utf8_lossy(text)),
                        }
                    }
                }
                StepInput::Order(lease_id, order, number) => {
                    let lease = state.leases.entry(lease_id).or_default();
                    lease.orders = number.unwrap_or(lease.orders);
                    lease.is_closing |= matches!(order, Order::Close);
                    dialect.handle(now, DialectInput::Order(lease_id, order));
                }
                StepInput::Tick => dialect.handle(now, DialectInput::Tick),
            }
            outputs.extend(std::iter::from_fn(|| dialect.poll_output()));
        });
        for output in &outputs {
            match output {
                DialectOutput::Report(lease_id, report) if report.is_last() => {
                    _ = state.leases.remove(lease_id)
                }
                DialectOutput::Ready => state.has_shaken_hands = true,
                _ => {}
            }
        }
        (outputs, answers)
    }

    /// On our clock.
    pub fn poll_timeout(&mut self) -> Option<Instant> {
        let time =
            self.state.dialect.get().poll_timeout()?.saturating_duration_since(self.context.origin);
        Some(self.context.origin + time.saturating_sub(self.ahead))
    }

    pub fn is_snapshot_due(&self) -> bool {
        self.unsaved_bytes >= SAVE_AFTER.max(self.state_bytes)
    }

    /// Whether the keeper holds all that it should, while it waits for the last snapshot.
    pub fn is_far_past_snapshot(&self) -> bool {
        self.unsaved_bytes >= SAVE_AFTER / 4
    }

    pub fn snapshot(&mut self) -> io::Result<Snapshot> {
        let state = self.context.save(&self.state)?;
        (self.unsaved_bytes, self.state_bytes) = (0, state.len());
        Ok(Snapshot { step: self.state.step, output: self.state.output, state })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Answer, driver::protocol::Report};

    /// Each was saved with this ask open on this lease.
    const SAVED: [(&str, LeaseId, &str); 4] = [
        ("codex", 2, "0 be6e406c-ac0d-4293-b8d0-e7345f6d8bd5 be6e406c_1"),
        ("claude", 1, "e0883da2-5356-429d-a45b-3f2206e411a8"),
        ("opencode", 1, "0"),
        ("gemini", 1, "0"),
    ];

    fn restore(name: &str) -> Journal {
        let saved =
            std::fs::read(format!("{}/fixtures/kept/{name}.json", env!("CARGO_MANIFEST_DIR")));
        Journal::restore(Instant::now(), &saved.unwrap()).unwrap()
    }

    fn frames(outputs: Vec<DialectOutput>) -> Vec<String> {
        let frame = |output| match output {
            DialectOutput::Write(frame) => Some(frame),
            DialectOutput::Report(_, Report::Gone { error, .. }) | DialectOutput::Broken(error) => {
                panic!("{error}")
            }
            _ => None,
        };
        outputs.into_iter().filter_map(frame).collect()
    }

    #[test]
    fn a_state_that_a_release_saved_can_be_answered_and_its_step_replayed() {
        for (name, lease_id, key) in SAVED {
            let (mut first, mut second) = (restore(name), restore(name));
            let answer = StepInput::Order(
                lease_id,
                Order::Answer { key: key.into(), answer: Answer::accept() },
                Some(9),
            );
            let (outputs, note) =
                first.step(Instant::now(), SystemTime::now(), answer, &[]).unwrap();
            let written = frames(outputs);
            assert!(
                written.len() == 1
                    && ["accept", "allow", "once"].iter().any(|word| written[0].contains(word)),
                "{written:?}"
            );
            assert_eq!(
                frames(second.replay(second.read_note(note.as_bytes()).unwrap(), &[])),
                written
            );
            assert_eq!(
                (second.state.step, second.state.leases[&lease_id].orders),
                (first.state.step, 9)
            );
        }
    }

    #[test]
    fn an_engine_keeps_the_limits_that_it_was_started_with() {
        let (now, mut limits) = (Instant::now(), Limits::default());
        limits.set("liveness", "1s 500ms").unwrap();
        let dialect =
            AnyDialect::Codex(crate::driver::codex::Connection::new(now, Arc::default()).into());
        let saved =
            Journal::new(now, limits.clone().into(), Family::CODEX, dialect).snapshot().unwrap();
        assert_eq!(*Journal::restore(now, saved.state.as_bytes()).unwrap().context.limits, limits);
    }
}
