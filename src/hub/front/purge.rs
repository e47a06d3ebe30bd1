//! Removes from NATS what has been forgotten. Hosts cannot: a right to purge covers a whole stream.

use std::time::Duration;

use async_nats::jetstream::{kv::PurgeErrorKind, stream::Stream};
use serde_json::Value;
use tokio::time::sleep;

use super::Front;
use crate::{
    Result, SessionId,
    hub::{
        bus::Presence,
        layout::{self, Address},
        records::SessionRecord,
    },
    server::problem::{Problem, Reply},
};

const INTERVAL: Duration = Duration::from_secs(2);

impl Front {
    /// For sessions that were forgotten on their host, or whose hub died half-way. Never returns.
    pub(super) async fn purge_forgotten(&self) {
        loop {
            sleep(INTERVAL).await;
            for address in self.forgotten() {
                if let Err(error) = self.purge(&address).await {
                    tracing::warn!("the session {} is not purged yet: {error}", address.id);
                }
            }
        }
    }

    /// Before an id is used again, so that the feed tells of the old session's end first.
    pub(super) async fn purge_namesakes(&self, id: &SessionId) -> Result<()> {
        for address in self.forgotten().iter().filter(|address| address.id == *id) {
            self.purge(address).await?;
        }
        Ok(())
    }

    fn forgotten(&self) -> Vec<Address> {
        self.sessions.read(|table| {
            let rows =
                table.rows.iter().filter(|(_, row)| matches!(row.value, SessionRecord::Forgotten));
            rows.filter_map(|(key, _)| Address::from_key(key)).collect()
        })
    }

    /// The session's key is removed last, so that a purge which fails half-way is tried again.
    pub(super) async fn purge(&self, address: &Address) -> Result<()> {
        self.purge_subject(&self.events, &address.events("*")).await?;
        self.bus.objects(&address.host).clear(&address.object_prefix()).await?;
        self.sessions.refresh().await?;
        let claim = self.sessions.read(|table| {
            let is_reused =
                table.find(&address.id).is_some_and(|found| found.address.key() != address.key());
            let row = table.rows.get(address.id.as_str()).filter(|_| !is_reused)?;
            matches!(&row.value, SessionRecord::Claim(host) if *host == address.host)
                .then_some(row.revision)
        });
        if claim.is_some() {
            // It fails if another hub has been quicker.
            let _ = self.sessions.bucket.purge_expect_revision(address.id.as_str(), claim).await;
        }
        // Only once, whichever hubs try, because the feed tells of each removal.
        let key = address.key();
        if let Some(revision) = self.sessions.read(|table| Some(table.rows.get(&key)?.revision)) {
            let purge = || async {
                match self.sessions.bucket.purge_expect_revision(&key, Some(revision)).await {
                    Err(error) if error.kind() == PurgeErrorKind::WrongLastRevision => Ok(()),
                    outcome => outcome,
                }
            };
            self.bus.patiently("remove a session", purge).await?;
        }
        self.sessions.refresh().await
    }

    /// Frees the name of a host that is away, and drops its sessions and the prompts that wait for it.
    pub(super) async fn forget_host(&self, name: &str) -> Reply<Value> {
        let is_online = self.chosen_hosts(Some(name)).await?.iter().any(|host| host.is_online);
        if is_online || self.bus.ping(name).await == Presence::Here {
            return Err(Problem::conflict(format!("the host {name} is online; stop it first")));
        }
        self.purge_subject(&self.commands, &layout::commands(name, ">")).await?;
        self.purge_subject(&self.events, &layout::events(name, ">")).await?;
        let keys: Vec<_> = self.sessions.read(|table| {
            let is_its = |key: &&String| match table.rows.get(*key).map(|row| &row.value) {
                Some(SessionRecord::Claim(host)) if !key.contains('.') => host == name,
                _ => key.split('.').nth(1) == Some(name),
            };
            table.rows.keys().chain(&table.unreadable).filter(is_its).cloned().collect()
        });
        for key in keys {
            self.bus.patiently("remove a session", || self.sessions.bucket.purge(&key)).await?;
        }
        // It may be missing.
        let _ = self.commands.delete_consumer(name).await;
        self.bus.objects(name).clear("").await?;
        self.bus.patiently("remove a host", || self.hosts.bucket.purge(name)).await?;
        // Last, because a retry needs it. It may be missing.
        let _ = self.bus.jetstream.delete_object_store(layout::objects(name)).await;
        Ok(self.sessions.refresh().await.map(|()| Value::Null)?)
    }

    async fn purge_subject(&self, stream: &Stream, subject: &str) -> Result<()> {
        self.bus
            .patiently("purge messages", || stream.purge().filter(subject).into_future())
            .await
            .map(drop)
    }
}
