//! Messages and tool calls in progress: throttles their deltas and gives each one final event.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Instant,
};

use serde::{Deserialize, Serialize};

use super::{
    Moment,
    answer::TurnAnswer,
    capture::{self, Capture, Tail},
    output::{Outbox, Record, Scope},
};
use crate::{
    Ask, AskType, Limits, Payload,
    driver::{protocol::Speech, saving},
    pace::next_beat,
    payload::{Delta, Phase, Text, ToolCall, ToolResult, ToolStatus},
};

/// Past this, the oldest open item is cut to make room.
const MAX_OPEN: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct Items {
    #[serde(with = "saving")]
    limits: Arc<Limits>,
    open: Vec<OpenItem>,
    /// Fingerprints of the ids and texts that have had their final event, in this turn and the last.
    finished: [HashSet<u64>; 2],
    /// What the model has said since its last complete response.
    this_try: Vec<(Speech, Scope, String)>,
    /// What a retry is going to say again.
    superseded: VecDeque<(Speech, Scope, String)>,
    pub answer: TurnAnswer,
    pub tools_begun: u64,
    /// During a take-over: how far the transcript already has each item's deltas, by its agent and id.
    #[serde(skip)]
    in_transcript: HashMap<(Option<String>, String), u64>,
}

#[derive(Serialize, Deserialize)]
struct OpenItem {
    id: String,
    scope: Scope,
    body: ItemBody,
    /// Bytes heard, and how many of them deltas have accounted for.
    heard: u64,
    published: u64,
    /// When what is not yet published will be.
    #[serde(with = "saving")]
    due: Option<Instant>,
    /// Deltas were missed, so later ones have no known offset.
    has_gap: bool,
}

#[derive(Serialize, Deserialize)]
enum ItemBody {
    Speech(Speech, String),
    Tool { tool: String, about: Box<AboutTool>, output: Capture, unpublished: Tail },
}

/// What an ask about the call may leave out.
#[derive(Serialize, Deserialize)]
struct AboutTool {
    diff: Option<String>,
    paths: Vec<String>,
}

impl Items {
    pub fn new(limits: Arc<Limits>) -> Self {
        Self {
            limits,
            open: Vec::new(),
            finished: Default::default(),
            this_try: Vec::new(),
            superseded: VecDeque::new(),
            answer: TurnAnswer::default(),
            tools_begun: 0,
            in_transcript: HashMap::new(),
        }
    }

    pub fn begin_speech(&mut self, scope: Scope, kind: Speech, id: String, out: &mut Outbox) {
        if self.find(&scope, &id).is_none() {
            self.insert(scope, id, ItemBody::Speech(kind, String::new()), out);
        }
    }

    pub fn begin_tool(&mut self, scope: Scope, call: ToolCall, out: &mut Outbox) {
        if self.find(&scope, &call.id).is_some() {
            return;
        }
        self.response_ended(&scope);
        self.tools_begun += 1;
        let about =
            AboutTool { diff: call.input["diff"].as_str().map(String::from), paths: call.paths() };
        let body = ItemBody::Tool {
            tool: call.tool.clone(),
            about: Box::new(about),
            output: Capture::new(self.limits.tool_output_bytes),
            unpublished: Tail::new(self.limits.tool_delta_bytes),
        };
        self.insert(scope.clone(), call.id.clone(), body, out);
        out.event(scope, Payload::ToolCall(call));
    }

    fn insert(&mut self, scope: Scope, id: String, body: ItemBody, out: &mut Outbox) {
        if self.open.len() >= MAX_OPEN {
            let oldest = self.open.remove(0);
            self.close(oldest, None, out);
        }
        self.open.push(OpenItem {
            id,
            scope,
            body,
            heard: 0,
            published: 0,
            due: None,
            has_gap: false,
        });
    }

