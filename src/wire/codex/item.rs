//! The items of a turn: messages, thoughts and tool calls.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    edit::{self, FileChange},
    lenient,
};
use crate::{
    Choice, Question,
    payload::{Phase, ToolCall, ToolResult, ToolStatus},
    wire::{diff::FileText, list, text, texts},
};

/// An item as it stands when it starts or completes.
#[derive(Clone, Serialize, Deserialize)]
pub enum Item {
    UserMessage {
        client_id: Option<String>,
    },
    Message {
        id: String,
        text: String,
        phase: Option<Phase>,
    },
    /// Questions that the model does not wait for.
    Questions {
        id: String,
        text: String,
        questions: Vec<Question>,
    },
    /// What the agent proposes, in its plan mode.
    Plan {
        id: String,
        text: String,
    },
    Thought {
        id: String,
        text: String,
    },
    Tool(Box<Tool>),
    Other,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tool {
    pub call: ToolCall,
    /// Meaningful once the item has completed.
    pub result: ToolResult,
    /// The threads of the sub-agents that it names.
    pub agents: Vec<String>,
    /// Whether it starts those.
    pub is_spawn: bool,
    pub changes: Vec<FileChange>,
}

/// An item as codex writes it. It has the fields of every type, so that one pass reads any of them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ItemFields {
    #[serde(rename = "type")]
    kind: String,
    id: String,
    #[serde(deserialize_with = "lenient")]
    text: String,
    #[serde(deserialize_with = "lenient")]
    phase: String,
    #[serde(deserialize_with = "lenient")]
    client_id: Option<String>,
    #[serde(deserialize_with = "lenient")]
    summary: Vec<String>,
    #[serde(deserialize_with = "lenient")]
    status: String,
    #[serde(deserialize_with = "lenient")]
    command: String,
    #[serde(deserialize_with = "lenient")]
    cwd: String,
    #[serde(deserialize_with = "lenient")]
    aggregated_output: String,
    #[serde(deserialize_with = "lenient")]
    exit_code: Option<i64>,
    #[serde(deserialize_with = "lenient")]
    changes: Vec<FileChange>,
    #[serde(deserialize_with = "lenient")]
    server: String,
    #[serde(deserialize_with = "lenient")]
    tool: String,
    #[serde(deserialize_with = "lenient")]
    receiver_thread_ids: Vec<String>,
    #[serde(deserialize_with = "lenient")]
    agent_thread_id: Option<String>,
    delivery: Value,
    questions: Value,
    saved_path: Value,
    revised_prompt: Value,
    arguments: Value,
    result: Value,
    error: Value,
    content_items: Value,
    query: Value,
    action: Value,
    path: Value,
    prompt: Value,
    #[serde(rename = "kind")]
    activity: Value,
}

impl From<ItemFields> for Item {
    fn from(mut item: ItemFields) -> Self {
        let mut output = std::mem::take(&mut item.aggregated_output);
        let (tool, title, input) = match item.kind.as_str() {
            "userMessage" => return Self::UserMessage { client_id: item.client_id },
            "agentMessage" if list(&item.questions).next().is_some() => {
                let questions = (1..).zip(list(&item.questions)).map(question).collect();
                return Self::Questions { id: item.id, text: item.text, questions };
            }
            "plan" => return Self::Plan { id: item.id, text: item.text },
            "agentMessage" => {
                let phase = match item.phase.as_str() {
                    // The model goes on working after such a message, whatever its phase says.
                    _ if item.delivery == "async" => Some(Phase::Commentary),
                    "commentary" => Some(Phase::Commentary),
                    "partial_answer" | "final_answer" => Some(Phase::Answer),
                    _ => None,
                };
                return Self::Message { id: item.id, text: item.text, phase };
            }
            "reasoning" => return Self::Thought { id: item.id, text: item.summary.join("\n\n") },
            "commandExecution" => {
                ("command", item.command.clone(), json!({"command": item.command, "cwd": item.cwd}))
            }
            "fileChange" => {
                let paths: Vec<_> =
                    item.changes.iter().map(|change| change.path.as_str()).collect();
                let diff = edit::unified(&item.changes, |_| FileText::Absent);
                (
                    "file_change",
                    format!("Edit {}", paths.join(", ")),
                    json!({"paths": Vec::from_iter(item.changes.iter().flat_map(FileChange::paths)), "diff": diff}),
                )
            }
            "mcpToolCall" => {
                output = joined(&item.result["content"])
                    + item.error["message"].as_str().unwrap_or_default();
                let input =
                    json!({"server": item.server, "tool": item.tool, "arguments": item.arguments});
                ("mcp", format!("{}.{}", item.server, item.tool), input)
            }
            "dynamicToolCall" => {
                output = joined(&item.content_items);
                (
                    "host_tool",
                    item.tool.clone(),
                    json!({"tool": item.tool, "arguments": item.arguments}),
                )
            }
            "webSearch" => {
                // The query is often known only once the search has completed.
                output = text(&item.query);
                let title = format!("Search the web {output}").trim_end().into();
                ("web_search", title, json!({"query": item.query, "action": item.action}))
            }
            "collabAgentToolCall" => {
                output = item.receiver_thread_ids.join("\n");
                ("agent", item.tool.clone(), json!({"action": item.tool, "prompt": item.prompt}))
            }
            "subAgentActivity" => {
                output = item.agent_thread_id.clone().unwrap_or_default();
                (
                    "agent",
                    format!("Sub-agent {}", text(&item.activity)),
                    json!({"action": item.activity}),
                )
            }
            "contextCompaction" => ("compaction", "Compact the conversation".into(), json!({})),
            "imageView" => {
                ("image_view", format!("View {}", text(&item.path)), json!({"path": item.path}))
            }
            "imageGeneration" => {
                // The path is known only once the image is made.
                output = text(&item.saved_path);
                let input = json!({"prompt": item.revised_prompt, "path": item.saved_path});
                ("image_generation", "Generate an image".into(), input)
            }
            "sleep" => ("sleep", "Sleep".into(), json!({})),
            _ => return Self::Other,
        };
        let status = match item.status.as_str() {
            "completed" | "" => ToolStatus::Completed,
            "failed" => ToolStatus::Failed,
            "declined" => ToolStatus::Declined,
            "interrupted" => ToolStatus::Interrupted,
            _ => ToolStatus::Unknown,
        };
        item.receiver_thread_ids.extend(item.agent_thread_id);
        Self::Tool(Box::new(Tool {
            call: ToolCall { id: item.id.clone(), tool: tool.into(), title, input },
            result: ToolResult { id: item.id, status, output, exit_code: item.exit_code },
            agents: item.receiver_thread_ids,
            is_spawn: item.tool == "spawnAgent" || item.activity == "started",
            changes: item.changes,
        }))
    }
}

fn joined(parts: &Value) -> String {
    Vec::from_iter(texts(parts)).join("\n")
}

/// They have no ids, so they are numbered.
fn question((number, asked): (u32, &Value)) -> Question {
    let choice = |label: &Value| Choice { label: text(label), description: String::new() };
    Question {
        id: format!("q{number}"),
        header: String::new(),
        question: text(&asked["title"]),
        options: list(&asked["options"]).map(choice).collect(),
        free_text: true,
        multiple: false,
    }
}
