//! The line with the model, the tokens and how full the context is.

use turnwire::{
    Event, Family, Payload, Posture,
    payload::{Lifecycle, Usage},
};

pub struct Status {
    pub engine: Family,
    pub posture: Posture,
    pub usage: Usage,
    pub model: Option<String>,
    context: (Option<u64>, Option<u64>),
}

impl Status {
    pub fn new(engine: Family, posture: Posture, model: Option<String>) -> Self {
        Self { engine, posture, model, usage: Usage::default(), context: (None, None) }
    }

    pub fn hear(&mut self, event: &Event) {
        match event.payload() {
            Payload::Lifecycle(Lifecycle::Started(started)) => {
                self.model = started.model.clone().or(self.model.take())
            }
            Payload::UsageUpdate(used) if event.agent().is_none() => {
                self.context =
                    (used.context_tokens.or(self.context.0), used.context_window.or(self.context.1))
            }
            Payload::Rewound(rewound) if rewound.memory => self.context.0 = None,
            _ => {}
        }
    }

    /// `chosen` is the model of `/model`. What matters least is last, where a narrow terminal cuts.
    pub fn line(&self, chosen: Option<&str>) -> String {
        let model = chosen.or(self.model.as_deref()).unwrap_or(self.engine.as_str());
        let tokens = (self.usage.total_tokens > 0)
            .then(|| format!("{} tokens", short(self.usage.total_tokens)));
        let context = match self.context {
            (Some(used), Some(window @ 1..)) => {
                Some(format!("context {}%", used.saturating_mul(100) / window))
            }
            (used, _) => used.map(|used| format!("context {}", short(used))),
        };
        let cost = self
            .usage
            .cost_usd
            .map(f64::from)
            .filter(|cost| *cost >= 0.005)
            .map(|cost| format!("${cost:.2}"));
        let parts = [Some(model.into()), Some(self.posture.to_string()), tokens, context, cost];
        Vec::from_iter(parts.into_iter().flatten()).join(" · ")
    }
}

fn short(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        1000..1_000_000 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}
