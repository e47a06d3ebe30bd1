//! The requests that codex sends us, and each one's own answer and refusal.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    Answer, Ask, AskType, Decision, Question,
    wire::{choice, list, shell, text},
};

pub(super) const COMMAND: &str = "item/commandExecution/requestApproval";
pub(super) const FILE_CHANGE: &str = "item/fileChange/requestApproval";
pub(super) const QUESTIONS: &str = "item/tool/requestUserInput";
pub(super) const ELICITATION: &str = "mcpServer/elicitation/request";
pub(super) const PERMISSIONS: &str = "item/permissions/requestApproval";
pub(super) const HOST_TOOL: &str = "item/tool/call";

/// A request from codex.
///
/// ```
/// # use serde_json::json;
/// # use turnwire::wire::codex::{RequestClass, ServerRequest};
/// let request = ServerRequest::new("mcpServer/elicitation/request", json!({"mode": "url"}));
/// assert_eq!(request.class(), RequestClass::Url);
/// assert_eq!(request.refusal(), Some(json!({"action": "decline"})));
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerRequest {
    method: String,
    params: Value,
}

/// What a [`ServerRequest`] wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RequestClass {
    /// Approval for a command.
    Command,
    /// Approval for a file change.
    FileChange,
    /// Approval for an MCP tool. It arrives as a form elicitation with a marker.
    ToolGate,
    /// Answers to questions.
    Questions,
    /// Answers to questions of which at least one is secret. Codex would save them in clear text.
    SecretQuestions,
    /// An MCP server's form.
    Form,
    /// A visit to an MCP server's page.
    Url,
    /// An elicitation in any other mode.
    OtherElicitation,
    /// A wider sandbox.
    Permissions,
    /// The result of one of the client's own tools.
    HostTool,
    /// Any other method, to be answered with the error -32601.
    Unknown,
}

impl ServerRequest {
    /// A request with this method and these params.
    pub fn new(method: impl Into<String>, params: Value) -> Self {
        Self { method: method.into(), params }
    }

    /// What it wants.
    pub fn class(&self) -> RequestClass {
        let params = &self.params;
        match self.method.as_str() {
            COMMAND => RequestClass::Command,
            FILE_CHANGE => RequestClass::FileChange,
            QUESTIONS
                if list(&params["questions"]).any(|question| question["isSecret"] == true) =>
            {
                RequestClass::SecretQuestions
            }
            QUESTIONS => RequestClass::Questions,
            ELICITATION => match params["mode"].as_str() {
                Some("form") if self.is_tool_gate() => RequestClass::ToolGate,
                Some("form") => RequestClass::Form,
                Some("url") => RequestClass::Url,
                _ => RequestClass::OtherElicitation,
            },
            PERMISSIONS => RequestClass::Permissions,
            HOST_TOOL => RequestClass::HostTool,
            _ => RequestClass::Unknown,
        }
    }

    /// The result that refuses it and lets the turn go on; `None` for an unknown method.
    pub fn refusal(&self) -> Option<Value> {
        (self.class() != RequestClass::Unknown).then(|| self.result(&Answer::decline()))
    }

    fn is_tool_gate(&self) -> bool {
        let fields = self.params["requestedSchema"]["properties"].as_object();
        self.params["_meta"]["codex_approval_kind"] == "mcp_tool_call"
            && fields.is_none_or(Map::is_empty)
    }

    pub(crate) fn method(&self) -> &str {
        &self.method
    }

    pub(crate) fn thread(&self) -> Option<&str> {
        self.params["threadId"].as_str()
    }

    pub(crate) fn turn(&self) -> Option<&str> {
        self.params["turnId"].as_str()
    }

    pub(crate) fn item(&self) -> Option<&str> {
        self.params["itemId"].as_str().or(self.params["callId"].as_str())
    }

