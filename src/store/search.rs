//! The index of words. It follows the feed in batches, so that no turn's commit waits for it.

use rusqlite::{Connection, params};

use super::{
    Db, Durability, Sql, Store,
    events::{LAST_SEQ, SEQ_BITS},
    feed,
    totals::INDEXED,
    words,
};
use crate::{Hit, Result};

/// Commits of the feed, and bytes of text, in one step.
const STEP_COMMITS: i64 = 1024;
const STEP_BYTES: usize = 256 << 10;
/// Pages of the index, of 500 bytes, in one step of a merge.
const MERGE_PAGES: i64 = 512;
/// With fewer commits than this to index, that is left to the next search.
const BACKLOG: i64 = 2048;
const IS_SEARCHED: &str = "(kind IN ('input', 'text') OR kind = 'tool_call' AND json_valid(payload) AND payload ->> 'tool' = 'command')";
const TEXT: &str = "coalesce(iif(json_valid(payload), payload ->> iif(kind = 'tool_call', 'title', 'text'), NULL), '')";

impl Store {
    /// Indexes all that has been committed so far.
    pub async fn catch_up_index(&self) -> Result<()> {
        let (mut indexed, last) = self.read(|db| db.index_progress()).await?;
        while indexed < last {
            indexed = self.write_step(|db| db.index_some()).await?;
        }
        Ok(())
    }

    /// Takes one step if the index is far behind, and says whether it did.
    pub async fn index_backlog(&self) -> Result<bool> {
        let (indexed, last) = self.read(|db| db.index_progress()).await?;
        Ok(last - indexed >= BACKLOG
            && self.write_step(|db| db.index_some()).await.map(|_| true)?)
    }
}

impl Db {
    fn index_progress(&self) -> Result<(i64, i64)> {
        Ok((INDEXED.read(&self.connection)?, feed::last_number(&self.connection)?))
    }

    pub(super) fn has_index(&self) -> Result<bool> {
        self.connection.has_row("SELECT 1 FROM words_idx", [])
    }

    /// Gives the last commit that is indexed.
    fn index_some(&mut self) -> Result<i64> {
        self.write(Durability::Written, |db, _| {
            let indexed = INDEXED.read(db)?;
            let through = feed::last_number(db)?.min(indexed + STEP_COMMITS);
            let sql = "SELECT key, sessions.title, announced_seq, coalesce(indexed.title, ''), coalesce(indexed.seq, 0)
                       FROM sessions LEFT JOIN indexed ON indexed.session = key
                       WHERE key IN (SELECT session FROM feed WHERE number > ? AND number <= ?) AND id IS NOT NULL
                       AND (indexed.seq IS NOT announced_seq OR indexed.title <> sessions.title) ORDER BY key";
            let mut room = STEP_BYTES;
            for session in db.all(sql, [indexed, through], |row| Ok(row.try_into()?))? {
                if !index_session(db, session, &mut room)? {
                    return Ok(indexed);
                }
            }
            INDEXED.update(db, |indexed| *indexed = through).map(|_| through)
        })
    }

    /// The place of the newest text that fits `query`, in the session with this key or an older one.
    pub(super) fn newest_match(&self, query: &str, lowest: i64, key: i64) -> Result<Option<i64>> {
        let sql = "SELECT rowid FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ? ORDER BY rowid DESC LIMIT 1";
        self.connection.number(sql, params![query, lowest << SEQ_BITS, key << SEQ_BITS | LAST_SEQ])
    }

    pub(super) fn hit(&self, place: i64, typed: &str, title: &str) -> Result<Hit> {
        let sql = format!("SELECT kind, {TEXT} FROM events WHERE place = ?");
        let found: Option<(String, String)> =
            self.connection.one(&sql, [place], |row| Ok(row.try_into()?))?;
        let (kind, text) = match &found {
            Some((kind, text)) if kind == "input" => ("prompt", text.as_str()),
            Some((kind, text)) if kind == "text" => ("answer", text.as_str()),
            Some((_, text)) => ("command", text.as_str()),
            None => ("title", title),
        };
        let seq = found.is_some().then_some((place & LAST_SEQ) as u64);
        Ok(Hit { kind: kind.into(), seq, snippet: words::snippet(text, typed) })
    }
}

