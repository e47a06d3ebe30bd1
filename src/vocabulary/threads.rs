//! The conversations that an engine keeps by itself.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{Family, Payload, SessionId, TurnStatus, event::rfc3339};

/// One of an engine's own conversations.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct EngineThread {
    /// The engine's family.
    pub engine: Family,
    /// What to adopt it by.
    pub handle: String,
    /// The name that it was given, or else the start of its first prompt.
    pub title: String,
    /// The start of its first prompt, as one line.
    pub preview: String,
    /// The folder that it worked in.
    pub cwd: PathBuf,
    /// When it last changed.
    #[serde(with = "rfc3339")]
    #[cfg_attr(feature = "server", schemars(with = "super::schema::Timestamp"))]
    pub updated: SystemTime,
    /// The session that has it, if one does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionId>,
}

impl EngineThread {
    pub(crate) fn new(
        engine: Family,
        handle: String,
        [name, prompt]: [&str; 2],
        cwd: PathBuf,
        updated: SystemTime,
    ) -> Self {
        let line = |text: &str| Vec::from_iter(format!("{text:.500}").split_whitespace()).join(" ");
        let (name, preview) = (line(name), line(prompt));
        let title = format!("{:.80}", if name.is_empty() { &preview } else { &name });
        Self { engine, handle, title, preview, cwd, updated, session: None }
    }
}

/// Which of an engine's conversations to list.
#[derive(Clone, Debug)]
#[must_use]
pub struct ThreadListing {
    pub(crate) limit: usize,
    pub(crate) roots: Vec<PathBuf>,
    pub(crate) search: String,
}

impl ThreadListing {
    /// Up to `limit` of them, by when they last changed.
    pub fn newest(limit: usize) -> Self {
        Self { limit, roots: Vec::new(), search: String::new() }
    }

    /// Only those in this folder or below it. Several add up.
    pub fn under(mut self, folder: impl AsRef<Path>) -> Self {
        self.roots.push(folder.as_ref().into());
        self
    }

    /// Only those that have each of these words in their title or preview, in any case.
    pub fn search(mut self, text: impl AsRef<str>) -> Self {
        self.search = text.as_ref().to_lowercase();
        self
    }

    pub(crate) fn fits(&self, thread: &EngineThread) -> bool {
        let text = format!("{} {}", thread.title, thread.preview).to_lowercase();
        (self.roots.is_empty() || self.roots.iter().any(|root| thread.cwd.starts_with(root)))
            && self.search.split_whitespace().all(|word| text.contains(word))
    }
}

/// A turn from before a conversation was adopted.
pub(crate) struct PastTurn {
    pub prompt: String,
    /// Messages, thoughts, and tool calls with their results.
    pub events: Vec<Payload>,
    pub status: TurnStatus,
}

impl PastTurn {
    pub fn new(prompt: String) -> Self {
        Self { prompt, events: Vec::new(), status: TurnStatus::Completed }
    }
}
