//! Keeps sessions in nested folders from working at once.
//!
//! The outer one could put a link in the place of the inner one's folder. Codex follows it, and
//! would make the link's target writable.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::sync::Mutex;

use super::Local;
use crate::{
    ErrorKind, Posture, SessionId, SessionInfo, SessionStatus,
    plumbing::lock,
    server::problem::{Problem, Reply},
};

/// Held until the work that a session is being given shows in its status.
pub type Reservation = Arc<()>;

/// The sessions that may still have an engine, by folder.
#[derive(Default)]
pub struct ActiveFolders(Mutex<HashMap<PathBuf, HashMap<SessionId, Reservation>>>);

/// The folders in which agents have been able to write, since the server started or by its sessions then.
#[derive(Default)]
pub struct WrittenFolders(std::sync::Mutex<HashSet<PathBuf>>);

impl WrittenFolders {
    pub fn note(&self, info: &SessionInfo) {
        let own = info.worktree.is_none().then_some(&info.cwd).into_iter().chain(&info.add_dirs);
        lock(&self.0).extend(own.filter(|_| info.posture.can_write()).cloned());
    }

    /// A sandbox guards only the `.git` at the top of its folder. One further down is the agent's to
    /// rewrite, and git does all that it says.
    pub fn refuse_repository(&self, root: &Path) -> Reply<()> {
        let written = lock(&self.0);
        root.ancestors().skip(1).find(|outer| written.contains(*outer)).map_or(Ok(()), |outer| {
            let message = format!(
                "an agent has worked in {}, and so could rewrite the repository {}; a worktree of that needs --max-posture ask",
                outer.display(),
                root.display()
            );
            Err(Problem::forbidden("folder_not_allowed", message))
        })
    }
}

impl Local {
    pub(super) async fn claim_folder(&self, info: &SessionInfo) -> Reply<Vec<Reservation>> {
        // Below `workspace-write` no session writes, and above it callers may leave the allowed folders
        // anyway.
        if self.policy.max_posture != Posture::WorkspaceWrite {
            return Ok(Vec::new());
        }
        self.written_folders.note(info);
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
            return Err(Problem::conflict(message));
        }
        session.release().await;
        Ok(())
    }
}
