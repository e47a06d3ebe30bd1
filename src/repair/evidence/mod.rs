//! Turns a failure's output into what the agent is told: cleaned, redacted and cut to size.

pub mod ci;
mod clues;
pub mod excerpt;
pub mod log;
pub mod log_files;
pub mod prompt;
pub mod redact;
mod steps;
#[cfg(test)]
mod tests;
mod weights;
