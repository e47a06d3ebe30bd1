//! `opencode run`: its command line and permissions, and the events that it prints as JSON.

use serde_json::{Value, json};

use super::{
    Printed,
    diff::{self, FileText},
    failure, list,
    opencode::{Ceiling, rules::Action},
    text,
};
use crate::{
    SessionSpec,
    payload::{ToolCall, ToolResult, ToolStatus, Usage},
};

/// The title saves one request to the model.
pub fn arguments(auto_approve: bool) -> Vec<String> {
    let fixed = ["run", "--format", "json", "--title", "repair"];
    fixed.into_iter().chain(auto_approve.then_some("--auto")).map(String::from).collect()
}

/// Nothing is `ask`: with nobody to answer, that would end the run.
pub fn ceiling(spec: &SessionSpec, auto_approve: bool) -> Ceiling {
    let mut ceiling = Ceiling::of(spec).unattended();
    for protected in ["*.git", "*.git/*", "*.opencode/*", "*opencode.json*"] {
        ceiling.rules.add("edit", protected, Action::Deny);
    }
    if auto_approve {
        ceiling.rules.add("bash", "*", Action::Allow);
    }
    ceiling
}

pub fn parse(line: &str) -> serde_json::Result<Printed> {
    let event: Value = serde_json::from_str(line)?;
    let (part, error) = (&event["part"], &event["error"]);
    let count = |pointer| part["tokens"].pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
    Ok(match event["type"].as_str().unwrap_or_default() {
        kind @ ("text" | "reasoning") => Printed::Speech {
            id: text(&part["id"]),
            is_thought: kind == "reasoning",
            text: text(&part["text"]),
        },
        "tool_use" => tool(part),
        "step_finish" => {
            let (cached, reasoning) = (count("/cache/read"), count("/reasoning"));
            let input =
                count("/input").saturating_add(cached).saturating_add(count("/cache/write"));
            Printed::Usage(Usage::new(
                input,
                cached,
                count("/output").saturating_add(reasoning),
                reasoning,
            ))
        }
        "error" => {
            let said = error["data"]["message"].as_str().or(error["name"].as_str());
            Printed::Failed(failure::classify(
                error["data"]["statusCode"].as_u64(),
                said.unwrap_or_default(),
            ))
        }
        _ => Printed::Other,
    })
}

/// Only finished calls are printed.
fn tool(part: &Value) -> Printed {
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
    Printed::Tool(ToolCall { id, tool: tool.into(), title, input }, Some(result))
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
