//! Exit codes, and the failures that lead to them.

use std::{io, process::ExitCode};

use turnwire::{ErrorKind, TurnResult, TurnStatus, payload::Verdict};

use crate::terminal;

pub type Outcome<T = Exit> = Result<T, Failure>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    NoEngine = 3,
    Weakened = 4,
    Unproven = 5,
    Interrupted = 130,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl From<&TurnResult> for Exit {
    fn from(result: &TurnResult) -> Self {
        let kind = result.code.as_deref().and_then(|code| code.parse().ok());
        match (result.status, kind) {
            (TurnStatus::Completed | TurnStatus::Merged, _) => Self::Done,
            (TurnStatus::Interrupted | TurnStatus::Cancelled, _) => Self::Interrupted,
            (_, Some(ErrorKind::EngineMissing | ErrorKind::LoggedOut)) => Self::NoEngine,
            _ => Self::Failed,
        }
    }
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::AlreadyPassing | Verdict::Fixed => Self::Done,
            Verdict::ChecksWeakened => Self::Weakened,
            Verdict::Flaky | Verdict::Unverified => Self::Unproven,
            Verdict::Cancelled => Self::Interrupted,
            _ => Self::Failed,
        }
    }
}

#[derive(Debug)]
pub struct Failure {
    exit: Exit,
    /// `None` when whoever was reading our output has gone.
    pub message: Option<String>,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self { exit, message: Some(message.into()) }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Exit::Usage, message)
    }

    pub fn log(self) -> Exit {
        if let Some(error) = self.message {
            tracing::error!(error, "exiting");
        }
        self.exit
    }

    pub fn report(self) -> Exit {
        if let Some(message) = self.message {
            terminal::note(&terminal::labelled(terminal::BAD, "error:", &message));
        }
        self.exit
    }
}

impl From<turnwire::Error> for Failure {
    fn from(error: turnwire::Error) -> Self {
        use ErrorKind::*;
        let exit = match error.kind() {
            InvalidInput | LimitExceeded | QueueFull | NotFound | Conflict | AskClosed
            | Unsupported => Exit::Usage,
            EngineMissing | LoggedOut => Exit::NoEngine,
            ShutDown => Exit::Interrupted,
            _ => Exit::Failed,
        };
        Self::new(exit, error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self { exit: Exit::Done, message: None },
            _ => Self::new(Exit::Failed, error.to_string()),
        }
    }
}
