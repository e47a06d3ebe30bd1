//! Holds requests and responses to the OpenAPI description, with no undescribed key allowed.

use std::sync::LazyLock;

use jsonschema::Validator;
use serde_json::{Value, json};

use super::client::Reply;

pub static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../src/server/openapi.json")).unwrap()
});

pub fn check(method: &str, target: &str, request: &[u8], reply: &Reply) {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let is_json =
        reply.headers.get("content-type").is_some_and(|media| media == "application/json");
    let body = || serde_json::from_str(&reply.text).unwrap();
    if reply.status >= 400 {
        assert!(is_json, "{reply:?}");
        return fit(&DESCRIPTION["components"]["responses"]["Error"], &body(), target);
    } else if !path.starts_with("/v1/") && !is_json {
        return;
    }
    let is_it = |template: &str| {
        template.split('/').count() == path.split('/').count()
            && template
                .split('/')
                .zip(path.split('/'))
                .all(|(wanted, part)| wanted == part || wanted.starts_with('{'))
    };
    let (_, route) =
        DESCRIPTION["paths"].as_object().unwrap().iter().find(|route| is_it(route.0)).expect(path);
    let operation = &route[method.to_lowercase()];
    let response = &operation["responses"][reply.status.to_string()];
    assert!(response.is_object(), "{method} {path} is not described as giving {}", reply.status);
    assert_eq!(is_json, response.get("content").is_some());
    if is_json {
        fit(response, &body(), target);
    }
    if let (Some(described), Ok(request)) =
        (operation.get("requestBody"), serde_json::from_slice(request))
    {
        fit(described, &request, target);
    }
    for name in query.split('&').filter_map(|pair| Some(pair.split_once('=')?.0)) {
        let is_named = |parameter: &Value| {
            parameter["name"] == name
                || parameter["$ref"] == format!("#/components/parameters/{name}")
        };
        assert!(
            operation["parameters"].as_array().unwrap().iter().any(is_named),
            "{name} of {path} is not described"
        );
    }
}

pub fn check_event(event: &Value) -> Result<(), String> {
    static EVENT: LazyLock<Validator> =
        LazyLock::new(|| validator(&json!({"$ref": "#/components/schemas/Event"})));
    EVENT.validate(event).map_err(|error| format!("{:.2000}", error.to_string()))
}

pub fn check_feed_entry(entry: &Value) -> Result<(), String> {
    static ENTRY: LazyLock<Validator> =
        LazyLock::new(|| validator(&json!({"$ref": "#/components/schemas/FeedData"})));
    ENTRY.validate(entry).map_err(|error| format!("{:.2000}", error.to_string()))
}

fn fit(message: &Value, body: &Value, target: &str) {
    if let Err(error) = validator(&message["content"]["application/json"]["schema"]).validate(body)
    {
        panic!("{target}: {:.2000} at {}", error.to_string(), error.instance_path());
    }
}

fn validator(schema: &Value) -> Validator {
    let mut schema =
        json!({"allOf": [schema], "components": {"schemas": DESCRIPTION["components"]["schemas"]}});
    close(&mut schema);
    jsonschema::validator_for(&schema).unwrap()
}

fn close(schema: &mut Value) {
    match schema {
        Value::Object(table) => {
            table.values_mut().for_each(close);
            if table.get("type").is_some_and(|kind| kind == "object") {
                table.entry("additionalProperties").or_insert(false.into());
            }
        }
        Value::Array(items) => items.iter_mut().for_each(close),
        _ => {}
    }
}
