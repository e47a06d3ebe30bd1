//! Runs an agent that takes one prompt on stdin, prints events and exits.

use std::time::Instant;

use crate::{
    Error, Payload, Result,
    driver::{
        acp::Retries,
        protocol::{Activity, Report, Speech},
    },
    payload::{Message, ToolCall},
    process::command::CommandEnd,
    repair::{job::Job, reporter::Reporter},
    transport::{Incoming, lines::Lines},
    wire::{
        Printed,
        acp::error::without_routine,
        codex::{exec, exec_log::ExecLog},
        failure, opencode_run,
    },
};

/// How an agent ended, and why if it failed. None of its processes is left.
pub struct Finished {
    pub end: CommandEnd,
    pub complaint: Option<Message>,
}

pub async fn run(job: &Job, prompt: String, prefix: &str, reporter: &Reporter) -> Result<Finished> {
    let (provider, limits) = (&job.provider, job.service.limits());
    let (mut running, mut log) =
        job.runner.piped(&provider.launch.clone()?, prompt, limits.repair_agent).map_err(
            |error| Error::engine(format!("cannot start {}: {error}", provider.spec.family)),
        )?;
    reporter.report(Report::EnginePid(running.pid())).await;
    let parse = if provider.is_codex() { exec::parse } else { opencode_run::parse };
    let (mut lines, mut complaint, mut open_calls) =
        (Lines::new(limits.frame_bytes), None, OpenCalls::default());
    let (mut retries, mut given_up) = (Retries::new(limits), None);
    let mut exec_log = provider.is_codex().then(ExecLog::default);
    while let Some(mut bytes) = running.next().await {
        while lines.fill(&mut bytes).await.is_ok_and(|count| count > 0) {}
        let now = Instant::now();
        for line in log.waiting() {
            match &mut exec_log {
                Some(exec_log) => relay_logged(exec_log, &line, job, prefix, reporter).await,
                None => retries.log(now, &line),
            }
        }
        let failure = retries.poll_failure(now);
        // Quick retries can run out before the notice of the first is due.
        let notice =
            if failure.is_some() { retries.take_notice() } else { retries.poll_notice(now) };
        if let Some(notice) = notice {
            reporter.relay(prefix, None, Activity::Event(Payload::Notice(notice))).await;
        }
        if let Some(cause) = failure {
            given_up = Some(cause);
            running.stop();
        }
        while let Some(incoming) = lines.next() {
            let Incoming::Frame(line) = incoming else { continue };
            let activity = match parse(&String::from_utf8_lossy(line)).unwrap_or(Printed::Other) {
                Printed::Speech { id, is_thought, text } => {
                    Activity::Said(Speech::of(is_thought), id, text)
                }
                Printed::Tool(call, None) => Activity::ToolBegan(Box::new(call)),
                Printed::Tool(call, Some(result)) => {
                    retries.progressed();
                    Activity::ToolEnded(Box::new((call, result)))
                }
                Printed::Event(payload) => Activity::Event(payload),
                Printed::Usage(usage) => {
                    reporter.activity(Activity::Used(usage.into())).await;
                    continue;
                }
                Printed::Failed(why) => {
                    complaint = Some(why);
                    continue;
                }
                Printed::Other => continue,
            };
            open_calls.note(&activity);
            reporter.relay(prefix, None, activity).await;
        }
    }
    if let Some(exec_log) = &mut exec_log {
        for line in log.waiting() {
            relay_logged(exec_log, &line, job, prefix, reporter).await;
        }
    }
    open_calls.close(prefix, reporter).await;
    if given_up.is_some() && running.end == CommandEnd::TimedOut {
        return Ok(Finished { end: CommandEnd::Failed, complaint: given_up });
    }
    let stderr = || {
        (running.end != CommandEnd::Cancelled && !running.end.is_success())
            .then(|| exec_log.map_or_else(|| without_routine(&running.stderr), ExecLog::rest))
            .map(|printed| failure::classify(None, &printed))
    };
    Ok(Finished { end: running.end, complaint: complaint.or_else(stderr) })
}

async fn relay_logged(log: &mut ExecLog, line: &str, job: &Job, prefix: &str, reporter: &Reporter) {
    if let Some(tool) = log.read(line, &job.provider.spec.cwd) {
        reporter.relay(prefix, None, Activity::ToolEnded(Box::new(tool))).await;
    }
}

/// The calls that an agent has begun and not finished. They end with it, not with the repair.
#[derive(Default)]
pub struct OpenCalls(Vec<ToolCall>);

impl OpenCalls {
    /// The session ends any beyond these by itself.
    const KEPT: usize = 256;

    pub fn note(&mut self, activity: &Activity) {
        match activity {
            Activity::ToolBegan(call) if self.0.len() < Self::KEPT => self.0.push((**call).clone()),
            Activity::ToolEnded(tool) => self.0.retain(|call| call.id != tool.0.id),
            _ => {}
        }
    }

    pub async fn close(self, prefix: &str, reporter: &Reporter) {
        for call in self.0 {
            let result = CommandEnd::Cancelled.result(&call.id, String::new());
            reporter.relay(prefix, None, Activity::ToolEnded(Box::new((call, result)))).await;
        }
    }
}
