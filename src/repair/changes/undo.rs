//! Puts back the files that a repair's agent changed.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use super::journal::{Change, Journal, Version};
use crate::{Error, ErrorKind, Result, repair::named};

/// Restores every file or none, and gives their names. With `force`, later edits are overwritten.
pub fn undo(journal: &Journal, force: bool) -> Result<Vec<String>> {
    let _lock = journal.repository.lock()?;
    let failed = |error| Error::new(ErrorKind::Store, format!("cannot undo the repair: {error}"));
    let refused =
        |why: String| Err(Error::new(ErrorKind::Conflict, format!("nothing was restored: {why}")));
    if journal.is_unsettled() && !force {
        return refused("the repair died while its agent was at work, so its changes cannot be told from later ones; force the undo (--force) to go back to the moment when the agent began".into());
    }
    let mut changes = journal.settle().map_err(failed)?;
    changes.retain(|change| !journal.holds(change.path.as_ref(), &change.before));
    let names = |chosen: &dyn Fn(&Change) -> bool| {
        Vec::from_iter(changes.iter().filter(|change| chosen(change)).map(Change::name))
    };

    let blocked = names(&|change| is_blocked(journal, change, &changes));
    let edited = names(&|change| {
        let mut known = change.rebuilt.iter().chain([&change.after]);
        !known.any(|version| journal.holds(change.path.as_ref(), version))
    });
    let uncopied = names(&|change| matches!(change.before, Version::Uncopied { .. }));
    if !blocked.is_empty() {
        return refused(format!("something else is now in the way of {}", named(&blocked)));
    } else if !edited.is_empty() && !force {
        return refused(format!(
            "{} changed after the repair; force the undo (--force) to overwrite that",
            named(&edited)
        ));
    } else if !uncopied.is_empty() && !force {
        return refused(format!(
            "{} could not be copied beforehand; force the undo (--force) to restore the rest",
            named(&uncopied)
        ));
    }

    changes.retain(|change| !matches!(change.before, Version::Uncopied { .. }));
    // New files go first, since one may be where a folder was.
    changes.sort_by_key(|change| change.before != Version::Absent);
    for change in &changes {
        restore(journal, change)
            .map_err(|error| failed(io::Error::other(format!("{}: {error}", change.name()))))?;
    }
    let mut names: Vec<_> = changes.iter().map(Change::name).collect();
    names.sort();
    Ok(names)
}

/// Whether a file that the agent did not make is where one of its folders was, or in a folder that
/// has taken its place.
fn is_blocked(journal: &Journal, change: &Change, all: &[Change]) -> bool {
    let (path, root) = (Path::new(&change.path), &journal.repository.root);
    let is_agents = |path: &Path| all.iter().any(|other| other.path == path.as_os_str());
    let is_folder =
        |path: &Path| root.join(path).symlink_metadata().ok().map(|about| about.is_dir());
    let mut inside = Vec::from_iter((is_folder(path) == Some(true)).then(|| path.to_owned()));
    while let Some(inner) = inside.pop() {
        match fs::read_dir(root.join(&inner)).ok().filter(|_| is_folder(&inner) == Some(true)) {
            Some(entries) => {
                inside.extend(entries.flatten().map(|entry| inner.join(entry.file_name())))
            }
            None if is_agents(&inner) => {}
            None => return true,
        }
    }
    path.ancestors().skip(1).any(|folder| is_folder(folder) == Some(false) && !is_agents(folder))
}

fn restore(journal: &Journal, change: &Change) -> io::Result<()> {
    let root = &journal.repository.root;
    let path = root.join(&change.path);
    let parent = path.parent().unwrap_or(root);
    if change.before != Version::Absent {
        make_room(&path, change)?;
    }
    match &change.before {
        Version::File { mode, copy } => {
            let mut file = tempfile::NamedTempFile::new_in(parent)?;
            io::copy(&mut File::open(journal.folder.join(copy))?, &mut file)?;
            set_mode(file.path(), *mode)?;
            Ok(file.persist(&path).map(drop)?)
        }
        Version::Link(target) => {
            let _ = fs::remove_file(&path);
            #[cfg(unix)]
            return std::os::unix::fs::symlink(target, &path);
            #[cfg(windows)]
            std::os::windows::fs::symlink_file(target, &path)
        }
        Version::Absent => {
            fs::remove_file(&path)?;
            // File times come from a coarser clock than ours.
            let began = change.since - std::time::Duration::from_millis(10);
            let is_older = |folder: &Path| {
                folder.metadata().and_then(|about| about.created()).is_ok_and(|made| made < began)
            };
            let _ = parent
                .ancestors()
                .take_while(|folder| folder != root && !is_older(folder))
                .try_for_each(fs::remove_dir);
            Ok(())
        }
        Version::Uncopied { .. } => Ok(()),
    }
}

/// Brings back the file's folders as they were, and removes empty ones that are in its place.
fn make_room(path: &Path, change: &Change) -> io::Result<()> {
    for (folder, mode) in
        Vec::from_iter(path.ancestors().skip(1).zip(&change.folder_modes)).into_iter().rev()
    {
        if !folder.exists() {
            fs::create_dir(folder)?;
            mode.map(|mode| set_mode(folder, mode)).transpose()?;
        }
    }
    match path.symlink_metadata() {
        Ok(about) if about.is_dir() => remove_empty(path),
        _ => Ok(()),
    }
}

fn remove_empty(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_empty(&entry.path())?;
        }
    }
    fs::remove_dir(folder)
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    let mut permissions = path.metadata()?.permissions();
    #[cfg(unix)]
    std::os::unix::fs::PermissionsExt::set_mode(&mut permissions, mode);
    #[cfg(not(unix))]
    permissions.set_readonly(mode != 0);
    fs::set_permissions(path, permissions)
}
