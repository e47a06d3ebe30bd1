//! The public handles, and the actors that do the driver's I/O.

mod account;
mod actor;
mod amend;
mod awake_clock;
mod bounds;
mod budgets;
mod config;
#[cfg(feature = "doctor")]
mod doctor;
mod engine;
mod extensions;
pub(crate) mod family;
mod feed;
mod follow;
#[cfg(feature = "hub")]
mod for_host;
#[cfg(feature = "repair")]
mod for_repair;
#[cfg(feature = "server")]
mod for_server;
mod forget;
mod held_deltas;
mod housekeeping;
pub(crate) mod in_process_engine;
pub(crate) mod intake;
mod keepers;
pub(crate) mod launch;
mod leasing;
mod login;
mod outside;
mod owner;
pub(crate) mod pool;
mod recorder;
mod review;
mod session;
mod session_log;
mod shared;
mod threads;
mod turn;
pub(crate) mod work;

use std::{fmt, sync::Arc};

use futures::FutureExt;

#[cfg(feature = "doctor")]
pub use self::doctor::{Check, Diagnosis, Health};
pub use self::{
    config::{Config, InstallScope},
    family::AcpAgent,
    feed::Feed,
    follow::Events,
    login::Login,
    session::Session,
    turn::Turn,
};
use self::{pool::Lease, shared::Shared};
use crate::{
    EngineInfo, Error, ErrorKind, Family, Limits, Listing, LiveSession, Model, Prompt, Result,
    SessionId, SessionInfo, SessionSpec, Stats,
    plumbing::unless_it_panics,
    wire::codex::{params::Call, reply},
};

/// Holds a store, and runs the sessions in it.
///
/// Cloning is cheap. Dropping a handle cancels nothing, so call [`shutdown`](Self::shutdown)
/// before the runtime ends; without it, the next process to open the store cleans up as after a
/// crash. It needs a Tokio runtime with I/O and time enabled.
#[derive(Clone)]
pub struct Service {
    shared: Arc<Shared>,
}

impl Service {
    /// Opens the store, and settles the sessions of any process that died: their turns end, their
    /// asks close and their processes are swept. Queued prompts wait for
    /// [`Session::proceed`] or the next [`Session::send`].
    ///
    /// A turn that a keeper holds goes on instead. With [`Config::keep`] it is taken over now, and without,
    /// once there is something to do for a session on its engine.
    pub async fn open(config: Config) -> Result<Self> {
        Ok(Self { shared: Shared::open(config).await? })
    }

    /// The bounds and deadlines in force.
    pub fn limits(&self) -> &Limits {
        &self.shared.limits
    }

    /// The settings that it was opened with.
    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    /// Makes a session. No engine starts until its first prompt, but to read the history of one that is
    /// [adopted](SessionSpec::adopt).
    pub async fn create(&self, spec: SessionSpec) -> Result<Session> {
        let mut new = intake::new_session(spec, &self.shared.config)?;
        self.shared
            .uncancelled(|shared| async move {
                shared.bring_history(&mut new).await;
                shared.make_worktree(&new.id, &mut new.spec, None).await?;
                shared.store_session(new).await
            })
            .await
    }

    /// Makes a session and sends its first prompt, or does neither.
    ///
    /// If the prompt has a [key](Prompt::key), a retry in the same folder gives the session and the
    /// turn of the first try.
    pub async fn start(
        &self,
        spec: SessionSpec,
        prompt: impl Into<Prompt>,
    ) -> Result<(Session, Turn)> {
        let mut new = intake::new_session(spec, &self.shared.config)?;
        let mut first = intake::prompt(prompt.into(), &new.spec, &self.shared.config)?;
        self.shared
            .uncancelled(|shared| async move {
                shared.bring_history(&mut new).await;
                let (asked, key) = (new.spec.clone(), first.key.clone());
                if asked.worktree.is_some()
                    && !shared.store.read(move |db| db.is_retry(&asked, key.as_deref())).await?
                {
                    shared.make_worktree(&new.id, &mut new.spec, None).await?;
                }
                let is_next = first.key.is_none() && new.spec.worktree.is_none();
                if let Err(error) =
                    shared.complete_prompt(&mut first.content, &new.spec, is_next).await
                {
                    shared.discard_worktree(&new.spec).await;
                    return Err(error);
                }
                // A retry may find its turn over, and need no engine.
                let (id, spec, may_be_retry) =
                    (new.id.clone(), new.spec.clone(), first.key.is_some());
                let early =
                    async { if may_be_retry { None } else { shared.lease_early(&spec).await } };
                let (started, early) =
                    tokio::join!(shared.store.write(|db| db.start(new, first)), early);
                if !started.as_ref().is_ok_and(|(session, _)| session.id == id) {
                    shared.discard_worktree(&spec).await;
                }
                work::unstored::Unstored::clear(&spec);
                let (session, turn) = started?;
                shared.set_environment(&session, spec.environment);
                let session = Session::new(shared, session);
                Ok((session.clone(), session.drive_with(turn, early)))
            })
            .await
    }

