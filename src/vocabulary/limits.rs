//! Every bound and deadline that a caller can set.

use std::time::Duration;

use super::{Error, Result};

/// For a model, a key, a tool's name and the like.
pub(crate) const MAX_NAME_BYTES: usize = 256;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

impl Limits {
    /// Far enough to mean never, near enough to add to any `Instant`.
    pub(crate) const NEVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
}

macro_rules! limits {
    ($($(#[$meta:meta])* $name:ident: $kind:ty = $default:expr,)*) => {
        /// Bounds and deadlines. Start from `Limits::default()` and assign the fields to change.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Limits {
            $($(#[$meta])* pub $name: $kind,)*
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Limits {
            /// Sets the field called `name` from text: a count, or a duration such as `500ms`.
            pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
                let bad = |why| Error::invalid(format!("{value:?} does not fit {name}: {why}"));
                match name {
                    $(stringify!($name) => self.$name = Limit::parse(value).map_err(bad)?,)*
                    _ => {
                        let names = [$(stringify!($name)),*].join(", ");
                        return Err(Error::invalid(format!("no limit is called {name:?}; there are: {names}")));
                    }
                }
                Ok(())
            }

            /// Each name with a value that [`set`](Self::set) takes.
            pub(crate) fn entries(&self) -> Vec<(String, String)> {
                vec![$((stringify!($name).into(), self.$name.text()),)*]
            }

            pub(crate) fn clamped(self) -> Self {
                Self { $($name: self.$name.clamped(),)* }
            }
        }
    };
}

limits! {
    /// Characters in a prompt, text attachments included; also in an answer, and in instructions.
    prompt_chars: usize = MIB,
    /// Bytes in one attachment.
    attachment_bytes: usize = 20 * MIB,
    /// Bytes in all the attachments of one prompt.
    prompt_attachment_bytes: usize = 40 * MIB,
    /// Bytes of JSON in each of: a prompt's output schema, and a session's tools, rules and configuration.
    json_bytes: usize = MIB,
    /// Unfinished prompts in one session.
    queued_prompts: usize = 256,
    /// Bytes in one frame from an engine. A longer one is skipped and reported.
    frame_bytes: usize = 128 * MIB,
    /// Bytes of command output in one `tool_delta`; the newest are kept.
    tool_delta_bytes: usize = 32 * KIB,
    /// Bytes of output in one `tool_result`; the head and the tail are kept.
    tool_output_bytes: usize = MIB,
    /// Unanswered calls on one connection. Further calls wait their turn.
    calls_in_flight: usize = 64,
    /// Sessions in one engine process.
    threads_per_engine: usize = 64,
    /// The shortest time between two deltas of one item.
    delta_interval: Duration = Duration::from_millis(50),
    /// How long a session keeps its engine with nothing happening.
    idle: Duration = Duration::from_secs(600),
    /// How long an engine may take to start and answer the handshake.
    startup: Duration = Duration::from_secs(30),
    /// How long any other call may go unanswered.
    call: Duration = Duration::from_secs(60),
    /// How long the model may produce nothing. Paused during a tool or an ask.
    model_silence: Duration = Duration::from_secs(600),
    /// How long a busy engine may send nothing at all, a probe's reply included.
    liveness: Duration = Duration::from_secs(30),
    /// How long an engine may take to end an interrupted turn.
    interrupt: Duration = Duration::from_secs(15),
    /// How long to keep dialling a remote engine that has one of our turns.
    reconnect: Duration = Duration::from_secs(300),
    /// How long one command may run: of a repair's build, a worktree's set-up, an install, or git with its hooks.
    build: Duration = Duration::from_secs(1800),
    /// How long a repair's agent may work on one attempt. Paused during an ask.
    repair_agent: Duration = Duration::from_secs(1800),
    /// Bytes in one file of which a checkpoint keeps a copy.
    checkpoint_file_bytes: usize = 64 * MIB,
    /// Bytes of untracked files that a checkpoint may have to copy. With more, none is taken.
    checkpoint_bytes: usize = 1000 * MIB,
    /// Bytes that a repair may copy, to run its build with the checks as they were.
    experiment_bytes: usize = 4000 * MIB,
}

trait Limit: Sized {
    fn parse(text: &str) -> Result<Self, String>;
    fn text(&self) -> String;
    fn clamped(self) -> Self;
}

impl Limit for usize {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().ok().filter(|count| *count > 0).ok_or("expected a whole number above 0".into())
    }

    fn text(&self) -> String {
        self.to_string()
    }

    fn clamped(self) -> Self {
        self.clamp(1, usize::MAX / 4)
    }
}

impl Limit for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        humantime::parse_duration(text).map_err(|error| error.to_string())
    }

    fn text(&self) -> String {
        humantime::format_duration(*self).to_string()
    }

    fn clamped(self) -> Self {
        self.min(Limits::NEVER)
    }
}
