//! Reads a repository through the user's `git`. Nothing here writes to it, or runs a program that it names.

use std::{
    collections::BTreeSet,
    fs::{File, TryLockError},
    io::{self, BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError::Timeout},
    time::Duration,
};

use super::{
    objects::{HashKind, ObjectId},
    path::{TreePath, path_of},
    try_lock_for,
};
use crate::{Error, ErrorKind, Result, process::Launch, vocabulary::Environment};

/// How long a repair or a merge waits for another.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
/// Git waits for ever on a named pipe in the place of one of its files.
const PATIENCE: Duration = Duration::from_secs(120);
/// A hook that runs us sets these, and they would point git at another repository or change what a
/// path means.
const DROPPED_VARIABLES: [&str; 9] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_LITERAL_PATHSPECS",
    "GIT_GLOB_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
];

/// Every method blocks.
#[derive(Clone)]
pub struct Repository {
    pub root: PathBuf,
    git: PathBuf,
    environment: Environment,
}

/// The root of the checkout that holds `folder`. It runs nothing.
pub fn root_of(folder: &Path) -> Option<&Path> {
    // Codex's sandbox makes an empty `.git` to mount over.
    folder.ancestors().find(|root| root.join(".git/HEAD").exists() || root.join(".git").is_file())
}

impl Repository {
    pub fn at(root: PathBuf, git: PathBuf, mut environment: Environment) -> Self {
        environment.retain(|name, _| !DROPPED_VARIABLES.iter().any(|other| name == other));
        Self { root, git, environment }
    }

    /// Another checkout, read with the same program.
    pub fn beside(&self, root: PathBuf) -> Self {
        Self { root, ..self.clone() }
    }

    /// The same checkout, for commands that would start its filters.
    pub fn without_programs(&self) -> Result<Self> {
        let mut disarmed = self.clone();
        super::programs::impose(&self.settings_against_programs()?, &mut disarmed.environment);
        Ok(disarmed)
    }

    /// The git folder that all its worktrees share.
    pub fn common_folder(&self) -> Result<PathBuf> {
        self.path("--git-common-dir")
    }

    pub fn own_folder(&self) -> Result<PathBuf> {
        self.path("--absolute-git-dir")
    }

    /// Keeps repairs out, for as long as the file is held. On Unix it locks the git folder itself, which
    /// writes nothing.
    pub fn lock(&self) -> Result<File> {
        let folder = self.own_folder()?;
        let failed = |error| Error::invalid(format!("cannot lock {}: {error}", folder.display()));
        let file = if cfg!(windows) {
            File::create(folder.join("turnwire.lock"))
        } else {
            File::open(&folder)
        }
        .map_err(failed)?;
        // A merge is soon over. So is the copy of a lock that a child has between its fork and its exec.
        match try_lock_for(LOCK_PATIENCE, || file.try_lock()) {
            Ok(()) => Ok(file),
            Err(TryLockError::Error(error)) => Err(failed(error)),
            Err(TryLockError::WouldBlock) => {
                let root = self.root.display();
                let message =
                    format!("another repair is running in {root}, or a merge; wait for it");
                Err(Error::new(ErrorKind::Conflict, message))
            }
        }
    }

    pub fn hash_kind(&self) -> Result<HashKind> {
        let is_long = self.text(&["rev-parse", "--show-object-format"])? == "sha256";
        Ok(if is_long { HashKind::Sha256 } else { HashKind::Sha1 })
    }

    /// `None` if the name is of no commit, as `HEAD` before the first.
    pub fn commit(&self, name: &str) -> Option<ObjectId> {
        let name = format!("{name}^{{commit}}");
        ObjectId::parse(
            self.text(&["rev-parse", "-q", "--verify", "--end-of-options", &name]).ok()?,
        )
    }

    /// `None` if `HEAD` is detached.
    pub fn branch(&self) -> Option<String> {
        Some(self.text(&["symbolic-ref", "-q", "HEAD"]).ok()?.strip_prefix("refs/heads/")?.into())
    }

