//! Finds out, with no shell and no model, whether an engine could carry out a repair.

use std::{fs, path::PathBuf, sync::LazyLock};

use regex::Regex;

use crate::{
    Config, Error, ErrorKind, Result,
    driver::session::capture::Tail,
    process::command::{CommandEnd, Runner},
    process::{Launch, locate},
    repair::pattern,
    service::family::{FamilyRow, codex},
    wire::{codex::users_setup::default_model, opencode},
};

/// `codex exec` takes a key from this variable, and from no other.
pub const CODEX_KEY: &str = "CODEX_API_KEY";
/// Enough for codex's catalogue of models.
const KEPT_BYTES: usize = 8 << 20;

static SANDBOX_FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern("(?i)bwrap|bubblewrap|namespace|landlock|seccomp|sandbox[-_ ](exec|apply)")
});

pub struct Probe<'a> {
    pub launch: Launch,
    pub row: &'a FamilyRow,
    pub config: &'a Config,
    pub runner: &'a Runner,
}

impl Probe<'_> {
    pub async fn version(&self) -> Result<String> {
        let (end, printed) = self.run("--version").await?;
        if !end.is_success() {
            return Err(self.unusable(&format!("`--version`: {end}: {:.600}", printed.trim())));
        }
        let is_number = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
        Ok(format!("{:.40}", printed.split_whitespace().rfind(is_number).unwrap_or("unknown")))
    }

    pub async fn codex_login(&self, takes_key: bool) -> Result<()> {
        if !self.run("login status").await?.1.contains("Not logged in") {
            return Ok(());
        }
        let key = match (takes_key, self.variable("OPENAI_API_KEY")) {
            (true, Some(_)) => {
                format!(", or set {CODEX_KEY}: `codex exec` does not use OPENAI_API_KEY")
            }
            (true, None) => format!(", or set {CODEX_KEY}"),
            (false, _) => String::new(),
        };
        Err(self.logged_out(&key))
    }

    /// From the list that codex last fetched, or else its own. Asking for a fresh one would use the network.
    pub async fn codex_default_model(&self) -> Option<String> {
        let fetched =
            fs::read_to_string(codex::home(&self.launch.environment).join("models_cache.json"));
        match fetched.ok().as_deref().and_then(default_model) {
            None => {
                self.run("debug models --bundled").await.ok()?.1.lines().find_map(default_model)
            }
            known => known,
        }
    }

    pub async fn claude_login(&self) -> Result<()> {
        match self.run("auth status").await?.1 {
            printed if printed.contains("\"loggedIn\": false") => {
                Err(self.logged_out(", or set ANTHROPIC_API_KEY"))
            }
            _ => Ok(()),
        }
    }

    pub async fn opencode_login(&self) -> Result<()> {
        let folder = self
            .variable("XDG_CONFIG_HOME")
            .or_else(|| Some(self.home()?.join(".config")))
            .unwrap_or_default()
            .join("opencode");
        let names_provider = |name: &&str| {
            fs::read_to_string(folder.join(name))
                .is_ok_and(|text| text.contains("\"provider\"") || text.contains("\"model\""))
        };
        let is_configured = [opencode::CONFIG_VARIABLE, "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"]
            .iter()
            .any(|name| self.variable(name).is_some())
            || ["opencode.json", "opencode.jsonc", "config.json"].iter().any(names_provider);
        if is_configured {
            return Ok(());
        }
        // Keys in the environment are listed under a heading of their own.
        match self.run("auth list").await?.1 {
            printed
                if printed.contains(" 0 credentials")
                    && !printed.contains("environment variable") =>
            {
                Err(self.logged_out(", or name a provider with -c"))
            }
            _ => Ok(()),
        }
    }

    /// A broken sandbox is reported only to the model, which would then keep trying at the user's cost.
    pub async fn codex_sandbox(&self) -> Result<()> {
        match self.run(if cfg!(windows) { "sandbox -- whoami" } else { "sandbox -- true" }).await? {
            (end, printed) if !end.is_success() && SANDBOX_FAILURE.is_match(&printed) => {
                Err(Error::engine(format!(
                    "codex's sandbox cannot start here: {:.600}; on Linux, install bubblewrap and allow unprivileged user namespaces",
                    printed.trim()
                )))
            }
            _ => Ok(()),
        }
    }

    /// How it ended, and the end of what it printed.
    async fn run(&self, arguments: &str) -> Result<(CommandEnd, String)> {
        let launch = Launch {
            arguments: arguments.split(' ').map(String::from).collect(),
            // In the project, its own settings could pass for the user's.
            folder: self.home().filter(|home| home.is_dir()),
            ..self.launch.clone()
        };
        let mut running = self
            .runner
            .merged(&launch, self.config.limits.startup)
            .map_err(|error| self.unusable(&error.to_string()))?;
        let mut tail = Tail::new(KEPT_BYTES);
        while let Some(bytes) = running.next().await {
            tail.push(&String::from_utf8_lossy(bytes));
        }
        Ok((running.end, anstream::adapter::strip_str(&tail.take()).to_string()))
    }

    fn variable(&self, name: &str) -> Option<PathBuf> {
        locate::variable(&self.launch.environment, name).map(PathBuf::from)
    }

    fn home(&self) -> Option<PathBuf> {
        locate::home(&self.launch.environment)
    }

    fn unusable(&self, why: &str) -> Error {
        Error::new(
            ErrorKind::EngineMissing,
            format!(
                "{} does not run ({why}); {}",
                self.launch.program.display(),
                self.row.install_advice()
            ),
        )
    }

    fn logged_out(&self, otherwise: &str) -> Error {
        let advice = self.config.advice_to_log_in(self.row);
        Error::new(
            ErrorKind::LoggedOut,
            format!("{} is not logged in; {advice}{otherwise}", self.row.family),
        )
    }
}
