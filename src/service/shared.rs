//! What every handle and actor of one service shares.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Config, Session,
    actor::Actors,
    config::CONNECT_TOKEN,
    intake, launch,
    pool::{Lease, Pool, Target},
    recorder::Recorder,
};
use crate::{
    Error, ErrorKind, Limits, Result, SessionSpec,
    driver::protocol::Opening,
    process::{locate, sweep::tag_variable},
    store::{NewSession, SessionRef, Store},
    transport::Endpoint,
    vocabulary::Environment,
};

/// How soon another process's commit is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Polls between two rounds of housekeeping.
const POLLS_A_ROUND: u32 = 20;

/// The folder, inside the data folder, that holds one folder for each repair.
pub const REPAIRS: &str = "repairs";

pub struct Shared {
    pub config: Config,
    pub limits: Arc<Limits>,
    pub store: Store,
    pub actors: Actors,
    pub tasks: TaskTracker,
    /// Cancelled once no further prompt is to be sent.
    pub draining: CancellationToken,
    /// Cancelled when shutdown begins, and when it is over.
    pub closing: CancellationToken,
    pub closed: CancellationToken,
    pub pool: Arc<Pool>,
    /// The places of sessions whose engine is a task of our own, until they open.
    pub desks: Mutex<HashMap<i64, Lease>>,
    /// Stands for the data folder of a service in memory.
    #[cfg(feature = "repair")]
    scratch: Mutex<Option<tempfile::TempDir>>,
    /// Sessions' own environments, which are never stored.
    environments: Mutex<HashMap<i64, Environment>>,
}

impl Shared {
    pub async fn open(config: Config) -> Result<Arc<Self>> {
        let owner = random();
        let (limits, tasks) = (Arc::new(config.limits.clone()), TaskTracker::new());
        let recorder = Recorder::open(config.frame_log.as_deref())?;
        let store = Store::open(config.data_dir.clone(), owner.clone()).await?;
        let shared = Arc::new(Self {
            pool: Arc::new(Pool::new(
                limits.clone(),
                stored_tag(&store, &owner),
                recorder,
                tasks.clone(),
            )),
            store,
            config,
            limits,
            actors: Actors::default(),
            tasks,
            draining: CancellationToken::new(),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
            environments: Mutex::default(),
            desks: Mutex::default(),
            #[cfg(feature = "repair")]
            scratch: Mutex::default(),
        });
        for settled in shared.tend_orphans().await? {
            settled.cancelled().await;
        }
        tokio::spawn(poll(Arc::downgrade(&shared)));
        Ok(shared)
    }

    /// Gives, for each, a token that is cancelled once it has been settled.
    async fn tend_orphans(self: &Arc<Self>) -> Result<Vec<CancellationToken>> {
        let orphans = self.store.run(|db| db.orphans()).await?;
        Ok(orphans
            .iter()
            .map(|session| self.actors.poke(self, session, |_| {}).settled.clone())
            .collect())
    }

    pub async fn create(self: &Arc<Self>, new: NewSession) -> Result<Session> {
        self.uncancelled(|shared| async move {
            let environment = new.spec.environment.clone();
            let session = shared.store.run(|db| db.create(new)).await?;
            shared.set_environment(&session, environment);
            Ok(Session::new(shared, session))
        })
        .await
    }

