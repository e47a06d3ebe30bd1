//! What a session's machine wants recorded and sent, collected until its next steps are taken.

use std::{path::PathBuf, time::SystemTime};

use serde::{Deserialize, Serialize};

use super::{
    spending::Spending,
    steps::{PromptOrder, Step},
    wait::Wait,
};
use crate::{
    AskId, Payload, Rule, TurnId,
    driver::{
        memory::Memory,
        protocol::{LeaseId, Order},
    },
    payload::Message,
};

pub enum Record {
    Event(Scope, Payload),
    Delivery(TurnId, Delivery),
    /// The turn is to be interrupted, whichever process runs it.
    Interrupted(TurnId),
    /// Follows an `approval_request` with the dialect's key for it.
    AskKey(AskId, String),
    /// The item with this id has had its final event, so its deltas may be pruned.
    DeltasReplaced(Scope, String),
    Memory(Box<Memory>),
    Spending(Box<Spending>),
    /// To add to those of the session.
    Rules(Vec<Rule>),
    /// The engine's own id for the turn.
    EngineTurn(TurnId, String),
    /// The owner adds this to the commits in which a turn that can write begins and ends.
    Files(TurnId, Box<TurnFiles>),
    /// No item is open, so recovery need not read the events before this point.
    NothingOpen,
    /// What the session is waiting for, and since when.
    Wait(Wait, SystemTime),
    /// The command with this number in the inbox has been carried out.
    Handled(i64),
    /// The owner adds this while a keeper holds the session's engine, and `None` when that is over.
    Kept(Option<Box<KeptLease>>),
}

/// What another process needs to go on with a session whose engine a keeper holds.
pub struct KeptLease {
    pub engine: String,
    pub lease_id: LeaseId,
    /// As JSON.
    pub state: String,
}

/// The ids of a turn's checkpoints and of its changes, where it has them. This is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnFiles {
    pub root: Option<PathBuf>,
    pub before: Option<String>,
    pub after: Option<String>,
    pub changes: Option<String>,
    /// The checkpoint at its end was taken only after a crash.
    pub is_late: bool,
}

impl TurnFiles {
    pub fn is_open(&self) -> bool {
        self.before.is_some() && self.after.is_none()
    }
}

/// How far a prompt has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    Queued,
    /// It may or may not have reached the engine. Synced to disk before it is written.
    Sent,
    /// The same, as a steering message.
    Steered,
    Taken,
}

/// Whose event it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub turn: Option<TurnId>,
    pub agent: Option<String>,
}

impl From<&TurnId> for Scope {
    fn from(turn: &TurnId) -> Self {
        Self { turn: Some(turn.clone()), agent: None }
    }
}

#[derive(Default)]
pub struct Outbox {
    pub(super) records: Vec<Record>,
    pub(super) sends: Vec<Step>,
    pub(super) needs_sweep: bool,
    /// Whether the records must be committed now, even in a flood.
    pub(super) is_urgent: bool,
}

impl Outbox {
    pub fn record(&mut self, record: Record) {
        self.is_urgent |= !matches!(record, Record::Event(..) | Record::DeltasReplaced(..));
        self.records.push(record);
    }

    pub fn sweep(&mut self) {
        self.needs_sweep = true;
    }

    pub fn send_prompt(&mut self, turn: &TurnId, order: PromptOrder) {
        self.sends.push(Step::SendPrompt(turn.clone(), order));
    }

    pub fn event(&mut self, scope: impl Into<Scope>, payload: Payload) {
        self.record(Record::Event(scope.into(), payload));
    }

    pub fn notice(&mut self, scope: impl Into<Scope>, code: &str, message: impl Into<String>) {
        self.event(scope, Payload::Notice(Message::new(code, message)));
    }

    pub fn order(&mut self, order: Order) {
        self.sends.push(Step::Order(order));
    }
}
