//! Runs one program to its end or its deadline, and then ends all that it started.

use std::{io, process::ExitStatus, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::ChildStdout,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    payload::{ToolResult, ToolStatus},
    plumbing::random,
    process::{
        Child, Launch, StderrLines,
        sweep::{SURVEY_INTERVAL, tag_variable},
    },
};

/// How long output may stay open once the tree has been ended. Only an escaped process holds it.
const SETTLE: Duration = Duration::from_millis(300);

/// What the programs of one job share.
#[derive(Clone)]
pub struct Runner {
    pub owner_tag: String,
    pub cancel: CancellationToken,
}

pub struct RunningCommand {
    child: Option<Child>,
    output: ChildStdout,
    is_open: bool,
    buffer: Vec<u8>,
    deadline: Instant,
    next_survey: Instant,
    cancel: CancellationToken,
    /// Both are known once [`next`](Self::next) has given `None`.
    pub end: CommandEnd,
    pub stderr: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "repair"), allow(dead_code))]
pub enum CommandEnd {
    /// `None` after a signal.
    Exited(Option<i32>),
    TimedOut,
    Cancelled,
    Unstarted,
    /// A turn, which has no exit code, ended badly.
    Failed,
}

impl Runner {
    /// With no input, and with stderr in the output.
    pub fn merged(&self, launch: &Launch, limit: Duration) -> io::Result<RunningCommand> {
        let (child, output) =
            Child::spawn_merged(launch, &tag_variable(&random()), &self.owner_tag)?;
        Ok(self.watch(child, output, limit))
    }

    /// With `input` on a stdin that is then closed, and with stderr kept apart.
    pub fn piped(
        &self,
        launch: &Launch,
        input: impl Into<Vec<u8>>,
        limit: Duration,
    ) -> io::Result<(RunningCommand, StderrLines)> {
        let (child, mut stdin, output, stderr) =
            Child::spawn(launch, &tag_variable(&random()), &self.owner_tag)?;
        let input = input.into();
        tokio::spawn(async move { stdin.write_all(&input).await });
        Ok((self.watch(child, output, limit), stderr))
    }

    fn watch(&self, child: Child, output: ChildStdout, limit: Duration) -> RunningCommand {
        RunningCommand {
            child: Some(child),
            output,
            is_open: true,
            buffer: vec![0; 64 << 10],
            deadline: Instant::now() + limit,
            next_survey: Instant::now() + SURVEY_INTERVAL,
            cancel: self.cancel.clone(),
            end: CommandEnd::Exited(None),
            stderr: String::new(),
        }
    }
}

impl RunningCommand {
    #[cfg(feature = "repair")]
    pub fn pid(&self) -> Option<u32> {
        self.child.as_ref()?.pid()
    }

    /// Ends it as its deadline would.
    #[cfg(feature = "repair")]
    pub fn stop(&mut self) {
        self.deadline = Instant::now();
    }

    /// More output, which is empty after a quiet second, or `None` once no process is left.
    pub async fn next(&mut self) -> Option<&[u8]> {
        while let Some(child) = &mut self.child {
            self.end = tokio::select! {
                biased;
                () = self.cancel.cancelled() => CommandEnd::Cancelled,
                () = sleep_until(self.deadline) => CommandEnd::TimedOut,
                status = child.exited() => CommandEnd::Exited(status.as_ref().and_then(ExitStatus::code)),
                () = sleep_until(self.next_survey) => {
                    child.tree.survey().await;
                    self.next_survey = Instant::now() + SURVEY_INTERVAL;
                    return Some(&[]);
                }
                read = self.output.read(&mut self.buffer), if self.is_open => {
                    let count = read.unwrap_or(0);
                    self.is_open = count > 0;
                    return Some(&self.buffer[..count]);
                }
            };
            self.stderr = self.child.take()?.end().await;
            self.deadline = Instant::now() + SETTLE;
        }
        // What is already in the pipe is read whatever the time.
        let patience = self.deadline.saturating_duration_since(Instant::now());
        let count = timeout(patience, self.output.read(&mut self.buffer)).await.ok()?.ok()?;
        (count > 0 && Instant::now() < self.deadline + 10 * SETTLE).then(|| &self.buffer[..count])
    }
}

impl CommandEnd {
    pub fn is_success(self) -> bool {
        self == Self::Exited(Some(0))
    }

    /// The result of the call that ended so.
    pub fn result(self, id: &str, output: String) -> ToolResult {
        let status = match self {
            Self::Exited(Some(0)) => ToolStatus::Completed,
            Self::Cancelled => ToolStatus::Interrupted,
            _ => ToolStatus::Failed,
        };
        let exit_code = if let Self::Exited(code) = self { code.map(Into::into) } else { None };
        ToolResult { id: id.into(), status, output, exit_code }
    }
}

impl std::fmt::Display for CommandEnd {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exited(Some(code)) => write!(f, "exit code {code}"),
            Self::Exited(None) => f.write_str("ended by a signal"),
            Self::TimedOut => f.write_str("ended at its deadline"),
            Self::Cancelled => f.write_str("cancelled"),
            Self::Unstarted => f.write_str("it could not be started"),
            Self::Failed => f.write_str("its turn did not complete"),
        }
    }
}
