//! Follows OpenCode's retries in its log, and bounds them.
//!
//! OpenCode 1.19 asks the model again without end when a stream is cut, and waits for as long as a
//! `Retry-After` header says. It reports neither.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::{
    Limits,
    driver::saving,
    payload::Message,
    wire::{failure::STREAM_CUT, opencode::log::LogEntry},
};

/// How often a response may be cut, or the conversation compacted, with no tool call in between.
const MOST_SETBACKS: u32 = 5;
/// Longer than the agent's longest back-off, and than the wait for a per-minute rate limit.
const LONGEST_WAIT: Duration = Duration::from_secs(65);
/// The log runs ahead of the frames, so a notice waits this long for those that come before it.
const LAG: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Retries {
    patience: Duration,
    request: LatestRequest,
    setbacks: u32,
    #[serde(with = "saving")]
    notice: Option<(Instant, Message)>,
    #[serde(with = "saving")]
    failure: Option<(Instant, Message)>,
}

/// What is known of the newest request to the model.
#[derive(PartialEq, Serialize, Deserialize)]
enum LatestRequest {
    /// The next one is no retry.
    Settled,
    Open,
    Failed,
}

impl Retries {
    pub fn new(limits: &Limits) -> Self {
        Self {
            // Shorter than the limit on silence, so that the turn fails with the provider's error instead.
            patience: LONGEST_WAIT.min(limits.model_silence / 2),
            request: LatestRequest::Settled,
            setbacks: 0,
            notice: None,
            failure: None,
        }
    }

    pub fn log(&mut self, now: Instant, line: &str) {
        match LogEntry::parse(line) {
            Some(LogEntry::Request) => {
                self.failure = None;
                if std::mem::replace(&mut self.request, LatestRequest::Open) == LatestRequest::Open
                {
                    self.notice.get_or_insert((now + LAG, Message::new("retrying", STREAM_CUT)));
                    let message = format!("{STREAM_CUT}, again and again");
                    self.set_back(now, Message::new(Message::MODEL_FAILED, message));
                }
            }
            Some(LogEntry::Compaction) => {
                (self.request, self.failure) = (LatestRequest::Settled, None);
                let message =
                    "the conversation does not fit the model's context, even when compacted";
                self.set_back(now, Message::new(Message::CONTEXT_FULL, message));
            }
            Some(LogEntry::Failed(cause)) => self.failed(now, cause),
            Some(LogEntry::Abandoned) if self.request == LatestRequest::Failed => {
                (self.request, self.notice, self.failure) = (LatestRequest::Settled, None, None);
            }
            Some(LogEntry::ToolCall) => (self.request, self.setbacks) = (LatestRequest::Settled, 0),
            Some(LogEntry::Abandoned) | None => {}
        }
    }

    fn set_back(&mut self, now: Instant, cause: Message) {
        self.setbacks += 1;
        if self.setbacks > MOST_SETBACKS {
            self.failure = Some((now, cause));
        }
    }

    fn failed(&mut self, now: Instant, cause: Message) {
        self.request = LatestRequest::Failed;
        // A notice that is still waiting is of an earlier try, which is now known to be retried.
        let due = if self.notice.is_some() { now } else { now + LAG };
        self.notice = Some((due, Message::new("retrying", &*cause.message)));
        self.failure = Some(match &*cause.code {
            Message::QUOTA_SPENT => {
                self.notice = None;
                (now, cause)
            }
            // Only a provider's header makes it wait this long.
            Message::MODEL_FAILED if self.patience == LONGEST_WAIT => {
                (now + self.patience, Message::new(Message::RATE_LIMITED, cause.message))
            }
            _ => (now + self.patience, cause),
        });
    }

    /// The model has called a tool. Not every call is in the log.
    pub fn progressed(&mut self) {
        self.setbacks = 0;
        self.notice.take_if(|(_, notice)| notice.message == STREAM_CUT);
        if self.request == LatestRequest::Open {
            self.request = LatestRequest::Settled;
        }
    }

    /// The notice of a retry, if one is due by `time`.
    pub fn poll_notice(&mut self, time: Instant) -> Option<Message> {
        self.notice.take_if(|(due, _)| *due <= time).map(|(_, notice)| notice)
    }

    /// The notice of a retry that is known to have begun, whenever it is due.
    pub fn take_notice(&mut self) -> Option<Message> {
        self.notice.take().map(|(_, notice)| notice)
    }

    /// Why the engine should now be stopped.
    pub fn poll_failure(&mut self, now: Instant) -> Option<Message> {
        self.failure.take_if(|(due, _)| *due <= now).map(|(_, cause)| cause)
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.notice.iter().chain(&self.failure).map(|(due, _)| *due).min()
    }
}
