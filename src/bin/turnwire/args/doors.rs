//! The flags of `acp` and `mcp`.

use clap::Args;
use turnwire::Posture;

use super::SessionFlags;
use crate::exit::{Failure, Outcome};

#[cfg(feature = "acp")]
#[derive(Args)]
pub struct AcpFlags {
    /// The widest posture that is offered as a mode [default: ask, or --posture if that is wider]
    #[arg(long, value_name = "POSTURE")]
    pub max_posture: Option<Posture>,
    /// Let turns outlive the editor by this long, for it to load them again
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub keep: Option<std::time::Duration>,
    #[command(flatten)]
    pub session: SessionFlags,
}

#[cfg(feature = "mcp")]
#[derive(Args)]
pub struct McpFlags {
    /// The widest posture that an agent can be given
    #[arg(long, value_name = "POSTURE", default_value = "read-local")]
    pub max_posture: Posture,
    /// Allow agents in this folder and below it [default: --cwd, or the current one]
    #[arg(long, value_name = "DIR")]
    pub allow: Vec<std::path::PathBuf>,
    /// The most agents that are at work at once
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub max_agents: usize,
    /// How many levels of agents there may be below the caller; at 1 they can start none of their own
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub max_depth: u32,
    #[command(flatten)]
    pub session: SessionFlags,
}

impl SessionFlags {
    /// A front door's flags are for each session that it makes.
    pub fn check_for_door(&self, ceiling: Posture) -> Outcome<()> {
        if self.resume.is_some() || self.continue_last || self.adopt.is_some() {
            return Err(Failure::usage(
                "--resume, --continue and --adopt name one session, and here the client chooses",
            ));
        }
        match self.posture.filter(|posture| *posture > ceiling) {
            Some(posture) => {
                Err(Failure::usage(format!("--posture {posture} needs --max-posture {posture}")))
            }
            None => Ok(()),
        }
    }
}
