//! Runs a session that this process owns: feeds its machine, and carries out the steps that it gives.

mod keeping;
mod kept_session;
mod prompts;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use tokio::sync::oneshot;

use self::{kept_session::KeptSession, prompts::PromptRead};
use super::{
    actor::{Mailbox, RawRequest, Role},
    awake_clock::AwakeClock,
    catch_panic,
    engine::Rejoined,
    family::LaunchFiles,
    leasing::EarlyLease,
    pool::Lease,
    session_log::SessionLog,
    shared::{Shared, stored_tag},
    work::{TurnCheckpoints, finish_rewind},
};
use crate::{
    Error, ErrorKind, Event, Payload, Result,
    driver::{
        protocol::{Opening, Order, Report},
        session::{CommitKind, Moment, Record, Scope, SessionInput, SessionMachine, Setup, Step},
    },
    payload::Message,
    plumbing::{lock, random},
    process::sweep::{ProcessTree, SURVEY_INTERVAL},
    store::{Claim, Db, Seen, SessionRef},
    transport::Endpoint,
};

/// A dead owner's engine has seen its stdin close, and may be writing its history out.
pub const ORPHAN_PATIENCE: Duration = Duration::from_millis(500);
/// After a tool call begins. Most have ended by then, and cost no survey.
const FIRST_SURVEY: Duration = Duration::from_millis(250);
const REPLAY_PAGE: usize = 1024;

/// The machine of one owned session, with what it needs to reach the store and the engine.
struct OwnedSession<'a> {
    shared: &'a Arc<Shared>,
    session: &'a SessionRef,
    mailbox: &'a Mailbox,
    machine: SessionMachine,
    checkpoints: Option<Box<TurnCheckpoints>>,
    is_remote: bool,
    tree: ProcessTree,
    clock: AwakeClock,
    last_survey: Instant,
    log: SessionLog,
    lease: Option<Lease>,
    early_lease: Option<EarlyLease>,
    /// While a keeper holds its engine.
    kept: Option<KeptSession>,
    /// The state in the store must be replaced or removed by the next commit, and before any order.
    is_state_outdated: bool,
    is_handed_over: bool,
    launch_files: LaunchFiles,
    inputs: Vec<SessionInput>,
    read_ahead: Option<PromptRead>,
    seen: Seen,
    raw_requests: Vec<RawRequest>,
    replies: HashMap<u64, oneshot::Sender<Result<String>>>,
    tickets: u64,
}

/// Returns once the session is unowned again. After an error its engine has let go, and the caller
/// must give the session up.
pub async fn run(
    shared: &Arc<Shared>,
    session: &SessionRef,
    mailbox: &Mailbox,
    mut claim: Claim,
    early_lease: Option<EarlyLease>,
    rejoined: Option<Rejoined>,
) -> Result<()> {
    if claim.rewind.is_some() {
        Box::pin(finish_rewind(shared, session, &mut claim)).await?;
    }
    let Claim { spec, tag, stored, replay_after, crashed, dead_owner, kept, .. } = claim;
    let (after_crash, from_keeper) = (crashed && kept.is_none(), kept.is_some());
    tracing::info!(engine = spec.family.as_str(), after_crash, from_keeper, "session claimed");
    // The session's own sweep follows these, and reports a failure.
    if let Some(dead_owner) = dead_owner.filter(|_| kept.is_none()) {
        let _ = shared.sweep_after(&dead_owner).await;
    }
    if let Some(kept) = kept.as_ref().filter(|kept| !kept.is_keeper_alive) {
        shared.pool.keepers.end(&kept.lease.engine, ORPHAN_PATIENCE).await;
    }
    let (tag, is_remote) = (stored_tag(&shared.store.identity, &tag), spec.connect.is_some());
    let tree = ProcessTree::tagged(&tag);
    let own = shared.with_environment(session, spec.clone()).environment;
    let launch_files = LaunchFiles::new(own.as_ref().unwrap_or(&shared.config.environment), &tag);
    let setup = Setup {
        transport: spec
            .connect
            .as_deref()
            .map_or("stdio", |url| Endpoint::scheme(url).unwrap_or("ws")),
        ceilings: if spec.is_repair { Default::default() } else { shared.config.ceilings },
        prices: shared.config.prices.clone(),
        resolve: super::outside::OUTSIDE.resolve,
        spec: Arc::new(spec),
        limits: shared.limits.clone(),
        tag,
        seed: random(),
    };
    let (log, mut clock) = (SessionLog::new(&stored.memory), AwakeClock::default());
    let mut owner = OwnedSession {
        shared,
        session,
        mailbox,
        checkpoints: TurnCheckpoints::of(&setup.spec),
        machine: SessionMachine::new(now(&mut clock), setup, stored),
        is_remote,
        tree,
        last_survey: clock.now(),
        clock,
        log,
        lease: None,
        early_lease,
        kept: None,
        is_state_outdated: false,
        is_handed_over: false,
        launch_files,
        inputs: Vec::new(),
        read_ahead: None,
        seen: Seen::default(),
        raw_requests: Vec::new(),
        replies: HashMap::new(),
        // A reply to the last owner's request must not fit one of ours.
        tickets: uuid::Uuid::new_v4().as_u64_pair().1 >> 16,
    };
    let work = async {
        if !Box::pin(owner.rejoin(kept, rejoined)).await? {
            owner.recover(replay_after, crashed).await?;
        }
        owner.serve().await
    };
    let outcome = catch_panic("running a session", work).await;
    match &outcome {
        Ok(()) => {
            tracing::info!(handed_over = owner.is_handed_over.then_some(true), "session released");
            owner.fail_raw_requests(&Error::engine("the session was stopped"));
        }
        Err(error) => owner.abandon(error).await,
    }
    outcome
}

