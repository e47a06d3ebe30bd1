//! Which process runs a session.
//!
//! Each user of the store holds a lock on one file under `owners/`, and a session's row names its
//! owner. The lock dies with the process, so a name whose file is free means a crash. One file for
//! all of a process's sessions keeps a hub clear of the limit on open files.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, params};

use super::{
    Db, Durability, SessionRef, Sql, StoredLease, StoredRewind, json_at, kept, open::OPENING_LOCK,
    waits,
};
use crate::{
    Result, SessionSpec,
    driver::session::Unfinished,
    plumbing::{children, create_private_folder, private_file},
};

/// More events than can be committed and not yet synced, so that a power cut reuses no number.
const SEQ_JUMP: i64 = 100_000;

const FOLDER: &str = "owners";

/// One user of the store: a service in this process.
pub struct User {
    /// Random.
    pub id: String,
    /// For people.
    pub name: String,
}

pub struct Owners {
    pub me: String,
    pub my_name: String,
    folder: Option<(PathBuf, File)>,
}

impl Owners {
    pub fn in_memory(User { id, name }: User) -> Self {
        Self { me: id, my_name: name, folder: None }
    }

    /// Call with the store's opening lock held: a file is briefly unlocked when it is made.
    pub fn join(data_folder: &Path, User { id: me, name }: User) -> io::Result<Self> {
        let folder = data_folder.join(FOLDER);
        create_private_folder(&folder)?;
        let lock = private_file().open(folder.join(&me))?;
        lock.lock()?;
        Ok(Self { me, my_name: name, folder: Some((folder, lock)) })
    }

    fn dead(&self) -> Option<Vec<String>> {
        let (folder, _) = self.folder.as_ref()?;
        let names = children(folder).filter_map(|file| Some(file.file_name()?.to_str()?.into()));
        let mut dead = Vec::<String>::from_iter(names);
        dead.retain(|user| !self.is_alive(user));
        if !dead.is_empty() {
            // One of them may only be joining. Whoever has this lock will look for the dead too.
            let gate = File::open(folder.with_file_name(OPENING_LOCK)).ok()?;
            gate.try_lock().ok()?;
            dead.retain(|user| !self.is_alive(user));
        }
        Some(dead)
    }

    fn remove(&self, user: &str) {
        if let Some((folder, _)) = &self.folder {
            let _ = fs::remove_file(folder.join(user));
        }
    }

    pub(super) fn is_alive(&self, owner: &str) -> bool {
        let others = self.folder.as_ref().filter(|_| owner != self.me);
        others.is_none_or(|(folder, _)| is_locked(&folder.join(owner)))
    }

    pub(super) fn is_keeper_alive(&self, engine: &str) -> bool {
        let lock = |(folder, _): &(PathBuf, _)| folder.with_file_name(kept::KEEPERS).join(engine);
        self.folder.as_ref().map(lock).is_some_and(|lock| is_locked(&lock))
    }

    /// The session's engine, if a living keeper holds it.
    fn kept(&self, db: &Connection, session: &SessionRef) -> Result<Option<String>> {
        Ok(kept::engine(db, session)?.filter(|engine| self.is_keeper_alive(engine)))
    }

    /// Whether the session has a living owner or keeper. Call inside a transaction.
    pub(super) fn is_running(&self, db: &Connection, session: &SessionRef) -> Result<bool> {
        Ok(self.living(db, session)?.is_some() || self.kept(db, session)?.is_some())
    }

    fn disown(&self, db: &Connection, session: &SessionRef, owner: &str) -> Result<()> {
        // A keeper that lives shows that the power has not been cut.
        let jump = if self.kept(db, session)?.is_some() { 0 } else { SEQ_JUMP };
        let sql = "UPDATE sessions SET owner = NULL, unclean = ?2, seq = seq + ?3 WHERE key = ?1 AND owner = ?2";
        if db.run(sql, params![session.key, owner, jump])? > 0 {
            waits::remove(db, session)?;
        }
        Ok(())
    }

    /// The owner that the session's row names, and whether it is alive.
    fn of(&self, db: &Connection, session: &SessionRef) -> Result<Option<(String, bool)>> {
        let owner: Option<String> = session.row(db, "owner", |row| Ok(row.get(0)?))?;
        Ok(owner.map(|owner| (owner.clone(), self.is_alive(&owner))))
    }

    /// The session's living owner. A dead one is noted for recovery. Call inside a transaction.
    pub(super) fn living(&self, db: &Connection, session: &SessionRef) -> Result<Option<String>> {
        match self.of(db, session)? {
            Some((owner, false)) => self.disown(db, session, &owner).map(|()| None),
            owner => Ok(owner.map(|(owner, _)| owner)),
        }
    }
}

impl Drop for Owners {
    fn drop(&mut self) {
        self.remove(&self.me);
    }
}

/// Whether any service has the store in this data folder open.
pub fn has_living_user(data_folder: &Path) -> bool {
    children(&data_folder.join(FOLDER)).any(|file| is_locked(&file))
}

/// True in doubt, because two owners would be worse than none.
fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => file.try_lock_shared().is_err(),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

pub enum Claimed {
    Ours(Box<Claim>),
    /// A living process has it.
    Owned,
    /// A keeper holds its engine, which must be taken over first.
    Kept(String),
}

