//! Wakes the followers of a session. Only the latest news is kept, so nothing queues here.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::{Notify, watch};

use crate::{Error, Event, plumbing::lock};

#[derive(Clone, Default)]
pub enum News {
    #[default]
    Changed,
    /// Just committed. A follower that has all before them need not read the store.
    Deltas(Arc<[Event]>),
    /// What keeps the session from recording.
    Failed(Error),
}

#[derive(Default)]
pub struct Watchers {
    sessions: Mutex<HashMap<i64, watch::Sender<News>>>,
    /// For a host's mirror.
    pub any: Notify,
    /// For followers of the feed. It changes with every commit, of any process.
    pub commits: watch::Sender<()>,
}

impl Watchers {
    pub fn subscribe(&self, session: i64) -> watch::Receiver<News> {
        lock(&self.sessions).entry(session).or_default().subscribe()
    }

    pub fn wake(&self, session: i64) {
        self.publish(session, News::Changed);
    }

    pub fn fail(&self, session: i64, error: Error) {
        self.publish(session, News::Failed(error));
    }

    pub fn drop_unwatched(&self) {
        lock(&self.sessions).retain(|_, watch| !watch.is_closed());
    }

    pub(super) fn publish(&self, session: i64, news: News) {
        self.any.notify_one();
        if let Some(watch) = lock(&self.sessions).get(&session) {
            watch.send_replace(news);
        }
    }
}
