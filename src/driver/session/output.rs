//! What a session asks its actor to do.

use std::collections::VecDeque;

use crate::{
    AskId, Payload, TurnId,
    driver::{memory::Memory, protocol::Order},
    payload::Message,
};

/// Every record in a batch is committed before any of its orders is carried out.
pub enum SessionOutput {
    Record(Record),
    /// [`Order::Open`] is given to a connection from the pool; the others to the one in use.
    Order(Order),
    /// Loads a prompt from the store and gives it to the connection.
    Send {
        turn: TurnId,
        as_steer: bool,
    },
    /// Ends every process with the session's tag, before the batch is committed.
    Sweep,
}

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
    /// No item is open, so recovery need not read the events before this point.
    Checkpoint,
    /// The command with this number in the inbox has been carried out.
    Handled(i64),
}

/// How far a prompt has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Queued,
    /// It may or may not have reached the engine. Synced to disk before it is written.
    Sent,
    /// The same, as a steering message.
    Steered,
    Taken,
}

/// Whose event it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
pub struct Outbox(pub VecDeque<SessionOutput>);

impl Outbox {
    pub fn record(&mut self, record: Record) {
        self.0.push_back(SessionOutput::Record(record));
    }

    pub fn event(&mut self, scope: impl Into<Scope>, payload: Payload) {
        self.record(Record::Event(scope.into(), payload));
    }

    pub fn notice(&mut self, scope: impl Into<Scope>, code: &str, message: impl Into<String>) {
        self.event(scope, Payload::Notice(Message::new(code, message)));
    }

    pub fn order(&mut self, order: Order) {
        self.0.push_back(SessionOutput::Order(order));
    }
}