    /// A delta for an item that is not open is dropped, so none follows a final event.
    pub fn delta(&mut self, now: Moment, scope: &Scope, id: &str, text: &str, out: &mut Outbox) {
        let Some(index) = self.find(scope, id) else { return };
        let item = &mut self.open[index];
        if !item.has_gap {
            item.hear(text);
            if item.is_within(&self.in_transcript) {
                item.publish(&mut Outbox::default());
            } else if item.published == 0 || self.limits.delta_interval.is_zero() {
                item.publish(out);
            } else {
                item.due.get_or_insert_with(|| {
                    next_beat(now.instant, now.wall, self.limits.delta_interval)
                });
            }
        }
    }

    pub fn said(&mut self, scope: Scope, kind: Speech, id: String, text: String, out: &mut Outbox) {
        if self.find(&scope, &id).is_none() && !self.has_finished(&(&scope.agent, &id)) {
            self.begin_speech(scope.clone(), kind, id.clone(), out);
        }
        if let Some(index) = self.find(&scope, &id) {
            let item = self.open.remove(index);
            self.close(item, Some(Final::Text(text, kind.phase())), out);
        }
    }

    /// A message from history: either one that we have, the end of one that is open, or a new one.
    pub fn recalled(
        &mut self,
        scope: Scope,
        id: String,
        text: String,
        phase: Option<Phase>,
        out: &mut Outbox,
    ) {
        if self.finished[0].contains(&fingerprint(&text)) && self.find(&scope, &id).is_none() {
            return;
        }
        let begins_it = |item: &&OpenItem| {
            item.scope == scope
                && matches!(&item.body, ItemBody::Speech(Speech::Message(_), so_far) if text.starts_with(so_far))
        };
        let id = self.open.iter().find(begins_it).map_or(id, |item| item.id.clone());
        self.said(scope, Speech::Message(phase), id, text, out);
    }

    pub fn tool_ended(
        &mut self,
        scope: Scope,
        call: ToolCall,
        result: ToolResult,
        out: &mut Outbox,
    ) {
        if !self.has_finished(&(&scope.agent, &call.id)) {
            self.begin_tool(scope.clone(), call, out);
        }
        if let Some(index) = self.find(&scope, &result.id) {
            let item = self.open.remove(index);
            self.close(item, Some(Final::Tool(result)), out);
        }
    }

    /// Gives the item its final event: the engine's, or else what was heard of it.
    fn close(&mut self, mut item: OpenItem, ending: Option<Final>, out: &mut Outbox) {
        item.publish(out);
        let OpenItem { id, scope, body, published, .. } = item;
        let replaced = (published > 0).then(|| Record::DeltasReplaced(scope.clone(), id.clone()));
        self.finished[0].insert(fingerprint(&(&scope.agent, &id)));
        let payload = match (body, ending) {
            (ItemBody::Tool { output, .. }, Some(Final::Tool(result))) => {
                let output = output.finish(result.output, self.limits.tool_output_bytes);
                Payload::ToolResult(ToolResult { output, ..result })
            }
            (ItemBody::Tool { output, .. }, _) => {
                let output = output.into_text();
                Payload::ToolResult(ToolResult {
                    id,
                    status: ToolStatus::Interrupted,
                    output,
                    exit_code: None,
                })
            }
            (ItemBody::Speech(kind, heard), ending) => {
                let (text, phase, partial) = match ending {
                    Some(Final::Text(text, phase)) => {
                        (if text.is_empty() { heard } else { text }, phase, false)
                    }
                    ending => (heard, None, ending.is_none()),
                };
                let phase = phase.or(kind.phase());
                if text.is_empty() {
                    return;
                }
                self.speech(kind, &scope, Text { id, text, partial, replaces: None, phase })
            }
        };
        out.event(scope, payload);
        replaced.into_iter().for_each(|record| out.record(record));
    }

