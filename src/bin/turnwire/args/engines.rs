//! The commands that ask an engine about itself.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use turnwire::SessionId;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Inquiry {
    /// Sign an engine in, with its own flow
    Login {
        #[arg(default_value = "codex")]
        engine: String,
        /// Use a browser on another device, as for a machine with no screen [default over SSH]
        #[arg(long)]
        device: bool,
        /// Print the link, and then the account, as JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Show an engine's login, plan and rate limits
    Account(EngineFlags),
    /// List an engine's own conversations, newest first, to go on with one by --adopt
    Threads {
        #[command(flatten)]
        flags: EngineFlags,
        /// Only those with these words in their title or first prompt
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        search: Option<String>,
        /// Only those in this folder or below it
        #[arg(long, value_name = "DIR")]
        cwd: Option<PathBuf>,
        /// Not only the newest 100
        #[arg(long)]
        all: bool,
    },
    /// List the skills that --skill can invoke
    Skills {
        #[command(flatten)]
        flags: EngineFlags,
        /// The folder whose skills count
        #[arg(long, value_name = "DIR", default_value = ".")]
        cwd: PathBuf,
    },
    /// Find files by a part of their paths, as @ does in chat
    Files {
        /// Letters that the path has, in order
        text: String,
        /// The folder to look in
        #[arg(long, value_name = "DIR", default_value = ".")]
        cwd: PathBuf,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Start a session's MCP servers, and show how they stand
    McpServers {
        session: SessionId,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub struct EngineFlags {
    /// The engine to ask
    #[arg(long, default_value = "codex")]
    pub engine: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}
