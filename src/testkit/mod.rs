//! Runs the real engines with no account, and a stand-in for the faults that the real codex will not
//! show on demand.
//!
//! ```no_run
//! use turnwire::{Family, Service, testkit::Rig};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let rig = Rig::new(Family::CODEX, "node_modules/.bin/codex")?;
//! let service = Service::open(rig.config()).await?;
//! let (_, turn) = service.start(rig.spec(), "say: hello").await?;
//! assert_eq!(turn.wait().await?.text.as_deref(), Some("hello"));
//! service.shutdown().await;
//! # Ok(())
//! # }
//! ```

mod account;
mod mcp;
mod model;
mod rig;
mod sign_in;
mod stand_in;

pub use mcp::serve_mcp;
pub use model::{ModelRequest, ScriptedModel};
pub use rig::Rig;
pub use stand_in::serve_stand_in;
