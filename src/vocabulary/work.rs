//! What a session did to its files, and the ways to take that back or land it.

use std::{fmt, path::PathBuf, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Error, Result, TurnId, payload::is_default};

/// The payload of `diff`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Diff {
    /// A unified diff.
    pub diff: String,
    /// Each file that changed. Events of release 0.1 do not have it.
    #[serde(default)]
    #[cfg_attr(feature = "server", schemars(skip_serializing_if = "Vec::is_empty"))]
    pub files: Vec<FileDiff>,
}

/// How one file changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FileDiff {
    /// Relative to the repository's root. In codex's own diffs it may be a whole path.
    pub path: String,
    /// What became of it.
    pub status: FileStatus,
    /// Lines added; 0 for a file whose content is not shown.
    pub added: u64,
    /// Lines removed.
    pub removed: u64,
    /// Where a renamed file was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_path: Option<String>,
    /// What its lines do not show, for people: a mode, line ends, or why its content is left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

words! {
    /// What became of a file.
    FileStatus, "a file status" {
        /// It is new.
        Added = "added",
        /// Its content, its mode or its type changed.
        Modified = "modified",
        /// It is gone.
        Deleted = "deleted",
        /// It moved, and may have changed too.
        Renamed = "renamed",
    }
}

/// The payload of `rewound`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Rewound {
    /// The first turn that was taken back.
    pub to: TurnId,
    /// Whether the files went back.
    pub files: bool,
    /// Whether the agent's memory went back.
    pub memory: bool,
    /// True if this takes the rewind to that turn back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undone: bool,
    /// What became of each file.
    #[serde(flatten)]
    pub paths: FileOutcomes,
}

/// What a rewind or an undo did to each file. The paths are relative to the repository's root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct FileOutcomes {
    /// Put back as they were.
    pub restored: Vec<String>,
    /// Removed, because they were not there before. There is a copy of each.
    pub removed: Vec<String>,
    /// Left as they are: there is no copy to put back, they were moved here from a place that is not
    /// covered, or they could not be written.
    pub kept: Vec<String>,
}

#[cfg(feature = "repair")]
impl FileOutcomes {
    pub(crate) fn touched(&self) -> Vec<String> {
        let mut paths = [&self.restored[..], &self.removed].concat();
        paths.sort();
        paths
    }
}

/// Names a turn of a session. As text it is `last`, a number, an id, or the start of only one id.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhichTurn {
    /// The newest that ran and has not been taken back.
    Last,
    /// Counted from 1, over all the turns of the transcript.
    Number(u64),
    /// An id, or the start of one.
    Id(TurnId),
}

impl FromStr for WhichTurn {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse() {
            _ if text == "last" => Ok(Self::Last),
            Ok(number) => Ok(Self::Number(number)),
            Err(_) => text.parse().map(Self::Id),
        }
    }
}

impl fmt::Display for WhichTurn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Last => f.write_str("last"),
            Self::Number(number) => number.fmt(f),
            Self::Id(id) => id.fmt(f),
        }
    }
}

impl From<&TurnId> for WhichTurn {
    fn from(id: &TurnId) -> Self {
        Self::Id(id.clone())
    }
}

/// Describes a [rewind](crate::Session::rewind).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rewind {
    /// `None` takes the last rewind back.
    pub(crate) to: Option<WhichTurn>,
    pub(crate) files: bool,
    pub(crate) memory: bool,
    pub(crate) force: bool,
}

impl Rewind {
    /// Puts the files and the agent's memory back to just before this turn.
    pub fn to(turn: impl Into<WhichTurn>) -> Self {
        Self { to: Some(turn.into()), ..Self::undo() }
    }

    /// Takes back the newest rewind that still stands.
    pub fn undo() -> Self {
        Self { to: None, files: true, memory: true, force: false }
    }

    /// Leaves the memory as it is. The agent is told of the files with its next prompt.
    pub fn files_only(self) -> Self {
        Self { files: true, memory: false, ..self }
    }

    /// Leaves the files as they are.
    pub fn memory_only(self) -> Self {
        Self { files: false, memory: true, ..self }
    }

    /// Goes ahead over later edits, which [`undo`](Self::undo) brings back, and past what has no copy.
    /// An undo cannot be forced.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }
}

/// Describes a [fork](crate::Session::fork_with).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Fork {
    pub(crate) at: Option<WhichTurn>,
    pub(crate) has_worktree: bool,
}

impl Fork {
    /// A fork of the session as it is now, in the same folder.
    pub fn new() -> Self {
        Self::default()
    }

    /// It remembers this turn and those before it, and none after.
    pub fn at(self, turn: impl Into<WhichTurn>) -> Self {
        Self { at: Some(turn.into()), ..self }
    }

    /// Gives it a checkout and a branch of its own, with the files as that turn left them. The fork of a
    /// session that has a worktree always gets one.
    pub fn worktree(self) -> Self {
        Self { has_worktree: true, ..self }
    }
}

/// Asks for a checkout and a branch of the session's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Worktree {
    pub(crate) base: Option<String>,
    pub(crate) branch: Option<String>,
    pub(crate) setup: Option<String>,
}

impl Worktree {
    /// It begins at the project's `HEAD`, on the branch `turnwire/SESSION`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Begins at this branch, tag or commit.
    pub fn base(self, name: impl Into<String>) -> Self {
        Self { base: Some(name.into()), ..self }
    }

    /// Names the branch, which must be new.
    pub fn branch(self, name: impl Into<String>) -> Self {
        Self { branch: Some(name.into()), ..self }
    }

    /// Runs this shell command in the checkout before the first turn, outside any sandbox.
    pub fn setup(self, command: impl Into<String>) -> Self {
        Self { setup: Some(command.into()), ..self }
    }
}

/// A session's own checkout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct WorktreeInfo {
    /// Its root.
    pub path: PathBuf,
    /// Its branch.
    pub branch: String,
    /// The branch, tag or commit that it began from.
    pub base: String,
    /// The command that runs there before the first turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
}

/// What is stored of a worktree once it has been made.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkout {
    pub info: WorktreeInfo,
    /// The commit at which its branch began.
    pub start: String,
    /// The place in it of the session's `cwd`.
    pub folder: PathBuf,
}

/// What a commit or a merge did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Landing {
    /// The branch that has the work now.
    pub branch: String,
    /// Its new commit, unless there was nothing to land.
    pub commit: Option<String>,
    /// The files that changed on it.
    pub files: Vec<String>,
}

/// What is left of a session that was forgotten.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forgotten {
    /// The branch of its worktree, if that has work which is not merged.
    pub kept_branch: Option<String>,
    /// The folder to which the files that git ignores in its worktree were moved, if there were any.
    pub ignored_files: Option<PathBuf>,
    /// The ignored paths that went with the worktree: tools' caches, and files that the project has too.
    pub deleted: Vec<String>,
}
