//! What a repair keeps of the user's `config.toml`, which `codex exec` is told not to read: how to log in, and
//! which model to reach where.

use serde_json::{Value, json};

use super::config::{ConfigLayers, Configuration, entries};
use crate::SessionSpec;

/// The variables that carry a provider's secrets, which must not be in argv.
pub const SECRET_VARIABLES: &str = "TURNWIRE_PROVIDER_SECRET_*";
/// Besides every key that begins with `model`.
const KEYS: [&str; 8] = [
    "service_tier",
    "oss_provider",
    "openai_base_url",
    "chatgpt_base_url",
    "cli_auth_credentials_store",
    "forced_login_method",
    "forced_chatgpt_workspace_id",
    "analytics",
];

pub struct UsersSetup {
    pub settings: Value,
    pub variables: Vec<(String, String)>,
    /// The user's file under the repair's own settings.
    merged: Value,
}

impl UsersSetup {
    pub fn of(file: &Value, spec: &SessionSpec) -> Self {
        let found = Configuration { files: file.clone(), ..Configuration::default() };
        let ConfigLayers { own, merged, .. } = ConfigLayers::new(spec, &found, &Value::Null);
        let is_kept =
            |key: &str| key.starts_with("model") && key != "model_providers" || KEYS.contains(&key);
        let mut settings = Value::from_iter(
            entries(file).filter(|(key, _)| is_kept(key)).map(|(key, value)| (key, value.clone())),
        );
        // Switching a feature off opens nothing.
        for (name, value) in entries(&file["features"]) {
            if *value == false || name == "secret_auth_storage" {
                settings["features"][name] = value.clone();
            }
        }
        let mut setup = Self { settings, variables: Vec::new(), merged };
        let name = setup.provider_name().to_owned();
        // The user's secrets go to no address but the user's own.
        if file["model_providers"][&name].is_object()
            && own["model_providers"][&name]["base_url"].is_null()
        {
            let provider = setup.without_secrets(&file["model_providers"][&name]);
            setup.settings["model_providers"] = json!({name: provider});
        }
        setup
    }

    fn without_secrets(&mut self, provider: &Value) -> Value {
        let mut variable = |secret: &Value| {
            let name = SECRET_VARIABLES.replace('*', &self.variables.len().to_string());
            self.variables.push((name.clone(), secret.as_str().unwrap_or_default().into()));
            Value::from(name)
        };
        let is_open = |key: &str| key != "experimental_bearer_token" && key != "http_headers";
        let mut open = Value::from_iter(
            entries(provider)
                .filter(|(key, _)| is_open(key))
                .map(|(key, value)| (key, value.clone())),
        );
        if provider["env_key"].is_null() && !provider["experimental_bearer_token"].is_null() {
            open["env_key"] = variable(&provider["experimental_bearer_token"]);
        }
        for (header, value) in entries(&provider["http_headers"]) {
            let named = crate::wire::descend(&mut open, ["env_http_headers", header].into_iter());
            if named.is_null() {
                *named = variable(value);
            }
        }
        open
    }

    pub fn provider_name(&self) -> &str {
        self.merged["model_provider"].as_str().unwrap_or("openai")
    }

    pub fn model(&self) -> Option<&str> {
        self.merged["model"].as_str()
    }

    pub fn effort(&self) -> Option<&str> {
        self.merged["model_reasoning_effort"].as_str()
    }

    pub fn needs_login(&self) -> bool {
        self.provider_name() == "openai" || self.provider()["requires_openai_auth"] == true
    }

    /// The user's own variable for the provider's key.
    pub fn key_variable(&self) -> Option<&str> {
        self.provider()["env_key"].as_str()
    }

    fn provider(&self) -> &Value {
        &self.merged["model_providers"][self.provider_name()]
    }
}

/// Reads codex's catalogue of models.
pub fn default_model(catalogue: &str) -> Option<String> {
    let catalogue = crate::wire::tree(catalogue);
    let listed =
        crate::wire::list(&catalogue["models"]).filter(|model| model["visibility"] == "list");
    listed.min_by_key(|model| model["priority"].as_i64())?["slug"].as_str().map(String::from)
}
