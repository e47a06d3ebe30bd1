//! An open thread: turns its notifications and requests into reports, its sub-agents' too.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Instant,
};

use serde::{Deserialize, Serialize};

use super::{
    edits::Edits,
    history::Lookup,
    link::{Link, Purpose},
    turn::Turn,
    unreported::Unreported,
};
use crate::{
    Answer, Ask, AskType, Decision, Payload, SessionSpec, TurnId, TurnStatus,
    driver::{
        calls::CallError,
        memory::{ModelChoice, Receipts},
        protocol::{Activity, Ending, Opening, Order, Report, Speech, Use},
        saving,
    },
    payload::{Diff, Message, Phase, ProposedPlan, RateLimits, Refusal, Usage},
    wire::{
        codex::{
            ServerRequest, TurnInterruptParams,
            confinement::Confinement,
            item::{Item, Tool},
            notification::Update,
            params::Call,
        },
        jsonrpc::{self, Id},
        salvage,
    },
};

/// More open requests than this are refused.
const MAX_REQUESTS: usize = 256;
const MAX_REMEMBERED_WARNINGS: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Thread {
    pub(super) id: String,
    pub(super) spec: Arc<SessionSpec>,
    pub(super) confinement: Confinement,
    /// Whether its provider is known to refuse an output schema that is not strict.
    pub(super) is_strict: bool,
    pub(super) defaults: ModelChoice,
    pub(super) in_force: ModelChoice,
    /// Whether the read-only settings that it was opened with are the posture's, and still hold.
    pub(super) is_sealed: bool,
    #[serde(default)]
    pub(super) is_planning: bool,
    pub(super) turn: Option<Turn>,
    /// An ending that waits until the turn's commands are gone, and its quota and its unreported calls
    /// have been read.
    pub(super) ending: Option<Ending>,
    /// Codex's id for the turn of `ending`, if it took the prompt.
    pub(super) ending_turn: Option<String>,
    /// A steering prompt that was sent and has not shown up yet.
    pub(super) steer: Option<TurnId>,
    pub(super) lookup: Option<Lookup>,
    #[serde(with = "saving")]
    pub(super) check_at: Option<Instant>,
    pub(super) receipts: Receipts,
    pub(super) last_ended: Option<String>,
    pub(super) edits: Edits,
    pub(super) unreported: Unreported,
    agents: BTreeMap<String, SubAgent>,
    requests: BTreeMap<String, (Id, ServerRequest)>,
    warnings: HashSet<String>,
    skipped_frames: u64,
    #[serde(default)]
    told_limits: RateLimits,
}

#[derive(Default, Serialize, Deserialize)]
struct SubAgent {
    is_resting: bool,
    total: Option<Usage>,
}

impl Thread {
    pub fn new(
        id: String,
        plan: &Opening,
        confinement: Confinement,
        defaults: ModelChoice,
        in_force: ModelChoice,
    ) -> Self {
        Self {
            id,
            spec: plan.spec.clone(),
            confinement,
            is_strict: false,
            edits: Edits::new(plan.terms.boundary.clone()),
            unreported: Unreported::default(),
            defaults,
            in_force,
            is_sealed: false,
            is_planning: plan.memory.is_planning,
            turn: None,
            ending: None,
            ending_turn: None,
            steer: None,
            lookup: None,
            check_at: None,
            receipts: Receipts::default(),
            last_ended: None,
            agents: BTreeMap::new(),
            requests: BTreeMap::new(),
            warnings: HashSet::new(),
            skipped_frames: 0,
            told_limits: RateLimits::default(),
        }
    }

    /// Its sub-agents' thread ids, then its own.
    pub fn ids(&self) -> Vec<String> {
        self.agents.keys().chain([&self.id]).cloned().collect()
    }

