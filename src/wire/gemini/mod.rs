//! Gemini CLI: what it says over ACP in prose, and its settings and policies.

pub mod policy;
pub mod settings;

use super::{acp::error, failure::STREAM_CUT};
use crate::payload::Message;

/// It announces a retry as a thought: `[Retry 1/4] CAUSE. Retrying in 2s...`.
pub struct Retry {
    pub cause: Message,
    pub is_last: bool,
}

impl Retry {
    pub fn parse(thought: &str) -> Option<Self> {
        let (count, rest) = thought.strip_prefix("[Retry ")?.split_once("] ")?;
        let (failed, allowed) = count.split_once('/')?;
        let cause = match rest.rsplit_once(". Retrying in ")?.0 {
            "NO_FINISH_REASON" => STREAM_CUT,
            cause => cause,
        };
        let is_last = failed.parse::<u32>().ok()?.saturating_add(1) >= allowed.parse().ok()?;
        Some(Self { cause: error::classify(None, cause), is_last })
    }
}

/// The folder of a command, from the remark that comes with it.
pub fn folder(remark: &str) -> Option<&str> {
    let rest = remark.strip_prefix("[in ").or(remark.strip_prefix("[current working directory "))?;
    rest.split_once("] ").map(|(folder, _)| folder).or(rest.strip_suffix(']'))
}

/// The output and the exit code in the report that `--debug` makes it give of a command. Otherwise it
/// calls every command completed.
pub fn command_report(report: &str) -> Option<(String, Option<i64>)> {
    let mut rest = report.strip_prefix("Output: ")?;
    let mut last_line = |label: &str| {
        let (before, line) = rest.rsplit_once('\n')?;
        let value = line.strip_prefix(label)?;
        rest = before;
        Some(value)
    };
    last_line("Process Group PGID: ")?;
    last_line("Background PIDs: ");
    let signal = last_line("Signal: ")
        .map(|signal| signal.parse().map_or(-1, |number: u8| 128 + i64::from(number)));
    let code = last_line("Exit Code: ").and_then(|code| code.parse().ok());
    Some((if rest == "(empty)" { "" } else { rest }.into(), code.or(signal).or(Some(0))))
}

/// It takes a leading `$` for a command too.
pub fn literal(text: String) -> String {
    if text.trim_start().starts_with('$') { format!("\u{2060}{text}") } else { text }
}

/// A project's instructions, each a path and its text, in the form that it gives them to the model.
pub fn context(files: &[(String, String)]) -> String {
    let block = |(path, text): &(String, String)| {
        let text = text.trim_start_matches('\u{feff}').trim();
        format!("--- Context from: {path} ---\n{text}\n--- End of Context from: {path} ---")
    };
    let blocks = Vec::from_iter(files.iter().map(block)).join("\n\n");
    format!("<loaded_context>\n<project_context>\n{blocks}\n</project_context>\n</loaded_context>")
}
