//! `/metrics`, in Prometheus's text format.

use axum::{
    http::header,
    response::{IntoResponse, Response},
};

use super::{app::App, backend::ApiCall, problem::Reply};
use crate::{Histogram, Stats, TurnStatus::*};

pub async fn serve(app: App, (): ()) -> Reply<Response> {
    let stats = serde_json::from_value(app.call(ApiCall::Stats).await?).unwrap_or_default();
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text(&stats)).into_response())
}

#[rustfmt::skip]
fn text(stats: &Stats) -> String {
    let gauge = |name, meaning, value: u64| metric(name, "gauge", meaning, [format!(" {value}")]);
    let turns = [Completed, Failed, Interrupted, Cancelled, Merged, Lost].map(|status| {
        format!("{{status=\"{status}\"}} {}", stats.ended_turns.get(status.as_str()).unwrap_or(&0))
    });
    let tokens = [
        ("input", stats.tokens.input_tokens),
        ("cached_input", stats.tokens.cached_input_tokens),
        ("output", stats.tokens.output_tokens),
        ("reasoning_output", stats.tokens.reasoning_output_tokens),
    ];
    [
        gauge("sessions", "Sessions", stats.sessions),
        gauge("running_turns", "Turns in flight", stats.running_turns),
        gauge("queued_prompts", "Prompts that have not been sent yet", stats.queued),
        gauge("open_asks", "Asks that wait for an answer", stats.open_asks),
        gauge("engine_processes", "Engine processes that run sessions", stats.engine_processes),
        metric("turns_total", "counter", "Turns that have ended", turns),
        metric("tokens_total", "counter", "Tokens used; cached_input is part of input, and reasoning_output of output",
            tokens.map(|(kind, count)| format!("{{kind=\"{kind}\"}} {count}"))),
        histogram("turn_duration_seconds", "How long turns took", &stats.turn_times),
        histogram("commit_duration_seconds", "How long commits to the store took", &stats.commit_times),
    ]
    .concat()
}

fn histogram(name: &str, meaning: &str, times: &Histogram) -> String {
    let seconds = |micros: u64| micros as f64 / 1e6;
    let buckets = times
        .at_most
        .iter()
        .map(|(bound, count)| format!("_bucket{{le=\"{}\"}} {count}", seconds(*bound)));
    let whole = [
        format!("_bucket{{le=\"+Inf\"}} {}", times.count),
        format!("_sum {}", seconds(times.total_micros)),
        format!("_count {}", times.count),
    ];
    metric(name, "histogram", meaning, buckets.chain(whole))
}

/// Each of `samples` is what follows the name on its line.
fn metric(
    name: &str,
    kind: &str,
    meaning: &str,
    samples: impl IntoIterator<Item = String>,
) -> String {
    let head = format!("# HELP turnwire_{name} {meaning}.\n# TYPE turnwire_{name} {kind}\n");
    samples.into_iter().fold(head, |text, sample| text + &format!("turnwire_{name}{sample}\n"))
}
