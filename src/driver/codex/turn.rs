//! A thread's turn, from `turn/start` to its one ending.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    link::{Link, Purpose},
    thread::Thread,
};
use crate::{
    TurnId, TurnStatus,
    driver::{
        calls::CallError,
        memory::{ModelChoice, Receipt},
        protocol::{Ending, Report, carry},
        saving,
    },
    payload::Message,
    vocabulary::{Content, Part},
    wire::codex::{
        TurnInterruptParams, TurnStartParams, UserInput, notification::TurnRecord, params::Call,
        posture::Release, reply, strict_schema,
    },
};

/// How long an early interrupt waits for codex to record the prompt.
const INTERRUPT_HOLD: Duration = Duration::from_secs(3);
/// A prompt that codex is merely slow to take has joined one of its turns by then.
const DROP_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Default, Serialize, Deserialize)]
pub struct Turn {
    /// `None` when codex began it unasked.
    pub prompt: Option<TurnId>,
    pub is_compaction: bool,
    /// The id in `turn/started`.
    pub id: Option<String>,
    /// The id in the reply to `turn/start`. It differs when codex began a turn of its own at the
    /// same moment.
    pub promised: Option<String>,
    pub awaits_reply: bool,
    pub is_announced: bool,
    pub is_taken: bool,
    /// Whether codex has said that the thread is idle.
    pub seems_over: bool,
    /// How many history reads have not shown whether the turn ended.
    pub doubts: u32,
    /// When the first turn of codex's own ended without the prompt.
    #[serde(default, with = "saving")]
    pub first_passed_at: Option<Instant>,
    /// Another has ended without it, [`DROP_PATIENCE`] later or more.
    #[serde(default)]
    pub is_overdue: bool,
    pub interrupt: Interrupt,
    /// A `turn/completed` that arrived before the reply to `turn/start`.
    pub early_ending: Option<TurnRecord>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Interrupt {
    #[default]
    Unwanted,
    /// Codex 0.147 forgets a prompt that is interrupted before its `userMessage` item completes.
    Held {
        #[serde(with = "saving")]
        until: Instant,
    },
    Sent,
}

impl Turn {
    pub fn interrupt_due(&self) -> Option<Instant> {
        match self.interrupt {
            Interrupt::Held { until } if !self.awaits_reply => Some(until),
            _ => None,
        }
    }

    /// Whether a whole turn of codex's own has run without the prompt. Codex 0.147 can drop one that
    /// arrives just as such a turn begins.
    pub fn is_passed_over(&self) -> bool {
        self.is_overdue && !self.is_confirmed()
    }

    /// Whether the turn that codex is running is known to be the one for our prompt.
    fn is_confirmed(&self) -> bool {
        self.is_taken || self.id.is_some() && self.id == self.promised
    }
}

impl Thread {
    pub(super) fn start(&mut self, link: &mut Link, prompt: TurnId, content: Content) {
        if !self.is_free(link, &prompt) {
            return;
        }
        let options = content.options.clone();
        let schema = match options.output_schema.map(|schema| self.strict(link, schema)).transpose()
        {
            Ok(schema) => schema,
            Err(cause) => return link.report(Report::Dropped(prompt, TurnStatus::Failed, cause)),
        };
        let Some(input) = input(link, &prompt, content) else { return };
        let mut params = TurnStartParams::new(&self.id, input);
        params.client_user_message_id = Some(prompt.to_string());
        params.output_schema = schema;

        // Codex keeps a turn's model and effort for later turns, so each turn undoes the last.
        let wanted = ModelChoice {
            model: options.model.unwrap_or_else(|| self.defaults.model.clone()),
            effort: options.effort.or_else(|| self.defaults.effort.clone()),
        };
        if wanted != self.in_force || wanted != self.defaults {
            params.model = Some(wanted.model.clone());
            params.effort.clone_from(&wanted.effort);
            if wanted.effort.is_none() && self.in_force.effort.is_some() {
                params.unset_effort(&wanted.model);
            }
        }
        // The same holds for its plan mode.
        if options.plan || self.is_planning {
            params.set_plan_mode(options.plan, &wanted.model, wanted.effort.as_deref());
            self.is_planning = options.plan;
            link.report(Report::Planning(options.plan));
        }
        self.in_force = wanted;
        // Any setting in a turn makes codex read its configuration again, which takes 5 ms.
        if options.plan || options.review.is_some() {
            self.confinement.apply_read_only_to(&mut params);
        } else if !self.is_sealed || params.model.is_some() {
            self.confinement.apply_to(&mut params);
        }
        link.call(params, Purpose::Start(prompt.clone()));
        self.turn = Some(Turn { prompt: Some(prompt), awaits_reply: true, ..Turn::default() });
    }

