//! A throwaway copy of a checkout, in which a build can run and change nothing of the user's.

use std::{
    fs::{self, File, Metadata},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{
    Coverage, Objects, Repository, TreePath, Version,
    disk::{Kind, Stat, link, set_mode},
    git, in_parallel,
    path::path_of,
};
use crate::{Error, Result};

/// In a larger file, paths into the original stay.
const LARGEST_RELOCATED: u64 = 1 << 20;

pub struct Throwaway {
    pub root: PathBuf,
    original: PathBuf,
}

impl Throwaway {
    /// Copies ignored files too, since a build needs its dependencies. It refuses more than `limit` bytes.
    pub fn of(
        original: &Repository,
        parent: &Path,
        coverage: &Coverage,
        limit: u64,
    ) -> Result<Self> {
        let parent = dunce::canonicalize(parent).map_err(unusable)?;
        let entries = list(&original.root, &[&parent, &coverage.data_folder], coverage)?;
        require_room(&parent, entries.iter().map(|(_, about)| about.len()).sum(), limit)?;
        // Some tools take a project's name from its folder.
        let copy = Self {
            root: parent.join(original.root.file_name().unwrap_or("root".as_ref())),
            original: original.root.clone(),
        };
        fs::create_dir(&copy.root).map_err(unusable)?;
        // Without it a build may fail, which the caller finds out.
        let _ = copy.borrow_history(original);
        let (folders, files): (Vec<_>, Vec<_>) =
            entries.iter().partition(|(_, about)| about.is_dir());
        for (path, _) in folders {
            fs::create_dir(copy.root.join(path)).map_err(unusable)?;
        }
        let copy_one = |(path, about): &&(PathBuf, Metadata)| {
            coverage.check_cancelled()?;
            copy.copy_entry(path, about)
                .map_err(|error| Error::invalid(format!("cannot copy {}: {error}", path.display())))
        };
        in_parallel(&files, copy_one).into_iter().collect::<Result<()>>()?;
        // What was built from the tracked files is then out of date, and is built again.
        let now = SystemTime::now();
        for path in git::fields(&original.read(&["ls-files", "-z"])?) {
            let file = copy.root.join(TreePath::new(path).to_path());
            if Stat::at(&file).is_some_and(|stat| stat.kind == Kind::File) {
                let _ = File::open(file).and_then(|file| file.set_modified(now));
            }
        }
        Ok(copy)
    }

    /// Makes `path` hold `version`, or the same kind of file with `text` in it.
    pub fn put(
        &self,
        path: &TreePath,
        version: Version,
        text: Option<&str>,
        objects: &Objects,
    ) -> Result<()> {
        let file = self.root.join(path.to_path());
        let put = || {
            let folder = file.parent().unwrap_or(&self.root);
            // A link on the way could lead out of the copy.
            if version.is_uncovered() || folder.ancestors().any(Path::is_symlink) {
                return Err(io::Error::other("it is very large, or behind a link"));
            }
            let _ = fs::remove_file(&file).or_else(|_| fs::remove_dir_all(&file));
            match version {
                Version::File { id, mode } => {
                    fs::create_dir_all(folder)?;
                    let content =
                        text.map_or_else(|| objects.content(id), |text| Ok(text.into()))?;
                    self.write(&file, content)?;
                    set_mode(&file, mode)
                }
                Version::Link(id) => {
                    fs::create_dir_all(folder)?;
                    self.link(&path_of(&objects.content(id)?), &file)
                }
                _ => Ok(()),
            }
        };
        put().map_err(|error| Error::invalid(format!("cannot put back {}: {error}", path.name())))
    }

    /// `text`, with each path into the original turned into one into the copy.
    pub fn relocated(&self, text: &str) -> String {
        let (old, new) = (self.original.to_string_lossy(), self.root.to_string_lossy());
        let is_in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
        let (mut result, mut copied) = (String::new(), 0);
        for (start, _) in text.match_indices(&*old) {
            let end = start + old.len();
            if !text[..start].ends_with(is_in_name) && !text[end..].starts_with(is_in_name) {
                result.extend([&text[copied..start], &new]);
                copied = end;
            }
        }
        result + &text[copied..]
    }

    /// Gives the copy a git folder of its own, which reads the original's objects.
    fn borrow_history(&self, original: &Repository) -> Result<()> {
        let (copy, git) = (original.beside(self.root.clone()), self.root.join(".git"));
        let format = original.text(&["rev-parse", "--show-object-format"])?;
        copy.read(&[
            "--git-dir=.git",
            "init",
            "-q",
            "--template=",
            &format!("--object-format={format}"),
        ])?;
        let common = original.common_folder()?;
        let refs = original.read(&["for-each-ref", "--format=%(objectname) %(refname)"])?;
        let head = match original.branch() {
            Some(branch) => format!("ref: refs/heads/{branch}"),
            None => original.text(&["rev-parse", "HEAD"])?,
        };
        for (name, content) in [
            ("objects/info/alternates", common.join("objects").as_os_str().as_encoded_bytes()),
            ("packed-refs", &refs),
            ("HEAD", head.as_bytes()),
        ] {
            fs::write(git.join(name), content).map_err(unusable)?;
        }
        let _ = fs::copy(common.join("shallow"), git.join("shallow"));
        let staged = original.read(&["ls-files", "-z", "--stage"])?;
        copy.exchange(&["update-index", "-z", "--index-info"], &staged, &[0], git::read_all)
            .map(drop)
    }

    fn copy_entry(&self, path: &Path, about: &Metadata) -> io::Result<()> {
        let original = &self.original;
        let (from, to) = (original.join(path), self.root.join(path));
        if about.is_symlink() {
            let target = match dunce::canonicalize(&from) {
                Ok(real) if !real.starts_with(original) => real,
                _ => fs::read_link(&from)?,
            };
            return self.link(&target, &to);
        }
        match self.copy_content(&from, &to, about) {
            // The user's own build cannot read those either.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
                ) =>
            {
                Ok(())
            }
            copied => copied.map(|()| {
                drop(File::open(&to).and_then(|file| file.set_modified(about.modified()?)))
            }),
        }
    }

    /// A link into the original would let the build write there.
    fn link(&self, target: &Path, file: &Path) -> io::Result<()> {
        match target.strip_prefix(&self.original) {
            Ok(inner) => link(&self.root.join(inner), file),
            Err(_) => link(target, file),
        }
    }

    fn copy_content(&self, from: &Path, to: &Path, about: &Metadata) -> io::Result<()> {
        if about.len() > LARGEST_RELOCATED {
            return fs::copy(from, to).map(drop);
        }
        self.write(to, fs::read(from)?)?;
        fs::set_permissions(to, about.permissions())
    }

    /// Generated files name their own place. Left so, an environment's `pip` would install into the original.
    fn write(&self, file: &Path, content: Vec<u8>) -> io::Result<()> {
        match str::from_utf8(&content) {
            Ok(text) if !text.contains('\0') => fs::write(file, self.relocated(text)),
            _ => fs::write(file, content),
        }
    }
}

