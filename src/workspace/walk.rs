//! Lists what is in a repository's folders, and decides which of it a checkpoint covers.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    io::Read,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use super::{
    Coverage,
    checkpoint::Checkpoint,
    disk::{Identity, Kind, Stat, is_real_folder},
    git::{self, Repository},
    in_parallel,
    path::TreePath,
    tree::Tree,
};
use crate::{Error, Result};

/// Output that projects often forget to ignore.
const ARTEFACTS: [&str; 7] = [
    "node_modules",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".venv",
    ".gradle",
    "CMakeFiles",
];
/// An ignored file up to this size is covered too, if it is text: `.env` is worth restoring.
const LARGEST_IGNORED: u64 = 1 << 20;
/// What the smallest copy takes on disk.
const BLOCK: u64 = 4096;

pub struct Found {
    pub path: TreePath,
    pub stat: Stat,
    pub is_ignored: bool,
    pub is_covered: bool,
    pub has_moved: bool,
}

pub struct Walk<'a> {
    pub repository: &'a Repository,
    pub coverage: &'a Coverage,
    pub tree: &'a Tree,
    /// The checkpoint at the start of the turn, for the one at its end. What that covered stays covered,
    /// and what it did not stays uncovered wherever it has moved, whatever the ignore rules now say.
    pub earlier: Option<(&'a Checkpoint, &'a Tree)>,
    /// The checkpoint at the end of the turn before, for the one at the start of a turn.
    pub last: Option<&'a Checkpoint>,
}

