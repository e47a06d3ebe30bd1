//! What each kind of event holds.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use super::account::RateLimits;
pub use super::repair::{Finding, RepairResult, RepairStage, Stage, Verdict};
pub use super::review::{Review, ReviewFinding};
pub use super::usage::{Usage, UsageUpdate};
pub use super::work::{Diff, FileDiff, FileOutcomes, FileStatus, Rewound};
use super::{Ask, AskId, Decision, Error, Family, Posture, ReviewTarget, Rule, TurnId};

macro_rules! payloads {
    ($($(#[$meta:meta])* $variant:ident($body:ty) = $kind:literal,)*) => {
        /// The typed content of an [`Event`](crate::Event).
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        #[non_exhaustive]
        pub enum Payload {
            $($(#[$meta])* $variant($body),)*
            /// A kind or value from a later version. The event still serializes whole.
            Unknown,
        }

        impl Payload {
            pub(crate) const KINDS: &[&str] = &[$($kind),*];

            pub(crate) fn kind(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $kind,)*
                    Self::Unknown => "unknown",
                }
            }

            pub(crate) fn decode(kind: &str, json: &str) -> Self {
                match kind {
                    $($kind => serde_json::from_str(json).map_or(Self::Unknown, Self::$variant),)*
                    _ => Self::Unknown,
                }
            }

            /// The name of each variant, its kind, and the schema of its payload.
            #[cfg(feature = "server")]
            pub(super) fn schemas(
                generator: &mut schemars::SchemaGenerator,
            ) -> Vec<(&'static str, &'static str, schemars::Schema)> {
                vec![$((stringify!($variant), $kind, generator.subschema_for::<$body>()),)*]
            }
        }
    };
}

payloads! {
    /// The session gained or released its engine.
    Lifecycle(Lifecycle) = "lifecycle",
    /// A prompt was accepted.
    Input(Input) = "input",
    /// The engine began a turn.
    TurnStart(TurnStart) = "turn_start",
    /// More of a message.
    TextDelta(Delta) = "text_delta",
    /// A whole message. It replaces its deltas.
    Text(Text) = "text",
    /// A summary of the model's reasoning.
    Thought(Text) = "thought",
    /// A tool began.
    ToolCall(ToolCall) = "tool_call",
    /// More of a command's output.
    ToolDelta(Delta) = "tool_delta",
    /// A tool ended. It replaces its deltas.
    ToolResult(ToolResult) = "tool_result",
    /// The agent's plan changed.
    Plan(Plan) = "plan",
    /// All that the turn has changed so far.
    Diff(Diff) = "diff",
    /// An ask was parked.
    ApprovalRequest(Box<Ask>) = "approval_request",
    /// An ask was settled.
    ApprovalResolved(Resolution) = "approval_resolved",
    /// A request from the engine was refused without asking anyone.
    RequestRefused(Refusal) = "request_refused",
    /// The tokens that this turn used.
    Usage(Usage) = "usage",
    /// Something worth knowing that is not a failure.
    Notice(Message) = "notice",
    /// A failure.
    Error(Message) = "error",
    /// The one ending of a turn.
    TurnResult(TurnResult) = "turn_result",
    /// A repair began its next stage.
    RepairStage(RepairStage) = "repair_stage",
    /// A repair's verdict.
    RepairResult(RepairResult) = "repair_result",
    /// Turns were taken back, or that was undone.
    Rewound(Box<Rewound>) = "rewound",
    /// What the turn has used so far.
    UsageUpdate(Box<UsageUpdate>) = "usage_update",
    /// What the agent proposes to do, in a turn that was to plan. The turn's answer has it too.
    ProposedPlan(ProposedPlan) = "proposed_plan",
    /// What a review found. The turn's answer has the same for people.
    Review(Review) = "review",
    /// The use of the account's limits has changed.
    RateLimits(RateLimits) = "rate_limits",
}

/// The payload of `lifecycle`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(tag = "phase", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Lifecycle {
    /// The engine has the conversation open.
    Started(Box<Started>),
    /// The engine no longer has it.
    #[non_exhaustive]
    Stopped {
        /// False after a crash or a lost connection.
        expected: bool,
        /// `stop`, `idle`, `release`, `shutdown`, `unresponsive`, `engine_lost` or `crash`.
        reason: String,
    },
}

/// How a session was opened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "server", schemars(inline))]
#[non_exhaustive]
pub struct Started {
    /// The engine's family.
    pub engine: Family,
    /// The engine's version.
    pub version: String,
    /// The engine's own id for the conversation.
    pub handle: String,
    /// Whether the engine restored earlier memory.
    pub resumed: bool,
    /// `stdio`, `ws`, `wss` or `unix`.
    pub transport: String,
    /// The posture asked for.
    pub posture: Posture,
    /// The engine's name for the sandbox that turns run in.
    pub sandbox: String,
    /// The engine's name for when it asks.
    pub approval_policy: String,
    /// What reaches past the posture, if anything does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub posture_note: Option<String>,
    /// The model in use, if the engine says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

/// The payload of `input`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Input {
    /// The prompt's text.
    pub text: String,
    /// The attachments that go with it.
    pub attachments: Vec<AttachmentInfo>,
    /// The key that makes a retry harmless.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The skills that it invokes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skills: Vec<String>,
    /// What it asks a review of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub review: Option<ReviewTarget>,
    /// Whether the engine had it before the conversation was adopted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: bool,
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("attachments", &self.attachments).finish_non_exhaustive()
    }
}

