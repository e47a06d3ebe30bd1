//! Reads the log of a failed CI run: which jobs and steps failed, and with what output.

use std::{fmt, fs::File, io::Read, path::Path, time::Duration};

use indexmap::IndexSet;

use super::{
    excerpt::Excerpt,
    log::{Cleaner, LOG_BYTES, Line},
    redact::Redactor,
    steps::ORIGIN,
};
use crate::{
    Config, Error, Result,
    driver::session::capture::Capture,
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
    /// All of it, cleaned.
    pub log: String,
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
    blocking(move || log.finish(name)).await
}

struct Log {
    cleaner: Cleaner,
    clean: CleanLog,
    bytes_read: usize,
}

struct CleanLog {
    text: Capture,
    /// The job and the step of the last line.
    origin: Option<(String, String)>,
}

impl Log {
    fn new(cleaner: Cleaner) -> Self {
        let clean = CleanLog { text: Capture::new(LOG_BYTES), origin: None };
        Self { cleaner, clean, bytes_read: 0 }
    }

    fn feed(&mut self, bytes: &[u8], name: &str) -> Result<()> {
        if bytes.iter().take(HEAD_BYTES.saturating_sub(self.bytes_read)).any(|byte| *byte == 0) {
            return Err(Error::invalid(format!(
                "{name} is not text; unpack it if it is an archive, or save it as UTF-8"
            )));
        }
        self.bytes_read = self.bytes_read.saturating_add(bytes.len());
        self.cleaner.feed(bytes, &mut |line| self.clean.push(line));
        Ok(())
    }

    fn finish(mut self, run: String) -> Result<CiFailure> {
        self.cleaner.finish(&mut |line| self.clean.push(line));
        let log = self.clean.text.into_text();
        let Excerpt { text: excerpt, failed_steps, .. } = Excerpt::of(&log);
        if excerpt.is_empty() {
            return Err(Error::invalid(format!(
                "{run} has no output of a failed step: it is empty, has expired, or the run has not failed"
            )));
        }
        let steps = IndexSet::<_>::from_iter(failed_steps).into_iter().take(NAMED_STEPS).collect();
        Ok(CiFailure { run, steps, excerpt, log })
    }
}

impl CleanLog {
    fn push(&mut self, Line { text, origin }: Line) {
        if let Some((job, step)) = origin.as_ref().filter(|_| origin != self.origin) {
            self.text.push(&format!("{ORIGIN}{job}\t{step}\n"));
            self.origin = origin;
        }
        self.text.push(&(text + "\n"));
    }
}