/// Each folder comes before what is in it.
fn list(root: &Path, ours: &[&Path], coverage: &Coverage) -> Result<Vec<(PathBuf, Metadata)>> {
    let (mut entries, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        coverage.check_cancelled()?;
        for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
            let (path, whole) = (folder.join(entry.file_name()), entry.path());
            let Ok(about) = entry.metadata() else { continue };
            let is_wanted = match about.is_dir() {
                _ if entry.file_name() == ".git" || ours.contains(&&*whole) => false,
                true => !is_build_cache(&whole),
                false => about.is_file() || about.is_symlink(),
            };
            if is_wanted {
                folders.extend(about.is_dir().then(|| path.clone()));
                entries.push((path, about));
            }
        }
    }
    Ok(entries)
}

/// Such a folder is large or is tied to its place, and a build makes it again.
fn is_build_cache(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).exists();
    has("CACHEDIR.TAG") && !has("pyvenv.cfg")
        || has("CMakeCache.txt") && !has("CMakeLists.txt")
        || folder.ends_with("__pycache__")
}

fn require_room(folder: &Path, bytes: u64, limit: u64) -> Result<()> {
    if bytes > limit {
        return Err(Error::past_limit(
            "the project is too large to copy",
            "experiment_bytes",
            limit as usize,
        ));
    }
    #[cfg(unix)]
    if rustix::fs::statvfs(folder)
        .is_ok_and(|disk| bytes > disk.f_bavail.saturating_mul(disk.f_frsize) / 2)
    {
        return Err(unusable("the copy would take more than half of its free space; set TMPDIR"));
    }
    #[cfg(not(unix))]
    let _ = folder;
    Ok(())
}

fn unusable(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the temporary folder cannot be used: {why}"))
}
