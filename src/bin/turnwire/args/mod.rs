//! The commands and their flags.

mod daemons;
#[cfg(any(feature = "acp", feature = "mcp"))]
mod doors;
mod engines;
mod managing;
mod sessions;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use turnwire::SessionId;

#[cfg(any(feature = "acp", feature = "mcp"))]
pub use self::doors::*;
pub use self::{daemons::*, engines::*, managing::*, sessions::*};

const EPILOGUE: &str = "\
Environment:
  TURNWIRE_DATA_DIR       Where sessions and config.toml are kept
  TURNWIRE_CODEX_BIN      The codex to run; likewise TURNWIRE_CLAUDE_BIN, TURNWIRE_OPENCODE_BIN and TURNWIRE_GEMINI_BIN
  TURNWIRE_TOKEN          The bearer token of `serve` and `hub`
  TURNWIRE_NATS           The default for --nats, which keeps a password out of the arguments
  TURNWIRE_CONNECT_TOKEN  The bearer token for --connect
  TURNWIRE_RECORD_FRAMES  A file for every frame, prompts included
  RUST_LOG                Diagnostics on stderr

Exit codes: 0 done, 1 failed, 2 bad usage or input, 3 engine missing or logged out,
4 passes only with weakened checks, 5 flaky or unverified, 130 interrupted";

/// Drive coding agents, with a durable transcript
#[derive(Parser)]
#[command(version, after_help = EPILOGUE)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Change a bound or a deadline, such as model_silence=2m
    #[arg(long = "limit", value_name = "NAME=VALUE", global = true, env = "TURNWIRE_LIMITS", value_delimiter = ',', value_parser = pair, display_order = 100)]
    pub limits: Vec<(String, String)>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Send one prompt and show its turn
    Run(Box<RunFlags>),
    /// Talk to an agent, with a line editor
    Chat(Box<ChatFlags>),
    /// Have an agent review the uncommitted changes, a branch or a commit
    Review(Box<ReviewFlags>),
    /// Have an agent mend a failed build, and prove it with a rerun
    Repair(Box<RepairFlags>),
    /// Put back the files that a repair's agent changed
    Undo {
        /// Its id, which `repair` printed and `sessions` lists
        repair: SessionId,
        /// Overwrite edits that were made after the repair
        #[arg(long)]
        force: bool,
    },
    /// Serve sessions over HTTP, with a page to work in
    Serve(Box<ServeFlags>),
    /// Run sessions on this machine for the hubs on a NATS server
    Host(Box<HostFlags>),
    /// Serve the sessions of every host on a NATS server, as `serve` does
    Hub(Box<HubFlags>),
    /// Be an editor's agent, by the Agent Client Protocol on stdio; sessions begin at the posture ask
    #[cfg(feature = "acp")]
    Acp(Box<AcpFlags>),
    /// Let another agent hand work to these, as an MCP server on stdio
    #[cfg(feature = "mcp")]
    Mcp(Box<McpFlags>),
    /// Tour the real codex with a scripted model; needs no account
    Demo(DemoFlags),
    #[command(flatten)]
    Manage(Manage),
    #[command(flatten)]
    Work(Work),
    #[command(flatten)]
    Inquiry(Inquiry),
    /// Check that each engine will work here
    Doctor(DoctorFlags),
    /// Install an engine from npm
    Install(InstallFlags),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn policy_flags(&self) -> Option<&PolicyFlags> {
        match self {
            Self::Serve(flags) => Some(&flags.policy),
            Self::Host(flags) => Some(&flags.policy),
            _ => None,
        }
    }

    pub fn keep(&self) -> Option<std::time::Duration> {
        match self {
            #[cfg(feature = "acp")]
            Self::Acp(flags) => flags.keep,
            _ => self.policy_flags()?.keep,
        }
    }

    /// `None` for a command that is no daemon.
    pub fn log_flags(&self) -> Option<&LogFlags> {
        match self {
            Self::Serve(flags) => Some(&flags.log),
            Self::Host(flags) => Some(&flags.log),
            Self::Hub(flags) => Some(&flags.log),
            _ => None,
        }
    }
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct RepairFlags {
    /// The build, run with no shell [default: the one detected]
    #[arg(last = true)]
    pub command: Vec<String>,
    /// Which of several detected builds to use, such as cargo or make
    #[arg(long, value_name = "NAME", conflicts_with = "command")]
    pub profile: Option<String>,
    /// A folder of the repository
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub cwd: PathBuf,
    /// The folder to build in, relative to --cwd
    #[arg(long, value_name = "SUBDIR")]
    pub dir: Option<PathBuf>,
    /// Ask for a change in your own words
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub request: Option<String>,
    /// Resolve the merge conflicts
    #[arg(long, group = "cause")]
    pub conflicts: bool,
    /// Repair a failed run of GitHub Actions, fetched with gh
    #[arg(long, value_name = "ID", group = "cause")]
    pub ci_run: Option<String>,
    /// Repair the CI failure whose log is in this file
    #[arg(long, value_name = "FILE", group = "cause")]
    pub ci_log: Option<PathBuf>,
    /// codex, claude or opencode; remembered for the repository
    #[arg(long)]
    pub engine: Option<String>,
    /// Let the agent act unasked, as far as the engine and mode allow; remembered
    #[arg(long, overrides_with = "no_auto_approve")]
    pub auto_approve: bool,
    /// Switch that off again
    #[arg(long)]
    pub no_auto_approve: bool,
    /// Feed a new failure back, up to this many tries in all
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub attempts: u32,
    /// Engine configuration; VALUE is TOML, else a string
    #[arg(short = 'c', long = "config", value_name = "KEY=VALUE", value_parser = pair)]
    pub config: Vec<(String, String)>,
    /// Let the agent ask you for more; it then loads your own config and rules
    #[arg(long)]
    pub interactive: bool,
    /// Open the network to commands in codex's sandbox
    #[arg(long)]
    pub network: bool,
    /// Work in a copy of the project, so that you can go on working
    #[arg(long, conflicts_with = "conflicts")]
    pub worktree: bool,
    /// Show the plan, the agent's arguments and its prompt, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Show the repository's engine and auto-approve, store those given, and run nothing
    #[arg(long, conflicts_with_all = ["command", "request", "cause", "dry_run"])]
    pub settings: bool,
    /// Start the agent without asking
    #[arg(short, long)]
    pub yes: bool,
    /// Print events as JSON Lines; with --dry-run or --settings, one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct DemoFlags {
    /// If codex is missing, install it in the data folder without asking
    #[arg(short, long, visible_alias = "install")]
    pub yes: bool,
}

#[derive(Args)]
pub struct DoctorFlags {
    /// Report on this engine alone
    #[arg(long)]
    pub engine: Option<String>,
    /// The folder whose configuration counts
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub cwd: PathBuf,
    /// Print one JSON array
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct InstallFlags {
    /// codex, claude, opencode, gemini, or an agent from config.toml
    pub engine: String,
    /// Install in the data folder instead of globally; needs no privileges
    #[arg(long)]
    pub local: bool,
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected a name, `=` and a value")?;
    Ok((name.trim().into(), value.trim().into()))
}
