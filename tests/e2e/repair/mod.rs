//! `turnwire repair` and `undo`, on small broken projects.

pub mod bounds;
pub mod causes;
pub mod cheats;
pub mod consent;
pub mod engines;
pub mod experiment;
pub mod project;
pub mod setups;
pub mod undoing;
pub mod verdicts;
