//! What every handle and actor of one service shares.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Config, Session,
    actor::Actors,
    catch_panic, housekeeping,
    keepers::Keepers,
    pool::{Lease, Pool},
    recorder::Recorder,
    shut_down,
    work::{CopyStore, unstored::Unstored},
};
use crate::{
    Limits, Result, SessionSpec,
    plumbing::{lock, random},
    process::sweep::tag_variable,
    store::{NewSession, SessionRef, Store, User},
    vocabulary::{Content, Environment},
};

/// The folder, inside the data folder, in which the first release kept each repair's copies.
pub const REPAIRS: &str = "repairs";

pub struct Shared {
    pub config: Config,
    pub limits: Arc<Limits>,
    pub store: Store,
    /// Our id among the store's users.
    pub owner: String,
    pub actors: Actors,
    pub tasks: TaskTracker,
    /// Cancelled once no further prompt is to be sent.
    pub draining: CancellationToken,
    /// Cancelled when shutdown begins, and when it is over.
    pub closing: CancellationToken,
    pub closed: CancellationToken,
    pub pool: Arc<Pool>,
    /// The leases of sessions whose engine is a task of our own, until they open.
    pub in_process_leases: Mutex<HashMap<i64, Lease>>,
    pub copies: CopyStore,
    /// Sessions' own environments, which are never stored.
    environments: Mutex<HashMap<i64, Environment>>,
}

impl Shared {
    pub async fn open(config: Config) -> Result<Arc<Self>> {
        config.ceilings.turn.check().and(config.ceilings.session.check())?;
        let owner = random();
        let (limits, tasks) = (Arc::new(config.limits.clone()), TaskTracker::new());
        let recorder = Recorder::open(config.frame_log.as_deref())?;
        let user = User { id: owner.clone(), name: config.owner_name.clone() };
        let store = Store::open(config.data_dir.clone(), user).await?;
        let shared = Arc::new(Self {
            pool: Arc::new(Pool::new(
                limits.clone(),
                stored_tag(&store.identity, &owner),
                recorder,
                Keepers::new(&config, &store)?,
                tasks.clone(),
            )),
            store,
            owner,
            config,
            limits,
            actors: Actors::default(),
            tasks,
            draining: CancellationToken::new(),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
            environments: Mutex::default(),
            in_process_leases: Mutex::default(),
            copies: CopyStore::default(),
        });
        tokio::try_join!(shared.settle_orphans(), shared.sweep_after_dead_users())?;
        for mailbox in shared.actors.wake_all() {
            mailbox.settled.cancelled().await;
        }
        tokio::spawn(housekeeping::run(Arc::downgrade(&shared)));
        Ok(shared)
    }

    /// If that fails, the session's worktree goes too.
    pub async fn store_session(self: &Arc<Self>, new: NewSession) -> Result<Session> {
        let spec = new.spec.clone();
        match self.store.write(|db| db.create(new)).await {
            Ok(session) => {
                Unstored::clear(&spec);
                self.set_environment(&session, spec.environment);
                Ok(Session::new(self.clone(), session))
            }
            Err(error) => {
                self.discard_worktree(&spec).await;
                Err(error)
            }
        }
    }

    /// Adds to a prompt what only the disk or the engine can tell, and checks what it names.
    pub async fn complete_prompt(
        &self,
        content: &mut Content,
        spec: &SessionSpec,
        is_next: bool,
    ) -> Result<()> {
        if let Some(target) = &content.options.review {
            self.check_review(target, spec, is_next).await?;
        }
        self.find_skills(content, spec).await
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
        self.tasks
            .spawn(catch_panic("carrying out a call", work(self.clone())))
            .await
            .map_err(|_| shut_down())?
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

    pub async fn shut_down(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        if let Err(error) = self.store.write(|db| db.prune(true)).await {
            tracing::debug!("deltas were not pruned: {error}");
        }
        self.closed.cancel();
    }
}

/// The variable for a tag that is kept in a store. Opening a copy of the store must not sweep the
/// processes of the original.
pub fn stored_tag(store_identity: &str, tag: &str) -> String {
    tag_variable(&format!("{tag}_{store_identity}"))
}
