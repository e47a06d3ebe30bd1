//! Fits an output schema to OpenAI's strict mode, which codex always asks for.
//!
//! The schema is only narrowed, so an answer that fits ours also fits the caller's.

use serde_json::{Map, Value};

/// Strict mode refuses these, and leaving one out would widen the schema.
const REFUSED: [&str; 14] = [
    "allOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "dependentRequired",
    "dependentSchemas",
    "patternProperties",
    "propertyNames",
    "minProperties",
    "maxProperties",
    "contains",
    "uniqueItems",
];

pub struct Fitted {
    pub schema: Value,
    /// The keys that were optional, by their place in the schema.
    pub now_required: Vec<String>,
}

/// The error says where and why the schema cannot be fitted.
pub fn fit(schema: &Value) -> Result<Fitted, String> {
    if schema["type"] != "object" || schema.get("anyOf").is_some() {
        return Err("its top level must be one object, with \"type\": \"object\"; put the value under a key".into());
    }
    let mut fitted = Fitted { schema: schema.clone(), now_required: Vec::new() };
    narrow(&mut fitted.schema, "#", &mut fitted.now_required)?;
    Ok(fitted)
}

fn narrow(schema: &mut Value, place: &str, now_required: &mut Vec<String>) -> Result<(), String> {
    let is_typed = |schema: &&mut Map<_, _>| {
        ["type", "anyOf", "$ref", "enum", "const"]
            .iter()
            .chain(&REFUSED)
            .any(|key| schema.contains_key(*key))
    };
    let schema = schema
        .as_object_mut()
        .filter(is_typed)
        .ok_or_else(|| format!("{place} has no \"type\""))?;
    if let Some(key) =
        REFUSED.iter().find(|key| schema.get(**key).is_some_and(|value| *value != false))
    {
        return Err(format!("{place} uses \"{key}\", which strict mode lacks"));
    }
    let is = |kind: &str| {
        schema.get("type").is_some_and(|types| {
            types == kind || types.as_array().is_some_and(|all| all.contains(&kind.into()))
        })
    };
    if is("array") && !schema.contains_key("items") {
        return Err(format!("the array at {place} has no \"items\""));
    } else if is("object") {
        close(schema, place, now_required)?;
    }
    for (keyword, inner) in schema.iter_mut() {
        let children: Vec<(String, &mut Value)> = match (keyword.as_str(), inner) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.iter_mut().map(|(name, child)| (format!("/{name}"), child)).collect()
            }
            ("anyOf" | "prefixItems" | "items", Value::Array(listed)) => {
                (0..).map(|n| format!("/{n}")).zip(listed).collect()
            }
            ("items", child) => vec![(String::new(), child)],
            _ => continue,
        };
        for (name, child) in children {
            narrow(child, &format!("{place}/{keyword}{name}"), now_required)?;
        }
    }
    Ok(())
}

/// Makes an object take all of its keys, and no other.
fn close(
    object: &mut Map<String, Value>,
    place: &str,
    now_required: &mut Vec<String>,
) -> Result<(), String> {
    let keys = object.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let mut required =
        object.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let others = object.insert("additionalProperties".into(), false.into());
    if others.as_ref().is_some_and(Value::is_object)
        || keys.is_empty() && others != Some(false.into())
    {
        return Err(format!(
            "the object at {place} takes keys that it does not name; list them in \"properties\""
        ));
    } else if let Some(key) =
        required.iter().find(|key| !key.as_str().is_some_and(|key| keys.contains_key(key)))
    {
        return Err(format!(
            "the object at {place} requires {key}, which is not among its \"properties\""
        ));
    }
    let optional =
        Vec::from_iter(keys.iter().filter(|(key, _)| !required.contains(&key.as_str().into())));
    for (key, schema) in optional {
        // Required, it would have to hold itself for ever.
        if schema["$ref"] == place {
            return Err(format!(
                "{place}/properties/{key} is optional and holds its own object; require it, and let it be null"
            ));
        }
        required.push(key.as_str().into());
        now_required.push(format!("{place}/properties/{key}"));
    }
    object.entry("properties").or_insert(Map::new().into());
    object.insert("required".into(), required.into());
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(properties: Value) -> Value {
        json!({"type": "object", "properties": properties})
    }

    #[test]
    fn every_object_is_closed_and_a_key_named_like_a_keyword_is_only_a_key() {
        let inner = object(json!({"if": {"type": "string"}}));
        let fitted =
            fit(&object(json!({"not": {"type": "array", "items": {"anyOf": [inner]}}}))).unwrap();
        let inner = &fitted.schema["properties"]["not"]["items"]["anyOf"][0];
        assert_eq!(
            (&inner["required"], &inner["additionalProperties"]),
            (&json!(["if"]), &json!(false))
        );
        assert_eq!(
            fitted.now_required,
            ["#/properties/not", "#/properties/not/items/anyOf/0/properties/if"]
        );
        let again = fit(&fitted.schema).unwrap();
        assert_eq!((again.schema, again.now_required), (fitted.schema, vec![]));
    }

    #[test]
    fn what_cannot_be_fitted_is_named() {
        for (schema, reason) in [
            (json!({"type": "array", "items": {"type": "string"}}), "top level"),
            (json!({"type": "object"}), "keys that it does not name"),
            (
                object(
                    json!({"a": {"type": "object", "additionalProperties": {"type": "string"}}}),
                ),
                "#/properties/a takes keys",
            ),
            (object(json!({"a": {"oneOf": []}})), "\"oneOf\""),
            (object(json!({"a": true})), "#/properties/a has no \"type\""),
            (object(json!({"a": {"type": "array"}})), "no \"items\""),
            (object(json!({"next": {"$ref": "#"}})), "holds its own object"),
        ] {
            let error = fit(&schema).err().unwrap();
            assert!(error.contains(reason), "{error}");
        }
    }
}
