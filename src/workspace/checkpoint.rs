//! The files of a repository at one moment: a commit, and each path that differs from it.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex},
};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    disk::{Version, quick_hash},
    git::{self, Repository},
    objects::{HashKind, ObjectId, Objects},
    path::TreePath,
};
use crate::{Result, plumbing::lock, vocabulary::payload::is_default};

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

/// What a commit has inside some folders.
#[derive(Default)]
pub struct Tree(pub HashMap<TreePath, Node>);

#[derive(Clone, Copy)]
pub struct Node {
    pub kind: NodeKind,
    pub id: ObjectId,
    /// Only if it was asked for.
    pub size: Option<u64>,
}

/// The first three are places in [`UsualModes`].
#[derive(Clone, Copy, PartialEq)]
pub enum NodeKind {
    File,
    Program,
    /// Or a submodule.
    Folder,
    Link,
}

/// The last tree of a `HEAD`, with its commit and scopes. Listing one takes a quarter of a checkpoint's
/// time, and most turns leave `HEAD` where it was.
static LAST_HEAD: Mutex<Option<(TreeKey, Arc<Tree>)>> = Mutex::new(None);

type TreeKey = (Option<ObjectId>, Vec<TreePath>);

impl Tree {
    pub fn of_head(
        repository: &Repository,
        head: Option<ObjectId>,
        scopes: &[TreePath],
        with_sizes: bool,
    ) -> Result<Arc<Self>> {
        let (key, last) = ((head, scopes.to_vec()), lock(&LAST_HEAD).clone());
        if let Some((_, tree)) = last.filter(|(other, _)| *other == key && !with_sizes) {
            return Ok(tree);
        }
        let tree = Arc::new(Self::read(repository, head, scopes, with_sizes)?);
        *lock(&LAST_HEAD) = Some((key, tree.clone()));
        Ok(tree)
    }

    pub fn read(
        repository: &Repository,
        commit: Option<ObjectId>,
        scopes: &[TreePath],
        with_sizes: bool,
    ) -> Result<Self> {
        let Some(commit) = commit.map(String::from) else { return Ok(Self::default()) };
        let paths = Vec::from_iter(scopes.iter().map(|scope| format!("./{}", scope.name())));
        let mut arguments = vec!["--literal-pathspecs", "ls-tree", "-r", "-t", "-z"];
        arguments.extend(with_sizes.then_some("--long"));
        arguments.extend([&*commit, "--"].into_iter().chain(paths.iter().map(String::as_str)));
        let node = |line: &[u8]| {
            let (mut words, path) = git::entry(line)?;
            let kind = match words.next()? {
                "100755" => NodeKind::Program,
                "120000" => NodeKind::Link,
                "040000" | "160000" => NodeKind::Folder,
                _ => NodeKind::File,
            };
            let id = ObjectId::parse(words.nth(1)?)?;
            let (path, size) =
                (TreePath::new(path), words.next().and_then(|size| size.parse().ok()));
            // A commit can be made by hand to hold any name.
            let is_safe = path.bytes().split(|byte| *byte == b'/').all(|name| {
                !matches!(name, b"" | b"." | b"..") && !name.eq_ignore_ascii_case(b".git")
            });
            let is_wanted = is_safe && scopes.iter().any(|scope| path.is_inside(scope));
            is_wanted.then_some((path, Node { kind, id, size }))
        };
        repository.exchange(&arguments, &[], &[0], |output| {
            let (mut nodes, mut line) = (Vec::new(), Vec::new());
            while output.read_until(0, &mut line)? > 0 {
                nodes.extend(line.strip_suffix(b"\0").and_then(node));
                line.clear();
            }
            Ok(Self(nodes.into_iter().collect()))
        })
    }
}

impl Node {
    pub fn version(&self, [file, program, folder]: UsualModes) -> Version {
        match self.kind {
            NodeKind::File => Version::File { mode: file, id: self.id },
            NodeKind::Program => Version::File { mode: program, id: self.id },
            NodeKind::Folder => Version::Folder { mode: folder },
            NodeKind::Link => Version::Link(self.id),
        }
    }
}
