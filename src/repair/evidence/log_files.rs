//! Keeps whole logs where the agent can read them, for as long as the repair lasts.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use crate::{Result, plumbing::private_file, repair::blocking, service::family::LaunchFiles};

pub struct LogFiles {
    /// `None` if no temporary folder can be made. The agent then has only the excerpt.
    folder: Option<PathBuf>,
    _files: LaunchFiles,
}

impl LogFiles {
    pub fn new(mut files: LaunchFiles) -> Self {
        Self { folder: files.folder().ok(), _files: files }
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Gives the file's path, unless it could not be written.
    pub async fn write(&self, name: &str, log: &str) -> Option<PathBuf> {
        let (path, log) = (self.folder()?.join(name), log.to_owned());
        // An earlier attempt could have left a link under that name.
        let write = move || -> Result<_> {
            let file = private_file().create_new(true).open(&path);
            Ok(file.and_then(|mut file| file.write_all(log.as_bytes())).ok().map(|()| path))
        };
        blocking(write).await.ok()?
    }
}
