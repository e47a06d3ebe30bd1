//! What the feed over all sessions gives, and what to ask it for.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use serde::{Serialize, Serializer};

use super::{Error, Event, Payload, Result, SessionId, SessionInfo};

/// Where [`Service::feed`](crate::Service::feed) begins, and what it gives.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FeedFilter {
    pub(crate) after: Option<FeedCursor>,
    pub(crate) kinds: Vec<String>,
    pub(crate) meta: BTreeMap<String, String>,
    pub(crate) roots: Vec<PathBuf>,
}

impl FeedFilter {
    /// All but deltas, from now on.
    pub fn new() -> Self {
        Self::default()
    }

    /// Begins after this cursor.
    pub fn after(mut self, cursor: FeedCursor) -> Self {
        self.after = Some(cursor);
        self
    }

    /// Only this kind: that of an event, `session` or `forgotten`. Repeat it to get several.
    pub fn kind(mut self, kind: impl Into<String>) -> Self {
        self.kinds.push(kind.into());
        self
    }

    /// Only sessions that have this value under this key. A session that is forgotten has no `meta` any
    /// more, so each `forgotten` comes regardless.
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.insert(key.into(), value.into());
        self
    }

    /// Only sessions that work in or below this folder. Repeat it to allow several.
    pub fn under(mut self, root: impl AsRef<Path>) -> Self {
        self.roots.push(root.as_ref().into());
        self
    }

    /// It is an error if it names a kind that there is not, since nothing would ever come.
    pub(crate) fn check(&self) -> Result<()> {
        let known = [Payload::KINDS, &["session", "forgotten"]].concat();
        match self.kinds.iter().find(|kind| !known.contains(&kind.as_str())) {
            Some(kind) => Err(Error::invalid(format!(
                "{kind:?} is not a kind; there are: {}",
                known.join(", ")
            ))),
            None => Ok(()),
        }
    }

    /// Whether it gives entries of this kind.
    pub(crate) fn wants(&self, kind: &str) -> bool {
        self.kinds.iter().any(|wanted| wanted == kind)
            || self.kinds.is_empty() && !kind.ends_with("_delta")
    }

    /// Whether a session with this `meta` is among those that it shows.
    pub(crate) fn fits(&self, meta: &BTreeMap<String, String>) -> bool {
        self.meta.iter().all(|(key, value)| meta.get(key) == Some(value))
    }
}

/// A place in one store's feed. Keep it as text; `start` parses as [`START`](Self::START).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeedCursor {
    /// The commit being read, and the last `seq` of it that was given.
    pub(crate) commit: i64,
    pub(crate) seq: i64,
    /// The number of the last delta that was given before its commit was.
    pub(crate) delta: i64,
}

impl FeedCursor {
    /// Before the oldest entry.
    pub const START: Self = Self { commit: 0, seq: 0, delta: 0 };
}

impl FromStr for FeedCursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number =
            |part: &str| part.parse::<i64>().ok().filter(|number| (0..1 << 62).contains(number));
        match Vec::from_iter(text.split('.').map(number))[..] {
            _ if text == "start" => Ok(Self::START),
            [Some(commit), Some(seq), Some(delta)] => Ok(Self { commit, seq, delta }),
            _ => Err(Error::invalid(
                "that is no cursor of this feed; give one that it gave, or `start`",
            )),
        }
    }
}

impl fmt::Display for FeedCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.commit, self.seq, self.delta)
    }
}

impl Serialize for FeedCursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One entry of the feed. It serializes to the JSON that `turnwire feed --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FeedEntry {
    /// Begin after this to get all that follows the entry.
    pub cursor: FeedCursor,
    /// What happened.
    #[serde(flatten)]
    pub item: FeedItem,
}

/// What a [`FeedEntry`] tells.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum FeedItem {
    /// An event of some session.
    Event(Event),
    /// A session's summary changed. It is given as it stands now, which may be later.
    Session(Box<SessionInfo>),
    /// A session was forgotten.
    Forgotten(SessionId),
}

impl Serialize for FeedItem {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Event(event) => event.serialize(serializer),
            Self::Session(info) => SessionNews::changed(&info.id, info).serialize(serializer),
            Self::Forgotten(session) => SessionNews::forgotten(session).serialize(serializer),
        }
    }
}

/// The JSON of an entry that is no event.
#[derive(Serialize)]
pub struct SessionNews<'a, T> {
    session: &'a SessionId,
    kind: &'static str,
    payload: T,
}

impl<'a, T> SessionNews<'a, T> {
    pub fn changed(session: &'a SessionId, summary: T) -> Self {
        Self { session, kind: "session", payload: summary }
    }
}

impl<'a> SessionNews<'a, BTreeMap<(), ()>> {
    pub fn forgotten(session: &'a SessionId) -> Self {
        Self { session, kind: "forgotten", payload: BTreeMap::new() }
    }
}
