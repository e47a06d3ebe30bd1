//! The dialect of Claude Code's stream-json pipe.

mod guard;
mod items;
mod opening;
mod usage;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use self::{guard::Guard, items::Blocks, usage::Counter};
use super::{
    protocol::{
        Activity, Dialect, DialectInput, DialectOutput, Ending, NextTurn, Opening, Order, Report,
        Speech,
    },
    saving,
    single_session::SingleSession,
};
use crate::{
    Answer, Error, Limits, Payload, Posture, TurnId, TurnStatus,
    payload::{Message, Phase, ProposedPlan, RateLimits},
    vocabulary::Part,
    wire::{
        claude::{self, ApiFailure, Block, ClaudeFrame, ClaudeResult, ControlRequest, Verdict},
        salvage,
    },
};

const FOLLOW_UP_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct ClaudeConnection {
    single: SingleSession,
    plan: Option<Box<Opening>>,
    /// A prompt that Claude Code has been given and has not begun.
    waiting: Option<Waiting>,
    running: Option<Running>,
    /// Its version, from the handshake until its settings have come too.
    version: Option<String>,
    guard: Guard,
    items: Blocks,
    counter: Counter,
    /// The open requests, each with the sub-agent that it comes from.
    requests: BTreeMap<String, (Option<String>, ControlRequest)>,
    failure: Option<ApiFailure>,
    failed_servers: BTreeSet<String>,
    background_tasks: Vec<String>,
    /// Sub-agents that have ended, whose results the parent has not yet answered.
    unheard_tasks: Vec<String>,
    #[serde(with = "saving")]
    follow_up_deadline: Option<Instant>,
    serial: u64,
    /// In a turn that plans: its last message, which is the plan if no file has one.
    #[serde(default)]
    last_said: String,
    #[serde(default)]
    told_limits: RateLimits,
    /// Why the last frame was skipped, if it was.
    #[serde(default)]
    skipped: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Waiting {
    prompt: TurnId,
    uuid: String,
    is_interrupted: bool,
}

#[derive(Serialize, Deserialize)]
struct Running {
    /// That of its prompt, unless Claude Code began the turn unasked.
    uuid: Option<String>,
}

impl ClaudeConnection {
    pub fn new(now: Instant, limits: Arc<Limits>) -> Self {
        Self {
            single: SingleSession::new(now, limits),
            plan: None,
            waiting: None,
            skipped: None,
            running: None,
            version: None,
            guard: Guard::new(),
            items: Blocks::default(),
            counter: Counter::default(),
            failure: None,
            failed_servers: BTreeSet::new(),
            requests: BTreeMap::new(),
            background_tasks: Vec::new(),
            unheard_tasks: Vec::new(),
            follow_up_deadline: None,
            serial: 0,
            last_said: String::new(),
            told_limits: RateLimits::default(),
        }
    }

    fn order(&mut self, order: Order) {
        match order {
            Order::Open(plan) => {
                let schema = plan.next_turn.options.output_schema.as_ref();
                self.single.write(claude::initialize(plan.spec.instructions.as_deref(), schema));
                self.plan = Some(plan);
            }
            Order::Start(prompt, mut content) if self.running.is_none() => {
                content.parts.retain(|part| self.may_show(part));
                let next = NextTurn { options: content.options, is_compaction: false };
                self.start(prompt, &next, |uuid| claude::prompt(uuid, content.parts))
            }
            Order::Compact(prompt) if self.running.is_none() => self.start(
                prompt,
                &NextTurn { is_compaction: true, ..NextTurn::default() },
                claude::compact,
            ),
            Order::Start(prompt, _) | Order::Steer(prompt, _) | Order::Compact(prompt) => {
                self.single.report(Report::Returned(prompt))
            }
            Order::WatchCost => self.counter.watch_cost(&mut self.single),
            Order::Interrupt => self.interrupt(),
            Order::Answer { key, answer } => {
                if let Some((_, request)) = self.requests.remove(&key) {
                    self.single.write(request.answer(&answer));
                }
            }
            Order::Close | Order::Detach => self.single.report(Report::Closed),
            Order::Raw(ticket, call) => self.single.write(claude::request(ticket, &call)),
        }
    }

    fn start(&mut self, prompt: TurnId, next: &NextTurn, frame: impl FnOnce(&str) -> String) {
        // A posture that can ask has its commands in any case, `/compact` among them.
        let fits = self.plan.as_ref().is_some_and(|plan| {
            plan.next_turn.options == next.options
                && (plan.next_turn.is_compaction == next.is_compaction
                    || plan.spec.posture.can_ask())
        });
        if !fits {
            return self.single.report(Report::NeedsAnotherLaunch(prompt));
        }
        let uuid = claude::uuid(&prompt);
        self.single.write(frame(&uuid));
        self.single.report(Report::EngineTurn(uuid.clone()));
        // Claude Code cannot be asked later whether a prompt arrived, so it counts as taken once written.
        self.single.report(Report::Taken(prompt.clone()));
        self.waiting = Some(Waiting { prompt, uuid, is_interrupted: false });
    }

    /// A patch must not carry a file past the user's rules.
    fn may_show(&mut self, part: &Part) -> bool {
        let Part::Patch { path, .. } = part else { return true };
        let is_hidden = self.guard.settings.may_hide(path);
        if is_hidden {
            let message = format!(
                "the changes to {path} are not reviewed: a rule of Claude Code's may forbid reading it"
            );
            self.single.notice(Message::new("review_incomplete", message));
        }
        !is_hidden
    }

    fn is_planning(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.next_turn.options.plan)
    }

    /// Under a schema, the answer is not in a message.
    fn phase_of_last_message(&self) -> Phase {
        let has_schema =
            self.plan.as_ref().is_some_and(|plan| plan.next_turn.options.output_schema.is_some());
        if has_schema { Phase::Commentary } else { Phase::Answer }
    }

    fn propose(&mut self, id: String, in_file: Option<String>) {
        self.items.label(&mut self.single, Some(Phase::Commentary));
        let text = in_file.unwrap_or(std::mem::take(&mut self.last_said));
        if !text.is_empty() {
            self.single.activity(Activity::Said(
                Speech::Message(Some(Phase::Answer)),
                id,
                text.clone(),
            ));
            self.single.event(Payload::ProposedPlan(ProposedPlan { text }));
        }
    }

    fn interrupt(&mut self) {
        // An interrupt does not touch a prompt that has not begun, so it is sent again when one does.
        if let Some(waiting) = &mut self.waiting {
            waiting.is_interrupted = true;
        }
        if self.running.is_some() {
            self.serial += 1;
            self.single.write(claude::interrupt(self.serial));
        }
        for task in std::mem::take(&mut self.background_tasks) {
            self.serial += 1;
            self.single.write(claude::stop_task(self.serial, &task));
        }
    }

    fn frame(&mut self, now: Instant, frame: ClaudeFrame) {
        let skipped = self.skipped.take();
        match frame {
            ClaudeFrame::Ready { version, is_logged_out } => self.ready(version, is_logged_out),
            ClaudeFrame::StartFailed { why, has_no_history } => {
                self.start_failed(&why, has_no_history)
            }
            ClaudeFrame::PromptStarted(uuid) => self.prompts_began(&[uuid]),
            ClaudeFrame::Settings(settings) => self.opened(settings),
            ClaudeFrame::TurnBegins { prompts, failed_servers } => {
                self.prompts_began(&prompts);
                if self.running.is_none() {
                    self.running = Some(Running { uuid: None });
                    self.single.report(Report::TurnStarted(None));
                }
                for name in failed_servers {
                    if self.failed_servers.insert(name.clone()) {
                        self.single.notice(Message::new(
                            "mcp_failed",
                            format!("the MCP server {name} did not start"),
                        ));
                    }
                }
            }
            ClaudeFrame::PromptCancelled(uuid) => {
                if let Some(Waiting { prompt, .. }) =
                    self.waiting.take_if(|waiting| waiting.uuid == uuid)
                {
                    let cause = Message::new(
                        "prompt_refused",
                        "claude discarded the prompt before it began",
                    );
                    self.single.report(Report::Dropped(prompt, TurnStatus::Failed, cause));
                }
            }
            ClaudeFrame::PromptCompleted(uuid) => {
                // A result repeats each declined call, so it is skipped if one of those was.
                if let Some(why) = skipped
                    && self.running.as_ref().is_some_and(|turn| turn.uuid.as_ref() == Some(&uuid))
                {
                    let message = format!("the turn is over, but the frame with its result {why}");
                    self.result(ClaudeResult::failed(uuid, Message::new("engine_failed", message)));
                }
            }
            ClaudeFrame::BlockBegins { id, is_thought } => {
                self.items.block_begins(&mut self.single, id, is_thought)
            }
            ClaudeFrame::BlockGrows(text) => self.items.block_grows(&mut self.single, text),
            ClaudeFrame::TextWas(phase) => self.items.label(&mut self.single, Some(phase)),
            ClaudeFrame::ResponseBegins(counts) => {
                self.counter.response_begins(counts);
                self.single.activity(Activity::Progress);
            }
            ClaudeFrame::ResponseEnds { counts, is_answer } => {
                if is_answer {
                    let phase = self.phase_of_last_message();
                    self.items.label(&mut self.single, Some(phase));
                }
                self.counter.response_ends(&mut self.single, counts);
            }
            ClaudeFrame::Totals(totals) => self.counter.heard(&mut self.single, totals),
            ClaudeFrame::Limits(limits) => {
                if let Some(limits) = self.told_limits.changed_to(limits) {
                    self.single.event(Payload::RateLimits(limits));
                }
            }
            ClaudeFrame::Reply(ticket, reply) => {
                let reply = reply.map_err(|why| Error::engine(format!("claude: {why}")));
                self.single.report(Report::Reply(ticket, reply));
            }
            ClaudeFrame::Blocks { id, agent, blocks, response } => {
                if let Some(agent) = &agent {
                    self.counter.agent_responds(&mut self.single, agent, response);
                }
                self.blocks(&id, agent, blocks)
            }
            ClaudeFrame::Retrying(cause) => {
                self.items.label(&mut self.single, None);
                self.single.activity(Activity::Retrying(cause));
            }
            ClaudeFrame::Resuming => self.single.notice(Message::new(
                "retrying",
                "the answer broke off, and the model is asked to go on from there",
            )),
            ClaudeFrame::ModelFailed(failure) => self.failure = Some(failure),
            ClaudeFrame::Notice(notice) => self.single.notice(notice),
            ClaudeFrame::TaskStarted { task, call } => {
                self.items.task_started(&mut self.single, task, call)
            }
            ClaudeFrame::TaskEnded(task) => self.task_ended(now, task),
            ClaudeFrame::BackgroundTasks(tasks) => self.background_tasks = tasks,
            ClaudeFrame::Request(request) => self.requested(request),
            ClaudeFrame::RequestWithdrawn(id) => {
                self.requests.remove(&id);
                self.single.report(Report::AskWithdrawn(id));
            }
            ClaudeFrame::Result(outcome) => self.result(outcome),
            ClaudeFrame::CompactionBegins(id) => self.items.compaction_begins(&mut self.single, id),
            ClaudeFrame::CompactionEnds(failure) => {
                self.items.compaction_ends(&mut self.single, failure)
            }
            ClaudeFrame::Progress => self.single.activity(Activity::Progress),
            ClaudeFrame::Ignored => {}
        }
    }

    fn blocks(&mut self, id: &str, agent: Option<String>, blocks: Vec<Block>) {
        self.single.activity(Activity::Progress);
        let is_held =
            self.plan.as_ref().is_some_and(|plan| plan.spec.posture != Posture::Unrestricted);
        let is_unguarded = is_held && blocks.iter().any(|block| self.items.ran_unseen(block));
        for (n, block) in (0..).zip(blocks) {
            match &block {
                _ if agent.is_some() || !self.is_planning() => {}
                Block::Speech { is_thought: false, text } => self.last_said.clone_from(text),
                // It shows as the plan.
                Block::Call(tool) if tool.ends_planning() => continue,
                _ => {}
            }
            self.items.whole_block(&mut self.single, format!("{id}-{n}"), agent.clone(), block);
        }
        if is_unguarded {
            let error = Error::engine(
                "claude ran a tool without calling the hook that keeps the posture, so it was stopped; \
                 remove the flag or setting that switches hooks off",
            );
            self.single.report(Report::Gone { error, transient: false });
        }
    }

    /// Between turns, Claude Code starts one to give the parent the sub-agent's result. The sub-agent
    /// counts as at work until then, so that nobody leaves in between.
    fn task_ended(&mut self, now: Instant, task: String) {
        if self.running.is_some() {
            return self.items.task_ended(&mut self.single, &task);
        }
        self.unheard_tasks.push(task);
        self.follow_up_deadline = Some(now + FOLLOW_UP_PATIENCE);
    }

    fn end_unheard_tasks(&mut self) {
        self.follow_up_deadline = None;
        for task in std::mem::take(&mut self.unheard_tasks) {
            self.items.task_ended(&mut self.single, &task);
        }
    }

    fn prompts_began(&mut self, uuids: &[String]) {
        let Some(Waiting { prompt, uuid, is_interrupted }) =
            self.waiting.take_if(|waiting| uuids.contains(&waiting.uuid))
        else {
            return;
        };
        // Our prompt has joined a turn that Claude Code began unasked. The rest of that turn belongs to our
        // prompt.
        if self.running.replace(Running { uuid: Some(uuid) }).is_some() {
            self.items.label(&mut self.single, None);
            self.counter.turn_split();
            self.single.turn_ended(Ending::new(TurnStatus::Completed, None));
        }
        self.single.report(Report::TurnStarted(Some(prompt)));
        if is_interrupted {
            self.interrupt();
        }
    }

    fn requested(&mut self, request: ControlRequest) {
        let Some((plan, mut tool)) = self.plan.as_ref().zip(request.tool_use()) else {
            self.single.write(request.unsupported());
            return self.single.refused(request.method(), "the method is not supported");
        };
        if request.is_hook()
            && request.task().is_none()
            && tool.ends_planning()
            && self.is_planning()
        {
            self.single.write(request.plan_received());
            return self.propose(tool.id.clone(), tool.plan());
        }
        let (agent, call) =
            self.items.awaited(&mut self.single, &plan.terms, request.task(), &mut tool);
        let refusal = if request.is_hook() {
            match self.guard.judge(plan, &request, &tool) {
                Verdict::Refused => request.judge(&tool, Verdict::Refused),
                verdict => return self.single.write(request.judge(&tool, verdict)),
            }
        } else if let Some(ask) = request.ask(&tool, &call).filter(|_| plan.spec.posture.can_ask())
        {
            let asked = Activity::Asked { key: request.id.clone(), ask: Box::new(ask) };
            self.single.report(Report::Activity(agent.clone(), asked));
            return drop(self.requests.insert(request.id.clone(), (agent, request)));
        } else {
            request.answer(&Answer::decline())
        };
        self.items.refused(&call.id);
        self.single.write(refusal);
        self.single.refused("can_use_tool", "the posture does not allow it");
    }

    /// Results and prompts are not one to one, so a result ends our turn only if it names our prompt.
    fn result(&mut self, result: ClaudeResult) {
        let ClaudeResult { prompts, status, cause, usage, totals, structured } = result;
        self.prompts_began(&prompts);
        self.counter.result(usage, totals);
        if self
            .running
            .take_if(|ours| ours.uuid.as_ref().is_none_or(|uuid| prompts.contains(uuid)))
            .is_some()
        {
            let phase = (status == TurnStatus::Completed).then(|| self.phase_of_last_message());
            self.items.turn_ended(&mut self.single, phase);
            if let Some(answer) = structured {
                self.serial += 1;
                let id = format!("answer-{}-{}", prompts.concat(), self.serial);
                self.single.activity(Activity::Said(
                    Speech::Message(Some(Phase::Answer)),
                    id,
                    answer,
                ));
            }
            self.last_said.clear();
            self.requests.retain(|_, (agent, _)| agent.is_some());
            let mut ending = Ending::new(status, cause);
            if let (Some(cause), Some(failure)) = (&mut ending.cause, self.failure.take()) {
                failure.code.into_iter().for_each(|code| cause.code = code);
                ending.resets_at = failure.resets_at;
            }
            self.counter.turn_ended(&mut self.single);
            self.single.turn_ended(ending);
            self.end_unheard_tasks();
        }
    }

    fn skip(&mut self, start: &[u8], why: &str) {
        self.single.frame_skipped(why);
        self.skipped = Some(why.into());
        if let Some(refusal) = ControlRequest::refuse_skipped(start, why) {
            self.single.write(refusal);
        }
    }
}

impl Dialect for ClaudeConnection {
    fn handle(&mut self, now: Instant, input: DialectInput<'_>) {
        match input {
            DialectInput::Order(lease_id, order) => {
                self.single.lease_id = lease_id;
                self.order(order);
            }
            DialectInput::Frame(bytes) => match salvage::read(bytes, ClaudeFrame::parse) {
                Ok(frame) => frame.into_iter().for_each(|frame| self.frame(now, frame)),
                Err(why) => self.skip(bytes, &why),
            },
            DialectInput::Oversized(start) => {
                self.skip(start, &salvage::too_long(self.single.limits.frame_bytes))
            }
            DialectInput::Tick => {
                self.single.check_startup(now);
                if self.follow_up_deadline.take_if(|deadline| *deadline <= now).is_some()
                    && self.running.is_none()
                {
                    self.end_unheard_tasks();
                }
            }
        }
    }

    fn poll_output(&mut self) -> Option<DialectOutput> {
        self.single.output.pop_front()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        self.single.startup_deadline.or(self.follow_up_deadline)
    }
}
