//! Whether the session has an engine: opening its conversation there, and losing it.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{
    Delivery, PromptKind, Record, Scope, SessionMachine,
    items::fingerprint,
    leaving::{CloseReason, Departure},
};
use crate::{
    Error, ErrorKind, Family, Payload, TurnId, TurnStatus,
    driver::{
        protocol::{Opened, Opening, Order},
        saving,
    },
    payload::{Lifecycle, Message, ResolvedBy, Started},
};

/// How long a remote engine gets to send a parked request again.
const RESEND_GRACE: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// How long a session that is only tended waits for this process to want its queue, before it lets another have it.
const MAKE_WAY_AFTER: Duration = Duration::from_secs(3);
/// Deaths in a row of a local engine, with no turn getting through, before a prompt fails.
const MAX_RESTARTS: u32 = 5;

#[derive(Serialize, Deserialize)]
pub struct EngineState {
    pub(super) phase: EnginePhase,
    pub(super) pid: Option<u32>,
    /// The next prompt needs another launch.
    #[serde(default)]
    pub(super) is_unfit: bool,
    /// Failures since a connection last caught up, and when the first of them was.
    #[serde(skip)]
    failures: Option<(u32, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum EnginePhase {
    Down {
        #[serde(with = "saving")]
        retry_at: Option<Instant>,
    },
    Opening,
    Open,
    Closing {
        reason: CloseReason,
    },
    /// Leaving a turn running on a remote engine.
    Detaching,
}

/// What becomes of a prompt that was sent, when the engine goes before it says that it has it.
#[derive(Clone, Copy, PartialEq)]
pub enum InDoubt {
    /// The next engine looks it up.
    Keep,
    End,
}

impl EngineState {
    pub fn down() -> Self {
        Self {
            phase: EnginePhase::Down { retry_at: None },
            pid: None,
            is_unfit: false,
            failures: None,
        }
    }
}

impl SessionMachine {
    /// Settles what the previous owner left. `crashed` says that it did not leave in order.
    pub fn recover(&mut self, crashed: bool) {
        if crashed && !self.is_remote() {
            self.out.sweep();
        }
        let cause =
            Message::new("crash", "the process that was running this turn ended before it did");
        self.engine_lost(TurnStatus::Lost, cause, "crash");
    }

    pub fn is_open(&self) -> bool {
        self.engine.phase == EnginePhase::Open
    }

    /// Whether there is no more to do until another input, so the session can be left unowned.
    pub fn is_finished(&self) -> bool {
        // A caller in this process is waiting for a prompt that is held.
        let keeps_hold = self.memory.hold.is_some()
            && self.queue.front().is_some_and(|next| next.position <= self.run_through);
        matches!(self.engine.phase, EnginePhase::Down { .. }) && !self.wants_engine() && !keeps_hold
    }

    pub(super) fn is_remote(&self) -> bool {
        self.setup.spec.connect.is_some()
    }

    fn wants_engine(&self) -> bool {
        let is_interrupted = self.sent.as_ref().is_some_and(|sent| sent.is_interrupted);
        let needs_remote = self.is_remote()
            && (self.stop.is_some() || is_interrupted || self.asks.has_waiting_answer());
        let needs_flight = self.has_flight() && (self.run_through > 0 || needs_remote);
        !self.departure.is_final() && (needs_flight || self.has_next() || self.is_open_wanted)
    }

    pub(super) fn advance(&mut self, now: Instant) {
        let is_overdue = self.stop.as_ref().is_some_and(|stop| stop.deadline <= now);
        match self.engine.phase {
            EnginePhase::Down { retry_at } => {
                let is_unwanted = self.stop.is_some()
                    || self.run_through == 0
                        && self.sent.as_ref().is_some_and(|sent| sent.is_interrupted);
                if is_unwanted && (!self.is_remote() || is_overdue) {
                    let cause = Message::new(
                        "outcome_unknown",
                        "it was stopped before its fate could be looked up",
                    );
                    self.end_everything(
                        TurnStatus::Lost,
                        Some(cause),
                        ResolvedBy::TurnEnd,
                        InDoubt::End,
                    );
                }
                if !self.has_flight()
                    && let Some(stop) = self.stop.take()
                {
                    self.is_open_wanted = false;
                    self.out.sweep();
                    stop.commands
                        .into_iter()
                        .for_each(|command| self.out.record(Record::Handled(command)));
                }
                if self.wants_engine() && retry_at.is_none_or(|at| at <= now) {
                    self.open();
                }
            }
            EnginePhase::Opening if self.departure == Departure::Shutdown => self.leave(),
            EnginePhase::Opening
                if self.stop.is_some()
                    && (is_overdue || !(self.is_remote() && self.has_flight())) =>
            {
                self.close(CloseReason::Stop);
            }
            EnginePhase::Opening => self.end_unwanted_setup(),
            EnginePhase::Open => self.advance_open(now, is_overdue),
            _ => {}
        }
    }

    fn advance_open(&mut self, now: Instant, is_overdue: bool) {
        let is_quiet = self.running.is_none() && !self.has_flight();
        if self.departure == Departure::Shutdown && self.is_remote() && self.stop.is_none() {
            self.leave();
        } else if self.stop.is_some() {
            if is_quiet || is_overdue {
                self.close(if self.departure == Departure::Shutdown {
                    CloseReason::Shutdown
                } else {
                    CloseReason::Stop
                });
            }
        } else if self.is_free_to_leave() || self.must_open_again() {
            self.close(CloseReason::Release);
        } else if self.idle_deadline().is_some_and(|deadline| deadline <= now) {
            if self.departure == Departure::AfterAgents && !self.agents.is_empty() {
                self.give_up_on_agents("it did nothing for as long as the limit `idle` allows");
            }
            self.close(CloseReason::Idle);
        } else if !self.engine.is_unfit {
            self.dispatch(now);
        }
    }

    /// Whether something that comes before an opening is still to be done for the next prompt.
    fn must_open_again(&self) -> bool {
        let can_be_replaced =
            self.engine.is_unfit && self.running.is_none() && self.agents.is_empty();
        self.due_setup().is_some() || (self.memory.has_moved || can_be_replaced) && self.has_next()
    }

    fn is_free_to_leave(&self) -> bool {
        let may_leave = match self.departure {
            Departure::Release => true,
            Departure::AfterAgents => self.agents.is_empty(),
            Departure::Stay | Departure::Tend | Departure::HandOver | Departure::Shutdown => false,
        };
        may_leave && !self.has_flight() && !self.has_next()
    }

    fn idle_deadline(&self) -> Option<Instant> {
        let is_agent_at_work = |scope: &Scope| {
            scope.agent.as_ref().is_some_and(|agent| self.agents.contains_key(agent))
        };
        let is_idle = self.is_open()
            && self.running.is_none()
            && !self.has_flight()
            && !self.has_next()
            && self.asks.is_empty()
            && !self.items.scopes().any(is_agent_at_work);
        let is_in_the_way = self.departure == Departure::Tend
            && !self.queue.is_empty()
            && self.memory.hold.is_none();
        is_idle.then(|| {
            self.last_activity + if is_in_the_way { MAKE_WAY_AFTER } else { self.setup.limits.idle }
        })
    }

    pub(super) fn engine_deadline(&self) -> Option<Instant> {
        let stop = self.stop.as_ref().map(|stop| stop.deadline);
        match self.engine.phase {
            EnginePhase::Down { retry_at } => {
                retry_at.filter(|_| self.wants_engine()).into_iter().chain(stop).min()
            }
            EnginePhase::Opening | EnginePhase::Open => stop.or_else(|| self.idle_deadline()),
            EnginePhase::Closing { .. } | EnginePhase::Detaching => None,
        }
    }

    fn open(&mut self) {
        self.engine.phase = EnginePhase::Opening;
        let scopes = self.items.scopes().chain(self.asks.scopes());
        let agents: BTreeSet<_> = scopes
            .filter_map(|scope| scope.agent.clone())
            .chain(self.agents.keys().cloned())
            .collect();
        self.out.order(Order::Open(Box::new(Opening {
            spec: self.setup.spec.clone(),
            tag: self.setup.tag.clone(),
            memory: self.memory.clone(),
            in_doubt: self
                .sent
                .as_ref()
                .map(|sent| (sent.turn.clone(), sent.delivery == Delivery::Taken)),
            steer_in_doubt: self.steer.as_ref().map(|steer| steer.turn.clone()),
            agents: agents.into_iter().collect(),
            terms: Default::default(),
            fresh_handle: None,
            setup: self.due_setup().map(String::from),
            next_turn: Default::default(),
        })));
    }

    pub(super) fn opened(&mut self, now: Instant, opened: Opened) {
        let Opened {
            version,
            handle,
            resumed,
            sandbox,
            approval_policy,
            posture_note,
            model,
            defaults,
            began_in,
        } = opened;
        let is_adopted = resumed && self.memory.is_newly_adopted() && !self.memory.has_moved;
        self.remember(|memory| {
            if !resumed {
                memory.clear();
            }
            // A fork that has only just been made is still in its parent's folder.
            memory.has_moved &= memory.handle.is_none() && memory.fork_of.is_some();
            (memory.handle, memory.defaults) = (Some(handle.clone()), defaults);
        });
        self.pass_on_new_instructions(resumed);
        let spec = &self.setup.spec;
        let started = Started {
            engine: spec.family.clone(),
            version,
            handle,
            resumed,
            transport: self.setup.transport.into(),
            posture: spec.posture,
            sandbox,
            approval_policy,
            posture_note,
            model,
        };
        self.out.event(Scope::default(), Payload::Lifecycle(Lifecycle::Started(Box::new(started))));
        if is_adopted {
            self.say_where_it_works(began_in);
        }
        self.out.is_urgent |= self.is_open_wanted;
        (self.is_live, self.is_open_wanted) = (true, false);
        if self.engine.phase == EnginePhase::Opening {
            self.engine.phase = EnginePhase::Open;
            if self.sent.as_ref().is_some_and(|sent| sent.is_interrupted) {
                self.order_interrupt(now);
            }
        }
    }

    /// Codex shows its model the instructions that a thread began with, until it compacts the thread.
    fn pass_on_new_instructions(&mut self, resumed: bool) {
        let spec = self.setup.spec.clone();
        let Some(text) = spec.instructions.as_ref().filter(|_| spec.family == Family::CODEX) else {
            return;
        };
        let now = Some(fingerprint(text));
        self.remember(|memory| {
            if std::mem::replace(&mut memory.instructions, now) != now && resumed {
                memory.tell(&format!(
                    "The application's instructions for you are now these, in place of any that it gave before:\n{text}"
                ));
            }
        });
    }

    /// An adopted conversation remembers the files of the folder in which it began.
    fn say_where_it_works(&mut self, began_in: Option<String>) {
        let cwd = self.setup.spec.working_folder().to_string_lossy();
        let message = match began_in {
            Some(folder) if folder == cwd => return,
            Some(folder) => format!(
                "the adopted conversation works in {cwd}, not in {folder}, where it began; --cwd chooses the folder"
            ),
            None => format!(
                "the adopted conversation is told to work in {cwd}; the engine does not say where it began"
            ),
        };
        self.out.notice(Scope::default(), "adopted_elsewhere", message);
    }

    pub(super) fn caught_up(&mut self, now: Instant) {
        self.engine.failures = None;
        self.enforce_budgets();
        self.stale_asks_deadline = self.asks.has_stale().then(|| now + RESEND_GRACE);
    }

    pub(super) fn open_failed(&mut self, now: Instant, error: Error, transient: bool) {
        if self.engine.phase != EnginePhase::Opening {
            return self.closed();
        } else if error.kind() == ErrorKind::ShutDown {
            // The prompt stays for the next process.
            self.engine = EngineState::down();
            return self.shut_down(now);
        }
        let (failures, since) = self.count_failure(now);
        let may_retry = if self.is_remote() {
            self.has_flight() && now < since + self.setup.limits.reconnect
        } else {
            failures < MAX_RESTARTS
        };
        let head = self.queue.front().filter(|_| self.has_next() && !self.has_flight());
        let scope = head.map_or_else(|| self.current_scope(), |head| Scope::from(&head.turn));
        if transient && may_retry {
            if failures.is_power_of_two() {
                self.out.notice(scope, "reconnecting", error.to_string());
            }
            return;
        }
        (self.engine, self.is_open_wanted) = (EngineState::down(), false);
        let cause = Message::from(error);
        self.out.event(scope.clone(), Payload::Error(cause.clone()));
        if self.has_flight() {
            self.end_everything(
                TurnStatus::Lost,
                Some(cause.clone()),
                ResolvedBy::Crash,
                InDoubt::End,
            );
        } else if let Some(head) =
            self.queue.pop_front_if(|head| Some(&head.turn) == scope.turn.as_ref())
        {
            self.end_turn(&head.turn, TurnStatus::Failed, Some(cause.clone()));
        }
        self.hold_after(&cause, None);
    }

    fn count_failure(&mut self, now: Instant) -> (u32, Instant) {
        let (failures, since) = self
            .engine
            .failures
            .map_or((1, now), |(count, since)| (count.saturating_add(1), since));
        let backoff = (FIRST_BACKOFF * (1 << (failures - 1).min(8))).min(LONGEST_BACKOFF);
        self.engine = EngineState {
            phase: EnginePhase::Down { retry_at: Some(now + backoff) },
            pid: None,
            is_unfit: false,
            failures: Some((failures, since)),
        };
        (failures, since)
    }

    pub(super) fn gone(&mut self, now: Instant, error: Error, transient: bool) {
        if !self.is_remote() {
            self.out.sweep();
        }
        if !self.is_open() {
            return self.open_failed(now, error, transient);
        }
        let (failures, since) = self.count_failure(now);
        let cause = Message::from(error);
        self.out.event(self.current_scope(), Payload::Error(cause.clone()));
        self.engine_lost(TurnStatus::Failed, cause.clone(), "engine_lost");
        // A connection that fails each time that history is read would be tried for ever.
        let is_hopeless = if self.is_remote() {
            failures > 1 && now >= since + self.setup.limits.reconnect
        } else {
            failures > MAX_RESTARTS
        };
        if is_hopeless {
            self.end_everything(TurnStatus::Lost, Some(cause), ResolvedBy::Crash, InDoubt::End);
        }
    }

    /// A prompt's turn on a remote engine goes on without us, and is kept to be picked up.
    fn engine_lost(&mut self, status: TurnStatus, cause: Message, reason: &str) {
        let is_running =
            |turn: &TurnId| self.running.as_ref().is_none_or(|running| running.turn == *turn);
        if self.is_remote()
            && self
                .sent
                .as_ref()
                .is_some_and(|sent| sent.kind != PromptKind::Compact && is_running(&sent.turn))
        {
            self.keep_remote_turn();
        } else {
            let status = if self.is_remote() { TurnStatus::Lost } else { status };
            self.end_everything(status, Some(cause), ResolvedBy::Crash, InDoubt::Keep);
        }
        self.record_stopped(Lifecycle::Stopped { expected: false, reason: reason.into() });
    }

    pub(super) fn keep_remote_turn(&mut self) {
        self.items.connection_lost(&mut self.out);
        self.asks.connection_lost();
        (self.interrupt_deadline, self.stale_asks_deadline) = (None, None);
        if let Some(running) = &mut self.running {
            running.is_heard = false;
        }
    }

    /// Ends every turn, item and ask that needs an engine.
    pub(super) fn end_everything(
        &mut self,
        status: TurnStatus,
        cause: Option<Message>,
        by: ResolvedBy,
        in_doubt: InDoubt,
    ) {
        let even_in_doubt = in_doubt == InDoubt::End;
        let (status, cause) = self
            .interrupt_cause
            .take()
            .map_or((status, cause), |ours| (TurnStatus::Failed, Some(ours)));
        let had_items = !self.items.is_empty();
        self.items.cut(|_, _| true, &mut self.out);
        self.asks.close(|_| true, by, &mut self.out);
        self.agents.clear();
        self.settle_usage(|scope| scope.agent.is_some());
        let sent = self.sent.as_ref().map(|sent| sent.turn.clone());
        if let Some(own) = self
            .running
            .as_ref()
            .map(|running| running.turn.clone())
            .filter(|turn| Some(turn) != sent.as_ref())
        {
            self.end_turn(&own, status, cause.clone());
        }
        let sent = self.sent.take_if(|sent| {
            even_in_doubt || sent.delivery == Delivery::Taken || sent.kind == PromptKind::Compact
        });
        for prompt in sent.into_iter().chain(self.steer.take_if(|_| even_in_doubt)) {
            self.end_turn(&prompt.turn, status, cause.clone());
        }
        (self.running, self.interrupt_deadline, self.stale_asks_deadline) = (None, None, None);
        if had_items {
            self.out.record(Record::NothingOpen);
        }
    }

    pub(super) fn record_stopped(&mut self, stopped: Lifecycle) {
        if std::mem::take(&mut self.is_live) {
            self.out.event(Scope::default(), Payload::Lifecycle(stopped));
        }
    }
}
