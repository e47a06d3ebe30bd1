//! Joins the `workspace` layer to sessions: where the copies are kept, and which turn each belongs to.

mod checkpoints;
mod diff;
mod fork;
mod history;
mod lost_repair;
mod rewind;
mod rewind_plan;
mod secrets;
mod setup;
pub mod unstored;
mod worktrees;

use std::{
    path::{Path, PathBuf},
    sync::Mutex,
};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub(super) use self::{
    checkpoints::{TurnCheckpoints, TurnsInProgress},
    rewind::finish_rewind,
};
#[cfg(feature = "repair")]
pub(super) use self::{secrets::Secrets, worktrees::StartingFiles};
use super::{shared::Shared, shut_down};
use crate::{
    Error, ErrorKind, Result, SessionSpec,
    driver::session::TurnFiles,
    plumbing::lock,
    process::locate,
    workspace::{
        self, ChangeSet, Checkpoint, Comparison, Coverage, ObjectId, Objects, Repository, Scan,
        ScanMoment, TreePath, git::root_of,
    },
};

/// Each holds a listing of its repository in memory.
const SCANS_AT_ONCE: usize = 4;

pub struct CopyStore {
    /// Stands for the data folder of a service in memory.
    scratch: Mutex<Option<tempfile::TempDir>>,
    scans: Semaphore,
}

impl Default for CopyStore {
    fn default() -> Self {
        Self { scratch: Mutex::default(), scans: Semaphore::new(SCANS_AT_ONCE) }
    }
}

/// One repository, with the copies open. Every method blocks.
pub struct Workspace {
    pub repository: Repository,
    pub objects: Objects,
    pub coverage: Coverage,
}

impl Shared {
    /// The repository that holds `folder`, or an error that says what `needs` one.
    pub fn repository_around(&self, folder: &Path, needs: &str) -> Result<Repository> {
        let root = root_of(folder).ok_or_else(|| {
            Error::invalid(format!(
                "{needs} needs a git repository, and {} is not in one",
                folder.display()
            ))
        })?;
        self.repository(root)
    }

    pub fn repository(&self, root: &Path) -> Result<Repository> {
        let git = locate::find("git", &self.config.search_path())
            .ok_or_else(|| Error::invalid("git is not on PATH; install it"))?;
        Ok(Repository::at(root.into(), git, self.config.launch_environment(None)))
    }

    /// Runs `work` on another thread. What it adds to the copies is safe from a sweep until the workspace
    /// that comes back is dropped.
    pub async fn in_workspace<T: Send + 'static>(
        &self,
        root: &Path,
        work: impl FnOnce(&mut Workspace) -> Result<T> + Send + 'static,
    ) -> Result<(T, Workspace)> {
        let (repository, folder) = (self.repository(root)?, self.data_folder()?);
        let coverage = Coverage {
            file_bytes: self.limits.checkpoint_file_bytes as u64,
            untracked_bytes: self.limits.checkpoint_bytes as u64,
            data_folder: folder.clone(),
            cancel: CancellationToken::new(),
        };
        let _permit = self.copies.scans.acquire().await;
        blocking(move || {
            let objects = Objects::open(&folder.join(COPIES)).map_err(workspace::failed)?;
            let mut workspace = Workspace { repository, objects, coverage };
            Ok((work(&mut workspace)?, workspace))
        })
        .await
    }

    /// Deletes the copies and the rows of every forgotten session, whichever process forgot it.
    pub async fn erase_forgotten(&self) -> Result<()> {
        if self.store.read(|db| db.has_forgotten_copies()).await?
            && let folder = self.data_folder()?.join(COPIES)
            && folder.exists()
        {
            let objects =
                blocking(move || Objects::open_alone(&folder).map_err(workspace::failed)).await?;
            let in_use = self.store.read(|db| db.copies_in_use()).await?;
            let in_use = in_use.iter().filter_map(ObjectId::parse).collect();
            blocking(move || objects.sweep(in_use).map_err(workspace::failed)).await?;
        }
        self.store.erase_forgotten().await
    }

    /// Deletes what killed processes had copied for a checkpoint.
    pub async fn tidy_copies(&self) {
        if let Some(folder) = self.config.data_dir.as_ref().map(|data| data.join(COPIES)) {
            let _ = blocking(move || Objects::tidy(&folder).map_err(workspace::failed)).await;
        }
    }

    fn data_folder(&self) -> Result<PathBuf> {
        let folder = match (&self.config.data_dir, &mut *lock(&self.copies.scratch)) {
            (Some(folder), _) => folder.clone(),
            (None, Some(scratch)) => scratch.path().into(),
            (None, scratch) => {
                scratch.insert(tempfile::tempdir().map_err(workspace::failed)?).path().into()
            }
        };
        dunce::canonicalize(folder).map_err(workspace::failed)
    }
}