    /// Another provider may well take a schema that cannot be made strict.
    fn strict(&self, link: &mut Link, schema: Value) -> Result<Value, Message> {
        match strict_schema::fit(&schema) {
            Ok(fitted) => {
                if !fitted.now_required.is_empty() {
                    let message = format!(
                        "strict mode has no optional keys, so the answer will have these too: {:.2000}",
                        fitted.now_required.join(", ")
                    );
                    link.notice(None, Message::new("schema_narrowed", message));
                }
                Ok(fitted.schema)
            }
            Err(why) if self.is_strict => Err(Message::new(
                "invalid_input",
                format!("OpenAI's strict mode would refuse the output schema: {why}"),
            )),
            Err(_) => Ok(schema),
        }
    }

    pub(super) fn compact(&mut self, link: &mut Link, id: TurnId) {
        if self.is_free(link, &id) {
            link.call(Call::compact(&self.id), Purpose::Start(id.clone()));
            self.turn = Some(Turn {
                prompt: Some(id),
                is_compaction: true,
                awaits_reply: true,
                ..Turn::default()
            });
        }
    }

    /// `turn/start` on a busy thread would steer it, so the prompt goes back instead.
    fn is_free(&self, link: &mut Link, prompt: &TurnId) -> bool {
        let is_free = self.turn.is_none() && self.ending.is_none();
        if is_free {
            link.withdraw_turn_calls();
        } else {
            link.report(Report::Returned(prompt.clone()));
        }
        is_free
    }

    pub(super) fn start_replied(
        &mut self,
        link: &mut Link,
        prompt: &TurnId,
        outcome: Result<&str, CallError>,
    ) {
        let Some(turn) = self.turn.as_mut().filter(|turn| turn.prompt.as_ref() == Some(prompt))
        else {
            return;
        };
        turn.awaits_reply = false;
        match outcome {
            Ok(result) => {
                turn.promised = Some(reply::started_turn(result));
                if turn.id.is_none() {
                    self.check_at = Some(link.now + link.limits.call);
                }
                if let Interrupt::Held { until } = &mut turn.interrupt {
                    *until = link.now + INTERRUPT_HOLD;
                }
                if let Some(record) = turn.early_ending.take() {
                    self.turn_completed(link, record);
                }
            }
            Err(CallError::Unanswered) => {
                turn.seems_over |= turn.id.is_none();
                self.check(link);
            }
            Err(error) => {
                let cause =
                    Message::new("prompt_refused", format!("codex refused the prompt: {error}"));
                self.finish(link, TurnStatus::Failed, Some(cause));
            }
        }
    }

    pub(super) fn steer(&mut self, link: &mut Link, prompt: TurnId, content: Content) {
        let steerable = |turn: &&Turn| turn.interrupt == Interrupt::Unwanted;
        let Some(running) = self.turn.as_ref().filter(steerable).and_then(|turn| turn.id.as_ref())
        else {
            return link.report(Report::Returned(prompt));
        };
        let Some(input) = input(link, &prompt, content) else { return };
        link.call(
            Call::steer(&self.id, running, prompt.as_str(), &input),
            Purpose::Steer(prompt.clone()),
        );
        self.steer = Some(prompt);
    }

    pub(super) fn steer_replied(
        &mut self,
        link: &mut Link,
        prompt: &TurnId,
        outcome: Result<&str, CallError>,
    ) {
        if matches!(outcome, Err(CallError::Refused(_)))
            && self.take_steer(prompt.as_str()).is_some()
        {
            link.report(Report::Returned(prompt.clone()));
        }
    }

