//! The tool calls in codex's own file for a thread. They stand in for the log of a remote server.
//!
//! The file has each direct command, and each script, but not the commands inside a script.

use std::{collections::HashMap, path::Path};

use serde_json::{Value, json};

use super::{params::Call, tool_log::Logged};
use crate::{
    payload::{ToolCall, ToolResult},
    wire::{text, texts, tree},
};

/// Has the server pick out one turn's lines: the whole file could be too long for a frame. `file` is that
/// of `thread` or of its parent, in `sessions/YEAR/MONTH/DAY`.
pub fn search(file: &str, thread: &str, turn: &str, most_bytes: usize) -> Call {
    let sessions = file.rsplitn(5, '/').last().unwrap_or(file);
    let name = format!("--include=*{thread}.jsonl");
    let params = json!({
        "command": ["grep", "-rhF", name, "-e", turn, "--", sessions],
        "cwd": sessions,
        "sandboxPolicy": {"type": "readOnly"},
        "outputBytesCap": most_bytes,
    });
    Call::new("command/exec", &params)
}

pub struct TurnCalls {
    pub calls: Vec<(ToolCall, ToolResult)>,
    /// Why there may be more.
    pub gap: Option<String>,
}

/// Reads the reply to [`search`].
pub fn read(result: &str, cwd: &Path) -> TurnCalls {
    let reply = tree(result);
    let lines = text(&reply["stdout"]);
    let gap = match reply["exitCode"].as_i64() {
        Some(0) if lines.ends_with('\n') => None,
        Some(0) => Some("the turn is too long for the limit `frame_bytes`".into()),
        Some(1) => Some("its file for the thread was not found".into()),
        _ => Some(format!("`grep` failed there: {:.200}", text(&reply["stderr"]).trim())),
    };
    let (mut begun, mut calls) = (HashMap::new(), Vec::new());
    for line in lines.lines() {
        let item = tree(line)["payload"].clone();
        let Some(id) = item["call_id"].as_str().map(String::from) else { continue };
        if item["output"].is_null() {
            begun.insert(id, item);
        } else if let Some(call) = begun.remove(&id) {
            let logged =
                |key| Logged { arguments: text(&call[key]), output: joined(&item["output"]) };
            match call["name"].as_str() {
                Some("exec_command") => {
                    let logged = logged("arguments");
                    calls.extend(logged.is_over().then(|| logged.command(&id, cwd)));
                }
                Some("exec") => calls.push(logged("input").script(&id)),
                _ => {}
            }
        }
    }
    TurnCalls { calls, gap }
}

/// An output is a text or a list of parts.
fn joined(output: &Value) -> String {
    output.as_str().into_iter().chain(texts(output)).collect()
}
