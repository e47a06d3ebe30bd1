//! Reports the commands and scripts that codex's protocol leaves out, each of them once.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{
    link::{Link, Purpose},
    thread::Thread,
};
use crate::{
    driver::{
        calls::CallError,
        protocol::{Activity, Report},
    },
    payload::{Message, ToolCall, ToolResult},
    wire::codex::{
        rollout_calls::{self, TurnCalls},
        tool_log::{LogRecord, News},
    },
};

/// The log and the protocol are never further apart than this many calls.
const REMEMBERED: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
pub struct Unreported {
    /// By id: the newest calls, and the [`REMEMBERED`] before them.
    calls: [HashMap<String, CallSource>; 2],
    /// Calls that wait for the frames that were sent before they were logged, each with its sub-agent.
    waiting: Vec<(Option<String>, ToolCall, ToolResult)>,
    /// On a remote server, whose log we do not get: codex's file for the thread.
    pub remote_file: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum CallSource {
    HasItem,
    Denied,
    FromLog,
}

impl Unreported {
    /// Notes that a call has an item. False if the log's account of it has been reported instead.
    pub fn has_item(&mut self, id: &str) -> bool {
        self.waiting.retain(|(_, call, _)| call.id != id);
        let is_new = self.known(id) != Some(CallSource::FromLog);
        if is_new {
            self.note(id, CallSource::HasItem);
        }
        is_new
    }

    /// Reports what waits.
    pub fn flush(&mut self, link: &mut Link) {
        for (agent, call, result) in std::mem::take(&mut self.waiting) {
            self.report(link, agent, (call, result));
        }
    }

    fn report(&mut self, link: &mut Link, agent: Option<String>, tool: (ToolCall, ToolResult)) {
        self.note(&tool.0.id, CallSource::FromLog);
        link.report(Report::Activity(agent, Activity::ToolEnded(Box::new(tool))));
    }

    fn known(&self, id: &str) -> Option<CallSource> {
        self.calls.iter().find_map(|generation| generation.get(id)).copied()
    }

    fn note(&mut self, id: &str, known: CallSource) {
        if self.calls[0].len() == REMEMBERED {
            self.calls.swap(0, 1);
            self.calls[0].clear();
        }
        self.calls[0].insert(id.into(), known);
    }
}

impl Thread {
    /// Asks a remote server for the calls of a turn that is over. False if there is nothing to wait for.
    pub(super) fn seek_unreported(&self, link: &mut Link, thread: &str, turn: &str) -> bool {
        let Some(file) = &self.unreported.remote_file else { return false };
        // Escaping can double the reply.
        let search = rollout_calls::search(file, thread, turn, link.limits.frame_bytes / 4);
        link.call(search, Purpose::UnreportedCalls(thread.into()));
        true
    }

    pub(super) fn unreported_found(
        &mut self,
        link: &mut Link,
        thread: &str,
        outcome: Result<&str, CallError>,
    ) {
        let agent = self.agent(thread);
        let TurnCalls { calls, gap } = match outcome {
            Ok(result) => rollout_calls::read(result, &self.spec.cwd),
            Err(error) => TurnCalls { calls: Vec::new(), gap: Some(error.to_string()) },
        };
        for tool in calls {
            if self.unreported.known(&tool.0.id).is_none() {
                self.unreported.report(link, agent.map(String::from), tool);
            }
        }
        if let Some(why) = gap {
            let message = format!(
                "a command that the sandbox stopped may be missing from this turn, because the server could not list its calls: {why}"
            );
            link.notice(agent, Message::new("transcript_incomplete", message));
        }
    }

    pub fn logged(&mut self, link: &mut Link, LogRecord { thread, call: id, news }: LogRecord) {
        let agent = self.agent(&thread).map(String::from);
        let unreported = &mut self.unreported;
        let (call, result) = match (news, unreported.known(&id)) {
            (News::Denied, None) => return unreported.note(&id, CallSource::Denied),
            (News::Command(logged), Some(CallSource::Denied)) => {
                return unreported.report(link, agent, logged.command(&id, &self.spec.cwd));
            }
            (News::Command(logged), None) if logged.is_rejected() => {
                logged.command(&id, &self.spec.cwd)
            }
            (News::FailedScript(logged), None) => logged.script(&id),
            _ => return,
        };
        unreported.waiting.push((agent, call, result));
        if self.turn.is_none() || unreported.waiting.len() >= REMEMBERED {
            unreported.flush(link);
        }
    }
}
