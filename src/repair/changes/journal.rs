//! Finds what an agent changed, and keeps both versions of those files.
//!
//! A snapshot is a plain copy in our own folder, so no filter or line-ending rule of git touches
//! it. It lasts for one run of the agent. Every method blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio_util::sync::CancellationToken;

use super::git::{FileListing, Repository};
use crate::store::files::{create_private_folder, private_file};

const LARGEST_COPY: u64 = 64 << 20;
/// Ignored files up to this size are watched too, if they are text: `.env` is worth restoring.
const LARGEST_IGNORED: u64 = 1 << 20;
/// Codex's sandbox makes these folders to mount over, and leaves them if it is killed.
const MOUNT_POINTS: [&str; 3] = [".agents", ".aws", ".codex"];
const SNAPSHOT: &str = "snapshot";
const MANIFEST: &str = "snapshot/manifest.json";
const CHANGES: &str = "changes.json";

#[derive(Clone)]
pub struct Journal {
    pub repository: Repository,
    pub folder: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    /// Relative to the root. A `PathBuf` could not be stored unless it were UTF-8.
    pub path: OsString,
    pub before: Version,
    pub after: Version,
    /// Whether builds may write it: it is new, the first build wrote it, or it is a lock file.
    pub is_output: bool,
    /// What our own rerun then made of such a file.
    pub rebuilt: Option<Version>,
    /// The modes that its folders had, from the innermost.
    pub folder_modes: Vec<Option<u32>>,
    pub is_ignored: bool,
    /// When the agent that first changed it began.
    pub since: SystemTime,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Version {
    Absent,
    /// `copy` is a file in the journal's folder.
    File {
        mode: u32,
        copy: String,
    },
    Link(OsString),
    /// Too large to copy, or unreadable.
    Uncopied {
        size: u64,
        modified: Option<SystemTime>,
    },
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    taken: SystemTime,
    files: Vec<(OsString, Version)>,
    /// The files that were written while the build ran.
    outputs: BTreeSet<OsString>,
    folder_modes: Vec<(OsString, u32)>,
    ignored: Vec<OsString>,
    absent_mount_points: Vec<String>,
}

impl Journal {
    /// Gives up early, leaving no snapshot, if `cancel` fires. The repair's first build began at `built`.
    pub fn snapshot(&self, built: SystemTime, cancel: &CancellationToken) -> io::Result<()> {
        create_private_folder(&self.folder.join(SNAPSHOT))?;
        let listing = self.listing()?;
        let mut files: Vec<(OsString, _)> = Vec::new();
        for (number, path) in self.watched(&listing).enumerate() {
            if cancel.is_cancelled() {
                return fs::remove_dir_all(self.folder.join(SNAPSHOT));
            }
            files.push((path.into(), self.copy(path, format!("{SNAPSHOT}/{number}"))?));
        }
        let is_output = |path: &&OsString| {
            self.repository
                .root
                .join(path)
                .metadata()
                .and_then(|about| about.modified())
                .is_ok_and(|time| time > built)
        };
        let outputs = files.iter().map(|(path, _)| path).filter(is_output).cloned().collect();
        let folders = BTreeSet::from_iter(
            listing.files.iter().chain(&listing.ignored).flat_map(|path| path.ancestors().skip(1)),
        );
        let with_mode = |folder: &Path| {
            let about = self
                .repository
                .root
                .join(folder)
                .symlink_metadata()
                .ok()
                .filter(fs::Metadata::is_dir)?;
            Some((folder.into(), mode(&about)))
        };
        let folder_modes = folders.into_iter().filter_map(with_mode).collect();
        let ignored = listing.ignored.into_iter().map(Into::into).collect();
        let absent_mount_points = MOUNT_POINTS
            .into_iter()
            .filter(|name| !self.repository.root.join(name).exists())
            .map(Into::into)
            .collect();
        self.save(
            MANIFEST,
            &Manifest {
                taken: SystemTime::now(),
                files,
                outputs,
                folder_modes,
                ignored,
                absent_mount_points,
            },
        )
    }

