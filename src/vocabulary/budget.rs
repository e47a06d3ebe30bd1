//! How much a turn or a session may use.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Error, Limits, Result, Usd};

/// Limits on a turn or a session, its sub-agents included. The default has none.
///
/// It parses from, and shows as, text such as `tokens=200000,tool_calls=50,time=30m,usd=2`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
#[must_use]
pub struct Budget {
    /// Input and output together, cached input included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// Commands, edits and other tools.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<u64>,
    /// The agent's time at work. Waiting for an answer to an ask does not count.
    #[serde(
        rename = "seconds",
        with = "seconds",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    #[cfg_attr(feature = "server", schemars(with = "Option<f64>"))]
    pub time: Option<Duration>,
    /// The cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usd: Option<Usd>,
}

impl Budget {
    /// One with no limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits the tokens.
    pub fn tokens(self, count: u64) -> Self {
        Self { tokens: Some(count), ..self }
    }

    /// Limits the tool calls.
    pub fn tool_calls(self, count: u64) -> Self {
        Self { tool_calls: Some(count), ..self }
    }

    /// Limits the time.
    pub fn time(self, time: Duration) -> Self {
        Self { time: Some(time.min(Limits::NEVER)), ..self }
    }

    /// Limits the cost.
    pub fn usd(self, dollars: f64) -> Self {
        Self { usd: Some(dollars.into()), ..self }
    }

    /// The lower of each two limits.
    pub(crate) fn within(self, other: Self) -> Self {
        fn lower<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
            one.into_iter().chain(other).min()
        }
        Self {
            tokens: lower(self.tokens, other.tokens),
            tool_calls: lower(self.tool_calls, other.tool_calls),
            time: lower(self.time, other.time),
            usd: lower(self.usd, other.usd),
        }
    }

    /// Its own limits, and those of `other` where it has none.
    #[cfg(feature = "server")]
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.or(other.tokens),
            tool_calls: self.tool_calls.or(other.tool_calls),
            time: self.time.or(other.time),
            usd: self.usd.or(other.usd),
        }
    }

    pub(crate) fn check(self) -> Result<()> {
        if [self.tokens, self.tool_calls].contains(&Some(0))
            || self.time == Some(Duration::ZERO)
            || self.usd == Some(Usd::default())
        {
            return Err(Error::invalid(
                "each limit of a budget is above 0; leave one out to have none",
            ));
        }
        Ok(())
    }
}

impl FromStr for Budget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let add = |budget: Self, part: &str| {
            let (name, value) = part.split_once('=')?;
            let (name, value) = (name.trim(), value.trim());
            let count = || value.replace('_', "").parse().ok();
            Some(match name {
                "tokens" => budget.tokens(count()?),
                "tool_calls" => budget.tool_calls(count()?),
                "time" => budget.time(humantime::parse_duration(value).ok()?),
                "seconds" => budget.time(Duration::try_from_secs_f64(value.parse().ok()?).ok()?),
                "usd" => budget.usd(value.parse().ok().filter(|usd: &f64| usd.is_finite())?),
                _ => return None,
            })
        };
        if text == "none" {
            return Ok(Self::new());
        }
        let budget = text.split(',').try_fold(Self::new(), |budget, part| {
            add(budget, part).ok_or_else(|| {
                Error::invalid(format!(
                    "{part:?} is not a limit; a budget is `none`, or like tokens=200000,tool_calls=50,time=30m,usd=2"
                ))
            })
        })?;
        budget.check().map(|()| budget)
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time =
            self.time.map(|time| humantime::format_duration(time).to_string().replace(' ', ""));
        let limits = [
            self.tokens.map(|count| format!("tokens={count}")),
            self.tool_calls.map(|count| format!("tool_calls={count}")),
            time.map(|time| format!("time={time}")),
            self.usd.map(|usd| format!("usd={usd}")),
        ];
        let text = limits.into_iter().flatten().reduce(|text, limit| text + "," + &limit);
        f.pad(text.as_deref().unwrap_or("none"))
    }
}

pub(super) mod seconds {
    use serde::{Deserializer, Serializer};

    use super::{Deserialize, Duration, Limits, Serialize};

    pub fn serialize<S: Serializer>(time: &Option<Duration>, json: S) -> Result<S::Ok, S::Error> {
        match time {
            Some(time) if time.subsec_nanos() == 0 => time.as_secs().serialize(json),
            time => time.map(|time| time.as_secs_f64()).serialize(json),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Duration>, D::Error> {
        let time = |seconds: f64| {
            let seconds = seconds.clamp(0.0, Limits::NEVER.as_secs_f64());
            // TOML and YAML have a NaN, which no clamp removes.
            Duration::try_from_secs_f64(seconds).unwrap_or_default()
        };
        Ok(Option::deserialize(json)?.map(time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_reads_as_it_is_typed_and_shows_as_it_reads() {
        let budget: Budget = "tokens=200_000, tool_calls = 50,time=1h 30m,usd=2.5".parse().unwrap();
        assert_eq!(budget.to_string(), "tokens=200000,tool_calls=50,time=1h30m,usd=2.5");
        assert_eq!(budget.to_string().parse(), Ok(budget));
        assert_eq!(
            serde_json::json!(budget),
            serde_json::json!({"tokens": 200000, "tool_calls": 50, "seconds": 5400, "usd": 2.5})
        );
        for bad in
            ["", "tokens", "tokens=200,000", "tokens=0", "usd=-1", "usd=NaN", "time=5", "coins=1"]
        {
            assert!(bad.parse::<Budget>().is_err(), "{bad}");
        }
    }
}
