//! The files that a merge has left in conflict.

use std::collections::BTreeSet;

use super::{
    git::{self, Repository},
    path::TreePath,
};
use crate::Result;

impl Repository {
    pub fn conflicts(&self) -> Result<Vec<TreePath>> {
        let entries = self.read(&["ls-files", "-z", "--unmerged"])?;
        let paths =
            git::fields(&entries).filter_map(|line| Some(TreePath::new(git::entry(line)?.1)));
        Ok(BTreeSet::from_iter(paths).into_iter().collect())
    }

    /// The git command that stopped at the conflicts, unless it is one that has nothing left to do.
    #[cfg(feature = "repair")]
    pub fn unfinished_command(&self) -> Option<&'static str> {
        let folder = self.own_folder().ok()?;
        let marks = [
            ("rebase-apply/applying", "am"),
            ("rebase-apply", "rebase"),
            ("rebase-merge", "rebase"),
            ("MERGE_HEAD", "merge"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("REVERT_HEAD", "revert"),
        ];
        marks.into_iter().find(|mark| folder.join(mark.0).exists()).map(|mark| mark.1)
    }

    /// Those of `paths` that hold a conflict marker.
    pub fn still_marked(&self, mut paths: Vec<TreePath>) -> Vec<TreePath> {
        let is_marker = |line: &str| {
            let rest = line.strip_prefix("<<<<<<<").or(line.strip_prefix(">>>>>>>"));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
        };
        paths.retain(|path| {
            let file = Some(self.root.join(path.to_path())).filter(|file| file.is_file());
            let bytes = file.and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
            encoding_rs::UTF_8.decode(&bytes).0.lines().any(is_marker)
        });
        paths
    }
}
