//! `codex exec`: its command line, and the events that it prints with `--json`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{
    config::{self, ConfigLayers, Configuration},
    confinement::Confinement,
    posture::{self, Release},
    users_setup::{SECRET_VARIABLES, UsersSetup},
};
use crate::{
    Payload, SessionSpec,
    payload::{Message, Plan, Step, StepStatus, ToolCall, ToolResult, ToolStatus, Usage},
    wire::{Printed, list, text},
};

pub struct Exec<'a> {
    pub release: Release,
    pub auto_approve: bool,
    pub network: bool,
    /// The user's `config.toml`, of which the denied paths and `setup` are kept.
    pub users_config: Value,
    pub setup: &'a UsersSetup,
    pub spec: &'a SessionSpec,
    /// The user's own values of the variables that make it log its tool calls.
    pub replaced_variables: &'a [(String, String)],
    /// The folders that codex might mark as trusted.
    pub projects: &'a [PathBuf],
    pub caches: &'a [PathBuf],
}

impl Exec<'_> {
    pub fn arguments(&self) -> Vec<String> {
        let approval = if self.auto_approve { "never" } else { "on-request" };
        let spec = self.spec.clone().network(self.network);
        let found = Configuration { files: self.users_config.clone(), ..Configuration::default() };
        let confinement =
            Confinement::of(&ConfigLayers::new(&spec, &found, &Value::Null), self.release);
        // The flag would drop the permission profile.
        let sandbox = if confinement.has_limits() { "" } else { " --sandbox workspace-write" };
        let fixed = format!(
            "--ask-for-approval {approval} exec{sandbox} --disable hooks --ephemeral \
             --ignore-user-config --ignore-rules --color never --json"
        );
        let mut arguments: Vec<String> = fixed.split(' ').map(String::from).collect();
        let name = |path: &Path| path.to_string_lossy().into_owned();
        let untrusted =
            self.projects.iter().map(|root| (name(root), json!({"trust_level": "untrusted"})));
        let ours = [
            self.network.then(|| ("sandbox_workspace_write.network_access", true.into())),
            self.release.exec_writes_trust().then(|| ("projects", Value::from_iter(untrusted))),
        ];
        let (mut config, unread) = (config::for_repair(self.spec), Configuration::default());
        let layers = ConfigLayers::new(self.spec, &unread, &Value::Null);
        config.add_defaults(&self.setup.settings);
        posture::hide_our_variables(
            &mut config,
            &layers,
            self.release,
            self.replaced_variables,
            (!self.setup.variables.is_empty()).then_some(SECRET_VARIABLES),
        );
        confinement.add_profile_for_exec(&mut config);
        let theirs = config.0.iter().map(|(key, value)| (key.as_str(), value.clone()));
        for (key, value) in theirs.chain(ours.into_iter().flatten()) {
            arguments.extend(["-c".into(), format!("{key}={}", toml(&value))]);
        }
        arguments.extend(self.caches.iter().flat_map(|cache| ["--add-dir".into(), name(cache)]));
        arguments.push("-".into());
        arguments
    }
}

/// JSON's scalars are TOML too; only tables are written differently.
fn toml(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(toml)).join(",")),
        Value::Object(table) => {
            let entry = |(key, value): (&String, _)| {
                let is_bare =
                    !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                format!(
                    "{}={}",
                    if is_bare { key.clone() } else { json!(key).to_string() },
                    toml(value)
                )
            };
            format!("{{{}}}", Vec::from_iter(table.iter().map(entry)).join(","))
        }
        scalar => scalar.to_string(),
    }
}

pub fn parse(line: &str) -> serde_json::Result<Printed> {
    let event: Value = serde_json::from_str(line)?;
    let count = |name| event["usage"][name].as_u64().unwrap_or(0);
    Ok(match event["type"].as_str().unwrap_or_default() {
        stage @ ("item.started" | "item.updated" | "item.completed") => {
            item(&event["item"], stage == "item.completed")
        }
        "turn.completed" => Printed::Usage(Usage::new(
            count("input_tokens"),
            count("cached_input_tokens"),
            count("output_tokens"),
            count("reasoning_output_tokens"),
        )),
        "turn.failed" => Printed::Failed(super::failure::cause(&event["error"])),
        // The last one comes again as `turn.failed`.
        "error" if text(&event["message"]).starts_with("Reconnecting") => {
            Printed::Event(Payload::Notice(Message::new("retrying", text(&event["message"]))))
        }
        _ => Printed::Other,
    })
}

fn item(item: &Value, is_over: bool) -> Printed {
    let id = text(&item["id"]);
    let (tool, title, input) = match item["type"].as_str().unwrap_or_default() {
        kind @ ("agent_message" | "reasoning") if is_over => {
            return Printed::Speech {
                id,
                is_thought: kind == "reasoning",
                text: text(&item["text"]),
            };
        }
        "error" if is_over => {
            return Printed::Event(Payload::Notice(Message::new(
                "engine_warning",
                text(&item["message"]),
            )));
        }
        "todo_list" if !is_over => {
            let step = |entry: &Value| Step {
                step: text(&entry["text"]),
                status: if entry["completed"] == true {
                    StepStatus::Completed
                } else {
                    StepStatus::Pending
                },
            };
            return Printed::Event(Payload::Plan(Plan {
                steps: list(&item["items"]).map(step).collect(),
            }));
        }
        "command_execution" => {
            ("command", text(&item["command"]), json!({"command": item["command"]}))
        }
        "file_change" => {
            let paths: Vec<_> =
                list(&item["changes"]).map(|change| text(&change["path"])).collect();
            ("file_change", format!("Edit {}", paths.join(", ")), json!({"paths": paths}))
        }
        "mcp_tool_call" => (
            "mcp",
            format!("{}.{}", text(&item["server"]), text(&item["tool"])),
            json!({"server": item["server"], "tool": item["tool"], "arguments": item["arguments"]}),
        ),
        "web_search" => (
            "web_search",
            format!("Search the web {}", text(&item["query"])),
            json!({"query": item["query"]}),
        ),
        _ => return Printed::Other,
    };
    let result = is_over.then(|| ToolResult {
        id: id.clone(),
        status: item["status"]
            .as_str()
            .unwrap_or("completed")
            .parse()
            .unwrap_or(ToolStatus::Unknown),
        output: text(&item["aggregated_output"]),
        exit_code: item["exit_code"].as_i64(),
    });
    Printed::Tool(ToolCall { id, tool: tool.into(), title, input }, result)
}
