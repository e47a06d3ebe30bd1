//! The one order of all sessions' commits, and reading it by cursor.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, Row, params};
use sha2::{Digest, Sha256};

use super::{
    Db, SessionRef, Sql,
    events::{self, LAST_SEQ, PAGE_BYTES, SEQ_BITS, is_full_page},
    json_at, streams, to_json,
};
use crate::{Error, FeedCursor, FeedEntry, FeedFilter, FeedItem, Result, SessionId};

/// Commits or entries in one read.
const PAGE: usize = 256;
/// What [`is_shown`] reads.
const SESSION: &str =
    "key, id, cwd, iif(id IS NULL, NULL, coalesce(brief_spec ->> 'meta', '{}')) AS meta";

pub struct FeedPage {
    pub entries: Vec<FeedEntry>,
    /// Where the next read begins. It may be past entries that were not wanted.
    pub cursor: FeedCursor,
    pub is_last: bool,
    bytes: usize,
}

/// Puts the session at the head of the feed, with its events up to `seq`.
pub fn announce(
    db: &Connection,
    session: i64,
    seq: i64,
    ts: i64,
    changes_summary: bool,
) -> Result<()> {
    let sql = "INSERT INTO feed SELECT NULL, key, announced_seq, max(announced_seq, ?), ? FROM sessions WHERE key = ?";
    db.run(sql, params![seq, changes_summary, session])?;
    let sql = "UPDATE sessions SET seq = max(seq, ?1), announced_seq = max(announced_seq, ?1), updated = ?2, changed = ?3,
               first_changed = coalesce(first_changed, ?3) WHERE key = ?4";
    db.run(sql, [seq, ts, db.last_insert_rowid(), session])?;
    db.run(
        "UPDATE sessions SET updated_second = ?1 WHERE key = ?2 AND updated_second <> ?1",
        [ts / 1000, session],
    )
    .map(drop)
}

pub fn last_number(db: &Connection) -> Result<i64> {
    db.number("SELECT max(number) FROM feed", []).map(Option::unwrap_or_default)
}

/// Call it before the session's row is cleared.
pub fn note_forgotten(db: &Connection, session: &SessionRef) -> Result<usize> {
    let cwd: String = session.row(db, "cwd", |row| Ok(row.get(0)?))?;
    let folders = Vec::from_iter(Path::new(&cwd).ancestors().map(hash)).join(" ");
    db.run(
        "INSERT INTO forgotten VALUES (?, ?, ?)",
        params![session.key, session.id.as_str(), folders],
    )
}

/// Deletes up to `limit` commits of a forgotten session, and says whether there were any. Its last one stays.
pub fn erase_some(db: &Connection, session: i64, limit: i64) -> Result<bool> {
    let sql = "DELETE FROM feed WHERE number IN (SELECT number FROM sessions CROSS JOIN feed
               WHERE key = ?1 AND number >= first_changed AND number < changed AND session = ?1 ORDER BY number LIMIT ?2) RETURNING number";
    let deleted = db.all(sql, [session, limit], |row| Ok(row.get::<_, i64>(0)?))?;
    let Some(last) = deleted.into_iter().max() else { return Ok(false) };
    db.run("UPDATE sessions SET first_changed = ? WHERE key = ?", [last, session]).map(|_| true)
}

fn hash(folder: &Path) -> String {
    data_encoding::HEXLOWER.encode(&Sha256::digest(folder.as_os_str().as_encoded_bytes())[..8])
}

impl Db {
    /// The filter's cursor, or else the feed's end.
    pub fn feed_start(&self, filter: &FeedFilter) -> Result<FeedCursor> {
        let db = &self.connection;
        let end = FeedCursor { commit: last_number(db)?, seq: 0, delta: streams::last_number(db)? };
        match filter.after {
            Some(after) if after.commit > end.commit => Err(Error::invalid(
                "that cursor is past the end of the feed, so it is of another store, or of a later copy; begin with `start`",
            )),
            Some(after) => Ok(FeedCursor { delta: after.delta.min(end.delta), ..after }),
            None => Ok(end),
        }
    }

