//! Settles doubt by reading codex's history: after a crash or a lost connection, an unanswered
//! call, a skipped frame, or an ending that never came.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    link::{Link, Purpose},
    thread::Thread,
    turn::{Interrupt, Turn},
};
use crate::{
    TurnId, TurnStatus,
    driver::{
        calls::CallError,
        memory::{Receipt, Receipts},
        protocol::{Activity, Opening, Report},
    },
    payload::{Message, Phase, ToolStatus},
    wire::codex::{
        item::Item,
        notification::TurnRecord,
        params::Call,
        reply::{HistoryPage, Rejection},
        rollout,
    },
};

/// Time for a frame that is merely late to arrive.
const GRACE: Duration = Duration::from_secs(1);
/// How many history reads may fail to show whether the turn ended, before it is given up.
const MAX_DOUBTS: u32 = 3;
/// What is in doubt is nearly always in the newest turn.
const PAGE: usize = 2;

/// A search of history, newest turn first. It judges only what was in doubt when it began.
#[derive(Serialize, Deserialize)]
pub struct Lookup {
    turn: Option<Wanted>,
    steer: Option<TurnId>,
    /// The search stops at the first turn that one of these is for.
    receipts: Receipts,
    found: Vec<TurnRecord>,
    /// The turns searched that were interrupted, or whose engine died.
    cut_short: Vec<TurnRecord>,
    /// After a crash: codex's file for the thread.
    rollout: Option<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Wanted {
    prompt: Option<TurnId>,
    id: Option<String>,
    seemed_over: bool,
}

impl Wanted {
    fn of(turn: &Turn) -> Self {
        if turn.is_passed_over() {
            // More of codex's own turns do not outdate this search.
            return Self { prompt: turn.prompt.clone(), id: None, seemed_over: true };
        }
        Self { prompt: turn.prompt.clone(), id: turn.id.clone(), seemed_over: turn.seems_over }
    }

    fn is(&self, record: &TurnRecord) -> bool {
        match (&self.prompt, &self.id) {
            (Some(prompt), _) if holds(record, prompt) => true,
            (_, Some(id)) => *id == record.id,
            (None, None) => record.is_running(),
            (Some(_), None) => false,
        }
    }
}

fn holds(record: &TurnRecord, prompt: &TurnId) -> bool {
    record.client_ids().any(|id| id == Some(prompt.as_str()))
}

impl Thread {
    /// Takes over whatever an earlier connection left in flight. The thread gets its route only
    /// after that, so that live frames follow what history says.
    pub(super) fn pick_up(
        &mut self,
        link: &mut Link,
        plan: &Opening,
        is_active: bool,
        file: Option<String>,
    ) {
        self.receipts.clone_from(&plan.memory.receipts);
        self.steer.clone_from(&plan.steer_in_doubt);
        if let Some((prompt, is_taken)) = plan.in_doubt.clone() {
            // A remote engine may still be working on a `turn/start` from the old connection.
            let doubts = if self.spec.connect.is_some() { 0 } else { MAX_DOUBTS };
            self.turn = Some(Turn {
                prompt: Some(prompt),
                is_taken,
                seems_over: !is_active,
                doubts,
                ..Turn::default()
            });
        } else if is_active {
            self.turn = Some(Turn { is_taken: true, ..Turn::default() });
            self.announce(link);
        }
        for agent in &plan.agents {
            link.call(Call::subscribe(agent), Purpose::Unneeded);
            if self.adopt_agent(link, agent) {
                link.report(Report::AgentStarted(agent.clone()));
            }
        }
        self.check(link);
        if let Some(lookup) = &mut self.lookup {
            lookup.rollout = file;
        }
        self.catch_up(link);
    }

    fn catch_up(&mut self, link: &mut Link) {
        if self.lookup.is_none() && !link.routes.contains_key(&self.id) {
            link.route(&self.id);
            link.report(Report::CaughtUp);
        }
    }

    pub(super) fn check_soon(&mut self, link: &Link) {
        let soon = link.now + GRACE;
        self.check_at = Some(self.check_at.map_or(soon, |at| at.min(soon)));
    }

    pub(super) fn check(&mut self, link: &mut Link) {
        let turn = self.turn.as_mut().filter(|turn| !turn.awaits_reply);
        // If codex replied with a turn's id and has still not begun that turn, it never will.
        let turn = turn.map(|turn| {
            turn.seems_over |= turn.promised.is_some() && turn.id.is_none();
            Wanted::of(turn)
        });
        if self.lookup.is_some() {
            self.check_soon(link);
        } else if turn.is_some() || self.steer.is_some() {
            self.lookup = Some(Lookup {
                turn,
                steer: self.steer.clone(),
                receipts: self.receipts.clone(),
                found: Vec::new(),
                cut_short: Vec::new(),
                rollout: None,
            });
            link.call(Call::list_turns(&self.id, None, PAGE), Purpose::History);
        }
    }

