//! Reports what each of Claude Code's calls to the model used, and its own figure for the turn.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Usd,
    driver::{
        protocol::{Activity, Report, Use},
        single_session::SingleSession,
    },
    payload::Usage,
    wire::claude::{Counts, Totals, usage},
};

#[derive(Default, Serialize, Deserialize)]
pub struct Counter {
    response: Counts,
    context_tokens: Option<u64>,
    context_window: Option<u64>,
    /// Each sub-agent's newest response, by its id, and what has been reported of it.
    agents: BTreeMap<String, (String, Usage)>,
    /// What has been reported as the running turn's own.
    own_share: Usage,
    /// What its results cover and has been reported elsewhere: for sub-agents, or for a turn that it joined.
    others_share: Usage,
    /// From the results so far. Not each of them ends a turn.
    in_results: Usage,
    has_asked: bool,
    watches_cost: bool,
    /// The conversation's, when it was last heard.
    cost: Option<Usd>,
}

impl Counter {
    pub fn watch_cost(&mut self, single: &mut SingleSession) {
        if !std::mem::replace(&mut self.watches_cost, true) && self.cost.is_none() {
            single.write(usage::ask(false));
        }
    }

    pub fn response_begins(&mut self, counts: Counts) {
        self.response = counts;
    }

    pub fn response_ends(&mut self, single: &mut SingleSession, counts: Counts) {
        self.response.update(counts);
        let usage = std::mem::take(&mut self.response).usage();
        (self.context_tokens, self.own_share) =
            (Some(usage.total_tokens), self.own_share.plus(usage));
        single.activity(Activity::Used(self.with_context(usage)));
        self.ask(single);
    }

    /// A sub-agent's responses are not streamed, and each of their blocks repeats the counts.
    pub fn agent_responds(
        &mut self,
        single: &mut SingleSession,
        agent: &str,
        (id, counts): (String, Counts),
    ) {
        let whole = counts.usage();
        if whole.total_tokens == 0 {
            return;
        }
        let before = self.agents.insert(agent.into(), (id.clone(), whole));
        let usage = whole.since(before.filter(|before| before.0 == id).unwrap_or_default().1);
        if usage.total_tokens > 0 {
            self.others_share = self.others_share.plus(usage);
            let call = Use { usage, context_tokens: Some(whole.total_tokens), ..Use::default() };
            single.report(Report::Activity(Some(agent.into()), Activity::Used(Box::new(call))));
            self.ask(single);
        }
    }

    /// Only its totals have the size of the context and the cost.
    fn ask(&mut self, single: &mut SingleSession) {
        if !std::mem::replace(&mut self.has_asked, true) || self.watches_cost {
            single.write(usage::ask(true));
        }
    }

    pub fn heard(&mut self, single: &mut SingleSession, totals: Totals) {
        self.context_window = totals.context_window.or(self.context_window);
        let Some(cost) = totals.cost.filter(|_| self.watches_cost) else { return };
        if let Some(before) = self.cost.replace(cost).filter(|before| *before < cost) {
            let usage = Usage { cost_usd: Some(cost.since(before)), ..Usage::default() };
            self.own_share = self.own_share.plus(usage);
            single.activity(Activity::Used(self.with_context(usage)));
        }
    }

    /// A prompt has joined the running turn, which ends with no result.
    pub fn turn_split(&mut self) {
        self.others_share = self.others_share.plus(std::mem::take(&mut self.own_share));
    }

    /// An older release has only `own`, which leaves out the sub-agents and the cost.
    pub fn result(&mut self, own: Usage, totals: Totals) {
        if totals.since_last_result.is_none() {
            self.others_share = Usage::default();
        }
        self.in_results = self.in_results.plus(totals.since_last_result.unwrap_or(own));
        self.cost = totals.cost;
        self.context_window = totals.context_window.or(self.context_window);
    }

    /// The whole cost goes to the turn itself, since Claude Code does not split it among sub-agents.
    pub fn turn_ended(&mut self, single: &mut SingleSession) {
        let [all, others, own] =
            [&mut self.in_results, &mut self.others_share, &mut self.own_share].map(std::mem::take);
        let usage = Usage { cost_usd: all.cost_usd.or(own.cost_usd), ..all }.since(others);
        self.agents.clear();
        if usage.total_tokens > 0 {
            single.activity(Activity::UsedInAll(self.with_context(usage)));
        }
    }

    fn with_context(&self, usage: Usage) -> Box<Use> {
        let Self { context_tokens, context_window, .. } = *self;
        Box::new(Use { usage, model: None, context_tokens, context_window })
    }
}
