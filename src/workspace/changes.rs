//! What differs between two checkpoints, and the sum of several such differences.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use super::{
    checkpoint::{Checkpoint, Entry},
    disk::Version,
    git::Repository,
    objects::{HashKind, Objects},
    path::TreePath,
    scan::Scan,
};
use crate::{Result, vocabulary::payload::is_default};

/// Both versions of each file have a copy of their own, so this outlasts the repository's objects.
#[derive(Clone, Serialize, Deserialize)]
pub struct ChangeSet {
    pub hash: HashKind,
    /// In the order of their paths.
    pub changes: Vec<Change>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    pub path: TreePath,
    pub before: Version,
    pub after: Version,
    /// What a build of our own then made of it, which is nobody's later edit.
    #[serde(skip_serializing_if = "is_default")]
    pub rebuilt: Option<Version>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_ignored: bool,
    /// It came from a place that is not covered, so this may be all there is of it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_moved_in: bool,
    /// Somebody else changed it between two parts of a sum, or perhaps after a crash.
    #[serde(skip_serializing_if = "is_default")]
    pub has_others_edit: bool,
    /// A patch is not to show its content.
    #[serde(skip)]
    pub is_withheld: bool,
}

pub struct Comparison {
    pub changes: ChangeSet,
    /// Ignored paths that have gone, of which there is no copy.
    pub lost: Vec<TreePath>,
}

impl ChangeSet {
    /// `later` was taken with `before` as its earlier checkpoint.
    pub fn between(
        before: &Checkpoint,
        later: &Scan,
        repository: &Repository,
        objects: &Objects,
    ) -> Result<Comparison> {
        let (after, earlier_tree) = (&later.checkpoint, later.earlier_tree.as_ref());
        let mut paths = BTreeSet::from_iter(before.entries.keys().chain(after.entries.keys()));
        if earlier_tree.is_some() || before.usual_modes != after.usual_modes {
            paths.extend(
                earlier_tree.into_iter().chain([&*later.tree]).flat_map(|tree| tree.0.keys()),
            );
        }
        let earlier_tree = earlier_tree.unwrap_or(&later.tree);
        let sides = |path| (path, before.entry(earlier_tree, path), after.entry(&later.tree, path));
        let differing = Vec::from_iter(
            paths.into_iter().map(sides).filter(|(_, old, new)| old.version != new.version),
        );
        // A file that only the agent's own new rule hides must still show in the diff.
        let rules = differing
            .iter()
            .map(|(path, ..)| *path)
            .filter(|path| path.file_name() == b".gitignore");
        let ruled = Vec::from_iter(rules.map(|rules| rules.folders().last().unwrap_or_default()));
        let is_newly_hidden = |path: &TreePath, new: Entry| {
            !new.version.is_uncovered()
                && path.file_name() != b".git"
                && ruled.iter().any(|folder| path.is_inside(folder))
        };
        let change = |(path, old, new): (&TreePath, Entry, Entry)| Change {
            path: path.clone(),
            before: old.version,
            after: new.version,
            is_ignored: old.is_ignored || new.is_ignored && !is_newly_hidden(path, new),
            is_moved_in: new.is_moved_in && !old.version.is_uncovered(),
            ..Change::default()
        };
        let mut set =
            Self { hash: after.hash, changes: differing.into_iter().map(change).collect() };
        let lost = set.drop_ignored_output();
        set.copy_from_git(repository, objects)?;
        Ok(Comparison { changes: set, lost })
    }

    /// Drops the changes to ignored things that have no copy, unless they moved. Gives those that have gone.
    fn drop_ignored_output(&mut self) -> Vec<TreePath> {
        let moved: HashSet<_> =
            self.moves().into_iter().flat_map(|(from, to)| [from, to]).collect();
        let is_unknown = |version: Version| version == Version::Absent || version.is_uncovered();
        let is_output = |change: &mut Change| {
            change.is_ignored
                && is_unknown(change.before)
                && is_unknown(change.after)
                && !moved.contains(&change.path)
        };
        let dropped = self.changes.extract_if(.., is_output);
        dropped.filter(|change| change.after == Version::Absent).map(|change| change.path).collect()
    }

    fn copy_from_git(&mut self, repository: &Repository, objects: &Objects) -> Result<()> {
        let ids: HashSet<_> = self.contents().filter(|id| objects.size(*id).is_none()).collect();
        if ids.is_empty() {
            return Ok(());
        }
        repository.read_blobs(&Vec::from_iter(ids), |id, size, content| {
            objects.add_content(id.kind(), size, content).map(drop)
        })
    }

    pub fn contents(&self) -> impl Iterator<Item = super::ObjectId> {
        let versions = self.changes.iter().flat_map(|change| [change.before, change.after]);
        versions.filter_map(Version::content)
    }

    /// Where each thing that has no copy was, and where it is.
    pub fn moves(&self) -> BTreeMap<TreePath, TreePath> {
        let places: std::collections::HashMap<_, _> = (self.changes.iter())
            .filter_map(|change| Some((change.after.identity()?, &change.path)))
            .collect();
        let moved = |change: &Change| {
            let to = *places.get(&change.before.identity()?).filter(|to| ***to != change.path)?;
            Some((change.path.clone(), to.clone()))
        };
        self.changes.iter().filter_map(moved).collect()
    }

    /// Each path from its first version to its last.
    pub fn sum(parts: impl IntoIterator<Item = Self>) -> Self {
        let (mut hash, mut sum) = (HashKind::Sha1, BTreeMap::<_, Change>::new());
        for part in parts {
            hash = part.hash;
            let is_leaving = |change: &&Change| {
                change.after == Version::Absent
                    && sum.get(&change.path).is_some_and(|first| first.is_moved_in)
            };
            let moved_on =
                Vec::from_iter(part.changes.iter().filter(is_leaving).map(|change| change.before));
            for mut change in part.changes {
                change.is_moved_in |=
                    change.after.content().is_some() && moved_on.contains(&change.after);
                if let Some(first) = sum.remove(&change.path) {
                    let follows = [Some(first.after), first.rebuilt].contains(&Some(change.before));
                    change = Change {
                        after: change.after,
                        rebuilt: change.rebuilt,
                        is_ignored: first.is_ignored || change.is_ignored,
                        is_moved_in: first.is_moved_in || change.is_moved_in,
                        has_others_edit: first.has_others_edit
                            || change.has_others_edit
                            || !follows,
                        ..first
                    };
                }
                sum.insert(change.path.clone(), change);
            }
        }
        Self { hash, changes: sum.into_values().filter(|sum| sum.before != sum.after).collect() }
    }

    /// Without the changes to folders alone.
    pub fn files(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| !(change.before.is_blank() && change.after.is_blank()))
    }
}

impl Change {
    pub fn on_disk(&self, root: &std::path::Path) -> PathBuf {
        root.join(self.path.to_path())
    }
}
