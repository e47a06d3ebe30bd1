//! What the API answers with. Some of these go from a host to a hub of another release, so a key that
//! is added needs a default.
//!
//! The doc comments here become the descriptions in `openapi.json`.

use std::{borrow::Cow, collections::BTreeMap, marker::PhantomData, ops::Deref, path::PathBuf};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Ask, EngineInfo, EngineThread, Error, ErrorKind, Event, LoginLink, McpServer, Model, Posture,
    Profile, RepairSettings, Result, Rule, SessionId, SessionInfo, SessionStatus, Skill, Turn,
    TurnId, TurnResult,
    payload::{Message, RepairResult},
};

#[derive(Serialize, JsonSchema)]
pub struct Health {
    pub status: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct Done {}

#[derive(Serialize, JsonSchema)]
pub struct Failure {
    pub error: Message,
}

#[derive(Serialize, JsonSchema)]
pub struct Hosts {
    pub hosts: Vec<HostDetail>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Host")]
pub struct HostDetail {
    pub name: String,
    pub online: bool,
    pub allow: Vec<PathBuf>,
    pub max_posture: Posture,
    pub attachment_bytes: usize,
    pub engines: Vec<Verbatim<EngineDetail>>,
    #[serde(flatten)]
    pub in_hub: Option<HostInHub>,
}

#[derive(Serialize, JsonSchema)]
pub struct HostInHub {
    /// From a hub: whether it takes no new session.
    pub draining: bool,
    /// From a hub: what a new session can ask for.
    pub labels: BTreeMap<String, String>,
    /// From a hub: how many sessions may be at work before it is given no new one.
    pub capacity: usize,
    /// From a hub: its sessions that are not idle.
    pub working: usize,
    /// From a hub: all its sessions.
    pub sessions: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct Engines {
    pub engines: Vec<Verbatim<EngineDetail>>,
}

/// An engine, with only the postures that the server allows.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Engine")]
pub struct EngineDetail {
    #[serde(flatten)]
    pub info: EngineInfo,
    /// The command that installs it.
    pub install_command: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Models {
    pub models: Vec<Model>,
}

#[derive(Serialize, JsonSchema)]
pub struct Threads {
    pub threads: Vec<EngineThread>,
}

#[derive(Serialize, JsonSchema)]
pub struct Skills {
    pub skills: Vec<Skill>,
}

#[derive(Serialize, JsonSchema)]
pub struct Files {
    /// The best first.
    pub files: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct McpServers {
    pub servers: Vec<McpServer>,
}

#[derive(Serialize, JsonSchema)]
pub struct LoginDetail {
    #[schemars(extend("enum" = ["waiting", "succeeded", "failed"]))]
    pub status: &'static str,
    /// While it waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<LoginLink>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Sessions {
    pub sessions: Vec<Summary>,
    /// Give it as `after` for the next page.
    pub next: Option<String>,
    /// From a hub: the hosts that a search could not ask, because they are away or too old.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsearched: Vec<String>,
}

/// A session in a list.
#[derive(Serialize, JsonSchema)]
pub struct Summary {
    #[serde(flatten)]
    pub info: SessionInfo,
    pub host: String,
    /// If false, the rest is as the host last showed it.
    pub host_online: bool,
}

/// A session with its open asks and its queue.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Session")]
pub struct SessionDetail {
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(flatten)]
    pub pending: Pending,
    /// The turns that wait for the host to come back.
    pub undelivered: Vec<TurnId>,
}

#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pending {
    pub asks: Vec<Verbatim<Ask>>,
    pub queue: Vec<Accepted>,
    /// With those that `accept_for_session` has added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Verbatim<Rule>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Approvals {
    pub approvals: Vec<Approval>,
    /// Give it as `after` for the next page.
    pub next: Option<String>,
}

/// An open ask, and where it is.
#[derive(Serialize, JsonSchema)]
pub struct Approval {
    #[serde(flatten)]
    pub ask: Verbatim<Ask>,
    pub session: SessionId,
    pub host: String,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    pub turn: TurnId,
    /// The turn's events follow this number.
    pub after: u64,
    /// True if the prompt waits for its host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undelivered: bool,
}

impl From<Turn> for Accepted {
    fn from(turn: Turn) -> Self {
        Self { turn: turn.id().clone(), after: turn.cursor(), undelivered: false }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct TurnDetail {
    pub turn: TurnId,
    /// The turn's events follow this number.
    pub after: u64,
    /// `null` until it has ended.
    pub result: Option<TurnResult>,
    /// The text of its prompt, while that waits in a hub for the host to come back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undelivered_text: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Turns {
    pub turns: Vec<TurnId>,
}

#[derive(Serialize, JsonSchema)]
pub struct Events {
    /// Only an empty page means the end.
    pub events: Vec<Event>,
}

/// The reply to [`Act::Attend`](super::backend::Act::Attend).
#[derive(Serialize, Deserialize)]
pub struct Attendance {
    /// How soon the follower must attend again to keep a repair running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub again_ms: Option<u64>,
}

/// A repository's repair settings, and the ways to build the folder.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Repository")]
pub struct RepositoryDetail {
    #[serde(flatten)]
    pub settings: RepairSettings,
    pub profiles: Vec<Profile>,
}

#[derive(Serialize, JsonSchema)]
pub struct StartedRepair {
    pub id: SessionId,
    pub session: SessionId,
    pub turn: TurnId,
    /// The secret that cancelling needs.
    pub owner: String,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Repair")]
pub struct RepairDetail {
    pub id: SessionId,
    pub session: SessionId,
    pub status: SessionStatus,
    /// `null` until it has ended.
    pub result: Option<RepairResult>,
    pub undone: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Restored {
    /// Each file that is as it was before, those that were removed included.
    pub restored: Vec<String>,
    /// Those that were not there before. There is a copy of each.
    pub removed: Vec<String>,
    /// Those that were left as they are.
    pub kept: Vec<String>,
}

/// A `T` that is kept as JSON, so that a hub passes on the keys and words of a later host.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Verbatim<T>(Value, #[serde(skip)] PhantomData<T>);

impl<T: Serialize> Verbatim<T> {
    pub fn new(value: &T) -> Result<Self> {
        Ok(Self(to_value(value)?, PhantomData))
    }
}

impl<T> Deref for Verbatim<T> {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl<T> Clone for Verbatim<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T> PartialEq for Verbatim<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T: JsonSchema> JsonSchema for Verbatim<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn schema_id() -> Cow<'static, str> {
        T::schema_id()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

/// It fails for a path that is not UTF-8.
pub fn to_value(reply: impl Serialize) -> Result<Value> {
    serde_json::to_value(reply).map_err(|error| {
        Error::new(ErrorKind::Unsupported, format!("the reply cannot be written as JSON: {error}"))
    })
}
