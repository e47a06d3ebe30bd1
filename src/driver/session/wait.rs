//! Works out what the session is waiting for.

use std::time::Instant;

use super::{Moment, Record, Scope, SessionMachine, engine_state::EnginePhase};
use crate::{TurnId, WaitingFor};

#[derive(Clone, PartialEq)]
pub struct Wait {
    pub waiting_for: WaitingFor,
    pub turn: Option<TurnId>,
    /// The id of the ask or the tool call.
    pub item: Option<String>,
    pub engine_pid: Option<u32>,
}

impl Wait {
    /// What the store has for a session that has just been claimed.
    pub const FIRST: Self =
        Self { waiting_for: WaitingFor::Engine, turn: None, item: None, engine_pid: None };
}

pub struct CurrentWait {
    wait: Wait,
    since: Moment,
    is_recorded: bool,
}

impl CurrentWait {
    pub fn new(now: Moment) -> Self {
        Self { wait: Wait::FIRST, since: now, is_recorded: true }
    }

    /// The record of the wait, if it has changed since the last one.
    pub fn take_record(&mut self) -> Option<Record> {
        let is_new = !std::mem::replace(&mut self.is_recorded, true);
        is_new.then(|| Record::Wait(self.wait.clone(), self.since.wall))
    }
}

impl SessionMachine {
    /// When the tool call that it is waiting for began.
    pub fn tool_began(&self) -> Option<Instant> {
        (self.current.wait.waiting_for == WaitingFor::Tool).then_some(self.current.since.instant)
    }

    pub(super) fn update_wait(&mut self) {
        let own = self.current_scope();
        let (waiting_for, item) = self.waiting_for(&own);
        let wait = Wait { waiting_for, turn: own.turn, item, engine_pid: self.engine.pid };
        let last = &self.current.wait;
        if wait != *last {
            let goes_on = Wait { engine_pid: last.engine_pid, ..wait.clone() } == *last;
            let since = if goes_on { self.current.since } else { self.now };
            self.current = CurrentWait { wait, since, is_recorded: false };
        }
    }

    fn waiting_for(&self, own: &Scope) -> (WaitingFor, Option<String>) {
        let is_held = self.memory.hold.is_some() && !self.queue.is_empty();
        let is_awaited = |scope: &Scope| match &scope.agent {
            Some(agent) => self.agents.contains_key(agent),
            None => scope == own,
        };
        let waiting_for = match self.engine.phase {
            EnginePhase::Down { .. } if is_held => WaitingFor::Hold,
            EnginePhase::Down { .. } | EnginePhase::Opening => WaitingFor::Engine,
            EnginePhase::Closing { .. } | EnginePhase::Detaching => WaitingFor::Close,
            _ if self.interrupt_deadline.is_some() => WaitingFor::Interrupt,
            _ if let Some(ask) = self.asks.first_blocking() => {
                return (WaitingFor::Answer, Some(ask.to_string()));
            }
            _ if let Some(call) = self.items.newest_tool(is_awaited) => {
                return (WaitingFor::Tool, Some(call.into()));
            }
            _ if self.running.is_some() => WaitingFor::Model,
            _ if self.has_flight() => WaitingFor::Engine,
            _ if is_held => WaitingFor::Hold,
            _ if !self.agents.is_empty() => WaitingFor::Agents,
            _ => WaitingFor::Prompt,
        };
        (waiting_for, None)
    }
}
