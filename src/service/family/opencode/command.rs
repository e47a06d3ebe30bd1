//! Runs one of OpenCode's own commands.

use std::{
    fs::{self, File},
    io,
    process::Stdio,
};

use crate::{process::Launch, service::family::files::LaunchFiles, wire::opencode::NO_PROJECT};

/// What it prints, or why it failed.
pub async fn printed(launch: &Launch, arguments: &[&str], tag: &str) -> Result<String, String> {
    // OpenCode exits before a pipe has taken all of a long output, so it writes to a file.
    let mut files = LaunchFiles::new(&launch.environment, tag);
    let file = files.write("printed.json", "").map_err(|error| error.to_string())?;
    print_to(&file, launch, arguments).await.map_err(|error| error.to_string())
}

async fn print_to(file: &str, launch: &Launch, arguments: &[&str]) -> io::Result<String> {
    // Outside any project, since it would run a project's plugins.
    let mut command = Launch { arguments: Vec::new(), folder: None, ..launch.clone() }.command();
    command.args(arguments).env_remove("PWD").env(NO_PROJECT, "1");
    command.stdin(Stdio::null()).stdout(File::create(file)?).stderr(Stdio::null());
    let status = command.status().await?;
    if !status.success() {
        return Err(io::Error::other(format!("it ended with {status}")));
    }
    fs::read_to_string(file)
}
