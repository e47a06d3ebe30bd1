//! What is remembered of a repository from one repair to the next.

use std::path::Path;

use rusqlite::params;

use super::{Db, Durability, Sql};
use crate::{Family, Result, SessionId, TurnId};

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

    /// The turns of the repairs in `root` that have no changes stored, as those of the first release.
    pub fn repairs_without_changes(&self, root: &Path) -> Result<Vec<(SessionId, TurnId)>> {
        let sql = "SELECT id, turn FROM sessions JOIN work ON session = key
                   WHERE cwd = ? AND id IS NOT NULL AND brief_spec ->> 'is_repair' AND files ->> 'root' IS NULL";
        self.connection.all(sql, [root.to_str()], |row| {
            let (session, turn): (String, String) = row.try_into()?;
            Ok((SessionId::trusted(session), TurnId::trusted(turn)))
        })
    }
}
