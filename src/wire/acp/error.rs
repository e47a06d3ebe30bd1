//! What an agent's errors mean. It passes on a provider's sentence, and seldom its status or code.

use std::time::Duration;

use super::Maker;
use crate::{
    payload::Message,
    wire::{failure, jsonrpc::RpcError},
};

const AUTH_REQUIRED: i64 = -32000;
/// A limit that lasts longer than this is a spent quota.
const LONGEST_RATE_LIMIT: Duration = Duration::from_secs(300);

/// The status that a provider sends with each of these. The first match wins.
const STATUS_SIGNS: [(u64, &[&str]); 3] = [
    (
        402,
        &[
            "exceeded your current quota",
            "exhausted your daily quota",
            "quota will reset",
            "api usage limits",
            "usage limit has been reached",
            "spending cap",
            "more credits",
            "credits are depleted",
            "payment required",
        ],
    ),
    (
        401,
        &[
            "incorrect api key",
            "invalid x-api-key",
            "api key expired",
            "reported as leaked",
            "token has expired",
            "token is expired",
            "token refresh failed",
            "invalid_grant",
            "unauthorized",
        ],
    ),
    (429, &["resource has been exhausted", "resource exhausted"]),
];

/// These tell of a login only in a sentence that tells of nothing else.
const LOGIN_SIGNS: [&str; 6] =
    ["api key", "authenticat", "credentials", "access token", "log in", "sign in"];

/// Whether an agent that would not open a session needs a login. Gemini CLI gives every error in its
/// set-up the same code.
pub fn is_logged_out(maker: Maker, error: &RpcError) -> bool {
    let message = error.message.to_lowercase();
    let signs = ["api key is missing", "authentication required", "credentials", "invalid_grant"];
    error.code == AUTH_REQUIRED
        && (maker != Maker::Gemini || signs.iter().any(|sign| message.contains(sign)))
}

/// Why a prompt failed. Gemini CLI uses the provider's HTTP status as its code.
pub fn of_prompt(error: &RpcError) -> Message {
    let status = match error.code {
        AUTH_REQUIRED => Some(401),
        code => u64::try_from(code).ok(),
    };
    classify(status, error.message.trim_start_matches("Internal error: "))
}

pub fn classify(status: Option<u64>, text: &str) -> Message {
    let words = text.to_lowercase();
    let has_any = |signs: &[&str]| signs.iter().any(|sign| words.contains(sign));
    let by_sign = STATUS_SIGNS.iter().find(|(_, signs)| has_any(signs)).map(|(status, _)| *status);
    let mut numbers = words.split([' ', ':', '(', ')']).filter_map(|word| word.parse().ok());
    let by_number = numbers.find(|number| STATUS_SIGNS.iter().any(|(status, _)| status == number));
    let cause = failure::classify(status, text);
    let guess = match &*cause.code {
        Message::CONTEXT_FULL => None,
        Message::MODEL_FAILED if status.is_none() => {
            by_sign.or(by_number).or(has_any(&LOGIN_SIGNS).then_some(401))
        }
        _ => by_sign,
    };
    let cause = guess.map_or(cause, |status| failure::classify(Some(status), text));
    if words.contains("too large to compact") {
        return Message::new(Message::CONTEXT_FULL, cause.message);
    }
    // Google has one sentence for the quota of a minute and that of a day.
    let is_limit = [Message::QUOTA_SPENT, Message::RATE_LIMITED].contains(&&*cause.code);
    match wait_in(&cause.message).filter(|_| is_limit) {
        Some(wait) if wait > LONGEST_RATE_LIMIT => {
            Message::new(Message::QUOTA_SPENT, cause.message)
        }
        Some(_) => Message::new(Message::RATE_LIMITED, cause.message),
        None => cause,
    }
}

/// How long a provider's sentence says that a limit lasts.
pub fn wait_in(sentence: &str) -> Option<Duration> {
    const LONGEST_PHRASE: usize = 6;
    let sentence = sentence.to_lowercase();
    let leads = ["retry after ", "retry in ", "try again in ", "reset after ", "reset in "];
    leads.iter().find_map(|lead| {
        let words =
            Vec::from_iter(sentence.split_once(lead)?.1.split_whitespace().take(LONGEST_PHRASE));
        (1..=words.len()).rev().find_map(|count| {
            humantime::parse_duration(words[..count].join(" ").trim_end_matches(['.', ','])).ok()
        })
    })
}

/// The end of an agent's stderr without the routine lines of the logs that we switch on. They would
/// bury the reason for an exit, and they name files and commands.
pub fn without_routine(stderr: &str) -> String {
    let signs = [" level=INFO run=", "[DEBUG] ", "[PolicyEngine", "[MESSAGE_BUS]"];
    let is_routine = |line: &str| signs.iter().any(|sign| line.contains(sign));
    // The first line of a long log is seldom whole.
    let cut = usize::from(stderr.lines().any(is_routine));
    Vec::from_iter(stderr.lines().skip(cut).filter(|line| !is_routine(line))).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_alone_gives_the_code_and_the_wait() {
        for (sentence, code, seconds) in [
            ("You exceeded your current quota, please check your plan.", "quota_spent", None),
            ("You exceeded your current quota. Please retry in 26.5s.", "rate_limited", Some(26)),
            ("Your quota will reset after 2h3m4s.", "quota_spent", Some(7384)),
            ("Rate limit reached. Please try again in 20s. Visit us.", "rate_limited", Some(20)),
            ("Usage limit reached. It will reset in 1 hour 5 minutes.", "quota_spent", Some(3900)),
            ("Incorrect API key provided: sk-1", "unauthorized", None),
            ("Your session ended. Please sign in again.", "unauthorized", None),
            ("Rate limit exceeded for this API key", "rate_limited", None),
            ("Request failed (402)", "quota_spent", None),
            ("The context length is 401 tokens", "context_full", None),
            ("Overloaded; try again in a while", "model_failed", None),
        ] {
            let wait = wait_in(sentence).map(|wait| wait.as_secs());
            assert_eq!((&*classify(None, sentence).code, wait), (code, seconds), "{sentence}");
        }
    }
}
