//! The dialect of the Agent Client Protocol: the connection, and opening its one session.

mod retries;
mod tools;
mod turn;
mod usage;

use std::{sync::Arc, time::Instant};

use serde::{Deserialize, Serialize};

pub use self::retries::Retries;
use self::turn::Turn;
use super::{
    calls::{CallError, Calls},
    protocol::{Dialect, DialectInput, DialectOutput, Opening, Order, Report, carry},
    saving,
    single_session::SingleSession,
};
use crate::{
    Decision, Error, ErrorKind, Limits, TurnStatus,
    payload::Usage,
    vocabulary::Part,
    wire::{
        acp::{self, AgentInfo, Maker, Permission, Update, error},
        gemini::policy::CommandRules,
        jsonrpc::{self, Call, Frame, Id},
        salvage::{self, Head},
    },
};

#[derive(Serialize, Deserialize)]
pub struct AcpConnection {
    single: SingleSession,
    #[serde(with = "saving")]
    now: Instant,
    calls: Calls<Purpose>,
    plan: Option<Box<Opening>>,
    agent: AgentInfo,
    session: String,
    /// Settings still to be made before the session counts as open.
    choices: Vec<Call>,
    turn: Option<Turn>,
}

/// What a family's row tells this dialect alone.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AcpTerms {
    /// Whether a request under `unrestricted` may come from a rule of the user's, and so is parked.
    pub has_ask_rules: bool,
    pub command_rules: CommandRules,
    /// Goes before the conversation's first prompt.
    pub preamble: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Purpose {
    Initialize,
    Open,
    Choose,
    Prompt,
}

impl AcpConnection {
    pub fn new(now: Instant, limits: Arc<Limits>) -> Self {
        Self {
            single: SingleSession::new(now, limits),
            now,
            calls: Calls::without_retries(),
            plan: None,
            agent: AgentInfo::default(),
            session: String::new(),
            choices: Vec::new(),
            turn: None,
        }
    }

    /// No call has a deadline of its own: opening has one for all its calls, and a prompt is answered only
    /// when its turn ends.
    fn call(&mut self, call: Call, purpose: Purpose) {
        self.calls.submit(self.now, call, purpose, Limits::NEVER);
    }

    fn order(&mut self, order: Order) {
        match (order, &mut self.turn) {
            (Order::Open(plan), _) => {
                self.plan = Some(plan);
                self.call(acp::initialize(), Purpose::Initialize);
            }
            (Order::Start(prompt, content), None) => {
                let carried =
                    content.carried(|media_type| self.agent.carries(media_type), "this agent");
                let Some(mut parts) = carry(&prompt, carried, |report| self.single.report(report))
                else {
                    return;
                };
                let Some(plan) = &self.plan else {
                    return self.single.report(Report::Returned(prompt));
                };
                let (maker, session) = (self.agent.maker, self.session.clone());
                parts.splice(..0, plan.terms.acp.preamble.clone().map(|text| Part::Text { text }));
                let call = acp::prompt(maker, &session, parts);
                self.turn =
                    Some(Turn::begin(&mut self.single, self.now, prompt, session, maker, plan));
                self.call(call, Purpose::Prompt);
            }
            (Order::Start(prompt, _) | Order::Steer(prompt, _), _) => {
                self.single.report(Report::Returned(prompt))
            }
            (Order::Interrupt, Some(turn)) => turn.interrupt(&mut self.single, self.now),
            (Order::Answer { key, answer }, Some(turn)) => {
                turn.answer(&mut self.single, self.now, &key, &answer)
            }
            (Order::Close | Order::Detach, _) => self.single.report(Report::Closed),
            _ => {}
        }
    }

