//! Commits the work in a worktree, and merges its branch into the project.
//!
//! `git add` and `git status` would run git inside any repository that the agent has made in its checkout,
//! with that repository's own settings. So only commands that stay outside are used there.

use std::collections::BTreeSet;

use super::{
    committer::Committer,
    disk::{Kind, Stat},
    git::{Repository, fields, path_list},
    objects::ObjectId,
    path::{TreePath, named, names},
    worktree::Worktree,
};
use crate::{Error, ErrorKind, Landing, Result};

impl Worktree {
    pub fn commit(&self, message: &str) -> Result<Landing> {
        self.commit_with(&self.git, message)
    }

    pub(super) fn commit_with(&self, git: &Committer, message: &str) -> Result<Landing> {
        let (checkout, branch) = self.checked_out()?;
        if let paths @ [_, ..] = &names(&checkout.still_marked(checkout.conflicts()?))[..] {
            return Err(refusal(format!(
                "conflict markers remain in {}; resolve them",
                named(paths)
            )));
        }
        let unstaged = unstaged(git, &checkout)?;
        let nested = Vec::from_iter(unstaged.iter().filter(|path| path.bytes().ends_with(b"/")));
        if !nested.is_empty() {
            return Err(refusal(format!(
                "a commit would not hold the files of the repositories inside this one ({}); ignore them, or delete their .git",
                named(&names(nested))
            )));
        }
        if let paths @ [_, ..] = &names(&self.submodules_with_edits(git)?)[..] {
            return Err(refusal(format!(
                "a commit would not hold the work inside the submodule {}; commit it there, or delete it",
                named(paths)
            )));
        }
        git.refuse_required_filters(&checkout, &unstaged)?;
        let input = path_list(&unstaged);
        git.run(
            &checkout,
            &["update-index", "--add", "--remove", "--replace", "-z", "--stdin"],
            &input,
        )?;
        let files = names(&staged(&checkout)?);
        if files.is_empty() && checkout.commit("MERGE_HEAD").is_none() {
            return Ok(Landing { branch, commit: None, files });
        }
        git.run(&checkout, &["commit", "--quiet", "--file=-"], message.as_bytes())?;
        Ok(Landing { branch, commit: checkout.commit("HEAD").map(String::from), files })
    }

    /// The merge is worked out apart from any checkout, and the project then only moves forward to it.
    pub fn merge(&self) -> Result<Landing> {
        let (project, (checkout, source)) = (&self.project, self.checked_out()?);
        let left = [
            unstaged(&self.git, &checkout)?,
            staged(&checkout)?,
            self.submodules_with_edits(&self.git)?,
        ]
        .concat();
        if !left.is_empty() {
            let left = named(&names(BTreeSet::from_iter(&left)));
            return Err(refusal(format!(
                "the session has not committed {left}; run `turnwire commit` first"
            )));
        }
        // Released in the reverse order, so that the next merge finds the project free.
        let _one_at_a_time = self.lock_worktrees()?;
        let _no_repair = project.lock()?;
        let (base, branch) = (&self.info.base, project.branch().unwrap_or("HEAD".into()));
        if *base != branch && project.commit(&format!("refs/heads/{base}")).is_some() {
            return Err(refusal(format!(
                "the session began from {base}, and {} is on {branch}; switch it to {base}, or merge {source} with git",
                project.root.display()
            )));
        }
        let (ours, theirs) = (head(project)?, head(&checkout)?);
        if self.contains(ours, theirs) {
            return Ok(Landing { branch, commit: None, files: Vec::new() });
        }
        let dirty = [listed(&self.git, project, &["--modified"])?, staged(project)?].concat();
        if !dirty.is_empty() {
            return Err(refusal(format!(
                "{} has uncommitted changes to {}; commit or stash them",
                project.root.display(),
                named(&names(BTreeSet::from_iter(&dirty)))
            )));
        }
        let result = if self.contains(theirs, ours) {
            theirs
        } else {
            self.merge_commit(ours, theirs, &source, &branch)?
        };
        let (ours, result) = (ours.to_string(), result.to_string());
        let changed = |which| {
            Result::<_>::Ok(paths(&project.read(&[
                "diff-tree",
                "-r",
                "-z",
                "--name-only",
                which,
                &ours,
                &result,
            ])?))
        };
        let (files, mut in_the_way): (_, Vec<_>) =
            (changed("--no-renames")?, changed("--diff-filter=A")?);
        in_the_way.retain(|path| {
            Stat::at(&project.root.join(path.to_path()))
                .is_some_and(|stat| stat.kind != Kind::Folder)
        });
        if !in_the_way.is_empty() {
            return Err(refusal(format!(
                "the merge would overwrite {}, which git does not track in {}; move that away",
                named(&names(&in_the_way)),
                project.root.display()
            )));
        }
        self.git.refuse_required_filters(&checkout, &files)?;
        let forward =
            ["merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", &result];
        self.git.run(project, &forward, &[])?;
        Ok(Landing { branch, commit: Some(result), files: names(&files) })
    }

