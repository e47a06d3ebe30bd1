//! The family table: how each engine is found, launched and resumed, and what it accepts.

mod agent;
pub mod claude;
pub mod claude_conversation;
pub mod codex;
pub mod files;
mod gemini;
pub mod opencode;
mod relocate;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use futures::future::BoxFuture;

pub use self::{agent::AcpAgent, files::LaunchFiles};
use super::outside::OUTSIDE;
use crate::{
    EngineInfo, Error, ErrorKind, Family, Limits, Posture, PostureInfo, Result, SessionSpec,
    driver::{
        self, boundary::Boundary, dialects::AnyDialect, memory::Memory, protocol::Opening,
        terms::Terms,
    },
    process::Launch,
    vocabulary::Environment,
};

const IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const AUDIO: [&str; 4] = ["audio/wav", "audio/mpeg", "audio/mp4", "audio/ogg"];

pub struct FamilyRow {
    pub family: Family,
    pub binary: String,
    /// The variable that moves its home folder.
    pub home_variable: Option<&'static str>,
    pub npm_package: Option<String>,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub protocol: Protocol,
    /// Adds one session's own arguments and variables to a launch, and its own terms.
    pub prepare: for<'a> fn(&'a mut Launch, &'a mut Opening) -> BoxFuture<'a, Result<()>>,
    /// Finds where a copy of the conversation is to end, to be without these turns, which are its last.
    /// `None` if nothing before them is saved under its own handle. It may block.
    pub pin: Pin,
    /// The media types that it carries, besides text.
    pub media: Vec<&'static str>,
    pub abilities: &'static [Ability],
    pub postures: Vec<PostureSettings>,
    /// Whether a sandbox or our choice of its tools holds it to a posture.
    pub is_enforced: bool,
    pub login: LoginCommands,
}

/// A [`Memory::fork_point`].
pub struct ForkPoint(pub Option<String>);

pub type Pin = fn(&Environment, &Memory, &[String]) -> Result<Option<ForkPoint>>;

/// For an engine that is told the first turn to leave out.
fn before_first(_: &Environment, memory: &Memory, without: &[String]) -> Result<Option<ForkPoint>> {
    Ok(memory.handle.is_some().then(|| ForkPoint(without.first().cloned())))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    AppServer,
    StreamJson,
    Acp,
}

/// What not every family can do.
#[derive(Clone, Copy, PartialEq)]
pub enum Ability {
    Steer,
    Fork,
    Rewind,
    Compact,
    TurnOptions,
    HostTools,
    Instructions,
    Configuration,
    Connect,
    Requests,
    AddDirs,
    Network,
    Profile,
    TokenBudget,
    UsdBudget,
    Plan,
    Review,
    Skills,
    McpServers,
    Threads,
    Account,
    Login,
}

impl Ability {
    /// Its word for programs, and its words for people.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Steer => ("steer", "steering"),
            Self::Fork => ("fork", "forking"),
            Self::Rewind => ("rewind", "going back in its memory"),
            Self::Compact => ("compact", "compaction"),
            Self::TurnOptions => ("turn_options", "a model, effort or output schema for one turn"),
            Self::HostTools => ("host_tools", "host tools"),
            Self::Instructions => ("instructions", "developer instructions"),
            Self::Configuration => ("config", "configuration for one session"),
            Self::Connect => ("connect", "a remote server"),
            Self::Requests => ("models", "a model list or raw requests"),
            Self::AddDirs => ("add_dirs", "further writable folders"),
            Self::Network => ("network", "opening the network"),
            Self::Profile => ("profile", "profiles"),
            Self::Plan => ("plan", "plan mode"),
            Self::Review => ("review", "reviews"),
            Self::Skills => ("skills", "listing or invoking skills"),
            Self::McpServers => ("mcp_servers", "telling how its MCP servers stand"),
            Self::Threads => ("threads", "listing its conversations"),
            Self::Account => ("account", "showing its account"),
            Self::Login => ("login", "a login by link"),
            Self::TokenBudget => {
                ("token_budget", "a budget of tokens, which it does not count during a turn")
            }
            Self::UsdBudget => {
                ("usd_budget", "a budget in dollars, which it does not count during a turn")
            }
        }
    }
}

