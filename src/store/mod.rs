//! SQLite, on threads of its own. Only this module knows SQL.

mod adoption;
mod commit;
mod events;
mod feed;
mod forgetting;
mod gathering;
#[cfg(feature = "hub")]
mod hosting;
mod inbox;
mod inheritance;
mod kept;
mod listing;
mod migrate;
mod open;
mod overview;
mod ownership;
mod pruning;
#[cfg(feature = "repair")]
mod repairs;
pub mod reserve;
mod rewinds;
mod search;
mod sessions;
mod streams;
#[cfg(test)]
mod tests;
mod threads;
mod totals;
mod turns;
mod waits;
mod watchers;
mod words;
mod work;

use std::{
    collections::VecDeque,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use rusqlite::{Connection, Params, Row, RowIndex};
use serde::{Serialize, de::DeserializeOwned};

#[cfg(feature = "hub")]
pub use self::hosting::{HostIdentity, Mirrored};
pub use self::{
    adoption::Adoption,
    events::is_full_page,
    inbox::Seen,
    inheritance::Inheritance,
    kept::{KEEPERS, StoredLease},
    open::FILE_NAME,
    ownership::{Claim, Claimed, User},
    rewinds::{RewindJob, StoredRewind},
    sessions::{NewSession, SessionRef},
    threads::Store,
    turns::{NewTurn, TurnRef},
    watchers::{News, Watchers},
    work::TurnWork,
};
use self::{ownership::Owners, pruning::Replaced};
use crate::{Error, ErrorKind, Histogram, Result, plumbing::lock};

/// One connection. Methods that write take `&mut self`, so a reader's thread cannot call them.
pub struct Db {
    connection: Connection,
    /// `None` in memory.
    path: Option<PathBuf>,
    owners: Arc<Owners>,
    watchers: Arc<Watchers>,
    replaced: VecDeque<Replaced>,
    identity: String,
    /// SQLite's count of other processes' commits, and our place in the feed of changes.
    seen: (i64, i64),
    commit_times: Arc<Mutex<Histogram>>,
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
            lock(&self.commit_times).record(began.elapsed());
            self.watchers.commits.send_replace(());
        }
        outcome
    }

    /// Undoes what a job that panicked left half done, and gives that job's error.
    fn recover_from_panic<T>(&mut self) -> Result<T> {
        if !self.connection.is_autocommit() {
            self.connection.run("ROLLBACK", [])?;
        }
        self.connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")?;
        Err(Error::panicked(ErrorKind::Store, "using the store"))
    }

    /// Wakes the followers of sessions that other processes have changed, and names those sessions.
    pub fn poll_changes(&mut self) -> Result<Vec<i64>> {
        let version = self.connection.number("PRAGMA data_version", [])?.unwrap_or(0);
        if version == self.seen.0 {
            return Ok(Vec::new());
        }
        self.watchers.commits.send_replace(());
        let sql =
            "SELECT session, max(number) FROM feed WHERE number > ? GROUP BY session ORDER BY 2";
        let changes: Vec<(i64, i64)> =
            self.connection.all(sql, [self.seen.1], |row| Ok(row.try_into()?))?;
        self.seen = (version, changes.last().map_or(self.seen.1, |change| change.1));
        changes.iter().for_each(|change| self.watchers.wake(change.0));
        // Deltas are not in the feed yet, and only followers care for them.
        let sql =
            "SELECT key FROM streams CROSS JOIN sessions ON key = session WHERE owner IS NOT ?";
        self.connection.all(sql, [&self.owners.me], |row| {
            self.watchers.wake(row.get(0)?);
            Ok(())
        })?;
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

    /// The first column of the first row, unless there is none or it is `NULL`.
    fn number(&self, sql: &str, params: impl Params) -> Result<Option<i64>> {
        Ok(self.one(sql, params, |row| Ok(row.get(0)?))?.flatten())
    }

    fn has_row(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.one(sql, params, |_| Ok(()))?.is_some())
    }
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
        use rusqlite::ffi::{SQLITE_FULL, SQLITE_IOERR_SHMSIZE};

        match error.sqlite_error() {
            Some(cause) if cause.code == rusqlite::ErrorCode::DatabaseBusy => locked(),
            Some(cause)
                if matches!(cause.extended_code.get(), SQLITE_FULL | SQLITE_IOERR_SHMSIZE) =>
            {
                disk_full()
            }
            _ => failed(error),
        }
    }
}

fn disk_full() -> Error {
    failed("the disk is full; free some space, or forget a session")
}

/// A write fails with this before it has begun, so it is safe to make again.
fn locked() -> Error {
    failed("another process keeps it locked; if that one is suspended, resume it or end it")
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

fn optional_json_at<T: DeserializeOwned>(row: &Row, column: &str) -> Result<Option<T>> {
    row.get_ref(column)?.as_str().is_ok().then(|| json_at(row, column)).transpose()
}

fn now_millis() -> i64 {
    to_millis(SystemTime::now())
}

fn to_millis(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}

fn time_at(row: &Row, column: impl RowIndex) -> Result<SystemTime> {
    Ok(from_millis(row.get(column)?))
}

fn from_millis(millis: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis.clamp(0, 1 << 47) as u64)
}
