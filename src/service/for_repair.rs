//! All that `repair` may ask of a service, beyond the public API.

use std::path::Path;

use tokio_util::sync::CancellationToken;

use super::{
    Service, Session, Turn,
    family::LaunchFiles,
    in_process_engine::InProcessEngine,
    intake,
    pool::Lease,
    shared::{REPAIRS, stored_tag},
    work::{Secrets, StartingFiles, Workspace},
};
use crate::{
    Family, Prompt, Result, SessionId, SessionSpec, TurnId, Worktree,
    driver::{protocol::Opening, session::TurnFiles},
    payload::Stage,
    plumbing::lock,
    workspace::{self, HashKind, Repository, released_repairs::ReleasedRepair},
};

impl Service {
    /// Marks the processes that whoever recovers from our death is to end.
    pub(crate) fn owner_tag(&self) -> String {
        self.shared.pool.owner_tag.clone()
    }

    /// A temporary folder of the session that has, or will have, this tag. Whoever recovers from our death
    /// deletes it.
    pub(crate) fn temporary_files(&self, tag: &str, purpose: &str) -> LaunchFiles {
        let tag = stored_tag(&self.shared.store.identity, tag);
        LaunchFiles::new(&self.shared.config.environment, &format!("{tag}-{purpose}"))
    }

    /// A token that a shutdown cancels too.
    pub(crate) fn cancellation(&self) -> CancellationToken {
        self.shared.closing.child_token()
    }

    pub(crate) async fn lease_for(
        &self,
        spec: &SessionSpec,
        opening: &mut Opening,
    ) -> Result<Lease> {
        self.shared.lease_for(spec, opening).await
    }

    /// Runs `work` to its end even if the caller stops waiting. A shutdown waits for it.
    pub(crate) async fn uncancelled<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.shared.uncancelled(|_| work).await
    }

    /// Starts a session of one turn, which `serve` runs. It is dropped if the turn never reaches it.
    pub(crate) async fn start_in_process<F: Future<Output = ()> + Send + 'static>(
        &self,
        (spec, tag): (SessionSpec, String),
        prompt: Prompt,
        serve: impl FnOnce(InProcessEngine, Turn) -> F + Send + 'static,
    ) -> Result<(Session, Turn)> {
        let mut new = intake::session(spec, &self.shared.config)?;
        (new.spec.is_repair, new.tag) = (true, tag);
        let first = intake::prompt(prompt, &new.spec, &self.shared.config)?;
        self.shared
            .uncancelled(|shared| async move {
                let spec = new.spec.clone();
                let (session, turn) = shared.store.write(|db| db.start(new, first)).await?;
                super::work::unstored::Unstored::clear(&spec);
                let (key, (lease, engine_end)) = (session.key, Lease::in_process());
                lock(&shared.in_process_leases).insert(key, lease);
                let session = Session::new(shared.clone(), session);
                let turn = session.drive(turn);
                let released = session.release();
                shared.tasks.spawn(serve(engine_end, turn.clone()));
                shared.tasks.clone().spawn(async move {
                    released.await;
                    lock(&shared.in_process_leases).remove(&key);
                });
                Ok((session, turn))
            })
            .await
    }

    pub(crate) fn repository_around(&self, folder: &Path) -> Result<Repository> {
        self.shared.repository_around(folder, "a repair")
    }

    pub(crate) async fn in_workspace<T: Send + 'static>(
        &self,
        root: &Path,
        work: impl FnOnce(&mut Workspace) -> Result<T> + Send + 'static,
    ) -> Result<(T, Workspace)> {
        self.shared.in_workspace(root, work).await
    }

    /// What a diff must leave out, since an agent of `spec` may not read it.
    pub(crate) async fn secrets(&self, spec: &SessionSpec) -> Secrets {
        Secrets::of(&self.shared, spec).await
    }

    pub(crate) async fn set_files(&self, turn: &TurnId, files: &TurnFiles) -> Result<()> {
        let (turn, files) = (turn.clone(), files.clone());
        self.shared.store.write(move |db| db.set_files(&turn, &files)).await
    }

    /// Gives `spec` a worktree with the project's files as they are now.
    pub(crate) async fn copy_to_worktree(
        &self,
        id: &SessionId,
        spec: &mut SessionSpec,
    ) -> Result<Option<String>> {
        let files = StartingFiles::Now(Box::new(spec.clone()));
        (spec.worktree, spec.is_repair) = (Some(Worktree::new()), true);
        self.shared.make_worktree(id, spec, Some(files)).await
    }

    pub(crate) async fn discard_worktree(&self, spec: &SessionSpec) {
        self.shared.discard_worktree(spec).await;
    }

    /// The engine that was chosen for a repository.
    pub(crate) async fn repair_engine(&self, root: &Path) -> Result<Option<Family>> {
        let root = root.to_owned();
        self.shared.store.read(move |db| db.repair_engine(&root)).await
    }

    pub(crate) async fn auto_approves(&self, root: &Path, engine: &Family) -> Result<bool> {
        let (root, engine) = (root.to_owned(), engine.clone());
        self.shared.store.read(move |db| db.auto_approves(&root, &engine)).await
    }

    pub(crate) async fn remember_repair_choices(
        &self,
        root: &Path,
        engine: Option<Family>,
        auto_approve: Option<(Family, bool)>,
    ) -> Result<()> {
        let root = root.to_owned();
        self.shared
            .store
            .write(move |db| db.set_repair_settings(&root, engine.as_ref(), auto_approve))
            .await
    }

    /// The sum of the slowest recent run of each stage, in milliseconds, if each has run.
    pub(crate) async fn slowest_stages(
        &self,
        root: &Path,
        stages: Vec<Stage>,
    ) -> Result<Option<u64>> {
        let root = root.to_owned();
        self.shared
            .store
            .read(move |db| stages.iter().map(|stage| db.slowest(&root, stage.as_str())).sum())
            .await
    }

    pub(crate) async fn add_timing(&self, root: &Path, stage: Stage, millis: i64) -> Result<()> {
        let root = root.to_owned();
        self.shared.store.write(move |db| db.add_timing(&root, stage.as_str(), millis)).await
    }
}

