//! Shows an agent's changes as a unified diff.

use super::journal::{Change, Journal, Version};
use crate::{repair::evidence::redact::Redactor, wire::diff};

/// Files that would take it past `limit` bytes are only named. Blocks.
pub fn unified(journal: &Journal, changes: &[Change], redactor: &Redactor, limit: usize) -> String {
    let mut whole = String::new();
    for change in changes {
        if whole.len() > limit {
            return whole + "[further files are left out]\n";
        }
        let name = change.name().replace('\n', "\\n");
        let side = |version: &Version, prefix| {
            if *version == Version::Absent {
                "/dev/null".into()
            } else {
                format!("{prefix}/{name}")
            }
        };
        let (old, new) = (side(&change.before, "a"), side(&change.after, "b"));
        let hunks = match journal.text(&change.before).zip(journal.text(&change.after)) {
            // Such a file is often where the secrets are.
            _ if change.is_ignored => {
                "[git ignores this file, so its content is not shown]\n".into()
            }
            None => "[a binary or very large file]\n".into(),
            Some((before, after)) if before.is_empty() && after.is_empty() => {
                "[an empty file]\n".into()
            }
            Some((before, after)) if before == after => "[its text is the same]\n".into(),
            Some((before, after)) => match diff::hunks(&before, &after) {
                hunks if whole.len() + hunks.len() > limit => "[too long to show]\n".into(),
                hunks => redactor.text(&hunks).into_owned(),
            },
        };
        whole += &format!("--- {old}\n+++ {new}\n{hunks}");
    }
    whole
}
