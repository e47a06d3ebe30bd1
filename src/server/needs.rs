//! What each call needs before it is carried out.
//!
//! Every call, act and option is named here, with no `_` arm and no `..`. So one that is added does not
//! compile until its needs are stated. `local/authorize.rs` enforces them, and a hub chooses a host by them.
#![deny(clippy::wildcard_enum_match_arm)]

use std::path::{Path, PathBuf};

use super::{
    backend::{Act, ApiCall},
    bodies::*,
};
use crate::{AskType, Budget, Decision, Family, Posture};

/// Besides the token, which every route that makes a call needs.
pub struct Needs<'a> {
    pub effect: Effect,
    /// The host that the caller named.
    pub host: Option<&'a str>,
    /// Each must be inside the allowed folders. The one to work in comes first.
    pub folders: Vec<&'a Path>,
    /// It makes a worktree, so the root of its folder's repository must be allowed too.
    pub uses_repository: bool,
    /// The same holds if its session has a worktree.
    pub removes_worktree: bool,
    /// It shows a folder's files, which the ceiling `converse` does not allow.
    pub reads_files: bool,
    /// What it asks for that is only allowed from `--max-posture ask` up, worded for a refusal.
    pub privileges: Vec<&'static str>,
    /// The engine that it would start, unless that is its session's.
    pub engine: Option<Family>,
    /// The posture that it asks for, which must be within the ceiling.
    pub posture: Option<Posture>,
    /// Each key must be on the allow-list.
    pub config: Option<(&'a EngineSettings, SessionKind)>,
    /// Each must be within its ceiling.
    pub turn_budget: Option<Budget>,
    pub session_budget: Option<Budget>,
    /// What an act needs of its session.
    pub session: SessionNeeds,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// A hub sends it straight to the host, and may repeat it.
    Reads,
    /// It is still taken while the server drains.
    Changes,
    /// It runs a turn, so the session's folders are reserved first. A draining host keeps it for later.
    RunsTurn,
    /// It makes a session or installs an engine. No draining server or host takes it.
    Creates,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SessionKind {
    Conversation,
    Repair,
}

/// The session must work inside the allowed folders in any case.
#[derive(Clone, Copy)]
pub struct SessionNeeds {
    /// `None` if either kind will do.
    pub kind: Option<SessionKind>,
    /// It makes the agent act, or changes files. So the session's own settings must be within the policy.
    pub drives: bool,
    /// It would end a running repair, which only the owner may.
    pub ends: bool,
}

pub const REPAIRING: &str = "a repair, whose build runs outside any sandbox,";
/// Through the network a command could reach this server.
pub const NETWORK: &str = "opening the network";
pub const SETUP: &str = "a set-up command, which runs outside any sandbox,";
const SIGNING_IN: &str = "an engine's login";
/// A profile can start programs.
pub const PROFILE: &str = "a codex profile";

impl ApiCall {
    pub fn needs(&self) -> Needs<'_> {
        use Effect::*;
        match self {
            Self::Hosts | Self::Stats => Needs::new(Reads),
            Self::ForgetHost(name) => Needs { host: Some(name), ..Needs::new(Changes) },
            Self::Engines(Where { host }) => Needs::new(Reads).on(host),
            Self::Models(engine, Where { host }) => Needs::new(Reads).on(host).engine(engine),
            Self::Account(engine, Where { host }) | Self::ShowLogin(engine, Where { host }) => {
                Needs::new(Reads).on(host).engine(engine).privilege(SIGNING_IN)
            }
            Self::Login(engine, NewLogin { host, flow: _ })
            | Self::CancelLogin(engine, Where { host }) => {
                Needs::new(Changes).on(host).engine(engine).privilege(SIGNING_IN)
            }
            Self::LoginCode(_, LoginCode { code: _ }) => Needs::new(Changes).privilege(SIGNING_IN),
            Self::Threads(engine, ThreadQuery { host, cwd, q: _, limit: _ }) => Needs::new(Reads)
                .on(host)
                .engine(engine)
                .folders(cwd)
                .privilege("listing conversations that may be anyone's"),
            Self::Skills(engine, Folder { host, cwd }) => {
                Needs::new(Reads).on(host).engine(engine).folders([cwd])
            }
            Self::Files(FolderFileQuery { host, cwd, q: _, limit: _ }) => {
                Needs { reads_files: true, ..Needs::new(Reads).on(host).folders([cwd]) }
            }
            Self::Install(_, Installation { host, command: _ }) => {
                Needs::new(Creates).on(host).privilege("installing an engine")
            }
            Self::Approvals(Page { host, cwd, after: _, limit: _ }) => {
                Needs::new(Reads).on(host).folders(cwd)
            }
            Self::Sessions(page) => {
                let SessionPage {
                    host,
                    cwd,
                    after: _,
                    limit: _,
                    q: _,
                    status: _,
                    meta: _,
                    order: _,
                } = &**page;
                Needs::new(Reads).on(host).folders(cwd)
            }
            Self::Create(new) => new_session(new),
            Self::Repository(RepositoryChange { host, cwd, engine, auto_approve }) => {
                let effect =
                    if engine.is_some() || auto_approve.is_some() { Changes } else { Reads };
                Needs::new(effect).on(host).folders([cwd]).privilege(REPAIRING)
            }
            Self::Plan(new) => new_repair(Reads, new),
            Self::Repair(new) => new_repair(Creates, new),
            Self::Session { act, id: _, owner: _ } => act.needs(),
        }
    }
}

