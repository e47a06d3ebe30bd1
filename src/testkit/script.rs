//! Reads the scripted model's directives out of a request.

use std::time::Duration;

use serde_json::{Value, json};

pub enum Step {
    Say(String),
    Stream(u64, Duration),
    Think,
    Search(String),
    /// The output item of a tool call.
    Call(Value),
    Fail {
        status: u16,
        code: String,
        reset: Option<u64>,
    },
    Cut,
    Hang,
}

/// The steps of the newest user message that have not been played. The model keeps no state: each
/// tool output after that message stands for one call already made.
pub fn remaining(body: &Value) -> Vec<Step> {
    let items = items(body);
    let newest = items.iter().rposition(|item| typed_text(item).is_some());
    let (earlier, since) = items.split_at(newest.unwrap_or(items.len()));
    let script = since.first().and_then(typed_text).unwrap_or_default();
    let is_output =
        |item: &&Value| item["type"].as_str().is_some_and(|kind| kind.ends_with("call_output"));
    let outputs: Vec<_> = since.iter().filter(is_output).map(|item| &item["output"]).collect();

    let mut steps = script.lines().filter_map(|line| parse(line, earlier, body));
    for _ in &outputs {
        steps.find(|step| matches!(step, Step::Call(_)));
    }
    match (steps.collect::<Vec<_>>(), outputs.last()) {
        (steps, _) if !steps.is_empty() => steps,
        (_, Some(Value::String(output))) => vec![Step::Say(format!("result: {output}"))],
        (_, Some(output)) => vec![Step::Say(format!("result: {output}"))],
        (_, None) => vec![Step::Say("ok".into())],
    }
}

fn parse(line: &str, earlier: &[Value], body: &Value) -> Option<Step> {
    let (verb, argument) = line.split_once(':').unwrap_or((line, ""));
    let argument = argument.trim();
    let mut words = argument.split_whitespace();
    let call = |name: &str, arguments: Value| Some(function_call(name, &arguments, body));
    let shell = |command: &str| json!({"cmd": command, "login": false});
    match verb {
        "say" => Some(Step::Say(argument.into())),
        "stream" => {
            let count = words.next()?.parse().ok()?;
            Some(Step::Stream(
                count,
                Duration::try_from_secs_f64(words.next().unwrap_or("0").parse().ok()?).ok()?,
            ))
        }
        "think" => Some(Step::Think),
        "recall" => {
            Some(Step::Say(Value::from_iter(earlier.iter().filter_map(typed_text)).to_string()))
        }
        "search" => Some(Step::Search(argument.into())),
        "run" => call("exec_command", shell(argument)),
        "run-escalated" => {
            let mut arguments = shell(argument);
            arguments["sandbox_permissions"] = "require_escalated".into();
            arguments["justification"] = "This needs to run outside the sandbox.".into();
            call("exec_command", arguments)
        }
        // Codex takes this command for a patch, whichever tools the model has.
        "patch" => call(
            "exec_command",
            shell(&format!(
                "apply_patch <<'END'\n*** Begin Patch\n*** Add File: {argument}\n+hello\n*** End Patch\nEND"
            )),
        ),
        "ask" => call("request_user_input", questions(argument == "secret")),
        "permissions" => call(
            "request_permissions",
            json!({"reason": "To fetch a page.", "permissions": {"network": {"enabled": true}}}),
        ),
        "plan" => {
            let steps = json!([{"step": "Read the code", "status": "completed"}, {"step": "Mend it", "status": "in_progress"}]);
            call("update_plan", json!({"plan": steps}))
        }
        "mcp" => call(&format!("mcp__{argument}"), json!({})),
        "call" => {
            let (name, arguments) = argument.split_once(' ').unwrap_or((argument, "{}"));
            call(name, serde_json::from_str(arguments).ok()?)
        }
        "js" => Some(Step::Call(
            json!({"type": "custom_tool_call", "call_id": fresh_id("call"), "name": "exec", "input": argument}),
        )),
        "fail" => Some(Step::Fail {
            status: words.next()?.parse().ok()?,
            code: words.next().unwrap_or("scripted").into(),
            reset: words.next().and_then(|seconds| seconds.parse().ok()),
        }),
        "cut" => Some(Step::Cut),
        "hang" => Some(Step::Hang),
        _ => None,
    }
}

fn function_call(name: &str, arguments: &Value, body: &Value) -> Step {
    // A tool's namespace depends on the model and the version of codex.
    let offered = tool_names(body).into_iter().find(|tool| tool.ends_with(&format!(".{name}")));
    let full_name = offered.as_deref().unwrap_or(name);
    let mut item = json!({"type": "function_call", "call_id": fresh_id("call"), "name": full_name, "arguments": arguments.to_string()});
    if let Some((namespace, name)) = full_name.rsplit_once('.') {
        (item["namespace"], item["name"]) = (namespace.into(), name.into());
    }
    Step::Call(item)
}

fn questions(second_is_secret: bool) -> Value {
    let question = |id: &str, text: &str, labels: [&str; 2]| {
        let options =
            labels.map(|label| json!({"label": label, "description": format!("Choose {label}.")}));
        json!({"id": id, "header": id, "question": text, "options": options})
    };
    let mut name = question("name", "What should it be called?", ["alpha", "beta"]);
    name["isSecret"] = second_is_secret.into();
    json!({"questions": [question("colour", "Which colour?", ["green", "blue"]), name]})
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn items(body: &Value) -> &[Value] {
    list(&body["input"])
}

/// What a person wrote. Codex adds user messages of its own, in tags or under a heading.
pub fn typed_text(item: &Value) -> Option<String> {
    let texts = list(&item["content"]).iter().filter_map(|part| part["text"].as_str());
    let typed: Vec<_> =
        texts.filter(|text| !text.starts_with('<') && !text.starts_with("# AGENTS.md")).collect();
    (item["role"] == "user" && !typed.is_empty()).then(|| typed.join("\n"))
}

/// Some models get their tools in an input item instead of in `tools`.
pub fn tool_names(body: &Value) -> Vec<String> {
    let mut names = Vec::new();
    for tool in [body].into_iter().chain(items(body)).flat_map(|holder| list(&holder["tools"])) {
        let name = tool["name"].as_str().or(tool["type"].as_str()).unwrap_or_default();
        match list(&tool["tools"]) {
            [] => names.push(name.to_owned()),
            members => {
                names.extend(members.iter().map(|member| {
                    format!("{name}.{}", member["name"].as_str().unwrap_or_default())
                }))
            }
        }
    }
    names
}

pub fn fresh_id(prefix: &str) -> String {
    format!("{prefix}_{:08x}", uuid::Uuid::new_v4().as_fields().0)
}
