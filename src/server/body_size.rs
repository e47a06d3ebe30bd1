//! Refuses a body that would be costly to parse, or that has too much in one field.
//!
//! Parsed JSON can take a hundred times the memory of its text, so this comes first.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::problem::{Problem, Reply};

const MAX_VALUES: usize = 200_000;
const MAX_FIELD_BYTES: usize = 256 << 10;
/// The service has a limit of its own for each of these, but for `ci_log`, which is only read.
const LARGE_FIELDS: [&str; 11] = [
    "answers",
    "attachments",
    "ci_log",
    "config",
    "content",
    "instructions",
    "output_schema",
    "request",
    "rules",
    "text",
    "tools",
];

pub fn check(body: &str) -> Reply<()> {
    let too_large = |message| Err(Problem::new(413, "limit_exceeded", message));
    if body.len() <= MAX_FIELD_BYTES {
        return Ok(());
    } else if count_values(body) > MAX_VALUES {
        return too_large(format!("a body takes at most {MAX_VALUES} JSON values"));
    }
    // If it is not JSON, the real parse says why.
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(body).unwrap_or_default();
    match fields.iter().find(|(key, value)| {
        value.get().len() > MAX_FIELD_BYTES && !LARGE_FIELDS.contains(&key.as_str())
    }) {
        Some((key, _)) => too_large(format!("`{key:.100}` takes at most {MAX_FIELD_BYTES} bytes")),
        None => Ok(()),
    }
}

/// Each value in a list or an object follows a comma or an opening bracket.
fn count_values(json: &str) -> usize {
    let (mut count, mut is_in_string, mut bytes) = (0, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}
