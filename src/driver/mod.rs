//! Pure state machines. They are told the time and say what should happen; `service` does it.
//!
//! A [`session::SessionMachine`] is the same for every engine. It gives [`protocol::Order`]s to a
//! [`protocol::Dialect`], which owns one connection that many sessions may share, and hears
//! [`protocol::Report`]s back.

pub mod acp;
pub mod boundary;
mod calls;
pub mod claude;
pub mod codex;
pub mod dialects;
pub mod memory;
pub mod protocol;
pub mod saving;
pub mod session;
mod single_session;
pub mod terms;
#[cfg(test)]
mod tests;
