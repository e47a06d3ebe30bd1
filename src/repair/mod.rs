//! Hands a failed build to an agent, and judges the outcome by running the build again.

mod agent;
mod build;
mod changes;
mod engine_side;
mod evidence;
mod handle;
mod ignored;
mod job;
mod plan;
mod reporter;
mod request;
mod run;
mod verdict;

use std::path::{Path, PathBuf};

use regex::Regex;
use serde::Serialize;

use self::agent::provider;
pub use self::{
    build::profiles::{BuildStep, Profile},
    handle::RepairRun,
    plan::RepairPlan,
    request::Repair,
};
use crate::{
    Error, ErrorKind, Family, Result, Rewind, Service, SessionId, SessionStatus, WhichTurn,
    payload::FileOutcomes,
    service::{intake, work::blocking},
    workspace::Repository,
};

/// What is remembered for a repository.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RepairSettings {
    /// The repository's root.
    pub repository: PathBuf,
    /// Its provider: the one chosen, else the first that is installed of codex, OpenCode and Claude Code.
    pub engine: Family,
    /// Off unless it was switched on.
    pub auto_approve: bool,
}

impl Service {
    /// Starts a repair. Calling this is consent to start an agent, unless the repair says
    /// [`ask_first`](Repair::ask_first).
    pub async fn repair(&self, repair: Repair) -> Result<RepairRun> {
        self.plan_repair(repair).await?.start().await
    }

    /// Works out what a repair would do. It runs no build and no agent, and changes nothing.
    pub async fn plan_repair(&self, repair: Repair) -> Result<RepairPlan> {
        Ok(RepairPlan::of(job::Job::prepare(self, repair).await?))
    }

    /// The ways to build the repair's folder, or else the nearest one above it that has any.
    pub async fn profiles(&self, repair: &Repair) -> Result<Vec<Profile>> {
        let (repository, repair) = (self.repository(&repair.cwd).await?, repair.clone());
        blocking(move || Ok(job::candidates(&repair, &repository)?.1)).await
    }

    /// The settings of the repository that holds `cwd`.
    pub async fn repair_settings(&self, cwd: impl AsRef<Path>) -> Result<RepairSettings> {
        self.settings_of(self.repository(cwd.as_ref()).await?.root, None).await
    }

    /// Changes the settings that are given, and starts nothing.
    pub async fn set_repair_settings(
        &self,
        cwd: impl AsRef<Path>,
        engine: Option<Family>,
        auto_approve: Option<bool>,
    ) -> Result<RepairSettings> {
        engine.as_ref().map(provider::require_supported).transpose()?;
        let root = self.repository(cwd.as_ref()).await?.root;
        let provider = self.settings_of(root.clone(), engine.clone()).await?.engine;
        self.remember_repair_choices(&root, engine, auto_approve.map(|is_on| (provider, is_on)))
            .await?;
        self.settings_of(root, None).await
    }

    /// Puts back the files that a repair's agent changed, and gives the names of those that it restored or
    /// removed.
    ///
    /// If one has been edited since, nothing is restored and the error is a
    /// [`Conflict`](ErrorKind::Conflict). It is a [rewind](crate::Session::rewind) of the repair's
    /// session, so [`Rewind::undo`] takes it back.
    pub async fn undo(&self, repair: &SessionId) -> Result<Vec<String>> {
        Ok(self.undo_and_report(repair, false).await?.touched())
    }

    /// The same as [`undo`](Self::undo), but it restores what it can, over any later edits.
    pub async fn force_undo(&self, repair: &SessionId) -> Result<Vec<String>> {
        Ok(self.undo_and_report(repair, true).await?.touched())
    }

    /// Either of those two, with what became of each file.
    pub async fn undo_and_report(&self, repair: &SessionId, force: bool) -> Result<FileOutcomes> {
        let session = self.session(repair).await?;
        let info = session.info().await?;
        if !info.is_repair {
            return Err(Error::invalid(format!(
                "session {repair} is not a repair; `turnwire rewind` takes its turns back"
            )));
        } else if info.status != SessionStatus::Idle {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("repair {repair} has not ended; wait for it, or cancel it"),
            ));
        } else if !session.has_changes_that_stand().await? {
            return Ok(FileOutcomes::default());
        }
        let rewind = Rewind::to(WhichTurn::Last).files_only();
        Ok(session.rewind(if force { rewind.force() } else { rewind }).await?.paths)
    }

    async fn repository(&self, cwd: &Path) -> Result<Repository> {
        let repository = self.repository_around(&intake::folder(cwd)?)?;
        // Git may refuse it, as one that belongs to another user.
        blocking(move || repository.own_folder().map(|_| repository)).await
    }

    /// As they would be with `engine` as the provider.
    async fn settings_of(
        &self,
        repository: PathBuf,
        engine: Option<Family>,
    ) -> Result<RepairSettings> {
        let installed =
            || provider::SUPPORTED.into_iter().find(|family| self.config().locate(family).is_ok());
        let engine = engine
            .or(self.repair_engine(&repository).await?)
            .or_else(installed)
            .unwrap_or(Family::CODEX);
        Ok(RepairSettings {
            auto_approve: self.auto_approves(&repository, &engine).await?,
            repository,
            engine,
        })
    }
}

/// For the patterns in our own tables, all of which the tests compile.
fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a pattern of our own")
}

/// A command as a person would type it.
fn spelled(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| words.join(" "))
}