/// The folder of the copies, inside the data folder.
const COPIES: &str = "checkpoints";

impl Workspace {
    pub fn scan(&self, scopes: Vec<TreePath>, last: Option<&Checkpoint>) -> Result<Scan> {
        Scan::take(
            &self.repository,
            &self.objects,
            &self.coverage,
            scopes,
            ScanMoment::Start { last },
        )
    }

    /// Records the checkpoint at the start of some work. `changes` are those of the turn's earlier work.
    pub fn begin(&self, before: &Checkpoint, changes: Option<String>) -> Result<TurnFiles> {
        let before = Some(before.save(&self.objects).map_err(workspace::failed)?.into());
        self.keep()?;
        Ok(TurnFiles {
            root: Some(self.repository.root.clone()),
            before,
            changes,
            ..TurnFiles::default()
        })
    }

    /// What has changed since the checkpoint in `files`, added to the changes that those have.
    pub fn since(&self, files: &TurnFiles) -> Result<(Scan, Comparison)> {
        let before = self.checkpoint(files.before.as_deref().unwrap_or_default())?;
        let (after, Comparison { changes, lost }) = self.compare_with(&before)?;
        let earlier = files.changes.as_deref().map(|id| self.changes(id)).transpose()?;
        Ok((
            after,
            Comparison { changes: ChangeSet::sum(earlier.into_iter().chain([changes])), lost },
        ))
    }

    /// The files as they are now, and how they differ from `start`.
    fn compare_with(&self, start: &Checkpoint) -> Result<(Scan, Comparison)> {
        let Self { repository, objects, coverage } = self;
        let now = Scan::take(
            repository,
            objects,
            coverage,
            start.scopes.clone(),
            ScanMoment::End { start },
        )?;
        let comparison = ChangeSet::between(start, &now, repository, objects)?;
        Ok((now, comparison))
    }

    /// Records the checkpoint at the end of some work, and the changes.
    pub fn end(
        &self,
        files: TurnFiles,
        after: &Checkpoint,
        changes: &ChangeSet,
    ) -> Result<TurnFiles> {
        let after = Some(after.save(&self.objects).map_err(workspace::failed)?.into());
        Ok(TurnFiles { after, changes: Some(self.save(changes)?), ..files })
    }

    pub fn save(&self, changes: &ChangeSet) -> Result<String> {
        let id = self.objects.add_record(changes).map_err(workspace::failed)?;
        self.keep().map(|()| id.into())
    }

    pub fn checkpoint(&self, id: &str) -> Result<Checkpoint> {
        Checkpoint::load(&self.objects, object_id(id)?).map_err(workspace::failed)
    }

    pub fn changes(&self, id: &str) -> Result<ChangeSet> {
        self.objects.record(object_id(id)?).map_err(workspace::failed)
    }

    fn keep(&self) -> Result<()> {
        self.objects.keep().map_err(workspace::failed)
    }
}

fn object_id(hex: &str) -> Result<ObjectId> {
    ObjectId::parse(hex).ok_or_else(|| workspace::failed("the store has a damaged id"))
}

/// The folders of `root` that a session's checkpoints cover: those that it can write in.
fn scopes(spec: &SessionSpec, root: &Path) -> Vec<TreePath> {
    let own =
        Vec::from_iter(spec.add_dirs.iter().map(PathBuf::as_path).chain([spec.working_folder()]));
    if spec.posture.can_ask() || own.iter().any(|folder| root.starts_with(folder)) {
        return vec![TreePath::default()];
    }
    let is_outermost =
        |folder: &&&Path| !own.iter().any(|other| other != *folder && folder.starts_with(other));
    let inner = own.iter().filter(is_outermost).filter_map(|folder| folder.strip_prefix(root).ok());
    Vec::from_iter(std::collections::BTreeSet::from_iter(inner.map(TreePath::of)))
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| {
        if error.is_cancelled() {
            shut_down()
        } else {
            Error::panicked(ErrorKind::Store, "working on files")
        }
    })?
}