    /// Whether there is a snapshot that was never compared, as after a crash.
    pub fn is_unsettled(&self) -> bool {
        self.folder.join(MANIFEST).exists()
    }

    /// Adds what has changed since the snapshot, drops the snapshot, and gives all changes so far.
    pub fn settle(&self) -> io::Result<Vec<Change>> {
        let earlier = self.changes()?;
        let Some(manifest) = self.load::<Manifest>(MANIFEST)? else { return Ok(earlier) };
        for name in &manifest.absent_mount_points {
            // This removes only an empty folder.
            let _ = fs::remove_dir(self.repository.root.join(name));
        }
        let mut changes =
            BTreeMap::from_iter(earlier.into_iter().map(|change| (change.path.clone(), change)));
        let ignored = BTreeSet::from_iter(manifest.ignored.iter().map(Path::new));
        let is_ignored = |path: &Path| path.ancestors().any(|part| ignored.contains(part));
        let mut files = BTreeMap::from_iter(manifest.files);
        // Even with the git folder gone, the snapshot's own files can be compared and restored. And
        // a file that an edit of `.gitignore` has brought to light is not new.
        let listing = self.listing().unwrap_or_default();
        for path in self.watched(&listing).filter(|path| !is_ignored(path)) {
            files.entry(path.into()).or_insert(Version::Absent);
        }
        // A file that only the agent's new ignore rule hides must still show in the diff.
        let has_new_rules = files.iter().any(|(path, before)| {
            holds_ignore_rules(path.as_ref()) && !self.holds(path.as_ref(), before)
        });
        let lock_file = crate::repair::pattern(r"[.-]lock(\.\w+)?$|go\.sum$");
        let modes = BTreeMap::from_iter(manifest.folder_modes);
        for (path, before) in files {
            if self.holds(path.as_ref(), &before) {
                continue;
            }
            let after = self.copy(path.as_ref(), fresh_name())?;
            let first = match changes.remove(&path) {
                Some(first) => first,
                None => Change {
                    is_ignored: is_ignored(path.as_ref())
                        || !has_new_rules && listing.ignored.contains(Path::new(&path)),
                    is_output: before == Version::Absent
                        || manifest.outputs.contains(&path)
                        || lock_file.is_match(&path.to_string_lossy()),
                    rebuilt: None,
                    folder_modes: Path::new(&path)
                        .ancestors()
                        .skip(1)
                        .map(|folder| modes.get(folder.as_os_str()).copied())
                        .collect(),
                    path: path.clone(),
                    before: self.keep(before)?,
                    after: Version::Absent,
                    since: manifest.taken,
                },
            };
            if !self.holds(path.as_ref(), &first.before) {
                changes.insert(path, Change { after, ..first });
            }
        }
        let changes: Vec<_> = changes.into_values().collect();
        self.save(CHANGES, &changes)?;
        fs::remove_file(self.folder.join(MANIFEST))?;
        fs::remove_dir_all(self.folder.join(SNAPSHOT)).map(|()| changes)
    }

    /// Notes what a rerun wrote, so that undo does not take that for somebody's later edit.
    pub fn note_rerun(&self) -> io::Result<()> {
        let mut changes = self.changes()?;
        for change in &mut changes {
            if change.is_output && !self.holds(change.path.as_ref(), &change.after) {
                change.rebuilt = Some(self.copy(change.path.as_ref(), fresh_name())?);
            }
        }
        self.save(CHANGES, &changes)
    }

    pub fn changes(&self) -> io::Result<Vec<Change>> {
        Ok(self.load(CHANGES)?.unwrap_or_default())
    }

    /// Whether the file is now this version of it.
    pub fn holds(&self, path: &Path, version: &Version) -> bool {
        match (self.look(path), version) {
            (Version::File { mode, .. }, Version::File { mode: kept, copy }) => {
                mode == *kept
                    && fs::read(self.repository.root.join(path)).ok()
                        == fs::read(self.folder.join(copy)).ok()
            }
            (now, _) => now == *version,
        }
    }

