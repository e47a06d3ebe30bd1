//! The params that the stand-in accepts: the part of codex's own checks that a client can get wrong.

use serde_json::Value;

use crate::{testkit::model::list, wire::codex::UserInput};

const MAX_INPUT_CHARS: usize = 1 << 20;

pub fn check(method: &str, params: &Value) -> Result<(), String> {
    if !params.is_object() {
        return Err("missing field `params`".into());
    }
    let required: &[&str] = match method {
        "initialize" => &["/clientInfo/name", "/clientInfo/version"],
        "account/read" | "config/read" | "model/list" | "thread/loaded/list" | "thread/start" => {
            &[]
        }
        "skills/list" => &["/cwds/0"],
        "command/exec" => &["/command/0"],
        "turn/interrupt" => &["/threadId", "/turnId"],
        "turn/steer" => &["/threadId", "/expectedTurnId"],
        "turn/start"
        | "mcpServerStatus/list"
        | "thread/resume"
        | "thread/turns/list"
        | "thread/archive"
        | "thread/unarchive"
        | "thread/unsubscribe"
        | "thread/backgroundTerminals/clean" => &["/threadId"],
        _ => return Err(format!("unknown variant `{method}`")),
    };
    if let Some(field) =
        required.iter().find(|field| !params.pointer(field).is_some_and(Value::is_string))
    {
        return Err(format!("missing field `{field}`"));
    }
    if params["threadId"].as_str().is_some_and(|id| uuid::Uuid::parse_str(id).is_err()) {
        return Err("invalid thread id".into());
    }
    for field in ["cwd", "model", "effort", "clientUserMessageId", "developerInstructions"] {
        if !params[field].is_null() && !params[field].is_string() {
            return Err(format!("invalid type for `{field}`, expected a string"));
        }
    }
    one_of(&params["sandbox"], &["read-only", "workspace-write", "danger-full-access"])?;
    one_of(&params["approvalPolicy"], &["untrusted", "on-request", "never"])?;
    one_of(&params["approvalsReviewer"], &["user", "auto_review", "guardian_subagent"])?;
    if !params["sandboxPolicy"].is_null() {
        let kind = params["sandboxPolicy"].get("type").ok_or("missing field `type`")?;
        one_of(kind, &["readOnly", "workspaceWrite", "dangerFullAccess", "externalSandbox"])?;
    }
    if matches!(method, "turn/start" | "turn/steer") {
        check_input(&params["input"])
    } else {
        Ok(())
    }
}

fn one_of(value: &Value, variants: &[&str]) -> Result<(), String> {
    (value.is_null() || variants.iter().any(|variant| value == variant))
        .then_some(())
        .ok_or_else(|| format!("unknown variant {value}"))
}

fn check_input(input: &Value) -> Result<(), String> {
    let parts: Vec<UserInput> =
        serde_json::from_value(input.clone()).map_err(|error| error.to_string())?;
    if parts
        .iter()
        .any(|part| matches!(part, UserInput::Image { url } if !url.starts_with("data:")))
    {
        return Err("remote image URLs are not supported".into());
    }
    let chars: usize = list(input)
        .iter()
        .filter_map(|part| part["text"].as_str())
        .map(|text| text.chars().count())
        .sum();
    if chars > MAX_INPUT_CHARS { Err("input_too_large".into()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_codex_rejects_is_rejected() {
        let thread = uuid::Uuid::nil().to_string();
        let turn = |part: Value| json!({"threadId": thread, "input": [part]});
        assert_eq!(check("turn/start", &turn(json!({"type": "text", "text": "hi"}))), Ok(()));
        for (method, params) in [
            ("turn/start", turn(json!({"type": "input_image", "image_url": "data:,"}))),
            ("turn/start", turn(json!({"type": "image", "url": "http://example.invalid/a.png"}))),
            ("turn/start", turn(json!({"type": "text", "text": "x".repeat(MAX_INPUT_CHARS + 1)}))),
            ("turn/start", json!({"threadId": "x", "input": []})),
            (
                "turn/start",
                json!({"threadId": thread, "input": [], "sandboxPolicy": {"type": "read-only"}}),
            ),
            ("turn/interrupt", json!({"threadId": thread})),
            ("thread/start", json!({"sandbox": "readOnly"})),
            ("thread/start", json!({"approvalPolicy": "on-failure"})),
            ("model/list", Value::Null),
            ("thread/teleport", json!({})),
        ] {
            assert!(check(method, &params).is_err(), "{method} {:.80}", params.to_string());
        }
    }
}
