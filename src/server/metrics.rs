//! `/metrics`, in Prometheus's text format.

use axum::{http::header, response::IntoResponse};

use super::{backend::ApiCall, problem::Reply, routes::State};
use crate::{Stats, TurnStatus::*};

pub async fn serve(app: State) -> Reply<impl IntoResponse> {
    let stats: Stats =
        serde_json::from_value(app.backend.call(ApiCall::Stats).await?).unwrap_or_default();
    let mut text = String::new();
    for (name, meaning, value) in [
        ("sessions", "Sessions", stats.sessions),
        ("running_turns", "Turns in flight", stats.running_turns),
        ("queued_prompts", "Prompts that have not been sent yet", stats.queued),
        ("open_asks", "Asks that wait for an answer", stats.open_asks),
        ("engine_processes", "Engine processes that run sessions", stats.engine_processes),
    ] {
        text += &format!(
            "# HELP turnwire_{name} {meaning}.\n# TYPE turnwire_{name} gauge\nturnwire_{name} {value}\n"
        );
    }
    text +=
        "# HELP turnwire_turns_total Turns that have ended.\n# TYPE turnwire_turns_total counter\n";
    for status in [Completed, Failed, Interrupted, Cancelled, Merged, Lost] {
        let count = stats.ended_turns.get(status.as_str()).unwrap_or(&0);
        text += &format!("turnwire_turns_total{{status=\"{status}\"}} {count}\n");
    }
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text))
}