    pub(super) fn history_replied(&mut self, link: &mut Link, outcome: Result<&str, CallError>) {
        let Some(mut lookup) = self.lookup.take() else { return };
        let page = match outcome {
            Ok(result) => serde_json::from_str::<HistoryPage>(result)
                .map_err(|_| "its reply was unreadable".into()),
            Err(CallError::Refused(error)) if Rejection::of(&error) == Rejection::NoHistory => {
                Ok(HistoryPage::default())
            }
            Err(error) => Err(error.to_string()),
        };
        match page {
            Ok(page) => match lookup.read(page) {
                Some(cursor) => {
                    link.call(Call::list_turns(&self.id, Some(&cursor), PAGE), Purpose::History);
                    self.lookup = Some(lookup);
                }
                None => match lookup.rollout.as_ref().filter(|_| !lookup.suspects().is_empty()) {
                    Some(file) => {
                        link.call(Call::read_file(file), Purpose::Rollout);
                        self.lookup = Some(lookup);
                    }
                    None => self.conclude(link, &lookup),
                },
            },
            Err(why) => self.give_up(link, &lookup, &why),
        }
        self.catch_up(link);
    }

    pub(super) fn rollout_replied(&mut self, link: &mut Link, outcome: Result<&str, CallError>) {
        let Some(mut lookup) = self.lookup.take() else { return };
        let suspects = lookup.suspects();
        let turns: Vec<_> = suspects.iter().map(|(record, _)| record.id.as_str()).collect();
        let search = |result| rollout::unlisted_message(result, &turns).map_err(String::from);
        match outcome.map_err(|error| error.to_string()).and_then(search) {
            Ok(unlisted) => {
                if let Some(place) = unlisted {
                    let (mut record, prompt) = (suspects[place].0.clone(), suspects[place].1);
                    record.items.push(Item::UserMessage { client_id: Some(prompt.to_string()) });
                    lookup.found.push(record);
                }
                self.conclude(link, &lookup);
            }
            Err(why) => self.give_up(link, &lookup, &why),
        }
        self.catch_up(link);
    }

    fn conclude(&mut self, link: &mut Link, lookup: &Lookup) {
        let record = lookup
            .turn
            .as_ref()
            .and_then(|wanted| lookup.found.iter().find(|record| wanted.is(record)));
        let is_same_turn = self.is_about_this_turn(link, lookup);
        if is_same_turn && let Some(record) = record {
            self.rejoin(link, record);
        }
        if let Some(steer) = &lookup.steer {
            let record = lookup.found.iter().find(|record| holds(record, steer));
            // While its turn runs, a steering prompt may still be waiting inside codex.
            if (record.is_some() || lookup.turn.is_none())
                && let Some(prompt) = self.take_steer(steer.as_str())
            {
                match record.map(|record| record.id.clone()) {
                    None => link.report(Report::Returned(prompt)),
                    engine_turn => self.merge(link, Receipt { prompt, engine_turn }),
                }
            }
        }
        if is_same_turn {
            self.judge(link, record);
        }
    }

    /// If the turn has changed since the search began, what it found is stale.
    fn is_about_this_turn(&mut self, link: &Link, lookup: &Lookup) -> bool {
        let is_same = lookup.turn.is_some() && lookup.turn == self.turn.as_ref().map(Wanted::of);
        if !is_same && self.turn.as_ref().is_some_and(|turn| turn.seems_over) {
            self.check_soon(link);
        }
        is_same
    }

    /// Reports what the turn did that we did not hear. The session drops what it already has.
    fn rejoin(&mut self, link: &mut Link, record: &TurnRecord) {
        let Some(turn) = &mut self.turn else { return };
        turn.id = Some(record.id.clone());
        if turn.prompt.as_ref().is_some_and(|prompt| holds(record, prompt)) {
            self.take(link);
        }
        self.announce(link);
        for item in record.items.iter().cloned() {
            let activity = match item {
                // Codex 0.147 renumbers messages in each page of history.
                Item::Message { id, text, phase } if id.starts_with("item-") => {
                    Activity::Recalled { id: format!("{}-{id}", record.id), text, phase }
                }
                Item::Message { id, text, phase } => Activity::Recalled { id, text, phase },
                Item::Plan { id, text } => {
                    Activity::Recalled { id, text, phase: Some(Phase::Answer) }
                }
                Item::Questions { id, text, .. } => {
                    Activity::Recalled { id, text, phase: Some(Phase::Commentary) }
                }
                Item::Tool(tool)
                    if tool.result.status != ToolStatus::Unknown
                        && !tool.call.id.starts_with("item-") =>
                {
                    Activity::ToolEnded(Box::new((tool.call, tool.result)))
                }
                _ => continue,
            };
            link.activity(None, activity);
        }
    }

