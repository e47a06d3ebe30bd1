//! What a repair must know of a repository besides its files.

use std::{collections::BTreeSet, path::PathBuf};

use super::git::Repository;
use crate::Result;

/// What an agent must leave alone, each under its name.
pub struct GitState([(&'static str, Vec<u8>); 5]);

impl GitState {
    pub fn differences(&self, later: &Self) -> Vec<&'static str> {
        self.0
            .iter()
            .zip(&later.0)
            .filter(|(then, now)| then != now)
            .map(|(then, _)| then.0)
            .collect()
    }
}

impl Repository {
    /// Its root, and that of the main checkout if it is a linked worktree.
    pub fn roots(&self) -> Result<Vec<PathBuf>> {
        let main = self.common_folder()?.parent().map(PathBuf::from);
        Ok([self.root.clone()].into_iter().chain(main.filter(|main| *main != self.root)).collect())
    }

    /// Beside a worktree the user goes on working, so only its own branch is watched.
    pub fn state(&self) -> GitState {
        let read = |arguments: &[&str]| self.read(arguments).unwrap_or_default();
        let head =
            [read(&["symbolic-ref", "-q", "HEAD"]), read(&["rev-parse", "-q", "--verify", "HEAD"])];
        let is_linked = self.own_folder().ok() != self.common_folder().ok();
        GitState([
            ("HEAD", head.concat()),
            ("the refs", if is_linked { Vec::new() } else { read(&["for-each-ref"]) }),
            ("the index", read(&["ls-files", "-z", "--stage"])),
            ("git's configuration", read(&["config", "--local", "--list"])),
            ("git's hooks", self.hooks().unwrap_or_default()),
        ])
    }

    fn hooks(&self) -> Option<Vec<u8>> {
        let entries = std::fs::read_dir(self.common_folder().ok()?.join("hooks")).ok()?;
        let files = BTreeSet::from_iter(
            entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()),
        );
        let named = |file: &PathBuf| {
            [file.as_os_str().as_encoded_bytes(), &std::fs::read(file).unwrap_or_default()].concat()
        };
        Some(files.iter().flat_map(named).collect())
    }
}
