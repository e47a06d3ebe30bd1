//! The actor of one connection: moves frames between a transport and a dialect, and reports to
//! the sessions on it.

mod journal;
mod kept;
mod take_over;

use std::{
    collections::BTreeMap,
    fs::{File, TryLockError},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::mpsc, time::sleep};

use self::kept::Saving;
pub use self::take_over::{Missed, Rejoined, TakenOver};
use super::{
    awake_clock::AwakeClock,
    catch_panic,
    family::FamilyRow,
    held_deltas::{self, Streaming},
    pool::{Pool, Target},
};
use crate::{
    Error, Family,
    driver::protocol::{Dialect, DialectInput, DialectOutput, LeaseId, Mark, Order, Report},
    process::{Launch, ProcessTable, StderrLines, locate, sweep::tag_variable},
    transport::{Endpoint, ExitReport, Incoming, Stdio, Transport},
    wire::{acp, codex::tool_log},
};

/// Past this, whoever holds the start gate is taken to be stuck.
const GATE_PATIENCE: Duration = Duration::from_secs(5);

pub enum EngineMessage {
    Join(LeaseId, mpsc::Sender<Vec<Report>>),
    /// With its number, if it is a session's to a kept engine.
    Order(LeaseId, Order, Option<u64>),
    Survey,
    Saved(LeaseId, u64),
    HandOver(LeaseId),
}

struct EngineActor {
    pool: Arc<Pool>,
    id: String,
    family: Family,
    /// `None` for a remote engine, and until a local one has started.
    pid: Option<u32>,
    inbox: mpsc::UnboundedReceiver<EngineMessage>,
    holders: BTreeMap<LeaseId, LeaseHolder>,
    /// When the deltas that are held back go to their sessions.
    held_until: Option<Instant>,
    clock: AwakeClock,
    start_gate: Option<File>,
    has_shaken_hands: bool,
    stderr_lines: StderrLines,
}

struct LeaseHolder {
    sender: mpsc::Sender<Vec<Report>>,
    reports: Vec<Report>,
    is_leaving: bool,
    streaming: Streaming,
    saving: Saving,
}

#[derive(Clone)]
struct EngineFailure {
    error: Error,
    /// Whether another try may work.
    transient: bool,
}

impl From<Error> for EngineFailure {
    fn from(error: Error) -> Self {
        Self { error, transient: false }
    }
}

#[derive(Clone)]
enum RelayEnd {
    Drained,
    Disconnected,
    HandedOver,
}

pub async fn run(
    pool: Arc<Pool>,
    id: String,
    row: Arc<FamilyRow>,
    target: Target,
    inbox: mpsc::UnboundedReceiver<EngineMessage>,
) {
    let mut engine = EngineActor::new(pool, id, row.family.clone(), inbox);
    let work = async {
        match target {
            Target::Local(launch) => engine.run_local(&row, &launch).await,
            Target::Kept(launch) => Box::pin(engine.run_kept(&row, &launch)).await,
            Target::Remote(endpoint) => engine.run_remote(&row, &endpoint).await,
        }
    };
    let outcome = catch_panic("starting or ending an engine", work).await;
    engine.finish(outcome).await;
}

impl EngineActor {
    fn new(
        pool: Arc<Pool>,
        id: String,
        family: Family,
        inbox: mpsc::UnboundedReceiver<EngineMessage>,
    ) -> Self {
        Self {
            pool,
            id,
            family,
            pid: None,
            inbox,
            holders: BTreeMap::new(),
            held_until: None,
            clock: AwakeClock::default(),
            start_gate: None,
            has_shaken_hands: false,
            stderr_lines: StderrLines::none(),
        }
    }

    async fn run_local(
        &mut self,
        row: &FamilyRow,
        launch: &Launch,
    ) -> Result<RelayEnd, EngineFailure> {
        self.start_gate = start_gate(launch, row).await;
        let stdio = Stdio::spawn(
            launch,
            &tag_variable(&self.id),
            &self.pool.owner_tag,
            self.pool.limits.frame_bytes,
        );
        let (stdio, stderr_lines) = stdio.map_err(|error| {
            let error = format!("cannot start {}: {error}", launch.program.display());
            tracing::warn!(error, "engine not started");
            Error::engine(error)
        })?;
        (self.pid, self.stderr_lines) = (stdio.pid(), stderr_lines);
        ProcessTable::prepare();
        self.serve(row, stdio).await
    }

    #[cfg(feature = "websocket")]
    async fn run_remote(
        &mut self,
        row: &FamilyRow,
        endpoint: &Endpoint,
    ) -> Result<RelayEnd, EngineFailure> {
        let limits = &self.pool.limits;
        match tokio::time::timeout(
            limits.startup,
            crate::transport::WebSocket::connect(endpoint, limits.frame_bytes),
        )
        .await
        {
            Ok(Ok(socket)) => self.serve(row, socket).await,
            Ok(Err(exit)) => Err(self.failure(None, exit)),
            Err(_) => {
                tracing::warn!(exit = "did not answer", "engine lost");
                let message = format!("{} did not answer within the limit `startup`", endpoint.url);
                Err(EngineFailure {
                    error: Error::new(crate::ErrorKind::Timeout, message),
                    transient: true,
                })
            }
        }
    }

