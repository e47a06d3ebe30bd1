//! Codex's list of threads, and a thread's earlier turns.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    item::{Item, ItemFields},
    params::Call,
};
use crate::{
    EngineThread, Family, Payload, TurnStatus,
    payload::Text,
    vocabulary::PastTurn,
    wire::{list, past_speech, text, texts, time, tree},
};

/// By default codex leaves out those of `codex exec`, and of other providers than the present one.
pub fn list_threads(cursor: Option<&str>) -> Call {
    let sources = ["cli", "vscode", "exec", "appServer"];
    let params = json!({"cursor": cursor, "limit": 100, "sortKey": "updated_at", "modelProviders": [], "sourceKinds": sources});
    Call::new("thread/list", &params)
}

/// One page, and the cursor of the next.
pub fn threads(engine: &Family, result: &str) -> (Vec<EngineThread>, Option<String>) {
    let result = tree(result);
    let thread = |thread: &Value| {
        let updated = time(Duration::from_secs(thread["updatedAt"].as_u64().unwrap_or(0)));
        let names = ["name", "preview"].map(|key| thread[key].as_str().unwrap_or_default());
        EngineThread::new(
            engine.clone(),
            text(&thread["id"]),
            names,
            text(&thread["cwd"]).into(),
            updated,
        )
    };
    (list(&result["data"]).map(thread).collect(), result["nextCursor"].as_str().map(String::from))
}

/// The turns in one page of history, newest first, and the cursor of the next. A steering message begins a
/// turn of its own.
pub fn past_turns(result: &str) -> (Vec<PastTurn>, Option<String>) {
    let (result, mut all) = (tree(result), Vec::new());
    for record in list(&result["data"]) {
        let mut turns = Vec::<PastTurn>::new();
        for item in list(&record["items"]) {
            if item["type"] == "userMessage" {
                turns.push(PastTurn::new(Vec::from_iter(texts(&item["content"])).join("\n\n")));
            } else if let Some(turn) = turns.last_mut()
                && let Ok(item) = serde_json::from_str::<ItemFields>(&item.to_string())
            {
                turn.events.extend(events(item.into()));
            }
        }
        if let Some(last) = turns.last_mut() {
            last.status = text(&record["status"]).parse().unwrap_or(TurnStatus::Lost);
        }
        all.extend(turns.into_iter().rev());
    }
    (all, result["nextCursor"].as_str().map(String::from))
}

fn events(item: Item) -> Vec<Payload> {
    match item {
        Item::Message { id, text, phase } => {
            vec![Payload::Text(Text { id, text, partial: false, replaces: None, phase })]
        }
        Item::Plan { id, text } | Item::Questions { id, text, .. } => {
            Vec::from_iter(past_speech(id, text, false))
        }
        Item::Thought { id, text } => Vec::from_iter(past_speech(id, text, true)),
        Item::Tool(tool) => vec![Payload::ToolCall(tool.call), Payload::ToolResult(tool.result)],
        Item::UserMessage { .. } | Item::Other => Vec::new(),
    }
}
