//! What an app needs from an engine besides turns.

pub mod accounts;
pub mod extensions;
pub mod reviews;
pub mod threads;
