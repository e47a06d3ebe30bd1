//! Turns a flood into batches, and delays nothing else.

use std::time::{Duration, Instant, SystemTime};

const INTERVAL: Duration = Duration::from_millis(10);
/// More than the start or the end of a turn takes.
const BURST: u32 = 16;

/// Allows a burst of steps at once, and after that one every [`INTERVAL`].
pub struct Pace {
    /// When a whole burst will be allowed again.
    rested_at: Instant,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { rested_at: now }
    }

    /// When the next step is due, if it should not be taken now.
    pub fn wait_until(&self, now: Instant) -> Option<Instant> {
        let owed = self.rested_at.saturating_duration_since(now);
        owed.checked_sub(BURST * INTERVAL).filter(|wait| !wait.is_zero()).map(|wait| now + wait)
    }

    /// Counts a step. One that could not wait delays the next by no more than the interval.
    pub fn step(&mut self, now: Instant) {
        self.rested_at = self.rested_at.clamp(now, now + BURST * INTERVAL) + INTERVAL;
    }
}

/// The next multiple of `interval` on the wall clock. All sessions then publish together, and share a commit.
pub fn next_beat(now: Instant, wall: SystemTime, interval: Duration) -> Instant {
    let time = wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    now + interval - Duration::from_nanos((time.as_nanos() % interval.as_nanos()) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_flood_waits_and_never_longer_than_the_interval() {
        let now = Instant::now();
        let mut pace = Pace::new(now);
        for _ in 0..=BURST {
            assert_eq!(pace.wait_until(now), None);
            pace.step(now);
        }
        (0..1000).for_each(|_| pace.step(now));
        assert_eq!(pace.wait_until(now), Some(now + INTERVAL));
        assert_eq!(pace.wait_until(now + INTERVAL), None);
    }
}
