//! Which sessions to list.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    str::FromStr,
    time::SystemTime,
};

use super::{Error, Result, SessionInfo, SessionStatus, TurnStatus};

/// Which sessions [`Service::sessions`](crate::Service::sessions) gives.
#[derive(Clone, Debug)]
#[must_use]
pub struct Listing {
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) roots: Vec<PathBuf>,
    pub(crate) before: u64,
    pub(crate) is_unfinished: bool,
    pub(crate) is_waiting: bool,
    pub(crate) status: Option<StatusFilter>,
    pub(crate) meta: BTreeMap<String, String>,
    pub(crate) search: Option<String>,
    pub(crate) id_prefix: Option<String>,
    pub(crate) is_by_update: bool,
    pub(crate) updated_before: Option<SystemTime>,
    pub(crate) limit: usize,
}

impl Listing {
    /// The newest `limit` sessions.
    pub fn newest(limit: usize) -> Self {
        Self {
            cwd: None,
            roots: Vec::new(),
            before: u64::MAX,
            is_unfinished: false,
            is_waiting: false,
            status: None,
            meta: BTreeMap::new(),
            search: None,
            id_prefix: None,
            is_by_update: false,
            updated_before: None,
            limit,
        }
    }

    /// Only those that work in this very folder.
    pub fn in_folder(mut self, cwd: impl AsRef<Path>) -> Self {
        self.cwd = Some(cwd.as_ref().into());
        self
    }

    /// Only those that work in or below this folder. Repeat it to allow several.
    pub fn under(mut self, root: impl AsRef<Path>) -> Self {
        self.roots.push(root.as_ref().into());
        self
    }

    /// Only those with a turn that is queued or running.
    pub fn unfinished(mut self) -> Self {
        self.is_unfinished = true;
        self
    }

    /// Only those with an open ask.
    pub fn waiting(mut self) -> Self {
        self.is_waiting = true;
        self
    }

    /// Only those that are doing this, or whose last turn ended so.
    pub fn status(mut self, status: impl Into<StatusFilter>) -> Self {
        self.status = Some(status.into());
        self
    }

    /// Only those that have this value under this key. Repeat it to require several.
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.insert(key.into(), value.into());
        self
    }

    /// Only those with all these words in their title, or in one prompt, answer or command. Each then has
    /// a [`hit`](crate::SessionInfo::hit). Case and accents do not count, and nothing is query syntax.
    pub fn search(mut self, text: impl Into<String>) -> Self {
        self.search = Some(text.into());
        self
    }

    /// Only those whose id begins so.
    pub fn id_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.id_prefix = Some(prefix.into());
        self
    }

    /// From the one that changed last, instead of the one that was made last.
    pub fn by_update(mut self) -> Self {
        self.is_by_update = true;
        self
    }

    /// The same, for the page after the one that ended with this `updated` and `number`.
    pub fn updated_before(mut self, updated: SystemTime, number: u64) -> Self {
        (self.updated_before, self.before) = (Some(updated), number);
        self.by_update()
    }

    /// The page after the one that ended with this [`number`](crate::SessionInfo::number).
    pub fn before(mut self, number: u64) -> Self {
        self.before = number;
        self
    }
}

/// What a session is doing, or how its last turn ended. It parses from the words of either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StatusFilter {
    /// Its [`status`](SessionInfo::status).
    Now(SessionStatus),
    /// The status of its [`last_turn`](SessionInfo::last_turn).
    LastTurn(TurnStatus),
    /// Its queue is [`held`](SessionInfo::held).
    Held,
}

impl StatusFilter {
    /// Whether the session has it.
    pub(crate) fn fits(self, info: &SessionInfo) -> bool {
        match self {
            Self::Now(status) => info.status == status,
            Self::Held => info.held.is_some(),
            Self::LastTurn(status) => {
                info.last_turn.as_ref().is_some_and(|turn| turn.status == status)
            }
        }
    }
}

impl From<SessionStatus> for StatusFilter {
    fn from(status: SessionStatus) -> Self {
        Self::Now(status)
    }
}

impl From<TurnStatus> for StatusFilter {
    fn from(status: TurnStatus) -> Self {
        Self::LastTurn(status)
    }
}

impl FromStr for StatusFilter {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        if word == "held" {
            return Ok(Self::Held);
        }
        // A prompt that joined another turn is never a session's last.
        let last_turn = word.parse().ok().filter(|status| *status != TurnStatus::Merged);
        word.parse().ok().map(Self::Now).or(last_turn.map(Self::LastTurn)).ok_or_else(|| {
            Error::invalid(format!(
                "{word:?} is not a status; use idle, queued, running, waiting or held, or for the last turn completed, failed, interrupted, cancelled or lost"
            ))
        })
    }
}
