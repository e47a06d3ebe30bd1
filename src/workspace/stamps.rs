//! Remembers which content a file had when its size, times and inode were as they are, so that it need
//! not be read again. Losing this costs only time.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
};

use foldhash::HashMap;

use super::{
    disk::{Stat, TICK, nanoseconds, quick_hash},
    git::{self, Repository},
    objects::{HashKind, ObjectId, Objects},
    path::TreePath,
    tree::Node,
};

/// Of a file system that keeps whole seconds.
const COARSE_TICK: u64 = 2_000_000_000;
/// Of the 256 folders of loose objects, git looks at one, and packs them if it has more than this.
const MANY_LOOSE: usize = 27;
/// In the place of `arrived`, it takes an earlier row back.
const GONE: u64 = u64::MAX;

pub struct Stamps {
    by_identity: HashMap<u64, Stamp>,
    /// In the file, where a later row for an identity replaces an earlier one.
    rows: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    /// 0 if the file had only just changed.
    stat: u64,
    /// When a checkpoint first covered it; 0 if that was the first of all.
    arrived: u64,
    id: ObjectId,
}

impl Stamp {
    /// `began` is from before the file was looked at.
    pub fn of(
        path: &TreePath,
        stat: &Stat,
        id: ObjectId,
        began: u64,
        old: Option<&Stamps>,
    ) -> (u64, Self) {
        let tick = if stat.changed.is_multiple_of(1_000_000_000) { COARSE_TICK } else { TICK };
        // It may change again within one tick, and keep its times.
        let is_settled = stat.changed.saturating_add(tick) < began;
        let hash = if is_settled { quick_hash((path, stat)) } else { 0 };
        let arrived = old.map_or(0, |old| old.arrived(stat).unwrap_or(began));
        (quick_hash(stat.identity), Self { stat: hash, arrived, id })
    }
}

impl Stamps {
    pub fn load(file: &Path, kind: HashKind) -> Option<Self> {
        let bytes = fs::read(file).ok()?;
        let rows = bytes.chunks(if kind == HashKind::Sha1 { 44 } else { 56 });
        let mut stamps = Self {
            by_identity: HashMap::with_capacity_and_hasher(rows.len(), Default::default()),
            rows: rows.len(),
        };
        for row in rows {
            let (key, rest) = row.split_first_chunk()?;
            let (stat, rest) = rest.split_first_chunk()?;
            let (arrived, id) = rest.split_first_chunk()?;
            let [key, stat, arrived] = [key, stat, arrived].map(|bytes| u64::from_le_bytes(*bytes));
            let id = ObjectId::from_bytes(id).filter(|id| id.kind() == kind)?;
            match arrived {
                GONE => stamps.by_identity.remove(&key),
                _ => stamps.by_identity.insert(key, Stamp { stat, arrived, id }),
            };
        }
        Some(stamps)
    }

    pub fn content(&self, path: &TreePath, stat: &Stat) -> Option<ObjectId> {
        let stamp = self.by_identity.get(&quick_hash(stat.identity))?;
        (stamp.stat == quick_hash((path, stat))).then_some(stamp.id)
    }

    /// When a checkpoint first covered this file, under any name. `None` if the last one did not.
    pub fn arrived(&self, stat: &Stat) -> Option<u64> {
        Some(self.by_identity.get(&quick_hash(stat.identity))?.arrived)
    }

    /// Makes `file`, which held `old`, hold `new`. It appends what differs, until a fifth is out of date.
    pub fn save(old: Option<Self>, new: &[(u64, Stamp)], file: &Path, objects: &Objects) {
        let appended = old.and_then(|Self { mut by_identity, rows }| {
            let differs = |(key, stamp): &(u64, Stamp)| by_identity.remove(key) != Some(*stamp);
            let mut changed = Vec::from_iter(new.iter().copied().filter(differs));
            let gone = |(key, stamp)| (key, Stamp { arrived: GONE, ..stamp });
            changed.extend(by_identity.into_iter().map(gone));
            (rows + changed.len() <= new.len() + new.len() / 4).then_some(())?;
            File::options().append(true).open(file).ok()?.write_all(&to_rows(&changed)).ok()
        });
        let replace = |mut scratch: tempfile::NamedTempFile| {
            scratch.write_all(&to_rows(new))?;
            Ok(scratch.persist(file)?)
        };
        if appended.is_none() && objects.scratch_file().and_then(replace).is_err() {
            // Old stamps would make newer files look moved in.
            let _ = fs::remove_file(file);
        }
    }
}

