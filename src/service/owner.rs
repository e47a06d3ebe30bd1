//! Runs a session that this process owns: feeds its machine, records, then sends.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use tokio::sync::oneshot;

use super::{
    actor::{Errand, Mailbox, Role},
    engine::sleep_until,
    family::LaunchFiles,
    pace::Pace,
    pool::Lease,
    shared::{Shared, lock, random, stored_tag},
};
use crate::{
    Error, ErrorKind, Event, Payload, Result,
    driver::{
        protocol::{Order, Report},
        session::{Input, Output, Record, Scope, Session as Machine, Setup},
    },
    process::sweep::Tree,
    store::{Claim, Commit, Seen, SessionRef},
    transport::Endpoint,
};

/// A dead owner's engine has seen its stdin close, and may be writing its history out.
const ORPHAN_PATIENCE: Duration = Duration::from_millis(500);
const REPLAY_PAGE: usize = 1024;

struct Owner<'a> {
    shared: &'a Arc<Shared>,
    session: &'a SessionRef,
    mailbox: &'a Mailbox,
    machine: Machine,
    is_remote: bool,
    tree: Tree,
    lease: Option<Lease>,
    inputs: Vec<Input>,
    /// What waits for the next commit, in a flood.
    records: Vec<Record>,
    owes_announcement: bool,
    commits: Pace,
    seen: Seen,
    errands: Vec<Errand>,
    replies: HashMap<u64, oneshot::Sender<Result<String>>>,
    tickets: u64,
}

/// Returns once the session is unowned again. After an error it is left as a crash leaves it.
pub async fn run(
    shared: &Arc<Shared>,
    session: &SessionRef,
    mailbox: &Mailbox,
    claim: Claim,
) -> Result<()> {
    let Claim { spec, tag, stored, checkpoint, crashed, dead_owner } = claim;
    if let Some(dead_owner) = dead_owner {
        Tree::tagged(&stored_tag(&shared.store, &dead_owner)).end(ORPHAN_PATIENCE).await;
    }
    let (tag, is_remote) = (stored_tag(&shared.store, &tag), spec.connect.is_some());
    let tree = Tree::tagged(&tag);
    if crashed {
        let own = shared.with_environment(session, spec.clone()).environment;
        LaunchFiles::new(&shared.config.launch_environment(own.as_ref()), &tag).clear();
    }
    let setup = Setup {
        transport: spec
            .connect
            .as_deref()
            .map_or("stdio", |url| Endpoint::scheme(url).unwrap_or("ws")),
        spec: Arc::new(spec),
        limits: shared.limits.clone(),
        tag,
        seed: random(),
        epoch: (Instant::now(), SystemTime::now()),
    };
    let mut owner = Owner {
        shared,
        session,
        mailbox,
        machine: Machine::new(setup, stored),
        is_remote,
        tree,
        lease: None,
        inputs: Vec::new(),
        records: Vec::new(),
        owes_announcement: false,
        commits: Pace::new(Instant::now()),
        seen: Seen::default(),
        errands: Vec::new(),
        replies: HashMap::new(),
        tickets: 0,
    };
    let outcome = owner.serve(checkpoint, crashed).await;
    match &outcome {
        Ok(()) => owner.fail_errands(&Error::engine("the session was stopped")),
        Err(error) => owner.abandon(error).await,
    }
    outcome
}