    fn dispatch(&mut self, line: &str) -> serde_json::Result<()> {
        match Frame::parse(line)? {
            // With no turn, an update is the history that `session/load` replays.
            Frame::Notification { method, params } => {
                if let Some(turn) = self.turn.as_mut().filter(|_| method == acp::UPDATE)
                    && let (session, update) = Update::parse(self.agent.maker, params)?
                    && session == self.session
                {
                    turn.update(&mut self.single, self.now, update);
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
            self.single.write(jsonrpc::unknown_method(&id));
            // OpenCode offers each edit to the client's editor as well as making it.
            if !method.starts_with("fs/") {
                self.single.refused(method, "the method is not supported");
            }
            return;
        }
        let (key, permission) = (id.to_string(), Permission::parse(id, params));
        match &mut self.turn {
            Some(turn) => turn.requested(&mut self.single, self.now, key, permission),
            None => self.single.write(permission.answer(Decision::Cancel)),
        }
    }

    fn replied(&mut self, purpose: Purpose, outcome: Result<&str, CallError>) {
        let Some(plan) = &mut self.plan else { return };
        let family = &plan.spec.family;
        match (purpose, outcome) {
            (Purpose::Prompt, outcome) => {
                let Some(mut turn) = self.turn.take() else { return };
                if let Ok(result) = outcome
                    && let Some(text) = turn.go_on(&mut self.single, result)
                {
                    self.turn = Some(turn);
                    let call =
                        acp::prompt(self.agent.maker, &self.session, vec![Part::Text { text }]);
                    return self.call(call, Purpose::Prompt);
                }
                let unix_now =
                    plan.terms.boundary.as_ref().map(|boundary| (boundary.outside.unix_seconds)());
                let status = turn.end(&mut self.single, unix_now, &outcome, &mut plan.memory.usage);
                // Gemini CLI forgets a prompt that failed or was cancelled, and the preamble with it.
                plan.terms.acp.preamble.take_if(|_| status == TurnStatus::Completed);
                if let Some(total) = plan.memory.usage {
                    self.single.report(Report::Usage { total, latest: None });
                }
            }
            (_, Err(CallError::Refused(refusal)))
                if error::is_logged_out(self.agent.maker, &refusal) =>
            {
                self.single.logged_out(plan)
            }
            (Purpose::Initialize, Ok(result)) => {
                self.agent = AgentInfo::read(result);
                if !self.agent.can_load && plan.memory.used {
                    let message = format!(
                        "{family} cannot load an earlier session, so this one cannot go on"
                    );
                    return self.single.open_failed(Error::new(ErrorKind::Unsupported, message));
                }
                plan.memory.handle.take_if(|_| !self.agent.can_load);
                self.open();
            }
            (Purpose::Open, Ok(result)) => {
                match plan.memory.handle.clone().or_else(|| acp::session_id(result)) {
                    Some(session) => {
                        plan.terms.model = plan.spec.model.clone().or_else(|| acp::model(result));
                        let (model, mode) = (plan.spec.model.iter(), plan.terms.mode.iter());
                        self.choices
                            .extend(model.map(|model| acp::choose_model(&session, result, model)));
                        self.choices.extend(mode.map(|mode| acp::choose(&session, "mode", mode)));
                        if plan.memory.handle.is_none() && plan.memory.fork_of.is_none() {
                            let total = *plan.memory.usage.insert(Usage::default());
                            self.single.report(Report::Usage { total, latest: None });
                        }
                        self.session = session;
                        self.choose_next();
                    }
                    None => self.single.open_failed(Error::engine(format!(
                        "{family} opened a session with no id"
                    ))),
                }
            }
            // An agent may not have saved a session that never had a turn. Gemini CLI deletes one in
            // which no turn got an answer, which is why its tokens are counted.
            (Purpose::Open, Err(_))
                if (!plan.memory.used
                    || self.agent.maker == Maker::Gemini
                        && plan.memory.usage == Some(Usage::default()))
                    && plan.memory.handle.take().is_some() =>
            {
                if plan.memory.last_taken.is_some() {
                    self.single.starting_afresh();
                }
                self.open()
            }
            (Purpose::Choose, Ok(_)) => self.choose_next(),
            (purpose, Err(error)) => {
                let what = match (purpose, &plan.memory.handle) {
                    (Purpose::Open, Some(handle)) => format!("resume session {handle}"),
                    (Purpose::Open, None) if plan.memory.fork_of.is_some() => {
                        "fork the session".into()
                    }
                    (Purpose::Choose, _) => "set the session's model or mode".into(),
                    _ => "start a session".into(),
                };
                self.single
                    .open_failed(Error::engine(format!("{family} could not {what}: {error}")));
            }
        }
    }

    fn open(&mut self) {
        if let Some(plan) = &self.plan {
            let cwd = plan.spec.cwd.to_string_lossy();
            self.call(
                match (&plan.memory.handle, &plan.memory.fork_of) {
                    (None, Some(source)) => acp::fork(&cwd, source),
                    (handle, _) => acp::open(&cwd, handle.as_deref()),
                },
                Purpose::Open,
            );
        }
    }

    fn choose_next(&mut self) {
        match (self.choices.pop(), &self.plan) {
            (Some(choice), _) => self.call(choice, Purpose::Choose),
            (None, Some(plan)) => self.single.opened(
                plan,
                self.agent.version.clone(),
                self.session.clone(),
                plan.memory.handle.is_some() || plan.memory.fork_of.is_some(),
            ),
            (None, None) => {}
        }
    }

    fn skip(&mut self, start: &[u8], why: &str) {
        self.single.frame_skipped(why);
        match Head::of(start) {
            Head { id: Some(id), method: None } => {
                if let Some(purpose) = self.calls.settle(self.now, &id, None) {
                    self.replied(purpose, Err(CallError::Unanswered));
                }
            }
            Head { id: Some(id), .. } => self.single.write(salvage::refusal(&id, why)),
            Head { id: None, .. } => {}
        }
    }
}

impl Dialect for AcpConnection {
    fn handle(&mut self, now: Instant, input: DialectInput<'_>) {
        self.now = now;
        match input {
            DialectInput::Order(lease_id, order) => {
                self.single.lease_id = lease_id;
                self.order(order);
            }
            DialectInput::Frame(bytes) => {
                if let Err(why) = salvage::read(bytes, |line| self.dispatch(line)) {
                    self.skip(bytes, &why);
                }
            }
            DialectInput::Oversized(start) => {
                self.skip(start, &salvage::too_long(self.single.limits.frame_bytes))
            }
            DialectInput::Tick => {
                self.single.check_startup(now);
                self.turn.iter_mut().for_each(|turn| turn.tick(&mut self.single, now));
            }
        }
    }

    fn poll_output(&mut self) -> Option<DialectOutput> {
        let frame = match self.single.output.pop_front() {
            Some(DialectOutput::Write(frame)) => frame,
            Some(other) => return Some(other),
            None => self.calls.poll_write(self.now)?,
        };
        Some(DialectOutput::Write(jsonrpc::with_version(frame)))
    }

    fn poll_timeout(&self) -> Option<Instant> {
        self.single.startup_deadline.or_else(|| self.turn.as_ref()?.poll_timeout())
    }

    fn log(&mut self, now: Instant, line: &str) {
        self.turn.iter_mut().for_each(|turn| turn.log(&mut self.single, now, line));
    }
}
