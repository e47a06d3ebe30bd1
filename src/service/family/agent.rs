//! The row of an ACP agent that a user adds.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{AUDIO, FamilyRow, IMAGES, LoginCommands, Protocol, posture_settings};
use crate::{Family, Posture};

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

impl FamilyRow {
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
            prepare: |_, _| Box::pin(async { Ok(()) }),
            pin: super::before_first,
            media: [IMAGES, AUDIO].concat(),
            abilities: &[],
            postures: vec![
                posture_settings(Posture::ReadLocal, "", Some(declines)),
                posture_settings(Posture::Ask, "", Some(parks)),
                posture_settings(Posture::Unrestricted, "", None),
            ],
            is_enforced: false,
            login: LoginCommands { check: Vec::new(), command: agent.login },
        }
    }
}
