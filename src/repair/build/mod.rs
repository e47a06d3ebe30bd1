//! Runs a profile's commands in order, up to the first that fails.

pub mod profiles;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use serde_json::json;

use super::{
    BuildStep, Profile,
    evidence::{
        excerpt::Excerpt,
        log::{Cleaner, Line},
    },
    job::Job,
    reporter::Reporter,
    spelled,
    verdict::weakening::tally,
};
use crate::{
    Config, Error, Result,
    driver::{
        protocol::Activity,
        session::capture::{Capture, Tail, gap},
    },
    payload::ToolCall,
    plumbing::random,
    process::command::CommandEnd,
    process::{Launch, locate},
};

/// Past this much of one command's output, the transcript gets only a sample each second.
const STREAMED_BYTES: u64 = 8 << 20;
const SAMPLE_BYTES: usize = 1024;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Built {
    pub failure: Option<BuildFailure>,
    /// How many tests the output says were run.
    pub tests: u64,
    pub failed_tests: u64,
}

pub struct BuildFailure {
    pub stage: String,
    pub command: String,
    pub end: CommandEnd,
    pub excerpt: Excerpt,
}

impl BuildFailure {
    pub fn repeats(&self, earlier: &Self) -> bool {
        (&self.stage, self.end, self.excerpt.signature())
            == (&earlier.stage, earlier.end, earlier.excerpt.signature())
    }
}

/// A missing program or a mistyped command is for the user to fix, not for an agent.
pub fn require_programs(profile: &Profile, folder: &Path, config: &Config) -> Result<()> {
    for step in &profile.steps {
        let name = step.command.first().filter(|_| !step.command.concat().contains('\0'));
        let name =
            name.ok_or_else(|| Error::invalid("the build's command is empty, or holds a NUL"))?;
        if !program(name, folder, config).is_some_and(|program| program.is_file()) {
            return Err(Error::invalid(format!(
                "the build needs the program {name:?}, which was not found"
            )));
        }
    }
    Ok(())
}

fn program(name: &str, folder: &Path, config: &Config) -> Option<PathBuf> {
    if name.contains(std::path::is_separator) {
        Some(folder.join(name))
    } else {
        locate::find(name, &config.search_path())
    }
}

pub async fn run(job: &Job, reporter: &Reporter) -> Built {
    let mut built = Built::default();
    for step in job.steps() {
        let command = job.redactor.text(&spelled(&step.command)).into_owned();
        let input =
            json!({"command": command, "cwd": job.folder.to_string_lossy(), "stage": step.stage});
        let call = ToolCall {
            id: format!("build_{}", random()),
            tool: "command".into(),
            title: command.clone(),
            input,
        };
        reporter.activity(Activity::ToolBegan(Box::new(call.clone()))).await;
        let mut output = StepOutput::new(job, &call.id);
        let end = run_step(job, step, &mut output, reporter).await;
        output.stream(reporter, true).await;
        let result = end.result(&call.id, output.kept.into_text());
        reporter.activity(Activity::ToolEnded(Box::new((call, result)))).await;
        built.tests = built.tests.saturating_add(output.tests.count());
        built.failed_tests = built.failed_tests.saturating_add(output.tests.failed);
        if !end.is_success() {
            built.failure = Some(BuildFailure {
                stage: step.stage.clone(),
                command,
                end,
                excerpt: output.excerpt,
            });
            break;
        }
    }
    built
}

async fn run_step(
    job: &Job,
    step: &BuildStep,
    output: &mut StepOutput,
    reporter: &Reporter,
) -> CommandEnd {
    let config = job.service.config();
    let Some((name, arguments)) =
        step.command.split_first().filter(|_| !job.runner.cancel.is_cancelled())
    else {
        return CommandEnd::Cancelled;
    };
    let mut environment = config.launch_environment(None);
    // Python would not notice an edit of the same size within the same second.
    environment.extend([
        ("PYTHONDONTWRITEBYTECODE".into(), "1".into()),
        ("PWD".into(), job.folder.clone().into()),
    ]);
    let program = program(name, &job.folder, config).unwrap_or(name.into());
    let launch = Launch {
        program,
        arguments: arguments.into(),
        environment,
        folder: Some(job.folder.clone()),
    };
    let mut running = match job.runner.merged(&launch, config.limits.build) {
        Ok(running) => running,
        Err(error) => {
            output.push(&format!("error: cannot run {name}: {error}"));
            return CommandEnd::Unstarted;
        }
    };
    let mut cleaner = Cleaner::new(job.redactor.clone());
    while let Some(bytes) = running.next().await {
        cleaner.feed(bytes, &mut |line: Line| output.push(&line.text));
        output.stream(reporter, false).await;
        // A flood must leave time for a cancel to be heard.
        tokio::task::yield_now().await;
    }
    cleaner.finish(&mut |line| output.push(&line.text));
    if running.end == CommandEnd::TimedOut {
        output.push(&format!(
            "[ended after {}, the limit `build`]",
            humantime::format_duration(config.limits.build)
        ));
    }
    running.end
}

struct StepOutput {
    id: String,
    excerpt: Excerpt,
    tests: tally::Tally,
    kept: Capture,
    unsent: String,
    bytes: u64,
    sample: Tail,
    sampled_bytes: u64,
    next_sample: Instant,
}

impl StepOutput {
    fn new(job: &Job, id: &str) -> Self {
        Self {
            id: id.into(),
            excerpt: Excerpt::default(),
            tests: tally::Tally::default(),
            kept: Capture::new(job.service.limits().tool_output_bytes),
            unsent: String::new(),
            bytes: 0,
            sample: Tail::new(SAMPLE_BYTES),
            sampled_bytes: 0,
            next_sample: Instant::now(),
        }
    }

    fn push(&mut self, line: &str) {
        self.excerpt.push(line);
        self.tests.push(line);
        self.unsent.extend([line, "\n"]);
    }

    async fn stream(&mut self, reporter: &Reporter, is_last: bool) {
        let mut text = std::mem::take(&mut self.unsent);
        self.kept.push(&text);
        self.bytes += text.len() as u64;
        if self.bytes > STREAMED_BYTES {
            self.sample.push(&text);
            self.sampled_bytes += text.len() as u64;
            if !is_last && Instant::now() < self.next_sample {
                return;
            }
            (text, self.next_sample) = (self.sample.take(), Instant::now() + SAMPLE_INTERVAL);
            if let left_out @ 1.. = std::mem::take(&mut self.sampled_bytes) - text.len() as u64 {
                text.insert_str(0, &gap(left_out));
            }
        }
        if !text.is_empty() {
            reporter.activity(Activity::Delta { id: self.id.clone(), text }).await;
        }
    }
}
