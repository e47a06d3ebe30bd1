//! Keeps the edits of an engine with no sandbox inside its folders, and reads what they would change.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::saving;
use crate::{
    Posture, SessionSpec,
    wire::{diff::FileText, opencode::rules::AllowedPaths},
};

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

/// All that a dialect can find out about this machine. The service gives it.
#[derive(Clone, Copy)]
pub struct Outside {
    /// Where a file that may not exist yet would be. `None` behind a dangling link.
    pub resolve: fn(&Path) -> Option<PathBuf>,
    /// Without `may_open`, it tells only whether the file is absent.
    pub read: fn(&Path, may_open: bool) -> FileText,
    pub unix_seconds: fn() -> u64,
}

/// A session's folders, which are canonical.
#[derive(Clone, Serialize, Deserialize)]
pub struct Boundary {
    cwd: PathBuf,
    added: Vec<PathBuf>,
    posture: Posture,
    /// The engine's own rules, where they decide in the place of the folders.
    pub editable: Option<AllowedPaths>,
    /// The engine's own rules, where they narrow what a diff may show.
    pub readable: Option<AllowedPaths>,
    #[serde(with = "saving")]
    pub outside: Outside,
}

impl Boundary {
    pub fn of(spec: &SessionSpec, outside: Outside) -> Self {
        let (cwd, added) = (spec.cwd.clone(), spec.add_dirs.clone());
        Self { cwd, added, posture: spec.posture, editable: None, readable: None, outside }
    }

    /// Whether an edit of `path` needs nobody's approval.
    pub fn may_edit(&self, path: &str) -> bool {
        match &self.editable {
            Some(rules) => rules.allows(path.as_ref()),
            None => self.posture == Posture::WorkspaceWrite && self.is_harmless(path),
        }
    }

    /// Whether `path` is inside one of the folders, once links are followed, and is not protected.
    fn is_harmless(&self, path: &str) -> bool {
        let is_plain = |part: Component| matches!(part, Component::Normal(name) if !PROTECTED.iter().any(|kept| name.eq_ignore_ascii_case(kept)));
        let Some(path) = (self.outside.resolve)(&self.cwd.join(path)) else { return false };
        let mut inner =
            self.folders().filter_map(|folder| path.strip_prefix(folder).ok()).peekable();
        inner.peek().is_some() && inner.all(|inner| inner.components().all(is_plain))
    }

    /// Whether `path` is inside one of the folders, once links are followed.
    pub fn contains(&self, path: &str) -> bool {
        (self.outside.resolve)(&self.cwd.join(path))
            .is_some_and(|path| self.folders().any(|folder| path.starts_with(folder)))
    }

    fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.cwd].into_iter().chain(&self.added)
    }

    /// A refused edit must not bring a file from beyond the posture into the transcript.
    pub fn read(&self, path: &str) -> FileText {
        let is_reachable =
            self.posture.can_ask() || self.posture.can_write() && self.is_harmless(path);
        let is_allowed = self.readable.as_ref().is_none_or(|rules| rules.allows(path.as_ref()));
        (self.outside.read)(&self.cwd.join(path), is_reachable && is_allowed)
    }
}
