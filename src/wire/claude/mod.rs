//! The stream-json pipe of Claude Code, and the lines that we write to it.

pub mod account;
pub mod extensions;
mod frame;
pub mod history;
mod request;
mod settings;
mod tool;
pub mod usage;

use std::hash::{DefaultHasher, Hash, Hasher};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

pub use self::{
    frame::{ApiFailure, Block, ClaudeFrame, ClaudeResult},
    request::{ControlRequest, Verdict},
    settings::Settings,
    tool::{Reach, ToolUse},
    usage::{Counts, Totals},
};
use super::{jsonrpc::Call, literal, tree};
use crate::{TurnId, vocabulary::Part};

const SETTINGS: &str = "settings";
const HANDSHAKE: &str = "handshake";
/// The start of the id of a request with a ticket.
const TICKET: &str = "ticket-";

/// Asks for our hook before each tool. The instructions and the schema go here to stay out of argv.
pub fn initialize(instructions: Option<&str>, schema: Option<&Value>) -> String {
    /// It must wait for us while we are suspended or restarting. This is near the most that a timer of its takes.
    const HOOK_SECONDS: u64 = 2_000_000;
    let hook = json!({"hookCallbackIds": ["posture"], "timeout": HOOK_SECONDS});
    let mut request = json!({"subtype": "initialize", "hooks": {"PreToolUse": [hook]}});
    if let Some(instructions) = instructions {
        request["appendSystemPrompt"] = instructions.into();
    }
    if let Some(schema) = schema {
        request["jsonSchema"] = schema.clone();
    }
    control(HANDSHAKE, request)
}

pub fn read_settings() -> String {
    control(SETTINGS, json!({"subtype": "get_settings"}))
}

pub fn request(ticket: u64, call: &Call) -> String {
    let mut request = tree(call.params.get()).as_object().cloned().unwrap_or_default();
    request.insert("subtype".into(), call.method.as_str().into());
    control(&format!("{TICKET}{ticket}"), request.into())
}

pub fn interrupt(serial: u64) -> String {
    control(&serial.to_string(), json!({"subtype": "interrupt"}))
}

pub fn stop_task(serial: u64, task: &str) -> String {
    control(&serial.to_string(), json!({"subtype": "stop_task", "task_id": task}))
}

fn control(id: &str, request: Value) -> String {
    json!({"type": "control_request", "request_id": id, "request": request}).to_string()
}

/// The uuid under which a turn's prompt is sent and its result comes back.
pub fn uuid(turn: &TurnId) -> String {
    let half = |salt: u8| {
        let mut hasher = DefaultHasher::new();
        (salt, turn).hash(&mut hasher);
        u128::from(hasher.finish())
    };
    uuid::Builder::from_random_bytes((half(0) << 64 | half(1)).to_be_bytes())
        .into_uuid()
        .to_string()
}

pub fn compact(uuid: &str) -> String {
    json!({"type": "user", "uuid": uuid, "message": {"role": "user", "content": "/compact"}})
        .to_string()
}

pub fn prompt(uuid: &str, parts: Vec<Part>) -> String {
    let block = |part| match part {
        Part::Text { text } | Part::Skill { text, .. } | Part::Patch { text, .. } => {
            json!({"type": "text", "text": literal(text)})
        }
        Part::Dropped { name } => json!({"type": "text", "text": Part::dropped_note(&name)}),
        Part::Media { media_type, bytes, .. } => json!({
            "type": if media_type.starts_with("image/") { "image" } else { "document" },
            "source": {"type": "base64", "media_type": media_type, "data": BASE64_STANDARD.encode(bytes)},
        }),
    };
    json!({"type": "user", "uuid": uuid, "message": {"role": "user", "content": Value::from_iter(parts.into_iter().map(block))}}).to_string()
}
