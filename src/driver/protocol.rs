//! What a session and a dialect say to each other, in no engine's words.

use std::{sync::Arc, time::Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Answer, Ask, Error, Payload, Result, SessionSpec, TurnId, TurnStatus,
    payload::{Message, Phase, ToolCall, ToolResult, Usage},
    vocabulary::{Content, Part},
    wire::{diff::FileText, jsonrpc::Call},
};

/// One user of a connection.
pub type Slot = u64;

/// Speaks one engine's protocol over one connection.
///
/// Drain [`poll_output`](Self::poll_output) after each `handle`, and come back with
/// [`Input::Tick`] at [`poll_timeout`](Self::poll_timeout).
pub trait Dialect: Send {
    fn handle(&mut self, now: Instant, input: Input<'_>);
    fn poll_output(&mut self) -> Option<Output>;
    fn poll_timeout(&self) -> Option<Instant>;
    /// A line of the engine's stderr, for an engine that says some things only there.
    fn log(&mut self, _now: Instant, _line: &str) {}
}

pub enum Input<'a> {
    Order(Slot, Order),
    Frame(&'a [u8]),
    /// The start of a frame that was too long to read.
    Oversized(&'a [u8]),
    Tick,
}

pub enum Output {
    Write(String),
    Report(Slot, Report),
    /// The handshake is over.
    Ready,
    /// The connection is of no more use, and its engine must be ended.
    Broken(Error),
}

pub enum Order {
    Open(Box<Opening>),
    Start(TurnId, Content),
    Steer(TurnId, Content),
    Compact(TurnId),
    /// Ends the running turn, if there is one, with its sub-agents and commands.
    Interrupt,
    Answer {
        key: String,
        answer: Answer,
    },
    /// A request in the engine's own protocol, answered by [`Report::Reply`] with this ticket.
    Raw(u64, Call),
    /// Frees the conversation for any other process.
    Close,
    /// Stops listening, and leaves the turn running on a remote engine.
    Detach,
}

pub struct Opening {
    pub spec: Arc<SessionSpec>,
    /// The environment variable that marks this session's processes.
    pub tag: String,
    pub memory: Memory,
    /// A prompt sent earlier whose fate is unknown, and whether the engine was seen to take it.
    pub in_doubt: Option<(TurnId, bool)>,
    pub steer_in_doubt: Option<TurnId>,
    /// Sub-agents that were at work when the connection was lost.
    pub agents: Vec<String>,
    /// Filled in by the service, from the family table.
    pub terms: Terms,
    /// The handle of a new conversation, for an engine that is told it on its command line.
    pub fresh_handle: Option<String>,
}

impl Opening {
    /// For a conversation that no session keeps.
    #[cfg(any(feature = "doctor", feature = "repair"))]
    pub fn fresh(spec: SessionSpec, tag: String) -> Self {
        Self {
            spec: Arc::new(spec),
            tag,
            memory: Memory::default(),
            in_doubt: None,
            steer_in_doubt: None,
            agents: Vec::new(),
            terms: Terms::default(),
            fresh_handle: None,
        }
    }
}

/// What the family table says of a session, for a dialect that cannot find it out.
#[derive(Clone, Default)]
pub struct Terms {
    pub sandbox: String,
    pub approval_policy: String,
    pub note: Option<String>,
    /// The agent's mode that keeps the posture.
    pub mode: Option<String>,
    pub login_advice: String,
    /// The folder in which the conversation began, where the engine's files tell.
    pub began_in: Option<String>,
    /// The content of the session's codex profile.
    pub profile: Value,
    /// The user's own values of the variables that the launch replaces.
    pub replaced_variables: Vec<(String, String)>,
    /// The files that the engine was launched with, which last as long as this does.
    pub files: Option<Arc<dyn Send + Sync>>,
    /// Judges a path that an engine with no sandbox asks to edit.
    pub may_edit: Option<PathRule>,
    /// Whether a path is inside the session's folders.
    pub may_read: Option<PathRule>,
    /// Reads a file that the engine is about to change. `None` where its disk is not ours.
    pub read_file: Option<FileReader>,
    pub acp: super::acp::AcpTerms,
}

impl Terms {
    pub fn add_note(&mut self, note: &str) {
        self.note = Some(self.note.take().map_or(note.into(), |first| format!("{first} {note}")));
    }

    pub fn file_text(&self, path: &str) -> FileText {
        self.read_file.as_ref().map_or(FileText::Unknown, |read| read(path))
    }
}

pub type FileReader = Arc<dyn Fn(&str) -> FileText + Send + Sync>;
pub type PathRule = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// What a session knows of the engine's side of the conversation. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub handle: Option<String>,
    /// The handle to copy when there is none of our own yet.
    pub fork_of: Option<String>,
    /// Whether the engine has anything to remember. If so, it is never replaced by a new one.
    pub used: bool,
    /// Whether the session's folder has changed since the engine last had the conversation open.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_moved: bool,
    /// The newest prompt that the engine took.
    pub last_taken: Option<TurnId>,
    pub receipts: Receipts,
    pub hold: Option<Hold>,
    /// What to go back to after a turn with its own model or effort.
    pub defaults: Option<ModelChoice>,
    /// The engine's running total of tokens.
    pub usage: Option<Usage>,
}

impl Memory {
    /// Whether the conversation was begun elsewhere, and has had no prompt from us.
    pub fn is_newly_adopted(&self) -> bool {
        self.handle.is_some() && self.used && self.last_taken.is_none()
    }
}

/// The engine's word that it has a prompt. Its file may not show that yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub prompt: TurnId,
    /// The engine's own id for the turn that the prompt is in.
    pub engine_turn: Option<String>,
}

