//! The dialect of the Agent Client Protocol: the connection, and opening its one session.

mod turn;

use std::{sync::Arc, time::Instant};

use self::turn::Turn;
use super::{
    calls::{CallError, Calls},
    protocol::{Dialect, Input, Opening, Order, Output, Report},
    solo::Solo,
};
use crate::{
    Error, ErrorKind, Limits,
    wire::{
        acp::{self, Agent, Permission, Update},
        jsonrpc::{self, Call, Frame, Id},
        salvage::{self, Head},
    },
};

pub struct Client {
    solo: Solo,
    now: Instant,
    calls: Calls<Purpose>,
    plan: Option<Box<Opening>>,
    agent: Agent,
    session: String,
    /// Settings still to be made before the session counts as open.
    choices: Vec<(&'static str, String)>,
    turn: Option<Turn>,
}

#[derive(Clone, Copy)]
enum Purpose {
    Initialize,
    Open,
    Choose,
    Prompt,
}

impl Client {
    pub fn new(now: Instant, limits: Arc<Limits>) -> Self {
        Self {
            solo: Solo::new(now, limits),
            now,
            calls: Calls::without_retries(),
            plan: None,
            agent: Agent::default(),
            session: String::new(),
            choices: Vec::new(),
            turn: None,
        }
    }

    /// Opening has one deadline for all its calls, and a prompt's reply is the end of its turn.
    fn call(&mut self, call: Call, purpose: Purpose) {
        self.calls.submit(self.now, call, purpose, Limits::NEVER);
    }

    fn order(&mut self, order: Order) {
        match (order, &mut self.turn) {
            (Order::Open(plan), _) => {
                self.choices.extend(plan.spec.model.clone().map(|model| ("model", model)));
                self.choices.extend(plan.terms.mode.clone().map(|mode| ("mode", mode)));
                self.plan = Some(plan);
                self.call(acp::initialize(), Purpose::Initialize);
            }
            (Order::Start(prompt, content), None) => {
                let carried =
                    content.carried(|media_type| self.agent.carries(media_type), "this agent");
                let Some(parts) =
                    super::protocol::carry(&prompt, carried, |report| self.solo.report(report))
                else {
                    return;
                };
                self.call(acp::prompt(&self.session, parts), Purpose::Prompt);
                self.turn =
                    Some(Turn::begin(&mut self.solo, self.now, prompt, self.session.clone()));
            }
            (Order::Start(prompt, _) | Order::Steer(prompt, _), _) => {
                self.solo.report(Report::Returned(prompt))
            }
            (Order::Interrupt, Some(turn)) => turn.interrupt(&mut self.solo, self.now),
            (Order::Answer { key, answer }, Some(turn)) => {
                turn.answer(&mut self.solo, self.now, &key, answer.decision)
            }
            (Order::Close | Order::Detach, _) => self.solo.report(Report::Closed),
            _ => {}
        }
    }

    fn dispatch(&mut self, line: &str) -> serde_json::Result<()> {
        match Frame::parse(line)? {
            // With no turn, an update is the history that `session/load` replays.
            Frame::Notification { method, params } => {
                if let Some(turn) = self.turn.as_mut().filter(|_| method == acp::UPDATE)
                    && let (session, update) = Update::parse(params)?
                    && session == self.session
                {
                    turn.update(&mut self.solo, self.now, update);
                }
            }
            Frame::Request { id, method, params } => self.requested(id, &method, params),
            Frame::Reply { id, outcome } => {
                if let Some(purpose) = self.calls.settle(self.now, &id, None) {
                    self.replied(purpose, outcome.map_err(CallError::Refused));
                }
            }
        }
        Ok(())
    }

    fn requested(&mut self, id: Id, method: &str, params: &str) {
        if method != acp::PERMISSION {
            self.solo.output.push_back(Output::Write(jsonrpc::refusal(
                &id,
                jsonrpc::METHOD_NOT_FOUND,
                "Method not found",
            )));
            // OpenCode offers each edit to the client's editor as well as making it.
            if !method.starts_with("fs/") {
                self.solo.refused(method, "the method is not supported");
            }
            return;
        }
        let (key, permission) = (id.to_string(), Permission::parse(id, params));
        match (&mut self.turn, &self.plan) {
            (Some(turn), Some(plan)) => turn.requested(&mut self.solo, key, permission, plan),
            _ => self
                .solo
                .output
                .push_back(Output::Write(permission.answer(crate::Decision::Cancel))),
        }
    }

