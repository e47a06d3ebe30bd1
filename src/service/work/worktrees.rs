//! Gives a session its own checkout, lands the work in it, and removes it.

use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use super::{Workspace, blocking, object_id, scopes, unstored::Unstored};
use crate::{
    Error, ErrorKind, Forgotten, Landing, Result, Session, SessionId, SessionSpec, WorktreeInfo,
    plumbing::random,
    process::command::Runner,
    service::shared::Shared,
    vocabulary::Checkout,
    workspace::{self, Checkpoint, committer::Committer, named, restore, worktree::Worktree},
};

/// The folder of the checkouts, inside the data folder.
pub const WORKTREES: &str = "worktrees";
/// Where a removed checkout leaves what git ignores.
const IGNORED_FILES: &str = "ignored-files";
const LONGEST_MESSAGE: usize = 64 << 10;

/// For a worktree that begins as a copy.
pub enum StartingFiles {
    /// Those that this session has.
    Now(Box<SessionSpec>),
    Checkpoint(String),
}

impl Session {
    /// Commits all the work in its worktree, with the session's title if no message is given.
    ///
    /// The repository's hooks and filters run only if the posture is [`Ask`](crate::Posture::Ask) or
    /// wider, because the agent may have written them.
    pub async fn commit(&self, message: Option<&str>) -> Result<Landing> {
        let title = self.info().await?.title;
        let message = match message.unwrap_or(&title) {
            text if text.len() > LONGEST_MESSAGE => {
                return Err(Error::new(
                    ErrorKind::LimitExceeded,
                    format!("a commit's message has at most {LONGEST_MESSAGE} bytes"),
                ));
            }
            text if !text.trim().is_empty() => text.to_owned(),
            _ if message.is_some() => return Err(Error::invalid("the commit's message is empty")),
            _ => format!("Work of session {}", self.id()),
        };
        // A hook may take for ever.
        let cancel = self.shared.closing.child_token();
        self.land("commit", move |worktree| {
            worktree.git.runner.cancel = cancel;
            worktree.commit(&message)
        })
        .await
    }

    /// Merges what it has committed into the branch that the project has checked out.
    ///
    /// A conflict, or uncommitted changes on either side, is a [`Conflict`](ErrorKind::Conflict) that names
    /// the files and changes nothing.
    pub async fn merge(&self) -> Result<Landing> {
        self.land("merge", |worktree| worktree.merge()).await
    }

    async fn land(
        &self,
        verb: &'static str,
        work: impl FnOnce(&mut Worktree) -> Result<Landing> + Send + 'static,
    ) -> Result<Landing> {
        let mut worktree = self.shared.worktree_of(&self.spec().await?.0)?.ok_or_else(|| {
            Error::new(ErrorKind::Conflict, format!("session {} has no worktree: its work is in the project's own checkout, so {verb} with git", self.id()))
        })?;
        self.read(move |db, session| db.idle_version(session, verb)).await?;
        self.uncancelled(|_| blocking(move || work(&mut worktree))).await
    }
}

