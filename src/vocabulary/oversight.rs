//! The settings that bind a session's agent, and that can change while it runs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Budget, Rule, budget::seconds, payload::is_default};

/// This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Oversight {
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Budget,
    #[serde(skip_serializing_if = "is_default")]
    pub rules: Vec<Rule>,
    #[serde(with = "seconds", skip_serializing_if = "is_default")]
    pub ask_timeout: Option<Duration>,
}

impl Oversight {
    pub fn add_rule(&mut self, rule: Rule) {
        if !self.rules.contains(&rule) {
            self.rules.push(rule);
        }
    }
}
