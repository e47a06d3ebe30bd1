//! A machine that runs sessions for hubs. Its store is the truth; NATS has a copy.

mod commands;
mod mirror;
mod registry;
mod under_way;

use std::{collections::BTreeMap, fmt, fs::File, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{commands::OrderIntake, mirror::Mirror, registry::Registry, under_way::UnderWay};
use super::{
    Nats,
    bus::Bus,
    layout,
    message_body::Objects,
    records::{HEARTBEAT, HostPhase},
};
use crate::{
    Error, ErrorKind, Result, Service,
    plumbing::{private_file, random},
    server::{Policy, local::Local},
    store::Db,
};

/// Time for the last replies and events to be sent. If NATS is away, they go at the next start.
const FLUSH_TIME: Duration = Duration::from_secs(5);

/// The settings of a host.
#[derive(Clone, Debug)]
#[must_use]
pub struct Host {
    name: String,
    policy: Policy,
    labels: BTreeMap<String, String>,
    capacity: usize,
}

impl Host {
    /// A host that holds every hub to `policy`. The name is 1 to 64 letters, digits, `_` or `-`.
    pub fn new(name: impl Into<String>, policy: Policy) -> Self {
        Self { name: name.into(), policy, labels: BTreeMap::new(), capacity: 64 }
    }

    /// Adds a label that a new session can ask for.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// It is given no new session while this many are at work. The default is 64.
    pub fn capacity(mut self, sessions: usize) -> Self {
        self.capacity = sessions;
        self
    }

    /// Connects, and takes the name. That is a [`Conflict`](ErrorKind::Conflict) if another process
    /// has it, or if it belongs to another store.
    pub async fn join(self, service: &Service, nats: Nats) -> Result<JoinedHost> {
        layout::check_name(&self.name)?;
        let lock = lock_folder(service)?;
        let local = Local::new(service.clone(), self.policy.clone(), self.name.clone())?;
        let bus = Bus::connect(nats, layout::host_inbox(&self.name)).await?;
        let (process, phase, tasks) =
            (random(), watch::Sender::new(HostPhase::Stopped), TaskTracker::new());
        let context = Arc::new(HostContext {
            service: service.clone(),
            local,
            bus,
            settings: self,
            process,
            phase,
            tasks,
            under_way: UnderWay::default(),
        });
        let (membership, intake) = Membership::open(&context).await?;
        membership.finish_commands().await?;
        context.local.resume_queues().await?;
        context.enter(HostPhase::Running);
        membership.registry.beat().await?;
        Ok(JoinedHost { membership, intake, _lock: lock })
    }
}

/// Two hosts on one store would each offer the other's sessions.
fn lock_folder(service: &Service) -> Result<Option<File>> {
    let Some(folder) = &service.config().data_dir else { return Ok(None) };
    let lock = private_file().open(folder.join("host.lock")).map_err(|error| {
        Error::new(ErrorKind::Store, format!("cannot lock {}: {error}", folder.display()))
    })?;
    lock.try_lock().map(|()| Some(lock)).map_err(|_| {
        let message = format!(
            "a host is already running with the data folder {}; each needs its own name and TURNWIRE_DATA_DIR",
            folder.display()
        );
        Error::new(ErrorKind::Conflict, message)
    })
}

/// What all parts of a host work with.
struct HostContext {
    settings: Host,
    service: Service,
    local: Local,
    bus: Bus,
    /// Random. It tells this process from another that registers under the same name.
    process: String,
    phase: watch::Sender<HostPhase>,
    /// The calls under way.
    tasks: TaskTracker,
    under_way: UnderWay,
}

impl HostContext {
    fn name(&self) -> &str {
        &self.settings.name
    }

    fn objects(&self) -> Objects<'_> {
        self.bus.objects(self.name())
    }

    fn enter(&self, phase: HostPhase) {
        self.phase.send_replace(phase);
    }

    fn is_draining(&self) -> bool {
        *self.phase.borrow() == HostPhase::Draining
    }

    async fn store<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.service.in_store(job).await
    }
}

/// What lasts for as long as NATS keeps the host's registration.
struct Membership {
    context: Arc<HostContext>,
    registry: Registry,
    mirror: Mirror,
}

impl Membership {
    async fn open(context: &Arc<HostContext>) -> Result<(Arc<Self>, OrderIntake)> {
        layout::prepare(&context.bus, Default::default()).await?;
        let registry = Registry::claim(context.clone()).await?;
        let mirror = Mirror::new(context.clone(), registry.epoch.clone()).await?;
        let membership = Arc::new(Self { context: context.clone(), registry, mirror });
        membership.open_intake().await.map(|intake| (membership, intake))
    }

    /// Works until `closing`, and shuts the service down. It fails only if the registration is lost.
    async fn run(self: Arc<Self>, intake: OrderIntake, closing: &CancellationToken) -> Result<()> {
        let context = &self.context;
        let work = async {
            self.serve(intake, closing).await;
            context.service.shutdown().await;
            context.tasks.close();
            let flush = async {
                context.tasks.wait().await;
                self.mirror.catch_up(None).await;
                context.enter(HostPhase::Stopped);
                self.registry.beat().await
            };
            let _ = timeout(FLUSH_TIME, flush).await;
        };
        tokio::select! {
            () = work => Ok(()),
            never = self.mirror.run() => match never {},
            error = self.registry.keep() => Err(error),
        }
    }
}

/// A host that has its name, ready to run.
#[must_use]
pub struct JoinedHost {
    membership: Arc<Membership>,
    intake: OrderIntake,
    _lock: Option<File>,
}

impl JoinedHost {
    /// Takes commands and mirrors events until `stop`, through any outage of NATS.
    ///
    /// Then it drains: it takes no new session, keeps new prompts for its next start, gives running
    /// turns the policy's [`drain`](Policy::drain), and shuts the service down. It does the same,
    /// and fails, if another host has taken its name.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (context, closing, displaced) =
            (self.membership.context.clone(), CancellationToken::new(), CancellationToken::new());
        let lifetime = async {
            displaced.run_until_cancelled(stop).await;
            context.enter(HostPhase::Draining);
            context.local.drain().await;
            closing.cancel();
        };
        let work = async {
            let (_on_failure, mut opened) =
                (displaced.drop_guard_ref(), (self.membership, self.intake));
            while let Err(loss) = opened.0.run(opened.1, &closing).await {
                tracing::warn!("registering again: {loss}");
                let Some(again) = closing.run_until_cancelled(reopen(&context)).await else {
                    break;
                };
                opened = again?;
            }
            Ok(())
        };
        let ((), outcome) = tokio::join!(lifetime, work);
        context.service.shutdown().await;
        outcome
    }
}

async fn reopen(context: &Arc<HostContext>) -> Result<(Arc<Membership>, OrderIntake)> {
    loop {
        match Membership::open(context).await {
            Err(error) if error.kind() != ErrorKind::Conflict => tracing::warn!("{error}"),
            outcome => return outcome,
        }
        sleep(HEARTBEAT).await;
    }
}

impl fmt::Debug for JoinedHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinedHost").field(&self.membership.context.name()).finish()
    }
}
