//! The stream-json pipe of Claude Code.

use std::hash::{DefaultHasher, Hash, Hasher};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::{diff, list, literal, text};
use crate::{
    Answer, Ask, AskType, Choice, Decision, Question, TurnId, TurnStatus,
    payload::{Message, ToolCall, ToolResult, ToolStatus, Usage},
    vocabulary::Part,
};

const HANDSHAKE: &str = "handshake";

/// A line from Claude Code.
pub enum Frame {
    Ready {
        version: String,
        is_logged_out: bool,
    },
    StartFailed {
        why: String,
        has_no_history: bool,
    },
    /// A turn begins, for the prompts with these uuids.
    TurnBegins(Vec<String>),
    PromptStarted(String),
    PromptCancelled(String),
    BlockBegins {
        id: String,
        is_thought: bool,
    },
    BlockGrows(String),
    /// Whole blocks, from the sub-agent that the tool call `agent` started if there is one.
    Blocks {
        id: String,
        agent: Option<String>,
        blocks: Vec<Block>,
    },
    Retrying(Message),
    BackgroundTasks(Vec<String>),
    Request(Request),
    RequestWithdrawn(String),
    Result(Outcome),
    Progress,
    Ignored,
}

pub enum Block {
    Speech { is_thought: bool, text: String },
    Call(ToolCall),
    Result(ToolResult),
}

pub struct Outcome {
    pub prompts: Vec<String>,
    pub status: TurnStatus,
    pub cause: Option<Message>,
    pub usage: Usage,
}

impl Frame {
    pub fn parse(line: &str) -> serde_json::Result<Self> {
        let frame: Value = serde_json::from_str(line)?;
        let agent = frame["parent_tool_use_id"].as_str().map(String::from);
        let subtype = frame["subtype"].as_str().or(frame["state"].as_str()).unwrap_or_default();
        Ok(match (frame["type"].as_str().unwrap_or_default(), subtype) {
            ("stream_event", _) if agent.is_none() => stream_event(&frame),
            // A message that was cut short stands as its deltas, and an error as the result.
            ("assistant", _) if frame["aborted"] == true || frame["error"].is_string() => {
                Self::Progress
            }
            ("assistant" | "user", _) => {
                let blocks = list(&frame["message"]["content"])
                    .filter_map(|content| block(&frame, content))
                    .collect();
                Self::Blocks { id: text(&frame["uuid"]), agent, blocks }
            }
            ("system", "init") => Self::TurnBegins(prompts(&frame)),
            ("system", "api_retry") => {
                let (attempt, cause) = (&frame["attempt"], text(&frame["error"]));
                Self::Retrying(Message::new(
                    "retrying",
                    format!("asking the model again after {cause}, try {attempt}"),
                ))
            }
            ("system", "background_tasks_changed") => Self::BackgroundTasks(
                list(&frame["tasks"]).map(|task| text(&task["task_id"])).collect(),
            ),
            ("command_lifecycle", "started") => Self::PromptStarted(text(&frame["command_uuid"])),
            ("command_lifecycle", "cancelled") => {
                Self::PromptCancelled(text(&frame["command_uuid"]))
            }
            ("control_request", _) => Self::Request(Request {
                id: text(&frame["request_id"]),
                body: frame["request"].clone(),
            }),
            ("control_cancel_request", _) => Self::RequestWithdrawn(text(&frame["request_id"])),
            ("control_response", _) if frame["response"]["request_id"] == HANDSHAKE => {
                handshake(&frame["response"])
            }
            ("result", _) if frame["startup_failure_reason"].is_string() => Self::StartFailed {
                why: errors(&frame),
                has_no_history: frame["startup_failure_reason"] == "resume_target_not_found",
            },
            ("result", _) => Self::Result(outcome(&frame)),
            _ => Self::Ignored,
        })
    }
}

fn handshake(reply: &Value) -> Frame {
    let (about, account) = (&reply["response"], &reply["response"]["account"]);
    if reply["subtype"] != "success" {
        return Frame::StartFailed { why: text(&reply["error"]), has_no_history: false };
    }
    Frame::Ready {
        version: about["claude_code_version"].as_str().unwrap_or("unknown").into(),
        is_logged_out: account["tokenSource"] == "none"
            && account["apiKeySource"].is_null()
            && account["apiProvider"] == "firstParty",
    }
}

fn stream_event(frame: &Value) -> Frame {
    let event = &frame["event"];
    let grown = event["delta"]["text"].as_str().or(event["delta"]["thinking"].as_str());
    match (event["content_block"]["type"].as_str(), grown) {
        (Some(kind @ ("text" | "thinking")), _) => {
            Frame::BlockBegins { id: text(&frame["uuid"]), is_thought: kind == "thinking" }
        }
        (_, Some(grown)) => Frame::BlockGrows(grown.into()),
        _ => Frame::Progress,
    }
}