    fn speech(&mut self, kind: Speech, scope: &Scope, mut text: Text) -> Payload {
        // The try may have been cut before its phase was known.
        let kind = Speech::of(kind == Speech::Thought);
        let earlier =
            self.superseded.iter().position(|(other, whose, _)| *other == kind && whose == scope);
        text.replaces = earlier.and_then(|index| self.superseded.remove(index)).map(|(.., id)| id);
        self.this_try.push((kind, scope.clone(), text.id.clone()));
        if kind == Speech::Thought {
            return Payload::Thought(text);
        }
        if scope.agent.is_none() {
            self.finished[0].insert(fingerprint(&text.text));
            self.answer.add(&text);
        }
        Payload::Text(text)
    }

    /// The model's stream broke, and the engine is asking for the whole response again.
    pub fn retrying(&mut self, scope: &Scope, out: &mut Outbox) {
        self.cut(|whose, tool| whose == scope && tool.is_none(), out);
        self.superseded.extend(self.this_try.extract_if(.., |(_, whose, _)| whose == scope));
        self.superseded.iter().for_each(|(.., id)| self.answer.retried(id));
    }

    /// What was said before this point stands, whatever is retried later.
    pub fn response_ended(&mut self, scope: &Scope) {
        self.this_try.retain(|(_, whose, _)| whose != scope);
        self.superseded.retain(|(_, whose, _)| whose != scope);
    }

    /// Ends the chosen items with what they have so far. `chosen` gets the tool's name, if any.
    pub fn cut(&mut self, chosen: impl Fn(&Scope, Option<&str>) -> bool, out: &mut Outbox) {
        let items: Vec<_> =
            self.open.extract_if(.., |item| chosen(&item.scope, item.tool())).collect();
        items.into_iter().for_each(|item| self.close(item, None, out));
    }

    /// The answer of the turn that has just ended.
    pub fn turn_ended(&mut self, scope: &Scope) -> Option<String> {
        self.response_ended(scope);
        self.finished[1] = std::mem::take(&mut self.finished[0]);
        self.answer.take()
    }

    /// Publishes what is held back, and ignores further deltas for the items now open.
    pub fn connection_lost(&mut self, out: &mut Outbox) {
        for item in &mut self.open {
            item.publish(out);
            item.has_gap = true;
        }
    }

    /// Adds what the engine said earlier about the call that an ask holds up.
    pub fn explain(&self, scope: &Scope, ask: &mut Ask) {
        let mut own = self.open.iter().rev().filter(|item| item.scope.agent == scope.agent);
        let item = match &ask.tool_call {
            Some(id) => own.find(|item| item.id == *id),
            None if ask.kind == AskType::Tool => own.find(|item| item.tool() == Some("mcp")),
            None => None,
        };
        ask.tool_call = item.map(|item| item.id.clone());
        if let Some(OpenItem { body: ItemBody::Tool { about, .. }, .. }) = item {
            ask.diff = ask.diff.take().or_else(|| about.diff.clone());
            if ask.paths.is_empty() {
                ask.paths.clone_from(&about.paths);
            }
        }
    }

    /// Rebuilds the open items from one stored event.
    pub fn replay(&mut self, scope: Scope, payload: Payload) {
        let unheard = &mut Outbox::default();
        match payload {
            Payload::TextDelta(delta) => {
                self.begin_speech(
                    scope.clone(),
                    Speech::Message(delta.phase),
                    delta.id.clone(),
                    unheard,
                );
                self.replay_delta(&scope, &delta);
            }
            Payload::ToolDelta(delta) => self.replay_delta(&scope, &delta),
            Payload::Text(text) => {
                text.replaces.iter().for_each(|id| self.answer.retried(id));
                self.said(scope, Speech::Message(text.phase), text.id, text.text, unheard)
            }
            Payload::ToolCall(call) => self.begin_tool(scope, call, unheard),
            Payload::ToolResult(result) => {
                self.finished[0].insert(fingerprint(&(&scope.agent, &result.id)));
                self.open.retain(|item| item.id != result.id || item.scope.agent != scope.agent);
            }
            Payload::TurnStart(_) => drop(self.turn_ended(&scope)),
            // A prompt that never began may end in the middle of another's turn.
            Payload::TurnResult(result) if result.text.is_some() => drop(self.answer.take()),
            _ => {}
        }
    }

