//! What is at one path on disk, and the versions in which checkpoints keep that.

use std::{
    fs::{self, File, Metadata},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read},
    path::Path,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::objects::{HashKind, ObjectId, Objects};

/// Files get their times from a clock that is coarser than ours, by at most this many nanoseconds.
pub const TICK: u64 = 20_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Version {
    #[default]
    Absent,
    File {
        mode: u32,
        id: ObjectId,
    },
    /// Its content is its target.
    Link(ObjectId),
    Folder {
        mode: u32,
    },
    /// Too large, ignored or unreadable.
    UncopiedFile {
        size: u64,
        modified: u64,
        identity: Identity,
    },
    /// Ignored or unreadable. Nothing is known of what is in it.
    UnreadFolder(Identity),
}

/// What stays the same when a file or a folder is moved. An inode alone is given out again at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub inode: u64,
    /// 0 where the file system does not say.
    pub born: u64,
}

impl Version {
    pub fn content(self) -> Option<ObjectId> {
        match self {
            Self::File { id, .. } | Self::Link(id) => Some(id),
            _ => None,
        }
    }

    pub fn is_uncovered(self) -> bool {
        matches!(self, Self::UncopiedFile { .. } | Self::UnreadFolder(_))
    }

    /// By which something that has no copy can be found after a move.
    pub fn identity(self) -> Option<Identity> {
        match self {
            Self::UncopiedFile { identity, .. } | Self::UnreadFolder(identity) => {
                Some(identity).filter(|identity| identity.born > 0)
            }
            _ => None,
        }
    }

    /// Whether a diff has nothing to show of it.
    pub fn is_blank(self) -> bool {
        matches!(self, Self::Absent | Self::Folder { .. })
    }
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Kind {
    File,
    Link,
    Folder,
    /// A socket, a pipe or a device.
    Other,
}

/// Times are in nanoseconds since 1970.
#[derive(Clone, Copy, Hash)]
pub struct Stat {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    pub modified: u64,
    pub changed: u64,
    pub identity: Identity,
}

impl Stat {
    pub fn of(about: &Metadata) -> Self {
        let modified = about.modified().map_or(0, nanoseconds);
        #[cfg(unix)]
        let (mode, inode, changed) = {
            use std::os::unix::fs::MetadataExt;
            let seconds = (about.ctime() as u64).wrapping_mul(1_000_000_000);
            (about.mode() & 0o7777, about.ino(), seconds.wrapping_add(about.ctime_nsec() as u64))
        };
        #[cfg(not(unix))]
        let (mode, inode, changed) =
            (if about.permissions().readonly() { 0o444 } else { 0o644 }, 0, modified);
        let kind = match about.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_dir() => Kind::Folder,
            kind if kind.is_symlink() => Kind::Link,
            _ => Kind::Other,
        };
        let identity = Identity { inode, born: about.created().map_or(0, nanoseconds) };
        Self { kind, mode, size: about.len(), modified, changed, identity }
    }

    /// Nothing is looked at through a linked folder, nor under a name that differs in case, as macOS would
    /// allow. `path` has no link of its own above the root.
    pub fn at(path: &Path) -> Option<Self> {
        let about = path.symlink_metadata().ok()?;
        let exact = if about.is_symlink() { path.parent()? } else { path };
        dunce::canonicalize(exact).is_ok_and(|real| real == exact).then(|| Self::of(&about))
    }

    pub fn uncovered(&self) -> Version {
        let Self { size, modified, identity, .. } = *self;
        if self.kind == Kind::Folder {
            Version::UnreadFolder(identity)
        } else {
            Version::UncopiedFile { size, modified, identity }
        }
    }

    /// For a file or a link.
    pub fn with_content(&self, id: ObjectId) -> Version {
        if self.kind == Kind::Link {
            Version::Link(id)
        } else {
            Version::File { mode: self.mode, id }
        }
    }

    pub fn hash_content(&self, path: &Path, kind: HashKind) -> io::Result<ObjectId> {
        let (size, content) = self.open(path)?;
        kind.copy(size, content, io::sink())
    }

    pub fn copy_content(&self, path: &Path, kind: HashKind, to: &Objects) -> io::Result<ObjectId> {
        let (size, content) = self.open(path)?;
        to.add_content(kind, size, content)
    }

    pub fn open(&self, path: &Path) -> io::Result<(u64, Box<dyn Read>)> {
        if self.kind == Kind::Link {
            let target = fs::read_link(path)?.into_os_string().into_encoded_bytes();
            return Ok((target.len() as u64, Box::new(io::Cursor::new(target))));
        }
        let mut options = File::options();
        // A link or a pipe may have taken its place by now.
        #[cfg(unix)]
        {
            use rustix::fs::OFlags;
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
            std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, flags);
        }
        Ok((self.size, Box::new(options.read(true).open(path)?)))
    }
}

/// Whether `path` is now this version.
pub fn holds(path: &Path, version: Version) -> bool {
    let Some(stat) = Stat::at(path) else { return version == Version::Absent };
    match (stat.kind, version.content()) {
        (Kind::Other, _) => false,
        (Kind::File | Kind::Link, Some(id)) => {
            stat.with_content(id) == version && stat.hash_content(path, id.kind()).ok() == Some(id)
        }
        (Kind::Folder, _) if version == (Version::Folder { mode: stat.mode }) => true,
        _ => stat.uncovered() == version,
    }
}

/// What is at `path` now. A file is copied, whatever its size.
pub fn capture(path: &Path, kind: HashKind, objects: &Objects) -> io::Result<Version> {
    let Some(stat) = Stat::at(path) else { return Ok(Version::Absent) };
    Ok(match stat.kind {
        Kind::Folder => Version::Folder { mode: stat.mode },
        Kind::Other => stat.uncovered(),
        Kind::File | Kind::Link => match stat.hash_content(path, kind) {
            // It is about to be the only copy, so it is read through.
            Ok(id) if objects.copy_to(id, io::sink()).is_ok() => stat.with_content(id),
            Ok(_) => stat.with_content(stat.copy_content(path, kind, objects)?),
            Err(_) => stat.uncovered(),
        },
    })
}

pub fn is_real_folder(path: &Path) -> bool {
    dunce::canonicalize(path).is_ok_and(|real| real == path && real.is_dir())
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    let mut permissions = path.metadata()?.permissions();
    #[cfg(unix)]
    std::os::unix::fs::PermissionsExt::set_mode(&mut permissions, mode);
    #[cfg(not(unix))]
    permissions.set_readonly(mode & 0o200 == 0);
    fs::set_permissions(path, permissions)
}

pub fn link(target: &Path, path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, path);
    #[cfg(windows)]
    std::os::windows::fs::symlink_file(target, path)
}

pub fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

/// It may differ between two builds, so nothing but speed may depend on it.
pub fn quick_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
