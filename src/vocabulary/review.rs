//! What a review is of, and what it finds.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The changes to review.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReviewTarget {
    /// All that differs from `HEAD`, with the new files that git does not ignore.
    Uncommitted,
    /// The same, but from where the checkout left this branch.
    Base(String),
    /// One commit.
    Commit(String),
}

impl fmt::Display for ReviewTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uncommitted => f.write_str("the uncommitted changes"),
            Self::Base(name) => write!(f, "the changes since {name:?}"),
            Self::Commit(name) => write!(f, "the commit {name:?}"),
        }
    }
}

/// The payload of `review`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Review {
    /// The most urgent first.
    pub findings: Vec<ReviewFinding>,
    /// The reviewer's view of the whole change.
    pub summary: String,
}

/// One fault that a review found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ReviewFinding {
    /// Relative to the session's folder, if it is inside that.
    pub file: String,
    /// Lines count from 1.
    pub start_line: u64,
    /// The last line that it is about.
    pub end_line: u64,
    /// From 0, which must be mended at once, to 3, which is minor.
    pub priority: u8,
    /// One line.
    pub title: String,
    /// In Markdown.
    pub body: String,
}

/// In Markdown.
impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ReviewFinding { file, start_line, end_line, priority, title, body } in &self.findings {
            let end = if end_line > start_line { format!("-{end_line}") } else { String::new() };
            write!(f, "**[P{priority}] {title}**\n`{file}:{start_line}{end}`\n{body}\n\n")?;
        }
        let none = if self.findings.is_empty() { "No findings. " } else { "" };
        write!(f, "{none}{}", self.summary)
    }
}