    /// A version's text, unless it is binary or was not copied. An absent file has none.
    pub fn text(&self, version: &Version) -> Option<String> {
        match version {
            Version::Absent => Some(String::new()),
            Version::Link(target) => Some(format!("a link to {}\n", target.display())),
            Version::File { copy, .. } => {
                let bytes = fs::read(self.folder.join(copy)).ok()?;
                Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
                    .filter(|text| !text.contains('\0'))
            }
            Version::Uncopied { .. } => None,
        }
    }

    fn listing(&self) -> io::Result<FileListing> {
        let mut listing = self.repository.listing().map_err(io::Error::other)?;
        // The data folder may be inside the repository.
        if let Some(data) =
            self.folder.ancestors().nth(2).and_then(|data| dunce::canonicalize(data).ok())
        {
            for paths in [&mut listing.files, &mut listing.ignored] {
                paths.retain(|path| {
                    self.repository.root.starts_with(&data)
                        || !self.repository.root.join(path).starts_with(&data)
                });
            }
        }
        Ok(listing)
    }

    fn watched<'a>(&'a self, listing: &'a FileListing) -> impl Iterator<Item = &'a PathBuf> {
        let is_small = |path: &&PathBuf| is_small_text(&self.repository.root.join(path));
        listing.files.iter().chain(listing.ignored.iter().filter(is_small))
    }

    /// What is at `path`, without its content. Nothing is looked at through a linked folder.
    fn look(&self, path: &Path) -> Version {
        let path = self.repository.root.join(path);
        let is_direct = path
            .parent()
            .is_some_and(|parent| dunce::canonicalize(parent).is_ok_and(|real| real == parent));
        match path.symlink_metadata() {
            Ok(about) if is_direct && about.is_symlink() => {
                Version::Link(fs::read_link(path).unwrap_or_default().into())
            }
            Ok(about) if is_direct && about.is_file() => {
                if about.len() <= LARGEST_COPY && File::open(path).is_ok() {
                    Version::File { mode: mode(&about), copy: String::new() }
                } else {
                    Version::Uncopied { size: about.len(), modified: about.modified().ok() }
                }
            }
            _ => Version::Absent,
        }
    }

    fn copy(&self, path: &Path, copy: String) -> io::Result<Version> {
        let version = self.look(path);
        let Version::File { mode, .. } = version else { return Ok(version) };
        let mut target = private_file()
            .append(false)
            .write(true)
            .truncate(true)
            .open(self.folder.join(&copy))?;
        io::copy(&mut File::open(self.repository.root.join(path))?, &mut target)?;
        Ok(Version::File { mode, copy })
    }

    /// Makes a version outlast the snapshot.
    fn keep(&self, version: Version) -> io::Result<Version> {
        let Version::File { mode, copy } = version else { return Ok(version) };
        let name = fresh_name();
        let mut kept = private_file().open(self.folder.join(&name))?;
        io::copy(&mut File::open(self.folder.join(copy))?, &mut kept)?;
        Ok(Version::File { mode, copy: name })
    }

    fn save(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        io::Write::write_all(&mut file, &serde_json::to_vec(value)?)?;
        Ok(file.persist(self.folder.join(name)).map(drop)?)
    }

    fn load<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        match fs::read(self.folder.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
        }
    }
}

impl Change {
    pub fn name(&self) -> String {
        self.path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
    }

    pub fn is_of_ignore_rules(&self) -> bool {
        holds_ignore_rules(self.path.as_ref())
    }
}

fn holds_ignore_rules(path: &Path) -> bool {
    path.ends_with(".gitignore")
}

fn fresh_name() -> String {
    crate::plumbing::random()
}

fn is_small_text(path: &Path) -> bool {
    let mut start = Vec::new();
    path.symlink_metadata().is_ok_and(|about| about.is_file() && about.len() <= LARGEST_IGNORED)
        && File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start)).is_ok()
        && !start.contains(&0)
}

fn mode(about: &fs::Metadata) -> u32 {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::mode(about) & 0o7777;
    #[cfg(not(unix))]
    about.permissions().readonly().into()
}
