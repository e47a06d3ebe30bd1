//! The loop: reproduce, get consent, then take a checkpoint, run the agent and verify for each attempt.

use std::{fs::File, time::Instant};

use serde_json::json;
use tokio::sync::mpsc;

use super::{
    agent::{
        failure, interactive,
        one_shot::{self, Finished},
    },
    blocking,
    build::{self, Built},
    changes::AgentChanges,
    evidence::prompt::{self, Evidence, WholeLogs},
    ignored::DEPENDENCIES_CHANGED,
    job::Job,
    plan,
    reporter::Reporter,
    request::Consent,
    verdict::{
        Observations,
        experiment::{self, Subject},
    },
};
use crate::{
    Answer, Ask, AskType, Decision, Error, Payload, Result, SessionId, TurnId,
    driver::protocol::{Activity, Report},
    payload::{Finding, Message, RepairResult, RepairStage, Stage, ToolCall, Verdict},
    process::command::CommandEnd,
    workspace::TreePath,
};

/// Answers to the session's asks, each with the key of its request.
pub type Answers = mpsc::UnboundedReceiver<(String, Answer)>;

pub struct Run<'a> {
    job: &'a Job,
    id: &'a SessionId,
    reporter: &'a Reporter,
    answers: Answers,
    changes: AgentChanges<'a>,
    findings: Vec<Finding>,
    /// The verdict if nothing more is learnt.
    standing: Verdict,
    /// Why the last attempt's agent failed, and the cure.
    agent_failure: Option<String>,
}

impl<'a> Run<'a> {
    pub fn new(
        job: &'a Job,
        id: &'a SessionId,
        turn: &TurnId,
        reporter: &'a Reporter,
        answers: Answers,
    ) -> Self {
        Self {
            job,
            id,
            reporter,
            answers,
            changes: AgentChanges::new(job, turn.clone()),
            findings: Vec::new(),
            standing: Verdict::Unverified,
            agent_failure: None,
        }
    }

    /// Ends with a `repair_result`, whatever happens.
    pub async fn carry_out(mut self, lock: File) -> Result<Verdict> {
        for notice in &self.job.notices {
            self.reporter.event(Payload::Notice(notice.clone())).await;
        }
        let outcome = self.decide().await;
        if let Some(diff) = self.changes.diff().await {
            self.reporter.event(Payload::Diff(diff)).await;
        }
        // Whoever sees the result may undo it, or start the next repair.
        drop(lock);
        if let Err(error) = &outcome {
            self.reporter.error(error.kind().as_str(), &error.to_string()).await;
            self.findings
                .insert(0, Finding::note(error.kind().as_str(), error.to_string()).in_headline());
        }
        self.findings.extend(self.job.why_cancelled.get().cloned());
        self.findings
            .iter_mut()
            .for_each(|finding| self.job.redactor.in_place(&mut finding.message));
        let verdict = *outcome.as_ref().unwrap_or(&self.standing);
        let changed = self.changes.files().iter().map(|change| change.path.name().into()).collect();
        self.reporter
            .event(Payload::RepairResult(RepairResult {
                repair: self.id.clone(),
                verdict,
                changed,
                findings: self.findings,
            }))
            .await;
        outcome
    }

    async fn decide(&mut self) -> Result<Verdict> {
        let job = self.job;
        if job.repair.consent == Consent::Given {
            self.remember_choices().await?;
        }
        let (before, is_flaky) = self.reproduce().await?;
        if job.runner.cancel.is_cancelled() {
            return Ok(Verdict::Cancelled);
        }
        let is_decisive = job.is_build_alone()
            || job.repair.consent == Consent::Withheld && job.profile.is_some();
        match (&before.failure, is_decisive) {
            (None, true) => {
                return Ok(if is_flaky { Verdict::Flaky } else { Verdict::AlreadyPassing });
            }
            (Some(_), true) => self.standing = Verdict::StillFailing,
            _ => {}
        }
        if job.repair.consent == Consent::Withheld {
            return Ok(self.standing);
        }
        job.provider.launch.as_ref().map_err(Error::clone)?;
        if !self.get_consent(&before).await? {
            return Ok(Verdict::Cancelled);
        }
        self.make_attempts(&before).await
    }

