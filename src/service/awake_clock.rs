//! A clock for one actor, which does not count the time in which that actor could not listen.
//!
//! That is when the machine sleeps, the process is suspended, or the actor waits for a locked store. An
//! engine may have answered meanwhile, so its deadlines must not have run out afterwards.

use std::{
    pin::Pin,
    time::{Duration, Instant},
};

use tokio::time::Sleep;

/// Being later than this is taken for not having run.
const STALL: Duration = Duration::from_secs(1);
const SHORTEST_NAP: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct AwakeClock {
    /// How far it is behind the system's clock.
    lost: Duration,
    /// By when it expects to be read again, on the system's clock.
    due: Option<Instant>,
    /// Kept between sleeps, because setting a timer wakes the runtime.
    timer: Option<Pin<Box<Sleep>>>,
}

impl AwakeClock {
    pub fn now(&mut self) -> Instant {
        self.read(Instant::now())
    }

    /// May return early, so read the clock and check the deadline afterwards.
    pub fn sleep_until(&mut self, deadline: Option<Instant>) -> impl Future<Output = ()> {
        let wake = self.plan_wake(Instant::now(), deadline).map(tokio::time::Instant::from);
        async move {
            let Some(wake) = wake else { return std::future::pending().await };
            self.timer.take_if(|timer| timer.is_elapsed() || timer.deadline() > wake);
            self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(wake))).await;
        }
    }

    fn read(&mut self, system: Instant) -> Instant {
        let late = self.due.replace(system).map(|due| system.saturating_duration_since(due));
        self.lost += late.filter(|late| *late > STALL).unwrap_or_default();
        system - self.lost
    }

    /// A stall shows only as waking late, so one that ends within a nap goes unnoticed. With naps of a
    /// quarter of the time that is left, it cannot use that time up.
    fn plan_wake(&mut self, system: Instant, deadline: Option<Instant>) -> Option<Instant> {
        let now = self.read(system);
        let left = deadline.map(|deadline| deadline.saturating_duration_since(now));
        self.due = left.map(|left| system + (left / 4).max(SHORTEST_NAP).min(left));
        self.due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn with_no_stall_a_deadline_comes_on_time_after_few_wakes() {
        let (mut clock, start) = (AwakeClock::default(), Instant::now());
        let (mut system, mut wakes) = (start, 0);
        while clock.read(system) < start + 10 * MINUTE {
            (system, wakes) =
                (clock.plan_wake(system, Some(start + 10 * MINUTE)).unwrap(), wakes + 1);
        }
        assert!(system == start + 10 * MINUTE && wakes < 32, "{wakes}");
    }

    #[test]
    fn no_stall_of_any_length_uses_up_a_deadline() {
        for minutes in [1, 9, 10, 11, 600] {
            let (mut clock, start) = (AwakeClock::default(), Instant::now());
            let deadline = start + 10 * MINUTE;
            clock.plan_wake(start, Some(deadline));
            assert!(
                deadline - clock.read(start + minutes * MINUTE) > 7 * MINUTE,
                "asleep for {minutes}"
            );

            let (mut clock, start) = (AwakeClock::default(), Instant::now());
            assert_eq!(
                clock.read(start),
                clock.read(start + minutes * MINUTE),
                "blocked for {minutes}"
            );
        }
    }
}
