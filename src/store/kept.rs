//! The sessions whose engine a keeper holds, each with what its next owner needs to go on.

use std::time::SystemTime;

use rusqlite::{Connection, params};

use super::{Db, SessionRef, Sql, now_millis, time_at};
use crate::{
    Result,
    driver::{protocol::LeaseId, session::KeptLease},
};

/// The folder, inside the data folder, of the keepers' locks and sockets.
pub const KEEPERS: &str = "keepers";

pub struct StoredLease {
    pub lease: KeptLease,
    /// The state has the events up to this one.
    pub seq: u64,
    pub saved_at: SystemTime,
    pub is_keeper_alive: bool,
}

pub fn set(
    db: &Connection,
    session: &SessionRef,
    seq: i64,
    kept: Option<&KeptLease>,
) -> Result<usize> {
    let Some(KeptLease { engine, lease_id, state }) = kept else {
        return db.run("DELETE FROM kept WHERE session = ?", [session.key]);
    };
    db.run(
        "REPLACE INTO kept VALUES (?, ?, ?, ?, ?, ?)",
        params![session.key, engine, *lease_id as i64, seq, now_millis(), state],
    )
}

pub fn engine(db: &Connection, session: &SessionRef) -> Result<Option<String>> {
    db.one("SELECT engine FROM kept WHERE session = ?", [session.key], |row| Ok(row.get(0)?))
}

pub fn lease(
    db: &Connection,
    session: &SessionRef,
    is_keeper_alive: bool,
) -> Result<Option<StoredLease>> {
    db.one("SELECT * FROM kept WHERE session = ?", [session.key], |row| {
        let lease_id = row.get::<_, i64>("lease")? as LeaseId;
        Ok(StoredLease {
            lease: KeptLease { engine: row.get("engine")?, lease_id, state: row.get("state")? },
            seq: row.get::<_, i64>("seq")? as u64,
            saved_at: time_at(row, "saved")?,
            is_keeper_alive,
        })
    })
}

impl Db {
    /// Also gives whether any of them has a living owner.
    pub fn sessions_on(&self, engine: &str) -> Result<(Vec<(SessionRef, LeaseId)>, bool)> {
        let sql = "SELECT key, id, lease, owner FROM kept CROSS JOIN sessions ON key = session WHERE engine = ?";
        let mut is_attended = false;
        let sessions = self.connection.all(sql, [engine], |row| {
            is_attended = is_attended
                || row
                    .get::<_, Option<String>>("owner")?
                    .is_some_and(|owner| self.is_alive(&owner));
            Ok((SessionRef::read(row)?, row.get::<_, i64>("lease")? as LeaseId))
        })?;
        Ok((sessions, is_attended))
    }

    pub fn is_keeper_alive(&self, engine: &str) -> bool {
        self.owners.is_keeper_alive(engine)
    }
}
