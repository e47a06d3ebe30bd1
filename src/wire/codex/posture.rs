//! A session's spec in codex's terms: sandbox, approval policy and configuration.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{AskForApproval, SandboxMode, ThreadSettings, reply::Configuration};
use crate::{Posture, SessionSpec, wire::descend};

/// Switched off for `converse`.
const TOOL_SWITCHES: &[&str] = &[
    "tools.update_plan.enabled",
    "tools.experimental_request_user_input.enabled",
    "features.shell_tool",
    "features.view_image",
    "features.multi_agent",
    "features.multi_agent_v2",
    "features.goals",
    "features.apps",
    "features.plugins",
    "features.image_generation",
    "features.tool_suggest",
    "features.sleep_tool",
];

/// A codex release, as far as behaviour depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    minor: u32,
}

impl Release {
    /// A version that cannot be read is taken for a recent one.
    pub fn of(version: &str) -> Self {
        let minor =
            version.strip_prefix("0.").and_then(|rest| rest.split('.').next()?.parse().ok());
        Self { minor: minor.filter(|minor| *minor > 0).unwrap_or(u32::MAX) }
    }

    pub fn takes_audio(self) -> bool {
        self.minor > 144
    }

    /// Whether `codex exec` marks its project as trusted in the user's `config.toml`.
    #[cfg(feature = "repair")]
    pub fn exec_writes_trust(self) -> bool {
        self.minor < 177
    }

    fn has_agents_switch(self) -> bool {
        self.minor > 144
    }
}

pub fn sandbox(posture: Posture) -> SandboxMode {
    match posture {
        Posture::Converse | Posture::ReadLocal => SandboxMode::ReadOnly,
        Posture::WorkspaceWrite | Posture::Ask => SandboxMode::WorkspaceWrite,
        Posture::Unrestricted => SandboxMode::DangerFullAccess,
    }
}

pub fn approval_policy(posture: Posture) -> AskForApproval {
    if posture == Posture::Ask { AskForApproval::OnRequest } else { AskForApproval::Never }
}

/// The settings to open a thread with. They are always read-only, and each turn widens them.
/// `tag` is the variable that marks this session's commands and MCP servers.
pub fn settings(
    spec: &SessionSpec,
    found: &Configuration,
    release: Release,
    tag: &str,
) -> ThreadSettings {
    let mut config = Config(spec.config.clone());
    config.set(&["shell_environment_policy", "set", tag], "1".into());
    let own_policy = Config(spec.config.clone()).table("shell_environment_policy");
    let allowed = own_policy
        .get("include_only")
        .and_then(Value::as_array)
        .unwrap_or(&found.allowed_variables);
    if !allowed.is_empty() {
        config.set(
            &["shell_environment_policy", "include_only"],
            allowed.iter().cloned().chain([tag.into()]).collect(),
        );
    }
    // Without this, codex 0.177 dials an unreachable model for ever.
    config.default(&["features", "unbounded_connection_retries"], false.into());
    config.default(&["tools", "update_plan", "enabled"], true.into());
    if spec.posture == Posture::Converse {
        config.set(&["web_search"], "disabled".into());
        let agents = release.has_agents_switch().then_some("agents.enabled");
        for switch in TOOL_SWITCHES.iter().copied().chain(agents) {
            config.set(&switch.split('.').collect::<Vec<_>>(), false.into());
        }
    }
    for (name, server) in mcp_servers(spec, found) {
        if server.switched_off {
            config.set(&["mcp_servers", &name, "enabled"], false.into());
        } else if server.is_process {
            config.set(&["mcp_servers", &name, "env", tag], "1".into());
        }
    }

    let mut settings = ThreadSettings::default();
    settings.cwd = Some(spec.cwd.to_string_lossy().into());
    settings.model.clone_from(&spec.model);
    settings.approval_policy = approval_policy(spec.posture);
    settings.developer_instructions.clone_from(&spec.instructions);
    settings.config = config.0;
    settings
}

/// Says what reaches past the posture. `rules` are the rule files that codex loads.
pub fn note(spec: &SessionSpec, found: &Configuration, rules: &[String]) -> Option<String> {
    if spec.posture == Posture::Unrestricted {
        return None;
    }
    let mut gaps = Vec::new();
    if !found.was_read {
        gaps.push(
            "Codex did not show its configuration, so its MCP servers and allow rules are unknown."
                .into(),
        );
    }
    if spec.posture == Posture::Converse {
        gaps.push(
            "Some models keep apply_patch, which the read-only sandbox blocks, and a JavaScript exec \
             tool with no shell, file or network access."
                .into(),
        );
    } else if !rules.is_empty() {
        let rules = rules.join(", ");
        gaps.push(format!(
            "A command that matches an allow rule runs outside the sandbox, unasked: see {rules}."
        ));
    }
    let running = mcp_servers(spec, found).into_iter().filter(|(_, server)| !server.switched_off);
    let names: Vec<_> = running.map(|(name, _)| name).collect();
    if !names.is_empty() {
        gaps.push(format!("MCP servers run outside the sandbox: {}.", names.join(", ")));
    }
    (!gaps.is_empty()).then(|| gaps.join(" "))
}

