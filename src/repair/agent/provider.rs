//! Chooses how a repair's agent is launched, and says what that lets it do.

use std::path::Path;

use tokio::time::timeout;

use super::readiness::Probe;
use crate::{
    Config, Error, ErrorKind, Family, Posture, Result, SessionSpec,
    plumbing::random,
    process::command::Runner,
    process::{Launch, locate},
    repair::{Repair, RepairSettings, blocking, build::profiles, evidence::redact::Redactor},
    service::{
        family::{
            codex,
            opencode::{self, LaunchFiles, Sources, refuse_project_plugins, served},
        },
        intake,
    },
    wire::{
        codex::{exec::Exec, posture::Release, tool_log},
        opencode::Setting,
        opencode_run,
    },
    workspace::Repository,
};

pub const SUPPORTED: [Family; 2] = [Family::CODEX, Family::OPENCODE];

pub struct Provider {
    /// The agent's family, folder, posture and configuration.
    pub spec: SessionSpec,
    pub auto_approve: bool,
    pub version: String,
    pub argv: Vec<String>,
    /// The error is why no agent can start.
    pub launch: Result<Launch>,
    pub notes: Vec<String>,
    /// What the launch points to.
    files: Option<LaunchFiles>,
}

pub fn require_supported(family: &Family) -> Result<()> {
    if SUPPORTED.contains(family) {
        Ok(())
    } else {
        Err(Error::new(
            ErrorKind::Unsupported,
            format!("a repair runs on codex or opencode, not on {:?}", family.as_str()),
        ))
    }
}

impl Provider {
    pub async fn prepare(
        config: &Config,
        repair: &Repair,
        settings: RepairSettings,
        (repository, folder): (&Repository, &Path),
        runner: &Runner,
    ) -> Result<Self> {
        let spec = spec(
            config,
            repair,
            repair.engine.clone().unwrap_or(settings.engine),
            &repository.root,
        )?;
        let row = config.row(&spec.family)?;
        let mut provider = Self {
            auto_approve: repair.auto_approve.unwrap_or(settings.auto_approve),
            version: "unknown".into(),
            argv: Vec::new(),
            launch: config.launch(row, None),
            notes: Vec::new(),
            files: None,
            spec,
        };
        let program = provider
            .launch
            .as_ref()
            .map_or(row.binary.clone(), |launch| launch.program.to_string_lossy().into());
        let mut advice = None;
        if let Ok(launch) = provider.launch.clone() {
            let probe = Probe {
                launch: &launch,
                row,
                spec: &provider.spec,
                runner,
                deadline: config.limits.startup,
            };
            match probe.check(&mut provider.version).await {
                Ok(note) => advice = note,
                Err(error) => provider.launch = Err(error),
            }
        }
        let arguments = match (provider.is_interactive(), provider.is_codex()) {
            (true, _) => provider.as_session(row.arguments.clone()),
            (_, true) => provider.as_codex_exec(config, repair, (repository, folder)).await?,
            _ => provider.as_opencode_run(config).await?,
        };
        if provider.is_interactive() && !provider.is_codex() {
            provider.refuse_plugins(config);
        }
        provider.notes.extend(advice);
        provider.argv = [program].into_iter().chain(arguments.iter().cloned()).collect();
        provider.launch = provider.launch.map(|launch| Launch {
            arguments,
            folder: Some(repository.root.clone()),
            ..launch
        });
        Ok(provider)
    }

    fn as_session(&mut self, arguments: Vec<String>) -> Vec<String> {
        self.notes.push(if self.is_codex() { "Codex runs in its sandbox and asks before it leaves it. It loads your own config, rules and MCP servers, and a command that a rule allows runs outside the sandbox." } else { "OpenCode has no sandbox. It asks before each edit and command, and loads your own config, plugins and MCP servers." }.into());
        arguments
    }

