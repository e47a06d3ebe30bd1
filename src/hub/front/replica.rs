//! A key-value bucket, kept in memory by watching it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::Ordering,
    time::{Duration, Instant, SystemTime},
};

use async_nats::jetstream::{self, consumer::push, kv};
use futures::StreamExt;
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    Result,
    hub::bus::{Bus, PAUSE, REQUEST, unavailable},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Long enough for a watch that has lost its server to be noticed and replaced.
const STALL: Duration = Duration::from_secs(30);

pub struct Replica<T> {
    bus: Bus,
    pub bucket: kv::Store,
    table: watch::Sender<Table<T>>,
}

pub struct Table<T> {
    pub revision: u64,
    /// The keys that have been deleted, each with the revision of that.
    pub removed: BTreeMap<String, u64>,
    pub rows: BTreeMap<String, Revisioned<T>>,
    /// The keys whose newest value this release cannot read. Their rows keep the last one that it could.
    pub unreadable: BTreeSet<String>,
}

pub struct Revisioned<T> {
    pub value: T,
    pub revision: u64,
    written: SystemTime,
    /// When it arrived here. `None` if it was already in the bucket when the watch began.
    heard: Option<Instant>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            revision: 0,
            rows: BTreeMap::new(),
            removed: BTreeMap::new(),
            unreadable: BTreeSet::new(),
        }
    }
}

impl<T: DeserializeOwned> Table<T> {
    fn apply(&mut self, prefix: &str, message: &jetstream::Message, heard: Option<Instant>) {
        let (Ok(info), Some(key)) = (message.info(), message.subject.strip_prefix(prefix)) else {
            return;
        };
        let (revision, written) = (info.stream_sequence, info.published.into());
        self.revision = self.revision.max(revision);
        if message.payload.is_empty() {
            self.removed.insert(key.into(), revision);
        } else {
            self.removed.remove(key);
        }
        let last = self.rows.remove(key).map(|row| row.value);
        let value = match serde_json::from_slice(&message.payload) {
            // Only a deletion has no value.
            Err(_) if !message.payload.is_empty() => {
                if self.unreadable.insert(key.into()) {
                    tracing::warn!(
                        key,
                        "a record in NATS is unreadable; if a later turnwire wrote it, upgrade this hub"
                    );
                }
                last
            }
            value => {
                self.unreadable.remove(key);
                value.ok()
            }
        };
        self.rows.extend(
            value.map(|value| (key.into(), Revisioned { value, revision, written, heard })),
        );
    }
}

impl<T> Revisioned<T> {
    /// By our own clock where that is possible, since the server's may differ.
    pub fn age(&self) -> Duration {
        self.heard
            .map_or_else(|| self.written.elapsed().unwrap_or_default(), |heard| heard.elapsed())
    }
}

impl<T: DeserializeOwned> Replica<T> {
    pub async fn new(bus: &Bus, name: &str) -> Result<Self> {
        let table = watch::Sender::default();
        Ok(Self { bus: bus.clone(), bucket: bus.bucket(name).await?, table })
    }

    pub fn read<R>(&self, look: impl FnOnce(&Table<T>) -> R) -> R {
        look(&self.table.borrow())
    }

    pub fn changes(&self) -> watch::Receiver<Table<T>> {
        self.table.subscribe()
    }

    /// Returns once all that the bucket had is here.
    pub async fn refresh(&self) -> Result<()> {
        let last = self
            .bus
            .patiently("show a bucket", || self.bucket.stream.get_info())
            .await?
            .state
            .last_sequence;
        let mut table = self.table.subscribe();
        while table.borrow_and_update().revision < last {
            let _ = timeout(STALL, table.changed())
                .await
                .map_err(|error| unavailable("send a bucket's changes", error))?;
        }
        Ok(())
    }

    /// Never returns.
    pub async fn keep(&self) {
        loop {
            if let Err(error) = self.watch().await {
                tracing::warn!(
                    bucket = self.bucket.name,
                    error = error.to_string(),
                    "watching a bucket again"
                );
                // While NATS is away, each try fails at once.
                sleep(CHECK_INTERVAL).await;
            }
            sleep(PAUSE).await;
        }
    }

    /// Reads the whole bucket each time, because a server that has come back may have lost writes.
    async fn watch(&self) -> Result<(), async_nats::Error> {
        let connections = self.connections();
        let last = self.bucket.stream.get_info().await?.state.last_sequence;
        let config = push::OrderedConfig {
            deliver_subject: self.bus.client.new_inbox(),
            ..Default::default()
        };
        let consumer = self.bucket.stream.create_consumer(config).await?;
        let (mut is_loading, mut table) =
            (consumer.cached_info().num_pending > 0, Table::default());
        let mut messages = consumer.messages().await?;
        while is_loading {
            let message = timeout(REQUEST, messages.next()).await?.ok_or("it has ended")??;
            let info = message.info()?;
            is_loading = info.pending > 0 && info.stream_sequence < last;
            table.apply(&self.bucket.prefix, &message, None);
        }
        // The last revisions may have been removed.
        table.revision = table.revision.max(last);
        self.table.send_modify(|old| {
            for key in &table.unreadable {
                table.rows.extend(old.rows.remove_entry(key));
            }
            *old = table;
        });
        let apply = async {
            while let Some(message) = messages.next().await.transpose()? {
                self.table.send_modify(|table| {
                    table.apply(&self.bucket.prefix, &message, Some(Instant::now()))
                });
            }
            Ok(())
        };
        tokio::select! {
            outcome = apply => outcome,
            () = self.stalled(connections) => Err("it has stalled".into()),
        }
    }

    /// Returns once the watch has stopped getting changes. The client's own check takes many seconds
    /// longer.
    async fn stalled(&self, connections: u64) {
        while self.connections() == connections {
            let revision = self.revision();
            let last = self
                .bucket
                .stream
                .get_info()
                .await
                .map_or(revision, |info| info.state.last_sequence);
            sleep(CHECK_INTERVAL).await;
            if last < revision || last > revision && revision == self.revision() {
                return;
            }
        }
    }

    fn connections(&self) -> u64 {
        self.bus.client.statistics().connects.load(Ordering::Relaxed)
    }

    fn revision(&self) -> u64 {
        self.table.borrow().revision
    }
}
