//! The actor of one connection: moves frames between a transport and a dialect, and reports to
//! the sessions on it.

use std::{
    collections::BTreeMap,
    fs::{File, TryLockError},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::mpsc, time::sleep};

use super::{
    family::Row,
    pool::{Pool, Target},
};
use crate::{
    Error,
    driver::protocol::{Dialect, Input, Order, Output, Report, Slot},
    process::{Launch, locate, sweep::tag_variable},
    transport::{Endpoint, Epitaph, Incoming, Stdio, Transport},
    wire::{acp, codex::tool_log},
};

/// Past this, whoever holds the start gate is taken to be stuck.
const GATE_PATIENCE: Duration = Duration::from_secs(5);

pub enum Message {
    Join(Slot, mpsc::Sender<Vec<Report>>),
    Order(Slot, Order),
}

struct Engine {
    pool: Arc<Pool>,
    id: String,
    row: Arc<Row>,
    is_local: bool,
    inbox: mpsc::UnboundedReceiver<Message>,
    tenants: BTreeMap<Slot, Tenant>,
    start_gate: Option<File>,
    has_shaken_hands: bool,
    /// Closed for an engine that is not our child.
    stderr_lines: mpsc::Receiver<String>,
}

struct Tenant {
    sender: mpsc::Sender<Vec<Report>>,
    reports: Vec<Report>,
    is_leaving: bool,
}

enum End {
    Drained,
    Disconnected,
    Broken(Error),
}

pub async fn run(
    pool: Arc<Pool>,
    id: String,
    row: Arc<Row>,
    target: Target,
    inbox: mpsc::UnboundedReceiver<Message>,
) {
    let is_local = matches!(target, Target::Local(_));
    let mut engine = Engine {
        pool,
        id,
        row,
        is_local,
        inbox,
        tenants: BTreeMap::new(),
        start_gate: None,
        has_shaken_hands: false,
        stderr_lines: mpsc::channel(1).1,
    };
    let outcome = match target {
        Target::Local(launch) => engine.run_local(&launch).await,
        Target::Remote(endpoint) => engine.run_remote(&endpoint).await,
    };
    engine.finish(outcome.err()).await;
}

impl Engine {
    async fn run_local(&mut self, launch: &Launch) -> Result<(), (Error, bool)> {
        self.start_gate = start_gate(launch, &self.row).await;
        let stdio = Stdio::spawn(
            launch,
            &tag_variable(&self.id),
            &self.pool.owner_tag,
            self.pool.limits.frame_bytes,
        );
        let cannot_start = |error| {
            (Error::engine(format!("cannot start {}: {error}", launch.program.display())), false)
        };
        let mut stdio = stdio.map_err(cannot_start)?;
        self.stderr_lines = stdio.take_stderr_lines();
        self.serve(stdio).await
    }

    #[cfg(feature = "websocket")]
    async fn run_remote(&mut self, endpoint: &Endpoint) -> Result<(), (Error, bool)> {
        let limits = &self.pool.limits;
        match tokio::time::timeout(
            limits.startup,
            crate::transport::WebSocket::connect(endpoint, limits.frame_bytes),
        )
        .await
        {
            Ok(Ok(socket)) => self.serve(socket).await,
            Ok(Err(epitaph)) => Err(self.failure(None, epitaph)),
            Err(_) => {
                let message = format!("{} did not answer within the limit `startup`", endpoint.url);
                Err((Error::new(crate::ErrorKind::Timeout, message), true))
            }
        }
    }

    #[cfg(not(feature = "websocket"))]
    async fn run_remote(&mut self, endpoint: &Endpoint) -> Result<(), (Error, bool)> {
        Endpoint::scheme(&endpoint.url).map(drop).map_err(|error| (error, false))
    }

    /// On failure, gives the error and whether another try may work.
    async fn serve(&mut self, mut transport: impl Transport) -> Result<(), (Error, bool)> {
        let mut dialect = self.row.dialect(Instant::now(), self.pool.limits.clone());
        let cause = match self.relay(&mut transport, &mut *dialect).await {
            End::Drained => {
                transport.close().await;
                return Ok(());
            }
            End::Disconnected => None,
            End::Broken(error) => Some(error),
        };
        self.pool.retire(&self.id, usize::MAX);
        let epitaph = transport.abort().await;
        Err(self.failure(cause, epitaph))
    }

    async fn relay(&mut self, transport: &mut impl Transport, dialect: &mut dyn Dialect) -> End {
        loop {
            if let Err(error) = self.drain(transport, dialect) {
                return End::Broken(error);
            }
            if self.is_drained() {
                return End::Drained;
            }
            self.deliver().await;
            tokio::select! {
                biased;
                Some(message) = self.inbox.recv() => self.receive(message, dialect),
                has_more = transport.fill() => {
                    if !has_more {
                        return End::Disconnected;
                    }
                    self.read(transport, dialect);
                }
                Some(line) = self.stderr_lines.recv() => dialect.log(Instant::now(), &line),
                () = sleep_until(dialect.poll_timeout()) => {}
            }
            // Checked on every pass, or a flood would keep the timers from firing.
            let now = Instant::now();
            if dialect.poll_timeout().is_some_and(|time| time <= now) {
                dialect.handle(now, Input::Tick);
            }
        }
    }

