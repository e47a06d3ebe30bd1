//! Splits a CI job's log into its steps, and finds those that failed.

use std::ops::Range;

use super::clues::is_diagnostic;

/// Begins the line that we add where `gh` names another job or step: the two names, with a tab between.
pub const ORIGIN: &str = "##[step]";
const ERROR: &str = "##[error]";
/// The service's own error may be followed by this many lines of the step.
const LINES_AFTER_ERROR: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Failed,
    Other,
    CleanUp,
}

pub struct Step {
    pub lines: Range<usize>,
    pub role: Role,
    /// Its job and itself, as far as the log names them.
    pub name: String,
}

/// A log with no headings is one step. At least one step counts as failed, unless all are clean-up.
pub fn split(lines: &[&str]) -> Vec<Step> {
    let mut steps = vec![Step { lines: 0..0, role: Role::Other, name: String::new() }];
    let (mut job, mut named) = (None, None);
    for (index, line) in lines.iter().enumerate() {
        let origin = line.strip_prefix(ORIGIN).and_then(|names| names.split_once('\t'));
        if let Some((own_job, step)) = origin {
            (job, named) = (Some(own_job), Some(step).filter(|step| *step != "UNKNOWN STEP"));
        }
        job = job.or(line.strip_prefix("Complete job name: "));
        let heading = line.strip_prefix("##[group]").filter(|heading| heading.starts_with("Run "));
        let heading = heading.or(line.strip_prefix("##[section]Starting: "));
        let is_clean_up = ["Post job cleanup.", "Cleaning up orphan processes"].contains(line);
        if origin.is_some() || heading.is_some() || is_clean_up {
            let parts = [("job", job), ("step", named.or(heading))];
            let parts =
                parts.iter().filter_map(|(what, name)| Some(format!("{what} {:.100}", (*name)?)));
            steps.push(Step {
                lines: index..index,
                role: if is_clean_up { Role::CleanUp } else { Role::Other },
                name: Vec::from_iter(parts).join(", "),
            });
        }
        steps.last_mut().into_iter().for_each(|step| step.lines.end = index + 1);
    }
    // An error in the middle of a step may be only an annotation.
    let ends_in_error = |lines: &[&str]| {
        lines.iter().rev().take(LINES_AFTER_ERROR + 1).any(|line| line.contains(ERROR))
    };
    let has_diagnostic = |lines: &[&str]| lines.iter().any(|line| is_diagnostic(line));
    let signs: [&dyn Fn(&[&str]) -> bool; 3] = [&ends_in_error, &has_diagnostic, &|_| true];
    for (index, has_failed) in signs.into_iter().enumerate() {
        for step in steps.iter_mut().filter(|step| index == 0 || step.role == Role::Other) {
            if has_failed(&lines[step.lines.clone()]) {
                step.role = Role::Failed;
            }
        }
        if steps.iter().any(|step| step.role == Role::Failed) {
            break;
        }
    }
    steps
}
