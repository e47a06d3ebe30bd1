//! The notifications that we act on.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeSeed};
use serde_json::Value;

use super::{
    failure,
    item::{Item, ItemFields},
    lenient,
};
use crate::{
    TurnStatus,
    payload::{Message, Plan, Step, StepStatus, Usage},
    wire::jsonrpc::{self, BorrowedText, Id},
};

pub enum Notification<'a> {
    /// Kept apart and borrowed, because nearly every frame is one.
    Delta {
        thread: Cow<'a, str>,
        item: Cow<'a, str>,
        text: Cow<'a, str>,
    },
    Thread {
        thread: String,
        update: Update,
    },
    Quota(Value),
    /// A warning for every thread.
    Warning(Message),
    Ignored,
}

/// News about one thread.
pub enum Update {
    TurnStarted {
        turn: String,
    },
    TurnCompleted(TurnRecord),
    ItemStarted(Item),
    ItemCompleted(Item),
    /// Codex has a message of ours.
    MessageRecorded {
        client_id: String,
        turn: Option<String>,
    },
    Idle,
    /// Codex has unloaded the thread, or someone has archived or deleted it.
    Unloaded,
    Plan(Plan),
    Diff(String),
    Usage {
        turn: String,
        total: Usage,
        last: Usage,
        context_window: Option<u64>,
    },
    Retrying(Message),
    Failed(Message),
    Warning(Message),
    RequestResolved(Id),
    /// The model is working, though there is nothing to show.
    Progress,
}

impl<'a> Notification<'a> {
    pub fn parse(method: &str, params: &'a str) -> serde_json::Result<Self> {
        let mut json = serde_json::Deserializer::from_str(params);
        ParamsReader::of(method).map_or(Ok(Self::Ignored), |reader| reader.deserialize(&mut json))
    }

    /// The quick way for a whole line, which nearly every one from codex can take.
    pub fn at_once(line: &'a str) -> Option<Self> {
        jsonrpc::notification_at_once(line, ParamsReader::of)
    }
}

/// How one method's params are read.
enum ParamsReader {
    Delta,
    Quota,
    Warning,
    Update(fn(NotificationFields) -> Option<Update>),
}

impl ParamsReader {
    fn of(method: &str) -> Option<Self> {
        Some(Self::Update(match method {
            "item/agentMessage/delta"
            | "item/commandExecution/outputDelta"
            | "item/reasoning/summaryTextDelta"
            | "item/plan/delta" => return Some(Self::Delta),
            "account/rateLimits/updated" => return Some(Self::Quota),
            "configWarning" | "deprecationNotice" => return Some(Self::Warning),
            "turn/started" => |p| Some(Update::TurnStarted { turn: p.turn?.id }),
            "turn/completed" => |p| Some(Update::TurnCompleted(p.turn?.into())),
            "item/started" => |p| Some(Update::ItemStarted(p.item?.into())),
            "item/completed" => |p| {
                Some(match p.item?.into() {
                    Item::UserMessage { client_id: Some(client_id) } => {
                        let turn = Some(p.turn_id).filter(|id| !id.is_empty());
                        Update::MessageRecorded { client_id, turn }
                    }
                    item => Update::ItemCompleted(item),
                })
            },
            "thread/status/changed" => |p| {
                matches!(p.status["type"].as_str(), Some("idle" | "systemError"))
                    .then_some(Update::Idle)
            },
            "thread/closed" | "thread/archived" | "thread/deleted" => |_| Some(Update::Unloaded),
            "turn/plan/updated" => {
                |p| Some(Update::Plan(Plan { steps: p.plan.iter().map(step).collect() }))
            }
            "turn/diff/updated" => |p| Some(Update::Diff(p.diff)),
            "thread/tokenUsage/updated" => |p| {
                let (total, last) = (usage(&p.token_usage["total"]), usage(&p.token_usage["last"]));
                let context_window = p.token_usage["modelContextWindow"].as_u64();
                Some(Update::Usage { turn: p.turn_id, total, last, context_window })
            },
            "error" => |p| {
                let cause = failure::cause(&p.error);
                Some(if p.will_retry {
                    Update::Retrying(Message::new("retrying", cause.message))
                } else {
                    Update::Failed(cause)
                })
            },
            "warning" => |p| Some(Update::Warning(Message::new("engine_warning", p.message))),
            "model/rerouted" => |p| {
                let message = format!(
                    "{} answers in the place of {} ({})",
                    p.to_model, p.from_model, p.reason
                );
                Some(Update::Warning(Message::new("model_rerouted", message)))
            },
            "mcpServer/startupStatus/updated" => |p| {
                let cause = p.error.as_str().unwrap_or("no reason given");
                let message = format!("the MCP server {} did not start: {cause}", p.name);
                (p.status == "failed").then(|| Update::Warning(Message::new("mcp_failed", message)))
            },
            "serverRequest/resolved" => |p| p.request_id.map(Update::RequestResolved),
            "item/reasoning/textDelta" | "item/fileChange/patchUpdated" => {
                |_| Some(Update::Progress)
            }
            _ => return None,
        }))
    }
}

