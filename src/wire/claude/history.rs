//! The lines of the file in which Claude Code keeps a conversation.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::frame::{Block, block};
use crate::{
    Payload, TurnStatus,
    vocabulary::PastTurn,
    wire::{diff::FileText, list, past_speech, text, texts},
};

/// What a person typed, if that is what this line is.
pub fn prompt(entry: &Value) -> Option<String> {
    let is_claudes =
        ["isMeta", "isSidechain", "isCompactSummary"].iter().any(|key| entry[key] == true);
    let content = &entry["message"]["content"];
    if entry["type"] != "user"
        || is_claudes
        || list(content).any(|part| part["type"] == "tool_result")
    {
        return None;
    }
    let parts = content.as_str().into_iter().chain(texts(content));
    let is_note = |text: &&str| {
        ["<command-", "<local-command-", "<system-reminder>", INTERRUPTED]
            .iter()
            .any(|start| text.starts_with(start))
    };
    Some(Vec::from_iter(parts.filter(|text| !is_note(text))).join("\n\n"))
        .filter(|typed| !typed.is_empty())
}

const INTERRUPTED: &str = "[Request interrupted by user";

/// The name in the last of these lines that has one. The user's beats the model's.
pub fn title(entries: &[Value]) -> Option<&str> {
    ["customTitle", "aiTitle"]
        .into_iter()
        .find_map(|key| entries.iter().rev().find_map(|entry| entry[key].as_str()))
}

/// Oldest first, without the turns that were rewound.
pub fn past_turns(entries: impl Iterator<Item = Value>) -> Vec<PastTurn> {
    let (mut turns, mut parents, mut last) =
        (Vec::<(String, PastTurn)>::new(), HashMap::new(), None);
    for entry in entries.filter(|entry| entry["uuid"].is_string() && entry["isSidechain"] != true) {
        let uuid = text(&entry["uuid"]);
        // A compaction begins a new chain.
        let parent = entry["parentUuid"].as_str().or(entry["logicalParentUuid"].as_str());
        parents.insert(uuid.clone(), parent.map(String::from));
        last = Some(uuid.clone());
        if let Some(prompt) = prompt(&entry) {
            turns.push((uuid, PastTurn::new(prompt)));
        } else if let Some((_, turn)) = turns.last_mut() {
            add(turn, &uuid, &entry);
        }
    }
    let mut standing = HashSet::new();
    while let Some(uuid) = last {
        last = parents.remove(&uuid).flatten();
        standing.insert(uuid);
    }
    turns.into_iter().filter(|(uuid, _)| standing.contains(uuid)).map(|(_, turn)| turn).collect()
}

fn add(turn: &mut PastTurn, uuid: &str, entry: &Value) {
    for (number, content) in list(&entry["message"]["content"]).enumerate() {
        if entry["isApiErrorMessage"] == true {
            turn.status = TurnStatus::Failed;
            return;
        } else if entry["type"] == "user" && text(&content["text"]).starts_with(INTERRUPTED) {
            turn.status = TurnStatus::Interrupted;
        }
        turn.events.extend(block(entry, content).and_then(|block| match block {
            Block::Speech { is_thought, text } => {
                past_speech(format!("{uuid}-{number}"), text, is_thought)
            }
            Block::Call(tool) => Some(Payload::ToolCall(tool.call(|_| FileText::Unknown))),
            Block::Result(result) => Some(Payload::ToolResult(result)),
        }));
    }
}
