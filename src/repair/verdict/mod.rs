//! Turns what our own checks saw, before and after the agent, into a verdict and its reasons.

pub mod checks;
pub mod edit;
pub mod experiment;
mod source;
mod test_units;
pub mod weakening;

use std::collections::BTreeSet;

use self::experiment::NEEDS_CHANGED_CHECKS;
use super::{build::Built, ignored::DEPENDENCIES_CHANGED, job::Job};
use crate::{
    payload::{Finding, Verdict},
    workspace::{Change, TreePath, named, names},
};

pub struct Observations<'a> {
    pub job: &'a Job,
    pub before: &'a Built,
    pub after: &'a Built,
    pub changes: &'a [&'a Change],
    /// The conflicted files that still have markers.
    pub unresolved: &'a [TreePath],
    /// The git command that stopped at the conflicts.
    pub unfinished: Option<&'static str>,
    /// Why the last attempt's agent failed, and the cure.
    pub agent_failure: Option<&'a str>,
}

impl Observations<'_> {
    /// Adds its own findings to those that are known.
    pub fn judge(&self, findings: &mut Vec<Finding>) -> Verdict {
        let Self { job, before, after, changes, unresolved, unfinished, agent_failure } = *self;
        let (failed_before, fails_now) = (before.failure.is_some(), after.failure.is_some());
        let has = |codes: &[&str]| findings.iter().any(|finding| codes.contains(&&*finding.code));
        let has_changes = !changes.is_empty() || has(&[DEPENDENCIES_CHANGED]);
        // A test suite may print the failures of runs of its own, so this alone proves nothing.
        let hides_failures = !fails_now && after.failed_tests > 0 && has(&[NEEDS_CHANGED_CHECKS]);
        let touched =
            BTreeSet::from_iter(changes.iter().map(|change| &change.path).chain(unresolved));
        let is_untouched = |path: &&TreePath| !touched.contains(path);
        let untouched = Vec::from_iter(job.conflicts.iter().filter(is_untouched).cloned());
        let list = |paths: &[TreePath]| named(&names(paths));

        let finish = unfinished.map(|command| format!(", then run `git {command} --continue`"));

        let hint = if job.provider.runs_commands() {
            ""
        } else {
            "; it may run commands only with --auto-approve"
        };
        let (weakening, note) = (Finding::weakening, Finding::note);
        #[rustfmt::skip]
        let reasons = [
            (!fails_now && after.tests < before.tests,
                weakening("fewer_tests", format!("the build ran {} tests before, and {} now", before.tests, after.tests))),
            (hides_failures,
                weakening("failures_ignored", format!("the build passes, but reports {} failed tests", after.failed_tests))),
            (!unresolved.is_empty(),
                note("markers_left", format!("conflict markers remain in {}", list(unresolved))).in_headline()),
            (!job.conflicts.is_empty() && unresolved.is_empty() && untouched.is_empty(),
                note("conflicts_resolved", format!("no conflict marker is left; read the diff and `git add` the files{}", finish.unwrap_or_default()))),
            (!untouched.is_empty(),
                note("conflict_untouched", format!("no marker shows the conflict in {}, and the agent left it as it was", list(&untouched)))),
            (!has_changes && agent_failure.is_none(),
                note("nothing_changed", format!("the agent changed no file, unless in a folder that git ignores{hint}"))),
            (job.profile.is_none(),
                note("no_local_check", "there is no local build to check the change with".into())),
            (job.profile.is_some() && !failed_before && !fails_now,
                note("passed_before", "the build passed before too, so it does not show that the change works".into())),
            (!failed_before && fails_now,
                note("build_broken", "the build passed before the agent's changes, and fails with them".into())),
            (failed_before && fails_now && !job.is_build_alone(),
                note("build_still_fails", "the local build failed before, and still does".into())),
            (job.ci.is_some(),
                note("cloud_unverified", "the result in CI is unverified until you push".into())),
        ];
        findings.extend(
            reasons.into_iter().filter_map(|(applies, finding)| applies.then_some(finding)),
        );

        let verdict =
            if !unresolved.is_empty() || fails_now && (job.is_build_alone() || !failed_before) {
                Verdict::StillFailing
            } else if fails_now || !failed_before {
                // The build failed before the agent too, so it cannot show whether the request was met.
                Verdict::Unverified
            } else if findings.iter().any(|finding| finding.weakens) {
                Verdict::ChecksWeakened
            } else if !has_changes {
                Verdict::Flaky
            } else if !untouched.is_empty() {
                Verdict::Unverified
            } else {
                Verdict::Fixed
            };
        if let Some(failure) = agent_failure {
            let finding = note("agent_failed", failure.into());
            let has_passed = matches!(verdict, Verdict::Fixed | Verdict::ChecksWeakened);
            findings.insert(0, if has_passed { finding } else { finding.in_headline() });
        }
        verdict
    }
}
