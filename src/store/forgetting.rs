//! Forgets a session at once, then erases its rows in steps that are small enough for a full disk.
//!
//! A commit needs room in the write-ahead log for every page that it changes. So each step cuts what it
//! frees off the end of the file, and the next may be larger by a part of that.

use rusqlite::Connection;

use super::{
    Db, Durability, SessionRef, Sql, Store, disk_full,
    events::{Appender, LAST_SEQ, SEQ_BITS},
    sessions::is_running,
};
use crate::Result;

/// Rows or pages in one step. The first fits into the [reserve](super::reserve).
const FIRST_STEP: i64 = 16;
const LARGEST_STEP: i64 = 4096;

impl Store {
    /// Erases what is left of every forgotten session, whichever process forgot it.
    pub async fn erase_forgotten(&self) -> Result<()> {
        let mut freed = Some(0);
        while let Some(pages) = freed {
            let size = (FIRST_STEP + pages / 4).clamp(FIRST_STEP, LARGEST_STEP);
            freed = self.write(move |db| db.erase_some(size)).await?.map(|more| pages + more);
        }
        Ok(())
    }
}

impl Db {
    /// Nothing can find the session afterwards. [`Store::erase_forgotten`] must follow.
    pub fn forget(&mut self, session: &SessionRef) -> Result<()> {
        self.write(Durability::Synced, |db, owners| {
            if owners.living(db, session)?.is_some() {
                return Err(is_running(session, "stop it first"));
            }
            Appender::begin(db, session)?.finish()?;
            for sql in [
                "DELETE FROM asks WHERE session = ?",
                "DELETE FROM inbox WHERE session = ?",
                // Until they are erased, these would count as waiting.
                "UPDATE turns SET result_seq = 0 WHERE session = ? AND result_seq IS NULL",
                "UPDATE sessions SET id = NULL, unclean = NULL, start_key = NULL, cwd = '', title = '', memory = '', brief_spec = '' WHERE key = ?",
                "INSERT INTO forgetting VALUES (?)",
            ] {
                db.run(sql, [session.key])?;
            }
            Ok(())
        })?;
        self.watchers.wake(session.key);
        Ok(())
    }

    /// Gives by how many pages the file has shrunk, or `None` if there was nothing to do.
    fn erase_some(&mut self, size: i64) -> Result<Option<i64>> {
        let sql = "SELECT session FROM forgetting";
        let Some(session) = self.connection.one(sql, [], |row| Ok(row.get(0)?))? else {
            return Ok(None);
        };
        let (is_done, freed) = match self.erase_step(session, size) {
            // Overwriting a large row takes as much room as the row. Its pages are only cut off then.
            Err(error) if error == disk_full() => {
                self.connection.execute_batch("PRAGMA secure_delete = FAST")?;
                let outcome = self.erase_step(session, size);
                self.connection.execute_batch("PRAGMA secure_delete = ON")?;
                outcome
            }
            outcome => outcome,
        }?;
        if is_done {
            self.connection.all("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
        } else {
            // It fails if the file must grow first. Later steps make that needless.
            let _ = self.connection.all("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
        }
        Ok(Some(freed))
    }

    /// Says whether the session is gone, and by how many pages the file has shrunk.
    fn erase_step(&mut self, session: i64, size: i64) -> Result<(bool, i64)> {
        self.write(Durability::Written, |db, _| {
            let pages = pragma(db, "page_count")?;
            // Free pages go first, so that the room that they give is there for the next deletion.
            let is_done = pragma(db, "freelist_count")? == 0 && !delete_rows(db, session, size)?;
            if is_done {
                db.run("DELETE FROM forgetting WHERE session = ?", [session])?;
            }
            db.pragma(None, "incremental_vacuum", size, |_| Ok(()))?;
            Ok((is_done, pages - pragma(db, "page_count")?))
        })
    }
}

/// Deletes up to `limit` rows of the session from one table, and says whether there were any.
fn delete_rows(db: &Connection, session: i64, limit: i64) -> Result<bool> {
    let placed = format!("place BETWEEN ?1 << {SEQ_BITS} AND ?1 << {SEQ_BITS} | {LAST_SEQ}");
    for (table, rows) in [
        ("events", &*placed),
        ("recent_deltas", &placed),
        ("blobs", "turn IN (SELECT position FROM turns WHERE session = ?1)"),
        ("turns", "session = ?1"),
        ("specs", "session = ?1"),
    ] {
        let sql = format!(
            "DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {rows} LIMIT ?2)"
        );
        if db.run(&sql, [session, limit])? > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

fn pragma(db: &Connection, name: &str) -> Result<i64> {
    Ok(db.pragma_query_value(None, name, |row| row.get(0))?)
}
