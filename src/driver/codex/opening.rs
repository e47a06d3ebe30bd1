//! Opens a session's thread: checks the login, reads the configuration, then starts, resumes or
//! forks.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    link::{Link, Purpose},
    thread::Thread,
};
use crate::{
    Error, ErrorKind, Result,
    driver::{
        calls::CallError,
        memory::{Memory, ModelChoice},
        protocol::{Opened, Opening, Report},
    },
    payload::Message,
    wire::codex::{
        ThreadResumeParams, ThreadStartParams,
        config::{ConfigLayers, Configuration},
        confinement::Confinement,
        params::{Call, ForkCut},
        posture::{self, Loaded, Release, Variables},
        reply::{self, LoginState, OpenThread, Rejection},
    },
};

/// A process that has just been told to exit can hold a thread's lock for about two seconds.
const LOCK_RETRIES: u32 = 6;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub struct ThreadOpener {
    plan: Opening,
    step: OpenStep,
    /// Replies still to come in this step.
    awaited: usize,
    login: LoginState,
    configuration: Configuration,
    loaded: Loaded,
    retries: u32,
    /// The turn to fork before died with its engine, so the fork ends with the one before that.
    has_lost_fork_point: bool,
    is_wanted: bool,
}

#[derive(Serialize, Deserialize)]
enum OpenStep {
    Inspecting,
    Opening(Option<OpenThread>),
}

pub enum OpenProgress {
    Waiting,
    Open(Box<Thread>),
    /// The session closed meanwhile. Holds the thread to release, if one was opened.
    Unwanted(Option<String>),
}

impl ThreadOpener {
    pub fn begin(link: &mut Link, plan: Opening) -> Self {
        link.call(Call::read_account(), Purpose::Account);
        link.call(Call::read_config(&plan.spec.cwd.to_string_lossy()), Purpose::Configuration);
        // A resume puts our folder in the place of the thread's own.
        let adopted = plan.memory.handle.as_ref().filter(|_| plan.memory.is_newly_adopted());
        if let Some(handle) = adopted {
            link.call(Call::read_thread(handle), Purpose::Origin);
        }
        Self {
            awaited: 2 + usize::from(adopted.is_some()),
            plan,
            step: OpenStep::Inspecting,
            login: LoginState::NotNeeded,
            configuration: Configuration::default(),
            loaded: Loaded::default(),
            retries: 0,
            has_lost_fork_point: false,
            is_wanted: true,
        }
    }

    pub fn close_when_open(&mut self) {
        self.is_wanted = false;
    }

    pub fn replied(
        &mut self,
        link: &mut Link,
        purpose: Purpose,
        outcome: Result<&str, CallError>,
    ) -> Result<OpenProgress> {
        self.awaited = self.awaited.saturating_sub(1);
        match (purpose, outcome) {
            (Purpose::Account, Ok(result)) => self.login = reply::login(result),
            (Purpose::Configuration, Ok(result)) => {
                self.configuration = Configuration::read(result);
                link.unloads_at_once = self.configuration.unloads_at_once();
            }
            (Purpose::Origin, Ok(result)) => {
                self.plan.terms.began_in = reply::thread_folder(result)
            }
            (Purpose::Servers, Ok(result)) => self.loaded.servers = reply::mcp_servers(result),
            (Purpose::Rules(folder), Ok(result)) => {
                self.loaded.rule_files.extend(reply::rule_files(&folder, result))
            }
            (Purpose::MendArchive, _) => self.request_thread(link, Duration::ZERO)?,
            (Purpose::Open, Ok(result)) => {
                let thread = reply::open_thread(result)
                    .ok_or(Error::engine("codex opened a thread with no id"))?;
                if posture::may_have_plugin_servers(&self.layers()) {
                    link.call(Call::list_mcp_servers(&thread.id), Purpose::Servers);
                    self.awaited += 1;
                }
                self.step = OpenStep::Opening(Some(thread));
            }
            (Purpose::Open, Err(error)) => self.rejected(link, error)?,
            _ => {}
        }
        if self.awaited > 0 {
            return Ok(OpenProgress::Waiting);
        }
        match std::mem::replace(&mut self.step, OpenStep::Opening(None)) {
            OpenStep::Inspecting if self.is_wanted => {
                self.inspected(link).map(|()| OpenProgress::Waiting)
            }
            OpenStep::Opening(Some(thread)) if self.is_wanted => self.opened(link, thread),
            OpenStep::Opening(thread) => Ok(OpenProgress::Unwanted(thread.map(|thread| thread.id))),
            OpenStep::Inspecting => Ok(OpenProgress::Unwanted(None)),
        }
    }