/// Says whether all of it fitted into `room`.
fn index_session(
    db: &Connection,
    (key, title, last, old_title, after): (i64, String, i64, String, i64),
    room: &mut usize,
) -> Result<bool> {
    let first = key << SEQ_BITS;
    if title != old_title {
        remove(db, first, &old_title)?;
        insert(db, first, &title)?;
    }

    let stopped_at = change_texts(db, [first + after, first + last], room, insert)?;
    let reached = stopped_at.map_or(last, |place| place & LAST_SEQ);
    db.run("REPLACE INTO indexed VALUES (?, ?, ?)", params![key, reached, title])?;
    Ok(reached == last)
}

/// Takes a step's worth of a forgotten session's words out of the index, up to `limit` at most. Gives the place
/// that it reached. The events up to there must be deleted in the same transaction.
pub fn remove_some(db: &Connection, session: i64, limit: i64) -> Result<i64> {
    let sql = "SELECT seq, title FROM indexed WHERE session = ?";
    let indexed: Option<(i64, String)> = db.one(sql, [session], |row| Ok(row.try_into()?))?;
    let (Some((seq, title)), first) = (indexed, session << SEQ_BITS) else { return Ok(limit) };
    remove(db, first, &title)?;

    let mut room = STEP_BYTES;
    let reached =
        change_texts(db, [first, limit.min(first + seq)], &mut room, remove)?.unwrap_or(limit);
    let sql = if reached < first + seq {
        "UPDATE indexed SET title = '' WHERE session = ?"
    } else {
        "DELETE FROM indexed WHERE session = ?"
    };
    db.run(sql, [session]).map(|_| reached)
}

/// Applies `change` to the texts after one place and up to another. If `room` runs out first, it gives the
/// place before the first text that is left. What leaves the index must be what went in, so both use this.
fn change_texts(
    db: &Connection,
    places: [i64; 2],
    room: &mut usize,
    change: fn(&Connection, i64, &str) -> Result<()>,
) -> Result<Option<i64>> {
    let mut statement = db.prepare_cached(&format!(
        "SELECT place, {TEXT} FROM events WHERE place > ? AND place <= ? AND {IS_SEARCHED} ORDER BY place"
    ))?;
    for row in statement.query_map(places, |row| <(i64, String)>::try_from(row))? {
        let (place, text) = row?;
        if *room == 0 {
            return Ok(Some(place - 1));
        }
        change(db, place, &text)?;
        *room = room.saturating_sub(text.len());
    }
    Ok(None)
}

/// Merges a little of the index, and says whether there was anything to merge. Taking a word out misses
/// its copies in what an unfinished merge has already read. Those go when that merge ends.
pub fn merge_some(db: &Connection) -> Result<bool> {
    let before = db.total_changes();
    db.run("INSERT INTO words (words, rank) VALUES ('merge', ?)", [MERGE_PAGES])?;
    // The command itself counts as one change.
    Ok(db.total_changes() - before > 1)
}

/// Empties the index, which is then built again. Unlike taking words out, that needs no room.
pub fn clear(db: &Connection) -> Result<()> {
    db.execute_batch("INSERT INTO words (words) VALUES ('delete-all'); DELETE FROM indexed")?;
    INDEXED.update(db, |indexed| *indexed = 0).map(drop)
}

fn insert(db: &Connection, place: i64, text: &str) -> Result<()> {
    change(db, "INSERT INTO words (rowid, text) VALUES (?, ?)", place, text)
}

fn remove(db: &Connection, place: i64, text: &str) -> Result<()> {
    change(db, "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", place, text)
}

fn change(db: &Connection, sql: &str, place: i64, text: &str) -> Result<()> {
    match words::indexed(text) {
        words if words.is_empty() => Ok(()),
        words => db.run(sql, params![place, words]).map(drop),
    }
}
