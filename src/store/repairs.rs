//! What is remembered of a repository from one repair to the next.

use std::path::Path;

use rusqlite::params;

use super::{Db, Durability, Sql};
use crate::{Family, Result, SessionId, TurnId};

/// How many runs of a stage an estimate looks back on.
const TIMINGS_KEPT: i64 = 5;

impl Db {
    /// The repository's provider, if one was chosen.
    pub fn repair_engine(&self, root: &Path) -> Result<Option<Family>> {
        let sql = "SELECT engine FROM repositories WHERE root = ? AND engine NOT NULL";
        self.connection.one(sql, [root.to_str()], |row| Ok(Family::new(row.get::<_, String>(0)?)))
    }

    pub fn auto_approves(&self, root: &Path, engine: &Family) -> Result<bool> {
        let sql = "SELECT 1 FROM auto_approvals WHERE root = ? AND engine = ?";
        self.connection.has_row(sql, params![root.to_str(), engine.as_str()])
    }

    /// Changes only what is given. Auto-approve is for one provider, since it means something else to each.
    pub fn set_repair_settings(
        &mut self,
        root: &Path,
        engine: Option<&Family>,
        auto_approve: Option<(Family, bool)>,
    ) -> Result<()> {
        self.write(Durability::Written, |db, _| {
            if let Some(engine) = engine {
                db.run(
                    "INSERT OR REPLACE INTO repositories VALUES (?, ?)",
                    params![root.to_str(), engine.as_str()],
                )?;
            }
            let (sql, engine) = match &auto_approve {
                Some((engine, true)) => {
                    ("INSERT OR IGNORE INTO auto_approvals VALUES (?, ?)", engine)
                }
                Some((engine, false)) => {
                    ("DELETE FROM auto_approvals WHERE root = ? AND engine = ?", engine)
                }
                None => return Ok(()),
            };
            db.run(sql, params![root.to_str(), engine.as_str()]).map(drop)
        })
    }

    /// The slowest of the stage's recent runs, in milliseconds.
    pub fn slowest(&self, root: &Path, stage: &str) -> Result<Option<u64>> {
        let sql = "SELECT max(millis) FROM timings WHERE root = ? AND stage = ?";
        let millis = self.connection.number(sql, params![root.to_str(), stage])?;
        Ok(millis.map(|millis| millis.max(0) as u64))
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
