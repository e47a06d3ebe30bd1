//! A path inside a repository, as git spells it.

use std::{
    borrow::{Borrow, Cow},
    ffi::OsStr,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// How many paths a message spells out.
pub const NAMED_PATHS: usize = 40;

/// Bytes with `/` between the names, relative to the root. The root itself is empty. A folder sorts
/// before all that is in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct TreePath(Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Text(String),
    Bytes(Vec<u8>),
}

impl TreePath {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into())
    }

    pub fn of(relative: &Path) -> Self {
        relative.iter().fold(Self::default(), |path, name| path.join(name))
    }

    pub fn join(&self, name: &OsStr) -> Self {
        let separator: &[u8] = if self.0.is_empty() { b"" } else { b"/" };
        Self([&self.0, separator, name.as_encoded_bytes()].concat())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn file_name(&self) -> &[u8] {
        self.0.rsplit(|byte| *byte == b'/').next().unwrap_or_default()
    }

    /// The folders that it is in, from the outermost, without the root.
    pub fn folders(&self) -> impl Iterator<Item = Self> {
        memchr::memchr_iter(b'/', &self.0).map(|end| Self::new(&self.0[..end]))
    }

    pub fn is_inside(&self, folder: &Self) -> bool {
        let rest = self.0.strip_prefix(&folder.0[..]);
        rest.is_some_and(|rest| folder.0.is_empty() || rest.starts_with(b"/"))
    }

    pub fn to_path(&self) -> PathBuf {
        path_of(&self.0)
    }

    pub fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

impl Borrow<[u8]> for TreePath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl From<Stored> for TreePath {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Text(text) => Self::new(text),
            Stored::Bytes(bytes) => Self(bytes),
        }
    }
}

impl From<TreePath> for Stored {
    fn from(path: TreePath) -> Self {
        String::from_utf8(path.0).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text)
    }
}

pub fn path_of(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    String::from_utf8_lossy(bytes).into_owned().into()
}

pub fn names<'a>(paths: impl IntoIterator<Item = &'a TreePath>) -> Vec<String> {
    paths.into_iter().map(|path| path.name().into()).collect()
}

/// A list for a message.
pub fn named(paths: &[String]) -> String {
    let list = paths[..paths.len().min(NAMED_PATHS)].join(", ");
    match paths.len().saturating_sub(NAMED_PATHS) {
        0 => list,
        more => format!("{list} and {more} more"),
    }
}
