//! What the service tells a dialect about a session, beyond its spec.

use std::sync::Arc;

use serde_json::Value;

use crate::wire::diff::FileText;

/// What the family table says of a session, for a dialect that cannot find it out.
#[derive(Clone, Default)]
pub struct Terms {
    pub sandbox: String,
    pub approval_policy: String,
    pub note: Option<String>,
    /// The agent's mode that keeps the posture.
    pub mode: Option<String>,
    pub login_advice: String,
    /// The folder in which the conversation began, where the engine's files tell.
    pub began_in: Option<String>,
    /// The content of the session's codex profile.
    pub profile: Value,
    /// The user's own values of the variables that the launch replaces.
    pub replaced_variables: Vec<(String, String)>,
    /// One that the launch has for the engine alone, besides those of its log.
    pub added_variable: Option<&'static str>,
    /// The files that the engine was launched with, which last as long as this does.
    pub files: Option<Arc<dyn Send + Sync>>,
    /// Judges a path that an engine with no sandbox asks to edit.
    pub may_edit: Option<PathRule>,
    /// Whether a path is inside the session's folders.
    pub may_read: Option<PathRule>,
    /// Reads a file that the engine is about to change. `None` where its disk is not ours.
    pub read_file: Option<FileReader>,
    pub acp: super::acp::AcpTerms,
}

impl Terms {
    pub fn add_note(&mut self, note: &str) {
        self.note = Some(self.note.take().map_or(note.into(), |first| format!("{first} {note}")));
    }

    pub fn file_text(&self, path: &str) -> FileText {
        self.read_file.as_ref().map_or(FileText::Unknown, |read| read(path))
    }
}

pub type FileReader = Arc<dyn Fn(&str) -> FileText + Send + Sync>;
pub type PathRule = Arc<dyn Fn(&str) -> bool + Send + Sync>;