    #[cfg(not(feature = "websocket"))]
    async fn run_remote(
        &mut self,
        _: &FamilyRow,
        endpoint: &Endpoint,
    ) -> Result<RelayEnd, EngineFailure> {
        Endpoint::scheme(&endpoint.url).map(|_| RelayEnd::Drained).map_err(EngineFailure::from)
    }

    async fn serve(
        &mut self,
        row: &FamilyRow,
        mut transport: impl Transport,
    ) -> Result<RelayEnd, EngineFailure> {
        let mut dialect = row.dialect(self.clock.now(), self.pool.limits.clone());
        let relayed =
            catch_panic("talking to an engine", self.relay(&mut transport, dialect.get())).await;
        // Nobody reads them from here on, and unread lines would stall the engine's exit.
        self.stderr_lines = StderrLines::none();
        let cause = match relayed {
            Ok(RelayEnd::Drained) => {
                transport.close().await;
                tracing::info!(pid = self.pid, "engine ended");
                return Ok(RelayEnd::Drained);
            }
            other => other.err(),
        };
        self.pool.retire(&self.id, usize::MAX);
        let exit = transport.abort().await;
        Err(self.failure(cause, exit))
    }

    async fn relay(
        &mut self,
        transport: &mut impl Transport,
        dialect: &mut dyn Dialect,
    ) -> Result<RelayEnd, Error> {
        tracing::info!(pid = self.pid, "engine started");
        loop {
            self.drain(transport, dialect)?;
            if self.is_drained() {
                return Ok(RelayEnd::Drained);
            }
            self.deliver().await;
            let deadline = dialect.poll_timeout().into_iter().chain(self.held_until).min();
            tokio::select! {
                biased;
                Some(message) = self.inbox.recv() => self.receive(message, transport, dialect).await,
                has_more = transport.fill() => {
                    if !has_more {
                        return Ok(RelayEnd::Disconnected);
                    }
                    self.read(transport, dialect);
                }
                Some(line) = self.stderr_lines.next() => dialect.log(self.clock.now(), &line),
                () = self.clock.sleep_until(deadline) => {}
            }
            // Checked on every pass, or a flood would keep the timers from firing.
            let now = self.clock.now();
            if dialect.poll_timeout().is_some_and(|time| time <= now) {
                dialect.handle(now, DialectInput::Tick);
            }
        }
    }

    async fn receive(
        &mut self,
        message: EngineMessage,
        transport: &mut impl Transport,
        dialect: &mut dyn Dialect,
    ) {
        match message {
            EngineMessage::Survey => transport.survey().await,
            EngineMessage::Join(lease_id, sender) => self.join(lease_id, sender),
            EngineMessage::Order(lease_id, order, _) => {
                if self.takes(lease_id, &order) {
                    dialect.handle(self.clock.now(), DialectInput::Order(lease_id, order));
                }
            }
            EngineMessage::Saved(..) | EngineMessage::HandOver(_) => {}
        }
    }

    /// Whether the dialect is to get this order.
    fn takes(&mut self, lease_id: LeaseId, order: &Order) -> bool {
        let Some(holder) = self.holders.get_mut(&lease_id) else { return false };
        // Exiting frees a local engine's conversations faster than closing them does.
        holder.is_leaving |= self.pid.is_some() && matches!(order, Order::Close);
        !self.is_drained()
    }

    fn join(&mut self, lease_id: LeaseId, sender: mpsc::Sender<Vec<Report>>) {
        let reports = Vec::from_iter(self.pid.map(|pid| Report::EnginePid(Some(pid))));
        self.holders.insert(
            lease_id,
            LeaseHolder {
                sender,
                reports,
                is_leaving: false,
                streaming: Streaming::default(),
                saving: Saving::default(),
            },
        );
    }

    fn read(&mut self, transport: &mut impl Transport, dialect: &mut dyn Dialect) {
        let now = self.clock.now();
        // What was logged before these frames is heard before them.
        self.stderr_lines.waiting().for_each(|line| dialect.log(now, &line));
        while let Some(incoming) = transport.next_frame() {
            let (Incoming::Frame(bytes) | Incoming::Oversized(bytes)) = incoming;
            self.pool.recorder.record(&self.id, '<', bytes);
            dialect.handle(
                now,
                if matches!(incoming, Incoming::Frame(_)) {
                    DialectInput::Frame(bytes)
                } else {
                    DialectInput::Oversized(bytes)
                },
            );
        }
    }

    fn drain(
        &mut self,
        transport: &mut impl Transport,
        dialect: &mut dyn Dialect,
    ) -> Result<(), Error> {
        while let Some(output) = dialect.poll_output() {
            if let Some(frame) = self.route(output)? {
                self.pool.recorder.record(&self.id, '>', frame.as_bytes());
                if !transport.write(frame) {
                    return Err(Error::engine(format!(
                        "{} has stopped reading its input",
                        self.family
                    )));
                }
            }
        }
        Ok(())
    }

