//! What an agent did to paths that git ignores, of which no copy is kept. Everything here blocks.

use std::{collections::BTreeSet, fs, path::Path, time::SystemTime};

use crate::{
    payload::Finding,
    workspace::{Checkpoint, Comparison, TreePath, named, names},
};

pub const DEPENDENCIES_CHANGED: &str = "dependencies_changed";
const DEPENDENCY_FOLDERS: [&str; 4] = ["node_modules", ".venv", "venv", "vendor"];
/// Deep enough for `.venv/lib/python3/site-packages/NAME/FILE`.
const DEPTH: usize = 5;

/// The agent began at `since`.
pub fn findings(
    root: &Path,
    since: SystemTime,
    before: &Checkpoint,
    after: &Checkpoint,
    found: &Comparison,
) -> Vec<Finding> {
    let earlier = BTreeSet::from_iter(before.ignored());
    let changed = BTreeSet::from_iter(found.changes.files().map(|change| &change.path));
    let has_new_rules = changed.iter().any(|path| path.file_name() == b".gitignore");
    let is_hidden =
        |path: &&TreePath| has_new_rules && !earlier.contains(path) && !changed.contains(path);
    let is_installed = |path: &&TreePath| {
        DEPENDENCY_FOLDERS.iter().any(|name| path.file_name() == name.as_bytes())
            && (!earlier.contains(path) || has_changed(&root.join(path.to_path()), since, DEPTH))
    };
    [
        ("ignored_removed", "deleted", names(&found.lost)),
        ("newly_ignored", "made git ignore", names(after.ignored().filter(is_hidden))),
        (DEPENDENCIES_CHANGED, "changed", names(after.ignored().filter(is_installed))),
    ]
    .into_iter()
    .filter(|(.., paths)| !paths.is_empty())
    .map(|(code, deed, paths)| {
        Finding::note(
            code,
            format!("the agent {deed} {}, which the diff and undo do not cover", named(&paths)),
        )
    })
    .collect()
}

fn has_changed(folder: &Path, since: SystemTime, depth: usize) -> bool {
    // Merely running a build writes to these.
    let is_cache = |entry: &fs::DirEntry| {
        [".cache", ".vite", "__pycache__"].iter().any(|name| entry.file_name() == *name)
    };
    let mut entries =
        fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| !is_cache(entry));
    entries.any(|entry| match entry.metadata() {
        Ok(about) if about.is_dir() => {
            about.created().is_ok_and(|made| made > since)
                || depth > 1 && has_changed(&entry.path(), since, depth - 1)
        }
        about => about.and_then(|about| about.modified()).is_ok_and(|time| time > since),
    })
}
