//! What a session and a dialect say to each other, in no engine's words.

use std::{sync::Arc, time::Instant};

use serde::{Deserialize, Serialize};

use super::{
    memory::{Memory, ModelChoice, Receipt},
    saving,
    terms::Terms,
};
use crate::{
    Answer, Ask, Error, Payload, Result, SessionSpec, TurnId, TurnStatus,
    payload::{Message, Phase, ToolCall, ToolResult, Usage},
    vocabulary::{Content, Part, TurnOptions},
    wire::jsonrpc::Call,
};

/// Names one session's lease on a connection. The pool numbers them from 1.
pub type LeaseId = u64;

/// Speaks one engine's protocol over one connection.
///
/// Drain [`poll_output`](Self::poll_output) after each `handle`, and come back with
/// [`DialectInput::Tick`] at [`poll_timeout`](Self::poll_timeout).
pub trait Dialect: Send {
    fn handle(&mut self, now: Instant, input: DialectInput<'_>);
    fn poll_output(&mut self) -> Option<DialectOutput>;
    fn poll_timeout(&self) -> Option<Instant>;
    /// A line of the engine's stderr, for an engine that says some things only there.
    fn log(&mut self, _now: Instant, _line: &str) {}
}

pub enum DialectInput<'a> {
    Order(LeaseId, Order),
    Frame(&'a [u8]),
    /// The start of a frame that was too long to read.
    Oversized(&'a [u8]),
    Tick,
}

pub enum DialectOutput {
    Write(String),
    Report(LeaseId, Report),
    /// The handshake is over.
    Ready,
    /// The connection is of no more use, and its engine must be ended.
    Broken(Error),
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Open(Box<Opening>),
    Start(TurnId, #[serde(with = "saving")] Content),
    Steer(TurnId, #[serde(with = "saving")] Content),
    Compact(TurnId),
    /// Ends the running turn, if there is one, with its sub-agents and commands.
    Interrupt,
    Answer {
        key: String,
        answer: Answer,
    },
    /// From now on the cost is needed after each call to the model, not only at a turn's end.
    WatchCost,
    /// A request in the engine's own protocol, answered by [`Report::Reply`] with this ticket.
    Raw(u64, Call),
    /// Frees the conversation for any other process.
    Close,
    /// Stops listening, and leaves the turn running on a remote engine.
    Detach,
}

#[derive(Serialize, Deserialize)]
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
    /// A command to run instead of opening anything.
    pub setup: Option<String>,
    /// Filled in by the service, for an engine that takes a turn's options only as it is launched.
    #[serde(default)]
    pub next_turn: NextTurn,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NextTurn {
    pub options: TurnOptions,
    pub is_compaction: bool,
}

impl Opening {
    /// For a conversation that no session keeps.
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
            setup: None,
            next_turn: NextTurn::default(),
        }
    }
}

/// Each prompt given to a dialect comes back exactly once, unless the connection goes first: as
/// `TurnStarted` then `TurnEnded`, as `Merged`, as `Returned`, as `NeedsAnotherLaunch` or as `Dropped`.
pub enum Report {
    /// The process that the conversation is in from now on. It comes from the service, not a dialect.
    EnginePid(Option<u32>),
    /// From the service, first in each batch of an engine that a keeper holds.
    Mark(Mark),
    /// From the service: the engine is left to its keeper, with the conversation open.
    HandedOver,
    /// From the set-up command that an [`Opening`] asked for, in the place of an engine.
    SetUp(Activity),
    SetUpDone,
    Opened(Box<Opened>),
    /// All that happened while we were away has been reported.
    CaughtUp,
    /// `None` when the engine began it unasked.
    TurnStarted(Option<TurnId>),
    /// The prompt is in the engine's memory, and must never be sent again.
    Taken(TurnId),
    /// Comes before `Taken` or `Merged`, from a dialect that can look a prompt up.
    Receipt(Receipt),
    /// The engine's own id for the turn that is running, or for the prompt just sent, to fork before.
    EngineTurn(String),
    TurnEnded(Ending),
    Merged(TurnId),
    /// The prompt is certainly not in the engine's memory.
    Returned(TurnId),
    /// The same, because this engine was not launched with what the prompt needs.
    NeedsAnotherLaunch(TurnId),
    /// Whether the engine is in its plan mode, which outlasts the turn.
    Planning(bool),
    /// The engine was launched with a turn's own model.
    OtherModel,
    /// The prompt ends with no turn.
    Dropped(TurnId, TurnStatus, Message),
    /// Something happened in the conversation, or in the sub-agent named.
    Activity(Option<String>, Activity),
    AskWithdrawn(String),
    AgentStarted(String),
    AgentEnded(String),
    /// The conversation's running total, and its latest call if that belongs to this turn.
    Usage {
        total: Usage,
        latest: Option<Box<Use>>,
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
    /// Whether this is the last report that its lease gets.
    pub fn is_last(&self) -> bool {
        matches!(
            self,
            Self::SetUpDone
                | Self::HandedOver
                | Self::OpenFailed(_)
                | Self::Closed
                | Self::Gone { .. }
        )
    }
}

/// How far the engine's journal was when the reports that follow were given.
#[derive(Clone, Copy)]
pub struct Mark {
    pub step: u64,
    /// The number of the session's last order in it.
    pub orders: u64,
    /// The journal is about to drop these steps, so the session must save its state, and then say so.
    pub must_save: bool,
}

pub struct Opened {
    pub version: String,
    pub handle: String,
    pub resumed: bool,
    pub sandbox: String,
    pub approval_policy: String,
    pub posture_note: Option<String>,
    pub model: Option<String>,
    pub defaults: Option<ModelChoice>,
    /// The folder in which the conversation began, if the engine says.
    pub began_in: Option<String>,
}

#[derive(Serialize, Deserialize)]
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
    /// One more call to the model.
    Used(Box<Use>),
    /// The engine's own figure for all the calls of the turn, which replaces their sum.
    UsedInAll(Box<Use>),
    /// An event that needs no bookkeeping.
    Event(Payload),
    Progress,
}

#[derive(Clone, Default)]
pub struct Use {
    pub usage: Usage,
    /// Given by an engine that has no figure of its own for the cost.
    pub model: Option<String>,
    pub context_tokens: Option<u64>,
    pub context_window: Option<u64>,
}

impl Use {
    /// With the tokens by which a running total has risen, if it has. With no earlier total, they are its own.
    pub fn risen(self, before: Option<Usage>, total: Usage) -> Option<Self> {
        let rise = before.map_or(self.usage, |before| total.since(before));
        // When its context is full, codex gives the window's size as the total, and no other count.
        let usage = Usage::new(
            rise.input_tokens,
            rise.cached_input_tokens,
            rise.output_tokens,
            rise.reasoning_output_tokens,
        );
        (usage.total_tokens > 0).then_some(Self { usage, ..self })
    }
}

impl From<Usage> for Box<Use> {
    fn from(usage: Usage) -> Self {
        Self::new(Use { usage, ..Use::default() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
