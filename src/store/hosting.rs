//! What a host keeps: how far each session is mirrored, and the commands that it has taken.

use rusqlite::{Row, params};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Db, Durability, NewTurn, SessionRef, Sql, commit::append_event, events::Appender, failed,
    json_at, to_json, turns,
};
use crate::{
    ApprovalPolicy, Event, Payload, Result, SessionId, TurnId, TurnResult,
    driver::session::{PromptKind, Scope},
    payload::{Input, Message},
};

/// NATS delivers one command at a time, so only the last few can come again.
const COMMANDS_KEPT: i64 = 1024;

/// A session that has changed since it was last mirrored.
#[derive(Clone)]
pub struct Mirrored {
    pub number: u64,
    pub id: SessionId,
    /// Its place in the feed of changes.
    pub changed: i64,
    /// The last event that NATS has.
    pub seq: u64,
    /// Whether NATS may have anything of it.
    pub is_begun: bool,
    pub is_forgotten: bool,
    /// Set once NATS has all up to `changed`.
    pub is_up_to_date: bool,
    /// If deltas are all that is new, the first of them.
    pub deltas: Vec<Event>,
}

/// How the store was last registered.
#[derive(Clone)]
pub struct HostIdentity {
    pub id: String,
    pub name: String,
    pub epoch: String,
    pub revision: u64,
}

impl Db {
    /// If the store has no id yet, it takes `fresh` as its id.
    pub fn host_identity(&mut self, fresh: String) -> Result<HostIdentity> {
        self.write(Durability::Synced, |db, _| {
            db.run(
                "INSERT INTO host (id) SELECT ? WHERE NOT EXISTS (SELECT 1 FROM host)",
                [fresh],
            )?;
            let read = |row: &Row| {
                let (id, name, epoch, revision): (_, _, _, i64) = row.try_into()?;
                Ok(HostIdentity { id, name, epoch, revision: revision as u64 })
            };
            db.one("SELECT id, name, epoch, revision FROM host", [], read)?
                .ok_or_else(|| failed("the host's row is missing"))
        })
    }

    /// If the epoch has changed, every session counts as not yet mirrored.
    pub fn set_host_identity(
        &mut self,
        HostIdentity { name, epoch, revision, .. }: &HostIdentity,
    ) -> Result<()> {
        self.write(Durability::Written, |db, _| {
            if db.run("UPDATE host SET epoch = ?1 WHERE epoch <> ?1", [epoch])? > 0 {
                db.run("UPDATE mirrored SET seq = 0, changed = 0", [])?;
            }
            db.run("UPDATE host SET name = ?, revision = ?", params![name, *revision as i64])
                .map(drop)
        })
    }

    /// The sessions that are not fully mirrored: those that changed after this place in the feed, then those
    /// that are only streaming, with up to `batch` deltas each.
    pub fn unmirrored(&self, after: i64, batch: usize) -> Result<Vec<Mirrored>> {
        let cursor = |row: &Row| {
            let (key, id, changed, seq, is_forgotten): (i64, String, _, Option<i64>, _) =
                row.try_into()?;
            Ok(Mirrored {
                number: key as u64,
                id: SessionId::trusted(id),
                changed,
                seq: seq.unwrap_or(0) as u64,
                deltas: Vec::new(),
                is_begun: seq.is_some(),
                is_forgotten,
                is_up_to_date: false,
            })
        };
        let changed = "SELECT key, coalesce(s.id, m.id), s.changed, m.seq, s.id IS NULL FROM sessions s LEFT JOIN mirrored m USING (key)
                       WHERE key IN (SELECT session FROM feed WHERE number > ?) AND s.changed > coalesce(m.changed, 0) AND coalesce(s.id, m.id) IS NOT NULL";
        let streaming = "SELECT session, m.id, m.changed, m.seq, false
                         FROM streams CROSS JOIN mirrored m ON m.key = session CROSS JOIN sessions s ON s.key = session
                         WHERE last_seq > m.seq AND s.changed = m.changed";
        let mut behind = self.connection.all(changed, [after], cursor)?;
        for cursor in self.connection.all(streaming, [], cursor)? {
            let session = SessionRef { key: cursor.number as i64, id: cursor.id.clone() };
            behind.push(Mirrored { deltas: self.events(&session, cursor.seq, batch)?, ..cursor });
        }
        Ok(behind)
    }

