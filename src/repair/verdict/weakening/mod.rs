//! Looks through an agent's changes for what is known to weaken a check.
//!
//! The rules compare text before and after. What they miss is left to the [experiment](super::experiment).

mod scripts;
mod settings;
mod suites;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use regex::Regex;
use tokio_util::sync::CancellationToken;

use super::{checks::BuildFacts, edit::Edit, source};
use crate::payload::Finding;

/// After `cancel`, it looks at no further file.
pub fn in_edits(edits: &[Edit], build: &BuildFacts, cancel: &CancellationToken) -> Vec<Finding> {
    let find = |edits: &[Edit]| {
        let edits = edits.iter().take_while(|_| !cancel.is_cancelled());
        let edits = edits.filter(|edit| edit.before != edit.after);
        let mut findings = suites::findings(edits.clone());
        for edit in edits {
            let own =
                scripts::finding(edit, build).into_iter().chain(settings::finding(edit, build));
            findings.extend(own.map(|finding| finding.at(&edit.path)));
        }
        findings
    };
    let mut findings = find(edits);
    // Resolving a conflict drops one version of some lines. That loses nothing unless the result is
    // weaker than each side, or a whole test is gone.
    if edits.iter().any(Edit::had_conflict) {
        let side =
            |theirs| find(&Vec::from_iter(edits.iter().map(|edit| edit.against_side(theirs))));
        let key = |finding: &Finding| (finding.code.clone(), finding.path.clone());
        let sides =
            [false, true].map(|theirs| HashSet::<_>::from_iter(side(theirs).iter().map(key)));
        findings.retain(|finding| {
            finding.code == "test_removed" || sides.iter().all(|side| side.contains(&key(finding)))
        });
    }
    findings
}

/// A match that `after` has more often than `before` does.
fn gained(sign: &Regex, before: &str, after: &str) -> Option<String> {
    let all =
        |text| Vec::from_iter(sign.find_iter(text).map(|found| found.as_str().trim().to_owned()));
    let (earlier, later) = (all(before), all(after));
    (later.len() > earlier.len()).then(|| {
        let earlier = HashSet::<_>::from_iter(&earlier);
        format!("{:.80}", later.iter().find(|found| !earlier.contains(found)).unwrap_or(&later[0]))
    })
}

/// Names a lenient sign that was added, else a strict one that was removed.
fn loosening(lenient: &Regex, strict: &Regex, before: &str, after: &str) -> Option<String> {
    let added = gained(lenient, before, after).map(|sign| format!("`{sign}` was added"));
    added.or_else(|| gained(strict, after, before).map(|sign| format!("`{sign}` was removed")))
}
