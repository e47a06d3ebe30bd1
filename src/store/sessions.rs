//! Making, finding and changing sessions.

use rusqlite::{Connection, Row, params};

use super::{
    Db, Durability, NewTurn, Sql, TurnRef,
    adoption::{self, Adoption},
    events::Appender,
    inbox,
    inheritance::{self, Inheritance},
    json_at, now_millis, to_json, turns,
};
use crate::{
    Error, ErrorKind, Payload, Result, Rule, SessionId, SessionSpec,
    driver::{
        memory::Memory,
        session::{InboxCommand, Scope},
    },
    vocabulary::Oversight,
};

/// A session that existed when this was made.
#[derive(Clone)]
pub struct SessionRef {
    pub key: i64,
    pub id: SessionId,
}

impl SessionRef {
    pub(super) fn read(row: &Row) -> Result<Self> {
        Ok(Self { key: row.get("key")?, id: SessionId::trusted(row.get::<_, String>("id")?) })
    }

    /// Reads `columns` of its row, or fails because it has been forgotten.
    pub(super) fn row<T>(
        &self,
        db: &Connection,
        columns: &str,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<T> {
        let sql = format!("SELECT {columns} FROM sessions WHERE key = ? AND id IS NOT NULL");
        db.one(&sql, [self.key], read)?.ok_or_else(|| not_found(&self.id))
    }

    /// Fails if it has been forgotten, though some of its rows may be left to erase.
    pub(super) fn require_exists(&self, db: &Connection) -> Result<()> {
        self.row(db, "1", |_| Ok(()))
    }
}

fn not_found(id: &SessionId) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no session {id}"))
}

pub(super) fn running_conflict(session: &SessionRef, instead: &str) -> Error {
    Error::new(ErrorKind::Conflict, format!("session {} is running; {instead}", session.id))
}

pub struct NewSession {
    pub id: SessionId,
    pub tag: String,
    pub spec: SessionSpec,
    pub memory: Memory,
    pub first_event: Option<Payload>,
    pub inheritance: Option<Inheritance>,
    pub adoption: Option<Adoption>,
}

impl Db {
    pub fn create(&mut self, new: NewSession) -> Result<SessionRef> {
        self.require_file()?;
        self.write(Durability::Written, |db, _| insert(db, new, None))
    }

    /// Makes a session with its first prompt. A retry under the prompt's key, in the same folder,
    /// finds the session that the first try made.
    pub fn start(&mut self, new: NewSession, turn: NewTurn) -> Result<(SessionRef, TurnRef)> {
        self.require_file()?;
        self.write(Durability::Synced, |db, owners| {
            let session = match first_try(db, &new.spec, turn.key.as_deref())? {
                Some(earlier) if !new.spec.means_the_same(&spec(db, &earlier)?) => {
                    let message =
                        format!("this key began session {}, which has other settings", earlier.id);
                    return Err(Error::new(ErrorKind::Conflict, message));
                }
                Some(earlier) => earlier,
                None => insert(db, new, turn.key.as_deref())?,
            };
            turns::accept(db, owners, &session, turn).map(|turn| (session, turn))
        })
    }

    /// Whether [`start`](Self::start) would find a session, and make none.
    pub fn is_retry(&self, spec: &SessionSpec, key: Option<&str>) -> Result<bool> {
        Ok(first_try(&self.connection, spec, key)?.is_some())
    }

    pub fn find(&self, id: &SessionId) -> Result<SessionRef> {
        self.connection
            .one("SELECT key, id FROM sessions WHERE id = ?", [id.as_str()], SessionRef::read)?
            .ok_or_else(|| not_found(id))
    }

    pub fn oversight(&self, session: &SessionRef) -> Result<Oversight> {
        let sql =
            "SELECT coalesce(spec ->> 'oversight', '{}') AS oversight FROM specs WHERE session = ?";
        self.connection
            .one(sql, [session.key], |row| json_at(row, "oversight"))?
            .ok_or_else(|| not_found(&session.id))
    }

    pub fn spec(&self, session: &SessionRef) -> Result<(SessionSpec, Memory)> {
        let memory = session.row(&self.connection, "memory", |row| json_at(row, "memory"))?;
        Ok((spec(&self.connection, session)?, memory))
    }

