//! SQLite, on a thread of its own. Only this module knows SQL.

mod commit;
mod events;
pub mod files;
#[cfg(feature = "hub")]
mod hosting;
mod inbox;
mod migrate;
mod open;
mod overview;
mod ownership;
#[cfg(feature = "repair")]
mod repairs;
mod sessions;
#[cfg(test)]
mod tests;
mod totals;
mod turns;
mod waits;
mod watchers;

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant, SystemTime},
};

use rusqlite::{Connection, Params, Row, RowIndex};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{mpsc, oneshot};

#[cfg(feature = "hub")]
pub use self::hosting::{HostIdentity, Mirrored};
use self::{events::Replaced, ownership::Owners};
pub use self::{
    events::is_full_page,
    inbox::Seen,
    ownership::{Claim, User},
    sessions::{NewSession, SessionRef},
    turns::{NewTurn, TurnRef},
    watchers::Watchers,
};
use crate::{Error, ErrorKind, Histogram, Result};

const JOB_QUEUE: usize = 256;

type StoreJob = Box<dyn FnOnce(&mut Db) + Send>;

/// The handle to the store's thread.
pub struct Store {
    jobs: mpsc::Sender<StoreJob>,
    pub watchers: Arc<Watchers>,
    /// Names this very file. A copy of the store has the same owners and tags, and another identity.
    pub identity: String,
    /// Dropped after `jobs`, whose closing is what ends the thread.
    _thread: Joined,
}

/// Waits for the thread, so that the database is closed and the owner's lock free on return.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

impl Store {
    /// Opens the store in `folder`, or in memory.
    pub async fn open(folder: Option<PathBuf>, user: User) -> Result<Self> {
        let (jobs, mut queue) = mpsc::channel::<StoreJob>(JOB_QUEUE);
        let (opened, outcome) = oneshot::channel();
        let work = move || match Db::open(folder, user) {
            Ok(mut db) => {
                let _ = opened.send(Ok((db.watchers.clone(), db.identity.clone())));
                while let Some(job) = queue.blocking_recv() {
                    job(&mut db);
                }
            }
            Err(error) => drop(opened.send(Err(error))),
        };
        let thread = std::thread::Builder::new()
            .name("turnwire-store".into())
            .spawn(work)
            .map_err(failed)?;
        let (watchers, identity) = outcome.await.map_err(failed)??;
        Ok(Self { jobs, watchers, identity, _thread: Joined(Some(thread)) })
    }

    /// Runs `job` on the store's thread. Once queued, it runs even if the future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        let guarded = move |db: &mut Db| {
            let outcome = catch_unwind(AssertUnwindSafe(|| job(db)));
            let _ = done.send(outcome.unwrap_or_else(|_| db.recover_from_panic()));
        };
        self.jobs.send(Box::new(guarded)).await.map_err(failed)?;
        outcome.await.map_err(failed)?.inspect_err(|error| {
            if error.kind() == ErrorKind::Store {
                tracing::warn!(error = error.to_string(), "store error");
            }
        })
    }
}

pub struct Db {
    connection: Connection,
    owners: Owners,
    watchers: Arc<Watchers>,
    replaced: VecDeque<Replaced>,
    identity: String,
    /// SQLite's count of other processes' commits, and our place in the feed of changes.
    seen: (i64, i64),
    commit_times: Histogram,
}

/// Whether a commit must survive a power cut, or only the death of a process.
#[derive(Clone, Copy, PartialEq)]
enum Durability {
    Synced,
    Written,
}

impl Db {
    fn write<T>(
        &mut self,
        durability: Durability,
        work: impl FnOnce(&Connection, &Owners) -> Result<T>,
    ) -> Result<T> {
        if durability == Durability::Synced {
            self.connection.pragma_update(None, "synchronous", "FULL")?;
        }
        let (db, began) = (&self.connection, Instant::now());
        // A deferred transaction that turns into a write fails at once under contention. These
        // statements are cached, unlike those of rusqlite's own transactions.
        let outcome = db.run("BEGIN IMMEDIATE", []).and_then(|_| {
            let value = work(db, &self.owners)?;
            db.run("COMMIT", []).map(|_| value)
        });
        if !db.is_autocommit() {
            db.run("ROLLBACK", [])?;
        }
        if durability == Durability::Synced {
            self.connection.pragma_update(None, "synchronous", "NORMAL")?;
        }
        if outcome.is_ok() {
            self.commit_times.record(began.elapsed());
        }
        outcome
    }

    /// Undoes what a job that panicked left half done, and gives that job's error.
    fn recover_from_panic<T>(&mut self) -> Result<T> {
        if !self.connection.is_autocommit() {
            self.connection.run("ROLLBACK", [])?;
        }
        self.connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF")?;
        Err(Error::panicked(ErrorKind::Store, "using the store"))
    }

    /// Wakes the followers of sessions that other processes have changed, and names those sessions.
    pub fn poll_changes(&mut self) -> Result<Vec<i64>> {
        let version =
            self.connection.one("PRAGMA data_version", [], |row| Ok(row.get(0)?))?.unwrap_or(0);
        if version == self.seen.0 {
            return Ok(Vec::new());
        }
        let sql = "SELECT key, changed FROM sessions WHERE changed > ? ORDER BY changed";
        let changes: Vec<(i64, i64)> =
            self.connection.all(sql, [self.seen.1], |row| Ok(row.try_into()?))?;
        self.seen = (version, changes.last().map_or(self.seen.1, |change| change.1));
        changes.iter().for_each(|change| self.watchers.wake(change.0));
        Ok(changes.into_iter().map(|change| change.0).collect())
    }
}

/// Cached statements, with our own error type in the row mapper.
trait Sql {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize>;
    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>>;
    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>>;
}

impl Sql for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.prepare_cached(sql)?.execute(params)?)
    }

    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.prepare_cached(sql)?.query(params)?.next()?.map(read).transpose()
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.prepare_cached(sql)?.query_and_then(params, read)?.collect()
    }
}

#[doc(hidden)]
impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        failed(error)
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Store, format!("the store failed: {cause}"))
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(failed)
}

fn json_at<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str().map_err(failed)?).map_err(|error| {
        // The parser's own message could quote a prompt.
        failed(format_args!("a stored {column} is damaged at column {}", error.column()))
    })
}

fn now_millis() -> i64 {
    to_millis(SystemTime::now())
}

fn to_millis(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}

fn time_at(row: &Row, column: impl RowIndex) -> Result<SystemTime> {
    Ok(SystemTime::UNIX_EPOCH
        + Duration::from_millis(row.get::<_, i64>(column)?.clamp(0, 1 << 47) as u64))
}
