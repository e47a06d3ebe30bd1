//! Deletes sessions, with their copies and their worktrees.

use std::time::{Duration, SystemTime};

use super::{Service, Session, shared::REPAIRS};
use crate::{
    Error, ErrorKind, Forgotten, Listing, Result, SessionId, SessionStatus, store::reserve,
};

impl Service {
    /// [Forgets](Session::forget) each idle session that has not changed for this long, and gives how that
    /// went for each. One that cannot be forgotten does not stop the rest.
    pub async fn prune(&self, older_than: Duration) -> Result<Vec<(SessionId, Result<Forgotten>)>> {
        let limit = SystemTime::now().checked_sub(older_than).unwrap_or(SystemTime::UNIX_EPOCH);
        let old = Listing::newest(usize::MAX).status(SessionStatus::Idle).updated_before(limit, 0);
        let mut outcomes = Vec::new();
        for listed in self.sessions(old).await? {
            // It may have been used or forgotten since the list was made.
            let Ok(session) = self.session(&listed.id).await else { continue };
            if session.info().await.is_ok_and(|info| info == listed) {
                outcomes.push((listed.id, session.forget_and_report().await));
            }
        }
        Ok(outcomes)
    }
}

impl Session {
    /// Stops the session and deletes its transcript, its checkpoints and its worktree.
    ///
    /// What the worktree has not committed is committed first, and its branch stays unless it is merged.
    /// The engine keeps its own history.
    pub async fn forget(&self) -> Result<()> {
        self.forget_and_report().await.map(drop)
    }

    /// The same, and says what stays.
    pub async fn forget_and_report(&self) -> Result<Forgotten> {
        let data_dir = self.shared.config.data_dir.as_deref();
        data_dir.into_iter().for_each(|folder| reserve::release(folder, reserve::BYTES));
        let outcome = self.stop_and_erase().await;
        data_dir.into_iter().for_each(reserve::keep);
        outcome
    }

    async fn stop_and_erase(&self) -> Result<Forgotten> {
        self.stop().await?;
        self.until_unowned().await?;
        // These go first, because nothing leads to them once the session is gone.
        let forgotten = self.shared.retire_worktree(&self.spec().await?.0).await?;
        let kept = self
            .shared
            .config
            .data_dir
            .as_ref()
            .map(|data| data.join(REPAIRS).join(self.id().as_str()));
        if let Some(folder) = kept.filter(|folder| folder.exists()) {
            std::fs::remove_dir_all(&folder).map_err(|error| {
                Error::new(ErrorKind::Store, format!("cannot delete {}: {error}", folder.display()))
            })?;
        }
        self.write_unowned(|db, session| db.forget(session)).await?;
        self.shared.set_environment(&self.session, None);
        self.shared.erase_forgotten().await.map(|()| forgotten)
    }
}
