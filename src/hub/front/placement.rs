//! Chooses the host for a call that names no session.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_nats::jetstream::kv;
use serde_json::Value;

use super::{Front, hosts::KnownHost, orders::away};
use crate::{
    SessionId,
    hub::{
        bus::encode,
        call_keys,
        records::{HostPhase, SessionRecord},
    },
    plumbing::{lock, random},
    server::{
        backend::ApiCall,
        needs::{Effect, Needs},
        problem::{Problem, Reply},
    },
};

/// Only a host knows whether a folder exists, so one that seems to fit may refuse.
const TRIES: usize = 3;
/// A claim with no session after this long is from a hub that died.
const CLAIM_LIFE: Duration = Duration::from_secs(300);
const REASONS_SHOWN: usize = 10;

/// What a call needs of a host.
struct HostNeeds<'a> {
    call: &'a ApiCall,
    needs: Needs<'a>,
    labels: Option<&'a BTreeMap<String, String>>,
    /// The folder to work in, while hosts are being chosen by it.
    folder: Option<&'a Path>,
    needs_room: bool,
}

impl<'a> HostNeeds<'a> {
    fn of(call: &'a ApiCall) -> Self {
        let labels = if let ApiCall::Create(new) = call { new.labels.as_ref() } else { None };
        let needs = call.needs();
        let needs_room = needs.effect == Effect::Creates && !matches!(call, ApiCall::Install(..));
        Self { folder: needs.folders.first().copied(), call, needs, labels, needs_room }
    }

    fn check(&self, known: &KnownHost) -> Reply<()> {
        let (host, no_host) = (&known.registration, |why| Err(Problem::new(503, "no_host", why)));
        if let Some((key, value)) = self
            .labels
            .into_iter()
            .flatten()
            .find(|(key, value)| host.labels.get(*key) != Some(value))
        {
            return no_host(format!("lacks the label {key}={value}"));
        } else if self.needs.host.is_none() {
            self.check_policy(known)?;
        }
        call_keys::check(self.call, &host.added_keys)?;
        if !known.is_online {
            Err(Problem { message: "is away".into(), ..away("") })
        } else if self.needs_room && host.phase == HostPhase::Draining {
            Err(Problem::new(503, "shut_down", "is draining, and takes no new work"))
        } else if self.needs_room && known.load.working >= host.capacity {
            no_host(format!("is full: its --capacity is {} sessions at work", host.capacity))
        } else {
            Ok(())
        }
    }

    /// Guesses whether the host's policy allows the call, in order to choose among hosts. The host makes
    /// the real check.
    fn check_policy(&self, KnownHost { registration: host, .. }: &KnownHost) -> Reply<()> {
        if let Some(folder) = self.folder.filter(|folder| folder.has_root())
            && !host.allow.iter().any(|allowed| folder.starts_with(allowed))
        {
            return Err(Problem::forbidden(
                "folder_not_allowed",
                format!("does not --allow {}", folder.display()),
            ));
        } else if let Some(what) = self.needs.privileges.first()
            && !host.max_posture.can_ask()
        {
            return Err(Problem::forbidden(
                "posture_not_allowed",
                format!(
                    "has --max-posture {}, and {what} needs --max-posture ask",
                    host.max_posture
                ),
            ));
        }
        let Some(family) = &self.needs.engine else { return Ok(()) };
        let Some(engine) = host.engines.iter().find(|engine| engine["engine"] == family.as_str())
        else {
            let names =
                Vec::from_iter(host.engines.iter().filter_map(|engine| engine["engine"].as_str()));
            return Err(Problem::new(
                400,
                "unsupported",
                format!("knows only {}", names.join(", ")),
            ));
        };
        let mut postures = engine["postures"].as_array().into_iter().flatten();
        if !postures.any(|offered| {
            self.needs.posture.is_none_or(|posture| offered["posture"] == posture.as_str())
        }) {
            let message = format!("does not offer that with --max-posture {}", host.max_posture);
            Err(Problem::forbidden("posture_not_allowed", message))
        } else if engine["installed"] != true {
            Err(Problem::new(424, "engine_missing", format!("has not installed {family}")))
        } else {
            Ok(())
        }
    }

    /// The hosts that fit, at least one. If none seems to allow the folder, they are given all the same,
    /// with the error to report if they all refuse.
    async fn fitting(mut self, front: &Front) -> Reply<(Vec<KnownHost>, Option<Problem>)> {
        let mut hosts = front.chosen_hosts(self.needs.host).await?;
        let misfits = Vec::from_iter(
            hosts.iter().filter_map(|host| Some((host.name.clone(), self.check(host).err()?))),
        );
        let doubt = (misfits.len() == hosts.len()).then(|| none_fits(&misfits));
        if doubt.is_some() {
            // A link may lead into an allowed folder.
            self.folder = None;
        }
        hosts.retain(|host| self.check(host).is_ok());
        match doubt {
            Some(problem) if hosts.is_empty() => Err(problem),
            doubt => Ok((hosts, doubt)),
        }
    }
}

