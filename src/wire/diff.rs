//! Unified diffs of the edits that engines make.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::payload::{FileDiff, FileStatus};

/// Past this, a diff is correct but no longer the shortest.
const PATIENCE: Duration = Duration::from_millis(500);

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileText {
    Absent,
    Text(String),
    /// It is binary, very large, or not ours to read.
    Unknown,
}

/// The change to one file, with the file's own line numbers.
pub fn file(path: &str, before: &FileText, after: &FileText) -> String {
    let name = path.replace('\n', "\\n");
    let side = |text: &FileText| if *text == FileText::Absent { "/dev/null" } else { &name };
    let caveat = match before {
        FileText::Unknown => "[what the file held before is not shown]\n",
        _ => "",
    };
    let hunks = hunks(before.as_str(), after.as_str());
    format!("--- {}\n+++ {}\n{caveat}{hunks}", side(before), side(after))
}

pub fn hunks(before: &str, after: &str) -> String {
    similar::TextDiff::configure()
        .timeout(PATIENCE)
        .diff_lines(before, after)
        .unified_diff()
        .to_string()
}

/// The files of a diff in git's format, as codex gives one.
pub fn files(diff: &str) -> Vec<FileDiff> {
    let file = |section: &str| {
        let (header, hunks) = section.split_once("\n@@").unwrap_or((section, ""));
        let name = |mark, prefix| {
            header.lines().find_map(|line| line.strip_prefix(mark)?.strip_prefix(prefix))
        };
        let count =
            |mark| hunks.lines().skip(1).filter(|line| line.starts_with(mark)).count() as u64;
        let (old, new) = (name("--- ", "a/"), name("+++ ", "b/"));
        let path = new.or(old).or_else(|| Some(header.lines().next()?.rsplit_once(" b/")?.1))?;
        let status = match old {
            _ if header.contains("\nnew file") => FileStatus::Added,
            _ if header.contains("\ndeleted file") => FileStatus::Deleted,
            Some(old) if old != path => FileStatus::Renamed,
            _ => FileStatus::Modified,
        };
        let old_path = old.filter(|old| *old != path).map(String::from);
        Some(FileDiff {
            path: path.into(),
            status,
            added: count('+'),
            removed: count('-'),
            old_path,
            note: None,
        })
    };
    diff.split("\ndiff --git ").filter_map(file).collect()
}

impl FileText {
    fn as_str(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Absent | Self::Unknown => "",
        }
    }
}

/// For an edit whose place in its file is not known. Its line numbers count from the start of `old`.
pub fn replacement(path: &str, old: &str, new: &str) -> String {
    file(path, &FileText::Text(old.into()), &FileText::Text(new.into()))
}
