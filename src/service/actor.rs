//! One task for each session that this process has business with. It tries to become the owner
//! for as long as that business lasts, so an owner in another process may leave at any time.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    owner,
    shared::{Shared, lock, shut_down},
};
use crate::{Error, ErrorKind, Result, store::SessionRef, wire::codex::params::Call};

const CLAIM_INTERVAL: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Actors(Mutex<HashMap<i64, Arc<Mailbox>>>);

/// Prompts and commands travel through the store. Only what this process wants is kept here.
#[derive(Default)]
pub struct Mailbox {
    pub wishes: Mutex<Wishes>,
    pub wake: Notify,
    /// Cancelled once what the last owner left has been settled, or is another's to settle.
    pub settled: CancellationToken,
    pub ended: CancellationToken,
}

#[derive(Default)]
pub struct Wishes {
    pub role: Role,
    /// The last place in the queue that someone in this process waits for.
    pub awaited: i64,
    /// Whether a release waits for sub-agents.
    pub awaits_agents: bool,
    pub errands: Vec<Errand>,
    /// Something was stored since the actor last looked.
    pub is_poked: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    /// Settle what is left, carry out commands, and send no prompt.
    #[default]
    Tend,
    /// Run the whole queue, and keep the engine until it is idle.
    Drive,
    /// Run the queue as far as `awaited`, then leave.
    Release,
}

/// Work that needs the conversation open in this process: a raw request, or the opening itself.
pub struct Errand {
    pub call: Option<Call>,
    pub reply: oneshot::Sender<Result<String>>,
}

impl Actors {
    /// Changes the wishes for a session and wakes its actor, starting one if there is none.
    pub fn poke(
        &self,
        shared: &Arc<Shared>,
        session: &SessionRef,
        change: impl FnOnce(&mut Wishes),
    ) -> Arc<Mailbox> {
        let mut actors = lock(&self.0);
        let is_new = !actors.contains_key(&session.key);
        let mailbox = actors.entry(session.key).or_default().clone();
        let mut wishes = lock(&mailbox.wishes);
        change(&mut wishes);
        wishes.is_poked = true;
        drop(wishes);
        mailbox.wake.notify_one();
        if is_new {
            shared.tasks.spawn(run(shared.clone(), session.clone(), mailbox.clone()));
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

    /// Removes the actor, unless a poke came in after it last looked.
    fn retire(&self, session: i64, mailbox: &Mailbox, regardless: bool) -> bool {
        let mut actors = lock(&self.0);
        let may_retire = regardless || !lock(&mailbox.wishes).is_poked;
        may_retire && actors.remove(&session).is_some()
    }
}

impl Mailbox {
    pub fn fail_errands(&self, error: &Error) {
        for errand in std::mem::take(&mut lock(&self.wishes).errands) {
            let _ = errand.reply.send(Err(error.clone()));
        }
    }
}

async fn run(shared: Arc<Shared>, session: SessionRef, mailbox: Arc<Mailbox>) {
    let mut retry = CLAIM_INTERVAL;
    loop {
        lock(&mailbox.wishes).is_poked = false;
        let outcome = attend(&shared, &session, &mailbox).await;
        mailbox.settled.cancel();
        let is_over = shared.closing.is_cancelled()
            || outcome.as_ref().is_err_and(|error| {
                error.kind() == ErrorKind::NotFound || lock(&mailbox.wishes).role == Role::Release
            });
        if let Err(error) = &outcome {
            tracing::warn!(session = %session.id, "{error}");
            mailbox.fail_errands(error);
            shared.store.watchers.fail(session.key, error.clone());
        }
        if (is_over || outcome == Ok(false)) && shared.actors.retire(session.key, &mailbox, is_over)
        {
            mailbox.fail_errands(&outcome.err().unwrap_or_else(shut_down));
            return mailbox.ended.cancel();
        }
        retry = if outcome.is_ok() { CLAIM_INTERVAL } else { (retry * 2).min(LONGEST_RETRY) };
        if !lock(&mailbox.wishes).is_poked {
            tokio::select! {
                () = mailbox.wake.notified() => {}
                () = shared.closing.cancelled() => {}
                () = tokio::time::sleep(retry) => {}
            }
        }
    }
}

/// Runs the session if it can be had. Gives whether business is left.
async fn attend(shared: &Arc<Shared>, session: &SessionRef, mailbox: &Mailbox) -> Result<bool> {
    let named = session.clone();
    match shared.store.run(move |db| db.claim(&named)).await? {
        Some(claim) => owner::run(shared, session, mailbox, claim).await?,
        None => {
            let message = format!("session {} is running in another process", session.id);
            mailbox.fail_errands(&Error::new(ErrorKind::Conflict, message));
        }
    }
    let awaited = if shared.draining.is_cancelled() { 0 } else { lock(&mailbox.wishes).awaited };
    let named = session.clone();
    shared.store.run(move |db| db.has_business(&named, awaited)).await
}
