//! Holds the queue while the next prompt would fail as the last one did.

use std::time::{Duration, Instant, SystemTime};

use super::SessionMachine;
use crate::{Limits, driver::memory::Hold, payload::Message};

/// Timers stand still while a machine sleeps, so a hold looks at the wall clock this often.
const WALL_CLOCK_CHECK: Duration = Duration::from_secs(10);

impl SessionMachine {
    /// Holds the queue if what ended the last turn would end the rest the same way.
    pub(super) fn hold_after(&mut self, cause: &Message, resets_at: Option<u64>) {
        let (code, why, resets_at) = match cause.code.as_str() {
            Message::QUOTA_SPENT => (Message::QUOTA_SPENT, "the usage limit is reached", resets_at),
            Message::UNAUTHORIZED | "logged_out" => {
                ("logged_out", "the engine needs a login", None)
            }
            _ => return,
        };
        if self.queue.is_empty() {
            return;
        }
        let until = resets_at.filter(|seconds| self.time_until(*seconds).is_some());
        let date = until.and_then(|seconds| self.date_of(seconds));
        let when = date.map_or(String::new(), |date| format!("at {date} or "));
        let explanation = format!(
            "the queue is held because {why}; it goes on {when}when the session is told to proceed"
        );
        let cause = Message::new(code, explanation);
        self.remember(|memory| memory.hold = Some(Hold { until, cause, told: 0 }));
        self.explain_hold();
    }

    /// Unlike the others, this hold is worked out afresh each time, so nothing but a higher budget lifts it.
    pub(super) fn hold_for_budget(&mut self) {
        let code = self.memory.hold.as_ref().map(|hold| hold.cause.code.as_str());
        match (self.spent_for_good().filter(|_| !self.queue.is_empty()), code) {
            (Some(spent), None) if self.running.is_none() && !self.has_flight() => {
                let explanation = format!(
                    "the queue is held because the session's budget is spent ({spent}); it goes on when that is raised"
                );
                let cause = Message::new(Message::BUDGET_SPENT, explanation);
                self.remember(|memory| memory.hold = Some(Hold { until: None, cause, told: 0 }));
                self.explain_hold();
            }
            (None, Some(Message::BUDGET_SPENT)) => self.lift_hold(),
            _ => {}
        }
    }

    pub(super) fn proceed(&mut self) {
        self.remember(|memory| {
            drop(memory.hold.take_if(|hold| hold.cause.code != Message::BUDGET_SPENT))
        });
    }

    pub(super) fn explain_hold(&mut self) {
        let Some(mut hold) = self.memory.hold.clone() else { return };
        for prompt in self.queue.iter() {
            if prompt.position > hold.told {
                self.out.notice(&prompt.turn, "queue_held", &*hold.cause.message);
                hold.told = prompt.position;
            }
        }
        self.remember(|memory| memory.hold = Some(hold));
    }

    pub(super) fn lift_hold(&mut self) {
        self.remember(|memory| memory.hold = None);
    }

    pub(super) fn lift_hold_if_over(&mut self) {
        if self.hold_left() == Some(Duration::ZERO) {
            self.lift_hold();
        }
    }

    pub(super) fn hold_deadline(&self) -> Option<Instant> {
        Some(self.now.instant + self.hold_left()?.min(WALL_CLOCK_CHECK))
    }

    fn hold_left(&self) -> Option<Duration> {
        Some(self.time_until(self.memory.hold.as_ref()?.until?).unwrap_or_default())
    }

    /// A time in Unix seconds as RFC 3339, unless it has passed or is absurdly far.
    pub(super) fn date_of(&self, seconds: u64) -> Option<String> {
        let time = self.now.wall + self.time_until(seconds)?;
        Some(humantime::format_rfc3339_seconds(time).to_string())
    }

    fn time_until(&self, seconds: u64) -> Option<Duration> {
        let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))?;
        time.duration_since(self.now.wall).ok().filter(|wait| *wait < Limits::NEVER)
    }
}
