//! All that a hub's host may ask of a service, beyond the public API.

use super::Service;
use crate::{Result, store::Db};

impl Service {
    /// For the feed of changes that the host mirrors.
    pub(crate) async fn read_store<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.shared.store.read(job).await
    }

    /// For the host's own tables.
    pub(crate) async fn in_store<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.shared.store.write(job).await
    }

    /// Returns once any session has changed since the last call. There can be one caller.
    pub(crate) async fn any_change(&self) {
        self.shared.store.watchers.any.notified().await;
    }

    /// Makes [`any_change`](Self::any_change) return.
    pub(crate) fn signal_change(&self) {
        self.shared.store.watchers.any.notify_one();
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        self.shared.closing.is_cancelled()
    }
}
