//! A host's hold on its name, and its heartbeat.

use std::{sync::Arc, time::SystemTime};

use async_nats::jetstream::kv;
use bytes::Bytes;
use tokio::{sync::Mutex, time::timeout};

use super::HostContext;
use crate::{
    Error, ErrorKind, Result,
    hub::{
        bus::{Bus, Presence, encode},
        call_keys, layout,
        records::{AWAY_AFTER, HEARTBEAT, NameHolder, Registration},
    },
    plumbing::random,
    store::HostIdentity,
};

pub struct Registry {
    context: Arc<HostContext>,
    bucket: kv::Store,
    pub epoch: String,
    /// Each write names the revision before it, so two processes cannot both keep the name.
    host_identity: Mutex<HostIdentity>,
}

impl Registry {
    pub async fn claim(context: Arc<HostContext>) -> Result<Self> {
        let (name, bus) = (context.name(), &context.bus);
        let bucket = bus.bucket(layout::HOSTS).await?;
        let last = context.store(|db| db.host_identity(random())).await?;

        let conflict = |message| Err(Error::new(ErrorKind::Conflict, message));
        let (entry, old_name) = (find(bus, &bucket, name).await?, &last.name);
        let holder = entry.as_ref().and_then(read);
        let is_recent = entry.as_ref().is_some_and(|entry| {
            SystemTime::from(entry.created).elapsed().unwrap_or_default() < AWAY_AFTER
        });
        let is_anothers = holder.as_ref().is_some_and(|holder| holder.process != context.process);
        match bus.ping(name).await {
            Presence::Here => return conflict(taken(name)),
            Presence::Silent if is_anothers && is_recent => return conflict(taken(name)),
            _ if holder.as_ref().is_some_and(|holder| holder.store != last.id) => {
                return conflict(format!(
                    "the name {name} belongs to a host with another data folder, which has its sessions; take another name, or forget that host with DELETE /v1/hosts/{name}"
                ));
            }
            _ => {}
        }
        if !["", name].contains(&old_name.as_str())
            && find(bus, &bucket, old_name)
                .await?
                .as_ref()
                .and_then(read)
                .is_some_and(|old| old.store == last.id)
        {
            return conflict(format!(
                "this data folder is registered as the host {old_name}; use that name, or first forget that host with DELETE /v1/hosts/{old_name}"
            ));
        }
        // An older revision than ours means that NATS has lost writes, and so perhaps events.
        let revision = entry.map_or(0, |entry| entry.revision);
        let is_whole =
            holder.is_some_and(|holder| holder.epoch == last.epoch) && revision >= last.revision;
        let epoch = if is_whole { last.epoch } else { random() };
        let host_identity =
            HostIdentity { id: last.id, name: name.into(), epoch: epoch.clone(), revision };
        let registry =
            Self { context: context.clone(), bucket, epoch, host_identity: host_identity.into() };
        registry.beat().await.map(|()| registry)
    }

    /// Writes a heartbeat at each interval and at each change of phase. Returns only once the registration
    /// is lost.
    pub async fn keep(&self) -> Error {
        let mut phase = self.context.phase.subscribe();
        loop {
            match self.beat().await {
                Err(error) if error.kind() == ErrorKind::Conflict => return error,
                Err(error) => tracing::debug!("no heartbeat: {error}"),
                Ok(()) => {}
            }
            let _ = timeout(HEARTBEAT, phase.changed()).await;
        }
    }

    pub async fn beat(&self) -> Result<()> {
        let mut host_identity = self.host_identity.lock().await;
        let (value, known) =
            (encode(&self.registration(&host_identity).await?), host_identity.revision);
        host_identity.revision =
            self.context.bus.patiently("take a heartbeat", || self.write(&value, known)).await??;
        let stored = host_identity.clone();
        self.context.store(move |db| db.set_host_identity(&stored)).await
    }

    /// A write may have been stored though its answer was lost, so after a failure the entry is read back.
    async fn write(&self, value: &Bytes, known: u64) -> Result<Result<u64>, async_nats::Error> {
        let name = self.context.name();
        let failure = match self.bucket.update(name, value.clone(), known).await {
            Ok(revision) => return Ok(Ok(revision)),
            Err(failure) => failure,
        };
        let entry = self.bucket.entry(name).await?;
        let (revision, holder) = entry.map_or((0, None), |entry| (entry.revision, read(&entry)));
        let loss = match holder {
            _ if revision == known => return Err(failure.into()),
            Some(holder)
                if revision > known
                    && (&holder.process, &holder.epoch) == (&self.context.process, &self.epoch) =>
            {
                return Ok(Ok(self.bucket.update(name, value.clone(), revision).await?));
            }
            Some(_) if revision > known => taken(name),
            _ => format!("the host {name} was forgotten, or NATS has lost data"),
        };
        Ok(Err(Error::new(ErrorKind::Conflict, loss)))
    }

    async fn registration(&self, host_identity: &HostIdentity) -> Result<Registration> {
        let HostContext { settings, service, local, process, phase, .. } = &*self.context;
        let stats = service.stats().await?;
        Ok(Registration {
            store: host_identity.id.clone(),
            epoch: host_identity.epoch.clone(),
            process: process.clone(),
            phase: *phase.borrow(),
            labels: settings.labels.clone(),
            capacity: settings.capacity,
            allow: settings.policy.folders.clone(),
            max_posture: settings.policy.max_posture,
            attachment_bytes: service.limits().attachment_bytes,
            queued_prompts: service.limits().queued_prompts,
            engines: local.engines()?,
            stats,
            added_keys: call_keys::ADDED.clone(),
        })
    }
}

async fn find(bus: &Bus, bucket: &kv::Store, name: &str) -> Result<Option<kv::Entry>> {
    bus.patiently("find the host", || bucket.entry(name)).await
}

fn read(entry: &kv::Entry) -> Option<NameHolder> {
    serde_json::from_slice(&entry.value).ok()
}

fn taken(name: &str) -> String {
    format!("another host is already running under the name {name}")
}
