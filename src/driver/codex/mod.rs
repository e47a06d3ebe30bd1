//! The dialect of `codex app-server`.

mod connection;
mod edits;
mod history;
mod link;
mod opening;
mod strays;
mod thread;
mod turn;
mod unreported;

pub use connection::Connection;
