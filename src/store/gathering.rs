//! Gathers the deltas that sessions publish on the same beat into one commit.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{Db, SessionRef, Store, failed};
use crate::{Result, driver::session::Record, plumbing::lock};

/// The timers of one beat fire within this time of each other.
const GATHERING: Duration = Duration::from_millis(2);

pub struct WaitingDeltas {
    session: SessionRef,
    deltas: Vec<Record>,
    done: oneshot::Sender<Result<()>>,
}

impl Store {
    /// Returns once the deltas are committed. It waits for another process's lock until `give_up` is
    /// cancelled.
    pub async fn commit_streamed(
        &self,
        give_up: &CancellationToken,
        session: SessionRef,
        deltas: Vec<Record>,
    ) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        let is_first = {
            let mut waiting = lock(&self.waiting_deltas);
            waiting.push(WaitingDeltas { session, deltas, done });
            waiting.len() == 1
        };
        if is_first {
            let taker = Taker(self);
            tokio::time::sleep(GATHERING).await;
            self.commit_group(give_up, taker.take()).await;
        }
        outcome.await.map_err(failed)?
    }

    async fn commit_group(&self, give_up: &CancellationToken, group: Vec<WaitingDeltas>) {
        let (group, callers): (Vec<_>, Vec<_>) =
            group.into_iter().map(|each| ((each.session, each.deltas), each.done)).unzip();
        let commit = move |db: &mut Db| {
            db.commit_streamed(group.iter().map(|(session, deltas)| (session, &deltas[..])))
        };
        let outcomes = self.write_patiently(give_up, commit).await;
        let outcomes = outcomes.unwrap_or_else(|error| vec![Err(error); callers.len()]);
        callers.into_iter().zip(outcomes).for_each(|(done, outcome)| drop(done.send(outcome)));
    }
}

/// The duty to take the group. If its task is dropped, the others get an error and do not wait for ever.
struct Taker<'a>(&'a Store);

impl Taker<'_> {
    fn take(self) -> Vec<WaitingDeltas> {
        let group = std::mem::take(&mut *lock(&self.0.waiting_deltas));
        std::mem::forget(self);
        group
    }
}

impl Drop for Taker<'_> {
    fn drop(&mut self) {
        lock(&self.0.waiting_deltas).clear();
    }
}