    /// The sub-agent that a frame for `thread` comes from, if it is not this thread's own.
    pub fn agent<'a>(&self, thread: &'a str) -> Option<&'a str> {
        (thread != self.id).then_some(thread)
    }

    pub fn is_working(&self) -> bool {
        self.turn.is_some() || self.agents.values().any(|agent| !agent.is_resting)
    }

    pub fn order(&mut self, link: &mut Link, order: Order) {
        match order {
            Order::Start(turn, content) => self.start(link, turn, content),
            Order::Steer(turn, content) => self.steer(link, turn, content),
            Order::Compact(turn) => self.compact(link, turn),
            Order::Interrupt => {
                self.interrupt_agents(link);
                self.interrupt(link);
            }
            Order::Answer { key, answer } => self.answer(link, &key, &answer),
            Order::Open(_) | Order::WatchCost | Order::Raw(..) | Order::Close | Order::Detach => {}
        }
    }

    pub fn replied(&mut self, link: &mut Link, purpose: Purpose, outcome: Result<&str, CallError>) {
        match purpose {
            Purpose::Start(turn) => self.start_replied(link, &turn, outcome),
            Purpose::Steer(turn) => self.steer_replied(link, &turn, outcome),
            Purpose::Tell(key) => self.answer(link, &key, &Answer::decline()),
            Purpose::History => self.history_replied(link, outcome),
            Purpose::Rollout => self.rollout_replied(link, outcome),
            Purpose::EndCommands => self.complete_ending(link),
            Purpose::Quotas => {
                if let Ok(result) = outcome {
                    link.quotas.read(result);
                }
                self.complete_ending(link)
            }
            Purpose::UnreportedCalls(thread) => {
                self.unreported_found(link, &thread, outcome);
                match self.agents.get(&thread) {
                    Some(agent) if agent.is_resting => link.report(Report::AgentEnded(thread)),
                    None if thread == self.id => self.report_ending(link),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    pub fn update(&mut self, link: &mut Link, from: &str, update: Update) {
        let agent = self.agent(from);
        match &update {
            Update::Diff(diff) if agent.is_none() => self.edits.turn_diff(link, diff),
            // Each of these comes after all the frames of the tools before it.
            Update::Usage { .. }
            | Update::TurnCompleted(_)
            | Update::ItemStarted(Item::Message { .. }) => {
                if agent.is_none() {
                    self.edits.flush(link);
                }
                self.unreported.flush(link);
            }
            _ => {}
        }
        let activity = match update {
            Update::ItemStarted(item) => return self.item(link, agent, item, false),
            Update::ItemCompleted(item) => return self.item(link, agent, item, true),
            Update::RequestResolved(id) => {
                let resolved = self.requests.extract_if(.., |_, (request, _)| *request == id);
                return resolved.for_each(|(key, _)| link.report(Report::AskWithdrawn(key)));
            }
            Update::Plan(plan) => Activity::Event(Payload::Plan(plan)),
            Update::Diff(diff) => Activity::Event(Payload::Diff(Diff {
                files: crate::wire::diff::files(&diff),
                diff,
            })),
            Update::Retrying(cause) => Activity::Retrying(cause),
            Update::Failed(cause) => Activity::Event(Payload::Error(cause)),
            Update::Progress => Activity::Progress,
            Update::Warning(warning) => return self.warn(link, agent, warning),
            update if agent.is_some() => return self.agent_update(link, from, update),
            Update::TurnStarted { turn } => return self.turn_started(link, turn),
            Update::TurnCompleted(record) => return self.turn_completed(link, record),
            Update::MessageRecorded { client_id, turn } => {
                return self.message_recorded(link, &client_id, turn);
            }
            Update::Idle => return self.went_idle(link),
            Update::Usage { turn, total, last, context_window } => {
                let is_current =
                    self.turn.as_ref().is_some_and(|current| current.id.as_ref() == Some(&turn));
                let latest =
                    is_current.then(|| Box::new(model_call(&self.in_force, last, context_window)));
                return link.report(Report::Usage { total, latest });
            }
            Update::Unloaded => return,
        };
        link.activity(agent, activity);
    }

    /// The limits are the account's, so codex does not say which thread has used them.
    pub fn tell_limits(&mut self, link: &mut Link) {
        if self.turn.is_some()
            && let Some(limits) = self.told_limits.changed_to(link.quotas.limits())
        {
            link.activity(None, Activity::Event(Payload::RateLimits(limits)));
        }
    }

    /// Codex repeats the same warning on every turn. Each rerouting is news.
    pub fn warn(&mut self, link: &mut Link, agent: Option<&str>, warning: Message) {
        if self.warnings.len() >= MAX_REMEMBERED_WARNINGS {
            self.warnings.clear();
        }
        if warning.code == "model_rerouted" || self.warnings.insert(warning.message.clone()) {
            link.notice(agent, warning);
        }
    }

    fn item(&mut self, link: &mut Link, agent: Option<&str>, item: Item, is_complete: bool) {
        let is_model_output = match &item {
            Item::Message { .. }
            | Item::Plan { .. }
            | Item::Questions { .. }
            | Item::Thought { .. } => true,
            // Codex may compact before it records the prompt.
            Item::Tool(tool) => tool.call.tool != "compaction",
            _ => false,
        };
        if is_model_output && !is_complete && agent.is_none() {
            self.model_responded(link);
        }
        let speech = |kind, id, text| {
            if is_complete { Activity::Said(kind, id, text) } else { Activity::Began(kind, id) }
        };
        let activity = match item {
            Item::UserMessage { .. } | Item::Other => Activity::Progress,
            Item::Message { id, text, phase } => speech(Speech::Message(phase), id, text),
            Item::Plan { id, text } if is_complete => {
                let said = speech(Speech::Message(Some(Phase::Answer)), id, text.clone());
                link.activity(agent, said);
                Activity::Event(Payload::ProposedPlan(ProposedPlan { text }))
            }
            Item::Plan { id, text } => speech(Speech::Message(Some(Phase::Answer)), id, text),
            Item::Thought { id, text } => speech(Speech::Thought, id, text),
            // An answer would be steered into the session's own thread.
            Item::Questions { id, text, .. } if agent.is_some() => {
                speech(Speech::Message(Some(Phase::Commentary)), id, text)
            }
            Item::Questions { .. } if !is_complete => Activity::Progress,
            Item::Questions { id, questions, .. } => {
                let title =
                    questions.first().map(|first| first.question.clone()).unwrap_or_default();
                let draft = Ask::draft(AskType::Question, title, &[Decision::Decline]);
                Activity::Asked {
                    key: id,
                    ask: Box::new(Ask { questions, is_async: true, ..draft }),
                }
            }
            Item::Tool(tool) => {
                for child in &tool.agents {
                    // A sub-agent that is merely mentioned may have ended long ago. It counts as at work
                    // once it starts a turn.
                    if self.adopt_agent(link, child) && tool.is_spawn {
                        link.report(Report::AgentStarted(child.clone()));
                    }
                }
                let tool = Some(tool).filter(|tool| self.unreported.has_item(&tool.call.id));
                match tool
                    .and_then(|tool| self.edits.item(link, agent.is_none(), tool, is_complete))
                {
                    Some(tool) => tool_activity(*tool, is_complete),
                    None => Activity::Progress,
                }
            }
        };
        link.activity(agent, activity);
    }

    pub fn request(&mut self, link: &mut Link, from: &str, id: Id, request: ServerRequest) {
        let agent = self.agent(from);
        self.edits.asked(link, request.item());
        let ask = if self.requests.len() < MAX_REQUESTS {
            request.ask(&self.spec.answerable)
        } else {
            Err("too many asks are open")
        };
        let activity = match ask {
            Ok(ask) => {
                // A restarted server numbers its requests from 0 again, so the id alone is no key.
                let key = format!(
                    "{id} {} {}",
                    request.turn().unwrap_or(from),
                    request.item().unwrap_or_default()
                );
                self.requests.insert(key.clone(), (id, request));
                Activity::Asked { key, ask: Box::new(ask) }
            }
            Err(reason) => {
                link.write(refusal(&id, &request));
                let refusal = Refusal { method: request.method().into(), reason: reason.into() };
                Activity::Event(Payload::RequestRefused(refusal))
            }
        };
        link.activity(agent, activity);
    }

    fn answer(&mut self, link: &mut Link, key: &str, answer: &Answer) {
        if let Some(((_, request), note)) = self.requests.get(key).zip(answer.note()) {
            let thread = request.thread().unwrap_or(&self.id);
            return link.call(Call::tell(thread, &note), Purpose::Tell(key.into()));
        }
        let Some((id, request)) = self.requests.remove(key) else { return };
        link.write(jsonrpc::reply(&id, &request.result(answer)));
        if answer.decision == Decision::Cancel && !request.cancel_interrupts() {
            match request.thread().and_then(|from| self.agent(from)) {
                Some(agent) => link.call(TurnInterruptParams::new(agent, ""), Purpose::Unneeded),
                None => self.interrupt(link),
            }
        }
    }

    /// Refuses what is still open when a turn of `thread` ends, so that codex waits for nothing.
    pub(super) fn abandon_requests(&mut self, link: &mut Link, thread: &str) {
        for (_, (id, request)) in
            self.requests.extract_if(.., |_, (_, request)| request.thread() == Some(thread))
        {
            link.write(refusal(&id, &request));
        }
    }

    /// Gives whether the sub-agent is new to us.
    pub(super) fn adopt_agent(&mut self, link: &mut Link, thread: &str) -> bool {
        let is_new = thread != self.id && !link.routes.contains_key(thread);
        if is_new {
            self.agents.insert(thread.into(), SubAgent::default());
            link.route(thread);
        }
        is_new
    }

    fn agent_update(&mut self, link: &mut Link, thread: &str, update: Update) {
        let Some(agent) = self.agents.get_mut(thread) else { return };
        match update {
            Update::TurnStarted { .. } => {
                agent.is_resting = false;
                link.report(Report::AgentStarted(thread.into()));
            }
            // Its total can begin with its parent's, or with what was counted before we reconnected.
            Update::Usage { total, last, context_window, .. } => {
                let before = agent.total.replace(total);
                if let Some(call) = model_call(&self.in_force, last, context_window)
                    .risen(before, total)
                    .filter(|_| !agent.is_resting)
                {
                    link.activity(Some(thread), Activity::Used(Box::new(call)));
                }
            }
            Update::TurnCompleted(record) => {
                agent.is_resting = true;
                if record.outcome().0 == TurnStatus::Interrupted {
                    link.call(Call::end_commands(thread), Purpose::Unneeded);
                }
                self.abandon_requests(link, thread);
                if !self.seek_unreported(link, thread, &record.id) {
                    link.report(Report::AgentEnded(thread.into()));
                }
            }
            Update::Unloaded => {
                self.agents.remove(thread);
                link.routes.remove(thread);
                link.report(Report::AgentEnded(thread.into()));
            }
            _ => {}
        }
    }

    /// A sub-agent outlives its parent's interrupt.
    fn interrupt_agents(&mut self, link: &mut Link) {
        for (thread, agent) in &self.agents {
            if agent.is_resting {
                link.call(Call::end_commands(thread), Purpose::Unneeded)
            } else {
                link.call(TurnInterruptParams::new(thread, ""), Purpose::Unneeded)
            }
        }
    }

    /// The frame may have been this thread's, and may have been its turn's ending.
    pub fn frame_skipped(&mut self, link: &mut Link, why: &str) {
        if self.turn.is_none() {
            return;
        }
        self.skipped_frames += 1;
        if let Some(notice) = salvage::skip_notice(self.skipped_frames, why) {
            link.notice(None, notice);
        }
        self.check_soon(link);
    }

    pub fn tick(&mut self, link: &mut Link) {
        self.send_interrupt_if_due(link);
        if self.check_at.take_if(|at| *at <= link.now).is_some() {
            self.check(link);
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.turn.as_ref().and_then(Turn::interrupt_due).into_iter().chain(self.check_at).min()
    }
}

fn model_call(choice: &ModelChoice, usage: Usage, context_window: Option<u64>) -> Use {
    Use {
        usage,
        model: Some(choice.model.clone()),
        context_tokens: Some(usage.total_tokens),
        context_window,
    }
}

pub fn tool_activity(tool: Tool, is_complete: bool) -> Activity {
    if is_complete {
        Activity::ToolEnded(Box::new((tool.call, tool.result)))
    } else {
        Activity::ToolBegan(Box::new(tool.call))
    }
}

/// The frame that refuses a request.
pub fn refusal(id: &Id, request: &ServerRequest) -> String {
    match request.refusal() {
        Some(result) => jsonrpc::reply(id, &result),
        None => jsonrpc::unknown_method(id),
    }
}
