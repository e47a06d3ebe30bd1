//! The dialect of `codex app-server`.

mod connection;
mod history;
mod link;
mod opening;
mod strays;
mod thread;
mod turn;

pub use connection::Connection;
