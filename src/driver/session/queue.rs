//! The queue of prompts: what is sent next, what comes back, and what an interrupt is for.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Delivery, Record, SessionMachine, steps::PromptOrder};
use crate::{
    ApprovalPolicy, Budget, Payload, TurnId, TurnResult, TurnStatus, driver::protocol::Order,
    payload::Message,
};

/// How often a prompt may fail to arrive before we take it for the cause.
const MAX_TRIES: u32 = 5;

/// An unfinished entry of the queue. Its content stays in the store until it is sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pending {
    pub turn: TurnId,
    /// Its place in the queue. Places begin at 1 and only rise.
    pub position: i64,
    pub kind: PromptKind,
    pub approve: ApprovalPolicy,
    pub budget: Budget,
    pub delivery: Delivery,
    /// Whether the transcript has its `turn_start`.
    pub has_started: bool,
    pub is_interrupted: bool,
    tries: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PromptKind {
    Prompt,
    Steer,
    Compact,
    Review,
}

impl Pending {
    pub fn new(turn: TurnId, position: i64, kind: PromptKind, approve: ApprovalPolicy) -> Self {
        Self {
            turn,
            position,
            kind,
            approve,
            budget: Budget::new(),
            delivery: Delivery::Queued,
            has_started: false,
            is_interrupted: false,
            tries: 0,
        }
    }
}

impl SessionMachine {
    pub(super) fn enqueue(&mut self, prompt: Pending) {
        self.put_in_place(prompt);
        self.explain_hold();
    }

    fn put_in_place(&mut self, prompt: Pending) {
        let place = self.queue.partition_point(|other| other.position < prompt.position);
        self.queue.insert(place, prompt);
    }

    /// Whether the head of the queue is this process's to send.
    pub(super) fn has_next(&self) -> bool {
        self.memory.hold.is_none()
            && self.stop.is_none()
            && self.queue.front().is_some_and(|next| next.position <= self.run_through)
    }

    /// The prompt that is to be sent next.
    pub fn next_prompt(&self) -> Option<&Pending> {
        self.queue.front()
    }

    pub fn has_flight(&self) -> bool {
        self.sent.is_some() || self.steer.is_some()
    }

    pub(super) fn dispatch(&mut self, now: Instant) {
        if self.is_steerable()
            && let Some(index) =
                self.queue.iter().position(|prompt| prompt.kind == PromptKind::Steer)
            && let Some(mut steer) = self.queue.remove(index)
        {
            // From here on an ask may be the steering prompt's, which has not agreed to anything.
            if self.latest.1 == ApprovalPolicy::Accept {
                self.latest.1 = steer.approve;
            }
            steer.delivery = Delivery::Steered;
            self.out.record(Record::Delivery(steer.turn.clone(), steer.delivery));
            self.out.send_prompt(&steer.turn, PromptOrder::Steer);
            self.steer = Some(steer);
        }
        if self.running.is_some() || self.has_flight() || !self.has_next() {
            return;
        }
        let Some(mut next) = self.queue.pop_front() else { return };
        next.delivery = Delivery::Sent;
        next.tries += 1;
        self.out.record(Record::Delivery(next.turn.clone(), next.delivery));
        if self.cost_limit(next.budget).is_some() {
            self.out.order(Order::WatchCost);
        }
        match next.kind {
            PromptKind::Compact => self.out.order(Order::Compact(next.turn.clone())),
            PromptKind::Prompt | PromptKind::Steer | PromptKind::Review => {
                self.out.send_prompt(&next.turn, PromptOrder::Start)
            }
        }
        let is_interrupted = next.is_interrupted;
        self.sent = Some(next);
        self.last_activity = now;
        if is_interrupted {
            self.order_interrupt(now);
        }
    }