impl Session {
    pub(crate) async fn has_changes_that_stand(&self) -> Result<bool> {
        self.import_released_repairs().await?;
        let turns = self.read(|db, session| db.work(session)).await?;
        Ok(turns.into_iter().any(|work| {
            work.files_rewind.is_none() && work.files.is_some_and(|files| files.root.is_some())
        }))
    }

    /// Takes in the copies that the first release kept for this repair and the others of its repository.
    pub(super) async fn import_released_repairs(&self) -> Result<()> {
        let folder = self.shared.config.data_dir.as_ref().map(|data| data.join(REPAIRS));
        let Some(folder) = folder.filter(|folder| folder.join(self.id().as_str()).exists()) else {
            return Ok(());
        };
        let (root, own) = (self.info().await?.cwd, self.id());
        let place = root.clone();
        for (id, turn) in self.read(move |db, _| db.repairs_without_changes(&place)).await? {
            let folder = folder.join(id.as_str());
            if !folder.exists() {
                continue;
            }
            let import = move |workspace: &mut Workspace| {
                let Workspace { repository, objects, .. } = &*workspace;
                let hash = repository.hash_kind().unwrap_or(HashKind::Sha1);
                let old = ReleasedRepair { folder: &folder, root: &repository.root, hash, objects };
                let changes = Some(workspace.save(&old.changes().map_err(workspace::failed)?)?);
                match old.unfinished().map_err(workspace::failed)? {
                    Some(before) => workspace.begin(&before, changes),
                    None => Ok(TurnFiles {
                        root: Some(repository.root.clone()),
                        changes,
                        ..TurnFiles::default()
                    }),
                }
            };
            match self.shared.in_workspace(&root, import).await {
                Ok((files, _held)) => self.write(move |db, _| db.set_files(&turn, &files)).await?,
                Err(error) if id == *own => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }
}