    pub(super) fn take_steer(&mut self, id: &str) -> Option<TurnId> {
        self.steer.take_if(|steer| steer.as_str() == id)
    }

    pub(super) fn interrupt(&mut self, link: &mut Link) {
        match &mut self.turn {
            Some(turn) if turn.interrupt == Interrupt::Unwanted => {
                turn.interrupt = Interrupt::Held { until: link.now + INTERRUPT_HOLD };
                self.send_interrupt_if_due(link);
            }
            Some(_) => {}
            None => link.call(Call::end_commands(&self.id), Purpose::Interrupt),
        }
    }

    pub(super) fn send_interrupt_if_due(&mut self, link: &mut Link) {
        let Some(turn) = &mut self.turn else { return };
        let is_held = matches!(turn.interrupt, Interrupt::Held { .. });
        if is_held && turn.is_taken && turn.id.is_some()
            || turn.interrupt_due().is_some_and(|due| due <= link.now)
        {
            turn.interrupt = Interrupt::Sent;
            link.call(
                TurnInterruptParams::new(&self.id, turn.id.clone().unwrap_or_default()),
                Purpose::Interrupt,
            );
        }
    }

    pub(super) fn turn_started(&mut self, link: &mut Link, id: String) {
        if self.last_ended.as_ref() == Some(&id) {
            return;
        }
        if self.turn.as_ref().is_some_and(|turn| {
            turn.is_confirmed() && turn.id.as_ref().is_some_and(|old| *old != id)
        }) {
            let cause =
                Message::new("ending_missed", "codex began another turn without ending this one");
            self.finish(link, TurnStatus::Lost, Some(cause));
        }
        self.report_ending(link);
        let turn = self.turn.get_or_insert_default();
        (turn.id, turn.seems_over, turn.early_ending) = (Some(id), false, None);
        let has_no_prompt = turn.prompt.is_none() || turn.is_compaction;
        self.check_at = None;
        self.announce(link);
        if has_no_prompt {
            self.take(link);
        }
    }

    pub(super) fn announce(&mut self, link: &mut Link) {
        if let Some(turn) = self.turn.as_mut().filter(|turn| !turn.is_announced) {
            turn.is_announced = true;
            link.report(Report::TurnStarted(turn.prompt.clone()));
        }
    }

    pub(super) fn message_recorded(
        &mut self,
        link: &mut Link,
        client_id: &str,
        in_turn: Option<String>,
    ) {
        let engine_turn = in_turn.or_else(|| self.turn.as_ref()?.id.clone());
        if let Some(steer) = self.take_steer(client_id) {
            self.merge(link, Receipt { prompt: steer, engine_turn });
        } else if let Some(turn) = &mut self.turn
            && turn.prompt.as_ref().is_some_and(|id| id.as_str() == client_id)
        {
            // It may have joined a turn of codex's own whose start we missed.
            turn.id = engine_turn;
            self.take(link);
        }
    }

    /// The model's answer proves that the prompt arrived, even if its item was missed.
    pub(super) fn model_responded(&mut self, link: &mut Link) {
        if self.turn.as_ref().is_some_and(Turn::is_confirmed) {
            self.take(link);
        }
    }

    pub(super) fn take(&mut self, link: &mut Link) {
        self.announce(link);
        if let Some(turn) = self.turn.as_mut().filter(|turn| !turn.is_taken) {
            turn.is_taken = true;
            turn.id = turn.id.take().or_else(|| turn.promised.clone());
            turn.id.iter().for_each(|id| link.report(Report::EngineTurn(id.clone())));
            if let Some(prompt) = turn.prompt.clone() {
                if !turn.is_compaction {
                    let receipt = Receipt { prompt: prompt.clone(), engine_turn: turn.id.clone() };
                    self.keep(link, receipt);
                }
                link.report(Report::Taken(prompt));
            }
        }
        self.send_interrupt_if_due(link);
    }

    pub(super) fn merge(&mut self, link: &mut Link, steer: Receipt) {
        self.keep(link, steer.clone());
        link.report(Report::Merged(steer.prompt));
    }

    fn keep(&mut self, link: &mut Link, receipt: Receipt) {
        self.receipts.add(receipt.clone());
        link.report(Report::Receipt(receipt));
    }

