//! What the service reports about sessions, engines and models.

use std::{collections::BTreeMap, path::PathBuf, time::SystemTime};

use serde::{Deserialize, Serialize};

use super::{
    Budget, Family, Posture, SessionId, TurnId, TurnStatus, WorktreeInfo,
    event::rfc3339,
    payload::{Message, Usage, Verdict, is_default},
};

/// A session as it stands in the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SessionInfo {
    /// Its id.
    pub id: SessionId,
    /// Its place among the store's sessions: a newer one has a higher number.
    pub number: u64,
    /// Its engine's family.
    pub engine: Family,
    /// The folder that it works in.
    pub cwd: PathBuf,
    /// Its posture.
    pub posture: Posture,
    /// The further folders that it may write in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub add_dirs: Vec<PathBuf>,
    /// Whether the network was opened to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: bool,
    /// Its codex profile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: Option<String>,
    /// Its own checkout, in which it then works.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: Option<WorktreeInfo>,
    /// The session that it was forked from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<SessionId>,
    /// The model, if one was chosen.
    pub model: Option<String>,
    /// The engine's own id for it, once it has one.
    pub handle: Option<String>,
    /// Whether it is a repair, which takes no prompts.
    pub is_repair: bool,
    /// The one that it was given, or else the start of its first prompt.
    pub title: String,
    /// The caller's own values.
    #[serde(default)]
    #[cfg_attr(feature = "server", schemars(!default))]
    pub meta: BTreeMap<String, String>,
    /// How the last of its turns to end did so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_turn: Option<LastTurn>,
    /// A repair's, once it has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdict: Option<Verdict>,
    /// The code of a finding to show with that verdict, such as `needs_changed_checks`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub caveat: Option<String>,
    /// What all its turns and sub-agents have used, the running ones included.
    #[serde(default)]
    #[cfg_attr(feature = "server", schemars(!default))]
    pub usage: Usage,
    /// The limits on all its turns together.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Budget,
    /// Where a search found it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hit: Option<Hit>,
    /// What it is doing.
    pub status: SessionStatus,
    /// Prompts that have not been sent yet.
    pub queued: u64,
    /// Why those wait: `budget_spent` until the budget is raised, and `quota_spent` or `logged_out` until
    /// [`proceed`](crate::Session::proceed).
    #[cfg_attr(feature = "server", schemars(with = "super::schema::Hold"))]
    pub held: Option<Message>,
    /// Asks that wait for an answer.
    pub open_asks: u64,
    /// The number of its newest event.
    pub last_seq: u64,
    /// When it was made.
    #[serde(with = "rfc3339")]
    #[cfg_attr(feature = "server", schemars(with = "super::schema::Timestamp"))]
    pub created: SystemTime,
    /// When it last changed.
    #[serde(with = "rfc3339")]
    #[cfg_attr(feature = "server", schemars(with = "super::schema::Timestamp"))]
    pub updated: SystemTime,
}

/// How a turn ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct LastTurn {
    /// The turn.
    pub id: TurnId,
    /// That of its result.
    pub status: TurnStatus,
    /// That of its result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

/// The newest place in a session that has all the words of a search.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Hit {
    /// `title`, `prompt`, `answer` or `command`.
    pub kind: String,
    /// The number of its event, unless it is the title.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
    /// The text around the first of the words, as one plain line.
    pub snippet: String,
}

words! {
    /// What a session is doing.
    #[cfg_attr(feature = "server", schemars(rename = "Status"))]
    SessionStatus, "a session status" {
        /// Nothing.
        Idle = "idle",
        /// Prompts wait, and no turn is running.
        Queued = "queued",
        /// A turn is in flight.
        Running = "running",
        /// An ask waits for an answer.
        Waiting = "waiting",
    }
}

/// What a family can do, and whether it is here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct EngineInfo {
    /// The family.
    pub engine: Family,
    /// Whether its program was found.
    pub installed: bool,
    /// The command that logs it in.
    pub login_command: Option<String>,
    /// The postures that it takes, from the narrowest.
    pub postures: Vec<PostureInfo>,
    /// The media types that it carries, besides text.
    pub media: Vec<String>,
    /// Those that it has of `steer`, `fork`, `rewind`, `compact`, `turn_options`, `host_tools`,
    /// `instructions`, `config`, `connect`, `models`, `add_dirs`, `network`, `profile`, `token_budget`,
    /// `usd_budget`, `plan`, `review`, `skills`, `mcp_servers`, `threads`, `account` and `login`.
    pub abilities: Vec<String>,
}

/// How a family keeps a posture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct PostureInfo {
    /// The posture.
    pub posture: Posture,
    /// Where the family differs from the posture's plain meaning.
    pub note: Option<String>,
    /// False if the posture covers only what the agent chooses to ask about.
    pub enforced: bool,
}

/// A model in an engine's catalogue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Model {
    /// The name to choose it by.
    pub id: String,
    /// The name to show.
    pub name: String,
    /// What it is good for.
    pub description: String,
    /// Whether the engine uses it when none is chosen.
    pub is_default: bool,
    /// The reasoning efforts that it takes.
    pub efforts: Vec<String>,
    /// The effort that it uses when none is chosen.
    pub default_effort: Option<String>,
}
