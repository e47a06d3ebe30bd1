//! A hand-written subset of the `codex app-server` protocol: exact in what it writes, tolerant in
//! what it reads.

pub(crate) mod account;
pub(crate) mod config;
pub(crate) mod confinement;
pub(crate) mod delta_fast_path;
pub(crate) mod edit;
#[cfg(feature = "repair")]
pub(crate) mod exec;
#[cfg(feature = "repair")]
pub(crate) mod exec_log;
pub(crate) mod extensions;
pub(crate) mod failure;
mod input;
pub(crate) mod item;
pub(crate) mod notification;
pub(crate) mod params;
pub(crate) mod posture;
pub(crate) mod reply;
pub(crate) mod request;
pub(crate) mod rollout;
pub(crate) mod rollout_calls;
#[cfg(feature = "doctor")]
mod schema;
pub(crate) mod strict_schema;
pub(crate) mod threads;
pub(crate) mod tool_log;
#[cfg(feature = "repair")]
pub(crate) mod users_setup;

pub use input::UserInput;
pub use params::{
    AskForApproval, InitializeParams, Params, SandboxMode, ThreadResumeParams, ThreadSettings,
    ThreadStartParams, TurnInterruptParams, TurnStartParams,
};
pub use request::{RequestClass, ServerRequest};
#[cfg(feature = "doctor")]
pub use schema::Schema;

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::value::RawValue;

/// Reads a field that we can do without: `null`, or a shape from a later codex, gives the default.
fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    json: D,
) -> Result<T, D::Error> {
    let raw = Option::<&RawValue>::deserialize(json)?;
    Ok(raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default())
}
