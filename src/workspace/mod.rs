//! All that knows a user's files and git: checkpoints, diffs, restoring and worktrees.
//!
//! It keeps no state but copies, which never change. Whoever calls it stores their ids. Everything here
//! blocks.

mod changes;
mod checkpoint;
pub mod committer;
mod conflicts;
mod disk;
pub mod finding;
pub mod git;
#[cfg(feature = "repair")]
mod git_state;
mod landing;
mod leftovers;
mod objects;
pub mod patch;
mod path;
pub mod programs;
#[cfg(feature = "repair")]
pub mod released_repairs;
mod renames;
pub mod restore;
pub mod review;
mod scan;
mod stamps;
mod submodules;
#[cfg(feature = "repair")]
pub mod throwaway;
mod tree;
mod walk;
pub mod worktree;

use std::{
    fmt,
    fs::TryLockError,
    path::PathBuf,
    sync::Mutex,
    thread::ScopedJoinHandle,
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

#[cfg(feature = "repair")]
pub use self::{
    changes::Change,
    disk::{capture, holds},
    git_state::GitState,
    objects::HashKind,
    path::NAMED_PATHS,
};
pub use self::{
    changes::{ChangeSet, Comparison},
    checkpoint::Checkpoint,
    disk::Version,
    git::Repository,
    objects::{ObjectId, Objects},
    path::{TreePath, named, names},
    scan::{Scan, ScanMoment},
};
use crate::{Error, ErrorKind, Result, plumbing::lock};

/// More threads than this only wait for the file system.
const MOST_THREADS: usize = 8;
const ITEMS_FOR_A_THREAD: usize = 32;
const SHARES_FOR_A_THREAD: usize = 32;

/// What a checkpoint leaves out, and when it gives up.
#[derive(Clone)]
pub struct Coverage {
    /// A larger file is not copied.
    pub file_bytes: u64,
    /// With more to copy than this, no checkpoint is taken.
    pub untracked_bytes: u64,
    /// Ours, which may be inside the repository.
    pub data_folder: PathBuf,
    pub cancel: CancellationToken,
}

impl Coverage {
    fn check_cancelled(&self) -> Result<()> {
        if self.cancel.is_cancelled() {
            return Err(Error::new(ErrorKind::ShutDown, "it was cancelled"));
        }
        Ok(())
    }
}

pub fn failed(error: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Store, format!("the copies in the data folder cannot be used: {error}"))
}

/// The results are in the order of `items`.
fn in_parallel<'a, T: Sync, R: Send>(items: &'a [T], work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    if items.len() <= ITEMS_FOR_A_THREAD {
        return items.iter().map(work).collect();
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    // In small shares, so that no thread is left with the slow items alone.
    let share = items.len().div_ceil(threads * SHARES_FOR_A_THREAD).max(ITEMS_FOR_A_THREAD);
    let shares = Mutex::new(items.chunks(share).enumerate());
    let take_shares = || {
        let taken = std::iter::from_fn(|| lock(&shares).next());
        Vec::from_iter(taken.map(|(place, share)| (place, Vec::from_iter(share.iter().map(&work)))))
    };
    let mut done = std::thread::scope(|scope| {
        let others = Vec::from_iter((1..threads).map(|_| scope.spawn(take_shares)));
        Vec::from_iter(take_shares().into_iter().chain(others.into_iter().flat_map(joined)))
    });
    done.sort_by_key(|(place, _)| *place);
    let mut results = Vec::with_capacity(items.len());
    done.into_iter().for_each(|(_, share)| results.extend(share));
    results
}

fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn try_lock_for(
    patience: Duration,
    try_lock: impl Fn() -> Result<(), TryLockError>,
) -> Result<(), TryLockError> {
    let deadline = Instant::now() + patience;
    loop {
        match try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5))
            }
            outcome => return outcome,
        }
    }
}
