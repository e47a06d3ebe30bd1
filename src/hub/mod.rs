//! Runs sessions on many machines, over NATS JetStream.
//!
//! A [`Host`] runs sessions and mirrors them. A [`Hub`] keeps no state, and serves every host's
//! sessions with the API and the page of [`server`](crate::server).
//!
//! ```no_run
//! use turnwire::{Config, Posture, Service, hub::{Host, Hub, Nats}, server::{Listen, Policy, Server}};
//!
//! # async fn host(stop: impl Future<Output = ()>) -> turnwire::Result<()> {
//! let service = Service::open(Config::new("agent-data")).await?;
//! let policy = Policy::new(Posture::WorkspaceWrite).allow("projects")?;
//! let host = Host::new("builder-1", policy).label("os", "linux");
//! host.join(&service, Nats::new("nats://127.0.0.1:4222")).await?.run(stop).await
//! # }
//! # async fn hub(token: String, stop: impl Future<Output = ()>) -> turnwire::Result<()> {
//! let hub = Hub::new().join(Nats::new("nats://127.0.0.1:4222")).await?;
//! hub.serve(Server::bind(Listen::new(([127, 0, 0, 1], 4747).into(), token)).await?, stop).await;
//! # Ok(())
//! # }
//! ```

mod bus;
mod call_keys;
mod front;
mod host;
mod layout;
mod message_body;
mod nats;
mod records;

pub use front::{Hub, JoinedHub};
pub use host::{Host, JoinedHost};
pub use nats::Nats;
