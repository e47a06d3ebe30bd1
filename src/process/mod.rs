//! Finding, starting and ending processes.

pub mod locate;
mod process_table;
mod spawn;
pub mod sweep;

pub use spawn::{Child, Launch};