    fn receive(&mut self, message: Message, dialect: &mut dyn Dialect) {
        match message {
            Message::Join(slot, sender) => self.join(slot, sender),
            Message::Order(slot, order) => {
                let Some(tenant) = self.tenants.get_mut(&slot) else { return };
                // Exiting frees a local engine's conversations faster than closing them does.
                tenant.is_leaving |= self.is_local && matches!(order, Order::Close);
                if !self.is_drained() {
                    dialect.handle(Instant::now(), Input::Order(slot, order));
                }
            }
        }
    }

    fn join(&mut self, slot: Slot, sender: mpsc::Sender<Vec<Report>>) {
        self.tenants.insert(slot, Tenant { sender, reports: Vec::new(), is_leaving: false });
    }

    fn read(&mut self, transport: &mut impl Transport, dialect: &mut dyn Dialect) {
        let now = Instant::now();
        // What was logged before these frames is heard before them.
        for _ in 0..self.stderr_lines.len() {
            self.stderr_lines.try_recv().into_iter().for_each(|line| dialect.log(now, &line));
        }
        while let Some(incoming) = transport.next_frame() {
            let (Incoming::Frame(bytes) | Incoming::Oversized(bytes)) = incoming;
            self.pool.recorder.record(&self.id, '<', bytes);
            dialect.handle(
                now,
                if matches!(incoming, Incoming::Frame(_)) {
                    Input::Frame(bytes)
                } else {
                    Input::Oversized(bytes)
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
            match output {
                Output::Write(frame) => {
                    self.pool.recorder.record(&self.id, '>', frame.as_bytes());
                    if !transport.write(frame) {
                        return Err(Error::engine(format!(
                            "{} has stopped reading its input",
                            self.row.family
                        )));
                    }
                }
                Output::Report(slot, report) => {
                    if let Some(tenant) =
                        self.tenants.get_mut(&slot).filter(|tenant| !tenant.has_left())
                    {
                        tenant.is_leaving |= report.is_last();
                        tenant.reports.push(report);
                    }
                }
                Output::Ready => (self.start_gate, self.has_shaken_hands) = (None, true),
                Output::Broken(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// True once nobody needs the engine and the pool will send it nobody else.
    fn is_drained(&self) -> bool {
        self.tenants.values().all(|tenant| tenant.is_leaving)
            && self.pool.retire(&self.id, self.tenants.len())
    }

    async fn deliver(&mut self) {
        let mut left = Vec::new();
        for (slot, tenant) in
            self.tenants.iter_mut().filter(|(_, tenant)| !tenant.reports.is_empty())
        {
            if tenant.has_left() {
                left.push(*slot);
                self.pool.lease_ended(&self.id);
            }
            // A session that has gone has sent its `Close`.
            let _ = tenant.sender.send(std::mem::take(&mut tenant.reports)).await;
        }
        left.iter().for_each(|slot| drop(self.tenants.remove(slot)));
    }

    /// Every tenant gets its last report only now, when the process is gone.
    async fn finish(mut self, failure: Option<(Error, bool)>) {
        self.start_gate = None;
        self.pool.retire(&self.id, usize::MAX);
        while let Ok(message) = self.inbox.try_recv() {
            if let Message::Join(slot, sender) = message {
                self.join(slot, sender);
            }
        }
        for tenant in self.tenants.values_mut().filter(|tenant| !tenant.has_left()) {
            tenant.reports.push(
                failure
                    .clone()
                    .map_or(Report::Closed, |(error, transient)| Report::Gone { error, transient }),
            );
        }
        self.deliver().await;
    }

    fn failure(
        &self,
        cause: Option<Error>,
        Epitaph { what_happened, kind, stderr, transient }: Epitaph,
    ) -> (Error, bool) {
        // An engine that we gave up on after it had worked is worth replacing.
        let transient = transient || cause.is_some() && self.has_shaken_hands;
        let cause = cause
            .unwrap_or_else(|| Error::new(kind, format!("{} {what_happened}", self.row.family)));
        let stderr = tool_log::without_records(&acp::error::without_routine(&stderr));
        let stderr =
            if stderr.is_empty() { stderr } else { format!("; its stderr ends with:\n{stderr}") };
        (Error::new(cause.kind(), format!("{cause}{stderr}")), transient)
    }
}

impl Tenant {
    fn has_left(&self) -> bool {
        self.reports.last().is_some_and(Report::is_last)
    }
}

/// Servers that start together on a fresh home die creating its databases, so each waits for the
/// one before it, in any process. Locking the folder itself writes nothing into it.
async fn start_gate(launch: &Launch, row: &Row) -> Option<File> {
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

pub async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}
