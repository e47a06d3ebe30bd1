//! One numbered row of a transcript.

use std::{
    fmt,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Payload, SessionId, TurnId};

/// One row of a transcript.
///
/// It serializes to the JSON that `turnwire log --json` prints. The payload is kept as stored, so
/// kinds and keys from a later version pass through unchanged.
#[derive(Clone, Serialize, Deserialize)]
pub struct Event {
    pub(crate) session: SessionId,
    pub(crate) seq: u64,
    #[serde(with = "rfc3339")]
    pub(crate) ts: SystemTime,
    pub(crate) kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) turn: Option<TurnId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) agent: Option<String>,
    #[serde(rename = "payload")]
    pub(crate) raw: Box<RawValue>,
    #[serde(skip)]
    pub(crate) decoded: OnceLock<Box<Payload>>,
}

impl Event {
    /// The session that it belongs to.
    pub fn session(&self) -> &SessionId {
        &self.session
    }

    /// Its number within the session. Numbers only rise, and may have gaps.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// When it was recorded.
    pub fn ts(&self) -> SystemTime {
        self.ts
    }

    /// The name of its kind, such as `text_delta`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The turn that it belongs to, if any.
    pub fn turn(&self) -> Option<&TurnId> {
        self.turn.as_ref()
    }

    /// The sub-agent that caused it, if one did.
    pub fn agent(&self) -> Option<&str> {
        self.agent.as_deref()
    }

    /// What happened.
    pub fn payload(&self) -> &Payload {
        self.decoded.get_or_init(|| Box::new(Payload::decode(&self.kind, self.raw.get())))
    }
}

/// Leaves out the payload, which may hold a prompt.
impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("seq", &self.seq)
            .field("kind", &self.kind)
            .field("turn", &self.turn)
            .finish_non_exhaustive()
    }
}

pub(super) mod rfc3339 {
    use serde::{Deserializer, Serializer, de};

    use super::{Deserialize, Duration, SystemTime};

    /// The formatter fails on times outside the years 1970 to 9999.
    const LATEST: Duration = Duration::from_secs(253_402_300_799);

    pub fn serialize<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
        let time = (*time).clamp(SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH + LATEST);
        serializer.collect_str(&humantime::format_rfc3339_millis(time))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_kinds_and_keys_pass_through() {
        for (kind, known) in [("hologram", false), ("text", true)] {
            let line = format!(
                r#"{{"session":"s","seq":3,"ts":"2026-01-02T03:04:05.678Z","kind":"{kind}","payload":{{"id":"a","text":"b","depth":3}}}}"#
            );
            let event: Event = serde_json::from_str(&line).unwrap();
            assert_eq!(*event.payload() != Payload::Unknown, known);
            assert_eq!(serde_json::to_string(&event).unwrap(), line);
        }
    }
}
