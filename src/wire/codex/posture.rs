//! A session's posture in the terms of codex's configuration, and what reaches past it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ThreadSettings,
    config::{ConfigLayers, Overrides, entries},
    confinement::Confinement,
    tool_log,
};
use crate::{Posture, wire::list};

const POLICY: &str = "shell_environment_policy";
/// The MCP server behind ChatGPT's connectors.
const CONNECTORS: &str = "codex_apps";

/// Switched off for `converse`.
const TOOL_SWITCHES: &[&str] = &[
    "tools.update_plan.enabled",
    "tools.experimental_request_user_input.enabled",
    "features.shell_tool",
    "features.view_image",
    "features.multi_agent",
    "features.multi_agent_v2",
    "features.goals",
    "features.plugins",
    "features.image_generation",
    "features.tool_suggest",
    "features.sleep_tool",
];

/// Features that also have an older name, which beats the newer.
const OLDER_NAMES: [(&str, &str); 3] =
    [("apps", "connectors"), ("multi_agent", "collab"), ("image_generation", "imagegenext")];

/// A codex release, as far as behaviour depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

    pub fn forks_before_a_turn(self) -> bool {
        self.minor >= 147
    }

    pub fn takes_audio(self) -> bool {
        self.minor > 144
    }

    /// Whether `codex exec` marks its project as trusted in the user's `config.toml`.
    #[cfg(feature = "repair")]
    pub fn exec_writes_trust(self) -> bool {
        self.minor < 177
    }

    /// Whether a turn can name a permission profile that only its thread's `config` defines.
    pub fn turns_see_thread_profiles(self) -> bool {
        self.minor >= 177
    }

    /// Whether its snapshot of the user's shell brings back the variables that commands are not to get.
    fn snapshot_ignores_excludes(self) -> bool {
        self.minor < 177
    }

    fn has_agents_switch(self) -> bool {
        self.minor > 144
    }
}

/// How a session's own processes are told apart and set up.
pub struct Variables<'a> {
    /// The variable that marks its commands and MCP servers.
    pub tag: &'a str,
    /// The user's own values of those that [`tool_log`] replaces.
    pub replaced: &'a [(String, String)],
    /// A further one that its commands must not get.
    pub added: Option<&'a str>,
}

/// The settings to open a thread with. They are always read-only, and each turn widens them.
pub fn settings(
    layers: &ConfigLayers,
    confinement: &Confinement,
    release: Release,
    variables: &Variables,
) -> ThreadSettings {
    let (spec, mut config) = (layers.spec, layers.overrides());
    mark_commands(&mut config, layers, variables.tag);
    if spec.connect.is_none() && !layers.found.files.is_null() {
        hide_our_variables(&mut config, layers, release, variables.replaced, variables.added);
    }
    confinement.add_profiles(&mut config);
    // Without this, codex 0.177 dials an unreachable model for ever.
    config.default(&["features", "unbounded_connection_retries"], false);
    config.default(&["tools", "update_plan", "enabled"], true);
    if spec.posture == Posture::Converse {
        config.set(&["web_search"], "disabled");
        let agents = release.has_agents_switch().then_some("agents.enabled");
        for switch in TOOL_SWITCHES.iter().copied().chain(agents) {
            config.set(&switch.split('.').collect::<Vec<_>>(), false);
        }
    }
    if spec.posture == Posture::Ask {
        ask_about_connectors(&mut config, layers);
    } else if !has_connectors(layers) {
        config.set(&["features", "apps"], false);
    }
    for (name, older) in OLDER_NAMES {
        let is_off = config.0.get(&format!("features.{name}")).is_some_and(|value| value == false);
        if is_off && layers.merged["features"][older] == true {
            config.set(&["features", older], false);
        }
    }
    for (name, server) in mcp_servers(layers) {
        if server.switched_off {
            config.set(&["mcp_servers", name, "enabled"], false);
        } else if server.is_process {
            config.set(&["mcp_servers", name, "env", variables.tag], "1");
        }
    }

    let mut settings = ThreadSettings::default();
    settings.cwd = Some(spec.cwd.to_string_lossy().into());
    settings.model.clone_from(&spec.model);
    settings.approval_policy = confinement.approval_policy;
    // Ours would otherwise take the place of the user's.
    let users_own = layers.merged["developer_instructions"].as_str();
    settings.developer_instructions = spec
        .instructions
        .as_ref()
        .map(|ours| users_own.map_or(ours.clone(), |own| format!("{own}\n\n{ours}")));
    settings.config = config.0;
    settings
}

fn mark_commands(config: &mut Overrides, layers: &ConfigLayers, tag: &str) {
    let policy = &layers.merged[POLICY];
    config.set(&[POLICY, "set", tag], "1");
    if list(&policy["include_only"]).next().is_some() {
        config.set(&[POLICY, "include_only"], extended(&policy["include_only"], &[tag]));
    } else if entries(&policy["filters"]).any(|(_, action)| action == "include") {
        config.set(&[POLICY, "filters", tag], "include");
    }
}

