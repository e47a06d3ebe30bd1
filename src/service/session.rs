//! The handle of one session.

use std::{fmt, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{sync::oneshot, time::Instant};

use super::{
    Events, Turn,
    actor::{Intent, RawRequest, Role},
    bounds,
    family::Ability,
    follow::Watch,
    intake,
    leasing::{EarlyLease, own_environment},
    shared::Shared,
    shut_down,
};
use crate::{
    Answer, Ask, AskId, Error, ErrorKind, Event, Mode, Payload, Prompt, Result, SessionId,
    SessionInfo, SessionSpec, TurnId,
    driver::memory::Memory,
    payload::{Message, ResolvedBy},
    plumbing::lock,
    store::{Db, NewTurn, SessionRef, TurnRef},
    wire::codex::params::Call,
};

/// Time for the owner to notice a command and act, beyond one call to its engine.
const COMMAND_SLACK: Duration = Duration::from_secs(10);
/// How long a process may own a session only to find that it has no work.
const LONGEST_LOOK: Duration = Duration::from_secs(2);
const LOOK_POLL: Duration = Duration::from_millis(10);

/// One conversation and its transcript.
///
/// It works the same whichever process is running the session. Cloning is cheap, and dropping a
/// handle cancels nothing. Nor does dropping a future: what it has stored is carried out.
#[derive(Clone)]
pub struct Session {
    pub(super) shared: Arc<Shared>,
    pub(super) session: SessionRef,
}

impl Session {
    pub(super) fn new(shared: Arc<Shared>, session: SessionRef) -> Self {
        Self { shared, session }
    }

    /// Its id.
    pub fn id(&self) -> &SessionId {
        &self.session.id
    }

    /// How it stands now.
    pub async fn info(&self) -> Result<SessionInfo> {
        self.read(|db, session| db.info(session)).await
    }

    /// Queues a prompt, and starts or resumes the engine if need be.
    ///
    /// When this returns, the prompt is on disk and will get exactly one `turn_result`. An error
    /// means that nothing was stored. A failure of the engine comes later, as the turn's result.
    pub async fn send(&self, prompt: impl Into<Prompt>) -> Result<Turn> {
        let prompt = prompt.into();
        let (spec, _) = self.spec().await?;
        takes_prompts(&spec)?;
        let may_be_retry = prompt.key.is_some() || prompt.id.is_some();
        let mut turn = intake::prompt(prompt, &spec, &self.shared.config)?;
        let is_next = turn.content.options.review.is_some()
            && !may_be_retry
            && self.info().await?.status == crate::SessionStatus::Idle;
        Box::pin(self.shared.complete_prompt(&mut turn.content, &spec, is_next)).await?;
        self.accept(turn).await
    }

    /// Queues a turn in which the engine summarizes the conversation, to free its context.
    pub async fn compact(&self) -> Result<Turn> {
        self.require(Ability::Compact).await?;
        self.accept(intake::compaction(&self.shared.limits)).await
    }

    /// Runs what is waiting, and gives the unfinished turns in order.
    ///
    /// It goes on with a queue that a restart left, lifts a hold for a spent quota or an expired
    /// login, and picks up a turn that is running on a remote engine.
    pub async fn proceed(&self) -> Result<Vec<Turn>> {
        self.take_up(true).await
    }

    /// The same as [`proceed`](Self::proceed), but a hold stays. This is for a program's start-up.
    pub async fn recover(&self) -> Result<Vec<Turn>> {
        self.take_up(false).await
    }

    /// One of its turns, from this process or any other.
    pub async fn turn(&self, id: &TurnId) -> Result<Turn> {
        let id = id.clone();
        Ok(Turn {
            session: self.clone(),
            turn: self.read(move |db, session| db.turn(session, &id)).await?,
        })
    }

    /// The turns whose prompts have not been sent yet, in order.
    pub async fn queue(&self) -> Result<Vec<Turn>> {
        let turns = self.read(|db, session| db.queue(session)).await?;
        Ok(turns.into_iter().map(|turn| Turn { session: self.clone(), turn }).collect())
    }

    /// Its events after the number `after`, then each new one as it comes. 0 gives them all.
    pub fn events(&self, after: u64) -> Events {
        self.follow(after, None)
    }

    /// Up to `limit` stored events after the number `after`. A page of large events is shorter;
    /// only an empty one means the end.
    pub async fn transcript(&self, after: u64, limit: usize) -> Result<Vec<Event>> {
        self.read(move |db, session| db.events(session, after, limit)).await
    }

    /// The last `limit` events before the number `before`, in order, with the same rule for large
    /// ones. `u64::MAX` gives the end of the transcript.
    pub async fn transcript_before(&self, before: u64, limit: usize) -> Result<Vec<Event>> {
        self.read(move |db, session| db.events_before(session, before, limit)).await
    }

    /// The asks that wait for an answer.
    pub async fn open_asks(&self) -> Result<Vec<Ask>> {
        let requests = self.read(|db, session| db.open_asks(session)).await?;
        let ask = |event: &Event| match event.payload() {
            Payload::ApprovalRequest(ask) => Some((**ask).clone()),
            _ => None,
        };
        Ok(requests.iter().filter_map(ask).collect())
    }

    /// Whether `ask` waits for your answer. Check this before you act on one from [`events`](Self::events), which
    /// also gives the asks that a rule or an earlier run of your program has settled.
    pub async fn awaits_answer(&self, ask: &Ask) -> Result<bool> {
        Ok(!ask.automatic && self.open_asks().await?.iter().any(|open| open.id() == ask.id()))
    }

    /// Answers an ask, and returns once the answer is in the transcript.
    ///
    /// The first answer wins: a later one, or one to an ask that has closed, is
    /// [`AskClosed`](ErrorKind::AskClosed). One that does not fit is
    /// [`InvalidInput`](ErrorKind::InvalidInput), and leaves the ask open.
    pub async fn answer(&self, ask: &AskId, answer: impl Into<Answer>) -> Result<()> {
        let (id, answer) = (ask.clone(), answer.into());
        answer.content.iter().try_for_each(bounds::shallow)?;
        let (size, limit) = (answer.chars(), self.shared.limits.prompt_chars);
        if size > limit {
            return Err(Error::past_limit(
                format_args!("the answer has {size} characters"),
                "prompt_chars",
                limit,
            ));
        }
        let prompt = self.prompt_for(ask, &answer).await?;
        let is_prompt = prompt.is_some();
        let posted =
            self.post(move |db, session| db.post_answer(session, id, answer, prompt)).await?;
        let mut events = self.events(posted);
        self.in_time(async {
            while let Some(event) = events.next().await {
                match event?.payload() {
                    // A prompt arrives even if the turn ends first.
                    Payload::ApprovalResolved(end)
                        if end.id == *ask && (end.by == ResolvedBy::User || is_prompt) =>
                    {
                        return Ok(());
                    }
                    Payload::ApprovalResolved(end) if end.id == *ask => break,
                    _ => {}
                }
            }
            Err(Error::new(
                ErrorKind::AskClosed,
                format!("ask {ask} closed before the answer reached it"),
            ))
        })
        .await
    }

    /// Ends the current turn, with its commands and sub-agents. The queue goes on.
    ///
    /// It returns once the session has the request; the turn's result follows. A prompt that was
    /// only just sent still reaches the model's memory.
    pub async fn interrupt(&self) -> Result<()> {
        self.command(|db, session| db.post_interrupt(session, None)).await
    }

    /// Ends the current turn, cancels the queue, ends every process that the session started, and
    /// releases the engine. It returns when all that is done. The next prompt resumes the session.
    pub async fn stop(&self) -> Result<()> {
        let after = self.info().await?.last_seq;
        self.command(|db, session| db.post_stop(session)).await?;
        let failure = self
            .read(move |db, session| db.error_after(session, after, Message::SWEEP_FAILED))
            .await?;
        failure.map_or(Ok(()), |failure| Err(Error::engine(failure.message)))
    }

    /// Finishes the turns that this process sent, then releases the engine and leaves the session,
    /// with the rest of its queue, to other processes. It takes effect when called, not when awaited.
    pub fn release(&self) -> impl Future<Output = ()> + Send + use<> {
        self.leave(|intent| intent.awaits_agents = false)
    }

    /// The same as [`release`](Self::release), but sub-agents that outlive their turns may finish first.
    /// They may still raise asks. [`interrupt`](Self::interrupt) ends them.
    pub fn release_after_sub_agents(&self) -> impl Future<Output = ()> + Send + use<> {
        self.leave(|intent| intent.awaits_agents = true)
    }

    fn leave(&self, change: fn(&mut Intent)) -> impl Future<Output = ()> + Send + use<> {
        let mailbox = self.shared.actors.find(self.session.key).filter(|mailbox| {
            let mut intent = lock(&mailbox.intent);
            if intent.is_borrowed && intent.role == Role::Settle {
                return false;
            }
            intent.role = Role::Release;
            change(&mut intent);
            mailbox.wake.notify_one();
            true
        });
        async move {
            if let Some(mailbox) = mailbox {
                mailbox.ended.cancelled().await;
            }
        }
    }

    /// Sends a request in the engine's own protocol, and gives its result.
    ///
    /// Nothing is checked, the posture included, and this process must be able to own the session.
    /// [`SessionInfo::handle`] has the thread id.
    pub async fn raw_request(&self, method: &str, params: Value) -> Result<Value> {
        bounds::shallow(&params)?;
        self.require(Ability::Requests).await?;
        let result = self.request(Some(Call::new(method, &params))).await?;
        serde_json::from_str(&result)
            .map_err(|error| Error::engine(format!("the engine's reply is unreadable: {error}")))
    }

    pub(super) async fn until_unowned(&self) -> Result<()> {
        self.release().await;
        let mut watch = self.watch();
        // Another process may still be on its way out.
        self.in_time(watch.until(|db, session| Ok((!db.is_owned(session)?).then_some(())))).await
    }

    /// The steering prompt that carries the answers to an [async](Ask::is_async) ask.
    async fn prompt_for(&self, id: &AskId, answer: &Answer) -> Result<Option<NewTurn>> {
        if answer.answers.is_empty() {
            return Ok(None);
        }
        let ask = self.open_asks().await?.into_iter().find(|ask| ask.id() == id);
        let Some(text) = ask.and_then(|ask| answer.as_prompt(&ask)) else { return Ok(None) };
        let prompt = Prompt::text(text).mode(Mode::Steer);
        intake::prompt(prompt, &self.spec().await?.0, &self.shared.config).map(Some)
    }

    async fn take_up(&self, lifts_hold: bool) -> Result<Vec<Turn>> {
        own_environment(&self.spec().await?.0)?;
        self.uncancelled(|this| async move {
            let unfinished = move |db: &mut Db, session: &SessionRef| {
                lifts_hold.then(|| db.post_proceed(session)).transpose()?;
                db.unfinished(session)
            };
            let turns =
                this.write(unfinished).await?.into_iter().map(|turn| this.drive(turn)).collect();
            this.wake_actor();
            Ok(turns)
        })
        .await
    }

    async fn accept(&self, turn: NewTurn) -> Result<Turn> {
        self.uncancelled(|this| async move {
            Ok(this.drive(this.write(|db, session| db.accept(session, turn)).await?))
        })
        .await
    }

    /// Has its actor look at the store, and starts one if there is none.
    pub(super) fn wake_actor(&self) {
        self.shared.actors.notify(&self.shared, &self.session, |_| {});
    }

    /// Makes this process run the queue, at least as far as `turn`.
    pub(super) fn drive(&self, turn: TurnRef) -> Turn {
        self.drive_with(turn, None)
    }

    pub(super) fn drive_with(&self, turn: TurnRef, early: Option<EarlyLease>) -> Turn {
        self.shared.actors.notify(&self.shared, &self.session, |intent| {
            intent.early_lease = early.or(intent.early_lease.take());
            intent.awaited = intent.awaited.max(turn.position);
            if intent.role == Role::Settle {
                intent.role = Role::Drive;
            }
        });
        Turn { session: self.clone(), turn }
    }

    pub(super) async fn request(&self, call: Option<Call>) -> Result<String> {
        let (reply, outcome) = oneshot::channel();
        self.shared.actors.notify(&self.shared, &self.session, |intent| {
            intent.role = Role::Drive;
            intent.raw_requests.push(RawRequest { call, reply });
        });
        outcome.await.map_err(|_| shut_down())?
    }

    /// Posts a command, and waits until the owner has carried it out.
    pub(super) async fn command(
        &self,
        post: impl FnOnce(&mut Db, &SessionRef) -> Result<i64> + Send + 'static,
    ) -> Result<()> {
        let mut watch = self.watch();
        let number = self.post(post).await?;
        self.in_time(watch.until(move |db, _| Ok(db.is_handled(number)?.then_some(())))).await
    }

    pub(super) async fn post<T: Send + 'static>(
        &self,
        post: impl FnOnce(&mut Db, &SessionRef) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.uncancelled(|this| async move {
            let receipt = this.write(post).await?;
            this.wake_actor();
            Ok(receipt)
        })
        .await
    }

    pub(super) async fn in_time<T>(&self, wait: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.shared.limits.call + COMMAND_SLACK, wait).await.unwrap_or_else(|_| {
            let message = format!("the process or engine running session {} is not responding; the request stays in its inbox", self.id());
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }

    pub(super) async fn uncancelled<T, F>(&self, work: impl FnOnce(Self) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.shared.uncancelled(|_| work(self.clone())).await
    }

    pub(super) async fn spec(&self) -> Result<(SessionSpec, Memory)> {
        let (spec, memory) = self.read(|db, session| db.spec(session)).await?;
        Ok((self.shared.with_environment(&self.session, spec), memory))
    }

    /// Fails unless the family can do this, and this process can run the session.
    pub(super) async fn require(&self, ability: Ability) -> Result<()> {
        let (spec, _) = self.spec().await?;
        takes_prompts(&spec)?;
        self.shared.config.row(&spec.family)?.require(ability)
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Db, &SessionRef) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let session = self.session.clone();
        self.shared.store.read(move |db| job(db, &session)).await
    }

    pub(super) async fn write<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Db, &SessionRef) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let session = self.session.clone();
        self.shared.store.write(move |db| job(db, &session)).await
    }

    /// For a job that conflicts with any owner. It waits for one that only looks for work.
    pub(super) async fn write_unowned<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Db, &SessionRef) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let deadline = Instant::now() + LONGEST_LOOK;
        loop {
            let outcome = self.write(job.clone()).await;
            let may_pass = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict)
                && Instant::now() < deadline
                && !self.read(|db, session| db.has_engine_or_turn(session)).await?;
            if !may_pass {
                return outcome;
            }
            tokio::time::sleep(LOOK_POLL).await;
        }
    }

    pub(super) fn follow(&self, after: u64, turn: Option<TurnId>) -> Events {
        Events::new(self.shared.clone(), self.session.clone(), after, turn)
    }

    pub(super) fn watch(&self) -> Watch {
        Watch::new(self.shared.clone(), self.session.clone())
    }
}

fn takes_prompts(spec: &SessionSpec) -> Result<()> {
    if spec.is_repair {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "this session is a repair, which has one turn; start another",
        ));
    }
    own_environment(spec).map(drop)
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(self.id()).finish()
    }
}
