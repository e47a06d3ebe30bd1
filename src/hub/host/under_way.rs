//! The orders that a host has begun, and not yet replied to.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use crate::plumbing::lock;

#[derive(Clone, Default)]
pub struct UnderWay(Arc<Mutex<HashSet<String>>>);

/// Its order is under way until this is dropped.
pub struct Begun(UnderWay, String);

impl UnderWay {
    /// `None` if it is under way already.
    pub fn begin(&self, id: &str) -> Option<Begun> {
        let is_new = lock(&self.0).insert(id.into());
        is_new.then(|| Begun(self.clone(), id.into()))
    }

    pub fn has(&self, id: &str) -> bool {
        lock(&self.0).contains(id)
    }
}

impl Drop for Begun {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1);
    }
}
