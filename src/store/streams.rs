//! Keeps the newest deltas of all sessions side by side, so that one commit of many writes few pages.
//!
//! In `events` each session would write pages of its own. A session's deltas move there before any other
//! event of it is appended, so those in `recent_deltas` are always the end of its transcript.

use std::sync::OnceLock;

use rusqlite::{Connection, Row, params};
use serde_json::value::to_raw_value;

use super::{
    Db, Durability, SessionRef, Sql,
    commit::Owned,
    events::{LAST_SEQ, SEQ_BITS, newest_seq, next_seq},
    failed,
    feed::announce,
    from_millis, now_millis,
    watchers::News,
};
use crate::{Event, Payload, Result, TurnId, driver::session::Record};

/// `recent_deltas` has no index, which would scatter its writes. So it is emptied at this size.
pub const CAPACITY: i64 = 8192;
/// A longer stream is moved to `events`, so the move that `forget` begins with fits into the
/// [reserve](super::reserve).
const LONGEST_STREAM_BYTES: i64 = 128 << 10;
/// What a row takes beside its payload.
const ROW_BYTES: usize = 128;
const COPY: &str = "INSERT INTO events (place, ts, kind, turn, agent, item, payload, streamed)
                    SELECT place, ts, kind, turn, agent, item, payload, number FROM recent_deltas";

/// The rows of `recent_deltas` from the place `?1` to the place `?2`, in a stream whose last number is `?3`.
/// The search for the first goes backwards, so a follower that keeps up reads next to nothing.
pub const BETWEEN: &str = "place BETWEEN ?1 AND ?2 AND number BETWEEN
    (SELECT number FROM recent_deltas WHERE number <= ?3 AND place = ?1 ORDER BY number DESC LIMIT 1) AND ?3";

/// When a row of `sessions` last changed, its deltas included.
pub const UPDATED: &str =
    "coalesce((SELECT updated FROM streams WHERE session = sessions.key), updated) AS updated";

/// The part of a session's transcript that is in `recent_deltas`.
pub struct Stream {
    first_seq: i64,
    last_seq: i64,
    last_number: i64,
    updated: i64,
    bytes: i64,
}

impl Stream {
    pub fn of(db: &Connection, session: &SessionRef) -> Result<Option<Self>> {
        let sql = "SELECT first_seq, last_seq, last_number, updated, bytes FROM streams WHERE session = ?";
        db.one(sql, [session.key], |row| {
            let (first_seq, last_seq, last_number, updated, bytes) = row.try_into()?;
            Ok(Self { first_seq, last_seq, last_number, updated, bytes })
        })
    }

    /// The values of [`BETWEEN`] for this range of seqs, if the stream has any of it.
    pub fn between(&self, session: &SessionRef, [first, last]: [i64; 2]) -> Option<[i64; 3]> {
        let (first, last) = (first.max(self.first_seq), last.min(self.last_seq));
        (first <= last).then(|| [session.place(first), session.place(last), self.last_number])
    }
}

/// Moves a session's recent deltas to `events`. Their old rows stay, because deleting them would write every
/// page that they share with those of other sessions.
pub fn settle(db: &Connection, session: &SessionRef) -> Result<()> {
    let Some(stream) = Stream::of(db, session)? else { return Ok(()) };
    if let Some(values) = stream.between(session, [0, LAST_SEQ]) {
        db.run(&format!("{COPY} WHERE {BETWEEN}"), values)?;
    }
    db.run("DELETE FROM streams WHERE session = ?", [session.key])?;
    announce(db, session.key, stream.last_seq, stream.updated, false)
}

/// Moves the recent deltas of every session to `events`, and empties their table.
pub fn settle_all(db: &Connection) -> Result<()> {
    let sql = format!(
        "{COPY} CROSS JOIN streams ON session = place >> {SEQ_BITS} WHERE place & {LAST_SEQ} >= first_seq"
    );
    db.run(&sql, [])?;
    let read = |row: &Row| Ok(row.try_into()?);
    for (key, seq, updated) in db.all("SELECT session, last_seq, updated FROM streams", [], read)? {
        announce(db, key, seq, updated, false)?;
    }
    db.run("DELETE FROM streams", [])?;
    let last = last_number(db)?;
    if last - first_number(db)? > 0 {
        db.run("DELETE FROM recent_deltas", [])?;
        db.run("INSERT INTO recent_deltas VALUES (?, 0, 0, '', NULL, NULL, '', '')", [last])?;
    }
    Ok(())
}

pub fn last_number(db: &Connection) -> Result<i64> {
    db.number("SELECT max(number) FROM recent_deltas", []).map(Option::unwrap_or_default)
}

fn first_number(db: &Connection) -> Result<i64> {
    db.number("SELECT min(number) FROM recent_deltas", []).map(Option::unwrap_or_default)
}

impl Db {
    /// Commits the deltas of many sessions at once. A session that is no longer ours fails alone.
    pub fn commit_streamed<'a>(
        &mut self,
        group: impl Iterator<Item = (&'a SessionRef, &'a [Record])>,
    ) -> Result<Vec<Result<()>>> {
        let appended = self.write(Durability::Written, |db, owners| {
            let mut appended = Vec::new();
            for (session, deltas) in group {
                appended.push(match Owned::read(db, owners, session) {
                    Ok(Owned { seq, .. }) => Ok((session.key, append(db, session, seq, deltas)?)),
                    Err(error) => Err(error),
                });
            }
            if last_number(db)? - first_number(db)? >= CAPACITY {
                settle_all(db)?;
            }
            Ok(appended)
        })?;
        let tell = |(key, events): (i64, Vec<Event>)| {
            self.watchers.publish(key, News::Deltas(events.into()))
        };
        Ok(appended.into_iter().map(|outcome| outcome.map(tell)).collect())
    }
}

/// `seq` is that of the session's row.
fn append(
    db: &Connection,
    session: &SessionRef,
    seq: i64,
    deltas: &[Record],
) -> Result<Vec<Event>> {
    let (before, mut bytes) = match Stream::of(db, session)? {
        Some(stream) => (stream.last_seq, stream.bytes),
        None => (seq.max(newest_seq(db, session)?), 0),
    };
    let (mut seq, ts, mut events) = (before, now_millis(), Vec::new());
    for record in deltas {
        let Record::Event(scope, payload @ (Payload::TextDelta(delta) | Payload::ToolDelta(delta))) =
            record
        else {
            return Err(failed("only a delta can be streamed"));
        };
        seq = next_seq(seq)?;
        let (kind, turn) = (payload.kind(), scope.turn.as_ref().map(TurnId::as_str));
        let raw = to_raw_value(payload).map_err(failed)?;
        bytes += (ROW_BYTES + raw.get().len()) as i64;
        db.run(
            "INSERT INTO recent_deltas VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            params![session.place(seq), ts, kind, turn, scope.agent, delta.id, raw.get()],
        )?;
        events.push(Event {
            session: session.id.clone(),
            seq: seq as u64,
            ts: from_millis(ts),
            kind: kind.into(),
            turn: scope.turn.clone(),
            agent: scope.agent.clone(),
            raw,
            decoded: OnceLock::new(),
        });
    }
    db.run(
        "INSERT INTO streams VALUES (?1, ?2, ?3, ?4, ?5, ?6)
         ON CONFLICT DO UPDATE SET last_seq = ?3, last_number = ?4, updated = ?5, bytes = ?6",
        [session.key, before + 1, seq, db.last_insert_rowid(), ts, bytes],
    )?;
    if bytes > LONGEST_STREAM_BYTES {
        settle(db, session)?;
    }
    Ok(events)
}
