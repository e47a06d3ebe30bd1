//! What each owned session is waiting for, so that any process can tell.

use std::time::SystemTime;

use rusqlite::{Connection, Row, params};

use super::{Db, SessionRef, Sql, json_at, now_millis, streams::UPDATED, time_at, to_millis};
use crate::{LiveSession, Owner, Result, SessionSpec, TurnId, WaitingFor, driver::session::Wait};

/// For a session that this process has just claimed.
pub fn begin(db: &Connection, session: &SessionRef, owner_name: &str) -> Result<usize> {
    db.run(
        "REPLACE INTO waits (session, owner_name, owner_pid, waiting_for, since) VALUES (?, ?, ?, ?, ?)",
        params![session.key, owner_name, std::process::id(), Wait::FIRST.waiting_for.as_str(), now_millis()],
    )
}

pub fn set(db: &Connection, session: &SessionRef, wait: &Wait, since: SystemTime) -> Result<usize> {
    let Wait { waiting_for, turn, item, engine_pid } = wait;
    db.run(
        "UPDATE waits SET waiting_for = ?, turn = ?, item = ?, engine_pid = ?, since = ? WHERE session = ?",
        params![waiting_for.as_str(), turn.as_ref().map(TurnId::as_str), item, engine_pid, to_millis(since), session.key],
    )
}

pub fn remove(db: &Connection, session: &SessionRef) -> Result<usize> {
    db.run("DELETE FROM waits WHERE session = ?", [session.key])
}

impl Db {
    /// The sessions that have an owner, a keeper or unfinished turns, newest first.
    pub fn live_sessions(&self) -> Result<Vec<LiveSession>> {
        let sql = format!("SELECT key, id, owner, {UPDATED}, brief_spec, waits.*,
                     (SELECT count(*) FROM turns WHERE session = sessions.key AND result_seq IS NULL AND delivery = 'queued') AS queued
                   FROM sessions LEFT JOIN waits ON session = key
                   WHERE key IN (SELECT session FROM waits UNION SELECT session FROM kept UNION SELECT session FROM turns WHERE result_seq IS NULL)
                   ORDER BY key DESC");
        self.connection.all(&sql, [], |row| self.read_live_session(row))
    }

    fn read_live_session(&self, row: &Row) -> Result<LiveSession> {
        let updated = time_at(row, "updated")?;
        let unowned = LiveSession {
            session: SessionRef::read(row)?.id,
            engine: json_at::<SessionSpec>(row, "brief_spec")?.family,
            owner: None,
            engine_pid: None,
            waiting_for: WaitingFor::Owner,
            since: updated,
            turn: None,
            item: None,
            queued: row.get::<_, i64>("queued")? as u64,
            updated,
        };
        if row.get::<_, Option<String>>("owner")?.is_none_or(|owner| !self.owners.is_alive(&owner))
        {
            return Ok(unowned);
        }
        Ok(LiveSession {
            owner: Some(Owner { name: row.get("owner_name")?, pid: row.get("owner_pid")? }),
            engine_pid: row.get("engine_pid")?,
            waiting_for: row.get::<_, String>("waiting_for")?.parse()?,
            since: time_at(row, "since")?,
            turn: row.get::<_, Option<String>>("turn")?.map(TurnId::trusted),
            item: row.get("item")?,
            ..unowned
        })
    }
}
