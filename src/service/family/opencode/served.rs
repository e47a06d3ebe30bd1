//! Asks OpenCode for the settings that it takes from a server or from macOS's device management.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};

use super::printed;
use crate::{
    Error, Result,
    process::{Launch, locate},
    service::family::files,
    vocabulary::Environment,
    wire::opencode::Setting,
};

/// All of the user's settings as OpenCode has merged them. Asking takes a second or two, so they are
/// `null` for a user who has only files and variables.
pub async fn settings(launch: &Launch, tag: &str) -> Result<Setting> {
    if !has_server(&launch.environment) {
        return Ok(Setting::default());
    }
    let printed = printed(launch, &["debug", "config"], tag).await;
    let settings = printed.and_then(|text| Setting::parse(&text));
    settings.map(Setting::of_printed).map_err(|why| {
        Error::engine(format!(
            "opencode did not show your organisation's rules, so they could not be kept: {why}; run `opencode debug config` to see why"
        ))
    })
}

fn has_server(environment: &Environment) -> bool {
    let variable = |name| locate::variable(environment, name);
    let home = locate::home(environment).unwrap_or_default();
    let data = variable("XDG_DATA_HOME").map_or(home.join(".local/share"), PathBuf::from);
    let data = data.join("opencode");
    let logins = variable("OPENCODE_AUTH_CONTENT").map(|text| text.to_string_lossy().into());
    let logins = logins.or_else(|| files::read(&data.join("auth.json")));
    let managed = glob::glob("/Library/Managed Preferences/**/ai.opencode.managed.plist");
    logins.is_some_and(|logins| logins.contains("\"wellknown\""))
        || has_organisation(&data.join(variable("OPENCODE_DB").unwrap_or("opencode.db".as_ref())))
        || cfg!(target_os = "macos") && managed.into_iter().flatten().next().is_some()
}

/// Errs on the side of yes, where the database exists and cannot be read.
fn has_organisation(database: &Path) -> bool {
    let query = "SELECT EXISTS (SELECT 1 FROM account_state WHERE active_org_id IS NOT NULL)";
    database.is_file()
        && Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)
            .and_then(|database| database.query_row(query, [], |row| row.get(0)))
            .unwrap_or(true)
}
