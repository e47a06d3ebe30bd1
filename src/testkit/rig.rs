//! A scratch home and workspace, wired to a scripted model.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use serde_json::json;
use tempfile::TempDir;

use super::{ScriptedModel, account};
use crate::{Config, Family, SessionSpec};

/// All that a test needs to run an engine apart from the machine's own login, configuration and
/// variables. Its folders are deleted when it is dropped.
#[derive(Debug)]
pub struct Rig {
    family: Family,
    binary: PathBuf,
    model: ScriptedModel,
    root: PathBuf,
    _folder: TempDir,
}

impl Rig {
    /// A rig in the temporary folder, for the engine of `family` at this path.
    pub fn new(family: Family, binary: impl AsRef<Path>) -> io::Result<Self> {
        Self::new_in(std::env::temp_dir(), family, binary)
    }

    /// A rig under `parent`. Every writable posture may write under `/tmp`, so a test of what is
    /// outside the workspace needs another place.
    pub fn new_in(
        parent: impl AsRef<Path>,
        family: Family,
        binary: impl AsRef<Path>,
    ) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("rig").tempdir_in(parent)?;
        let root =
            if cfg!(windows) { folder.path().into() } else { folder.path().canonicalize()? };
        let rig = Self {
            family,
            binary: std::path::absolute(binary)?,
            model: ScriptedModel::start()?,
            root,
            _folder: folder,
        };
        for folder in [rig.codex_home(), rig.workspace(), rig.root.join("tmp")] {
            fs::create_dir_all(folder)?;
        }
        rig.configure("")?;
        if rig.family == Family::GEMINI {
            rig.configure_gemini(json!({}))?;
        }
        Ok(rig)
    }

    /// Gives codex a dummy ChatGPT login. It then runs its default model, and has a connector whose
    /// tool `mail_draft` shows in [`ScriptedModel::connector_calls`]. It needs `openssl` on `PATH`.
    pub fn logged_in(self) -> io::Result<Self> {
        self.model.serve_backend(account::log_in(&self.codex_home())?);
        self.configure("")?;
        Ok(self)
    }

    /// Takes the login of a [`logged_in`](Self::logged_in) codex away, and plays the servers that it and Claude
    /// Code sign in to. Codex's device code is `ABCD-12345`, and Claude Code's page gives `dummy-grant#state`.
    /// Start Claude Code without the rig's `ANTHROPIC_API_KEY`, and with `NODE_EXTRA_CA_CERTS` naming
    /// `ca.pem` in [`codex_home`](Self::codex_home).
    pub fn log_out(&self) -> io::Result<()> {
        let tls = self.model.backend_tls().map_or_else(|| account::tls(&self.codex_home()), Ok)?;
        self.model.serve_sign_in(tls);
        let login = self.codex_home().join("auth.json");
        if login.exists() { fs::remove_file(login) } else { Ok(()) }
    }

    /// Writes codex's `config.toml`: the rig's own lines, then `extra`.
    pub fn configure(&self, extra: &str) -> io::Result<()> {
        let provider = match (self.model.backend_url(), self.model.url()) {
            (Some(url), _) => format!(
                r#"openai_base_url = "{url}/codex"
chatgpt_base_url = "{url}"
features.enable_request_compression = false"#
            ),
            (None, url) => format!(
                r#"model = "scripted"
model_provider = "scripted"
model_providers.scripted = {{ name = "scripted", base_url = "{url}/v1", request_max_retries = 0, stream_max_retries = 1 }}"#
            ),
        };
        let own = format!("{provider}\nfeatures.plugins = false\nanalytics.enabled = false\n");
        fs::write(self.codex_home().join("config.toml"), own + extra)
    }

    /// Writes Gemini CLI's `settings.json`: the rig's own keys, and those of the object `extra`.
    pub fn configure_gemini(&self, extra: serde_json::Value) -> io::Result<()> {
        let own = json!({
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": false},
            "general": {"maxAttempts": 2, "enableAutoUpdate": false, "enableAutoUpdateNotification": false},
        });
        let settings = [own, extra]
            .into_iter()
            .filter_map(|mut keys| keys.as_object_mut().map(std::mem::take));
        let folder = self.root.join("home").join(".gemini");
        fs::create_dir_all(&folder)?;
        fs::write(
            folder.join("settings.json"),
            serde_json::Value::from_iter(settings.flatten()).to_string(),
        )
    }

    /// The model that the engine talks to.
    pub fn model(&self) -> &ScriptedModel {
        &self.model
    }

    /// The folder that holds all the others.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// An empty folder for sessions to work in.
    pub fn workspace(&self) -> PathBuf {
        self.root.join("workspace")
    }

    /// Codex's own folder.
    pub fn codex_home(&self) -> PathBuf {
        self.root.join("home").join(".codex")
    }

    /// The whole environment for the engine, or for the `turnwire` program. Of this process's variables
    /// it keeps only `PATH`. Any traffic that is not for the model goes to it as to a proxy, and is
    /// refused.
    pub fn environment(&self) -> BTreeMap<String, OsString> {
        let mut variables = BTreeMap::new();
        let mut set = |name: &str, value: OsString| variables.insert(name.to_owned(), value);
        // Windows cannot open a socket without the second.
        for name in ["PATH", "SYSTEMROOT"] {
            std::env::var_os(name).map(|value| set(name, value));
        }
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
            set(name, self.model.url().into());
        }
        set("NO_PROXY", "127.0.0.1".into());
        set("HOME", self.root.join("home").into());
        set("CODEX_HOME", self.codex_home().into());
        // Codex will not keep its helper programs in a home that is inside the temporary folder.
        set("TMPDIR", self.root.join("tmp").into());
        // Naming the other engines too keeps this machine's own copies from being found.
        for family in [Family::CODEX, Family::CLAUDE, Family::OPENCODE, Family::GEMINI] {
            let binary = if family == self.family {
                self.binary.clone()
            } else {
                self.root.join("not-installed")
            };
            set(&format!("TURNWIRE_{}_BIN", family.as_str().to_uppercase()), binary.into());
        }
        for (name, value) in self.engine_variables() {
            set(name, value.into());
        }
        set("TURNWIRE_DATA_DIR", self.root.join("data").into());
        variables
    }

    fn engine_variables(&self) -> Vec<(&'static str, String)> {
        let (url, on) = (self.model.url(), || "1".to_owned());
        if self.family == Family::CLAUDE {
            vec![
                ("ANTHROPIC_BASE_URL", url),
                ("ANTHROPIC_API_KEY", "dummy".into()),
                ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", on()),
                ("CLAUDE_CODE_MAX_RETRIES", on()),
                ("CLAUDE_CODE_TMPDIR", self.root.join("tmp").to_string_lossy().into()),
            ]
        } else if self.family == Family::GEMINI {
            vec![("GOOGLE_GEMINI_BASE_URL", url), ("GEMINI_API_KEY", "dummy".into())]
        } else if self.family == Family::OPENCODE {
            let model = json!({"modalities": {"input": ["text", "image"], "output": ["text"]}});
            let provider = json!({
                "npm": "@ai-sdk/openai-compatible",
                "options": {"baseURL": format!("{url}/v1"), "apiKey": "dummy"},
                "models": {"scripted": model, "other": model},
            });
            let config = json!({"model": "scripted/scripted", "enabled_providers": ["scripted"], "provider": {"scripted": provider}});
            vec![
                ("OPENCODE_CONFIG_CONTENT", config.to_string()),
                ("OPENCODE_DISABLE_MODELS_FETCH", on()),
                ("OPENCODE_DISABLE_AUTOUPDATE", on()),
                ("OPENCODE_DISABLE_LSP_DOWNLOAD", on()),
                ("OPENCODE_DISABLE_DEFAULT_PLUGINS", on()),
                ("npm_config_offline", "true".into()),
            ]
        } else if let Some(backend) = self.model.backend_url() {
            let authority = self.codex_home().join(account::AUTHORITY).display().to_string();
            vec![
                ("CODEX_CA_CERTIFICATE", authority.clone()),
                ("SSL_CERT_FILE", authority),
                ("CODEX_REFRESH_TOKEN_URL_OVERRIDE", format!("{backend}/token")),
            ]
        } else {
            Vec::new()
        }
    }

    /// A service's settings for this rig. Opening them again finds the same sessions.
    pub fn config(&self) -> Config {
        Config::new(self.root.join("data")).environment(self.environment())
    }

    /// A session in the workspace.
    pub fn spec(&self) -> SessionSpec {
        SessionSpec::new(self.family.clone(), self.workspace())
    }
}
