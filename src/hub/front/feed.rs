//! The feed over all hosts: the stream of events, merged with the changes to the bucket of sessions.
//!
//! NATS numbers both, so a cursor means the same to every hub.

use std::{collections::HashMap, fmt, sync::Arc};

use async_nats::{Message, Subscriber, header::NATS_SEQUENCE};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use super::{
    Front,
    replica::Table,
    sessions::{LocatedSession, summary},
    transcript::{POLL, Transcript},
};
use crate::{
    FeedFilter, Result,
    hub::{
        layout::{self, Address},
        records::{Batch, SessionRecord},
    },
    server::{
        backend::OpenFeed,
        feed::{FeedMessage, SessionNews},
        problem::{Problem, Reply},
    },
};

/// Notices that wait for a follower. One that is dropped is made up for from the stream.
const NOTICES: usize = 64;
/// Sessions whose last `seq` a follower keeps in memory.
const REMEMBERED: usize = 16_384;
const CHANGES: usize = 256;

#[derive(Clone, Copy, Default)]
struct HubCursor {
    /// The batch being read, and the last `seq` of it that was given; 0 once it is done.
    place: u64,
    seq: u64,
    /// Of the bucket of sessions.
    revision: u64,
}

struct HubFeed {
    front: Arc<Front>,
    filter: FeedFilter,
    cursor: HubCursor,
    /// The last place that is known to have a batch.
    last: u64,
    notices: mpsc::Receiver<Message>,
    sessions: watch::Receiver<Table<SessionRecord>>,
    next_poll: Instant,
    /// By subject. After a crash a host sends some events again.
    reached: HashMap<String, u64>,
}

pub async fn open(front: Arc<Front>, filter: FeedFilter, after: Option<String>) -> Reply<OpenFeed> {
    let notices = front.bus.subscribe(layout::ALL_STORED.into()).await?;
    let (last, ()) = tokio::try_join!(front.last_place(), front.sessions.refresh())?;
    let end =
        HubCursor { place: last, seq: 0, revision: front.sessions.read(|table| table.revision) };
    let cursor = after.as_deref().map_or(Ok(end), HubCursor::read)?;
    if cursor.place > end.place || cursor.revision > end.revision {
        return Err(Problem::invalid(
            "that cursor is past the end of the feed, so NATS has lost data or is another; begin with `start`",
        ));
    }
    let (sessions, notices) = (front.sessions.changes(), buffered(notices));
    let feed = HubFeed {
        front,
        filter,
        cursor,
        last,
        notices,
        sessions,
        next_poll: Instant::now() + POLL,
        reached: HashMap::new(),
    };
    let pages = stream::try_unfold(feed, async |mut feed| {
        let messages = feed.next_messages().await?;
        Ok::<_, Problem>(Some((stream::iter(messages).map(Ok), feed)))
    });
    Ok((cursor.to_string(), pages.try_flatten().boxed()))
}

impl Front {
    async fn last_place(&self) -> Result<u64> {
        Ok(self
            .bus
            .patiently("show the events", || self.events.get_info())
            .await?
            .state
            .last_sequence)
    }
}

impl HubFeed {
    async fn next_messages(&mut self) -> Result<Vec<FeedMessage>> {
        let mut messages = self.changed_sessions();
        let next = self.cursor.place + u64::from(self.cursor.seq == 0);
        if next <= self.last {
            let (Front { bus, events, .. }, all) = (&*self.front, layout::events("*", ">"));
            match bus.stored_message(events, &all, Some(next)).await? {
                Some(stored) => messages
                    .extend(self.batch(stored.sequence, &stored.subject, &stored.payload).await?),
                None => (self.cursor.place, self.cursor.seq) = (self.last, 0),
            }
        } else if messages.is_empty() {
            tokio::select! {
                Some(notice) = self.notices.recv() => {
                    let place = notice.headers.as_ref().and_then(|headers| headers.get(NATS_SEQUENCE)?.as_str().parse().ok());
                    self.last = self.last.max(place.unwrap_or(0));
                    // A stream that release 0.1 made repeats only the headers.
                    if place == Some(next) && !notice.payload.is_empty() {
                        return self.batch(next, &notice.subject, &notice.payload).await;
                    }
                }
                _ = self.sessions.changed() => {}
                () = sleep_until(self.next_poll) => {
                    (self.last, self.next_poll) = (self.front.last_place().await?, Instant::now() + POLL);
                }
            }
        }
        Ok(messages)
    }