impl Act {
    #[rustfmt::skip]
    pub fn needs(&self) -> Needs<'_> {
        use {Effect::*, SessionKind::*};
        let row = |effect, session| Needs { session, ..Needs::new(effect) };
        match self {
            Act::Show | Act::Turn(_) | Act::Attend =>
                row(Reads, SessionNeeds { kind: None, drives: false, ends: false }),
            Act::Files(FileQuery { q: _, limit: _ }) =>
                Needs { reads_files: true, ..row(Reads, SessionNeeds { kind: None, drives: false, ends: false }) },
            Act::Skills =>
                row(Reads, SessionNeeds { kind: Some(Conversation), drives: true, ends: false }),
            // It opens the conversation, and so lets its queue run.
            Act::McpServers =>
                row(RunsTurn, SessionNeeds { kind: Some(Conversation), drives: true, ends: false }),
            Act::Release =>
                row(Changes, SessionNeeds { kind: None, drives: false, ends: false }),
            Act::Forget =>
                Needs { removes_worktree: true, ..row(Changes, SessionNeeds { kind: None, drives: false, ends: true }) },
            Act::Stop | Act::Interrupt(_) =>
                row(Changes, SessionNeeds { kind: None, drives: false, ends: true }),
            Act::Answer(_, NewAnswer { decision, answers: _, content: _, message: _ }) =>
                row(Changes, SessionNeeds { kind: None, drives: true, ends: *decision == Some(Decision::Cancel) }),
            Act::Amend(change) if only_labels(change) =>
                row(Changes, SessionNeeds { kind: None, drives: false, ends: false }),
            Act::Amend(change) =>
                amendment(row(Changes, SessionNeeds { kind: Some(Conversation), drives: true, ends: false }), change),
            Act::Prompt(new) =>
                new_prompt(row(RunsTurn, SessionNeeds { kind: None, drives: true, ends: false }), new),
            Act::Compact | Act::Proceed =>
                row(RunsTurn, SessionNeeds { kind: None, drives: true, ends: false }),
            Act::Fork =>
                row(Creates, SessionNeeds { kind: None, drives: true, ends: false }),
            Act::ForkWith(Forking { worktree, at: _, owner: _ }) =>
                Needs { uses_repository: *worktree == Some(true), ..row(Creates, SessionNeeds { kind: None, drives: true, ends: false }) },
            // It shows no more than the session's `diff` events do.
            Act::Diff(ChosenTurn { turn: _ }) =>
                row(Reads, SessionNeeds { kind: None, drives: false, ends: false }),
            Act::Rewind(Rewinding { turn: _, undo: _, files_only: _, memory_only: _, force: _ })
            | Act::Commit(Committing { message: _ })
            | Act::Merge =>
                row(Changes, SessionNeeds { kind: None, drives: true, ends: false }),
            Act::Verdict =>
                row(Reads, SessionNeeds { kind: Some(Repair), drives: false, ends: false }),
            Act::Cancel =>
                row(Changes, SessionNeeds { kind: Some(Repair), drives: false, ends: true }),
            Act::Undo { force: _ } =>
                row(Changes, SessionNeeds { kind: Some(Repair), drives: true, ends: false }),
        }
    }
}

