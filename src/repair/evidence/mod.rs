//! Turns a failure's output into what the agent is told: cleaned, redacted and cut to size.

pub mod ci;
pub mod excerpt;
pub mod log;
pub mod prompt;
pub mod redact;
