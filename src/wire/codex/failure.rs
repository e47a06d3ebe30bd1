//! Why codex says that a turn failed, and when its quotas reset.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{account, config::entries};
use crate::{
    RateLimit,
    payload::Message,
    wire::{failure, tree},
};

pub fn cause(error: &Value) -> Message {
    let mut text = error["message"].as_str().unwrap_or("codex gave no reason").to_owned();
    if let Some(details) = error["additionalDetails"].as_str() {
        text = format!("{text} ({details})");
    }
    let info = &error["codexErrorInfo"];
    // Codex 0.147 files most statuses under `other`, so only its text tells.
    let in_text = || text.split_once("unexpected status ")?.1.get(..3)?.parse().ok();
    let status = entries(info).find_map(|(_, details)| details["httpStatusCode"].as_u64());
    let cause = failure::classify(status.or_else(in_text), &text);
    let code = match info.as_str().unwrap_or_default() {
        name if name == "usageLimitExceeded" || name.ends_with("SpendLimitExceeded") => {
            Message::QUOTA_SPENT
        }
        "rateLimitExceeded" => Message::RATE_LIMITED,
        "unauthorized" => Message::UNAUTHORIZED,
        "contextWindowExceeded" => Message::CONTEXT_FULL,
        _ => return cause,
    };
    Message::new(code, cause.message)
}

/// How each limit stands. An update leaves out what it has no news of.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Quotas {
    limits: BTreeMap<String, RateLimit>,
    /// The reset time of each that is spent.
    spent: BTreeMap<String, u64>,
}

impl Quotas {
    /// More limits than this are ignored.
    const KEPT: usize = 64;

    /// Takes in the params of `account/rateLimits/updated`.
    pub fn update(&mut self, params: &Value) {
        for (id, window) in account::windows(params) {
            if self.limits.len() >= Self::KEPT && !self.limits.contains_key(&id) {
                continue;
            }
            let limit = account::limit(id.clone(), window);
            match window["resetsAt"].as_u64().filter(|_| limit.used_percent >= 100) {
                Some(time) => self.spent.insert(id.clone(), time),
                None => self.spent.remove(&id),
            };
            self.limits.insert(id, limit);
        }
    }

    pub fn limits(&self) -> Vec<RateLimit> {
        self.limits.values().cloned().collect()
    }

    /// Takes in the reply to `account/rateLimits/read`.
    pub fn read(&mut self, result: &str) {
        self.update(&tree(result));
    }

    /// When the last spent window resets, in Unix seconds.
    pub fn resets_at(&self) -> Option<u64> {
        self.spent.values().copied().max()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_spent_window_stays_spent_until_there_is_news_of_it() {
        let mut quotas = Quotas::default();
        let mut after = |limit: Value| {
            quotas.update(&json!({"rateLimits": limit}));
            quotas.resets_at()
        };
        let window = |used| json!({"usedPercent": used, "resetsAt": 7});
        assert_eq!(after(json!({"limitId": "codex", "primary": window(100)})), Some(7));
        assert_eq!(after(json!({"limitId": "codex", "primary": null})), Some(7));
        assert_eq!(after(json!({"limitId": "other", "primary": window(3)})), Some(7));
        assert_eq!(after(json!({"limitId": "codex", "primary": window(3)})), None);
    }
}
