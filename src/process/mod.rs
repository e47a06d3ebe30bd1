//! Finding, starting and ending processes.

pub mod command;
pub mod locate;
mod probes;
mod process_table;
mod spawn;
mod stderr;
pub mod sweep;

pub use process_table::ProcessTable;
pub use spawn::{Child, Launch};
pub use stderr::StderrLines;
