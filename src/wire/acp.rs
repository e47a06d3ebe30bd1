//! The Agent Client Protocol, version 1, from the client's side.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{
    diff,
    jsonrpc::{self, Call},
    list, literal, text, tree,
};
use crate::{
    Ask, Decision, TurnStatus,
    payload::{Message, Plan, Step, ToolCall, ToolResult, ToolStatus, Usage},
    vocabulary::Part,
};

pub const AUTH_REQUIRED: i64 = -32000;
pub const UPDATE: &str = "session/update";
pub const PERMISSION: &str = "session/request_permission";

pub fn initialize() -> Call {
    let client = json!({"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")});
    Call::new(
        "initialize",
        &json!({"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client}),
    )
}

pub fn open(cwd: &str, handle: Option<&str>) -> Call {
    match handle {
        Some(handle) => {
            Call::new("session/load", &json!({"sessionId": handle, "cwd": cwd, "mcpServers": []}))
        }
        None => Call::new("session/new", &json!({"cwd": cwd, "mcpServers": []})),
    }
}

pub fn choose(session: &str, option: &str, value: &str) -> Call {
    Call::new(
        "session/set_config_option",
        &json!({"sessionId": session, "configId": option, "value": value}),
    )
}

pub fn prompt(session: &str, parts: Vec<Part>) -> Call {
    let block = |part| match part {
        Part::Text { text } => json!({"type": "text", "text": literal(text)}),
        Part::Dropped { name } => json!({"type": "text", "text": Part::dropped_note(&name)}),
        Part::Media { media_type, bytes, .. } => {
            let kind = if media_type.starts_with("audio/") { "audio" } else { "image" };
            json!({"type": kind, "mimeType": media_type, "data": BASE64_STANDARD.encode(bytes)})
        }
    };
    Call::new(
        "session/prompt",
        &json!({"sessionId": session, "prompt": Value::from_iter(parts.into_iter().map(block))}),
    )
}

pub fn cancel(session: &str) -> String {
    json!({"method": "session/cancel", "params": {"sessionId": session}}).to_string()
}

/// What an agent says of itself in the handshake.
#[derive(Default)]
pub struct Agent {
    pub version: String,
    pub can_load: bool,
    abilities: Value,
}

impl Agent {
    pub fn read(result: &str) -> Self {
        let result = tree(result);
        Self {
            version: result["agentInfo"]["version"].as_str().unwrap_or("unknown").into(),
            can_load: result["agentCapabilities"]["loadSession"] == true,
            abilities: result["agentCapabilities"]["promptCapabilities"].clone(),
        }
    }

    pub fn carries(&self, media_type: &str) -> bool {
        media_type.split('/').next().is_some_and(|kind| self.abilities[kind] == true)
    }
}

pub fn session_id(result: &str) -> Option<String> {
    tree(result)["sessionId"].as_str().map(String::from)
}

/// How the reply to `session/prompt` says that the turn ended.
pub fn outcome(result: &str) -> (TurnStatus, Option<Message>, Usage) {
    let result = tree(result);
    let count = |name| result["usage"][name].as_u64().unwrap_or(0);
    let (cached, thought) = (count("cachedReadTokens"), count("thoughtTokens"));
    let input =
        count("inputTokens").saturating_add(cached).saturating_add(count("cachedWriteTokens"));
    let usage = Usage::new(input, cached, count("outputTokens").saturating_add(thought), thought);
    match result["stopReason"].as_str().unwrap_or("no reason") {
        "end_turn" => (TurnStatus::Completed, None, usage),
        "cancelled" => (TurnStatus::Interrupted, None, usage),
        reason => (
            TurnStatus::Failed,
            Some(Message::new("model_failed", format!("the agent stopped early: {reason}"))),
            usage,
        ),
    }
}

pub enum Update {
    Chunk { is_thought: bool, message: String, text: String },
    Tool(Tool),
    Plan(Plan),
    Other,
}

impl Update {
    /// The session that it is for, and the update.
    pub fn parse(params: &str) -> serde_json::Result<(String, Self)> {
        let params: Value = serde_json::from_str(params)?;
        let update = &params["update"];
        let step = |entry: &Value| Step {
            step: text(&entry["content"]),
            status: text(&entry["status"]).parse().unwrap_or(crate::payload::StepStatus::Pending),
        };
        let parsed = match update["sessionUpdate"].as_str().unwrap_or_default() {
            kind @ ("agent_message_chunk" | "agent_thought_chunk") => Self::Chunk {
                is_thought: kind == "agent_thought_chunk",
                message: text(&update["messageId"]),
                text: text(&update["content"]["text"]),
            },
            "tool_call" | "tool_call_update" => Self::Tool(Tool(update.clone())),
            "plan" => Self::Plan(Plan { steps: list(&update["entries"]).map(step).collect() }),
            _ => Self::Other,
        };
        Ok((text(&params["sessionId"]), parsed))
    }
}

/// A tool call, or the fields of it that have changed.
#[derive(Clone, Default)]
pub struct Tool(Value);

impl Tool {
    pub fn id(&self) -> String {
        text(&self.0["toolCallId"])
    }

    pub fn absorb(&mut self, Self(change): Self) {
        let mut fields = self.0.as_object().cloned().unwrap_or_default();
        fields.extend(
            change.as_object().cloned().into_iter().flatten().filter(|(_, value)| !value.is_null()),
        );
        self.0 = fields.into();
    }

    /// While it is pending, its input may be incomplete.
    pub fn is_pending(&self) -> bool {
        self.0["status"].is_null() || self.0["status"] == "pending"
    }

    pub fn call(&self) -> ToolCall {
        let (tool, input, title) = (&self.0, &self.0["rawInput"], text(&self.0["title"]));
        let (name, title, input) = match tool["kind"].as_str().unwrap_or("other") {
            "execute" => {
                let command = input["command"].as_str().map_or(title, String::from);
                ("command", command.clone(), json!({"command": command, "cwd": input["cwd"]}))
            }
            "edit" | "delete" | "move" => {
                let paths: Vec<_> =
                    list(&tool["locations"]).map(|location| text(&location["path"])).collect();
                (
                    "file_change",
                    format!("Edit {}", paths.join(", ")),
                    json!({"paths": paths, "diff": self.diff(&paths)}),
                )
            }
            kind => match input["filePath"].as_str().filter(|_| title == kind) {
                Some(path) => (kind, format!("{title} {path}"), input.clone()),
                None => (kind, title, input.clone()),
            },
        };
        ToolCall { id: self.id(), tool: name.into(), title, input }
    }

    /// Every file that an edit would touch, the targets of moves included, as OpenCode names them.
    pub fn edited_paths(&self) -> Vec<&str> {
        let input = &self.0["rawInput"];
        match input["files"].as_array() {
            _ if self.0["kind"] != "edit" => Vec::new(),
            Some(files) => files
                .iter()
                .flat_map(|file| [&file["filePath"], &file["movePath"]])
                .filter_map(Value::as_str)
                .collect(),
            None => Vec::from_iter(input["filepath"].as_str()),
        }
    }

    /// The protocol's own form, or else what OpenCode puts in the input.
    fn diff(&self, paths: &[String]) -> String {
        let input = &self.0["rawInput"];
        let changes = list(&self.0["content"]).filter(|part| part["type"] == "diff");
        let described: String = changes
            .map(|change| {
                diff::replacement(
                    &text(&change["path"]),
                    &text(&change["oldText"]),
                    &text(&change["newText"]),
                )
            })
            .collect();
        match (input["diff"].as_str(), input.get("content").or(input.get("newString")), paths) {
            (Some(diff), ..) => diff.into(),
            (_, Some(new), [path]) if described.is_empty() => {
                diff::replacement(path, &text(&input["oldString"]), &text(new))
            }
            _ => described,
        }
    }

    /// All of its output so far.
    pub fn output(&self) -> String {
        list(&self.0["content"]).filter_map(|part| part["content"]["text"].as_str()).collect()
    }

    /// Its result, once it has ended.
    pub fn result(&self) -> Option<ToolResult> {
        let exit_code = self.0["rawOutput"]["metadata"]["exit"].as_i64();
        let status = match self.0["status"].as_str()? {
            "completed" if exit_code.is_none_or(|code| code == 0) => ToolStatus::Completed,
            "completed" | "failed" => ToolStatus::Failed,
            _ => return None,
        };
        Some(ToolResult { id: self.id(), status, output: self.output(), exit_code })
    }
}

/// A `session/request_permission`.
pub struct Permission {
    id: jsonrpc::Id,
    pub tool: Tool,
    options: Value,
}

impl Permission {
    pub fn parse(id: jsonrpc::Id, params: &str) -> Self {
        let params = tree(params);
        Self { id, tool: Tool(params["toolCall"].clone()), options: params["options"].clone() }
    }

    /// The `always` options are never offered: an agent may save them as rules.
    pub fn ask(&self, call: &ToolCall) -> Ask {
        let all = [Decision::Accept, Decision::Decline, Decision::Cancel];
        Ask::for_call(call, &all[usize::from(self.option("allow_once").is_none())..])
    }

    /// Option ids differ from agent to agent, so an option is chosen by its kind.
    fn option(&self, kind: &str) -> Option<&Value> {
        list(&self.options).find(|option| option["kind"] == kind).map(|option| &option["optionId"])
    }

    pub fn answer(&self, decision: Decision) -> String {
        let chosen = match decision {
            Decision::Accept | Decision::AcceptForSession => self.option("allow_once"),
            Decision::Decline => self.option("reject_once"),
            Decision::Cancel => None,
        };
        let outcome = chosen.map_or(
            json!({"outcome": "cancelled"}),
            |id| json!({"outcome": "selected", "optionId": id}),
        );
        jsonrpc::reply(&self.id, &json!({"outcome": outcome}))
    }
}
