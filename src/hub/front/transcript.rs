//! Reads a session's events from the stream, by their own numbers.
//!
//! A follower is a cursor and a subscription that brings the newest batch. So NATS keeps nothing
//! for it, and it goes on as soon as the stream has a leader.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use async_nats::{
    Message, Subscriber,
    header::{NATS_LAST_SEQUENCE, NATS_SEQUENCE},
};
use futures::{StreamExt, stream};
use tokio::{sync::watch, time::timeout};

use super::{Front, sessions::LocatedSession};
use crate::{
    Error, ErrorKind, Event, Payload, Result, TurnId,
    hub::{layout::Address, records::Batch},
    server::{backend::Following, problem::Problem, replies::TurnDetail},
    store::is_full_page,
};

/// The subscription misses what is stored while this hub reconnects.
pub const POLL: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Transcript {
    front: Arc<Front>,
    address: Address,
    epoch: String,
}

/// A batch and its place in the stream. One that cannot be read counts as empty.
struct StoredBatch {
    place: u64,
    batch: Option<Batch>,
}

struct TranscriptReader {
    transcript: Transcript,
    /// The next place to read from, and the last that is known to have a batch of this session.
    next: u64,
    last: u64,
    after: u64,
    /// The batch to read next, if its notice has brought it.
    brought: Option<StoredBatch>,
    ready: std::vec::IntoIter<Event>,
}

impl Transcript {
    pub fn new(front: &Arc<Front>, LocatedSession { address, entry }: &LocatedSession) -> Self {
        Self { front: front.clone(), address: address.clone(), epoch: entry.epoch.clone() }
    }

    pub async fn after(&self, seq: u64, limit: usize) -> Result<Vec<Event>> {
        let (mut reader, mut page) = (self.reader(seq).await?, Vec::new());
        while !is_full_page(&page, limit)
            && let Some(event) = reader.next().await?
        {
            page.push(event);
        }
        Ok(page)
    }

    pub async fn before(&self, seq: u64, limit: usize) -> Result<Vec<Event>> {
        let newest = self.get(None).await?.map_or(0, |stored| stored.last_seq());
        let (mut last, mut span, mut page) =
            (newest.min(seq.saturating_sub(1)), limit as u64, VecDeque::new());
        // `seq` has gaps, so a range of it may hold no event.
        while last > 0 && page.is_empty() {
            let after = last.saturating_sub(span);
            let mut reader = self.reader(after).await?;
            while let Some(event) = reader.next().await?.filter(|event| event.seq() <= last) {
                page.push_back(event);
                while page.len() > 1 && is_full_page(&page.make_contiguous()[1..], limit) {
                    page.pop_front();
                }
            }
            (last, span) = (after, span.saturating_mul(2));
        }
        Ok(page.into())
    }

    /// How a turn stands, if NATS has heard of it.
    pub async fn turn(&self, id: &TurnId) -> Result<Option<TurnDetail>> {
        let (mut reader, mut shown) = (self.reader(0).await?, None);
        while let Some(event) = reader.next().await? {
            if event.turn() == Some(id) {
                let shown = shown.get_or_insert(TurnDetail {
                    undelivered_text: None,
                    turn: id.clone(),
                    after: event.seq().saturating_sub(1),
                    result: None,
                });
                if let Payload::TurnResult(result) = event.payload() {
                    shown.result = Some(result.clone());
                    break;
                }
            }
        }
        Ok(shown)
    }

    pub async fn follow(self, after: u64) -> Result<Following> {
        let news = self.front.bus.subscribe(self.address.stored(&self.epoch)).await?;
        let events = stream::try_unfold(
            (self.reader(after).await?, newest_of(news)),
            async |(mut reader, mut news)| {
                loop {
                    if let Some(event) = reader.next().await? {
                        return Ok::<_, Problem>(Some((event, (reader, news))));
                    }
                    reader.wait(&mut news).await?;
                }
            },
        );
        Ok(events.boxed())
    }

