//! Turns the dialect's reports into the events of a turn, up to its one result.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{
    Delivery, PromptKind, Record, Scope, SessionMachine, items::fingerprint, leaving::Departure,
};
use crate::{
    Payload, TurnId, TurnResult, TurnStatus,
    driver::{
        memory::Memory,
        protocol::{Activity, Ending, Report, Speech, Use},
    },
    payload::{Message, Origin, ResolvedBy, Review, TurnStart, Usage},
};

#[derive(Serialize, Deserialize)]
pub struct RunningTurn {
    pub turn: TurnId,
    /// Whether this connection has confirmed it. One restored from the store has not been.
    pub is_heard: bool,
    /// The fingerprint of its newest diff.
    last_diff: Option<u64>,
    #[serde(default)]
    pub is_review: bool,
    /// The newest review that the model has given.
    #[serde(default)]
    pub review: Option<Review>,
}

impl RunningTurn {
    pub fn new(turn: TurnId) -> Self {
        Self { turn, is_heard: false, last_diff: None, is_review: false, review: None }
    }
}

impl SessionMachine {
    pub(super) fn report(&mut self, now: Instant, report: Report) {
        // Retries that never get through are silence too.
        if !matches!(report, Report::Activity(_, Activity::Retrying(_))) {
            self.last_activity = now;
        }
        match report {
            Report::EnginePid(pid) => self.engine.pid = pid,
            Report::Opened(opened) => self.opened(now, *opened),
            Report::CaughtUp => self.caught_up(now),
            Report::OpenFailed(error) => self.open_failed(now, error, false),
            Report::Forgotten => self.remember(Memory::clear),
            Report::SetUp(activity) => self.setup_activity(activity),
            Report::SetUpDone => self.setup_done(),
            Report::EngineTurn(id) => {
                if let Some(turn) = self.current_scope().turn {
                    self.out.record(Record::EngineTurn(turn, id));
                }
            }
            Report::Closed => self.closed(),
            Report::Gone { error, transient } => self.gone(now, error, transient),
            Report::TurnStarted(prompt) => self.turn_started(prompt),
            Report::Taken(turn) => self.taken(turn),
            Report::Receipt(receipt) => self.remember(|memory| memory.receipts.add(receipt)),
            Report::TurnEnded(ending) => self.turn_ended(ending),
            Report::Merged(steer) => self.merged(&steer),
            Report::Returned(turn) => self.requeue(&turn),
            Report::NeedsAnotherLaunch(turn) => {
                self.engine.is_unfit = true;
                self.requeue(&turn);
            }
            Report::Planning(is_planning) => {
                self.remember(|memory| memory.is_planning = is_planning)
            }
            Report::OtherModel => self.remember(|memory| memory.had_other_model = true),
            Report::Dropped(turn, status, cause) => {
                if self.take_in_flight(&turn).is_some() {
                    self.end_turn(&turn, status, Some(cause));
                }
            }
            Report::Activity(agent, activity) => self.activity(agent, activity),
            Report::AskWithdrawn(key) => self.asks.withdraw(&key, &mut self.out),
            Report::AgentStarted(agent) => {
                self.agents.entry(agent).or_insert(self.latest.clone());
            }
            Report::AgentEnded(agent) => self.agent_ended(&agent),
            Report::Usage { total, latest } => self.used(total, latest),
            Report::Reply(..) | Report::Mark(_) | Report::HandedOver => {}
        }
    }

    fn turn_started(&mut self, prompt: Option<TurnId>) {
        let (turn, origin) = match self
            .sent
            .as_mut()
            .filter(|sent| Some(&sent.turn) == prompt.as_ref())
        {
            Some(sent) => {
                self.latest.1 = sent.approve;
                let origin =
                    if sent.kind == PromptKind::Compact { Origin::Engine } else { Origin::Prompt };
                (
                    sent.turn.clone(),
                    (!std::mem::replace(&mut sent.has_started, true)).then_some(origin),
                )
            }
            None => (TurnId::trusted(self.mint("t")), Some(Origin::Engine)),
        };
        if let Some(origin) = origin {
            let prompt = self.sent.as_ref().filter(|sent| sent.turn == turn);
            self.meter.turn_began(prompt.map(|sent| sent.budget));
            self.out.event(&turn, Payload::TurnStart(TurnStart { origin }));
        }
        self.latest.0 = Some(turn.clone());
        let running = self.running.take().filter(|running| running.turn == turn);
        self.running = Some(RunningTurn {
            is_heard: true,
            ..running.unwrap_or_else(|| RunningTurn::new(turn))
        });
    }

    fn taken(&mut self, turn: TurnId) {
        let Some(sent) = self.sent.as_mut().filter(|sent| sent.turn == turn) else { return };
        sent.delivery = Delivery::Taken;
        self.out.record(Record::Delivery(turn.clone(), Delivery::Taken));
        if sent.kind != PromptKind::Compact {
            self.remember(|memory| (memory.last_taken, memory.note) = (Some(turn), None));
        }
    }

