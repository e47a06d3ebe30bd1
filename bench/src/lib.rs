//! What the benchmark shares with the clients that it measures.

pub mod raw;

use serde::{Deserialize, Serialize};

/// What a client was given in one turn. All clients must agree on it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub text_delta_bytes: u64,
    pub output_delta_bytes: u64,
    pub message_bytes: u64,
    pub commands: u64,
    pub approvals: u64,
}
