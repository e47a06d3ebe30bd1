//! Makes messages and tool calls of Claude Code's blocks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    driver::{
        protocol::{Activity, Report, Speech},
        single_session::SingleSession,
        terms::Terms,
    },
    payload::{Phase, ToolCall, ToolResult, ToolStatus},
    wire::{
        claude::{Block, ToolUse},
        diff::FileText,
    },
};

#[derive(Default, Serialize, Deserialize)]
pub struct Blocks {
    /// The text or thought being streamed.
    streaming: Option<String>,
    /// Whole messages, with their ids, that wait to learn their phase.
    unlabelled: Vec<(String, String)>,
    calls: BTreeMap<String, OpenTool>,
    /// The tool call behind each sub-agent's task. Its id names the sub-agent in events.
    tasks: BTreeMap<String, String>,
    #[serde(default)]
    compaction: Option<ToolCall>,
}

#[derive(Serialize, Deserialize)]
struct OpenTool {
    agent: Option<String>,
    tool: ToolUse,
    /// A call is announced from the hook, when its folder is known and its file is still unchanged.
    announced: Option<ToolCall>,
    is_refused: bool,
}

impl Blocks {
    pub fn block_begins(&mut self, single: &mut SingleSession, id: String, is_thought: bool) {
        self.streaming = Some(id.clone());
        single.activity(Activity::Began(Speech::of(is_thought), id));
    }

    pub fn block_grows(&self, single: &mut SingleSession, text: String) {
        single.activity(
            self.streaming.clone().map_or(Activity::Progress, |id| Activity::Delta { id, text }),
        );
    }

    pub fn whole_block(
        &mut self,
        single: &mut SingleSession,
        id: String,
        agent: Option<String>,
        block: Block,
    ) {
        match block {
            Block::Speech { is_thought, text } => {
                let id = self.streaming.take_if(|_| agent.is_none()).unwrap_or(id);
                if is_thought || agent.is_some() {
                    single.report(Report::Activity(
                        agent,
                        Activity::Said(Speech::of(is_thought), id, text),
                    ));
                } else {
                    self.unlabelled.push((id, text));
                }
            }
            Block::Call(tool) => {
                if agent.is_none() {
                    self.label(single, Some(Phase::Commentary));
                }
                self.calls.entry(tool.id.clone()).or_insert(OpenTool {
                    agent,
                    tool,
                    announced: None,
                    is_refused: false,
                });
            }
            Block::Result(result) => self.tool_ended(single, result),
        }
    }

    /// Reports the messages that wait.
    pub fn label(&mut self, single: &mut SingleSession, phase: Option<Phase>) {
        for (id, text) in self.unlabelled.drain(..) {
            single.activity(Activity::Said(Speech::Message(phase), id, text));
        }
    }

    /// For a call that is waiting for our hook's answer. Gives its sub-agent, and the call as it stands
    /// now.
    pub fn awaited(
        &mut self,
        single: &mut SingleSession,
        terms: &Terms,
        task: Option<&str>,
        tool: &mut ToolUse,
    ) -> (Option<String>, ToolCall) {
        let agent = task.and_then(|task| self.tasks.get(task)).cloned();
        let new = OpenTool { agent, tool: tool.clone(), announced: None, is_refused: false };
        let known = self.calls.entry(tool.id.clone()).or_insert(new);
        tool.cwd = tool.cwd.take().or(known.tool.cwd.take());
        let call = tool.call(|path| terms.file_text(path));
        known.tool = tool.clone();
        if known.announced.is_none() {
            known.announced = Some(call.clone());
            single.report(Report::Activity(
                known.agent.clone(),
                Activity::ToolBegan(Box::new(call.clone())),
            ));
        }
        (known.agent.clone(), call)
    }

    /// Whether this is the result of a call that ran without passing our hook.
    pub fn ran_unseen(&self, block: &Block) -> bool {
        let Block::Result(result) = block else { return false };
        result.status == ToolStatus::Completed
            && self.calls.get(&result.id).is_some_and(|call| call.announced.is_none())
    }

    pub fn refused(&mut self, call: &str) {
        self.calls.get_mut(call).into_iter().for_each(|call| call.is_refused = true);
    }

    fn tool_ended(&mut self, single: &mut SingleSession, mut result: ToolResult) {
        let Some(OpenTool { agent, tool, announced, is_refused }) = self.calls.remove(&result.id)
        else {
            return;
        };
        if is_refused {
            result.status = ToolStatus::Declined;
        }
        // One that never came to the hook was refused by a rule, perhaps against reading that very file.
        let call = announced.unwrap_or_else(|| tool.call(|_| FileText::Unknown));
        single.report(Report::Activity(agent, Activity::ToolEnded(Box::new((call, result)))));
    }

    pub fn compaction_begins(&mut self, single: &mut SingleSession, id: String) {
        let (tool, title) = ("compaction".into(), "Compact the conversation".into());
        let call = self.compaction.get_or_insert(ToolCall { id, tool, title, input: json!({}) });
        single.activity(Activity::ToolBegan(Box::new(call.clone())));
    }

    pub fn compaction_ends(&mut self, single: &mut SingleSession, failure: Option<String>) {
        let Some(call) = self.compaction.take() else { return };
        let status = if failure.is_some() { ToolStatus::Failed } else { ToolStatus::Completed };
        let result = ToolResult {
            id: call.id.clone(),
            status,
            output: failure.unwrap_or_default(),
            exit_code: None,
        };
        single.activity(Activity::ToolEnded(Box::new((call, result))));
    }

    pub fn task_started(&mut self, single: &mut SingleSession, task: String, call: String) {
        single.report(Report::AgentStarted(call.clone()));
        self.tasks.insert(task, call);
    }

    pub fn task_ended(&mut self, single: &mut SingleSession, task: &str) {
        if let Some(agent) = self.tasks.remove(task) {
            self.calls.retain(|_, call| call.agent.as_ref() != Some(&agent));
            single.report(Report::AgentEnded(agent));
        }
    }

    /// A sub-agent in the background goes on.
    pub fn turn_ended(&mut self, single: &mut SingleSession, phase: Option<Phase>) {
        self.label(single, phase);
        (self.streaming, self.compaction) = (None, None);
        self.calls.retain(|_, call| call.agent.is_some());
    }
}
