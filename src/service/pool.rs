//! Shares engines among sessions that would launch or dial the same one.

use std::{
    sync::{Arc, Mutex},
    time::SystemTime,
};

use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::{
    engine::{self, EngineMessage},
    family::{FamilyRow, codex},
    in_process_engine::{InProcessEngine, Orders},
    keepers::Keepers,
    recorder::Recorder,
};
use crate::{
    Error, Family, Limits, Result,
    driver::protocol::{LeaseId, Order, Report},
    plumbing::{lock, random},
    process::Launch,
    transport::Endpoint,
    wire::codex::params::Call,
};

/// Batches that may wait for one session. A session waits only for the store, as they all do.
const REPORT_QUEUE: usize = 16;

pub struct Pool {
    pub limits: Arc<Limits>,
    /// Marks every process that this service starts, for whoever cleans up after it.
    pub owner_tag: String,
    pub recorder: Recorder,
    pub keepers: Keepers,
    tasks: TaskTracker,
    engines: Mutex<Vec<PooledEngine>>,
}

#[derive(Clone, PartialEq)]
pub enum Target {
    Local(Launch),
    /// The same, held by a keeper.
    Kept(Launch),
    Remote(Endpoint),
}

struct PooledEngine {
    id: String,
    /// `None` for one that gets no further lease: it has its last owner's settings, or an earlier login.
    target: Option<Target>,
    /// An app-server goes on with the login that it started with, so it is not shared across a new one.
    login_time: Option<SystemTime>,
    /// Not bounded by a number but by the sessions: each has one prompt out at a time, and
    /// otherwise only answers. A bound here could deadlock against the reports.
    messages: mpsc::UnboundedSender<EngineMessage>,
    leases: usize,
    last_lease_id: LeaseId,
}

impl Pool {
    pub fn new(
        limits: Arc<Limits>,
        owner_tag: String,
        recorder: Recorder,
        keepers: Keepers,
        tasks: TaskTracker,
    ) -> Self {
        Self { limits, owner_tag, recorder, keepers, tasks, engines: Mutex::default() }
    }

    /// Never waits: a failure to start or connect arrives as a report.
    pub fn lease(self: &Arc<Self>, row: &Arc<FamilyRow>, target: Target) -> Lease {
        let login_time = match &target {
            Target::Local(launch) | Target::Kept(launch) => codex::login_time(&launch.environment),
            Target::Remote(_) => None,
        };
        let mut engines = lock(&self.engines);
        let fits = |entry: &PooledEngine| {
            entry.target.as_ref() == Some(&target)
                && entry.login_time == login_time
                && entry.leases < self.limits.threads_per_engine
        };
        let index = engines.iter().position(fits).unwrap_or_else(|| {
            let (id, (messages, inbox)) = (random(), mpsc::unbounded_channel());
            self.spawn(
                &id,
                &row.family,
                engine::run(self.clone(), id.clone(), row.clone(), target.clone(), inbox),
            );
            let target = Some(target.clone());
            engines.push(PooledEngine {
                id,
                target,
                login_time,
                messages,
                leases: 0,
                last_lease_id: 0,
            });
            engines.len() - 1
        });
        let entry = &mut engines[index];
        entry.leases += 1;
        entry.last_lease_id += 1;
        let is_kept = matches!(target, Target::Kept(_));
        let (lease, sender) = Lease::new(
            entry.last_lease_id,
            entry.messages.clone(),
            is_kept.then(|| entry.id.clone()),
        );
        let _ = entry.messages.send(EngineMessage::Join(entry.last_lease_id, sender));
        lease
    }

    /// Adds an engine that was taken over with this many leases.
    pub fn add(&self, id: String, messages: mpsc::UnboundedSender<EngineMessage>, leases: usize) {
        lock(&self.engines).push(PooledEngine {
            id,
            target: None,
            login_time: None,
            messages,
            leases,
            last_lease_id: 0,
        });
    }

    pub fn spawn(
        &self,
        id: &str,
        family: &Family,
        actor: impl Future<Output = ()> + Send + 'static,
    ) {
        let span = tracing::error_span!(parent: None, "engine", id, family = family.as_str());
        self.tasks.spawn(actor.instrument(span));
    }

