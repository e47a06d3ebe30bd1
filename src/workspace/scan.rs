//! Takes a checkpoint. A file that is byte for byte the blob in `HEAD` is not copied.

use std::{
    collections::{BTreeMap, HashSet},
    io,
    sync::Arc,
    time::SystemTime,
};

use super::{
    Coverage,
    checkpoint::{Checkpoint, Entry, UsualModes},
    disk::{Kind, TICK, Version, nanoseconds},
    failed,
    git::Repository,
    in_parallel, joined,
    objects::{HashKind, Objects},
    path::TreePath,
    stamps::{IndexStamps, Stamp, Stamps},
    tree::{Node, NodeKind, Tree},
    walk::{Found, Walk},
};
use crate::Result;

pub struct Scan {
    pub checkpoint: Checkpoint,
    pub tree: Arc<Tree>,
    /// That of the earlier checkpoint, if it has another commit.
    pub earlier_tree: Option<Tree>,
    found: Vec<Found>,
}

pub enum ScanMoment<'a> {
    /// With the checkpoint at the end of the turn before, if there is one.
    Start { last: Option<&'a Checkpoint> },
    /// With the checkpoint that this one is to be compared with.
    End { start: &'a Checkpoint },
}

/// Turns what the walk found into versions.
struct Reader<'a> {
    repository: &'a Repository,
    objects: &'a Objects,
    coverage: &'a Coverage,
    hash: HashKind,
    tree: &'a Tree,
    stamps: Option<Stamps>,
    index: Option<IndexStamps>,
}

struct Reading<'a> {
    version: Version,
    /// What the commit has at its path.
    node: Option<&'a Node>,
    stamp: Option<(u64, Stamp)>,
}

impl Scan {
    pub fn take(
        repository: &Repository,
        objects: &Objects,
        coverage: &Coverage,
        scopes: Vec<TreePath>,
        moment: ScanMoment,
    ) -> Result<Self> {
        let (last, earlier) = match moment {
            ScanMoment::Start { last } => (last, None),
            ScanMoment::End { start } => (None, Some(start)),
        };
        let (taken, head) = (nanoseconds(SystemTime::now()), repository.commit("HEAD"));
        let hash = head.map_or_else(|| repository.hash_kind(), |head| Ok(head.kind()))?;
        let place = serde_json::to_vec(&(&repository.root, &scopes)).map_err(failed)?;
        let stamps_id = HashKind::Sha1.of(&place).map_err(failed)?;
        let stamps_file = objects.stamps_folder().join(stamps_id.to_string());
        let uses_index = !stamps_file.exists() && IndexStamps::are_worth_reading(repository);

        let (tree, earlier_tree, found, (stamps, index)) = std::thread::scope(|threads| {
            let known = threads.spawn(|| {
                let index = uses_index.then(|| IndexStamps::read(repository)).flatten();
                (Stamps::load(&stamps_file, hash), index)
            });
            let tree = Tree::of_head(repository, head, &scopes, uses_index)?;
            let other_head = earlier.map(|earlier| earlier.head).filter(|other| *other != head);
            let earlier_tree =
                other_head.map(|head| Tree::read(repository, head, &scopes, false)).transpose()?;
            let earlier = earlier.map(|earlier| (earlier, earlier_tree.as_ref().unwrap_or(&*tree)));
            let found = Walk { repository, coverage, tree: &tree, earlier, last }.run(&scopes)?;
            Result::<_>::Ok((tree, earlier_tree, found, joined(known)))
        })?;
        let reader = Reader { repository, objects, coverage, hash, tree: &tree, stamps, index };
        let readings = in_parallel(&found, |found| reader.read(found, taken));
        let readings = readings.into_iter().collect::<Result<Vec<_>>>()?;

        let kinds = readings.iter().map(|reading| reading.node.map(|node| node.kind));
        let usual_modes = usual_modes(kinds.zip(&found));
        let mut entries = BTreeMap::new();
        for (found, Reading { version, node, .. }) in found.iter().zip(&readings) {
            if node.map_or(Version::Absent, |node| node.version(usual_modes)) != *version {
                let is_moved_in = earlier.is_some_and(|earlier| reader.is_moved_in(found, earlier));
                let entry = Entry {
                    version: *version,
                    is_ignored: found.is_ignored,
                    is_moved_in,
                    has_moved: found.has_moved,
                };
                entries.insert(found.path.clone(), entry);
            }
        }
        if readings.iter().filter_map(|reading| reading.node).count() < tree.0.len() {
            let present: HashSet<_> = found.iter().map(|found| &found.path).collect();
            let missing = tree.0.keys().filter(|path| !present.contains(path));
            entries.extend(missing.map(|path| (path.clone(), Entry::default())));
        }

        let stamps = Vec::from_iter(readings.iter().filter_map(|reading| reading.stamp));
        Stamps::save(reader.stamps, &stamps, &stamps_file, objects);
        let stamps = Some(stamps_id);
        let checkpoint = Checkpoint { scopes, hash, head, usual_modes, taken, stamps, entries };
        Ok(Self { checkpoint, tree, earlier_tree, found })
    }

