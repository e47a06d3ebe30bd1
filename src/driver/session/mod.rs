//! The state machine of one session, the same for every engine.
//!
//! It keeps the promise that every accepted prompt gets one `turn_result` and every ask one
//! `approval_resolved`. Its methods are spread by subject: `queue` and `hold` (what to send next),
//! `turn` (what the engine reports), `engine_state` (having an engine, and losing it), `leaving`
//! (giving it up), `set_up` (a new worktree), `spending` (usage and budgets), `wait` (what it is waiting
//! for), `steps` (the order in which things are recorded and sent) and `take_over` (going on in another process).

mod answer;
mod asks;
pub mod capture;
mod engine_state;
mod hold;
mod items;
mod leaving;
mod output;
mod queue;
mod review;
mod rules;
mod set_up;
mod spending;
mod steps;
mod take_over;
mod turn;
mod wait;

use std::{
    collections::{BTreeMap, VecDeque},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Instant, SystemTime},
};

use serde::{Deserialize, Serialize};

pub use self::capture::Capture;
pub use asks::Parked;
pub use output::{Delivery, KeptLease, Record, Scope, TurnFiles};
pub use queue::{Pending, PromptKind};
pub use spending::Spending;
pub use steps::{CommitKind, PromptOrder, Step};
pub use take_over::SavedSession;
pub use wait::Wait;

use self::{
    asks::Asks,
    engine_state::EngineState,
    items::Items,
    leaving::{Departure, Stop},
    output::Outbox,
    spending::Meter,
    steps::Commits,
    turn::RunningTurn,
    wait::CurrentWait,
};
use super::{
    memory::Memory,
    protocol::{Order, Report},
};
use crate::{
    Answer, ApprovalPolicy, AskId, Budget, Limits, Payload, Price, SessionSpec, TurnId,
    payload::Message, vocabulary::Oversight,
};

/// Call [`new`](Self::new), [`replay`](Self::replay) for each event since nothing was open, and
/// [`recover`](Self::recover). Then [`handle`](Self::handle) inputs and carry out the steps that it
/// gives, until [`is_finished`](Self::is_finished). With no input, come back at
/// [`poll_timeout`](Self::poll_timeout).
pub struct SessionMachine {
    setup: Setup,
    /// The time of the latest batch.
    now: Moment,
    memory: Memory,
    engine: EngineState,
    /// Whether the transcript's last `lifecycle` event says `started`.
    is_live: bool,
    queue: VecDeque<Pending>,
    /// The prompt that the engine has, or may have.
    sent: Option<Pending>,
    /// A steering prompt that the engine may have.
    steer: Option<Pending>,
    running: Option<RunningTurn>,
    /// The turn that late events belong to, and its approval policy.
    latest: (Option<TurnId>, ApprovalPolicy),
    /// The same for each sub-agent at work.
    agents: BTreeMap<String, (Option<TurnId>, ApprovalPolicy)>,
    items: Items,
    asks: Asks,
    oversight: Oversight,
    meter: Meter,
    /// The last place in the queue that this process is to run.
    run_through: i64,
    stop: Option<Stop>,
    departure: Departure,
    /// Someone wants the engine for something other than a prompt.
    is_open_wanted: bool,
    /// Why we are interrupting the turn, when it is to count as failed.
    interrupt_cause: Option<Message>,
    /// The same, when it is to count as interrupted.
    interrupt_reason: Option<Message>,
    last_activity: Instant,
    interrupt_deadline: Option<Instant>,
    stale_asks_deadline: Option<Instant>,
    minted: u64,
    out: Outbox,
    commits: Commits,
    current: CurrentWait,
}

pub struct Setup {
    pub spec: Arc<SessionSpec>,
    pub limits: Arc<Limits>,
    pub tag: String,
    pub transport: &'static str,
    /// Random text that makes the ids minted by this machine unique.
    pub seed: String,
    /// By model.
    pub prices: Arc<BTreeMap<String, Price>>,
    pub ceilings: Ceilings,
    /// Where a path leads once its links are followed.
    pub resolve: fn(&Path) -> Option<PathBuf>,
}

