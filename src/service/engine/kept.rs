//! The actor of an engine that a keeper holds.
//!
//! Nothing leaves it, for the engine or for a session, before the keeper has the step that caused it. The keeper
//! drops a step only once each session has stored all that came of it.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use super::{
    EngineActor, EngineFailure, EngineMessage, RelayEnd,
    journal::{Journal, Snapshot, StepInput},
};
use crate::{
    Error,
    driver::protocol::{DialectOutput, LeaseId, Mark, Order},
    process::Launch,
    service::{catch_panic, family::FamilyRow, pool::Pool},
    transport::keeper::{KeeperLink, Line, Output},
};

/// How long a hand-over waits for the sessions to save. Without that, the next process replays more.
const PARTING_PATIENCE: Duration = Duration::from_secs(2);

pub struct KeptEngine {
    pub pool: Arc<Pool>,
    pub id: String,
    pub link: KeeperLink,
    pub journal: Journal,
    /// From steps whose outputs have not been routed yet.
    pub outputs: Vec<DialectOutput>,
    /// It goes to the keeper once the sessions have saved.
    snapshot: Option<Snapshot>,
    /// The files that the engine was launched with. They must outlast a hand-over.
    files: Vec<Arc<dyn Send + Sync>>,
}

/// Where one session is in saving its state.
#[derive(Default)]
pub struct Saving {
    pub is_session: bool,
    /// It has had reports since it was last asked to save.
    pub is_behind: bool,
    awaited_step: Option<u64>,
    wants_hand_over: bool,
}

impl KeptEngine {
    pub fn new(pool: Arc<Pool>, id: String, link: KeeperLink, journal: Journal) -> Self {
        Self { pool, id, link, journal, outputs: Vec::new(), snapshot: None, files: Vec::new() }
    }

    pub fn read(&mut self, now: Instant, output: Output) -> io::Result<()> {
        for line in Line::all(&output.lines).take_while(|_| self.pool.recorder.is_on()) {
            if let Line::Frame(frame) | Line::Oversized(frame) = line {
                self.pool.recorder.record(&self.id, '<', frame);
            }
        }
        self.step(now, output.at, StepInput::Output(output.number), &output.lines)
    }

    fn step(
        &mut self,
        now: Instant,
        at: SystemTime,
        input: StepInput,
        lines: &[u8],
    ) -> io::Result<()> {
        let (outputs, note) = self.journal.step(now, at, input, lines)?;
        self.link.note(self.journal.state.step, &note);
        for output in outputs {
            match output {
                DialectOutput::Write(frame) => {
                    self.pool.recorder.record(&self.id, '>', frame.as_bytes());
                    self.link.write(&frame);
                }
                output => self.outputs.push(output),
            }
        }
        Ok(())
    }
}

impl EngineActor {
    pub(super) async fn run_kept(
        &mut self,
        row: &FamilyRow,
        launch: &Launch,
    ) -> Result<RelayEnd, EngineFailure> {
        self.start_gate = super::start_gate(launch, row).await;
        let (now, limits, keepers) = (self.clock.now(), &self.pool.limits, &self.pool.keepers);
        let (program, keep) = keepers.ours.clone().unwrap_or_default();
        let mut journal =
            Journal::new(now, limits.clone(), row.family.clone(), row.dialect(now, limits.clone()));
        let start = async {
            let (files, tag, first) =
                (keepers.files(&self.id), keepers.tag(&self.id), journal.snapshot()?);
            KeeperLink::start(
                files,
                (&program, keep),
                (launch, &tag),
                limits.frame_bytes,
                &first.state,
            )
            .await
        };
        let link = start.await.map_err(|error| {
            let error = format!("cannot start {} as a keeper: {error}", program.display());
            tracing::warn!(error, "engine not started");
            Error::engine(error)
        })?;
        self.pid = link.pid;
        tracing::info!(pid = self.pid, "engine started");
        self.serve_kept(KeptEngine::new(self.pool.clone(), self.id.clone(), link, journal)).await
    }

    pub(super) async fn serve_kept(
        &mut self,
        mut kept: KeptEngine,
    ) -> Result<RelayEnd, EngineFailure> {
        let cause = match catch_panic("talking to an engine", self.relay_kept(&mut kept)).await {
            Ok(RelayEnd::Drained) => {
                kept.link.close().await;
                tracing::info!(pid = self.pid, "engine ended");
                return Ok(RelayEnd::Drained);
            }
            Ok(RelayEnd::HandedOver) => {
                std::mem::forget(kept.files);
                tracing::info!(pid = self.pid, "engine handed over");
                return Ok(RelayEnd::HandedOver);
            }
            other => other.err(),
        };
        self.pool.retire(&self.id, usize::MAX);
        let exit = kept.link.abort().await;
        Err(self.failure(cause, exit))
    }