fn block(frame: &Value, content: &Value) -> Option<Block> {
    Some(match content["type"].as_str()? {
        "text" if frame["type"] == "assistant" => {
            Block::Speech { is_thought: false, text: text(&content["text"]) }
        }
        "thinking" => Block::Speech { is_thought: true, text: text(&content["thinking"]) },
        "tool_use" => Block::Call(tool_call(
            text(&content["id"]),
            content["name"].as_str()?,
            &content["input"],
        )),
        "tool_result" => {
            let parts: Vec<_> =
                list(&content["content"]).filter_map(|part| part["text"].as_str()).collect();
            let output = content["content"].as_str().map_or_else(|| parts.join("\n"), String::from);
            let meta =
                list(&frame["tool_result_meta"]).find(|meta| meta["id"] == content["tool_use_id"]);
            let exit_code = output
                .strip_prefix("Exit code ")
                .and_then(|rest| rest.lines().next()?.parse().ok());
            let (status, exit_code) = match content["is_error"] == true {
                true if meta
                    .is_some_and(|meta| text(&meta["call_ended"]).starts_with("stopped")) =>
                {
                    (ToolStatus::Interrupted, None)
                }
                true if meta.is_some_and(|meta| meta["non_execution_kind"].is_string()) => {
                    (ToolStatus::Declined, None)
                }
                true => (ToolStatus::Failed, exit_code),
                false => (
                    ToolStatus::Completed,
                    frame["tool_use_result"]["stdout"].is_string().then_some(0),
                ),
            };
            Block::Result(ToolResult {
                id: text(&content["tool_use_id"]),
                status,
                output,
                exit_code,
            })
        }
        _ => return None,
    })
}

fn tool_call(id: String, name: &str, input: &Value) -> ToolCall {
    let path = text(&input["file_path"]);
    let (tool, title, input) =
        match (name, name.strip_prefix("mcp__").and_then(|name| name.split_once("__"))) {
            ("Bash", _) => {
                ("command", text(&input["command"]), json!({"command": input["command"]}))
            }
            ("Write" | "Edit", _) => {
                let new = text(input.get("content").unwrap_or(&input["new_string"]));
                let diff = diff::replacement(&path, &text(&input["old_string"]), &new);
                ("file_change", format!("Edit {path}"), json!({"paths": [path], "diff": diff}))
            }
            ("WebSearch", _) => (
                "web_search",
                format!("Search the web {}", text(&input["query"])),
                json!({"query": input["query"]}),
            ),
            ("Task" | "Agent", _) => (
                "agent",
                text(&input["description"]),
                json!({"action": name, "prompt": input["prompt"]}),
            ),
            (_, Some((server, tool))) => (
                "mcp",
                format!("{server}.{tool}"),
                json!({"server": server, "tool": tool, "arguments": input}),
            ),
            _ => (name, format!("{name} {path}").trim_end().into(), input.clone()),
        };
    ToolCall { id, tool: tool.into(), title, input }
}

fn outcome(result: &Value) -> Outcome {
    let is_aborted =
        result["terminal_reason"].as_str().is_some_and(|reason| reason.starts_with("aborted"));
    // A failed model call still has the subtype `success`.
    let (status, cause) = match result["is_error"] == true || result["subtype"] != "success" {
        _ if is_aborted => (TurnStatus::Interrupted, None),
        false => (TurnStatus::Completed, None),
        true => {
            let code = match result["api_error_status"].as_u64() {
                Some(401) => Message::UNAUTHORIZED,
                Some(429) => Message::QUOTA_SPENT,
                _ => "model_failed",
            };
            (
                TurnStatus::Failed,
                Some(Message::new(
                    code,
                    result["result"].as_str().map_or_else(|| errors(result), String::from),
                )),
            )
        }
    };
    let count = |name| result["usage"][name].as_u64().unwrap_or(0);
    let cached = count("cache_read_input_tokens");
    let input = count("input_tokens")
        .saturating_add(count("cache_creation_input_tokens"))
        .saturating_add(cached);
    let thinking =
        result["usage"]["output_tokens_details"]["thinking_tokens"].as_u64().unwrap_or(0);
    Outcome {
        prompts: prompts(result),
        status,
        cause,
        usage: Usage::new(input, cached, count("output_tokens"), thinking),
    }
}

fn prompts(frame: &Value) -> Vec<String> {
    list(&frame["user_message_uuids"]).map(text).collect()
}