    /// Gives no further lease on the local engines that are running.
    pub fn stop_sharing(&self) {
        for entry in lock(&self.engines).iter_mut() {
            entry.target.take_if(|target| !matches!(target, Target::Remote(_)));
        }
    }

    pub fn has(&self, engine: &str) -> bool {
        lock(&self.engines).iter().any(|entry| entry.id == engine)
    }

    pub fn processes(&self) -> usize {
        lock(&self.engines)
            .iter()
            .filter(|entry| !matches!(entry.target, Some(Target::Remote(_))))
            .count()
    }

    pub fn lease_ended(&self, engine: &str) {
        if let Some(entry) = lock(&self.engines).iter_mut().find(|entry| entry.id == engine) {
            entry.leases -= 1;
        }
    }

    /// Takes the engine out of the pool, unless it has more leases than `at_most`.
    pub fn retire(&self, engine: &str, at_most: usize) -> bool {
        let mut engines = lock(&self.engines);
        engines.retain(|entry| entry.id != engine || entry.leases > at_most);
        !engines.iter().any(|entry| entry.id == engine)
    }
}

/// One session's use of an engine, which may have many. Dropping it closes the session's conversation there.
pub struct Lease {
    pub lease_id: LeaseId,
    /// The engine's id, if a keeper holds it.
    pub kept: Option<String>,
    messages: mpsc::UnboundedSender<EngineMessage>,
    reports: mpsc::Receiver<Vec<Report>>,
    is_over: bool,
}

impl Lease {
    pub fn new(
        lease_id: LeaseId,
        messages: mpsc::UnboundedSender<EngineMessage>,
        kept: Option<String>,
    ) -> (Self, mpsc::Sender<Vec<Report>>) {
        let (sender, reports) = mpsc::channel(REPORT_QUEUE);
        (Self { lease_id, kept, messages, reports, is_over: false }, sender)
    }

    pub fn in_process() -> (Self, InProcessEngine) {
        let (messages, orders) = mpsc::unbounded_channel();
        let (lease, sender) = Self::new(0, messages, None);
        (lease, InProcessEngine { orders: Orders(orders), reports: sender })
    }

    /// An engine that has gone drops the order; the last report says so.
    pub fn order(&self, order: Order) {
        self.numbered_order(order, None);
    }

    /// A session numbers its orders to a kept engine, to tell after a crash which of them arrived.
    pub fn numbered_order(&self, order: Order, number: Option<u64>) {
        let _ = self.messages.send(EngineMessage::Order(self.lease_id, order, number));
    }

    /// The session's state is stored, with the reports up to this step of the engine's journal.
    pub fn saved(&self, step: u64) {
        let _ = self.messages.send(EngineMessage::Saved(self.lease_id, step));
    }

    /// Once all of a kept engine's leases have asked for it, each ends with [`Report::HandedOver`].
    pub fn hand_over(&self) {
        let _ = self.messages.send(EngineMessage::HandOver(self.lease_id));
    }

    /// Asks the engine's actor to note its processes too. A command that shows no tag is known only as the
    /// engine's child.
    pub fn survey(&self) {
        let _ = self.messages.send(EngineMessage::Survey);
    }

    /// All the reports that are waiting, once there are any. Safe to cancel.
    pub async fn reports(&mut self) -> Vec<Report> {
        let mut batches = Vec::new();
        if self.reports.recv_many(&mut batches, REPORT_QUEUE).await == 0 {
            batches.push(vec![Report::Gone {
                error: Error::engine("the engine's task has ended"),
                transient: false,
            }]);
        }
        let reports: Vec<_> = batches.into_iter().flatten().collect();
        self.is_over |= reports.last().is_some_and(Report::is_last);
        reports
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// One request, for a lease with no conversation.
    pub async fn call(&mut self, call: Call) -> Result<String> {
        self.order(Order::Raw(0, call));
        loop {
            for report in self.reports().await {
                match report {
                    Report::Reply(_, reply) => return reply,
                    Report::Gone { error, .. } => return Err(error),
                    _ => {}
                }
            }
        }
    }

    /// Returns once the engine has let go, and has exited if this was its last lease.
    pub async fn close(self) {
        self.order(Order::Close);
        self.until_over().await;
    }

    pub async fn until_over(mut self) {
        while !self.is_over {
            self.reports().await;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.is_over {
            self.order(Order::Close);
        }
    }
}
