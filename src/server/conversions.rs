//! Turns parts of a request into the library's types.

use std::{collections::BTreeMap, time::Duration};

use super::{
    bodies::{FeedQuery, NewBudget, NewRule, SessionPage, Time},
    problem::{Problem, Reply},
};
use crate::{Budget, FeedFilter, Limits, Rule, StatusFilter};

impl From<&NewBudget> for Budget {
    /// What is below zero becomes zero, which the service refuses.
    fn from(&NewBudget { tokens, tool_calls, seconds, usd }: &NewBudget) -> Self {
        Self { tokens, tool_calls, time: seconds.map(duration), usd: usd.map(Into::into) }
    }
}

impl From<NewRule> for Rule {
    fn from(NewRule { decision, command, path, tool, script, message }: NewRule) -> Self {
        Self { decision, command, path, tool, script, message }
    }
}

impl Time {
    pub fn duration(self) -> Reply<Duration> {
        match self {
            Self::Seconds(seconds) if seconds >= 0.0 => Ok(duration(seconds)),
            Self::Seconds(_) => Err(Problem::invalid("a time cannot be below 0")),
            Self::Text(text) => humantime::parse_duration(&text).map_err(|error| {
                Problem::invalid(format!("that is not a time such as `5m`: {error}"))
            }),
        }
    }
}

fn duration(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds.clamp(0.0, Limits::NEVER.as_secs_f64()))
}

impl SessionPage {
    pub fn status(&self) -> Reply<Option<StatusFilter>> {
        Ok(self.status.as_deref().map(str::parse).transpose()?)
    }

    pub fn meta(&self) -> Reply<BTreeMap<String, String>> {
        pairs(&self.meta)
    }
}

impl FeedQuery {
    /// Without its cursor, which only the backend that gave it can read.
    pub fn filter(&self) -> Reply<FeedFilter> {
        let kinds = self.kinds.iter().flat_map(|kinds| kinds.split(',')).map(str::trim);
        let filter =
            kinds.filter(|kind| !kind.is_empty()).fold(FeedFilter::new(), FeedFilter::kind);
        filter.check()?;
        Ok(pairs(&self.meta)?
            .into_iter()
            .fold(filter, |filter, (key, value)| filter.meta(key, value)))
    }
}

fn pairs(meta: &Option<Vec<String>>) -> Reply<BTreeMap<String, String>> {
    let mut pairs = BTreeMap::new();
    for pair in meta.iter().flatten() {
        let (key, value) =
            pair.split_once('=').ok_or_else(|| Problem::invalid("`meta` takes KEY=VALUE"))?;
        if pairs.insert(key.to_owned(), value.to_owned()).is_some_and(|other| other != value) {
            return Err(Problem::invalid("a key of `meta` has one value, so no session has two"));
        }
    }
    Ok(pairs)
}
