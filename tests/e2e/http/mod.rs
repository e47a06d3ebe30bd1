//! `turnwire serve`: its API, its guards and its page.

pub mod access;
pub mod browser;
pub mod client;
pub mod companion;
pub mod contract;
pub mod description;
pub mod lifetime;
pub mod operating;
pub mod pressure;
pub mod released;
pub mod repairs;
pub mod server;
pub mod sessions;
pub mod streams;
pub mod unattended;
pub mod work;