/// A session that is now ours, as its last owner left it.
pub struct Claim {
    pub spec: SessionSpec,
    pub tag: String,
    pub stored: Unfinished,
    /// No item was open at this event.
    pub replay_after: u64,
    pub crashed: bool,
    /// The last owner, if its process has ended and may have left others behind.
    pub dead_owner: Option<String>,
    /// One that is stored and has not been carried out.
    pub rewind: Option<Box<StoredRewind>>,
    pub kept: Option<StoredLease>,
}

impl Db {
    /// Takes the session, unless a living process has it. `taken_over` is an engine whose keeper is ours.
    pub fn claim(&mut self, session: &SessionRef, taken_over: Option<&str>) -> Result<Claimed> {
        if self
            .owners
            .of(&self.connection, session)?
            .is_some_and(|(owner, is_alive)| is_alive && owner != self.owners.me)
        {
            return Ok(Claimed::Owned);
        }
        self.write(Durability::Synced, |db, owners| {
            match owners.living(db, session)? {
                // An earlier actor of ours failed, and could not give the session up in the store.
                Some(owner) if owner == owners.me => owners.disown(db, session, &owner)?,
                Some(_) => return Ok(Claimed::Owned),
                None => {}
            }
            let kept = match owners.kept(db, session)? {
                Some(engine) if Some(&*engine) != taken_over => return Ok(Claimed::Kept(engine)),
                engine => kept::lease(db, session, engine.is_some())?,
            };
            db.run("UPDATE sessions SET owner = ? WHERE key = ?", params![owners.me, session.key])?;
            waits::begin(db, session, &owners.my_name)?;
            session.row(db, "tag, memory, spending, live, checkpoint, unclean", |row| {
                let unclean: Option<String> = row.get("unclean")?;
                let (in_flight, engine_turn) = super::turns::in_flight(db, session)?;
                let asks = super::inbox::parked(db, session)?;
                Ok(Claimed::Ours(Box::new(Claim {
                    kept,
                    spec: super::sessions::spec(db, session)?,
                    tag: row.get("tag")?,
                    stored: Unfinished {
                        memory: json_at(row, "memory")?,
                        is_live: row.get("live")?,
                        in_flight,
                        engine_turn,
                        asks,
                        spending: json_at(row, "spending")?,
                    },
                    replay_after: row.get::<_, i64>("checkpoint")? as u64,
                    rewind: super::rewinds::pending(db, session)?.map(Box::new),
                    crashed: unclean.is_some(),
                    dead_owner: unclean.filter(|owner| !owners.is_alive(owner)),
                })))
            })
        })
    }

    /// Whether the [`User`] with this id still has the store open.
    pub fn is_alive(&self, user: &str) -> bool {
        self.owners.is_alive(user)
    }

    /// The ids of the [`User`]s that ended without closing the store, and have not been removed.
    pub fn dead_users(&self) -> Vec<String> {
        self.owners.dead().unwrap_or_default()
    }

    pub fn remove_dead_user(&self, user: &str) {
        self.owners.remove(user);
    }

    /// By a living process, or by a keeper.
    pub fn is_owned(&self, session: &SessionRef) -> Result<bool> {
        let db = &self.connection;
        Ok(self.owners.of(db, session)?.is_some_and(|(_, is_alive)| is_alive)
            || self.owners.kept(db, session)?.is_some())
    }

    pub fn has_engine_or_turn(&self, session: &SessionRef) -> Result<bool> {
        let sql = "SELECT 1 FROM sessions WHERE key = ?1 AND live
                   UNION ALL SELECT 1 FROM turns WHERE session = ?1 AND result_seq IS NULL";
        self.connection.has_row(sql, [session.key])
    }

    /// Gives the session up as a crash would, for when its actor cannot go on.
    pub fn abandon(&mut self, session: &SessionRef) -> Result<()> {
        self.write(Durability::Written, |db, owners| {
            if owners.of(db, session)?.is_some_and(|(owner, _)| owner == owners.me) {
                kept::set(db, session, 0, None)?;
            }
            owners.disown(db, session, &owners.me)
        })
    }

    /// The same, but whoever takes its engine over goes on with it.
    pub fn hand_over(&mut self, session: &SessionRef) -> Result<()> {
        self.write(Durability::Written, |db, owners| owners.disown(db, session, &owners.me))
    }

    /// The sessions whose owner ended without leaving and whose engine no keeper holds, and those whose rewind
    /// nobody is carrying out.
    pub fn orphans(&self) -> Result<Vec<SessionRef>> {
        let db = &self.connection;
        let mut orphans = db.all(
            "SELECT key, id FROM sessions WHERE unclean IS NOT NULL AND +owner IS NULL
             UNION ALL SELECT key, id FROM rewinds CROSS JOIN sessions ON key = session
             WHERE state = 'pending' AND owner IS NULL AND id IS NOT NULL",
            [],
            SessionRef::read,
        )?;
        let owners: Vec<String> =
            db.all("SELECT DISTINCT owner FROM sessions WHERE owner IS NOT NULL", [], |row| {
                Ok(row.get(0)?)
            })?;
        for owner in owners.iter().filter(|owner| !self.owners.is_alive(owner)) {
            orphans.extend(db.all(
                "SELECT key, id FROM sessions WHERE owner = ?",
                [owner],
                SessionRef::read,
            )?);
        }
        orphans
            .retain(|session| !self.owners.kept(db, session).is_ok_and(|engine| engine.is_some()));
        Ok(orphans)
    }
}