/// Whether the session uses the provider that `account/read` speaks of.
pub fn uses_default_provider(spec: &SessionSpec, found: &Configuration) -> bool {
    let default = found.model_provider.as_deref().unwrap_or("openai");
    spec.config.get("model_provider").is_none_or(|provider| provider == default)
}

pub fn chosen_model(spec: &SessionSpec) -> Option<&str> {
    spec.model.as_deref().or_else(|| spec.config.get("model")?.as_str())
}

pub fn chosen_effort(spec: &SessionSpec) -> Option<&str> {
    spec.config.get("model_reasoning_effort")?.as_str()
}

struct McpServer {
    is_process: bool,
    switched_off: bool,
}

/// The enabled servers of codex's configuration and the session's. `converse` keeps only those
/// that the session itself names.
fn mcp_servers(spec: &SessionSpec, found: &Configuration) -> BTreeMap<String, McpServer> {
    let own = Config(spec.config.clone()).table("mcp_servers");
    let mut servers = BTreeMap::new();
    for name in found.mcp_servers.keys().chain(own.keys()) {
        let field = |key| {
            let layers = [own.get(name), found.mcp_servers.get(name)];
            layers.into_iter().find_map(|server| server?.get(key).filter(|value| !value.is_null()))
        };
        if field("enabled") != Some(&Value::Bool(false)) {
            let switched_off = spec.posture == Posture::Converse && !own.contains_key(name);
            servers.insert(
                name.clone(),
                McpServer { is_process: field("command").is_some(), switched_off },
            );
        }
    }
    servers
}

/// Dotted keys. Codex applies them in no fixed order, so a key of ours must go inside a table of
/// the caller's that would otherwise overwrite it.
struct Config(BTreeMap<String, Value>);

impl Config {
    fn set(&mut self, path: &[&str], value: Value) {
        *self.entry(path) = value;
    }

    fn default(&mut self, path: &[&str], value: Value) {
        let entry = self.entry(path);
        if entry.is_null() {
            *entry = value;
        }
    }

    fn entry(&mut self, path: &[&str]) -> &mut Value {
        // A name with a dot in it can only be written inside a table.
        let dotted = path.iter().position(|name| name.contains('.')).unwrap_or(path.len());
        let given = (1..dotted).find(|&end| self.0.contains_key(&path[..end].join(".")));
        let (outer, inner) = path.split_at(given.unwrap_or(dotted));
        descend(self.0.entry(outer.join(".")).or_insert(Value::Null), inner.iter().copied())
    }

    /// All that is set under `name`, as one table.
    fn table(self, name: &str) -> Map<String, Value> {
        let mut table = Value::Null;
        for (key, value) in self.0 {
            let mut path = key.split('.');
            if path.next() == Some(name) {
                *descend(&mut table, path) = value;
            }
        }
        table.as_object().cloned().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Family;

    fn config(spec: SessionSpec, version: &str) -> BTreeMap<String, Value> {
        let servers = json!({"theirs": {"command": "x"}, "remote": {"url": "y"}});
        let mcp_servers = servers.as_object().unwrap().clone();
        let found = Configuration { mcp_servers, ..Configuration::default() };
        settings(&spec, &found, Release::of(version), "TAG").config
    }

    #[test]
    fn a_callers_table_cannot_switch_the_shell_back_on() {
        let spec = SessionSpec::new(Family::CODEX, "/w").posture(Posture::Converse);
        let config =
            config(spec.config("features", json!({"shell_tool": true, "x": 1})), "0.177.3");
        assert_eq!(config["features"]["shell_tool"], false);
        assert_eq!(config["features"]["x"], 1);
        assert!(!config.contains_key("features.shell_tool"));
        assert_eq!(config["mcp_servers.theirs.enabled"], false);
    }

    #[test]
    fn only_servers_that_are_processes_get_the_tag() {
        let spec = SessionSpec::new(Family::CODEX, "/w")
            .config("mcp_servers.own", json!({"command": "z"}));
        let config = config(spec, "0.177.3");
        assert_eq!(config["mcp_servers.own"], json!({"command": "z", "env": {"TAG": "1"}}));
        assert_eq!(config["mcp_servers.theirs.env.TAG"], "1");
        assert!(!config.contains_key("mcp_servers.remote.env.TAG"));
    }

    #[test]
    fn codex_0_144_is_not_sent_the_key_that_it_rejects() {
        let spec = SessionSpec::new(Family::CODEX, "/w").posture(Posture::Converse);
        assert!(!config(spec.clone(), "0.144.0").contains_key("agents.enabled"));
        assert_eq!(config(spec, "0.147.0")["agents.enabled"], false);
    }
}