impl<'a> DeserializeSeed<'a> for ParamsReader {
    type Value = Notification<'a>;

    fn deserialize<D: Deserializer<'a>>(self, params: D) -> Result<Self::Value, D::Error> {
        Ok(match self {
            Self::Delta => {
                let DeltaParams { thread_id, item_id, delta } = DeltaParams::deserialize(params)?;
                Notification::Delta { thread: thread_id.0, item: item_id.0, text: delta.0 }
            }
            Self::Quota => Notification::Quota(Value::deserialize(params)?),
            Self::Warning => {
                let params = Value::deserialize(params)?;
                let parts =
                    ["summary", "details"].into_iter().filter_map(|key| params[key].as_str());
                Notification::Warning(Message::new(
                    "engine_warning",
                    Vec::from_iter(parts).join(" "),
                ))
            }
            Self::Update(update) => {
                let mut fields = NotificationFields::deserialize(params)?;
                match (fields.thread_id.take(), update(fields)) {
                    (Some(thread), Some(update)) => Notification::Thread { thread, update },
                    _ => Notification::Ignored,
                }
            }
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeltaParams<'a> {
    #[serde(borrow)]
    thread_id: BorrowedText<'a>,
    item_id: BorrowedText<'a>,
    delta: BorrowedText<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NotificationFields {
    thread_id: Option<String>,
    #[serde(deserialize_with = "lenient")]
    turn_id: String,
    turn: Option<TurnFields>,
    item: Option<ItemFields>,
    request_id: Option<Id>,
    #[serde(deserialize_with = "lenient")]
    plan: Vec<Value>,
    #[serde(deserialize_with = "lenient")]
    diff: String,
    #[serde(deserialize_with = "lenient")]
    message: String,
    #[serde(deserialize_with = "lenient")]
    name: String,
    #[serde(deserialize_with = "lenient")]
    will_retry: bool,
    #[serde(deserialize_with = "lenient")]
    from_model: String,
    #[serde(deserialize_with = "lenient")]
    to_model: String,
    #[serde(deserialize_with = "lenient")]
    reason: String,
    status: Value,
    error: Value,
    token_usage: Value,
}

/// A turn as `turn/completed` and the history describe it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TurnRecord {
    pub id: String,
    status: String,
    error: Value,
    pub items: Vec<Item>,
}

/// The same as codex writes it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TurnFields {
    id: String,
    #[serde(deserialize_with = "lenient")]
    status: String,
    error: Value,
    #[serde(deserialize_with = "lenient")]
    items: Vec<ItemFields>,
}

impl From<TurnFields> for TurnRecord {
    fn from(TurnFields { id, status, error, items }: TurnFields) -> Self {
        Self { id, status, error, items: items.into_iter().map(Item::from).collect() }
    }
}

impl TurnRecord {
    pub fn is_running(&self) -> bool {
        self.status == "inProgress"
    }

    pub fn outcome(&self) -> (TurnStatus, Option<Message>) {
        match self.status.as_str() {
            "completed" => (TurnStatus::Completed, None),
            "interrupted" => (TurnStatus::Interrupted, None),
            "failed" => (TurnStatus::Failed, Some(failure::cause(&self.error))),
            other => {
                let message = format!("codex ended the turn with the status {other:?}");
                (TurnStatus::Lost, Some(Message::new("unknown_status", message)))
            }
        }
    }

    /// The `clientUserMessageId` of each user message, in order.
    pub fn client_ids(&self) -> impl Iterator<Item = Option<&str>> {
        self.items.iter().filter_map(|item| match item {
            Item::UserMessage { client_id } => Some(client_id.as_deref()),
            _ => None,
        })
    }
}

fn usage(counts: &Value) -> Usage {
    let count = |name| counts[name].as_u64().unwrap_or(0);
    Usage {
        input_tokens: count("inputTokens"),
        cached_input_tokens: count("cachedInputTokens"),
        output_tokens: count("outputTokens"),
        reasoning_output_tokens: count("reasoningOutputTokens"),
        total_tokens: count("totalTokens"),
        ..Usage::default()
    }
}

fn step(step: &Value) -> Step {
    let status = match step["status"].as_str() {
        Some("completed") => StepStatus::Completed,
        Some("inProgress") => StepStatus::InProgress,
        _ => StepStatus::Pending,
    };
    Step { step: step["step"].as_str().unwrap_or_default().into(), status }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_notification_is_read_at_once() {
        let method = r#""method":"item/agentMessage/delta""#;
        let params = r#""params":{"threadId":"t","itemId":"i","delta":"a\nb"}"#;
        let line = format!(r#"{{"new":[1],{method},{params},"emittedAtMs":2}}"#);
        assert!(matches!(
            Notification::at_once(&line),
            Some(Notification::Delta { text, .. }) if text == "a\nb"
        ));
        for other in [
            format!("{{{params},{method}}}"),
            format!(r#"{{{method},{params},"id":1}}"#),
            format!("{{{method},{params}}} and more"),
            format!("{{{method}}}"),
        ] {
            assert!(Notification::at_once(&other).is_none(), "{other}");
        }
    }
}
