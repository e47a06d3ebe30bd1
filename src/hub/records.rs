//! What hosts and hubs write to each other. A hub and a host may be of different releases, so keys
//! are only ever added, with defaults.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::message_body::MessageBody;
use crate::{
    Posture, SessionId, SessionInfo, Stats, TurnId,
    server::replies::{EngineDetail, Verbatim},
};

pub const HEARTBEAT: Duration = Duration::from_secs(3);
pub const AWAY_AFTER: Duration = Duration::from_secs(12);

/// A host's value in the bucket of hosts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Registration {
    /// The store that the name belongs to.
    pub store: String,
    /// New whenever NATS has lost something of this host, so that all is mirrored again.
    pub epoch: String,
    /// The process that holds the name.
    pub process: String,
    pub phase: HostPhase,
    pub labels: BTreeMap<String, String>,
    pub capacity: usize,
    pub allow: Vec<PathBuf>,
    pub max_posture: Posture,
    pub attachment_bytes: usize,
    pub queued_prompts: usize,
    pub engines: Vec<Verbatim<EngineDetail>>,
    pub stats: Stats,
    /// The keys of calls that it reads and the first release did not. See [`super::call_keys`].
    #[serde(default)]
    pub added_keys: BTreeSet<String>,
}

/// The part of a [`Registration`] that says who has the name. Every release can read it.
#[derive(Deserialize)]
pub struct NameHolder {
    pub store: String,
    pub epoch: String,
    pub process: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostPhase {
    Running,
    Draining,
    Stopped,
}

/// A value in the bucket of sessions.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionRecord {
    /// A hub gave this id to that host. No host may write such a key, so none can take another's session.
    Claim(String),
    Session(Box<SessionEntry>),
    /// A hub is to purge all that NATS has of it.
    Forgotten,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SessionEntry {
    pub info: SessionInfo,
    /// Its open asks and its queue, as the API shows them.
    pub pending: MessageBody,
    /// Only the events that were mirrored in this epoch are read, since earlier ones may have gaps.
    pub epoch: String,
}

/// Consecutive events of one session.
#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub last_seq: u64,
    pub events: MessageBody,
}

#[derive(Serialize, Deserialize)]
pub struct HostOrder {
    pub ticket: Ticket,
    pub call: MessageBody,
}

/// Asks a host about a stored command whose reply has not come.
#[derive(Serialize, Deserialize)]
pub struct Reminder {
    pub awaited: String,
}

/// A host's answer to a reminder, if it is done with the command and will send nothing more.
pub const DONE: &[u8] = b"done";

/// What a host needs to answer an order, even one that it cannot read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    pub id: String,
    pub reply_to: String,
    /// What the names of objects made for it begin with.
    #[serde(rename = "shelf")]
    pub object_prefix: String,
    pub prompt: Option<(SessionId, TurnId)>,
}
