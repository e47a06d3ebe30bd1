//! What the service tells a dialect about a session, beyond its spec.

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::boundary::Boundary;
use crate::wire::diff::FileText;

/// What the family table says of a session, for a dialect that cannot find it out.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Terms {
    pub sandbox: String,
    pub approval_policy: String,
    pub note: Option<String>,
    /// The agent's mode that keeps the posture.
    pub mode: Option<String>,
    /// The dialect fills it in, once the engine has said.
    #[serde(default)]
    pub model: Option<String>,
    pub login_advice: String,
    /// The folder in which the conversation began, where the engine's files tell.
    pub began_in: Option<String>,
    /// The content of the session's codex profile.
    pub profile: Value,
    /// The user's own values of the variables that the launch replaces.
    pub replaced_variables: Vec<(String, String)>,
    /// One that the launch has for the engine alone, besides those of its log.
    pub added_variable: Option<String>,
    /// The files that the engine was launched with, which last as long as this does.
    #[serde(skip)]
    pub files: Option<Arc<dyn Send + Sync>>,
    /// `None` where the engine's disk is not ours.
    pub boundary: Option<Boundary>,
    /// Where Claude Code may write its plan, in a turn that edits nothing else.
    #[serde(default)]
    pub plans_folder: Option<PathBuf>,
    pub acp: super::acp::AcpTerms,
}

impl Terms {
    pub fn add_note(&mut self, note: &str) {
        self.note = Some(self.note.take().map_or(note.into(), |first| format!("{first} {note}")));
    }

    pub fn may_edit(&self, path: &str) -> bool {
        self.boundary.as_ref().is_some_and(|boundary| boundary.may_edit(path))
    }

    pub fn is_plan_file(&self, path: &str) -> bool {
        let resolve = |path| (self.boundary.as_ref()?.outside.resolve)(path);
        let folder = self.plans_folder.as_deref().and_then(resolve);
        resolve(path.as_ref())
            .is_some_and(|file| file.file_name().is_some() && file.parent() == folder.as_deref())
    }

    pub fn file_text(&self, path: &str) -> FileText {
        self.boundary.as_ref().map_or(FileText::Unknown, |boundary| boundary.read(path))
    }
}
