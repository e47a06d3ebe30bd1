//! Reads the lines that Claude Code sends.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ControlRequest, Counts, HANDSHAKE, SETTINGS, Settings, TICKET, ToolUse, Totals, account, usage,
};
use crate::{
    RateLimit, TurnStatus,
    payload::{Message, Phase, ToolResult, ToolStatus, Usage},
    wire::{failure, list, text, texts},
};

/// A line from Claude Code.
pub enum ClaudeFrame {
    Ready {
        version: String,
        is_logged_out: bool,
    },
    StartFailed {
        why: String,
        has_no_history: bool,
    },
    Settings(Settings),
    /// A turn begins, for the prompts with these uuids.
    TurnBegins {
        prompts: Vec<String>,
        failed_servers: Vec<String>,
    },
    PromptStarted(String),
    PromptCancelled(String),
    /// It follows the prompt's result.
    PromptCompleted(String),
    BlockBegins {
        id: String,
        is_thought: bool,
    },
    BlockGrows(String),
    ResponseBegins(Counts),
    /// `is_answer` if it has ended the turn.
    ResponseEnds {
        counts: Counts,
        is_answer: bool,
    },
    Totals(Totals),
    Limits(Vec<RateLimit>),
    /// To the request with this ticket: its JSON, or the error.
    Reply(u64, Result<String, String>),
    /// What the model's response goes on to shows what its text was.
    TextWas(Phase),
    /// Whole blocks, from the sub-agent that the tool call `agent` started if there is one.
    Blocks {
        id: String,
        agent: Option<String>,
        blocks: Vec<Block>,
        /// The id of the response that they are part of, and its counts so far.
        response: (String, Counts),
    },
    Retrying(Message),
    /// The model's stream broke. What it had said stands, and it is asked for the rest.
    Resuming,
    /// What the error was that the next result reports.
    ModelFailed(ApiFailure),
    Notice(Message),
    BackgroundTasks(Vec<String>),
    /// A sub-agent or a workflow has begun for the tool call `call`.
    TaskStarted {
        task: String,
        call: String,
    },
    TaskEnded(String),
    Request(ControlRequest),
    RequestWithdrawn(String),
    Result(ClaudeResult),
    /// With the id of its frame.
    CompactionBegins(String),
    /// With the reason, if it failed.
    CompactionEnds(Option<String>),
    Progress,
    Ignored,
}

pub enum Block {
    Speech { is_thought: bool, text: String },
    Call(ToolUse),
    Result(ToolResult),
}

#[derive(Serialize, Deserialize)]
pub struct ApiFailure {
    /// `None` where the result's status and text say as much.
    pub code: Option<String>,
    /// In Unix seconds.
    pub resets_at: Option<u64>,
}

pub struct ClaudeResult {
    pub prompts: Vec<String>,
    pub status: TurnStatus,
    pub cause: Option<Message>,
    /// Without that of sub-agents.
    pub usage: Usage,
    pub totals: Totals,
    /// The answer that fits the output schema, as JSON.
    pub structured: Option<String>,
}

impl ClaudeResult {
    pub fn failed(prompt: String, cause: Message) -> Self {
        Self {
            prompts: vec![prompt],
            status: TurnStatus::Failed,
            cause: Some(cause),
            usage: Default::default(),
            totals: Default::default(),
            structured: None,
        }
    }
}