    async fn relay_kept(&mut self, kept: &mut KeptEngine) -> Result<RelayEnd, Error> {
        self.step(kept, StepInput::Tick)?;
        loop {
            for output in std::mem::take(&mut kept.outputs) {
                self.route(output)?;
            }
            if self.is_drained() {
                return Ok(RelayEnd::Drained);
            }
            let is_parting = self.holders.values().all(|holder| holder.saving.wants_hand_over)
                && self.pool.retire(&self.id, self.holders.len());
            if is_parting {
                self.part(kept).await;
                return Ok(RelayEnd::HandedOver);
            }
            let must_save = kept.snapshot.is_none() && kept.journal.is_snapshot_due();
            if self.share(kept, must_save).await.is_err() {
                return Ok(RelayEnd::Disconnected);
            }
            // What a slow session has not saved stays in the keeper, so the engine waits for it. The clock
            // counts this as a stall.
            if kept.snapshot.is_some()
                && kept.journal.is_far_past_snapshot()
                && let Some(message) = self.inbox.recv().await
            {
                self.receive_kept(message, kept).await?;
                continue;
            }
            let tick = kept.journal.poll_timeout();
            tokio::select! {
                biased;
                Some(message) = self.inbox.recv() => self.receive_kept(message, kept).await?,
                output = kept.link.next() => match output {
                    Some(output) => kept.read(self.clock.now(), output).map_err(unnoted)?,
                    None => {
                        // The keeper is about to be ended, and may have the only copy of a turn's end.
                        self.part(kept).await;
                        return Ok(RelayEnd::Disconnected);
                    }
                },
                () = self.clock.sleep_until(tick.into_iter().chain(self.held_until).min()) => {}
            }
            if kept.journal.poll_timeout().is_some_and(|time| time <= self.clock.now()) {
                self.step(kept, StepInput::Tick)?;
            }
        }
    }

    fn step(&mut self, kept: &mut KeptEngine, input: StepInput) -> Result<(), Error> {
        kept.step(self.clock.now(), SystemTime::now(), input, &[]).map_err(unnoted)
    }

    async fn receive_kept(
        &mut self,
        message: EngineMessage,
        kept: &mut KeptEngine,
    ) -> Result<(), Error> {
        match message {
            EngineMessage::Survey => kept.link.survey().await,
            EngineMessage::Join(lease_id, sender) => self.join(lease_id, sender),
            EngineMessage::Order(lease_id, mut order, number) => {
                if let Order::Open(opening) = &mut order {
                    kept.files.extend(opening.terms.files.take());
                }
                self.change_saving(lease_id, |saving| saving.is_session |= number.is_some());
                if self.takes(lease_id, &order) {
                    self.step(kept, StepInput::Order(lease_id, order, number))?;
                }
            }
            EngineMessage::Saved(lease_id, step) => self.saved(lease_id, step),
            EngineMessage::HandOver(lease_id) => {
                self.change_saving(lease_id, |saving| saving.wants_hand_over = true)
            }
        }
        Ok(())
    }

    /// Gives the keeper the steps so far, unless they can wait, and then the sessions their reports.
    async fn share(&mut self, kept: &mut KeptEngine, must_save: bool) -> io::Result<()> {
        let mut due = self.due_leases();
        if must_save {
            kept.snapshot = Some(kept.journal.snapshot()?);
            let is_behind =
                |holder: &super::LeaseHolder| holder.saving.is_behind || !holder.reports.is_empty();
            due = self
                .holders
                .iter()
                .filter(|(_, holder)| is_behind(holder))
                .map(|(lease_id, _)| *lease_id)
                .collect();
        }
        if must_save || !due.is_empty() || kept.link.has_frames() {
            kept.link.flush().await?;
        }
        let state = &kept.journal.state;
        for lease_id in due {
            let mut mark = None;
            self.change_saving(lease_id, |saving| {
                if saving.is_session {
                    saving.is_behind = !must_save;
                    saving.awaited_step = must_save.then_some(state.step).or(saving.awaited_step);
                    let orders = state.leases.get(&lease_id).map_or(0, |lease| lease.orders);
                    mark = Some(Mark { step: state.step, orders, must_save });
                }
            });
            self.deliver_to(lease_id, mark).await;
        }
        self.save_if_ready(kept).await
    }

    async fn save_if_ready(&self, kept: &mut KeptEngine) -> io::Result<()> {
        // One that has closed its lease may no longer be listening.
        let is_ready = |_: &mut Snapshot| {
            self.holders
                .values()
                .all(|holder| holder.is_leaving || holder.saving.awaited_step.is_none())
        };
        match kept.snapshot.take_if(is_ready) {
            Some(Snapshot { step, output, state }) => kept.link.save(step, output, &state).await,
            None => Ok(()),
        }
    }

    /// Has the sessions save, and then the keeper. Orders are dropped from here on: their sessions have stored
    /// them, for the next process to send.
    async fn part(&mut self, kept: &mut KeptEngine) {
        if self.share(kept, true).await.is_err() {
            return;
        }
        let save = async {
            while kept.snapshot.is_some()
                && let Some(message) = self.inbox.recv().await
            {
                match message {
                    EngineMessage::Saved(lease_id, step) => self.saved(lease_id, step),
                    EngineMessage::Join(lease_id, sender) => self.join(lease_id, sender),
                    _ => {}
                }
                self.save_if_ready(kept).await?;
            }
            io::Result::Ok(())
        };
        let _ = tokio::time::timeout(PARTING_PATIENCE, save).await;
    }

    fn saved(&mut self, lease_id: LeaseId, step: u64) {
        self.change_saving(lease_id, |saving| {
            _ = saving.awaited_step.take_if(|awaited| *awaited <= step)
        });
    }

    fn change_saving(&mut self, lease_id: LeaseId, change: impl FnOnce(&mut Saving)) {
        if let Some(holder) = self.holders.get_mut(&lease_id) {
            change(&mut holder.saving);
        }
    }
}

fn unnoted(error: io::Error) -> Error {
    Error::engine(format!("a step could not be noted for the keeper: {error}"))
}
