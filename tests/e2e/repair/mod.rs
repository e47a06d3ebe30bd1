//! `turnwire repair` and `undo`, on small broken projects.

pub mod bounds;
pub mod causes;
pub mod consent;
pub mod engines;
pub mod project;
pub mod undoing;
pub mod verdicts;
