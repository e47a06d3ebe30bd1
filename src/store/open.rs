//! Creates the store, or checks that an existing one is ours and of a format that we know.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::Connection;

use super::{
    Db, Sql,
    files::{create_private_folder, private_file},
    ownership::Owners,
};
use crate::{Error, ErrorKind, Result};

const FILE_NAME: &str = "store.sqlite";
const FORMAT: i32 = 1;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"twre");
const BUSY_TIMEOUT: Duration = Duration::from_secs(15);

impl Db {
    pub fn open(folder: Option<PathBuf>, owner: String) -> Result<Self> {
        let Some(folder) = folder else {
            let connection = Connection::open_in_memory()?;
            prepare(&connection)?;
            return Self::over(connection, Owners::in_memory(owner));
        };
        Self::open_in(&folder, owner).map_err(|error| {
            Error::new(
                ErrorKind::Store,
                format!("cannot open the store in {}: {error}", folder.display()),
            )
        })
    }

    fn open_in(folder: &Path, owner: String) -> Result<Self, Box<dyn std::error::Error>> {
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
        prepare(&connection)?;
        let db = Self::over(connection, Owners::join(folder.join("owners"), owner)?)?;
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

fn prepare(connection: &Connection) -> Result<()> {
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    let refused = |why: String| Err(Error::new(ErrorKind::Store, why));
    match (pragma("application_id")?, pragma("user_version")?) {
        (APPLICATION_ID, FORMAT) => {}
        (APPLICATION_ID, format) => {
            return refused(format!(
                "it has format {format}, and this turnwire reads format {FORMAT}; upgrade turnwire"
            ));
        }
        (0, 0) if connection.one("SELECT 1 FROM sqlite_schema", [], |_| Ok(()))?.is_none() => {
            connection.execute_batch(&format!(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                 BEGIN IMMEDIATE; {}
                 PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; COMMIT;",
                include_str!("schema.sql")
            ))?;
        }
        _ => return refused(format!("{FILE_NAME} is another program's database")),
    }
    Ok(connection
        .execute_batch("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608;")?)
}
