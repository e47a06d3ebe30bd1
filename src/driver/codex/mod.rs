//! The dialect of `codex app-server`.

mod connection;
mod edits;
mod history;
mod link;
mod opening;
mod releasing;
mod thread;
mod turn;
mod unreported;
mod unrouted_frames;

pub use connection::Connection;
