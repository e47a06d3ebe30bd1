//! Codex's account, and the limits of its plan.

use serde_json::Value;

use super::{
    config::entries,
    reply::{LoginState, login},
};
use crate::{Account, AccountStatus, Family, RateLimit, wire::tree};

/// Reads the reply to `account/read`.
pub fn account(engine: Family, result: &str) -> Account {
    let status = match login(result) {
        LoginState::Missing => AccountStatus::LoggedOut,
        LoginState::NotNeeded => AccountStatus::NotNeeded,
        LoginState::With(_) => AccountStatus::LoggedIn,
    };
    let result = tree(result);
    let text = |key: &str| result["account"][key].as_str().map(String::from);
    Account {
        method: text("type"),
        email: text("email"),
        plan: text("planType"),
        ..Account::new(engine, status)
    }
}

/// Each window in an update or a reply, with its id.
pub fn windows(about: &Value) -> impl Iterator<Item = (String, &Value)> {
    let by_id = entries(&about["rateLimitsByLimitId"]).map(|(_, limit)| limit);
    by_id.chain([&about["rateLimits"]]).flat_map(|limit| {
        let window = |name| {
            (format!("{}/{name}", limit["limitId"].as_str().unwrap_or("codex")), &limit[name])
        };
        ["primary", "secondary"].map(window).into_iter().filter(|(_, window)| window.is_object())
    })
}

pub fn limit(id: String, window: &Value) -> RateLimit {
    let used = window["usedPercent"].as_f64().unwrap_or_default();
    RateLimit::new(id, used, window["windowDurationMins"].as_u64(), window["resetsAt"].as_u64())
}
