//! Running with nobody watching: usage, budgets, rules, the feed and search.

pub mod budgets;
pub mod feed;
pub mod rules;
pub mod search;
pub mod usage;

use serde_json::json;
use turnwire::{Family, Posture, SessionSpec};

use crate::support::Lab;

/// Each call to the scripted model uses this many tokens.
pub const CALL: u64 = 15;

impl Lab {
    pub fn unrestricted(&self) -> SessionSpec {
        // As root, Claude Code is unrestricted only with this.
        self.set("IS_SANDBOX", "1");
        self.spec().posture(Posture::Unrestricted)
    }

    /// Those that a turn made, not those for a title or the like.
    pub fn calls(&self) -> u64 {
        self.model().requests().iter().filter(|request| !request.tools().is_empty()).count() as u64
    }

    /// The directive that gives a sub-agent this script, and waits for it.
    pub fn delegate(&self, script: &str) -> String {
        if self.family == Family::CLAUDE {
            format!(
                "call: Agent {}",
                json!({"description": "d", "prompt": script, "subagent_type": "general-purpose"})
            )
        } else {
            format!("call: spawn_agent {}\nrun: sleep 2", json!({"message": script}))
        }
    }
}

/// A turn that would make 30 calls, each with a command.
pub fn runaway() -> String {
    "run: echo ran >> runs; sleep 0.3\n".repeat(30)
}
