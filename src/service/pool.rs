//! Shares engines among sessions that would launch or dial the same one.

use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::{
    engine::{self, EngineMessage},
    family::FamilyRow,
    recorder::Recorder,
};
use crate::{
    Error, Limits, Result,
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
    tasks: TaskTracker,
    engines: Mutex<Vec<PooledEngine>>,
}

#[derive(Clone, PartialEq)]
pub enum Target {
    Local(Launch),
    Remote(Endpoint),
}

struct PooledEngine {
    id: String,
    target: Target,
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
        tasks: TaskTracker,
    ) -> Self {
        Self { limits, owner_tag, recorder, tasks, engines: Mutex::default() }
    }

    /// Never waits: a failure to start or connect arrives as a report.
    pub fn lease(self: &Arc<Self>, row: &Arc<FamilyRow>, target: Target) -> Lease {
        let mut engines = lock(&self.engines);
        let fits = |entry: &PooledEngine| {
            entry.target == target && entry.leases < self.limits.threads_per_engine
        };
        let index = engines.iter().position(fits).unwrap_or_else(|| {
            let (id, (messages, inbox)) = (random(), mpsc::unbounded_channel());
            let span =
                tracing::error_span!(parent: None, "engine", id, family = row.family.as_str());
            let actor = engine::run(self.clone(), id.clone(), row.clone(), target.clone(), inbox);
            self.tasks.spawn(actor.instrument(span));
            engines.push(PooledEngine { id, target, messages, leases: 0, last_lease_id: 0 });
            engines.len() - 1
        });
        let entry = &mut engines[index];
        entry.leases += 1;
        entry.last_lease_id += 1;
        let (sender, reports) = mpsc::channel(REPORT_QUEUE);
        let _ = entry.messages.send(EngineMessage::Join(entry.last_lease_id, sender));
        Lease {
            lease_id: entry.last_lease_id,
            messages: entry.messages.clone(),
            reports,
            is_over: false,
        }
    }

    pub fn processes(&self) -> usize {
        lock(&self.engines).iter().filter(|entry| matches!(entry.target, Target::Local(_))).count()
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
    lease_id: LeaseId,
    messages: mpsc::UnboundedSender<EngineMessage>,
    reports: mpsc::Receiver<Vec<Report>>,
    is_over: bool,
}

impl Lease {
    pub fn in_process() -> (Self, super::in_process_engine::InProcessEngine) {
        let ((messages, orders), (sender, reports)) =
            (mpsc::unbounded_channel(), mpsc::channel(REPORT_QUEUE));
        let engine_end = super::in_process_engine::InProcessEngine {
            orders: super::in_process_engine::Orders(orders),
            reports: sender,
        };
        (Self { lease_id: 0, messages, reports, is_over: false }, engine_end)
    }

    /// An engine that has gone drops the order; the last report says so.
    pub fn order(&self, order: Order) {
        let _ = self.messages.send(EngineMessage::Order(self.lease_id, order));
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
    pub async fn close(mut self) {
        self.order(Order::Close);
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
