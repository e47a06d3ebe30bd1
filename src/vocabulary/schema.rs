//! The JSON Schemas that cannot be derived.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Map;

use super::{AskId, Event, Payload, SessionId, TurnId, id::MAX_LENGTH, payload::Message};

/// A union on `kind`, with a named member for each kind.
impl JsonSchema for Event {
    fn schema_name() -> Cow<'static, str> {
        "Event".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let (mut members, mut mapping) = (Vec::new(), Map::new());
        for (variant, kind, payload) in Payload::schemas(generator) {
            let member = json_schema!({
                "type": "object",
                "required": ["session", "seq", "ts", "kind", "payload"],
                "properties": {
                    "session": generator.subschema_for::<SessionId>(),
                    "seq": generator.subschema_for::<u64>(),
                    "ts": generator.subschema_for::<Timestamp>(),
                    "kind": {"type": "string", "enum": [kind]},
                    "turn": generator.subschema_for::<TurnId>(),
                    "agent": generator.subschema_for::<String>(),
                    "payload": payload,
                },
            });
            let name = format!("{variant}Event");
            let reference = format!("#{}/{name}", generator.settings().definitions_path);
            generator.definitions_mut().insert(name, member.into());
            members.push(Schema::new_ref(reference.clone()));
            mapping.insert(kind.into(), reference.into());
        }
        json_schema!({
            "description": "One row of a transcript. Later versions add kinds, so skip any that you do not know.",
            "oneOf": members,
            "discriminator": {"propertyName": "kind", "mapping": mapping},
        })
    }
}

/// The three types share one schema.
macro_rules! ids {
    ($($name:ty),*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                "Id".into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                let pattern = format!("^[A-Za-z0-9_][A-Za-z0-9_-]{{0,{}}}$", MAX_LENGTH - 1);
                json_schema!({"type": "string", "pattern": pattern})
            }
        }
    )*};
}

ids!(SessionId, TurnId, AskId);

#[derive(JsonSchema)]
#[schemars(inline, extend("format" = "date-time"))]
#[expect(dead_code, reason = "only its schema is used")]
pub struct Timestamp(String);

/// Why a session's queue waits for `proceed`, if it does.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
pub struct Hold(Option<Message>);
