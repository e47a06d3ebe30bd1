//! Which keys and words of a call a host can read.
//!
//! A host refuses a call that has one that it does not know, but cannot say which. So each host
//! registers those that it has beyond the first release's, and a hub checks a call before sending it.
//! They are read from the schema of [`ApiCall`], so a new option or call needs no entry here.

use std::{cell::LazyCell, collections::BTreeSet, sync::LazyLock};

use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::server::{
    backend::ApiCall,
    problem::{Problem, Reply},
};

/// What every host reads. Never change it. Each line is a path, then the keys or words under it.
const FIRST_RELEASE: &str = include_str!("first_release_keys.txt");

/// The paths, such as `create/add_dirs`, that this release reads and the first did not.
pub static ADDED: LazyLock<BTreeSet<String>> = LazyLock::new(|| &current() - &first_release());

/// `known` is what the host has registered. The error's message is to follow the host's name.
pub fn check(call: &ApiCall, known: &BTreeSet<String>) -> Reply<()> {
    let json = LazyCell::new(|| serde_json::to_value(call).unwrap_or_default());
    let Some(path) = ADDED.difference(known).find(|path| has(&json, path)) else { return Ok(()) };
    let key = path.rsplit('/').next().unwrap_or(path);
    let message = format!("runs an older turnwire, which does not have `{key}`; upgrade that host");
    Err(Problem::new(400, "unsupported", message))
}

fn has(json: &Value, path: &str) -> bool {
    match (json, path.split_once('/')) {
        (Value::Array(items), _) => items.iter().any(|item| has(item, path)),
        (_, Some((key, rest))) => has(&json[key], rest),
        (_, None) => json.get(path).is_some() || json == path,
    }
}

fn first_release() -> BTreeSet<String> {
    let lines = FIRST_RELEASE.lines().filter_map(|line| line.split_once(':'));
    lines
        .flat_map(|(parent, keys)| keys.split_whitespace().map(move |key| format!("{parent}{key}")))
        .collect()
}

fn current() -> BTreeSet<String> {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    let mut paths = BTreeSet::new();
    collect(settings.into_generator().into_root_schema_for::<ApiCall>().as_value(), "", &mut paths);
    paths
}

fn collect(schema: &Value, parent: &str, paths: &mut BTreeSet<String>) {
    let list = |keyword| schema[keyword].as_array().into_iter().flatten();
    let words = list("enum").chain(schema.get("const")).filter_map(Value::as_str);
    paths.extend(words.map(|word| format!("{parent}{word}")));
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        paths.insert(format!("{parent}{key}"));
        collect(inner, &format!("{parent}{key}/"), paths);
    }
    for inner in
        ["oneOf", "anyOf", "prefixItems"].into_iter().flat_map(list).chain(schema.get("items"))
    {
        collect(inner, parent, paths);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_key_of_the_first_release_is_still_read() {
        assert_eq!(&first_release() - &current(), BTreeSet::new());
    }

    #[test]
    fn keys_and_words_are_found_in_lists_and_only_at_their_own_path() {
        let call = json!({"create": {"tools": [{"name": "a"}], "posture": "ask", "config": {"network": true}}});
        for (path, is_used) in [
            ("create/tools/name", true),
            ("create/posture/ask", true),
            ("create/posture/converse", false),
            ("create/network", false),
        ] {
            assert!(current().contains(path), "{path}");
            assert_eq!(has(&call, path), is_used, "{path}");
        }
    }

    #[test]
    fn an_absent_option_is_not_sent() {
        let sent = json!({"session": {"id": "s", "act": {"prompt": {"text": "a"}}}});
        let mut given = sent.clone();
        given["session"]["act"]["prompt"]["model"] = Value::Null;
        assert_eq!(json!(serde_json::from_value::<ApiCall>(given).unwrap()), sent);
    }
}
