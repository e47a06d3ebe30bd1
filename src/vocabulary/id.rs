//! Session, turn and ask ids.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Error, ErrorKind, Result};

pub(super) const MAX_LENGTH: usize = 96;

macro_rules! id {
    ($(#[$meta:meta])* $name:ident, $what:literal) => {
        $(#[$meta])*
        ///
        /// Up to 96 ASCII letters, digits, `_` and `-`, not beginning with `-`.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            /// The id as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }

            /// For ids that we minted or stored ourselves.
            pub(crate) fn trusted(id: impl Into<Arc<str>>) -> Self {
                Self(id.into())
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(id: &str) -> Result<Self> {
                check(id, $what).map(|()| Self::trusted(id))
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(id: String) -> Result<Self> {
                id.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id!(
    /// Names a session. A caller may mint its own by parsing a string.
    SessionId,
    "a session"
);
id!(
    /// Names a turn. A caller may mint its own by parsing a string.
    TurnId,
    "a turn"
);
id!(
    /// Names an ask. Never reused, whatever the engine calls the request.
    AskId,
    "an ask"
);

impl SessionId {
    /// Whether it has the form of those that we mint. A prefix of a caller's own id may well be the whole id
    /// of another session, so most commands take no prefix for those.
    pub fn is_generated(&self) -> bool {
        let is_random =
            |rest: &str| rest.len() == 20 && rest.bytes().all(|byte| byte.is_ascii_hexdigit());
        self.0.strip_prefix("s_").is_some_and(is_random)
    }

    /// The one among `ids` that begins with this one.
    pub fn complete(&self, ids: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut ids = Vec::from_iter(ids.into_iter().filter(|id| id.0.starts_with(&*self.0)));
        ids.sort();
        match &ids[..] {
            [] => Err(Error::new(ErrorKind::NotFound, format!("there is no session {self}"))),
            [only] => Ok(only.clone()),
            [one, other, ..] => Err(Error::invalid(format!(
                "several sessions begin with {self}, such as {one} and {other}; give more of the id"
            ))),
        }
    }
}

fn check(id: &str, what: &str) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    if (1..=MAX_LENGTH).contains(&id.len()) && id.bytes().all(allowed) && !id.starts_with('-') {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{what} id is 1 to {MAX_LENGTH} letters, digits, `_` or `-`, and does not begin with `-`"
    )))
}
