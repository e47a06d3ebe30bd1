//! What is kept of each turn so that it can be shown, taken back or forked from.

use std::path::Path;

use rusqlite::{Connection, Row, params};

use super::{Db, Durability, SessionRef, Sql, json_at, optional_json_at, to_json};
use crate::{
    Error, ErrorKind, Result, TurnId, WhichTurn,
    driver::{memory::Memory, session::TurnFiles},
};

const WORK: &str = "SELECT work.*, job = 'engine' AS is_engines, delivery = 'taken' AS is_taken,
    result_seq IS NOT NULL AS has_ended FROM work JOIN turns ON turns.id = work.turn";

/// One turn that ran.
#[derive(Clone)]
pub struct TurnWork {
    /// Rises over all sessions, in the order in which turns ran.
    pub number: i64,
    pub turn: TurnId,
    /// The session's, just before it.
    pub memory: Memory,
    pub engine_turn: Option<String>,
    /// `None` if it could not write.
    pub files: Option<TurnFiles>,
    /// The rewinds that took it back.
    pub files_rewind: Option<i64>,
    pub memory_rewind: Option<i64>,
    /// The engine began it unasked.
    pub is_engines: bool,
    /// It is a fork's copy of its parent's.
    pub is_inherited: bool,
    pub is_taken: bool,
    pub has_ended: bool,
}

impl TurnWork {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            number: row.get("number")?,
            turn: TurnId::trusted(row.get::<_, String>("turn")?),
            memory: json_at(row, "memory")?,
            engine_turn: row.get("engine_turn")?,
            files: optional_json_at(row, "files")?,
            files_rewind: row.get("files_rewind")?,
            memory_rewind: row.get("memory_rewind")?,
            is_engines: row.get("is_engines")?,
            is_inherited: row.get("inherited")?,
            is_taken: row.get("is_taken")?,
            has_ended: row.get("has_ended")?,
        })
    }
}

impl Db {
    pub fn work(&self, session: &SessionRef) -> Result<Vec<TurnWork>> {
        session.require_exists(&self.connection)?;
        let sql = format!("{WORK} WHERE work.session = ? ORDER BY number");
        self.connection.all(&sql, [session.key], TurnWork::read)
    }

    /// The id of the turn that a number or an id names. `Last` depends on what it is wanted for.
    pub fn turn_id(&self, session: &SessionRef, which: &WhichTurn) -> Result<Option<TurnId>> {
        let sql = "SELECT id FROM turns WHERE session = ? ORDER BY position";
        let ids = self
            .connection
            .all(sql, [session.key], |row| Ok(TurnId::trusted(row.get::<_, String>(0)?)))?;
        let found = match which {
            WhichTurn::Last => return Ok(None),
            WhichTurn::Number(number) => {
                Vec::from_iter(ids.get((*number as usize).wrapping_sub(1)))
            }
            WhichTurn::Id(id) if ids.contains(id) => vec![id],
            WhichTurn::Id(start) => {
                ids.iter().filter(|id| id.as_str().starts_with(start.as_str())).collect()
            }
        };
        match found[..] {
            [only] => Ok(Some(only.clone())),
            [] => {
                let message =
                    format!("session {} has no turn {which}; it has {}", session.id, ids.len());
                Err(Error::new(ErrorKind::NotFound, message))
            }
            _ => Err(Error::invalid(format!(
                "{} turns have ids that begin with {which}; give more of one",
                found.len()
            ))),
        }
    }

    pub fn files(&self, turn: &TurnId) -> Result<Option<TurnFiles>> {
        let sql = "SELECT files FROM work WHERE turn = ? AND files IS NOT NULL";
        self.connection.one(sql, [turn.as_str()], |row| json_at(row, "files"))
    }

    /// Those of the session's newest turn that has a checkpoint.
    pub fn last_files(&self, session: &SessionRef) -> Result<Option<TurnFiles>> {
        let sql = "SELECT files FROM work WHERE session = ? AND files ->> 'before' IS NOT NULL ORDER BY number DESC";
        self.connection.one(sql, [session.key], |row| json_at(row, "files"))
    }

    #[cfg_attr(not(feature = "repair"), allow(dead_code))]
    pub fn set_files(&mut self, turn: &TurnId, files: &TurnFiles) -> Result<()> {
        self.write(Durability::Written, |db, _| set_files(db, turn, files).map(drop))
    }

    /// The changes in `root` that other sessions have made since the turn `after`, and that stand.
    pub fn others_changes(
        &self,
        session: &SessionRef,
        root: &Path,
        after: i64,
    ) -> Result<Vec<(SessionRef, String)>> {
        let sql = "SELECT key, id, files ->> 'changes' FROM work JOIN sessions ON key = session
                   WHERE number > ? AND session <> ? AND id IS NOT NULL AND NOT inherited AND files_rewind IS NULL
                   AND files ->> 'root' = ? AND files ->> 'changes' IS NOT NULL";
        let values = params![after, session.key, root.to_str()];
        self.connection.all(sql, values, |row| Ok((SessionRef::read(row)?, row.get(2)?)))
    }

    /// Whether a session that is being forgotten has had checkpoints.
    pub fn has_forgotten_copies(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM work WHERE session IN (SELECT session FROM forgetting) AND files IS NOT NULL";
        self.connection.has_row(sql, [])
    }

    /// The id of each record among the copies that a session needs.
    pub fn copies_in_use(&self) -> Result<Vec<String>> {
        let sql = "SELECT atom, session FROM work, json_each(files) WHERE key IN ('before', 'after', 'changes')
                   UNION SELECT job ->> 'steps', session FROM rewinds";
        let sql = format!(
            "SELECT atom FROM ({sql}) WHERE atom IS NOT NULL AND session NOT IN (SELECT session FROM forgetting)"
        );
        self.connection.all(&sql, [], |row| Ok(row.get(0)?))
    }
}

pub(super) fn begin(db: &Connection, session: &SessionRef, turn: Option<&str>) -> Result<usize> {
    let sql = "INSERT OR IGNORE INTO work (session, turn, memory) SELECT key, ?, memory FROM sessions WHERE key = ?";
    db.run(sql, params![turn, session.key])
}

/// For a prompt that did not reach the engine.
pub(super) fn withdraw(db: &Connection, turn: &TurnId) -> Result<usize> {
    db.run("DELETE FROM work WHERE turn = ?", [turn.as_str()])
}

pub(super) fn set_engine_turn(db: &Connection, turn: &TurnId, id: &str) -> Result<usize> {
    db.run("UPDATE work SET engine_turn = ? WHERE turn = ?", [id, turn.as_str()])
}

pub(super) fn set_files(db: &Connection, turn: &TurnId, files: &TurnFiles) -> Result<usize> {
    db.run("UPDATE work SET files = ? WHERE turn = ?", [&to_json(files)?, turn.as_str()])
}
