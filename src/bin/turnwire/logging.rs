//! The log on stderr.

use std::io;

use clap::ValueEnum;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

/// Lines that may wait for a slow reader. Later ones are dropped, so that no session waits for the log.
const WAITING_LINES: usize = 4096;

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// For a command that a person watches, and that says for itself what goes wrong.
pub fn for_command() {
    tracing_subscriber::fmt().with_env_filter(filter("error")).with_writer(io::stderr).init();
}

/// Dropping the guard writes out the lines that are waiting.
pub fn for_daemon(format: LogFormat) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(WAITING_LINES).finish(io::stderr());
    let log =
        tracing_subscriber::fmt().with_env_filter(filter("warn,turnwire=info")).with_writer(writer);
    match format {
        LogFormat::Text => log.with_target(false).init(),
        LogFormat::Json => log.json().flatten_event(true).with_current_span(false).init(),
    }
    // A panic's message is left out, because it can quote a prompt.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(at = panic.location().map(ToString::to_string), "turnwire panicked");
    }));
    guard
}

fn filter(default: &str) -> EnvFilter {
    let wanted = std::env::var("RUST_LOG").ok().filter(|wanted| !wanted.trim().is_empty());
    // The NATS client would log whole messages, and so prompts.
    let parse = |wanted: &str| EnvFilter::try_new(format!("{wanted},async_nats=off")).ok();
    wanted.as_deref().and_then(parse).or_else(|| parse(default)).unwrap_or_default()
}
