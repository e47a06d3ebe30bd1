//! The transcript: appending events, and reading them by cursor.

use std::{sync::OnceLock, time::SystemTime};

use rusqlite::{Connection, Params, Row, params};
use serde_json::value::RawValue;

use super::{
    Db, Durability, SessionRef, Sql, failed,
    feed::announce,
    json_at, now_millis,
    streams::{self, Stream},
    time_at, to_json,
};
use crate::{Event, Payload, Result, TurnId, TurnResult, driver::session::Scope, payload::Message};

pub const SEQ_BITS: u32 = 36;
pub const LAST_SEQ: i64 = (1 << SEQ_BITS) - 1;
/// A page ends early at this size, so that a follower's memory does not depend on its lag.
pub const PAGE_BYTES: usize = 512 << 10;
/// The sizes of answer that are stored only once. Putting a larger one back would take too much memory.
const SHARED_ANSWER: std::ops::Range<usize> = 256..1 << 20;
pub const EVENTS: &str = "SELECT place, ts, kind, turn, agent, iif(answer IS NULL, payload, json_set(payload, '$.text',
    json((SELECT payload -> 'text' FROM events AS message WHERE message.place = events.answer)))) FROM events";
const RECENT_DELTAS: &str = "SELECT place, ts, kind, turn, agent, payload FROM recent_deltas";

/// Appends to one session inside a transaction. [`finish`](Self::finish) publishes the change.
pub struct Appender<'a> {
    db: &'a Connection,
    session: &'a SessionRef,
    pub seq: i64,
    /// Whether the feed is to give the session's summary again.
    pub changes_summary: bool,
    ts: i64,
}

impl<'a> Appender<'a> {
    pub fn begin(db: &'a Connection, session: &'a SessionRef) -> Result<Self> {
        Self::after(db, session, session.row(db, "seq", |row| Ok(row.get(0)?))?)
    }

    /// For a caller that has read the session's `seq` in this transaction.
    pub fn after(db: &'a Connection, session: &'a SessionRef, seq: i64) -> Result<Self> {
        streams::settle(db, session)?;
        Ok(Self {
            db,
            session,
            seq: seq.max(newest_seq(db, session)?),
            changes_summary: true,
            ts: now_millis(),
        })
    }

    pub fn append(&mut self, scope: &Scope, mut payload: Payload) -> Result<()> {
        self.seq = next_seq(self.seq)?;
        let answer = match &mut payload {
            Payload::TurnResult(TurnResult { text: Some(text), .. }) => {
                self.last_message_if(text)?.inspect(|_| text.clear())
            }
            _ => None,
        };
        let mut insert = self.db.prepare_cached(
            "INSERT INTO events (place, ts, kind, turn, agent, item, answer, payload) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        )?;
        let item = match &payload {
            Payload::TextDelta(delta) | Payload::ToolDelta(delta) => Some(&delta.id),
            _ => None,
        };
        let (place, turn) = (self.session.place(self.seq), scope.turn.as_ref().map(TurnId::as_str));
        for (column, value) in
            (1..).zip(params![place, self.ts, payload.kind(), turn, scope.agent, item, answer])
        {
            insert.raw_bind_parameter(column, value)?;
        }
        // Each copy of a large payload is freed as soon as the next one exists.
        let json = to_json(&payload)?;
        drop(payload);
        insert.raw_bind_parameter(8, json)?;
        Ok(insert.raw_execute().map(drop)?)
    }

    /// The place of the agent's last message, if this is its text.
    fn last_message_if(&self, text: &str) -> Result<Option<i64>> {
        if !SHARED_ANSWER.contains(&text.len()) {
            return Ok(None);
        }
        let sql = "SELECT place, payload -> 'text' = ? FROM events
                   WHERE place BETWEEN ? AND ? AND kind = 'text' AND agent IS NULL ORDER BY place DESC LIMIT 1";
        let [first, last] = self.session.places();
        let message: Option<(i64, bool)> =
            self.db.one(sql, params![to_json(&text)?, first, last], |row| Ok(row.try_into()?))?;
        Ok(message.filter(|message| message.1).map(|message| message.0))
    }

    pub fn finish(self) -> Result<()> {
        announce(self.db, self.session.key, self.seq, self.ts, self.changes_summary)
    }
}

/// Of the session's rows in `events`. Quiet commits leave the `seq` of its own row behind this one.
pub fn newest_seq(db: &Connection, session: &SessionRef) -> Result<i64> {
    let sql = "SELECT place FROM events WHERE place BETWEEN ? AND ? ORDER BY place DESC LIMIT 1";
    Ok(db.one(sql, session.places(), |row| Ok(row.get::<_, i64>(0)? & LAST_SEQ))?.unwrap_or(0))
}

pub fn next_seq(seq: i64) -> Result<i64> {
    Some(seq + 1)
        .filter(|next| *next < LAST_SEQ)
        .ok_or_else(|| failed("the session has run out of event numbers; fork it"))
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
        let (mut page, seqs) =
            (Page::new(self, session, limit), seqs(after.saturating_add(1), u64::MAX));
        page.add_events(seqs, "ASC")?;
        page.add_recent_deltas(seqs, "ASC")?;
        page.finish()
    }