/// An attachment, without its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct AttachmentInfo {
    /// Its file name.
    pub name: String,
    /// Its type, found from its content.
    pub media_type: String,
    /// Its size in bytes.
    pub size: u64,
}

/// The payload of `turn_start`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TurnStart {
    /// What began the turn.
    pub origin: Origin,
}

words! {
    /// What began a turn.
    Origin, "an origin" {
        /// One of our prompts.
        Prompt = "prompt",
        /// The engine, by itself or to compact its memory.
        Engine = "engine",
    }
}

/// The payload of `text_delta` and `tool_delta`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Delta {
    /// The message or tool call that it extends.
    pub id: String,
    /// Where `text` begins in the whole, in UTF-8 bytes.
    pub offset: u64,
    /// Only what is new.
    pub text: String,
    /// Bytes of a flood left out just before `text`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: u64,
    /// The part of the turn that a message is, if the engine says so as it begins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
}

/// The payload of `text` and `thought`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Text {
    /// The id that its deltas had.
    pub id: String,
    /// The whole text.
    pub text: String,
    /// Whether it was cut short.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
    /// The id of the try that this one supersedes after a retry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
    /// The part of the turn that a message is, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
}

words! {
    /// The part of a turn that a message is.
    Phase, "a phase" {
        /// A remark on the work in progress.
        Commentary = "commentary",
        /// The answer, or a piece of it.
        Answer = "answer",
    }
}

/// The payload of `tool_call`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ToolCall {
    /// The id that its deltas and result have.
    pub id: String,
    /// `command`, `file_change`, `mcp`, `web_search`, `host_tool`, `agent`, `compaction`, or the
    /// engine's own name for anything else.
    pub tool: String,
    /// One line to show.
    pub title: String,
    /// The arguments, which depend on `tool`.
    pub input: Value,
}

impl ToolCall {
    pub(crate) fn paths(&self) -> Vec<String> {
        let paths = self.input["paths"].as_array().into_iter().flatten();
        paths.filter_map(Value::as_str).map(String::from).collect()
    }
}

/// The payload of `tool_result`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ToolResult {
    /// The id of the `tool_call`.
    pub id: String,
    /// How it ended.
    pub status: ToolStatus,
    /// Its output; past the limit, the head and the tail.
    pub output: String,
    /// A command's exit code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
}

words! {
    /// How a tool ended.
    ToolStatus, "a tool status" {
        /// It succeeded.
        Completed = "completed",
        /// It ran and failed.
        Failed = "failed",
        /// It was not allowed to run.
        Declined = "declined",
        /// Its turn or its engine ended first.
        Interrupted = "interrupted",
        /// The engine gave a status that we do not know.
        Unknown = "unknown",
    }
}

/// The payload of `plan`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Plan {
    /// The whole plan, in order.
    pub steps: Vec<Step>,
}

/// The payload of `proposed_plan`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ProposedPlan {
    /// In Markdown.
    pub text: String,
}