    fn replied(&mut self, purpose: Purpose, outcome: Result<&str, CallError>) {
        let Some(plan) = &mut self.plan else { return };
        let family = &plan.spec.family;
        match (purpose, outcome) {
            (Purpose::Prompt, outcome) => {
                self.turn.take().into_iter().for_each(|turn| turn.end(&mut self.solo, &outcome))
            }
            (_, Err(CallError::Refused(error))) if error.code == acp::AUTH_REQUIRED => {
                self.solo.logged_out(plan)
            }
            (Purpose::Initialize, Ok(result)) => {
                self.agent = Agent::read(result);
                if !self.agent.can_load && plan.memory.used {
                    let message = format!(
                        "{family} cannot load an earlier session, so this one cannot go on"
                    );
                    return self.solo.open_failed(Error::new(ErrorKind::Unsupported, message));
                }
                plan.memory.handle.take_if(|_| !self.agent.can_load);
                self.open();
            }
            (Purpose::Open, Ok(result)) => {
                match plan.memory.handle.clone().or_else(|| acp::session_id(result)) {
                    Some(session) => {
                        self.session = session;
                        self.choose_next();
                    }
                    None => self.solo.open_failed(Error::engine(format!(
                        "{family} opened a session with no id"
                    ))),
                }
            }
            // An agent may not have saved a session that never had a turn.
            (Purpose::Open, Err(_)) if !plan.memory.used && plan.memory.handle.take().is_some() => {
                if plan.memory.last_taken.is_some() {
                    self.solo.starting_afresh();
                }
                self.open()
            }
            (Purpose::Choose, Ok(_)) => self.choose_next(),
            (purpose, Err(error)) => {
                let what = match (purpose, &plan.memory.handle) {
                    (Purpose::Open, Some(handle)) => format!("resume session {handle}"),
                    (Purpose::Choose, _) => "set the session's model or mode".into(),
                    _ => "start a session".into(),
                };
                self.solo.open_failed(Error::engine(format!("{family} could not {what}: {error}")));
            }
        }
    }

    fn open(&mut self) {
        if let Some(plan) = &self.plan {
            self.call(
                acp::open(&plan.spec.cwd.to_string_lossy(), plan.memory.handle.as_deref()),
                Purpose::Open,
            );
        }
    }

    fn choose_next(&mut self) {
        match (self.choices.pop(), &self.plan) {
            (Some((option, value)), _) => {
                self.call(acp::choose(&self.session, option, &value), Purpose::Choose)
            }
            (None, Some(plan)) => self.solo.opened(
                plan,
                self.agent.version.clone(),
                self.session.clone(),
                plan.memory.handle.is_some(),
            ),
            (None, None) => {}
        }
    }

    fn skip(&mut self, start: &[u8], why: &str) {
        self.solo.frame_skipped(why);
        match Head::of(start) {
            Head { id: Some(id), method: None } => {
                self.calls
                    .settle(self.now, &id, None)
                    .into_iter()
                    .for_each(|purpose| self.replied(purpose, Err(CallError::Unanswered)));
            }
            Head { id: Some(id), .. } => {
                self.solo.output.push_back(Output::Write(salvage::refusal(&id, why)))
            }
            Head { id: None, .. } => {}
        }
    }
}

impl Dialect for Client {
    fn handle(&mut self, now: Instant, input: Input<'_>) {
        self.now = now;
        match input {
            Input::Order(slot, order) => {
                self.solo.slot = slot;
                self.order(order);
            }
            Input::Frame(bytes) => {
                if let Err(why) = salvage::read(bytes, |line| self.dispatch(line)) {
                    self.skip(bytes, &why);
                }
            }
            Input::Oversized(start) => {
                self.skip(start, &salvage::too_long(self.solo.limits.frame_bytes))
            }
            Input::Tick => {
                self.solo.check_startup(now);
                self.turn.iter_mut().for_each(|turn| turn.tick(&mut self.solo, now));
            }
        }
    }

    fn poll_output(&mut self) -> Option<Output> {
        Some(
            match self
                .solo
                .output
                .pop_front()
                .or_else(|| self.calls.poll_write(self.now).map(Output::Write))?
            {
                Output::Write(frame) => Output::Write(jsonrpc::with_version(frame)),
                other => other,
            },
        )
    }

    fn poll_timeout(&self) -> Option<Instant> {
        self.solo.startup_deadline.or_else(|| self.turn.as_ref()?.cancel_at)
    }
}
