//! Follows every session at once, by reading the store.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Instant,
};

use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::watch;

use super::{Service, intake, shared::Shared, shut_down};
use crate::{Error, FeedCursor, FeedEntry, FeedFilter, Result, pace::Pace};

/// A [`Stream`] of what happens in all sessions, whichever process runs them, in the order of its commits.
///
/// It ends after an error: the store failed, or the service shut down. To go on with no gap or repeat,
/// follow again after the last [`cursor`](FeedEntry::cursor).
#[must_use]
pub struct Feed {
    start: FeedCursor,
    entries: BoxStream<'static, Result<FeedEntry>>,
}

impl Service {
    /// Follows every session that fits `filter`.
    pub async fn feed(&self, mut filter: FeedFilter) -> Result<Feed> {
        filter.check()?;
        intake::canonicalize_each(&mut filter.roots);
        let (shared, filter) = (self.shared.clone(), Arc::new(filter));
        let (commits, asked) = (shared.store.watchers.commits.subscribe(), filter.clone());
        let start = shared.store.read(move |db| db.feed_start(&asked)).await?;
        let reader = FeedReader {
            shared,
            filter,
            commits,
            cursor: start,
            is_caught_up: false,
            reads: Pace::new(Instant::now()),
        };
        let pages = stream::try_unfold(reader, async |mut reader| {
            let entries = reader.next_page().await?;
            Ok::<_, Error>(Some((stream::iter(entries).map(Ok), reader)))
        });
        Ok(Feed { start, entries: pages.try_flatten().fuse().boxed() })
    }
}

impl Feed {
    /// Where it began: the cursor to keep until an entry comes.
    pub fn start(&self) -> FeedCursor {
        self.start
    }

    /// The next entry. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<Result<FeedEntry>> {
        self.entries.next().await
    }
}

impl Stream for Feed {
    type Item = Result<FeedEntry>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.entries.poll_next_unpin(context)
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("start", &self.start).finish_non_exhaustive()
    }
}

struct FeedReader {
    shared: Arc<Shared>,
    filter: Arc<FeedFilter>,
    commits: watch::Receiver<()>,
    cursor: FeedCursor,
    is_caught_up: bool,
    reads: Pace,
}

impl FeedReader {
    async fn next_page(&mut self) -> Result<Vec<FeedEntry>> {
        if self.is_caught_up {
            tokio::select! {
                biased;
                _ = self.commits.changed() => {}
                () = self.shared.closed.cancelled() => return Err(shut_down()),
            }
            if let Some(time) = self.reads.wait_until(Instant::now()) {
                tokio::time::sleep_until(time.into()).await;
            }
            self.reads.step(Instant::now());
        }
        self.commits.mark_unchanged();
        let (filter, cursor) = (self.filter.clone(), self.cursor);
        let page = self.shared.store.read(move |db| db.feed(&filter, cursor)).await?;
        (self.cursor, self.is_caught_up) = (page.cursor, page.is_last);
        Ok(page.entries)
    }
}