/// Commands get the user's own values of the variables that [`tool_log`] sets and of `added`, which are `replaced`.
pub fn hide_our_variables(
    config: &mut Overrides,
    layers: &ConfigLayers,
    release: Release,
    replaced: &[(String, String)],
    added: Option<&str>,
) {
    let policy = &layers.merged[POLICY];
    let ours = Vec::from_iter(tool_log::VARIABLES.map(|(name, _)| name).into_iter().chain(added));
    if policy["filters"].is_object() {
        ours.iter().for_each(|name| config.set(&[POLICY, "filters", name], "exclude"));
    } else {
        config.set(&[POLICY, "exclude"], extended(&policy["exclude"], &ours));
    }
    for (name, value) in replaced.iter().filter(|(name, _)| policy["set"][name].is_null()) {
        config.set(&[POLICY, "set", name], value.as_str());
    }
    if release.snapshot_ignores_excludes() {
        config.default(&["features", "shell_snapshot"], false);
    }
}

/// A list of ours takes the place of the user's, so it has to hold that too.
fn extended(own: &Value, more: &[&str]) -> Value {
    list(own).cloned().chain(more.iter().map(|name| Value::from(*name))).collect()
}

/// A ChatGPT connector acts on the user's accounts, where no sandbox reaches.
fn has_connectors(layers: &ConfigLayers) -> bool {
    layers.spec.posture.can_ask() || layers.own["features"]["apps"] == true
}

/// Left alone, codex runs a connector's tool unasked unless it is marked as destructive.
fn ask_about_connectors(config: &mut Overrides, layers: &ConfigLayers) {
    fn tighten<'a>(config: &mut Overrides, path: &mut Vec<&'a str>, table: &'a Value, own: &Value) {
        for (key, value) in entries(table) {
            path.push(key);
            if key.ends_with("approval_mode") && value != "prompt" && own[key].is_null() {
                config.set(path, "writes");
            }
            tighten(config, path, value, &own[key]);
            path.pop();
        }
    }
    const MODE: &str = "default_tools_approval_mode";
    let apps = &layers.merged["apps"];
    if apps["_default"][MODE].is_null() {
        config.set(&["apps", "_default", MODE], "writes");
    }
    tighten(config, &mut vec!["apps"], apps, &layers.own["apps"]);
}

/// Whether plugins may bring MCP servers, which codex's configuration does not list.
pub fn may_have_plugin_servers(layers: &ConfigLayers) -> bool {
    !matches!(layers.spec.posture, Posture::Converse | Posture::Unrestricted)
        && layers.merged["features"]["plugins"] != false
        && entries(&layers.merged["plugins"]).any(|(_, plugin)| plugin["enabled"] != false)
}

/// What codex loads besides its configuration.
#[derive(Default, Serialize, Deserialize)]
pub struct Loaded {
    pub rule_files: Vec<String>,
    /// The names of its MCP servers, where it was asked.
    pub servers: Vec<String>,
}

/// Says what reaches past the posture.
pub fn note(layers: &ConfigLayers, loaded: &Loaded) -> Option<String> {
    let posture = layers.spec.posture;
    if posture == Posture::Unrestricted {
        return None;
    }
    let mut gaps = Vec::new();
    if layers.found.files.is_null() {
        gaps.push(
            "Codex did not show its configuration, so its MCP servers and allow rules are unknown."
                .into(),
        );
    }
    if posture == Posture::Converse {
        gaps.push(
            "Some models keep apply_patch, which the read-only sandbox blocks, and a JavaScript exec \
             tool with no shell, file or network access."
                .into(),
        );
    } else if !loaded.rule_files.is_empty() {
        let rules = loaded.rule_files.join(", ");
        gaps.push(format!(
            "A command that matches an allow rule runs outside the sandbox, unasked: see {rules}."
        ));
    }
    let running = mcp_servers(layers).into_iter().filter(|(_, server)| !server.switched_off);
    let is_unlisted =
        |name: &&str| *name != CONNECTORS && layers.merged["mcp_servers"][*name].is_null();
    let of_plugins = loaded.servers.iter().map(String::as_str).filter(is_unlisted);
    let names = Vec::from_iter(running.map(|(name, _)| name).chain(of_plugins));
    if !names.is_empty() {
        gaps.push(format!("MCP servers run outside the sandbox: {}.", names.join(", ")));
    }
    if !posture.can_ask() && has_connectors(layers) {
        gaps.push(format!(
            "ChatGPT's connectors ({CONNECTORS}) are switched on, and may write unasked."
        ));
    }
    (!gaps.is_empty()).then(|| gaps.join(" "))
}

struct McpServer {
    is_process: bool,
    switched_off: bool,
}

/// The enabled servers of codex's configuration and the session's. `converse` keeps only those
/// that the session itself names.
fn mcp_servers<'a>(layers: &'a ConfigLayers) -> BTreeMap<&'a str, McpServer> {
    let enabled =
        entries(&layers.merged["mcp_servers"]).filter(|(_, server)| server["enabled"] != false);
    let describe = |(name, server): (&'a str, &Value)| {
        let switched_off =
            layers.spec.posture == Posture::Converse && layers.own["mcp_servers"][name].is_null();
        (name, McpServer { is_process: !server["command"].is_null(), switched_off })
    };
    enabled.map(describe).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Family, SessionSpec, wire::codex::config::Configuration};

    fn config(spec: SessionSpec, version: &str) -> BTreeMap<String, Value> {
        let servers = json!({"theirs": {"command": "x"}, "remote": {"url": "y"}});
        let found =
            Configuration { files: json!({"mcp_servers": servers}), ..Configuration::default() };
        let (layers, release) =
            (ConfigLayers::new(&spec, &found, &Value::Null), Release::of(version));
        let variables = Variables { tag: "TAG", replaced: &[], added: None };
        settings(&layers, &Confinement::of(&layers, release), release, &variables).config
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
