//! One `session/prompt`: makes items of its chunks and tool updates, and parks its requests.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{
    Decision, Payload, Posture, TurnId, TurnStatus,
    driver::{
        calls::CallError,
        protocol::{Activity, Ending, Opening, Output, PathRule, Report, Speech},
        solo::Solo,
    },
    payload::{Message, ToolStatus, Usage},
    wire::acp::{self, Permission, Tool, Update},
};

/// How long an early cancel waits for a sign that the agent has recorded the prompt.
const CANCEL_HOLD: Duration = Duration::from_secs(3);
/// A cancel has no reply, and one that comes before the agent has begun is ignored.
const CANCEL_REPEAT: Duration = Duration::from_secs(1);

pub struct Turn {
    prompt: TurnId,
    session: String,
    /// When a cancel may first be sent.
    hold_until: Instant,
    pub cancel_at: Option<Instant>,
    is_cancelled: bool,
    /// The run of chunks in progress: its kind, the agent's message id, and our item id.
    speech: Option<(Speech, String, String)>,
    speeches: u64,
    tools: BTreeMap<String, Running>,
    requests: BTreeMap<String, Permission>,
}

#[derive(Default)]
struct Running {
    tool: Tool,
    is_announced: bool,
    is_declined: bool,
    reported_output: String,
}

impl Turn {
    /// The protocol has no receipt for a prompt, so once written it counts as taken.
    pub fn begin(solo: &mut Solo, now: Instant, prompt: TurnId, session: String) -> Self {
        solo.report(Report::TurnStarted(Some(prompt.clone())));
        solo.report(Report::Taken(prompt.clone()));
        Self {
            prompt,
            session,
            hold_until: now + CANCEL_HOLD,
            cancel_at: None,
            is_cancelled: false,
            speech: None,
            speeches: 0,
            tools: BTreeMap::new(),
            requests: BTreeMap::new(),
        }
    }

    pub fn update(&mut self, solo: &mut Solo, now: Instant, update: Update) {
        match update {
            Update::Chunk { is_thought, message, text } => {
                self.chunk(solo, Speech::of(is_thought), message, text)
            }
            Update::Tool(change) => self.tool_changed(solo, change),
            Update::Plan(plan) => solo.activity(Activity::Event(Payload::Plan(plan))),
            Update::Other => return,
        }
        if std::mem::replace(&mut self.hold_until, now) > now && self.is_cancelled {
            self.interrupt(solo, now);
        }
    }

    fn chunk(&mut self, solo: &mut Solo, kind: Speech, message: String, text: String) {
        if self.speech.as_ref().is_some_and(|speech| (speech.0, &speech.1) != (kind, &message)) {
            self.end_speech(solo);
        }
        let (.., id) = self.speech.get_or_insert_with(|| {
            self.speeches += 1;
            let id = format!("{}-{}", self.prompt, self.speeches);
            solo.activity(Activity::Began(kind, id.clone()));
            (kind, message, id)
        });
        solo.activity(Activity::Delta { id: id.clone(), text });
    }

    /// The agent never sends a whole message, so its deltas stand for it.
    fn end_speech(&mut self, solo: &mut Solo) {
        if let Some((kind, _, id)) = self.speech.take() {
            solo.activity(Activity::Said(kind, id, String::new()));
        }
    }

    fn tool_changed(&mut self, solo: &mut Solo, change: Tool) {
        let id = change.id();
        if !self.tools.contains_key(&id) {
            self.end_speech(solo);
        }
        let running = self.tools.entry(id.clone()).or_default();
        running.tool.absorb(change);
        if let Some(mut result) = running.tool.result() {
            if running.is_declined {
                result.status = ToolStatus::Declined;
            } else if self.is_cancelled && result.exit_code.is_none() {
                result.status = ToolStatus::Interrupted;
            }
            solo.activity(Activity::ToolEnded(Box::new((running.tool.call(), result))));
            self.tools.remove(&id);
        } else if !running.tool.is_pending() {
            running.announce(solo);
            // Each update has all of the output so far.
            let output = running.tool.output();
            if let Some(new) = output.strip_prefix(&running.reported_output) {
                solo.activity(Activity::Delta { id, text: new.into() });
                running.reported_output = output;
            }
        }
    }

