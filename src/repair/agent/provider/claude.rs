//! Claude Code as a repair's agent. It runs as a session does.

use super::Provider;
use crate::{Config, process::locate, repair::agent::readiness::Probe, service::family::claude};

impl Provider {
    pub(super) async fn as_claude(&mut self, config: &Config, probe: Option<&Probe<'_>>) {
        if let Some(probe) = probe {
            self.require(probe.claude_login().await);
        }
        let [model, effort] = claude::users_choice(&config.environment);
        self.name_model(model.as_deref(), effort.as_deref(), None);
        let has = |name: &&str| locate::variable(&config.environment, name).is_some();
        self.key_variable =
            ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"].into_iter().find(has).map(String::from);
        let note = if self.is_interactive {
            "Claude Code has no sandbox here. It asks before each edit and command, and loads your own config, hooks and MCP servers."
        } else {
            "Claude Code has no sandbox here. Hooks, allow rules, skills and MCP servers are off; of the project's config, only its instructions and its deny and ask rules load."
        };
        self.notes.push(note.into());
    }
}
