//! Builds the OpenAPI description from the routes and their types.
//!
//! `openapi.json` beside this file is a copy for tools, which `scripts/generate-api` writes.

use std::sync::LazyLock;

use axum::http::StatusCode;
use regex::Regex;
use schemars::{
    JsonSchema, Schema, SchemaGenerator,
    generate::SchemaSettings,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Map, Value, json};

use super::{
    bodies::Keys,
    replies::Failure,
    route::{Head, Route},
    routes,
};

pub static DESCRIPTION: LazyLock<Value> = LazyLock::new(describe);

/// The parameters that have a name under `components`, which generated clients may use.
const NAMED_PARAMETERS: [(&str, &str); 9] = [
    ("id", "id"),
    ("turn", "turn"),
    ("ask", "ask"),
    ("engine", "engine"),
    ("host", "host"),
    ("after", "after"),
    ("limit", "limit"),
    ("cwd", "cwd"),
    ("Turnwire-Owner", "owner"),
];

/// A part of a request, which adds its parameters or its body to the description.
pub trait DescribeInput {
    fn describe(operation: &mut Operation);
}

/// The body of a success. Any type with a schema is sent as JSON.
pub trait DescribeOutput {
    fn describe(operation: &mut Operation);
}

pub struct PlainText;

/// The description of one route, while it is being made.
pub struct Operation<'a> {
    head: &'a Head,
    components: &'a mut Components,
    json: Value,
}

/// A type can have two schemas: a key that may be left out of a request is always in a reply.
struct Components {
    requests: SchemaGenerator,
    replies: SchemaGenerator,
    parameters: Map<String, Value>,
}

fn describe() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .with_transform(RecursiveTransform(simplify));
    let replies = settings.clone().for_serialize().with_transform(RecursiveTransform(omit_null));
    let mut components = Components {
        requests: settings.for_deserialize().into_generator(),
        replies: replies.into_generator(),
        parameters: Map::new(),
    };
    let mut paths = json!({});
    for Route { head, describe, .. } in routes::all() {
        let mut json = json!({"operationId": head.id, "summary": head.summary});
        json["responses"][head.status.as_str()]["description"] =
            head.status.canonical_reason().into();
        json["responses"]["default"] = json!({"$ref": "#/components/responses/Error"});
        if !head.needs_token {
            json["security"] = json!([]);
        }
        let mut operation = Operation { head: &head, components: &mut components, json };
        describe(&mut operation);
        paths[head.path][head.method.as_str().to_lowercase()] = operation.json;
    }
    let failure = components.replies.subschema_for::<Failure>();
    let mut schemas = components.replies.take_definitions(true);
    for (name, schema) in components.requests.take_definitions(true) {
        let other = schemas.insert(name.clone(), schema);
        debug_assert!(other.is_none_or(|other| other == schemas[&name]), "{name} has two schemas");
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "turnwire",
            "version": "1",
            "description": "Drives coding agents. Responses may gain keys; requests with unknown keys are refused.",
        },
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "parameters": components.parameters,
            "responses": {"Error": {
                "description": "A refusal or a failure",
                "content": {"application/json": {"schema": failure}},
            }},
            "schemas": schemas,
        },
    })
}

