//! Reads codex's own file for a thread, for the one thing that its history does not show.
//!
//! Codex writes a user's message into the model's memory first and into the turn's items second.
//! Killed in between, it remembers a message that `thread/turns/list` does not have.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// The newest of `turns` that ends in such a message, and the number of that line. `turns` are ids,
/// newest first, and `result` is the reply to `fs/readFile`.
pub fn unlisted_message(
    result: &str,
    turns: &[&str],
) -> Result<Option<(usize, u64)>, &'static str> {
    let reply: Value = serde_json::from_str(result).unwrap_or_default();
    let file = reply["dataBase64"].as_str().and_then(|data| BASE64_STANDARD.decode(data).ok());
    let file = file.ok_or("its file for the thread was unreadable")?;
    let lines: Vec<_> = file.split(|byte| *byte == b'\n').collect();

    // Going backwards: what the turn being read ends in, once that is known.
    let mut ending = None;
    for (number, line) in lines.iter().enumerate().rev() {
        let line: Value = serde_json::from_slice(line).unwrap_or_default();
        let payload = &line["payload"];
        let place = turns.iter().position(|turn| payload["turn_id"] == *turn);
        let is_abort_marker = payload["content"][0]["text"]
            .as_str()
            .is_some_and(|text| text.starts_with("<turn_aborted>"));
        match (line["type"].as_str(), payload["type"].as_str(), place, ending) {
            // User messages before this line are context that codex adds itself.
            (Some("turn_context"), _, Some(place), Some(Some(line))) => {
                return Ok(Some((place, line)));
            }
            (_, Some("task_started"), Some(place), _) if place + 1 == turns.len() => {
                return Ok(None);
            }
            (_, Some("task_started"), ..) => ending = None,
            _ if ending.is_some() || is_abort_marker => {}
            (Some("response_item"), ..) => {
                ending = Some((payload["role"] == "user").then_some(number as u64))
            }
            (_, Some("user_message" | "item_completed"), ..) => ending = Some(None),
            _ => {}
        }
    }
    Err("its file for the thread is in a format that we do not know")
}
