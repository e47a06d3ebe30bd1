//! The dialect of any protocol, as one value that can be saved.

use serde::{Deserialize, Serialize};

use super::{acp::AcpConnection, claude::ClaudeConnection, codex, protocol::Dialect};

#[derive(Serialize, Deserialize)]
pub enum AnyDialect {
    Codex(Box<codex::Connection>),
    Claude(Box<ClaudeConnection>),
    Acp(Box<AcpConnection>),
}

impl AnyDialect {
    pub fn get(&mut self) -> &mut dyn Dialect {
        match self {
            Self::Codex(dialect) => &mut **dialect,
            Self::Claude(dialect) => &mut **dialect,
            Self::Acp(dialect) => &mut **dialect,
        }
    }
}
