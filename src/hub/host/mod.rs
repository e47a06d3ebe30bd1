//! A machine that runs sessions for hubs. Its store is the truth; NATS has a copy.

mod commands;
mod mirror;
mod registry;

use std::{collections::BTreeMap, fmt, fs::File, sync::Arc, time::Duration};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{mirror::Mirror, registry::Registry};
use super::{Nats, bus::Bus, layout, records::Phase};
use crate::{
    Error, ErrorKind, Result, Service,
    server::{Policy, local::Local},
    store::{Db, files::private_file},
};

/// For the last replies and events to get out. With NATS away, they go at the next start.
const LAST_WORDS: Duration = Duration::from_secs(5);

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
        layout::prepare(&bus, Default::default()).await?;
        let site = Arc::new(Site { service: service.clone(), local, bus, settings: self });
        let registry = Registry::claim(site.clone()).await?;
        let mirror = Mirror::new(site.clone(), registry.epoch.clone()).await?;
        let running = Arc::new(Running { site, registry, mirror, tasks: TaskTracker::new() });
        let intake = running.open_intake().await?;
        running.site.local.resume_queues().await?;
        running.registry.enter(Phase::Running).await?;
        Ok(JoinedHost { running, intake, _lock: lock })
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
struct Site {
    settings: Host,
    service: Service,
    local: Local,
    bus: Bus,
}

impl Site {
    fn name(&self) -> &str {
        &self.settings.name
    }

    async fn store<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.service.shared.store.run(job).await
    }
}

struct Running {
    site: Arc<Site>,
    registry: Registry,
    mirror: Mirror,
    /// The calls under way.
    tasks: TaskTracker,
}

/// A host that has its name, ready to run.
#[must_use]
pub struct JoinedHost {
    running: Arc<Running>,
    intake: commands::Intake,
    _lock: Option<File>,
}

impl JoinedHost {
    /// Takes commands and mirrors events until `stop`, through any outage of NATS.
    ///
    /// Then it drains: it takes no new session, keeps new prompts for its next start, gives running
    /// turns the policy's [`drain`](Policy::drain), and shuts the service down. It fails if its name
    /// is taken from it.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (host, closing) = (&self.running, CancellationToken::new());
        let lifetime = async {
            stop.await;
            let _ = tokio::join!(host.registry.enter(Phase::Draining), host.site.local.drain());
            closing.cancel();
        };
        let work = async {
            tokio::join!(lifetime, host.serve(self.intake, &closing));
            host.site.service.shutdown().await;
            host.tasks.close();
            let farewell = async {
                host.tasks.wait().await;
                host.mirror.catch_up(None).await;
                host.registry.enter(Phase::Stopped).await
            };
            let _ = tokio::time::timeout(LAST_WORDS, farewell).await;
        };
        tokio::select! {
            () = work => Ok(()),
            never = host.mirror.run() => match never {},
            error = host.registry.keep() => {
                host.site.service.shutdown().await;
                Err(error)
            }
        }
    }
}

impl fmt::Debug for JoinedHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinedHost").field(&self.running.site.name()).finish()
    }
}
