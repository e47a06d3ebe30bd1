//! The tool calls of one turn: makes items of their updates, and judges or parks their requests.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use crate::{
    AskType, Decision, Posture, SessionSpec,
    driver::{protocol::Activity, saving, single_session::SingleSession, terms::Terms},
    payload::{ToolCall, ToolStatus},
    wire::{
        acp::{self, Maker, Permission, Tool, Workspace},
        diff::FileText,
    },
};

/// How long a request waits for the input of the call that it is about.
const INPUT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Tools {
    maker: Maker,
    spec: Arc<SessionSpec>,
    terms: Terms,
    is_cancelled: bool,
    running: BTreeMap<String, RunningTool>,
    early: Vec<EarlyRequest>,
    parked: BTreeMap<String, Permission>,
}

#[derive(Default, Serialize, Deserialize)]
struct RunningTool {
    tool: Tool,
    /// An edit as it looked when it began. A request, or its result, may describe it better.
    draft: Option<ToolCall>,
    /// The title that it first had, which is its tool's name.
    name: Option<String>,
    is_announced: bool,
    is_declined: bool,
    reported_output: String,
}

/// OpenCode's request names neither the file to be read nor a command's folder, and can overtake
/// the update that does.
#[derive(Serialize, Deserialize)]
struct EarlyRequest {
    key: String,
    permission: Permission,
    #[serde(with = "saving")]
    deadline: Instant,
}

impl Tools {
    pub fn new(maker: Maker, spec: Arc<SessionSpec>, terms: Terms) -> Self {
        Self {
            maker,
            spec,
            terms,
            is_cancelled: false,
            running: BTreeMap::new(),
            early: Vec::new(),
            parked: BTreeMap::new(),
        }
    }

    pub fn knows(&self, id: &str) -> bool {
        self.running.contains_key(id)
    }

    fn call(&self, tool: &Tool) -> ToolCall {
        tool.call(&Workspace { cwd: &self.spec.cwd, read: &|path| self.terms.file_text(path) })
    }

    pub fn changed(&mut self, single: &mut SingleSession, change: Tool) {
        let id = change.id();
        let mut running = self.running.remove(&id).unwrap_or_default();
        running.name = running.name.or_else(|| change.name(self.maker));
        running.tool.absorb(change);
        if let Some(mut result) = running.tool.result() {
            if running.is_declined {
                result.status = ToolStatus::Declined;
            } else if self.is_cancelled && result.exit_code.is_none() {
                result.status = ToolStatus::Interrupted;
            }
            let draft = running.draft.filter(|_| !running.tool.shows_edit());
            let call = draft.unwrap_or_else(|| self.call(&running.tool));
            return single.activity(Activity::ToolEnded(Box::new((call, result))));
        }
        let has_begun = !running.tool.is_pending();
        if has_begun && running.tool.is_edit() {
            running.draft.get_or_insert_with(|| self.call(&running.tool));
        } else if has_begun {
            if !running.is_announced {
                running.announce(single, self.call(&running.tool));
            }
            // What Gemini CLI sends before the result describes the call.
            if self.maker != Maker::Gemini {
                running.report_output(single);
            }
        }
        self.running.insert(id.clone(), running);
        self.judge_early(single, |request| has_begun && request.permission.tool.id() == id);
    }

    pub fn requested(
        &mut self,
        single: &mut SingleSession,
        now: Instant,
        key: String,
        permission: Permission,
    ) {
        let is_pending = self.running.entry(permission.tool.id()).or_default().tool.is_pending();
        if is_pending && self.maker == Maker::OpenCode && !self.is_cancelled {
            self.early.push(EarlyRequest { key, permission, deadline: now + INPUT_PATIENCE });
        } else {
            self.judge(single, key, permission);
        }
    }

    fn judge_early(
        &mut self,
        single: &mut SingleSession,
        is_ready: impl Fn(&EarlyRequest) -> bool,
    ) {
        for request in Vec::from_iter(self.early.extract_if(.., |request| is_ready(request))) {
            self.judge(single, request.key, request.permission);
        }
    }

