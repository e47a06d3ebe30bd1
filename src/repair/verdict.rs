//! Turns what our own checks saw, before and after the agent, into a verdict.

use crate::payload::Verdict;

#[derive(Clone, Copy)]
pub struct Seen {
    /// Whether the local build's failure was all that there was to repair.
    pub is_build_alone: bool,
    pub failed_before: bool,
    pub fails_now: bool,
    pub has_markers: bool,
    pub has_changes: bool,
    pub is_weakened: bool,
}

impl Seen {
    pub fn verdict(self) -> Verdict {
        match self {
            Self { has_markers: true, .. }
            | Self { fails_now: true, is_build_alone: true, .. }
            | Self { fails_now: true, failed_before: false, .. } => Verdict::StillFailing,
            // A build that failed all along says nothing about a request.
            Self { fails_now: true, .. } | Self { failed_before: false, .. } => Verdict::Unverified,
            Self { is_weakened: true, .. } => Verdict::ChecksWeakened,
            Self { has_changes: false, .. } => Verdict::Flaky,
            _ => Verdict::Fixed,
        }
    }
}
