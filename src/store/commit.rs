//! Writes a batch of a session's records, and keeps the tables that follow from its events.

use std::time::{Duration, Instant};

use rusqlite::{Connection, params};

use super::{
    Db, Durability, SessionRef, Sql,
    events::{Appender, newest_seq},
    failed, kept, now_millis,
    ownership::Owners,
    pruning::Replaced,
    sessions, to_json, totals, turns, waits, work,
};
use crate::{
    Payload, Result, TurnId, TurnStatus,
    driver::session::{CommitKind, Delivery, Record, Scope},
    payload::{Lifecycle, Resolution, ResolvedBy},
};

/// The row of a session that this process owns.
pub struct Owned {
    was_unclean: bool,
    pub seq: i64,
}

impl Owned {
    pub fn read(db: &Connection, owners: &Owners, session: &SessionRef) -> Result<Self> {
        session.row(db, "owner, unclean IS NOT NULL, seq", |row| {
            if row.get_ref(0)?.as_str().ok() != Some(&owners.me) {
                return Err(failed("another process has taken the session over"));
            }
            Ok(Self { was_unclean: row.get(1)?, seq: row.get(2)? })
        })
    }
}

impl Db {
    /// Commits all of `records` or none. If the store is locked, they are left for another try.
    pub fn commit(
        &mut self,
        session: &SessionRef,
        records: &mut Vec<Record>,
        kind: CommitKind,
    ) -> Result<()> {
        if let ([Record::Kept(lease)], CommitKind::Quiet) = (&records[..], kind) {
            // With no event to append, its recent deltas can stay where they cost least.
            return self.write(Durability::Written, |db, owners| {
                let seq = Owned::read(db, owners, session)?.seq.max(newest_seq(db, session)?);
                kept::set(db, session, seq, lease.as_deref()).map(drop)
            });
        }
        let leave = kind == CommitKind::Last;
        let marks_as_sent = |record: &Record| {
            matches!(record, Record::Delivery(_, Delivery::Sent | Delivery::Steered))
        };
        let durability = if records.iter().any(marks_as_sent) {
            Durability::Synced
        } else {
            Durability::Written
        };
        let replaced = self.write(durability, |db, owners| {
            let Owned { was_unclean, seq } = Owned::read(db, owners, session)?;
            if leave || was_unclean {
                db.run(
                    "UPDATE sessions SET unclean = NULL, owner = ? WHERE key = ?",
                    params![(!leave).then_some(&owners.me), session.key],
                )?;
            }
            let mut transcript = Appender::after(db, session, seq)?;
            transcript.changes_summary = records.iter().any(changes_summary);
            let mut replaced = Vec::new();
            for record in records.drain(..) {
                replaced.extend(apply(db, session, &mut transcript, record)?);
            }
            if leave {
                waits::remove(db, session)?;
            }
            if kind != CommitKind::Quiet {
                transcript.finish()?;
            }
            Ok(replaced)
        })?;
        self.replaced.extend(replaced);
        if kind != CommitKind::Quiet {
            self.watchers.wake(session.key);
        }
        Ok(())
    }
}

fn changes_summary(record: &Record) -> bool {
    match record {
        Record::Event(_, Payload::ApprovalResolved(resolution)) => was_parked(resolution),
        Record::Event(_, payload) => matches!(
            payload,
            Payload::TurnStart(_)
                | Payload::TurnResult(_)
                | Payload::UsageUpdate(_)
                | Payload::RepairResult(_)
                | Payload::Lifecycle(_)
        ),
        Record::Delivery(_, delivery) => *delivery != Delivery::Taken,
        Record::AskKey(..) | Record::Memory(_) => true,
        _ => false,
    }
}

fn was_parked(resolution: &Resolution) -> bool {
    resolution.by != ResolvedBy::Policy || resolution.timed_out
}

