//! The tools and their arguments. A model reads the doc comments here.

use std::path::PathBuf;

use rmcp::model::{Tool, ToolAnnotations};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Deserialize;
use turnwire::{Posture, Service};

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
pub enum ToolCall {
    StartAgent(StartAgent),
    SendPrompt(SendPrompt),
    WaitForTurn(WaitForTurn),
    ListSessions(Nothing),
    ReadTranscript(ReadTranscript),
    ShowDiff(OneTurn),
    StopSession(OneSession),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartAgent {
    /// The whole task. The agent sees nothing of your conversation.
    pub prompt: String,
    pub engine: Option<String>,
    /// The folder to work in.
    pub cwd: Option<PathBuf>,
    #[schemars(with = "Option<String>")]
    pub posture: Option<Posture>,
    /// Gives it a git checkout and a branch of its own.
    pub worktree: Option<bool>,
    /// How long to wait for the answer; 45 by default. The agent goes on after that.
    pub wait_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SendPrompt {
    pub session: String,
    pub prompt: String,
    /// How long to wait for the answer; 45 by default. The agent goes on after that.
    pub wait_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitForTurn {
    pub session: String,
    /// The default is your last prompt's.
    pub turn: Option<String>,
    /// The character at which to go on with a long answer.
    pub offset: Option<usize>,
    /// 45 by default.
    pub wait_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadTranscript {
    pub session: String,
    /// The `next` of the page before.
    pub after: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OneTurn {
    pub session: String,
    /// The default is all of them.
    pub turn: Option<String>,
    /// The character at which to go on with a long patch.
    pub offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OneSession {
    pub session: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

pub fn all(service: &Service, ceiling: Posture) -> Vec<Tool> {
    let installed = service.engines().into_iter().filter(|info| info.installed);
    let offers = installed.filter_map(|info| {
        let allowed = info.postures.iter().filter(|offer| {
            offer.posture <= ceiling && (offer.enforced || ceiling >= Posture::Ask)
        });
        let postures = Vec::from_iter(allowed.map(|offer| offer.posture.as_str()));
        (!postures.is_empty()).then(|| format!("{} ({})", info.engine, postures.join(", ")))
    });
    let start = format!(
        "Hands a task to another coding agent, in a new session. Gives the session, and the answer if it comes in time. \
         The engines, each with its postures from the narrowest: {}. Only a posture from workspace-write up can edit files.",
        Vec::from_iter(offers).join("; ")
    );
    let only_reads = ceiling <= Posture::ReadLocal;
    vec![
        tool::<StartAgent>("start_agent", &start, only_reads),
        tool::<SendPrompt>(
            "send_prompt",
            "Sends a further prompt to one of your sessions. It runs after those before it.",
            only_reads,
        ),
        tool::<WaitForTurn>(
            "wait_for_turn",
            "Waits for a turn to end, and gives its answer.",
            true,
        ),
        tool::<Nothing>(
            "list_sessions",
            "The sessions that you have started, and how they stand.",
            true,
        ),
        tool::<ReadTranscript>(
            "read_transcript",
            "A page of what an agent has said and done.",
            true,
        ),
        tool::<OneTurn>("show_diff", "What an agent has changed, as a patch.", true),
        tool::<OneSession>(
            "stop_session",
            "Ends an agent's turn, its queue and its commands. A later prompt resumes it.",
            only_reads,
        ),
    ]
}

fn tool<T: JsonSchema>(name: &'static str, description: &str, only_reads: bool) -> Tool {
    let mut schema = SchemaSettings::draft2020_12().into_generator().into_root_schema_for::<T>();
    let schema = schema.ensure_object();
    schema.remove("title");
    schema.entry("properties").or_insert(serde_json::json!({}));
    Tool::new(name, description.to_owned(), schema.clone())
        .with_annotations(ToolAnnotations::new().read_only(only_reads))
}
