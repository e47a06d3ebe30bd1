//! Parked asks. Each gets exactly one `approval_resolved`.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{
    SessionMachine,
    output::{Outbox, Record, Scope},
    rules::Judge,
};
use crate::{
    Answer, ApprovalPolicy, Ask, AskId, AskType, Decision, Payload, Rule,
    driver::{protocol::Order, saving},
    payload::{Resolution, ResolvedBy},
};

#[derive(Default, Serialize, Deserialize)]
pub struct Asks(Vec<Parked>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Parked {
    id: AskId,
    key: String,
    scope: Scope,
    /// Whether the model goes on meanwhile.
    is_async: bool,
    /// When the engine sent the request. `None` from a lost connection until it does so again.
    #[serde(with = "saving")]
    live_since: Option<Instant>,
    /// An answer that waits for that, with its number in the inbox.
    waiting: Option<(i64, Answer)>,
    /// What `accept_for_session` adds. With none, that answer is the engine's own to keep.
    session_rules: Vec<Rule>,
}

impl Parked {
    pub fn stored(id: AskId, key: String, scope: Scope) -> Self {
        Self {
            id,
            key,
            scope,
            is_async: false,
            live_since: None,
            waiting: None,
            session_rules: Vec::new(),
        }
    }

    fn answer(self, resolution: Resolution, answer: Answer, out: &mut Outbox) {
        let (answers, message) = (answer.answers.clone(), answer.message.clone());
        out.event(
            self.scope,
            Payload::ApprovalResolved(Resolution { answers, message, ..resolution }),
        );
        out.order(Order::Answer { key: self.key, answer });
    }
}

impl SessionMachine {
    pub(super) fn asked(
        &mut self,
        scope: Scope,
        key: String,
        mut ask: Box<Ask>,
        policy: ApprovalPolicy,
    ) {
        let (judge, live_since) = (Judge { setup: &self.setup, ask: &ask }, Some(self.now.instant));
        // The engine has sent a parked request again.
        if let Some(parked) = self.asks.0.iter_mut().find(|parked| parked.key == key) {
            (parked.live_since, parked.session_rules) = (live_since, judge.for_session());
            if let Some((command, answer)) = parked.waiting.take() {
                let id = parked.id.clone();
                self.answer_ask(command, &id, answer);
            }
            return;
        }
        let rule =
            judge.deciding(&self.oversight.rules).filter(|_| !self.meter.is_tripped()).cloned();
        let policy = if self.meter.is_tripped() { ApprovalPolicy::Decline } else { policy };
        let decision = rule.as_ref().map(|rule| rule.decision).or(by_policy(policy, ask.kind));
        // A turn that is being stopped starts nothing more. Its end closes the ask, so nobody is needed.
        let needs_nobody = decision.is_some() && scope.agent.is_none();
        let decision = decision
            .filter(|decision| *decision != Decision::Accept || self.interrupt_deadline.is_none());
        let session_rules = if decision.is_none() { judge.for_session() } else { Vec::new() };
        if !session_rules.is_empty() {
            ask.offer_for_session();
        }
        let id = AskId::trusted(self.mint("a"));
        (ask.id, ask.automatic) = (id.clone(), needs_nobody || decision.is_some());
        let parked = Parked {
            is_async: ask.is_async,
            live_since,
            session_rules,
            ..Parked::stored(id.clone(), key, scope.clone())
        };
        self.out.event(scope, Payload::ApprovalRequest(ask));
        let Some(decision) = decision else {
            self.out.record(Record::AskKey(id, parked.key.clone()));
            return self.asks.0.push(parked);
        };
        let answer = Answer {
            message: rule.as_ref().and_then(|rule| rule.message.clone()),
            ..decision.into()
        };
        let resolution = Resolution {
            rule: rule.map(Box::new),
            ..Resolution::new(id, ResolvedBy::Policy, decision)
        };
        parked.answer(resolution, answer, &mut self.out);
    }

    /// The store has checked the answer against the ask, and lets only the first one through.
    pub(super) fn answer_ask(&mut self, command: i64, id: &AskId, mut answer: Answer) {
        match self.asks.0.iter().position(|parked| parked.id == *id) {
            Some(index) if self.asks.0[index].live_since.is_none() => {
                return self.asks.0[index].waiting = Some((command, answer));
            }
            Some(index) => {
                let mut parked = self.asks.0.remove(index);
                let resolution = Resolution::new(id.clone(), ResolvedBy::User, answer.decision);
                if answer.decision == Decision::AcceptForSession && !parked.session_rules.is_empty()
                {
                    let rules = std::mem::take(&mut parked.session_rules);
                    rules.iter().for_each(|rule| self.oversight.add_rule(rule.clone()));
                    self.out.record(Record::Rules(rules));
                    answer.decision = Decision::Accept;
                }
                parked.answer(resolution, answer, &mut self.out);
            }
            None => {}
        }
        self.out.record(Record::Handled(command));
    }

    pub(super) fn ask_deadline(&self) -> Option<Instant> {
        let timeout = self.oversight.ask_timeout?;
        Some(self.asks.0.iter().filter_map(|parked| parked.live_since).min()? + timeout)
    }

    pub(super) fn decline_overdue_asks(&mut self) {
        let (Some(timeout), now) = (self.oversight.ask_timeout, self.now.instant) else { return };
        let is_overdue =
            |parked: &mut Parked| parked.live_since.is_some_and(|since| since + timeout <= now);
        for parked in self.asks.0.extract_if(.., is_overdue) {
            let resolution =
                Resolution::new(parked.id.clone(), ResolvedBy::Policy, Decision::Decline);
            parked.answer(
                Resolution { timed_out: true, ..resolution },
                Answer::decline(),
                &mut self.out,
            );
            self.last_activity = now;
        }
    }
}

impl Asks {
    pub fn stored(asks: Vec<Parked>) -> Self {
        Self(asks)
    }

    pub fn withdraw(&mut self, key: &str, out: &mut Outbox) {
        self.close_where(|parked| parked.key == key, ResolvedBy::Engine, out);
    }

    pub fn close(&mut self, chosen: impl Fn(&Scope) -> bool, by: ResolvedBy, out: &mut Outbox) {
        self.close_where(|parked| chosen(&parked.scope), by, out);
    }

    /// Closes those that the engine did not send again: they were settled while we were away.
    pub fn close_stale(&mut self, out: &mut Outbox) {
        self.close_where(|parked| parked.live_since.is_none(), ResolvedBy::Engine, out);
    }

    fn close_where(&mut self, chosen: impl Fn(&Parked) -> bool, by: ResolvedBy, out: &mut Outbox) {
        for Parked { id, scope, waiting, .. } in self.0.extract_if(.., |parked| chosen(parked)) {
            let resolution = Resolution::new(id, by, Decision::Cancel);
            out.event(scope, Payload::ApprovalResolved(resolution));
            if let Some((command, _)) = waiting {
                out.record(Record::Handled(command));
            }
        }
    }

    pub fn connection_lost(&mut self) {
        self.0.iter_mut().for_each(|parked| parked.live_since = None);
    }

    /// The oldest that holds the model up.
    pub fn first_blocking(&self) -> Option<&AskId> {
        self.0.iter().find(|parked| !parked.is_async).map(|parked| &parked.id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_stale(&self) -> bool {
        self.0.iter().any(|parked| parked.live_since.is_none())
    }

    pub fn has_waiting_answer(&self) -> bool {
        self.0.iter().any(|parked| parked.waiting.is_some())
    }

    pub fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.0.iter().map(|parked| &parked.scope)
    }
}

fn by_policy(policy: ApprovalPolicy, kind: AskType) -> Option<Decision> {
    match (policy, kind) {
        (ApprovalPolicy::Ask, _) | (_, AskType::HostTool | AskType::Repair) => None,
        (
            ApprovalPolicy::Accept,
            AskType::Command | AskType::FileChange | AskType::Tool | AskType::Permissions,
        ) => Some(Decision::Accept),
        _ => Some(Decision::Decline),
    }
}
