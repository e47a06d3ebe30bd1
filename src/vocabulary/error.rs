//! The one error type.

use std::fmt;

/// `Result` with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What failed and what to try. Match on [`Error::kind`]; the message is for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

words! {
    /// The class of an [`Error`]. Its word is also the `code` of the matching `error` event.
    ErrorKind, "an error kind" {
        /// The input is malformed or empty. Nothing was stored.
        InvalidInput = "invalid_input",
        /// The input is past one of the [`Limits`](crate::Limits). Nothing was stored.
        LimitExceeded = "limit_exceeded",
        /// The session has as many unfinished prompts as it may. Nothing was stored; try again later.
        QueueFull = "queue_full",
        /// No such session or turn.
        NotFound = "not_found",
        /// An id or key is taken, or the change conflicts with a running session.
        Conflict = "conflict",
        /// The ask was already settled, or never existed.
        AskClosed = "ask_closed",
        /// The engine is not installed.
        EngineMissing = "engine_missing",
        /// The engine needs a login.
        LoggedOut = "logged_out",
        /// Another program holds the engine's side of this conversation. Forking still works.
        ThreadInUse = "thread_in_use",
        /// The engine could not be started or reached, died, or refused a request.
        Engine = "engine_failed",
        /// A deadline passed.
        Timeout = "timeout",
        /// The engine or this build cannot do that.
        Unsupported = "unsupported",
        /// The store could not be opened, read or written.
        Store = "store_failed",
        /// NATS, which joins hosts and hubs, cannot be reached or has no leader.
        Unavailable = "unavailable",
        /// The service has shut down.
        ShutDown = "shut_down",
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The panic's own message is left out, because it could quote a prompt.
    pub(crate) fn panicked(kind: ErrorKind, doing: &str) -> Self {
        Self::new(
            kind,
            format!(
                "turnwire panicked while {doing}; this is a bug in it, and its stderr says where"
            ),
        )
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn engine(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Engine, message)
    }

    /// Names the setting as well as its value, so that the reader can raise it.
    pub(crate) fn past_limit(what: impl fmt::Display, setting: &str, limit: usize) -> Self {
        Self::new(ErrorKind::LimitExceeded, format!("{what}; the limit {setting} is {limit}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
