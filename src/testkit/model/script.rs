//! Reads the scripted model's directives out of a request.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::request::{Api, HistoryEntry, ModelRequest};
use crate::testkit::account::unix_seconds;

pub enum ScriptStep {
    Say(String),
    /// A message with this phase, in codex's words.
    SayAs(&'static str, String),
    Stream(u64, Duration),
    Think,
    Search(String),
    Call {
        tool: String,
        arguments: Value,
    },
    JavaScript(String),
    Fail {
        status: u16,
        code: String,
        resets_at: Option<u64>,
    },
    Reject {
        status: u16,
        headers: String,
        body: String,
    },
    Abort {
        code: String,
        message: String,
    },
    Used(u32),
    Cut,
    Hang,
}

/// The steps of the newest user message that have not been played. The model keeps no state: each
/// tool output after that message stands for one call already made.
pub fn remaining(request: &ModelRequest, cues: &[(String, String)]) -> Vec<ScriptStep> {
    let (mut earlier, mut script, mut outputs) = (Vec::new(), None, Vec::new());
    for entry in request.entries() {
        match entry {
            HistoryEntry::ToolOutput(output) => outputs.push(output),
            // An attachment comes as a further block of the same message.
            HistoryEntry::Typed(number, text) => {
                let has_steps = text.lines().any(|line| parse(line, &[], request).is_some());
                if has_steps || script.as_ref().is_none_or(|(other, _)| *other != number) {
                    earlier.extend(script.replace((number, text)).map(|(_, text)| text));
                    outputs.clear();
                }
            }
        }
    }
    let message = script.unwrap_or_default().1;
    let script = cues.iter().rfind(|cue| message.contains(&cue.0)).map_or(&message, |cue| &cue.1);
    let mut steps = script.lines().filter_map(|line| parse(line, &earlier, request));
    for _ in &outputs {
        steps.find(ScriptStep::is_call);
    }
    match (steps.collect::<Vec<_>>(), outputs.last()) {
        (steps, _) if !steps.is_empty() => steps,
        (_, Some(output)) => vec![ScriptStep::Say(format!("result: {output}"))],
        (_, None) => vec![ScriptStep::Say("ok".into())],
    }
}

impl ScriptStep {
    pub fn is_call(&self) -> bool {
        matches!(self, Self::Call { .. } | Self::JavaScript(_))
    }
}

/// `STATUS [HEADER=VALUE]... BODY`
fn rejection(argument: &str) -> Option<ScriptStep> {
    let (status, mut body) = argument.split_once(' ')?;
    let mut headers = String::new();
    while let Some((header, rest)) = body.split_once(' ').filter(|_| !body.starts_with(['{', '[']))
        && let Some((name, value)) = header.split_once('=')
    {
        headers += &format!("{name}: {value}\r\n");
        body = rest;
    }
    Some(ScriptStep::Reject { status: status.parse().ok()?, headers, body: body.into() })
}

fn parse(line: &str, earlier: &[String], request: &ModelRequest) -> Option<ScriptStep> {
    let (verb, argument) = line.split_once(':').unwrap_or((line, ""));
    let argument = argument.trim();
    let mut words = argument.split_whitespace();
    match verb {
        "say" => Some(ScriptStep::Say(argument.into())),
        "lines" => Some(ScriptStep::Say(argument.replace('|', "\n"))),
        "comment" => Some(ScriptStep::SayAs("commentary", argument.into())),
        "part" => Some(ScriptStep::SayAs("partial_answer", argument.into())),
        "stream" => {
            let count = words.next()?.parse().ok()?;
            Some(ScriptStep::Stream(
                count,
                Duration::try_from_secs_f64(words.next().unwrap_or("0").parse().ok()?).ok()?,
            ))
        }
        "think" => Some(ScriptStep::Think),
        "recall" => Some(ScriptStep::Say(Value::from(earlier).to_string())),
        "search" => Some(ScriptStep::Search(argument.into())),
        "js" => Some(ScriptStep::JavaScript(argument.into())),
        "fail" => Some(ScriptStep::Fail {
            status: words.next()?.parse().ok()?,
            code: words.next().unwrap_or("scripted").into(),
            resets_at: words.next().and_then(|seconds| {
                unix_seconds(SystemTime::now()).checked_add(seconds.parse().ok()?)
            }),
        }),
        "reject" => rejection(argument),
        "reroute" => Some(ScriptStep::Reject {
            status: 200,
            headers: format!("openai-model: {argument}\r\n"),
            body: format!(
                "data: {}\n\n",
                json!({"type": "response.completed", "response": {"id": "r"}})
            ),
        }),
        "abort" => {
            let (code, message) = argument.split_once(' ')?;
            Some(ScriptStep::Abort { code: code.into(), message: message.into() })
        }
        "used" => Some(ScriptStep::Used(argument.parse().ok()?)),
        "cut" => Some(ScriptStep::Cut),
        "hang" => Some(ScriptStep::Hang),
        _ => {
            let (name, arguments) = tool_call(verb, argument, request.api)?;
            // A tool's namespace depends on the model and the version of codex.
            let offered = |name: &str| {
                request
                    .tools()
                    .into_iter()
                    .find(|tool| tool == name || tool.ends_with(&format!(".{name}")))
            };
            Some(match offered(&name) {
                None if request.is_logged_in && offered("exec").is_some() => {
                    let name = name.replace('.', "__");
                    ScriptStep::JavaScript(format!("text(await tools.{name}({arguments}))"))
                }
                tool => ScriptStep::Call { tool: tool.unwrap_or(name), arguments },
            })
        }
    }
}

/// The call for a directive, by the names of the engine that speaks `api`.
fn tool_call(verb: &str, argument: &str, api: Api) -> Option<(String, Value)> {
    let shell = |command: &str| json!({"cmd": command, "login": false});
    let (name, arguments) = match (verb, api) {
        ("run" | "run-escalated", Api::Messages) => ("Bash", json!({"command": argument})),
        ("run" | "run-escalated", Api::Chat) => {
            ("bash", json!({"command": argument, "description": "A scripted command"}))
        }
        ("run" | "run-escalated", Api::Gemini) => {
            ("run_shell_command", json!({"command": argument}))
        }
        ("run", _) => ("exec_command", shell(argument)),
        ("run-escalated", _) => {
            let mut arguments = shell(argument);
            arguments["sandbox_permissions"] = "require_escalated".into();
            arguments["justification"] = "This needs to run outside the sandbox.".into();
            ("exec_command", arguments)
        }
        ("patch", Api::Messages) => ("Write", json!({"file_path": argument, "content": "hello\n"})),
        ("patch", Api::Gemini) => {
            ("write_file", json!({"file_path": argument, "content": "hello\n"}))
        }
        ("patch", Api::Chat) => ("write", json!({"filePath": argument, "content": "hello\n"})),
        // Codex takes this command for a patch, whichever tools the model has.
        ("patch", _) => (
            "exec_command",
            shell(&format!(
                "apply_patch <<'END'\n*** Begin Patch\n*** Add File: {argument}\n+hello\n*** End Patch\nEND"
            )),
        ),
        ("ask", Api::Messages) => ("AskUserQuestion", questions(|_| json!({"multiSelect": false}))),
        ("ask", _) => (
            "request_user_input",
            questions(|id| json!({"id": id, "isSecret": id == "name" && argument == "secret"})),
        ),
        ("permissions", _) => (
            "request_permissions",
            json!({"reason": "To fetch a page.", "permissions": {"network": {"enabled": true}}}),
        ),
        ("plan", _) => {
            let steps = json!([{"step": "Read the code", "status": "completed"}, {"step": "Mend it", "status": "in_progress"}]);
            ("update_plan", json!({"plan": steps}))
        }
        ("mcp", Api::Messages) => {
            return Some((format!("mcp__{}", argument.replace('.', "__")), json!({})));
        }
        ("mcp", Api::Gemini) => {
            return Some((format!("mcp_{}", argument.replace('.', "_")), json!({})));
        }
        ("mcp", Api::Chat) => return Some((argument.replace('.', "_"), json!({}))),
        ("mcp", _) => return Some((format!("mcp__{argument}"), json!({}))),
        ("call", _) => {
            let (name, arguments) = argument.split_once(' ').unwrap_or((argument, "{}"));
            (name, serde_json::from_str(arguments).ok()?)
        }
        _ => return None,
    };
    Some((name.into(), arguments))
}

/// `own_fields` gives what the engine wants in a question besides the common fields.
fn questions(own_fields: impl Fn(&str) -> Value) -> Value {
    let question = |id: &str, text: &str, labels: [&str; 2]| {
        let mut question = own_fields(id);
        (question["header"], question["question"]) = (id.into(), text.into());
        question["options"] = json!(
            labels.map(|label| json!({"label": label, "description": format!("Choose {label}.")}))
        );
        question
    };
    json!({"questions": [question("colour", "Which colour?", ["green", "blue"]), question("name", "What should it be called?", ["alpha", "beta"])]})
}
