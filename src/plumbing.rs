//! Small helpers that every layer with a runtime uses.

use std::{
    fs::{self, DirBuilder, OpenOptions},
    io,
    panic::AssertUnwindSafe,
    path::{Path, PathBuf},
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

/// What can be read of a folder's entries, in no order.
pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Only its owner can read it.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Opens for appending, and creates the file if it is missing, for its owner alone.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).read(true).append(true);
    options
}
