//! Runs a profile's commands in order, up to the first that fails.

mod output;
pub mod profiles;
mod tally;

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde_json::json;

use self::output::StepOutput;
use super::{
    BuildStep, Profile, blocking,
    evidence::{
        excerpt::Excerpt,
        log::{Cleaner, Line},
    },
    job::Job,
    reporter::Reporter,
    spelled,
};
use crate::{
    Config, Error, Result,
    driver::protocol::Activity,
    payload::ToolCall,
    plumbing::random,
    process::command::CommandEnd,
    process::{Launch, locate},
    workspace::throwaway::Throwaway,
};

const VARIABLES: [(&str, &str); 3] = [
    // Otherwise some runners watch for changes and never end, or write the snapshots that they lack.
    ("CI", "true"),
    // In CI, Yarn would refuse a dependency that an agent with no network has added.
    ("YARN_ENABLE_IMMUTABLE_INSTALLS", "false"),
    // Python would not notice an edit of the same size within the same second.
    ("PYTHONDONTWRITEBYTECODE", "1"),
];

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
    /// All that the command printed, cleaned.
    pub log: String,
}

impl BuildFailure {
    pub fn repeats(&self, earlier: &Self) -> bool {
        (&self.stage, self.end, &self.excerpt.signature)
            == (&earlier.stage, earlier.end, &earlier.excerpt.signature)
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

/// Runs the build in the repair's folder, or in its counterpart in `copy`.
pub async fn run(job: &Job, copy: Option<&Throwaway>, reporter: &Reporter) -> Result<Built> {
    let (began, mut tests, mut failed) = (SystemTime::now(), tally::Tally::default(), None);
    let folder = copy.map_or(job.folder.clone(), |copy| job.folder_in(&copy.root));
    for step in job.steps() {
        let command = job.redactor.text(&spelled(&step.command)).into_owned();
        let input =
            json!({"command": command, "cwd": folder.to_string_lossy(), "stage": step.stage});
        let call = ToolCall {
            id: format!("build_{}", random()),
            tool: "command".into(),
            title: command.clone(),
            input,
        };
        reporter.activity(Activity::ToolBegan(Box::new(call.clone()))).await;
        let mut output = StepOutput::new(job, &call.id, &mut tests);
        let end = match launch(job.service.config(), step, &folder, copy) {
            Some(launch) if !job.runner.cancel.is_cancelled() => {
                run_step(job, &launch, &mut output, reporter).await
            }
            _ => CommandEnd::Cancelled,
        };
        output.stream(reporter, true).await;
        let result = end.result(&call.id, output.kept.into_text());
        reporter.activity(Activity::ToolEnded(Box::new((call, result)))).await;
        if !end.is_success() {
            failed = Some((step.stage.clone(), command, end, output.log));
            break;
        }
    }
    blocking(move || {
        if tests.is_of_gradle {
            // A build that passed has all its reports, though it may have had no cause to write them again.
            let since = if failed.is_some() { began } else { SystemTime::UNIX_EPOCH };
            tests.add_gradle_reports(&folder, since);
        }
        let failure = failed.map(|(stage, command, end, log)| {
            let log = if end == CommandEnd::Cancelled { String::new() } else { log.into_text() };
            BuildFailure { stage, command, end, excerpt: Excerpt::of(&log), log }
        });
        Ok(Built { failure, tests: tests.count(), failed_tests: tests.failed })
    })
    .await
}

fn launch(
    config: &Config,
    step: &BuildStep,
    folder: &Path,
    copy: Option<&Throwaway>,
) -> Option<Launch> {
    let (mut words, mut environment) = (step.command.clone(), config.launch_environment(None));
    if let Some(copy) = copy {
        words.iter_mut().for_each(|word| *word = copy.relocated(word));
        for value in environment.values_mut() {
            *value = value.to_str().map_or(value.clone(), |text| copy.relocated(text).into());
        }
        // An editable install outside the project leads to the original, so the copy's code comes first.
        if ["pyproject.toml", "setup.py"].iter().any(|name| folder.join(name).exists()) {
            let source = Some(folder.join("src")).filter(|source| source.is_dir());
            let own = locate::variable(&environment, "PYTHONPATH")
                .into_iter()
                .flat_map(std::env::split_paths);
            let paths = std::env::join_paths(own.chain([source.unwrap_or(folder.into())]));
            environment.extend(paths.map(|paths| ("PYTHONPATH".into(), paths)));
        }
        // In a folder that it shared with the user's builds, Cargo would take the copy's results for theirs.
        environment
            .retain(|name, _| name != "CARGO_TARGET_DIR" && name != "CARGO_BUILD_TARGET_DIR");
        if folder.join("Cargo.toml").exists() {
            environment.insert("CARGO_TARGET_DIR".into(), folder.join("target").into());
        }
    }
    environment.extend(VARIABLES.map(|(name, value)| (name.into(), value.into())));
    environment.insert("PWD".into(), folder.into());
    let (name, arguments) = words.split_first()?;
    let found = program(name, folder, config).unwrap_or(name.into());
    Some(Launch {
        program: match copy.zip(found.to_str()) {
            Some((copy, path)) => copy.relocated(path).into(),
            None => found,
        },
        arguments: arguments.into(),
        environment,
        folder: Some(folder.into()),
    })
}

async fn run_step(
    job: &Job,
    launch: &Launch,
    output: &mut StepOutput<'_>,
    reporter: &Reporter,
) -> CommandEnd {
    let config = job.service.config();
    let mut running = match job.runner.merged(launch, config.limits.build) {
        Ok(running) => running,
        Err(error) => {
            output.push(&format!("error: cannot run {}: {error}", launch.program.display()));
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