    async fn as_codex_exec(
        &mut self,
        config: &Config,
        repair: &Repair,
        (repository, folder): (&Repository, &Path),
    ) -> Result<Vec<String>> {
        let (repository, folder, environment) =
            (repository.clone(), folder.to_owned(), config.environment.clone());
        let (projects, caches) =
            blocking(move || Ok((repository.roots()?, profiles::caches(&folder, &environment))))
                .await?;
        let is_of_sandbox =
            |key: &&String| key.starts_with("sandbox") || key.contains("permissions");
        let own = Vec::from_iter(self.spec.config.keys().filter(is_of_sandbox).map(String::as_str));
        let network = if repair.has_network { "with the network open" } else { "with no network" };
        let places = String::from_iter(caches.iter().map(|cache| format!(", {}", cache.display())));
        self.notes.push(if own.is_empty() { format!("Codex runs in its sandbox, {network}. It can write to the repository{places} and the temporary folder.") } else { format!("Codex runs in its sandbox. It can write to the repository{places} and the temporary folder, and reach whatever else your own settings open: {}.", own.join(", ")) });
        let replaced =
            self.launch.as_mut().map(|launch| tool_log::switch_on(&mut launch.environment));
        let exec = Exec {
            release: Release::of(&self.version),
            auto_approve: self.auto_approve,
            network: repair.has_network,
            users_config: codex::users_config(&config.environment)?,
            spec: &self.spec,
            replaced_variables: &replaced.unwrap_or_default(),
            projects: &projects,
            caches: &caches,
        };
        Ok(exec.arguments())
    }

    async fn as_opencode_run(&mut self, config: &Config) -> Result<Vec<String>> {
        self.notes.push("OpenCode has no sandbox: its permissions only choose its tools. Your own config, plugins and MCP servers load; of the project's config, only its instructions and its deny and ask rules do.".into());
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
        self.notes.extend(sources.withheld());
        let ceiling = opencode_run::ceiling(&self.spec, self.auto_approve);
        self.refuse_plugins(config);
        if let Ok(launch) = &mut self.launch {
            self.files =
                Some(opencode::configure(launch, &self.spec, sources, &ceiling, &random())?);
            // OpenCode trusts this variable over its real working folder.
            launch.environment.insert("PWD".into(), self.spec.cwd.clone().into());
        }
        Ok(opencode_run::arguments(self.auto_approve))
    }

    fn refuse_plugins(&mut self, config: &Config) {
        if let Err(error) = self.check_plugins(config) {
            self.launch = Err(error);
        }
    }

    /// An earlier attempt may have added some, so this is asked before each.
    pub fn check_plugins(&self, config: &Config) -> Result<()> {
        if self.is_codex() {
            Ok(())
        } else {
            refuse_project_plugins(
                &self.spec,
                locate::home(&config.environment).as_deref(),
                "repair with codex",
            )
        }
    }

    pub fn is_codex(&self) -> bool {
        self.spec.family == Family::CODEX
    }

    pub fn is_interactive(&self) -> bool {
        self.spec.posture == Posture::Ask
    }

    pub fn sandbox(&self) -> &'static str {
        if self.is_codex() { "workspace-write" } else { "none" }
    }

    pub fn auto_approve_means(&self) -> &'static str {
        match (self.is_interactive(), self.is_codex(), self.auto_approve) {
            (false, true, _) => {
                "it does nothing under `codex exec`, where nobody can be asked and whatever needs approval is refused; an interactive repair lets codex ask"
            }
            (false, false, false) => {
                "OpenCode may edit files in the repository, and may run no command"
            }
            (false, false, true) => "OpenCode may edit files and run any command as you, unasked",
            (true, _, false) => "each request of the agent waits for your answer",
            (true, true, true) => "each request to leave the sandbox is accepted, unasked",
            (true, false, true) => "each edit and command is accepted, unasked",
        }
    }
}

fn spec(config: &Config, repair: &Repair, family: Family, root: &Path) -> Result<SessionSpec> {
    require_supported(&family)?;
    if repair.has_network && (repair.is_interactive || family != Family::CODEX) {
        return Err(Error::invalid(
            "--network opens the sandbox of `codex exec`; an interactive codex asks for the network, and OpenCode has no sandbox",
        ));
    }
    let posture = if repair.is_interactive { Posture::Ask } else { Posture::WorkspaceWrite };
    let spec = intake::spec(
        SessionSpec {
            config: repair.config.clone(),
            ..SessionSpec::new(family, root).posture(posture)
        },
        config,
    )?;
    let redactor = Redactor::new(&config.environment);
    for (key, value) in &spec.config {
        if redactor.is_in_setting(key, value) {
            return Err(Error::invalid(format!(
                "the setting {key} holds a secret, which other users could read in the list of processes; put it in a variable, and name that with the provider's `env_key` (for OpenCode, `{{env:NAME}}`)"
            )));
        } else if value.to_string().contains("danger-full-access") {
            return Err(Error::invalid(format!(
                "the setting {key} would switch the sandbox off, which a repair never does"
            )));
        }
    }
    Ok(spec)
}
