//! Checks a repair's description, and settles all that is fixed before an agent starts.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use super::{
    BuildStep, Profile, Repair,
    agent::provider::{Places, Provider},
    blocking,
    build::{self, profiles},
    evidence::{
        ci::{self, CiFailure},
        log_files::LogFiles,
        redact::Redactor,
    },
    request::Cause,
    spelled,
};
use crate::{
    Error, ErrorKind, Result, Service,
    payload::{Finding, Message},
    plumbing::random,
    process::command::Runner,
    service::intake,
    workspace::{Repository, TreePath, named},
};

const REQUEST_CHARS: usize = 8_000;
const DIR_CHARS: usize = 1_024;
const MAX_ATTEMPTS: u32 = 10;

pub struct Job {
    pub service: Service,
    pub repair: Repair,
    /// The root of the user's checkout, under which settings and timings are kept.
    pub project: PathBuf,
    /// Where the work is done.
    pub repository: Repository,
    /// Where the build runs.
    pub folder: PathBuf,
    pub profile: Option<Profile>,
    pub request: Option<String>,
    pub conflicts: Vec<TreePath>,
    pub ci: Option<CiFailure>,
    pub provider: Provider,
    pub runner: Runner,
    pub redactor: Redactor,
    pub notices: Vec<Message>,
    /// That of its session.
    pub tag: String,
    pub logs: LogFiles,
    /// Set before a cancel that no person asked for.
    pub why_cancelled: Arc<OnceLock<Finding>>,
}

impl Job {
    pub async fn prepare(service: &Service, repair: Repair) -> Result<Self> {
        let config = service.config();
        let redactor = Redactor::new(&config.environment);
        let mut notices = Vec::new();
        let request = repair
            .request
            .as_deref()
            .map(|text| request(text, &redactor, &mut notices))
            .transpose()?;
        if !(1..=MAX_ATTEMPTS).contains(&repair.attempts) {
            return Err(Error::invalid(format!("a repair makes 1 to {MAX_ATTEMPTS} attempts")));
        }
        let repository = service.repository(&repair.cwd).await?;
        let (folder, profile, conflicts) = {
            let (repair, repository, config) = (repair.clone(), repository.clone(), config.clone());
            blocking(move || {
                let (folder, candidates) = candidates(&repair, &repository)?;
                let profile = choose(&repair, &folder, candidates)?;
                profile
                    .iter()
                    .try_for_each(|profile| build::require_programs(profile, &folder, &config))?;
                Ok((folder, profile, conflicts(&repair, &repository)?))
            })
            .await?
        };
        let runner = Runner { owner_tag: service.owner_tag(), cancel: service.cancellation() };
        let settings = service.settings_of(repository.root.clone(), repair.engine.clone()).await?;
        let tag = random();
        let logs = LogFiles::new(service.temporary_files(&tag, "logs"));
        let places = Places { repository: &repository, folder: &folder, logs: logs.folder() };
        let provider = Provider::prepare(config, &repair, settings, places, &runner).await?;
        let ci = ci::failure(&repair.cause, &repository.root, config, &runner, &redactor).await?;
        Ok(Self {
            service: service.clone(),
            repair,
            project: repository.root.clone(),
            repository,
            folder,
            profile,
            request,
            conflicts,
            ci,
            provider,
            runner,
            redactor,
            notices,
            tag,
            logs,
            why_cancelled: Default::default(),
        })
    }

    /// From here on it works in a copy of the project.
    pub async fn move_to(&mut self, root: PathBuf) -> Result<()> {
        self.folder = self.folder_in(&root);
        self.repository = self.repository.beside(root);
        let settings =
            self.service.settings_of(self.project.clone(), self.repair.engine.clone()).await?;
        let place =
            Places { repository: &self.repository, folder: &self.folder, logs: self.logs.folder() };
        self.provider =
            Provider::prepare(self.service.config(), &self.repair, settings, place, &self.runner)
                .await?;
        Ok(())
    }

    /// Whether the failure of the local build is all that there is to repair.
    pub fn is_build_alone(&self) -> bool {
        self.request.is_none() && self.conflicts.is_empty() && self.ci.is_none()
    }

    pub fn steps(&self) -> &[BuildStep] {
        self.profile.as_ref().map_or(&[], |profile| &profile.steps)
    }

    /// The build as one line, with no secret in it.
    pub fn build_line(&self) -> String {
        self.redactor
            .text(
                &Vec::from_iter(self.steps().iter().map(|step| spelled(&step.command)))
                    .join(" && "),
            )
            .into()
    }

