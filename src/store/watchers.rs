//! Wakes the followers of a session. They read the store themselves, so nothing queues here.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio::sync::{Notify, watch};

use crate::Error;

#[derive(Default)]
pub struct Watchers {
    /// The value watched is the failure that keeps the session from recording, if there is one.
    sessions: Mutex<HashMap<i64, watch::Sender<Option<Error>>>>,
    /// For the one reader of the feed of changes.
    pub any: Notify,
}

impl Watchers {
    pub fn subscribe(&self, session: i64) -> watch::Receiver<Option<Error>> {
        self.lock().entry(session).or_default().subscribe()
    }

    pub fn wake(&self, session: i64) {
        self.any.notify_one();
        self.publish(session, None);
    }

    pub fn fail(&self, session: i64, error: Error) {
        self.publish(session, Some(error));
    }

    pub fn drop_unwatched(&self) {
        self.lock().retain(|_, watch| !watch.is_closed());
    }

    fn publish(&self, session: i64, failure: Option<Error>) {
        if let Some(watch) = self.lock().get(&session) {
            watch.send_replace(failure);
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<i64, watch::Sender<Option<Error>>>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
