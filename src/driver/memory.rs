//! What a session remembers of the engine's side of the conversation.
//!
//! This is a stored format: a key may be added, with a default, and none may change its meaning.

use serde::{Deserialize, Serialize};

use crate::{
    TurnId,
    payload::{Message, Usage},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub handle: Option<String>,
    /// The handle to copy while the engine has saved nothing under our own.
    pub fork_of: Option<String>,
    /// Where that copy ends, in the engine's own terms. `None` for all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fork_point: Option<String>,
    /// What the agent is told with its next prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Whether its worktree's set-up has succeeded.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_set_up: bool,
    /// Whether the engine has anything to remember. If so, it is never replaced by a new one.
    pub used: bool,
    /// Whether the session's folder has changed since the engine last had the conversation open.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_moved: bool,
    /// Whether the engine was last put into its plan mode.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_planning: bool,
    /// Whether a turn has had a model of its own, which Claude Code would go on with when it resumes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub had_other_model: bool,
    /// The fingerprint of the session's instructions, as codex last got them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<u64>,
    /// The newest prompt that the engine took.
    pub last_taken: Option<TurnId>,
    pub receipts: Receipts,
    pub hold: Option<Hold>,
    /// What to go back to after a turn with its own model or effort.
    pub defaults: Option<ModelChoice>,
    /// The engine's running total of tokens.
    pub usage: Option<Usage>,
}

impl Memory {
    /// Whether the conversation was begun elsewhere, and has had no prompt from us.
    pub fn is_newly_adopted(&self) -> bool {
        self.handle.is_some() && self.used && self.last_taken.is_none() && self.fork_of.is_none()
    }

    /// For a conversation that starts afresh.
    pub fn clear(&mut self) {
        *self = Self { is_set_up: self.is_set_up, ..Self::default() };
    }

    pub fn tell(&mut self, note: &str) {
        self.note = Some(self.note.take().map_or(note.into(), |first| format!("{first}\n{note}")));
    }
}

/// The engine's report that it has a prompt. Its file for the thread may not show the prompt yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub prompt: TurnId,
    /// The engine's own id for the turn that the prompt is in.
    pub engine_turn: Option<String>,
}

/// The last receipt of each of the newest turns. A prompt in doubt comes after all of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipts(Vec<Receipt>);

impl Receipts {
    /// More than one, since a whole turn can die with the engine.
    const KEPT: usize = 4;

    pub fn add(&mut self, receipt: Receipt) {
        self.0.retain(|older| older.engine_turn != receipt.engine_turn);
        self.0.insert(0, receipt);
        self.0.truncate(Self::KEPT);
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Receipt> {
        self.0.iter()
    }
}

/// The queue waits, because the next prompt would fail as the last one did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// In Unix seconds.
    pub until: Option<u64>,
    pub cause: Message,
    /// The last place in the queue whose prompt has had its `queue_held` notice.
    pub told: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelChoice {
    pub model: String,
    pub effort: Option<String>,
}
