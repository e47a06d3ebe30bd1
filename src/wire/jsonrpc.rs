//! JSON-RPC frames, one object each. They are written as codex does, with no `jsonrpc` member.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const OVERLOADED: i64 = -32001;

/// A frame from the peer. Each side numbers its own requests, so ids collide, and only the
/// presence of `method` tells a request from a reply.
#[derive(Debug)]
pub enum Frame<'a> {
    Notification { method: Cow<'a, str>, params: &'a str },
    Request { id: Id, method: Cow<'a, str>, params: &'a str },
    Reply { id: Id, outcome: Result<&'a str, RpcError> },
}

impl<'a> Frame<'a> {
    pub fn parse(line: &'a str) -> Result<Self, serde_json::Error> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            id: Option<Id>,
            #[serde(borrow)]
            method: Option<BorrowedText<'a>>,
            #[serde(borrow)]
            params: Option<&'a RawValue>,
            #[serde(borrow, default, deserialize_with = "even_if_null")]
            result: Option<&'a RawValue>,
            error: Option<RpcError>,
        }

        let Envelope { id, method, params, result, error } = serde_json::from_str(line)?;
        let params = params.map_or("{}", RawValue::get);
        match (id, method, result, error) {
            (None, Some(BorrowedText(method)), ..) => Ok(Self::Notification { method, params }),
            (Some(id), Some(BorrowedText(method)), ..) => Ok(Self::Request { id, method, params }),
            (Some(id), None, _, Some(error)) => Ok(Self::Reply { id, outcome: Err(error) }),
            (Some(id), None, Some(result), _) => Ok(Self::Reply { id, outcome: Ok(result.get()) }),
            _ => Err(Error::custom("neither a request, a reply nor a notification")),
        }
    }
}

/// Reads a notification whose method comes before its params, envelope and params in one pass.
/// Any other line gives `None`, and is for [`Frame::parse`].
pub fn notification_at_once<'a, S: DeserializeSeed<'a>>(
    line: &'a str,
    reader_for: impl Fn(&str) -> Option<S>,
) -> Option<S::Value> {
    let mut json = serde_json::Deserializer::from_str(line);
    json.deserialize_map(OnePass(reader_for)).ok().filter(|_| json.end().is_ok())
}

struct OnePass<F>(F);

impl<'a, S: DeserializeSeed<'a>, F: Fn(&str) -> Option<S>> Visitor<'a> for OnePass<F> {
    type Value = S::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a notification")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<S::Value, A::Error> {
        let (mut reader, mut params) = (None, None);
        let other = || Error::custom("");
        while let Some(key) = members.next_key()? {
            match key {
                "method" => reader = self.0(members.next_value()?),
                "params" => {
                    params = Some(members.next_value_seed(reader.take().ok_or_else(other)?)?)
                }
                "id" => return Err(other()),
                _ => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        params.ok_or_else(other)
    }
}

/// A string that borrows from the frame unless it has escapes. `Option<Cow>` never borrows.
#[derive(Debug, Deserialize)]
pub struct BorrowedText<'a>(#[serde(borrow)] pub Cow<'a, str>);

fn even_if_null<'de, D: Deserializer<'de>>(json: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Id {
    Number(i64),
    Text(String),
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Text(text) => write!(f, "{text:?}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
}

/// A method and its params, ready to be written.
#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    pub method: String,
    pub params: Box<RawValue>,
}

impl Call {
    pub fn new(method: &str, params: &impl Serialize) -> Self {
        Self { method: method.into(), params: raw(params) }
    }
}

/// One of our frames for a peer that insists on the member.
pub fn with_version(mut frame: String) -> String {
    frame.insert_str(1, r#""jsonrpc":"2.0","#);
    frame
}

pub fn request(id: i64, method: &str, params: &RawValue) -> String {
    format!(r#"{{"id":{id},"method":{},"params":{params}}}"#, raw(&method))
}

pub fn notification(method: &str) -> String {
    format!(r#"{{"method":{}}}"#, raw(&method))
}

pub fn reply(id: &Id, result: &impl Serialize) -> String {
    format!(r#"{{"id":{},"result":{}}}"#, raw(id), raw(result))
}

pub fn refusal(id: &Id, code: i64, message: impl Into<String>) -> String {
    format!(r#"{{"id":{},"error":{}}}"#, raw(id), raw(&RpcError { code, message: message.into() }))
}

pub fn unknown_method(id: &Id) -> String {
    refusal(id, METHOD_NOT_FOUND, "Method not found")
}

/// Serializes one of our own shapes. They hold only strings, numbers and string-keyed maps, so
/// this cannot fail.
fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_and_a_reply_with_the_same_id_are_told_apart() {
        let request = Frame::parse(r#"{"method":"ask","id":0,"params":{"a":1}}"#).unwrap();
        assert!(matches!(request, Frame::Request { id: Id::Number(0), params: r#"{"a":1}"#, .. }));
        let reply = Frame::parse(r#"{"id":0,"result":null}"#).unwrap();
        assert!(matches!(reply, Frame::Reply { id: Id::Number(0), outcome: Ok("null") }));
    }

    #[test]
    fn a_string_id_is_answered_as_a_string() {
        let Ok(Frame::Request { id, .. }) =
            Frame::parse(r#"{"jsonrpc":"2.0","id":"7","method":"m"}"#)
        else {
            panic!("not read as a request");
        };
        assert_eq!(reply(&id, &true), r#"{"id":"7","result":true}"#);
    }

    #[test]
    fn json_that_is_no_frame_is_an_error() {
        for line in ["[]", "{}", r#"{"id":1}"#, "3", r#"{"method":4}"#] {
            assert!(Frame::parse(line).is_err(), "{line}");
        }
    }
}
