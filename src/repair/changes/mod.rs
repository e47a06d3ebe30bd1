//! Finds what an agent changed in the repository, shows it, and takes it back.

pub mod diff;
pub mod git;
pub mod ignored;
pub mod journal;
pub mod undo;
