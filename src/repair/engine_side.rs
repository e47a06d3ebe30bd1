//! Plays the engine's part for a repair's session: opens it, obeys it, and ends its one turn.

use std::fs::File;

use tokio::sync::mpsc;

use super::{RepairRun, blocking, job::Job, reporter::Reporter, request::Consent, run::Run};
use crate::{
    ApprovalPolicy, Prompt, Result, SessionId, SessionSpec, Turn, TurnStatus,
    driver::protocol::{Ending, Opened, Order, Report},
    payload::{Message, Verdict},
    plumbing::random,
    service::in_process_engine::{InProcessEngine, Orders},
};

pub async fn start(mut job: Job) -> Result<RepairRun> {
    let id = job.repair.id.clone().unwrap_or_else(|| SessionId::trusted(format!("r_{}", random())));
    let agent = &job.provider.spec;
    let mut spec =
        SessionSpec::new(agent.family.clone(), &agent.cwd).posture(agent.posture).id(id.clone());
    let service = job.service.clone();
    let work = async move {
        if job.repair.has_worktree {
            let missing = job.service.copy_to_worktree(&id, &mut spec).await?;
            job.notices.extend(missing.map(|missing| Message::new("not_covered", missing)));
        }
        let service = job.service.clone();
        let started = start_session(job, id, spec.clone()).await;
        if started.is_err() {
            service.discard_worktree(&spec).await;
        }
        started
    };
    service.uncancelled(work).await
}

async fn start_session(mut job: Job, id: SessionId, spec: SessionSpec) -> Result<RepairRun> {
    if let Some(checkout) = &spec.checkout {
        job.move_to(checkout.info.path.clone()).await?;
    }
    let repository = job.repository.clone();
    let lock = blocking(move || repository.lock()).await?;
    let policy =
        if job.provider.auto_approve { ApprovalPolicy::Accept } else { ApprovalPolicy::Ask };
    let (service, prompt) = (job.service.clone(), Prompt::text(title(&job)).approve(policy));
    let why_cancelled = job.why_cancelled.clone();
    let (session, turn) = service
        .start_in_process((spec, job.tag.clone()), prompt, move |engine_end, turn| {
            serve(job, id, lock, engine_end, turn)
        })
        .await?;
    Ok(RepairRun { session, turn, why_cancelled })
}

fn title(job: &Job) -> String {
    match (&job.request, &job.ci) {
        (Some(request), _) => request.clone(),
        (_, Some(ci)) => format!("Repair {ci}"),
        _ if !job.conflicts.is_empty() => "Resolve the merge conflicts".into(),
        _ if job.repair.consent == Consent::Withheld => {
            format!("Run the build: {:.1000}", job.build_line())
        }
        _ => format!("Repair the build: {:.1000}", job.build_line()),
    }
}

async fn serve(
    job: Job,
    id: SessionId,
    lock: File,
    InProcessEngine { mut orders, reports }: InProcessEngine,
    turn: Turn,
) {
    let reporter = Reporter::new(reports, job.redactor.clone());
    // A turn that is cancelled in the queue never opens its session.
    let first =
        tokio::select! { biased; order = orders.next() => order, _ = turn.wait() => Order::Close };
    if !matches!(first, Order::Close) && open(&job, &id, &mut orders, &reporter).await {
        let (answer, answers) = mpsc::unbounded_channel();
        let mut is_closed = false;
        let obey = async {
            while !is_closed {
                match orders.next().await {
                    Order::Answer { key, answer: given } => drop(answer.send((key, given))),
                    Order::Interrupt => job.runner.cancel.cancel(),
                    Order::Close => is_closed = true,
                    _ => {}
                }
            }
            job.runner.cancel.cancel();
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = Run::new(&job, &id, turn.id(), &reporter, answers).carry_out(lock) => outcome,
            never = obey => never,
        };
        let (status, cause) = match outcome {
            Ok(Verdict::Cancelled) => (TurnStatus::Interrupted, None),
            Ok(_) => (TurnStatus::Completed, None),
            Err(error) => (TurnStatus::Failed, Some(error.into())),
        };
        reporter.report(Report::TurnEnded(Ending::new(status, cause))).await;
        while !is_closed && !matches!(orders.next().await, Order::Close) {}
    }
    reporter.report(Report::Closed).await;
}

/// Says whether the turn came.
async fn open(job: &Job, id: &SessionId, orders: &mut Orders, reporter: &Reporter) -> bool {
    let provider = &job.provider;
    let opened = Opened {
        version: provider.version.clone(),
        handle: id.to_string(),
        resumed: false,
        sandbox: provider.sandbox().into(),
        approval_policy: if provider.spec.posture.can_ask() { "on-request" } else { "never" }
            .into(),
        posture_note: Some(provider.notes.join(" ")),
        model: None,
        defaults: None,
        began_in: None,
    };
    reporter.report(Report::Opened(Box::new(opened))).await;
    loop {
        match orders.next().await {
            Order::Start(turn, _) => {
                reporter.report(Report::TurnStarted(Some(turn.clone()))).await;
                reporter.report(Report::Taken(turn)).await;
                return true;
            }
            Order::Close => return false,
            _ => {}
        }
    }
}
