//! Codex's configuration: what the user's files say, and what a thread lays over it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    SessionSpec,
    wire::{descend, list, tree},
};

/// What codex's own configuration says for one folder.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Configuration {
    /// `null` if codex did not show it.
    pub files: Value,
    pub rule_folders: Vec<String>,
}

impl Configuration {
    /// Reads the reply to `config/read`.
    pub fn read(result: &str) -> Self {
        let mut result = tree(result);
        let rule_folder = |layer: &Value| {
            let source = &layer["name"];
            // The path is the engine's, which may use another separator than ours.
            let beside_file = || {
                source["file"]
                    .as_str()?
                    .strip_suffix("config.toml")
                    .map(|dir| format!("{dir}rules"))
            };
            source["dotCodexFolder"].as_str().map(|dir| format!("{dir}/rules")).or_else(beside_file)
        };
        let loaded = list(&result["layers"]).filter(|layer| layer["disabledReason"].is_null());
        let rule_folders = loaded.filter_map(rule_folder).collect();
        let files = result.get_mut("config").map_or(Value::Object(Default::default()), Value::take);
        Self { files, rule_folders }
    }

    /// A codex that does not know the setting does not show it.
    pub fn unloads_at_once(&self) -> bool {
        self.files["thread_unload_delay_secs"] == 0
    }
}

/// The configuration of one session, before its posture is applied.
pub struct ConfigLayers<'a> {
    pub spec: &'a SessionSpec,
    pub found: &'a Configuration,
    profile: &'a Value,
    /// What the session's own `config` sets.
    pub own: Value,
    /// The user's files, then the profile, then the session's own.
    pub merged: Value,
}

impl<'a> ConfigLayers<'a> {
    pub fn new(spec: &'a SessionSpec, found: &'a Configuration, profile: &'a Value) -> Self {
        let mut own = Value::Null;
        for (key, value) in &spec.config {
            merge(descend(&mut own, key.split('.')), value);
        }
        let mut merged = Value::Null;
        [&found.files, profile, &own].iter().for_each(|layer| merge(&mut merged, layer));
        Self { spec, found, profile, own, merged }
    }

    /// A string that the session or its profile sets.
    pub fn chosen(&self, key: &str) -> Option<&str> {
        self.own[key].as_str().or(self.profile[key].as_str())
    }

    /// Whether the session uses the provider that `account/read` speaks of.
    pub fn uses_default_provider(&self) -> bool {
        let default = self.found.files["model_provider"].as_str().unwrap_or("openai");
        self.chosen("model_provider").is_none_or(|provider| provider == default)
    }

    /// Whether the model is known to be OpenAI's.
    pub fn is_openai(&self) -> bool {
        let provider = self.merged["model_provider"].as_str().unwrap_or("openai");
        ["openai", "azure"].contains(&provider)
    }

    /// The app-server takes no profile, so its keys go with the session's own.
    pub fn overrides(&self) -> Overrides {
        let mut overrides = Overrides(self.spec.config.clone());
        overrides.add_defaults(self.profile);
        overrides
    }
}

/// A repair's configuration. Connectors act on the user's accounts, where no sandbox reaches, so they are
/// off unless the caller switches them on.
#[cfg(feature = "repair")]
pub fn for_repair(spec: &SessionSpec) -> Overrides {
    let mut overrides = Overrides(spec.config.clone());
    overrides.default(&["features", "apps"], false);
    overrides
}

/// Tables are merged, and `null` changes nothing.
pub fn merge(base: &mut Value, layer: &Value) {
    match layer {
        Value::Null => {}
        Value::Object(table) => {
            for (key, value) in table.iter().filter(|(_, value)| !value.is_null()) {
                merge(descend(base, [key.as_str()].into_iter()), value);
            }
        }
        value => base.clone_from(value),
    }
}

/// The keys and values of a table.
pub fn entries(table: &Value) -> impl Iterator<Item = (&str, &Value)> {
    table.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

/// A thread's `config`, under dotted keys. Codex applies them in no fixed order, so a key of ours must
/// go inside a table of the caller's that would otherwise overwrite it.
pub struct Overrides(pub BTreeMap<String, Value>);

impl Overrides {
    pub fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        *self.entry(path) = value.into();
    }

    pub fn default(&mut self, path: &[&str], value: impl Into<Value>) {
        let entry = self.entry(path);
        if entry.is_null() {
            *entry = value.into();
        }
    }

    /// Takes each value under `table` as a default.
    pub fn add_defaults(&mut self, table: &Value) {
        self.fill(&mut Vec::new(), table);
    }

    fn fill<'a>(&mut self, path: &mut Vec<&'a str>, table: &'a Value) {
        for (key, value) in entries(table) {
            path.push(key);
            if value.is_object() {
                self.fill(path, value);
            } else {
                self.default(path, value.clone());
            }
            path.pop();
        }
    }

    fn entry(&mut self, path: &[&str]) -> &mut Value {
        // A name with a dot in it can only be written inside a table.
        let dotted = path.iter().position(|name| name.contains('.')).unwrap_or(path.len()).max(1);
        let given = (1..dotted).find(|&end| self.0.contains_key(&path[..end].join(".")));
        let (outer, inner) = path.split_at(given.unwrap_or(dotted));
        let key = outer.join(".");
        if !inner.is_empty() {
            self.gather(&key);
        }
        descend(self.0.entry(key).or_insert(Value::Null), inner.iter().copied())
    }

    /// Moves the keys below `table` inside it.
    fn gather(&mut self, table: &str) {
        let prefix = format!("{table}.");
        for (key, value) in Vec::from_iter(self.0.extract_if(.., |key, _| key.starts_with(&prefix)))
        {
            let table = self.0.entry(table.into()).or_insert(Value::Null);
            *descend(table, key[prefix.len()..].split('.')) = value;
        }
    }
}
