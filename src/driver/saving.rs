//! Saves the state of a machine as JSON, for another process to go on from.
//!
//! That state is a stored format, since the other process may be a later version: a new field needs a default,
//! and a renamed one an alias. JSON cannot tell `Some(None)` from `None`, so no field may need to.

use std::{
    cell::RefCell,
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, Error},
};

use super::boundary::Outside;
use crate::{
    Limits,
    payload::Message,
    vocabulary::{Content, Part},
};

thread_local! {
    /// Serde's derives cannot hand an argument down to a field.
    static CONTEXT: RefCell<Option<Context>> = const { RefCell::new(None) };
}

/// What a state refers to, and each process has its own of.
#[derive(Clone)]
pub struct Context {
    /// Times are saved as their distance from this one.
    pub origin: Instant,
    pub limits: Arc<Limits>,
    pub outside: Outside,
}

impl Context {
    pub fn save(&self, state: &impl Serialize) -> serde_json::Result<String> {
        CONTEXT.set(Some(self.clone()));
        serde_json::to_string(state)
    }

    pub fn restore<T: DeserializeOwned>(&self, saved: &[u8]) -> serde_json::Result<T> {
        CONTEXT.set(Some(self.clone()));
        serde_json::from_slice(saved)
    }
}

/// A value that is not saved as it stands.
pub trait Portable: Sized {
    type Saved: Serialize + DeserializeOwned;

    fn save(&self, context: &Context) -> Self::Saved;
    fn restore(saved: Self::Saved, context: &Context) -> Option<Self>;
}

/// With [`deserialize`], this is for `#[serde(with = "saving")]`.
pub fn serialize<S: Serializer>(value: &impl Portable, json: S) -> Result<S::Ok, S::Error> {
    let saved = CONTEXT.with_borrow(|context| context.as_ref().map(|context| value.save(context)));
    saved.ok_or_else(|| serde::ser::Error::custom("there is no context"))?.serialize(json)
}

pub fn deserialize<'de, D: Deserializer<'de>, T: Portable>(json: D) -> Result<T, D::Error> {
    let saved = T::Saved::deserialize(json)?;
    let value = CONTEXT.with_borrow(|context| T::restore(saved, context.as_ref()?));
    value.ok_or_else(|| D::Error::custom("a saved value is out of range"))
}

impl Portable for Instant {
    /// In nanoseconds.
    type Saved = i64;

    fn save(&self, context: &Context) -> i64 {
        let nanos = |from: Instant, to: Instant| {
            i64::try_from(to.saturating_duration_since(from).as_nanos()).unwrap_or(i64::MAX)
        };
        nanos(context.origin, *self) - nanos(*self, context.origin)
    }

    fn restore(nanos: i64, context: &Context) -> Option<Self> {
        let distance = Duration::from_nanos(nanos.unsigned_abs());
        if nanos < 0 {
            context.origin.checked_sub(distance)
        } else {
            context.origin.checked_add(distance)
        }
    }
}

impl<T: Portable> Portable for Option<T> {
    type Saved = Option<T::Saved>;

    fn save(&self, context: &Context) -> Self::Saved {
        self.as_ref().map(|value| value.save(context))
    }

    fn restore(saved: Self::Saved, context: &Context) -> Option<Self> {
        saved.map_or(Some(None), |saved| T::restore(saved, context).map(Some))
    }
}

impl Portable for (Instant, Message) {
    type Saved = (i64, Message);

    fn save(&self, context: &Context) -> Self::Saved {
        (self.0.save(context), self.1.clone())
    }

    fn restore((time, message): Self::Saved, context: &Context) -> Option<Self> {
        Some((Instant::restore(time, context)?, message))
    }
}

impl Portable for Arc<Limits> {
    type Saved = ();

    fn save(&self, _: &Context) {}

    fn restore((): (), context: &Context) -> Option<Self> {
        Some(context.limits.clone())
    }
}

impl Portable for Outside {
    type Saved = ();

    fn save(&self, _: &Context) {}

    fn restore((): (), context: &Context) -> Option<Self> {
        Some(context.outside)
    }
}

impl Portable for Content {
    /// With the bytes of each attachment, in base64. The store keeps those apart.
    type Saved = (Content, Vec<String>);

    fn save(&self, _: &Context) -> Self::Saved {
        let mut content = self.clone();
        let bytes = attached(&mut content).map(|bytes| STANDARD.encode(bytes)).collect();
        (content, bytes)
    }

    fn restore((mut content, encoded): Self::Saved, _: &Context) -> Option<Self> {
        for (bytes, encoded) in attached(&mut content).zip(encoded) {
            *bytes = STANDARD.decode(encoded).ok()?;
        }
        Some(content)
    }
}

fn attached(content: &mut Content) -> impl Iterator<Item = &mut Vec<u8>> {
    content.parts.iter_mut().filter_map(|part| match part {
        Part::Media { bytes, .. } => Some(bytes),
        _ => None,
    })
}
