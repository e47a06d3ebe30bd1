//! What users add to an engine: skills and MCP servers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A set of instructions that a prompt can invoke.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Skill {
    /// The name to invoke it by.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// Its `SKILL.md`.
    pub path: PathBuf,
}

/// An MCP server, as one session has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct McpServer {
    /// Its name in the engine's settings.
    pub name: String,
    /// Whether the agent can use it.
    pub status: McpStatus,
    /// The names of its tools.
    pub tools: Vec<String>,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

words! {
    /// How an [`McpServer`] stands.
    McpStatus, "an MCP server's status" {
        /// It has not answered yet.
        Starting = "starting",
        /// It works.
        Connected = "connected",
        /// It waits for a login of its own.
        NeedsLogin = "needs_login",
        /// It did not start, or has ended.
        Failed = "failed",
        /// A setting or the session's posture keeps it off.
        Disabled = "disabled",
    }
}