    fn judge(&mut self, single: &mut SingleSession, key: String, permission: Permission) {
        let mut running = self.running.remove(&permission.tool.id()).unwrap_or_default();
        let call = self.call(&running.tool.as_requested(&permission.tool));
        let is_whole = running.tool.is_of_kind(&permission.tool);
        running.announce(single, if is_whole { call.clone() } else { self.call(&running.tool) });
        let name = running.name.clone().or_else(|| permission.tool.name(self.maker));
        // A step of a call, such as leaving the workspace, is judged by rules as that call is.
        let whole = if is_whole {
            running.tool.as_requested(&permission.tool)
        } else {
            running.tool.clone()
        };
        self.running.insert(permission.tool.id(), running);

        let paths = permission.tool.edited_paths();
        let decision = match self.spec.posture {
            _ if self.is_cancelled => Decision::Cancel,
            _ if self.is_forbidden(&call) => {
                single.refused(acp::PERMISSION, "a rule of the user's denies it");
                Decision::Decline
            }
            _ if !paths.is_empty() && paths.iter().all(|path| self.terms.may_edit(path)) => {
                Decision::Accept
            }
            Posture::Unrestricted if !self.terms.acp.has_ask_rules => Decision::Accept,
            posture if posture.can_ask() => {
                let workspace = Workspace { cwd: &self.spec.cwd, read: &|_| FileText::Unknown };
                let mut ask = Box::new(permission.ask(&call));
                ask.name = name.filter(|_| ask.kind == AskType::Tool);
                whole.describe(&mut ask, self.maker, &workspace);
                if ask.paths.is_empty() && ask.script.is_none() {
                    ask.paths.extend(
                        permission
                            .tool
                            .outside_file(self.maker)
                            .map(|path| workspace.absolute(path)),
                    );
                }
                single.activity(Activity::Asked { key: key.clone(), ask });
                return drop(self.parked.insert(key, permission));
            }
            _ => {
                single.refused(acp::PERMISSION, "the posture does not allow it");
                Decision::Decline
            }
        };
        self.decide(single, &permission, decision);
    }

    fn is_forbidden(&self, call: &ToolCall) -> bool {
        call.input["command"]
            .as_str()
            .is_some_and(|command| self.terms.acp.command_rules.forbid(command))
    }

    pub fn take_request(&mut self, key: &str) -> Option<Permission> {
        self.parked.remove(key)
    }

    pub fn decide(
        &mut self,
        single: &mut SingleSession,
        permission: &Permission,
        decision: Decision,
    ) {
        if let Some(running) = self.running.get_mut(&permission.tool.id()) {
            running.is_declined = !decision.grants();
        }
        single.write(permission.answer(decision));
    }

    /// The protocol wants every open request answered.
    pub fn cancel(&mut self, single: &mut SingleSession) {
        self.is_cancelled = true;
        self.judge_early(single, |_| true);
        for permission in std::mem::take(&mut self.parked).into_values() {
            self.decide(single, &permission, Decision::Cancel);
        }
    }

    /// An edit that the turn's end cut short may have been made.
    pub fn announce_all(&mut self, single: &mut SingleSession) {
        for running in self.running.values_mut() {
            if let Some(call) = running.draft.take() {
                running.announce(single, call);
            }
        }
    }

    pub fn tick(&mut self, single: &mut SingleSession, now: Instant) {
        self.judge_early(single, |request| request.deadline <= now);
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.early.iter().map(|request| request.deadline).min()
    }
}

impl RunningTool {
    fn announce(&mut self, single: &mut SingleSession, call: ToolCall) {
        if !std::mem::replace(&mut self.is_announced, true) {
            single.activity(Activity::ToolBegan(Box::new(call)));
        }
    }

    /// Each update has all of the output so far.
    fn report_output(&mut self, single: &mut SingleSession) {
        let output = self.tool.output();
        if let Some(new) = output.strip_prefix(&self.reported_output) {
            single.activity(Activity::Delta { id: self.tool.id(), text: new.into() });
            self.reported_output = output;
        }
    }
}