    pub fn requested(
        &mut self,
        solo: &mut Solo,
        key: String,
        permission: Permission,
        plan: &Opening,
    ) {
        self.end_speech(solo);
        let running = self.tools.entry(permission.tool.id()).or_default();
        // The request describes the call best, but may be about one step of it.
        let mut described = running.tool.clone();
        described.absorb(permission.tool.clone());
        let call = described.call();
        if !std::mem::replace(&mut running.is_announced, true) {
            solo.activity(Activity::ToolBegan(Box::new(call.clone())));
        }
        let paths = permission.tool.edited_paths();
        let is_inside =
            |may_edit: &PathRule| !paths.is_empty() && paths.iter().all(|path| may_edit(path));
        let decision = match plan.spec.posture {
            _ if self.is_cancelled => Decision::Cancel,
            Posture::Ask => {
                solo.activity(Activity::Asked {
                    key: key.clone(),
                    ask: Box::new(permission.ask(&call)),
                });
                return drop(self.requests.insert(key, permission));
            }
            Posture::Unrestricted => Decision::Accept,
            _ if plan.terms.may_edit.as_ref().is_some_and(is_inside) => Decision::Accept,
            _ => {
                solo.refused(acp::PERMISSION, "the posture does not allow it");
                Decision::Decline
            }
        };
        self.decide(solo, &permission, decision);
    }

    pub fn answer(&mut self, solo: &mut Solo, now: Instant, key: &str, decision: Decision) {
        let Some(permission) = self.requests.remove(key) else { return };
        if decision == Decision::Cancel {
            self.hold_until = now;
            self.interrupt(solo, now);
        }
        self.decide(solo, &permission, decision);
    }

    fn decide(&mut self, solo: &mut Solo, permission: &Permission, decision: Decision) {
        if let Some(running) = self.tools.get_mut(&permission.tool.id()) {
            running.is_declined = !decision.grants();
        }
        solo.output.push_back(Output::Write(permission.answer(decision)));
    }

    pub fn interrupt(&mut self, solo: &mut Solo, now: Instant) {
        (self.is_cancelled, self.cancel_at) = (true, Some(self.hold_until));
        self.tick(solo, now);
        // The protocol wants every open request answered.
        for permission in std::mem::take(&mut self.requests).into_values() {
            self.decide(solo, &permission, Decision::Cancel);
        }
    }

    pub fn tick(&mut self, solo: &mut Solo, now: Instant) {
        if self.cancel_at.is_some_and(|at| at <= now) {
            self.cancel_at = Some(now + CANCEL_REPEAT);
            solo.output.push_back(Output::Write(acp::cancel(&self.session)));
        }
    }

    pub fn end(mut self, solo: &mut Solo, outcome: &Result<&str, CallError>) {
        let (mut status, mut cause, usage) = match outcome {
            Ok(result) => acp::outcome(result),
            Err(CallError::Refused(error)) => {
                let code = if error.code == acp::AUTH_REQUIRED {
                    Message::UNAUTHORIZED
                } else {
                    "model_failed"
                };
                (TurnStatus::Failed, Some(Message::new(code, &*error.message)), Usage::default())
            }
            Err(error) => (
                TurnStatus::Lost,
                Some(Message::new("outcome_unknown", error.to_string())),
                Usage::default(),
            ),
        };
        // An agent may report a cancelled turn as ended, or as an error.
        if self.is_cancelled {
            (status, cause) = (TurnStatus::Interrupted, None);
        } else if status == TurnStatus::Completed {
            self.end_speech(solo);
        }
        solo.turn_ended(Ending::new(status, cause), usage);
    }
}

impl Running {
    fn announce(&mut self, solo: &mut Solo) {
        if !std::mem::replace(&mut self.is_announced, true) {
            solo.activity(Activity::ToolBegan(Box::new(self.tool.call())));
        }
    }
}
