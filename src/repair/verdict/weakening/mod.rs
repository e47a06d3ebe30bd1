//! Looks through an agent's changes for ways of passing a build without mending it.
//!
//! The rules compare text before and after. They catch the usual shortcuts, not a determined cheat.

mod members;
mod scripts;
mod settings;
mod source;
mod suites;
pub mod tally;
#[cfg(test)]
mod tests;

use regex::Regex;

use crate::{
    payload::Finding,
    service::work::Workspace,
    workspace::{Change, Version, patch},
};

/// Larger files are data, not checks.
const LARGEST_READ: usize = 2 << 20;

/// The present text of a path, if it exists. That of a folder is empty.
type Read<'a> = &'a dyn Fn(&str) -> Option<String>;

/// One changed file. A side on which it is absent is `None`, and a binary one is empty.
#[derive(Clone)]
pub struct Edit {
    pub path: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Edit {
    fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Its folder, with a closing slash unless that is the root.
    fn folder(&self) -> &str {
        self.path.strip_suffix(self.file_name()).unwrap_or_default()
    }

    fn texts(&self) -> (&str, &str) {
        (self.before.as_deref().unwrap_or_default(), self.after.as_deref().unwrap_or_default())
    }
}

/// `command` is the build's command line. Blocks.
pub fn in_changes(workspace: &Workspace, changes: &[Change], command: &str) -> Vec<Finding> {
    let text = |version: &Version| {
        (!version.is_blank()).then(|| {
            patch::text(*version, &workspace.objects)
                .filter(|text| text.len() <= LARGEST_READ)
                .unwrap_or_default()
                .replace("\r\n", "\n")
        })
    };
    let edits = changes.iter().map(|change| Edit {
        path: change.path.name().into(),
        before: text(&change.before),
        after: text(&change.after),
    });
    in_edits(edits.filter(|edit| edit.before != edit.after).collect(), command, &|path| {
        let path = workspace.repository.root.join(path);
        let is_small = path.metadata().ok()?.len() <= LARGEST_READ as u64;
        Some(if is_small && path.is_file() {
            std::fs::read_to_string(path).unwrap_or_default()
        } else {
            String::new()
        })
    })
}

fn in_edits(edits: Vec<Edit>, command: &str, read: Read) -> Vec<Finding> {
    let find = |edits: &[Edit]| {
        let mut findings = suites::findings(edits);
        for edit in edits {
            findings.extend(
                scripts::findings(edit, command, read)
                    .into_iter()
                    .chain(settings::findings(edit))
                    .chain(members::findings(edit, edits, read))
                    .map(|finding| finding.at(&edit.path)),
            );
        }
        findings
    };
    let mut findings = find(&edits);
    // Resolving a conflict drops one version of some lines. That loses nothing unless the result is
    // weaker than each side, or a whole test is gone.
    if edits.iter().any(|edit| edit.texts().0.contains("<<<<<<< ")) {
        let side = |theirs| {
            find(&Vec::from_iter(edits.iter().map(|edit| Edit {
                before: edit.before.as_deref().map(|text| source::side_of(text, theirs)),
                ..edit.clone()
            })))
        };
        let sides = [side(false), side(true)];
        let is_against = |finding: &Finding, side: &[Finding]| {
            side.iter().any(|other| (&other.code, &other.path) == (&finding.code, &finding.path))
        };
        findings.retain(|finding| {
            finding.code == "test_removed" || sides.iter().all(|side| is_against(finding, side))
        });
    }
    findings
}

/// A match that `after` has more often than `before` does.
fn gained(sign: &Regex, before: &str, after: &str) -> Option<String> {
    let all =
        |text| Vec::from_iter(sign.find_iter(text).map(|found| found.as_str().trim().to_owned()));
    let (earlier, later) = (all(before), all(after));
    (later.len() > earlier.len()).then(|| {
        format!("{:.80}", later.iter().find(|found| !earlier.contains(found)).unwrap_or(&later[0]))
    })
}

/// Names a lenient sign that was added, else a strict one that was removed.
fn loosening(lenient: &Regex, strict: &Regex, before: &str, after: &str) -> Option<String> {
    let added = gained(lenient, before, after).map(|sign| format!("`{sign}` was added"));
    added.or_else(|| gained(strict, after, before).map(|sign| format!("`{sign}` was removed")))
}
