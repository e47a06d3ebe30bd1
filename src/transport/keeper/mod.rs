//! The keeper: a small process that holds one engine's pipes, so that the engine can outlive us.
//!
//! It reads none of what it holds. It has the last state that its client saved, the client's notes since, and
//! the engine's outputs since. From those, the next client gets to where the last one was.

#![cfg_attr(not(unix), allow(dead_code))]

#[cfg(unix)]
mod admission;
mod files;
#[cfg(unix)]
mod holding;
mod link;
mod protocol;

pub use self::{
    files::KeeperFiles,
    link::{Backlog, KeeperLink, Output},
    protocol::Line,
};

/// Runs this process as the keeper of one engine, until that has ended. See [`Config::keeper`](crate::Config::keeper).
///
/// Call it from `main` when the only argument is `keeper`, before any runtime is started.
pub fn run_keeper() -> crate::Result<()> {
    #[cfg(unix)]
    let outcome = holding::run();
    #[cfg(not(unix))]
    let outcome = Err::<(), _>(std::io::Error::from(std::io::ErrorKind::Unsupported));
    outcome.map_err(|error| {
        crate::Error::invalid(format!(
            "a keeper is started by `serve --keep`, `host --keep` or `Config::keep`: {error}"
        ))
    })
}
