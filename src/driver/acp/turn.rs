//! One `session/prompt`: makes items of its chunks, follows its retries, and ends it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{Retries, tools::Tools, usage::Counter};
use crate::{
    Answer, Decision, Payload, TurnId, TurnStatus,
    driver::{
        calls::CallError,
        protocol::{Activity, Ending, Opening, Report, Speech},
        saving,
        single_session::SingleSession,
    },
    payload::{Message, Phase, Usage},
    wire::acp::{self, Maker, Permission, Update, error},
};

/// How long an early cancel waits for a sign that the agent has recorded the prompt.
const CANCEL_HOLD: Duration = Duration::from_secs(3);
/// A cancel has no reply, and one that comes before the agent has begun is ignored.
const CANCEL_REPEAT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Turn {
    prompt: TurnId,
    session: String,
    maker: Maker,
    /// When a cancel may first be sent.
    #[serde(with = "saving")]
    hold_until: Instant,
    /// When to send the next cancel, once the turn is being stopped.
    #[serde(with = "saving")]
    cancel_at: Option<Instant>,
    /// Why we are stopping a turn that nobody interrupted.
    given_up: Option<Message>,
    /// The cause of the agent's last retry, until a response gets through.
    last_chance: Option<Message>,
    speech: Option<Speaking>,
    speeches: u64,
    tools: Tools,
    retries: Retries,
    counter: Counter,
    /// The messages of declines, which the protocol has no place for.
    notes: Vec<String>,
}

/// A run of chunks.
#[derive(Serialize, Deserialize)]
struct Speaking {
    is_thought: bool,
    /// The agent's id for it.
    message: String,
    item: String,
}

impl Turn {
    /// The protocol has no receipt for a prompt, so once written it counts as taken.
    pub fn begin(
        single: &mut SingleSession,
        now: Instant,
        prompt: TurnId,
        session: String,
        maker: Maker,
        plan: &Opening,
    ) -> Self {
        single.report(Report::TurnStarted(Some(prompt.clone())));
        single.report(Report::Taken(prompt.clone()));
        Self {
            prompt,
            session,
            maker,
            hold_until: now + CANCEL_HOLD,
            cancel_at: None,
            given_up: None,
            last_chance: None,
            speech: None,
            speeches: 0,
            tools: Tools::new(maker, Arc::clone(&plan.spec), plan.terms.clone()),
            retries: Retries::new(&single.limits),
            counter: Counter::default(),
            notes: Vec::new(),
        }
    }

    pub fn update(&mut self, single: &mut SingleSession, now: Instant, update: Update) {
        match update {
            Update::Chunk { is_thought, message, text } => {
                self.chunk(single, is_thought, message, text)
            }
            Update::Tool(change) => {
                self.calling(single, &change.id());
                self.tools.changed(single, change);
            }
            Update::Plan(plan) => single.event(Payload::Plan(plan)),
            Update::Retry(retry) => {
                self.retrying(single, Message::new("retrying", &*retry.cause.message));
                self.last_chance = retry.is_last.then_some(retry.cause);
            }
            Update::Counted(context) => {
                self.last_chance = None;
                return self.counter.counted(single, self.maker, context);
            }
            Update::Other => return,
        }
        if std::mem::replace(&mut self.hold_until, now) > now && self.cancel_at.is_some() {
            self.interrupt(single, now);
        }
    }

    pub fn log(&mut self, single: &mut SingleSession, now: Instant, line: &str) {
        self.retries.log(now, line);
        self.tick(single, now);
    }

    fn chunk(
        &mut self,
        single: &mut SingleSession,
        is_thought: bool,
        message: String,
        text: String,
    ) {
        let is_another =
            |speech: &Speaking| (speech.is_thought, &speech.message) != (is_thought, &message);
        if self.speech.as_ref().is_none_or(is_another) {
            if let Some(notice) = self.retries.take_notice() {
                self.retrying(single, notice);
            }
            self.end_speech(single, None);
        }
        let speech = self.speech.get_or_insert_with(|| {
            self.speeches += 1;
            let item = format!("{}-{}", self.prompt, self.speeches);
            single.activity(Activity::Began(Speech::of(is_thought), item.clone()));
            Speaking { is_thought, message, item }
        });
        single.activity(Activity::Delta { id: speech.item.clone(), text });
    }

    /// Ends the message in progress. The agent never sends a whole message, so its text is the sum of its
    /// deltas, and its phase is inferred from what follows.
    fn end_speech(&mut self, single: &mut SingleSession, phase: Option<Phase>) {
        if let Some(speech) = self.speech.take() {
            let kind = if speech.is_thought { Speech::Thought } else { Speech::Message(phase) };
            single.activity(Activity::Said(kind, speech.item, String::new()));
        }
    }

