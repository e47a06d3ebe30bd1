//! The files of a repository at one moment: a commit, and each path that differs from it.

use std::{collections::BTreeMap, io};

use serde::{Deserialize, Serialize};

use super::{
    disk::{Version, quick_hash},
    objects::{HashKind, ObjectId, Objects},
    path::TreePath,
    tree::Tree,
};
use crate::vocabulary::payload::is_default;

/// Entries in a chunk, on average. A chunk ends where a path's hash says, so that a change to one entry
/// leaves the other chunks as they are, to be shared.
const CHUNK: u64 = 128;

#[derive(Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The folders that it covers.
    pub scopes: Vec<TreePath>,
    pub hash: HashKind,
    pub head: Option<ObjectId>,
    pub usual_modes: UsualModes,
    /// When it was begun, in nanoseconds since 1970.
    pub taken: u64,
    /// Names its file of [stamps](super::stamps), so that a sweep keeps that.
    pub stamps: Option<ObjectId>,
    #[serde(skip)]
    pub entries: BTreeMap<TreePath, Entry>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub version: Version,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_ignored: bool,
    /// It is older than the checkpoint before, which did not cover it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_moved_in: bool,
    /// It is not covered, and a turn moved it here. It stays uncovered, so that it can be moved back whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_moved: bool,
}

/// The mode that most of the commit's files, programs and folders have on disk.
pub type UsualModes = [u32; 3];

#[derive(Serialize, Deserialize)]
struct Stored {
    checkpoint: Checkpoint,
    chunks: Vec<ObjectId>,
}

impl Checkpoint {
    pub fn save(&self, objects: &Objects) -> io::Result<ObjectId> {
        let entries = Vec::from_iter(&self.entries);
        let chunks = entries.chunk_by(|_, next| !quick_hash(next.0).is_multiple_of(CHUNK));
        let chunks = chunks.map(|chunk| objects.add_record(&chunk)).collect::<io::Result<_>>()?;
        objects.add_record(&Stored { checkpoint: self.clone(), chunks })
    }

    pub fn load(objects: &Objects, id: ObjectId) -> io::Result<Self> {
        let Stored { mut checkpoint, chunks } = objects.record(id)?;
        for chunk in chunks {
            checkpoint.entries.extend(objects.record::<Vec<_>>(chunk)?);
        }
        Ok(checkpoint)
    }

    /// `tree` is that of its commit.
    pub fn entry(&self, tree: &Tree, path: &TreePath) -> Entry {
        self.entries.get(path).copied().unwrap_or_else(|| Entry {
            version: tree
                .0
                .get(path)
                .map_or(Version::Absent, |node| node.version(self.usual_modes)),
            ..Entry::default()
        })
    }

    #[cfg(feature = "repair")]
    pub fn ignored(&self) -> impl Iterator<Item = &TreePath> {
        self.entries.iter().filter(|(_, entry)| entry.is_ignored).map(|(path, _)| path)
    }

    /// The name of each file that it has no copy of, and of each folder that it has not read.
    pub fn uncovered(&self) -> Vec<String> {
        let name = |(path, entry): (&TreePath, &Entry)| match entry.version {
            Version::UncopiedFile { .. } => Some(path.name().into()),
            Version::UnreadFolder(_) => Some(format!("{}/", path.name())),
            _ => None,
        };
        self.entries.iter().filter_map(name).collect()
    }
}
