//! The requests that we send.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::UserInput;
use crate::HostTool;
pub(crate) use crate::wire::jsonrpc::Call;

/// The params of one method.
pub trait Params: Serialize {
    /// The method that takes them.
    const METHOD: &'static str;
}

impl<P: Params> From<P> for Call {
    fn from(params: P) -> Self {
        Self::new(P::METHOD, &params)
    }
}

pub(crate) const INITIALIZED: &str = "initialized";

/// Notifications that we would only drop. Codex ignores names that it does not know.
const UNWANTED: &[&str] = &[
    "thread/started",
    "thread/readState/changed",
    "thread/settings/updated",
    "thread/goal/cleared",
    "remoteControl/status/changed",
    "item/reasoning/summaryPartAdded",
];

/// Params of `initialize`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InitializeParams {
    client_info: Value,
    capabilities: Value,
}

impl InitializeParams {
    /// Names the client, and asks for the experimental API, without which codex 0.147 rejects
    /// `excludeTurns`.
    pub fn new(client_name: &str, client_version: &str) -> Self {
        Self {
            client_info: json!({"name": client_name, "version": client_version}),
            capabilities: json!({"experimentalApi": true}),
        }
    }

    pub(crate) fn ours() -> Self {
        let mut params = Self::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
        params.capabilities["optOutNotificationMethods"] = json!(UNWANTED);
        params
    }
}

impl Params for InitializeParams {
    const METHOD: &'static str = "initialize";
}

/// What `thread/start` and `thread/resume` both take. Codex restores only part of it on resume, so
/// send all of it each time.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ThreadSettings {
    /// The working folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// The model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The sandbox. A writable one marks the project as trusted in the user's `config.toml`.
    pub sandbox: SandboxMode,
    /// When codex asks.
    pub approval_policy: AskForApproval,
    approvals_reviewer: ReviewedByUser,
    /// Instructions added to codex's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub developer_instructions: Option<String>,
    /// Configuration for this thread, under dotted keys.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub config: BTreeMap<String, Value>,
}

/// Keeps a user's `approvals_reviewer` setting from handing our asks to a model.
#[derive(Clone, Copy, Default)]
struct ReviewedByUser;

impl Serialize for ReviewedByUser {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("user")
    }
}

words! {
    /// Codex's sandboxes, from the narrowest to the widest.
    #[derive(Default, PartialOrd, Ord)]
    SandboxMode, "a sandbox" {
        /// Reads anywhere, writes nowhere.
        #[default]
        ReadOnly = "read-only",
        /// Writes in the workspace and the temporary folder.
        WorkspaceWrite = "workspace-write",
        /// No sandbox.
        DangerFullAccess = "danger-full-access",
    }
}

impl SandboxMode {
    /// The same sandbox in the shape that a turn takes.
    pub(super) fn policy(self) -> Value {
        match self {
            Self::ReadOnly => json!({"type": "readOnly", "networkAccess": false}),
            Self::WorkspaceWrite => {
                json!({"type": "workspaceWrite", "writableRoots": [], "networkAccess": false})
            }
            Self::DangerFullAccess => json!({"type": "dangerFullAccess"}),
        }
    }
}

words! {
    /// When codex asks before it acts.
    #[derive(Default)]
    AskForApproval, "an approval policy" {
        /// Never: what the sandbox blocks just fails.
        #[default]
        Never = "never",
        /// When the model asks to leave the sandbox.
        OnRequest = "on-request",
        /// Before each command that no rule allows.
        Untrusted = "untrusted",
    }
}

/// Params of `thread/start`.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadStartParams {
    #[serde(flatten)]
    settings: ThreadSettings,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    dynamic_tools: Vec<Value>,
}

impl ThreadStartParams {
    /// Starts a thread with these settings.
    pub fn new(settings: ThreadSettings) -> Self {
        Self { settings, dynamic_tools: Vec::new() }
    }

    /// Offers the model these tools of the client's.
    pub fn tools(mut self, tools: &[HostTool]) -> Self {
        self.dynamic_tools.extend(tools.iter().map(|tool| {
            json!({
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "inputSchema": tool.input_schema,
            })
        }));
        self
    }
}

impl Params for ThreadStartParams {
    const METHOD: &'static str = "thread/start";
}

/// Params of `thread/resume`.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadResumeParams {
    thread_id: String,
    exclude_turns: bool,
    #[serde(flatten)]
    settings: ThreadSettings,
}

impl ThreadResumeParams {
    /// Resumes a thread without having its history sent back.
    pub fn new(thread_id: impl Into<String>, settings: ThreadSettings) -> Self {
        Self { thread_id: thread_id.into(), exclude_turns: true, settings }
    }
}

impl Params for ThreadResumeParams {
    const METHOD: &'static str = "thread/resume";
}

/// Which turns a fork has.
pub(crate) enum ForkCut<'a> {
    Whole,
    Before(&'a str),
    Through(&'a str),
}

/// Params of `turn/start`. On a busy thread it steers the running turn instead of starting one.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TurnStartParams {
    thread_id: String,
    input: Vec<UserInput>,
    /// Comes back in the thread's history, so that a prompt in doubt can be looked up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_user_message_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) sandbox_policy: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) permissions: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) runtime_workspace_roots: Vec<String>,
    /// When codex asks, from this turn on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_policy: Option<AskForApproval>,
    /// The model, from this turn on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The reasoning effort, from this turn on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    collaboration_mode: Option<Value>,
    /// A JSON Schema for this turn's answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
}

impl TurnStartParams {
    /// Starts a turn with this message.
    pub fn new(thread_id: impl Into<String>, input: Vec<UserInput>) -> Self {
        Self {
            thread_id: thread_id.into(),
            input,
            client_user_message_id: None,
            sandbox_policy: None,
            permissions: None,
            runtime_workspace_roots: Vec::new(),
            approval_policy: None,
            model: None,
            effort: None,
            collaboration_mode: None,
            output_schema: None,
        }
    }

