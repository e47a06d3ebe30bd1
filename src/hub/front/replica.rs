//! A key-value bucket, kept in memory by watching it.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant, SystemTime},
};

use async_nats::jetstream::{
    self,
    consumer::{DeliverPolicy, push},
    kv,
};
use futures::StreamExt;
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    Result,
    hub::bus::{Bus, PAUSE, unavailable},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// For a watch that has lost its server to be noticed and replaced.
const STALL: Duration = Duration::from_secs(30);

pub struct Replica<T> {
    bus: Bus,
    pub bucket: kv::Store,
    table: watch::Sender<Table<T>>,
}

pub struct Table<T> {
    revision: u64,
    pub rows: BTreeMap<String, Row<T>>,
}

pub struct Row<T> {
    pub value: T,
    pub revision: u64,
    pub written: SystemTime,
    /// When it came, if we were watching by then.
    heard: Option<Instant>,
}

impl<T> Row<T> {
    /// By our own clock where that is possible, since the server's may differ.
    pub fn age(&self) -> Duration {
        self.heard
            .map_or_else(|| self.written.elapsed().unwrap_or_default(), |heard| heard.elapsed())
    }
}

impl<T: DeserializeOwned> Replica<T> {
    pub async fn new(bus: &Bus, name: &str) -> Result<Self> {
        let table = watch::Sender::new(Table { revision: 0, rows: BTreeMap::new() });
        Ok(Self { bus: bus.clone(), bucket: bus.bucket(name).await?, table })
    }

    pub fn read<R>(&self, look: impl FnOnce(&Table<T>) -> R) -> R {
        look(&self.table.borrow())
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
        let mut is_first = true;
        loop {
            if let Err(error) = self.watch(is_first).await {
                tracing::debug!("watching {} again: {error}", self.bucket.name);
            }
            is_first &= self.revision() == 0;
            sleep(PAUSE).await;
        }
    }

    async fn watch(&self, is_first: bool) -> Result<(), async_nats::Error> {
        let last = self.bucket.stream.get_info().await?.state.last_sequence;
        let config = push::OrderedConfig {
            deliver_subject: self.bus.client.new_inbox(),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: self.revision() + 1 },
            ..Default::default()
        };
        let consumer = self.bucket.stream.create_consumer(config).await?;
        if consumer.cached_info().num_pending == 0 {
            // The last revisions may have been removed.
            self.table.send_modify(|table| table.revision = table.revision.max(last));
        }
        let mut messages = consumer.messages().await?;
        let apply = async {
            while let Some(message) = messages.next().await {
                self.apply(&message?, if is_first { last } else { 0 })?;
            }
            Ok(())
        };
        tokio::select! {
            outcome = apply => outcome,
            () = self.stalled() => Err("it has stalled".into()),
        }
    }

    fn apply(&self, message: &jetstream::Message, last_old: u64) -> Result<(), async_nats::Error> {
        let info = message.info()?;
        let (revision, written) = (info.stream_sequence, info.published.into());
        let key = message.subject.strip_prefix(&self.bucket.prefix).unwrap_or_default();
        // A deletion has no value.
        let value = serde_json::from_slice(&message.payload).ok();
        let heard = (revision > last_old).then(Instant::now);
        self.table.send_if_modified(|table| {
            let is_new = revision > table.revision;
            match value {
                _ if !is_new => {}
                Some(value) => {
                    drop(table.rows.insert(key.into(), Row { value, revision, written, heard }))
                }
                None => drop(table.rows.remove(key)),
            }
            table.revision = table.revision.max(revision);
            is_new
        });
        Ok(())
    }

    /// The client's own check, by heartbeats, takes many seconds more.
    async fn stalled(&self) {
        loop {
            let last =
                self.bucket.stream.get_info().await.map_or(0, |info| info.state.last_sequence);
            let revision = self.revision();
            sleep(CHECK_INTERVAL).await;
            if revision < last && revision == self.revision() {
                return;
            }
        }
    }

    fn revision(&self) -> u64 {
        self.table.borrow().revision
    }
}
