//! A client that was written against the last release's OpenAPI description keeps working.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use super::{client::text, contract::DESCRIPTION};
use crate::support::{Lab, assert_has};

cases! {
    STAND_IN: [the_description_has_lost_nothing, each_kind_of_loss_is_noticed]
}

fn released() -> Value {
    let file =
        concat!(env!("CARGO_MANIFEST_DIR"), "/target/released/source/src/server/openapi.json");
    serde_json::from_slice(&fs::read(file).expect("scripts/released unpacks it")).unwrap()
}

async fn the_description_has_lost_nothing(_: &Lab) {
    // The release's server held requests to these bounds too, though its description did not say so.
    let old_bounds = r"(model|adopt|key|effort|name): m..Length$|(prompts|\{ask\}) body application/json: minProperties$|(NewPrompt|Answer): minProperties$|before: pattern$";
    let old_bounds = regex::Regex::new(old_bounds).unwrap();
    let mut losses = losses(&released(), &DESCRIPTION);
    losses.retain(|loss| !old_bounds.is_match(loss));
    assert_eq!(losses, [""; 0]);
}

async fn each_kind_of_loss_is_noticed(_: &Lab) {
    for (pointer, value, loss) in [
        ("/paths/~1metrics", json!({}), "get /metrics: operationId"),
        ("/paths/~1healthz/get/security", Value::Null, "security"),
        ("/paths/~1v1~1sessions/get/parameters", json!([]), "limit: is gone"),
        ("/paths/~1v1~1sessions/post/responses", json!({"200": {}}), "201: is gone"),
        ("/components/parameters/limit/schema/minimum", json!(2), "minimum"),
        ("/components/parameters/host/required", json!(true), "which are required"),
        ("/components/schemas/NewPrompt/properties", json!({}), "text: is gone"),
        ("/components/schemas/NewSession/required", json!(["cwd", "id"]), "required"),
        ("/components/schemas/Mode/enum", json!(["queue"]), "enum"),
        ("/components/schemas/Status/enum/0", json!("asleep"), "enum"),
        ("/components/schemas/TextEvent/required", json!([]), "required"),
        (
            "/components/schemas/Summary/properties/title/type",
            json!(["string", "null"]),
            "title: type",
        ),
        ("/components/schemas/Hold", Value::Null, "schemas Hold: is gone"),
    ] {
        let mut changed = DESCRIPTION.clone();
        *changed.pointer_mut(pointer).expect(pointer) = value;
        assert_has(losses(&released(), &changed).join("\n"), loss);
    }
}

/// A request may take more than it did. A reply may gain keys, but no word or type.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Reply,
}

struct Comparison<'a> {
    old: &'a Value,
    new: &'a Value,
    losses: Vec<String>,
}

fn losses(old: &Value, new: &Value) -> Vec<String> {
    let mut comparison = Comparison { old, new, losses: Vec::new() };
    for (path, methods) in entries(&old["paths"]) {
        for (method, operation) in entries(methods) {
            comparison.operation(
                &format!("{method} {path}"),
                operation,
                &new["paths"][path][method],
            );
        }
    }
    for (group, members) in entries(&old["components"]) {
        for (name, old) in entries(members) {
            let (at, new) = (format!("{group} {name}"), &new["components"][group][name]);
            comparison.require(!new.is_null(), &at, "is gone");
            if group == "schemas" {
                let is_request = old["additionalProperties"] == false;
                comparison.schema(
                    &at,
                    old,
                    new,
                    if is_request { Direction::Request } else { Direction::Reply },
                );
            }
        }
    }
    comparison.losses
}

