//! What Claude Code says of tokens and their cost.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Usd, payload::Usage};

pub(super) const REQUEST: &str = "usage";

/// The counts of one response. A later frame may give only those that have changed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Counts(pub(super) Value);

impl Counts {
    pub fn update(&mut self, Self(newer): Self) {
        let counts = newer
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, count)| count.as_u64() != Some(0) && !count.is_null());
        let mut all = self.0.as_object().cloned().unwrap_or_default();
        all.extend(counts.map(|(name, count)| (name.clone(), count.clone())));
        self.0 = all.into();
    }

    pub fn usage(&self) -> Usage {
        let thinking = &self.0["output_tokens_details"]["thinking_tokens"];
        let names = [
            "input_tokens",
            "cache_creation_input_tokens",
            "cache_read_input_tokens",
            "output_tokens",
        ];
        usage(names.map(|name| &self.0[name]), thinking)
    }
}

/// The figures of a result, or of the reply to [`ask`].
#[derive(Default)]
pub struct Totals {
    /// Of all calls since the last result, those of sub-agents too. An older release does not say.
    pub since_last_result: Option<Usage>,
    /// Of the whole conversation.
    pub cost: Option<Usd>,
    /// That of the model which has read the most.
    pub context_window: Option<u64>,
}

impl Totals {
    pub(super) fn read(about: &Value) -> Self {
        let of_model = |model: &Value| {
            let names =
                ["inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens"];
            let cost_usd = model["costUSD"].as_f64().map(Usd::from);
            Usage { cost_usd, ..usage(names.map(|name| &model[name]), &model["thinkingTokens"]) }
        };
        let recent = about["model_usage_since_last_result"].as_object();
        let models =
            recent.or(about["modelUsage"].as_object()).or(about["model_usage"].as_object());
        let busiest = models
            .and_then(|models| models.values().max_by_key(|model| of_model(model).input_tokens));
        Self {
            since_last_result: recent
                .map(|models| models.values().map(of_model).fold(Usage::default(), Usage::plus)),
            cost: about["total_cost_usd"].as_f64().map(Usd::from),
            context_window: busiest.and_then(|model| model["contextWindow"].as_u64()),
        }
    }
}

fn usage(counts: [&Value; 4], thinking: &Value) -> Usage {
    let [fresh, written, cached, output] = counts.map(|count| count.as_u64().unwrap_or(0));
    let input = fresh.saturating_add(written).saturating_add(cached);
    Usage::new(input, cached, output, thinking.as_u64().unwrap_or(0))
}

/// With a subscription this also fetches its rate limits, so it is not sent without need. Unless it
/// `is_detached`, it is answered before any later frame is read.
pub fn ask(is_detached: bool) -> String {
    super::control(
        REQUEST,
        json!({"subtype": "get_usage", "skip_behaviors": true, "detached": is_detached}),
    )
}