    /// Keeps the session's id, so that NATS can be told when it is forgotten.
    pub fn begin_mirror(&mut self, cursor: &Mirrored) -> Result<()> {
        let values = params![cursor.number as i64, cursor.id.as_str()];
        self.write(Durability::Written, |db, _| {
            db.run("INSERT OR IGNORE INTO mirrored VALUES (?, ?, 0, 0)", values).map(drop)
        })
    }

    pub fn advance_mirror(&mut self, cursors: &[Mirrored]) -> Result<()> {
        if cursors.is_empty() {
            return Ok(());
        }
        self.write(Durability::Written, |db, _| {
            for &Mirrored { number, changed, seq, is_forgotten, is_up_to_date, .. } in cursors {
                let sql = "UPDATE mirrored SET seq = ?, changed = iif(?, ?, changed) WHERE key = ?";
                if is_forgotten && is_up_to_date {
                    db.run("DELETE FROM mirrored WHERE key = ?", [number as i64])?
                } else {
                    db.run(sql, params![seq as i64, is_up_to_date, changed, number as i64])?
                };
            }
            Ok(())
        })
    }

    pub fn has_taken(&self, command: &str) -> Result<bool> {
        self.connection.has_row("SELECT 1 FROM commands WHERE id = ?", [command])
    }

    /// Notes a command with what is left to do of it.
    pub fn note_command(&mut self, id: &str, remaining: Option<&impl Serialize>) -> Result<()> {
        let durability = if remaining.is_some() { Durability::Synced } else { Durability::Written };
        let remaining = remaining.map(to_json).transpose()?;
        self.write(durability, |db, _| {
            let sql = "INSERT INTO commands (id, duty) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET duty = ?2";
            db.run(sql, params![id, remaining])?;
            let sql = "DELETE FROM commands WHERE duty IS NULL AND number < (SELECT max(number) FROM commands) - ?";
            db.run(sql, [COMMANDS_KEPT]).map(drop)
        })
    }

    pub fn unfinished_commands<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let sql = "SELECT duty FROM commands WHERE duty IS NOT NULL ORDER BY number";
        self.connection.all(sql, [], |row| json_at(row, "duty"))
    }

    /// Records a prompt that was never queued as a turn that has ended. If the session has that turn
    /// already, only a notice says so; if another session has it, this one is named `spare`.
    pub fn refuse(
        &mut self,
        session: &SessionRef,
        [id, spare]: [TurnId; 2],
        text: String,
        result: TurnResult,
    ) -> Result<()> {
        self.write(Durability::Synced, |db, owners| {
            owners.living(db, session)?;
            let holder = db.number("SELECT session FROM turns WHERE id = ?", [id.as_str()])?;
            let (scope, ending) = if holder == Some(session.key) {
                let message = format!(
                    "a second prompt for the turn {id} was refused: {}",
                    result.error.unwrap_or_default()
                );
                (Scope::default(), Payload::Notice(Message::new("prompt_refused", message)))
            } else {
                let turn = NewTurn {
                    id: if holder.is_some() { spare } else { id },
                    key: None,
                    kind: PromptKind::Prompt,
                    approve: ApprovalPolicy::Decline,
                    budget: Default::default(),
                    content: Default::default(),
                    title: String::new(),
                    events: vec![Payload::Input(Input { text: text.clone(), ..Input::default() })],
                    queue_limit: usize::MAX,
                };
                (
                    Scope::from(&turns::accept(db, owners, session, turn)?.id),
                    Payload::TurnResult(result),
                )
            };
            let mut transcript = Appender::begin(db, session)?;
            append_event(db, session, &mut transcript, &scope, ending)?;
            transcript.finish()
        })?;
        self.watchers.wake(session.key);
        Ok(())
    }
}
