//! What the operator lets callers do on this machine.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::Value;

use super::{
    bodies::EngineSettings,
    problem::{Problem, Reply},
};
use crate::{Error, Limits, Posture, PostureInfo, Result};

/// None of these starts a program, names a file or an address, or touches the sandbox.
const SAFE_KEYS: [&str; 14] = [
    "model",
    "model_provider",
    "model_reasoning_effort",
    "model_reasoning_summary",
    "model_verbosity",
    "model_context_window",
    "model_auto_compact_token_limit",
    "personality",
    "service_tier",
    "hide_agent_reasoning",
    "show_raw_agent_reasoning",
    "tool_output_token_limit",
    "project_doc_max_bytes",
    "small_model",
];
/// `codex exec` reads no `config.toml`, so a repair must be able to describe its provider.
const PROVIDER_KEYS: [&str; 8] = [
    "name",
    "base_url",
    "env_key",
    "wire_api",
    "requires_openai_auth",
    "request_max_retries",
    "stream_max_retries",
    "stream_idle_timeout_ms",
];

/// The folders, the widest posture and the configuration that callers may use.
#[derive(Clone)]
#[must_use]
pub struct Policy {
    pub(crate) folders: Vec<PathBuf>,
    pub(crate) max_posture: Posture,
    keys: Vec<String>,
    pub(super) repair_config: EngineSettings,
    pub(super) owner_grace: Duration,
    pub(super) drain: Duration,
}

impl Policy {
    /// Allows postures up to `max_posture`, and no folder yet.
    ///
    /// From [`Posture::Ask`] up, the token is as good as a shell: its bearer answers the asks, and
    /// may start repairs.
    pub fn new(max_posture: Posture) -> Self {
        Self {
            folders: Vec::new(),
            max_posture,
            keys: Vec::new(),
            repair_config: EngineSettings::new(),
            owner_grace: Duration::from_secs(10),
            drain: Duration::from_secs(5),
        }
    }

    /// Allows sessions in this folder and below it. It is an error if there is no such folder.
    pub fn allow(mut self, folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let real = dunce::canonicalize(folder)
            .ok()
            .filter(|real| real.is_dir() && real.to_str().is_some());
        self.folders.push(real.ok_or_else(|| {
            Error::invalid(format!(
                "cannot allow {}: it is not a folder with a name in UTF-8",
                folder.display()
            ))
        })?);
        Ok(self)
    }

    /// Lets callers set this key of an engine's configuration, and those below it.
    pub fn allow_config(mut self, key: impl Into<String>) -> Self {
        self.keys.push(key.into());
        self
    }

    /// Sets one key of codex's configuration for every repair, such as those of a custom provider.
    pub fn repair_config(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.repair_config.insert(key.into(), value.into());
        self
    }

    /// How long a repair goes on without its owner. The default is 10 seconds.
    pub fn owner_grace(mut self, grace: Duration) -> Self {
        self.owner_grace = grace.clamp(Duration::from_millis(100), Limits::NEVER);
        self
    }

    /// How long running turns get to end when the server stops. The default is 5 seconds.
    pub fn drain(mut self, deadline: Duration) -> Self {
        self.drain = deadline.min(Limits::NEVER);
        self
    }

    /// The folder with its links followed. A relative one starts from the first that is allowed.
    pub(super) fn folder(&self, folder: &Path) -> Reply<PathBuf> {
        let whole = match folder.strip_prefix("~").ok().zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => self.folders.first().map_or(folder.into(), |first| first.join(folder)),
        };
        // Going by the part that exists tells nobody what is outside.
        let nearest = whole.ancestors().find_map(|part| dunce::canonicalize(part).ok());
        if !nearest.is_some_and(|real| self.covers(&real)) {
            let allowed =
                Vec::from_iter(self.folders.iter().map(|folder| folder.display().to_string()))
                    .join(", ");
            let message = format!(
                "{} leads outside the allowed folders (--allow): {allowed}",
                folder.display()
            );
            return Err(Problem::forbidden("folder_not_allowed", message));
        }
        dunce::canonicalize(&whole).map_err(|error| {
            Problem::invalid(format!("cannot work in {}: {error}", folder.display()))
        })
    }

    pub(crate) fn covers(&self, folder: &Path) -> bool {
        self.folders.iter().any(|allowed| folder.starts_with(allowed))
    }

    pub(super) fn reaches(&self, posture: Posture) -> bool {
        posture <= self.max_posture
    }

    pub(super) fn posture(&self, offered: &PostureInfo) -> Reply<()> {
        self.require(offered.posture, &format!("the posture {}", offered.posture))?;
        if offered.enforced {
            Ok(())
        } else {
            self.require(Posture::Ask, "an agent that nothing holds to its posture")
        }
    }

    pub(super) fn require(&self, posture: Posture, what: &str) -> Reply<()> {
        if self.reaches(posture) {
            return Ok(());
        }
        let message = format!(
            "{what} needs --max-posture {posture}, and this server has {}",
            self.max_posture
        );
        Err(Problem::forbidden("posture_not_allowed", message))
    }

    pub(super) fn settings(&self, settings: &EngineSettings, is_repair: bool) -> Reply<()> {
        settings.iter().try_for_each(|(key, value)| self.setting(key, value, is_repair))
    }

    fn setting(&self, key: &str, value: &Value, is_repair: bool) -> Reply<()> {
        let parts = Vec::from_iter(key.split('.'));
        let is_added =
            self.keys.iter().any(|added| parts.starts_with(&Vec::from_iter(added.split('.'))));
        let is_provider =
            matches!(parts[..], ["model_providers", _, part] if PROVIDER_KEYS.contains(&part));
        let only_switches_off =
            matches!(parts[..], ["features", "plugins"] | ["analytics", "enabled"])
                && *value == false;
        match value {
            _ if is_added => Ok(()),
            Value::Object(table) if !table.is_empty() => {
                table.iter().try_for_each(|(inner, value)| {
                    self.setting(&format!("{key}.{inner}"), value, is_repair)
                })
            }
            Value::String(_) | Value::Number(_) | Value::Bool(_)
                if SAFE_KEYS.contains(&key) || is_repair && is_provider || only_switches_off =>
            {
                // OpenCode would put a file or a variable in the place of `{file:…}` or `{env:…}`.
                if value.as_str().is_some_and(|text| text.contains('{')) {
                    Err(Problem::forbidden(
                        "config_not_allowed",
                        format!("the value of the config key {key:?} may not hold a `{{`"),
                    ))
                } else {
                    Ok(())
                }
            }
            _ => {
                let message = format!(
                    "the config key {key:?} is not allowed; these are: {}. The operator can add one with --allow-config",
                    SAFE_KEYS.join(", ")
                );
                Err(Problem::forbidden("config_not_allowed", message))
            }
        }
    }
}

/// Leaves out the configuration.
impl std::fmt::Debug for Policy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Policy")
            .field("folders", &self.folders)
            .field("max_posture", &self.max_posture)
            .finish_non_exhaustive()
    }
}
