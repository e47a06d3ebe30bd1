//! Opens the conversation: the handshake, then Claude Code's settings.

use super::ClaudeConnection;
use crate::{
    Error, Posture,
    driver::protocol::Report,
    payload::Message,
    wire::claude::{self, Settings},
};

impl ClaudeConnection {
    pub(super) fn ready(&mut self, version: String, is_logged_out: bool) {
        let Some(plan) = self.plan.as_ref().filter(|_| self.single.startup_deadline.is_some())
        else {
            return;
        };
        if is_logged_out {
            return self.single.logged_out(plan);
        }
        self.version = Some(version);
        self.single.write(claude::read_settings());
    }

    pub(super) fn opened(&mut self, mut settings: Settings) {
        let Some((plan, version)) = self.plan.as_mut().zip(self.version.take()) else { return };
        if settings.has_hooks && plan.spec.posture != Posture::Unrestricted {
            plan.terms.add_note("Your own hooks run, whatever the posture.");
        }
        plan.terms.model = settings.model.take();
        let handle =
            plan.fresh_handle.clone().or_else(|| plan.memory.handle.clone()).unwrap_or_default();
        let is_resumed = plan.fresh_handle.is_none() || plan.memory.fork_of.is_some();
        self.single.opened(plan, version, handle, is_resumed);
        if plan.next_turn.options.model.is_some() {
            self.single.report(Report::OtherModel);
        }
        settings
            .errors
            .drain(..)
            .for_each(|error| self.single.notice(Message::new("engine_warning", error)));
        self.guard.settings = settings;
    }

    pub(super) fn start_failed(&mut self, why: &str, has_no_history: bool) {
        if has_no_history && self.plan.as_ref().is_some_and(|plan| !plan.memory.used) {
            self.single.starting_afresh();
            self.single.report(Report::Forgotten);
            let error = Error::engine("restarting claude for a new conversation");
            return self.single.report(Report::Gone { error, transient: true });
        }
        self.single.open_failed(Error::engine(format!(
            "claude could not resume or start the session: {why}"
        )));
    }
}
