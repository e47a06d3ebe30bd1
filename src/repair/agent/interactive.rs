//! Runs an agent as a session would, and relays its requests and their answers.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::{Instant, sleep_until, timeout};

use super::{
    one_shot::{Finished, OpenCalls},
    provider::Provider,
};
use crate::{
    Decision, Error, Result, SessionSpec, TurnId, TurnStatus,
    driver::protocol::{Activity, Opening, Order, Report, Speech},
    payload::{Message, Phase, Usage},
    plumbing::random,
    process::command::CommandEnd,
    process::sweep::{ProcessTree, SURVEY_INTERVAL, tag_variable},
    repair::{job::Job, reporter::Reporter, run::Answers},
    vocabulary::{Content, Part},
    wire::codex::config,
};

/// How long an interrupted agent gets to end its turn.
const GRACE: Duration = Duration::from_secs(2);
const LONGEST_SPEECH: usize = 1 << 20;

pub async fn run(
    job: &Job,
    prompt: String,
    prefix: &str,
    reporter: &Reporter,
    answers: &mut Answers,
) -> Result<Finished> {
    let (spec, tag) = (spec(&job.provider), tag_variable(&random()));
    let mut tree = ProcessTree::tagged(&tag);
    let mut opening = Box::new(Opening::fresh(spec.clone(), tag));
    let mut lease = job.service.lease_for(&spec, &mut opening).await?;
    lease.order(Order::Open(opening));
    let mut relay = Relay {
        reporter,
        prefix,
        asks: HashSet::new(),
        calls: OpenCalls::default(),
        speech: HashMap::new(),
        total: None,
        counted: Usage::default(),
    };
    let (mut prompt, mut time_left) = (Some(prompt), job.service.limits().repair_agent);
    let mut next_survey = Instant::now() + SURVEY_INTERVAL;
    let finished = loop {
        let mut finished = None;
        let (began, is_working) = (Instant::now(), relay.asks.is_empty());
        let ended = |end| Some(Finished { end, complaint: None });
        tokio::select! {
            biased;
            () = job.runner.cancel.cancelled() => finished = ended(CommandEnd::Cancelled),
            () = sleep_until(began + time_left), if is_working => finished = ended(CommandEnd::TimedOut),
            () = sleep_until(next_survey) => {
                tree.survey_cheaply().await;
                lease.survey();
                next_survey = Instant::now() + SURVEY_INTERVAL;
            }
            Some((key, answer)) = answers.recv() => {
                relay.asks.remove(&key);
                if answer.decision == Decision::Cancel {
                    job.runner.cancel.cancel();
                }
                lease.order(Order::Answer { key, answer });
            }
            reports = lease.reports() => for report in reports {
                if matches!(report, Report::Opened(_)) && let Some(text) = prompt.take() {
                    let content = Content { parts: vec![Part::Text { text }], ..Content::default() };
                    lease.order(Order::Start(TurnId::trusted(format!("t_{}", random())), content));
                }
                finished = finished.or(relay.pass_on(report).await);
            },
        }
        if is_working {
            time_left = time_left.saturating_sub(began.elapsed());
        }
        if let Some(finished) = finished {
            break finished;
        }
    };
    // Background commands and sub-agents outlive even a turn that ended by itself.
    tree.survey().await;
    lease.order(Order::Interrupt);
    if matches!(finished.end, CommandEnd::Cancelled | CommandEnd::TimedOut) && prompt.is_none() {
        let _ = timeout(GRACE, async {
            while !lease.is_over()
                && !lease
                    .reports()
                    .await
                    .iter()
                    .any(|report| matches!(report, Report::TurnEnded(_)))
            {}
        })
        .await;
    }
    lease.close().await;
    tree.end(Duration::ZERO).await?;
    relay.close().await;
    Ok(finished)
}