impl ClaudeFrame {
    pub fn parse(line: &str) -> serde_json::Result<Self> {
        let frame: Value = serde_json::from_str(line)?;
        let agent = frame["parent_tool_use_id"].as_str().map(String::from);
        let subtype = frame["subtype"].as_str().or(frame["state"].as_str()).unwrap_or_default();
        Ok(match (frame["type"].as_str().unwrap_or_default(), subtype) {
            ("stream_event", _) if agent.is_none() => stream_event(&frame),
            ("assistant", _) if frame["error"].is_string() && agent.is_none() => {
                Self::ModelFailed(model_failure(&frame))
            }
            // A message that was cut short stands as its deltas, and an error as the result.
            ("assistant", _) if frame["aborted"] == true || frame["error"].is_string() => {
                Self::Progress
            }
            ("user", _) if agent.is_none() && asks_to_resume(&frame) => Self::Resuming,
            ("assistant" | "user", _) => {
                let blocks = list(&frame["message"]["content"])
                    .filter_map(|content| block(&frame, content))
                    .collect();
                let response =
                    (text(&frame["message"]["id"]), Counts(frame["message"]["usage"].clone()));
                Self::Blocks { id: text(&frame["uuid"]), agent, blocks, response }
            }
            ("system", "init") => {
                let failed =
                    list(&frame["mcp_servers"]).filter(|server| server["status"] == "failed");
                Self::TurnBegins {
                    prompts: prompts(&frame),
                    failed_servers: failed.map(|server| text(&server["name"])).collect(),
                }
            }
            ("system", "model_fallback") => Self::Notice(Message::new(
                "model_rerouted",
                failure::sentence(&text(&frame["content"])),
            )),
            ("system", "task_started")
                if frame["task_type"] == "local_agent"
                    || frame["task_type"] == "local_workflow" =>
            {
                Self::TaskStarted {
                    task: text(&frame["task_id"]),
                    call: text(&frame["tool_use_id"]),
                }
            }
            ("system", "status") if agent.is_none() && frame["status"] == "compacting" => {
                Self::CompactionBegins(text(&frame["uuid"]))
            }
            ("system", "status") if agent.is_none() && frame["compact_result"].is_string() => {
                Self::CompactionEnds(
                    (frame["compact_result"] != "success").then(|| text(&frame["compact_error"])),
                )
            }
            ("system", "task_notification") => Self::TaskEnded(text(&frame["task_id"])),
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
            ("command_lifecycle", "completed") => {
                Self::PromptCompleted(text(&frame["command_uuid"]))
            }
            ("command_lifecycle", "cancelled") => {
                Self::PromptCancelled(text(&frame["command_uuid"]))
            }
            ("control_request", _) => Self::Request(ControlRequest {
                id: text(&frame["request_id"]),
                body: frame["request"].clone(),
            }),
            ("control_cancel_request", _) => Self::RequestWithdrawn(text(&frame["request_id"])),
            ("control_response", _) if frame["response"]["request_id"] == HANDSHAKE => {
                handshake(&frame["response"])
            }
            ("control_response", _) if frame["response"]["request_id"] == SETTINGS => {
                Self::Settings(Settings::read(&frame["response"]["response"]))
            }
            ("control_response", _) if frame["response"]["request_id"] == usage::REQUEST => {
                Self::Totals(Totals::read(&frame["response"]["response"]["session"]))
            }
            ("control_response", _) => reply(&frame["response"]).unwrap_or(Self::Ignored),
            ("rate_limit_event", _) => Self::Limits(account::limits_in_event(&frame)),
            ("result", _) if frame["startup_failure_reason"].is_string() => Self::StartFailed {
                why: errors(&frame),
                has_no_history: frame["startup_failure_reason"] == "resume_target_not_found",
            },
            ("result", _) => Self::Result(outcome(&frame)),
            _ => Self::Ignored,
        })
    }
}

fn handshake(reply: &Value) -> ClaudeFrame {
    let (about, account) = (&reply["response"], &reply["response"]["account"]);
    if reply["subtype"] != "success" {
        return ClaudeFrame::StartFailed { why: text(&reply["error"]), has_no_history: false };
    }
    ClaudeFrame::Ready {
        version: about["claude_code_version"].as_str().unwrap_or("unknown").into(),
        is_logged_out: account["tokenSource"] == "none"
            && account["apiKeySource"].is_null()
            && account["apiProvider"] == "firstParty",
    }
}

