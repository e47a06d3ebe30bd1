//! Turns a session's events into the updates that an editor shows.

use std::{collections::HashMap, path::PathBuf};

use serde_json::{Value, json};
use turnwire::{
    Ask, Event, Payload, TurnResult, TurnStatus,
    payload::{Lifecycle, Step, ToolCall, ToolResult, ToolStatus},
};

use super::diffs;
use crate::{render::script, work};

/// Each update has all of a running command's output again, so only its end is kept.
const LIVE_OUTPUT_BYTES: usize = 8 << 10;

pub struct Updates {
    folder: PathBuf,
    /// Bytes sent of each message.
    messages: HashMap<String, usize>,
    /// The output so far of each open call, and the diffs that it has.
    calls: HashMap<String, (String, Vec<Value>)>,
    posture_note: Option<String>,
}

impl Updates {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, messages: HashMap::new(), calls: HashMap::new(), posture_note: None }
    }

    /// `is_editors` if the editor has sent the event's prompt, and waits for its reply.
    pub fn of(&mut self, event: &Event, is_editors: bool) -> Option<Value> {
        let is_own = event.agent().is_none();
        let note = |text: &str| {
            chunk("agent_thought_chunk", &event.seq().to_string(), &format!("{text}\n\n"))
        };
        Some(match event.payload() {
            Payload::Input(input) if !is_editors => {
                let attached =
                    input.attachments.iter().map(|file| format!("\n\n(attached: {})", file.name));
                chunk(
                    "user_message_chunk",
                    &event.seq().to_string(),
                    &(input.text.clone() + &String::from_iter(attached)),
                )
            }
            // After a gap, the whole message has the rest.
            Payload::TextDelta(delta)
                if is_own
                    && self.messages.get(&delta.id).map_or(0, |sent| *sent as u64)
                        == delta.offset =>
            {
                *self.messages.entry(delta.id.clone()).or_default() += delta.text.len();
                chunk("agent_message_chunk", &delta.id, &delta.text)
            }
            Payload::Text(text) if is_own => {
                let rest = text
                    .text
                    .get(self.messages.remove(&text.id).unwrap_or(0)..)
                    .filter(|rest| !rest.is_empty())?;
                chunk("agent_message_chunk", &text.id, rest)
            }
            Payload::Thought(thought) if is_own => {
                chunk("agent_thought_chunk", &thought.id, &thought.text)
            }
            Payload::ToolCall(call) => self.call(call),
            Payload::ToolDelta(delta) => {
                let (output, _) = self.calls.get_mut(&delta.id)?;
                *output += &delta.text;
                output.drain(
                    ..output.floor_char_boundary(output.len().saturating_sub(LIVE_OUTPUT_BYTES)),
                );
                json!({"sessionUpdate": "tool_call_update", "toolCallId": delta.id, "content": [fenced(output)]})
            }
            Payload::ToolResult(result) => self.result(result),
            Payload::Plan(plan) if is_own => {
                let entry = |step: &Step| json!({"content": step.step, "status": step.status, "priority": "medium"});
                json!({"sessionUpdate": "plan", "entries": Vec::from_iter(plan.steps.iter().map(entry))})
            }
            Payload::UsageUpdate(used) if is_own => {
                json!({"sessionUpdate": "usage_update", "used": used.context_tokens?, "size": used.context_window?})
            }
            Payload::Lifecycle(Lifecycle::Started(started))
                if started.posture_note != self.posture_note =>
            {
                self.posture_note.clone_from(&started.posture_note);
                note(started.posture_note.as_ref()?)
            }
            Payload::Notice(notice) => note(&notice.message),
            Payload::Rewound(rewound) => note(&work::headline(rewound)),
            Payload::TurnResult(result) if !is_editors => chunk(
                "agent_message_chunk",
                &event.seq().to_string(),
                &format!("\n\n({})\n\n", ending(result)?),
            ),
            _ => return None,
        })
    }

    fn call(&mut self, ToolCall { id, tool, title, input, .. }: &ToolCall) -> Value {
        let diffs = diffs::content(input["diff"].as_str().unwrap_or_default(), &self.folder);
        self.calls.insert(id.clone(), (String::new(), diffs.clone()));
        let paths = input["paths"]
            .as_array()
            .into_iter()
            .flatten()
            .chain(input.get("file_path"))
            .filter_map(Value::as_str);
        let locations = Vec::from_iter(
            paths.map(|path| json!({"path": self.folder.join(path).to_string_lossy()})),
        );
        let title = if tool == "command" { script(title) } else { title.clone() };
        json!({
            "sessionUpdate": "tool_call", "toolCallId": id, "title": title, "kind": kind(tool), "status": "in_progress",
            "content": diffs, "locations": locations, "rawInput": input,
        })
    }

    fn result(&mut self, ToolResult { id, status, output, exit_code, .. }: &ToolResult) -> Value {
        let (_, mut content) = self.calls.remove(id).unwrap_or_default();
        let has_succeeded = *status == ToolStatus::Completed;
        if !output.is_empty() && (content.is_empty() || !has_succeeded) {
            content.push(fenced(output));
        }
        json!({
            "sessionUpdate": "tool_call_update", "toolCallId": id, "status": if has_succeeded { "completed" } else { "failed" },
            "content": content, "rawOutput": {"status": status, "exit_code": exit_code},
        })
    }

    /// What an ask's card shows: all that is being agreed to.
    pub fn card(&self, ask: &Ask) -> Value {
        let command = ask.script.as_ref().or(ask.command.as_ref());
        let mut content = diffs::content(ask.diff.as_deref().unwrap_or_default(), &self.folder);
        let details = [
            command.cloned(),
            ask.input.as_ref().map(Value::to_string),
            ask.url.clone(),
            ask.reason.clone(),
        ];
        let place =
            ask.cwd.as_ref().filter(|cwd| self.folder != **cwd).map(|cwd| format!("in {cwd}"));
        content.extend(
            details
                .iter()
                .chain([&place])
                .flatten()
                .map(|detail| fenced(&crate::terminal::visible(detail))),
        );
        let unnamed = Vec::from_iter(
            ask.paths.iter().filter(|path| !ask.title.contains(*path)).map(String::as_str),
        );
        let title = match command {
            Some(command) => command.clone(),
            None if unnamed.is_empty() => ask.title.clone(),
            None => format!("{}: {}", ask.title, unnamed.join(", ")),
        };
        let title = crate::terminal::visible(&title);
        json!({"toolCallId": card_id(ask), "title": title, "kind": kind(ask.kind.as_str()), "status": "pending", "content": content})
    }

    pub fn is_open(&self, call: &str) -> bool {
        self.calls.contains_key(call)
    }
}

