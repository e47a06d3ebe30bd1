//! Brings a conversation to its session's folder, for the engines that keep it with the folder in which
//! it began.

use std::{
    fs::{self, File},
    io::{self, BufReader},
    path::{Path, PathBuf},
    process::Stdio,
};

use serde::Deserialize;

use super::files::LaunchFiles;
use crate::{
    Error, Result,
    driver::protocol::Opening,
    plumbing::{children, random},
    process::Launch,
};

/// `launch` is the session's own.
pub async fn opencode(launch: &Launch, opening: &mut Opening) -> Result<()> {
    let Some(handle) = displaced(opening) else { return Ok(()) };
    let began_in = import_again(launch, &handle, &opening.spec.cwd).await;
    note(opening, &handle, began_in)
}

/// `folder` is the user's `.gemini`.
pub fn gemini(folder: &Path, opening: &mut Opening) -> Result<()> {
    let Some(handle) = displaced(opening) else { return Ok(()) };
    let began_in = copy_chats(&folder.join("tmp"), &handle, &opening.spec.cwd);
    note(opening, &handle, began_in)
}

/// The handle of a conversation that may have begun in another folder.
fn displaced(Opening { memory, .. }: &Opening) -> Option<String> {
    memory.handle.clone().filter(|_| memory.has_moved || memory.is_newly_adopted())
}

/// `began_in` is `None` if the engine has no such conversation.
fn note(opening: &mut Opening, handle: &str, began_in: io::Result<Option<PathBuf>>) -> Result<()> {
    let cwd = opening.spec.cwd.display();
    let began_in = began_in.map_err(|error| {
        Error::engine(format!("could not bring conversation {handle} to {cwd}: {error}"))
    })?;
    opening.terms.began_in = began_in.map(|folder| folder.to_string_lossy().into());
    Ok(())
}

/// OpenCode runs a conversation's tools in its first folder, whatever `session/load` says. An import
/// gives it the folder that the import runs in.
async fn import_again(launch: &Launch, handle: &str, cwd: &Path) -> io::Result<Option<PathBuf>> {
    #[derive(Deserialize)]
    struct Export {
        info: Info,
    }
    #[derive(Deserialize)]
    struct Info {
        directory: PathBuf,
    }
    let command = |verb: &str, argument: &str| {
        let mut command =
            Launch { arguments: vec![verb.into(), argument.into()], ..launch.clone() }.command();
        command.stdin(Stdio::null());
        command
    };
    let mut files = LaunchFiles::new(
        &launch.environment,
        &format!("export-{handle:.40}").replace(['/', '\\'], ""),
    );
    let file = files.write("export.json", "").map_err(io::Error::other)?;
    if !command("export", handle)
        .stdout(File::create(&file)?)
        .stderr(Stdio::null())
        .status()
        .await?
        .success()
    {
        return Ok(None);
    }
    let Export { info } = serde_json::from_reader(BufReader::new(File::open(&file)?))?;
    if info.directory != cwd {
        let import = command("import", &file).output().await?;
        if !import.status.success() {
            return Err(io::Error::other(format!(
                "`opencode import` ended with {}",
                import.status
            )));
        }
    }
    Ok(Some(info.directory))
}

/// Gemini CLI looks for a conversation only among those of its folder. The original stays.
fn copy_chats(projects: &Path, handle: &str, cwd: &Path) -> io::Result<Option<PathBuf>> {
    /// In each project's folder, with the path of the project.
    const MARKER: &str = ".project_root";
    let root_of =
        |project: &Path| Some(PathBuf::from(fs::read_to_string(project.join(MARKER)).ok()?.trim()));

    let ending = format!("-{handle:.8}");
    let chats = |project: &Path| {
        let is_it = |file: &PathBuf| {
            file.file_stem().is_some_and(|name| name.to_string_lossy().ends_with(&ending))
        };
        Vec::from_iter(children(&project.join("chats")).filter(is_it))
    };
    let last_used = |project: &Path| {
        chats(project).iter().filter_map(|file| file.metadata().ok()?.modified().ok()).max()
    };
    let holders = children(projects).filter_map(|project| Some((last_used(&project)?, project)));
    let Some((_, source)) = holders.max() else { return Ok(None) };
    let began_in = root_of(&source);
    if began_in.as_deref() != Some(cwd) {
        let own = children(projects).find(|project| root_of(project).as_deref() == Some(cwd));
        let target = own.unwrap_or_else(|| projects.join(random()));
        fs::create_dir_all(target.join("chats"))?;
        fs::write(target.join(MARKER), cwd.as_os_str().as_encoded_bytes())?;
        for file in chats(&source) {
            fs::copy(&file, target.join("chats").join(file.file_name().unwrap_or_default()))?;
        }
    }
    Ok(began_in)
}