fn reply(reply: &Value) -> Option<ClaudeFrame> {
    let ticket = reply["request_id"].as_str()?.strip_prefix(TICKET)?.parse().ok()?;
    let outcome = if reply["subtype"] == "success" {
        Ok(reply["response"].to_string())
    } else {
        Err(text(&reply["error"]))
    };
    Some(ClaudeFrame::Reply(ticket, outcome))
}

fn asks_to_resume(frame: &Value) -> bool {
    frame["isSynthetic"] == true
        && text(&frame["message"]["content"][0]["text"]).contains("cut off mid-stream")
}

fn stream_event(frame: &Value) -> ClaudeFrame {
    let event = &frame["event"];
    let grown = event["delta"]["text"].as_str().or(event["delta"]["thinking"].as_str());
    match (event["content_block"]["type"].as_str(), grown) {
        (Some(kind @ ("text" | "thinking")), _) => {
            ClaudeFrame::BlockBegins { id: text(&frame["uuid"]), is_thought: kind == "thinking" }
        }
        (Some("tool_use"), _) => ClaudeFrame::TextWas(Phase::Commentary),
        (_, Some(grown)) => ClaudeFrame::BlockGrows(grown.into()),
        _ if event["type"] == "message_start" => {
            ClaudeFrame::ResponseBegins(Counts(event["message"]["usage"].clone()))
        }
        _ if event["type"] == "message_delta" => ClaudeFrame::ResponseEnds {
            counts: Counts(event["usage"].clone()),
            is_answer: event["delta"]["stop_reason"] == "end_turn",
        },
        _ => ClaudeFrame::Progress,
    }
}

pub(super) fn block(frame: &Value, content: &Value) -> Option<Block> {
    Some(match content["type"].as_str()? {
        "text" if frame["type"] == "assistant" => {
            Block::Speech { is_thought: false, text: text(&content["text"]) }
        }
        "thinking" => Block::Speech { is_thought: true, text: text(&content["thinking"]) },
        "tool_use" => {
            Block::Call(ToolUse::new(&content["id"], &content["name"], &content["input"]))
        }
        "tool_result" => {
            let parts = Vec::from_iter(texts(&content["content"]));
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

fn model_failure(frame: &Value) -> ApiFailure {
    let code = match (frame["error"].as_str(), frame["api_error"].as_str()) {
        (Some("billing_error"), _) | (_, Some("usage_limit_reached")) => Some(Message::QUOTA_SPENT),
        // A new login does not help with a model that the account may not use.
        (_, Some("request_forbidden")) => None,
        (Some("authentication_failed"), _) => Some(Message::UNAUTHORIZED),
        _ => None,
    };
    ApiFailure {
        code: code.map(String::from),
        resets_at: frame["api_error_params"]["rate_limit_info"]["resetsAt"].as_u64(),
    }
}

fn outcome(result: &Value) -> ClaudeResult {
    let is_aborted =
        result["terminal_reason"].as_str().is_some_and(|reason| reason.starts_with("aborted"));
    // A failed model call still has the subtype `success`.
    let (status, cause) = match result["is_error"] == true || result["subtype"] != "success" {
        _ if is_aborted => (TurnStatus::Interrupted, None),
        false => (TurnStatus::Completed, None),
        true => {
            let said = result["result"].as_str().map_or_else(|| errors(result), String::from);
            let mut cause = failure::classify(result["api_error_status"].as_u64(), &said);
            if result["terminal_reason"] == "prompt_too_long" {
                cause.code = Message::CONTEXT_FULL.into();
            }
            (TurnStatus::Failed, Some(cause))
        }
    };
    ClaudeResult {
        prompts: prompts(result),
        status,
        cause,
        usage: Counts(result["usage"].clone()).usage(),
        totals: Totals::read(result),
        structured: result
            .get("structured_output")
            .filter(|answer| !answer.is_null())
            .map(Value::to_string),
    }
}

fn prompts(frame: &Value) -> Vec<String> {
    list(&frame["user_message_uuids"]).map(text).collect()
}

fn errors(result: &Value) -> String {
    list(&result["errors"]).map(text).collect::<Vec<_>>().join("; ")
}