    fn layers(&self) -> ConfigLayers<'_> {
        ConfigLayers::new(&self.plan.spec, &self.configuration, &self.plan.terms.profile)
    }

    fn inspected(&mut self, link: &mut Link) -> Result<()> {
        if self.login == LoginState::Missing && self.layers().uses_default_provider() {
            return Err(Error::new(
                ErrorKind::LoggedOut,
                format!("codex is not logged in; {}", self.plan.terms.login_advice),
            ));
        }
        if Confinement::of(&self.layers(), Release::of(&link.version)).drops_limits() {
            return Err(Error::engine(format!(
                "codex {} cannot keep the limits of your permission profile under the posture {}; upgrade codex to 0.177, \
                 or set the profile aside with `-c default_permissions=:workspace`",
                link.version, self.plan.spec.posture
            )));
        }
        for folder in &self.configuration.rule_folders {
            link.call(Call::read_directory(folder), Purpose::Rules(folder.clone()));
            self.awaited += 1;
        }
        self.request_thread(link, Duration::ZERO)
    }

    fn request_thread(&mut self, link: &mut Link, delay: Duration) -> Result<()> {
        let Opening { spec, tag, memory, terms, .. } = &self.plan;
        let (layers, release) = (self.layers(), Release::of(&link.version));
        let confinement = Confinement::of(&layers, release);
        let variables = Variables {
            tag,
            replaced: &terms.replaced_variables,
            added: terms.added_variable.as_deref(),
        };
        let settings = posture::settings(&layers, &confinement, release, &variables);
        let call = match (&memory.handle, &memory.fork_of) {
            (Some(handle), _) => {
                link.unrouted.discard(handle);
                ThreadResumeParams::new(handle, settings).into()
            }
            (None, Some(source)) => {
                let cut = match &memory.fork_point {
                    None => ForkCut::Whole,
                    Some(next) if release.forks_before_a_turn() && !self.has_lost_fork_point => ForkCut::Before(next),
                    Some(_) => ForkCut::Through(last_turn(memory).ok_or_else(|| {
                        Error::engine(format!(
                            "codex {} cannot go back to that place in thread {source}; upgrade codex, or take the rewind back",
                            link.version
                        ))
                    })?),
                };
                Call::fork(source, cut, settings)
            }
            (None, None) => ThreadStartParams::new(settings).tools(&spec.tools).into(),
        };
        link.call_after(delay, confinement.opening(call), Purpose::Open);
        self.awaited += 1;
        Ok(())
    }

    fn rejected(&mut self, link: &mut Link, error: CallError) -> Result<()> {
        let memory = &mut self.plan.memory;
        let Some(handle) = memory.handle.clone().or_else(|| memory.fork_of.clone()) else {
            return Err(Error::engine(format!("codex could not start a thread: {error}")));
        };
        let rejection = match &error {
            CallError::Refused(error) => Rejection::of(error),
            CallError::Unanswered => Rejection::Other,
        };
        self.retries += 1;
        let may_retry = self.retries <= LOCK_RETRIES;
        match rejection {
            // Codex stores a thread only once it has had a turn, so there is nothing to lose.
            Rejection::NoHistory if !memory.used && may_retry => {
                *memory = Memory::default();
                self.request_thread(link, Duration::ZERO)?;
            }
            // We died between the two calls that release a thread.
            Rejection::Archived if may_retry => {
                link.call(Call::unarchive(&handle), Purpose::MendArchive);
                self.awaited += 1;
            }
            Rejection::HeldElsewhere if may_retry => self.request_thread(link, LOCK_RETRY_DELAY)?,
            Rejection::HeldElsewhere => {
                let message = format!(
                    "another codex process has thread {handle} open; close it there, or fork this session"
                );
                return Err(Error::new(ErrorKind::ThreadInUse, message));
            }
            Rejection::NoSuchTurn if !self.has_lost_fork_point && last_turn(memory).is_some() => {
                self.has_lost_fork_point = true;
                self.request_thread(link, Duration::ZERO)?;
            }
            _ => {
                return Err(Error::engine(format!(
                    "codex could not resume thread {handle}: {error}"
                )));
            }
        }
        Ok(())
    }

    fn opened(&mut self, link: &mut Link, thread: OpenThread) -> Result<OpenProgress> {
        let Opening { spec, memory, .. } = &self.plan;
        if link.routes.contains_key(&thread.id) {
            let message =
                format!("another session has thread {} open; stop it, or fork it", thread.id);
            return Err(Error::new(ErrorKind::ThreadInUse, message));
        }
        let layers = self.layers();
        let confinement = Confinement::of(&layers, Release::of(&link.version));
        let sandbox = confinement.sandbox;
        // Codex ignores our settings when another client has the thread loaded.
        if thread.sandbox > sandbox {
            link.call_unowned(Call::unsubscribe(&thread.id));
            return Err(Error::engine(format!(
                "codex opened the thread with the sandbox {}, which is wider than the posture {}",
                thread.sandbox, spec.posture
            )));
        }
        let in_force = ModelChoice { model: thread.model.clone(), effort: thread.effort.clone() };
        let stored = memory.defaults.clone().unwrap_or_else(|| in_force.clone());
        let defaults = ModelChoice {
            model: spec
                .model
                .as_deref()
                .or(layers.chosen("model"))
                .map_or(stored.model, String::from),
            effort: layers.chosen("model_reasoning_effort").map(String::from).or(stored.effort),
        };
        link.report(Report::Opened(Box::new(Opened {
            version: link.version.clone(),
            handle: thread.id.clone(),
            resumed: memory.handle.is_some() || memory.fork_of.is_some(),
            sandbox: sandbox.to_string(),
            approval_policy: confinement.approval_policy.to_string(),
            posture_note: posture::note(&layers, &self.loaded),
            began_in: self.plan.terms.began_in.clone(),
            model: Some(defaults.model.clone()),
            defaults: Some(defaults.clone()),
        })));
        let overridden = confinement
            .overridden()
            .into_iter()
            .map(|what| Message::new("setting_overridden", what));
        let warnings = Vec::from_iter(link.warnings.iter().cloned().chain(overridden));
        let mut open = Thread::new(thread.id, &self.plan, confinement, defaults, in_force);
        warnings.into_iter().for_each(|warning| open.warn(link, None, warning));
        open.is_strict = layers.is_openai();
        // On a remote server, another client could change the settings.
        open.is_sealed = thread.is_sealed && sandbox == thread.sandbox && spec.connect.is_none();
        open.unreported.remote_file = thread.file.clone().filter(|_| spec.connect.is_some());
        open.pick_up(link, &self.plan, thread.is_active, thread.file);
        Ok(OpenProgress::Open(Box::new(open)))
    }
}

fn last_turn(memory: &Memory) -> Option<&str> {
    memory.receipts.newest_first().next()?.engine_turn.as_deref()
}
