//! Small helpers that every layer with a runtime uses.

use std::{
    panic::AssertUnwindSafe,
    sync::{Mutex, MutexGuard, PoisonError},
};

use futures::FutureExt;

/// 80 random bits as hex.
pub fn random() -> String {
    // The bits of a UUID that are not random are in its middle.
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{:08x}{:012x}", high >> 32, low & 0xffff_ffff_ffff)
}

/// Ignores poisoning: what our locks guard is whole between any two statements.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` if `work` panics. The panic hook has then reported it.
///
/// An `async fn` would hold room for `work` twice, and these calls nest in every session's task.
pub fn unless_it_panics<T>(work: impl Future<Output = T>) -> impl Future<Output = Option<T>> {
    AssertUnwindSafe(work).catch_unwind().map(Result::ok)
}