    fn replay_delta(&mut self, scope: &Scope, delta: &Delta) {
        let Some(index) = self.find(scope, &delta.id) else { return };
        let item = &mut self.open[index];
        if delta.skipped > 0 {
            item.hear(&capture::gap(delta.skipped));
        }
        item.hear(&delta.text);
        item.publish(&mut Outbox::default());
    }

    /// Notes a delta that was stored after these items were saved, so that it is not published again.
    pub fn already_stored(&mut self, agent: Option<String>, delta: Delta) {
        self.in_transcript.insert((agent, delta.id), delta.offset + delta.text.len() as u64);
        for item in self.open.iter_mut().filter(|item| item.is_within(&self.in_transcript)) {
            item.publish(&mut Outbox::default());
        }
    }

    pub fn caught_up(&mut self) {
        self.in_transcript.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// The id of the newest open tool call in the chosen scopes.
    pub fn newest_tool(&self, chosen: impl Fn(&Scope) -> bool) -> Option<&str> {
        let item = self.open.iter().rfind(|item| item.tool().is_some() && chosen(&item.scope))?;
        Some(&item.id)
    }

    pub fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.open.iter().map(|item| &item.scope)
    }

    pub fn tick(&mut self, now: Instant, out: &mut Outbox) {
        for item in &mut self.open {
            if item.due.is_some_and(|due| due <= now) {
                item.publish(out);
            }
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.open.iter().filter_map(|item| item.due).min()
    }

    fn find(&self, scope: &Scope, id: &str) -> Option<usize> {
        self.open.iter().rposition(|item| item.id == id && item.scope.agent == scope.agent)
    }

    fn has_finished(&self, what: &impl Hash) -> bool {
        let fingerprint = fingerprint(what);
        self.finished.iter().any(|generation| generation.contains(&fingerprint))
    }
}

enum Final {
    Text(String, Option<Phase>),
    Tool(ToolResult),
}

impl OpenItem {
    fn tool(&self) -> Option<&str> {
        match &self.body {
            ItemBody::Tool { tool, .. } => Some(tool),
            ItemBody::Speech(..) => None,
        }
    }

    fn is_within(&self, ends: &HashMap<(Option<String>, String), u64>) -> bool {
        !ends.is_empty()
            && ends
                .get(&(self.scope.agent.clone(), self.id.clone()))
                .is_some_and(|end| self.heard <= *end)
    }

    fn hear(&mut self, text: &str) {
        match &mut self.body {
            // A thought has no delta events; it is kept in case the turn is cut.
            ItemBody::Speech(Speech::Thought, heard) => return heard.push_str(text),
            ItemBody::Speech(Speech::Message(_), heard) => heard.push_str(text),
            ItemBody::Tool { output, unpublished, .. } => {
                output.push(text);
                unpublished.push(text);
            }
        }
        self.heard += text.len() as u64;
    }

    /// Emits what is new.
    fn publish(&mut self, out: &mut Outbox) {
        self.due = None;
        let new = self.heard - self.published;
        if new == 0 {
            return;
        }
        let delta = |text: String, phase| {
            let length = text.len() as u64;
            Delta {
                id: self.id.clone(),
                offset: self.heard - length,
                skipped: new - length,
                text,
                phase,
            }
        };
        let payload = match &mut self.body {
            ItemBody::Speech(kind, heard) => {
                Payload::TextDelta(delta(heard[self.published as usize..].into(), kind.phase()))
            }
            ItemBody::Tool { unpublished, .. } => {
                Payload::ToolDelta(delta(unpublished.take(), None))
            }
        };
        self.published = self.heard;
        out.event(self.scope.clone(), payload);
    }
}

pub fn fingerprint(what: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    what.hash(&mut hasher);
    hasher.finish()
}