    /// Runs a change to its end even if the caller stops waiting, so that nothing is stored without
    /// an actor being told.
    pub async fn uncancelled<T, F>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        if self.closing.is_cancelled() {
            return Err(shut_down());
        }
        self.tasks.spawn(work(self.clone())).await.map_err(|_| shut_down())?
    }

    pub fn set_environment(&self, session: &SessionRef, environment: Option<Environment>) {
        match environment {
            Some(environment) => lock(&self.environments).insert(session.key, environment),
            None => lock(&self.environments).remove(&session.key),
        };
    }

    /// Puts back what the store leaves out of a spec.
    pub fn with_environment(&self, session: &SessionRef, mut spec: SessionSpec) -> SessionSpec {
        spec.environment = lock(&self.environments).get(&session.key).cloned();
        spec
    }

    /// A place on an engine that fits `spec`, for requests that need no conversation.
    pub fn lease(&self, spec: &SessionSpec) -> Result<Lease> {
        Ok(self.pool.lease(self.config.row(&spec.family)?, self.target(spec)?))
    }

    /// The same for the conversation of `opening`, whose terms it completes.
    pub async fn lease_for(&self, spec: &SessionSpec, opening: &mut Opening) -> Result<Lease> {
        let (row, mut target) = (self.config.row(&spec.family)?, self.target(spec)?);
        opening.spec = Arc::new(intake::in_force((*opening.spec).clone()));
        if let Target::Local(launch) = target {
            // The folder may have gone since the session was made.
            intake::folder(&spec.cwd).map_err(|error| {
                Error::invalid(format!("{error}; if the folder has moved, resume with --cwd"))
            })?;
            let work = tokio::time::timeout(
                self.limits.startup,
                launch::for_session(launch, row, opening),
            );
            let late = |_| {
                let message = format!(
                    "{} did not give its settings or its conversation within the limit `startup`",
                    row.binary
                );
                Error::new(ErrorKind::Timeout, message)
            };
            let outcome = self.closing.run_until_cancelled(work).await.ok_or_else(shut_down)?;
            target = Target::Local(outcome.map_err(late)??);
        }
        Ok(self.pool.lease(row, target))
    }

    fn target(&self, spec: &SessionSpec) -> Result<Target> {
        if self.closing.is_cancelled() {
            return Err(shut_down());
        }
        Ok(match &spec.connect {
            Some(url) => Target::Remote(Endpoint { url: url.clone(), token: self.token(spec)? }),
            None => {
                let row = self.config.row(&spec.family)?;
                Target::Local(self.config.launch(row, own_environment(spec)?)?)
            }
        })
    }

    /// Where a repair keeps what its undo needs.
    #[cfg(feature = "repair")]
    pub fn repair_folder(&self, id: &crate::SessionId) -> Result<std::path::PathBuf> {
        let failed = |error| {
            Error::new(ErrorKind::Store, format!("cannot make a temporary folder: {error}"))
        };
        let base = match (&self.config.data_dir, &mut *lock(&self.scratch)) {
            (Some(folder), _) => folder.clone(),
            (None, Some(scratch)) => scratch.path().into(),
            (None, scratch) => scratch.insert(tempfile::tempdir().map_err(failed)?).path().into(),
        };
        Ok(base.join(REPAIRS).join(id.as_str()))
    }

    fn token(&self, spec: &SessionSpec) -> Result<Option<String>> {
        let Some(file) = &spec.token_file else {
            let environment = spec.environment.as_ref().unwrap_or(&self.config.environment);
            return Ok(locate::variable(environment, CONNECT_TOKEN)
                .map(|token| token.to_string_lossy().trim().into()));
        };
        let bytes = std::fs::read(file).map_err(|error| {
            Error::invalid(format!("cannot read the token in {}: {error}", file.display()))
        })?;
        Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.trim().into()))
    }

    pub async fn shut_down(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        if let Err(error) = self.store.run(|db| db.prune(true)).await {
            tracing::debug!("deltas were not pruned: {error}");
        }
        self.closed.cancel();
    }
}

/// The variable for a tag that is kept in `store`. Opening a copy of the store must not sweep the
/// processes of the original.
pub fn stored_tag(store: &Store, tag: &str) -> String {
    tag_variable(&format!("{tag}_{}", store.identity))
}

/// Running it in ours instead could mean another account, or secrets that it was to be kept from.
pub fn own_environment(spec: &SessionSpec) -> Result<Option<&Environment>> {
    if spec.has_own_environment && spec.environment.is_none() {
        return Err(Error::invalid(
            "this session runs in an environment of its own, which is never stored; give it again with `Session::amend`",
        ));
    }
    Ok(spec.environment.as_ref())
}

/// Hears other processes, settles the sessions of those that die, and prunes.
async fn poll(service: Weak<Shared>) {
    for count in (1..=POLLS_A_ROUND).cycle() {
        tokio::time::sleep(POLL_INTERVAL).await;
        let Some(shared) = service.upgrade().filter(|shared| !shared.closed.is_cancelled()) else {
            return;
        };
        let round = async {
            if shared.config.data_dir.is_some() {
                shared
                    .store
                    .run(|db| db.poll_changes())
                    .await?
                    .into_iter()
                    .for_each(|key| shared.actors.wake(key));
            }
            if count == POLLS_A_ROUND {
                shared.store.watchers.drop_unwatched();
                shared.tend_orphans().await?;
                shared.store.run(|db| db.prune(false)).await?;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = round.await {
            tracing::debug!("housekeeping failed: {error}");
        }
    }
}

pub fn shut_down() -> Error {
    Error::new(ErrorKind::ShutDown, "the service has shut down")
}

/// 80 random bits as hex.
pub fn random() -> String {
    // The bits of a UUID that are not random are in its middle.
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{:08x}{:012x}", high >> 32, low & 0xffff_ffff_ffff)
}

/// No code panics while it holds one of our locks, so a poisoned one is still sound.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
