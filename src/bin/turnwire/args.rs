//! The commands and their flags.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand};
use turnwire::{ApprovalPolicy, AskId, AskType, Posture, SessionId, WhichTurn};

use crate::logging::LogFormat;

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
pub enum Command {
    /// Send one prompt and show its turn
    Run(Box<RunFlags>),
    /// Talk to an agent, with a line editor
    Chat(Box<ChatFlags>),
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
    /// Tour the real codex with a scripted model; needs no account
    Demo(DemoFlags),
    #[command(flatten)]
    Manage(Manage),
    #[command(flatten)]
    Work(Work),
    /// Check that each engine will work here
    Doctor(DoctorFlags),
    /// Install an engine from npm
    Install(InstallFlags),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

impl Command {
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

#[derive(Subcommand)]
pub enum Manage {
    /// List sessions, newest first
    Sessions {
        /// Only those of this folder
        #[arg(long, value_name = "DIR")]
        cwd: Option<PathBuf>,
        /// Not only the newest 100
        #[arg(long)]
        all: bool,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show who runs each live session, and what it is waiting for
    Status {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print a session's transcript
    Log {
        session: SessionId,
        /// Begin after this event
        #[arg(long, value_name = "SEQ", default_value_t = 0)]
        after: u64,
        /// Go on printing new events
        #[arg(short, long)]
        follow: bool,
        /// Print events as JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Answer an ask, from any terminal
    Answer {
        session: SessionId,
        ask: AskId,
        /// accept, accept_for_session, decline or cancel; for questions, ID=TEXT for each; for a
        /// form, a JSON object; for a host tool, its output
        #[arg(value_name = "DECISION", required = true)]
        words: Vec<String>,
    },
    /// End the current turn; the queue goes on
    Interrupt { session: SessionId },
    /// End the current turn, the queue and every process of a session
    Stop { session: SessionId },
    /// Have the engine summarize a session, to free its context
    Compact { session: SessionId },
    /// Stop a session and delete its transcript, checkpoints and worktree
    Forget { session: SessionId },
    /// List an engine's models
    Models {
        #[arg(long, default_value = "codex")]
        engine: String,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
}

#[derive(Subcommand)]
pub enum Work {
    /// Print what a session has changed, as a patch for `git apply`
    Diff {
        session: SessionId,
        /// Only this turn: its id, its number, or last
        #[arg(long)]
        turn: Option<WhichTurn>,
        /// Only list the files
        #[arg(long)]
        stat: bool,
        /// Print one JSON object, with the patch and the files
        #[arg(long, conflicts_with = "stat")]
        json: bool,
    },
    /// Put the files and the agent's memory back to just before a turn
    Rewind {
        session: SessionId,
        /// Its id, its number, or last
        #[arg(required_unless_present = "undo")]
        turn: Option<WhichTurn>,
        /// Leave the memory; the agent is told at its next prompt
        #[arg(long)]
        files_only: bool,
        /// Leave the files
        #[arg(long, conflicts_with = "files_only")]
        memory_only: bool,
        /// Overwrite later edits, and go on past what has no copy
        #[arg(long)]
        force: bool,
        /// Take back the last rewind, or a repair's undo
        #[arg(long, conflicts_with_all = ["turn", "force", "memory_only"])]
        undo: bool,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Copy a session's memory into a new session, and print its id
    Fork {
        session: SessionId,
        /// The last turn that it remembers: its id, its number, or last
        #[arg(long, value_name = "TURN")]
        at: Option<WhichTurn>,
        /// Give it a checkout of its own, with the files as that turn left them
        #[arg(long)]
        worktree: bool,
    },
    /// Commit the work in a session's worktree
    Commit {
        session: SessionId,
        /// [default: the session's title]
        #[arg(short, long, allow_hyphen_values = true)]
        message: Option<String>,
    },
    /// Merge a session's branch into the project
    Merge { session: SessionId },
}

#[derive(Args)]
pub struct RunFlags {
    /// The prompt, or - to read it from stdin. With --resume and no prompt, what is queued runs
    pub prompt: Option<String>,
    /// Send a file along: an image, audio, a PDF or text, as far as the engine takes it
    #[arg(long, value_name = "FILE")]
    pub attach: Vec<PathBuf>,
    /// Make a retry harmless: the same key shows the first turn again
    #[arg(long)]
    pub key: Option<String>,
    /// Who answers asks: ask, accept or decline [default: ask on a terminal, else decline]
    #[arg(long, value_name = "POLICY")]
    pub approve: Option<ApprovalPolicy>,
    /// Join the running turn instead of waiting for a new one
    #[arg(long, requires = "resume")]
    pub steer: bool,
    /// The reasoning effort for this turn, such as low or high
    #[arg(long)]
    pub effort: Option<String>,
    /// Ask for an answer that fits the JSON Schema in this file
    #[arg(long, value_name = "FILE")]
    pub output_schema: Option<PathBuf>,
    /// Print events as JSON Lines
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub session: SessionFlags,
}

#[derive(Args)]
pub struct ChatFlags {
    /// Go on with the last session of this folder
    #[arg(long = "continue", conflicts_with_all = ["resume", "adopt"])]
    pub continue_last: bool,
    /// Who answers asks: ask, accept or decline
    #[arg(long, value_name = "POLICY", default_value = "ask")]
    pub approve: ApprovalPolicy,
    #[command(flatten)]
    pub session: SessionFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Session")]
pub struct SessionFlags {
    /// Go on with this session
    #[arg(long, value_name = "SESSION")]
    pub resume: Option<SessionId>,
    /// Go on with a thread that was begun in the engine itself
    #[arg(long, value_name = "THREAD", conflicts_with = "resume")]
    pub adopt: Option<String>,
    /// codex, claude, opencode, gemini, or an agent from config.toml [default: codex]
    #[arg(long)]
    pub engine: Option<String>,
    /// The folder to work in; with --resume, where the session's folder has moved [default: the current one]
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// converse, read-local, workspace-write, ask or unrestricted [default: read-local]
    #[arg(long)]
    pub posture: Option<Posture>,
    /// Let a posture that can write also write in this folder
    #[arg(long, value_name = "DIR")]
    pub add_dir: Vec<PathBuf>,
    /// Open the network to a posture that can write
    #[arg(long)]
    pub network: bool,
    /// Work in a checkout and on a branch of the session's own
    #[arg(long, conflicts_with = "resume")]
    pub worktree: bool,
    /// The branch, tag or commit that the worktree begins at [default: HEAD]
    #[arg(long, value_name = "REF", requires = "worktree")]
    pub base: Option<String>,
    /// The worktree's branch, which must be new [default: turnwire/SESSION]
    #[arg(long, value_name = "NAME", requires = "worktree")]
    pub branch: Option<String>,
    /// A shell command to run in the worktree first, outside any sandbox
    #[arg(long, value_name = "COMMAND", requires = "worktree")]
    pub setup: Option<String>,
    /// Take no checkpoints, and so give no true diff and no rewind of files
    #[arg(long)]
    pub no_checkpoints: bool,
    /// A codex profile: the file NAME.config.toml in codex's home
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// The model [default: the engine's]
    #[arg(long)]
    pub model: Option<String>,
    /// Engine configuration; VALUE is TOML, else a string
    #[arg(short = 'c', long = "config", value_name = "KEY=VALUE", value_parser = pair)]
    pub config: Vec<(String, String)>,
    /// Developer instructions, added to the engine's own
    #[arg(long, value_name = "TEXT")]
    pub instructions: Option<String>,
    /// Park these instead of refusing them: form, url, permissions
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    pub can_answer: Vec<AskType>,
    /// Use an app-server at ws://HOST:PORT or unix:///PATH
    #[arg(long, value_name = "URL")]
    pub connect: Option<String>,
    /// A file with the bearer token for --connect
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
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
    /// codex or opencode; remembered for the repository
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
pub struct ServeFlags {
    #[command(flatten)]
    pub log: LogFlags,
    #[command(flatten)]
    pub listen: ListenFlags,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
pub struct HostFlags {
    /// Its name among the hosts: letters, digits, _ and -
    #[arg(long)]
    pub name: String,
    /// A label that a new session can ask for
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
    /// Take no new session while this many are at work [default: 64]
    #[arg(long, value_name = "N")]
    pub capacity: Option<usize>,
    #[command(flatten)]
    pub log: LogFlags,
    #[command(flatten)]
    pub policy: PolicyFlags,
    #[command(flatten)]
    pub nats: NatsFlags,
}

#[derive(Args)]
pub struct HubFlags {
    /// How many servers of the cluster keep each stream [default: as it is; at first 1]
    #[arg(long, value_name = "N")]
    pub replicas: Option<usize>,
    /// How long NATS keeps events; 0 is for ever [default: as it is; at first 0]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub retention: Option<Duration>,
    #[command(flatten)]
    pub log: LogFlags,
    #[command(flatten)]
    pub listen: ListenFlags,
    #[command(flatten)]
    pub nats: NatsFlags,
}

#[derive(Args)]
#[command(next_help_heading = "NATS")]
pub struct NatsFlags {
    /// nats://[USER:PASSWORD@]HOST:PORT, or tls://…; separate several with commas
    #[arg(long, value_name = "URL", env = "TURNWIRE_NATS", hide_env_values = true)]
    pub nats: String,
    /// A .creds file to sign in with
    #[arg(long, value_name = "FILE")]
    pub nats_creds: Option<PathBuf>,
    /// Insist on TLS, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    pub nats_ca: Option<PathBuf>,
    /// Our own certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "nats_key")]
    pub nats_cert: Option<PathBuf>,
    /// Its key, in PEM
    #[arg(long, value_name = "FILE", requires = "nats_cert")]
    pub nats_key: Option<PathBuf>,
}

#[derive(Args)]
pub struct LogFlags {
    /// Write nothing but the log to stderr, in this format [default: text, after a link for the page]
    #[arg(long = "log", value_name = "FORMAT")]
    pub format: Option<LogFormat>,
}

#[derive(Args)]
pub struct ListenFlags {
    /// HOST:PORT, or a port on loopback; port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4747")]
    pub listen: String,
    /// Also answer under this host name, as behind a proxy
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    /// The largest body of a request [default: 64 MiB]
    #[arg(long, value_name = "BYTES")]
    pub max_body: Option<usize>,
    /// The most connections at once [default: 512]
    #[arg(long, value_name = "N")]
    pub max_connections: Option<usize>,
}

#[derive(Args)]
pub struct PolicyFlags {
    /// Allow sessions in this folder and below it
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub allow: Vec<PathBuf>,
    /// The widest posture; from `ask` up, callers can run any command as you
    /// [default: ask if --listen or --nats is on loopback, else workspace-write]
    #[arg(long, value_name = "POSTURE")]
    pub max_posture: Option<Posture>,
    /// Let callers set this key of an engine's configuration, and those below it
    #[arg(long, value_name = "KEY")]
    pub allow_config: Vec<String>,
    /// Codex's configuration for every repair, such as a custom provider
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub repair_config: Vec<(String, String)>,
    /// How long a repair goes on without its owner [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub owner_grace: Option<Duration>,
    /// How long running turns get to end after a signal [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub drain: Option<Duration>,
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
