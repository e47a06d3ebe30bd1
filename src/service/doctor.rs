//! Finds out whether an engine will work here, before a session depends on it.

use std::{
    collections::HashSet,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::{
    Service,
    family::{FamilyRow, Protocol},
    intake,
    pool::Lease,
};
use crate::{
    Error, ErrorKind, Family, Result, SessionSpec,
    process::Launch,
    wire::codex::{
        Schema,
        config::Configuration,
        params::Call,
        reply::{self, LoginState},
    },
};

const HARMLESS_COMMAND: &[&str] = if cfg!(windows) { &["whoami"] } else { &["true"] };

/// What [`Service::diagnose`] found for one engine.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The engine's family.
    pub engine: Family,
    /// The program that would run.
    pub path: Option<PathBuf>,
    /// Where it was looked for, in order.
    pub tried: Vec<PathBuf>,
    /// Its version.
    pub version: Option<String>,
    /// The checks that could be made, in order.
    pub checks: Vec<Check>,
}

/// One finding.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// `binary`, `version`, `server`, `login`, `sandbox`, `rules` or `schema`.
    pub name: &'static str,
    /// Whether it passed.
    pub status: Health,
    /// What was seen.
    pub detail: String,
    /// What to do about it.
    pub cure: Option<String>,
}

words! {
    /// The outcome of a [`Check`].
    Health, "an outcome" {
        /// All is well.
        Ok = "ok",
        /// Sessions may work, but this is worth a look.
        Warning = "warning",
        /// Sessions will fail.
        Problem = "problem",
    }
}

impl Service {
    /// Checks each engine as it would run in `cwd`. It asks no model anything.
    pub async fn diagnose(&self, cwd: impl AsRef<Path>) -> Result<Vec<Diagnosis>> {
        let (config, cwd) = (&self.shared.config, intake::folder(cwd.as_ref())?);
        let mut diagnoses = Vec::new();
        for row in &config.families {
            let tried = match config.named_binary(row) {
                Some(named) => vec![named.into()],
                None => {
                    let mut seen = HashSet::new();
                    let paths =
                        config.search_path().into_iter().map(|folder| folder.join(&row.binary));
                    paths.filter(|path| seen.insert(path.clone())).collect()
                }
            };
            let mut diagnosis = Diagnosis {
                engine: row.family.clone(),
                path: None,
                tried,
                version: None,
                checks: Vec::new(),
            };
            self.examine(row, &SessionSpec::new(row.family.clone(), &cwd), &mut diagnosis).await;
            diagnoses.push(diagnosis);
        }
        Ok(diagnoses)
    }

    async fn examine(
        &self,
        row: &FamilyRow,
        spec: &SessionSpec,
        diagnosis: &mut Diagnosis,
    ) -> Option<()> {
        let (launch, install) = (self.shared.config.launch(row, None), row.install_advice());
        let launch = diagnosis.require(
            "binary",
            launch,
            |launch| launch.program.display().to_string(),
            &install,
        )?;
        diagnosis.path = Some(launch.program.clone());

        let printed = self.output_of(&launch, &["--version".as_ref()]).await;
        let is_version = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
        let version = printed.map(|printed| {
            printed.split_whitespace().find(is_version).unwrap_or("unknown").to_owned()
        });
        let version = diagnosis.require("version", version, String::clone, &install)?;
        diagnosis.version = Some(version.clone());

        if row.protocol != Protocol::AppServer {
            self.examine_session(row, spec, diagnosis).await?;
            return self.examine_login(row, &launch, diagnosis).await;
        }
        let mut lease = self.shared.lease(spec).ok()?;
        examine_server(&mut lease, &self.config().advice_to_log_in(row), spec, diagnosis).await;
        lease.close().await;

        let cure = "upgrade turnwire, or install a codex that it is tested with: `npm install --global @openai/codex@0.177.3`";
        let fit = self.check_schema(&launch, version).await;
        diagnosis
            .require(
                "schema",
                fit,
                |count| format!("all {count} kinds of frame that we send fit"),
                cure,
            )
            .map(drop)
    }