    fn merged(&mut self, steer: &TurnId) {
        if self.take_in_flight(steer).is_none() {
            return;
        }
        // Codex 0.177 abandons the message that it was in the middle of.
        self.items.cut(|scope, tool| scope.agent.is_none() && tool.is_none(), &mut self.out);
        self.items.answer.steered();
        let result =
            TurnResult { into: self.latest.0.clone(), ..TurnResult::new(TurnStatus::Merged, None) };
        self.out.event(steer, Payload::TurnResult(result));
    }

    fn activity(&mut self, agent: Option<String>, activity: Activity) {
        let (turn, policy) =
            agent.as_ref().and_then(|agent| self.agents.get(agent)).unwrap_or(&self.latest).clone();
        let mut scope = Scope { turn, agent };
        if !self.memory.used
            && matches!(
                activity,
                Activity::Began(..) | Activity::ToolBegan(_) | Activity::Recalled { .. }
            )
        {
            self.remember(|memory| memory.used = true);
        }
        let activity = if scope.agent.is_none() { self.as_reviewed(activity) } else { activity };
        let is_between_turns = scope.agent.is_none() && self.running.is_none();
        let (out, tools_before) = (&mut self.out, self.items.tools_begun);
        match activity {
            // Only background commands and sub-agents may follow a turn's result.
            Activity::Began(..) | Activity::Said(..) | Activity::Recalled { .. }
                if is_between_turns => {}
            Activity::Used(_) | Activity::UsedInAll(_) if is_between_turns => {}
            Activity::Used(call) => self.count(scope, *call, false),
            Activity::UsedInAll(calls) => self.count(scope, *calls, true),
            Activity::Began(kind, id) => {
                self.items.begin_speech(scope, kind, id, out);
                self.speech_began(kind != Speech::Thought);
            }
            Activity::Delta { id, text } => self.items.delta(self.now, &scope, &id, &text, out),
            Activity::Said(kind, id, text) => self.items.said(scope, kind, id, text, out),
            Activity::Recalled { id, text, phase } => {
                self.items.recalled(scope, id, text, phase, out)
            }
            Activity::ToolBegan(call) => self.items.begin_tool(scope, *call, out),
            Activity::ToolEnded(tool) => self.items.tool_ended(scope, tool.0, tool.1, out),
            Activity::Asked { key, mut ask } => {
                self.items.explain(&scope, &mut ask);
                scope.turn = scope.turn.filter(|_| !is_between_turns);
                self.asked(scope, key, ask, policy);
            }
            Activity::Retrying(cause) => {
                self.items.retrying(&scope, out);
                self.plain_event(scope, Payload::Notice(cause));
            }
            Activity::Event(payload) => self.plain_event(scope, payload),
            Activity::Progress => {}
        }
        if self.items.tools_begun != tools_before {
            self.count_tool_call();
        }
    }

    fn plain_event(&mut self, mut scope: Scope, payload: Payload) {
        match (&mut self.running, &payload) {
            _ if scope.agent.is_some() => {}
            // Codex sends the same diff again after every response.
            (Some(running), Payload::Diff(diff)) => {
                let new = fingerprint(&diff.diff);
                if running.last_diff.replace(new) == Some(new) {
                    return;
                }
            }
            (Some(_), _) => {}
            (None, _) => scope.turn = self.sent.as_ref().map(|sent| sent.turn.clone()),
        }
        self.out.event(scope, payload);
    }

    fn used(&mut self, total: Usage, latest: Option<Box<Use>>) {
        let (before, was_urgent) = (self.memory.usage, self.out.is_urgent);
        self.remember(|memory| memory.usage = Some(total));
        // It is committed with the update that follows, whenever that is.
        self.out.is_urgent = was_urgent;
        let Some(running) = &self.running else { return };
        let scope = Scope::from(&running.turn);
        // Codex repeats its last count when a stream breaks. Some providers count nothing at all.
        let is_repeat = before == Some(total) && total != Usage::default();
        if latest.is_some() && !is_repeat {
            self.items.response_ended(&scope);
        }
        // With no latest call, the total has what the turn used while we were away.
        let model = self.memory.defaults.as_ref().map(|defaults| defaults.model.clone());
        let call = latest.map_or(Use { model, ..Use::default() }, |latest| *latest);
        if let Some(call) = call.risen(before, total) {
            self.count(scope, call, false);
        }
    }

    fn agent_ended(&mut self, agent: &str) {
        let is_its = |scope: &Scope| scope.agent.as_deref() == Some(agent);
        self.items.cut(|scope, tool| is_its(scope) && tool != Some("command"), &mut self.out);
        self.asks.close(is_its, ResolvedBy::TurnEnd, &mut self.out);
        self.settle_usage(is_its);
        if let Some((turn, _)) = self.agents.remove(agent) {
            self.items.response_ended(&Scope { turn, agent: Some(agent.into()) });
        }
    }