    /// Needs a snapshot.
    pub fn feed(&self, filter: &FeedFilter, cursor: FeedCursor) -> Result<FeedPage> {
        let mut page = FeedPage { entries: Vec::new(), cursor, is_last: false, bytes: 0 };
        let sql = format!(
            "SELECT number, after_seq, last_seq, changes_summary, changed, {SESSION}
             FROM feed CROSS JOIN sessions ON key = session WHERE number >= ? ORDER BY number"
        );
        let mut statement = self.connection.prepare_cached(&sql)?;
        let (mut rows, kinds) = (
            statement.query([cursor.commit + i64::from(cursor.seq == 0)])?,
            to_json(&filter.kinds)?,
        );
        for _ in 0..PAGE {
            let Some(row) = rows.next()? else {
                page.is_last = self.add_deltas(filter, &mut page)?;
                break;
            };
            self.add_commit(filter, &kinds, row, &mut page)?;
            if page.cursor.seq > 0 || page.is_full() {
                break;
            }
        }
        Ok(page)
    }

    /// If the commit does not fit, the page's cursor is left inside it.
    fn add_commit(
        &self,
        filter: &FeedFilter,
        kinds: &str,
        row: &Row,
        page: &mut FeedPage,
    ) -> Result<()> {
        let commit = row.get("number")?;
        let done = FeedCursor { commit, seq: 0, ..page.cursor };
        if is_shown(filter, row)? {
            let session = SessionRef::read(row)?;
            let given = if page.cursor.commit == commit { page.cursor.seq } else { 0 };
            let seqs = [given.max(row.get("after_seq")?), row.get("last_seq")?];
            let events = self.events_for_feed(&session, seqs, kinds, done.delta, PAGE)?;
            let is_cut = is_full_page(&events, PAGE);
            for event in events {
                page.add(FeedCursor { seq: event.seq() as i64, ..done }, FeedItem::Event(event));
            }
            if is_cut {
                return Ok(());
            } else if row.get("changes_summary")? && filter.wants("session") {
                page.add(done, FeedItem::Session(Box::new(self.info(&session)?)));
            }
        } else if commit == row.get::<_, i64>("changed")?
            && filter.wants("forgotten")
            && let Some(id) = self.forgotten(row.get("key")?, &filter.roots)?
        {
            page.add(done, FeedItem::Forgotten(id));
        }
        page.cursor = done;
        Ok(())
    }

    fn forgotten(&self, session: i64, roots: &[PathBuf]) -> Result<Option<SessionId>> {
        let sql = "SELECT id, folders FROM forgotten WHERE session = ?";
        let found: Option<(String, String)> =
            self.connection.one(sql, [session], |row| Ok(row.try_into()?))?;
        let was_shown = |folders: &str| {
            roots.is_empty() || roots.iter().any(|root| folders.contains(&hash(root)))
        };
        Ok(found.filter(|(_, folders)| was_shown(folders)).map(|(id, _)| SessionId::trusted(id)))
    }

    /// The deltas that no commit of the feed has yet. Says whether that was all of them.
    fn add_deltas(&self, filter: &FeedFilter, page: &mut FeedPage) -> Result<bool> {
        if !filter.wants("text_delta") && !filter.wants("tool_delta") {
            return Ok(true);
        }
        let sql = format!(
            "SELECT place, ts, kind, turn, agent, payload, number, {SESSION} FROM recent_deltas
             CROSS JOIN streams ON session = place >> {SEQ_BITS} CROSS JOIN sessions ON key = session
             WHERE number > ? AND place & {LAST_SEQ} >= first_seq ORDER BY number"
        );
        let mut statement = self.connection.prepare_cached(&sql)?;
        let mut rows = statement.query([page.cursor.delta])?;
        while !page.is_full()
            && let Some(row) = rows.next()?
        {
            page.cursor.delta = row.get("number")?;
            if is_shown(filter, row)? && filter.wants(&row.get::<_, String>("kind")?) {
                page.add(page.cursor, FeedItem::Event(events::read(&SessionRef::read(row)?, row)?));
            }
        }
        Ok(!page.is_full())
    }
}

fn is_shown(filter: &FeedFilter, row: &Row) -> Result<bool> {
    let cwd = PathBuf::from(row.get::<_, String>("cwd")?);
    Ok(row.get::<_, Option<String>>("id")?.is_some()
        && (filter.roots.is_empty() || filter.roots.iter().any(|root| cwd.starts_with(root)))
        && (filter.meta.is_empty() || filter.fits(&json_at(row, "meta")?)))
}

impl FeedPage {
    fn add(&mut self, cursor: FeedCursor, item: FeedItem) {
        if let FeedItem::Event(event) = &item {
            self.bytes += event.raw.get().len();
        }
        self.cursor = cursor;
        self.entries.push(FeedEntry { cursor, item });
    }

    fn is_full(&self) -> bool {
        self.entries.len() >= PAGE || self.bytes >= PAGE_BYTES
    }
}
