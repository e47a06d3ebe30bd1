//! Opens the store's file, or makes it.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rusqlite::Connection;

use super::{
    Db, disk_full, failed,
    migrate::migrate,
    ownership::{Owners, User},
    reserve,
};
use crate::{
    Error, ErrorKind, Histogram, Result,
    plumbing::{create_private_folder, private_file},
};

pub const FILE_NAME: &str = "store.sqlite";
pub const OPENING_LOCK: &str = "open.lock";
const BUSY_TIMEOUT: Duration = Duration::from_secs(15);
/// Even reading needs room for the index of the write-ahead log.
const ROOM_TO_OPEN: u64 = 64 << 10;

impl Db {
    pub fn open(folder: Option<PathBuf>, user: User) -> Result<Self> {
        let Some(folder) = folder else {
            let connection = Connection::open_in_memory()?;
            configure(&connection)?;
            migrate(&connection, None)?;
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
        let gate = private_file().open(folder.join(OPENING_LOCK))?;
        gate.lock()?;
        // Only a new file is opened here: closing one would drop this process's SQLite locks on it.
        let path = folder.join(FILE_NAME);
        match private_file().create_new(true).open(&path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let connect = || {
            let connection = Connection::open(&path)?;
            configure(&connection)?;
            migrate(&connection, Some(folder)).map(|()| connection)
        };
        let connection = match connect() {
            Err(error) if error == disk_full() => {
                reserve::release(folder, ROOM_TO_OPEN);
                connect()?
            }
            connection => connection.inspect(|_| reserve::keep(folder))?,
        };
        let db = Self::over(connection, Owners::join(folder, user)?)?;
        Ok(Self { identity: identity(&path)?, path: Some(path), ..db })
    }

    /// Another connection to the same file, which cannot write.
    pub(super) fn open_reader(&self) -> Option<Result<Self>> {
        let open = |path: &PathBuf| {
            let connection = Connection::open(path)?;
            configure_for_reading(&connection)?;
            connection.execute_batch("PRAGMA query_only = ON")?;
            // This opens the write-ahead log now, while there is a descriptor for it.
            connection.pragma_query(None, "schema_version", |_| Ok(()))?;
            Ok(Self {
                connection,
                path: self.path.clone(),
                owners: self.owners.clone(),
                watchers: self.watchers.clone(),
                replaced: Default::default(),
                identity: self.identity.clone(),
                seen: self.seen,
                commit_times: self.commit_times.clone(),
            })
        };
        self.path.as_ref().map(open)
    }

    /// The rest of opening a reader, which parses the schema and so waits for its first job.
    pub(super) fn prepare_reader(&self) {
        // Each commit empties a reader's cache, so a large one would only take memory. The first
        // read reports a failure.
        let _ = self.connection.execute_batch("PRAGMA cache_size = -256");
    }

    /// Fails if the file has been deleted or replaced. SQLite would go on writing to the old one, which
    /// nobody can open again.
    pub(super) fn require_file(&self) -> Result<()> {
        match &self.path {
            Some(path) if identity(path).ok().as_ref() != Some(&self.identity) => {
                Err(failed(format_args!(
                    "{} has been deleted or replaced, so nothing more can be kept in it; restart this program",
                    path.display()
                )))
            }
            _ => Ok(()),
        }
    }

    fn over(connection: Connection, owners: Owners) -> Result<Self> {
        let changed = super::feed::last_number(&connection)?;
        Ok(Self {
            connection,
            path: None,
            owners: Arc::new(owners),
            watchers: Default::default(),
            replaced: Default::default(),
            identity: String::new(),
            seen: (-1, changed),
            commit_times: Arc::new(Histogram::for_commits().into()),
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

fn configure_for_reading(connection: &Connection) -> Result<()> {
    connection.set_prepared_statement_cache_capacity(96);
    Ok(connection.busy_timeout(BUSY_TIMEOUT)?)
}

fn configure(connection: &Connection) -> Result<()> {
    configure_for_reading(connection)?;
    // On macOS a plain fsync stops at the drive's cache. Elsewhere these two change nothing.
    connection.execute_batch("PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON")?;
    // What is pruned, moved or replaced must leave no copy that `forget` would miss.
    connection.execute_batch("PRAGMA secure_delete = ON")?;
    connection
        .execute_batch("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16777216")?;
    // The log grows to that size between checkpoints, each of which writes the busiest pages again.
    connection.execute_batch("PRAGMA wal_autocheckpoint = 4000")?;
    Ok(())
}
