//! Counts what a session uses, and holds it to its budgets.

use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Record, Scope, SessionMachine};
use crate::{
    Budget, Payload, TurnId, Usd,
    driver::{protocol::Use, saving},
    payload::{Message, Usage, UsageUpdate},
};

/// A kill loses at most this much of the time counted against a budget.
const RECORD_INTERVAL: Duration = Duration::from_secs(1);

/// No rewind takes it back, and no fork inherits it. This is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spending {
    pub session: Tally,
    /// All since the newest prompt began, with the turns that the engine went on to unasked.
    turn: Tally,
    turn_budget: Budget,
    /// The running totals that have had no `usage` event yet.
    open: Vec<(Scope, Usage)>,
    context_window: Option<u64>,
    /// When time was last counted, if the agent was at work then.
    working_at: Option<SystemTime>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub usage: Usage,
    tool_calls: u64,
    micros: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Meter {
    spending: Spending,
    is_recorded: bool,
    unrecorded_time: Duration,
    #[serde(with = "saving")]
    working_since: Option<Instant>,
    /// The model's last output was a message, so its turn may be over.
    may_be_done: bool,
    /// The work has been interrupted for a budget.
    is_tripped: bool,
}

impl Tally {
    /// The part of `budget` that is used up. A call that is the last one allowed may still run, so
    /// `spare_calls` is 1 during a turn.
    fn spent(&self, budget: Budget, spare_calls: u64) -> Option<Budget> {
        let spent = Budget {
            tokens: budget.tokens.filter(|limit| self.usage.total_tokens >= *limit),
            tool_calls: budget
                .tool_calls
                .filter(|limit| self.tool_calls >= limit.saturating_add(spare_calls)),
            time: budget.time.filter(|limit| Duration::from_micros(self.micros) >= *limit),
            usd: budget.usd.filter(|limit| self.usage.cost_usd >= Some(*limit)),
        };
        (spent != Budget::new()).then_some(spent)
    }
}

impl Meter {
    /// `away_until` is given if the agent has gone on working without us.
    pub fn new(spending: Spending, away_until: Option<SystemTime>) -> Self {
        let away = away_until
            .zip(spending.working_at)
            .and_then(|(now, then)| now.duration_since(then).ok());
        let mut meter = Self {
            spending,
            is_recorded: true,
            unrecorded_time: Duration::ZERO,
            working_since: None,
            may_be_done: false,
            is_tripped: false,
        };
        meter.add_time(away.unwrap_or_default());
        meter
    }

    /// `budget` is `None` for a turn that the engine began unasked.
    pub fn turn_began(&mut self, budget: Option<Budget>) {
        (self.may_be_done, self.is_tripped, self.is_recorded) = (false, false, false);
        if let Some(budget) = budget {
            (self.spending.turn, self.spending.turn_budget) = (Tally::default(), budget);
        }
    }

    pub fn is_tripped(&self) -> bool {
        self.is_tripped
    }

    pub fn take_record(&mut self) -> Option<Record> {
        let is_new = !std::mem::replace(&mut self.is_recorded, true);
        is_new.then(|| {
            self.unrecorded_time = Duration::ZERO;
            Record::Spending(Box::new(self.spending.clone()))
        })
    }

    fn add_time(&mut self, time: Duration) {
        self.unrecorded_time += time;
        self.each_tally(|tally| {
            tally.micros = tally.micros.saturating_add(time.as_micros() as u64)
        });
    }

    fn each_tally(&mut self, change: impl Fn(&mut Tally)) {
        change(&mut self.spending.session);
        change(&mut self.spending.turn);
    }
}

impl SessionMachine {
    /// One more call to the model, or with `is_whole`, the engine's own figure for all the calls of `scope`.
    pub(super) fn count(&mut self, scope: Scope, mut call: Use, is_whole: bool) {
        let price = call.model.as_ref().and_then(|model| self.setup.prices.get(model));
        call.usage.cost_usd = call.usage.cost_usd.or(price.map(|price| price.of(call.usage)));
        let Spending { open, context_window, .. } = &mut self.meter.spending;
        let before = open.extract_if(.., |(whose, _)| *whose == scope).next().unwrap_or_default().1;
        let usage = if is_whole { call.usage } else { before.plus(call.usage) };
        open.push((scope.clone(), usage));
        let is_own = scope.agent.is_none();
        let window = call.context_window.or(context_window.filter(|_| is_own));
        if is_own {
            *context_window = window;
        }
        // A figure counts as partial in a sum only once it is final.
        let settled = Usage { partial: false, ..usage };
        self.meter.each_tally(|tally| tally.usage = tally.usage.since(before).plus(settled));
        self.meter.is_recorded = false;
        if usage != before {
            let update =
                UsageUpdate { usage, context_tokens: call.context_tokens, context_window: window };
            self.out.event(scope, Payload::UsageUpdate(Box::new(update)));
        }
        if let Some(model) = call.model.filter(|_| !is_whole && call.usage.cost_usd.is_none()) {
            self.refuse_unpriced(&model);
        }
        // A turn that has given its answer is let finish. If it goes on, it is stopped then.
        if !(std::mem::take(&mut self.meter.may_be_done) && is_own || is_whole) {
            self.enforce_budgets();
        }
    }

