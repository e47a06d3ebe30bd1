//! Holds back the deltas that a session would not publish yet, so that it wakes once for all of them.

use std::time::{Duration, Instant, SystemTime};

use crate::{
    driver::protocol::{Activity, Report},
    pace::next_beat,
};

/// They are handed over this long before the beat on which sessions publish.
const LEAD: Duration = Duration::from_millis(10);
const LONGEST_HOLD: Duration = Duration::from_millis(100);
/// More than this is a flood, which gains nothing from waiting.
const MOST_REPORTS: usize = 32;
const LONGEST_DELTA: usize = 1024;

/// The item whose delta a session got last. An item's first delta is published at once, so it never waits.
#[derive(Default)]
pub struct Streaming(Option<(Option<String>, String)>);

impl Streaming {
    pub fn may_hold(&self, reports: &[Report]) -> bool {
        reports.len() <= MOST_REPORTS && reports.iter().all(|report| self.goes_on_with(report))
    }

    pub fn handed_over(&mut self, reports: &[Report]) {
        self.0 = match reports.last() {
            Some(report) if self.goes_on_with(report) => return,
            Some(Report::Activity(agent, Activity::Delta { id, text })) if !text.is_empty() => {
                Some((agent.clone(), id.clone()))
            }
            _ => None,
        };
    }

    fn goes_on_with(&self, report: &Report) -> bool {
        matches!((report, &self.0), (Report::Activity(agent, Activity::Delta { id, text }), Some(last))
            if (agent, id) == (&last.0, &last.1) && text.len() <= LONGEST_DELTA)
    }
}

/// When to hand over what is held from `now` on.
pub fn due(now: Instant, delta_interval: Duration) -> Instant {
    if delta_interval <= LEAD {
        return now;
    }
    next_beat(now, SystemTime::now() + LEAD, delta_interval.min(LONGEST_HOLD))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_deltas_that_go_on_with_an_item_wait() {
        let delta =
            |id: &str| Report::Activity(None, Activity::Delta { id: id.into(), text: "a".into() });
        let mut streaming = Streaming::default();
        assert!(!streaming.may_hold(&[delta("one")]));
        streaming.handed_over(&[delta("one")]);
        assert!(streaming.may_hold(&[delta("one"), delta("one")]));
        assert!(!streaming.may_hold(&[delta("one"), delta("two")]));
        assert!(!streaming.may_hold(&[delta("one"), Report::Closed]));
        let now = Instant::now();
        assert!(
            due(now, Duration::ZERO) == now
                && due(now, Duration::from_secs(9)) <= now + LONGEST_HOLD
        );
    }
}
