//! The tool calls in codex's log, for those that its protocol leaves out.
//!
//! A command that fails at once, in a way that looks like the sandbox's doing, gets no item although it
//! ran. Nor does a script. Raw events would show neither a script's own commands nor anything after a
//! resume, so the log is read instead.

use std::path::Path;

use serde_json::{Value, json};

use crate::{
    payload::{ToolCall, ToolResult, ToolStatus},
    vocabulary::Environment,
    wire::{text, tree},
};

/// Make codex log its errors, and the records that name a tool call, as JSON on stderr.
pub const VARIABLES: [(&str, &str); 2] = [
    ("RUST_LOG", "error,codex_otel.log_only[{call_id}]=info,codex_core::tools::parallel=info"),
    ("LOG_FORMAT", "json"),
];
/// Its records are of no use to us. But while they are off, `codex exec` 0.147 loses about one in six of
/// the others.
const TIMING_TARGET: &str = "codex_core::tools::parallel";

/// Sets those variables. Gives the values that they had.
pub fn switch_on(environment: &mut Environment) -> Vec<(String, String)> {
    let replace = |(name, ours): (&str, &str)| {
        Some((name.into(), environment.insert(name.into(), ours.into())?.to_string_lossy().into()))
    };
    VARIABLES.into_iter().filter_map(replace).collect()
}

/// What the log says of one call.
pub struct LogRecord {
    pub thread: String,
    pub call: String,
    pub news: News,
}

pub enum News {
    /// The sandbox stopped it. Its result comes next.
    Denied,
    Command(Logged),
    FailedScript(Logged),
}

pub struct Logged {
    pub(super) arguments: String,
    /// The log has only the start.
    pub(super) output: String,
}

impl LogRecord {
    pub fn parse(line: &str) -> Option<Self> {
        Self::of(tree(line).get("fields")?)
    }

    pub(super) fn of(fields: &Value) -> Option<Self> {
        let logged =
            Logged { arguments: text(&fields["arguments"]), output: text(&fields["output"]) };
        let news = match (fields["event.name"].as_str()?, fields["tool_name"].as_str()?) {
            ("codex.sandbox_outcome", _) if fields["outcome"] == "denied" => News::Denied,
            ("codex.tool_result", "exec_command") => News::Command(logged),
            ("codex.tool_result", "exec" | "wait") if logged.is_script_error() => {
                News::FailedScript(logged)
            }
            _ => return None,
        };
        Some(Self {
            thread: text(&fields["conversation.id"]),
            call: text(&fields["call_id"]),
            news,
        })
    }
}

impl Logged {
    /// Whether a rule kept the command from running.
    pub fn is_rejected(&self) -> bool {
        self.output.starts_with("exec_command failed") && self.output.contains("Rejected(")
    }

    /// A command that goes on in the background has an output, and no exit code yet.
    pub(super) fn is_over(&self) -> bool {
        self.is_rejected() || self.exit_code().is_some()
    }

    /// A declined approval also ends its script, but the call that it was for already says so.
    fn is_script_error(&self) -> bool {
        let error = self.output.rsplit_once("Script error:").map_or("", |(_, error)| error);
        self.output.starts_with("Script failed") && !error.contains("rejected by user")
    }

    pub fn command(&self, id: &str, cwd: &Path) -> (ToolCall, ToolResult) {
        let arguments = tree(&self.arguments);
        let (command, folder) = (text(&arguments["cmd"]), arguments["workdir"].as_str());
        let cwd = folder.map_or(cwd.into(), |folder| cwd.join(folder));
        let input = json!({"command": command, "cwd": cwd.to_string_lossy()});
        let status = match self.exit_code() {
            _ if self.is_rejected() => ToolStatus::Declined,
            Some(0) => ToolStatus::Completed,
            _ => ToolStatus::Failed,
        };
        (
            ToolCall { id: id.into(), tool: "command".into(), title: command, input },
            self.result(id, status),
        )
    }

    pub fn script(&self, id: &str) -> (ToolCall, ToolResult) {
        let input = json!({"source": self.arguments});
        let title = format!("Run a script: {:.200}", self.arguments.trim().replace('\n', " "));
        let status = if self.output.starts_with("Script failed") {
            ToolStatus::Failed
        } else {
            ToolStatus::Completed
        };
        (ToolCall { id: id.into(), tool: "script".into(), title, input }, self.result(id, status))
    }

    fn result(&self, id: &str, status: ToolStatus) -> ToolResult {
        let output = self.head_and_body().1.into();
        ToolResult { id: id.into(), status, output, exit_code: self.exit_code() }
    }

    fn exit_code(&self) -> Option<i64> {
        let mut head = self.head_and_body().0.lines();
        head.find_map(|line| line.strip_prefix("Process exited with code ")?.parse().ok())
    }

    fn head_and_body(&self) -> (&str, &str) {
        self.output.split_once("\nOutput:\n").unwrap_or(("", &self.output))
    }
}

/// Whether a line of stderr is there only because we switched the log on.
pub(super) fn is_routine(line: &str) -> bool {
    line.contains("codex_otel.log_only") || line.contains(TIMING_TARGET) && line.contains("INFO")
}

/// `stderr` for an error message: its records as plain sentences, and none of a tool call, which holds
/// the agent's work.
pub fn without_records(stderr: &str) -> String {
    let plain = |line: &str| {
        let fields = &tree(line)["fields"];
        String::from(fields["message"].as_str().or(fields["error"].as_str()).unwrap_or(line))
    };
    Vec::from_iter(stderr.lines().filter(|line| !is_routine(line)).map(plain)).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_message_has_codexs_errors_and_none_of_the_records_that_we_asked_for() {
        let line = |level, target, message| {
            json!({"level": level, "fields": {"message": message}, "target": target}).to_string()
        };
        let stderr = [
            line("INFO", "codex_otel.log_only", "the agent's work"),
            line("INFO", TIMING_TARGET, "tool call completed"),
            line("ERROR", TIMING_TARGET, "it broke"),
        ];
        assert_eq!(without_records(&stderr.join("\n")), "it broke");
    }
}