/// How a family keeps one posture. Codex's dialect works these out for itself.
pub struct PostureSettings {
    pub posture: Posture,
    pub arguments: Vec<String>,
    pub note: Option<&'static str>,
}

pub struct LoginCommands {
    /// Arguments that exit with 0 when it is logged in. Codex is asked through its protocol instead.
    #[cfg_attr(not(feature = "doctor"), allow(dead_code))]
    pub check: Vec<String>,
    pub command: Option<String>,
}

pub fn built_in() -> Vec<Arc<FamilyRow>> {
    [codex::row(), claude::row(), opencode::row(), gemini::row()].map(Arc::new).into()
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

fn posture_settings(
    posture: Posture,
    arguments: &str,
    note: Option<&'static str>,
) -> PostureSettings {
    PostureSettings { posture, arguments: words(arguments), note }
}

impl FamilyRow {
    /// The variable that names its binary.
    pub fn binary_variable(&self) -> String {
        format!("TURNWIRE_{}_BIN", self.family.as_str().to_uppercase().replace('-', "_"))
    }

    pub fn require(&self, ability: Ability) -> Result<()> {
        if self.abilities.contains(&ability) {
            return Ok(());
        }
        let message = format!("{} does not support {}", self.family, ability.names().1);
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Whether a turn's options go on the engine's command line, so that they must be known at its launch.
    pub fn takes_options_at_launch(&self) -> bool {
        self.protocol == Protocol::StreamJson
    }

    pub fn info(&self, installed: bool, login_command: Option<String>) -> EngineInfo {
        let posture = |posture_settings: &PostureSettings| PostureInfo {
            posture: posture_settings.posture,
            note: posture_settings.note.map(String::from),
            enforced: self.is_enforced,
        };
        EngineInfo {
            engine: self.family.clone(),
            installed,
            login_command,
            postures: self.postures.iter().map(posture).collect(),
            media: self.media.iter().map(|media| (*media).into()).collect(),
            abilities: self.abilities.iter().map(|ability| ability.names().0.into()).collect(),
        }
    }

    pub fn posture_settings(&self, posture: Posture) -> Result<&PostureSettings> {
        self.postures
            .iter()
            .find(|posture_settings| posture_settings.posture == posture)
            .ok_or_else(|| {
                let kept: Vec<_> = self
                    .postures
                    .iter()
                    .map(|posture_settings| posture_settings.posture.as_str())
                    .collect();
                let message = format!(
                    "{} cannot keep the posture {posture}; it has: {}",
                    self.family,
                    kept.join(", ")
                );
                Error::new(ErrorKind::Unsupported, message)
            })
    }

    pub fn terms(&self, spec: &SessionSpec, login_advice: String) -> Result<Terms> {
        let posture = spec.posture;
        Ok(Terms {
            sandbox: "none".into(),
            approval_policy: if posture == Posture::Ask { "on-request" } else { "never" }.into(),
            note: self.posture_settings(posture)?.note.map(String::from),
            login_advice,
            boundary: Some(Boundary::of(spec, OUTSIDE)),
            ..Terms::default()
        })
    }

    pub fn install_advice(&self) -> String {
        let install = self
            .npm_package
            .as_ref()
            .map_or("install it".into(), |_| format!("run `turnwire install {}`", self.family));
        format!("{install}, or set {} to its path", self.binary_variable())
    }

    pub fn dialect(&self, now: Instant, limits: Arc<Limits>) -> AnyDialect {
        match self.protocol {
            Protocol::AppServer => {
                AnyDialect::Codex(driver::codex::Connection::new(now, limits).into())
            }
            Protocol::StreamJson => {
                AnyDialect::Claude(driver::claude::ClaudeConnection::new(now, limits).into())
            }
            Protocol::Acp => AnyDialect::Acp(driver::acp::AcpConnection::new(now, limits).into()),
        }
    }
}
