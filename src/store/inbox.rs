//! Open asks, and the commands that any process can leave for a session's owner.

use rusqlite::{Connection, params};

use super::{
    Db, Durability, SessionRef, Sql,
    events::{Appender, event_at},
    json_at, to_json,
};
use crate::{
    Answer, AskId, Error, ErrorKind, Event, Payload, Result, TurnId,
    driver::session::{Command, Parked, Scope},
};

impl Db {
    /// The `approval_request` events of the asks that are still open.
    pub fn open_asks(&self, session: &SessionRef) -> Result<Vec<Event>> {
        let db = &self.connection;
        db.all("SELECT seq FROM asks WHERE session = ? ORDER BY seq", [session.key], |row| {
            event_at(db, session, row.get(0)?)
        })
    }

    /// Checks the answer and posts it, if it is the first. Gives the seq that its effect follows.
    pub fn post_answer(&mut self, session: &SessionRef, ask: AskId, answer: Answer) -> Result<u64> {
        self.write(Durability::Written, |db, _| {
            let sql = "SELECT seq FROM asks WHERE id = ? AND session = ? AND NOT answered";
            let request = db.one(sql, params![ask.as_str(), session.key], |row| {
                event_at(db, session, row.get(0)?)
            })?;
            let Some(Payload::ApprovalRequest(request)) = request.as_ref().map(Event::payload)
            else {
                let message = format!(
                    "session {} has no open ask {ask}: it was settled, or never parked",
                    session.id
                );
                return Err(Error::new(ErrorKind::AskClosed, message));
            };
            answer.check(request)?;
            db.run("UPDATE asks SET answered = 1 WHERE id = ?", [ask.as_str()])?;
            post(db, session, &Command::Answer { ask, answer })?;
            session.row(db, "seq", |row| Ok(row.get::<_, i64>(0)? as u64))
        })
    }

    /// Posts an interrupt for `turn`, or else for the turn that is running or about to.
    pub fn post_interrupt(&mut self, session: &SessionRef, turn: Option<TurnId>) -> Result<i64> {
        self.write(Durability::Written, |db, _| {
            let sql = "SELECT id FROM turns WHERE session = ? AND result_seq IS NULL ORDER BY delivery = 'queued', position";
            let current = db.one(sql, [session.key], |row| Ok(TurnId::trusted(row.get::<_, String>(0)?)))?;
            post(db, session, &Command::Interrupt { turn: turn.or(current) })
        })
    }

    pub fn post_stop(&mut self, session: &SessionRef) -> Result<i64> {
        self.write(Durability::Synced, |db, _| {
            let through =
                db.one("SELECT coalesce(max(position), 0) FROM turns", [], |row| Ok(row.get(0)?))?;
            post(db, session, &Command::Stop { through: through.unwrap_or(0) })
        })
    }

    pub fn post_proceed(&mut self, session: &SessionRef) -> Result<i64> {
        self.write(Durability::Written, |db, _| post(db, session, &Command::Proceed))
    }

    pub fn commands_after(&self, session: &SessionRef, number: i64) -> Result<Vec<(i64, Command)>> {
        let sql =
            "SELECT number, command FROM inbox WHERE number > ? AND session = ? ORDER BY number";
        self.connection
            .all(sql, [number, session.key], |row| Ok((row.get(0)?, json_at(row, "command")?)))
    }

    pub fn is_handled(&self, number: i64) -> Result<bool> {
        Ok(self
            .connection
            .one("SELECT 1 FROM inbox WHERE number = ?", [number], |_| Ok(()))?
            .is_none())
    }

    /// Whether a command, or a prompt up to the place `through`, still needs an owner.
    pub fn has_business(&self, session: &SessionRef, through: i64) -> Result<bool> {
        let sql = "SELECT 1 FROM inbox WHERE session = ?1
                   UNION ALL SELECT 1 FROM turns WHERE session = ?1 AND result_seq IS NULL AND position <= ?2";
        Ok(self.connection.one(sql, [session.key, through], |_| Ok(()))?.is_some())
    }
}

fn post(db: &Connection, session: &SessionRef, command: &Command) -> Result<i64> {
    Appender::begin(db, session)?.finish()?;
    db.run(
        "INSERT INTO inbox (session, command) VALUES (?, ?)",
        params![session.key, to_json(command)?],
    )?;
    Ok(db.last_insert_rowid())
}

pub(super) fn parked(db: &Connection, session: &SessionRef) -> Result<Vec<Parked>> {
    db.all("SELECT id, key, seq FROM asks WHERE session = ? ORDER BY seq", [session.key], |row| {
        let Event { turn, agent, .. } = event_at(db, session, row.get("seq")?)?;
        Ok(Parked::stored(
            AskId::trusted(row.get::<_, String>("id")?),
            row.get("key")?,
            Scope { turn, agent },
        ))
    })
}
