//! Which sessions to list.

use std::path::{Path, PathBuf};

/// Which sessions [`Service::sessions`](crate::Service::sessions) gives.
#[derive(Clone, Debug)]
#[must_use]
pub struct Listing {
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) roots: Vec<PathBuf>,
    pub(crate) before: u64,
    pub(crate) is_unfinished: bool,
    pub(crate) is_waiting: bool,
    pub(crate) limit: usize,
}

impl Listing {
    /// The newest `limit` sessions.
    pub fn newest(limit: usize) -> Self {
        Self {
            cwd: None,
            roots: Vec::new(),
            before: u64::MAX,
            is_unfinished: false,
            is_waiting: false,
            limit,
        }
    }

    /// Only those that work in this very folder.
    pub fn in_folder(mut self, cwd: impl AsRef<Path>) -> Self {
        self.cwd = Some(cwd.as_ref().into());
        self
    }

    /// Only those that work in or below this folder. Repeat it to allow several.
    pub fn under(mut self, root: impl AsRef<Path>) -> Self {
        self.roots.push(root.as_ref().into());
        self
    }

    /// Only those with a turn that is queued or running.
    pub fn unfinished(mut self) -> Self {
        self.is_unfinished = true;
        self
    }

    /// Only those with an open ask.
    pub fn waiting(mut self) -> Self {
        self.is_waiting = true;
        self
    }

    /// The page after the one that ended with this [`number`](crate::SessionInfo::number).
    pub fn before(mut self, number: u64) -> Self {
        self.before = number;
        self
    }
}