    /// Bisects the stream for the first batch with an event after `after`.
    async fn reader(&self, after: u64) -> Result<TranscriptReader> {
        let newest = self.get(None).await?;
        let last = newest.as_ref().map_or(0, |stored| stored.place);
        let (mut low, mut high) = match newest {
            Some(stored) if stored.last_seq() <= after => (last + 1, 0),
            _ if after == 0 => (1, 0),
            _ => (1, last),
        };
        while low < high {
            let middle = low.midpoint(high);
            match self.get(Some(middle)).await? {
                Some(stored) if stored.last_seq() <= after => low = stored.place + 1,
                _ => high = middle,
            }
        }
        Ok(TranscriptReader {
            transcript: self.clone(),
            next: low,
            last,
            after,
            brought: None,
            ready: Default::default(),
        })
    }

    /// The first batch from this place on, or else the newest.
    async fn get(&self, from: Option<u64>) -> Result<Option<StoredBatch>> {
        let message = self
            .front
            .bus
            .stored_message(&self.front.events, &self.address.events(&self.epoch), from)
            .await?;
        Ok(message.map(|message| StoredBatch {
            place: message.sequence,
            batch: serde_json::from_slice(&message.payload).ok(),
        }))
    }

    /// The last `seq` that a batch before this place has, if that is `seq` or more.
    pub async fn reached_before(&self, place: u64, seq: u64) -> Result<u64> {
        let (mut next, mut reached) = (self.reader(seq.saturating_sub(1)).await?.next, 0);
        while let Some(stored) = self.get(Some(next)).await?.filter(|stored| stored.place < place) {
            (next, reached) =
                (stored.place + 1, reached.max(stored.batch.map_or(0, |batch| batch.last_seq)));
        }
        Ok(reached)
    }
}

impl Front {
    /// Those of a large batch may have expired.
    pub(super) async fn events_of(&self, host: &str, batch: &Batch) -> Result<Vec<Event>> {
        match self.bus.objects(host).open(&batch.events).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            events => events,
        }
    }
}

impl StoredBatch {
    fn last_seq(&self) -> u64 {
        self.batch.as_ref().map_or(u64::MAX, |batch| batch.last_seq)
    }
}

impl TranscriptReader {
    /// `None` at the end of what is known to be stored.
    async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            if let Some(event) = self.ready.find(|event| event.seq() > self.after) {
                self.after = event.seq();
                return Ok(Some(event));
            } else if self.next > self.last {
                return Ok(None);
            }
            let stored = match self.brought.take() {
                None => self.transcript.get(Some(self.next)).await?,
                brought => brought,
            };
            let Some(StoredBatch { place, batch }) = stored else { return Ok(None) };
            if let Some(batch) = batch.filter(|batch| batch.last_seq > self.after) {
                let Transcript { front, address, .. } = &self.transcript;
                self.ready = front.events_of(&address.host, &batch).await?.into_iter();
            }
            self.next = place + 1;
        }
    }

    async fn wait(&mut self, news: &mut watch::Receiver<Option<Message>>) -> Result<()> {
        let Ok(Ok(())) = timeout(POLL, news.changed()).await else {
            let Transcript { front, address, epoch } = &self.transcript;
            if front.sessions.read(|table| table.find(&address.id)).is_none_or(|found| {
                found.address.key() != address.key() || found.entry.epoch != *epoch
            }) {
                return Err(Error::new(
                    ErrorKind::NotFound,
                    "the session has been forgotten, or is being mirrored anew",
                ));
            }
            self.last = self.transcript.get(None).await?.map_or(0, |stored| stored.place);
            return Ok(());
        };
        if let Some(notice) = &*news.borrow_and_update() {
            let number = |name| notice.headers.as_ref()?.get(name)?.as_str().parse::<u64>().ok();
            let place = number(NATS_SEQUENCE).unwrap_or(0);
            self.last = self.last.max(place);
            if number(NATS_LAST_SEQUENCE).is_some_and(|before| before < self.next)
                && place >= self.next
            {
                let batch = serde_json::from_slice(&notice.payload).ok();
                self.brought = batch.map(|batch| StoredBatch { place, batch: Some(batch) });
            }
        }
        Ok(())
    }
}

/// Keeps only the newest notice, so that a follower which does not read holds one batch at most.
fn newest_of(mut notices: Subscriber) -> watch::Receiver<Option<Message>> {
    let (sender, newest) = watch::channel(None);
    tokio::spawn(async move {
        while let Some(notice) = tokio::select! {
            notice = notices.next() => notice,
            () = sender.closed() => None,
        } {
            sender.send_replace(Some(notice));
        }
    });
    newest
}
