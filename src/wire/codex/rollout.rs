//! Reads codex's own file for a thread, for the one thing that its history does not show.
//!
//! Codex writes a user's message into the model's memory first and into the turn's items second.
//! Killed in between, it remembers a message that `thread/turns/list` does not have.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::wire::{texts, tree};

/// How the messages begin that codex writes in the user's name. One that we do not know counts as the
/// user's, so that a prompt ends as `lost` and is not doubled.
const CODEXS_OWN: [&str; 2] = ["<turn_aborted>", "<environment_context>"];

/// The newest of `turns` that ends in such a message. `turns` are ids, newest first, and `result` is
/// the reply to `fs/readFile`.
pub fn unlisted_message(result: &str, turns: &[&str]) -> Result<Option<usize>, &'static str> {
    let reply = tree(result);
    let file = reply["dataBase64"].as_str().and_then(|data| BASE64_STANDARD.decode(data).ok());
    let file = file.ok_or("its file for the thread was unreadable")?;

    // Going backwards: whether the turn being read ends in a message, once that is known.
    let mut ending = None;
    for line in file.rsplit(|byte| *byte == b'\n') {
        let line: Value = serde_json::from_slice(line).unwrap_or_default();
        let payload = &line["payload"];
        let place = turns.iter().position(|turn| payload["turn_id"] == *turn);
        let is_codexs_own = texts(&payload["content"])
            .any(|text| CODEXS_OWN.iter().any(|tag| text.starts_with(tag)));
        match (line["type"].as_str(), payload["type"].as_str(), place, ending) {
            (_, Some("task_started"), Some(place), Some(true)) => return Ok(Some(place)),
            (_, Some("task_started"), Some(place), _) if place + 1 == turns.len() => {
                return Ok(None);
            }
            (_, Some("task_started"), ..) => ending = None,
            _ if ending.is_some() || is_codexs_own => {}
            // The prompt comes after this line, which a turn that was aborted early lacks.
            (Some("turn_context"), ..) => ending = Some(false),
            (Some("response_item"), ..) => ending = Some(payload["role"] == "user"),
            (_, Some("user_message" | "item_completed"), ..) => ending = Some(false),
            _ => {}
        }
    }
    Err("its file for the thread is in a format that we do not know")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Whether a turn that has these lines after its start ends in an unlisted message.
    fn unlisted(lines: &[&str]) -> bool {
        let line = |name: &&str| match *name {
            "turn_context" => json!({"type": name, "payload": {"turn_id": "t"}}),
            "task_started" | "user_message" | "item_completed" => {
                json!({"type": "event_msg", "payload": {"type": name, "turn_id": "t"}})
            }
            text => {
                let message = json!({"role": "user", "content": [{"text": text}]});
                json!({"type": "response_item", "payload": message})
            }
        };
        let file = ["task_started"].iter().chain(lines).map(|name| format!("{}\n", line(name)));
        let reply = json!({"dataBase64": BASE64_STANDARD.encode(String::from_iter(file))});
        unlisted_message(&reply.to_string(), &["t"]).unwrap().is_some()
    }

    #[test]
    fn a_prompt_is_told_from_what_codex_adds_wherever_the_turn_was_cut() {
        for (lines, expected) in [
            (&[][..], false),
            (&["<environment_context>"], false),
            (&["<environment_context>", "<turn_aborted>"], false),
            (&["# AGENTS.md instructions", "turn_context", "<turn_aborted>"], false),
            (&["<environment_context>", "turn_context", "prompt"], true),
            (&["turn_context", "prompt", "item_completed"], false),
            (&["prompt"], true),
            (&["prompt", "<turn_aborted>"], true),
            (&["<environment_context>", "prompt", "<turn_aborted>"], true),
            (&["prompt", "user_message", "<turn_aborted>"], false),
        ] {
            assert_eq!(unlisted(lines), expected, "{lines:?}");
        }
    }
}
