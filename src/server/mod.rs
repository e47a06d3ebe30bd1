//! Serves sessions over HTTP, with a page to work in.
//!
//! ```no_run
//! use turnwire::{Config, Posture, Service, server::{Listen, Policy, Server}};
//!
//! # async fn example(token: String, stop: impl Future<Output = ()>) -> turnwire::Result<()> {
//! let service = Service::open(Config::new("agent-data")).await?;
//! let policy = Policy::new(Posture::WorkspaceWrite).allow("projects")?;
//! let server = Server::bind(Listen::new(([127, 0, 0, 1], 0).into(), token)).await?;
//! println!("{}", server.url());
//! server.serve(&service, policy, stop).await
//! # }
//! ```

mod app;
pub(crate) mod backend;
pub(crate) mod bodies;
mod body_size;
mod connections;
mod conversions;
mod extract;
pub(crate) mod feed;
mod gate;
pub(crate) mod local;
mod markdown;
mod metrics;
pub(crate) mod needs;
mod openapi;
mod page;
mod policy;
pub(crate) mod problem;
pub(crate) mod replies;
mod route;
mod routes;
mod sse;
mod watched_socket;

use std::{fmt, net::SocketAddr, sync::Arc, time::Duration};

use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{backend::Backend, local::Local};
pub use self::{local::PolicyCheck, policy::Policy};
use crate::{Error, Result, Service};

/// Where a [`Server`] listens, and whom it lets in.
#[derive(Clone)]
#[must_use]
pub struct Listen {
    address: SocketAddr,
    token: String,
    names: Vec<String>,
    max_body: usize,
    max_connections: usize,
}

impl Listen {
    /// Listens at `address` for callers that bear `token`. Port 0 takes any free one.
    pub fn new(address: SocketAddr, token: impl Into<String>) -> Self {
        Self {
            address,
            token: token.into(),
            names: Vec::new(),
            max_body: 64 << 20,
            max_connections: 512,
        }
    }

    /// Also answers under this host name, as behind a proxy.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.names.push(name.into());
        self
    }

    /// Refuses a body of more bytes than this. The default, 64 MiB, fits the largest prompt.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.max_body = bytes;
        self
    }

    /// Refuses connections beyond this many. The default is 512. It is lowered if the process may not open
    /// 128 more files than that.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.max_connections = count;
        self
    }
}

/// Leaves out the token.
impl fmt::Debug for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listen").field("address", &self.address).finish_non_exhaustive()
    }
}

/// A bound socket, ready to serve.
#[derive(Debug)]
pub struct Server {
    listener: TcpListener,
    listen: Listen,
}

impl Server {
    /// Takes the address. Connections wait until the server serves.
    pub async fn bind(mut listen: Listen) -> Result<Self> {
        if listen.token.is_empty() || !listen.token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::invalid("a token is one or more ASCII characters, with no spaces"));
        }
        let address = listen.address;
        let failed = |error| Error::invalid(format!("cannot listen on {address}: {error}"));
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        listen.address = listener.local_addr().map_err(failed)?;
        Ok(Self { listener, listen })
    }

    /// A URL that reaches it from this machine, with no slash at the end.
    pub fn url(&self) -> String {
        let mut address = self.listen.address;
        if address.ip().is_unspecified() {
            address.set_ip(match address {
                SocketAddr::V4(_) => std::net::Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => std::net::Ipv6Addr::LOCALHOST.into(),
            });
        }
        format!("http://{address}")
    }

    /// The page's URL with the token in its fragment, which browsers never send.
    pub fn link(&self) -> String {
        let token: String = form_urlencoded::byte_serialize(self.listen.token.as_bytes()).collect();
        format!("{}/#token={token}", self.url())
    }

    /// Runs the queued prompts of the sessions that `policy` covers, and serves until `stop`.
    ///
    /// Then it refuses new work, gives running turns the policy's [`drain`](Policy::drain), and
    /// shuts the service down. One that [keeps](crate::Config::keep) its engines needs no drain.
    pub async fn serve(
        self,
        service: &Service,
        policy: Policy,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let local = Arc::new(Local::new(service.clone(), policy, "local".into())?);
        local.resume_queues().await?;
        let wind_down = async {
            local.drain().await;
            service.shutdown().await;
        };
        self.run(local.clone(), stop, wind_down).await;
        Ok(())
    }

    /// Answers until `stop`, and without taking new work until `wind_down` is over.
    pub(crate) async fn run(
        self,
        backend: Arc<dyn Backend>,
        stop: impl Future<Output = ()>,
        wind_down: impl Future<Output = ()>,
    ) {
        /// For followers to be sent the events that end their turns.
        const FLUSH_TIME: Duration = Duration::from_secs(1);
        let (draining, closed) = (CancellationToken::new(), CancellationToken::new());
        let (limit, streams) = (self.listen.max_connections, TaskTracker::new());
        let router = app::router(backend, self.listen, draining.clone(), streams.clone());
        let lifetime = async {
            stop.await;
            draining.cancel();
            wind_down.await;
            closed.cancel();
            tokio::time::sleep(FLUSH_TIME).await;
        };
        tokio::select! {
            () = connections::accept(self.listener, router, limit, &streams, &closed) => {}
            () = lifetime => {}
        }
    }
}
