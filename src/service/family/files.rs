//! Reads an engine's settings, and holds what we must give it as files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use crate::{Error, Result, process::locate, vocabulary::Environment};

const LARGEST_FILE: u64 = 8 << 20;

/// The text of a regular file. A project could have a pipe or a device under any name.
pub fn read(path: &Path) -> Option<String> {
    fs::metadata(path).ok().filter(|about| about.is_file() && about.len() <= LARGEST_FILE)?;
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into())
}

pub fn unreadable(path: &Path, why: &str) -> Error {
    Error::invalid(format!(
        "{} cannot be read, so its rules could not be kept: {why}; mend it or move it away",
        path.display()
    ))
}

/// A private folder among the temporary files. It is made when first needed, and deleted when dropped.
pub struct LaunchFiles {
    parent: PathBuf,
    prefix: String,
    folder: Option<TempDir>,
}

impl LaunchFiles {
    /// `tag` names the folder's use, so that the next with that tag clears what a kill has left.
    pub fn new(environment: &Environment, tag: &str) -> Self {
        let chosen = locate::variable(environment, "TMPDIR").map(PathBuf::from);
        let parent =
            chosen.filter(|folder| folder.is_absolute()).unwrap_or_else(std::env::temp_dir);
        Self { parent, prefix: format!("{}-", tag.to_lowercase()), folder: None }
    }

    /// Gives the file's path.
    pub fn write(&mut self, name: &str, text: &str) -> Result<String> {
        let path = self.folder()?.join(name);
        fs::write(&path, text).map_err(|error| self.unwritable(error))?;
        Ok(path.to_string_lossy().into())
    }

    pub fn folder(&mut self) -> Result<PathBuf> {
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => self.make_folder().map_err(|error| self.unwritable(error))?,
        };
        Ok(self.folder.insert(folder).path().into())
    }

    fn unwritable(&self, error: std::io::Error) -> Error {
        Error::engine(format!(
            "cannot write in {}: {error}; set TMPDIR to a writable folder",
            self.parent.display()
        ))
    }

    /// Deletes what a killed process has left.
    pub fn clear(&self) {
        for entry in fs::read_dir(&self.parent).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(&self.prefix) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    fn make_folder(&self) -> std::io::Result<TempDir> {
        self.clear();
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        builder.prefix(&self.prefix).tempdir_in(&self.parent)
    }
}