impl OwnedSession<'_> {
    async fn recover(&mut self, replay_after: u64, crashed: bool) -> Result<()> {
        if crashed {
            self.launch_files.clear();
        }
        self.replay(replay_after, SessionMachine::replay).await?;
        self.machine.recover(crashed);
        Ok(())
    }

    async fn serve(&mut self) -> Result<()> {
        self.read_inbox().await?;
        let mut is_closing = false;
        loop {
            if !is_closing && self.may_leave() && self.shared.closing.is_cancelled() {
                is_closing = true;
                let input = if self.ask_for_hand_over() {
                    SessionInput::HandOver
                } else {
                    SessionInput::Shutdown
                };
                self.inputs.push(input);
            }
            let steps = self.machine.handle(now(&mut self.clock), self.inputs.drain(..));
            self.read_ahead(&steps);
            for (step, number) in self.number(steps)? {
                self.carry_out(step, number).await?;
            }
            self.store_state_if_due().await?;
            if self.is_handed_over {
                let session = self.session.clone();
                return self.shared.store.write(move |db| db.hand_over(&session)).await;
            } else if self.machine.is_finished() {
                return Ok(());
            }
            self.mailbox.settled.cancel();
            self.send_raw_requests();
            if !self.inputs.is_empty() {
                continue;
            }
            if self.next_survey().is_some_and(|time| time <= self.clock.now()) {
                self.survey().await;
            }
            let deadline = self.machine.poll_timeout().into_iter().chain(self.next_survey()).min();
            tokio::select! {
                biased;
                () = self.mailbox.wake.notified() => self.read_inbox().await?,
                reports = next_reports(&mut self.lease) => {
                    self.check_admitted(&reports)?;
                    self.hear(reports);
                }
                () = self.shared.closing.cancelled(), if !is_closing && self.may_leave() => {}
                () = self.clock.sleep_until(deadline) => {}
            }
        }
    }

    /// While a tool runs, its process groups are noted. An orphan that shows no tag can be found only by
    /// its group.
    fn next_survey(&self) -> Option<Instant> {
        let began = self.machine.tool_began()?;
        Some(if self.last_survey < began {
            began + FIRST_SURVEY
        } else {
            self.last_survey + SURVEY_INTERVAL
        })
    }

    async fn survey(&mut self) {
        self.last_survey = self.clock.now();
        self.tree.survey_cheaply().await;
        self.lease.iter().for_each(Lease::survey);
    }

    async fn replay(
        &mut self,
        mut after: u64,
        feed: fn(&mut SessionMachine, Scope, Payload),
    ) -> Result<()> {
        loop {
            let session = self.session.clone();
            let events =
                self.shared.store.read(move |db| db.events(&session, after, REPLAY_PAGE)).await?;
            let Some(last) = events.last() else { return Ok(()) };
            after = last.seq();
            for Event { turn, agent, kind, raw, .. } in events {
                feed(&mut self.machine, Scope { turn, agent }, Payload::decode(&kind, raw.get()));
            }
        }
    }

    async fn read_inbox(&mut self) -> Result<()> {
        lock(&self.mailbox.intent).has_news = false;
        let (session, seen) = (self.session.clone(), self.seen);
        let (stored, seen) =
            self.shared.store.read(move |db| db.inputs_after(&session, seen)).await?;
        self.seen = seen;

        // Read after the store, so that a prompt's interrupt never comes before the intent to run it.
        let mut intent = lock(&self.mailbox.intent);
        self.inputs.push(match intent.role {
            _ if self.shared.draining.is_cancelled() => SessionInput::Release(0),
            Role::Drive => SessionInput::Drive,
            Role::Release if intent.awaits_agents => {
                SessionInput::ReleaseAfterAgents(intent.awaited)
            }
            Role::Settle if self.kept.as_ref().is_some_and(|kept| kept.was_taken_over) => {
                SessionInput::Tend
            }
            Role::Settle | Role::Release => SessionInput::Release(intent.awaited),
        });
        self.inputs.extend(stored);
        if !intent.raw_requests.is_empty() {
            self.raw_requests.append(&mut intent.raw_requests);
            self.inputs.push(SessionInput::OpenNow);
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
        let is_over = self.lease.take_if(|lease| lease.is_over()).is_some();
        for report in reports {
            match report {
                Report::Mark(mark) => self.marked(mark),
                Report::HandedOver => self.is_handed_over = true,
                Report::Reply(ticket, reply) => {
                    drop(self.replies.remove(&ticket).map(|waiting| waiting.send(reply)))
                }
                report => {
                    if let Report::OpenFailed(error) | Report::Gone { error, .. } = &report {
                        self.fail_raw_requests(error);
                    }
                    self.inputs.push(SessionInput::Report(report));
                }
            }
        }
        if is_over {
            self.lease_ended();
        }
    }

    /// `number` is that of an order to a kept engine.
    async fn carry_out(&mut self, step: Step, number: Option<u64>) -> Result<()> {
        if number.is_some() {
            self.store_state_if_due().await?;
        }
        match step {
            Step::Sweep => {
                if let Err(why) = self.tree.end(Duration::ZERO).await {
                    let error =
                        Payload::Error(Message::new(Message::SWEEP_FAILED, why.to_string()));
                    self.commit(
                        vec![Record::Event(Scope::default(), error)],
                        CommitKind::Announced,
                    )
                    .await?;
                }
            }
            Step::Commit(records, kind) => self.commit(records, kind).await?,
            Step::SendPrompt(turn, order) => self.send_prompt(turn, order, number).await,
            Step::Order(Order::Open(opening)) => self.open(opening).await?,
            Step::Order(order) => self.order(order, number).await,
        }
        Ok(())
    }

    async fn commit(&mut self, mut records: Vec<Record>, kind: CommitKind) -> Result<()> {
        let session = self.session.clone();
        if kind == CommitKind::Streamed {
            return self.shared.store.commit_streamed(&self.shared.closing, session, records).await;
        }
        let _copies = match &mut self.checkpoints {
            Some(checkpoints) => {
                Box::pin(checkpoints.add_to(self.shared, &session, &mut records)).await
            }
            None => Vec::new(),
        };
        records.extend(self.take_state()?);
        let lines = self.log.lines(&records);
        let commit = move |db: &mut Db| db.commit(&session, &mut records, kind);
        self.shared.store.write_patiently(&self.shared.closing, commit).await?;
        lines.into_iter().for_each(|write| write());
        Ok(())
    }

    async fn open(&mut self, mut opening: Box<Opening>) -> Result<()> {
        let spec = self.shared.with_environment(self.session, (*opening.spec).clone());
        if self.shared.config.row(&spec.family).is_ok_and(|row| row.takes_options_at_launch()) {
            opening.next_turn = self.next_turn().await;
        }
        let lease = if spec.is_repair {
            lock(&self.shared.in_process_leases)
                .remove(&self.session.key)
                .ok_or_else(|| Error::engine("a repair runs only in the process that started it"))
        } else if let Some(command) = &opening.setup {
            self.shared.lease_for_setup(&spec, command, &opening.tag)
        } else {
            self.shared.lease_for_session(&spec, &mut opening, self.early_lease.take()).await
        };
        match lease {
            Ok(lease) => {
                let number = self.begin_lease(lease).await?;
                self.order(Order::Open(opening), number).await;
            }
            Err(error) => self.hear(vec![Report::OpenFailed(error)]),
        }
        Ok(())
    }

    async fn order(&mut self, order: Order, number: Option<u64>) {
        // Both end commands. Their children lose their parent then, so they are noted first.
        if matches!(order, Order::Interrupt | Order::Close) {
            self.tree.survey().await;
        }
        if let Some(lease) = &self.lease {
            lease.numbered_order(order, number);
        }
    }

    fn send_raw_requests(&mut self) {
        let Some(lease) = self.lease.as_ref().filter(|_| self.machine.is_open()) else { return };
        for RawRequest { call, reply } in self.raw_requests.drain(..) {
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

    fn fail_raw_requests(&mut self, error: &Error) {
        let waiting = self
            .raw_requests
            .drain(..)
            .map(|request| request.reply)
            .chain(self.replies.drain().map(|(_, reply)| reply));
        waiting.for_each(|reply| drop(reply.send(Err(error.clone()))));
    }

    /// Stops the engine's work after an error, because what it did from here on could not be recorded.
    async fn abandon(mut self, error: &Error) {
        self.shared.store.watchers.fail(self.session.key, error.clone());
        self.fail_raw_requests(error);
        if self.shared.closing.is_cancelled() && self.ask_for_hand_over() || self.is_handed_over {
            // The next process goes on from what has been stored.
            if let Some(lease) = self.lease.take() {
                lease.until_over().await;
            }
            return;
        }
        self.order(if self.is_remote { Order::Detach } else { Order::Interrupt }, None).await;
        if let Some(lease) = self.lease.take() {
            lease.close().await;
        }
        if !self.is_remote {
            let _ = self.tree.end(Duration::ZERO).await;
        }
    }
}

fn now(clock: &mut AwakeClock) -> Moment {
    Moment { instant: clock.now(), wall: SystemTime::now() }
}

async fn next_reports(lease: &mut Option<Lease>) -> Vec<Report> {
    match lease {
        Some(lease) => lease.reports().await,
        None => std::future::pending().await,
    }
}
