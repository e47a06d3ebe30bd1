//! A rewind is stored before a file is touched, and the session's next owner carries it out.

use std::path::PathBuf;

use rusqlite::{Connection, Row, params};
use serde::{Deserialize, Serialize};

use super::{
    Db, Durability, SessionRef, Sql, events::Appender, json_at, sessions::running_conflict, to_json,
};
use crate::{
    Error, ErrorKind, Payload, Result,
    driver::{memory::Memory, session::Scope},
    payload::Rewound,
};

/// This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct RewindJob {
    /// Its event. Until it is carried out, that has only the paths which are to be kept.
    pub event: Rewound,
    /// The numbers of the first turn that it takes back, and of the session's last.
    pub first_work: i64,
    pub last_work: i64,
    pub root: Option<PathBuf>,
    /// The record of what it does to the files.
    pub steps: Option<String>,
    pub memory_before: Memory,
    pub memory_after: Memory,
    /// The rewind that it takes back.
    pub undoes: Option<i64>,
}

#[derive(Clone)]
pub struct StoredRewind {
    pub number: i64,
    pub job: RewindJob,
}

impl StoredRewind {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self { number: row.get("number")?, job: json_at(row, "job")? })
    }
}

/// Changes whenever a turn runs or a rewind is stored.
#[derive(Clone, Copy, PartialEq)]
pub struct WorkVersion(i64, i64);

impl Db {
    /// Fails if the session has work under way, during which it cannot `verb`.
    pub fn idle_version(&self, session: &SessionRef, verb: &str) -> Result<WorkVersion> {
        idle_version(&self.connection, session, verb)
    }

    /// The newest that has not been undone.
    pub fn standing_rewind(&self, session: &SessionRef) -> Result<Option<StoredRewind>> {
        let sql = "SELECT number, job FROM rewinds WHERE session = ? AND state = 'standing' ORDER BY number DESC";
        self.connection.one(sql, [session.key], StoredRewind::read)
    }

    pub fn rewind(&self, number: i64) -> Result<Option<StoredRewind>> {
        self.connection.one(
            "SELECT number, job FROM rewinds WHERE number = ?",
            [number],
            StoredRewind::read,
        )
    }

    /// `version` is that of what the job was planned from.
    pub fn begin_rewind(
        &mut self,
        session: &SessionRef,
        job: &RewindJob,
        version: WorkVersion,
    ) -> Result<i64> {
        self.require_file()?;
        self.write(Durability::Synced, |db, owners| {
            if owners.is_running(db, session)? || idle_version(db, session, "rewind")? != version {
                return Err(running_conflict(
                    session,
                    "it was given other work meanwhile, so nothing was rewound",
                ));
            }
            let sql = "INSERT INTO rewinds (session, state, job) VALUES (?, 'pending', ?)";
            db.run(sql, params![session.key, to_json(job)?])?;
            Ok(db.last_insert_rowid())
        })
    }

    /// Its event, once it has been carried out.
    pub fn rewound(&self, session: &SessionRef, number: i64) -> Result<Option<Rewound>> {
        session.require_exists(&self.connection)?;
        let sql = "SELECT number, job FROM rewinds WHERE number = ? AND state <> 'pending'";
        Ok(self.connection.one(sql, [number], StoredRewind::read)?.map(|stored| stored.job.event))
    }

    /// `notice` goes into the transcript before its event.
    pub fn finish_rewind(
        &mut self,
        session: &SessionRef,
        StoredRewind { number, job }: &StoredRewind,
        notice: Option<Payload>,
    ) -> Result<()> {
        self.write(Durability::Synced, |db, _| {
            let parts = [("files_rewind", job.event.files), ("memory_rewind", job.event.memory)];
            for (column, _) in parts.into_iter().filter(|part| part.1) {
                let update =
                    |rest| format!("UPDATE work SET {column} = ?1 WHERE session = ?2 AND {rest}");
                match job.undoes {
                    Some(undone) => db.run(
                        &update(format!("{column} = ?3")),
                        params![None::<i64>, session.key, undone],
                    ),
                    None => db.run(
                        &update(format!("{column} IS NULL AND number >= ?3")),
                        params![number, session.key, job.first_work],
                    ),
                }?;
            }
            let state = if job.undoes.is_some() { "undo" } else { "standing" };
            db.run(
                "UPDATE rewinds SET state = ?, job = ? WHERE number = ?",
                params![state, to_json(job)?, number],
            )?;
            db.run("UPDATE rewinds SET state = 'undone' WHERE number = ?", [job.undoes])?;
            db.run(
                "UPDATE sessions SET memory = ? WHERE key = ?",
                params![to_json(&job.memory_after)?, session.key],
            )?;
            let mut transcript = Appender::begin(db, session)?;
            for payload in notice.into_iter().chain([Payload::Rewound(Box::new(job.event.clone()))])
            {
                transcript.append(&Scope::default(), payload)?;
            }
            transcript.finish()
        })?;
        self.watchers.wake(session.key);
        Ok(())
    }
}

pub(super) fn pending(db: &Connection, session: &SessionRef) -> Result<Option<StoredRewind>> {
    let sql = "SELECT number, job FROM rewinds WHERE session = ? AND state = 'pending'";
    db.one(sql, [session.key], StoredRewind::read)
}

pub(super) fn idle_version(
    db: &Connection,
    session: &SessionRef,
    verb: &str,
) -> Result<WorkVersion> {
    let columns =
        "EXISTS (SELECT 1 FROM turns WHERE session = sessions.key AND result_seq IS NULL),
        (SELECT coalesce(max(number), 0) FROM work WHERE session = sessions.key),
        (SELECT coalesce(max(number), 0) FROM rewinds WHERE session = sessions.key)";
    let (has_turns, work, rewind) = session.row(db, columns, |row| Ok(row.try_into()?))?;
    if has_turns || pending(db, session)?.is_some() {
        let message = format!(
            "session {} has work under way; wait for it or stop it, then {verb}",
            session.id
        );
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    Ok(WorkVersion(work, rewind))
}