    /// Sets the sandbox from this turn on. Unlike a writable `thread/start`, this leaves the
    /// user's `config.toml` alone and starts none of the project's MCP servers.
    pub fn sandbox(mut self, mode: SandboxMode) -> Self {
        self.sandbox_policy = Some(mode.policy());
        self
    }

    /// With no instructions given, codex tells the model of the mode in its own words.
    pub(crate) fn set_plan_mode(&mut self, is_on: bool, model: &str, effort: Option<&str>) {
        let mode = if is_on { "plan" } else { "default" };
        let settings = json!({"model": model, "reasoning_effort": effort});
        self.collaboration_mode = Some(json!({"mode": mode, "settings": settings}));
    }

    /// Goes back to the model's own effort. `effort: null` would mean "no change".
    pub(crate) fn unset_effort(&mut self, model: &str) {
        let settings =
            json!({"model": model, "reasoning_effort": null, "developer_instructions": ""});
        self.collaboration_mode = Some(json!({"mode": "default", "settings": settings}));
    }
}

impl Params for TurnStartParams {
    const METHOD: &'static str = "turn/start";
}

/// Params of `turn/interrupt`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnInterruptParams {
    thread_id: String,
    turn_id: String,
}

impl TurnInterruptParams {
    /// Interrupts a turn. An empty `turn_id` means whichever is running or about to start.
    pub fn new(thread_id: impl Into<String>, turn_id: impl Into<String>) -> Self {
        Self { thread_id: thread_id.into(), turn_id: turn_id.into() }
    }
}

impl Params for TurnInterruptParams {
    const METHOD: &'static str = "turn/interrupt";
}

impl Call {
    fn on_thread(method: &str, thread: &str) -> Self {
        Self::new(method, &json!({"threadId": thread}))
    }

    pub fn read_account() -> Self {
        Self::new("account/read", &json!({}))
    }

    pub fn read_rate_limits() -> Self {
        Self::new("account/rateLimits/read", &Value::Null)
    }

    pub fn read_thread(thread: &str) -> Self {
        Self::on_thread("thread/read", thread)
    }

    pub fn list_mcp_servers(thread: &str) -> Self {
        Self::new(
            "mcpServerStatus/list",
            &json!({"threadId": thread, "detail": "toolsAndAuthOnly"}),
        )
    }

    pub fn read_config(cwd: &str) -> Self {
        Self::new("config/read", &json!({"cwd": cwd, "includeLayers": true}))
    }

    pub fn read_directory(path: &str) -> Self {
        Self::new("fs/readDirectory", &json!({"path": path}))
    }

    pub fn read_file(path: &str) -> Self {
        Self::new("fs/readFile", &json!({"path": path}))
    }

    pub fn list_models(cursor: Option<&str>) -> Self {
        Self::new("model/list", &json!({"cursor": cursor}))
    }

    /// The cheapest request that proves codex's main loop is turning.
    pub fn probe() -> Self {
        Self::new("thread/loaded/list", &json!({"limit": 1}))
    }

    #[cfg(feature = "doctor")]
    pub fn run_sandboxed(command: &[&str]) -> Self {
        let policy = SandboxMode::ReadOnly.policy();
        Self::new("command/exec", &json!({"command": command, "sandboxPolicy": policy}))
    }

    pub fn fork(thread: &str, cut: ForkCut, settings: ThreadSettings) -> Self {
        let mut params = json!(ThreadResumeParams::new(thread, settings));
        match cut {
            ForkCut::Whole => {}
            ForkCut::Before(turn) => params["beforeTurnId"] = turn.into(),
            ForkCut::Through(turn) => params["lastTurnId"] = turn.into(),
        }
        Self::new("thread/fork", &params)
    }

    /// Hears a loaded thread again without changing its settings.
    pub fn subscribe(thread: &str) -> Self {
        Self::new(ThreadResumeParams::METHOD, &json!({"threadId": thread, "excludeTurns": true}))
    }

    pub fn steer(thread: &str, turn: &str, client_id: &str, input: &[UserInput]) -> Self {
        let params = json!({
            "threadId": thread,
            "expectedTurnId": turn,
            "clientUserMessageId": client_id,
            "input": input,
        });
        Self::new("turn/steer", &params)
    }

    /// A page of history, newest first. The summary view would hide steering messages.
    pub fn list_turns(thread: &str, cursor: Option<&str>, limit: usize) -> Self {
        let params = json!({
            "threadId": thread,
            "cursor": cursor,
            "limit": limit,
            "sortDirection": "desc",
            "itemsView": "full",
        });
        Self::new("thread/turns/list", &params)
    }

    pub fn compact(thread: &str) -> Self {
        Self::on_thread("thread/compact/start", thread)
    }

    /// Adds text to what the model reads next. As a user's message it would pass for a prompt.
    pub fn tell(thread: &str, text: &str) -> Self {
        let item = json!({"type": "message", "role": "developer", "content": [{"type": "input_text", "text": text}]});
        Self::new("thread/inject_items", &json!({"threadId": thread, "items": [item]}))
    }

    pub fn end_commands(thread: &str) -> Self {
        Self::on_thread("thread/backgroundTerminals/clean", thread)
    }

    pub fn archive(thread: &str) -> Self {
        Self::on_thread("thread/archive", thread)
    }

    pub fn unarchive(thread: &str) -> Self {
        Self::on_thread("thread/unarchive", thread)
    }

    pub fn unsubscribe(thread: &str) -> Self {
        Self::on_thread("thread/unsubscribe", thread)
    }
}
