//! Asks OpenCode for the settings that it takes from a server or from macOS's device management.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Stdio,
};

use rusqlite::{Connection, OpenFlags};

use crate::{
    Error, Result,
    process::{Launch, locate},
    service::family::files::{self, LaunchFiles},
    vocabulary::Environment,
    wire::opencode::{NO_PROJECT, Setting},
};

/// All of the user's settings as OpenCode has merged them. Asking takes a second or two, so they are
/// `null` for a user who has only files and variables.
pub async fn settings(launch: &Launch, tag: &str) -> Result<Setting> {
    if !has_server(&launch.environment) {
        return Ok(Setting::default());
    }
    // OpenCode exits before a pipe has taken all of a long output, so it writes to a file.
    let mut files = LaunchFiles::new(&launch.environment, tag);
    let printed = print_settings(launch, &files.write("settings.json", "")?).await;
    let settings =
        printed.map_err(|error| error.to_string()).and_then(|text| Setting::parse(&text));
    settings.map(Setting::of_printed).map_err(|why| {
        Error::engine(format!(
            "opencode did not show your organisation's rules, so they could not be kept: {why}; run `opencode debug config` to see why"
        ))
    })
}

async fn print_settings(launch: &Launch, file: &str) -> io::Result<String> {
    let arguments = vec!["debug".into(), "config".into()];
    // Outside any project, since it would run a project's plugins.
    let mut command = Launch { arguments, folder: None, ..launch.clone() }.command();
    command.env_remove("PWD").env(NO_PROJECT, "1");
    command.stdin(Stdio::null()).stdout(File::create(file)?).stderr(Stdio::null());
    let status = command.status().await?;
    if !status.success() {
        return Err(io::Error::other(format!("it ended with {status}")));
    }
    fs::read_to_string(file)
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
