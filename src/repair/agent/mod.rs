//! Chooses, checks and runs the agent of a repair.

pub mod failure;
pub mod interactive;
pub mod one_shot;
pub mod provider;
pub mod readiness;
