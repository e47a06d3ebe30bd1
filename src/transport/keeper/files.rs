//! A keeper's two files: the socket that it listens on, and a lock that it holds for as long as it lives.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::{Error, ErrorKind, Result, plumbing::random, process::Launch};

#[cfg(unix)]
pub type Socket = tokio::net::UnixStream;
#[cfg(not(unix))]
pub type Socket = tokio::io::DuplexStream;

#[derive(Clone)]
pub struct KeeperFiles {
    pub(super) lock: PathBuf,
}

impl KeeperFiles {
    pub fn new(folder: &Path, engine: &str) -> Self {
        Self { lock: folder.join(engine) }
    }

    /// The engines that have a lock in `folder`, each with its age.
    pub fn list(folder: &Path) -> Vec<(String, std::time::Duration)> {
        let engine = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok().filter(|name| !name.contains('.'))?;
            Some((name, entry.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default()))
        };
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(engine).collect()
    }

    /// Fails unless keepers can listen in `folder`.
    pub fn check(folder: &Path) -> Result<()> {
        let socket = Self::new(folder, &random()).socket();
        #[cfg(unix)]
        let refusal = std::os::unix::net::SocketAddr::from_pathname(&socket).err().map(|_| {
            format!("{} is too long a path for a socket; move the data folder", socket.display())
        });
        #[cfg(not(unix))]
        let refusal = Some(format!("{} would be a Unix socket", socket.display()));
        refusal.map_or(Ok(()), |why| {
            Err(Error::new(ErrorKind::Unsupported, format!("engines cannot be kept: {why}")))
        })
    }

    pub fn remove(&self) {
        let _ = (fs::remove_file(self.socket()), fs::remove_file(&self.lock));
    }

    fn socket(&self) -> PathBuf {
        self.lock.with_extension("sock")
    }

    /// Both files are made here and passed on, so the keeper counts as alive from the start. This gives its
    /// first connection, without which it exits at once.
    #[cfg(unix)]
    pub(super) fn spawn(&self, keeper: &Path, launch: &Launch, tag: &str) -> io::Result<Socket> {
        use std::os::{
            fd::OwnedFd,
            unix::net::{UnixListener, UnixStream},
        };

        use crate::plumbing::{create_private_folder, private_file};

        self.lock.parent().map(create_private_folder).transpose()?;
        let listener = OwnedFd::from(UnixListener::bind(self.socket())?);
        let first = UnixStream::connect(self.socket())?;
        first.set_nonblocking(true)?;
        let lock = private_file().open(&self.lock)?;
        lock.lock()?;
        let mut command = tokio::process::Command::new(keeper);
        command.arg("keeper").env_clear().envs(&launch.environment).env(tag, "1").current_dir("/");
        command.stdin(listener).stdout(lock).stderr(std::process::Stdio::null()).spawn()?;
        Socket::from_std(first)
    }

    #[cfg(unix)]
    pub(super) async fn connect(&self) -> io::Result<Socket> {
        Socket::connect(self.socket()).await
    }

    #[cfg(not(unix))]
    pub(super) fn spawn(&self, _: &Path, _: &Launch, _: &str) -> io::Result<Socket> {
        Err(io::ErrorKind::Unsupported.into())
    }

    #[cfg(not(unix))]
    pub(super) async fn connect(&self) -> io::Result<Socket> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
