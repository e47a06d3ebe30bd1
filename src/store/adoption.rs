//! Stores the turns that a conversation had before it was adopted. They count in no total.

use rusqlite::{Connection, params};

use super::{Db, SessionRef, Sql, events::Appender};
use crate::{Family, Payload, Result, SessionId, TurnId, driver::session::Scope, plumbing::random};

#[derive(Default)]
pub struct Adoption {
    pub title: String,
    /// The events of each turn, from its `input` to its `turn_result`.
    pub turns: Vec<Vec<Payload>>,
}

pub(super) fn insert(
    db: &Connection,
    session: &SessionRef,
    transcript: &mut Appender,
    adoption: Adoption,
) -> Result<()> {
    for events in adoption.turns {
        let (id, after_seq) = (TurnId::trusted(format!("t_{}", random())), transcript.seq);
        events.into_iter().try_for_each(|payload| transcript.append(&Scope::from(&id), payload))?;
        db.run(
            "INSERT INTO turns (session, id, job, approve, delivery, started, after_seq, result_seq, content)
             VALUES (?, ?, 'adopted', 'ask', 'taken', 1, ?, ?, '{\"parts\":[]}')",
            params![session.key, id.as_str(), after_seq, transcript.seq],
        )?;
    }
    let sql = "UPDATE sessions SET title = iif(title = '', ?, title), checkpoint = ? WHERE key = ?";
    db.run(sql, params![adoption.title, transcript.seq, session.key]).map(drop)
}

impl Db {
    /// The engine's id of each session of this family that has one.
    pub fn handles(&self, family: &Family) -> Result<Vec<(String, SessionId)>> {
        let sql = "SELECT memory ->> 'handle' AS handle, id FROM sessions
                   WHERE id IS NOT NULL AND brief_spec ->> 'family' = ? AND handle IS NOT NULL ORDER BY key";
        self.connection.all(sql, [family.as_str()], |row| {
            Ok((row.get(0)?, SessionId::trusted(row.get::<_, String>(1)?)))
        })
    }
}
