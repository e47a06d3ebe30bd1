//! Puts what the machine wants in the order that survives a crash: sweep, record, then send.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Record, SessionMachine};
use crate::{Payload, TurnId, driver::protocol::Order, pace::Pace, vocabulary::Content};

/// A longer delta fills much of a page by itself, so it gains nothing from sharing one.
const LONGEST_STREAMED: usize = 1024;
/// A `usage_update` waits this long to share a commit with the tool call or the turn's end that follows it.
const USAGE_WAIT: Duration = Duration::from_millis(50);

/// One thing for the session's owner to do. It must be finished before the next begins.
#[derive(Serialize, Deserialize)]
pub enum Step {
    /// Ends every process of the session.
    Sweep,
    #[serde(skip)]
    Commit(Vec<Record>, CommitKind),
    /// Loads the prompt from the store, and gives it to the connection.
    SendPrompt(TurnId, PromptOrder),
    /// [`Order::Open`] is given to a connection from the pool; the others to the one in use.
    Order(Order),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum PromptOrder {
    Start,
    Steer,
}

impl PromptOrder {
    pub fn with(self, turn: TurnId, content: Content) -> Order {
        match self {
            Self::Start => Order::Start(turn, content),
            Self::Steer => Order::Steer(turn, content),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum CommitKind {
    /// Followers and the feed of changes are not told, which halves its cost. If it has events, an
    /// announced one must follow.
    Quiet,
    Announced,
    /// Only short deltas that continue their items. It may share a commit with those of other sessions.
    Streamed,
    /// The session is unowned afterwards.
    Last,
}

pub struct Commits {
    pace: Pace,
    /// The last commit was quiet.
    pub(super) owes_announcement: bool,
    /// Set while the records are only updates of usage, and the total that is remembered with each.
    usage_due: Option<Instant>,
}

impl Commits {
    pub fn new(now: Instant) -> Self {
        Self { pace: Pace::new(now), owes_announcement: false, usage_due: None }
    }

    fn wait_until(&self, now: Instant) -> Option<Instant> {
        self.pace.wait_until(now).max(self.usage_due.filter(|due| *due > now))
    }
}

impl SessionMachine {
    /// In a flood, events wait for a later commit, unless something is to be sent after them.
    pub(super) fn take_steps(&mut self, now: Instant) -> Vec<Step> {
        let is_usage = |record: &Record| {
            matches!(record, Record::Event(_, Payload::UsageUpdate(_)) | Record::Memory(_))
        };
        let has_only_usage = !self.out.records.is_empty() && self.out.records.iter().all(is_usage);
        self.commits.usage_due =
            has_only_usage.then(|| self.commits.usage_due.unwrap_or(now + USAGE_WAIT));
        let may_wait = !self.out.is_urgent && self.commits.wait_until(now).is_some();
        let kind = if self.is_finished() {
            Some(CommitKind::Last)
        } else if may_wait {
            (!self.out.sends.is_empty() && !self.out.records.is_empty())
                .then_some(CommitKind::Quiet)
        } else {
            self.has_backlog().then_some(CommitKind::Announced)
        };
        self.out.is_urgent = false;

        let mut steps = Vec::new();
        // Whoever reads that the session has stopped must find no process of it.
        if std::mem::take(&mut self.out.needs_sweep) {
            steps.push(Step::Sweep);
        }
        if let Some(mut kind) = kind {
            // In a flood it would be out of date at once, and costs a page.
            if kind != CommitKind::Quiet {
                self.out.records.extend(self.current.take_record());
                self.out.records.extend(self.meter.take_record());
            }
            if kind == CommitKind::Announced && self.has_only_streamed() {
                kind = CommitKind::Streamed;
            }
            (self.commits.owes_announcement, self.commits.usage_due) =
                (kind == CommitKind::Quiet, None);
            if kind != CommitKind::Quiet {
                self.commits.pace.step(now);
            }
            steps.push(Step::Commit(std::mem::take(&mut self.out.records), kind));
        }
        steps.append(&mut self.out.sends);
        // No send depends on this record, and no follower reads it.
        if !self.has_backlog()
            && let Some(wait) = self.current.take_record()
        {
            steps.push(Step::Commit(vec![wait], CommitKind::Quiet));
        }
        steps
    }

    /// When the records that are held back are due.
    pub(super) fn commit_deadline(&self) -> Option<Instant> {
        let now = self.now.instant;
        self.has_backlog().then(|| self.commits.wait_until(now).unwrap_or(now))
    }

    fn has_only_streamed(&self) -> bool {
        let is_streamed = |record: &Record| match record {
            Record::Event(_, Payload::TextDelta(delta) | Payload::ToolDelta(delta)) => {
                delta.offset > delta.skipped && delta.text.len() <= LONGEST_STREAMED
            }
            _ => false,
        };
        !self.commits.owes_announcement
            && self.out.sends.is_empty()
            && self.out.records.iter().all(is_streamed)
    }

    fn has_backlog(&self) -> bool {
        self.commits.owes_announcement || !self.out.records.is_empty()
    }
}
