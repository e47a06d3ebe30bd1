//! What an owner does while a keeper holds its engine: stores its state, goes on from another's, and hands over.

use super::{
    OwnedSession,
    kept_session::{KeptSession, Saved, moment_of, needs_state},
    now,
};
use crate::{
    Result,
    driver::{
        protocol::{Mark, Order, Report},
        saving::Context,
        session::{CommitKind, Record, SessionInput, SessionMachine, Step},
    },
    plumbing::lock,
    service::{
        actor::Role,
        engine::{Missed, Rejoined},
        outside::OUTSIDE,
        pool::Lease,
    },
    store::StoredLease,
};

impl OwnedSession<'_> {
    /// Goes on from where the last owner was. False if that cannot be done, and the session must recover.
    pub(super) async fn rejoin(
        &mut self,
        stored: Option<StoredLease>,
        rejoined: Option<Rejoined>,
    ) -> Result<bool> {
        let Some(StoredLease { lease: stored, seq, saved_at, .. }) = stored else {
            return Ok(false);
        };
        let (back_at, rejoined) =
            (now(&mut self.clock), rejoined.filter(|rejoined| rejoined.engine == stored.engine));
        let then = moment_of(saved_at, back_at);
        let saved = self.context(then.instant).restore::<Saved>(stored.state.as_bytes()).ok();
        self.outdate_state();
        let (saved, Rejoined { lease, orders, missed, .. }) = match (saved, rejoined) {
            (Some(saved), Some(rejoined)) => (saved, rejoined),
            // The engine had done as it was told before the session could record that.
            (Some(saved), None) if saved.machine.is_closing() => {
                let missed =
                    vec![Missed { step: u64::MAX, at: saved_at, reports: vec![Report::Closed] }];
                (saved, Rejoined { engine: String::new(), lease: None, orders: 0, missed })
            }
            (_, rejoined) => {
                if let Some(lease) = rejoined.and_then(|rejoined| rejoined.lease) {
                    tracing::warn!(
                        "this version cannot read the session's state, so its turn is lost"
                    );
                    lease.order(Order::Interrupt);
                    lease.close().await;
                }
                return Ok(false);
            }
        };
        let kept = KeptSession::taken_over(stored, saved.progress);
        let (heard, lost_orders) = (kept.progress.heard, kept.lost_orders(orders)?);
        if self.shared.config.keep.is_none() {
            self.machine.also_obey(saved.machine.ceilings);
        }
        self.machine.restore(then, saved.machine);
        self.checkpoints.iter_mut().for_each(|checkpoints| checkpoints.turns = saved.turns.clone());
        (self.lease, self.kept) = (lease, Some(kept));
        self.replay(seq, SessionMachine::already_stored).await?;
        self.read_inbox().await?;
        self.machine.prepare_to_catch_up(&mut self.inputs);
        for Missed { step, at, reports } in missed.into_iter().filter(|missed| missed.step > heard)
        {
            if let Some(checkpoints) = &mut self.checkpoints
                && reports.iter().any(|report| matches!(report, Report::TurnEnded(_)))
            {
                checkpoints.ended_at = Some(at);
            }
            self.kept.iter_mut().for_each(|kept| kept.progress.heard = step);
            self.machine.catch_up(moment_of(at, back_at), reports);
        }
        self.machine.resume(back_at);
        if self.lease.is_none() {
            self.lease_ended();
            return Ok(true);
        }
        // These are stored already, and the machine has records that are not.
        self.is_state_outdated = false;
        for (step, number) in lost_orders {
            self.carry_out(step, number).await?;
        }
        self.is_state_outdated = true;
        Ok(true)
    }

    /// Gives the number of the order that opens the conversation, if the engine is kept.
    pub(super) async fn begin_lease(&mut self, lease: Lease) -> Result<Option<u64>> {
        self.kept = lease.kept.clone().map(|engine| KeptSession::opening(engine, lease.lease_id));
        self.lease = Some(lease);
        if self.kept.is_none() {
            return Ok(None);
        }
        self.is_state_outdated = true;
        self.store_state_if_due().await?;
        Ok(Some(KeptSession::OPEN))
    }

    pub(super) fn lease_ended(&mut self) {
        if self.kept.is_some() {
            self.outdate_state();
        }
        // Whoever wrote them is not there to delete them.
        if self.kept.take_if(|_| !self.is_handed_over).is_some_and(|kept| kept.was_taken_over) {
            self.launch_files.clear();
        }
    }

    pub(super) fn marked(&mut self, mark: Mark) {
        self.kept.iter_mut().for_each(|kept| kept.marked(mark));
        if mark.must_save {
            self.outdate_state();
        }
    }

    /// A state can be stored only once the machine holds no record back.
    fn outdate_state(&mut self) {
        self.is_state_outdated = true;
        self.inputs.push(SessionInput::Flush);
    }

    /// Gives each order its number. The state that is stored before the first of them then lists them all.
    pub(super) fn number(&mut self, steps: Vec<Step>) -> Result<Vec<(Step, Option<u64>)>> {
        let Some(kept) = &mut self.kept else {
            return Ok(steps.into_iter().map(|step| (step, None)).collect());
        };
        if steps.iter().any(needs_state) {
            self.is_state_outdated = true;
        }
        steps.into_iter().map(|step| kept.number(&step).map(|number| (step, number))).collect()
    }

    /// The record that brings the stored state up to date, if it is not.
    pub(super) fn take_state(&mut self) -> Result<Option<Record>> {
        if !std::mem::take(&mut self.is_state_outdated) {
            return Ok(None);
        }
        let origin = self.clock.now();
        let turns = self
            .checkpoints
            .as_ref()
            .map(|checkpoints| checkpoints.turns.clone())
            .unwrap_or_default();
        let state = self
            .kept
            .as_ref()
            .map(|kept| kept.to_store(&self.context(origin), self.machine.to_save(), turns));
        Ok(Some(Record::Kept(state.transpose()?)))
    }

    pub(super) async fn store_state_if_due(&mut self) -> Result<()> {
        if self.is_state_outdated {
            self.commit(Vec::new(), CommitKind::Quiet).await?;
        }
        if let Some((lease, step)) =
            self.lease.as_ref().zip(self.kept.as_mut().and_then(|kept| kept.owed.take()))
        {
            lease.saved(step);
        }
        Ok(())
    }

    /// Nobody may come after a service that keeps no engines, so it sees an interrupt through first.
    pub(super) fn may_leave(&self) -> bool {
        self.kept.is_none() || self.shared.config.keep.is_some() || !self.machine.is_ending_work()
    }

    /// A service that keeps no engines gives back only the sessions that it never ran a prompt of.
    pub(super) fn ask_for_hand_over(&self) -> bool {
        let is_wanted =
            self.shared.config.keep.is_some() || lock(&self.mailbox.intent).role == Role::Settle;
        let lease = self.lease.as_ref().filter(|_| is_wanted && self.kept.is_some());
        lease.inspect(|lease| lease.hand_over()).is_some()
    }

    fn context(&self, origin: std::time::Instant) -> Context {
        Context { origin, limits: self.shared.limits.clone(), outside: OUTSIDE }
    }
}
