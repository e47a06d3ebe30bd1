//! What a model provider's error means, whichever engine passed it on.

use serde_json::Value;

use crate::payload::Message;

pub const STREAM_CUT: &str = "the model's stream ended before its response did";

/// Providers agree on no status for these, so their codes and sentences tell. The first match wins.
const SIGNS: [(&str, &[&str]); 4] = [
    (
        Message::CONTEXT_FULL,
        &[
            "context length",
            "context size",
            "context window",
            "prompt is too long",
            "input is too long",
            "exceeds the maximum number of tokens",
        ],
    ),
    (
        Message::QUOTA_SPENT,
        &[
            "insufficient quota",
            "insufficient credit",
            "insufficient balance",
            "credit balance",
            "billing error",
            "billing hard limit",
            "usage limit reached",
        ],
    ),
    (
        Message::UNAUTHORIZED,
        &["invalid api key", "api key not valid", "authentication error", "revoked"],
    ),
    (Message::RATE_LIMITED, &["rate limit", "too many requests"]),
];

/// The code and the sentence for an error with this HTTP status and text, which may hold JSON.
pub fn classify(status: Option<u64>, text: &str) -> Message {
    let words = text.to_lowercase().replace('_', " ");
    let by_sign = SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| words.contains(sign)));
    let code = match (status, by_sign) {
        (Some(401), _) => Message::UNAUTHORIZED,
        (Some(402), _) => Message::QUOTA_SPENT,
        (_, Some((code, _))) => code,
        (Some(429), _) => Message::RATE_LIMITED,
        _ => Message::MODEL_FAILED,
    };
    Message::new(code, sentence(text))
}

/// `text`, with the provider's sentence in the place of its JSON.
pub fn sentence(text: &str) -> String {
    // A gateway may wrap its upstream's JSON in its own.
    const LAYERS: usize = 3;
    (0..LAYERS).fold(text.into(), |text, _| unwrap_json(&text).unwrap_or(text))
}

fn unwrap_json(text: &str) -> Option<String> {
    let brace = text.find('{')?;
    let start = text[..brace].trim_end().strip_suffix('[').map_or(brace, str::len);
    let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>();
    let json = values.next()?.ok()?;
    let body = json.get(0).unwrap_or(&json);
    let said = ["/error/message", "/message", "/detail", "/error"]
        .iter()
        .find_map(|pointer| body.pointer(pointer)?.as_str())?;
    Some(format!("{}{}{}", &text[..start], said.trim(), &text[start + values.byte_offset()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_providers_error_gets_its_code_and_loses_its_json() {
        for (status, text, code, message) in [
            (
                400,
                r#"{"error":{"code":400,"message":"Too big.","type":"exceed_context_size_error"}}"#,
                "context_full",
                "Too big.",
            ),
            (
                429,
                r#"{"error":{"message":"Pay.","code":"insufficient_quota"}}"#,
                "quota_spent",
                "Pay.",
            ),
            (429, r#"[{"error":{"message":"Slow down."}}]"#, "rate_limited", "Slow down."),
            (
                403,
                r#"Error: {"detail":"Token revoked"}, url: x"#,
                "unauthorized",
                "Error: Token revoked, url: x",
            ),
            (402, r#"{"error":"No."}"#, "quota_spent", "No."),
            (
                500,
                r#"{"message":"{\"error\":{\"message\":\"Inner é\"}}"}"#,
                "model_failed",
                "Inner é",
            ),
            (400, "expected { at line 1", "model_failed", "expected { at line 1"),
        ] {
            assert_eq!(classify(Some(status), text), Message::new(code, message));
        }
    }
}
