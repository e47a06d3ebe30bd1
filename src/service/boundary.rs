//! Keeps the edits of an engine with no sandbox inside its folders, and reads what they would change.

use std::{
    fs,
    io::ErrorKind,
    path::{Component, Path, PathBuf},
};

use crate::{Posture, SessionSpec, wire::diff::FileText};

/// A larger file is not read for a diff.
const LARGEST_FILE: u64 = 8 << 20;
/// Git and the engines run what is written in these.
const PROTECTED: [&str; 8] = [
    ".git",
    ".claude",
    ".mcp.json",
    ".codex",
    ".gemini",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
];

/// A session's folders, which are canonical.
#[derive(Clone)]
pub struct Boundary {
    cwd: PathBuf,
    added: Vec<PathBuf>,
    posture: Posture,
}

impl Boundary {
    pub fn of(spec: &SessionSpec) -> Self {
        Self { cwd: spec.cwd.clone(), added: spec.add_dirs.clone(), posture: spec.posture }
    }

    /// Whether `path` is inside one of the folders, once links are followed, and is not protected.
    pub fn may_edit(&self, path: &str) -> bool {
        let is_harmless = |part: Component| matches!(part, Component::Normal(name) if !PROTECTED.iter().any(|kept| name.eq_ignore_ascii_case(kept)));
        let Some(path) = resolve(&self.cwd.join(path)) else { return false };
        let mut inner =
            self.folders().filter_map(|folder| path.strip_prefix(folder).ok()).peekable();
        inner.peek().is_some() && inner.all(|inner| inner.components().all(is_harmless))
    }

    /// Whether `path` is inside one of the folders, once links are followed.
    pub fn contains(&self, path: &str) -> bool {
        resolve(&self.cwd.join(path))
            .is_some_and(|path| self.folders().any(|folder| path.starts_with(folder)))
    }

    fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.cwd].into_iter().chain(&self.added)
    }

    /// A refused edit must not bring a file from beyond the posture into the transcript.
    pub fn read(&self, path: &str) -> FileText {
        let file = self.cwd.join(path);
        let is_readable = self.posture.can_ask() || self.posture.can_write() && self.may_edit(path);
        match fs::metadata(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => FileText::Absent,
            Ok(about) if is_readable && about.is_file() && about.len() <= LARGEST_FILE => {
                fs::read_to_string(file).map_or(FileText::Unknown, FileText::Text)
            }
            _ => FileText::Unknown,
        }
    }
}

/// Where a file that may not exist yet would be. `None` behind a dangling link.
pub fn resolve(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    Some(dunce::canonicalize(existing).ok()?.join(path.strip_prefix(existing).ok()?))
}
