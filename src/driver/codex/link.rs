//! What the threads on one connection share, and their way to act on it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::unrouted_frames::UnroutedFrames;
use crate::{
    Limits, Payload, TurnId,
    driver::{
        calls::Calls,
        protocol::{Activity, DialectOutput, LeaseId, Report},
        saving,
    },
    payload::Message,
    wire::codex::{failure::Quotas, params::Call},
};

/// Stands for the connection itself in its own calls. Sessions' leases begin at 1.
pub const OWN: LeaseId = 0;

#[derive(Serialize, Deserialize)]
pub struct Link {
    #[serde(with = "saving")]
    pub now: Instant,
    /// The lease that calls and reports are made for just now.
    pub lease_id: LeaseId,
    #[serde(with = "saving")]
    pub limits: Arc<Limits>,
    pub version: String,
    /// Whether the server unloads a thread as soon as nobody is subscribed to it.
    pub unloads_at_once: bool,
    pub quotas: Quotas,
    /// What codex has said of its configuration, for every thread to pass on.
    pub warnings: Vec<Message>,
    pub calls: Calls<(LeaseId, Purpose)>,
    /// From codex's thread ids, those of sub-agents too.
    pub routes: BTreeMap<String, LeaseId>,
    pub unrouted: UnroutedFrames,
    #[serde(skip)]
    pub output: VecDeque<DialectOutput>,
}

/// What a call was made for.
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    Initialize,
    Probe,
    Raw(u64),
    Account,
    Configuration,
    Rules(String),
    Origin,
    Open,
    Servers,
    MendArchive,
    Start(TurnId),
    Steer(TurnId),
    Interrupt,
    History,
    Rollout,
    EndCommands,
    Quotas,
    /// The message of a decline, which goes ahead of the answer to the request with this key.
    Tell(String),
    /// Of a turn of this thread, the session's own or a sub-agent's.
    UnreportedCalls(String),
    Unsubscribe(String),
    Archive,
    Release,
    /// The reply says nothing that the notifications do not.
    Unneeded,
}

impl Link {
    pub fn call(&mut self, call: impl Into<Call>, purpose: Purpose) {
        self.call_after(Duration::ZERO, call, purpose);
    }

    pub fn call_after(&mut self, delay: Duration, call: impl Into<Call>, purpose: Purpose) {
        self.calls.submit(
            self.now + delay,
            call.into(),
            (self.lease_id, purpose),
            self.limits.call,
        );
    }

    /// A call that is made even though the lease is about to end.
    pub fn call_unowned(&mut self, call: Call) {
        self.calls.submit(self.now, call, (OWN, Purpose::Unneeded), self.limits.call);
    }

    /// Keeps a call that was meant for one turn from being retried into the next.
    pub fn withdraw_turn_calls(&mut self) {
        let own = self.lease_id;
        self.calls.withdraw(|(lease_id, purpose)| {
            *lease_id == own
                && matches!(purpose, Purpose::Start(_) | Purpose::Steer(_) | Purpose::Interrupt)
        });
    }

    pub fn write(&mut self, frame: String) {
        self.output.push_back(DialectOutput::Write(frame));
    }

    pub fn report(&mut self, report: Report) {
        self.output.push_back(DialectOutput::Report(self.lease_id, report));
    }

    /// `agent` is the sub-agent that it comes from, if any.
    pub fn activity(&mut self, agent: Option<&str>, activity: Activity) {
        self.report(Report::Activity(agent.map(String::from), activity));
    }

    pub fn notice(&mut self, agent: Option<&str>, notice: Message) {
        self.activity(agent, Activity::Event(Payload::Notice(notice)));
    }

    /// Joins the delta to the one before it where it can, so that a flood costs no allocations.
    /// Gives whether it did.
    pub fn delta(&mut self, from: Option<&str>, item: &str, more: &str) -> bool {
        if let Some(DialectOutput::Report(
            lease_id,
            Report::Activity(agent, Activity::Delta { id, text }),
        )) = self.output.back_mut()
            && *lease_id == self.lease_id
            && id == item
            && agent.as_deref() == from
        {
            text.push_str(more);
            return true;
        }
        let delta = Activity::Delta { id: item.into(), text: more.into() };
        self.activity(from, delta);
        false
    }

    /// Sends this thread's frames to the current lease, those that came early included.
    pub fn route(&mut self, thread: &str) {
        if !self.routes.contains_key(thread) {
            self.routes.insert(thread.into(), self.lease_id);
            self.unrouted.claim(thread);
        }
    }
}
