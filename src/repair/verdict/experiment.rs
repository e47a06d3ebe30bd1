//! Runs the build with the agent's other changes and the checks as they were, in a copy of the project.

use std::sync::Arc;

use super::checks::ChangedCheck;
use crate::{
    Error, Payload, Result,
    payload::{Finding, Message},
    repair::{
        build::{self, Built},
        job::Job,
        pattern,
        reporter::Reporter,
    },
    service::work::Workspace,
    workspace::{Change, named, names, throwaway::Throwaway},
};

pub const NEEDS_CHANGED_CHECKS: &str = "needs_changed_checks";

/// A changed file that checks.
pub type Subject = (Change, ChangedCheck);

struct Experiment<'a> {
    job: &'a Job,
    reporter: &'a Reporter,
    copy: Arc<Throwaway>,
}

/// For a build that passes with all the changes. `None` if it does not need those to `subjects`. `known` is
/// the failed build from before the agent, if nothing else has changed since.
pub async fn run(
    job: &Job,
    reporter: &Reporter,
    subjects: Vec<Subject>,
    known: Option<&Built>,
) -> Option<Finding> {
    let (all, count) = (listed(&subjects), subjects.len());
    let is_new_test = |(_, check): &Subject| check.only_adds && known.is_none_or(may_want_tests);
    let suspects = Vec::from_iter(subjects.iter().filter(|subject| !is_new_test(subject)).cloned());
    let mut files = job.service.temporary_files(&job.tag, "copy");
    let outcome = async {
        let (parent, cancel) = (files.folder()?, job.runner.cancel.clone());
        let limit = job.service.limits().experiment_bytes as u64;
        let copy = move |workspace: &mut Workspace| {
            workspace.coverage.cancel = cancel;
            Throwaway::of(&workspace.repository, &parent, &workspace.coverage, limit)
        };
        let copy = Arc::new(job.service.in_workspace(&job.repository.root, copy).await?.0);
        Experiment { job, reporter, copy }.needed(subjects).await
    };
    let outcome = outcome.await;
    let _ = tokio::task::spawn_blocking(move || drop(files)).await;
    let outcome = match outcome {
        Err(_) if known.is_some() || suspects.is_empty() => Ok(suspects),
        Ok(needed) if needed.is_empty() && known.is_some() && suspects.len() == count => Err(
            Error::invalid("a copy passes without those changes, where the project itself failed"),
        ),
        outcome => outcome,
    };
    let finding = match outcome {
        Ok(needed) if needed.is_empty() => return None,
        Ok(needed) => {
            let message = format!(
                "the build passes only with the agent's changes to its checks: {}",
                listed(&needed)
            );
            let finding = Finding::note(NEEDS_CHANGED_CHECKS, message);
            if let [(only, _)] = &needed[..] { finding.at(&only.path.name()) } else { finding }
        }
        Err(why) => Finding::note(
            "changed_checks_untried",
            format!(
                "the agent changed checks ({all}), and it is not known whether the build needs that: {why}"
            ),
        ),
    };
    Some(finding.in_headline())
}

impl Experiment<'_> {
    async fn needed(&self, mut subjects: Vec<Subject>) -> Result<Vec<Subject>> {
        self.put(&subjects, true).await?;
        let built = self.build(&format!("with these as they were: {}", listed(&subjects))).await?;
        if built.failure.is_none() {
            return Ok(Vec::new());
        }
        let may_want_tests = may_want_tests(&built);
        let added =
            Vec::from_iter(subjects.extract_if(.., |(_, check)| check.only_adds && may_want_tests));
        if subjects.is_empty() {
            return Ok(subjects);
        } else if !added.is_empty() {
            self.put(&added, false).await?;
            if self.build("with the new tests too").await?.failure.is_none() {
                return Ok(Vec::new());
            }
        }
        // It may have failed only because it was moved.
        self.put(&subjects, false).await?;
        match self.build("with all the agent's changes").await?.failure {
            None => Ok(subjects),
            Some(_) => Err(Error::invalid("in a copy of the project, the build fails either way")),
        }
    }

    async fn put(&self, subjects: &[Subject], as_they_were: bool) -> Result<()> {
        let (copy, subjects) = (self.copy.clone(), subjects.to_vec());
        let put = move |workspace: &mut Workspace| {
            subjects.iter().try_for_each(|(change, check)| {
                let (version, text) = match &check.unchanged {
                    _ if !as_they_were => (change.after, None),
                    Some(text) => (change.after, Some(text.as_str())),
                    None => (change.before, None),
                };
                copy.put(&change.path, version, text, &workspace.objects)
            })
        };
        self.job.service.in_workspace(&self.job.repository.root, put).await.map(drop)
    }

    async fn build(&self, how: &str) -> Result<Built> {
        if !self.job.runner.cancel.is_cancelled() {
            let notice = Message::new("experiment", format!("running the build in a copy, {how}"));
            self.reporter.event(Payload::Notice(notice)).await;
            return build::run(self.job, Some(&self.copy), self.reporter).await;
        }
        Err(Error::invalid("it was cancelled"))
    }
}

/// New tests cannot mend one that fails, but they can meet a demand for coverage, or for any test at all.
fn may_want_tests(built: &Built) -> bool {
    let says_so =
        |log: &str| !log.contains("\nFAILED ") && pattern("(?i)cover|no tests").is_match(log);
    built.failed_tests == 0
        && (built.tests > 0 || built.failure.as_ref().is_some_and(|failure| says_so(&failure.log)))
}

fn listed(subjects: &[Subject]) -> String {
    named(&names(subjects.iter().map(|(change, _)| &change.path)))
}
