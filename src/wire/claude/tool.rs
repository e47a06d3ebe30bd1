//! A use of one of Claude Code's tools, and what it would do.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    payload::ToolCall,
    wire::{
        diff::{self, FileText},
        text,
    },
};

#[derive(Clone, Serialize, Deserialize)]
pub struct ToolUse {
    pub id: String,
    pub(super) name: String,
    pub(super) input: Value,
    /// Where its shell is. Only the hook says.
    pub cwd: Option<String>,
}

/// What a tool reaches.
pub enum Reach {
    Reads(String),
    Edits(String),
    Command,
    Web,
    Skill,
    /// Only the conversation, or a sub-agent whose calls are judged one by one.
    Nothing,
    Unknown,
}

impl ToolUse {
    pub(super) fn new(id: &Value, name: &Value, input: &Value) -> Self {
        Self { id: text(id), name: text(name), input: input.clone(), cwd: None }
    }

    pub fn reach(&self) -> Reach {
        let input = &self.input;
        match self.name.as_str() {
            "Read" => Reach::Reads(self.path("file_path")),
            "Grep" => Reach::Reads(self.path("path")),
            // A pattern can climb out of its folder, or start at the root.
            "Glob" => Reach::Reads(join(&self.path("path"), &text(&input["pattern"]))),
            "Write" | "Edit" => Reach::Edits(self.path("file_path")),
            "NotebookEdit" => Reach::Edits(self.path("notebook_path")),
            "Bash" => Reach::Command,
            "WebFetch" | "WebSearch" => Reach::Web,
            "Skill" => Reach::Skill,
            // Isolation makes a worktree, or runs the sub-agent on another machine.
            "Agent" | "Task" if input["isolation"].is_null() => Reach::Nothing,
            "AskUserQuestion" | "ToolSearch" | "TaskStop" | "StructuredOutput" => Reach::Nothing,
            _ => Reach::Unknown,
        }
    }

    pub fn ends_planning(&self) -> bool {
        self.name == "ExitPlanMode"
    }

    /// Claude Code adds it from the plan's file, if there is one.
    pub fn plan(&self) -> Option<String> {
        self.input["plan"].as_str().filter(|plan| !plan.trim().is_empty()).map(String::from)
    }

    fn path(&self, key: &str) -> String {
        let path = text(&self.input[key]);
        self.cwd.as_ref().map_or(path.clone(), |cwd| join(cwd, &path))
    }

    /// `read` gives a file as it is before the call.
    pub fn call(&self, read: impl Fn(&str) -> FileText) -> ToolCall {
        let (name, input, path) = (self.name.as_str(), &self.input, self.path("file_path"));
        let (tool, title, input) =
            match (name, name.strip_prefix("mcp__").and_then(|name| name.split_once("__"))) {
                ("Bash", _) => (
                    "command",
                    text(&input["command"]),
                    json!({"command": input["command"], "cwd": self.cwd}),
                ),
                ("Write" | "Edit", _) => (
                    "file_change",
                    format!("Edit {path}"),
                    json!({"paths": [path], "diff": self.diff(&path, &read(&path))}),
                ),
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
                _ => (
                    name,
                    format!("{name} {}", text(&input["file_path"])).trim_end().into(),
                    input.clone(),
                ),
            };
        ToolCall { id: self.id.clone(), tool: tool.into(), title, input }
    }

    fn diff(&self, path: &str, before: &FileText) -> String {
        let (old, new) = (text(&self.input["old_string"]), text(&self.input["new_string"]));
        let after = match before {
            _ if self.name == "Write" => Some(text(&self.input["content"])),
            FileText::Absent | FileText::Text(_) if old.is_empty() => Some(new.clone()),
            FileText::Text(content) => {
                edited(content, &old, &new, self.input["replace_all"] == true)
            }
            _ => None,
        };
        after.map_or_else(
            || diff::replacement(path, &old, &new),
            |after| diff::file(path, before, &FileText::Text(after)),
        )
    }
}

/// A path that starts at the home folder is outside all of ours, so it goes as one from the root.
fn join(folder: &str, path: &str) -> String {
    // Claude Code trims it, as JavaScript does.
    let path = path.trim_matches(|c: char| c.is_whitespace() && c != '\u{85}' || c == '\u{feff}');
    let root = if path.starts_with('~') { "/" } else { folder };
    std::path::Path::new(root).join(path).to_string_lossy().into()
}

/// `content` as Claude Code's `Edit` leaves it, if it holds `old`.
fn edited(content: &str, old: &str, new: &str, replaces_all: bool) -> Option<String> {
    let has_crlf = content.matches("\r\n").count() * 2 > content.matches('\n').count();
    let with_line_ends = |text: &str| {
        if has_crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text.into() }
    };
    // Deleting the end of a line takes its line end too.
    let whole_line = with_line_ends(&format!("{old}\n"));
    let takes_line_end = new.is_empty() && !old.ends_with('\n') && content.contains(&whole_line);
    let old = if takes_line_end { whole_line } else { with_line_ends(old) };
    let count = if replaces_all { usize::MAX } else { 1 };
    content.contains(&old).then(|| content.replacen(&old, &with_line_ends(new), count))
}
