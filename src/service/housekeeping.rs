//! What a service does unasked: hears other processes, settles the sessions of those that die, and prunes.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::try_join_all;

use super::{
    catch_panic,
    owner::ORPHAN_PATIENCE,
    shared::{Shared, stored_tag},
};
use crate::{
    Error, Result,
    process::sweep::{ProcessTree, SweepFailure},
};

/// How soon another process's commit is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Polls between two rounds of housekeeping.
const POLLS_A_ROUND: u32 = 20;
const TIDY_INTERVAL: Duration = Duration::from_secs(60);

/// Ends when the service has shut down or been dropped.
pub async fn run(service: Weak<Shared>) {
    tokio::select! {
        () = poll(&service) => {}
        () = tidy(&service) => {}
        () = sweep(&service) => {}
    }
}

/// Finishes what other processes were killed in the middle of, and keeps the index of words near.
async fn tidy(service: &Weak<Shared>) {
    tokio::time::sleep(POLL_INTERVAL * POLLS_A_ROUND).await;
    while let Some(shared) = service.upgrade() {
        let round = async {
            while shared.store.write_step(|db| db.prune_leftovers()).await? {}
            shared.tidy_copies().await;
            shared.discard_unstored_worktrees().await?;
            shared.erase_forgotten().await?;
            while !shared.closing.is_cancelled() && shared.store.index_backlog().await? {}
            Ok::<_, Error>(())
        };
        // The store has logged a failure.
        let _ = catch_panic("tidying the store", round).await;
        drop(shared);
        tokio::time::sleep(TIDY_INTERVAL).await;
    }
}

/// Apart from the polls, which a slow sweep would hold up.
async fn sweep(service: &Weak<Shared>) {
    loop {
        tokio::time::sleep(POLL_INTERVAL * POLLS_A_ROUND).await;
        let Some(shared) = service.upgrade() else { return };
        // The store has logged a failure.
        let _ = catch_panic("sweeping", shared.sweep_after_dead_users()).await;
    }
}

async fn poll(service: &Weak<Shared>) {
    for count in (1..=POLLS_A_ROUND).cycle() {
        tokio::time::sleep(POLL_INTERVAL).await;
        let Some(shared) = service.upgrade().filter(|shared| !shared.closed.is_cancelled()) else {
            return;
        };
        let round = async {
            if shared.config.data_dir.is_some() {
                shared
                    .store
                    .write(|db| db.poll_changes())
                    .await?
                    .into_iter()
                    .for_each(|key| shared.actors.wake(key));
            }
            if count == POLLS_A_ROUND {
                shared.store.watchers.drop_unwatched();
                shared.settle_orphans().await?;
                shared.store.write(|db| db.prune(false)).await?;
            }
            Ok::<_, Error>(())
        };
        if catch_panic("keeping house", round).await.is_err() {
            drop(shared);
            // The store has logged it, and would log it again at every poll.
            tokio::time::sleep(POLL_INTERVAL * POLLS_A_ROUND).await;
        }
    }
}

impl Shared {
    /// Ends what this dead process had started, also outside any session, such as a login.
    pub async fn sweep_after(&self, user: &str) -> Result<(), SweepFailure> {
        ProcessTree::tagged(&stored_tag(&self.store.identity, user)).end(ORPHAN_PATIENCE).await
    }

    pub async fn sweep_after_dead_users(&self) -> Result<()> {
        let sweep = async |user: String| {
            // A failure is logged. A process that cannot be ended must not hold up every later start.
            if self.sweep_after(&user).await == Err(SweepFailure::CannotLook) {
                return Ok(());
            }
            self.store
                .write(move |db| {
                    db.remove_dead_user(&user);
                    Ok(())
                })
                .await
        };
        let dead = self.store.write(|db| Ok(db.dead_users())).await?;
        try_join_all(dead.into_iter().map(sweep)).await.map(drop)
    }

    /// Starts an actor for each session whose owner died or handed it over.
    pub async fn settle_orphans(self: &Arc<Self>) -> Result<()> {
        if self.config.keep.is_some() {
            self.take_over_all().await?;
        }
        // At the start, only the writer has parsed the schema.
        for session in self.store.write(|db| db.orphans()).await? {
            self.actors.notify(self, &session, |_| {});
        }
        Ok(())
    }
}