impl Shared {
    /// Makes the worktree that `spec` asks for, if any. It may give words for what a copy lacks.
    pub async fn make_worktree(
        &self,
        id: &SessionId,
        spec: &mut SessionSpec,
        files: Option<StartingFiles>,
    ) -> Result<Option<String>> {
        let Some(wanted) = spec.worktree.clone() else { return Ok(None) };
        if spec.connect.is_some() || self.config.data_dir.is_none() {
            let message = "a worktree is kept in the data folder, so it needs one, and an engine on this machine";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let project = self.repository_around(&spec.cwd, "a worktree")?;
        self.discard_unstored_worktrees().await?;
        let path = self.data_folder()?.join(WORKTREES).join(format!(
            "{:.40}-{:.6}",
            id.as_str(),
            random()
        ));
        let folder = PathBuf::from_iter(
            path.iter().chain(spec.cwd.strip_prefix(&project.root).unwrap_or("".as_ref())),
        );
        let (git, branch) =
            (self.committer(spec), wanted.branch.unwrap_or_else(|| format!("turnwire/{id}")));
        let mut copy = self.starting_copy(&project.root, files).await?;
        // It needs none of the settings that may be secret.
        let bare = SessionSpec::new(spec.family.clone(), &spec.cwd);
        let mut note = Unstored { owner: self.owner.clone(), session: id.clone(), spec: bare };
        // This may wait long for other sessions and for filters, so it holds no place among the scans.
        let make = move || {
            let head = || project.commit("HEAD").map(String::from);
            let base = wanted.base.or_else(|| project.branch()).or_else(head).unwrap_or_default();
            let name =
                copy.as_ref().and_then(|copy| copy.0.head).map_or(base.clone(), String::from);
            let start = project.commit(&name).ok_or_else(|| {
                let root = project.root.display();
                Error::invalid(format!(
                    "a worktree begins at a commit, and {root} has none at {name:?}"
                ))
            })?;
            let info = WorktreeInfo { path, branch, base, setup: wanted.setup };
            let checkout = Checkout { info: info.clone(), start: start.into(), folder };
            let worktree = Worktree { project, info, start, git };
            note.spec.checkout = Some(checkout.clone());
            let made = worktree.create(|| note.write(&worktree.info.path)).and_then(|()| {
                let missing = copy.as_mut().map_or(Ok(None), |(files, workspace)| {
                    workspace.repository = worktree.checkout();
                    workspace.lay_out(files)
                });
                let missing = missing
                    .and_then(|missing| worktree.make_folder(&checkout.folder).map(|()| missing));
                missing.inspect_err(|_| drop(worktree.discard()))
            });
            Ok((checkout, made.inspect_err(|_| Unstored::clear(&note.spec))?))
        };
        let (checkout, missing) = blocking(make).await?;
        spec.checkout = Some(checkout);
        Ok(missing)
    }

    async fn starting_copy(
        &self,
        project: &Path,
        files: Option<StartingFiles>,
    ) -> Result<Option<(Checkpoint, Workspace)>> {
        Ok(Some(match files {
            None => return Ok(None),
            Some(StartingFiles::Checkpoint(id)) => {
                self.in_workspace(project, move |workspace| workspace.checkpoint(&id)).await?
            }
            Some(StartingFiles::Now(spec)) => {
                let root = spec.checkout.as_ref().map_or(project, |checkout| &checkout.info.path);
                let scopes = scopes(&spec, root);
                self.in_workspace(root, |workspace| Ok(workspace.scan(scopes, None)?.checkpoint))
                    .await?
            }
        }))
    }

    /// For a session that was not stored after all.
    pub async fn discard_worktree(&self, spec: &SessionSpec) {
        if let Ok(Some(worktree)) = self.worktree_of(spec) {
            let _ = blocking(move || worktree.discard()).await;
        }
        Unstored::clear(spec);
    }

    pub async fn retire_worktree(&self, spec: &SessionSpec) -> Result<Forgotten> {
        let Some(worktree) = self.worktree_of(spec)? else { return Ok(Forgotten::default()) };
        Unstored::clear(spec);
        let name = worktree.info.path.file_name().unwrap_or_default();
        let aside = self.data_folder()?.join(IGNORED_FILES).join(name);
        // An earlier try may have got half-way.
        let aside = if aside.exists() { aside.join(random()) } else { aside };
        blocking(move || worktree.retire(&aside)).await
    }

    fn worktree_of(&self, spec: &SessionSpec) -> Result<Option<Worktree>> {
        let Some(Checkout { info, start, folder }) = &spec.checkout else { return Ok(None) };
        let depth = folder.strip_prefix(&info.path).map_or(0, |inner| inner.iter().count());
        let project = self.repository(spec.cwd.ancestors().nth(depth).unwrap_or(&spec.cwd))?;
        Ok(Some(Worktree {
            project,
            info: info.clone(),
            start: object_id(start)?,
            git: self.committer(spec),
        }))
    }

    fn committer(&self, spec: &SessionSpec) -> Committer {
        Committer {
            // A shutdown lets git finish.
            runner: Runner {
                owner_tag: self.pool.owner_tag.clone(),
                cancel: CancellationToken::new(),
            },
            runtime: tokio::runtime::Handle::current(),
            limit: self.limits.build,
            // A repair runs the agent's work outside the sandbox anyway.
            runs_programs: spec.posture.can_ask() || spec.is_repair,
        }
    }
}

impl Workspace {
    /// Makes a new checkout's files those of a checkpoint. It may give words for what that has no copy of.
    fn lay_out(&self, files: &Checkpoint) -> Result<Option<String>> {
        let mut changes = self.compare_with(files)?.1.changes;
        // What has no copy stays as the commit has it. A submodule's `.git` would lead to the original's.
        changes
            .changes
            .retain(|change| !change.before.is_uncovered() && change.path.file_name() != b".git");
        let kept =
            restore::apply(&self.plan(&changes)?.steps, &self.repository.root, &self.objects).kept;
        if !kept.is_empty() {
            return Err(workspace::failed(format_args!("{} could not be written", named(&kept))));
        }
        let missing = files.uncovered();
        Ok((!missing.is_empty())
            .then(|| format!("there is no copy of {} to put in the worktree", named(&missing))))
    }
}