    /// Opens a conversation, with the launch and the handshake that a session has.
    async fn examine_session(
        &self,
        row: &FamilyRow,
        spec: &SessionSpec,
        diagnosis: &mut Diagnosis,
    ) -> Option<()> {
        let outcome = self.shared.try_conversation(spec, None).await.map(drop);
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::LoggedOut) {
            let logged_out = Err(Error::new(ErrorKind::LoggedOut, "not logged in"));
            return diagnosis.require(
                "login",
                logged_out,
                |()| String::new(),
                &self.config().advice_to_log_in(row),
            );
        }
        let cure = format!("run `{}` yourself in this folder to see why", row.binary);
        diagnosis.require("server", outcome, |()| "it starts and opens a session".into(), &cure)
    }

    /// Some engines open a session with no login.
    async fn examine_login(
        &self,
        row: &FamilyRow,
        launch: &Launch,
        diagnosis: &mut Diagnosis,
    ) -> Option<()> {
        if row.login.check.is_empty() {
            return diagnosis.require(
                "login",
                Ok(()),
                |()| "the session asks for no login".into(),
                "",
            );
        }
        let arguments: Vec<&OsStr> = row.login.check.iter().map(AsRef::as_ref).collect();
        let command = format!("`{} {}`", row.binary, row.login.check.join(" "));
        let printed = self.output_of(launch, &arguments).await;
        let printed = printed
            .map_err(|_| Error::new(ErrorKind::LoggedOut, format!("{command} finds no login")));
        if printed.as_ref().is_ok_and(|printed| printed.contains(" 0 credentials")) {
            let detail = "it has no stored login; a provider in its configuration or environment may still work".into();
            diagnosis.checks.push(Check {
                name: "login",
                status: Health::Warning,
                detail,
                cure: Some(self.config().advice_to_log_in(row)),
            });
            return None;
        }
        diagnosis
            .require(
                "login",
                printed,
                |_| format!("{command} finds a login"),
                &self.config().advice_to_log_in(row),
            )
            .map(drop)
    }

    async fn check_schema(&self, launch: &Launch, version: String) -> Result<usize> {
        let unreadable = |error| Error::engine(format!("its schema could not be read: {error}"));
        let folder = tempfile::tempdir().map_err(unreadable)?;
        let arguments: Vec<&OsStr> = Schema::ARGUMENTS
            .iter()
            .map(AsRef::as_ref)
            .chain([folder.path().as_os_str()])
            .collect();
        self.output_of(launch, &arguments).await?;
        let schema = Schema::parse(
            &std::fs::read_to_string(folder.path().join(Schema::FILE_NAME)).map_err(unreadable)?,
        )?;
        let checking = tokio::task::spawn_blocking(move || schema.check_ours(&version));
        let (count, misfits) = checking.await.map_err(|error| Error::engine(error.to_string()))?;
        let mut misfits: Vec<_> = misfits.iter().map(Error::to_string).collect();
        misfits.dedup();
        if misfits.is_empty() { Ok(count) } else { Err(Error::engine(misfits.join("; "))) }
    }

    async fn output_of(&self, launch: &Launch, arguments: &[&OsStr]) -> Result<String> {
        let mut command = Launch { arguments: Vec::new(), ..launch.clone() }.command();
        let output =
            tokio::time::timeout(self.shared.limits.startup, command.args(arguments).output())
                .await;
        let output = output.map_err(|_| {
            Error::new(ErrorKind::Timeout, "it did not finish within the limit `startup`")
        })?;
        match output.map_err(|error| Error::engine(format!("it could not be run: {error}")))? {
            output if output.status.success() => {
                Ok(format!("{:.8000}", String::from_utf8_lossy(&output.stdout)))
            }
            output => Err(Error::engine(format!(
                "it ended with {}: {:.600}",
                output.status,
                String::from_utf8_lossy(&output.stderr).trim()
            ))),
        }
    }
}

async fn examine_server(
    lease: &mut Lease,
    login_advice: &str,
    spec: &SessionSpec,
    diagnosis: &mut Diagnosis,
) -> Option<()> {
    let cure = "run `codex app-server` yourself to see why, and check its config.toml";
    let settings = lease.call(Call::read_config(&spec.cwd.to_string_lossy())).await;
    let settings = diagnosis.require(
        "server",
        settings,
        |_| "the app-server starts and reads its configuration".into(),
        cure,
    )?;

    let login =
        lease.call(Call::read_account()).await.and_then(|result| match reply::login(&result) {
            LoginState::Missing => Err(Error::new(ErrorKind::LoggedOut, "not logged in")),
            LoginState::NotNeeded => Ok("its model provider needs no login".to_owned()),
            LoginState::With(kind) => Ok(format!("logged in ({kind})")),
        });
    diagnosis.require("login", login, String::clone, login_advice);

    let sandbox = lease.call(Call::run_sandboxed(HARMLESS_COMMAND)).await.and_then(|result| {
        match reply::command_failure(&result) {
            Some(stderr) => {
                Err(Error::engine(format!("a sandboxed command failed: {:.600}", stderr.trim())))
            }
            None => Ok(()),
        }
    });
    let cure = "on Linux, install bubblewrap and allow unprivileged user namespaces; a container needs to permit them too";
    diagnosis.require("sandbox", sandbox, |()| "a sandboxed command runs".into(), cure);

    let mut rules = Vec::new();
    for folder in Configuration::read(&settings).rule_folders {
        let listing = lease.call(Call::read_directory(&folder)).await.unwrap_or_default();
        rules.extend(reply::rule_files(&folder, &listing));
    }
    let (status, detail, cure) = if rules.is_empty() {
        (Health::Ok, "there are no allow rules".into(), None)
    } else {
        let detail = format!(
            "a command that matches an allow rule runs outside the sandbox in every posture: {}",
            rules.join(", ")
        );
        let cure =
            "remove the rules that you do not want, or give sessions a CODEX_HOME of their own";
        (Health::Warning, detail, Some(cure.into()))
    };
    diagnosis.checks.push(Check { name: "rules", status, detail, cure });
    Some(())
}

impl Diagnosis {
    fn require<T>(
        &mut self,
        name: &'static str,
        outcome: Result<T>,
        describe: impl Fn(&T) -> String,
        cure: &str,
    ) -> Option<T> {
        self.checks.push(match &outcome {
            Ok(value) => Check { name, status: Health::Ok, detail: describe(value), cure: None },
            Err(error) => Check {
                name,
                status: Health::Problem,
                detail: error.to_string(),
                cure: Some(cure.into()),
            },
        });
        outcome.ok()
    }
}