    fn merge_commit(
        &self,
        ours: ObjectId,
        theirs: ObjectId,
        source: &str,
        target: &str,
    ) -> Result<ObjectId> {
        let (ours, theirs) = (ours.to_string(), theirs.to_string());
        let arguments =
            ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", &ours, &theirs];
        let (output, complaint) = self.git.attempt(&self.project, &arguments, &[])?;
        let tree = match (paths(&output).as_slice(), complaint) {
            ([tree], None) => tree.name().into_owned(),
            ([_, conflicts @ ..], _) => {
                return Err(refusal(format!(
                    "{source} conflicts with {target} in {}; run `git merge {target}` in {}, resolve that, and commit",
                    named(&names(conflicts)),
                    self.info.path.display()
                )));
            }
            ([], complaint) => {
                return Err(refusal(format!(
                    "{}; merging needs git 2.38",
                    complaint.unwrap_or_default()
                )));
            }
        };
        let mut arguments = vec!["commit-tree", &tree, "-p", &ours, "-p", &theirs];
        // Unlike `git merge`, this does not read the setting.
        let signs = self.project.text(&["config", "--type=bool", "commit.gpgSign"]);
        arguments.extend(signs.is_ok_and(|value| value == "true").then_some("--gpg-sign"));
        let commit = self.git.run(
            &self.project,
            &arguments,
            format!("Merge branch '{source}'\n").as_bytes(),
        )?;
        ObjectId::parse(commit.trim_ascii()).ok_or_else(|| refusal("git named no commit".into()))
    }

    /// The checkout and the branch that it is on, which an agent with no sandbox may have changed.
    pub(super) fn checked_out(&self) -> Result<(Repository, String)> {
        let (checkout, path) = (self.checkout(), self.info.path.display());
        let shared = self.project.common_folder()?;
        if !checkout.root.join(".git").is_file() || checkout.common_folder().ok() != Some(shared) {
            return Err(refusal(format!(
                "{path} is no longer a worktree of {}; if either has moved, run `git worktree repair {path}` in the project",
                self.project.root.display()
            )));
        }
        let branch = checkout.branch().ok_or_else(|| {
            refusal(format!(
                "{path} is on no branch; run `git switch -C {}` there",
                self.info.branch
            ))
        })?;
        Ok((checkout, branch))
    }
}

/// Changed, deleted and new files. A repository inside it ends with a slash.
pub fn unstaged(git: &Committer, at: &Repository) -> Result<Vec<TreePath>> {
    listed(git, at, &["--modified", "--others", "--exclude-standard"])
}

fn listed(git: &Committer, at: &Repository, which: &[&str]) -> Result<Vec<TreePath>> {
    Ok(paths(&git.run(at, &[&["ls-files", "-z", "--deduplicate"], which].concat(), &[])?))
}

pub fn staged(at: &Repository) -> Result<Vec<TreePath>> {
    let arguments =
        ["diff-index", "--cached", "-z", "--name-only", "--ignore-submodules=dirty", "HEAD", "--"];
    Ok(paths(&at.read(&arguments)?))
}

fn head(at: &Repository) -> Result<ObjectId> {
    at.commit("HEAD").ok_or_else(|| refusal(format!("{} has no commit", at.root.display())))
}

fn paths(output: &[u8]) -> Vec<TreePath> {
    fields(output).map(TreePath::new).collect()
}

fn refusal(why: String) -> Error {
    Error::new(ErrorKind::Conflict, why)
}
