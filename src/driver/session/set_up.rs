//! A new worktree's set-up command, which must succeed before the first prompt is sent.

use super::{Scope, SessionMachine, engine_state::EngineState, leaving::CloseReason};
use crate::driver::protocol::Activity;

impl SessionMachine {
    pub(super) fn due_setup(&self) -> Option<&str> {
        let command = self.setup.spec.checkout.as_ref()?.info.setup.as_deref();
        command.filter(|_| !self.memory.is_set_up && self.has_next())
    }

    /// It belongs to the prompt that waits for it.
    pub(super) fn setup_activity(&mut self, activity: Activity) {
        let begun = self.items.scopes().next().cloned();
        let scope =
            begun.or_else(|| Some(Scope::from(&self.queue.front()?.turn))).unwrap_or_default();
        match activity {
            Activity::ToolBegan(call) => self.items.begin_tool(scope, *call, &mut self.out),
            Activity::Delta { id, text } => {
                self.items.delta(self.now, &scope, &id, &text, &mut self.out)
            }
            Activity::ToolEnded(tool) => {
                self.items.tool_ended(scope, tool.0, tool.1, &mut self.out)
            }
            _ => {}
        }
    }

    pub(super) fn setup_done(&mut self) {
        self.remember(|memory| memory.is_set_up = true);
        self.engine = EngineState::down();
    }

    /// No engine has the prompt, so an interrupt need not wait for one to remember it.
    pub(super) fn end_unwanted_setup(&mut self) {
        if self.due_setup().is_some() && self.queue.front().is_some_and(|next| next.is_interrupted)
        {
            self.cancel(|prompt| prompt.is_interrupted);
            self.close(CloseReason::Stop);
        }
    }
}
