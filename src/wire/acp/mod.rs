//! The Agent Client Protocol, version 1, from the client's side.

mod edit;
pub mod error;
mod tool;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::tool::{Permission, Tool, Workspace};
use super::{gemini, jsonrpc::Call, list, literal, text, tree};
use crate::{
    TurnStatus, Usd,
    payload::{Message, Plan, Step, Usage},
    vocabulary::Part,
};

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

pub fn fork(cwd: &str, handle: &str) -> Call {
    Call::new("session/fork", &json!({"sessionId": handle, "cwd": cwd, "mcpServers": []}))
}

pub fn choose(session: &str, option: &str, value: &str) -> Call {
    Call::new(
        "session/set_config_option",
        &json!({"sessionId": session, "configId": option, "value": value}),
    )
}

/// The model in the reply that opened a session.
pub fn model(opened: &str) -> Option<String> {
    let opened = tree(opened);
    let option = super::list(&opened["configOptions"]).find(|option| option["id"] == "model");
    option
        .map_or(&opened["models"]["currentModelId"], |option| &option["currentValue"])
        .as_str()
        .map(String::from)
}

/// The call that chooses a model, by the way that the reply which opened the session offers.
pub fn choose_model(session: &str, opened: &str, model: &str) -> Call {
    let opened = tree(opened);
    if opened["models"].is_object() && opened["configOptions"].is_null() {
        Call::new("session/set_model", &json!({"sessionId": session, "modelId": model}))
    } else {
        choose(session, "model", model)
    }
}

pub fn prompt(maker: Maker, session: &str, parts: Vec<Part>) -> Call {
    let block = |part| match part {
        Part::Text { text } if maker == Maker::Gemini => {
            json!({"type": "text", "text": gemini::literal(literal(text))})
        }
        Part::Text { text } | Part::Skill { text, .. } | Part::Patch { text, .. } => {
            json!({"type": "text", "text": literal(text)})
        }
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
#[derive(Default, Serialize, Deserialize)]
pub struct AgentInfo {
    pub maker: Maker,
    pub version: String,
    pub can_load: bool,
    abilities: Value,
}

/// The agents whose departures from the protocol we know, under whatever name a user adds them.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Maker {
    OpenCode,
    Gemini,
    #[default]
    Other,
}

impl AgentInfo {
    pub fn read(result: &str) -> Self {
        let result = tree(result);
        Self {
            maker: match result["agentInfo"]["name"].as_str() {
                Some("OpenCode") => Maker::OpenCode,
                Some("gemini-cli") => Maker::Gemini,
                _ => Maker::Other,
            },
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
pub fn outcome(maker: Maker, result: &str) -> (TurnStatus, Option<Message>, Usage) {
    let result = tree(result);
    let count = |name| result["usage"][name].as_u64().unwrap_or(0);
    let (cached, thought) = (count("cachedReadTokens"), count("thoughtTokens"));
    let apart = match maker {
        Maker::Gemini => 0,
        _ => cached.saturating_add(count("cachedWriteTokens")),
    };
    let input = count("inputTokens").saturating_add(apart);
    let usage = Usage::new(input, cached, count("outputTokens").saturating_add(thought), thought);
    match result["stopReason"].as_str().unwrap_or("no reason") {
        "end_turn" => (TurnStatus::Completed, None, usage),
        "cancelled" => (TurnStatus::Interrupted, None, usage),
        // Gemini CLI says this only of a request that it will not send.
        "max_tokens" if maker == Maker::Gemini => {
            let message = "the prompt does not fit in what is left of the model's context window";
            (TurnStatus::Failed, Some(Message::new(Message::CONTEXT_FULL, message)), usage)
        }
        reason => (
            TurnStatus::Failed,
            Some(Message::new(Message::MODEL_FAILED, format!("the agent stopped early: {reason}"))),
            usage,
        ),
    }
}

/// The model that Gemini CLI used for a prompt, if it used only one.
pub fn model_used(result: &str) -> Option<String> {
    match tree(result)["_meta"]["quota"]["model_usage"].as_array()?.as_slice() {
        [only] => only["model"].as_str().map(String::from),
        _ => None,
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Context {
    pub tokens: Option<u64>,
    pub window: Option<u64>,
    /// Of the whole session so far.
    pub cost: Option<Usd>,
}

pub enum Update {
    Chunk {
        is_thought: bool,
        message: String,
        text: String,
    },
    Tool(Tool),
    Plan(Plan),
    /// The model has finished a response, and the agent says how full its context is.
    Counted(Context),
    /// A request to the model is going to be made again.
    Retry(gemini::Retry),
    Other,
}

impl Update {
    /// The session that it is for, and the update.
    pub fn parse(maker: Maker, params: &str) -> serde_json::Result<(String, Self)> {
        let params: Value = serde_json::from_str(params)?;
        let update = &params["update"];
        let step = |entry: &Value| Step {
            step: text(&entry["content"]),
            status: text(&entry["status"]).parse().unwrap_or(crate::payload::StepStatus::Pending),
        };
        let parsed = match update["sessionUpdate"].as_str().unwrap_or_default() {
            // It follows the retry's own announcement.
            "agent_thought_chunk" if update["_meta"]["retry"] == true => Self::Other,
            "agent_thought_chunk"
                if maker == Maker::Gemini
                    && let Some(retry) =
                        gemini::Retry::parse(&text(&update["content"]["text"])) =>
            {
                Self::Retry(retry)
            }
            // It gives a thought with no subject an empty heading.
            "agent_thought_chunk"
                if maker == Maker::Gemini
                    && let Some(thought) =
                        text(&update["content"]["text"]).strip_prefix("****\n") =>
            {
                Self::Chunk { is_thought: true, message: String::new(), text: thought.into() }
            }
            "usage_update" => Self::Counted(Context {
                tokens: update["used"].as_u64(),
                window: update["size"].as_u64().filter(|size| *size > 0),
                cost: update["cost"]["amount"]
                    .as_f64()
                    .filter(|_| update["cost"]["currency"] == "USD")
                    .map(Usd::from),
            }),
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
