//! The text of a changed file, before and after.

use super::source::side_of;
use crate::workspace::{Change, Objects, Version, patch};

/// Larger files are data, not checks.
const LARGEST_READ: usize = 2 << 20;

/// A side on which the file is absent is `None`, and a binary or large one is empty. Lines end in `\n`.
#[derive(Clone)]
pub struct Edit {
    pub path: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Edit {
    /// Blocks.
    pub fn read(change: &Change, objects: &Objects) -> Self {
        let text = |version: Version| {
            (!version.is_blank()).then(|| {
                let text = patch::text(version, objects).filter(|text| text.len() <= LARGEST_READ);
                text.unwrap_or_default().replace("\r\n", "\n")
            })
        };
        Self {
            path: change.path.name().into(),
            before: text(change.before),
            after: text(change.after),
        }
    }

    pub fn had_conflict(&self) -> bool {
        self.texts().0.lines().any(|line| line.starts_with("<<<<<<< "))
    }

    /// The same edit, as if it had begun with one side of each conflict.
    pub fn against_side(&self, theirs: bool) -> Self {
        Self { before: self.before.as_deref().map(|text| side_of(text, theirs)), ..self.clone() }
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn texts(&self) -> (&str, &str) {
        (self.before.as_deref().unwrap_or_default(), self.after.as_deref().unwrap_or_default())
    }
}
