//! Finding, starting and ending processes.

mod census;
pub mod locate;
mod spawn;
pub mod sweep;

pub use spawn::{Child, Launch};