impl Comparison<'_> {
    fn require(&mut self, is_kept: bool, at: &str, what: &str) {
        self.losses.extend((!is_kept).then(|| format!("{at}: {what}")));
    }

    fn operation(&mut self, at: &str, old: &Value, new: &Value) {
        for key in ["operationId", "security"] {
            self.require(old[key] == new[key], at, key);
        }
        // Generated functions take them in this order, with the required ones first.
        let (olds, news) = (inputs(self.old, old), inputs(self.new, new));
        let is_required = |input: &Value| input["required"] == true;
        let is_kept = news.iter().enumerate().all(|(index, (name, new))| match olds.get(index) {
            Some((old_name, old)) => name == old_name && (is_required(old) || !is_required(new)),
            None => !is_required(new),
        });
        self.require(is_kept, at, "the order of its inputs, or which are required");
        self.parts(at, &Value::from_iter(olds), &Value::from_iter(news), Direction::Request);
        self.parts(at, &old["responses"], &new["responses"], Direction::Reply);
    }

    /// Compares two tables of parameters, bodies, responses or media types.
    fn parts(&mut self, at: &str, old: &Value, new: &Value, direction: Direction) {
        for (name, old) in entries(old) {
            let (at, old, new) =
                (format!("{at} {name}"), resolve(self.old, old), resolve(self.new, &new[name]));
            self.require(!new.is_null(), &at, "is gone");
            if let Some(schema) = old.get("schema") {
                self.schema(&at, schema, &new["schema"], direction);
            }
            self.parts(&at, &old["content"], &new["content"], direction);
        }
    }

    fn schema(&mut self, at: &str, old: &Value, new: &Value, direction: Direction) {
        if new.is_null() {
            return self.require(false, at, "is gone");
        }
        let (olds, news) = (alternatives(self.old, old), alternatives(self.new, new));
        let (sent, read) =
            if direction == Direction::Request { (&olds, &news) } else { (&news, &olds) };
        let is_read = |sent: &Value| {
            read.iter().any(|read| read["type"].is_null() || read["type"] == sent["type"])
        };
        self.require(sent.iter().all(is_read), at, "type");
        for old in &olds {
            for new in news.iter().filter(|new| new["type"] == old["type"]) {
                self.same_type(at, old, new, direction);
            }
        }
    }

    fn same_type(&mut self, at: &str, old: &Value, new: &Value, direction: Direction) {
        let set =
            |schema: &Value, key| BTreeSet::from_iter(items(&schema[key]).map(Value::to_string));
        let (sent, read) = if direction == Direction::Request { (old, new) } else { (new, old) };
        self.require(set(read, "required").is_subset(&set(sent, "required")), at, "required");
        let is_read = read["enum"].is_null()
            || sent["enum"].is_array() && set(sent, "enum").is_subset(&set(read, "enum"));
        self.require(is_read && set(old, "enum").is_subset(&set(new, "enum")), at, "enum");
        for key in
            ["minimum", "maximum", "minLength", "maxLength", "minProperties", "pattern", "format"]
        {
            self.require(read[key].is_null() || read[key] == sent[key], at, key);
        }
        for (key, property) in entries(&old["properties"]) {
            self.schema(&format!("{at} {key}"), property, &new["properties"][key], direction);
        }
        for key in ["items", "additionalProperties"].into_iter().filter(|key| old[key].is_object())
        {
            self.schema(&format!("{at} {key}"), &old[key], &new[key], direction);
        }
    }
}

/// An operation's parameters, then its body.
fn inputs(root: &Value, operation: &Value) -> Vec<(String, Value)> {
    let parameters = items(&operation["parameters"]).map(|parameter| resolve(root, parameter));
    let named = parameters.map(|parameter| {
        (format!("{} {}", text(&parameter["in"]), text(&parameter["name"])), parameter.clone())
    });
    named.chain(operation.get("requestBody").map(|body| ("body".into(), body.clone()))).collect()
}

/// The schema as a list of schemas that each have one type, or none.
fn alternatives(root: &Value, schema: &Value) -> Vec<Value> {
    let schema = resolve(root, schema);
    if let Some(members) = schema.get("anyOf").or(schema.get("oneOf")) {
        return items(members).flat_map(|member| alternatives(root, member)).collect();
    }
    let Some(types) = schema["type"].as_array() else { return vec![schema.clone()] };
    let narrowed = |kind: &Value| {
        let mut narrowed = if kind == "null" { json!({}) } else { schema.clone() };
        narrowed["type"] = kind.clone();
        narrowed
    };
    types.iter().map(narrowed).collect()
}

fn resolve<'a>(root: &'a Value, part: &'a Value) -> &'a Value {
    part["$ref"].as_str().map_or(part, |reference| root.pointer(&reference[1..]).expect(reference))
}

fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
