//! Parked asks. Each gets exactly one `approval_resolved`.

use std::collections::BTreeMap;

use super::output::{Outbox, Record, Scope};
use crate::{
    Answer, ApprovalPolicy, Ask, AskId, AskType, Decision, Payload,
    driver::protocol::Order,
    payload::{Resolution, ResolvedBy},
};

#[derive(Default)]
pub struct Asks(Vec<Parked>);

#[derive(Clone)]
pub struct Parked {
    id: AskId,
    key: String,
    scope: Scope,
    /// Whether the model goes on meanwhile.
    is_async: bool,
    /// False from a lost connection until the engine sends the request again.
    is_live: bool,
    /// An answer that waits for that, with its number in the inbox.
    waiting: Option<(i64, Answer)>,
}

impl Parked {
    pub fn stored(id: AskId, key: String, scope: Scope) -> Self {
        Self { id, key, scope, is_async: false, is_live: false, waiting: None }
    }
}

impl Asks {
    pub fn stored(asks: Vec<Parked>) -> Self {
        Self(asks)
    }

    pub fn park(
        &mut self,
        scope: Scope,
        key: String,
        ask: Box<Ask>,
        policy: ApprovalPolicy,
        out: &mut Outbox,
    ) {
        let parked = Parked {
            id: ask.id.clone(),
            key,
            scope: scope.clone(),
            is_async: ask.is_async,
            is_live: true,
            waiting: None,
        };
        let decision = by_policy(policy, ask.kind);
        out.event(scope, Payload::ApprovalRequest(ask));
        match decision {
            Some(decision) => parked.answer(ResolvedBy::Policy, decision.into(), out),
            None => {
                out.record(Record::AskKey(parked.id.clone(), parked.key.clone()));
                self.0.push(parked);
            }
        }
    }

    /// Whether this is a request that is already parked, sent again.
    pub fn revive(&mut self, key: &str, out: &mut Outbox) -> bool {
        let Some(parked) = self.0.iter_mut().find(|parked| parked.key == key) else { return false };
        parked.is_live = true;
        if let Some((command, answer)) = parked.waiting.take() {
            let id = parked.id.clone();
            self.answer(command, &id, answer, out);
        }
        true
    }

    /// The store has checked the answer against the ask, and lets only the first one through.
    pub fn answer(&mut self, command: i64, id: &AskId, answer: Answer, out: &mut Outbox) {
        match self.0.iter().position(|parked| parked.id == *id) {
            Some(index) if !self.0[index].is_live => {
                return self.0[index].waiting = Some((command, answer));
            }
            Some(index) => self.0.remove(index).answer(ResolvedBy::User, answer, out),
            None => {}
        }
        out.record(Record::Handled(command));
    }

    pub fn withdraw(&mut self, key: &str, out: &mut Outbox) {
        self.close_where(|parked| parked.key == key, ResolvedBy::Engine, out);
    }

    pub fn close(&mut self, chosen: impl Fn(&Scope) -> bool, by: ResolvedBy, out: &mut Outbox) {
        self.close_where(|parked| chosen(&parked.scope), by, out);
    }

    /// Closes those that the engine did not send again: they were settled while we were away.
    pub fn close_stale(&mut self, out: &mut Outbox) {
        self.close_where(|parked| !parked.is_live, ResolvedBy::Engine, out);
    }

    fn close_where(&mut self, chosen: impl Fn(&Parked) -> bool, by: ResolvedBy, out: &mut Outbox) {
        for Parked { id, scope, waiting, .. } in self.0.extract_if(.., |parked| chosen(parked)) {
            let resolution =
                Resolution { id, by, decision: Decision::Cancel, answers: BTreeMap::new() };
            out.event(scope, Payload::ApprovalResolved(resolution));
            if let Some((command, _)) = waiting {
                out.record(Record::Handled(command));
            }
        }
    }

    pub fn connection_lost(&mut self) {
        self.0.iter_mut().for_each(|parked| parked.is_live = false);
    }

    /// The oldest that holds the model up.
    pub fn first_blocking(&self) -> Option<&AskId> {
        self.0.iter().find(|parked| !parked.is_async).map(|parked| &parked.id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_stale(&self) -> bool {
        self.0.iter().any(|parked| !parked.is_live)
    }

    pub fn has_waiting_answer(&self) -> bool {
        self.0.iter().any(|parked| parked.waiting.is_some())
    }

    pub fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.0.iter().map(|parked| &parked.scope)
    }
}

impl Parked {
    fn answer(self, by: ResolvedBy, answer: Answer, out: &mut Outbox) {
        let resolution = Resolution {
            id: self.id,
            by,
            decision: answer.decision,
            answers: answer.answers.clone(),
        };
        out.event(self.scope, Payload::ApprovalResolved(resolution));
        out.order(Order::Answer { key: self.key, answer });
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
