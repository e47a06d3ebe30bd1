//! OpenCode's sessions and their messages, as its own commands print them.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    EngineThread, Family, Payload, TurnStatus,
    payload::{ToolCall, ToolResult, ToolStatus},
    vocabulary::PastTurn,
    wire::{
        diff::{self, FileText},
        list, past_speech, text, time, tree,
    },
};

/// `session list` has only the sessions of the project that it runs in.
pub const LIST_ARGUMENTS: [&str; 5] = [
    "db",
    "--pure",
    "--format",
    "json",
    "SELECT id, title, directory, time_updated, (SELECT substr(data ->> 'text', 1, 500) FROM part \
     WHERE session_id = session.id AND data ->> 'type' = 'text' ORDER BY time_created LIMIT 1) AS prompt \
     FROM session WHERE parent_id IS NULL AND time_archived IS NULL ORDER BY time_updated DESC",
];

pub fn threads(engine: &Family, printed: &str) -> Vec<EngineThread> {
    let thread = |row: &Value| {
        let updated = time(Duration::from_millis(row["time_updated"].as_u64().unwrap_or(0)));
        let title = row["title"].as_str().filter(|title| !title.starts_with("New session - "));
        let names = [title.unwrap_or_default(), row["prompt"].as_str()?];
        Some(EngineThread::new(
            engine.clone(),
            text(&row["id"]),
            names,
            text(&row["directory"]).into(),
            updated,
        ))
    };
    list(&tree(printed)).filter_map(thread).collect()
}

/// Reads what `export` prints.
pub fn past_turns(printed: &str) -> Vec<PastTurn> {
    let mut turns = Vec::new();
    for message in list(&tree(printed)["messages"]) {
        let (about, parts) = (&message["info"], list(&message["parts"]));
        if about["role"] == "user" {
            let typed = parts
                .filter(|part| part["synthetic"] != true)
                .filter_map(|part| part["text"].as_str());
            turns.extend(
                Some(Vec::from_iter(typed).join("\n\n"))
                    .filter(|typed| !typed.is_empty())
                    .map(PastTurn::new),
            );
        } else if let Some(turn) = turns.last_mut().filter(|_| about["summary"] != true) {
            turn.status = match about["error"]["name"].as_str() {
                None => TurnStatus::Completed,
                Some("MessageAbortedError") => TurnStatus::Interrupted,
                Some(_) => TurnStatus::Failed,
            };
            turn.events.extend(parts.flat_map(events));
        }
    }
    turns
}

fn events(part: &Value) -> Vec<Payload> {
    match part["type"].as_str() {
        Some(kind @ ("text" | "reasoning")) => {
            Vec::from_iter(past_speech(text(&part["id"]), text(&part["text"]), kind == "reasoning"))
        }
        Some("tool") => {
            let (call, result) = tool(part);
            vec![Payload::ToolCall(call), Payload::ToolResult(result)]
        }
        _ => Vec::new(),
    }
}

/// Reads a call that has finished.
pub fn tool(part: &Value) -> (ToolCall, ToolResult) {
    let (id, state) = (text(&part["callID"]), &part["state"]);
    let (input, path) = (&state["input"], text(&state["input"]["filePath"]));
    let (tool, title, input) = match part["tool"].as_str().unwrap_or_default() {
        "bash" => (
            "command",
            text(&input["command"]),
            json!({"command": input["command"], "cwd": input["workdir"]}),
        ),
        "edit" | "write" | "apply_patch" => {
            let files = list(&state["metadata"]["files"])
                .flat_map(|file| [&file["filePath"], &file["movePath"]]);
            let paths = Vec::from_iter(files.chain([&input["filePath"]]).filter_map(Value::as_str));
            (
                "file_change",
                format!("Edit {}", paths.join(", ")),
                json!({"paths": paths, "diff": edit(&path, state)}),
            )
        }
        name => (name, format!("{name} {path}").trim_end().into(), input.clone()),
    };
    let exit_code = state["metadata"]["exit"].as_i64();
    let has_succeeded = state["status"] == "completed"
        && part["tool"] != "invalid"
        && exit_code.is_none_or(|code| code == 0);
    let result = ToolResult {
        id: id.clone(),
        status: if has_succeeded { ToolStatus::Completed } else { ToolStatus::Failed },
        output: text(state.get("output").unwrap_or(&state["error"])),
        exit_code,
    };
    (ToolCall { id, tool: tool.into(), title, input }, result)
}

/// By the time that an edit is printed, what the file held is gone, so only OpenCode's diff is left.
fn edit(path: &str, state: &Value) -> Option<String> {
    let Some(content) = state["input"]["content"].as_str() else {
        return state["metadata"]["diff"].as_str().map(String::from);
    };
    let before =
        if state["metadata"]["exists"] == false { FileText::Absent } else { FileText::Unknown };
    Some(diff::file(path, &before, &FileText::Text(content.into())))
}
