//! The family table: how each engine is found, launched and resumed, and what it accepts.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use serde::Deserialize;

use super::boundary;
use crate::{
    EngineInfo, Error, ErrorKind, Family, Limits, Posture, PostureInfo, Result, SessionSpec,
    driver::{
        acp, claude, codex,
        protocol::{Dialect, PathRule, Terms},
    },
    wire::opencode,
};

const IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const AUDIO: [&str; 4] = ["audio/wav", "audio/mpeg", "audio/mp4", "audio/ogg"];

pub struct Row {
    pub family: Family,
    pub binary: String,
    /// The variable that moves its home folder.
    pub home_variable: Option<&'static str>,
    pub npm_package: Option<String>,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub protocol: Protocol,
    pub resume: Resume,
    pub settings: Settings,
    /// The media types that it carries, besides text.
    pub media: Vec<&'static str>,
    pub abilities: &'static [Ability],
    pub postures: Vec<Stance>,
    /// Whether a sandbox or our choice of its tools holds it to a posture.
    pub is_enforced: bool,
    pub login: Login,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    AppServer,
    StreamJson,
    Acp,
}

/// How an engine gets its memory back.
pub enum Resume {
    /// The handle goes to `thread/resume`, on a process that many sessions share.
    Thread,
    /// The handle is spliced into the command line: one that we mint after `first`, later after `again`.
    Argv { first: &'static str, again: &'static str },
    /// The handle goes to `session/load`.
    Load,
}

/// Where a session's model and configuration go, when not through the protocol.
pub enum Settings {
    Protocol,
    ModelFlag(&'static str),
    OpenCodeEnvironment,
}

/// What not every family can do.
#[derive(Clone, Copy, PartialEq)]
pub enum Ability {
    Steer,
    Fork,
    Compact,
    TurnOptions,
    HostTools,
    Instructions,
    Configuration,
    Connect,
    Requests,
}

impl Ability {
    /// Its word for programs, and its words for people.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Steer => ("steer", "steering"),
            Self::Fork => ("fork", "forking"),
            Self::Compact => ("compact", "compaction"),
            Self::TurnOptions => ("turn_options", "a model, effort or output schema for one turn"),
            Self::HostTools => ("host_tools", "host tools"),
            Self::Instructions => ("instructions", "developer instructions"),
            Self::Configuration => ("config", "configuration for one session"),
            Self::Connect => ("connect", "a remote server"),
            Self::Requests => ("models", "a model list or raw requests"),
        }
    }
}

/// How a family keeps one posture. Codex's dialect works these out for itself.
pub struct Stance {
    pub posture: Posture,
    pub arguments: Vec<String>,
    pub note: Option<&'static str>,
}

pub struct Login {
    /// Arguments that exit with 0 when it is logged in. Codex is asked through its protocol instead.
    #[cfg_attr(not(feature = "doctor"), allow(dead_code))]
    pub check: Vec<String>,
    pub command: Option<String>,
}

/// Describes an agent that speaks the Agent Client Protocol on stdio, for
/// [`Config::agent`](crate::Config::agent). It deserializes from `command`, `args`, `env`, `npm`
/// and `login`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct AcpAgent {
    command: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    npm: Option<String>,
    login: Option<String>,
}

impl AcpAgent {
    /// An agent run as `command`, a name to search for or a path, with these arguments.
    pub fn new(
        command: impl Into<String>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            command: command.into(),
            args: args.into_iter().map(Into::into).collect(),
            env: BTreeMap::new(),
            npm: None,
            login: None,
        }
    }

    /// Adds a variable to its environment.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Names the npm package that installs it.
    pub fn npm(mut self, package: impl Into<String>) -> Self {
        self.npm = Some(package.into());
        self
    }

    /// Names the command to tell people to run when it is logged out.
    pub fn login(mut self, command: impl Into<String>) -> Self {
        self.login = Some(command.into());
        self
    }
}

