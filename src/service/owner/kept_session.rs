//! A session's side of an engine that a keeper holds: what it stores, so that another process can go on.
//!
//! Its state is stored with each commit that has more than deltas, and before each order. It says how far the
//! engine's reports have been heard, and which orders may not have arrived.

use std::{collections::VecDeque, time::SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    Error, Payload, Result,
    driver::{
        protocol::{LeaseId, Mark, Order},
        saving::Context,
        session::{KeptLease, Moment, Record, SavedSession, Step},
    },
    service::work::TurnsInProgress,
};

pub struct KeptSession {
    engine: String,
    lease_id: LeaseId,
    pub progress: Progress,
    /// The step that the engine's actor waits to hear that we have stored.
    pub owed: Option<u64>,
    /// Whether its lease came from another process.
    pub was_taken_over: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    /// The last step of the engine's journal whose reports the machine has had.
    pub heard: u64,
    orders: u64,
    /// The [`Step`]s of orders that are not known to be in the journal, each with its number.
    unconfirmed: VecDeque<(u64, Box<RawValue>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Saved<P = Progress, M = SavedSession> {
    pub progress: P,
    pub machine: M,
    pub turns: TurnsInProgress,
}

impl KeptSession {
    /// The number of the order that opens the conversation. It is never sent again: the session opens anew.
    pub const OPEN: u64 = 1;

    pub fn opening(engine: String, lease_id: LeaseId) -> Self {
        let progress = Progress { orders: Self::OPEN, ..Progress::default() };
        Self { engine, lease_id, progress, owed: None, was_taken_over: false }
    }

    pub fn taken_over(lease: KeptLease, progress: Progress) -> Self {
        Self { progress, was_taken_over: true, ..Self::opening(lease.engine, lease.lease_id) }
    }

    /// The number of the step's order, if it has one.
    pub fn number(&mut self, step: &Step) -> Result<Option<u64>> {
        if matches!(step, Step::Sweep | Step::Commit(..) | Step::Order(Order::Open(_))) {
            return Ok(None);
        }
        let progress = &mut self.progress;
        progress.orders += 1;
        progress.unconfirmed.push_back((progress.orders, to_raw_value(step).map_err(unusable)?));
        Ok(Some(progress.orders))
    }

    pub fn marked(&mut self, Mark { step, orders, must_save }: Mark) {
        self.progress.heard = step;
        self.progress.unconfirmed.retain(|(number, _)| *number > orders);
        self.owed = must_save.then_some(step).or(self.owed);
    }

    /// The orders after the number `arrived`, to be sent again.
    pub fn lost_orders(&self, arrived: u64) -> Result<Vec<(Step, Option<u64>)>> {
        let lost = self.progress.unconfirmed.iter().filter(|(number, _)| *number > arrived);
        lost.map(|(number, step)| {
            Ok((serde_json::from_str(step.get()).map_err(unusable)?, Some(*number)))
        })
        .collect()
    }

    pub fn to_store(
        &self,
        context: &Context,
        machine: impl Serialize,
        turns: TurnsInProgress,
    ) -> Result<Box<KeptLease>> {
        let state =
            context.save(&Saved { progress: &self.progress, machine, turns }).map_err(unusable)?;
        Ok(Box::new(KeptLease { engine: self.engine.clone(), lease_id: self.lease_id, state }))
    }
}

/// Whether the state must be stored with this step or before it. Deltas have offsets, so they can be heard twice.
pub fn needs_state(step: &Step) -> bool {
    let can_recur = |record: &Record| {
        matches!(
            record,
            Record::Event(_, Payload::TextDelta(_) | Payload::ToolDelta(_))
                | Record::Wait(..)
                | Record::Spending(_)
        )
    };
    match step {
        Step::Sweep => false,
        Step::Commit(records, _) => !records.iter().all(can_recur),
        Step::SendPrompt(..) | Step::Order(_) => true,
    }
}

/// The moment at which the wall clock showed `wall`, which is not later than `now`.
pub fn moment_of(wall: SystemTime, now: Moment) -> Moment {
    let ago = now.wall.duration_since(wall).unwrap_or_default();
    Moment { instant: now.instant.checked_sub(ago).unwrap_or(now.instant), wall }
}

fn unusable(error: serde_json::Error) -> Error {
    Error::engine(format!("the state of a kept session is unusable at column {}", error.column()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service::outside::OUTSIDE;

    #[test]
    fn a_state_that_a_release_stored_can_be_read() {
        let stored =
            std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/kept/session.json"))
                .unwrap();
        let context = Context {
            origin: std::time::Instant::now(),
            limits: Default::default(),
            outside: OUTSIDE,
        };
        assert_eq!(context.restore::<Saved>(&stored).unwrap().progress.heard, 623);
    }

    #[test]
    fn only_the_orders_that_did_not_arrive_are_sent_again() {
        let mut kept = KeptSession::opening("engine".into(), 1);
        let answer = Order::Answer { key: "7".into(), answer: crate::Answer::accept() };
        let numbers = [Order::WatchCost, answer, Order::Interrupt]
            .map(|order| kept.number(&Step::Order(order)).unwrap());
        assert_eq!(numbers, [2, 3, 4].map(Some));
        kept.marked(Mark { step: 5, orders: 2, must_save: false });
        assert!(
            matches!(&kept.lost_orders(2).unwrap()[..], [(Step::Order(Order::Answer { key, .. }), Some(3)), _] if key == "7")
        );
        assert!(matches!(
            kept.lost_orders(3).unwrap()[..],
            [(Step::Order(Order::Interrupt), Some(4))]
        ));
    }
}
