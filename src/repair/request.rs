//! What a caller asks to have repaired.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{Family, SessionId};

/// Describes a repair. By default it repairs the build that is detected in the folder, with the
/// provider remembered for the repository.
#[derive(Clone)]
#[must_use]
pub struct Repair {
    pub(super) id: Option<SessionId>,
    pub(super) cwd: PathBuf,
    pub(super) dir: Option<PathBuf>,
    pub(super) command: Option<Vec<String>>,
    pub(super) profile: Option<String>,
    pub(super) request: Option<String>,
    pub(super) cause: Cause,
    pub(super) engine: Option<Family>,
    pub(super) auto_approve: Option<bool>,
    pub(super) attempts: u32,
    pub(super) config: BTreeMap<String, Value>,
    pub(super) is_interactive: bool,
    pub(super) has_network: bool,
    pub(super) has_worktree: bool,
    pub(super) consent: Consent,
}

#[derive(Clone)]
pub enum Cause {
    Build,
    Conflicts,
    CiRun(String),
    CiFile(PathBuf),
    CiText(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Consent {
    Given,
    ToBeAsked,
    /// Only the build is run.
    Withheld,
}

impl Repair {
    /// A repair in `cwd`, which must be inside a git repository.
    pub fn new(cwd: impl AsRef<Path>) -> Self {
        Self {
            id: None,
            cwd: cwd.as_ref().into(),
            dir: None,
            command: None,
            profile: None,
            request: None,
            cause: Cause::Build,
            engine: None,
            auto_approve: None,
            attempts: 1,
            config: BTreeMap::new(),
            is_interactive: false,
            has_network: false,
            has_worktree: false,
            consent: Consent::Given,
        }
    }

    /// Gives the repair, and so its session, an id of the caller's own.
    pub fn id(mut self, id: SessionId) -> Self {
        self.id = Some(id);
        self
    }

    /// Builds in this folder, which is relative to `cwd` and must be inside the repository.
    pub fn dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(dir.into());
        self
    }

    /// Uses this program and arguments as the build. No shell is involved.
    pub fn command(mut self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.command = Some(words.into_iter().map(Into::into).collect());
        self
    }

    /// Chooses among the [detected profiles](crate::Service::profiles) by name.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.profile = Some(name.into());
        self
    }

    /// Asks for a change in free text, whether or not the build fails. Past 8,000 characters it is
    /// cut, with a `request_cut` notice.
    pub fn request(mut self, text: impl Into<String>) -> Self {
        self.request = Some(text.into());
        self
    }

    /// Resolves the repository's merge conflicts.
    pub fn conflicts(mut self) -> Self {
        self.cause = Cause::Conflicts;
        self
    }

    /// Repairs a failed run of GitHub Actions, whose log is fetched with the user's `gh`.
    pub fn ci_run(mut self, id: impl Into<String>) -> Self {
        self.cause = Cause::CiRun(id.into());
        self
    }

    /// Repairs the CI failure whose log is in this file.
    pub fn ci_log(mut self, file: impl Into<PathBuf>) -> Self {
        self.cause = Cause::CiFile(file.into());
        self
    }

    /// Repairs the CI failure that has this log.
    pub fn ci_log_text(mut self, log: impl Into<String>) -> Self {
        self.cause = Cause::CiText(log.into());
        self
    }

    /// Chooses [`Family::CODEX`], [`Family::CLAUDE`] or [`Family::OPENCODE`]. The choice is remembered for
    /// the repository.
    pub fn engine(mut self, family: Family) -> Self {
        self.engine = Some(family);
        self
    }

    /// Switches auto-approve. The choice is remembered for the repository, and
    /// [`RepairPlan::auto_approve_means`](crate::RepairPlan::auto_approve_means) says what it does.
    pub fn auto_approve(mut self, is_on: bool) -> Self {
        self.auto_approve = Some(is_on);
        self
    }

    /// Lets the agent try up to this many times, from 1 to 10. A failure that repeats ends it early.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts;
        self
    }

    /// Sets one key of the engine's configuration. One that holds a secret is refused.
    pub fn config(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.config.insert(key.into(), value.into());
        self
    }

    /// Runs the agent with the posture [`Ask`](crate::Posture::Ask), so that its requests are parked
    /// in the repair's session. It then loads the user's own configuration and rules.
    pub fn interactive(mut self) -> Self {
        self.is_interactive = true;
        self
    }

    /// Opens the network to commands in the sandbox of `codex exec`.
    pub fn network(mut self) -> Self {
        self.has_network = true;
        self
    }

    /// Works in a checkout of its own, which begins with the project's files as they are now, so that the
    /// user can go on working. [`Session::diff`](crate::Session::diff) then has the agent's changes alone.
    pub fn worktree(mut self) -> Self {
        self.has_worktree = true;
        self
    }

    /// Parks an ask of type [`Repair`](crate::AskType::Repair) once the failure is known, and starts
    /// the agent only if it is accepted.
    pub fn ask_first(mut self) -> Self {
        self.consent = Consent::ToBeAsked;
        self
    }

    /// Runs the build and no agent. The verdict is `already_passing`, `flaky` or `still_failing`.
    pub fn check_only(mut self) -> Self {
        self.consent = Consent::Withheld;
        self
    }
}

/// Leaves out the request and the configuration.
impl fmt::Debug for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repair").field("cwd", &self.cwd).finish_non_exhaustive()
    }
}
