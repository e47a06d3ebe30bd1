//! Runs jobs on the store's threads: one that writes, and a few that only read.
//!
//! So reads go on while a write waits for the disk, or for another process's lock.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError, RwLock},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{Db, Sql, User, Watchers, failed, gathering::WaitingDeltas, locked};
use crate::{ErrorKind, Result, plumbing::lock};

const JOB_QUEUE: usize = 256;
const READERS: usize = 2;
/// How long a write waits for another process's lock, counted from when it is asked for.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
/// How long the steps of long jobs may follow each other without a pause.
const LONGEST_RUN: Duration = Duration::from_secs(1);
/// A process that waits for SQLite's lock tries only every 100 ms, so it would miss a shorter gap.
const PAUSE: Duration = Duration::from_millis(120);

type StoreJob = Box<dyn FnOnce(&mut Db) + Send>;

/// The handle to the store's threads.
pub struct Store {
    /// `None` in memory, where a second connection would see another database. They close first, so that
    /// the writer is the last connection, which folds the write-ahead log into the file.
    readers: Option<Workers>,
    writer: Workers,
    /// Every job holds this for reading.
    activity: Arc<RwLock<()>>,
    /// From the start of the first step since a pause, to the end of the last.
    run_of_steps: Arc<Mutex<Option<Range<Instant>>>>,
    pub(super) waiting_deltas: Mutex<Vec<WaitingDeltas>>,
    pub watchers: Arc<Watchers>,
    /// Names this very file. A copy of the store has the same owners and tags, and another identity.
    pub identity: String,
}

/// Threads that each have a connection, and take jobs from one queue.
struct Workers {
    jobs: async_channel::Sender<StoreJob>,
    threads: Vec<JoinHandle<()>>,
}

impl Store {
    /// Opens the store in `folder`, or in memory.
    pub async fn open(folder: Option<PathBuf>, user: User) -> Result<Self> {
        let open = move || {
            let (writer, activity) = (Db::open(folder, user)?, Arc::default());
            let readers =
                (0..READERS).filter_map(|_| writer.open_reader()).collect::<Result<Vec<_>>>()?;
            Ok(Self {
                watchers: writer.watchers.clone(),
                identity: writer.identity.clone(),
                readers: (!readers.is_empty())
                    .then(|| {
                        Workers::start("turnwire-read", readers, Db::prepare_reader, &activity)
                    })
                    .transpose()?,
                writer: Workers::start("turnwire-store", vec![writer], |_| {}, &activity)?,
                activity,
                run_of_steps: Arc::default(),
                waiting_deltas: Mutex::default(),
            })
        };
        tokio::task::spawn_blocking(open).await.map_err(failed)?
    }

    /// Runs `job` on one snapshot of the store.
    pub async fn read<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let in_snapshot = |db: &mut Db| {
            db.connection.run("BEGIN", [])?;
            let outcome = job(db);
            if !db.connection.is_autocommit() {
                db.connection.run("COMMIT", [])?;
            }
            outcome
        };
        logged(self.readers.as_ref().unwrap_or(&self.writer).run(in_snapshot).await)
    }

    /// Runs `job` on the thread that writes. Once queued, it runs even if the future is dropped.
    pub async fn write<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let deadline = Instant::now() + LOCK_PATIENCE;
        let in_time = move |db: &mut Db| {
            db.connection.busy_timeout(deadline.saturating_duration_since(Instant::now()))?;
            job(db)
        };
        logged(self.writer.run(in_time).await)
    }

    /// The same for one step of a long job. It pauses now and then, so that other processes can write.
    pub async fn write_step<T, F>(&self, mut step: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnMut(&mut Db) -> Result<T> + Send + 'static,
    {
        loop {
            // The writer's thread decides, because only there is no other job's step under way.
            let run = self.run_of_steps.clone();
            let unless_pausing = move |db: &mut Db| {
                let mut run = lock(&run);
                let start = match run.as_ref().filter(|run| run.end.elapsed() < PAUSE) {
                    Some(run) if run.end - run.start >= LONGEST_RUN => return Ok((None, step)),
                    Some(run) => run.start,
                    None => Instant::now(),
                };
                let value = step(db)?;
                *run = Some(start..Instant::now());
                Ok((Some(value), step))
            };
            match self.write(unless_pausing).await? {
                (Some(value), _) => return Ok(value),
                (None, unused) => step = unused,
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Like [`Self::write`], but it waits for another process's lock until `give_up` is cancelled.
    pub async fn write_patiently<T, F>(&self, give_up: &CancellationToken, mut job: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnMut(&mut Db) -> Result<T> + Send + 'static,
    {
        loop {
            let outcome;
            (outcome, job) = self.write(move |db| Ok((job(db), job))).await?;
            match logged(outcome) {
                Err(error) if error == locked() && !give_up.is_cancelled() => {}
                outcome => return outcome,
            }
        }
    }

    /// Runs `work` once no job is running, and starts none until it returns.
    pub async fn while_idle(&self, work: impl FnOnce() + Send + 'static) {
        let activity = self.activity.clone();
        let _ = tokio::task::spawn_blocking(move || {
            let _idle = activity.write();
            work();
        })
        .await;
    }
}

impl Workers {
    /// `prepare` runs before each thread's first job.
    fn start(
        name: &str,
        connections: Vec<Db>,
        prepare: fn(&Db),
        activity: &Arc<RwLock<()>>,
    ) -> Result<Self> {
        let (jobs, queue) = async_channel::bounded::<StoreJob>(JOB_QUEUE);
        let start = |mut db: Db| {
            let (queue, activity) = (queue.clone(), activity.clone());
            std::thread::Builder::new().name(name.into()).spawn(move || {
                let mut prepare = Some(prepare);
                while let Ok(job) = queue.recv_blocking() {
                    let _active = activity.read().unwrap_or_else(PoisonError::into_inner);
                    prepare.take().inspect(|prepare| prepare(&db));
                    job(&mut db);
                }
            })
        };
        Ok(Self {
            jobs,
            threads: connections
                .into_iter()
                .map(start)
                .collect::<Result<_, _>>()
                .map_err(failed)?,
        })
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        let guarded = move |db: &mut Db| {
            let outcome = catch_unwind(AssertUnwindSafe(|| job(db)));
            let _ = done.send(outcome.unwrap_or_else(|_| db.recover_from_panic()));
        };
        self.jobs.send(Box::new(guarded)).await.map_err(failed)?;
        outcome.await.map_err(failed)?
    }
}

/// Waits for the threads, so that the database is closed and the owner's lock is free on return.
impl Drop for Workers {
    fn drop(&mut self) {
        self.jobs.close();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

fn logged<T>(outcome: Result<T>) -> Result<T> {
    outcome.inspect_err(|error| {
        if error.kind() == ErrorKind::Store {
            tracing::warn!(error = error.to_string(), "store error");
        }
    })
}