    fn changed_sessions(&mut self) -> Vec<FeedMessage> {
        let table = self.sessions.borrow_and_update();
        if table.revision <= self.cursor.revision {
            return Vec::new();
        }
        let rows = table.rows.iter().map(|(key, row)| (row.revision, key, Some(&row.value)));
        let removed = table.removed.iter().map(|(key, revision)| (*revision, key, None));
        let mut changes =
            Vec::from_iter(rows.chain(removed).filter(|change| change.0 > self.cursor.revision));
        changes.sort_unstable_by_key(|change| change.0);
        let mut messages = Vec::new();
        for &(revision, key, record) in changes.iter().take(CHANGES) {
            self.cursor.revision = revision;
            match (Address::from_key(key), record.map(|record| table.session(key, record))) {
                (Some(Address { id, .. }), None) if self.filter.wants("forgotten") => {
                    messages.push(FeedMessage::new(self.cursor, &SessionNews::forgotten(&id)));
                }
                (_, Some(Some((host, entry))))
                    if self.filter.wants("session") && self.filter.fits(&entry.info.meta) =>
                {
                    let summary = summary(host, entry, self.front.is_online(host), 0);
                    messages.push(FeedMessage::new(
                        self.cursor,
                        &SessionNews::changed(&entry.info.id, summary),
                    ));
                }
                _ => {}
            }
        }
        if changes.len() <= CHANGES {
            self.cursor.revision = table.revision;
        } else {
            drop(table);
            self.sessions.mark_changed();
        }
        messages
    }

    async fn batch(
        &mut self,
        place: u64,
        subject: &str,
        payload: &Bytes,
    ) -> Result<Vec<FeedMessage>> {
        let given = if self.cursor.place == place { self.cursor.seq } else { 0 };
        (self.cursor.place, self.cursor.seq) = (place, 0);
        let (Some(found), Ok(batch)) =
            (self.shown_session(subject).await?, serde_json::from_slice::<Batch>(payload))
        else {
            return Ok(Vec::new());
        };
        let mut events = self.front.events_of(&found.address.host, &batch).await?;
        events.retain(|event| {
            *event.session() == found.address.id && self.filter.wants(event.kind())
        });
        let name = found.address.events(&found.entry.epoch);
        let reached = match (self.reached.get(&name), events.first()) {
            (Some(reached), _) => *reached,
            (None, Some(first)) => {
                Transcript::new(&self.front, &found).reached_before(place, first.seq()).await?
            }
            (None, None) => return Ok(Vec::new()),
        };
        if self.reached.len() >= REMEMBERED {
            self.reached.clear();
        }
        self.reached.insert(name, reached.max(batch.last_seq));
        let new = events.iter().filter(|event| event.seq() > reached.max(given));
        Ok(new
            .map(|event| FeedMessage::new(HubCursor { seq: event.seq(), ..self.cursor }, event))
            .collect())
    }

    /// The subject ends in `HOST.ID.NUMBER.EPOCH`.
    async fn shown_session(&self, subject: &str) -> Result<Option<LocatedSession>> {
        let [_, _, host, id, number, epoch] = Vec::from_iter(subject.split('.'))[..] else {
            return Ok(None);
        };
        let key = format!("{id}.{host}.{number}");
        let find = || {
            self.front.sessions.read(|table| {
                let (_, entry) = table.session(&key, &table.rows.get(&key)?.value)?;
                (entry.epoch == epoch).then(|| entry.clone())
            })
        };
        let entry = match find() {
            // A summary is stored before its events, but may not have got here yet.
            None => self.front.sessions.refresh().await.map(|()| find())?,
            entry => entry,
        };
        let entry = entry.filter(|entry| self.filter.fits(&entry.info.meta));
        Ok(Address::from_key(&key)
            .zip(entry)
            .map(|(address, entry)| LocatedSession { address, entry }))
    }
}

fn buffered(mut notices: Subscriber) -> mpsc::Receiver<Message> {
    let (sender, receiver) = mpsc::channel(NOTICES);
    tokio::spawn(async move {
        let mut newest = None;
        loop {
            // While the buffer is full, only the newest notice is kept, so that the follower learns of the end.
            tokio::select! {
                biased;
                () = sender.closed() => return,
                Ok(room) = sender.reserve(), if newest.is_some() => if let Some(notice) = newest.take() {
                    room.send(notice);
                },
                notice = notices.next() => match notice {
                    None => return,
                    notice => newest = notice,
                },
            }
        }
    });
    receiver
}

impl HubCursor {
    fn read(text: &str) -> Reply<Self> {
        let numbers = text
            .strip_prefix('h')
            .map(|rest| Vec::from_iter(rest.split('.').map(|part| part.parse().ok())));
        match numbers.as_deref() {
            _ if text == "start" => Ok(Self::default()),
            Some(&[Some(place), Some(seq), Some(revision)]) if place > 0 || seq == 0 => {
                Ok(Self { place, seq, revision })
            }
            _ => Err(Problem::invalid(
                "that is no cursor of this feed; give one that it gave, or `start`",
            )),
        }
    }
}

impl fmt::Display for HubCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "h{}.{}.{}", self.place, self.seq, self.revision)
    }
}
