//! Makes and removes a session's own checkout and branch.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use super::{
    committer::Committer,
    git::Repository,
    objects::ObjectId,
    path::{named, names},
};
use crate::{
    Error, ErrorKind, Forgotten, Result, WorktreeInfo,
    plumbing::{create_private_folder, private_file},
};

/// Every method blocks.
pub struct Worktree {
    pub project: Repository,
    pub info: WorktreeInfo,
    /// The commit at which its branch began.
    pub start: ObjectId,
    pub git: Committer,
}

impl Worktree {
    pub fn checkout(&self) -> Repository {
        self.project.beside(self.info.path.clone())
    }

    /// If it fails, it leaves no checkout and no branch. `claim` is called once the branch is known to be new.
    pub fn create(&self, claim: impl FnOnce() -> Result<()>) -> Result<()> {
        let WorktreeInfo { path, branch, .. } = &self.info;
        let is_valid = self.project.read(&["check-ref-format", &self.reference()]).is_ok();
        if !is_valid || branch.starts_with('-') || branch == "HEAD" {
            return Err(Error::invalid(format!("git takes no branch named {branch:?}")));
        }
        let lock = self.lock_worktrees()?;
        if self.project.commit(&self.reference()).is_some() {
            let message = format!(
                "there is already a branch {branch}; choose another name, and give this one as the base to go on from it"
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        claim()?;
        let (path, start) = (path.to_string_lossy(), self.start.to_string());
        let add = ["worktree", "add", "--quiet", "--no-checkout", "-b", branch, &path, &start];
        let added = self.git.run(&self.project, &add, &[]);
        drop(lock);
        let fill = ["read-tree", "-u", "--reset", "--no-recurse-submodules", "HEAD"];
        let filled = added.and_then(|_| self.git.run(&self.checkout(), &fill, &[]));
        filled.map(drop).inspect_err(|_| drop(self.discard()))
    }

    /// The commit may not have the session's folder, or have a link in its place.
    pub fn make_folder(&self, folder: &Path) -> Result<()> {
        let inner = Vec::from_iter(folder.ancestors().take_while(|inner| *inner != self.info.path));
        for level in inner.into_iter().rev() {
            let _ = fs::create_dir(level);
            if !super::disk::is_real_folder(level) {
                return Err(Error::invalid(
                    "the worktree's commit has a file or a link where the session's folder is",
                ));
            }
        }
        Ok(())
    }

    /// Commits what is left, moves what git ignores to `aside`, and removes the checkout.
    pub fn retire(&self, aside: &Path) -> Result<Forgotten> {
        let mut forgotten = Forgotten::default();
        if self.info.path.exists() {
            let kept = self.keep_work().and_then(|()| self.set_ignored_aside(aside));
            forgotten = kept.map_err(|error| {
                let path = self.info.path.display();
                let message = format!(
                    "the work in {path} could not be kept: {error}. Move or delete that folder, then forget again"
                );
                Error::new(ErrorKind::Conflict, message)
            })?;
        }
        Ok(Forgotten { kept_branch: self.discard()?, ..forgotten })
    }

    fn keep_work(&self) -> Result<()> {
        let quiet = Committer { runs_programs: false, ..self.git.clone() };
        self.checked_out()?;
        // Git does not look at a file that is marked as unchanged, which it tags in lower case.
        let tagged = self.checkout().read(&["ls-files", "-z", "-v"])?;
        let marked =
            tagged.split_inclusive(|byte| *byte == 0).filter_map(|line| line.strip_prefix(b"h "));
        let unmark = ["update-index", "--no-assume-unchanged", "-z", "--stdin"];
        quiet.run(&self.checkout(), &unmark, &Vec::from_iter(marked).concat())?;
        self.commit_with(&quiet, "Keep the uncommitted work of a forgotten session")?;
        if let paths @ [_, ..] = &names(&self.submodules_with_commits()?)[..] {
            return Err(Error::invalid(format!(
                "the submodule {} has commits that were not pushed",
                named(paths)
            )));
        }
        Ok(())
    }

    /// Removes the checkout with all that is in it, and the branch unless it has work that is not merged.
    pub fn discard(&self) -> Result<Option<String>> {
        let WorktreeInfo { path, branch, base, .. } = &self.info;
        // A checkout that a kill left half deleted would look like work to keep.
        let doomed = path.with_extension("removing");
        let removed = remove_folder(&doomed).and_then(|()| match fs::rename(path, &doomed) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            renamed => renamed.and_then(|()| remove_folder(&doomed)),
        });
        removed.map_err(|error| {
            Error::new(ErrorKind::Store, format!("cannot delete {}: {error}", doomed.display()))
        })?;
        let _lock = self.lock_worktrees()?;
        let remove = ["worktree", "remove", "--force", "--force", &path.to_string_lossy()];
        // The user may have pruned it.
        let _ = self.git.run(&self.project, &remove, &[]);
        let Some(tip) = self.project.commit(&self.reference()) else { return Ok(None) };
        let holders = [Some(self.start), self.project.commit("HEAD"), self.project.commit(base)];
        let is_merged = holders.into_iter().flatten().any(|holder| self.contains(holder, tip));
        let is_gone =
            is_merged && self.git.run(&self.project, &["branch", "-D", branch], &[]).is_ok();
        Ok((!is_gone).then(|| branch.clone()))
    }

    pub(super) fn contains(&self, commit: ObjectId, earlier: ObjectId) -> bool {
        let (commit, earlier) = (commit.to_string(), earlier.to_string());
        self.project.read(&["merge-base", "--is-ancestor", &earlier, &commit]).is_ok()
    }

    /// Git fails if two of its commands change the list of worktrees, or one checkout, at once.
    pub(super) fn lock_worktrees(&self) -> Result<File> {
        let folder = self.info.path.parent().unwrap_or(Path::new("."));
        let file =
            create_private_folder(folder).and_then(|()| private_file().open(folder.join("lock")));
        file.and_then(|file| file.lock().map(|()| file)).map_err(|error| {
            Error::new(ErrorKind::Store, format!("cannot lock {}: {error}", folder.display()))
        })
    }

    fn reference(&self) -> String {
        format!("refs/heads/{}", self.info.branch)
    }
}

/// Some tools, such as Go, close their folders to writing.
fn remove_folder(folder: &Path) -> io::Result<()> {
    fn open_up(folder: &Path) -> io::Result<()> {
        super::disk::set_mode(folder, 0o700)?;
        let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
        fs::read_dir(folder)?
            .flatten()
            .filter(is_folder)
            .try_for_each(|entry| open_up(&entry.path()))
    }
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(_) => open_up(folder).and_then(|()| fs::remove_dir_all(folder)),
        Ok(()) => Ok(()),
    }
}
