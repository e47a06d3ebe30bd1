//! A worktree is made before its session is stored. A note beside it lets the next process remove one that
//! a kill left in between, since its branch would refuse the retry.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{blocking, worktrees::WORKTREES};
use crate::{
    ErrorKind, Result, SessionId, SessionSpec, plumbing::children, service::shared::Shared,
    workspace,
};

const EXTENSION: &str = "unstored";

#[derive(Serialize, Deserialize)]
pub struct Unstored {
    pub owner: String,
    pub session: SessionId,
    /// With the checkout.
    pub spec: SessionSpec,
}

fn note_of(checkout: &Path) -> PathBuf {
    checkout.with_extension(EXTENSION)
}

impl Unstored {
    pub fn write(&self, checkout: &Path) -> Result<()> {
        fs::write(note_of(checkout), serde_json::to_vec(self).map_err(workspace::failed)?)
            .map_err(workspace::failed)
    }

    /// For a worktree whose session has been stored, or that has gone.
    pub fn clear(spec: &SessionSpec) {
        if let Some(checkout) = &spec.checkout {
            let _ = fs::remove_file(note_of(&checkout.info.path));
        }
    }
}

impl Shared {
    pub async fn discard_unstored_worktrees(&self) -> Result<()> {
        let Some(folder) = self.config.data_dir.as_ref().map(|data| data.join(WORKTREES)) else {
            return Ok(());
        };
        let read = move || {
            let notes = children(&folder)
                .filter(|file| file.extension().is_some_and(|ending| ending == EXTENSION));
            Ok(Vec::from_iter(
                notes.filter_map(|file| serde_json::from_slice(&fs::read(file).ok()?).ok()),
            ))
        };
        for Unstored { owner, session, spec } in blocking(read).await? {
            // Its owner is looked at first, so that it cannot store the session after the snapshot is taken.
            if self.store.read(move |db| Ok(db.is_alive(&owner))).await? {
                continue;
            }
            match self.store.read(move |db| db.spec(&db.find(&session)?)).await {
                Ok((stored, _)) if stored.checkout == spec.checkout => Unstored::clear(&spec),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => self.discard_worktree(&spec).await,
            }
        }
        Ok(())
    }
}
