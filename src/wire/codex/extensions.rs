//! Codex's skills and MCP servers.

use serde_json::{Value, json};

use super::{config::entries, params::Call};
use crate::{
    McpServer, McpStatus, Skill,
    wire::{list, text, tree},
};

pub fn list_skills(cwd: &str) -> Call {
    Call::new("skills/list", &json!({"cwds": [cwd], "forceReload": true}))
}

pub fn skills(result: &str) -> Vec<Skill> {
    let skill = |skill: &Value| Skill {
        name: text(&skill["name"]),
        description: text(&skill["description"]),
        path: text(&skill["path"]).into(),
    };
    list(&tree(result)["data"][0]["skills"])
        .filter(|skill| skill["enabled"] != false)
        .map(skill)
        .collect()
}

pub fn mcp_servers(result: &str) -> Vec<McpServer> {
    let server = |server: &Value| {
        let status = match server["runtimeStatus"].as_str() {
            Some("connected") => McpStatus::Connected,
            Some("starting" | "notStarted") => McpStatus::Starting,
            Some("authenticationRequired") => McpStatus::NeedsLogin,
            Some("disabled") => McpStatus::Disabled,
            // Codex 0.147 gives no status.
            None if server["serverInfo"].is_object() => McpStatus::Connected,
            None if server["authStatus"] == "notLoggedIn" => McpStatus::NeedsLogin,
            _ => McpStatus::Failed,
        };
        let tools = entries(&server["tools"]).map(|(name, _)| name.into()).collect();
        let error = server["toolsError"].as_str().map(String::from);
        McpServer { name: text(&server["name"]), status, tools, error }
    };
    list(&tree(result)["data"]).map(server).collect()
}
