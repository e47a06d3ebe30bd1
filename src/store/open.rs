//! Opens the store's file, or makes it.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::Connection;

use super::{
    Db, Sql,
    files::{create_private_folder, private_file},
    migrate::migrate,
    ownership::{Owners, User},
};
use crate::{Error, ErrorKind, Histogram, Result};

pub const FILE_NAME: &str = "store.sqlite";
const BUSY_TIMEOUT: Duration = Duration::from_secs(15);

impl Db {
    pub fn open(folder: Option<PathBuf>, user: User) -> Result<Self> {
        let Some(folder) = folder else {
            let connection = Connection::open_in_memory()?;
            prepare(&connection, None)?;
            return Self::over(connection, Owners::in_memory(user));
        };
        Self::open_in(&folder, user).map_err(|error| {
            Error::new(
                ErrorKind::Store,
                format!("cannot open the store in {}: {error}", folder.display()),
            )
        })
    }

    fn open_in(folder: &Path, user: User) -> Result<Self, Box<dyn std::error::Error>> {
        create_private_folder(folder)?;
        // Switching to WAL does not wait for other processes, so they take turns at opening.
        let gate = private_file().open(folder.join("open.lock"))?;
        gate.lock()?;
        // Only a new file is opened here: closing one would drop this process's SQLite locks on it.
        let path = folder.join(FILE_NAME);
        match private_file().create_new(true).open(&path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let connection = Connection::open(&path)?;
        prepare(&connection, Some(folder))?;
        let db = Self::over(connection, Owners::join(folder, user)?)?;
        Ok(Self { identity: identity(&path)?, ..db })
    }

    fn over(connection: Connection, owners: Owners) -> Result<Self> {
        let sql = "SELECT coalesce(max(changed), 0) FROM sessions";
        let changed = connection.one(sql, [], |row| Ok(row.get(0)?))?.unwrap_or(0);
        Ok(Self {
            connection,
            owners,
            watchers: Default::default(),
            replaced: Default::default(),
            identity: String::new(),
            seen: (-1, changed),
            commit_times: Histogram::for_commits(),
        })
    }
}

/// Differs between a file and any copy of it.
fn identity(path: &Path) -> io::Result<String> {
    #[cfg(unix)]
    let numbers = {
        use std::os::unix::fs::MetadataExt;
        path.metadata().map(|file| (file.dev(), file.ino()))?
    };
    #[cfg(not(unix))]
    let numbers = (
        0,
        path.metadata()?
            .created()?
            .duration_since(std::time::UNIX_EPOCH)
            .unwrap_or_default()
            .as_nanos() as u64,
    );
    Ok(format!("{:x}x{:x}", numbers.0, numbers.1))
}

fn prepare(connection: &Connection, folder: Option<&Path>) -> Result<()> {
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    // On macOS a plain fsync stops at the drive's cache. Elsewhere these two change nothing.
    connection.execute_batch("PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON")?;
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608")?;
    migrate(connection, folder)
}