fn to_rows(stamps: &[(u64, Stamp)]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(stamps.len() * 56);
    for (key, Stamp { stat, arrived, id }) in stamps {
        for part in [&key.to_le_bytes(), &stat.to_le_bytes(), &arrived.to_le_bytes(), id.bytes()] {
            bytes.extend_from_slice(part);
        }
    }
    bytes
}

/// What git's index says of each file, which stands in for stamps at a repository's first checkpoint.
pub struct IndexStamps(HashMap<TreePath, IndexStamp>);

struct IndexStamp {
    id: ObjectId,
    changed: u64,
    modified: u64,
    /// Git keeps only the low half.
    inode: u32,
}

impl IndexStamps {
    /// They are of use only with the sizes of the commit's blobs, and asking a loose object for its size
    /// takes longer than reading the file.
    pub fn are_worth_reading(repository: &Repository) -> bool {
        let sample = repository.common_folder().map(|folder| folder.join("objects/17"));
        sample.is_ok_and(|sample| fs::read_dir(sample).map_or(0, Iterator::count) <= MANY_LOOSE)
    }

    pub fn read(repository: &Repository) -> Option<Self> {
        let index = repository.own_folder().ok()?.join("index");
        let written = nanoseconds(index.metadata().ok()?.modified().ok()?);
        // These two can change a file's bytes on its way into git, and leave its size the same.
        let plain = ":(attr:!filter !working-tree-encoding)";
        let arguments = ["ls-files", "-z", "--stage", "--debug", "--", plain];
        let rows = repository.exchange(&arguments, &[], &[0], |output| {
            let (mut rows, mut line, mut details) = (Vec::new(), Vec::new(), String::new());
            while output.read_until(0, &mut line)? > 0 {
                for _ in 0..5 {
                    output.read_line(&mut details)?;
                }
                rows.extend(index_row(&line, &details).filter(|row| row.1.modified < written));
                line.clear();
                details.clear();
            }
            Ok(rows)
        });
        Some(Self(rows.ok()?.into_iter().collect()))
    }

    /// The commit's blob, if the file is byte for byte that. Any change of line ends changes the size.
    pub fn content(&self, path: &TreePath, stat: &Stat, node: &Node) -> Option<ObjectId> {
        let row = self.0.get(path)?;
        let inode = stat.identity.inode as u32;
        let is_same =
            (row.changed, row.modified, row.inode) == (stat.changed, stat.modified, inode);
        (is_same && row.id == node.id && node.size == Some(stat.size)).then_some(row.id)
    }
}

/// `details` is `ctime: S:N mtime: S:N dev: N ino: N` and more. In any other form it is left out.
fn index_row(line: &[u8], details: &str) -> Option<(TreePath, IndexStamp)> {
    let (mut words, path) = git::entry(line.strip_suffix(b"\0")?)?;
    let mut details = details.split_ascii_whitespace();
    let mut after = |label| details.by_ref().skip_while(|word| *word != label).nth(1);
    let time = |text: &str| {
        let (seconds, rest) = text.split_once(':')?;
        seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(rest.parse().ok()?)
    };
    let stamp = IndexStamp {
        id: ObjectId::parse(words.nth(1)?)?,
        changed: time(after("ctime:")?)?,
        modified: time(after("mtime:")?)?,
        inode: after("ino:")?.parse().ok()?,
    };
    Some((TreePath::new(path), stamp))
}
