//! The settings that Claude Code says it has loaded.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ToolUse;
use crate::wire::{list, text};

#[derive(Serialize, Deserialize)]
pub struct Settings {
    /// The allow rules that count. `None` if Claude Code did not show them.
    allowed: Option<Vec<String>>,
    /// The deny and ask rules of every source.
    #[serde(default)]
    restricted: Option<Vec<String>>,
    #[serde(default)]
    pub model: Option<String>,
    pub has_hooks: bool,
    /// What is wrong in its settings files.
    pub errors: Vec<String>,
}

impl Settings {
    pub const UNKNOWN: Self =
        Self { allowed: None, restricted: None, model: None, has_hooks: false, errors: Vec::new() };

    /// Reads the reply to `get_settings`. A project's allow rules and hooks are listed, and ignored.
    pub(super) fn read(reply: &Value) -> Self {
        let is_the_users = |source: &&Value| {
            source["source"] != "projectSettings" && source["source"] != "localSettings"
        };
        let own = || list(&reply["sources"]).filter(is_the_users).map(|source| &source["settings"]);
        let error = |error: &Value| {
            let place = format!("{} {}", text(&error["file"]), text(&error["path"]));
            format!("claude ignores a setting in {}: {}", place.trim_end(), text(&error["message"]))
        };
        Self {
            allowed: reply["sources"].is_array().then(|| {
                own()
                    .flat_map(|settings| list(&settings["permissions"]["allow"]))
                    .map(text)
                    .collect()
            }),
            restricted: reply["sources"].as_array().map(|sources| {
                let lists = sources.iter().flat_map(|source| {
                    ["deny", "ask"].map(|key| &source["settings"]["permissions"][key])
                });
                lists.flat_map(list).map(text).collect()
            }),
            model: reply["applied"]["model"].as_str().map(String::from),
            has_hooks: reply["effective"]["disableAllHooks"] != true
                && own().any(|settings| {
                    settings["hooks"].as_object().is_some_and(|hooks| !hooks.is_empty())
                }),
            errors: list(&reply["errors"]).map(error).collect(),
        }
    }

    /// Whether a rule could keep Claude Code from reading this file. It errs on the side of yes, by letting
    /// a pattern begin in any folder.
    pub fn may_hide(&self, path: &str) -> bool {
        let options = glob::MatchOptions { case_sensitive: false, ..Default::default() };
        let matches = |pattern: String| {
            glob::Pattern::new(&pattern).map_or(true, |glob| glob.matches_with(path, options))
        };
        let covers = |rule: &String| {
            let (name, pattern) = rule.split_once('(').unwrap_or((rule, "*)"));
            let parts = pattern.strip_suffix(')').unwrap_or(pattern).split('/');
            let pattern =
                Vec::from_iter(parts.filter(|part| !["", ".", "..", "~"].contains(part))).join("/");
            (name == "Read" || name == "*")
                && (pattern.is_empty()
                    || pattern.contains(['{', '\\'])
                    || matches(format!("**/{pattern}"))
                    || matches(format!("**/{pattern}/**")))
        };
        self.restricted.as_ref().is_none_or(|rules| rules.iter().any(covers))
    }

    /// Whether an allow rule could cover this call. It errs on the side of yes.
    pub fn may_allow(&self, tool: &ToolUse) -> bool {
        let covers = |rule: &String| {
            let (name, pattern) = rule.split_once('(').unwrap_or((rule, ""));
            let first_word = String::from_iter(pattern.chars().take_while(|c| c.is_alphanumeric()));
            // Quotes and backslashes can split a word in a command.
            let command = tool.input["command"]
                .as_str()
                .map(|command| command.replace(['"', '\'', '\\'], ""));
            (name == tool.name || name.contains('*'))
                && command.is_none_or(|command| command.contains(&first_word))
        };
        self.allowed.as_ref().is_none_or(|rules| rules.iter().any(covers))
    }
}
