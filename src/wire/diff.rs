//! Unified diffs of the edits that engines make.

use std::time::Duration;

/// Past this, a diff is correct but no longer the shortest.
const PATIENCE: Duration = Duration::from_millis(500);

/// What is at a path.
#[derive(Clone, Debug, PartialEq)]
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
