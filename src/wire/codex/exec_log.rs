//! The same records as [`tool_log`](super::tool_log), from `codex exec`, which logs only plain text.

use std::{collections::VecDeque, path::Path};

use serde_json::{Value, json};

use super::tool_log::{LogRecord, News, is_routine};
use crate::payload::{ToolCall, ToolResult};

const TARGET: &str = "codex_otel.log_only: event.name=";
/// A call's result runs over several lines, up to this field.
const AFTER_OUTPUT: &str = " mcp_server=";
const LONGEST_RECORD: usize = 1 << 20;
const KEPT: usize = 32;

#[derive(Default)]
pub struct ExecLog {
    unfinished: String,
    /// The newest calls that the sandbox stopped. Codex prints no event for those.
    denied: VecDeque<String>,
    other_lines: VecDeque<String>,
}

impl ExecLog {
    /// Takes in a line of stderr. Gives a call that only the log has, if the line ends its record.
    pub fn read(&mut self, line: &str, cwd: &Path) -> Option<(ToolCall, ToolResult)> {
        if self.unfinished.is_empty() && !line.contains(TARGET) {
            if !is_routine(line) {
                keep(&mut self.other_lines, format!("{line:.600}"));
            }
            return None;
        }
        self.unfinished.extend([line, "\n"]);
        let is_result = self.unfinished.contains("\"codex.tool_result\"");
        if is_result && !line.contains(AFTER_OUTPUT) && self.unfinished.len() < LONGEST_RECORD {
            return None;
        }
        let LogRecord { call, news, .. } =
            LogRecord::of(&fields(&std::mem::take(&mut self.unfinished)))?;
        match news {
            News::Denied => keep(&mut self.denied, call),
            News::Command(logged) if self.denied.contains(&call) || logged.is_rejected() => {
                return Some(logged.command(&call, cwd));
            }
            News::Command(_) => {}
            News::FailedScript(logged) => return Some(logged.script(&call)),
        }
        None
    }

    /// The end of stderr, without the records.
    pub fn rest(self) -> String {
        Vec::from(self.other_lines).join("\n")
    }
}

fn keep(newest: &mut VecDeque<String>, one: String) {
    newest.push_back(one);
    newest.drain(..newest.len().saturating_sub(KEPT));
}

fn fields(record: &str) -> Value {
    let after = |name: &str| record.split_once(&format!(" {name}=")).map_or("", |(_, rest)| rest);
    let word = |name| after(name).split(' ').next().unwrap_or_default().trim_matches('"');
    // Nothing is quoted, so the output is told by the words that codex begins it with.
    let starts =
        ["Chunk ID: ", "Script ", "exec_command failed"].map(|start| format!(" output={start}"));
    let rest = after("arguments");
    let (arguments, output) = rest
        .split_at(starts.iter().filter_map(|start| rest.find(start)).min().unwrap_or(rest.len()));
    // Up to codex 0.147, two more fields lie between them.
    let between =
        arguments.rsplit_once(" duration_ms=").filter(|(_, fields)| fields.contains(" success="));
    let (arguments, output) = (
        between.map_or(arguments, |(arguments, _)| arguments),
        output.trim_start_matches(" output="),
    );
    json!({
        "event.name": word("event.name"),
        "tool_name": word("tool_name"),
        "call_id": word("call_id"),
        "outcome": word("outcome"),
        "arguments": arguments,
        "output": output.rsplit_once(AFTER_OUTPUT).map_or(output, |(output, _)| output),
    })
}
