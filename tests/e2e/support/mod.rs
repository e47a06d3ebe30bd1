//! What the tests share.

mod audit;
mod cli;
mod lab;
mod nats;
pub mod processes;
pub mod samples;
mod transcript;
mod tty;

use std::time::{Duration, Instant};

pub use audit::schema;
pub use cli::{Finished, Running, TURNWIRE, finish, released};
pub use lab::{Engine, Lab, TESTKIT};
pub use nats::NatsServer;
pub use transcript::{Transcript, next_ask, say, until};
pub use tty::Tty;

/// Only a hang ever takes this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub async fn eventually(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !is_so().await {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

pub async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
