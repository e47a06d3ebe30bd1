//! Chooses how a repair's agent is launched, and says what that lets it do.

mod claude;
mod codex;
mod opencode;

use std::path::Path;

use futures::future::OptionFuture;

use super::readiness::Probe;
use crate::{
    Config, Error, ErrorKind, Family, Posture, Result, SessionSpec,
    process::{Launch, command::Runner},
    repair::{Repair, RepairSettings, evidence::redact::Redactor},
    service::{family::LaunchFiles, intake},
    workspace::Repository,
};

pub const SUPPORTED: [Family; 3] = [Family::CODEX, Family::OPENCODE, Family::CLAUDE];

pub struct Provider {
    /// The agent's family, folder, posture and configuration.
    pub spec: SessionSpec,
    pub auto_approve: bool,
    pub is_interactive: bool,
    pub version: String,
    /// In words.
    pub model: String,
    /// The variable that has its key, if that is how it logs in.
    pub key_variable: Option<String>,
    pub argv: Vec<String>,
    /// The error is why no agent can start.
    pub launch: Result<Launch>,
    pub notes: Vec<String>,
    /// What the launch points to.
    files: Option<LaunchFiles>,
}

#[derive(Clone, Copy)]
pub struct Places<'a> {
    pub repository: &'a Repository,
    /// Where the build runs.
    pub folder: &'a Path,
    pub logs: Option<&'a Path>,
}

pub fn require_supported(family: &Family) -> Result<()> {
    if SUPPORTED.contains(family) {
        Ok(())
    } else {
        Err(Error::new(
            ErrorKind::Unsupported,
            format!("a repair runs on claude, codex or opencode, not on {:?}", family.as_str()),
        ))
    }
}

impl Provider {
    pub async fn prepare(
        config: &Config,
        repair: &Repair,
        settings: RepairSettings,
        places: Places<'_>,
        runner: &Runner,
    ) -> Result<Self> {
        let auto_approve = repair.auto_approve.unwrap_or(settings.auto_approve);
        let spec = spec(config, repair, settings.engine, auto_approve, places)?;
        let row = config.row(&spec.family)?;
        let mut provider = Self {
            auto_approve,
            is_interactive: repair.is_interactive,
            version: "unknown".into(),
            model: String::new(),
            key_variable: None,
            argv: Vec::new(),
            launch: config.launch(row, None),
            notes: Vec::new(),
            files: None,
            spec,
        };
        let launch = provider.launch.clone().ok();
        let program = launch
            .as_ref()
            .map_or(row.binary.clone(), |launch| launch.program.to_string_lossy().into());
        let mut probe = launch.map(|launch| Probe { launch, row, config, runner });
        if let Some(version) = OptionFuture::from(probe.as_ref().map(Probe::version)).await {
            match version {
                Ok(version) => provider.version = version,
                Err(error) => (provider.launch, probe) = (Err(error), None),
            }
        }
        let own_arguments = if provider.is_codex() {
            provider.as_codex(config, repair, places, probe.as_ref()).await?
        } else if provider.spec.family == Family::CLAUDE {
            provider.as_claude(config, probe.as_ref()).await;
            None
        } else {
            provider.as_opencode(config, probe.as_ref()).await?
        };
        let arguments = own_arguments.unwrap_or_else(|| row.arguments.clone());
        provider.argv = [program].into_iter().chain(arguments.iter().cloned()).collect();
        provider.launch = provider.launch.map(|launch| Launch {
            arguments,
            folder: Some(places.repository.root.clone()),
            ..launch
        });
        Ok(provider)
    }

    /// Keeps the first reason why no agent can start.
    fn require(&mut self, outcome: Result<()>) {
        if let (Ok(_), Err(error)) = (&self.launch, outcome) {
            self.launch = Err(error);
        }
    }

    fn name_model(&mut self, model: Option<&str>, effort: Option<&str>, provider: Option<&str>) {
        let default = || format!("{}'s default, since you have chosen none", self.spec.family);
        let parts = [
            Some(model.map_or_else(default, String::from)),
            effort.map(|effort| format!("at {effort} effort")),
            provider.map(|provider| format!("from the provider {provider}")),
        ];
        self.model = Vec::from_iter(parts.into_iter().flatten()).join(", ");
    }

    pub fn is_codex(&self) -> bool {
        self.spec.family == Family::CODEX
    }

    pub fn runs_as_session(&self) -> bool {
        self.is_interactive || self.spec.family == Family::CLAUDE
    }

    pub fn runs_commands(&self) -> bool {
        self.is_codex() || self.is_interactive || self.auto_approve
    }

    pub fn sandbox(&self) -> &'static str {
        if self.is_codex() { "workspace-write" } else { "none" }
    }

    pub fn auto_approve_means(&self) -> &'static str {
        let is_claude = self.spec.family == Family::CLAUDE;
        match (self.is_interactive, self.is_codex(), self.auto_approve) {
            (false, true, _) => {
                "it does nothing under `codex exec`, where nobody can be asked and whatever needs approval is refused; an interactive repair lets codex ask"
            }
            (false, _, false) if is_claude => {
                "Claude Code may edit files in the repository, and may run no command"
            }
            (false, _, true) if is_claude => {
                "Claude Code may edit files and run any command as you, unasked"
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

fn spec(
    config: &Config,
    repair: &Repair,
    family: Family,
    auto_approve: bool,
    places: Places,
) -> Result<SessionSpec> {
    require_supported(&family)?;
    if repair.has_network && (repair.is_interactive || family != Family::CODEX) {
        return Err(Error::invalid(
            "--network opens the sandbox of `codex exec`; an interactive codex asks for the network, and the other providers have no sandbox",
        ));
    }
    // Claude Code runs a command only after asking, and auto-approve answers.
    let asks = repair.is_interactive || auto_approve && family == Family::CLAUDE;
    // Codex may read anywhere.
    let add_dirs =
        places.logs.filter(|_| family != Family::CODEX).map(Into::into).into_iter().collect();
    let posture = if asks { Posture::Ask } else { Posture::WorkspaceWrite };
    let spec = intake::spec(
        SessionSpec {
            config: repair.config.clone(),
            add_dirs,
            ..SessionSpec::new(family, &places.repository.root).posture(posture)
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