/// The last receipt of each of the newest turns. A prompt in doubt comes after all of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipts(Vec<Receipt>);

impl Receipts {
    /// More than one, since a whole turn can die with the engine.
    const KEPT: usize = 4;

    pub fn add(&mut self, receipt: Receipt) {
        self.0.retain(|older| older.engine_turn != receipt.engine_turn);
        self.0.insert(0, receipt);
        self.0.truncate(Self::KEPT);
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Receipt> {
        self.0.iter()
    }
}

/// The queue waits, because the next prompt would fail as the last one did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// In Unix seconds.
    pub until: Option<u64>,
    pub cause: Message,
    /// The last place in the queue that has been told.
    pub told: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelChoice {
    pub model: String,
    pub effort: Option<String>,
}

/// Each prompt given to a dialect comes back exactly once, unless the connection goes first: as
/// `TurnStarted` then `TurnEnded`, as `Merged`, as `Returned` or as `Dropped`.
pub enum Report {
    Opened(Box<Opened>),
    /// All that happened while we were away has been reported.
    CaughtUp,
    /// `None` when the engine began it unasked.
    TurnStarted(Option<TurnId>),
    /// The prompt is in the engine's memory, and must never be sent again.
    Taken(TurnId),
    /// Comes before `Taken` or `Merged`, from a dialect that can look a prompt up.
    Receipt(Receipt),
    TurnEnded(Ending),
    Merged(TurnId),
    /// The prompt is certainly not in the engine's memory.
    Returned(TurnId),
    /// The prompt ends with no turn.
    Dropped(TurnId, TurnStatus, Message),
    /// Something happened in the conversation, or in the sub-agent named.
    Activity(Option<String>, Activity),
    AskWithdrawn(String),
    AgentStarted(String),
    AgentEnded(String),
    /// The running total, and the part of it that is new in this turn if it belongs to one.
    Usage {
        total: Usage,
        latest: Option<Usage>,
    },
    Reply(u64, Result<String>),
    /// The engine has no record of a conversation that it never answered in.
    Forgotten,
    OpenFailed(Error),
    Closed,
    /// The connection is gone. `transient` says that another try may well work.
    Gone {
        error: Error,
        transient: bool,
    },
}

impl Report {
    /// Whether this is the last report that its slot gets.
    pub fn is_last(&self) -> bool {
        matches!(self, Self::OpenFailed(_) | Self::Closed | Self::Gone { .. })
    }
}

pub struct Opened {
    pub version: String,
    pub handle: String,
    pub resumed: bool,
    pub sandbox: String,
    pub approval_policy: String,
    pub posture_note: Option<String>,
    pub defaults: Option<ModelChoice>,
    /// The folder in which the conversation began, if the engine says.
    pub began_in: Option<String>,
}

pub struct Ending {
    pub status: TurnStatus,
    pub cause: Option<Message>,
    /// When a spent quota or a rate limit resets, in Unix seconds.
    pub resets_at: Option<u64>,
}

impl Ending {
    pub fn new(status: TurnStatus, cause: Option<Message>) -> Self {
        Self { status, cause, resets_at: None }
    }

    pub fn is_out_of_quota(&self) -> bool {
        self.cause.as_ref().is_some_and(|cause| cause.code == Message::QUOTA_SPENT)
    }
}

pub enum Activity {
    Began(Speech, String),
    Delta {
        id: String,
        text: String,
    },
    Said(Speech, String, String),
    /// A message read from history, where its id may not be the one that it had live.
    Recalled {
        id: String,
        text: String,
        phase: Option<Phase>,
    },
    ToolBegan(Box<ToolCall>),
    ToolEnded(Box<(ToolCall, ToolResult)>),
    /// `key` names the request to the dialect, and stays the same if the engine sends it again.
    Asked {
        key: String,
        ask: Box<Ask>,
    },
    Retrying(Message),
    /// An event that needs no bookkeeping.
    Event(Payload),
    Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speech {
    /// A phase that is known only at the message's end may be given then.
    Message(Option<Phase>),
    Thought,
}

impl Speech {
    pub fn of(is_thought: bool) -> Self {
        if is_thought { Self::Thought } else { Self::Message(None) }
    }

    pub fn phase(self) -> Option<Phase> {
        match self {
            Self::Message(phase) => phase,
            Self::Thought => None,
        }
    }
}

/// Reports what was left out of a prompt, and gives the rest. With nothing left, the prompt fails.
pub fn carry(
    prompt: &TurnId,
    (parts, reasons): (Vec<Part>, Vec<String>),
    mut report: impl FnMut(Report),
) -> Option<Vec<Part>> {
    for reason in reasons {
        report(Report::Activity(
            None,
            Activity::Event(Payload::Notice(Message::new("attachment_dropped", reason))),
        ));
    }
    if parts.iter().all(|part| matches!(part, Part::Dropped { .. })) {
        let cause = Message::new(
            "invalid_input",
            "nothing is left of the prompt that this engine can carry",
        );
        report(Report::Dropped(prompt.clone(), TurnStatus::Failed, cause));
        return None;
    }
    Some(parts)
}
