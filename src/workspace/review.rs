//! The changes that a review is of.

use std::{io::Read, path::Path};

use super::git::{Repository, fields, read_all};
use crate::{Error, Result, ReviewTarget};

/// Nothing that the repository's settings name is run, and a renamed file does not show its old content.
const DIFF: [&str; 6] = [
    "diff",
    "--no-ext-diff",
    "--no-textconv",
    "--no-color",
    "--no-renames",
    "--ignore-submodules=dirty",
];

pub struct Reviewed {
    repository: Repository,
    /// What `git diff` takes: the ids of both sides, or of one to compare with the files on disk.
    pub ends: Vec<String>,
    pub files: Vec<String>,
    pub untracked: Vec<String>,
}

impl Repository {
    pub fn ends_of(&self, target: &ReviewTarget) -> Result<Vec<String>> {
        let named = |name: &str| {
            let unknown = || {
                Error::invalid(format!("{} has no branch or commit {name:?}", self.root.display()))
            };
            self.commit(name).map(|id| id.to_string()).ok_or_else(unknown)
        };
        let or_nothing = |name: &str| {
            named(name).or_else(|_| self.text(&["hash-object", "-t", "tree", "--stdin"]))
        };
        Ok(match target {
            ReviewTarget::Uncommitted => vec![or_nothing("HEAD")?],
            ReviewTarget::Base(name) => {
                let unrelated = |_| {
                    Error::invalid(format!(
                        "{name:?} shares no commit with the checkout; in a shallow clone, fetch more"
                    ))
                };
                vec![self.text(&["merge-base", &named(name)?, "HEAD"]).map_err(unrelated)?]
            }
            ReviewTarget::Commit(name) => {
                let commit = named(name)?;
                vec![or_nothing(&format!("{commit}^"))?, commit]
            }
        })
    }

    /// Those inside `folder`.
    pub fn reviewed(&self, target: &ReviewTarget, folder: &Path) -> Result<Reviewed> {
        let (repository, ends) = (self.without_programs()?, self.ends_of(target)?);
        let scope = format!(":(literal){}", folder.display());
        let names = |arguments: &[&str]| {
            let listed = repository.read(&[arguments, &["--", &scope]].concat())?;
            Result::<_>::Ok(Vec::from_iter(
                fields(&listed).map(|name| String::from_utf8_lossy(name).into()),
            ))
        };
        let files = names(
            &[&DIFF[..], &["--name-only", "-z"], &Vec::from_iter(ends.iter().map(String::as_str))]
                .concat(),
        )?;
        let untracked = if ends.len() == 1 {
            names(&["ls-files", "-z", "--others", "--exclude-standard"])?
        } else {
            Vec::new()
        };
        Ok(Reviewed { repository, ends, files, untracked })
    }
}

impl Reviewed {
    /// `None` if it is longer than `room`.
    pub fn patch(&self, file: &str, room: usize) -> Result<Option<String>> {
        // A file may have become a folder, whose files have patches of their own.
        let (own, inner) = (format!(":(literal){file}"), format!(":(literal,exclude){file}/"));
        let arguments = Vec::from_iter(
            DIFF.into_iter()
                .chain(self.ends.iter().map(String::as_str))
                .chain(["--", &own, &inner]),
        );
        let patch = self.repository.exchange(&arguments, &[], &[0], |output| {
            let start = read_all(&mut Read::take(&mut *output, room as u64 + 1));
            std::io::copy(output, &mut std::io::sink()).and(start)
        })?;
        Ok((!patch.is_empty() && patch.len() <= room)
            .then(|| String::from_utf8_lossy(&patch).into()))
    }

    pub fn on_disk(&self, file: &str) -> String {
        self.repository.root.join(file).display().to_string()
    }
}
