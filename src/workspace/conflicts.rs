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