    /// The build as it is, and whether it failed and then passed.
    async fn reproduce(&mut self) -> Result<(Built, bool)> {
        if self.job.profile.is_none() {
            return Ok((Built::default(), false));
        }
        let began = self.begin(Stage::Reproduce, 1).await;
        let mut built = build::run(self.job, None, self.reporter).await?;
        let deserves_another = built
            .failure
            .as_ref()
            .is_some_and(|failure| matches!(failure.end, CommandEnd::Exited(_)));
        if deserves_another {
            built = build::run(self.job, None, self.reporter).await?;
        }
        self.finish(Stage::Reproduce, began).await;
        let is_flaky = deserves_another && built.failure.is_none();
        self.findings.extend(is_flaky.then(|| {
            Finding::note("flaky", "the build failed, and then passed with nothing changed")
        }));
        Ok((built, is_flaky))
    }

    async fn get_consent(&mut self, before: &Built) -> Result<bool> {
        let failed = before.failure.as_ref().map_or("none, the build passes".into(), |failure| {
            format!("{} (`{}`, {})", failure.stage, failure.command, failure.end)
        });
        let facts = plan::facts(self.job, &failed);
        if self.job.repair.consent == Consent::Given {
            self.reporter.event(Payload::Notice(Message::new("repair_launch", facts))).await;
            return Ok(true);
        }
        let title = format!("Start {} on this repair?", self.job.provider.spec.family);
        let ask = Ask {
            reason: Some(facts),
            ..Ask::draft(AskType::Repair, title, &[Decision::Accept, Decision::Decline])
        };
        self.reporter.activity(Activity::Asked { key: "consent".into(), ask: Box::new(ask) }).await;
        let answer =
            self.job.runner.cancel.run_until_cancelled(self.answers.recv()).await.flatten();
        match answer.map(|(_, answer)| answer.decision) {
            Some(Decision::Accept) => return self.remember_choices().await.map(|()| true),
            Some(_) => self.findings.push(Finding::note(
                "declined",
                "no agent was started, because consent was not given",
            )),
            None => {}
        }
        Ok(false)
    }

    async fn remember_choices(&self) -> Result<()> {
        let Job { service, project, repair, provider, .. } = self.job;
        let auto_approve = repair.auto_approve.map(|is_on| (provider.spec.family.clone(), is_on));
        service.remember_repair_choices(project, repair.engine.clone(), auto_approve).await
    }

    async fn make_attempts(&mut self, before: &Built) -> Result<Verdict> {
        let job = self.job;
        let (mut latest, mut unresolved): (Option<Built>, _) = (None, job.conflicts.clone());
        let mut logs = WholeLogs::default();
        if let Some(ci) = &job.ci {
            logs.ci = job.logs.write("ci.log", &ci.log).await;
        }
        for attempt in 1..=job.repair.attempts {
            let known = latest.as_ref().unwrap_or(before);
            let evidence = known.failure.as_ref().map_or(Evidence::Passes, |failure| {
                Evidence::Fails { failure, is_retry: attempt > 1 }
            });
            logs.build = match &known.failure {
                Some(failure) => {
                    job.logs.write(&format!("build-{attempt}.log"), &failure.log).await
                }
                None => None,
            };
            self.let_agent_work(attempt, prompt::compose(job, evidence, &unresolved, &logs))
                .await?;
            let after = self.verify(attempt).await?;
            if job.runner.cancel.is_cancelled() {
                return Ok(Verdict::Cancelled);
            }
            self.changes.note_rerun().await?;
            let (repository, conflicts) = (job.repository.clone(), job.conflicts.clone());
            let marked = blocking(move || Ok(repository.still_marked(conflicts))).await?;
            let is_done = after.failure.is_none() && marked.is_empty();
            let repeats = marked == unresolved
                && match (&after.failure, &known.failure) {
                    (Some(now), Some(then)) => now.repeats(then),
                    (now, _) => now.is_none(),
                };
            (latest, unresolved) = (Some(after), marked);
            if !is_done && repeats && self.agent_failure.is_none() && attempt < job.repair.attempts
            {
                self.findings.push(Finding::note(
                    "failure_repeated",
                    format!("attempt {attempt} left the same failure, so no other was made"),
                ));
            }
            if is_done || repeats {
                break;
            }
        }
        self.judge(before, &latest.unwrap_or_default(), &unresolved).await
    }