fn apply(
    db: &Connection,
    session: &SessionRef,
    transcript: &mut Appender,
    record: Record,
) -> Result<Option<Replaced>> {
    let key = session.key;
    match record {
        Record::Event(scope, payload) => {
            return append_event(db, session, transcript, &scope, payload).map(|()| None);
        }
        Record::DeltasReplaced(Scope { agent, .. }, item) => {
            let places = (session.place(0), session.place(transcript.seq));
            return Ok(Some(Replaced { since: Instant::now(), places, agent, item }));
        }
        Record::Delivery(turn, delivery) => {
            match delivery {
                Delivery::Sent => work::begin(db, session, Some(turn.as_str()))?,
                Delivery::Queued => work::withdraw(db, &turn)?,
                Delivery::Steered | Delivery::Taken => 0,
            };
            turns::set_delivery(db, &turn, delivery)?
        }
        Record::EngineTurn(turn, id) => work::set_engine_turn(db, &turn, &id)?,
        Record::Files(turn, files) => work::set_files(db, &turn, &files)?,
        Record::Interrupted(turn) => {
            db.run("UPDATE turns SET interrupted = 1 WHERE id = ?", [turn.as_str()])?
        }
        Record::AskKey(ask, name) => db.run(
            "INSERT INTO asks (id, session, seq, key) VALUES (?, ?, ?, ?)",
            params![ask.as_str(), key, transcript.seq, name],
        )?,
        Record::Memory(memory) => {
            db.run("UPDATE sessions SET memory = ? WHERE key = ?", params![to_json(&memory)?, key])?
        }
        Record::Spending(spending) => db.run(
            "UPDATE sessions SET spending = ? WHERE key = ?",
            params![to_json(&spending)?, key],
        )?,
        Record::Rules(rules) => sessions::add_rules(db, session, rules)?,
        Record::NothingOpen => {
            db.run("UPDATE sessions SET checkpoint = ? WHERE key = ?", [transcript.seq, key])?
        }
        Record::Wait(wait, since) => waits::set(db, session, &wait, since)?,
        Record::Kept(lease) => kept::set(db, session, transcript.seq, lease.as_deref())?,
        Record::Handled(number) => db.run("DELETE FROM inbox WHERE number = ?", [number])?,
    };
    Ok(None)
}

pub(super) fn append_event(
    db: &Connection,
    session: &SessionRef,
    transcript: &mut Appender,
    scope: &Scope,
    payload: Payload,
) -> Result<()> {
    follow_event(db, session, transcript.seq + 1, scope, &payload)?;
    transcript.append(scope, payload)
}

fn follow_event(
    db: &Connection,
    session: &SessionRef,
    seq: i64,
    scope: &Scope,
    payload: &Payload,
) -> Result<usize> {
    let turn = scope.turn.as_ref().map(TurnId::as_str);
    match payload {
        Payload::Lifecycle(lifecycle) => {
            let is_live = matches!(lifecycle, Lifecycle::Started(_));
            db.run("UPDATE sessions SET live = ? WHERE key = ?", params![is_live, session.key])
        }
        Payload::TurnStart(_) => start_turn(db, session, turn, seq),
        Payload::TurnResult(result) => {
            if turn.is_some() && result.status != TurnStatus::Merged {
                let sql = "UPDATE sessions SET last_turn = json_object('id', ?, 'status', ?, 'code', ?) WHERE key = ?";
                db.run(sql, params![turn, result.status.as_str(), result.code, session.key])?;
            }
            end_turn(db, turn, seq, result.status)
        }
        Payload::RepairResult(result) => db.run(
            "UPDATE sessions SET verdict = ?, caveat = ? WHERE key = ?",
            params![
                result.verdict.as_str(),
                result.caveat().map(|finding| &finding.code),
                session.key
            ],
        ),
        Payload::Usage(usage) => totals::TOKENS.update(db, |total| *total = total.plus(*usage)),
        Payload::ApprovalResolved(resolution) if was_parked(resolution) => {
            db.run("DELETE FROM asks WHERE id = ?", [resolution.id.as_str()])
        }
        _ => Ok(0),
    }
}

fn start_turn(
    db: &Connection,
    session: &SessionRef,
    turn: Option<&str>,
    seq: i64,
) -> Result<usize> {
    work::begin(db, session, turn)?;
    // An upsert would write the page of `sqlite_sequence` too, for every turn.
    let (sql, now) = ("UPDATE turns SET started = 1, started_at = ? WHERE id = ?", now_millis());
    match db.run(sql, params![now, turn])? {
        0 => db.run(
            "INSERT INTO turns (session, id, job, approve, delivery, started, started_at, after_seq, content)
             VALUES (?, ?, 'engine', 'ask', 'taken', 1, ?, ?, '')",
            params![session.key, turn, now, seq - 1],
        ),
        updated => Ok(updated),
    }
}

fn end_turn(db: &Connection, turn: Option<&str>, seq: i64, status: TurnStatus) -> Result<usize> {
    let sql = "UPDATE turns SET result_seq = ? WHERE id = ? RETURNING started_at";
    let started_at = db.number(sql, params![seq, turn])?;
    // Nobody knows when a lost turn really ended.
    if let Some(started_at) = started_at.filter(|_| status != TurnStatus::Lost) {
        let time = Duration::from_millis(now_millis().saturating_sub(started_at).max(0) as u64);
        totals::TURN_TIMES.update(db, |times| times.record(time))?;
    }
    let count = "INSERT INTO endings VALUES (?, 1) ON CONFLICT DO UPDATE SET turns = turns + 1";
    db.run(count, [status.as_str()])
}