    fn judge(&mut self, link: &mut Link, record: Option<&TurnRecord>) {
        let is_away = !link.routes.contains_key(&self.id);
        let Some(turn) = &mut self.turn else { return };
        // A turn that has ended without our prompt in it was codex's own.
        let is_foreign = |record: &TurnRecord| {
            !record.is_running() && !turn.is_taken && turn.promised.as_ref() != Some(&record.id)
        };
        let record = match record {
            Some(record) if is_foreign(record) => {
                (turn.id, turn.seems_over) = (None, true);
                None
            }
            record => record,
        };
        match record {
            Some(record) if !record.is_running() => match record.outcome() {
                // This is how history shows a turn whose engine was killed.
                (TurnStatus::Interrupted, _)
                    if is_away && turn.interrupt == Interrupt::Unwanted =>
                {
                    self.lose(link, "the turn was cut short while nobody was listening");
                }
                (status, cause) => self.finish(link, status, cause),
            },
            None if turn.is_passed_over() => self.return_prompt(link),
            _ if !turn.seems_over && turn.id.is_some() => {}
            _ if turn.doubts < MAX_DOUBTS => {
                turn.doubts += 1;
                self.check_soon(link);
            }
            None if !turn.is_taken && !turn.is_compaction => self.return_prompt(link),
            _ => self
                .lose(link, "codex is not running the turn, and its history has no ending for it"),
        }
    }

    /// Codex does not have the prompt. If it is at work, that is on a turn of its own.
    fn return_prompt(&mut self, link: &mut Link) {
        let Some(Turn { prompt, id, seems_over, .. }) = self.turn.take() else { return };
        prompt.into_iter().for_each(|prompt| link.report(Report::Returned(prompt)));
        if !seems_over {
            self.turn = Some(Turn { id, is_taken: true, ..Turn::default() });
            self.announce(link);
            self.check(link);
        }
    }

    /// With no history to go by, nothing in doubt may be sent again.
    fn give_up(&mut self, link: &mut Link, lookup: &Lookup, why: &str) {
        let why = format!("codex's history could not be read: {why}");
        if lookup.turn.is_none()
            && let Some(steer) = self.steer.take_if(|steer| lookup.steer.as_ref() == Some(steer))
        {
            let cause = Message::new("outcome_unknown", &*why);
            link.report(Report::Dropped(steer, TurnStatus::Lost, cause));
        }
        if self.is_about_this_turn(link, lookup)
            && self
                .turn
                .as_ref()
                .is_some_and(|turn| turn.seems_over || turn.id.is_none() || turn.is_passed_over())
        {
            self.lose(link, &why);
        }
    }

    fn lose(&mut self, link: &mut Link, why: &str) {
        self.finish(link, TurnStatus::Lost, Some(Message::new("outcome_unknown", why)));
    }
}

impl Lookup {
    /// The turns whose file must be read: codex may have died in them while recording a prompt that history
    /// lacks. Each comes with that prompt.
    fn suspects(&self) -> Vec<(&TurnRecord, &TurnId)> {
        let is_absent = |id: &&TurnId| !self.found.iter().any(|record| holds(record, id));
        let prompt = self.turn.as_ref().and_then(|wanted| wanted.prompt.as_ref()).filter(is_absent);
        let steer = self.steer.as_ref().filter(is_absent);
        let suspect = |record: &TurnRecord| match self.receipt_for(record) {
            // Codex writes messages in order. A turn that lacks the last reported prompt cannot hold a
            // later one.
            Some(last) if !holds(record, &last.prompt) => {
                prompt.into_iter().chain(steer).find(|id| **id == last.prompt)
            }
            _ => prompt.filter(|_| record.client_ids().next().is_none()).or(steer),
        };
        self.cut_short.iter().filter_map(|record| Some((record, suspect(record)?))).collect()
    }

    fn receipt_for(&self, record: &TurnRecord) -> Option<&Receipt> {
        self.receipts.newest_first().find(|receipt| {
            receipt.engine_turn.as_ref() == Some(&record.id) || holds(record, &receipt.prompt)
        })
    }

    /// Takes in one page, and gives the cursor of the next if the search must go on.
    fn read(&mut self, page: HistoryPage) -> Option<String> {
        let turns = Vec::from_iter(page.turns.into_iter().map(TurnRecord::from));
        let last = turns.iter().position(|record| self.receipt_for(record).is_some());
        let is_far_enough = turns.is_empty() || last.is_some();
        let since = turns.iter().take(last.map_or(usize::MAX, |last| last + 1));
        self.cut_short
            .extend(since.filter(|record| record.outcome().0 == TurnStatus::Interrupted).cloned());
        self.found.extend(turns.into_iter().filter(|record| {
            self.turn.as_ref().is_some_and(|wanted| wanted.is(record))
                || self.steer.as_ref().is_some_and(|steer| holds(record, steer))
        }));
        let has_turn = self.turn.as_ref().is_none_or(|wanted| {
            wanted.prompt.is_none() || self.found.iter().any(|record| wanted.is(record))
        });
        let has_steer =
            self.steer.iter().all(|steer| self.found.iter().any(|record| holds(record, steer)));
        page.next_cursor.filter(|_| !(is_far_enough || has_turn && has_steer))
    }
}
