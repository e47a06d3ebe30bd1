//! OpenCode's log, which is the only place where it tells of a retry.

use crate::{payload::Message, wire::acp::error};

/// These make it copy its log to stderr.
pub const VARIABLES: [(&str, &str); 2] =
    [("OPENCODE_PRINT_LOGS", "1"), ("OPENCODE_LOG_LEVEL", "INFO")];

pub enum LogEntry {
    /// It is asking the model for the turn's next step.
    Request,
    /// It is asking the model to summarise the conversation.
    Compaction,
    /// A request failed. It may be made again.
    Failed(Message),
    /// The request that failed will not be made again.
    Abandoned,
    /// It is checking a tool call against the rules.
    ToolCall,
}

impl LogEntry {
    pub fn parse(line: &str) -> Option<Self> {
        let (head, fields) = line.strip_prefix("timestamp=")?.split_once(" message=")?;
        let (about, error) = fields.split_once(" error.error").unwrap_or((fields, ""));
        let has = |field: &str| about.split(' ').any(|other| other == field);
        // Sub-agents work side by side, so their requests cannot be counted as one series.
        let is_of_turn = has("mode=primary") && has("small=false");
        match about.split(' ').next()? {
            "stream" if has("agent=compaction") => Some(Self::Compaction),
            "stream" if is_of_turn => Some(Self::Request),
            "\"stream" if is_of_turn => Some(Self::Failed(error::classify(None, &sentence(error)))),
            "process" if head.contains("level=ERROR") => Some(Self::Abandoned),
            "evaluated" => Some(Self::ToolCall),
            _ => None,
        }
    }
}

/// An error is logged as one value, or as a field for each of its keys.
fn sentence(fields: &str) -> String {
    let value = fields.strip_prefix('=').or(fields.split_once(".message=").map(|(_, value)| value));
    let value = value.unwrap_or(fields);
    let quoted = serde_json::Deserializer::from_str(value).into_iter::<String>().next();
    let text = quoted.and_then(Result::ok).unwrap_or(value.into());
    text.trim_start_matches("AI_APICallError: ").into()
}
