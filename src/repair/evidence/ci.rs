//! Reads the log of a failed CI run: which jobs and steps failed, and with what output.

use std::{fmt, fs::File, io::Read, path::Path, time::Duration};

use super::{
    excerpt::{self, Excerpt},
    log::{Cleaner, Line},
    redact::Redactor,
};
use crate::{
    Config, Error, Result,
    process::command::Runner,
    process::{Launch, locate},
    repair::{blocking, request::Cause},
};

const FETCH_DEADLINE: Duration = Duration::from_secs(120);
/// A NUL this early means an archive. Later, it is only a program's stray output.
const HEAD_BYTES: usize = 64;
const NAMED_STEPS: usize = 10;

pub struct CiFailure {
    run: String,
    steps: Vec<String>,
    pub excerpt: String,
}

impl fmt::Display for CiFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.run)?;
        self.steps.iter().try_for_each(|step| write!(f, "; {step}"))
    }
}

pub async fn failure(
    cause: &Cause,
    root: &Path,
    config: &Config,
    runner: &Runner,
    redactor: &Redactor,
) -> Result<Option<CiFailure>> {
    let (cleaner, cancel) = (Cleaner::new(redactor.clone()), runner.cancel.clone());
    let read = move |source: &mut dyn Read, name: String| {
        let (mut reader, mut log) =
            (encoding_rs_io::DecodeReaderBytes::new(source), Log::new(cleaner));
        let mut buffer = vec![0; 64 << 10];
        while !cancel.is_cancelled() {
            match reader
                .read(&mut buffer)
                .map_err(|error| Error::invalid(format!("cannot read {name}: {error}")))?
            {
                0 => break,
                count => log.feed(&buffer[..count], &name)?,
            }
        }
        log.finish(name)
    };
    match cause.clone() {
        Cause::Build | Cause::Conflicts => return Ok(None),
        Cause::CiRun(id) => fetch(&id, root, config, runner, redactor).await,
        Cause::CiText(text) => {
            blocking(move || read(&mut text.as_bytes(), "the CI log".into())).await
        }
        Cause::CiFile(path) => {
            blocking(move || {
                let mut file = File::open(&path).map_err(|error| {
                    Error::invalid(format!("cannot read {}: {error}", path.display()))
                })?;
                read(
                    &mut file,
                    format!("the CI log {}", path.file_name().unwrap_or_default().display()),
                )
            })
            .await
        }
    }
    .map(Some)
}

async fn fetch(
    id: &str,
    root: &Path,
    config: &Config,
    runner: &Runner,
    redactor: &Redactor,
) -> Result<CiFailure> {
    let id: u64 = id
        .trim()
        .parse()
        .map_err(|_| Error::invalid("a CI run's id is a number, as `gh run list` shows it"))?;
    let name = format!("CI run {id}");
    let failed = |why: &str| {
        Error::invalid(format!("cannot fetch the log of {name}: {:.600}", redactor.text(why)))
    };
    let program = locate::find("gh", &config.search_path())
        .ok_or_else(|| failed("gh is not on PATH; save the log and use --ci-log"))?;
    let arguments = ["run", "view", &id.to_string(), "--log-failed"].map(String::from).into();
    let launch = Launch {
        program,
        arguments,
        environment: config.launch_environment(None),
        folder: Some(root.into()),
    };
    let (mut running, _) = runner
        .piped(&launch, String::new(), FETCH_DEADLINE)
        .map_err(|error| failed(&error.to_string()))?;
    let mut log = Log::new(Cleaner::new(redactor.clone()));
    while let Some(bytes) = running.next().await {
        log.feed(bytes, &name)?;
    }
    if !running.end.is_success() {
        return Err(failed(&format!("gh: {}: {}", running.end, running.stderr)));
    }
    log.finish(name)
}

struct Log {
    cleaner: Cleaner,
    findings: Findings,
    bytes_read: usize,
}

#[derive(Default)]
struct Findings {
    excerpt: Excerpt,
    /// The command of the step that is printing, from GitHub's own heading.
    command: Option<String>,
    /// Steps that GitHub marks as failed, then those with a diagnostic, then all.
    steps: [Vec<String>; 3],
}

impl Log {
    fn new(cleaner: Cleaner) -> Self {
        Self { cleaner, findings: Findings::default(), bytes_read: 0 }
    }

    fn feed(&mut self, bytes: &[u8], name: &str) -> Result<()> {
        if bytes.iter().take(HEAD_BYTES.saturating_sub(self.bytes_read)).any(|byte| *byte == 0) {
            return Err(Error::invalid(format!(
                "{name} is not text; unpack it if it is an archive, or save it as UTF-8"
            )));
        }
        self.bytes_read = self.bytes_read.saturating_add(bytes.len());
        self.cleaner.feed(bytes, &mut |line| self.findings.push(line));
        Ok(())
    }

    fn finish(mut self, run: String) -> Result<CiFailure> {
        self.cleaner.finish(&mut |line| self.findings.push(line));
        let excerpt = self.findings.excerpt.text();
        if excerpt.is_empty() {
            return Err(Error::invalid(format!(
                "{run} has no output of a failed step: it is empty, has expired, or the run has not failed"
            )));
        }
        let steps =
            self.findings.steps.into_iter().find(|steps| !steps.is_empty()).unwrap_or_default();
        Ok(CiFailure { run, steps, excerpt })
    }
}

impl Findings {
    fn push(&mut self, Line { text, origin }: Line) {
        self.excerpt.push(&text);
        if let Some(heading) =
            text.strip_prefix("##[group]").filter(|heading| heading.starts_with("Run "))
        {
            self.command = Some(heading.into());
        }
        let (job, step) = origin.unzip();
        let step = step.filter(|step| step != "UNKNOWN STEP").or_else(|| self.command.clone());
        let parts = [
            job.map(|job| format!("job {job:.100}")),
            step.map(|step| format!("step {step:.100}")),
        ];
        let name = Vec::from_iter(parts.into_iter().flatten()).join(", ");
        let fits = [text.contains("##[error]"), excerpt::is_diagnostic(&text), true];
        for (steps, fits) in self.steps.iter_mut().zip(fits) {
            if fits && !name.is_empty() && steps.len() < NAMED_STEPS && !steps.contains(&name) {
                steps.push(name.clone());
            }
        }
    }
}
