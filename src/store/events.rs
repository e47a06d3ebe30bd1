//! The transcript: appending events, reading them by cursor, and pruning replaced deltas.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use rusqlite::{Connection, Row, params};
use serde_json::value::RawValue;

use super::{Db, Durability, SessionRef, Sql, failed, json_at, now_millis, time_at, to_json};
use crate::{Event, Payload, Result, TurnId, driver::session::Scope, payload::Message};

pub const SEQ_BITS: u32 = 36;
const LAST_SEQ: i64 = (1 << SEQ_BITS) - 1;
/// A page ends early at this size, so that a follower's memory does not depend on its lag.
const PAGE_BYTES: usize = 512 << 10;
/// Long enough for a follower that keeps up to have seen the deltas.
const PRUNE_DELAY: Duration = Duration::from_secs(10);
const COLUMNS: &str = "place, ts, kind, turn, agent, payload";

/// Appends to one session inside a transaction. [`finish`](Self::finish) publishes the change.
pub struct Appender<'a> {
    db: &'a Connection,
    session: &'a SessionRef,
    pub seq: i64,
    ts: i64,
}

impl<'a> Appender<'a> {
    pub fn begin(db: &'a Connection, session: &'a SessionRef) -> Result<Self> {
        Self::after(db, session, session.row(db, "seq", |row| Ok(row.get(0)?))?)
    }

    /// For a caller that has read the session's `seq` in this transaction.
    pub fn after(db: &'a Connection, session: &'a SessionRef, seq: i64) -> Result<Self> {
        // Quiet commits do not update the session's `seq`, so the newest event may be past it.
        let sql =
            "SELECT place FROM events WHERE place BETWEEN ? AND ? ORDER BY place DESC LIMIT 1";
        let newest = db.one(sql, session.places(), |row| Ok(row.get::<_, i64>(0)? & LAST_SEQ))?;
        Ok(Self { db, session, seq: seq.max(newest.unwrap_or(0)), ts: now_millis() })
    }

    pub fn append(&mut self, scope: &Scope, payload: Payload) -> Result<()> {
        if self.seq + 1 >= LAST_SEQ {
            return Err(failed("the session has run out of event numbers; fork it"));
        }
        self.seq += 1;
        let mut insert =
            self.db.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)")?;
        let item = match &payload {
            Payload::TextDelta(delta) | Payload::ToolDelta(delta) => Some(&delta.id),
            _ => None,
        };
        let (place, turn) = (self.session.place(self.seq), scope.turn.as_ref().map(TurnId::as_str));
        for (column, value) in
            (1..).zip(params![place, self.ts, payload.kind(), turn, scope.agent, item])
        {
            insert.raw_bind_parameter(column, value)?;
        }
        // Each copy of a large payload is freed as soon as the next one exists.
        let json = to_json(&payload)?;
        drop(payload);
        insert.raw_bind_parameter(7, json)?;
        Ok(insert.raw_execute().map(drop)?)
    }

    pub fn finish(self) -> Result<()> {
        let sql = "UPDATE sessions SET seq = ?, updated = ?, changed = (SELECT max(changed) + 1 FROM sessions) WHERE key = ?";
        self.db.run(sql, params![self.seq, self.ts, self.session.key]).map(drop)
    }
}

/// Deltas that wait to be pruned.
pub struct Replaced {
    pub since: Instant,
    pub places: (i64, i64),
    pub agent: Option<String>,
    pub item: String,
}

impl SessionRef {
    pub(super) fn place(&self, seq: i64) -> i64 {
        self.key << SEQ_BITS | seq
    }

    pub(super) fn places(&self) -> [i64; 2] {
        [self.place(0), self.place(LAST_SEQ)]
    }
}

impl Db {
    /// Up to `limit` events after `after`, in order.
    pub fn events(&self, session: &SessionRef, after: u64, limit: usize) -> Result<Vec<Event>> {
        self.page(session, [after.saturating_add(1), u64::MAX], "ASC", limit)
    }

    /// The last `limit` events before `before`, in order.
    pub fn events_before(
        &self,
        session: &SessionRef,
        before: u64,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let mut events = self.page(session, [0, before.saturating_sub(1)], "DESC", limit)?;
        events.reverse();
        Ok(events)
    }

    fn page(
        &self,
        session: &SessionRef,
        range: [u64; 2],
        order: &str,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM events WHERE place BETWEEN ? AND ? ORDER BY place {order}"
        );
        let mut statement = self.connection.prepare_cached(&sql)?;
        let mut rows =
            statement.query(range.map(|seq| session.place(seq.min(LAST_SEQ as u64) as i64)))?;
        let (mut events, mut bytes) = (Vec::new(), 0);
        while events.len() < limit
            && bytes < PAGE_BYTES
            && let Some(row) = rows.next()?
        {
            let event = read(session, row)?;
            bytes += event.raw.get().len();
            events.push(event);
        }
        if events.is_empty() {
            session.row(&self.connection, "1", |_| Ok(()))?;
        }
        Ok(events)
    }

    /// The first `error` event with this code after `after`.
    pub fn error_after(
        &self,
        session: &SessionRef,
        after: u64,
        code: &str,
    ) -> Result<Option<Message>> {
        let sql = "SELECT payload FROM events WHERE place > ? AND place < ? AND kind = 'error' AND payload ->> 'code' = ?";
        let values = params![session.place(after as i64), session.place(LAST_SEQ), code];
        self.connection.one(sql, values, |row| json_at(row, "payload"))
    }

    /// Deletes the deltas of items that finished a while ago, or of all finished items.
    pub fn prune(&mut self, everything: bool) -> Result<()> {
        let due =
            self.replaced.partition_point(|item| everything || item.since.elapsed() >= PRUNE_DELAY);
        if due == 0 {
            return Ok(());
        }
        let items: Vec<_> = self.replaced.drain(..due).collect();
        self.write(Durability::Written, |db, _| {
            for Replaced { places, agent, item, .. } in items {
                let sql =
                    "DELETE FROM events WHERE item = ? AND place BETWEEN ? AND ? AND agent IS ?";
                db.run(sql, params![item, places.0, places.1, agent])?;
            }
            // Returning a free page to the file system costs a move of another page. Free pages past this
            // many are kept for reuse.
            db.all("PRAGMA incremental_vacuum(256)", [], |_| Ok(())).map(drop)
        })
    }
}

/// Whether more events may have been there when this page was read.
pub fn is_full_page(page: &[Event], limit: usize) -> bool {
    page.len() >= limit
        || page.iter().map(|event| event.raw.get().len()).sum::<usize>() >= PAGE_BYTES
}

pub fn event_at(db: &Connection, session: &SessionRef, seq: i64) -> Result<Event> {
    let sql = format!("SELECT {COLUMNS} FROM events WHERE place = ?");
    db.one(&sql, [session.place(seq)], |row| read(session, row))?
        .ok_or_else(|| failed(format_args!("event {seq} is missing")))
}

fn read(session: &SessionRef, row: &Row) -> Result<Event> {
    Ok(Event {
        session: session.id.clone(),
        seq: (row.get::<_, i64>(0)? & LAST_SEQ) as u64,
        ts: time_at(row, 1)?,
        kind: row.get(2)?,
        turn: row.get::<_, Option<String>>(3)?.map(TurnId::trusted),
        agent: row.get(4)?,
        raw: RawValue::from_string(row.get(5)?).map_err(failed)?,
        decoded: OnceLock::new(),
    })
}
