//! Forgets a session at once, then erases its rows in steps that are small enough for a full disk.
//!
//! A commit needs room in the write-ahead log for every page that it changes. So each step cuts what it
//! frees off the end of the file, and the next may be larger by a part of that.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use rusqlite::Connection;

use super::{
    Db, Durability, SessionRef, Sql, Store, disk_full,
    events::{Appender, LAST_SEQ, SEQ_BITS},
    failed, feed, reserve, search,
    sessions::running_conflict,
};
use crate::Result;

/// Rows or pages in one step. The first fits into the [reserve].
const FIRST_STEP: i64 = 16;
const LARGEST_STEP: i64 = 4096;
/// How long another process may keep the write-ahead log from being emptied.
const LOG_PATIENCE: Duration = Duration::from_secs(5);
/// Each try holds up every writer, so it is short and as long a pause follows it.
const LOG_TRY: Duration = Duration::from_millis(100);

impl Store {
    /// Erases what is left of every forgotten session, whichever process forgot it.
    pub async fn erase_forgotten(&self) -> Result<()> {
        let sql = "SELECT session FROM forgetting";
        let sessions: Vec<i64> =
            self.read(|db| db.connection.all(sql, [], |row| Ok(row.get(0)?))).await?;
        if sessions.is_empty() {
            return Ok(());
        }
        for &session in &sessions {
            let mut freed = Some(0);
            while let Some(pages) = freed {
                let size = (FIRST_STEP + pages / 4).clamp(FIRST_STEP, LARGEST_STEP);
                let step = self.write_step(move |db| db.erase_some(session, size)).await?;
                freed = step.map(|more| pages + more);
            }
        }
        self.empty_log().await?;
        self.write(move |db| db.finish_erasing(&sessions)).await
    }

    /// The log still has the pages as they were before the erasure.
    async fn empty_log(&self) -> Result<()> {
        let deadline = Instant::now() + LOG_PATIENCE;
        let truncate = |db: &mut Db| {
            db.connection.busy_timeout(LOG_TRY)?;
            // Being held up is not an error: it is in the first column.
            db.connection.one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| Ok(row.get(0)?))
        };
        while self.write(truncate).await? == Some(true) {
            if Instant::now() >= deadline {
                return Err(failed(
                    "another process is reading it, so a forgotten session's text is still in its write-ahead log; \
                     run `forget` again when that process has finished",
                ));
            }
            tokio::time::sleep(LOG_TRY).await;
        }
        Ok(())
    }
}

impl Db {
    /// Nothing can find the session afterwards. [`Store::erase_forgotten`] must follow.
    pub fn forget(&mut self, session: &SessionRef) -> Result<()> {
        self.write(Durability::Synced, |db, owners| {
            if owners.is_running(db, session)? {
                return Err(running_conflict(session, "stop it first"));
            }
            Appender::begin(db, session)?.finish()?;
            feed::note_forgotten(db, session)?;
            for sql in [
                "DELETE FROM meta WHERE session = ?",
                "DELETE FROM asks WHERE session = ?",
                "DELETE FROM kept WHERE session = ?",
                "DELETE FROM inbox WHERE session = ?",
                // Until they are erased, these would count as waiting.
                "UPDATE turns SET result_seq = 0 WHERE session = ? AND result_seq IS NULL",
                "UPDATE sessions SET id = NULL, unclean = NULL, start_key = NULL, parent = NULL, cwd = '', title = '', memory = '', brief_spec = '', spending = '', last_turn = NULL, verdict = NULL, caveat = NULL WHERE key = ?",
                "INSERT INTO forgetting VALUES (?)",
            ] {
                db.run(sql, [session.key])?;
            }
            Ok(())
        })?;
        self.watchers.wake(session.key);
        Ok(())
    }

