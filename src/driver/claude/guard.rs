//! Holds Claude Code to a posture, whatever the user's allow rules and added folders say.

use serde::{Deserialize, Serialize};

use crate::{
    Posture,
    driver::protocol::Opening,
    wire::claude::{ControlRequest, Reach, Settings, ToolUse, Verdict},
};

#[derive(Serialize, Deserialize)]
pub struct Guard {
    pub settings: Settings,
    /// A skill can allow commands for as long as it is loaded.
    has_used_skill: bool,
}

impl Guard {
    pub fn new() -> Self {
        Self { settings: Settings::UNKNOWN, has_used_skill: false }
    }

    pub fn judge(&mut self, plan: &Opening, hook: &ControlRequest, tool: &ToolUse) -> Verdict {
        let (spec, terms) = (&plan.spec, &plan.terms);
        let reach = tool.reach();
        self.has_used_skill |= matches!(reach, Reach::Skill);
        if plan.next_turn.options.plan {
            match &reach {
                Reach::Edits(path) if terms.is_plan_file(path) => return Verdict::LeftToClaude,
                Reach::Edits(_) | Reach::Command | Reach::Unknown => return Verdict::Refused,
                Reach::Reads(_) | Reach::Web | Reach::Skill | Reach::Nothing => {}
            }
        }
        let is_left_to_claude = match reach {
            _ if spec.posture == Posture::Unrestricted => true,
            Reach::Nothing => true,
            Reach::Reads(path) => {
                terms.boundary.as_ref().is_some_and(|boundary| boundary.contains(&path))
                    || hook.is_claudes_own(&path)
            }
            Reach::Edits(path) => terms.may_edit(&path),
            Reach::Web => spec.network,
            // Claude Code asks by itself about each of these that is not harmless. A sub-agent's
            // file can allow more.
            Reach::Command => {
                spec.posture == Posture::Ask
                    && !self.has_used_skill
                    && hook.task().is_none()
                    && !self.settings.may_allow(tool)
            }
            Reach::Skill => spec.posture == Posture::Ask && !self.settings.may_allow(tool),
            Reach::Unknown => false,
        };
        if is_left_to_claude {
            Verdict::LeftToClaude
        } else if spec.posture == Posture::Ask {
            Verdict::MustAsk
        } else {
            Verdict::Refused
        }
    }
}
