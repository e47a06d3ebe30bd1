//! An agent's tool calls, and its requests for permission to make them.

use std::path::Path;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Maker, edit};
use crate::{
    Ask, Decision,
    payload::{ToolCall, ToolResult, ToolStatus},
    wire::{diff::FileText, gemini, jsonrpc, list, text, tree},
};

/// A tool call, or the fields of it that have changed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tool(pub(super) Value);

/// Where a call is made.
pub struct Workspace<'a> {
    pub cwd: &'a Path,
    pub read: &'a dyn Fn(&str) -> FileText,
}

impl Workspace<'_> {
    pub fn absolute(&self, path: &str) -> String {
        let path = std::path::PathBuf::from_iter(self.cwd.join(path).components());
        path.to_string_lossy().into()
    }
}

impl Tool {
    pub fn id(&self) -> String {
        text(&self.0["toolCallId"])
    }

    pub fn absorb(&mut self, Self(change): Self) {
        overlay(&mut self.0, change);
    }

    /// What a request about this call asks for. It may be one step, such as leaving the workspace.
    pub fn as_requested(&self, Self(request): &Self) -> Self {
        let mut described = self.clone();
        described.absorb(Self(request.clone()));
        if self.is_of_kind(&described) && self.0["rawInput"].is_object() {
            // OpenCode's request leaves out the call's own input.
            let mut input = self.0["rawInput"].clone();
            overlay(&mut input, request["rawInput"].clone());
            described.0["rawInput"] = input;
        }
        described
    }

    /// Whether `other` is the same kind of call, or this one's kind is not known.
    pub fn is_of_kind(&self, other: &Self) -> bool {
        self.0["kind"].is_null() || self.0["kind"] == other.0["kind"]
    }

    /// While it is pending, its input may be incomplete.
    pub fn is_pending(&self) -> bool {
        self.0["status"].is_null() || self.0["status"] == "pending"
    }

    pub fn is_edit(&self) -> bool {
        matches!(self.0["kind"].as_str(), Some("edit" | "delete" | "move"))
    }

    /// Whether it holds the text before and after an edit, which its input alone does not tell.
    pub fn shows_edit(&self) -> bool {
        self.0["rawInput"].is_null() && edit::shown(&self.0).next().is_some()
    }

    pub fn call(&self, workspace: &Workspace) -> ToolCall {
        let (tool, input) = (&self.0, &self.0["rawInput"]);
        // Gemini CLI gives a call that it refuses no title, and begins each id with the tool's name.
        let id = self.id();
        let title = tool["title"].as_str().or(id.split("__").next()).unwrap_or_default().to_owned();
        let (name, title, input) = match tool["kind"].as_str().unwrap_or("other") {
            "execute" if tool["title"].is_string() || input["command"].is_string() => {
                let command = input["command"].as_str().map_or(title, String::from);
                let remark = self.output();
                let folder = input["workdir"].as_str().or(input["cwd"].as_str());
                let cwd = folder.or(gemini::folder(&remark)).map(|path| workspace.absolute(path));
                ("command", command.clone(), json!({"command": command, "cwd": cwd}))
            }
            _ if self.is_edit() => {
                let paths = Vec::from_iter(self.locations().map(|path| workspace.absolute(path)));
                let title =
                    if paths.is_empty() { title } else { format!("Edit {}", paths.join(", ")) };
                ("file_change", title, json!({"paths": paths, "diff": edit::diff(tool, workspace)}))
            }
            kind if input.is_null() && self.locations().next().is_some() => {
                (kind, title, json!({"paths": Vec::from_iter(self.locations())}))
            }
            kind => match input["filePath"].as_str().filter(|_| title == kind) {
                Some(path) => (kind, format!("{title} {path}"), input.clone()),
                None => (kind, title, input.clone()),
            },
        };
        ToolCall { id, tool: name.into(), title, input }
    }

    /// Of the first update of a call. Gemini CLI begins each id with the tool's name.
    pub fn name(&self, maker: Maker) -> Option<String> {
        let id = self.id();
        let gemini = id.split("__").next().map(|name| name.strip_prefix("mcp_").unwrap_or(name));
        gemini.filter(|_| maker == Maker::Gemini).or(self.0["title"].as_str()).map(String::from)
    }