pub fn card_id(ask: &Ask) -> &str {
    ask.tool_call.as_deref().unwrap_or(ask.id().as_str())
}

/// `None` for a turn that ended well.
pub fn ending(result: &TurnResult) -> Option<String> {
    let why = result.error.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    (!matches!(result.status, TurnStatus::Completed | TurnStatus::Merged))
        .then(|| format!("turn {}{why}", result.status))
}

pub fn chunk(kind: &str, id: &str, text: &str) -> Value {
    json!({"sessionUpdate": kind, "messageId": id, "content": {"type": "text", "text": text}})
}

/// Editors read Markdown, and this is to stay text.
pub fn fenced(text: &str) -> Value {
    let plain = anstream::adapter::strip_str(text.trim_end()).to_string();
    let fence = "`".repeat(plain.split(|c| c != '`').map(str::len).fold(2, usize::max) + 1);
    json!({"type": "content", "content": {"type": "text", "text": format!("{fence}\n{plain}\n{fence}")}})
}

fn kind(tool: &str) -> &'static str {
    match tool.to_lowercase().as_str() {
        "command" => "execute",
        "file_change" => "edit",
        "read" | "image_view" => "read",
        "grep" | "glob" | "search" => "search",
        "web_search" | "webfetch" | "fetch" => "fetch",
        "compaction" | "agent" | "think" => "think",
        _ => "other",
    }
}