    pub(super) fn turn_completed(&mut self, link: &mut Link, record: TurnRecord) {
        let Some(turn) = &mut self.turn else { return };
        let is_named = |id: &Option<String>| id.as_ref() == Some(&record.id);
        if turn.is_taken && is_named(&turn.id) || is_named(&turn.promised) {
            self.announce(link);
            self.last_ended = Some(record.id.clone());
            let (status, cause) = record.outcome();
            self.finish(link, status, cause);
        } else if is_named(&turn.id) && turn.awaits_reply {
            turn.early_ending = Some(record);
        } else if is_named(&turn.id) {
            // That turn was codex's own. Our prompt either gets a later turn, or was merged into that one.
            turn.id = None;
            turn.is_overdue |=
                link.now >= *turn.first_passed_at.get_or_insert(link.now) + DROP_PATIENCE;
            // Codex may never be idle for long enough to be checked then.
            let is_due = turn.is_passed_over() && self.lookup.is_none();
            self.went_idle(link);
            if is_due {
                self.check(link);
            }
        }
    }

    pub(super) fn went_idle(&mut self, link: &mut Link) {
        if let Some(turn) = &mut self.turn {
            turn.seems_over = true;
            self.check_soon(link);
        }
    }

    pub(super) fn finish(&mut self, link: &mut Link, status: TurnStatus, cause: Option<Message>) {
        let Some(turn) = self.turn.take() else { return };
        link.withdraw_turn_calls();
        self.check_at = None;
        self.ending_turn = turn.id.clone().filter(|_| turn.is_taken && !turn.is_compaction);
        self.last_ended = turn.id.or(self.last_ended.take());
        self.edits.turn_ended(link);
        self.unreported.flush(link);
        self.abandon_requests(link, &self.id.clone());
        if let (false, Some(prompt), Some(cause)) = (turn.is_announced, turn.prompt, &cause) {
            link.report(Report::Dropped(prompt, status, cause.clone()));
        } else {
            let is_out_of_quota = self.ending.insert(Ending::new(status, cause)).is_out_of_quota();
            if status == TurnStatus::Interrupted || turn.interrupt != Interrupt::Unwanted {
                // An interrupt leaves the turn's commands running.
                link.call(Call::end_commands(&self.id), Purpose::EndCommands);
            } else if is_out_of_quota {
                // Codex does not always notify us of the reset time, so ask for it.
                link.call(Call::read_rate_limits(), Purpose::Quotas);
            } else {
                self.complete_ending(link);
            }
        }
        if self.steer.is_some() {
            self.check(link);
        }
    }

    pub(super) fn complete_ending(&mut self, link: &mut Link) {
        let turn = self.ending_turn.take().filter(|_| self.ending.is_some());
        if !turn.is_some_and(|turn| self.seek_unreported(link, &self.id, &turn)) {
            self.report_ending(link);
        }
    }

    pub(super) fn report_ending(&mut self, link: &mut Link) {
        if let Some(ending) = self.ending.take() {
            let resets_at = link.quotas.resets_at().filter(|_| ending.is_out_of_quota());
            link.report(Report::TurnEnded(Ending { resets_at, ..ending }));
        }
    }
}

/// The prompt in codex's shapes, unless nothing is left of it that this codex can carry.
fn input(link: &mut Link, prompt: &TurnId, content: Content) -> Option<Vec<UserInput>> {
    let takes_audio = Release::of(&link.version).takes_audio();
    let carried = content.carried(
        |media_type| takes_audio || !media_type.starts_with("audio/"),
        &format!("codex {}", link.version),
    );
    let shape = |part| match part {
        Part::Text { text } | Part::Patch { text, .. } => Some(UserInput::Text { text }),
        Part::Skill { name, path, .. } => Some(UserInput::Skill { name, path }),
        Part::Dropped { name } => Some(UserInput::Text { text: Part::dropped_note(&name) }),
        Part::Media { media_type, bytes, .. } => UserInput::media(&media_type, &bytes),
    };
    Some(
        carry(prompt, carried, |report| link.report(report))?
            .into_iter()
            .filter_map(shape)
            .collect(),
    )
}
