//! Splits a CI job's log into its steps, and finds those that failed.

use std::ops::Range;

use super::clues::is_diagnostic;

/// Begins the line that we add where `gh` names another job or step: the two names, with a tab between.
pub const ORIGIN: &str = "##[step]";
const ERROR: &str = "##[error]";
/// GitLab marks no error. A job fails by its script, which these stages follow.
const GITLAB_SCRIPT: &str = "Executing \"step_script\" stage";
const AFTER_GITLAB_SCRIPT: [&str; 3] =
    ["Running after_script", "Uploading artifacts for", "Cleaning up project directory"];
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
        let is_script = line.starts_with(GITLAB_SCRIPT);
        let is_of_gitlab =
            is_script || AFTER_GITLAB_SCRIPT.iter().any(|start| line.starts_with(start));
        if origin.is_some() || heading.is_some() || is_clean_up || is_of_gitlab {
            let parts = [("job", job), ("step", named.or(heading))];
            let parts =
                parts.iter().filter_map(|(what, name)| Some(format!("{what} {:.100}", (*name)?)));
            steps.push(Step {
                lines: index..index,
                role: match (is_script, is_clean_up) {
                    (true, _) => Role::Failed,
                    (_, true) => Role::CleanUp,
                    _ => Role::Other,
                },
                name: Vec::from_iter(parts).join(", "),
            });
        }
        steps.last_mut().into_iter().for_each(|step| step.lines.end = index + 1);
    }
    // An error in the middle of a step may be only an annotation.
    for step in &mut steps {
        let mut end = lines[step.lines.clone()].iter().rev().take(LINES_AFTER_ERROR + 1);
        if end.any(|line| line.contains(ERROR)) {
            step.role = Role::Failed;
        }
    }
    for tells in [is_diagnostic, |_: &str| true] {
        if steps.iter().all(|step| step.role != Role::Failed) {
            let others = steps.iter_mut().filter(|step| step.role == Role::Other);
            let failed =
                others.filter(|step| lines[step.lines.clone()].iter().any(|line| tells(line)));
            failed.for_each(|step| step.role = Role::Failed);
        }
    }
    steps
}
