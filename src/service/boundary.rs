//! Keeps the edits of an engine with no sandbox inside its folder.

use std::path::{Component, Path, PathBuf};

/// Git and OpenCode run what is written in these.
const PROTECTED: [&str; 4] = [".git", ".opencode", "opencode.json", "opencode.jsonc"];

/// Whether `path` is inside the canonical `folder`, once links are followed, and is not protected.
pub fn may_edit(folder: &Path, path: &str) -> bool {
    let is_harmless = |part: Component| matches!(part, Component::Normal(name) if !PROTECTED.iter().any(|kept| name.eq_ignore_ascii_case(kept)));
    resolve(&folder.join(path)).is_some_and(|path| {
        path.strip_prefix(folder).is_ok_and(|inner| inner.components().all(is_harmless))
    })
}

/// Where a file that may not exist yet would be. `None` behind a dangling link.
fn resolve(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    Some(dunce::canonicalize(existing).ok()?.join(path.strip_prefix(existing).ok()?))
}
