//! What is remembered of a repository from one repair to the next.

use std::path::Path;

use rusqlite::params;

use super::{Db, Durability, SessionRef, Sql, events::Appender};
use crate::{Family, Payload, Result, driver::session::Scope};

/// How many runs of a stage an estimate looks back on.
const TIMINGS_KEPT: i64 = 5;

impl Db {
    /// The repository's provider, if one was chosen, and whether it auto-approves.
    pub fn repair_settings(&self, root: &Path) -> Result<(Option<Family>, bool)> {
        let sql = "SELECT engine, auto_approve FROM repositories WHERE root = ?";
        let row: Option<(Option<String>, bool)> =
            self.connection.one(sql, [root.to_str()], |row| Ok(row.try_into()?))?;
        Ok(row.map_or((None, false), |(engine, auto)| (engine.map(Family::new), auto)))
    }

    /// Changes only what is given.
    pub fn set_repair_settings(
        &mut self,
        root: &Path,
        engine: Option<&Family>,
        auto_approve: Option<bool>,
    ) -> Result<()> {
        let sql = "INSERT INTO repositories VALUES (?1, ?2, coalesce(?3, 0)) ON CONFLICT DO UPDATE
                   SET engine = coalesce(?2, engine), auto_approve = coalesce(?3, auto_approve)";
        let values = params![root.to_str(), engine.map(Family::as_str), auto_approve];
        self.write(Durability::Written, |db, _| db.run(sql, values).map(drop))
    }

    /// The slowest of the stage's recent runs, in milliseconds.
    pub fn slowest(&self, root: &Path, stage: &str) -> Result<Option<u64>> {
        let sql = "SELECT max(millis) FROM timings WHERE root = ? AND stage = ?";
        let millis: Option<Option<i64>> =
            self.connection.one(sql, params![root.to_str(), stage], |row| Ok(row.get(0)?))?;
        Ok(millis.flatten().map(|millis| millis.max(0) as u64))
    }

    pub fn add_timing(&mut self, root: &Path, stage: &str, millis: i64) -> Result<()> {
        self.write(Durability::Written, |db, _| {
            db.run("INSERT INTO timings VALUES (?, ?, ?)", params![root.to_str(), stage, millis])?;
            let sql = "DELETE FROM timings WHERE rowid IN
                       (SELECT rowid FROM timings WHERE root = ? AND stage = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
            db.run(sql, params![root.to_str(), stage, TIMINGS_KEPT]).map(drop)
        })
    }

    /// Adds an event that belongs to no turn.
    pub fn annotate(&mut self, session: &SessionRef, payload: Payload) -> Result<()> {
        self.write(Durability::Written, |db, _| {
            let mut transcript = Appender::begin(db, session)?;
            transcript.append(&Scope::default(), payload)?;
            transcript.finish()
        })?;
        self.watchers.wake(session.key);
        Ok(())
    }
}
