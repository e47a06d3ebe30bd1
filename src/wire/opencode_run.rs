//! `opencode run`: its command line and permissions, and the events that it prints as JSON.

use serde_json::Value;

use super::{
    Printed, failure,
    opencode::{Ceiling, history, rules::Action},
    text,
};
use crate::{SessionSpec, payload::Usage};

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
        // Only finished calls are printed.
        "tool_use" => {
            let (call, result) = history::tool(part);
            Printed::Tool(call, Some(result))
        }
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
