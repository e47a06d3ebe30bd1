//! Standing answers to asks.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Decision, Error, Result};

/// Accepts or declines the asks that it matches. It has one of `command`, `path`, `tool` and `script`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
#[must_use]
pub struct Rule {
    /// `accept` or `decline`. A decline beats an accept.
    pub decision: Decision,
    /// The words that a command begins with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    /// A glob for files. A relative one starts at the session's folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// A glob for the name of a tool; that of an MCP tool is `SERVER.TOOL`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The exact text of a script.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// What a decline tells the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Rule {
    fn blank(decision: Decision) -> Self {
        Self { decision, command: None, path: None, tool: None, script: None, message: None }
    }

    /// For commands that begin with these words.
    pub fn command(decision: Decision, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: Some(words.into_iter().map(Into::into).collect()), ..Self::blank(decision) }
    }

    /// For the files that fit this glob.
    pub fn path(decision: Decision, glob: impl Into<String>) -> Self {
        Self { path: Some(glob.into()), ..Self::blank(decision) }
    }

    /// For the tools whose names fit this glob.
    pub fn tool(decision: Decision, glob: impl Into<String>) -> Self {
        Self { tool: Some(glob.into()), ..Self::blank(decision) }
    }

    /// For this very script.
    pub fn script(decision: Decision, text: impl Into<String>) -> Self {
        Self { script: Some(text.into()), ..Self::blank(decision) }
    }

    /// Makes a decline tell the model this.
    pub fn message(self, text: impl Into<String>) -> Self {
        Self { message: Some(text.into()), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let texts = Vec::from_iter([&self.path, &self.tool, &self.script].into_iter().flatten());
        let mut globs = self.path.iter().chain(&self.tool);
        let why = if !matches!(self.decision, Decision::Accept | Decision::Decline) {
            "its decision is `accept` or `decline`".into()
        } else if texts.len() + usize::from(self.command.is_some()) != 1 {
            "it takes one of `command`, `path`, `tool` and `script`".into()
        } else if self.command.as_ref().is_some_and(|words| {
            words.first().is_none_or(|program| {
                program.is_empty()
                    || words.len() == 1 && program.contains(' ') && !program.starts_with('/')
            })
        }) {
            r#"a command is a list of words, such as ["npm", "test"]"#.into()
        } else if texts.iter().any(|text| text.trim().is_empty()) {
            "it is empty".into()
        } else if self.path.as_ref().is_some_and(|glob| glob.starts_with("~/")) {
            "write the home folder in full".into()
        } else if self.path.as_ref().is_some_and(|glob| glob.ends_with('/')) {
            "end it with `/**` for all that is in a folder".into()
        } else if let Some(error) = globs.find_map(|glob| glob::Pattern::new(glob).err()) {
            error.msg.to_owned()
        } else if self.message.is_some() && self.decision == Decision::Accept {
            "only a decline has a message".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("the rule `{:.200}` does not work: {why}", self.to_string())))
    }
}

/// Such as `accept command npm test`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let command = self.command.as_ref().map(|words| words.join(" "));
        let parts = [
            ("command", &command),
            ("path", &self.path),
            ("tool", &self.tool),
            ("script", &self.script),
        ];
        f.write_str(self.decision.as_str())?;
        parts.iter().try_for_each(|(kind, text)| {
            text.iter().try_for_each(|text| write!(f, " {kind} {text}"))
        })
    }
}
