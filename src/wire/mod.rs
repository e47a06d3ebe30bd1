//! The shapes that engines speak. Only this module knows their field names.

pub mod codex;
pub(crate) mod jsonrpc;
pub(crate) mod salvage;
