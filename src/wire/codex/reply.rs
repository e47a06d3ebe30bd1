//! What we read from the replies to our requests.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{SandboxMode, notification::TurnFields};
use crate::{
    Model,
    wire::{jsonrpc::RpcError, list, tree},
};

fn text(value: &Value) -> Option<String> {
    value.as_str().map(String::from)
}

/// Codex's version, which the handshake gives only as `CLIENT/VERSION (...)`.
pub fn version(result: &str) -> String {
    let result = tree(result);
    let version = result["userAgent"].as_str().and_then(|agent| agent.split(['/', ' ']).nth(1));
    version.unwrap_or("unknown").into()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoginState {
    NotNeeded,
    Missing,
    With(String),
}

pub fn login(result: &str) -> LoginState {
    let result = tree(result);
    match (&result["account"], result["requiresOpenaiAuth"].as_bool()) {
        (Value::Null, Some(true)) => LoginState::Missing,
        (Value::Null, _) => LoginState::NotNeeded,
        (account, _) => LoginState::With(text(&account["type"]).unwrap_or_default()),
    }
}

pub fn rule_files(folder: &str, result: &str) -> Vec<String> {
    let result = tree(result);
    let names = list(&result["entries"]).filter_map(|entry| entry["fileName"].as_str());
    names.filter(|name| name.ends_with(".rules")).map(|name| format!("{folder}/{name}")).collect()
}

pub fn mcp_servers(result: &str) -> Vec<String> {
    list(&tree(result)["data"]).filter_map(|server| text(&server["name"])).collect()
}

/// The folder in the reply to `thread/read`.
pub fn thread_folder(result: &str) -> Option<String> {
    text(&tree(result)["thread"]["cwd"])
}

/// Reads the reply to `thread/unsubscribe`.
pub fn was_not_loaded(result: &str) -> bool {
    tree(result)["status"] == "notLoaded"
}

/// The reply to `thread/start`, `thread/resume` and `thread/fork`.
#[derive(Serialize, Deserialize)]
pub struct OpenThread {
    pub id: String,
    pub is_active: bool,
    /// Where codex keeps it.
    pub file: Option<String>,
    pub model: String,
    pub effort: Option<String>,
    /// A sandbox that we do not know counts as the widest.
    pub sandbox: SandboxMode,
    /// Whether it is read-only, with no network and no way to ask for more.
    pub is_sealed: bool,
}

pub fn open_thread(result: &str) -> Option<OpenThread> {
    let result = tree(result);
    Some(OpenThread {
        id: text(&result["thread"]["id"])?,
        is_active: result["thread"]["status"]["type"] == "active",
        file: text(&result["thread"]["path"]),
        model: text(&result["model"]).unwrap_or_default(),
        effort: text(&result["reasoningEffort"]),
        is_sealed: result["sandbox"] == SandboxMode::ReadOnly.policy()
            && result["approvalPolicy"] == "never",
        sandbox: match result["sandbox"]["type"].as_str() {
            Some("readOnly") => SandboxMode::ReadOnly,
            Some("workspaceWrite") => SandboxMode::WorkspaceWrite,
            _ => SandboxMode::DangerFullAccess,
        },
    })
}

pub fn started_turn(result: &str) -> String {
    text(&tree(result)["turn"]["id"]).unwrap_or_default()
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryPage {
    #[serde(rename = "data")]
    pub turns: Vec<TurnFields>,
    pub next_cursor: Option<String>,
}

/// One page of the catalogue, and the cursor of the next.
pub fn models(result: &str) -> (Vec<Model>, Option<String>) {
    let result = tree(result);
    let model = |model: &Value| {
        let efforts = list(&model["supportedReasoningEfforts"]);
        Some(Model {
            id: text(&model["model"])?,
            name: text(&model["displayName"]).unwrap_or_default(),
            description: text(&model["description"]).unwrap_or_default(),
            is_default: model["isDefault"] == true,
            efforts: efforts.filter_map(|effort| text(&effort["reasoningEffort"])).collect(),
            default_effort: text(&model["defaultReasoningEffort"]),
        })
    };
    (list(&result["data"]).filter_map(model).collect(), text(&result["nextCursor"]))
}

/// What a failed `command/exec` printed.
#[cfg(feature = "doctor")]
pub fn command_failure(result: &str) -> Option<String> {
    let result = tree(result);
    (result["exitCode"] != 0).then(|| text(&result["stderr"]).unwrap_or_default())
}

/// Nearly every error has the code -32600, so only the text tells these apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    NoHistory,
    Archived,
    HeldElsewhere,
    /// A fork names a turn that the thread does not have.
    NoSuchTurn,
    Other,
}

impl Rejection {
    pub fn of(error: &RpcError) -> Self {
        let says = |words| error.message.contains(words);
        // Codex says this of a file in which it was killed before it had written one whole line.
        let is_unwritten = says("rollout at ") && says(" is empty");
        if says("no rollout found") || says("not materialized yet") || is_unwritten {
            Self::NoHistory
        } else if says("is archived") {
            Self::Archived
        } else if says("active writer") || says("is closing") {
            Self::HeldElsewhere
        } else if says("beforeTurnId") || says("turn not found") {
            Self::NoSuchTurn
        } else {
            Self::Other
        }
    }
}
