//! Deletes the deltas that a final event has replaced.

use std::time::{Duration, Instant};

use rusqlite::{Connection, params};

use super::{
    Db, Durability, Sql,
    events::{LAST_SEQ, SEQ_BITS},
    now_millis, streams, to_json,
};
use crate::Result;

/// Long enough for a follower that keeps up to have seen the deltas.
const PRUNE_DELAY: Duration = Duration::from_secs(10);
/// Leftovers that one commit deletes.
const STEP: i64 = 4096;
/// Returning a free page to the file system costs a move of another page, so the rest are kept for reuse.
const PAGES_RETURNED: i64 = 256;

/// Deltas that wait to be pruned.
pub struct Replaced {
    pub since: Instant,
    pub places: (i64, i64),
    pub agent: Option<String>,
    pub item: String,
}

impl Db {
    /// Deletes the deltas of our own items that finished a while ago, or of all that have finished.
    pub fn prune(&mut self, everything: bool) -> Result<()> {
        let due =
            self.replaced.partition_point(|item| everything || item.since.elapsed() >= PRUNE_DELAY);
        if due == 0 {
            return Ok(());
        }
        let items: Vec<_> = self.replaced.drain(..due).collect();
        self.write(Durability::Written, |db, _| {
            for Replaced { places, agent, item, .. } in items {
                let sql = "DELETE FROM events WHERE +item = ?1 AND agent IS ?4 AND place <= ?3 AND place >= (
                           SELECT min(place) FROM events INDEXED BY events_deltas
                           WHERE item = ?1 AND streamed IS NULL AND place BETWEEN ?2 AND ?3)";
                db.run(sql, params![item, places.0, places.1, agent])?;
            }
            give_back_space(db)
        })
    }

    /// Deletes some of the deltas that a process died before pruning, and says whether it found any.
    pub fn prune_leftovers(&mut self) -> Result<bool> {
        let places = self.leftovers()?;
        if !places.is_empty() {
            self.write(Durability::Written, |db, _| {
                let sql = "DELETE FROM events WHERE place IN (SELECT value FROM json_each(?))";
                db.run(sql, [to_json(&places)?])?;
                give_back_space(db)
            })?;
        }
        Ok(!places.is_empty())
    }

    /// Some of one session's. The last come first, because only its first delta leads to an item.
    fn leftovers(&self) -> Result<Vec<i64>> {
        // No item was open at a session's checkpoint, so every delta before it has been replaced.
        let ranges = format!(
            "SELECT min(place), key << {SEQ_BITS} | checkpoint FROM events INDEXED BY events_deltas
             CROSS JOIN sessions ON key = place >> {SEQ_BITS}
             WHERE item IS NOT NULL AND streamed IS NULL AND place & {LAST_SEQ} <= checkpoint AND ts < ? GROUP BY key"
        );
        let deltas = "events WHERE place BETWEEN ?1 AND ?2 AND item IS NOT NULL";
        let sql = format!(
            "SELECT place FROM {deltas} AND item NOT IN (SELECT item FROM {deltas} AND ts >= ?3)
             ORDER BY place DESC LIMIT {STEP}"
        );
        let (db, before) = (&self.connection, now_millis() - 2 * PRUNE_DELAY.as_millis() as i64);
        for (first, last) in db.all(&ranges, [before], |row| Ok(row.try_into()?))? {
            let places = db.all(&sql, [first, last, before], |row| Ok(row.get(0)?))?;
            if !places.is_empty() {
                return Ok(places);
            }
        }
        Ok(Vec::new())
    }
}

fn give_back_space(db: &Connection) -> Result<()> {
    // With no stream open, `recent_deltas` has only rows that were copied out, and this empties it.
    if !db.has_row("SELECT 1 FROM streams", [])? {
        streams::settle_all(db)?;
    }
    Ok(db.pragma(None, "incremental_vacuum", PAGES_RETURNED, |_| Ok(()))?)
}
