//! Claude Code's skills and MCP servers.

use serde_json::{Value, json};

use crate::{
    McpServer, McpStatus,
    wire::{jsonrpc::Call, list, text, tree},
};

pub struct SkillFile<'a> {
    pub name: Option<String>,
    pub description: String,
    pub body: &'a str,
}

/// Reads a `SKILL.md` that has LF line ends. `None` if it has no front matter, or is not for users.
pub fn skill(file: &str) -> Option<SkillFile<'_>> {
    let (head, body) = file
        .strip_prefix("---")?
        .trim_start_matches([' ', '\t'])
        .strip_prefix('\n')?
        .split_once("\n---")?;
    // People write values that are not YAML, such as one with a colon, and Claude Code takes them.
    let yaml: Value = serde_yaml_ng::from_str(head).unwrap_or_default();
    let field = |key: &str| {
        let on_its_line =
            || head.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        Some(yaml[key].as_str().or_else(on_its_line)?.trim().to_owned())
            .filter(|value| !value.is_empty())
    };
    (field("user-invocable").as_deref() != Some("false")).then(|| SkillFile {
        name: field("name"),
        description: field("description").unwrap_or_default(),
        body: body.trim(),
    })
}

pub fn list_mcp_servers() -> Call {
    Call::new("mcp_status", &json!({}))
}

pub fn mcp_servers(reply: &str) -> Vec<McpServer> {
    let server = |server: &Value| McpServer {
        name: text(&server["name"]),
        status: match server["status"].as_str() {
            Some("connected") => McpStatus::Connected,
            Some("pending") => McpStatus::Starting,
            Some("needs-auth") => McpStatus::NeedsLogin,
            Some("disabled") => McpStatus::Disabled,
            _ => McpStatus::Failed,
        },
        tools: list(&server["tools"]).map(|tool| text(&tool["name"])).collect(),
        error: server["error"].as_str().map(String::from),
    };
    list(&tree(reply)["mcpServers"]).map(server).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn spaces_at_the_ends_of_lines_change_nothing() {
        let skill = super::skill("--- \nname: greet \n--- \nThe body. \n").unwrap();
        assert_eq!((skill.name.as_deref(), skill.body), (Some("greet"), "The body."));
    }
}