    /// The last `limit` events before `before`, in order.
    pub fn events_before(
        &self,
        session: &SessionRef,
        before: u64,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let (mut page, seqs) = (Page::new(self, session, limit), seqs(0, before.saturating_sub(1)));
        page.add_recent_deltas(seqs, "DESC")?;
        page.add_events(seqs, "DESC")?;
        page.events.reverse();
        page.finish()
    }

    /// Those in a range of seqs whose kinds are in the JSON list `kinds`, or if that is empty, that are no
    /// deltas. It leaves out the deltas that were streamed up to the number `streamed`.
    pub(super) fn events_for_feed(
        &self,
        session: &SessionRef,
        [after, last]: [i64; 2],
        kinds: &str,
        streamed: i64,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let sql = format!(
            "{EVENTS} WHERE place > ?1 AND place <= ?2 AND (streamed IS NULL OR streamed > ?4)
             AND iif(?3 = '[]', item IS NULL, instr(?3, '\"' || kind || '\"')) ORDER BY place"
        );
        let mut page = Page::new(self, session, limit);
        page.add(
            &sql,
            params![session.place(after.min(last)), session.place(last), kinds, streamed],
        )?;
        Ok(page.events)
    }

    /// Adds an event that belongs to no turn.
    pub fn annotate(&mut self, session: &SessionRef, payload: Payload) -> Result<()> {
        self.write(Durability::Written, |db, _| {
            let mut transcript = Appender::begin(db, session)?;
            transcript.append(&Scope::default(), payload)?;
            transcript.finish()
        })?;
        self.watchers.wake(session.key);
        Ok(())
    }

    /// The time of the turn's newest event.
    pub fn last_heard(&self, session: &SessionRef, turn: &TurnId) -> Result<Option<SystemTime>> {
        let ([first, last], sql) = (
            session.places(),
            "SELECT ts FROM events WHERE place BETWEEN ? AND ? AND turn = ? ORDER BY place DESC",
        );
        self.connection.one(sql, params![first, last, turn.as_str()], |row| time_at(row, 0))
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
}

fn seqs(first: u64, last: u64) -> [i64; 2] {
    [first, last].map(|seq| seq.min(LAST_SEQ as u64) as i64)
}

/// Reads two tables, so it needs a snapshot.
struct Page<'a> {
    db: &'a Connection,
    session: &'a SessionRef,
    limit: usize,
    bytes: usize,
    events: Vec<Event>,
}

impl<'a> Page<'a> {
    fn new(db: &'a Db, session: &'a SessionRef, limit: usize) -> Self {
        Self { db: &db.connection, session, limit, bytes: 0, events: Vec::new() }
    }

    fn add_events(&mut self, seqs: [i64; 2], order: &str) -> Result<()> {
        let sql = format!("{EVENTS} WHERE place BETWEEN ? AND ? ORDER BY place {order}");
        self.add(&sql, seqs.map(|seq| self.session.place(seq)))
    }

    fn add_recent_deltas(&mut self, seqs: [i64; 2], order: &str) -> Result<()> {
        let stream = Stream::of(self.db, self.session)?;
        let Some(values) = stream.and_then(|stream| stream.between(self.session, seqs)) else {
            return Ok(());
        };
        self.add(
            &format!("{RECENT_DELTAS} WHERE {} ORDER BY number {order}", streams::BETWEEN),
            values,
        )
    }

    fn add(&mut self, sql: &str, values: impl Params) -> Result<()> {
        let mut statement = self.db.prepare_cached(sql)?;
        let mut rows = statement.query(values)?;
        while self.events.len() < self.limit
            && self.bytes < PAGE_BYTES
            && let Some(row) = rows.next()?
        {
            let event = read(self.session, row)?;
            self.bytes += event.raw.get().len();
            self.events.push(event);
        }
        Ok(())
    }

    fn finish(self) -> Result<Vec<Event>> {
        self.session.require_exists(self.db).map(|()| self.events)
    }
}

/// Whether more events may have been there when this page was read.
pub fn is_full_page(page: &[Event], limit: usize) -> bool {
    page.len() >= limit
        || page.iter().map(|event| event.raw.get().len()).sum::<usize>() >= PAGE_BYTES
}

pub fn event_at(db: &Connection, session: &SessionRef, seq: i64) -> Result<Event> {
    let sql = format!("{EVENTS} WHERE place = ?");
    db.one(&sql, [session.place(seq)], |row| read(session, row))?
        .ok_or_else(|| failed(format_args!("event {seq} is missing")))
}

pub(super) fn read(session: &SessionRef, row: &Row) -> Result<Event> {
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
