//! Finding, starting and ending processes.

pub mod locate;
mod spawn;
pub mod sweep;

pub use spawn::{Child, Launch};
