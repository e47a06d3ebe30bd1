//! Copies sessions to NATS, in rounds: each takes one batch from every session that is behind.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    convert::Infallible,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use async_nats::jetstream::kv;
use futures::{StreamExt, stream};
use tokio::{sync::watch, time::sleep};

use super::HostContext;
use crate::{
    Error, ErrorKind, Event, Result, Session, SessionId, SessionInfo, SessionStatus,
    hub::{
        bus::encode,
        layout::{self, Address},
        records::{Batch, SessionEntry, SessionRecord},
    },
    plumbing::lock,
    server::{local::pending, replies::Pending},
    store::{Mirrored, is_full_page},
};

const BATCH: usize = 1024;
const AT_ONCE: usize = 32;
const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Mirror {
    context: Arc<HostContext>,
    epoch: String,
    sessions: kv::Store,
    requests: AtomicU64,
    progress: watch::Sender<MirrorProgress>,
    /// What was last written of each running session, so that its deltas do not write it again.
    shown: Mutex<HashMap<u64, (SessionInfo, Pending)>>,
}

#[derive(Default)]
struct MirrorProgress {
    /// How many requests to catch up came before the last round began.
    requests: u64,
    behind: HashSet<SessionId>,
}

impl Mirror {
    pub async fn new(context: Arc<HostContext>, epoch: String) -> Result<Self> {
        let sessions = context.bus.bucket(layout::SESSIONS).await?;
        layout::prepare_objects(&context.bus, context.name()).await?;
        Ok(Self {
            context,
            epoch,
            sessions,
            requests: 0.into(),
            progress: Default::default(),
            shown: Default::default(),
        })
    }

    /// Returns once NATS has what the store has now of one session, or of all.
    pub async fn catch_up(&self, session: Option<&SessionId>) {
        let request = self.requests.fetch_add(1, Ordering::SeqCst);
        self.context.service.signal_change();
        let is_done = |progress: &MirrorProgress| {
            progress.requests > request
                && session.map_or(progress.behind.is_empty(), |id| !progress.behind.contains(id))
        };
        let _ = self.progress.subscribe().wait_for(is_done).await;
    }

    pub async fn run(&self) -> Infallible {
        let (mut behind, mut seen) = (BTreeMap::new(), 0);
        loop {
            let requests = self.requests.load(Ordering::SeqCst);
            if let Err(error) = self.round(&mut behind, &mut seen).await {
                tracing::warn!("events wait to be mirrored: {error}");
                sleep(AFTER_FAILURE).await;
                continue;
            }
            let ids = behind.values().map(|cursor| cursor.id.clone());
            self.progress.send_replace(MirrorProgress { requests, behind: ids.collect() });
            if behind.is_empty() {
                self.context.service.any_change().await;
            }
        }
    }

    /// `seen` is our place in the store's feed of changes.
    async fn round(&self, behind: &mut BTreeMap<u64, Mirrored>, seen: &mut i64) -> Result<()> {
        let after = *seen;
        for cursor in self.context.service.read_store(move |db| db.unmirrored(after, BATCH)).await?
        {
            *seen = cursor.changed.max(*seen);
            behind.insert(cursor.number, cursor);
        }
        let steps = Vec::from_iter(behind.values_mut().map(|cursor| self.step(cursor)));
        let outcomes: Vec<_> = stream::iter(steps).buffer_unordered(AT_ONCE).collect().await;
        let cursors = Vec::from_iter(behind.values().cloned());
        self.context.store(move |db| db.advance_mirror(&cursors)).await?;
        behind.retain(|_, cursor| !cursor.is_up_to_date);
        outcomes.into_iter().collect()
    }

    async fn step(&self, cursor: &mut Mirrored) -> Result<()> {
        let address = Address {
            host: self.context.name().into(),
            id: cursor.id.clone(),
            number: cursor.number,
        };
        if !cursor.is_forgotten {
            match self.copy(&address, cursor).await {
                Err(error) if error.kind() == ErrorKind::NotFound => cursor.is_forgotten = true,
                outcome => return outcome,
            }
        }
        lock(&self.shown).remove(&cursor.number);
        if cursor.is_begun {
            self.put(&address, &SessionRecord::Forgotten).await?;
        }
        cursor.is_up_to_date = true;
        Ok(())
    }

    async fn copy(&self, address: &Address, cursor: &mut Mirrored) -> Result<()> {
        let deltas = std::mem::take(&mut cursor.deltas);
        if !deltas.is_empty() && lock(&self.shown).contains_key(&cursor.number) {
            return self.append(address, cursor, &deltas).await;
        }
        let session = self.context.service.session(&cursor.id).await?;
        let events = session.transcript(cursor.seq, BATCH).await?;
        // The summary is read after the events and written before them, so whoever has seen an event finds
        // its effect in the lists.
        let info = session.info().await?;
        if info.number != cursor.number {
            return Err(Error::new(ErrorKind::NotFound, "its id has gone to a newer session"));
        } else if self.context.settings.policy.covers(&info.cwd) {
            if !cursor.is_begun {
                let begun = cursor.clone();
                self.context.store(move |db| db.begin_mirror(&begun)).await?;
                cursor.is_begun = true;
            }
            self.show(address, &session, info).await?;
            self.append(address, cursor, &events).await?;
        } else {
            cursor.is_up_to_date = true;
        }
        Ok(())
    }

    async fn show(&self, address: &Address, session: &Session, info: SessionInfo) -> Result<()> {
        let summary = (
            SessionInfo { last_seq: 0, updated: SystemTime::UNIX_EPOCH, ..info.clone() },
            pending(session).await?,
        );
        let is_running = info.status == SessionStatus::Running;
        if lock(&self.shown).remove(&address.number).as_ref() != Some(&summary) {
            let pending = self
                .context
                .objects()
                .pack(address.object_prefix() + "pending", &summary.1)
                .await?;
            self.put(
                address,
                &SessionRecord::Session(Box::new(SessionEntry {
                    info,
                    pending,
                    epoch: self.epoch.clone(),
                })),
            )
            .await?;
        }
        lock(&self.shown).extend(is_running.then_some((address.number, summary)));
        Ok(())
    }

    async fn put(&self, address: &Address, record: &SessionRecord) -> Result<()> {
        let (key, value) = (address.key(), encode(record));
        self.context
            .bus
            .patiently("store a session", || self.sessions.put(&key, value.clone()))
            .await
            .map(drop)
    }

    /// After a crash some events are sent again; readers skip what they have had.
    async fn append(
        &self,
        address: &Address,
        cursor: &mut Mirrored,
        events: &[Event],
    ) -> Result<()> {
        if let (Some(first), Some(last)) = (events.first(), events.last()) {
            let (bus, prefix) = (&self.context.bus, address.object_prefix());
            let name = format!("{prefix}{}-{}-{}", self.epoch, first.seq(), last.seq());
            let batch = Batch {
                last_seq: last.seq(),
                events: self.context.objects().pack(name.clone(), &events).await?,
            };
            bus.publish(&address.events(&self.epoch), &name, &batch).await?;
            cursor.seq = batch.last_seq;
        }
        cursor.is_up_to_date = !is_full_page(events, BATCH);
        Ok(())
    }
}