/// One step of a [`Plan`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Step {
    /// What to do.
    pub step: String,
    /// How far it is.
    pub status: StepStatus,
}

words! {
    /// How far a [`Step`] is.
    StepStatus, "a step status" {
        /// Not begun.
        Pending = "pending",
        /// Being worked on.
        InProgress = "in_progress",
        /// Done.
        Completed = "completed",
    }
}

/// The payload of `approval_resolved`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Resolution {
    /// The ask.
    pub id: AskId,
    /// Who or what settled it.
    pub by: ResolvedBy,
    /// The decision; `cancel` when it closed unanswered.
    pub decision: Decision,
    /// The answers to its questions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub answers: BTreeMap<String, Vec<String>>,
    /// The rule that settled it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<Box<Rule>>,
    /// What the model was told with a decline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Whether it was declined because nobody answered in time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timed_out: bool,
}

impl Resolution {
    pub(crate) fn new(id: AskId, by: ResolvedBy, decision: Decision) -> Self {
        Self {
            id,
            by,
            decision,
            answers: BTreeMap::new(),
            rule: None,
            message: None,
            timed_out: false,
        }
    }
}

impl fmt::Debug for Resolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolution")
            .field("id", &self.id)
            .field("by", &self.by)
            .field("decision", &self.decision)
            .finish_non_exhaustive()
    }
}

words! {
    /// Who or what settled an ask.
    ResolvedBy, "a resolver" {
        /// Someone answered it.
        User = "user",
        /// A rule, the timeout for asks, or the prompt's [`ApprovalPolicy`](crate::ApprovalPolicy).
        Policy = "policy",
        /// The engine withdrew it, or another of its clients answered.
        Engine = "engine",
        /// Its turn ended.
        TurnEnd = "turn_end",
        /// The engine or the owning process died.
        Crash = "crash",
    }
}

/// The payload of `request_refused`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Refusal {
    /// The engine's name for the request.
    pub method: String,
    /// Why it was refused.
    pub reason: String,
}

/// The payload of `notice` and `error`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "server",
    schemars(rename = "Cause", description = "A code to match on, and a message for people.")
)]
#[non_exhaustive]
pub struct Message {
    /// A stable word to match on, such as `retrying`.
    pub code: String,
    /// The same for people.
    pub message: String,
}

impl Message {
    pub(crate) const BUDGET_SPENT: &str = "budget_spent";
    pub(crate) const QUOTA_SPENT: &str = "quota_spent";
    pub(crate) const RATE_LIMITED: &str = "rate_limited";
    pub(crate) const CONTEXT_FULL: &str = "context_full";
    pub(crate) const MODEL_FAILED: &str = "model_failed";
    pub(crate) const SWEEP_FAILED: &str = "sweep_failed";
    pub(crate) const UNAUTHORIZED: &str = "unauthorized";

    pub(crate) fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}

impl From<Error> for Message {
    fn from(error: Error) -> Self {
        Self::new(error.kind().as_str(), error.to_string())
    }
}

/// The payload of `turn_result`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TurnResult {
    /// How the turn ended.
    pub status: TurnStatus,
    /// The agent's whole answer, without its commentary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// What went wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// A stable word for what went wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// The turn that a steering prompt joined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub into: Option<TurnId>,
    /// When the quota or rate limit that ended the turn resets, in RFC 3339.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "server", schemars(with = "Option<super::schema::Timestamp>"))]
    pub resets_at: Option<String>,
}

impl TurnResult {
    pub(crate) fn new(status: TurnStatus, cause: Option<Message>) -> Self {
        let (code, error) = cause.map(|cause| (cause.code, cause.message)).unzip();
        Self { status, text: None, error, code, into: None, resets_at: None }
    }
}

words! {
    /// How a turn ended.
    TurnStatus, "a turn status" {
        /// The agent finished.
        Completed = "completed",
        /// The model or the engine failed.
        Failed = "failed",
        /// It was interrupted after it was sent.
        Interrupted = "interrupted",
        /// It was never sent.
        Cancelled = "cancelled",
        /// It was steered into another turn.
        Merged = "merged",
        /// A crash hid the outcome.
        Lost = "lost",
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
