//! The dialect of Claude Code's stream-json pipe.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::{
    protocol::{Activity, Dialect, Ending, Input, Opening, Order, Output, Report, Speech},
    solo::Solo,
};
use crate::{
    Answer, Error, Limits, Posture, TurnId, TurnStatus,
    payload::{Message, ToolCall, Usage},
    wire::{
        claude::{self, Block, Frame, Outcome, Request},
        salvage,
    },
};

pub struct Pipe {
    solo: Solo,
    plan: Option<Box<Opening>>,
    /// A prompt that Claude Code has been given and has not begun.
    waiting: Option<Waiting>,
    /// The running turn, with its prompt's uuid unless Claude Code began it unasked.
    running: Option<Option<String>>,
    /// The text or thought being streamed.
    block: Option<String>,
    calls: BTreeMap<String, ToolCall>,
    requests: BTreeMap<String, Request>,
    background_tasks: Vec<String>,
    serial: u64,
}

struct Waiting {
    prompt: TurnId,
    uuid: String,
    is_interrupted: bool,
}

impl Pipe {
    pub fn new(now: Instant, limits: Arc<Limits>) -> Self {
        Self {
            solo: Solo::new(now, limits),
            plan: None,
            waiting: None,
            running: None,
            block: None,
            calls: BTreeMap::new(),
            requests: BTreeMap::new(),
            background_tasks: Vec::new(),
            serial: 0,
        }
    }

    fn write(&mut self, frame: String) {
        self.solo.output.push_back(Output::Write(frame));
    }

    fn order(&mut self, order: Order) {
        match order {
            Order::Open(plan) => {
                self.write(claude::initialize(plan.spec.instructions.as_deref()));
                self.plan = Some(plan);
            }
            Order::Start(prompt, content) if self.running.is_none() => {
                let uuid = claude::uuid(&prompt);
                self.write(claude::prompt(&uuid, content.parts));
                // There is no way to ask later whether it arrived.
                self.solo.report(Report::Taken(prompt.clone()));
                self.waiting = Some(Waiting { prompt, uuid, is_interrupted: false });
            }
            Order::Start(prompt, _) | Order::Steer(prompt, _) => {
                self.solo.report(Report::Returned(prompt))
            }
            Order::Interrupt => self.interrupt(),
            Order::Answer { key, answer } => {
                if let Some(request) = self.requests.remove(&key) {
                    self.write(request.answer(&answer));
                }
            }
            Order::Close | Order::Detach => self.solo.report(Report::Closed),
            Order::Compact(_) | Order::Raw(..) => {}
        }
    }

    fn interrupt(&mut self) {
        // An interrupt does not touch a prompt that has not begun, so it is sent again when one does.
        if let Some(waiting) = &mut self.waiting {
            waiting.is_interrupted = true;
        }
        if self.running.is_some() {
            self.serial += 1;
            self.write(claude::interrupt(self.serial));
        }
        for task in std::mem::take(&mut self.background_tasks) {
            self.serial += 1;
            self.write(claude::stop_task(self.serial, &task));
        }
    }

    fn frame(&mut self, frame: Frame) {
        match frame {
            Frame::Ready { version, is_logged_out } => self.ready(version, is_logged_out),
            Frame::StartFailed { why, has_no_history } => self.start_failed(&why, has_no_history),
            Frame::PromptStarted(uuid) => self.prompts_began(&[uuid]),
            Frame::TurnBegins(prompts) => {
                self.prompts_began(&prompts);
                if self.running.is_none() {
                    self.running = Some(None);
                    self.solo.report(Report::TurnStarted(None));
                }
            }
            Frame::PromptCancelled(uuid) => {
                if let Some(Waiting { prompt, .. }) =
                    self.waiting.take_if(|waiting| waiting.uuid == uuid)
                {
                    let cause = Message::new(
                        "prompt_refused",
                        "claude discarded the prompt before it began",
                    );
                    self.solo.report(Report::Dropped(prompt, TurnStatus::Failed, cause));
                }
            }
            Frame::BlockBegins { id, is_thought } => {
                self.block = Some(id.clone());
                self.solo.activity(Activity::Began(Speech::of(is_thought), id));
            }
            Frame::BlockGrows(text) => self.solo.activity(
                self.block.clone().map_or(Activity::Progress, |id| Activity::Delta { id, text }),
            ),
            Frame::Blocks { id, agent, blocks } => (0..)
                .zip(blocks)
                .for_each(|(n, block)| self.whole_block(format!("{id}-{n}"), agent.clone(), block)),
            Frame::Retrying(cause) => self.solo.activity(Activity::Retrying(cause)),
            Frame::BackgroundTasks(tasks) => self.background_tasks = tasks,
            Frame::Request(request) => self.requested(request),
            Frame::RequestWithdrawn(id) => {
                self.requests.remove(&id);
                self.solo.report(Report::AskWithdrawn(id));
            }
            Frame::Result(outcome) => self.result(outcome),
            Frame::Progress => self.solo.activity(Activity::Progress),
            Frame::Ignored => {}
        }
    }