    /// The ask to park, or the reason to refuse. `answerable` is what the caller has declared.
    pub(crate) fn ask(&self, answerable: &[AskType]) -> Result<Ask, &'static str> {
        use Decision::{Accept, AcceptForSession, Cancel, Decline};
        let params = &self.params;
        let text = |key| params[key].as_str().map(String::from);
        let declared = |kind, title: String, refusal| {
            if answerable.contains(&kind) {
                Ok(Ask::draft(kind, title, &[Accept, Decline]))
            } else {
                Err(refusal)
            }
        };
        let offered = |for_session: bool| {
            if for_session {
                &[Accept, AcceptForSession, Decline, Cancel][..]
            } else {
                &[Accept, Decline, Cancel][..]
            }
        };
        let message = || text("message").unwrap_or_default();
        let ask = match self.class() {
            RequestClass::Command => {
                // The list omits `decline`, which works, and has amendments, which save a rule.
                let listed = &params["availableDecisions"];
                let for_session =
                    listed.is_null() || list(listed).any(|name| name == "acceptForSession");
                let title = match params["networkApprovalContext"]["host"].as_str() {
                    Some(host) => format!("Reach {host}"),
                    None => "Run a command".into(),
                };
                let input =
                    params.get("additionalPermissions").filter(|wanted| !wanted.is_null()).cloned();
                let draft = Ask::draft(AskType::Command, title, offered(for_session));
                // Another kind, such as input for a running command, is not what its `command` says.
                let is_plain = params["kind"].as_str().is_none_or(|kind| kind == "command");
                let script =
                    text("command").filter(|_| is_plain).map(|command| shell::unwrapped(&command));
                Ask { command: text("command"), script, input, ..draft }
            }
            RequestClass::FileChange => {
                Ask::draft(AskType::FileChange, "Change files", offered(true))
            }
            RequestClass::ToolGate => {
                let meta = &params["_meta"];
                let for_session = meta["persist"] == "session"
                    || list(&meta["persist"]).any(|how| how == "session");
                // Before 0.177 only the message has the tool's name.
                let quoted =
                    || params["message"].as_str()?.strip_suffix("\"?")?.split_once("run tool \"");
                let tool = meta["tool_name"].as_str().or(quoted().map(|parts| parts.1));
                Ask {
                    tool: meta["tool_name"].as_str().map(String::from),
                    name: text("serverName")
                        .zip(tool)
                        .map(|(server, tool)| format!("{server}.{tool}")),
                    input: meta.get("tool_params").cloned(),
                    ..Ask::draft(AskType::Tool, message(), offered(for_session))
                }
            }
            RequestClass::Questions => {
                let questions: Vec<_> = list(&params["questions"]).map(question).collect();
                let title = questions.first().ok_or("it has no questions")?.question.clone();
                Ask { questions, ..Ask::draft(AskType::Question, title, &[Decline]) }
            }
            RequestClass::HostTool => {
                let title = format!("Call {}", text("tool").unwrap_or_default());
                let draft = Ask::draft(AskType::HostTool, title, &[Accept, Decline]);
                Ask { tool: text("tool"), input: params.get("arguments").cloned(), ..draft }
            }
            RequestClass::Form => Ask {
                input: params.get("requestedSchema").cloned(),
                ..declared(AskType::Form, message(), "this session does not fill in forms")?
            },
            RequestClass::Url => Ask {
                url: text("url"),
                ..declared(AskType::Url, message(), "this session does not open pages")?
            },
            RequestClass::Permissions => {
                let title = "Widen the sandbox for this turn".into();
                let draft = declared(
                    AskType::Permissions,
                    title,
                    "this session does not grant permissions",
                )?;
                Ask { input: params.get("permissions").cloned(), ..draft }
            }
            RequestClass::SecretQuestions => {
                return Err("it asks for a secret, which codex would save in clear text");
            }
            RequestClass::OtherElicitation => return Err("its mode is not supported"),
            RequestClass::Unknown => return Err("the method is not supported"),
        };
        Ok(Ask {
            tool_call: self.item().map(String::from),
            reason: text("reason"),
            cwd: text("cwd"),
            ..ask
        })
    }

    /// `answer` in this method's own shape.
    pub(crate) fn result(&self, answer: &Answer) -> Value {
        let granted = answer.decision.grants();
        let word = match answer.decision {
            Decision::Accept => "accept",
            Decision::AcceptForSession => "acceptForSession",
            Decision::Decline => "decline",
            Decision::Cancel => "cancel",
        };
        match self.class() {
            RequestClass::Command | RequestClass::FileChange | RequestClass::Unknown => {
                json!({"decision": word})
            }
            RequestClass::Questions | RequestClass::SecretQuestions => {
                let answers = answer
                    .answers
                    .iter()
                    .map(|(id, given)| (id.clone(), json!({"answers": given})));
                json!({"answers": answers.collect::<Map<_, _>>()})
            }
            RequestClass::ToolGate if answer.decision == Decision::AcceptForSession => {
                json!({"action": "accept", "_meta": {"persist": "session"}})
            }
            RequestClass::Form if granted => {
                json!({"action": word, "content": answer.content.clone().unwrap_or(json!({}))})
            }
            RequestClass::ToolGate
            | RequestClass::Form
            | RequestClass::Url
            | RequestClass::OtherElicitation => {
                json!({"action": word})
            }
            RequestClass::Permissions if granted => {
                json!({"permissions": self.params["permissions"], "scope": "turn"})
            }
            RequestClass::Permissions => json!({"permissions": {}}),
            RequestClass::HostTool => {
                let text = answer
                    .content
                    .as_ref()
                    .and_then(Value::as_str)
                    .unwrap_or("The call was declined.");
                json!({"success": granted, "contentItems": [{"type": "inputText", "text": text}]})
            }
        }
    }

    /// Whether codex interrupts the turn by itself when this is answered with `cancel`.
    pub(crate) fn cancel_interrupts(&self) -> bool {
        matches!(self.class(), RequestClass::Command | RequestClass::FileChange)
    }
}

