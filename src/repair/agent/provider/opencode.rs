//! OpenCode as a repair's agent.

use tokio::time::timeout;

use super::Provider;
use crate::{
    Config, Error, ErrorKind, Family, Result,
    plumbing::random,
    process::locate,
    repair::agent::readiness::Probe,
    service::family::opencode::{self, Sources, refuse_project_plugins, served},
    wire::{
        opencode::{Setting, default_agent},
        opencode_run,
    },
};

impl Provider {
    /// Gives the arguments, unless they are those of a session.
    pub(super) async fn as_opencode(
        &mut self,
        config: &Config,
        probe: Option<&Probe<'_>>,
    ) -> Result<Option<Vec<String>>> {
        if let Some(probe) = probe.filter(|_| self.spec.config.is_empty()) {
            self.require(probe.opencode_login().await);
        }
        let served = match &self.launch {
            Ok(launch) => timeout(config.limits.startup, served::settings(launch, &random()))
                .await
                .map_err(|_| {
                    let message = "opencode did not give its settings within the limit `startup`";
                    Error::new(ErrorKind::Timeout, message)
                })??,
            Err(_) => Setting::default(),
        };
        let sources = Sources::read(&self.spec, &config.environment, &served)?;
        let own = &sources.layers.user;
        let of_agent = own.get("agent").get(default_agent(own)).get("model").as_str();
        let chosen = self.spec.config.get("model").and_then(|model| model.as_str());
        let model = chosen.or(of_agent).or(own.get("model").as_str()).map(String::from);
        self.name_model(model.as_deref(), None, None);
        self.require(self.check_plugins(config));
        if self.is_interactive {
            self.notes.push("OpenCode has no sandbox. It asks before each edit and command, and loads your own config, plugins and MCP servers.".into());
            return Ok(None);
        }
        self.notes.push("OpenCode has no sandbox: its permissions only choose its tools. Your own config, plugins and MCP servers load; of the project's config, only its instructions and its deny and ask rules do.".into());
        self.notes.extend(sources.withheld());
        let ceiling = opencode_run::ceiling(&self.spec, self.auto_approve);
        if let Ok(launch) = &mut self.launch {
            self.files =
                Some(opencode::configure(launch, &self.spec, sources, &ceiling, &random())?);
            // OpenCode trusts this variable over its real working folder.
            launch.environment.insert("PWD".into(), self.spec.cwd.clone().into());
        }
        Ok(Some(opencode_run::arguments(self.auto_approve)))
    }

    /// An earlier attempt may have added some, so this is asked before each.
    pub fn check_plugins(&self, config: &Config) -> Result<()> {
        if self.spec.family != Family::OPENCODE {
            Ok(())
        } else {
            refuse_project_plugins(
                &self.spec,
                locate::home(&config.environment).as_deref(),
                "repair with codex",
            )
        }
    }
}
