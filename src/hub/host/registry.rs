//! A host's hold on its name, and its heartbeat.

use std::{
    sync::{Arc, Mutex},
    time::SystemTime,
};

use async_nats::jetstream::kv;
use tokio::time::sleep;

use super::Site;
use crate::{
    Error, ErrorKind, Result,
    hub::{
        bus::{Presence, encode},
        layout,
        records::{AWAY_AFTER, HEARTBEAT, Phase, Registration},
    },
    service::shared::{lock, random},
};

pub struct Registry {
    site: Arc<Site>,
    bucket: kv::Store,
    store: String,
    pub epoch: String,
    process: String,
    phase: Mutex<Phase>,
    /// Each write names the one before it, so two processes cannot both keep the name.
    revision: tokio::sync::Mutex<u64>,
}

impl Registry {
    /// The host shows as away until it [enters](Self::enter) a phase.
    pub async fn claim(site: Arc<Site>) -> Result<Self> {
        let (name, bus) = (site.name(), &site.bus);
        let bucket = bus.bucket(layout::HOSTS).await?;
        let store = site.store(|db| db.host_id(random())).await?;
        let entry = bus.patiently("find the host", || bucket.entry(name)).await?;
        let holder =
            entry.as_ref().and_then(|entry| Some((read(entry)?, SystemTime::from(entry.created))));
        let is_recent = |time: SystemTime| time.elapsed().unwrap_or_default() < AWAY_AFTER;
        let is_running = match bus.ping(name).await {
            Presence::Here => true,
            Presence::Silent => holder.as_ref().is_some_and(|holder| is_recent(holder.1)),
            Presence::Gone => false,
        };
        let epoch = match holder {
            _ if is_running => return Err(taken(name)),
            Some((holder, _)) if holder.store == store => holder.epoch,
            Some(_) => {
                let message = format!(
                    "the name {name} belongs to a host with another data folder, which has its sessions; take another name, or forget that host with DELETE /v1/hosts/{name}"
                );
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            None => random(),
        };
        let (phase, revision) =
            (Phase::Stopped.into(), entry.map_or(0, |entry| entry.revision).into());
        let registry = Self { site, bucket, store, epoch, process: random(), phase, revision };
        registry.beat().await.map(|()| registry)
    }

    pub fn is_draining(&self) -> bool {
        *lock(&self.phase) == Phase::Draining
    }

    pub async fn enter(&self, phase: Phase) -> Result<()> {
        *lock(&self.phase) = phase;
        self.beat().await
    }

    /// Returns only once the name is lost.
    pub async fn keep(&self) -> Error {
        loop {
            sleep(HEARTBEAT).await;
            match self.beat().await {
                Err(error) if error.kind() == ErrorKind::Conflict => return error,
                Err(error) => tracing::debug!("no heartbeat: {error}"),
                Ok(()) => {}
            }
        }
    }

    pub async fn beat(&self) -> Result<()> {
        let mut revision = self.revision.lock().await;
        let (value, known) = (encode(&self.registration().await?), *revision);
        *revision =
            self.site.bus.patiently("take a heartbeat", || self.write(&value, known)).await??;
        Ok(())
    }

    /// A write whose answer was lost may have been stored, so a failure is looked into.
    async fn write(
        &self,
        value: &bytes::Bytes,
        known: u64,
    ) -> Result<Result<u64>, async_nats::Error> {
        let name = self.site.name();
        let failure = match self.bucket.update(name, value.clone(), known).await {
            Ok(revision) => return Ok(Ok(revision)),
            Err(failure) => failure,
        };
        let entry = self.bucket.entry(name).await?;
        let (revision, holder) = entry.map_or((0, None), |entry| (entry.revision, read(&entry)));
        match holder {
            _ if revision == known => Err(failure.into()),
            Some(holder) if holder.process == self.process => {
                Ok(Ok(self.bucket.update(name, value.clone(), revision).await?))
            }
            Some(_) => Ok(Err(taken(name))),
            None => {
                let message = format!(
                    "the host {name} was forgotten, or NATS lost its data; start it again to mirror it anew"
                );
                Ok(Err(Error::new(ErrorKind::Conflict, message)))
            }
        }
    }

    async fn registration(&self) -> Result<Registration> {
        let Site { settings, service, local, .. } = &*self.site;
        let stats = service.stats().await?;
        Ok(Registration {
            store: self.store.clone(),
            epoch: self.epoch.clone(),
            process: self.process.clone(),
            phase: *lock(&self.phase),
            labels: settings.labels.clone(),
            capacity: settings.capacity,
            allow: settings.policy.folders.clone(),
            max_posture: settings.policy.max_posture,
            attachment_bytes: service.limits().attachment_bytes,
            queued_prompts: service.limits().queued_prompts,
            engines: local.engines(),
            stats,
        })
    }
}

fn read(entry: &kv::Entry) -> Option<Registration> {
    serde_json::from_slice(&entry.value).ok()
}

fn taken(name: &str) -> Error {
    Error::new(
        ErrorKind::Conflict,
        format!("another host is already running under the name {name}"),
    )
}