/// No budget is higher than these.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Ceilings {
    pub turn: Budget,
    pub session: Budget,
}

/// One moment on both clocks. Deadlines use the first, and the engine's reset times the second.
#[derive(Clone, Copy)]
pub struct Moment {
    pub instant: Instant,
    pub wall: SystemTime,
}

/// What the last owner of a session left in the store.
#[derive(Clone, Default)]
pub struct Unfinished {
    pub memory: Memory,
    pub is_live: bool,
    /// Prompts that were sent and have no result.
    pub in_flight: Vec<Pending>,
    /// A turn of the engine's own that has no result.
    pub engine_turn: Option<TurnId>,
    pub asks: Vec<Parked>,
    pub spending: Spending,
}

pub enum SessionInput {
    Queued(Pending),
    /// A command and its number in the inbox.
    Command(i64, InboxCommand),
    /// The settings as they now stand in the store.
    Oversight(Box<Oversight>),
    /// Runs the queue.
    Drive,
    /// Runs the queue up to this place, then leaves.
    Release(i64),
    /// The same, but waits for sub-agents that outlive their turns.
    ReleaseAfterAgents(i64),
    /// Keeps the engine that it was taken over with, and sends no prompt.
    Tend,
    /// The same for good, since the engine is about to be left to its keeper.
    HandOver,
    /// Commits what is held back.
    Flush,
    /// Leaves at once.
    Shutdown,
    /// Opens the conversation and commits what is held back, for a raw request.
    OpenNow,
    Report(Report),
}

/// What any process can put in a session's inbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum InboxCommand {
    Answer {
        ask: AskId,
        answer: Answer,
    },
    /// Names its turn, so that a late interrupt cannot hit the next one.
    Interrupt {
        turn: Option<TurnId>,
    },
    /// Cancels the queue up to this place.
    Stop {
        through: i64,
    },
    Proceed,
    /// Its [`Oversight`] has changed.
    Amended,
}

impl SessionMachine {
    pub fn new(now: Moment, setup: Setup, stored: Unfinished) -> Self {
        let (mut steers, mut sent): (Vec<_>, Vec<_>) =
            stored.in_flight.into_iter().partition(|prompt| prompt.delivery == Delivery::Steered);
        let sent = sent.pop();
        let policy = sent.as_ref().map_or(ApprovalPolicy::Ask, |prompt| prompt.approve);
        let started =
            sent.as_ref().filter(|prompt| prompt.has_started).map(|prompt| prompt.turn.clone());
        let running = stored.engine_turn.or(started);
        let has_gone_on = setup.spec.connect.is_some() && running.is_some();
        Self {
            meter: Meter::new(stored.spending, has_gone_on.then_some(now.wall)),
            oversight: setup.spec.oversight.clone(),
            interrupt_reason: None,
            engine: EngineState::down(),
            is_live: stored.is_live,
            queue: VecDeque::new(),
            sent,
            steer: steers.pop(),
            latest: (running.clone().or(stored.memory.last_taken.clone()), policy),
            running: running.map(RunningTurn::new),
            memory: stored.memory,
            agents: BTreeMap::new(),
            items: Items::new(setup.limits.clone()),
            asks: Asks::stored(stored.asks),
            run_through: 0,
            stop: None,
            departure: Departure::Stay,
            is_open_wanted: false,
            interrupt_cause: None,
            last_activity: now.instant,
            interrupt_deadline: None,
            stale_asks_deadline: None,
            minted: 0,
            out: Outbox::default(),
            commits: Commits::new(now.instant),
            current: CurrentWait::new(now),
            setup,
            now,
        }
    }

    pub fn replay(&mut self, scope: Scope, payload: Payload) {
        self.items.replay(scope, payload);
    }