    /// For a turn whose engine has gone without its last figures.
    pub(super) fn mark_usage_partial(&mut self, turn: &TurnId) {
        for (scope, usage) in &mut self.meter.spending.open {
            usage.partial |= scope.turn.as_ref() == Some(turn);
        }
    }

    /// Gives each of the chosen running totals its `usage` event.
    pub(super) fn settle_usage(&mut self, chosen: impl Fn(&Scope) -> bool) {
        let Meter { spending, is_recorded, .. } = &mut self.meter;
        for (scope, usage) in spending.open.extract_if(.., |(scope, _)| chosen(scope)) {
            spending.session.usage.partial |= usage.partial;
            *is_recorded = false;
            if usage != Usage::default() {
                self.out.event(scope, Payload::Usage(usage));
            }
        }
    }

    pub(super) fn count_tool_call(&mut self) {
        self.meter.each_tally(|tally| tally.tool_calls += 1);
        (self.meter.may_be_done, self.meter.is_recorded) = (false, false);
        self.enforce_budgets();
    }

    pub(super) fn speech_began(&mut self, is_message: bool) {
        self.meter.may_be_done = is_message;
        self.enforce_budgets();
    }

    /// Call it before and after each batch of inputs.
    pub(super) fn count_time(&mut self) {
        let now = self.now.instant;
        let is_working = self.is_at_work() && self.asks.first_blocking().is_none();
        let since = std::mem::replace(&mut self.meter.working_since, is_working.then_some(now));
        self.meter
            .add_time(since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since)));
        self.meter.spending.working_at = is_working.then_some(self.now.wall);
        self.meter.is_recorded &= since.is_some() == is_working;
        if self.meter.unrecorded_time >= RECORD_INTERVAL && self.has_time_limit() {
            self.meter.is_recorded = false;
            self.out.records.extend(self.meter.take_record());
        }
    }

    fn has_time_limit(&self) -> bool {
        self.budgets().iter().any(|(_, _, budget)| budget.time.is_some())
    }

    /// A silent command gives no other occasion to record the time.
    pub(super) fn meter_deadline(&self) -> Option<Instant> {
        let since = self.meter.working_since.filter(|_| self.has_time_limit())?;
        Some(since + RECORD_INTERVAL.saturating_sub(self.meter.unrecorded_time))
    }

    fn is_at_work(&self) -> bool {
        self.running.is_some() || !self.agents.is_empty()
    }

    pub(super) fn budget_deadline(&self) -> Option<Instant> {
        let since =
            self.meter.working_since.filter(|_| !self.meter.is_tripped && self.is_open())?;
        let left = |(_, tally, budget): (_, Tally, Budget)| {
            Some(budget.time?.saturating_sub(Duration::from_micros(tally.micros)))
        };
        self.budgets().into_iter().filter_map(left).min().map(|left| since + left)
    }

    fn budgets(&self) -> [(&'static str, Tally, Budget); 2] {
        let (spending, ceilings) = (&self.meter.spending, self.setup.ceilings);
        [
            ("turn", spending.turn, spending.turn_budget.within(ceilings.turn)),
            ("session", spending.session, self.oversight.budget.within(ceilings.session)),
        ]
    }

    /// The limit on the cost of the turn that has this budget, if there is one.
    pub(super) fn cost_limit(&self, turn: Budget) -> Option<Usd> {
        turn.within(self.setup.ceilings.turn).within(self.budgets()[1].2).usd
    }

    pub(super) fn enforce_budgets(&mut self) {
        let spent = |(whose, tally, budget): (_, Tally, _)| Some((whose, tally.spent(budget, 1)?));
        if let Some((whose, spent)) = self.budgets().into_iter().find_map(spent)
            && self.trip()
        {
            let cause = Message::new(
                Message::BUDGET_SPENT,
                format!("the {whose}'s budget is spent: {spent}"),
            );
            if self.running.is_some() {
                self.interrupt_reason.get_or_insert(cause);
            } else {
                self.out.event(
                    Scope { turn: self.latest.0.clone(), agent: None },
                    Payload::Notice(cause),
                );
            }
        }
    }

    /// Which model is the engine's default is known only once it runs.
    fn refuse_unpriced(&mut self, model: &str) {
        if self.cost_limit(self.meter.spending.turn_budget).is_some()
            && self.trip()
            && self.running.is_some()
        {
            let message = format!(
                "a budget in dollars needs a price for the model {model}; add one to config.toml"
            );
            self.interrupt_cause = Some(Message::new("unsupported", message));
        }
    }

    fn trip(&mut self) -> bool {
        let is_due = self.is_at_work() && self.is_open() && !self.meter.is_tripped;
        if is_due {
            self.meter.is_tripped = true;
            self.interrupt_flight(self.now.instant);
        }
        is_due
    }

    /// The part of the session's budget that keeps a further turn from starting.
    pub(super) fn spent_for_good(&self) -> Option<Budget> {
        let (_, tally, budget) = self.budgets()[1];
        tally.spent(budget, 0)
    }
}