    /// The working folder's counterpart in another checkout.
    pub fn folder_in(&self, root: &Path) -> PathBuf {
        root.join(self.place()).components().collect()
    }

    /// The working folder as seen from the root.
    pub fn place(&self) -> &Path {
        self.folder
            .strip_prefix(&self.repository.root)
            .ok()
            .filter(|inner| !inner.as_os_str().is_empty())
            .unwrap_or(Path::new("."))
    }
}

fn request(text: &str, redactor: &Redactor, notices: &mut Vec<Message>) -> Result<String> {
    let text = intake::clean(text);
    let text = redactor.text(text.trim());
    let length = text.chars().count();
    if length == 0 {
        return Err(Error::invalid("the request is blank, so nothing was started"));
    } else if length > REQUEST_CHARS {
        notices.push(Message::new(
            "request_cut",
            format!("the request was cut from {length} to {REQUEST_CHARS} characters"),
        ));
    }
    Ok(format!("{text:.REQUEST_CHARS$}"))
}

/// The working folder, and the ways to build it.
pub fn candidates(repair: &Repair, repository: &Repository) -> Result<(PathBuf, Vec<Profile>)> {
    let dir = repair.dir.as_deref().unwrap_or(Path::new(""));
    if dir.to_string_lossy().chars().count() > DIR_CHARS {
        return Err(Error::new(
            ErrorKind::LimitExceeded,
            format!("the name of the working folder is longer than {DIR_CHARS} characters"),
        ));
    }
    let folder = intake::folder(&repair.cwd.join(dir))?;
    if !folder.starts_with(&repository.root) {
        return Err(Error::invalid(format!(
            "{} leads to {}, which is outside the repository {}",
            dir.display(),
            folder.display(),
            repository.root.display()
        )));
    }
    if let Some(command) = &repair.command {
        let steps = vec![BuildStep { stage: "build".into(), command: command.clone() }];
        return Ok((folder, vec![Profile { name: "command".into(), steps }]));
    }
    let is_in_reach = |above: &&Path| {
        above.starts_with(if repair.dir.is_some() { &folder } else { &repository.root })
    };
    let mut found = folder
        .ancestors()
        .take_while(is_in_reach)
        .map(|above| (above.into(), profiles::detect(above)));
    Ok(found.find(|(_, profiles)| !profiles.is_empty()).unwrap_or((folder.clone(), Vec::new())))
}

fn choose(repair: &Repair, folder: &Path, mut candidates: Vec<Profile>) -> Result<Option<Profile>> {
    let names = Vec::from_iter(candidates.iter().map(|profile| profile.name.as_str())).join(", ");
    let needs_one = repair.profile.is_some()
        || repair.request.is_none() && matches!(repair.cause, Cause::Build);
    if candidates.is_empty() && needs_one {
        let dir = |inner: &PathBuf| {
            repair.dir.iter().chain([inner]).collect::<PathBuf>().display().to_string()
        };
        let others = match &profiles::below(folder)[..] {
            [] => String::new(),
            inner => format!(
                "these folders have one: {}; choose with --dir, or ",
                named(&Vec::from_iter(inner.iter().map(dir)))
            ),
        };
        return Err(Error::invalid(format!(
            "no build was detected in {}; {others}give its command after `--`",
            folder.display()
        )));
    }
    let folder = folder.display();
    candidates.retain(|profile| repair.profile.as_ref().is_none_or(|name| profile.name == *name));
    match (candidates.len(), &repair.profile) {
        (0, Some(name)) => {
            Err(Error::invalid(format!("{folder} has no profile {name:?}; it has: {names}")))
        }
        (0 | 1, _) => Ok(candidates.pop()),
        _ => Err(Error::invalid(format!(
            "{folder} can be built in several ways: {names}; choose one with --profile, or give a command after `--`"
        ))),
    }
}

fn conflicts(repair: &Repair, repository: &Repository) -> Result<Vec<TreePath>> {
    if !matches!(repair.cause, Cause::Conflicts) {
        return Ok(Vec::new());
    } else if repair.has_worktree {
        return Err(Error::invalid(
            "a merge's conflicts are in your own checkout, so they cannot be resolved in a worktree",
        ));
    }
    let conflicts = repository.conflicts()?;
    if conflicts.is_empty() {
        Err(Error::invalid(format!(
            "{} has no unresolved merge conflict",
            repository.root.display()
        )))
    } else {
        Ok(conflicts)
    }
}