    /// An existing session. Its engine is resumed by the next prompt, not by this call.
    pub async fn session(&self, id: &SessionId) -> Result<Session> {
        let id = id.clone();
        Ok(Session::new(self.shared.clone(), self.shared.store.read(move |db| db.find(&id)).await?))
    }

    /// Finishes every [`Session::forget`] that was cut short. A service does this itself once a minute.
    pub async fn erase_forgotten(&self) -> Result<()> {
        self.shared.erase_forgotten().await
    }

    /// A page of sessions, from the newest down.
    pub async fn sessions(&self, mut listing: Listing) -> Result<Vec<SessionInfo>> {
        intake::canonicalize_each(listing.cwd.iter_mut().chain(&mut listing.roots));
        listing.search.take_if(|text| text.trim().is_empty());
        if let Some(text) = &listing.search {
            bounds::search(text)?;
            self.shared.store.catch_up_index().await?;
        }
        self.shared.store.read(move |db| db.list(&listing)).await
    }

    /// Each session that any process is running or that has unfinished turns, newest first.
    pub async fn live_sessions(&self) -> Result<Vec<LiveSession>> {
        self.shared.store.read(|db| db.live_sessions()).await
    }

    /// Counts of sessions, turns, asks, engines and tokens, and the times of turns and commits.
    pub async fn stats(&self) -> Result<Stats> {
        let stored = self.shared.store.read(|db| db.stats()).await?;
        Ok(Stats { engine_processes: self.shared.pool.processes() as u64, ..stored })
    }

    /// Every family that this service knows. It looks for their programs, and runs none.
    pub fn engines(&self) -> Vec<EngineInfo> {
        let config = &self.shared.config;
        config
            .families
            .iter()
            .map(|row| row.info(config.locate(&row.family).is_ok(), config.login_command(row)))
            .collect()
    }

    /// The models in an engine's catalogue. Codex lists OpenAI's, whatever the provider.
    pub async fn models(&self, family: &Family) -> Result<Vec<Model>> {
        const MAX_PAGES: usize = 100;
        self.shared.config.row(family)?.require(family::Ability::Requests)?;
        let pages = async |lease: &mut Lease| {
            let (mut models, mut cursor) = (Vec::new(), None::<String>);
            for _ in 0..MAX_PAGES {
                let (page, next) =
                    reply::models(&lease.call(Call::list_models(cursor.as_deref())).await?);
                models.extend(page);
                let Some(next) = next else { break };
                cursor = Some(next);
            }
            Ok(models)
        };
        self.shared.with_lease(&SessionSpec::new(family.clone(), ""), pages).await
    }

    /// Runs `work` on another thread while this service has no transaction open, and opens none until it
    /// returns.
    ///
    /// Suspend the process from inside it, as on Ctrl-Z. A process that is suspended in the middle of a
    /// transaction keeps every other one from writing to the store.
    pub async fn while_store_is_idle(&self, work: impl FnOnce() + Send + 'static) {
        self.shared.store.while_idle(work).await;
    }

    /// Sends no further prompt from now on, and returns once the running turns have ended.
    ///
    /// Asks can still be answered, and new prompts are stored for later. Give it a deadline, and
    /// call [`shutdown`](Self::shutdown) next.
    pub async fn drain(&self) {
        self.shared.draining.cancel();
        for mailbox in self.shared.actors.wake_all() {
            mailbox.ended.cancelled().await;
        }
    }

    /// Interrupts running turns, releases every engine, and returns when no process of ours is left.
    ///
    /// Queued prompts stay queued, and a turn on a [remote engine](SessionSpec::connect) keeps
    /// running. So do the engines that are [kept](Config::keep), which are handed over at once.
    /// Afterwards transcripts can still be read; anything else is an error.
    ///
    /// The process that runs a session also runs the prompts that other processes send to it. To leave
    /// those to their senders, first wait for [`Session::release`].
    pub async fn shutdown(&self) {
        self.shared.shut_down().await;
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").finish_non_exhaustive()
    }
}

pub(crate) fn shut_down() -> Error {
    Error::new(ErrorKind::ShutDown, "the service has shut down")
}

/// Turns a panic in `work` into an error, so that whoever waits for that work is told.
fn catch_panic<T, E: From<Error>>(
    doing: &str,
    work: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T, E>> {
    let panicked = || Err(Error::panicked(ErrorKind::Engine, doing).into());
    unless_it_panics(work).map(move |outcome| outcome.unwrap_or_else(panicked))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn catching_a_panic_adds_little_to_a_task() {
        let work = std::future::ready(Ok::<_, Error>([0_u8; 10_000]));
        assert!(size_of_val(&catch_panic("working", work)) < 11_000);
    }
}