impl Owner<'_> {
    async fn serve(&mut self, checkpoint: u64, crashed: bool) -> Result<()> {
        self.replay(checkpoint).await?;
        self.machine.recover(crashed);
        self.fetch_mail().await?;
        let mut is_closing = false;
        loop {
            if !is_closing && self.shared.closing.is_cancelled() {
                is_closing = true;
                self.inputs.push(Input::Shutdown);
            }
            let now = Instant::now();
            if self.machine.poll_timeout().is_some_and(|time| time <= now) {
                self.inputs.push(Input::Tick);
            }
            self.machine.handle(now, self.inputs.drain(..));
            if self.act(now).await? {
                return Ok(());
            }
            self.mailbox.settled.cancel();
            self.run_errands();
            if !self.inputs.is_empty() {
                continue;
            }
            let commit_at = self.has_backlog().then(|| self.commits.wait_until(now).unwrap_or(now));
            let deadline = self.machine.poll_timeout().into_iter().chain(commit_at).min();
            tokio::select! {
                biased;
                () = self.mailbox.wake.notified() => self.fetch_mail().await?,
                reports = next_reports(&mut self.lease) => {
                    self.check_admitted(&reports)?;
                    self.hear(reports);
                }
                () = self.shared.closing.cancelled(), if !is_closing => {}
                () = sleep_until(deadline) => {}
            }
        }
    }

    async fn replay(&mut self, mut after: u64) -> Result<()> {
        loop {
            let session = self.session.clone();
            let events =
                self.shared.store.run(move |db| db.events(&session, after, REPLAY_PAGE)).await?;
            let Some(last) = events.last() else { return Ok(()) };
            after = last.seq();
            for Event { turn, agent, kind, raw, .. } in events {
                self.machine.replay(Scope { turn, agent }, Payload::decode(&kind, raw.get()));
            }
        }
    }

    async fn fetch_mail(&mut self) -> Result<()> {
        lock(&self.mailbox.wishes).is_poked = false;
        let (session, seen) = (self.session.clone(), self.seen);
        let (mail, seen) = self.shared.store.run(move |db| db.mail(&session, seen)).await?;
        self.seen = seen;

        // Read after the mail, so that a prompt's interrupt never comes before the wish to run it.
        let mut wishes = lock(&self.mailbox.wishes);
        self.inputs.push(match wishes.role {
            _ if self.shared.draining.is_cancelled() => Input::Release(0),
            Role::Drive => Input::Drive,
            Role::Release if wishes.awaits_agents => Input::ReleaseAfterAgents(wishes.awaited),
            Role::Tend | Role::Release => Input::Release(wishes.awaited),
        });
        self.inputs.extend(mail);
        if !wishes.errands.is_empty() {
            self.errands.append(&mut wishes.errands);
            self.inputs.push(Input::Summon);
        }
        Ok(())
    }

    /// A server that refuses our token is still running the turn. That is this process's failure,
    /// not the turn's, which is left for one that has the token.
    fn check_admitted(&self, reports: &[Report]) -> Result<()> {
        match reports.last() {
            Some(Report::Gone { error, .. })
                if error.kind() == ErrorKind::LoggedOut && self.machine.has_flight() =>
            {
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }

    fn hear(&mut self, reports: Vec<Report>) {
        self.lease.take_if(|lease| lease.is_over());
        for report in reports {
            match report {
                Report::Reply(ticket, reply) => {
                    drop(self.replies.remove(&ticket).map(|waiting| waiting.send(reply)))
                }
                report => {
                    if let Report::OpenFailed(error) | Report::Gone { error, .. } = &report {
                        self.fail_errands(error);
                    }
                    self.inputs.push(Input::Report(report));
                }
            }
        }
    }

    /// Commits what the machine recorded, then carries out its orders. True if it is finished.
    async fn act(&mut self, now: Instant) -> Result<bool> {
        let mut actions = Vec::new();
        let mut is_urgent = !self.errands.is_empty();
        while let Some(output) = self.machine.poll_output() {
            match output {
                Output::Record(record) => {
                    is_urgent |= !matches!(record, Record::Event(..) | Record::DeltasReplaced(..));
                    self.records.push(record);
                }
                Output::Sweep => self.tree.end(Duration::ZERO).await,
                action => actions.push(action),
            }
        }
        let is_finished = self.machine.is_finished();
        let kind = match self.commits.wait_until(now) {
            _ if is_finished => Some(Commit::Last),
            // Even in a flood, what an order follows from is committed first.
            Some(_) if !is_urgent => {
                (!actions.is_empty() && !self.records.is_empty()).then_some(Commit::Quiet)
            }
            _ => self.has_backlog().then_some(Commit::Announced),
        };
        if let Some(kind) = kind {
            self.owes_announcement = kind == Commit::Quiet;
            if !self.owes_announcement {
                self.commits.step(now);
            }
            let (session, records) = (self.session.clone(), std::mem::take(&mut self.records));
            self.shared.store.run(move |db| db.commit(&session, records, kind)).await?;
        }
        for action in actions {
            match action {
                Output::Send { turn, as_steer } => {
                    let (turn, content) = self
                        .shared
                        .store
                        .run(move |db| db.content(&turn).map(|content| (turn, content)))
                        .await?;
                    self.order(if as_steer {
                        Order::Steer(turn, content)
                    } else {
                        Order::Start(turn, content)
                    })
                    .await;
                }
                Output::Order(order) => self.order(order).await,
                Output::Record(_) | Output::Sweep => {}
            }
        }
        Ok(is_finished)
    }

    fn has_backlog(&self) -> bool {
        self.owes_announcement || !self.records.is_empty()
    }

    async fn order(&mut self, mut order: Order) {
        match &mut order {
            Order::Open(opening) => {
                let spec = self.shared.with_environment(self.session, (*opening.spec).clone());
                let lease = match spec.is_repair {
                    true => lock(&self.shared.desks).remove(&self.session.key).ok_or_else(|| {
                        Error::engine("a repair runs only in the process that started it")
                    }),
                    false => self.shared.lease_for(&spec, opening).await,
                };
                match lease {
                    Ok(lease) => self.lease = Some(lease),
                    Err(error) => self.hear(vec![Report::OpenFailed(error)]),
                }
            }
            // Both end commands, whose children can then no longer be told by descent.
            Order::Interrupt | Order::Close => self.tree.survey().await,
            _ => {}
        }
        if let Some(lease) = &self.lease {
            lease.order(order);
        }
    }

    fn run_errands(&mut self) {
        let Some(lease) = self.lease.as_ref().filter(|_| self.machine.is_open()) else { return };
        for Errand { call, reply } in self.errands.drain(..) {
            match call {
                Some(call) => {
                    self.tickets += 1;
                    self.replies.insert(self.tickets, reply);
                    lease.order(Order::Raw(self.tickets, call));
                }
                None => drop(reply.send(Ok(String::new()))),
            }
        }
    }

    fn fail_errands(&mut self, error: &Error) {
        let waiting = self
            .errands
            .drain(..)
            .map(|errand| errand.reply)
            .chain(self.replies.drain().map(|(_, reply)| reply));
        waiting.for_each(|reply| drop(reply.send(Err(error.clone()))));
    }

    /// Nothing more can be recorded, so nothing more may happen.
    async fn abandon(mut self, error: &Error) {
        self.shared.store.watchers.fail(self.session.key, error.clone());
        self.fail_errands(error);
        self.order(if self.is_remote { Order::Detach } else { Order::Interrupt }).await;
        if let Some(lease) = self.lease.take() {
            lease.close().await;
        }
        if !self.is_remote {
            self.tree.end(Duration::ZERO).await;
        }
        let session = self.session.clone();
        // If this fails too, our own next claim does the same.
        let _ = self.shared.store.run(move |db| db.abandon(&session)).await;
    }
}

async fn next_reports(lease: &mut Option<Lease>) -> Vec<Report> {
    match lease {
        Some(lease) => lease.reports().await,
        None => std::future::pending().await,
    }
}
