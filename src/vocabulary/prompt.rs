//! What a caller sends, and the checked form in which it reaches an engine.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Budget, ReviewTarget, TurnId};

/// A message for the agent.
#[derive(Clone)]
#[must_use]
pub struct Prompt {
    pub(crate) text: String,
    pub(crate) attachments: Vec<Attachment>,
    pub(crate) skills: Vec<String>,
    pub(crate) key: Option<String>,
    pub(crate) id: Option<TurnId>,
    pub(crate) mode: Mode,
    pub(crate) approve: ApprovalPolicy,
    pub(crate) budget: Budget,
    pub(crate) options: TurnOptions,
}

impl Prompt {
    /// A prompt of text. It may be empty if something is attached.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            attachments: Vec::new(),
            skills: Vec::new(),
            key: None,
            id: None,
            mode: Mode::Queue,
            approve: ApprovalPolicy::Ask,
            budget: Budget::new(),
            options: TurnOptions::default(),
        }
    }

    /// Adds an attachment. One that the engine cannot carry is left out with a `notice`.
    pub fn attach(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment);
        self
    }

    /// Makes a retry harmless, across restarts too: the same key and content give the first turn
    /// again, and the same key with other content is a [`Conflict`](crate::ErrorKind::Conflict).
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Gives the turn an id of the caller's own. A retry under the same id is harmless too.
    pub fn id(mut self, id: TurnId) -> Self {
        self.id = Some(id);
        self
    }

    /// Chooses between waiting for a turn of its own (the default) and steering the running one.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Says who answers this turn's asks. By default they are parked.
    pub fn approve(mut self, policy: ApprovalPolicy) -> Self {
        self.approve = policy;
        self
    }

    /// Interrupts the turn, with the code `budget_spent`, if it goes on past one of these limits.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.budget = budget;
        self
    }

    /// Uses another model for this turn alone.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.options.model = Some(model.into());
        self
    }

    /// Uses another reasoning effort, such as `low` or `high`, for this turn alone.
    pub fn effort(mut self, effort: impl Into<String>) -> Self {
        self.options.effort = Some(effort.into());
        self
    }

    /// Asks the model for an answer that fits this JSON Schema.
    pub fn output_schema(mut self, schema: Value) -> Self {
        self.options.output_schema = Some(schema);
        self
    }

    /// Has the agent plan in this turn, and edit nothing. Its plan comes as a `proposed_plan` event.
    pub fn plan(mut self, plan: bool) -> Self {
        self.options.plan = plan;
        self
    }

    /// Has the agent review these changes as they are when the turn begins, and edit nothing. Its findings
    /// come as a `review` event. The prompt's text may be empty, or say what to look for.
    pub fn review(mut self, target: ReviewTarget) -> Self {
        self.options.review = Some(target);
        self
    }

    /// Invokes one of the session's [skills](crate::Session::skills).
    pub fn skill(mut self, name: impl Into<String>) -> Self {
        self.skills.push(name.into());
        self
    }
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}

impl fmt::Debug for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prompt")
            .field("attachments", &self.attachments)
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}

/// A file that goes with a prompt. Its type is found from its content, not from its name.
#[derive(Clone)]
pub struct Attachment {
    pub(crate) name: String,
    pub(crate) bytes: Vec<u8>,
}

impl Attachment {
    /// An attachment called `name`.
    pub fn new(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), bytes: bytes.into() }
    }
}

impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attachment").field("name", &self.name).finish_non_exhaustive()
    }
}

words! {
    /// What a prompt does when a turn is running.
    Mode, "a mode" {
        /// It waits for a turn of its own.
        Queue = "queue",
        /// It joins the running turn and ends as `merged`. If it cannot, it is queued.
        Steer = "steer",
    }
}

words! {
    /// Who answers a turn's asks. Calls to host tools are always parked.
    ApprovalPolicy, "an approval policy" {
        /// Park each one until someone answers.
        Ask = "ask",
        /// Accept commands, file changes and tools; decline whatever needs a person's input.
        Accept = "accept",
        /// Decline them all.
        Decline = "decline",
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TurnOptions {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plan: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewTarget>,
}

/// A prompt after checking: what a dialect turns into its engine's input.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Content {
    pub parts: Vec<Part>,
    #[serde(flatten)]
    pub options: TurnOptions,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Part {
    Text {
        text: String,
    },
    Media {
        name: String,
        media_type: String,
        /// Stored apart, as a blob.
        #[serde(skip)]
        bytes: Vec<u8>,
    },
    /// An attachment that was left out, of which the model is told.
    Dropped {
        name: String,
    },
    Skill {
        name: String,
        path: String,
        /// Empty for an engine that reads the file itself.
        text: String,
    },
    /// One file's changes, for a reviewer that cannot run git.
    Patch {
        path: String,
        text: String,
    },
}

impl Content {
    /// Whether a caller sent the same for both. A skill's file may have changed or moved in between.
    pub fn is_same_prompt(&self, other: &Self) -> bool {
        let is_same = |pair: (&Part, &Part)| match pair {
            (Part::Skill { name, .. }, Part::Skill { name: other, .. }) => name == other,
            (part, other) => part == other,
        };
        self.options == other.options
            && self.parts.len() == other.parts.len()
            && self.parts.iter().zip(&other.parts).all(is_same)
    }

    /// Its parts without the media that `engine` turns out not to carry, and why each was left out.
    pub fn carried(self, carries: impl Fn(&str) -> bool, engine: &str) -> (Vec<Part>, Vec<String>) {
        let mut reasons = Vec::new();
        let keep_or_drop = |part| match part {
            Part::Media { name, media_type, .. } if !carries(&media_type) => {
                reasons.push(format!("{name} was left out: {engine} cannot carry {media_type}"));
                Part::Dropped { name }
            }
            part => part,
        };
        (self.parts.into_iter().map(keep_or_drop).collect(), reasons)
    }
}

impl Part {
    pub fn dropped_note(name: &str) -> String {
        format!("[The user attached {}, but it could not be delivered to you.]", Value::from(name))
    }
}
