//! Giving an engine up: on a stop, a release or a shutdown, or when it ignores an interrupt.

use std::time::{Duration, Instant};

use super::{
    SessionMachine,
    engine_state::{EnginePhase, EngineState, InDoubt},
};
use crate::{
    Error, ErrorKind, Payload, TurnStatus,
    driver::protocol::Order,
    payload::{Lifecycle, ResolvedBy},
};

/// How long a stop waits for the engine to end the turn, before it closes the conversation anyway.
pub const STOP_GRACE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq)]
pub enum Departure {
    Stay,
    /// Once the queue has run as far as `run_through`.
    Release,
    /// The same, once no sub-agent is at work.
    AfterAgents,
    /// The session came with an engine that was taken over, and this process has not asked for its queue.
    Tend,
    /// The engine is about to be left to its keeper.
    HandOver,
    Shutdown,
}

impl Departure {
    pub fn is_final(self) -> bool {
        matches!(self, Self::HandOver | Self::Shutdown)
    }
}

words! {
    CloseReason, "a reason to close" {
        Stop = "stop",
        Shutdown = "shutdown",
        Release = "release",
        Idle = "idle",
        Unresponsive = "unresponsive",
    }
}

pub struct Stop {
    /// The inbox commands that it answers.
    pub commands: Vec<i64>,
    pub through: i64,
    pub deadline: Instant,
}

impl SessionMachine {
    pub(super) fn close(&mut self, reason: CloseReason) {
        // A turn of the engine's own, or a sub-agent, may still be at work.
        if self.is_open() && (self.running.is_some() || !self.agents.is_empty()) {
            self.out.order(Order::Interrupt);
        }
        (self.engine.phase, self.interrupt_deadline) = (EnginePhase::Closing { reason }, None);
        self.out.order(Order::Close);
    }

    pub(super) fn leave(&mut self) {
        if self.is_remote() && self.sent.is_some() {
            self.engine.phase = EnginePhase::Detaching;
            self.out.order(Order::Detach);
        } else {
            self.close(CloseReason::Shutdown);
        }
    }

    pub(super) fn closed(&mut self) {
        let reason = match std::mem::replace(&mut self.engine, EngineState::down()).phase {
            EnginePhase::Closing { reason } => reason,
            _ => {
                self.keep_remote_turn();
                return self.record_stopped(Lifecycle::Stopped {
                    expected: true,
                    reason: "shutdown".into(),
                });
            }
        };
        self.out.sweep();
        if self.is_live {
            self.end_everything(
                TurnStatus::Interrupted,
                None,
                ResolvedBy::TurnEnd,
                if reason == CloseReason::Shutdown { InDoubt::Keep } else { InDoubt::End },
            );
        }
        let expected = reason != CloseReason::Unresponsive;
        self.record_stopped(Lifecycle::Stopped { expected, reason: reason.to_string() });
    }

    pub(super) fn interrupt_ignored(&mut self) {
        let limit = humantime::format_duration(self.setup.limits.interrupt);
        let message = format!(
            "the engine did not end the turn within {limit} of the interrupt (the limit `interrupt`)"
        );
        self.out.event(
            self.current_scope(),
            Payload::Error(Error::new(ErrorKind::Timeout, message).into()),
        );
        self.close(CloseReason::Unresponsive);
    }

    pub(super) fn begin_stop(&mut self, now: Instant, command: i64, through: i64) {
        self.cancel(|prompt| prompt.position <= through);
        self.wind_down(now).commands.push(command);
        if let Some(stop) = &mut self.stop {
            stop.through = stop.through.max(through);
        }
    }

    fn wind_down(&mut self, now: Instant) -> &mut Stop {
        self.interrupt_flight(now);
        self.stop.get_or_insert(Stop {
            commands: Vec::new(),
            through: 0,
            deadline: now + STOP_GRACE,
        })
    }

    pub(super) fn run_until(&mut self, through: i64, departure: Departure) {
        if !self.departure.is_final() {
            (self.run_through, self.departure) = (through, departure);
        }
    }

    pub(super) fn shut_down(&mut self, now: Instant) {
        (self.run_through, self.departure) = (0, Departure::Shutdown);
        if self.is_open() && !self.is_remote() {
            if self.interrupt_deadline.is_none() && self.current_scope().turn.is_some() {
                self.interrupt_reason = Some(
                    Error::new(ErrorKind::ShutDown, "the process that ran it was shut down").into(),
                );
            }
            self.wind_down(now);
        }
    }
}
