//! A request from the engine that waits for a person.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    AskId,
    payload::{ToolCall, is_default},
};

/// The payload of an `approval_request` event. Settle it with
/// [`Session::answer`](crate::Session::answer).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Ask {
    pub(crate) id: AskId,
    /// What is being asked for.
    #[serde(rename = "type")]
    pub kind: AskType,
    /// One line to show.
    pub title: String,
    /// The id of the `tool_call` event that this holds up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call: Option<String>,
    /// The agent's own justification.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The command that would run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The same with no shell around it, as rules see it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// The files that would be changed or read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// The folder that it would run in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// The change that would be made, as a unified diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// The name of the tool that would run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The tool's name as rules see it; that of an MCP tool is `SERVER.TOOL`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A tool's arguments, a form's JSON Schema, or the permissions wanted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Value>,
    /// The page that the person is asked to visit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The decisions on offer. Any other is an error.
    #[serde(default)]
    pub options: Vec<AskOption>,
    /// The questions, all of which need an answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
    /// Whether the agent works on meanwhile. The answers reach it as a steering prompt, and the ask
    /// closes with its turn.
    #[serde(rename = "async", default, skip_serializing_if = "is_default")]
    pub is_async: bool,
    /// Whether a rule or the policy answers it at once, so that it needs nobody.
    #[serde(default, skip_serializing_if = "is_default")]
    pub automatic: bool,
}

impl Ask {
    /// The id to answer with.
    pub fn id(&self) -> &AskId {
        &self.id
    }

    /// Whether `decision` is among the options.
    pub fn offers(&self, decision: Decision) -> bool {
        self.options.iter().any(|option| option.id == decision)
    }

    /// Puts `accept_for_session` after `accept`.
    pub(crate) fn offer_for_session(&mut self) {
        let id = Decision::AcceptForSession;
        if self.offers(Decision::Accept) && !self.offers(id) {
            self.options.insert(1, AskOption { id, label: id.label().into() });
        }
    }

    /// A draft that asks whether `call` may go ahead.
    pub(crate) fn for_call(call: &ToolCall, offered: &[Decision]) -> Self {
        let text = |key: &str| call.input[key].as_str().map(String::from);
        let ask = match call.tool.as_str() {
            "command" => Self {
                command: text("command"),
                cwd: text("cwd"),
                ..Self::draft(AskType::Command, "Run a command", offered)
            },
            "file_change" => Self {
                diff: text("diff"),
                paths: call.paths(),
                ..Self::draft(AskType::FileChange, &*call.title, offered)
            },
            tool => Self {
                tool: Some(tool.into()),
                name: Some(if tool == "mcp" { call.title.clone() } else { tool.into() }),
                input: Some(call.input.clone()),
                ..Self::draft(AskType::Tool, &*call.title, offered)
            },
        };
        Self { tool_call: Some(call.id.clone()), ..ask }
    }

    /// An ask with no id yet: the session gives it one when it parks it.
    pub(crate) fn draft(kind: AskType, title: impl Into<String>, offered: &[Decision]) -> Self {
        let option = |&id: &Decision| AskOption { id, label: id.label().into() };
        Self {
            id: AskId::trusted(""),
            kind,
            title: title.into(),
            tool_call: None,
            reason: None,
            command: None,
            cwd: None,
            diff: None,
            tool: None,
            input: None,
            url: None,
            options: offered.iter().map(option).collect(),
            questions: Vec::new(),
            is_async: false,
            automatic: false,
            script: None,
            paths: Vec::new(),
            name: None,
        }
    }
}

words! {
    /// What an [`Ask`] is for.
    AskType, "a type of ask" {
        /// Running a command outside the sandbox.
        Command = "command",
        /// Changing files outside the workspace.
        FileChange = "file_change",
        /// Calling an MCP tool, or one of the engine's own.
        Tool = "tool",
        /// One or more questions.
        Question = "question",
        /// A call to a [`HostTool`](crate::HostTool), waiting for its result.
        HostTool = "host_tool",
        /// An MCP server's form. Refused unless the session declares that it can answer one.
        Form = "form",
        /// An MCP server's request to visit a page. Refused unless declared.
        Url = "url",
        /// A wider sandbox for this turn. Refused unless declared.
        Permissions = "permissions",
        /// Starting the agent of a repair.
        Repair = "repair",
    }
}

words! {
    /// How an ask is settled. None of these saves a rule beyond the session.
    Decision, "a decision" {
        /// Allow it this once.
        Accept = "accept",
        /// Allow it, and add a rule to the session that allows the same again.
        AcceptForSession = "accept_for_session",
        /// Refuse it, and let the turn go on.
        Decline = "decline",
        /// Refuse it, and interrupt the turn.
        Cancel = "cancel",
    }
}

impl Decision {
    fn label(self) -> &'static str {
        match self {
            Self::Accept => "Accept",
            Self::AcceptForSession => "Accept for this session",
            Self::Decline => "Decline",
            Self::Cancel => "Cancel the turn",
        }
    }

    pub(crate) fn grants(self) -> bool {
        matches!(self, Self::Accept | Self::AcceptForSession)
    }
}

/// One decision on offer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct AskOption {
    /// The decision.
    pub id: Decision,
    /// Text for its button.
    pub label: String,
}

/// One question of an ask.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Question {
    /// The key to answer under.
    pub id: String,
    /// A short heading.
    pub header: String,
    /// The question itself.
    pub question: String,
    /// Suggested answers. Answer with a label.
    pub options: Vec<Choice>,
    /// Whether an answer outside `options` is allowed.
    pub free_text: bool,
    /// Whether several answers may be chosen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub multiple: bool,
}

/// A suggested answer to a [`Question`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Choice {
    /// The answer.
    pub label: String,
    /// What choosing it means.
    pub description: String,
}
