//! Finds work inside a worktree's submodules, which a commit of the worktree does not hold.

use std::{fs, path::Path};

use super::{
    committer::Committer,
    git::{self, Repository},
    landing::{staged, unstaged},
    objects::ObjectId,
    path::TreePath,
    worktree::Worktree,
};
use crate::Result;

impl Worktree {
    /// Those with files that are neither committed there nor the same as the project's.
    pub(super) fn submodules_with_edits(&self, git: &Committer) -> Result<Vec<TreePath>> {
        let has_edits = |path: &TreePath| {
            let inner = self.submodule(path);
            let is_clean =
                || Result::<_>::Ok(unstaged(git, &inner)?.is_empty() && staged(&inner)?.is_empty());
            let is_committed = inner.root.join(".git").exists() && is_clean().unwrap_or(false);
            !is_committed && !is_copy_of(&inner.root, &self.project.root.join(path.to_path()))
        };
        Ok(self.submodules()?.into_iter().filter(has_edits).collect())
    }

    /// Those at a commit that neither the worktree's start nor any remote has. Such a commit is kept with
    /// the worktree, and goes with it.
    pub(super) fn submodules_with_commits(&self) -> Result<Vec<TreePath>> {
        let has_commits = |path: &TreePath| {
            let inner = self.submodule(path);
            let at_start =
                self.project.text(&["rev-parse", &format!("{}:{}", self.start, path.name())]);
            inner.root.join(".git").exists()
                && inner.commit("HEAD") != at_start.ok().and_then(ObjectId::parse)
                && !inner
                    .text(&["rev-list", "-1", "HEAD", "--not", "--remotes"])
                    .is_ok_and(|own| own.is_empty())
        };
        Ok(self.submodules()?.into_iter().filter(has_commits).collect())
    }

    fn submodules(&self) -> Result<Vec<TreePath>> {
        let index = self.checkout().read(&["ls-files", "-z", "--stage"])?;
        let links =
            git::fields(&index).filter(|line| line.starts_with(b"160000")).filter_map(git::entry);
        let is_there = |path: &TreePath| super::disk::is_real_folder(&self.submodule(path).root);
        Ok(links.map(|(_, path)| TreePath::new(path)).filter(is_there).collect())
    }

    fn submodule(&self, path: &TreePath) -> Repository {
        self.project.beside(self.info.path.join(path.to_path()))
    }
}

/// Whether `original` has all that `copy` has.
fn is_copy_of(copy: &Path, original: &Path) -> bool {
    let is_same = |entry: fs::DirEntry| {
        let (own, other) = (entry.path(), original.join(entry.file_name()));
        match entry.file_type() {
            _ if entry.file_name() == ".git" => true,
            Ok(kind) if kind.is_dir() => is_copy_of(&own, &other),
            Ok(kind) if kind.is_file() => {
                other.is_file() && fs::read(own).ok() == fs::read(other).ok()
            }
            _ => fs::read_link(own).ok() == fs::read_link(other).ok(),
        }
    };
    fs::read_dir(copy).is_ok_and(|entries| entries.flatten().all(is_same))
}
