//! Reads a repository through the user's `git`. Nothing here writes to it.

use std::{
    collections::BTreeSet,
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{Config, Error, ErrorKind, Result, process::locate, vocabulary::Environment};

/// Output that projects often forget to ignore.
const ARTEFACTS: [&str; 7] = [
    "node_modules/",
    "__pycache__/",
    ".pytest_cache/",
    ".mypy_cache/",
    ".venv/",
    ".gradle/",
    "CMakeFiles/",
];
/// A hook that runs us sets these, and they would point git at another repository.
const OVERRIDES: [&str; 4] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"];

/// Every method blocks.
#[derive(Clone)]
pub struct Repository {
    pub root: PathBuf,
    git: PathBuf,
    environment: Environment,
}

#[derive(Default)]
pub struct FileListing {
    /// Tracked and untracked files.
    pub files: BTreeSet<PathBuf>,
    /// Ignored files, and ignored folders without their contents.
    pub ignored: BTreeSet<PathBuf>,
}

impl Repository {
    pub fn at(root: PathBuf, config: &Config) -> Result<Self> {
        let git = locate::find("git", &config.search_path())
            .ok_or_else(|| Error::invalid("a repair needs git, which is not on PATH"))?;
        let mut environment = config.launch_environment(None);
        environment.retain(|name, _| !OVERRIDES.iter().any(|other| name == other));
        Ok(Self { root, git, environment })
    }

    pub fn around(folder: &Path, config: &Config) -> Result<Self> {
        let inside = Self::at(folder.into(), config)?;
        let root = inside.path("--show-toplevel").map_err(|error| {
            Error::invalid(format!(
                "a repair needs a git repository, and {} is not in one ({error})",
                folder.display()
            ))
        })?;
        Ok(Self { root, ..inside })
    }

    /// Its root, and that of the main checkout if it is a linked worktree.
    pub fn roots(&self) -> Result<Vec<PathBuf>> {
        let main = self.path("--git-common-dir")?.parent().map(PathBuf::from);
        Ok([self.root.clone()].into_iter().chain(main.filter(|main| *main != self.root)).collect())
    }

    /// Held for as long as the file is. On Unix it locks the git folder itself, which writes nothing.
    pub fn lock(&self) -> Result<File> {
        let folder = self.path("--absolute-git-dir")?;
        let failed = |error| Error::invalid(format!("cannot lock {}: {error}", folder.display()));
        let file = if cfg!(windows) {
            File::create(folder.join("turnwire.lock"))
        } else {
            File::open(&folder)
        }
        .map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::Error(error)) => Err(failed(error)),
            Err(TryLockError::WouldBlock) => Err(Error::new(
                ErrorKind::Conflict,
                format!("another repair is running in {}", self.root.display()),
            )),
        }
    }

    pub fn listing(&self) -> Result<FileListing> {
        let excludes = ARTEFACTS.map(|name| format!("--exclude={name}"));
        let others = |more: &[&str]| {
            self.paths(
                &[
                    &["--others", "--exclude-standard"],
                    &excludes.each_ref().map(String::as_str)[..],
                    more,
                ]
                .concat(),
            )
        };
        let mut listing = FileListing {
            files: self.paths(&["--cached"])?,
            ignored: others(&["--ignored", "--directory"])?,
        };
        // Git also lists a folder that merely has nothing but ignored files in it.
        let holders = BTreeSet::from_iter(
            listing.ignored.iter().flat_map(|path| path.ancestors().skip(1)).map(PathBuf::from),
        );
        listing.ignored.retain(|path| !holders.contains(path));
        let is_cached = |path: &PathBuf| {
            path.ancestors().skip(1).any(|folder| {
                !folder.as_os_str().is_empty()
                    && self.root.join(folder).join("CACHEDIR.TAG").exists()
            })
        };
        listing.files.extend(others(&[])?.into_iter().filter(|path| !is_cached(path)));
        let is_nested = |path: &PathBuf| {
            !self.root.join(path).is_symlink() && self.root.join(path).join(".git").exists()
        };
        for nested in Vec::from_iter(listing.files.extract_if(.., is_nested)) {
            // A submodule that git cannot read is left out, as an ignored folder is.
            match (Self { root: self.root.join(&nested), ..self.clone() }).listing() {
                Ok(inner) => {
                    listing.files.extend(inner.files.iter().map(|path| nested.join(path)));
                    listing.ignored.extend(inner.ignored.iter().map(|path| nested.join(path)));
                }
                Err(_) => drop(listing.ignored.insert(nested)),
            }
        }
        Ok(listing)
    }

    pub fn conflicts(&self) -> Result<Vec<PathBuf>> {
        let entries = self.run(&["ls-files", "-z", "--unmerged"])?;
        let path = |entry: &[u8]| Some(path_of(&entry[memchr::memchr(b'\t', entry)? + 1..]));
        Ok(BTreeSet::from_iter(entries.split(|byte| *byte == 0).filter_map(path))
            .into_iter()
            .collect())
    }

    /// Those of `paths` that hold a conflict marker.
    pub fn still_marked(&self, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
        let marker = crate::repair::pattern(r"(?m)^(?:<{7}|>{7})(?: |\r?$)");
        let text = |path: &PathBuf| {
            Some(self.root.join(path))
                .filter(|path| path.is_file())
                .and_then(|path| std::fs::read(path).ok())
        };
        paths.retain(|path| {
            marker.is_match(&encoding_rs::UTF_8.decode(&text(path).unwrap_or_default()).0)
        });
        paths
    }

    /// What an agent must leave alone, each under its name.
    pub fn state(&self) -> [(&'static str, Vec<u8>); 5] {
        let read = |arguments: &[&str]| self.run(arguments).unwrap_or_default();
        [
            (
                "HEAD",
                [
                    read(&["symbolic-ref", "-q", "HEAD"]),
                    read(&["rev-parse", "-q", "--verify", "HEAD"]),
                ]
                .concat(),
            ),
            ("the refs", read(&["for-each-ref"])),
            ("the index", read(&["ls-files", "-z", "--stage"])),
            ("git's configuration", read(&["config", "--local", "--list"])),
            ("git's hooks", self.hooks().unwrap_or_default()),
        ]
    }

    fn hooks(&self) -> Option<Vec<u8>> {
        let entries = std::fs::read_dir(self.path("--git-common-dir").ok()?.join("hooks")).ok()?;
        let files = BTreeSet::from_iter(
            entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()),
        );
        let named = |file: &PathBuf| {
            [file.as_os_str().as_encoded_bytes(), &std::fs::read(file).unwrap_or_default()].concat()
        };
        Some(files.iter().flat_map(named).collect())
    }

    fn paths(&self, options: &[&str]) -> Result<BTreeSet<PathBuf>> {
        let names = self.run(&[&["ls-files", "-z"], options].concat())?;
        // Going by components drops the slash that git puts after a folder.
        let path = |name| path_of(name).components().collect();
        Ok(names.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(path).collect())
    }

    fn path(&self, option: &str) -> Result<PathBuf> {
        let printed = self.run(&["rev-parse", option])?;
        crate::service::intake::folder(
            &self.root.join(path_of(printed.strip_suffix(b"\n").unwrap_or(&printed))),
        )
    }

    fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut git = Command::new(&self.git);
        git.env_clear().envs(&self.environment).current_dir(&self.root).stdin(Stdio::null());
        // Out of the terminal's group, a Ctrl-C cannot spoil the list of partial changes.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut git, 0);
        match git
            .args(["--no-optional-locks", "-c", "core.fsmonitor=false"])
            .args(arguments)
            .output()
        {
            Ok(output) if output.status.success() => Ok(output.stdout),
            Ok(output) => Err(Error::invalid(format!(
                "git: {:.600}",
                String::from_utf8_lossy(&output.stderr).trim()
            ))),
            Err(error) => Err(Error::invalid(format!("cannot run git: {error}"))),
        }
    }
}

fn path_of(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    String::from_utf8_lossy(bytes).into_owned().into()
}

pub fn names(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| path.to_string_lossy().into()).collect()
}
