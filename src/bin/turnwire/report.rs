//! Turns a repair's own events into text for people.

use std::time::Duration;

use turnwire::payload::{RepairResult, RepairStage, Stage, Verdict};

use crate::{
    listing::with_code,
    terminal::{BAD, BOLD, DIM, GOOD, WARN, labelled, paint},
};

const NAMED_FILES: usize = 40;

pub fn stage(stage: &RepairStage, elapsed: Duration) -> String {
    let heading = match stage.stage {
        Stage::Reproduce => "Running the build",
        Stage::Agent => "Starting the agent",
        _ => "Running the build again",
    };
    let estimate = stage
        .estimate_ms
        .map_or(String::new(), |millis| format!(", {}", finish(Duration::from_millis(millis))));
    format!(
        "{} {}",
        paint(BOLD, heading),
        paint(DIM, &format!("({} elapsed{estimate})", rounded(elapsed)))
    )
}

pub fn finish(left: Duration) -> String {
    if left.is_zero() {
        "taking longer than earlier runs".into()
    } else {
        format!("should be done within {}", rounded(left + Duration::from_millis(999)))
    }
}

fn rounded(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs())).to_string()
}

pub fn result(result: &RepairResult, elapsed: Duration) -> Vec<String> {
    let (style, meaning) = match result.verdict {
        Verdict::AlreadyPassing => (GOOD, "the build passes as it is"),
        Verdict::Fixed => (GOOD, "the build failed, and passes with the agent's changes"),
        Verdict::Flaky => (WARN, "the build failed, then passed with no file changed"),
        Verdict::ChecksWeakened => (BAD, "the build passes, but it checks less than it did"),
        Verdict::StillFailing => (BAD, "the build fails"),
        Verdict::Cancelled => (WARN, "nothing was verified"),
        _ => (WARN, "no local check shows whether the change works"),
    };
    let caveat = result.caveat();
    let mut lines = vec![labelled(
        if caveat.is_some() && style == GOOD { WARN } else { style }.bold(),
        &format!("{}:", with_code(result.verdict, caveat.map(|finding| &finding.code))),
        &format!("{} ({})", caveat.map_or(meaning, |finding| &finding.message), rounded(elapsed)),
    )];
    for finding in result.findings.iter().filter(|finding| Some(*finding) != caveat) {
        let place = finding.path.as_ref().map_or(String::new(), |path| format!("{path}: "));
        let (style, label) = if finding.weakens { (BAD, "  weakened:") } else { (WARN, "  note:") };
        lines.push(labelled(style, label, &format!("{place}{}", finding.message)));
    }
    lines.extend(
        result.changed.iter().take(NAMED_FILES).map(|path| labelled(DIM, "  changed:", path)),
    );
    if let more @ 1.. = result.changed.len().saturating_sub(NAMED_FILES) {
        lines.push(paint(DIM, &format!("  and {more} more")));
    }
    // After a crash, the finding says how to undo.
    if !result.changed.is_empty() && caveat.is_none_or(|finding| finding.code != "crashed") {
        lines.push(paint(DIM, &format!("  `turnwire undo {}` puts them back", result.repair)));
    }
    lines
}
