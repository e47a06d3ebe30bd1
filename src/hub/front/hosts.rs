//! What is known of the hosts.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Front, replica::Revisioned};
use crate::{
    SessionStatus, Stats,
    hub::{
        layout,
        records::{AWAY_AFTER, HostPhase, Registration},
    },
    server::{
        backend::ApiCall,
        bodies::Where,
        problem::{Problem, Reply},
        replies::{EngineDetail, Engines, HostDetail, HostInHub, Hosts, Verbatim},
    },
};

const NEW_HOST_CHECK: Duration = Duration::from_millis(500);
const CHANGE_CHECK: Duration = Duration::from_secs(1);
const ASKED_AT_ONCE: usize = 256;

pub struct KnownHost {
    pub name: String,
    pub is_online: bool,
    pub registration: Registration,
    pub load: Load,
}

#[derive(Clone, Copy, Default)]
pub struct Load {
    /// Sessions that are not idle.
    pub working: usize,
    pub sessions: usize,
}

fn is_online(row: &Revisioned<Registration>) -> bool {
    row.value.phase != HostPhase::Stopped && row.age() < AWAY_AFTER
}

pub fn unknown(name: &str) -> Problem {
    Problem::not_found(format!("there is no host {name:?}; /v1/hosts lists them"))
}

fn describe(hosts: Vec<KnownHost>) -> Hosts {
    let detail = |KnownHost { name, is_online, registration: host, load }| HostDetail {
        name,
        online: is_online,
        allow: host.allow,
        max_posture: host.max_posture,
        attachment_bytes: host.attachment_bytes,
        engines: host.engines,
        in_hub: Some(HostInHub {
            draining: is_online && host.phase == HostPhase::Draining,
            labels: host.labels,
            capacity: host.capacity,
            working: load.working,
            sessions: load.sessions,
        }),
    };
    Hosts { hosts: hosts.into_iter().map(detail).collect() }
}

impl Front {
    async fn known_hosts(&self) -> Reply<Vec<KnownHost>> {
        tokio::try_join!(self.hosts.refresh(), self.sessions.refresh())?;
        Ok(self.hosts_in_memory())
    }

    /// The host that a caller has named, or else all.
    pub(super) async fn chosen_hosts(&self, name: Option<&str>) -> Reply<Vec<KnownHost>> {
        let mut hosts = self.known_hosts().await?;
        if let Some(name) = name {
            hosts.retain(|host| host.name == name);
            hosts.first().ok_or_else(|| unknown(name))?;
        }
        Ok(hosts)
    }

    fn hosts_in_memory(&self) -> Vec<KnownHost> {
        let mut loads = HashMap::<String, Load>::new();
        self.sessions.read(|table| {
            for (host, entry) in table.sessions() {
                let load = loads.entry(host.into()).or_default();
                load.sessions += 1;
                load.working += usize::from(entry.info.status != SessionStatus::Idle);
            }
        });
        let know = |(name, row): (&String, &Revisioned<Registration>)| KnownHost {
            name: name.clone(),
            is_online: is_online(row),
            registration: row.value.clone(),
            load: loads.get(name).copied().unwrap_or_default(),
        };
        self.hosts.read(|table| table.rows.iter().map(know).collect())
    }

    /// Judged by its last heartbeat, with no ping.
    pub(super) fn is_online(&self, host: &str) -> bool {
        self.hosts.read(|table| table.rows.get(host).is_some_and(is_online))
    }

    pub(super) async fn list_hosts(&self) -> Reply<Hosts> {
        Ok(describe(self.known_hosts().await?))
    }

    /// It looks at intervals, because a host goes away by writing nothing.
    pub(super) fn follow_hosts(self: Arc<Self>) -> impl Stream<Item = Hosts> {
        stream::unfold((self, Value::Null), async |(front, given)| {
            loop {
                let hosts = describe(front.hosts_in_memory());
                let json = json!(hosts);
                if json != given {
                    return Some((hosts, (front, json)));
                }
                sleep(CHANGE_CHECK).await;
            }
        })
    }

    /// With no host named, each engine is described by the first online host that has it installed.
    pub(super) async fn engines(&self, place: Where) -> Reply<Engines> {
        let mut hosts = self.chosen_hosts(place.host.as_deref()).await?;
        hosts.sort_by_key(|host| !host.is_online);
        let mut engines: Vec<&Verbatim<EngineDetail>> = Vec::new();
        for host in &hosts {
            for engine in &host.registration.engines {
                match engines.iter_mut().find(|other| other["engine"] == engine["engine"]) {
                    Some(other)
                        if host.is_online
                            && other["installed"] == false
                            && engine["installed"] == true =>
                    {
                        *other = engine
                    }
                    Some(_) => {}
                    None => engines.push(engine),
                }
            }
        }
        Ok(Engines { engines: engines.into_iter().cloned().collect() })
    }

    /// For a host that is away, the counts in its last heartbeat are used.
    pub(super) async fn stats(&self) -> Reply<Stats> {
        let ask = async |host: KnownHost| {
            let fresh = self.ask_if_here(&host.name, "", &ApiCall::Stats).await;
            fresh
                .and_then(|stats| serde_json::from_value(stats.ok()?).ok())
                .unwrap_or(host.registration.stats)
        };
        let asked = Vec::from_iter(self.known_hosts().await?.into_iter().map(ask));
        let each: Vec<_> = stream::iter(asked).buffer_unordered(ASKED_AT_ONCE).collect().await;
        Ok(each.into_iter().fold(Stats::default(), Stats::plus))
    }

    /// Makes a bucket of objects for each new host. Hosts may not, because the right to make a stream would
    /// let them read any other. Never returns.
    pub(super) async fn make_buckets_for_hosts(&self) {
        let mut prepared = HashSet::new();
        loop {
            let new_hosts: Vec<_> = self.hosts.read(|table| {
                let rows =
                    table.rows.iter().filter(|(_, row)| !prepared.contains(&row.value.epoch));
                rows.map(|(name, row)| (name.clone(), row.value.epoch.clone())).collect()
            });
            for (name, epoch) in new_hosts {
                match layout::prepare_objects(&self.bus, &name).await {
                    Ok(()) => drop(prepared.insert(epoch)),
                    Err(error) => tracing::warn!("the host {name} has no bucket yet: {error}"),
                }
            }
            sleep(NEW_HOST_CHECK).await;
        }
    }
}