    /// Applies what differs between `before` and `after` to the spec as it is now, so that a change which
    /// another caller made in between stays. Gives the number of the command that tells the owner, if the
    /// session has work that the change bears on.
    pub fn amend(
        &mut self,
        session: &SessionRef,
        before: &SessionSpec,
        after: SessionSpec,
    ) -> Result<Option<i64>> {
        self.require_file()?;
        let command = self.write(Durability::Synced, |db, owners| {
            let (is_owned, is_overseen) =
                (owners.is_running(db, session)?, before.oversight != after.oversight);
            if is_owned && before.fixed_part() != after.fixed_part() {
                return Err(running_conflict(session, "stop it before changing its settings"));
            }
            let spec = spec(db, session)?.with_changes(before, after);
            let (cwd, mut memory): (String, Memory) = session
                .row(db, "cwd, memory", |row| Ok((row.get("cwd")?, json_at(row, "memory")?)))?;
            memory.has_moved |= spec.cwd.to_str() != Some(&cwd);
            db.run(
                "UPDATE sessions SET cwd = ?, memory = ? WHERE key = ?",
                params![spec.cwd.to_str(), to_json(&memory)?, session.key],
            )?;
            set_spec(db, session, spec)?;
            Appender::begin(db, session)?.finish()?;
            let needs_owner = is_overseen && (is_owned || memory.hold.is_some());
            needs_owner.then(|| inbox::post(db, session, &InboxCommand::Amended)).transpose()
        })?;
        self.watchers.wake(session.key);
        Ok(command)
    }
}

fn first_try(db: &Connection, spec: &SessionSpec, key: Option<&str>) -> Result<Option<SessionRef>> {
    let sql = "SELECT key, id FROM sessions WHERE cwd = ?1 AND start_key = ?2 AND (?3 IS NULL OR id = ?3)";
    let chosen_id = spec.id.as_ref().map(SessionId::as_str);
    db.one(sql, params![spec.cwd.to_str(), key, chosen_id], SessionRef::read)
}

fn insert(db: &Connection, new: NewSession, start_key: Option<&str>) -> Result<SessionRef> {
    let NewSession { id, tag, spec, memory, first_event, inheritance, adoption } = new;
    if db.has_row("SELECT 1 FROM sessions WHERE id = ?", [id.as_str()])? {
        return Err(Error::new(ErrorKind::Conflict, format!("there is already a session {id}")));
    }
    db.run(
        "INSERT INTO sessions (id, created, updated, tag, cwd, start_key, memory, brief_spec) VALUES (?1, ?2, ?2, ?3, ?4, ?5, ?6, '')",
        params![id.as_str(), now_millis(), tag, spec.cwd.to_str(), start_key, to_json(&memory)?],
    )?;
    let session = SessionRef { key: db.last_insert_rowid(), id };
    set_spec(db, &session, spec)?;
    let mut transcript = Appender::begin(db, &session)?;
    if let Some(adoption) = adoption {
        adoption::insert(db, &session, &mut transcript, adoption)?;
    }
    if let Some(payload) = first_event {
        transcript.append(&Scope::default(), payload)?;
    }
    if let Some(inheritance) = inheritance {
        inheritance::copy(db, &session, &inheritance)?;
        transcript = Appender::begin(db, &session)?;
        db.run("UPDATE sessions SET checkpoint = ? WHERE key = ?", [transcript.seq, session.key])?;
    }
    transcript.finish()?;
    Ok(session)
}

pub(super) fn spec(db: &Connection, session: &SessionRef) -> Result<SessionSpec> {
    let sql = "SELECT spec FROM specs WHERE session = ?";
    db.one(sql, [session.key], |row| json_at(row, "spec"))?.ok_or_else(|| not_found(&session.id))
}

pub(super) fn add_rules(db: &Connection, session: &SessionRef, rules: Vec<Rule>) -> Result<usize> {
    let mut spec = spec(db, session)?;
    rules.into_iter().for_each(|rule| spec.oversight.add_rule(rule));
    set_spec(db, session, spec)
}

fn set_spec(db: &Connection, session: &SessionRef, mut spec: SessionSpec) -> Result<usize> {
    db.run("REPLACE INTO specs VALUES (?, ?)", params![session.key, to_json(&spec)?])?;
    db.run("DELETE FROM meta WHERE session = ?", [session.key])?;
    for (name, value) in &spec.meta {
        db.run("INSERT INTO meta VALUES (?, ?, ?)", params![session.key, name, value])?;
    }
    let title = spec.title.take();
    spec.oversight.rules.clear();
    let brief =
        SessionSpec { tools: Vec::new(), instructions: None, config: Default::default(), ..spec };
    db.run(
        "UPDATE sessions SET brief_spec = ?, title = coalesce(?, title) WHERE key = ?",
        params![to_json(&brief)?, title, session.key],
    )
}