    fn turn_ended(&mut self, Ending { mut status, mut cause, resets_at }: Ending) {
        let Some(turn) = self.running.as_ref().map(|running| running.turn.clone()) else { return };
        if self.take_in_flight(&turn).is_some_and(|prompt| prompt.delivery == Delivery::Taken)
            && status != TurnStatus::Lost
        {
            self.remember(|memory| memory.used = true);
        }
        if let Some(interrupt_cause) =
            self.interrupt_cause.take().filter(|_| status == TurnStatus::Interrupted)
        {
            (status, cause) = (TurnStatus::Failed, Some(interrupt_cause));
        }
        let is_limit =
            |cause: &Message| [Message::QUOTA_SPENT, Message::RATE_LIMITED].contains(&&*cause.code);
        let reset = resets_at.filter(|_| cause.as_ref().is_some_and(is_limit));
        let result = TurnResult::new(status, cause.clone());
        self.give_result(
            &turn,
            TurnResult { resets_at: reset.and_then(|at| self.date_of(at)), ..result },
        );
        if let Some(cause) = cause {
            // An engine that is running does not see a new login.
            self.engine.is_unfit |= cause.code == Message::UNAUTHORIZED && !self.is_remote();
            self.hold_after(&cause, resets_at);
        }
    }

    pub(super) fn end_turn(&mut self, turn: &TurnId, status: TurnStatus, cause: Option<Message>) {
        self.give_result(turn, TurnResult::new(status, cause));
    }

    /// The one place where a turn that was sent, or could not be, gets its result.
    fn give_result(&mut self, turn: &TurnId, mut result: TurnResult) {
        let (own, status) = (Scope::from(turn), result.status);
        if status == TurnStatus::Interrupted && result.code.is_none() {
            result = TurnResult::new(status, self.interrupt_reason.clone());
        }
        if let Some(ended) = self.running.take_if(|running| running.turn == *turn) {
            // A command goes on in the background unless the turn was interrupted.
            let goes_on = status != TurnStatus::Interrupted && self.interrupt_deadline.is_none();
            let is_over = |scope: &Scope, tool: Option<&str>| {
                scope.agent.is_none() && !(goes_on && tool == Some("command"))
            };
            self.items.cut(is_over, &mut self.out);
            result.text = self.items.turn_ended(&own);
            if ended.is_review {
                self.report_review(turn, ended.review, status);
            }
        }
        if status == TurnStatus::Lost {
            self.mark_usage_partial(turn);
        }
        self.settle_usage(|scope| *scope == own);
        self.asks.close(|scope| *scope == own, ResolvedBy::TurnEnd, &mut self.out);
        self.out.event(turn, Payload::TurnResult(result));
        if self.running.is_none() && self.sent.as_ref().is_none_or(|sent| !sent.is_interrupted) {
            (self.interrupt_deadline, self.interrupt_cause, self.interrupt_reason) =
                (None, None, None);
        }
        if self.items.is_empty() && self.running.is_none() {
            self.out.record(Record::NothingOpen);
        }
    }

    /// No clock runs while a tool works, a person decides, or the turn is already being ended.
    pub(super) fn silence_deadline(&self) -> Option<Instant> {
        let own = self.current_scope();
        let open_tool = if own.turn.is_some() {
            self.items.newest_tool(|scope| *scope == own)
        } else if self.departure == Departure::AfterAgents && !self.agents.is_empty() {
            self.items.newest_tool(|scope| scope.agent.is_some())
        } else {
            return None;
        };
        let is_paused = !self.is_open()
            || self.interrupt_deadline.is_some()
            || self.asks.first_blocking().is_some()
            || open_tool.is_some();
        (!is_paused).then(|| self.last_activity + self.setup.limits.model_silence)
    }

    pub(super) fn model_went_silent(&mut self, now: Instant) {
        let limit = humantime::format_duration(self.setup.limits.model_silence);
        let cause = Message::new(
            "model_silent",
            format!("the model produced nothing for {limit} (the limit `model_silence`)"),
        );
        if self.current_scope().turn.is_none() {
            return self.give_up_on_agents(&cause.message);
        }
        self.out.event(self.current_scope(), Payload::Error(cause.clone()));
        self.interrupt_cause = Some(cause);
        self.interrupt_flight(now);
    }

    /// Stops waiting for the sub-agents that have outlived their turns.
    pub(super) fn give_up_on_agents(&mut self, why: &str) {
        let error =
            Message::new("model_silent", format!("a sub-agent was stopped unfinished: {why}"));
        self.out.event(self.current_scope(), Payload::Error(error));
        self.departure = Departure::Release;
    }

    /// The turn that a failure of the engine concerns.
    pub(super) fn current_scope(&self) -> Scope {
        let running = self.running.as_ref().map(|running| &running.turn);
        Scope { turn: running.or(self.sent.as_ref().map(|sent| &sent.turn)).cloned(), agent: None }
    }
}
