//! What Tab offers: commands, `@files` and `$skills`.

use std::path::PathBuf;

use turnwire::{Listing, Result, Service, Session, SessionSpec, Skill};

use super::commands::COMMANDS;

const MOST_OFFERED: usize = 30;

/// A chat's session, or until its first message what that will be.
#[derive(Clone)]
pub struct Place {
    pub service: Service,
    pub spec: SessionSpec,
    pub folder: PathBuf,
    pub session: Option<Session>,
}

impl Place {
    pub async fn skills(&self) -> Result<Vec<Skill>> {
        match &self.session {
            Some(session) => session.skills().await,
            None => self.service.skills(self.spec.clone()).await,
        }
    }

    /// Where the last word of `typed` begins, and what may take its place.
    pub async fn complete(&self, typed: &str) -> (usize, Vec<String>) {
        if let Some((before, part)) =
            typed.rsplit_once("@\"").filter(|(_, part)| !part.contains('"'))
        {
            return (before.len(), self.files(part, "@").await);
        }
        let word = typed.rsplit(char::is_whitespace).next().unwrap_or_default();
        let start = typed.len() - word.len();
        let mut words = match (typed[..start].trim(), word.split_at_checked(1)) {
            (_, Some(("@", part))) => return (start, self.files(part, "@").await),
            ("/attach", _) => return (start, self.files(word, "").await),
            (_, Some(("$", _))) => self
                .skills()
                .await
                .into_iter()
                .flatten()
                .map(|skill| format!("${}", skill.name))
                .collect(),
            ("", Some(("/", _))) => COMMANDS.iter().map(|(name, ..)| (*name).into()).collect(),
            ("/posture", _) => ["converse", "read-local", "workspace-write", "ask", "unrestricted"]
                .map(String::from)
                .into(),
            ("/sessions", _) => {
                let sessions = self
                    .service
                    .sessions(Listing::newest(MOST_OFFERED).in_folder(&self.folder).id_prefix(word))
                    .await;
                sessions.into_iter().flatten().map(|info| info.id.to_string()).collect()
            }
            _ => Vec::new(),
        };
        words.retain(|other| other.starts_with(word));
        (start, words)
    }

    async fn files(&self, part: &str, mark: &str) -> Vec<String> {
        let found = match &self.session {
            Some(session) => session.find_files(part, MOST_OFFERED).await,
            None => self.service.find_files(&self.folder, part, MOST_OFFERED).await,
        };
        let mut found = found.unwrap_or_default();
        // Those that only have its letters would keep a clear match from being filled in.
        let has_part = |path: &String| path.to_lowercase().contains(&part.to_lowercase());
        if found.first().is_some_and(has_part) {
            found.retain(has_part);
        }
        let quoted = |path: String| {
            if path.contains(' ') { format!("{mark}\"{path}\"") } else { format!("{mark}{path}") }
        };
        found.into_iter().map(quoted).collect()
    }
}
