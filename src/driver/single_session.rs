//! What the dialects of engines that serve one session a process have in common.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use serde::{Deserialize, Serialize};

use super::{
    protocol::{Activity, DialectOutput, Ending, LeaseId, Opened, Opening, Report},
    saving,
    terms::Terms,
};
use crate::{
    Error, ErrorKind, Limits, Payload, TurnStatus,
    payload::{Message, Refusal},
    wire::salvage,
};

#[derive(Serialize, Deserialize)]
pub struct SingleSession {
    #[serde(with = "saving")]
    pub limits: Arc<Limits>,
    pub lease_id: LeaseId,
    #[serde(skip)]
    pub output: VecDeque<DialectOutput>,
    /// Until the conversation is open.
    #[serde(with = "saving")]
    pub startup_deadline: Option<Instant>,
    skipped_frames: u64,
}

impl SingleSession {
    pub fn new(now: Instant, limits: Arc<Limits>) -> Self {
        Self {
            startup_deadline: Some(now + limits.startup),
            limits,
            lease_id: 0,
            output: VecDeque::new(),
            skipped_frames: 0,
        }
    }

    pub fn write(&mut self, frame: String) {
        self.output.push_back(DialectOutput::Write(frame));
    }

    pub fn report(&mut self, report: Report) {
        self.output.push_back(DialectOutput::Report(self.lease_id, report));
    }

    pub fn activity(&mut self, activity: Activity) {
        self.report(Report::Activity(None, activity));
    }

    pub fn event(&mut self, payload: Payload) {
        self.activity(Activity::Event(payload));
    }

    pub fn notice(&mut self, notice: Message) {
        self.event(Payload::Notice(notice));
    }

    pub fn refused(&mut self, method: &str, reason: &str) {
        let refusal = Refusal { method: method.into(), reason: reason.into() };
        self.event(Payload::RequestRefused(refusal));
    }

    pub fn opened(&mut self, plan: &Opening, version: String, handle: String, resumed: bool) {
        self.startup_deadline = None;
        let Terms { sandbox, approval_policy, note, began_in, model, .. } = plan.terms.clone();
        self.output.push_back(DialectOutput::Ready);
        let opened = Opened {
            version,
            handle,
            resumed,
            sandbox,
            approval_policy,
            posture_note: note,
            model,
            defaults: None,
            began_in,
        };
        self.report(Report::Opened(Box::new(opened)));
        if let Some((prompt, _)) = plan.in_doubt.clone() {
            let cause = Message::new(
                "outcome_unknown",
                "this engine cannot be asked whether the prompt reached it",
            );
            self.report(Report::Dropped(prompt, TurnStatus::Lost, cause));
        }
        self.report(Report::CaughtUp);
    }

    pub fn starting_afresh(&mut self) {
        let message = "the engine ended before it had saved or answered the first prompt, so the conversation starts afresh";
        self.notice(Message::new("started_afresh", message));
    }

    pub fn open_failed(&mut self, error: Error) {
        self.startup_deadline = None;
        self.report(Report::OpenFailed(error));
    }

    pub fn logged_out(&mut self, plan: &Opening) {
        let message = format!("{} is not logged in; {}", plan.spec.family, plan.terms.login_advice);
        self.open_failed(Error::new(ErrorKind::LoggedOut, message));
    }

    pub fn turn_ended(&mut self, ending: Ending) {
        if let Some(cause) = &ending.cause {
            self.event(Payload::Error(cause.clone()));
        }
        self.report(Report::TurnEnded(ending));
    }

    pub fn frame_skipped(&mut self, why: &str) {
        self.skipped_frames += 1;
        if let Some(notice) = salvage::skip_notice(self.skipped_frames, why) {
            self.notice(notice);
        }
    }

    pub fn check_startup(&mut self, now: Instant) {
        if self.startup_deadline.take_if(|deadline| *deadline <= now).is_some() {
            let limit = humantime::format_duration(self.limits.startup);
            let message =
                format!("the engine did not open the session within {limit} (the limit `startup`)");
            self.output.push_back(DialectOutput::Broken(Error::new(ErrorKind::Timeout, message)));
        }
    }
}
