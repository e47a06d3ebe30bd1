//! The payloads of a repair's own events.

use serde::{Deserialize, Serialize};

use super::{SessionId, payload::is_default};

/// The payload of `repair_stage`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RepairStage {
    /// What begins now.
    pub stage: Stage,
    /// The attempt, counted from 1.
    pub attempt: u32,
    /// Milliseconds until this attempt should be over, going by the slowest of recent runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimate_ms: Option<u64>,
}

words! {
    /// A part of a repair.
    Stage, "a stage" {
        /// Running the build as it is.
        Reproduce = "reproduce",
        /// The agent is at work.
        Agent = "agent",
        /// Running the build again.
        Verify = "verify",
    }
}

/// The payload of `repair_result`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RepairResult {
    /// The repair's id, which is that of its session.
    pub repair: SessionId,
    /// What our own runs of the build showed.
    pub verdict: Verdict,
    /// The files that the agent changed, relative to the repository's root.
    pub changed: Vec<String>,
    /// What deserves a look.
    pub findings: Vec<Finding>,
}

impl RepairResult {
    /// The first finding that the verdict is not to be shown without. A `fixed` with none is a plain fix.
    pub fn caveat(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.headline)
    }
}

words! {
    /// How a repair ended.
    Verdict, "a verdict" {
        /// The build passed at the first try. No agent was started.
        AlreadyPassing = "already_passing",
        /// The build failed, then passed with no file changed.
        Flaky = "flaky",
        /// The build failed before the agent's changes, and passes with them.
        Fixed = "fixed",
        /// The build passes, but the agent loosened what it checks.
        ChecksWeakened = "checks_weakened",
        /// The build fails, or conflict markers remain.
        StillFailing = "still_failing",
        /// No local check tells whether the agent succeeded.
        Unverified = "unverified",
        /// The repair was cancelled or declined.
        Cancelled = "cancelled",
    }
}

/// One thing that a repair noticed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Finding {
    /// A stable word to match on, such as `test_skipped`.
    pub code: String,
    /// The file concerned, relative to the repository's root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The same for people.
    pub message: String,
    /// Whether it makes a passing build count for less.
    pub weakens: bool,
    /// Whether the verdict is not to be shown without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headline: bool,
}

impl Finding {
    pub(crate) fn note(code: &str, message: impl Into<String>) -> Self {
        Self {
            code: code.into(),
            path: None,
            message: message.into(),
            weakens: false,
            headline: false,
        }
    }

    pub(crate) fn in_headline(self) -> Self {
        Self { headline: true, ..self }
    }
}

#[cfg(feature = "repair")]
impl Finding {
    pub(crate) fn weakening(code: &str, message: impl Into<String>) -> Self {
        Self { weakens: true, ..Self::note(code, message) }
    }

    pub(crate) fn at(self, path: &str) -> Self {
        Self { path: Some(path.into()), ..self }
    }
}