    /// Reports a retry, upon which the session ends the message in progress as a partial one.
    fn retrying(&mut self, single: &mut SingleSession, notice: Message) {
        self.speech = None;
        single.activity(Activity::Retrying(notice));
    }

    fn calling(&mut self, single: &mut SingleSession, id: &str) {
        if !self.tools.knows(id) {
            self.end_speech(single, Some(Phase::Commentary));
            self.retries.progressed();
            self.counter.has_many_calls = true;
            self.last_chance = None;
        }
    }

    pub fn requested(
        &mut self,
        single: &mut SingleSession,
        now: Instant,
        key: String,
        request: Permission,
    ) {
        self.calling(single, &request.tool.id());
        self.tools.requested(single, now, key, request);
    }

    pub fn answer(&mut self, single: &mut SingleSession, now: Instant, key: &str, answer: &Answer) {
        let Some(permission) = self.tools.take_request(key) else { return };
        let decision = answer.decision;
        self.notes.extend(answer.note());
        if decision == Decision::Cancel {
            self.hold_until = now;
            self.interrupt(single, now);
        }
        self.tools.decide(single, &permission, decision);
    }

    pub fn interrupt(&mut self, single: &mut SingleSession, now: Instant) {
        self.cancel_at = Some(self.hold_until);
        self.cancel_if_due(single, now);
        self.tools.cancel(single);
    }

    pub fn tick(&mut self, single: &mut SingleSession, now: Instant) {
        self.tools.tick(single, now);
        // The message in progress may be the retry's own, so it stays open.
        if let Some(notice) = self.retries.poll_notice(now) {
            single.notice(notice);
        }
        if let Some(cause) = self.retries.poll_failure(now).filter(|_| self.cancel_at.is_none()) {
            (self.given_up, self.hold_until) = (Some(cause), now);
            self.interrupt(single, now);
        }
        self.cancel_if_due(single, now);
    }

    fn cancel_if_due(&mut self, single: &mut SingleSession, now: Instant) {
        if self.cancel_at.is_some_and(|at| at <= now) {
            self.cancel_at = Some(now + CANCEL_REPEAT);
            single.write(acp::cancel(&self.session));
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        [self.cancel_at, self.tools.poll_timeout(), self.retries.poll_timeout()]
            .into_iter()
            .flatten()
            .min()
    }

    /// The text of a further prompt, if the agent has finished without reading why something was declined.
    pub fn go_on(&mut self, single: &mut SingleSession, result: &str) -> Option<String> {
        let (status, _, usage) = acp::outcome(self.maker, result);
        if self.notes.is_empty() || status != TurnStatus::Completed || self.cancel_at.is_some() {
            return None;
        }
        self.counter.replied(usage, acp::model_used(result));
        self.end_speech(single, Some(Phase::Commentary));
        Some(std::mem::take(&mut self.notes).join("\n"))
    }

    /// `unix_now` is the time in Unix seconds. `total` is what the conversation has used, and is brought
    /// up to date.
    pub fn end(
        mut self,
        single: &mut SingleSession,
        unix_now: Option<u64>,
        outcome: &Result<&str, CallError>,
        total: &mut Option<Usage>,
    ) -> TurnStatus {
        let (mut status, mut cause, usage) = match outcome {
            Ok(result) => acp::outcome(self.maker, result),
            Err(CallError::Refused(error)) => {
                (TurnStatus::Failed, Some(error::of_prompt(error)), Usage::default())
            }
            Err(error) => (
                TurnStatus::Lost,
                Some(Message::new("outcome_unknown", error.to_string())),
                Usage::default(),
            ),
        };
        self.tools.announce_all(single);
        if let Some(notice) = self.retries.take_notice().filter(|_| self.given_up.is_some()) {
            self.retrying(single, notice);
        }
        // Gemini CLI reports a turn whose every stream was cut as ended.
        let exhausted = self.last_chance.take().filter(|_| status == TurnStatus::Completed);
        if let Some(failure) = self.given_up.take().or(exhausted) {
            (status, cause) = (TurnStatus::Failed, Some(failure));
        } else if self.cancel_at.is_some() {
            // An agent may report a cancelled turn as ended, or as an error.
            (status, cause) = (TurnStatus::Interrupted, None);
        } else if status == TurnStatus::Completed {
            self.end_speech(single, Some(Phase::Answer));
        }
        let wait = cause.as_ref().and_then(|cause| error::wait_in(&cause.message));
        let resets_at = unix_now
            .zip(wait)
            .and_then(|(now, wait)| now.checked_add(wait.as_secs().checked_add(1)?));
        self.counter
            .replied(usage, outcome.as_ref().ok().and_then(|result| acp::model_used(result)));
        *total = self.counter.end(single, self.maker, *total);
        single.turn_ended(Ending { status, cause, resets_at });
        status
    }
}
