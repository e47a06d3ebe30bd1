//! All that `repair` may ask of a service, beyond the public API and [`super::in_process_engine`].

use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use super::{Service, Session, pool::Lease, shared::REPAIRS};
use crate::{
    Error, ErrorKind, Family, Payload, Result, SessionId, SessionSpec, driver::protocol::Opening,
    payload::Stage, plumbing::lock,
};

impl Service {
    /// Marks the processes that whoever recovers from our death is to end.
    pub(crate) fn owner_tag(&self) -> String {
        self.shared.pool.owner_tag.clone()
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

    /// Where a repair keeps what its undo needs.
    pub(crate) fn repair_folder(&self, id: &SessionId) -> Result<PathBuf> {
        let failed = |error| {
            Error::new(ErrorKind::Store, format!("cannot make a temporary folder: {error}"))
        };
        let base = match (&self.shared.config.data_dir, &mut *lock(&self.shared.scratch)) {
            (Some(folder), _) => folder.clone(),
            (None, Some(scratch)) => scratch.path().into(),
            (None, scratch) => scratch.insert(tempfile::tempdir().map_err(failed)?).path().into(),
        };
        Ok(base.join(REPAIRS).join(id.as_str()))
    }

    /// The engine that was chosen for a repository, and whether its repairs are approved unasked.
    pub(crate) async fn repair_choices(&self, root: &Path) -> Result<(Option<Family>, bool)> {
        let root = root.to_owned();
        self.shared.store.read(move |db| db.repair_settings(&root)).await
    }

    pub(crate) async fn remember_repair_choices(
        &self,
        root: &Path,
        engine: Option<Family>,
        auto_approve: Option<bool>,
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
    /// Adds an event that belongs to no turn.
    pub(crate) async fn annotate(&self, payload: Payload) -> Result<()> {
        self.write(move |db, session| db.annotate(session, payload)).await
    }
}
