//! Reads the folder in which the first release kept a repair's copies.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    io,
    path::Path,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, de::DeserializeOwned};

use super::{
    changes::{Change, ChangeSet},
    checkpoint::{Checkpoint, Entry},
    disk::{Kind, Stat, TICK, Version, nanoseconds},
    objects::{HashKind, Objects},
    path::TreePath,
};

#[derive(Deserialize)]
struct OldChange {
    path: OsString,
    before: OldVersion,
    after: OldVersion,
    rebuilt: Option<OldVersion>,
    /// Of the folders that it was in, from the innermost. `None` for one that had no file.
    folder_modes: Vec<Option<u32>>,
    is_ignored: bool,
    since: SystemTime,
}

#[derive(Deserialize)]
enum OldVersion {
    Absent,
    File { mode: u32, copy: String },
    Link(OsString),
    Uncopied { size: u64, modified: Option<SystemTime> },
}

#[derive(Deserialize)]
struct OldSnapshot {
    taken: SystemTime,
    files: Vec<(OsString, OldVersion)>,
    folder_modes: Vec<(OsString, u32)>,
    ignored: Vec<OsString>,
}

/// It kept no file's identity, so that is taken from what is on disk now.
pub struct ReleasedRepair<'a> {
    pub folder: &'a Path,
    pub root: &'a Path,
    pub hash: HashKind,
    pub objects: &'a Objects,
}

impl ReleasedRepair<'_> {
    /// What its finished attempts changed.
    pub fn changes(&self) -> io::Result<ChangeSet> {
        let mut changes = BTreeMap::new();
        let mut folders = Vec::new();
        for old in self.read::<Vec<OldChange>>("changes.json")?.unwrap_or_default() {
            let path = TreePath::of(old.path.as_ref());
            let began = nanoseconds(old.since - Duration::from_nanos(TICK));
            let modes = old.folder_modes.into_iter().rev().skip(1);
            folders.extend(path.folders().zip(modes).map(|(folder, mode)| (folder, mode, began)));
            let (before, after) =
                (self.version(&path, old.before)?, self.version(&path, old.after)?);
            let is_older = |stat: Stat| (1..began).contains(&stat.identity.born);
            let change = Change {
                rebuilt: old.rebuilt.map(|version| self.version(&path, version)).transpose()?,
                is_ignored: old.is_ignored,
                // Without the identities, a covered file that was renamed cannot be told from others.
                is_moved_in: before == Version::Absent && self.stat(&path).is_some_and(is_older),
                path: path.clone(),
                before,
                after,
                ..Change::default()
            };
            changes.insert(path, change);
        }
        let had = Vec::from_iter(changes.values().filter_map(|change| change.before.content()));
        for change in changes.values_mut() {
            change.is_moved_in &= change.after.content().is_none_or(|id| !had.contains(&id));
        }
        for (path, mode, began) in folders {
            let now = self.stat(&path).filter(|stat| stat.kind == Kind::Folder);
            let is_new = |stat: &Stat| !(1..began).contains(&stat.identity.born);
            let (before, after) = match (mode, now) {
                (Some(mode), None) => (Version::Folder { mode }, Version::Absent),
                (None, Some(stat)) if is_new(&stat) => {
                    (Version::Absent, Version::Folder { mode: stat.mode })
                }
                _ => continue,
            };
            let change =
                changes.entry(path.clone()).or_insert(Change { path, ..Change::default() });
            for (side, folder) in [(&mut change.before, before), (&mut change.after, after)] {
                *side = if *side == Version::Absent { folder } else { *side };
            }
        }
        Ok(ChangeSet { hash: self.hash, changes: changes.into_values().collect() })
    }

    /// The files at the start of an attempt that was killed.
    pub fn unfinished(&self) -> io::Result<Option<Checkpoint>> {
        let Some(old) = self.read::<OldSnapshot>("snapshot/manifest.json")? else {
            return Ok(None);
        };
        let (mut entries, path) = (BTreeMap::new(), |name: OsString| TreePath::of(name.as_ref()));
        for path in old.ignored.into_iter().map(path) {
            let version = self.stat(&path).map_or(Version::Absent, |stat| stat.uncovered());
            entries.insert(path, Entry { version, is_ignored: true, ..Entry::default() });
        }
        for (name, mode) in old.folder_modes.into_iter().filter(|(name, _)| !name.is_empty()) {
            entries.entry(path(name)).or_insert_with(Entry::default).version =
                Version::Folder { mode };
        }
        for (name, version) in old.files {
            let path = path(name);
            let version = self.version(&path, version)?;
            entries.entry(path).or_default().version = version;
        }
        Ok(Some(Checkpoint {
            scopes: vec![TreePath::default()],
            hash: self.hash,
            head: None,
            usual_modes: Default::default(),
            taken: nanoseconds(old.taken),
            stamps: None,
            entries,
        }))
    }

    fn version(&self, path: &TreePath, old: OldVersion) -> io::Result<Version> {
        Ok(match old {
            OldVersion::Absent => Version::Absent,
            OldVersion::File { mode, copy } => {
                let file = File::open(self.folder.join(copy))?;
                Version::File {
                    mode,
                    id: self.objects.add_content(self.hash, file.metadata()?.len(), file)?,
                }
            }
            OldVersion::Link(target) => {
                let target = target.as_encoded_bytes();
                Version::Link(self.objects.add_content(self.hash, target.len() as u64, target)?)
            }
            OldVersion::Uncopied { size, modified } => {
                let modified = modified.map_or(0, nanoseconds);
                let now =
                    self.stat(path).filter(|stat| (stat.size, stat.modified) == (size, modified));
                Version::UncopiedFile {
                    size,
                    modified,
                    identity: now.map(|stat| stat.identity).unwrap_or_default(),
                }
            }
        })
    }

    fn stat(&self, path: &TreePath) -> Option<Stat> {
        Stat::at(&self.root.join(path.to_path()))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        match fs::read(self.folder.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
        }
    }
}
