//! Gets what can be got from a damaged frame.

use std::{borrow::Cow, fmt};

use serde::{
    Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::jsonrpc::{self, Id};
use crate::payload::Message;

/// Deeper than this, `serde_json` could not build a value from the frame anyway.
const MAX_DEPTH: usize = 120;

/// Parses a frame once what can be mended has been. A blank line gives `None`, and the error
/// completes "a frame that ...".
pub fn read<T>(
    bytes: &[u8],
    parse: impl FnOnce(&str) -> serde_json::Result<T>,
) -> Result<Option<T>, String> {
    let line = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed);
    if line.trim_ascii().is_empty() {
        Ok(None)
    } else if is_too_deep(&line) {
        Err(format!("is nested more than {MAX_DEPTH} deep"))
    } else {
        // The parser's own message could quote the frame.
        parse(&mend_surrogates(&line)).map(Some).map_err(|_| "is not valid in its protocol".into())
    }
}

pub fn too_long(limit: usize) -> String {
    format!("is longer than {limit} bytes (the limit `frame_bytes`)")
}

/// The answer to a request that was skipped.
pub fn refusal(id: &Id, why: &str) -> String {
    jsonrpc::refusal(id, jsonrpc::INVALID_PARAMS, format!("the request {why}"))
}

/// The notice for a skipped frame. A flood of them gets ever fewer.
pub fn skip_notice(count: u64, why: &str) -> Option<Message> {
    let message = || format!("skipped a frame from the engine that {why}; {count} so far");
    (count <= 4 || count.is_power_of_two()).then(|| Message::new("frame_skipped", message()))
}

/// Replaces each `\uD800`-style escape that lacks its other half. JavaScript writes them when it
/// cuts a string in the middle of a character, and `serde_json` rejects the whole frame.
fn mend_surrogates(line: &str) -> Cow<'_, str> {
    let bytes = line.as_bytes();
    let unit = |at: usize| {
        let digits = line.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let mut mended = Cow::Borrowed(line);
    let mut at = 0;
    while let Some(found) = bytes.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        at += match unit(at) {
            Some(0xD800..=0xDBFF) if matches!(unit(at + 6), Some(0xDC00..=0xDFFF)) => 12,
            Some(0xD800..=0xDFFF) => {
                mended.to_mut().replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    mended
}

fn is_too_deep(line: &str) -> bool {
    if line.len() <= 2 * MAX_DEPTH
        || memchr::memchr2_iter(b'[', b'{', line.as_bytes()).nth(MAX_DEPTH).is_none()
    {
        return false;
    }
    let (mut depth, mut in_string) = (0usize, false);
    let mut bytes = line.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => drop(bytes.next()),
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return true;
        }
    }
    false
}

/// The members that come before the damage. They say whether someone is waiting on this frame.
#[derive(Debug, Default, PartialEq)]
pub struct Head {
    pub id: Option<Id>,
    pub method: Option<String>,
}

impl Head {
    pub fn of(start_of_frame: &[u8]) -> Self {
        let mut head = Self::default();
        // The error is the damage itself; what was read before it stays in `head`.
        let _ = serde_json::Deserializer::from_slice(start_of_frame).deserialize_map(&mut head);
        head
    }
}

impl<'de> Visitor<'de> for &mut Head {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a frame")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "id" => self.id = map.next_value()?,
                "method" => self.method = map.next_value()?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lone_surrogates_are_replaced() {
        for (json, text) in [
            (r#""a\ud83db""#, "a\u{fffd}b"),
            (r#""\ude00\ud83d""#, "\u{fffd}\u{fffd}"),
            (r#""\ud83d\ude00""#, "\u{1f600}"),
            (r#""\\ud83d é\n""#, "\\ud83d é\n"),
        ] {
            assert_eq!(serde_json::from_str::<String>(&mend_surrogates(json)).unwrap(), text);
        }
        assert_eq!(mend_surrogates("\\é\\ud8é\\"), "\\é\\ud8é\\");
    }

    #[test]
    fn brackets_inside_strings_are_not_depth() {
        assert!(!is_too_deep(&format!(r#"{{"a":"\"{}"}}"#, "[".repeat(1000))));
        assert!(!is_too_deep(&format!("[{}[]]", "[],".repeat(1000))));
        assert!(is_too_deep(&"[".repeat(1000)));
    }

    #[test]
    fn the_head_of_a_cut_request_is_read() {
        let head = Head::of(br#"{"method":"ask","id":4,"params":{"text":"and so o"#);
        assert_eq!(head, Head { id: Some(Id::Number(4)), method: Some("ask".into()) });
        assert_eq!(Head::of(b"warning: not JSON"), Head::default());
    }
}