    /// Takes one batch of inputs. Nothing is sent until all of them are in, so that an interrupt or
    /// a stop that is already waiting comes before the prompt that it is for.
    #[must_use]
    pub fn handle(
        &mut self,
        moment: Moment,
        inputs: impl IntoIterator<Item = SessionInput>,
    ) -> Vec<Step> {
        self.now = moment;
        let now = moment.instant;
        self.count_time();
        inputs.into_iter().for_each(|input| self.take(input));
        self.tick(now);
        self.hold_for_budget();
        self.advance(now);
        self.count_time();
        self.update_wait();
        self.take_steps(now)
    }

    fn take(&mut self, input: SessionInput) {
        let now = self.now.instant;
        match input {
            SessionInput::Oversight(oversight) => self.oversee(*oversight),
            SessionInput::Queued(prompt) => self.enqueue(prompt),
            SessionInput::Command(number, command) => self.command(now, number, command),
            SessionInput::Drive => self.run_until(i64::MAX, Departure::Stay),
            SessionInput::Tend => self.run_until(0, Departure::Tend),
            SessionInput::HandOver => self.run_until(0, Departure::HandOver),
            SessionInput::Flush => self.out.is_urgent = true,
            SessionInput::Release(through) => self.run_until(through, Departure::Release),
            SessionInput::ReleaseAfterAgents(through) => {
                self.run_until(through, Departure::AfterAgents)
            }
            SessionInput::Shutdown => self.shut_down(now),
            SessionInput::OpenNow => {
                (self.is_open_wanted, self.last_activity) = (!self.is_open(), now);
                self.out.is_urgent = true;
            }
            SessionInput::Report(report) => self.report(now, report),
        }
    }

    fn oversee(&mut self, oversight: Oversight) {
        self.oversight = oversight;
        if self.is_open() && self.cost_limit(Budget::new()).is_some() {
            self.out.order(Order::WatchCost);
        }
    }

    fn command(&mut self, now: Instant, number: i64, command: InboxCommand) {
        match command {
            InboxCommand::Answer { ask, answer } => {
                self.last_activity = now;
                return self.answer_ask(number, &ask, answer);
            }
            InboxCommand::Stop { through } => return self.begin_stop(now, number, through),
            InboxCommand::Interrupt { turn } => self.interrupt(now, turn),
            InboxCommand::Proceed => self.proceed(),
            InboxCommand::Amended => {}
        }
        self.out.record(Record::Handled(number));
    }

    fn tick(&mut self, now: Instant) {
        let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        self.items.tick(now, &mut self.out);
        self.lift_hold_if_over();
        self.decline_overdue_asks();
        if is_due(self.budget_deadline()) {
            self.enforce_budgets();
        }
        if self.stale_asks_deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.asks.close_stale(&mut self.out);
        }
        if is_due(self.silence_deadline()) {
            self.model_went_silent(now);
        }
        if self.interrupt_deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.interrupt_ignored();
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let timers = [
            self.items.poll_timeout(),
            self.hold_deadline(),
            self.ask_deadline(),
            self.budget_deadline(),
            self.meter_deadline(),
            self.stale_asks_deadline,
            self.silence_deadline(),
            self.interrupt_deadline,
            self.engine_deadline(),
            self.commit_deadline(),
        ];
        timers.into_iter().flatten().min()
    }

    /// What goes to the agent before the prompt that is being sent.
    pub fn note(&self) -> Option<&str> {
        self.memory.note.as_deref()
    }

    fn mint(&mut self, prefix: &str) -> String {
        self.minted += 1;
        format!("{prefix}_{}{:x}", self.setup.seed, self.minted)
    }

    fn remember(&mut self, change: impl FnOnce(&mut Memory)) {
        let before = self.memory.clone();
        change(&mut self.memory);
        if self.memory != before {
            self.out.record(Record::Memory(Box::new(self.memory.clone())));
        }
    }
}
