//! Adds up what an agent says that one turn has used.

use serde::{Deserialize, Serialize};

use crate::{
    Usd,
    driver::{
        protocol::{Activity, Use},
        single_session::SingleSession,
    },
    payload::Usage,
    wire::acp::{Context, Maker},
};

#[derive(Default, Serialize, Deserialize)]
pub struct Counter {
    context: Context,
    /// From the replies to the turn's prompts.
    replied: Usage,
    model: Option<String>,
    /// From Gemini CLI's updates.
    running_total: u64,
    pub has_many_calls: bool,
}

impl Counter {
    /// Gemini CLI sends one after each call, with that call's tokens as one number.
    pub fn counted(&mut self, single: &mut SingleSession, maker: Maker, context: Context) {
        self.context = context;
        if let Some(total_tokens) = context.tokens.filter(|_| maker == Maker::Gemini) {
            self.running_total = self.running_total.saturating_add(total_tokens);
            single.activity(Activity::Used(
                self.with_context(Usage { total_tokens, partial: true, ..Usage::default() }, None),
            ));
        }
    }

    pub fn replied(&mut self, usage: Usage, model: Option<String>) {
        (self.replied, self.model) = (self.replied.plus(usage), model);
    }

    /// `before` is the conversation's total, if it is known. Gives the new one.
    pub fn end(
        self,
        single: &mut SingleSession,
        maker: Maker,
        before: Option<Usage>,
    ) -> Option<Usage> {
        let earlier_cost = before.map(|before| before.cost_usd.unwrap_or_default());
        // An agent that does not know its model's price says zero.
        let cost = self.context.cost.filter(|cost| *cost > Usd::default());
        let usage = Usage {
            cost_usd: cost.zip(earlier_cost).map(|(cost, earlier)| cost.since(earlier)),
            // OpenCode gives only the tokens of its last call, and leaves out the cost of sub-agents.
            partial: maker == Maker::OpenCode && self.has_many_calls,
            ..self.replied
        };
        if usage != Usage::default() && usage.total_tokens >= self.running_total {
            single.activity(Activity::UsedInAll(self.with_context(usage, self.model.clone())));
        }
        let total = before.or(cost.map(|_| Usage::default()))?.plus(self.replied);
        Some(Usage { cost_usd: cost.or(total.cost_usd), ..total })
    }

    fn with_context(&self, usage: Usage, model: Option<String>) -> Box<Use> {
        Box::new(Use {
            usage,
            model,
            context_tokens: self.context.tokens,
            context_window: self.context.window,
        })
    }
}
