//! What callers send. An unknown key is refused, so that no option is silently ignored.
//!
//! The doc comments here become the descriptions in `openapi.json`.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::problem::{Problem, Reply};
use crate::{
    ApprovalPolicy, AskType, Decision, Family, LoginFlow, Mode, Posture, ReviewTarget, SessionId,
    TurnId, vocabulary::MAX_NAME_BYTES,
};

pub const LIST_PAGE: usize = 100;
const LONGEST_PAGE: usize = 1000;

pub type EngineSettings = BTreeMap<String, Value>;

/// A struct's keys in the order written, which a schema does not keep. Generated clients take a query's
/// parameters in that order, so a new one goes last.
pub trait Keys {
    const KEYS: &[&str];
}

/// Declares structs whose `optional` fields are each an `Option`, left out of the JSON when absent.
/// They are sent on to hosts, and an older host refuses a key that it does not know even if it is `null`.
macro_rules! bodies {
    ($($(#[$meta:meta])* $name:ident {
        $(required { $($(#[$required_meta:meta])* $required:ident: $required_type:ty,)* })?
        $(optional { $($(#[$optional_meta:meta])* $optional:ident: $optional_type:ty,)* })?
    })*) => {$(
        #[derive(Clone, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        $(#[$meta])*
        pub struct $name {
            $($($(#[$required_meta])* pub $required: $required_type,)*)?
            $($(
                $(#[$optional_meta])*
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $optional: Option<$optional_type>,
            )*)?
        }

        impl Keys for $name {
            const KEYS: &[&str] = &[$($(stringify!($required),)*)? $($(stringify!($optional),)*)?];
        }
    )*};
}

bodies! {
    NewSession {
        required {
            /// A relative folder starts from the first one that is allowed.
            cwd: PathBuf,
        }
        optional {
            id: SessionId,
            /// The default is `codex`.
            engine: Family,
            /// The host to use; by default any that fits.
            host: String,
            /// The labels that the host must have.
            labels: BTreeMap<String, String>,
            posture: Posture,
            #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
            model: String,
            instructions: String,
            /// Keys of the engine's configuration, from the server's allow-list.
            config: EngineSettings,
            tools: Vec<Tool>,
            /// Those of `form`, `url` and `permissions` that are to be parked instead of refused.
            can_answer: Vec<AskType>,
            /// The engine's id for a conversation to continue. It needs --max-posture ask.
            #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
            adopt: String,
            /// Further folders that a writable posture may write in. Each must be inside the allowed folders.
            add_dirs: Vec<PathBuf>,
            /// Opens the network to a writable posture. It needs --max-posture ask.
            network: bool,
            /// A codex profile. It needs --max-posture ask.
            #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
            profile: String,
            /// Gives it a checkout and a branch of its own. The repository's root must be inside the allowed folders.
            worktree: NewWorktree,
            /// False switches off the checkpoints around each turn.
            checkpoints: bool,
            /// For all its turns together. Once that is spent, its queue is held until an amendment raises it.
            budget: NewBudget,
            rules: Vec<NewRule>,
            /// Declines each ask that nobody answers within this time.
            ask_timeout: Time,
            /// The default is the start of its first prompt.
            #[schemars(length(min = 1))]
            title: String,
            /// Values of the caller's own, by which lists and the feed can filter.
            meta: BTreeMap<String, String>,
        }
    }
    /// Each limit is above 0, and at most the server's ceiling.
    NewBudget {
        optional {
            /// Input and output together, cached input included.
            #[schemars(range(min = 1))]
            tokens: u64,
            #[schemars(range(min = 1))]
            tool_calls: u64,
            /// Waiting for an answer to an ask does not count.
            seconds: f64,
            usd: f64,
        }
    }
    /// It needs one of `command`, `path`, `tool` and `script`. A decline beats an accept.
    NewRule {
        required {
            #[schemars(with = "String", extend("enum" = ["accept", "decline"]))]
            decision: Decision,
        }
        optional {
            /// The words that a command begins with.
            command: Vec<String>,
            /// A glob for files. A relative one starts at the session's folder.
            path: String,
            /// A glob for the name of a tool; that of an MCP tool is `SERVER.TOOL`.
            tool: String,
            /// The exact text of a script.
            script: String,
            /// What a decline tells the model.
            message: String,
        }
    }
    NewWorktree {
        optional {
            /// A branch, tag or commit. The default is the project's HEAD.
            #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
            base: String,
            /// It must be new. The default is `turnwire/SESSION`.
            #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
            branch: String,
            /// A shell command to run there first, outside any sandbox. It needs --max-posture ask.
            #[schemars(length(min = 1))]
            setup: String,
        }
    }
    ChosenTurn {
        optional {
            /// A turn's id, its number, or `last`. The default is the whole session.
            #[schemars(pattern(r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,95}$"))]
            turn: String,
        }
    }
    /// It needs `turn` or `undo`.
    Rewinding {
        optional {
            /// The first turn to take back.
            turn: TurnName,
            /// Take back the last rewind, or a repair's undo.
            undo: bool,
            files_only: bool,
            memory_only: bool,
            /// Overwrite later edits, and go on past what has no copy.
            force: bool,
        }
    }
    Forking {
        optional {
            /// Not needed.
            owner: String,
            /// The last turn that it remembers.
            at: TurnName,
            /// Gives it a checkout of its own, with the files as that turn left them.
            worktree: bool,
        }
    }
    Committing {
        optional {
            /// The default is the session's title.
            #[schemars(length(min = 1))]
            message: String,
        }
    }
    /// A tool that the caller runs. Each call is parked as an ask.
    Tool {
        required {
            #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
            name: String,
            description: String,
            /// The JSON Schema of its arguments.
            input_schema: Value,
        }
    }
    /// The settings to change. Each means what it does for a new session. Only `budget`, `rules`,
    /// `ask_timeout`, `title` and `meta` can change while it has an engine.
    Amendment {
        optional {
            posture: Posture,
            #[serde(deserialize_with = "not_null")]
            #[schemars(with = "String")]
            #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
            model: String,
            #[serde(deserialize_with = "not_null")]
            #[schemars(with = "String")]
            instructions: String,
            config: EngineSettings,
            /// Where the session's folder has moved.
            cwd: PathBuf,
            add_dirs: Vec<PathBuf>,
            network: bool,
            #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
            profile: String,
            checkpoints: bool,
            /// Replaces the whole budget.
            budget: NewBudget,
            /// Replaces all the rules.
            rules: Vec<NewRule>,
            /// 0 waits for ever.
            ask_timeout: Time,
            #[schemars(length(min = 1))]
            title: String,
            /// Sets these keys; `null` removes one.
            meta: BTreeMap<String, Option<String>>,
        }
    }
    /// It needs a text, an attachment, a skill or a review.
    #[schemars(extend("minProperties" = 1))]
    #[derive(Default)]
    NewPrompt {
        optional {
            id: TurnId,
            text: String,
            attachments: Vec<Upload>,
            /// Makes a retry harmless.
            #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
            key: String,
            mode: Mode,
            approve: ApprovalPolicy,
            #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
            model: String,
            #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
            effort: String,
            /// The JSON Schema that the answer is to fit.
            #[schemars(with = "Option<serde_json::Map<String, Value>>")]
            output_schema: Value,
            /// The agent plans in this turn, and edits nothing.
            plan: bool,
            /// The turn is interrupted, with the code `budget_spent`, if it goes on past this.
            budget: NewBudget,
            /// The names of skills to invoke.
            skills: Vec<String>,
            /// The agent reviews these changes, and edits nothing. `text` may say what to look for.
            review: ReviewTarget,
        }
    }
    Upload {
        required {
            name: String,
            #[schemars(extend("contentEncoding" = "base64"))]
            data: String,
        }
        optional {
            /// Ignored: the type is found from the content.
            media_type: String,
        }
    }
    /// It needs one of its keys.
    #[schemars(extend("minProperties" = 1))]
    NewAnswer {
        optional {
            decision: Decision,
            /// By the id of each question.
            answers: BTreeMap<String, Chosen>,
            /// A form's object, or a host tool's text.
            content: Value,
            /// With `decline`: what the model is told.
            message: String,
        }
    }
    NewRepair {
        required {
            cwd: PathBuf,
        }
        optional {
            id: SessionId,
            /// The host to use; by default any that fits.
            host: String,
            dir: PathBuf,
            command: Vec<String>,
            profile: String,
            request: String,
            conflicts: bool,
            ci_run: String,
            /// The text of the log, not a path.
            ci_log: String,
            engine: Family,
            auto_approve: bool,
            #[schemars(range(min = 1, max = 10))]
            #[serde(deserialize_with = "whole_number")]
            #[schemars(with = "Option<u32>")]
            attempts: u32,
            /// Keys of the engine's configuration, from the server's allow-list.
            config: EngineSettings,
            interactive: bool,
            network: bool,
            /// Run the build and no agent.
            check_only: bool,
            /// Go on with nobody following.
            detached: bool,
            /// Work in a copy of the project.
            worktree: bool,
        }
    }
    /// A repository, and any of its settings to change.
    RepositoryChange {
        required {
            cwd: PathBuf,
        }
        optional {
            /// The host to use; by default any that fits.
            host: String,
            engine: Family,
            auto_approve: bool,
        }
    }
    Folder {
        required {
            cwd: PathBuf,
        }
        optional {
            host: String,
        }
    }
    Where {
        optional {
            host: String,
        }
    }
    NewLogin {
        optional {
            /// The default is `browser`.
            flow: LoginFlow,
            host: String,
        }
    }
    LoginCode {
        required {
            /// What the login's page gave.
            code: String,
        }
    }
    ThreadQuery {
        optional {
            /// Words that the title or the first prompt must have.
            q: String,
            /// Only those in this folder or below it.
            cwd: PathBuf,
            /// More than 1000 counts as 1000.
            #[schemars(range(min = 1))]
            limit: usize,
            host: String,
        }
    }
    FileQuery {
        optional {
            /// Letters that the path must have, in order.
            q: String,
            /// More than 1000 counts as 1000.
            #[schemars(range(min = 1))]
            limit: usize,
        }
    }
    FolderFileQuery {
        required {
            cwd: PathBuf,
        }
        optional {
            /// Letters that the path must have, in order.
            q: String,
            /// More than 1000 counts as 1000.
            #[schemars(range(min = 1))]
            limit: usize,
            host: String,
        }
    }
    Installation {
        required {
            /// The `install_command` that the person agreed to.
            command: String,
        }
        optional {
            /// The host to use; by default any that fits.
            host: String,
        }
    }
    Ownership {
        optional {
            /// The secret of a running repair.
            owner: String,
        }
    }
    Undoing {
        optional {
            /// Overwrite later edits.
            force: bool,
            /// Not needed.
            owner: String,
        }
    }
    Page {
        optional {
            /// The `next` of the page before.
            after: String,
            /// More than 1000 counts as 1000.
            #[schemars(range(min = 1))]
            limit: usize,
            /// Only the sessions of this folder.
            cwd: PathBuf,
            host: String,
        }
    }
    SessionPage {
        optional {
            /// The `next` of the page before.
            after: String,
            /// More than 1000 counts as 1000.
            #[schemars(range(min = 1))]
            limit: usize,
            /// Only the sessions of this folder.
            cwd: PathBuf,
            host: String,
            /// Only those with all these words in their title, or in one prompt, answer or command.
            q: String,
            /// What they are doing, or how their last turn ended.
            #[schemars(extend("enum" = ["idle", "queued", "running", "waiting", "held", "completed", "failed", "interrupted", "cancelled", "lost"]))]
            status: String,
            /// `KEY=VALUE`. Repeat it to require several.
            meta: Vec<String>,
            order: ListOrder,
        }
    }
    FeedQuery {
        optional {
            /// The id of an entry, or `start` for the oldest. The default is now.
            after: String,
            /// Separated by commas. The default is all but `text_delta` and `tool_delta`.
            kinds: String,
            /// `KEY=VALUE`. Repeat it to require several.
            meta: Vec<String>,
            /// Also gives the list of hosts: at once and, on a hub, whenever it changes.
            hosts: bool,
        }
    }
    EventPage {
        optional {
            after: u64,
            /// For a page: the `seq` of an event, or `end`.
            #[schemars(pattern(r"^(\+?[0-9]+|end)$"))]
            before: String,
            /// More than 1000 counts as 1000.
            #[schemars(range(min = 1))]
            limit: usize,
            /// For a stream: only this turn, up to its result.
            turn: TurnId,
        }
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "an answer is a string, or a list of strings")]
#[schemars(inline)]
pub enum Chosen {
    One(String),
    Several(Vec<String>),
}

/// A turn's id, its number, or `last`.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a turn is an id, a number or `last`")]
#[schemars(inline)]
pub enum TurnName {
    Number(u64),
    Text(String),
}

/// Seconds, or text such as `5m`.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a time is a number of seconds, or text such as `5m`")]
#[schemars(inline)]
pub enum Time {
    Seconds(f64),
    Text(String),
}

/// From the latest of these times. The default is `created`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum ListOrder {
    Created,
    Updated,
}

pub fn page_length(limit: Option<usize>, default: usize) -> Reply<usize> {
    match limit.unwrap_or(default) {
        0 => Err(Problem::invalid("`limit` is at least 1")),
        limit => Ok(limit.min(LONGEST_PAGE)),
    }
}

pub fn bad_cursor() -> Problem {
    Problem::invalid("`after` takes the `next` of the page before")
}

/// In an amendment, `null` would mean "back to the default", which a conversation cannot do.
fn not_null<'de, D: serde::Deserializer<'de>>(json: D) -> Result<Option<String>, D::Error> {
    String::deserialize(json).map(Some)
}

/// To JSON Schema `3.0` is an integer too, and some clients write it so.
fn whole_number<'de, D: serde::Deserializer<'de>>(json: D) -> Result<Option<u32>, D::Error> {
    match Option::<f64>::deserialize(json)? {
        Some(number) if f64::from(number as u32) != number => {
            Err(serde::de::Error::custom(format!("{number} is not a whole number in range")))
        }
        number => Ok(number.map(|number| number as u32)),
    }
}