#[rustfmt::skip]
fn new_session(new: &NewSession) -> Needs<'_> {
    let NewSession {
        host, cwd, add_dirs, engine, posture, config, can_answer, adopt, network, profile, worktree, budget,
        // A rule gives only answers that the caller could give.
        rules: _, ask_timeout: _, title: _, meta: _,
        checkpoints: _, id: _, labels: _, model: _, instructions: _, tools: _,
    } = new;
    Needs {
        engine: Some(engine.clone().unwrap_or(Family::CODEX)),
        posture: *posture,
        uses_repository: worktree.is_some(),
        session_budget: budget.as_ref().map(Budget::from),
        config: config.as_ref().map(|config| (config, SessionKind::Conversation)),
        ..Needs::new(Effect::Creates)
    }
    .on(host)
    .folders([cwd])
    .folders(add_dirs.iter().flatten())
    .privilege_if(can_answer.iter().flatten().any(|kind| *kind == AskType::Permissions), "granting permissions")
    .privilege_if(worktree.as_ref().is_some_and(|NewWorktree { setup, base: _, branch: _ }| setup.is_some()), SETUP)
    .privilege_if(adopt.is_some(), "adopting a conversation that may be anyone's")
    .privilege_if(*network == Some(true), NETWORK)
    .privilege_if(profile.is_some(), PROFILE)
}

#[rustfmt::skip]
fn only_labels(change: &Amendment) -> bool {
    matches!(change, Amendment {
        title, meta, cwd: None, add_dirs: None, posture: None, config: None, network: None, profile: None, model: None,
        instructions: None, checkpoints: None, budget: None, rules: None, ask_timeout: None,
    } if title.is_some() || meta.is_some())
}

fn amendment<'a>(needs: Needs<'a>, change: &'a Amendment) -> Needs<'a> {
    let Amendment {
        cwd,
        add_dirs,
        posture,
        config,
        network,
        profile,
        model: _,
        instructions: _,
        checkpoints: _,
        budget,
        rules: _,
        ask_timeout: _,
        title: _,
        meta: _,
    } = change;
    let config = config.as_ref().map(|config| (config, SessionKind::Conversation));
    Needs { posture: *posture, config, session_budget: budget.as_ref().map(Budget::from), ..needs }
        .folders(cwd)
        .folders(add_dirs.iter().flatten())
        .privilege_if(*network == Some(true), NETWORK)
        .privilege_if(profile.is_some(), PROFILE)
}

/// No option of a prompt reaches past its session's posture. Below `ask` there is nothing to approve.
#[rustfmt::skip]
fn new_prompt<'a>(needs: Needs<'a>, new: &NewPrompt) -> Needs<'a> {
    let NewPrompt {
        id: _, text: _, attachments: _, key: _, mode: _, approve: _, model: _, effort: _, output_schema: _, plan: _, budget,
        skills: _, review: _,
    } = new;
    Needs { turn_budget: budget.as_ref().map(Budget::from), ..needs }
}

/// Any repair is a privilege, which covers its other options. The service keeps `dir` inside the repository.
#[rustfmt::skip]
fn new_repair(effect: Effect, new: &NewRepair) -> Needs<'_> {
    let NewRepair {
        host, cwd, config,
        id: _, dir: _, command: _, profile: _, request: _, conflicts: _, ci_run: _, ci_log: _, engine: _,
        auto_approve: _, attempts: _, interactive: _, network: _, check_only: _, detached: _, worktree: _,
    } = new;
    let config = config.as_ref().map(|config| (config, SessionKind::Repair));
    Needs { config, ..Needs::new(effect) }.on(host).folders([cwd]).privilege(REPAIRING)
}

impl<'a> Needs<'a> {
    fn new(effect: Effect) -> Self {
        Self {
            effect,
            host: None,
            folders: Vec::new(),
            uses_repository: false,
            removes_worktree: false,
            reads_files: false,
            privileges: Vec::new(),
            engine: None,
            posture: None,
            config: None,
            turn_budget: None,
            session_budget: None,
            session: SessionNeeds { kind: None, drives: true, ends: true },
        }
    }

    fn on(self, host: &'a Option<String>) -> Self {
        Self { host: host.as_deref(), ..self }
    }

    fn engine(self, engine: &Family) -> Self {
        Self { engine: Some(engine.clone()), ..self }
    }

    fn folders(mut self, folders: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        self.folders.extend(folders.into_iter().map(PathBuf::as_path));
        self
    }

    fn privilege(self, what: &'static str) -> Self {
        self.privilege_if(true, what)
    }

    fn privilege_if(mut self, is_wanted: bool, what: &'static str) -> Self {
        self.privileges.extend(is_wanted.then_some(what));
        self
    }
}
