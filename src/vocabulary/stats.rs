//! Counts and times over a whole store.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::payload::Usage;

/// Counts over the whole store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Sessions.
    pub sessions: u64,
    /// The turns that have ever ended, by the word for their status. Forgetting lowers none.
    pub ended_turns: BTreeMap<String, u64>,
    /// Turns in flight.
    pub running_turns: u64,
    /// Prompts that have not been sent yet.
    pub queued: u64,
    /// Asks that wait for an answer.
    pub open_asks: u64,
    /// The engine processes that this service runs for sessions.
    pub engine_processes: u64,
    /// The sum of every `usage` event. Forgetting does not lower it.
    #[serde(default)]
    pub tokens: Usage,
    /// How long turns took, from `turn_start` to `turn_result`. Lost turns are left out.
    #[serde(default)]
    pub turn_times: Histogram,
    /// How long this service's commits took, with the wait for other processes.
    #[serde(default)]
    pub commit_times: Histogram,
}

/// How long something took, each time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Histogram {
    /// How often it happened.
    pub count: u64,
    /// The sum of the times, in microseconds.
    pub total_micros: u64,
    /// For some times in microseconds, how often it took no longer than that.
    pub at_most: BTreeMap<u64, u64>,
}

impl Histogram {
    /// These bounds are stored, and hubs add up those of different releases. So they never change.
    pub(crate) fn for_turns() -> Self {
        Self::new([1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600].map(|seconds| seconds * 1_000_000))
    }

    pub(crate) fn for_commits() -> Self {
        Self::new([100, 250, 1000, 2500, 10_000, 25_000, 100_000, 250_000, 1_000_000, 10_000_000])
    }

    fn new(bounds: impl IntoIterator<Item = u64>) -> Self {
        Self { at_most: bounds.into_iter().map(|bound| (bound, 0)).collect(), ..Self::default() }
    }

    pub(crate) fn record(&mut self, time: Duration) {
        let micros = u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        add(&mut self.count, 1);
        add(&mut self.total_micros, micros);
        self.at_most.range_mut(micros..).for_each(|(_, count)| add(count, 1));
    }

    #[cfg(feature = "hub")]
    fn add(&mut self, other: Self) {
        add(&mut self.count, other.count);
        add(&mut self.total_micros, other.total_micros);
        add_each(&mut self.at_most, other.at_most);
    }
}

#[cfg(feature = "hub")]
impl Stats {
    pub(crate) fn plus(mut self, other: Self) -> Self {
        // With no `..`, a count that is added cannot be overlooked here.
        let Self {
            sessions,
            ended_turns,
            running_turns,
            queued,
            open_asks,
            engine_processes,
            tokens,
            turn_times,
            commit_times,
        } = other;
        add(&mut self.sessions, sessions);
        add_each(&mut self.ended_turns, ended_turns);
        add(&mut self.running_turns, running_turns);
        add(&mut self.queued, queued);
        add(&mut self.open_asks, open_asks);
        add(&mut self.engine_processes, engine_processes);
        self.tokens = self.tokens.plus(tokens);
        self.turn_times.add(turn_times);
        self.commit_times.add(commit_times);
        self
    }
}

fn add(sum: &mut u64, count: u64) {
    *sum = sum.saturating_add(count);
}

#[cfg(feature = "hub")]
fn add_each<K: Ord>(sums: &mut BTreeMap<K, u64>, counts: BTreeMap<K, u64>) {
    counts.into_iter().for_each(|(key, count)| add(sums.entry(key).or_default(), count));
}
