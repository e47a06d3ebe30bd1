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
use serde_json::Value;
use tokio::{sync::watch, time::sleep};

use super::Site;
use crate::{
    Error, ErrorKind, Event, Result, Session, SessionId, SessionInfo, SessionStatus,
    hub::{
        bus::encode,
        layout::{self, Address},
        records::{Batch, Entry, Record},
    },
    server::local::pending,
    service::shared::lock,
    store::{Mirrored, is_full_page},
};

const BATCH: usize = 1024;
const AT_ONCE: usize = 32;
const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Mirror {
    site: Arc<Site>,
    epoch: String,
    sessions: kv::Store,
    wishes: AtomicU64,
    progress: watch::Sender<Progress>,
    /// What was last written of each running session, so that its deltas do not write it again.
    shown: Mutex<HashMap<u64, (SessionInfo, Value)>>,
}

#[derive(Default)]
struct Progress {
    /// How many wishes to catch up came before the last round began.
    wishes: u64,
    behind: HashSet<SessionId>,
}

impl Mirror {
    pub async fn new(site: Arc<Site>, epoch: String) -> Result<Self> {
        let sessions = site.bus.bucket(layout::SESSIONS).await?;
        layout::prepare_objects(&site.bus, site.name()).await?;
        Ok(Self {
            site,
            epoch,
            sessions,
            wishes: 0.into(),
            progress: Default::default(),
            shown: Default::default(),
        })
    }

    /// Returns once NATS has what the store has now of one session, or of all.
    pub async fn catch_up(&self, session: Option<&SessionId>) {
        let wish = self.wishes.fetch_add(1, Ordering::SeqCst);
        self.site.service.shared.store.watchers.any.notify_one();
        let is_done = |progress: &Progress| {
            progress.wishes > wish
                && session.map_or(progress.behind.is_empty(), |id| !progress.behind.contains(id))
        };
        let _ = self.progress.subscribe().wait_for(is_done).await;
    }

    pub async fn run(&self) -> Infallible {
        let (mut behind, mut seen) = (BTreeMap::new(), 0);
        loop {
            let wishes = self.wishes.load(Ordering::SeqCst);
            if let Err(error) = self.round(&mut behind, &mut seen).await {
                tracing::warn!("events wait to be mirrored: {error}");
                sleep(AFTER_FAILURE).await;
                continue;
            }
            let ids = behind.values().map(|cursor| cursor.id.clone());
            self.progress.send_replace(Progress { wishes, behind: ids.collect() });
            if behind.is_empty() {
                self.site.service.shared.store.watchers.any.notified().await;
            }
        }
    }

    /// `seen` is our place in the store's feed of changes.
    async fn round(&self, behind: &mut BTreeMap<u64, Mirrored>, seen: &mut i64) -> Result<()> {
        let after = *seen;
        for cursor in self.site.store(move |db| db.unmirrored(after)).await? {
            *seen = cursor.changed.max(*seen);
            behind.insert(cursor.number, cursor);
        }
        let steps = Vec::from_iter(behind.values_mut().map(|cursor| self.step(cursor)));
        let outcomes: Vec<_> = stream::iter(steps).buffer_unordered(AT_ONCE).collect().await;
        let cursors = Vec::from_iter(behind.values().cloned());
        self.site.store(move |db| db.advance_mirror(&cursors)).await?;
        behind.retain(|_, cursor| !cursor.is_level);
        outcomes.into_iter().collect()
    }

    async fn step(&self, cursor: &mut Mirrored) -> Result<()> {
        let address =
            Address { host: self.site.name().into(), id: cursor.id.clone(), number: cursor.number };
        if !cursor.is_forgotten {
            match self.copy(&address, cursor).await {
                Err(error) if error.kind() == ErrorKind::NotFound => cursor.is_forgotten = true,
                outcome => return outcome,
            }
        }
        lock(&self.shown).remove(&cursor.number);
        if cursor.is_begun {
            self.put(&address, &Record::Forgotten).await?;
        }
        cursor.is_level = true;
        Ok(())
    }

    async fn copy(&self, address: &Address, cursor: &mut Mirrored) -> Result<()> {
        let session = self.site.service.session(&cursor.id).await?;
        let events = session.transcript(cursor.seq, BATCH).await?;
        // Read later and written first, so whoever has seen an event finds its effect in the lists.
        let info = session.info().await?;
        if info.number != cursor.number {
            return Err(Error::new(ErrorKind::NotFound, "its id has gone to a newer session"));
        } else if self.site.settings.policy.covers(&info.cwd) {
            if !cursor.is_begun {
                let begun = cursor.clone();
                self.site.store(move |db| db.begin_mirror(&begun)).await?;
                cursor.is_begun = true;
            }
            self.show(address, &session, info).await?;
            cursor.seq = self.append(address, &events).await?.unwrap_or(cursor.seq);
            cursor.is_level = !is_full_page(&events, BATCH);
        } else {
            cursor.is_level = true;
        }
        Ok(())
    }

    async fn show(&self, address: &Address, session: &Session, info: SessionInfo) -> Result<()> {
        let gist = (
            SessionInfo { last_seq: 0, updated: SystemTime::UNIX_EPOCH, ..info.clone() },
            pending(session).await?,
        );
        let is_running = info.status == SessionStatus::Running;
        if lock(&self.shown).remove(&address.number).as_ref() != Some(&gist) {
            let pending = self
                .site
                .bus
                .objects(&address.host)
                .pack(address.shelf() + "pending", &gist.1)
                .await?;
            self.put(
                address,
                &Record::Session(Box::new(Entry { info, pending, epoch: self.epoch.clone() })),
            )
            .await?;
        }
        lock(&self.shown).extend(is_running.then_some((address.number, gist)));
        Ok(())
    }

    async fn put(&self, address: &Address, record: &Record) -> Result<()> {
        let (key, value) = (address.key(), encode(record));
        self.site
            .bus
            .patiently("store a session", || self.sessions.put(&key, value.clone()))
            .await
            .map(drop)
    }

    /// After a crash some events are sent again; readers skip what they have had.
    async fn append(&self, address: &Address, events: &[Event]) -> Result<Option<u64>> {
        let (Some(first), Some(last)) = (events.first(), events.last()) else { return Ok(None) };
        let (bus, name) = (
            &self.site.bus,
            format!("{}{}-{}-{}", address.shelf(), self.epoch, first.seq(), last.seq()),
        );
        let batch = Batch {
            last_seq: last.seq(),
            events: bus.objects(&address.host).pack(name.clone(), &events).await?,
        };
        bus.publish(&address.events(&self.epoch), &name, &batch)
            .await
            .map(|()| Some(batch.last_seq))
    }
}