    /// Gives `ask` what rules judge it by. Only Gemini CLI's title is known to be the whole command.
    pub fn describe(&self, ask: &mut Ask, maker: Maker, workspace: &Workspace) {
        let input = &self.0["rawInput"];
        if self.0["kind"] == "execute" {
            let title = self.0["title"].as_str().filter(|_| maker == Maker::Gemini);
            ask.script = input["command"].as_str().or(title).map(String::from);
            ask.cwd = self.call(workspace).input["cwd"].as_str().map(String::from);
        } else if self.is_edit() || self.0["kind"] == "read" {
            let paths =
                self.locations().chain(self.edited_paths()).chain(input["filePath"].as_str());
            ask.paths = Vec::from_iter(IndexSet::<_>::from_iter(
                paths.map(|path| workspace.absolute(path)),
            ));
        }
    }

    /// The file for which OpenCode asks to leave the workspace.
    pub fn outside_file(&self, maker: Maker) -> Option<&str> {
        let input = &self.0["rawInput"];
        input["filepath"]
            .as_str()
            .filter(|_| maker == Maker::OpenCode && input["parentDir"].is_string())
    }

    fn locations(&self) -> impl Iterator<Item = &str> {
        list(&self.0["locations"]).filter_map(|location| location["path"].as_str())
    }

    /// Every file that an edit would touch, the targets of moves included.
    pub fn edited_paths(&self) -> Vec<&str> {
        let shown = edit::shown(&self.0).filter_map(|change| change["path"].as_str());
        self.locations().chain(shown).filter(|_| self.0["kind"] == "edit").collect()
    }

    /// All of its output so far.
    pub fn output(&self) -> String {
        list(&self.0["content"]).filter_map(|part| part["content"]["text"].as_str()).collect()
    }

    /// Its result, once it has ended.
    pub fn result(&self) -> Option<ToolResult> {
        let (mut output, mut exit_code) =
            (self.output(), self.0["rawOutput"]["metadata"]["exit"].as_i64());
        if let Some(report) = gemini::command_report(&output)
            .filter(|_| self.0["kind"] == "execute" && exit_code.is_none())
        {
            (output, exit_code) = report;
        }
        let status = match self.0["status"].as_str()? {
            "completed" if exit_code.is_none_or(|code| code == 0) => ToolStatus::Completed,
            "completed" | "failed" => ToolStatus::Failed,
            _ => return None,
        };
        Some(ToolResult { id: self.id(), status, output, exit_code })
    }
}

/// Sets each field that `change` has.
fn overlay(object: &mut Value, change: Value) {
    let Value::Object(change) = change else { return };
    let change = change.into_iter().filter(|(_, value)| !value.is_null());
    match object {
        Value::Object(fields) => fields.extend(change),
        _ => *object = Value::Object(change.collect()),
    }
}

/// A `session/request_permission`.
#[derive(Serialize, Deserialize)]
pub struct Permission {
    id: jsonrpc::Id,
    pub tool: Tool,
    options: Value,
}

impl Permission {
    pub fn parse(id: jsonrpc::Id, params: &str) -> Self {
        let params = tree(params);
        Self { id, tool: Tool(params["toolCall"].clone()), options: params["options"].clone() }
    }

    /// The `always` options are never offered: an agent may save them as rules.
    pub fn ask(&self, call: &ToolCall) -> Ask {
        let all = [Decision::Accept, Decision::Decline, Decision::Cancel];
        Ask::for_call(call, &all[usize::from(self.option("allow_once").is_none())..])
    }

    /// Option ids differ from agent to agent, so an option is chosen by its kind.
    fn option(&self, kind: &str) -> Option<&Value> {
        list(&self.options).find(|option| option["kind"] == kind).map(|option| &option["optionId"])
    }

    pub fn answer(&self, decision: Decision) -> String {
        let chosen = match decision {
            Decision::Accept | Decision::AcceptForSession => self.option("allow_once"),
            Decision::Decline => self.option("reject_once"),
            Decision::Cancel => None,
        };
        let outcome = chosen.map_or(
            json!({"outcome": "cancelled"}),
            |id| json!({"outcome": "selected", "optionId": id}),
        );
        jsonrpc::reply(&self.id, &json!({"outcome": outcome}))
    }
}
