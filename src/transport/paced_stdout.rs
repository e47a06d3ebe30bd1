//! Reads an engine's stdout in batches while it only trickles.
//!
//! Many sessions that stream at a model's pace send thousands of small frames a second, and waking for each
//! costs more than handling it.

use std::{
    io,
    time::{Duration, Instant},
};

use tokio::process::ChildStdout;

use super::lines::Lines;
use crate::pace::Pace;

/// Half of what a pipe holds. A read of this size shows a flood, in which a pause would hold the engine up.
const FLOOD_BYTES: usize = if cfg!(target_os = "linux") { 32 << 10 } else { 8 << 10 };
/// For this long after a flood or a frame of ours, nothing waits.
const ALERT: Duration = Duration::from_millis(250);

pub struct PacedStdout {
    /// `None` during a pause, when the pipe is `unwatched`.
    watched: Option<ChildStdout>,
    unwatched: Option<std::process::ChildStdout>,
    pace: Pace,
    alert_until: Instant,
}

impl PacedStdout {
    pub fn new(pipe: ChildStdout) -> Self {
        let now = Instant::now();
        Self { watched: Some(pipe), unwatched: None, pace: Pace::new(now), alert_until: now }
    }

    /// More is about to come, and the engine or a caller waits for us to read it.
    pub fn expect_more(&mut self) {
        let now = Instant::now();
        (self.pace, self.alert_until) = (Pace::new(now), now + ALERT);
    }

    /// Reads once, and gives the number of bytes. Safe to cancel.
    pub async fn read_into(&mut self, lines: &mut Lines) -> io::Result<usize> {
        if let Some(time) = self.pace.wait_until(Instant::now()) {
            // As long as the runtime watches the pipe, each frame wakes it.
            #[cfg(unix)]
            if let Some(pipe) = self.watched.take() {
                self.unwatched = Some(pipe.into_owned_fd()?.into());
            }
            tokio::time::sleep_until(time.into()).await;
        }
        let bytes = lines.fill(self.pipe()?).await?;
        let now = Instant::now();
        if bytes >= FLOOD_BYTES {
            self.expect_more();
        } else if now >= self.alert_until {
            self.pace.step(now);
        }
        Ok(bytes)
    }

    /// Reads to the end, and keeps nothing.
    pub async fn discard(&mut self) -> io::Result<u64> {
        tokio::io::copy(self.pipe()?, &mut tokio::io::sink()).await
    }

    fn pipe(&mut self) -> io::Result<&mut ChildStdout> {
        if let Some(pipe) = self.unwatched.take() {
            self.watched = Some(ChildStdout::from_std(pipe)?);
        }
        self.watched.as_mut().ok_or(io::ErrorKind::BrokenPipe.into())
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::{io::Write, os::fd::OwnedFd};

    use futures::FutureExt;

    use super::*;
    use crate::transport::Incoming;

    #[tokio::test]
    async fn a_pause_that_is_cancelled_loses_nothing_and_a_flood_or_a_request_ends_pausing() {
        let (reader, mut writer) = io::pipe().unwrap();
        let pipe = ChildStdout::from_std(OwnedFd::from(reader).into()).unwrap();
        let (mut stdout, mut lines) = (PacedStdout::new(pipe), Lines::new(1 << 20));
        for frame in ["small".into(), "x".repeat(FLOOD_BYTES)] {
            stdout.pace = Pace::new(Instant::now() + Duration::from_millis(500));
            assert!(stdout.read_into(&mut lines).now_or_never().is_none());
            assert!(stdout.watched.is_none());
            writer.write_all(format!("{frame}\n").as_bytes()).unwrap();
            stdout.read_into(&mut lines).await.unwrap();
            assert_eq!(lines.next(), Some(Incoming::Frame(frame.as_bytes())));
        }
        assert_eq!(stdout.pace.wait_until(Instant::now()), None);

        stdout.pace = Pace::new(Instant::now() + Duration::from_secs(3600));
        assert!(stdout.read_into(&mut lines).now_or_never().is_none());
        stdout.expect_more();
        drop(writer);
        assert_eq!(stdout.read_into(&mut lines).await.unwrap(), 0);
    }
}