/// If every host was refused with the same code, the error has that code.
fn none_fits(misfits: &[(String, Problem)]) -> Problem {
    let reasons =
        misfits.iter().take(REASONS_SHOWN).map(|(name, why)| format!("{name} {}", why.message));
    let more = (misfits.len() > REASONS_SHOWN)
        .then(|| format!("and {} more", misfits.len() - REASONS_SHOWN));
    let message = format!("no host fits: {}", Vec::from_iter(reasons.chain(more)).join("; "));
    match misfits.first() {
        None => {
            Problem::new(503, "no_host", "no host has registered; start one with `turnwire host`")
        }
        Some((_, first)) if misfits.iter().all(|(_, other)| other.code == first.code) => {
            Problem { message, ..first.clone() }
        }
        Some(_) => Problem::new(503, "no_host", message),
    }
}

impl Front {
    pub(super) async fn forward(&self, call: ApiCall) -> Reply<Value> {
        let (hosts, doubt) = HostNeeds::of(&call).fitting(self).await?;
        match &hosts[..] {
            [host, others @ ..] if others.is_empty() || matches!(call, ApiCall::Models(..)) => {
                self.order(&host.name, "", &call).await
            }
            _ => Err(doubt.unwrap_or_else(|| {
                Problem::invalid(format!("{} hosts fit; say which with `host`", hosts.len()))
            })),
        }
    }

    /// Makes a session or a repair.
    pub(super) async fn place(&self, mut call: ApiCall) -> Reply<Value> {
        let (mut hosts, doubt) = HostNeeds::of(&call).fitting(self).await?;
        let id = match &mut call {
            ApiCall::Create(new) => {
                new.labels = None;
                new.id.get_or_insert_with(|| SessionId::trusted(format!("s_{}", random())))
            }
            ApiCall::Repair(new) => {
                new.id.get_or_insert_with(|| SessionId::trusted(format!("r_{}", random())))
            }
            _ => return self.forward(call).await,
        }
        .clone();
        if self.sessions.read(|table| table.find(&id).is_some() || table.is_unreadable(&id)) {
            return Err(taken(&id));
        }
        self.purge_namesakes(&id).await?;
        let mut refusal = doubt;
        for _ in 0..TRIES {
            let Some(host) = self.take_least_loaded(&mut hosts) else { break };
            let claim = self.claim(&id, &host).await?;
            match self.order(&host, "", &call).await {
                Err(problem)
                    if problem.status < 500
                        || ["host_away", "shut_down"].contains(&problem.code.as_str()) =>
                {
                    if let Some(revision) = claim.filter(|_| problem.status != 409) {
                        let _ = self
                            .sessions
                            .bucket
                            .purge_expect_revision(id.as_str(), Some(revision))
                            .await;
                    }
                    let is_final = problem.status == 409 || claim.is_none();
                    refusal.get_or_insert(problem);
                    if is_final {
                        break;
                    }
                }
                outcome => return outcome,
            }
        }
        Err(refusal.unwrap_or_else(|| none_fits(&[])))
    }

    /// The host counts as having one more session until the returned name is dropped.
    fn take_least_loaded(&self, hosts: &mut Vec<KnownHost>) -> Option<Arc<str>> {
        let mut placing = lock(&self.placing);
        let under_way = Vec::from_iter(placing.iter().filter_map(|name| name.upgrade()));
        let shares = |host: &KnownHost| {
            let coming = under_way.iter().filter(|name| ***name == host.name).count();
            [host.load.working, host.load.sessions]
                .map(|count| (count + coming) * 1_000_000 / host.registration.capacity.max(1))
        };
        let index = (0..hosts.len()).min_by_key(|index| shares(&hosts[*index]))?;
        let name: Arc<str> = hosts.remove(index).name.into();
        *placing = under_way.iter().chain([&name]).map(Arc::downgrade).collect();
        Some(name)
    }

    /// Gives the id to the host, for all hubs. `None` if it had been given to that host already.
    pub(super) async fn claim(&self, id: &SessionId, host: &str) -> Reply<Option<u64>> {
        let (bucket, value) = (&self.sessions.bucket, encode(&SessionRecord::Claim(host.into())));
        // The caller has checked that no session has this id, so an old claim on it is left over.
        let is_abandoned = |entry: &kv::Entry| {
            SystemTime::from(entry.created).elapsed().unwrap_or_default() > CLAIM_LIFE
        };
        let claim = || async {
            let revision = match bucket.entry(id.as_str()).await? {
                Some(entry) if entry.value == value => return Ok(Ok(None)),
                Some(entry) if !entry.value.is_empty() && !is_abandoned(&entry) => {
                    return Ok(Err(taken(id)));
                }
                entry => entry.map_or(0, |entry| entry.revision),
            };
            Ok::<_, async_nats::Error>(Ok(Some(
                bucket.update(id.as_str(), value.clone(), revision).await?,
            )))
        };
        self.bus.patiently("store a session's host", claim).await?
    }
}

fn taken(id: &SessionId) -> Problem {
    Problem::conflict(format!("there is already a session {:?}", id.as_str()))
}
