//! Open asks, and the commands that any process can leave for a session's owner.

use rusqlite::{Connection, params};

use super::{
    Db, Durability, NewTurn, SessionRef, Sql,
    events::{Appender, event_at},
    json_at, to_json, turns,
};
use crate::{
    Answer, AskId, Error, ErrorKind, Event, Payload, Result, TurnId,
    driver::session::{InboxCommand, Parked, Scope, SessionInput},
};

/// How far an owner has read its prompts and commands. The position covers prompts in flight too: one of them may
/// go back into the queue, and must not arrive as new.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    position: i64,
    command: i64,
}

impl Db {
    /// The `approval_request` events of the asks that are still open.
    pub fn open_asks(&self, session: &SessionRef) -> Result<Vec<Event>> {
        let db = &self.connection;
        db.all("SELECT seq FROM asks WHERE session = ? ORDER BY seq", [session.key], |row| {
            event_at(db, session, row.get(0)?)
        })
    }

    /// Checks the answer and posts it, if it is the first, together with the prompt that carries it, if
    /// one does. Gives the seq that its effect follows.
    pub fn post_answer(
        &mut self,
        session: &SessionRef,
        ask: AskId,
        answer: Answer,
        prompt: Option<NewTurn>,
    ) -> Result<u64> {
        let durability = if prompt.is_some() { Durability::Synced } else { Durability::Written };
        self.write(durability, |db, owners| {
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
            post(db, session, &InboxCommand::Answer { ask, answer })?;
            prompt.map(|prompt| turns::accept(db, owners, session, prompt)).transpose()?;
            session.row(db, "seq", |row| Ok(row.get::<_, i64>(0)? as u64))
        })
    }

    /// Posts an interrupt for `turn`, or else for the turn that is running or about to.
    pub fn post_interrupt(&mut self, session: &SessionRef, turn: Option<TurnId>) -> Result<i64> {
        self.write(Durability::Written, |db, _| {
            let sql = "SELECT id FROM turns WHERE session = ? AND result_seq IS NULL ORDER BY delivery = 'queued', delivery = 'steered', position";
            let current = db.one(sql, [session.key], |row| Ok(TurnId::trusted(row.get::<_, String>(0)?)))?;
            post(db, session, &InboxCommand::Interrupt { turn: turn.or(current) })
        })
    }

    pub fn post_stop(&mut self, session: &SessionRef) -> Result<i64> {
        self.write(Durability::Synced, |db, _| {
            post(db, session, &InboxCommand::Stop { through: last_position(db)? })
        })
    }

    /// Posts a stop that cancels no prompt, or fails because there is work under way.
    pub fn post_stop_if_idle(&mut self, session: &SessionRef) -> Result<i64> {
        self.write(Durability::Written, |db, _| {
            super::rewinds::idle_version(db, session, "rewind")?;
            post(db, session, &InboxCommand::Stop { through: 0 })
        })
    }

    pub fn post_proceed(&mut self, session: &SessionRef) -> Result<i64> {
        self.write(Durability::Written, |db, _| post(db, session, &InboxCommand::Proceed))
    }

    /// The prompts and commands that came after `seen`, and where the next look begins.
    pub fn inputs_after(
        &self,
        session: &SessionRef,
        seen: Seen,
    ) -> Result<(Vec<SessionInput>, Seen)> {
        let db = &self.connection;
        // Commands are read first, so that none is seen before the prompt that it names.
        let sql =
            "SELECT number, command FROM inbox WHERE number > ? AND session = ? ORDER BY number";
        let commands: Vec<(i64, InboxCommand)> =
            db.all(sql, [seen.command, session.key], |row| {
                Ok((row.get(0)?, json_at(row, "command")?))
            })?;
        let now = Seen {
            position: last_position(db)?,
            command: commands.last().map_or(seen.command, |last| last.0),
        };
        let prompts = turns::queued(db, session, seen.position, now.position)?
            .into_iter()
            .map(SessionInput::Queued);
        // It comes first, so that it replaces no rule which an answer in this batch adds.
        let is_amended =
            commands.iter().any(|(_, command)| matches!(command, InboxCommand::Amended));
        let oversight = is_amended.then(|| self.oversight(session)).transpose()?;
        let oversight = oversight.map(|oversight| SessionInput::Oversight(Box::new(oversight)));
        let commands =
            commands.into_iter().map(|(number, command)| SessionInput::Command(number, command));
        Ok((oversight.into_iter().chain(prompts).chain(commands).collect(), now))
    }

    pub fn is_handled(&self, number: i64) -> Result<bool> {
        Ok(!self.connection.has_row("SELECT 1 FROM inbox WHERE number = ?", [number])?)
    }

    /// Whether a command, a rewind, or a prompt up to the place `through`, still needs an owner.
    pub fn has_work(&self, session: &SessionRef, through: i64) -> Result<bool> {
        let sql = "SELECT 1 FROM inbox WHERE session = ?1
                   UNION ALL SELECT 1 FROM rewinds WHERE session = ?1 AND state = 'pending'
                   UNION ALL SELECT 1 FROM turns WHERE session = ?1 AND result_seq IS NULL AND position <= ?2";
        self.connection.has_row(sql, [session.key, through])
    }
}

fn last_position(db: &Connection) -> Result<i64> {
    Ok(db.number("SELECT max(position) FROM turns", [])?.unwrap_or(0))
}

pub(super) fn post(db: &Connection, session: &SessionRef, command: &InboxCommand) -> Result<i64> {
    let mut transcript = Appender::begin(db, session)?;
    transcript.changes_summary = false;
    transcript.finish()?;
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
