//! Claude Code's account, and the limits of its plan.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use crate::{
    Account, AccountStatus, Family, RateLimit,
    wire::{jsonrpc::Call, tree},
};

pub const STATUS_ARGUMENTS: [&str; 2] = ["auth", "status"];

/// Reads what that command prints.
pub fn account(engine: Family, printed: &str) -> Option<Account> {
    let about = tree(printed);
    let text = |key: &str| about[key].as_str().map(String::from);
    if !about["loggedIn"].as_bool()? {
        return Some(Account::new(engine, AccountStatus::LoggedOut));
    }
    Some(Account {
        method: text("authMethod"),
        email: text("email"),
        plan: text("subscriptionType"),
        ..Account::new(engine, AccountStatus::LoggedIn)
    })
}

pub fn read_limits() -> Call {
    Call::new("get_usage", &json!({"skip_behaviors": true}))
}

/// Reads the reply to that. `None` if Claude Code did not fetch them.
pub fn limits(reply: &str) -> Option<Vec<RateLimit>> {
    let limit = |(id, window): (&String, &Value)| {
        // The parser takes no offset, and the server's is always zero.
        let date = window["resets_at"]
            .as_str()
            .and_then(|date| humantime::parse_rfc3339_weak(date.get(..19)?).ok());
        let seconds = date.and_then(|date| Some(date.duration_since(UNIX_EPOCH).ok()?.as_secs()));
        Some(RateLimit::new(id.clone(), window["utilization"].as_f64()?, minutes(id), seconds))
    };
    Some(tree(reply)["rate_limits"].as_object()?.iter().filter_map(limit).collect())
}

/// Reads a `rate_limit_event`, whose shares are of 1.
pub(super) fn limits_in_event(frame: &Value) -> Vec<RateLimit> {
    let limit = |(id, window): (&String, &Value)| {
        Some(RateLimit::new(
            id.clone(),
            window["utilization"].as_f64()? * 100.0,
            minutes(id),
            window["resetsAt"].as_u64(),
        ))
    };
    frame["rate_limit_info"]["unifiedWindows"]
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(limit)
        .collect()
}

fn minutes(id: &str) -> Option<u64> {
    let lengths = [("five_hour", 5 * 60), ("seven_day", 7 * 24 * 60)];
    lengths.into_iter().find(|(name, _)| id.starts_with(name)).map(|(_, minutes)| minutes)
}