fn errors(result: &Value) -> String {
    list(&result["errors"]).map(text).collect::<Vec<_>>().join("; ")
}

/// A control request from Claude Code.
pub struct Request {
    pub id: String,
    body: Value,
}

impl Request {
    pub fn method(&self) -> &str {
        self.body["subtype"].as_str().unwrap_or_default()
    }

    /// `None` for a request that we do not know. Its suggestions are never offered: they save rules.
    pub fn ask(&self) -> Option<Ask> {
        let name = self.body["tool_name"].as_str().filter(|_| self.method() == "can_use_tool")?;
        let call = tool_call(text(&self.body["tool_use_id"]), name, &self.body["input"]);
        let ask = match name {
            "AskUserQuestion" => {
                let questions: Vec<_> =
                    self.questions().map(|(id, asked)| question(id, asked)).collect();
                let title = questions.first()?.question.clone();
                Ask { questions, ..Ask::draft(AskType::Question, title, &[Decision::Decline]) }
            }
            _ => Ask::for_call(&call, &[Decision::Accept, Decision::Decline, Decision::Cancel]),
        };
        Some(Ask { tool_call: Some(call.id), ..ask })
    }

    /// Its questions have no ids, so they are numbered.
    fn questions(&self) -> impl Iterator<Item = (String, &Value)> {
        (1..).map(|number| format!("q{number}")).zip(list(&self.body["input"]["questions"]))
    }

    pub fn answer(&self, answer: &Answer) -> String {
        let mut input = self.body["input"].as_object().cloned().unwrap_or_default();
        let answered = |(id, asked): (String, &Value)| {
            Some((text(&asked["question"]), answer.answers.get(&id)?.join(", ").into()))
        };
        if !answer.answers.is_empty() {
            input.insert(
                "answers".into(),
                self.questions().filter_map(answered).collect::<Map<_, _>>().into(),
            );
        }
        let response = match answer.decision {
            decision if decision.grants() => json!({"behavior": "allow", "updatedInput": input}),
            decision => {
                json!({"behavior": "deny", "message": "This was declined.", "interrupt": decision == Decision::Cancel})
            }
        };
        json!({"type": "control_response", "response": {"subtype": "success", "request_id": self.id, "response": response}}).to_string()
    }

    pub fn unsupported(&self) -> String {
        json!({"type": "control_response", "response": {"subtype": "error", "request_id": self.id, "error": "Not supported"}}).to_string()
    }
}

fn question(id: String, asked: &Value) -> Question {
    let choice = |option: &Value| Choice {
        label: text(&option["label"]),
        description: text(&option["description"]),
    };
    Question {
        id,
        header: text(&asked["header"]),
        question: text(&asked["question"]),
        options: list(&asked["options"]).map(choice).collect(),
        free_text: true,
        multiple: asked["multiSelect"] == true,
    }
}

/// The instructions go here to stay out of argv.
pub fn initialize(instructions: Option<&str>) -> String {
    let mut request = json!({"subtype": "initialize"});
    if let Some(instructions) = instructions {
        request["appendSystemPrompt"] = instructions.into();
    }
    control(HANDSHAKE, request)
}

pub fn interrupt(serial: u64) -> String {
    control(&serial.to_string(), json!({"subtype": "interrupt"}))
}

pub fn stop_task(serial: u64, task: &str) -> String {
    control(&serial.to_string(), json!({"subtype": "stop_task", "task_id": task}))
}

fn control(id: &str, request: Value) -> String {
    json!({"type": "control_request", "request_id": id, "request": request}).to_string()
}

/// The uuid under which a turn's prompt is sent and its result comes back.
pub fn uuid(turn: &TurnId) -> String {
    let half = |salt: u8| {
        let mut hasher = DefaultHasher::new();
        (salt, turn).hash(&mut hasher);
        u128::from(hasher.finish())
    };
    uuid::Builder::from_random_bytes((half(0) << 64 | half(1)).to_be_bytes())
        .into_uuid()
        .to_string()
}

pub fn prompt(uuid: &str, parts: Vec<Part>) -> String {
    let block = |part| match part {
        Part::Text { text } => json!({"type": "text", "text": literal(text)}),
        Part::Dropped { name } => json!({"type": "text", "text": Part::dropped_note(&name)}),
        Part::Media { media_type, bytes, .. } => json!({
            "type": if media_type.starts_with("image/") { "image" } else { "document" },
            "source": {"type": "base64", "media_type": media_type, "data": BASE64_STANDARD.encode(bytes)},
        }),
    };
    json!({"type": "user", "uuid": uuid, "message": {"role": "user", "content": Value::from_iter(parts.into_iter().map(block))}}).to_string()
}
