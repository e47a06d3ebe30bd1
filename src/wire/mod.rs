//! The shapes that engines speak. Only this module knows their field names.

pub(crate) mod acp;
pub(crate) mod claude;
pub mod codex;
pub(crate) mod diff;
pub(crate) mod failure;
pub(crate) mod gemini;
pub(crate) mod jsonrpc;
pub(crate) mod login;
pub(crate) mod opencode;
#[cfg(feature = "repair")]
pub(crate) mod opencode_run;
pub(crate) mod review;
pub(crate) mod salvage;
pub(crate) mod shell;

use std::path::{Component, Path, PathBuf};

use serde_json::{Map, Value};

use crate::{Choice, Payload, payload::Text};

/// One line from an engine that runs a single prompt and exits.
#[cfg(feature = "repair")]
pub(crate) enum Printed {
    Speech { id: String, is_thought: bool, text: String },
    Tool(crate::payload::ToolCall, Option<crate::payload::ToolResult>),
    Event(Payload),
    Usage(crate::payload::Usage),
    Failed(crate::payload::Message),
    Other,
}

/// JSON in which a missing or malformed part reads as `null`.
fn tree(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

/// A settings file as people save it: with comments, closing commas or a byte-order mark.
pub(crate) fn jsonc<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default())
        .map_err(|error| error.to_string())
}

/// Unix time. What is absurdly far reads as 1970.
fn time(since_1970: std::time::Duration) -> std::time::SystemTime {
    std::time::UNIX_EPOCH.checked_add(since_1970).unwrap_or(std::time::UNIX_EPOCH)
}

/// A whole message or thought from an engine's history.
fn past_speech(id: String, text: String, is_thought: bool) -> Option<Payload> {
    let text = Some(Text { id, text, partial: false, replaces: None, phase: None });
    text.filter(|said| !said.text.is_empty()).map(if is_thought {
        Payload::Thought
    } else {
        Payload::Text
    })
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// The texts in a list of content parts.
fn texts(parts: &Value) -> impl Iterator<Item = &str> {
    list(parts).filter_map(|part| part["text"].as_str())
}

fn choice(option: &Value) -> Choice {
    Choice { label: text(&option["label"]), description: text(&option["description"]) }
}

/// Takes out each `..` by its spelling alone, with no regard to links.
pub(crate) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
    }
    plain
}

/// Claude Code and ACP agents take a leading slash for one of their own commands, and the model
/// never sees the message. An invisible word joiner keeps it text.
fn literal(text: String) -> String {
    if text.trim_start().starts_with('/') { format!("\u{2060}{text}") } else { text }
}

/// The value at `path`, with tables made on the way.
fn descend<'a, 'b>(root: &'a mut Value, path: impl Iterator<Item = &'b str>) -> &'a mut Value {
    path.fold(root, |table, name| {
        if !table.is_object() {
            *table = Value::Object(Map::new());
        }
        &mut table[name]
    })
}
