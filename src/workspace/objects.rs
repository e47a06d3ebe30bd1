//! The copies that checkpoints keep, each stored once under the hash of its bytes.
//!
//! `contents/` has files' bytes, named as git names a blob. `records/` has JSON, which names further
//! records and contents. Whatever no stored turn leads to is deleted by a [sweep](Objects::sweep).

use std::{
    collections::HashSet,
    fmt,
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock},
    time::Duration,
};

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha1::digest::DynDigest;
use tempfile::{NamedTempFile, TempDir};

use super::try_lock_for;
use crate::plumbing::{create_private_folder, lock, private_file};

const CONTENTS: &str = "contents";
const RECORDS: &str = "records";
const STAGING: &str = "staging";
const STAMPS: &str = "stamps";
/// How long another process may keep the lock.
const PATIENCE: Duration = Duration::from_secs(60);
/// No copy is made that would leave less on the disk, so that transcripts can still be written.
#[cfg(unix)]
const SPARE_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum ObjectId {
    Sha1([u8; 20]),
    Sha256([u8; 32]),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum HashKind {
    Sha1,
    Sha256,
}

impl ObjectId {
    pub fn parse(hex: impl AsRef<[u8]>) -> Option<Self> {
        let (hex, mut bytes) = (hex.as_ref(), [0; 32]);
        let bytes = bytes.get_mut(..HEXLOWER.decode_len(hex.len()).ok()?)?;
        HEXLOWER.decode_mut(hex, bytes).ok()?;
        Self::from_bytes(bytes)
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().map(Self::Sha1).or_else(|_| bytes.try_into().map(Self::Sha256)).ok()
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Sha1(bytes) => bytes,
            Self::Sha256(bytes) => bytes,
        }
    }

    pub fn kind(&self) -> HashKind {
        if matches!(self, Self::Sha1(_)) { HashKind::Sha1 } else { HashKind::Sha256 }
    }
}

impl HashKind {
    /// Copies `size` bytes, and gives their id. It fails if there are fewer.
    pub fn copy(self, size: u64, from: impl Read, mut to: impl Write) -> io::Result<ObjectId> {
        let mut hasher: Box<dyn DynDigest> = match self {
            Self::Sha1 => Box::new(sha1::Sha1::default()),
            Self::Sha256 => Box::new(sha2::Sha256::default()),
        };
        hasher.update(format!("blob {size}\0").as_bytes());
        let (mut from, mut buffer) = (from.take(size), vec![0; size.min(128 << 10) as usize]);
        while from.limit() > 0 {
            let length = from.limit().min(buffer.len() as u64) as usize;
            from.read_exact(&mut buffer[..length])?;
            hasher.update(&buffer[..length]);
            to.write_all(&buffer[..length])?;
        }
        ObjectId::from_bytes(&hasher.finalize()).ok_or(io::ErrorKind::InvalidData.into())
    }

    pub fn of(self, bytes: &[u8]) -> io::Result<ObjectId> {
        self.copy(bytes.len() as u64, bytes, io::sink())
    }
}

/// No sweep runs while one of these exists. So hold it until the store names what was added. What is
/// added is deleted again, unless [`keep`](Self::keep) is called. Every method blocks.
pub struct Objects {
    folder: PathBuf,
    staging: OnceLock<TempDir>,
    /// Each as its folder and its name.
    staged: Mutex<Vec<(&'static str, ObjectId)>>,
    /// Last, so that it outlasts the staging folder.
    _lock: File,
}

impl Objects {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let lock = lock_file(folder)?;
        patiently(|| lock.try_lock_shared())?;
        Ok(Self::locked(folder, lock))
    }

    /// Waits until no other is open, for a sweep.
    pub fn open_alone(folder: &Path) -> io::Result<Self> {
        let lock = lock_file(folder)?;
        patiently(|| lock.try_lock())?;
        Ok(Self::locked(folder, lock))
    }

    fn locked(folder: &Path, lock: File) -> Self {
        Self {
            folder: folder.into(),
            staging: OnceLock::new(),
            staged: Mutex::default(),
            _lock: lock,
        }
    }

    pub fn stamps_folder(&self) -> PathBuf {
        self.folder.join(STAMPS)
    }

    /// `None` if there is no such content.
    pub fn size(&self, id: ObjectId) -> Option<u64> {
        Some(self.find(CONTENTS, id).metadata().ok()?.len())
    }

    /// Fails if the copy is damaged, as a power cut may leave it.
    pub fn copy_to(&self, id: ObjectId, to: impl Write) -> io::Result<()> {
        let file = File::open(self.find(CONTENTS, id))?;
        if id.kind().copy(file.metadata()?.len(), file, to)? == id {
            return Ok(());
        }
        Err(io::Error::other(format!("the copy {id} is damaged")))
    }

    pub fn content(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy_to(id, &mut bytes).map(|()| bytes)
    }

    pub fn add_content(&self, kind: HashKind, size: u64, from: impl Read) -> io::Result<ObjectId> {
        self.add(CONTENTS, kind, size, from)
    }

    pub fn record<T: DeserializeOwned>(&self, id: ObjectId) -> io::Result<T> {
        Ok(serde_json::from_slice(&fs::read(self.find(RECORDS, id))?)?)
    }