pub fn built_in() -> Vec<Arc<Row>> {
    [codex(), claude(), opencode()].map(Arc::new).into()
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

fn stance(posture: Posture, arguments: &str, note: Option<&'static str>) -> Stance {
    Stance { posture, arguments: words(arguments), note }
}

fn codex() -> Row {
    use Ability::*;
    use Posture::*;
    Row {
        family: Family::CODEX,
        binary: "codex".into(),
        home_variable: Some("CODEX_HOME"),
        npm_package: Some("@openai/codex".into()),
        arguments: words("app-server"),
        environment: BTreeMap::new(),
        protocol: Protocol::AppServer,
        resume: Resume::Thread,
        settings: Settings::Protocol,
        media: [IMAGES, AUDIO].concat(),
        abilities: &[
            Steer,
            Fork,
            Compact,
            TurnOptions,
            HostTools,
            Instructions,
            Configuration,
            Connect,
            Requests,
        ],
        postures: [Converse, ReadLocal, WorkspaceWrite, Ask, Unrestricted]
            .map(|posture| stance(posture, "", None))
            .into(),
        is_enforced: true,
        login: Login { check: Vec::new(), command: Some("codex login".into()) },
    }
}

/// `--restricted` and `--setting-sources user` each keep a project's hooks from starting, and
/// `--strict-mcp-config` its MCP servers. Claude Code remembers none of the flags on resume.
fn claude() -> Row {
    let no_commands =
        "Claude Code has no sandbox here, so it may edit the workspace and run no command.";
    let asks_first = "Claude Code has no sandbox here. It asks before each edit and each command, except those \
                      that it takes for read-only, and an accepted command can do anything.";
    Row {
        family: Family::CLAUDE,
        binary: "claude".into(),
        home_variable: Some("CLAUDE_CONFIG_DIR"),
        npm_package: Some("@anthropic-ai/claude-code".into()),
        arguments: words(
            "--print --verbose --input-format stream-json --output-format stream-json --include-partial-messages \
             --permission-prompt-tool stdio --disable-slash-commands --strict-mcp-config",
        ),
        environment: BTreeMap::new(),
        protocol: Protocol::StreamJson,
        resume: Resume::Argv { first: "--session-id", again: "--resume" },
        settings: Settings::ModelFlag("--model"),
        media: [&IMAGES[..], &["application/pdf"]].concat(),
        abilities: &[Ability::Instructions],
        postures: vec![
            stance(Posture::Converse, "--restricted --tools=", None),
            stance(Posture::ReadLocal, "--restricted --tools=Read,Glob,Grep", None),
            stance(
                Posture::WorkspaceWrite,
                "--restricted --tools=Read,Glob,Grep,Edit,Write --permission-mode acceptEdits",
                Some(no_commands),
            ),
            stance(
                Posture::Ask,
                "--restricted --tools=Read,Glob,Grep,Edit,Write,Bash,AskUserQuestion",
                Some(asks_first),
            ),
            stance(
                Posture::Unrestricted,
                "--setting-sources user --permission-mode bypassPermissions",
                None,
            ),
        ],
        is_enforced: true,
        login: Login { check: words("auth status"), command: Some("claude auth login".into()) },
    }
}

fn opencode() -> Row {
    let tools_only = "OpenCode's permissions are no sandbox: they only choose its tools, and your own plugins and MCP servers still start.";
    let no_commands =
        "OpenCode's permissions are no sandbox, so it may edit the workspace and run no command.";
    let asks_first = "OpenCode's permissions are no sandbox. It asks before each edit and each command, and an accepted command can do anything.";
    let agent = AcpAgent::new("opencode", ["acp"]).npm("opencode-ai").login("opencode auth login");
    let row = Row::of_agent(Family::OPENCODE, agent);
    Row {
        settings: Settings::OpenCodeEnvironment,
        media: IMAGES.into(),
        abilities: &[Ability::Configuration],
        postures: vec![
            stance(Posture::Converse, "", Some(tools_only)),
            stance(Posture::ReadLocal, "", Some(tools_only)),
            stance(Posture::WorkspaceWrite, "", Some(no_commands)),
            stance(Posture::Ask, "", Some(asks_first)),
            stance(Posture::Unrestricted, "", None),
        ],
        is_enforced: true,
        login: Login { check: words("auth list"), ..row.login },
        ..row
    }
}

impl Row {
    pub fn of_agent(family: Family, agent: AcpAgent) -> Self {
        let declines = "There is no sandbox. Whatever this agent asks to do is declined, but whatever it does without asking is not stopped.";
        let parks = "There is no sandbox. Whatever this agent does without asking is not stopped.";
        Self {
            family,
            binary: agent.command,
            home_variable: None,
            npm_package: agent.npm,
            arguments: agent.args,
            environment: agent.env,
            protocol: Protocol::Acp,
            resume: Resume::Load,
            settings: Settings::Protocol,
            media: [IMAGES, AUDIO].concat(),
            abilities: &[],
            postures: vec![
                stance(Posture::ReadLocal, "", Some(declines)),
                stance(Posture::Ask, "", Some(parks)),
                stance(Posture::Unrestricted, "", None),
            ],
            is_enforced: false,
            login: Login { check: Vec::new(), command: agent.login },
        }
    }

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

    pub fn info(&self, installed: bool) -> EngineInfo {
        let posture = |stance: &Stance| PostureInfo {
            posture: stance.posture,
            note: stance.note.map(String::from),
            enforced: self.is_enforced,
        };
        EngineInfo {
            engine: self.family.clone(),
            installed,
            login_command: self.login.command.clone(),
            postures: self.postures.iter().map(posture).collect(),
            media: self.media.iter().map(|media| (*media).into()).collect(),
            abilities: self.abilities.iter().map(|ability| ability.names().0.into()).collect(),
        }
    }

    pub fn stance(&self, posture: Posture) -> Result<&Stance> {
        self.postures.iter().find(|stance| stance.posture == posture).ok_or_else(|| {
            let kept: Vec<_> = self.postures.iter().map(|stance| stance.posture.as_str()).collect();
            let message = format!(
                "{} cannot keep the posture {posture}; it has: {}",
                self.family,
                kept.join(", ")
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    pub fn terms(&self, spec: &SessionSpec) -> Result<Terms> {
        let (posture, folder) = (spec.posture, spec.cwd.clone());
        let may_edit: PathRule = Arc::new(move |path| boundary::may_edit(&folder, path));
        Ok(Terms {
            sandbox: "none".into(),
            approval_policy: if posture == Posture::Ask { "on-request" } else { "never" }.into(),
            note: self.stance(posture)?.note.map(String::from),
            mode: matches!(self.settings, Settings::OpenCodeEnvironment)
                .then(|| opencode::AGENT.into()),
            login_advice: self.login_advice(),
            may_edit: (posture == Posture::WorkspaceWrite).then_some(may_edit),
        })
    }

    pub fn login_advice(&self) -> String {
        self.login
            .command
            .as_ref()
            .map_or("log in with its own command".into(), |command| format!("run `{command}`"))
    }

    pub fn install_advice(&self) -> String {
        let install = self
            .npm_package
            .as_ref()
            .map_or("install it".into(), |_| format!("run `turnwire install {}`", self.family));
        format!("{install}, or set {} to its path", self.binary_variable())
    }

    pub fn dialect(&self, now: Instant, limits: Arc<Limits>) -> Box<dyn Dialect> {
        match self.protocol {
            Protocol::AppServer => Box::new(codex::Connection::new(now, limits)),
            Protocol::StreamJson => Box::new(claude::Pipe::new(now, limits)),
            Protocol::Acp => Box::new(acp::Client::new(now, limits)),
        }
    }
}
