//! Follows a session by reading the store, so that a slow reader only falls behind.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Instant,
};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::watch;

use super::{shared::Shared, shut_down};
use crate::{
    Event, Result, TurnId,
    pace::Pace,
    store::{Db, News, SessionRef, is_full_page},
};

const PAGE: usize = 256;

/// A [`Stream`] of events, in order and with none missed.
///
/// It ends after an error: the store failed, the session was forgotten, or the service shut down.
/// To go on, follow again from the last [`seq`](Event::seq).
#[must_use]
pub struct Events(BoxStream<'static, Result<Event>>);

impl Events {
    /// With `turn`, only that turn's events, up to its result.
    pub(super) fn new(
        shared: Arc<Shared>,
        session: SessionRef,
        after: u64,
        turn: Option<TurnId>,
    ) -> Self {
        let follower = Follower {
            watch: Watch::new(shared, session),
            after,
            turn,
            page: Vec::new().into_iter(),
            is_caught_up: false,
            reads: Pace::new(Instant::now()),
        };
        let events = stream::unfold(Some(follower), |follower| async {
            let mut follower = follower?;
            let next = follower.next().await;
            let goes_on = next
                .as_ref()
                .is_ok_and(|event| follower.turn.is_none() || event.kind() != "turn_result");
            Some((next, goes_on.then_some(follower)))
        });
        Self(events.fuse().boxed())
    }

    /// The next event. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<Result<Event>> {
        self.0.next().await
    }
}

impl Stream for Events {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

struct Follower {
    watch: Watch,
    after: u64,
    turn: Option<TurnId>,
    page: std::vec::IntoIter<Event>,
    is_caught_up: bool,
    reads: Pace,
}

impl Follower {
    async fn next(&mut self) -> Result<Event> {
        loop {
            if let Some(event) =
                self.page.find(|event| self.turn.is_none() || event.turn == self.turn)
            {
                return Ok(event);
            }
            if self.is_caught_up {
                self.watch.changed().await;
                if let Some(deltas) = self.watch.take_deltas_after(self.after) {
                    self.after += deltas.len() as u64;
                    self.page = deltas.into_iter();
                    continue;
                }
                if let Some(time) = self.reads.wait_until(Instant::now()) {
                    tokio::time::sleep_until(time.into()).await;
                }
                self.reads.step(Instant::now());
            }
            let after = self.after;
            let page = self
                .watch
                .until(move |db, session| {
                    Ok(Some(db.events(session, after, PAGE)?).filter(|page| !page.is_empty()))
                })
                .await?;
            self.after = page.last().map_or(after, Event::seq);
            self.is_caught_up = !is_full_page(&page, PAGE);
            self.page = page.into_iter();
        }
    }
}

/// Asks the store a question again each time that a session changes.
pub struct Watch {
    shared: Arc<Shared>,
    session: SessionRef,
    changes: watch::Receiver<News>,
}

impl Watch {
    pub fn new(shared: Arc<Shared>, session: SessionRef) -> Self {
        Self { changes: shared.store.watchers.subscribe(session.key), shared, session }
    }

    pub async fn until<T, F>(&mut self, ask: F) -> Result<T>
    where
        T: Send + 'static,
        F: Fn(&Db, &SessionRef) -> Result<Option<T>> + Clone + Send + 'static,
    {
        loop {
            // An old failure is not this wait's: the actor reports it again if it still holds.
            let is_news = self.changes.has_changed().unwrap_or(false);
            let failure = match &*self.changes.borrow_and_update() {
                News::Failed(error) if is_news => Some(error.clone()),
                _ => None,
            };
            let failure = failure.or_else(|| self.shared.closed.is_cancelled().then(shut_down));
            let (ask, session) = (ask.clone(), self.session.clone());
            if let Some(answer) = self.shared.store.read(move |db| ask(db, &session)).await? {
                if failure.is_some() {
                    self.changes.mark_changed();
                }
                return Ok(answer);
            }
            if let Some(error) = failure {
                return Err(error);
            }
            self.changed().await;
        }
    }

    /// The deltas that were just committed, if they are all that follows `seq`.
    fn take_deltas_after(&mut self, seq: u64) -> Option<Vec<Event>> {
        let deltas = match &*self.changes.borrow_and_update() {
            News::Deltas(deltas) if deltas.first()?.seq().checked_sub(1) == Some(seq) => {
                Some(deltas.to_vec())
            }
            _ => None,
        };
        if deltas.is_none() {
            self.changes.mark_changed();
        }
        deltas
    }

    async fn changed(&mut self) {
        tokio::select! {
            _ = self.changes.changed() => self.changes.mark_changed(),
            () = self.shared.closed.cancelled() => {}
        }
    }
}