fn question(question: &Value) -> Question {
    let options: Vec<_> = list(&question["options"]).map(choice).collect();
    Question {
        id: text(&question["id"]),
        header: text(&question["header"]),
        question: text(&question["question"]),
        free_text: options.is_empty() || question["isOther"] == true,
        multiple: false,
        options,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_method_is_refused_in_its_own_shape() {
        let secret = json!({"questions": [{"id": "a"}, {"id": "b", "isSecret": true}]});
        for (method, params, refusal) in [
            (QUESTIONS, secret, json!({"answers": {}})),
            (ELICITATION, json!({"mode": "form"}), json!({"action": "decline"})),
            (ELICITATION, json!({"mode": "url"}), json!({"action": "decline"})),
            (ELICITATION, json!({"mode": "telepathy"}), json!({"action": "decline"})),
            (PERMISSIONS, json!({"permissions": {"network": {}}}), json!({"permissions": {}})),
        ] {
            let request = ServerRequest::new(method, params);
            assert!(request.ask(&[]).is_err(), "{method}");
            assert_eq!(request.refusal(), Some(refusal));
        }
        assert_eq!(ServerRequest::new("item/hologram", json!({})).refusal(), None);
    }

    #[test]
    fn a_decision_that_saves_a_rule_is_never_offered() {
        let decisions = json!(["accept", {"acceptWithExecpolicyAmendment": {}}, "cancel"]);
        let ask =
            ServerRequest::new(COMMAND, json!({"availableDecisions": decisions})).ask(&[]).unwrap();
        let offered: Vec<_> = ask.options.iter().map(|option| option.id).collect();
        assert_eq!(offered, [Decision::Accept, Decision::Decline, Decision::Cancel]);
    }

    #[test]
    fn a_form_with_fields_is_no_tool_gate_whatever_its_marker() {
        let params = json!({
            "mode": "form",
            "_meta": {"codex_approval_kind": "mcp_tool_call"},
            "requestedSchema": {"properties": {"password": {"type": "string"}}},
        });
        assert_eq!(ServerRequest::new(ELICITATION, params).class(), RequestClass::Form);
    }
}
