//! One task for each session that this process has work for. It tries to become the owner
//! for as long as that work lasts, so an owner in another process may leave at any time.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{catch_panic, engine::Rejoined, leasing::EarlyLease, owner, shared::Shared, shut_down};
use crate::{
    Error, ErrorKind, Result,
    plumbing::lock,
    store::{Claim, Claimed, SessionRef},
    wire::codex::params::Call,
};

const CLAIM_INTERVAL: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Actors(Mutex<HashMap<i64, Arc<Mailbox>>>);

/// Prompts and commands travel through the store. Only what this process wants is kept here.
#[derive(Default)]
pub struct Mailbox {
    pub intent: Mutex<Intent>,
    pub wake: Notify,
    /// Cancelled once the last owner's unfinished work has been recovered, or another process owns the
    /// session.
    pub settled: CancellationToken,
    pub ended: CancellationToken,
}

#[derive(Default)]
pub struct Intent {
    pub role: Role,
    /// The last place in the queue that someone in this process waits for.
    pub awaited: i64,
    /// Whether a release waits for sub-agents.
    pub awaits_agents: bool,
    pub raw_requests: Vec<RawRequest>,
    pub early_lease: Option<EarlyLease>,
    pub rejoined: Option<Rejoined>,
    /// The session came with an engine that goes back to its keeper when this process shuts down.
    pub is_borrowed: bool,
    /// Something was stored since the actor last looked.
    pub has_news: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    /// Settle what is left, carry out commands, and send no prompt.
    #[default]
    Settle,
    /// Run the whole queue, and keep the engine until it is idle.
    Drive,
    /// Run the queue as far as `awaited`, then leave.
    Release,
}

/// Work that needs the conversation open in this process: a raw request, or the opening itself.
pub struct RawRequest {
    pub call: Option<Call>,
    pub reply: oneshot::Sender<Result<String>>,
}

impl Actors {
    /// Changes the intent for a session and wakes its actor, starting one if there is none.
    pub fn notify(
        &self,
        shared: &Arc<Shared>,
        session: &SessionRef,
        change: impl FnOnce(&mut Intent),
    ) -> Arc<Mailbox> {
        let mut actors = lock(&self.0);
        let is_new = !actors.contains_key(&session.key);
        let mailbox = actors.entry(session.key).or_default().clone();
        let mut intent = lock(&mailbox.intent);
        change(&mut intent);
        intent.has_news = true;
        drop(intent);
        mailbox.wake.notify_one();
        if is_new {
            // A span of the highest level is shown with lines of every level.
            let span = tracing::error_span!(parent: None, "session", id = %session.id);
            shared
                .tasks
                .spawn(run(shared.clone(), session.clone(), mailbox.clone()).instrument(span));
        }
        mailbox
    }

    pub fn find(&self, session: i64) -> Option<Arc<Mailbox>> {
        lock(&self.0).get(&session).cloned()
    }

    pub fn wake(&self, session: i64) {
        if let Some(mailbox) = self.find(session) {
            mailbox.wake.notify_one();
        }
    }

    pub fn wake_all(&self) -> Vec<Arc<Mailbox>> {
        lock(&self.0).values().inspect(|mailbox| mailbox.wake.notify_one()).cloned().collect()
    }

    /// Removes the actor, unless it was notified after it last looked.
    fn retire(&self, session: i64, mailbox: &Mailbox, regardless: bool) -> bool {
        let mut actors = lock(&self.0);
        let may_retire = regardless || !lock(&mailbox.intent).has_news;
        may_retire && actors.remove(&session).is_some()
    }
}

impl Mailbox {
    pub fn fail_raw_requests(&self, error: &Error) {
        for request in std::mem::take(&mut lock(&self.intent).raw_requests) {
            let _ = request.reply.send(Err(error.clone()));
        }
    }
}

async fn run(shared: Arc<Shared>, session: SessionRef, mailbox: Arc<Mailbox>) {
    let mut retry = CLAIM_INTERVAL;
    loop {
        lock(&mailbox.intent).has_news = false;
        let outcome = catch_panic("claiming a session", attend(&shared, &session, &mailbox)).await;
        mailbox.settled.cancel();
        let is_over = shared.closing.is_cancelled()
            || outcome.as_ref().is_err_and(|error| {
                error.kind() == ErrorKind::NotFound || lock(&mailbox.intent).role == Role::Release
            });
        if let Err(error) = &outcome {
            tracing::warn!(error = error.to_string(), "session failed");
            mailbox.fail_raw_requests(error);
            shared.store.watchers.fail(session.key, error.clone());
        }
        if (is_over || outcome == Ok(false)) && shared.actors.retire(session.key, &mailbox, is_over)
        {
            let unused = lock(&mailbox.intent).rejoined.take();
            if let Some(lease) =
                unused.and_then(|rejoined| rejoined.lease).filter(|_| shared.closing.is_cancelled())
            {
                lease.hand_over();
                lease.until_over().await;
            }
            mailbox.fail_raw_requests(&outcome.err().unwrap_or_else(shut_down));
            return mailbox.ended.cancel();
        }
        retry = if outcome.is_ok() { CLAIM_INTERVAL } else { (retry * 2).min(LONGEST_RETRY) };
        if !lock(&mailbox.intent).has_news {
            tokio::select! {
                () = mailbox.wake.notified() => {}
                () = shared.closing.cancelled() => {}
                () = tokio::time::sleep(retry) => {}
            }
        }
    }
}

/// Runs the session if it can be had. Gives whether work is left.
async fn attend(shared: &Arc<Shared>, session: &SessionRef, mailbox: &Mailbox) -> Result<bool> {
    let early_lease = lock(&mailbox.intent).early_lease.take();
    match claim(shared, session, mailbox).await? {
        Some(claim) => {
            let rejoined = lock(&mailbox.intent).rejoined.take();
            let work = owner::run(shared, session, mailbox, *claim, early_lease, rejoined);
            if let Err(error) = catch_panic("taking a session over", work).await {
                let (named, is_closing) = (session.clone(), shared.closing.is_cancelled());
                // If this fails too, our own next claim does the same.
                let _ = shared
                    .store
                    .write(
                        move |db| {
                            if is_closing { db.hand_over(&named) } else { db.abandon(&named) }
                        },
                    )
                    .await;
                return Err(error);
            }
        }
        // Its last owner has let go of the engine, and is about to let go of the session.
        None if lock(&mailbox.intent).rejoined.is_some() => return Ok(true),
        None => {
            let message = format!("session {} is running in another process", session.id);
            mailbox.fail_raw_requests(&Error::new(ErrorKind::Conflict, message));
        }
    }
    let awaited = if shared.draining.is_cancelled() { 0 } else { lock(&mailbox.intent).awaited };
    let named = session.clone();
    shared.store.read(move |db| db.has_work(&named, awaited)).await
}

async fn claim(
    shared: &Arc<Shared>,
    session: &SessionRef,
    mailbox: &Mailbox,
) -> Result<Option<Box<Claim>>> {
    let mut taken_over =
        lock(&mailbox.intent).rejoined.as_ref().map(|rejoined| rejoined.engine.clone());
    loop {
        let named = session.clone();
        match shared
            .store
            .write_patiently(&shared.closing, move |db| db.claim(&named, taken_over.as_deref()))
            .await?
        {
            Claimed::Ours(claim) => return Ok(Some(claim)),
            Claimed::Kept(engine) if shared.take_over(&engine).await? => taken_over = Some(engine),
            Claimed::Kept(_) | Claimed::Owned => return Ok(None),
        }
    }
}