    /// Gives a frame back, to be written.
    fn route(&mut self, output: DialectOutput) -> Result<Option<String>, Error> {
        match output {
            DialectOutput::Write(frame) => return Ok(Some(frame)),
            DialectOutput::Report(lease_id, report) => {
                if let Some(holder) =
                    self.holders.get_mut(&lease_id).filter(|holder| !holder.has_left())
                {
                    holder.is_leaving |= report.is_last();
                    holder.reports.push(report);
                }
            }
            DialectOutput::Ready => (self.start_gate, self.has_shaken_hands) = (None, true),
            DialectOutput::Broken(error) => return Err(error),
        }
        Ok(None)
    }

    /// True once nobody needs the engine and the pool will send it nobody else.
    fn is_drained(&self) -> bool {
        self.holders.values().all(|holder| holder.is_leaving)
            && self.pool.retire(&self.id, self.holders.len())
    }

    async fn deliver(&mut self) {
        for lease_id in self.due_leases() {
            self.deliver_to(lease_id, None).await;
        }
    }

    /// Those whose reports are not to be held back.
    fn due_leases(&mut self) -> Vec<LeaseId> {
        let (mut due, now) = (Vec::new(), self.clock.now());
        let is_due = self.held_until.take_if(|time| *time <= now).is_some();
        for (lease_id, holder) in
            self.holders.iter().filter(|(_, holder)| !holder.reports.is_empty())
        {
            if is_due || !holder.streaming.may_hold(&holder.reports) {
                due.push(*lease_id);
            } else {
                let interval = self.pool.limits.delta_interval;
                self.held_until.get_or_insert_with(|| held_deltas::due(now, interval));
            }
        }
        due
    }

    async fn deliver_to(&mut self, lease_id: LeaseId, mark: Option<Mark>) {
        let Some(holder) = self.holders.get_mut(&lease_id) else { return };
        holder.streaming.handed_over(&holder.reports);
        let has_left = holder.has_left();
        if has_left {
            self.pool.lease_ended(&self.id);
        }
        let mut reports = std::mem::take(&mut holder.reports);
        reports.splice(..0, mark.map(Report::Mark));
        // A session that has gone has sent its `Close`.
        let _ = holder.sender.send(reports).await;
        if has_left {
            self.holders.remove(&lease_id);
        }
    }

    /// Every lease gets its last report only now, when the process is gone or left to its keeper.
    async fn finish(mut self, outcome: Result<RelayEnd, EngineFailure>) {
        self.start_gate = None;
        self.pool.retire(&self.id, usize::MAX);
        while let Ok(message) = self.inbox.try_recv() {
            if let EngineMessage::Join(lease_id, sender) = message {
                self.join(lease_id, sender);
            }
        }
        for holder in self.holders.values_mut().filter(|holder| !holder.has_left()) {
            holder.reports.push(match outcome.clone() {
                Ok(RelayEnd::HandedOver) => Report::HandedOver,
                Ok(_) => Report::Closed,
                Err(EngineFailure { error, transient }) => Report::Gone { error, transient },
            });
        }
        self.deliver().await;
    }

    fn failure(
        &self,
        cause: Option<Error>,
        ExitReport { what_happened, kind, stderr, transient }: ExitReport,
    ) -> EngineFailure {
        // Its stderr and the cause's message are left out, because they can quote a prompt.
        let code = cause.as_ref().map(|cause| cause.kind().as_str());
        tracing::warn!(pid = self.pid, exit = what_happened, given_up_for = code, "engine lost");
        // An engine that we gave up on after it had worked is worth replacing.
        let transient = transient || cause.is_some() && self.has_shaken_hands;
        let cause =
            cause.unwrap_or_else(|| Error::new(kind, format!("{} {what_happened}", self.family)));
        let stderr = tool_log::without_records(&acp::error::without_routine(&stderr));
        let stderr =
            if stderr.is_empty() { stderr } else { format!("; its stderr ends with:\n{stderr}") };
        EngineFailure { error: Error::new(cause.kind(), format!("{cause}{stderr}")), transient }
    }
}

impl LeaseHolder {
    fn has_left(&self) -> bool {
        self.reports.last().is_some_and(Report::is_last)
    }
}

/// Servers that start together on a fresh home die creating its databases, so each waits for the
/// one before it, in any process. Locking the folder itself writes nothing into it.
async fn start_gate(launch: &Launch, row: &FamilyRow) -> Option<File> {
    let own_home = row
        .home_variable
        .and_then(|name| locate::variable(&launch.environment, name))
        .map(PathBuf::from);
    let gate = File::open(own_home.or_else(|| locate::home(&launch.environment))?).ok()?;
    let began = Instant::now();
    while matches!(gate.try_lock(), Err(TryLockError::WouldBlock))
        && began.elapsed() < GATE_PATIENCE
    {
        sleep(Duration::from_millis(20)).await;
    }
    Some(gate)
}
