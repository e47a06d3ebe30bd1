//! Codex as a repair's agent.

use super::{Places, Provider};
use crate::{
    Config, Error, Result,
    process::locate,
    repair::{
        Repair,
        agent::readiness::{self, Probe},
        blocking,
        build::profiles,
        evidence::redact::Redactor,
    },
    service::family::codex,
    wire::codex::{exec::Exec, posture::Release, tool_log, users_setup::UsersSetup},
};

impl Provider {
    /// Gives the arguments, unless they are those of a session.
    pub(super) async fn as_codex(
        &mut self,
        config: &Config,
        repair: &Repair,
        places: Places<'_>,
        probe: Option<&Probe<'_>>,
    ) -> Result<Option<Vec<String>>> {
        let users_config = codex::users_config(&config.environment)?;
        let setup = UsersSetup::of(&users_config, &self.spec);
        let takes_key = setup.needs_login() && !self.is_interactive;
        let key = Some(readiness::CODEX_KEY)
            .filter(|name| takes_key && locate::variable(&config.environment, name).is_some());
        self.key_variable = setup.key_variable().or(key).map(String::from);
        let mut model = setup.model().map(String::from);
        if let Some(probe) = probe {
            if setup.needs_login()
                && key.is_none()
                && !self.spec.config.contains_key("openai_base_url")
            {
                self.require(probe.codex_login(takes_key).await);
            }
            self.require(probe.codex_sandbox().await);
            if model.is_none() && self.launch.is_ok() {
                model = probe
                    .codex_default_model()
                    .await
                    .map(|name| format!("{name}, codex's default"));
            }
        }
        self.name_model(
            model.as_deref(),
            setup.effort(),
            Some(setup.provider_name()).filter(|name| *name != "openai"),
        );
        if self.is_interactive {
            self.notes.push("Codex runs in its sandbox and asks before it leaves it. It loads your own config, rules and MCP servers, and a command that a rule allows runs outside the sandbox.".into());
            return Ok(None);
        }
        let setup = self.without_open_secrets(setup, config);
        let (repository, folder, environment) =
            (places.repository.clone(), places.folder.to_owned(), config.environment.clone());
        let (projects, caches) =
            blocking(move || Ok((repository.roots()?, profiles::caches(&folder, &environment))))
                .await?;
        let is_of_sandbox =
            |key: &&String| key.starts_with("sandbox") || key.contains("permissions");
        let own = Vec::from_iter(self.spec.config.keys().filter(is_of_sandbox).map(String::as_str));
        let network = if repair.has_network { "with the network open" } else { "with no network" };
        let places = String::from_iter(caches.iter().map(|cache| format!(", {}", cache.display())));
        let note = if own.is_empty() {
            format!(
                "Codex runs in its sandbox, {network}. It can write to the repository{places} and the temporary folder."
            )
        } else {
            format!(
                "Codex runs in its sandbox. It can write to the repository{places} and the temporary folder, and reach whatever else your own settings open: {}.",
                own.join(", ")
            )
        };
        self.notes.push(note);
        let replaced = self.launch.as_mut().map(|launch| {
            launch
                .environment
                .extend(setup.variables.iter().map(|(name, value)| (name.into(), value.into())));
            tool_log::switch_on(&mut launch.environment)
        });
        let exec = Exec {
            release: Release::of(&self.version),
            auto_approve: self.auto_approve,
            network: repair.has_network,
            users_config,
            setup: &setup,
            spec: &self.spec,
            replaced_variables: &replaced.unwrap_or_default(),
            projects: &projects,
            caches: &caches,
        };
        Ok(Some(exec.arguments()))
    }

    /// Codex takes no address from a variable, so a secret in one would have to be in argv.
    fn without_open_secrets(&mut self, mut setup: UsersSetup, config: &Config) -> UsersSetup {
        let redactor = Redactor::new(&config.environment);
        for key in ["model_providers", "openai_base_url", "chatgpt_base_url"] {
            if redactor.is_in_setting(key, &setup.settings[key]) {
                setup.settings.as_object_mut().map(|settings| settings.remove(key));
                self.require(Err(Error::invalid(format!(
                    "{key} in your config.toml has a secret, which other users could read in the list of processes; use --interactive, or give it with the provider's `env_key`"
                ))));
            }
        }
        setup
    }
}
