//! The flags of `run`, `review` and `chat`.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use turnwire::{ApprovalPolicy, AskType, Budget, Posture, ReviewTarget, SessionId};

use super::pair;

#[derive(Args, Default)]
pub struct RunFlags {
    /// The prompt, or - to read it from stdin. With --resume and no prompt, what is queued runs
    pub prompt: Option<String>,
    /// Send a file along: an image, audio, a PDF or text, as far as the engine takes it
    #[arg(long, value_name = "FILE")]
    pub attach: Vec<PathBuf>,
    /// Make a retry harmless: the same key shows the first turn again
    #[arg(long)]
    pub key: Option<String>,
    /// Who answers asks: ask, accept or decline [default: ask on a terminal or with --ask-timeout, else decline]
    #[arg(long, value_name = "POLICY")]
    pub approve: Option<ApprovalPolicy>,
    /// Join the running turn instead of waiting for a new one
    #[arg(long, requires = "earlier")]
    pub steer: bool,
    /// The reasoning effort for this turn, such as low or high
    #[arg(long)]
    pub effort: Option<String>,
    /// Ask for an answer that fits the JSON Schema in this file
    #[arg(long, value_name = "FILE")]
    pub output_schema: Option<PathBuf>,
    /// Have the agent plan, and edit nothing
    #[arg(long, conflicts_with_all = ["steer", "output_schema"])]
    pub plan: bool,
    /// Invoke one of those that `skills` lists
    #[arg(long, value_name = "NAME")]
    pub skill: Vec<String>,
    #[arg(skip)]
    pub review: Option<ReviewTarget>,
    /// Print events as JSON Lines
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub session: SessionFlags,
}

#[derive(Args)]
pub struct ReviewFlags {
    /// What to look for
    pub prompt: Option<String>,
    /// Review all that has changed since the checkout left this branch
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// Review this commit
    #[arg(long, value_name = "SHA", conflicts_with = "base")]
    pub commit: Option<String>,
    /// Review as a turn of this session, which can then mend what was found
    #[arg(long, value_name = "SESSION")]
    pub resume: Option<SessionId>,
    /// codex or claude [default: codex]
    #[arg(long)]
    pub engine: Option<String>,
    /// The folder whose changes count [default: the current one]
    #[arg(long, value_name = "DIR", conflicts_with = "resume")]
    pub cwd: Option<PathBuf>,
    /// The model [default: the engine's]
    #[arg(long, conflicts_with = "resume")]
    pub model: Option<String>,
    /// The reasoning effort, such as low or high
    #[arg(long)]
    pub effort: Option<String>,
    /// Engine configuration; VALUE is TOML, else a string
    #[arg(short = 'c', long = "config", value_name = "KEY=VALUE", value_parser = pair, conflicts_with = "resume")]
    pub config: Vec<(String, String)>,
    /// Interrupt it if it goes on past this, such as tokens=200000,time=10m
    #[arg(long, value_name = "LIMITS")]
    pub budget: Option<Budget>,
    /// Print events as JSON Lines; the one of the kind `review` has the findings
    #[arg(long)]
    pub json: bool,
}

impl From<ReviewFlags> for RunFlags {
    fn from(flags: ReviewFlags) -> Self {
        let ReviewFlags {
            prompt,
            base,
            commit,
            resume,
            engine,
            cwd,
            model,
            effort,
            config,
            budget,
            json,
        } = flags;
        let target = base.map(ReviewTarget::Base).or(commit.map(ReviewTarget::Commit));
        let unattended = UnattendedFlags { budget, ..Default::default() };
        Self {
            prompt: prompt.or(Some(String::new())),
            review: target.or(Some(ReviewTarget::Uncommitted)),
            effort,
            json,
            session: SessionFlags {
                resume,
                engine,
                cwd,
                model,
                config,
                unattended,
                ..Default::default()
            },
            ..Self::default()
        }
    }
}

#[derive(Args)]
pub struct ChatFlags {
    /// Who answers asks: ask, accept or decline
    #[arg(long, value_name = "POLICY", default_value = "ask")]
    pub approve: ApprovalPolicy,
    /// Have the agent answer the first message with a plan, and edit nothing
    #[arg(long)]
    pub plan: bool,
    /// Invoke this skill with the first message
    #[arg(long, value_name = "NAME")]
    pub skill: Vec<String>,
    #[command(flatten)]
    pub session: SessionFlags,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Session")]
pub struct SessionFlags {
    /// Go on with this session
    #[arg(long, value_name = "SESSION", group = "earlier")]
    pub resume: Option<SessionId>,
    /// Go on with the last session of this folder
    #[arg(long = "continue", group = "earlier", conflicts_with_all = ["adopt", "worktree"])]
    pub continue_last: bool,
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
    /// Name the session [default: the start of its first prompt]
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,
    /// Keep a value with the session, to find it by; an empty one removes the key
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub meta: Vec<(String, String)>,
    #[command(flatten)]
    pub unattended: UnattendedFlags,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Budgets and rules")]
pub struct UnattendedFlags {
    /// Interrupt a turn that goes on past this, such as tokens=200000,tool_calls=50,time=30m,usd=2
    #[arg(long, value_name = "LIMITS")]
    pub budget: Option<Budget>,
    /// The same for all turns together; the queue is then held until it is raised, or set to none
    #[arg(long, value_name = "LIMITS")]
    pub session_budget: Option<Budget>,
    /// Accept commands that begin with these words, such as 'npm test'
    #[arg(long, value_name = "PREFIX", value_parser = words)]
    pub accept_command: Vec<Words>,
    /// Decline commands that begin with these words
    #[arg(long, value_name = "PREFIX", value_parser = words)]
    pub decline_command: Vec<Words>,
    /// Replace the session's rules with the JSON list in this file
    #[arg(long, value_name = "FILE")]
    pub rules: Option<PathBuf>,
    /// Decline each ask that nobody answers within this time; 0s waits for ever
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub ask_timeout: Option<Duration>,
}

/// Under this name clap takes the list for one value.
type Words = Vec<String>;

fn words(text: &str) -> Result<Words, &'static str> {
    shlex::split(text)
        .filter(|words| !words.is_empty())
        .ok_or("expected the first words of a command, quoted as in a shell")
}
