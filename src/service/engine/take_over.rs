//! Takes an engine over from its keeper: replays what the last process did, and reads what came since.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    sync::Arc,
    time::{Instant, SystemTime},
};

use tokio::sync::mpsc;

use super::{
    EngineActor,
    journal::{Journal, StepInput},
    kept::KeptEngine,
};
use crate::{
    driver::protocol::{DialectOutput, LeaseId, Report},
    plumbing::unless_it_panics,
    service::{
        catch_panic,
        pool::{Lease, Pool},
    },
    transport::keeper::{Backlog, KeeperLink},
};

/// Dropping it leaves the engine with its keeper.
pub struct TakenOver {
    kept: KeptEngine,
    /// The outputs that are for the actor, and not for a session.
    others: Vec<DialectOutput>,
    missed: BTreeMap<LeaseId, Vec<Missed>>,
}

/// The reports that one step gave a session. It may have had them already.
pub struct Missed {
    pub step: u64,
    pub at: SystemTime,
    pub reports: Vec<Report>,
}

/// What a session needs to go on with its lease.
pub struct Rejoined {
    pub engine: String,
    /// `None` if the last of the missed reports ends it.
    pub lease: Option<Lease>,
    /// The number of the last order that arrived.
    pub orders: u64,
    pub missed: Vec<Missed>,
}

impl TakenOver {
    /// `None` if the keeper has another client, or is on its way out.
    pub async fn attach(pool: &Arc<Pool>, id: &str) -> io::Result<Option<Self>> {
        let (keepers, keep) = (&pool.keepers, pool.keepers.ours.as_ref().map(|(_, keep)| *keep));
        let Some((link, backlog)) =
            KeeperLink::attach(keepers.files(id), &keepers.tag(id), keep).await?
        else {
            return Ok(None);
        };
        let catch_up = async {
            let journal = Journal::restore(Instant::now(), &backlog.state)?;
            let kept = KeptEngine::new(pool.clone(), id.into(), link, journal);
            let mut taken = Self { kept, others: Vec::new(), missed: BTreeMap::new() };
            taken.catch_up(backlog)?;
            taken.kept.link.flush().await?;
            Ok(Some(taken))
        };
        let outcome: io::Result<_> =
            unless_it_panics(catch_up).await.unwrap_or(Err(io::Error::other("turnwire panicked")));
        // The parser's own message could quote a prompt.
        outcome.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => {
                io::Error::other("this version cannot read what its keeper holds")
            }
            _ => error,
        })
    }

    fn catch_up(&mut self, mut backlog: Backlog) -> io::Result<()> {
        let mut unread = VecDeque::from(std::mem::take(&mut backlog.outputs));
        for note in backlog.notes() {
            let note = self.kept.journal.read_note(note)?;
            let lines = match note.input {
                StepInput::Output(number) => {
                    unread
                        .pop_front_if(|next| next.number == number)
                        .ok_or(io::ErrorKind::InvalidData)?
                        .lines
                }
                _ => Vec::new(),
            };
            let at = note.at;
            let outputs = self.kept.journal.replay(note, &lines);
            self.sort(at, outputs);
        }
        let now = Instant::now();
        for output in unread {
            let at = output.at;
            self.kept.read(now, output)?;
            let outputs = std::mem::take(&mut self.kept.outputs);
            self.sort(at, outputs);
        }
        Ok(())
    }

    /// Files the reports of the last step under their leases.
    fn sort(&mut self, at: SystemTime, outputs: Vec<DialectOutput>) {
        let step = self.kept.journal.state.step;
        for output in outputs {
            match output {
                DialectOutput::Report(lease_id, report) => {
                    let missed = self.missed.entry(lease_id).or_default();
                    match missed.last_mut() {
                        Some(last) if last.reports.last().is_some_and(Report::is_last) => {}
                        Some(last) if last.step == step => last.reports.push(report),
                        _ => missed.push(Missed { step, at, reports: vec![report] }),
                    }
                }
                DialectOutput::Write(_) => {}
                output => self.others.push(output),
            }
        }
    }

    /// Starts the engine's actor.
    pub fn run(self) -> BTreeMap<LeaseId, Rejoined> {
        let Self { mut kept, others, missed } = self;
        kept.outputs = others;
        let (pool, id) = (kept.pool.clone(), kept.id.clone());
        let (state, (messages, inbox)) = (&kept.journal.state, mpsc::unbounded_channel());
        let mut engine = EngineActor::new(pool.clone(), id.clone(), state.family.clone(), inbox);
        (engine.pid, engine.has_shaken_hands) = (kept.link.pid, state.has_shaken_hands);
        let ended = |missed| Rejoined { engine: id.clone(), lease: None, orders: 0, missed };
        let mut rejoined = BTreeMap::from_iter(
            missed.into_iter().map(|(lease_id, missed)| (lease_id, ended(missed))),
        );
        for (&lease_id, known) in &state.leases {
            let (lease, sender) = Lease::new(lease_id, messages.clone(), Some(id.clone()));
            engine.join(lease_id, sender);
            engine.holders.entry(lease_id).and_modify(|holder| {
                holder.is_leaving = known.is_closing;
                (holder.saving.is_session, holder.saving.is_behind) =
                    (known.orders > 0, known.orders > 0);
            });
            let entry = rejoined.entry(lease_id).or_insert_with(|| ended(Vec::new()));
            (entry.lease, entry.orders) = (Some(lease), known.orders);
        }
        pool.add(id.clone(), messages, state.leases.len());
        pool.spawn(&id, &state.family.clone(), async move {
            tracing::info!(pid = engine.pid, "engine taken over");
            let outcome = catch_panic("ending an engine", engine.serve_kept(kept)).await;
            engine.finish(outcome).await;
        });
        rejoined
    }
}