fn spec(provider: &Provider) -> SessionSpec {
    let mut spec = SessionSpec { is_repair: !provider.is_interactive, ..provider.spec.clone() };
    if provider.is_codex() {
        spec.config = config::for_repair(&spec).0;
    }
    spec
}

struct Relay<'a> {
    reporter: &'a Reporter,
    prefix: &'a str,
    asks: HashSet<String>,
    calls: OpenCalls,
    /// The deltas of each open message, because some agents never send it whole.
    speech: HashMap<String, String>,
    total: Option<Usage>,
    /// What the agent has reported call by call, without its sub-agents.
    counted: Usage,
}

impl Relay<'_> {
    /// Gives the agent's ending, if this is it.
    async fn pass_on(&mut self, report: Report) -> Option<Finished> {
        let failed =
            |why: Message| Some(Finished { end: CommandEnd::Failed, complaint: Some(why) });
        match report {
            Report::Activity(agent, mut activity) => {
                self.note(&mut activity);
                if agent.is_none() {
                    self.calls.note(&activity);
                    activity = self.count(activity);
                }
                self.reporter.relay(self.prefix, agent, activity).await;
            }
            Report::AskWithdrawn(key) => {
                self.asks.remove(&key);
                self.reporter.report(Report::AskWithdrawn(key)).await;
            }
            Report::EnginePid(_) | Report::AgentStarted(_) | Report::AgentEnded(_) => {
                self.reporter.report(report).await
            }
            Report::Usage { total, latest } => {
                let before = self.total.replace(total);
                if let Some(call) = latest.and_then(|call| call.risen(before, total)) {
                    self.reporter.activity(Activity::Used(Box::new(call))).await;
                }
            }
            Report::TurnEnded(ending) if ending.status == TurnStatus::Completed => {
                return Some(Finished { end: CommandEnd::Exited(Some(0)), complaint: None });
            }
            Report::TurnEnded(ending) => {
                let unexplained = || Error::engine(format!("its turn ended as {}", ending.status));
                return failed(ending.cause.unwrap_or_else(|| unexplained().into()));
            }
            Report::Dropped(_, _, cause) => return failed(cause),
            Report::Returned(_) => {
                return failed(Error::engine("it did not take the prompt").into());
            }
            Report::OpenFailed(error) | Report::Gone { error, .. } => return failed(error.into()),
            _ => {}
        }
        None
    }

    /// The figure for a whole turn would replace those of earlier attempts, so only what it adds is passed on.
    fn count(&mut self, activity: Activity) -> Activity {
        let call = match activity {
            Activity::Used(call) => call,
            Activity::UsedInAll(mut all) => {
                all.usage = all.usage.since(self.counted);
                all
            }
            other => return other,
        };
        self.counted = self.counted.plus(call.usage);
        Activity::Used(call)
    }

    fn note(&mut self, activity: &mut Activity) {
        match activity {
            // A repair takes no steering prompt, so nobody could answer.
            Activity::Asked { key, ask } if ask.is_async => {
                let questions =
                    Vec::from_iter(ask.questions.iter().map(|asked| asked.question.as_str()));
                *activity = Activity::Said(
                    Speech::Message(Some(Phase::Commentary)),
                    key.clone(),
                    questions.join("\n"),
                );
            }
            Activity::Asked { key, .. } => drop(self.asks.insert(key.clone())),
            Activity::Began(_, id) => drop(self.speech.insert(id.clone(), String::new())),
            Activity::Delta { id, text } => {
                if let Some(heard) =
                    self.speech.get_mut(id).filter(|heard| heard.len() < LONGEST_SPEECH)
                {
                    heard.push_str(text);
                }
            }
            Activity::Said(_, id, text) => {
                if let Some(heard) = self.speech.remove(id).filter(|_| text.is_empty()) {
                    *text = heard;
                }
            }
            _ => {}
        }
    }

    async fn close(self) {
        for key in self.asks {
            self.reporter.report(Report::AskWithdrawn(key)).await;
        }
        self.calls.close(self.prefix, self.reporter).await;
    }
}