    /// Only one prompt is ever in doubt, so that after a crash an unnamed message can only be that one.
    fn is_steerable(&self) -> bool {
        let is_under_way = |prompt: &Pending| {
            prompt.delivery == Delivery::Taken
                && !matches!(prompt.kind, PromptKind::Compact | PromptKind::Review)
        };
        self.running.as_ref().is_some_and(|running| running.is_heard)
            && self.sent.as_ref().is_none_or(is_under_way)
            && self.steer.is_none()
            && self.interrupt_deadline.is_none()
    }

    pub(super) fn take_in_flight(&mut self, turn: &TurnId) -> Option<Pending> {
        let is_it = |prompt: &mut Pending| prompt.turn == *turn;
        self.sent.take_if(is_it).or_else(|| self.steer.take_if(is_it))
    }

    /// The engine does not have the prompt, so it takes its old place in the queue.
    pub(super) fn requeue(&mut self, turn: &TurnId) {
        let Some(mut prompt) = self.take_in_flight(turn) else { return };
        if self.running.as_ref().is_some_and(|running| running.turn != *turn) {
            // It only lost a race with a turn of the engine's own.
            prompt.tries = prompt.tries.saturating_sub(1);
        } else {
            (self.running, self.interrupt_deadline, self.interrupt_reason) = (None, None, None);
        }
        if let Some(cause) = self.interrupt_cause.take_if(|_| self.running.is_none()) {
            return self.end_turn(turn, TurnStatus::Failed, Some(cause));
        }
        if prompt.tries >= MAX_TRIES {
            let message = format!("the prompt did not reach the engine in {MAX_TRIES} tries");
            return self.end_turn(
                turn,
                TurnStatus::Failed,
                Some(Message::new("not_delivered", message)),
            );
        }
        if prompt.kind == PromptKind::Steer {
            prompt.kind = PromptKind::Prompt;
            self.out.notice(
                turn,
                "steer_queued",
                "the prompt could not join the running turn, and gets its own",
            );
        }
        prompt.delivery = Delivery::Queued;
        self.out.record(Record::Delivery(turn.clone(), prompt.delivery));
        self.put_in_place(prompt);
        if let Some(through) = self.stop.as_ref().map(|stop| stop.through) {
            self.cancel(|prompt| prompt.position <= through);
        }
    }

    pub(super) fn cancel(&mut self, chosen: impl Fn(&Pending) -> bool) {
        for prompt in self.queue.iter().filter(|prompt| chosen(prompt)) {
            self.out.event(
                &prompt.turn,
                Payload::TurnResult(TurnResult::new(TurnStatus::Cancelled, None)),
            );
        }
        self.queue.retain(|prompt| !chosen(prompt));
        if self.queue.is_empty() {
            self.lift_hold();
        }
    }

    pub(super) fn interrupt(&mut self, now: Instant, turn: Option<TurnId>) {
        let Some(turn) = turn else {
            // Commands and sub-agents may have outlived their turns.
            if !self.has_flight() && self.is_open() {
                self.out.order(Order::Interrupt);
            }
            return;
        };
        let is_it = |prompt: &Pending| prompt.turn == turn;
        let is_next = self.has_next() && self.running.is_none() && !self.has_flight();
        if let Some(next) = self.queue.front_mut().filter(|next| is_next && is_it(next)) {
            // It is as good as sent, and the model should remember it.
            next.is_interrupted = true;
            self.out.record(Record::Interrupted(turn));
        } else if self.queue.iter().any(is_it) {
            self.cancel(is_it);
        } else if self.sent.iter().any(is_it)
            || self.running.as_ref().is_some_and(|running| running.turn == turn)
        {
            self.interrupt_flight(now);
            self.out.record(Record::Interrupted(turn));
        }
    }

    pub(super) fn interrupt_flight(&mut self, now: Instant) {
        if let Some(sent) = &mut self.sent {
            sent.is_interrupted = true;
        }
        if self.is_open() {
            self.order_interrupt(now);
        }
    }

    pub(super) fn order_interrupt(&mut self, now: Instant) {
        self.out.order(Order::Interrupt);
        if self.sent.is_some() || self.running.is_some() {
            self.interrupt_deadline.get_or_insert(now + self.setup.limits.interrupt);
        }
    }
}
