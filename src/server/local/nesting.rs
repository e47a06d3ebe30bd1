//! Keeps sessions in nested folders from working at once.
//!
//! The outer one could put a link in the place of the inner one's folder. Codex follows it, and
//! would make the link's target writable.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::sync::Mutex;

use super::Local;
use crate::{
    ErrorKind, Posture, SessionId, SessionInfo, SessionStatus,
    server::problem::{Problem, Reply},
};

/// Held until the work that a session is being given shows in its status.
pub type Reservation = Arc<()>;

/// The sessions that may still have an engine, by folder.
#[derive(Default)]
pub struct ActiveFolders(Mutex<HashMap<PathBuf, HashMap<SessionId, Reservation>>>);

impl Local {
    pub(super) async fn claim_folder(&self, info: &SessionInfo) -> Reply<Vec<Reservation>> {
        // Below `workspace-write` no session writes, and above it callers may leave the allowed folders
        // anyway.
        if self.policy.max_posture != Posture::WorkspaceWrite {
            return Ok(Vec::new());
        }
        let own = Vec::from_iter([&info.cwd].into_iter().chain(&info.add_dirs));
        let is_nested = |other: &&PathBuf| {
            own.iter().any(|own| own != other && (other.starts_with(own) || own.starts_with(other)))
        };
        if let Some(folder) = own.iter().find(|folder| is_nested(folder)) {
            let message = format!(
                "{} is nested with another of the session's folders, which needs --max-posture ask",
                folder.display()
            );
            return Err(Problem::forbidden("folder_not_allowed", message));
        }
        let mut active_folders = self.active_folders.0.lock().await;
        for folder in Vec::from_iter(active_folders.keys().filter(is_nested).cloned()) {
            for (id, claim) in &active_folders[&folder] {
                self.release_if_idle(id, claim, &folder).await?;
            }
            active_folders.remove(&folder);
        }
        let mut claims = Vec::new();
        for folder in own.into_iter().filter(|folder| **folder == info.cwd || folder.exists()) {
            if self.policy.folder(folder)? != *folder {
                let message = format!("a link has taken the place of {}", folder.display());
                return Err(Problem::forbidden("folder_not_allowed", message));
            }
            claims.push(
                active_folders
                    .entry(folder.clone())
                    .or_default()
                    .entry(info.id.clone())
                    .or_default()
                    .clone(),
            );
        }
        Ok(claims)
    }

    /// Releasing ends the commands that it left in the background.
    async fn release_if_idle(
        &self,
        id: &SessionId,
        claim: &Reservation,
        folder: &Path,
    ) -> Reply<()> {
        let session = match self.service.session(id).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            session => session?,
        };
        if Arc::strong_count(claim) > 1 || session.info().await?.status != SessionStatus::Idle {
            let message = format!(
                "session {id} is at work in {}; at --max-posture workspace-write, sessions whose folders are nested take turns",
                folder.display()
            );
            return Err(Problem::new(409, "conflict", message));
        }
        session.release().await;
        Ok(())
    }
}