    pub fn written_after(&self, time: SystemTime) -> impl Iterator<Item = &TreePath> {
        let is_later = move |found: &&Found| {
            found.stat.kind != Kind::Folder && found.stat.changed > nanoseconds(time)
        };
        self.found.iter().filter(is_later).map(|found| &found.path)
    }
}

impl<'a> Reader<'a> {
    fn read(&self, found: &Found, began: u64) -> Result<Reading<'a>> {
        let node = self.tree.0.get(&found.path);
        let mut version = self.version(found, node)?;
        // What went while it was being read is not unreadable. A sandbox's mount points come and go.
        if version.is_uncovered() && self.has_gone(&found.path) {
            version = Version::Absent;
        }
        let stamp = |id| Stamp::of(&found.path, &found.stat, id, began, self.stamps.as_ref());
        Ok(Reading { version, node, stamp: version.content().map(stamp) })
    }

    fn version(&self, found: &Found, node: Option<&Node>) -> Result<Version> {
        let Found { path, stat, is_covered, .. } = found;
        if !is_covered {
            return Ok(stat.uncovered());
        } else if stat.kind == Kind::Folder {
            return Ok(Version::Folder { mode: stat.mode });
        }
        let known = (self.stamps.as_ref().and_then(|stamps| stamps.content(path, stat)))
            .or_else(|| self.index.as_ref()?.content(path, stat, node?));
        let file = || self.repository.root.join(path.to_path());
        if known.is_none() {
            self.coverage.check_cancelled()?;
        }
        let Some(id) = known.or_else(|| stat.hash_content(&file(), self.hash).ok()) else {
            return Ok(stat.uncovered());
        };
        let is_in_git = node.is_some_and(|node| node.id == id);
        if is_in_git || self.objects.size(id) == Some(stat.size) {
            return Ok(stat.with_content(id));
        }
        use io::ErrorKind::{NotFound, UnexpectedEof};
        match stat.copy_content(&file(), self.hash, self.objects) {
            Ok(id) => Ok(stat.with_content(id)),
            // Somebody is changing it right now.
            Err(error) if matches!(error.kind(), NotFound | UnexpectedEof) => Ok(stat.uncovered()),
            Err(error) => Err(failed(error)),
        }
    }

    fn has_gone(&self, path: &TreePath) -> bool {
        let look = self.repository.root.join(path.to_path()).symlink_metadata();
        look.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    fn is_moved_in(&self, Found { stat, .. }: &Found, earlier: &Checkpoint) -> bool {
        stat.kind != Kind::Folder
            && (1..earlier.taken.saturating_sub(TICK)).contains(&stat.identity.born)
            && self.stamps.as_ref().is_some_and(|stamps| {
                stamps.arrived(stat).is_none_or(|arrived| arrived > earlier.taken)
            })
    }
}

fn usual_modes<'a>(tracked: impl Iterator<Item = (Option<NodeKind>, &'a Found)>) -> UsualModes {
    let mut counts: [BTreeMap<u32, usize>; 3] = Default::default();
    for (kind, found) in tracked {
        if let Some(counts) = kind.and_then(|kind| counts.get_mut(kind as usize)) {
            *counts.entry(found.stat.mode).or_default() += 1;
        }
    }
    counts.map(|counts| counts.into_iter().max_by_key(|count| count.1).map_or(0, |count| count.0))
}
