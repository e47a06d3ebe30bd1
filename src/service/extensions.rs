//! What a prompt can name or use: skills, files and MCP servers.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    Service, Session, bounds,
    family::{Ability, Protocol, claude, files},
    intake,
    leasing::own_environment,
    shared::Shared,
    work::blocking,
};
use crate::{
    Error, ErrorKind, McpServer, McpStatus, Result, SessionSpec, SessionStatus, Skill,
    plumbing::children,
    vocabulary::{Content, Part},
    wire::{self, codex::params::Call},
    workspace::{finding, git::root_of},
};

/// How long a list of MCP servers waits for those that are starting.
const SERVER_PATIENCE: Duration = Duration::from_secs(10);

impl Service {
    /// The skills that a session of this kind could invoke, with the project's first.
    pub async fn skills(&self, spec: SessionSpec) -> Result<Vec<Skill>> {
        self.shared.skills(&intake::spec(spec, self.config())?).await
    }

    /// Up to `limit` files in `folder` whose paths have the letters of `typed` in order, the best first.
    /// The paths start from `folder`. What git ignores is left out.
    pub async fn find_files(
        &self,
        folder: impl AsRef<Path>,
        typed: &str,
        limit: usize,
    ) -> Result<Vec<String>> {
        self.shared.find_files(folder.as_ref(), typed, limit).await
    }
}

impl Session {
    /// The skills that its prompts can [invoke](crate::Prompt::skill), with the project's first.
    pub async fn skills(&self) -> Result<Vec<Skill>> {
        self.shared.skills(&self.spec().await?.0).await
    }

    /// [`Service::find_files`] in the folder that it works in.
    pub async fn find_files(&self, typed: &str, limit: usize) -> Result<Vec<String>> {
        self.shared.find_files(self.spec().await?.0.working_folder(), typed, limit).await
    }

    /// How its MCP servers stand. This opens its conversation, so this process must be able to own it.
    ///
    /// It is a [`Conflict`](ErrorKind::Conflict) if that would send prompts that a restart left queued.
    pub async fn mcp_servers(&self) -> Result<Vec<McpServer>> {
        self.require(Ability::McpServers).await?;
        let info = self.info().await?;
        if info.status == SessionStatus::Queued
            && info.held.is_none()
            && self.shared.actors.find(self.session.key).is_none()
        {
            let message = format!(
                "session {} has queued prompts, which opening it would send; run them or stop it first",
                self.id()
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        self.request(None).await?;
        let (info, deadline) = (self.info().await?, Instant::now() + SERVER_PATIENCE);
        let (call, read): (_, fn(&str) -> _) = match self.shared.config.row(&info.engine)?.protocol
        {
            Protocol::AppServer => (
                Call::list_mcp_servers(&info.handle.unwrap_or_default()),
                wire::codex::extensions::mcp_servers,
            ),
            _ => (
                wire::claude::extensions::list_mcp_servers(),
                wire::claude::extensions::mcp_servers,
            ),
        };
        loop {
            let servers: Vec<McpServer> =
                read(&self.shared.within_call_limit(self.request(Some(call.clone()))).await?);
            if servers.iter().all(|server| server.status != McpStatus::Starting)
                || Instant::now() > deadline
            {
                return Ok(servers);
            }
            sleep(SERVER_PATIENCE / 50).await;
        }
    }
}

impl Shared {
    async fn find_files(&self, folder: &Path, typed: &str, limit: usize) -> Result<Vec<String>> {
        bounds::search(typed)?;
        let (folder, typed) = (intake::folder(folder)?, typed.to_owned());
        let repository = root_of(&folder).and_then(|root| self.repository(root).ok());
        blocking(move || finding::find(repository, &folder, &typed, limit)).await
    }

    async fn skills(&self, spec: &SessionSpec) -> Result<Vec<Skill>> {
        Ok(self.skills_with_texts(spec).await?.into_iter().map(|(skill, _)| skill).collect())
    }

    /// Each with what the model is to be given, unless the engine does that.
    async fn skills_with_texts(&self, spec: &SessionSpec) -> Result<Vec<(Skill, String)>> {
        let (row, folder) = (self.config.row(&spec.family)?, spec.working_folder().to_owned());
        row.require(Ability::Skills)?;
        if row.protocol == Protocol::AppServer {
            let call = wire::codex::extensions::list_skills(&folder.to_string_lossy());
            let listed = self.with_lease(spec, async |lease| lease.call(call).await).await?;
            return Ok(wire::codex::extensions::skills(&listed)
                .into_iter()
                .map(|skill| (skill, String::new()))
                .collect());
        }
        let home = claude::home(&self.config.launch_environment(own_environment(spec)?));
        blocking(move || Ok(claudes_skills(&folder, home))).await
    }

    /// Fills in the skills that a prompt names.
    pub(super) async fn find_skills(
        &self,
        content: &mut Content,
        spec: &SessionSpec,
    ) -> Result<()> {
        if !content.parts.iter().any(|part| matches!(part, Part::Skill { .. })) {
            return Ok(());
        }
        let known = self.skills_with_texts(spec).await?;
        for part in &mut content.parts {
            let Part::Skill { name, path, text } = part else { continue };
            let (skill, given) =
                known.iter().find(|(skill, _)| skill.name == *name).ok_or_else(|| {
                    let names = Vec::from_iter(known.iter().map(|(skill, _)| skill.name.as_str()));
                    let others = if names.is_empty() { "none".into() } else { names.join(", ") };
                    Error::invalid(format!(
                        "there is no skill {name:?}; this folder has: {others:.1000}"
                    ))
                })?;
            if given.chars().count() > self.limits.prompt_chars {
                return Err(Error::past_limit(
                    format_args!("the skill {name} is too long"),
                    "prompt_chars",
                    self.limits.prompt_chars,
                ));
            }
            (*path, *text) = (skill.path.display().to_string(), given.clone());
        }
        Ok(())
    }
}

/// They go to the model as text. As a command of Claude Code's, a skill could bring hooks and allow tools.
fn claudes_skills(folder: &Path, home: PathBuf) -> Vec<(Skill, String)> {
    let root = root_of(folder).unwrap_or(folder);
    let projects = folder
        .ancestors()
        .take_while(|above| above.starts_with(root))
        .map(|above| above.join(".claude"));
    let read = |folder: PathBuf| {
        let path = folder.join("SKILL.md");
        let file = intake::clean(&files::read(&path)?);
        let wire::claude::extensions::SkillFile { name, description, body } =
            wire::claude::extensions::skill(&file)?;
        let name = name.or_else(|| Some(folder.file_name()?.to_str()?.into()))?;
        let text = format!(
            "The user invoked the skill {name:?}, whose files are in {folder:?}. Follow it:\n\n{body}"
        );
        Some((Skill { name, description, path }, text))
    };
    let mut skills = indexmap::IndexMap::new();
    for settings in projects.chain([home]) {
        let folders = BTreeSet::from_iter(children(&settings.join("skills")));
        for found in folders.into_iter().filter_map(read) {
            skills.entry(found.0.name.clone()).or_insert(found);
        }
    }
    skills.into_values().collect()
}
