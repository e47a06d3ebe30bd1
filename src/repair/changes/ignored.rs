//! What an agent did to paths that git ignores, of which no copy is kept. Everything here blocks.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{git, journal::Change};
use crate::{payload::Finding, repair::named};

pub const DEPENDENCIES_CHANGED: &str = "dependencies_changed";
const DEPENDENCY_FOLDERS: [&str; 4] = ["node_modules", ".venv", "venv", "vendor"];
/// Deep enough for `.venv/lib/python3/site-packages/NAME/FILE`.
const DEPTH: usize = 5;

/// The ignored paths at the moment when an agent begins.
pub struct Ignored {
    repository: git::Repository,
    paths: BTreeSet<PathBuf>,
    since: SystemTime,
}

impl Ignored {
    pub fn now(repository: &git::Repository) -> Self {
        let paths = repository.listing().unwrap_or_default().ignored;
        Self { repository: repository.clone(), paths, since: SystemTime::now() }
    }

    pub fn findings(&self, changes: &[Change]) -> Vec<Finding> {
        let (root, later) = (&self.repository.root, Self::now(&self.repository).paths);
        let is_unrecorded =
            |path: &&PathBuf| !changes.iter().any(|change| change.path == path.as_os_str());
        let removed = self.paths.iter().filter(|path| root.join(path).symlink_metadata().is_err());
        let hidden = later
            .difference(&self.paths)
            .filter(|_| changes.iter().any(Change::is_of_ignore_rules));
        let installed = later.iter().filter(|path| {
            DEPENDENCY_FOLDERS.iter().any(|name| path.ends_with(name))
                && (!self.paths.contains(*path) || self.has_news(&root.join(path), DEPTH))
        });
        [
            ("ignored_removed", "deleted", Vec::from_iter(removed.filter(is_unrecorded).cloned())),
            ("newly_ignored", "made git ignore", hidden.filter(is_unrecorded).cloned().collect()),
            (DEPENDENCIES_CHANGED, "changed", installed.cloned().collect()),
        ]
        .into_iter()
        .filter(|(.., paths)| !paths.is_empty())
        .map(|(code, deed, paths)| {
            let paths = named(&git::names(&paths));
            Finding::note(
                code,
                format!("the agent {deed} {paths}, which the diff and undo do not cover"),
            )
        })
        .collect()
    }

    fn has_news(&self, folder: &Path, depth: usize) -> bool {
        // Merely running a build writes to these.
        let is_cache = |entry: &fs::DirEntry| {
            [".cache", ".vite", "__pycache__"].iter().any(|name| entry.file_name() == *name)
        };
        let mut entries =
            fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| !is_cache(entry));
        entries.any(|entry| match entry.metadata() {
            Ok(about) if about.is_dir() => {
                about.created().is_ok_and(|made| made > self.since)
                    || depth > 1 && self.has_news(&entry.path(), depth - 1)
            }
            about => about.and_then(|about| about.modified()).is_ok_and(|time| time > self.since),
        })
    }
}
