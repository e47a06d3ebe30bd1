//! The commands that act on sessions from outside a turn.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Subcommand};
use turnwire::{AskId, FeedCursor, SessionId, StatusFilter, WhichTurn};

use super::pair;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Manage {
    /// List sessions, newest first
    Sessions(ListFlags),
    /// Follow what happens in all sessions
    Feed(FeedFlags),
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
        /// With decline: tell the model why, or what to do instead
        #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
        message: Option<String>,
    },
    /// End the current turn; the queue goes on
    Interrupt { session: SessionId },
    /// End the current turn, the queue and every process of a session
    Stop { session: SessionId },
    /// Have the engine summarize a session, to free its context
    Compact { session: SessionId },
    /// Stop a session and delete its transcript, checkpoints and worktree
    Forget { session: SessionId },
    /// Give a session a title
    Rename {
        session: SessionId,
        #[arg(allow_hyphen_values = true)]
        title: String,
    },
    /// Forget every idle session that has not changed for some time
    Prune {
        /// Such as 30d
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        older_than: Duration,
    },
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
#[command(defer = true)]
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
pub struct ListFlags {
    /// Only those of this folder
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// Only those with these words in their title, or in one prompt, answer or command
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub search: Option<String>,
    /// idle, queued, running, waiting or held; or how the last turn ended, such as failed
    #[arg(long)]
    pub status: Option<StatusFilter>,
    /// Only those that have this value
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub meta: Vec<(String, String)>,
    /// The time to sort by
    #[arg(long, value_parser = ["created", "updated"], default_value = "created")]
    pub order: String,
    /// Not only the newest 100
    #[arg(long)]
    pub all: bool,
    /// Print one JSON array
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct FeedFlags {
    /// The cursor of an entry, or start for the oldest [default: now]
    #[arg(long, value_name = "CURSOR")]
    pub after: Option<FeedCursor>,
    /// Kinds of events, session or forgotten [default: all but deltas]
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    pub kinds: Vec<String>,
    /// Only sessions that have this value
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub meta: Vec<(String, String)>,
    /// Print entries as JSON Lines, each with its cursor
    #[arg(long)]
    pub json: bool,
}
