//! Finds out, with no shell and no model, whether an engine could carry out a repair.

use std::{fs, path::PathBuf, sync::LazyLock, time::Duration};

use regex::Regex;

use crate::{
    Error, ErrorKind, Family, Posture, Result, SessionSpec,
    driver::session::capture::Tail,
    process::command::{CommandEnd, Runner},
    process::{Launch, locate},
    repair::pattern,
    service::family::FamilyRow,
    wire::opencode,
};

const KEPT_BYTES: usize = 8_000;

static NAMES_A_PROVIDER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^\s*model_provider\s*="));
static SANDBOX_FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern("(?i)bwrap|bubblewrap|namespace|landlock|seccomp|sandbox[-_ ](exec|apply)")
});

pub struct Probe<'a> {
    pub launch: &'a Launch,
    pub row: &'a FamilyRow,
    pub spec: &'a SessionSpec,
    pub runner: &'a Runner,
    pub deadline: Duration,
}

impl Probe<'_> {
    /// Fills in the version, and gives advice if the engine is only likely to fail.
    pub async fn check(&self, version: &mut String) -> Result<Option<String>> {
        let (end, printed) = self.run("--version").await?;
        if !end.is_success() {
            return Err(self.unusable(&format!("`--version`: {end}: {:.600}", printed.trim())));
        }
        if let Some(number) =
            printed.split_whitespace().rfind(|word| word.starts_with(|c: char| c.is_ascii_digit()))
        {
            *version = format!("{number:.40}");
        }
        if self.spec.family != Family::CODEX {
            return self.check_opencode_login().await.map(|()| None);
        }
        let advice = self.check_codex_login().await?;
        self.check_sandbox().await.map(|()| advice)
    }

    async fn check_codex_login(&self) -> Result<Option<String>> {
        let has_key =
            ["CODEX_API_KEY", "OPENAI_API_KEY"].iter().any(|name| self.variable(name).is_some());
        let names_provider = ["model_provider", "openai_base_url"]
            .iter()
            .any(|key| self.spec.config.contains_key(*key));
        if names_provider {
            return Ok(None);
        }
        let home = self.variable("CODEX_HOME").or_else(|| Some(self.home()?.join(".codex")));
        let own = home.and_then(|home| fs::read(home.join("config.toml")).ok()).unwrap_or_default();
        if NAMES_A_PROVIDER.is_match(&encoding_rs::UTF_8.decode(&own).0) {
            let advice = "Your config.toml names a model provider, and this codex will not read that file. Pass the provider with -c, or use --interactive.";
            return Ok((self.spec.posture != Posture::Ask).then(|| advice.into()));
        }
        if has_key || !self.run("login status").await?.1.contains("Not logged in") {
            Ok(None)
        } else {
            Err(self.logged_out())
        }
    }

    async fn check_opencode_login(&self) -> Result<()> {
        let folder = self
            .variable("XDG_CONFIG_HOME")
            .or_else(|| Some(self.home()?.join(".config")))
            .unwrap_or_default()
            .join("opencode");
        let names_provider = |name: &&str| {
            fs::read_to_string(folder.join(name))
                .is_ok_and(|text| text.contains("\"provider\"") || text.contains("\"model\""))
        };
        let is_configured = !self.spec.config.is_empty()
            || [opencode::CONFIG_VARIABLE, "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"]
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
                Err(self.logged_out())
            }
            _ => Ok(()),
        }
    }

    /// A broken sandbox is reported only to the model, which would then keep trying at the user's cost.
    async fn check_sandbox(&self) -> Result<()> {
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
            ..self.launch.clone()
        };
        let mut running = self
            .runner
            .merged(&launch, self.deadline)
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

    fn logged_out(&self) -> Error {
        Error::new(
            ErrorKind::LoggedOut,
            format!(
                "{} is not logged in; {}, or name a provider with -c",
                self.row.family,
                self.row.login_advice()
            ),
        )
    }
}
