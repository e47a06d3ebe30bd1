//! The name of a kind of engine.

use std::{borrow::Cow, convert::Infallible, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Names a kind of engine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "server", schemars(inline))]
pub struct Family(Cow<'static, str>);

impl Family {
    /// OpenAI's `codex`, driven through its app-server.
    pub const CODEX: Self = Self(Cow::Borrowed("codex"));

    /// Anthropic's Claude Code, driven through its stream-json pipe.
    pub const CLAUDE: Self = Self(Cow::Borrowed("claude"));
    /// OpenCode, driven through the Agent Client Protocol.
    pub const OPENCODE: Self = Self(Cow::Borrowed("opencode"));
    /// Google's Gemini CLI, driven through the Agent Client Protocol.
    pub const GEMINI: Self = Self(Cow::Borrowed("gemini"));

    /// The family called `name`. Whether it exists is checked when it is used.
    pub fn new(name: impl Into<String>) -> Self {
        Self(Cow::Owned(name.into()))
    }

    /// Its name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Family {
    type Err = Infallible;

    fn from_str(name: &str) -> Result<Self, Infallible> {
        Ok(Self::new(name))
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