    /// Gives by how many pages the file has shrunk, or `None` once no row of the session is left.
    fn erase_some(&mut self, session: i64, size: i64) -> Result<Option<i64>> {
        // At every step, because any process that opens the store takes the reserve again.
        self.folder().into_iter().for_each(|folder| reserve::release(folder, reserve::BYTES));
        let (is_done, freed) = match self.erase_step(session, size) {
            // Overwriting a large row takes as much room as the row. Its pages are only cut off then.
            Err(error) if error == disk_full() => {
                self.connection.execute_batch("PRAGMA secure_delete = FAST")?;
                let outcome = match self.erase_step(session, size) {
                    Err(error) if error == disk_full() && self.has_index() == Ok(true) => self
                        .write(Durability::Written, |db, _| search::clear(db))
                        .map(|()| (false, 0)),
                    outcome => outcome,
                };
                self.connection.execute_batch("PRAGMA secure_delete = ON")?;
                outcome
            }
            outcome => outcome,
        }?;
        // It fails if the file must grow first. Later steps make that needless.
        let _ = self.connection.all("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
        Ok((!is_done).then_some(freed))
    }

    /// Says whether the session is gone, and by how many pages the file has shrunk.
    fn erase_step(&mut self, session: i64, size: i64) -> Result<(bool, i64)> {
        self.write(Durability::Written, |db, _| {
            let pages = pragma(db, "page_count")?;
            // Free pages go first, so that the room that they give is there for the next deletion.
            let is_done = pragma(db, "freelist_count")? == 0
                && !delete_rows(db, session, size)?
                && !search::merge_some(db)?;
            db.pragma(None, "incremental_vacuum", size, |_| Ok(()))?;
            Ok((is_done, pages - pragma(db, "page_count")?))
        })
    }

    fn finish_erasing(&mut self, sessions: &[i64]) -> Result<()> {
        self.write(Durability::Written, |db, _| {
            let sql = "DELETE FROM forgetting WHERE session = ?";
            sessions.iter().try_for_each(|session| db.run(sql, [session]).map(drop))
        })?;
        self.folder().into_iter().for_each(reserve::keep);
        Ok(())
    }

    fn folder(&self) -> Option<&Path> {
        self.path.as_ref()?.parent()
    }
}

/// Deletes up to `limit` rows of the session from one table, and says whether there were any.
fn delete_rows(db: &Connection, session: i64, limit: i64) -> Result<bool> {
    let placed = format!("place BETWEEN ?1 << {SEQ_BITS} AND ?1 << {SEQ_BITS} | {LAST_SEQ}");
    let sql = format!(
        "SELECT max(place) FROM (SELECT place FROM events WHERE {placed} ORDER BY place LIMIT ?2)"
    );
    let through = db.number(&sql, [session, limit])?;
    let reached = search::remove_some(db, session, through.unwrap_or(i64::MAX))?;
    if through.is_some() {
        return db
            .run("DELETE FROM events WHERE place BETWEEN ? AND ?", [session << SEQ_BITS, reached])
            .map(|_| true);
    }
    for (table, rows) in [
        ("blobs", "turn IN (SELECT position FROM turns WHERE session = ?1)"),
        ("turns", "session = ?1"),
        ("specs", "session = ?1"),
        ("work", "session = ?1"),
        ("rewinds", "session = ?1"),
    ] {
        let sql = format!(
            "DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {rows} LIMIT ?2)"
        );
        if db.run(&sql, [session, limit])? > 0 {
            return Ok(true);
        }
    }
    // Deleting the last of these would let its number be used again.
    let blank_deltas = format!(
        "UPDATE recent_deltas SET place = 0, turn = NULL, agent = NULL, item = '', payload = ''
         WHERE number IN (SELECT number FROM recent_deltas WHERE {placed} LIMIT ?2)"
    );
    Ok(db.run(&blank_deltas, [session, limit])? > 0 || feed::erase_some(db, session, limit)?)
}

fn pragma(db: &Connection, name: &str) -> Result<i64> {
    Ok(db.pragma_query_value(None, name, |row| row.get(0))?)
}
