//! Brings a store to the current format. A new store is one of format 0.

use std::path::Path;

use rusqlite::Connection;

use super::{Sql, open::FILE_NAME, ownership};
use crate::{Error, ErrorKind, Result};

/// Each takes a store from the format of its index to the next.
const MIGRATIONS: [&str; 2] = [include_str!("formats/1.sql"), include_str!("formats/2.sql")];
const FORMAT: usize = MIGRATIONS.len();
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"twre");

/// `folder` is `None` for a store in memory. Otherwise its opening lock must be held, so that no older
/// process can begin to use it meanwhile.
pub fn migrate(db: &Connection, folder: Option<&Path>) -> Result<()> {
    let format = format_of(db)?;
    if format == 0 {
        db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    } else if let Some(folder) =
        folder.filter(|folder| format < FORMAT && ownership::has_living_user(folder))
    {
        let process = reader_of(&folder.join(FILE_NAME))
            .map_or("that process".into(), |id| format!("process {id}"));
        return Err(refused(format!(
            "an older turnwire is using it, so it cannot be upgraded from format {format} to {FORMAT}; \
             stop {process}, then try again"
        )));
    }
    // Not only for a new store: a backup made by `VACUUM INTO` has lost this setting.
    db.execute_batch("PRAGMA journal_mode = WAL")?;
    if format == FORMAT {
        return Ok(());
    }
    let transaction =
        rusqlite::Transaction::new_unchecked(db, rusqlite::TransactionBehavior::Immediate)?;
    MIGRATIONS[format..].iter().try_for_each(|step| transaction.execute_batch(step))?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", FORMAT as i32)?;
    transaction.commit()?;
    if format > 0 {
        tracing::info!(from = format, to = FORMAT, "store upgraded");
    }
    Ok(())
}

fn format_of(db: &Connection) -> Result<usize> {
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match (pragma("application_id")?, pragma("user_version")?) {
        (APPLICATION_ID, format) if (1..=FORMAT as i32).contains(&format) => Ok(format as usize),
        (APPLICATION_ID, format) => Err(refused(format!(
            "it has format {format}, and this turnwire reads formats up to {FORMAT}; upgrade turnwire"
        ))),
        (0, 0) if !db.has_row("SELECT 1 FROM sqlite_schema", [])? => Ok(0),
        _ => Err(refused(format!("{FILE_NAME} is another program's database"))),
    }
}

/// The id of another process that has this database open. SQLite holds a lock on it for that long.
///
/// Closing the file drops this process's own locks on it, so call this only when giving up.
#[cfg(unix)]
fn reader_of(database: &Path) -> Option<i32> {
    use rustix::process::{Flock, FlockType, fcntl_getlk};

    let file = std::fs::File::open(database).ok()?;
    Some(fcntl_getlk(file, &Flock::from(FlockType::WriteLock)).ok()??.pid?.as_raw_pid())
}

#[cfg(not(unix))]
fn reader_of(_: &Path) -> Option<i32> {
    None
}

fn refused(why: String) -> Error {
    Error::new(ErrorKind::Store, why)
}
