//! What a person sees of a repair before agreeing to it.

use std::{fmt, path::PathBuf};

use serde::Serialize;

use super::{Profile, RepairRun, engine_side, evidence::prompt, job::Job};
use crate::{
    Error, Family, Result,
    payload::Message,
    workspace::{named, names},
};

/// A repair that is ready to start. `Display` gives what to show before asking for consent.
#[derive(Serialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
#[must_use]
pub struct RepairPlan {
    /// The repository's root, which is where the agent works.
    pub repository: PathBuf,
    /// Where the build runs.
    pub folder: PathBuf,
    /// The build, if there is one.
    pub profile: Option<Profile>,
    /// The provider.
    pub engine: Family,
    /// The model in words, with its effort and provider where the user has chosen them.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub model: String,
    /// Whether auto-approve is on.
    pub auto_approve: bool,
    /// What that setting does for this engine and mode.
    pub auto_approve_means: String,
    /// What the agent can reach, and anything else worth knowing first.
    pub notes: Vec<String>,
    /// The agent's program and arguments.
    pub argv: Vec<String>,
    /// The agent's prompt, with a placeholder where the build's failure will go.
    pub prompt: String,
    /// Why no agent could start now. It matters only if the repair comes to need one.
    #[serde(serialize_with = "as_message")]
    #[cfg_attr(feature = "server", schemars(with = "Option<Message>"))]
    pub problem: Option<Error>,
    #[serde(skip)]
    job: Box<Job>,
}

impl RepairPlan {
    pub(super) fn of(job: Job) -> Self {
        let provider = &job.provider;
        Self {
            repository: job.repository.root.clone(),
            folder: job.folder.clone(),
            profile: job.profile.clone(),
            engine: provider.spec.family.clone(),
            model: provider.model.clone(),
            auto_approve: provider.auto_approve,
            auto_approve_means: provider.auto_approve_means().into(),
            notes: job
                .notices
                .iter()
                .map(|notice| notice.message.clone())
                .chain(provider.notes.iter().cloned())
                .collect(),
            argv: provider.argv.clone(),
            prompt: prompt::compose(
                &job,
                prompt::Evidence::NotRun,
                &job.conflicts,
                &Default::default(),
            ),
            problem: provider.launch.as_ref().err().cloned(),
            job: Box::new(job),
        }
    }

    /// Starts it. While it runs, another repair in the repository is a
    /// [`Conflict`](crate::ErrorKind::Conflict).
    pub async fn start(self) -> Result<RepairRun> {
        engine_side::start(*self.job).await
    }
}

/// The facts that consent is given to. `failed` says what the local build did.
pub fn facts(job: &Job, failed: &str) -> String {
    let provider = &job.provider;
    let switch = if provider.auto_approve { "on" } else { "off" };
    let mut facts = vec![
        ("repository", job.repository.root.display().to_string()),
        ("working folder", job.folder.display().to_string()),
        (
            "build",
            if job.profile.is_some() {
                job.build_line()
            } else {
                "none, so the outcome will be unverified".into()
            },
        ),
    ];
    facts.extend(job.repair.has_worktree.then(|| {
        ("worktree", "the build and the agent work in a copy, and leave your checkout alone".into())
    }));
    facts.extend(job.profile.as_ref().map(|_| ("failed stage", failed.into())));
    facts.extend(job.ci.as_ref().map(|ci| ("failed in CI", ci.to_string())));
    facts.extend((!job.conflicts.is_empty()).then(|| ("conflicts", named(&names(&job.conflicts)))));
    facts.push(("provider", format!("{} {}", provider.spec.family, provider.version)));
    facts.push(("model", provider.model.clone()));
    facts.push(("auto-approve", format!("{switch}: {}", provider.auto_approve_means())));
    facts.extend(provider.notes.iter().map(|note| ("note", note.clone())));
    // A line break in a name must not pass for a further fact.
    Vec::from_iter(
        facts.iter().map(|(name, fact)| format!("{name:15} {}", fact.replace('\n', "\\n"))),
    )
    .join("\n")
}

impl fmt::Display for RepairPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&facts(&self.job, "not known until the build has run"))?;
        self.job
            .notices
            .iter()
            .try_for_each(|notice| write!(f, "\n{:15} {}", "note", notice.message))
    }
}

/// Leaves out the prompt and the arguments.
impl fmt::Debug for RepairPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RepairPlan")
            .field("folder", &self.folder)
            .field("engine", &self.engine)
            .finish_non_exhaustive()
    }
}

fn as_message<S: serde::Serializer>(
    problem: &Option<Error>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    problem.clone().map(Message::from).serialize(serializer)
}