impl Operation<'_> {
    /// `T` is one value, or a tuple with one for each `{name}` in the path.
    pub fn path<T: JsonSchema>(&mut self) {
        let whole = self.components.requests.subschema_for::<T>().to_value();
        let schemas = whole["prefixItems"].as_array().cloned().unwrap_or(vec![whole]);
        let parts = self.head.path.split('/');
        let names = parts.filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        for (name, schema) in names.zip(schemas) {
            self.parameter("path", name, true, schema);
        }
    }

    /// Each field of `T` is a parameter of the query.
    pub fn query<T: JsonSchema + Keys>(&mut self) {
        let mut whole = T::json_schema(&mut self.components.requests);
        omit_null(&mut whole);
        RecursiveTransform(simplify).transform(&mut whole);
        for name in T::KEYS {
            self.parameter(
                "query",
                name,
                is_required(&whole, name),
                whole.as_value()["properties"][name].clone(),
            );
        }
    }

    pub fn header<T: JsonSchema>(&mut self, name: &str, description: &str) {
        let mut schema = self.components.requests.subschema_for::<T>();
        simplify(&mut schema);
        schema.insert("description".into(), description.into());
        self.parameter("header", name, false, schema.into());
    }

    pub fn body<T: JsonSchema>(&mut self, is_required: bool) {
        let schema = self.components.requests.subschema_for::<T>();
        let content = json!({"application/json": {"schema": schema}});
        self.json["requestBody"] = json!({"required": is_required, "content": content});
    }

    pub fn gives<T: JsonSchema>(&mut self, media_type: &str) {
        let schema = self.components.replies.subschema_for::<T>();
        self.json["responses"][self.head.status.as_str()]["content"][media_type] =
            json!({"schema": schema});
    }

    fn parameter(&mut self, place: &str, name: &str, is_required: bool, mut schema: Value) {
        let description = schema.as_object_mut().and_then(|schema| schema.remove("description"));
        let mut parameter =
            json!({"name": name, "in": place, "required": is_required, "schema": schema});
        if let Some(description) = description {
            parameter["description"] = description;
        }
        // The first parameter of that name becomes the component. One that differs from it stays in place.
        if let Some((_, key)) = NAMED_PARAMETERS.iter().find(|(named, _)| *named == name)
            && *self.components.parameters.entry(*key).or_insert(parameter.clone()) == parameter
        {
            parameter = json!({"$ref": format!("#/components/parameters/{key}")});
        }
        match &mut self.json["parameters"] {
            Value::Array(parameters) => parameters.push(parameter),
            none => *none = json!([parameter]),
        }
    }
}

impl<T: JsonSchema> DescribeOutput for T {
    fn describe(operation: &mut Operation) {
        if operation.head.status != StatusCode::NO_CONTENT {
            operation.gives::<T>("application/json");
        }
    }
}

impl DescribeOutput for PlainText {
    fn describe(operation: &mut Operation) {
        operation.gives::<String>("text/plain");
    }
}

macro_rules! tuples {
    ($(($($part:ident),*))*) => {$(
        impl<$($part: DescribeInput),*> DescribeInput for ($($part,)*) {
            fn describe(_operation: &mut Operation) {
                $($part::describe(_operation);)*
            }
        }
    )*};
}

tuples!(()(A, B)(A, B, C)(A, B, C, D));

/// Takes out what is particular to Rust, and writes an enum of words in the form that generators know.
fn simplify(schema: &mut Schema) {
    static DOC_LINK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[(`[^`]+`)\](\([^)]*\))?").expect("the pattern is valid"));
    if schema.get("minimum").is_some() {
        // Such as `uint64`, which OpenAPI does not have.
        schema.remove("format");
    }
    let text =
        |schema: &Value| schema["description"].as_str().unwrap_or_default().replace('\n', " ");
    let mut description = text(schema.as_value());
    if let Some(Value::Array(members)) = schema.get("oneOf").cloned()
        && let Some(words) =
            members.iter().map(|member| member["const"].as_str()).collect::<Option<Vec<_>>>()
    {
        for (word, member) in words.iter().zip(&members) {
            description += &format!("\n- `{word}`: {}", text(member));
        }
        schema.remove("oneOf");
        schema.insert("type".into(), "string".into());
        schema.insert("enum".into(), words.into());
    }
    if !description.is_empty() {
        schema.insert("description".into(), DOC_LINK.replace_all(&description, "$1").into());
    }
}

/// An `Option` that is not required is left out of a reply or a query when absent, so it is never `null`.
fn omit_null(schema: &mut Schema) {
    let whole = schema.clone();
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    for (name, property) in properties {
        let Some(property) = property.as_object_mut().filter(|_| !is_required(&whole, name)) else {
            continue;
        };
        if let Some(types) = property.get_mut("type").filter(|types| types[1] == "null") {
            *types = types[0].take();
            if let Some(Value::Array(words)) = property.get_mut("enum") {
                words.retain(|word| !word.is_null());
            }
        } else if property.get("anyOf").is_some_and(|members| members[1]["type"] == "null")
            && let Some(Value::Object(member)) =
                property.remove("anyOf").map(|mut members| members[0].take())
        {
            property.extend(member);
        }
    }
}

fn is_required(schema: &Schema, key: &str) -> bool {
    schema.get("required").and_then(Value::as_array).is_some_and(|keys| keys.contains(&key.into()))
}
