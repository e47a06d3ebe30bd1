//! What callers send. An unknown key is refused, so that no option is silently ignored.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::problem::{Problem, Reply};
use crate::{ApprovalPolicy, AskType, Decision, Family, Mode, Posture, SessionId, TurnId};

pub const LIST_PAGE: usize = 100;
const LONGEST_PAGE: usize = 1000;

pub type EngineSettings = BTreeMap<String, Value>;

macro_rules! bodies {
    ($($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $kind:ty,)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name { $($(#[$field_meta])* pub $field: $kind,)* }
    )*};
}

bodies! {
    NewSession {
        id: Option<SessionId>,
        engine: Option<Family>,
        cwd: PathBuf,
        host: Option<String>,
        labels: Option<BTreeMap<String, String>>,
        posture: Option<Posture>,
        model: Option<String>,
        instructions: Option<String>,
        config: Option<EngineSettings>,
        tools: Option<Vec<Tool>>,
        can_answer: Option<Vec<AskType>>,
        adopt: Option<String>,
        // An older host refuses a key that it does not know, even with no value.
        #[serde(skip_serializing_if = "Option::is_none")]
        add_dirs: Option<Vec<PathBuf>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        network: Option<bool>,
        #[serde(skip_serializing_if = "Option::is_none")]
        profile: Option<String>,
    }
    Tool {
        name: String,
        description: String,
        input_schema: Value,
    }
    Amendment {
        posture: Option<Posture>,
        #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
        model: Option<String>,
        #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
        instructions: Option<String>,
        config: Option<EngineSettings>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cwd: Option<PathBuf>,
        #[serde(skip_serializing_if = "Option::is_none")]
        add_dirs: Option<Vec<PathBuf>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        network: Option<bool>,
        #[serde(skip_serializing_if = "Option::is_none")]
        profile: Option<String>,
    }
    NewPrompt {
        id: Option<TurnId>,
        text: Option<String>,
        attachments: Option<Vec<Upload>>,
        key: Option<String>,
        mode: Option<Mode>,
        approve: Option<ApprovalPolicy>,
        model: Option<String>,
        effort: Option<String>,
        output_schema: Option<Value>,
    }
    Upload {
        name: String,
        /// Base64.
        data: String,
        /// Taken, and not believed: the content says what it is.
        media_type: Option<String>,
    }
    NewAnswer {
        decision: Option<Decision>,
        answers: Option<BTreeMap<String, Chosen>>,
        content: Option<Value>,
    }
    NewRepair {
        id: Option<SessionId>,
        cwd: PathBuf,
        host: Option<String>,
        dir: Option<PathBuf>,
        command: Option<Vec<String>>,
        profile: Option<String>,
        request: Option<String>,
        #[serde(default)]
        conflicts: bool,
        ci_run: Option<String>,
        /// The log itself, never a path.
        ci_log: Option<String>,
        engine: Option<Family>,
        auto_approve: Option<bool>,
        attempts: Option<u32>,
        config: Option<EngineSettings>,
        #[serde(default)]
        interactive: bool,
        #[serde(default)]
        network: bool,
        #[serde(default)]
        check_only: bool,
        #[serde(default)]
        detached: bool,
    }
    /// A repository, and any of its settings to change.
    Repository {
        cwd: PathBuf,
        host: Option<String>,
        engine: Option<Family>,
        auto_approve: Option<bool>,
    }
    Folder {
        cwd: PathBuf,
        host: Option<String>,
    }
    Where {
        host: Option<String>,
    }
    Installation {
        /// The command that the person agreed to.
        command: String,
        host: Option<String>,
    }
    Ownership {
        owner: Option<String>,
    }
    Undoing {
        #[serde(default)]
        force: bool,
        owner: Option<String>,
    }
    Page {
        after: Option<String>,
        limit: Option<usize>,
        cwd: Option<PathBuf>,
        host: Option<String>,
    }
    EventPage {
        after: Option<u64>,
        /// A number, or `end`.
        before: Option<String>,
        limit: Option<usize>,
        turn: Option<TurnId>,
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "an answer is a string, or a list of strings")]
pub enum Chosen {
    One(String),
    Several(Vec<String>),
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

/// In a change, `null` would ask for the default back, which a conversation cannot have.
fn not_null<'de, D: serde::Deserializer<'de>>(json: D) -> Result<Option<String>, D::Error> {
    String::deserialize(json).map(Some)
}