    pub fn add_record(&self, record: &impl Serialize) -> io::Result<ObjectId> {
        let json = serde_json::to_vec(record)?;
        let (id, size) = (HashKind::Sha1.of(&json)?, json.len() as u64);
        if self.find(RECORDS, id).metadata().is_ok_and(|about| about.len() == size) {
            return Ok(id);
        }
        self.add(RECORDS, HashKind::Sha1, size, &json[..])
    }

    pub fn keep(&self) -> io::Result<()> {
        let Some(staging) = self.staging.get() else { return Ok(()) };
        for (part, id) in std::mem::take(&mut *lock(&self.staged)) {
            match fs::rename(staged(staging, part, id), self.folder.join(part).join(id.to_string()))
            {
                // It was added twice.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Makes a record and these contents outlast a power cut.
    pub fn sync(
        &self,
        record: ObjectId,
        contents: impl Iterator<Item = ObjectId>,
    ) -> io::Result<()> {
        let files = contents.map(|id| self.find(CONTENTS, id)).chain([self.find(RECORDS, record)]);
        for file in files {
            File::options().append(true).open(file)?.sync_all()?;
        }
        #[cfg(unix)]
        for part in [CONTENTS, RECORDS] {
            File::open(self.folder.join(part))?.sync_all()?;
        }
        Ok(())
    }

    /// Deletes all that the records in `roots` do not lead to.
    pub fn sweep(&self, mut roots: Vec<ObjectId>) -> io::Result<()> {
        let mut wanted: HashSet<_> = roots.iter().copied().collect();
        while let Some(id) = roots.pop() {
            let json = match fs::read(self.find(RECORDS, id)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                json => json?,
            };
            // Any string that looks like an id counts, so no field can be overlooked.
            let named = json.split(|byte| *byte == b'"').filter_map(ObjectId::parse);
            roots.extend(named.filter(|id| wanted.insert(*id)));
        }
        for part in [CONTENTS, RECORDS, STAMPS] {
            for entry in fs::read_dir(self.folder.join(part))? {
                let entry = entry?;
                let id = ObjectId::parse(entry.file_name().as_encoded_bytes());
                if id.is_none_or(|id| !wanted.contains(&id)) {
                    fs::remove_file(entry.path())?;
                }
            }
        }
        self.clear_staging()
    }

    /// Deletes what killed processes were adding, unless somebody is at work.
    pub fn tidy(folder: &Path) -> io::Result<()> {
        if fs::read_dir(folder.join(STAGING))?.next().is_none() {
            return Ok(());
        }
        let lock = lock_file(folder)?;
        lock.try_lock()?;
        Self::locked(folder, lock).clear_staging()
    }

    fn clear_staging(&self) -> io::Result<()> {
        fs::read_dir(self.folder.join(STAGING))?
            .try_for_each(|left| fs::remove_dir_all(left?.path()))
    }

    /// A file that is deleted with the staging folder, unless it is moved away.
    pub fn scratch_file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.staging()?)
    }

    fn add(
        &self,
        part: &'static str,
        kind: HashKind,
        size: u64,
        from: impl Read,
    ) -> io::Result<ObjectId> {
        #[cfg(unix)]
        if let disk = rustix::fs::statvfs(&self.folder)?
            && disk.f_blocks > 0
            && disk.f_bavail.saturating_mul(disk.f_frsize) < size.saturating_add(SPARE_BYTES)
        {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is full"));
        }
        let mut file = self.scratch_file()?;
        let id = kind.copy(size, from, file.as_file_mut())?;
        file.persist(staged(self.staging()?, part, id))?;
        lock(&self.staged).push((part, id));
        Ok(id)
    }

    fn staging(&self) -> io::Result<&TempDir> {
        if let Some(staging) = self.staging.get() {
            return Ok(staging);
        }
        let made = TempDir::new_in(self.folder.join(STAGING))?;
        Ok(self.staging.get_or_init(|| made))
    }

    fn find(&self, part: &str, id: ObjectId) -> PathBuf {
        let staged = self.staging.get().map(|staging| staged(staging, part, id));
        staged
            .filter(|file| file.exists())
            .unwrap_or_else(|| self.folder.join(part).join(id.to_string()))
    }
}

fn staged(staging: &TempDir, part: &str, id: ObjectId) -> PathBuf {
    staging.path().join(format!("{part}-{id}"))
}

fn patiently(try_lock: impl Fn() -> Result<(), TryLockError>) -> io::Result<()> {
    try_lock_for(PATIENCE, try_lock).map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other(
            "another process keeps them locked; if it is suspended, resume it or end it",
        ),
        TryLockError::Error(error) => error,
    })
}

fn lock_file(folder: &Path) -> io::Result<File> {
    for part in [CONTENTS, RECORDS, STAGING, STAMPS] {
        create_private_folder(&folder.join(part))?;
    }
    private_file().open(folder.join("lock"))
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&HEXLOWER.encode(self.bytes()))
    }
}

impl From<ObjectId> for String {
    fn from(id: ObjectId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ObjectId {
    type Error = &'static str;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        Self::parse(hex).ok_or("not the id of a copy")
    }
}