    fn ready(&mut self, version: String, is_logged_out: bool) {
        let Some(plan) = self.plan.as_ref().filter(|_| self.solo.startup_deadline.is_some()) else {
            return;
        };
        if is_logged_out {
            return self.solo.logged_out(plan);
        }
        let handle =
            plan.fresh_handle.clone().or_else(|| plan.memory.handle.clone()).unwrap_or_default();
        self.solo.opened(plan, version, handle, plan.fresh_handle.is_none());
    }

    fn start_failed(&mut self, why: &str, has_no_history: bool) {
        if has_no_history && self.plan.as_ref().is_some_and(|plan| !plan.memory.used) {
            self.solo.starting_afresh();
            self.solo.report(Report::Forgotten);
            let error = Error::engine("restarting claude for a new conversation");
            return self.solo.report(Report::Gone { error, transient: true });
        }
        self.solo.open_failed(Error::engine(format!(
            "claude could not resume or start the session: {why}"
        )));
    }

    fn prompts_began(&mut self, uuids: &[String]) {
        let Some(Waiting { prompt, uuid, is_interrupted }) =
            self.waiting.take_if(|waiting| uuids.contains(&waiting.uuid))
        else {
            return;
        };
        // Ours has joined a turn of Claude Code's own, which from here on is ours.
        if self.running.replace(Some(uuid)).is_some() {
            self.solo.turn_ended(Ending::new(TurnStatus::Completed, None), Usage::default());
        }
        self.solo.report(Report::TurnStarted(Some(prompt)));
        if is_interrupted {
            self.interrupt();
        }
    }

    fn whole_block(&mut self, id: String, agent: Option<String>, block: Block) {
        let activity = match block {
            Block::Speech { is_thought, text } => Activity::Said(
                Speech::of(is_thought),
                self.block.take_if(|_| agent.is_none()).unwrap_or(id),
                text,
            ),
            Block::Call(call) => {
                self.calls.insert(call.id.clone(), call.clone());
                Activity::ToolBegan(Box::new(call))
            }
            Block::Result(result) => {
                let Some(call) = self.calls.remove(&result.id) else { return };
                if call.tool == "agent" {
                    self.solo.report(Report::AgentEnded(call.id.clone()));
                }
                Activity::ToolEnded(Box::new((call, result)))
            }
        };
        self.solo.report(Report::Activity(agent, activity));
    }

    fn requested(&mut self, request: Request) {
        let may_ask = self
            .plan
            .as_ref()
            .is_some_and(|plan| matches!(plan.spec.posture, Posture::Ask | Posture::Unrestricted));
        let (frame, reason) = match request.ask() {
            Some(ask) if may_ask => {
                self.solo.activity(Activity::Asked { key: request.id.clone(), ask: Box::new(ask) });
                return drop(self.requests.insert(request.id.clone(), request));
            }
            Some(_) => (request.answer(&Answer::decline()), "the posture does not allow it"),
            None => (request.unsupported(), "the method is not supported"),
        };
        self.write(frame);
        self.solo.refused(request.method(), reason);
    }

    /// Results and prompts are not one to one, so a result ends our turn only if it names our prompt.
    fn result(&mut self, Outcome { prompts, status, cause, usage }: Outcome) {
        self.prompts_began(&prompts);
        if self
            .running
            .take_if(|ours| ours.as_ref().is_none_or(|uuid| prompts.contains(uuid)))
            .is_some()
        {
            self.block = None;
            self.calls.clear();
            self.requests.clear();
            self.solo.turn_ended(Ending::new(status, cause), usage);
        }
    }
}

impl Dialect for Pipe {
    fn handle(&mut self, now: Instant, input: Input<'_>) {
        match input {
            Input::Order(slot, order) => {
                self.solo.slot = slot;
                self.order(order);
            }
            Input::Frame(bytes) => match salvage::read(bytes, Frame::parse) {
                Ok(frame) => frame.into_iter().for_each(|frame| self.frame(frame)),
                Err(why) => self.solo.frame_skipped(&why),
            },
            Input::Oversized(_) => {
                self.solo.frame_skipped(&salvage::too_long(self.solo.limits.frame_bytes))
            }
            Input::Tick => self.solo.check_startup(now),
        }
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.solo.output.pop_front()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        self.solo.startup_deadline
    }
}