    /// Those of `paths` that an ignore rule matches, tracked or not.
    pub fn ignored<'a>(
        &self,
        paths: impl Iterator<Item = &'a TreePath>,
    ) -> Result<BTreeSet<TreePath>> {
        // Without the dot, a name that begins with a colon would be read as an option of its path.
        let input = Vec::from_iter(paths.flat_map(|path| [b"./", path.bytes(), b"\0"].concat()));
        let arguments = ["check-ignore", "--no-index", "--stdin", "-z"];
        let matched = self.exchange(&arguments, &input, &[0, 1], read_all)?;
        Ok(fields(&matched).filter_map(|path| path.get(2..)).map(TreePath::new).collect())
    }

    /// Gives each blob that git has to `take`, with its size.
    pub fn read_blobs(
        &self,
        ids: &[ObjectId],
        mut take: impl FnMut(ObjectId, u64, &mut dyn BufRead) -> io::Result<()>,
    ) -> Result<()> {
        let input = String::from_iter(ids.iter().map(|id| format!("{id}\n")));
        self.exchange(&["cat-file", "--batch"], input.as_bytes(), &[0], |output| {
            for id in ids {
                let mut header = String::new();
                output.read_line(&mut header)?;
                if let Some(Ok(size)) = header.split_whitespace().nth(2).map(str::parse) {
                    let mut content = io::Read::take(&mut *output, size);
                    take(*id, size, &mut content)?;
                    io::copy(&mut content, &mut io::sink())?;
                    output.skip_until(b'\n')?;
                }
            }
            Ok(())
        })
    }

    pub fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read(arguments)?).trim_end_matches('\n').into())
    }

    pub fn read(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.exchange(arguments, &[], &[0], read_all)
    }

    /// How to run git here, with no monitor and no work left in the background.
    pub fn launch(&self, arguments: &[&str]) -> Launch {
        let settings = ["core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false"];
        let options = settings.into_iter().flat_map(|setting| ["-c", setting]);
        let options = options.chain(["--no-optional-locks"]);
        Launch {
            program: self.git.clone(),
            arguments: options.chain(arguments.iter().copied()).map(String::from).collect(),
            environment: self.environment.clone(),
            folder: Some(self.root.clone()),
        }
    }

    fn path(&self, option: &str) -> Result<PathBuf> {
        let printed = self.read(&["rev-parse", option])?;
        let path = self.root.join(path_of(printed.strip_suffix(b"\n").unwrap_or(&printed)));
        dunce::canonicalize(&path)
            .map_err(|error| Error::invalid(format!("cannot find {}: {error}", path.display())))
    }

    pub fn exchange<T>(
        &self,
        arguments: &[&str],
        input: &[u8],
        good_codes: &[i32],
        read: impl FnOnce(&mut dyn BufRead) -> io::Result<T>,
    ) -> Result<T> {
        let Launch { program, arguments, environment, .. } = self.launch(arguments);
        let mut git = Command::new(program);
        git.arg("--work-tree=.")
            .args(arguments)
            .env_clear()
            .envs(environment)
            .current_dir(&self.root);
        // A partial clone would fetch what it lacks, through a program that its settings name.
        git.envs([("GIT_ALLOW_PROTOCOL", "none"), ("GIT_NO_REPLACE_OBJECTS", "1")]);
        git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Out of the terminal's group, a Ctrl-C cannot spoil the list of an interrupted turn's changes.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut git, 0);
        let unstarted =
            |error| Error::invalid(format!("cannot run git in {}: {error}", self.root.display()));
        let mut child = git.spawn().map_err(unstarted)?;
        let (stdin, stdout, stderr) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (value, said) = std::thread::scope(|threads| {
            let ((reading, finished), child) = (mpsc::channel::<()>(), &mut child);
            threads.spawn(move || {
                (finished.recv_timeout(PATIENCE) == Err(Timeout)).then(|| child.kill())
            });
            threads.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
            let said = threads
                .spawn(|| stderr.and_then(|stderr| read_all(&mut BufReader::new(stderr)).ok()));
            let value = stdout.map(|stdout| read(&mut BufReader::with_capacity(64 << 10, stdout)));
            let said = super::joined(said).unwrap_or_default();
            drop(reading);
            (value, said)
        });
        let code = child.wait().map_err(unstarted)?.code();
        let value = value
            .unwrap_or_else(|| Err(io::ErrorKind::BrokenPipe.into()))
            .map_err(super::failed)?;
        match code {
            Some(code) if good_codes.contains(&code) => Ok(value),
            Some(_) => {
                Err(Error::invalid(format!("git: {:.600}", String::from_utf8_lossy(&said).trim())))
            }
            None => Err(Error::new(
                ErrorKind::Timeout,
                format!("git was killed, or did not end within {PATIENCE:?}"),
            )),
        }
    }
}

pub fn read_all(output: &mut dyn BufRead) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    output.read_to_end(&mut bytes).map(|_| bytes)
}

/// The parts of what git prints with `-z`.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

/// Paths as git reads them with `-z --stdin`.
pub fn path_list(paths: &[TreePath]) -> Vec<u8> {
    paths.iter().flat_map(|path| [path.bytes(), b"\0"].concat()).collect()
}

/// Splits a line of `ls-tree` or `ls-files --stage` into its words and its path.
pub fn entry(line: &[u8]) -> Option<(std::str::SplitAsciiWhitespace<'_>, &[u8])> {
    let tab = memchr::memchr(b'\t', line)?;
    Some((str::from_utf8(&line[..tab]).ok()?.split_ascii_whitespace(), &line[tab + 1..]))
}
