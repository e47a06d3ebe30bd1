//! The requests that Claude Code sends us: for permission, and from our hook before each tool.

use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Reach, ToolUse};
use crate::{
    Answer, Ask, AskType, Decision, Question,
    payload::ToolCall,
    wire::{choice, list, text},
};

const DECLINED: &str = "This was declined.";

/// What our hook says of a call. It never allows one, so Claude Code's deny and ask rules all hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    LeftToClaude,
    /// This beats an allow rule.
    MustAsk,
    Refused,
}

/// A control request from Claude Code.
#[derive(Serialize, Deserialize)]
pub struct ControlRequest {
    pub id: String,
    pub(super) body: Value,
}

impl ControlRequest {
    /// The reply to a frame that was skipped, if it begins as a request does. Its kind is unknown, so this
    /// denies in the words of both. An error would not do: Claude Code runs a tool whose hook has failed.
    pub fn refuse_skipped(start: &[u8], why: &str) -> Option<String> {
        let rest = start.strip_prefix(br#"{"type":"control_request","request_id":"#)?;
        let id = String::deserialize(&mut serde_json::Deserializer::from_slice(rest)).ok()?;
        let reason = format!("This was declined, because the request {why}.");
        let mut output = denial(&reason);
        output["hookEventName"] = "PreToolUse".into();
        let response = json!({"behavior": "deny", "message": reason, "hookSpecificOutput": output});
        Some(Self { id, body: Value::Null }.success(response))
    }

    pub fn method(&self) -> &str {
        self.body["subtype"].as_str().unwrap_or_default()
    }

    /// The use of a tool that it is about. `None` for a request that we do not know.
    pub fn tool_use(&self) -> Option<ToolUse> {
        let (body, hook) = (&self.body, &self.body["input"]);
        match self.method() {
            "can_use_tool" => {
                Some(ToolUse::new(&body["tool_use_id"], &body["tool_name"], &body["input"]))
            }
            "hook_callback" => Some(ToolUse {
                cwd: hook["cwd"].as_str().map(String::from),
                ..ToolUse::new(&hook["tool_use_id"], &hook["tool_name"], &hook["tool_input"])
            }),
            _ => None,
        }
    }

    pub fn is_hook(&self) -> bool {
        self.method() == "hook_callback"
    }

    /// The task of the sub-agent that it comes from.
    pub fn task(&self) -> Option<&str> {
        let about = if self.is_hook() { &self.body["input"] } else { &self.body };
        about["agent_id"].as_str()
    }

    /// Whether `path` is where Claude Code keeps long outputs and memories for the model to read.
    pub fn is_claudes_own(&self, path: &str) -> bool {
        let (hook, path) = (&self.body["input"], Path::new(path));
        let has = |name: &str| path.components().any(|part| part.as_os_str() == name);
        let projects =
            hook["transcript_path"].as_str().and_then(|file| Path::new(file).ancestors().nth(2));
        let is_memory =
            projects.is_some_and(|projects| path.starts_with(projects)) && has("memory");
        (is_memory || has(&text(&hook["session_id"])))
            && path.components().all(|part| part != Component::ParentDir)
    }

    /// A sub-agent is kept in the foreground, where its turn waits for it.
    pub fn judge(&self, tool: &ToolUse, verdict: Verdict) -> String {
        let mut output = match verdict {
            Verdict::LeftToClaude => json!({}),
            Verdict::MustAsk => json!({"permissionDecision": "ask"}),
            Verdict::Refused => denial(DECLINED),
        };
        if matches!(tool.name.as_str(), "Agent" | "Task") && tool.input.is_object() {
            output["updatedInput"] = tool.input.clone();
            output["updatedInput"]["run_in_background"] = false.into();
        }
        self.hook_reply(output)
    }

    /// Keeps Claude Code in its plan mode.
    pub fn plan_received(&self) -> String {
        let reason = "The user has your plan, and will answer in their next message. End your turn now, without repeating it.";
        self.hook_reply(denial(reason))
    }

    /// Its suggestions are never offered: they save rules.
    pub fn ask(&self, tool: &ToolUse, call: &ToolCall) -> Option<Ask> {
        let ask = match call.tool.as_str() {
            "AskUserQuestion" => {
                let questions: Vec<_> =
                    self.questions().map(|(id, asked)| question(id, asked)).collect();
                let title = questions.first()?.question.clone();
                Ask { questions, ..Ask::draft(AskType::Question, title, &[Decision::Decline]) }
            }
            _ => Ask::for_call(call, &[Decision::Accept, Decision::Decline, Decision::Cancel]),
        };
        let paths = match tool.reach() {
            // That of `Glob` is a pattern, which could lead anywhere.
            Reach::Reads(path) | Reach::Edits(path) if tool.name != "Glob" => vec![path],
            _ => Vec::new(),
        };
        Some(Ask { tool_call: Some(call.id.clone()), script: ask.command.clone(), paths, ..ask })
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
                let message = answer.note().unwrap_or(DECLINED.into());
                json!({"behavior": "deny", "message": message, "interrupt": decision == Decision::Cancel})
            }
        };
        self.success(response)
    }

    fn hook_reply(&self, mut output: Value) -> String {
        output["hookEventName"] = "PreToolUse".into();
        self.success(json!({"hookSpecificOutput": output}))
    }

    fn success(&self, response: Value) -> String {
        json!({"type": "control_response", "response": {"subtype": "success", "request_id": self.id, "response": response}}).to_string()
    }

    pub fn unsupported(&self) -> String {
        json!({"type": "control_response", "response": {"subtype": "error", "request_id": self.id, "error": "Not supported"}}).to_string()
    }
}

fn denial(reason: &str) -> Value {
    json!({"permissionDecision": "deny", "permissionDecisionReason": reason})
}

fn question(id: String, asked: &Value) -> Question {
    Question {
        id,
        header: text(&asked["header"]),
        question: text(&asked["question"]),
        options: list(&asked["options"]).map(choice).collect(),
        free_text: true,
        multiple: asked["multiSelect"] == true,
    }
}
