//! Tokens, and what they cost.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Error, Result, payload::is_default};

/// The payload of `usage`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens sent to the model, cached ones included.
    pub input_tokens: u64,
    /// The part of the input that was cached.
    pub cached_input_tokens: u64,
    /// Tokens produced, reasoning included.
    pub output_tokens: u64,
    /// The part of the output that was reasoning.
    pub reasoning_output_tokens: u64,
    /// Input and output together.
    pub total_tokens: u64,
    /// The engine's own figure, or one from the configured prices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<Usd>,
    /// Whether the engine has left something out, so that the true figures may be higher.
    #[serde(skip_serializing_if = "is_default")]
    pub partial: bool,
}

impl Usage {
    pub(crate) fn new(input: u64, cached: u64, output: u64, reasoning: u64) -> Self {
        Self {
            input_tokens: input,
            cached_input_tokens: cached,
            output_tokens: output,
            reasoning_output_tokens: reasoning,
            total_tokens: input.saturating_add(output),
            ..Self::default()
        }
    }

    pub(crate) fn plus(self, more: Self) -> Self {
        Self { partial: self.partial || more.partial, ..self.combine(more, u64::saturating_add) }
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        let [ours, others] = [self, other].map(|usage| usage.cost_usd.unwrap_or_default().0);
        Self {
            input_tokens: each(self.input_tokens, other.input_tokens),
            cached_input_tokens: each(self.cached_input_tokens, other.cached_input_tokens),
            output_tokens: each(self.output_tokens, other.output_tokens),
            reasoning_output_tokens: each(
                self.reasoning_output_tokens,
                other.reasoning_output_tokens,
            ),
            total_tokens: each(self.total_tokens, other.total_tokens),
            cost_usd: self.cost_usd.or(other.cost_usd).map(|_| Usd(each(ours, others))),
            partial: self.partial,
        }
    }
}

/// The payload of `usage_update`. Each replaces the one before it in its turn, or of its sub-agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct UsageUpdate {
    /// The running totals.
    #[serde(flatten)]
    pub usage: Usage,
    /// The tokens in the model's context after its last call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_tokens: Option<u64>,
    /// How many fit there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u64>,
}

/// An amount of US dollars, kept in billionths so that sums are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "server", schemars(inline))]
pub struct Usd(u64);

impl Usd {
    pub(crate) fn since(self, earlier: Self) -> Self {
        Self(self.0.saturating_sub(earlier.0))
    }
}

/// What is below zero or not a number counts as zero.
impl From<f64> for Usd {
    fn from(dollars: f64) -> Self {
        Self((dollars * 1e9).round() as u64)
    }
}

impl From<Usd> for f64 {
    fn from(amount: Usd) -> Self {
        amount.0 as f64 / 1e9
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

/// What a model costs, in US dollars for a million tokens. It deserializes from `input`, `output` and,
/// if it differs, `cached_input`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Rates")]
#[must_use]
pub struct Price(Rates);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rates {
    input: f64,
    cached_input: Option<f64>,
    output: f64,
}

impl Price {
    /// It is an error if a rate is below zero or not finite.
    pub fn new(input: f64, cached_input: f64, output: f64) -> Result<Self> {
        Rates { input, cached_input: Some(cached_input), output }.try_into()
    }

    pub(crate) fn of(self, usage: Usage) -> Usd {
        let Rates { input, cached_input, output } = self.0;
        let fresh = usage.input_tokens.saturating_sub(usage.cached_input_tokens);
        let millionths = fresh as f64 * input
            + usage.cached_input_tokens as f64 * cached_input.unwrap_or(input)
            + usage.output_tokens as f64 * output;
        Usd::from(millionths / 1e6)
    }
}

impl TryFrom<Rates> for Price {
    type Error = Error;

    fn try_from(rates: Rates) -> Result<Self> {
        let all = [rates.input, rates.cached_input.unwrap_or(0.0), rates.output];
        if all.iter().all(|rate| (0.0..f64::INFINITY).contains(rate)) {
            Ok(Self(rates))
        } else {
            Err(Error::invalid("a price is 0 or more dollars for a million tokens"))
        }
    }
}