    async fn let_agent_work(&mut self, attempt: u32, prompt: String) -> Result<()> {
        let job = self.job;
        job.provider.check_plugins(job.service.config())?;
        let began = self.begin(Stage::Agent, attempt).await;
        let title =
            format!("{}, attempt {attempt} of {}", job.provider.spec.family, job.repair.attempts);
        let call = ToolCall {
            id: format!("agent_{attempt}"),
            tool: "agent".into(),
            title,
            input: json!({"prompt": prompt}),
        };
        self.reporter.activity(Activity::ToolBegan(Box::new(call.clone()))).await;

        let start = match self.changes.begin_attempt().await {
            Err(_) if job.runner.cancel.is_cancelled() => None,
            start => Some(start?),
        };
        let prefix = format!("{attempt}_");
        let finished = match job.provider.runs_as_session() {
            _ if job.runner.cancel.is_cancelled() => {
                Ok(Finished { end: CommandEnd::Cancelled, complaint: None })
            }
            true => interactive::run(job, prompt, &prefix, self.reporter, &mut self.answers).await,
            false => one_shot::run(job, prompt, &prefix, self.reporter).await,
        };
        self.reporter.report(Report::EnginePid(None)).await;
        if let Some(start) = start {
            self.findings.extend(self.changes.end_attempt(start).await?);
        }

        let Finished { end, complaint } = finished?;
        let result = end.result(&call.id, String::new());
        self.reporter.activity(Activity::ToolEnded(Box::new((call, result)))).await;
        self.agent_failure = None;
        if let Some(Message { code, message, .. }) = failure::describe(job, end, complaint) {
            self.reporter.error(&code, &message).await;
            self.agent_failure = Some(message);
        }
        self.finish(Stage::Agent, began).await;
        Ok(())
    }

    async fn verify(&self, attempt: u32) -> Result<Built> {
        if self.job.profile.is_none() || self.job.runner.cancel.is_cancelled() {
            return Ok(Built::default());
        }
        let began = self.begin(Stage::Verify, attempt).await;
        let built = build::run(self.job, None, self.reporter).await?;
        self.finish(Stage::Verify, began).await;
        Ok(built)
    }

    async fn judge(
        &mut self,
        before: &Built,
        after: &Built,
        unresolved: &[TreePath],
    ) -> Result<Verdict> {
        let job = self.job;
        let (weakenings, sides) = self.changes.examine(before.failed_tests > 0).await?;
        self.findings.extend(weakenings);
        let has_passed = job.profile.is_some() && after.failure.is_none() && unresolved.is_empty();
        let tried = if has_passed { self.try_checks(before, sides).await } else { None };
        if job.runner.cancel.is_cancelled() {
            return Ok(Verdict::Cancelled);
        }
        self.findings.extend(tried);
        let repository = job.repository.clone();
        let unfinished = match job.conflicts[..] {
            [] => None,
            _ => blocking(move || Ok(repository.unfinished_command())).await?,
        };
        let outcome = Observations {
            job: self.job,
            before,
            after,
            changes: &self.changes.files(),
            unresolved,
            unfinished,
            agent_failure: self.agent_failure.as_deref(),
        };
        Ok(outcome.judge(&mut self.findings))
    }

    /// After a conflict, the build must pass with each side's checks, unless the agent kept one side's whole.
    async fn try_checks(&self, before: &Built, sides: Vec<Vec<Subject>>) -> Option<Finding> {
        if sides.iter().any(Vec::is_empty) {
            return None;
        }
        for subjects in sides {
            let whole = subjects.iter().filter(|(_, check)| check.unchanged.is_none()).count();
            let is_all = whole == self.changes.files().len()
                && !self.findings.iter().any(|finding| finding.code == DEPENDENCIES_CHANGED);
            let known = Some(before).filter(|before| is_all && before.failure.is_some());
            if let Some(finding) = experiment::run(self.job, self.reporter, subjects, known).await {
                return Some(finding);
            }
        }
        None
    }

    async fn begin(&self, stage: Stage, attempt: u32) -> Instant {
        let has_build = self.job.profile.is_some();
        let ahead = [Stage::Reproduce, Stage::Agent, Stage::Verify]
            .into_iter()
            .skip_while(move |other| *other != stage)
            .filter(move |stage| has_build || *stage == Stage::Agent);
        let slowest = self.job.service.slowest_stages(&self.job.project, ahead.collect());
        // A quarter more than the slowest runs took, so that the estimate is seldom overrun.
        let estimate_ms = slowest.await.ok().flatten().map(|millis| millis + millis.div_ceil(4));
        self.reporter
            .event(Payload::RepairStage(RepairStage { stage, attempt, estimate_ms }))
            .await;
        Instant::now()
    }

    async fn finish(&self, stage: Stage, began: Instant) {
        let millis = began.elapsed().as_millis() as i64;
        if !self.job.runner.cancel.is_cancelled() {
            // Only an estimate depends on it.
            let _ = self.job.service.add_timing(&self.job.project, stage, millis).await;
        }
    }
}