impl Walk<'_> {
    pub fn run(&self, scopes: &[TreePath]) -> Result<Vec<Found>> {
        let index = LazyLock::new(|| self.repository.read(&["ls-files", "-z"]));
        std::thread::scope(|threads| {
            threads.spawn(|| LazyLock::force(&index));
            self.descend(scopes, || index.as_deref().map_err(Clone::clone))
        })
    }

    /// `index` waits for the names in git's index, which are read meanwhile.
    fn descend<'i>(
        &self,
        scopes: &[TreePath],
        index: impl Fn() -> Result<&'i [u8]>,
    ) -> Result<Vec<Found>> {
        let moved = self
            .last
            .iter()
            .flat_map(|last| &last.entries)
            .filter(|(path, entry)| entry.has_moved && !self.tree.0.contains_key(*path));
        let uncovered: HashMap<Identity, _> = (self.earlier.iter())
            .flat_map(|(checkpoint, _)| &checkpoint.entries)
            .chain(moved)
            .filter_map(|(path, entry)| Some((entry.version.identity()?, (path, entry))))
            .collect();
        let is_there = |scope: &&TreePath| is_real_folder(&self.on_disk(scope));
        let mut folders = Vec::from_iter(scopes.iter().filter(is_there).cloned());
        let mut all = Vec::with_capacity(self.tree.0.len() * 2);
        let (mut untracked, mut bytes) = (Vec::new(), 0);
        let mut unreadable = BTreeSet::new();
        while !folders.is_empty() || !untracked.is_empty() {
            self.coverage.check_cancelled()?;
            let first = all.len();
            // Git is asked about ignore rules only when no known folder is left to read.
            if folders.is_empty() {
                all.extend(self.classify(std::mem::take(&mut untracked), index()?)?);
                let new = all[first..].iter().filter(|found| found.is_covered);
                bytes += new.map(|found| found.stat.size.max(BLOCK)).sum::<u64>();
                self.check_size(bytes)?;
            }
            let listings = in_parallel(&folders, |folder| self.list(folder));
            for (folder, listing) in folders.drain(..).zip(listings) {
                unreadable.extend(listing.is_none().then_some(folder));
                for (mut found, is_known) in listing.into_iter().flatten() {
                    if found.stat.kind == Kind::Other {
                        let name = found.path.name();
                        return Err(Error::invalid(format!(
                            "{name} is not a file, so git would wait on it; delete it"
                        )));
                    }
                    if let Some((path, entry)) = uncovered.get(&found.stat.identity) {
                        (found.is_covered, found.is_ignored) = (false, entry.is_ignored);
                        found.has_moved = entry.has_moved || **path != found.path;
                    } else if !is_known {
                        untracked.push(found);
                        continue;
                    }
                    all.push(found);
                }
            }
            let is_to_read = |found: &&Found| found.is_covered && found.stat.kind == Kind::Folder;
            folders.extend(all[first..].iter().filter(is_to_read).map(|found| found.path.clone()));
        }
        all.iter_mut().for_each(|found| found.is_covered &= !unreadable.contains(&found.path));
        Ok(all)
    }

    /// Each comes with whether it is tracked, or was covered before.
    fn list(&self, folder: &TreePath) -> Option<Vec<(Found, bool)>> {
        let look = |entry: fs::DirEntry| {
            let (path, stat) = (folder.join(&entry.file_name()), Stat::of(&entry.metadata().ok()?));
            let is_ours = stat.kind == Kind::Folder && entry.path() == self.coverage.data_folder;
            if stat.kind == Kind::Other && path.file_name() != b".gitignore"
                || is_ours
                || path.bytes() == b".git"
            {
                return None;
            }
            let is_covered = stat.kind != Kind::File || stat.size <= self.coverage.file_bytes;
            let is_known = self.tree.0.contains_key(&path) || self.was_covered(&path);
            Some((Found { path, stat, is_ignored: false, is_covered, has_moved: false }, is_known))
        };
        Some(fs::read_dir(self.on_disk(folder)).ok()?.flatten().filter_map(look).collect())
    }

    fn was_covered(&self, path: &TreePath) -> bool {
        self.earlier.is_some_and(|(checkpoint, tree)| {
            let entry = checkpoint.entry(tree, path);
            !entry.is_ignored
                && entry.version != Default::default()
                && !entry.version.is_uncovered()
        })
    }

    fn classify(&self, mut all: Vec<Found>, index: &[u8]) -> Result<Vec<Found>> {
        let ignored = self.repository.ignored(all.iter().map(|found| &found.path))?;
        let staged = Vec::from_iter(git::fields(index));
        let is_staged = |path: &TreePath| {
            let inner = [path.bytes(), b"/"].concat();
            let next = staged.get(staged.partition_point(|other| **other < inner[..]));
            staged.binary_search(&path.bytes()).is_ok()
                || next.is_some_and(|next| next.starts_with(&inner))
        };
        for found in &mut all {
            let is_unwanted = ignored.contains(&found.path)
                || found.stat.kind == Kind::Folder && is_artefact(&self.on_disk(&found.path));
            if found.path.file_name() == b".git" || is_unwanted && !is_staged(&found.path) {
                found.is_ignored = true;
                found.is_covered &= found.stat.kind == Kind::Link || self.is_small_text(found);
            }
        }
        Ok(all)
    }

    fn is_small_text(&self, Found { path, stat, .. }: &Found) -> bool {
        let mut start = Vec::new();
        let read = |(_, content): (_, Box<dyn Read>)| content.take(4096).read_to_end(&mut start);
        stat.kind == Kind::File
            && stat.size <= LARGEST_IGNORED
            && stat.open(&self.on_disk(path)).and_then(read).is_ok()
            && !start.contains(&0)
    }

    fn check_size(&self, bytes: u64) -> Result<()> {
        let limit = self.coverage.untracked_bytes;
        if bytes <= limit {
            return Ok(());
        }
        let what =
            "the repository's untracked files are too large to copy, so commit or ignore some";
        Err(Error::past_limit(what, "checkpoint_bytes", limit as usize))
    }

    fn on_disk(&self, path: &TreePath) -> PathBuf {
        self.repository.root.join(path.to_path())
    }
}

/// Whether it is a folder that a tool fills, and can fill again.
pub fn is_artefact(folder: &Path) -> bool {
    ARTEFACTS.iter().any(|name| folder.ends_with(name)) || folder.join("CACHEDIR.TAG").exists()
}
