//! Who is running a session, and what it is waiting for.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Family, SessionId, TurnId, event::rfc3339};

/// A session that some process is running, or that has unfinished turns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LiveSession {
    /// Its id.
    pub session: SessionId,
    /// Its family.
    pub engine: Family,
    /// The process that is running it, if one is.
    pub owner: Option<Owner>,
    /// The id of its engine's process, if the owner has started one. Sessions may share it.
    pub engine_pid: Option<u32>,
    /// What has to happen next.
    pub waiting_for: WaitingFor,
    /// When it began to wait for that.
    #[serde(with = "rfc3339")]
    pub since: SystemTime,
    /// The turn in flight.
    pub turn: Option<TurnId>,
    /// The id of the ask or the tool call that it waits for.
    pub item: Option<String>,
    /// Prompts that have not been sent yet.
    pub queued: u64,
    /// When it last recorded something.
    #[serde(with = "rfc3339")]
    pub updated: SystemTime,
}

/// The one process that is running a session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Owner {
    /// Its [`Config::owner_name`](crate::Config::owner_name).
    pub name: String,
    /// Its process id.
    pub pid: u32,
}

words! {
    /// What a live session is waiting for.
    WaitingFor, "something to wait for" {
        /// A process to run its unfinished turns.
        Owner = "owner",
        /// The engine, to start, to open the conversation or to take a prompt.
        Engine = "engine",
        /// The model, to go on with the turn.
        Model = "model",
        /// A tool call, to end.
        Tool = "tool",
        /// Someone, to answer an ask.
        Answer = "answer",
        /// Sub-agents that have outlived their turn.
        Agents = "agents",
        /// The engine, to end a turn that was interrupted.
        Interrupt = "interrupt",
        /// The engine, to let the conversation go.
        Close = "close",
        /// The end of a hold on its queue.
        Hold = "hold",
        /// The next prompt.
        Prompt = "prompt",
    }
}
