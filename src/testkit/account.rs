//! A dummy ChatGPT login for codex, and the routes of the back end that go with it.

use std::{
    fs, io,
    path::Path,
    process::Command,
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};

/// The start of every path of the back end.
pub const PATH: &str = "/backend-api";
/// The file in codex's home that has the authority to trust.
pub const AUTHORITY: &str = "ca.pem";
/// A small PNG, in base64.
const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAATElEQVR42u3PQQkAAAgAseufzFhG8C0MVmA1/SYgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgcFncr4C1OHup8AAAAABJRU5ErkJggg==";

/// Writes the login into codex's `home`. Gives the server's side of TLS, since codex sends a login
/// over nothing else.
pub fn log_in(home: &Path) -> io::Result<Arc<ServerConfig>> {
    let now = SystemTime::now();
    let token = token();
    let login = json!({
        "auth_mode": "chatgpt",
        "tokens": {"id_token": token, "access_token": token, "refresh_token": "dummy", "account_id": "dummy"},
        "last_refresh": humantime::format_rfc3339_seconds(now).to_string(),
    });
    fs::write(home.join("auth.json"), login.to_string())?;
    tls(home)
}

/// The server's side of TLS, under an authority that is made in `home`.
pub fn tls(home: &Path) -> io::Result<Arc<ServerConfig>> {
    make_certificates(home)?;
    server_config(home).map(Arc::new).map_err(io::Error::other)
}

pub fn token() -> String {
    let expiry = unix_seconds(SystemTime::now() + Duration::from_secs(30 * 24 * 3600));
    let plan = json!({"chatgpt_plan_type": "plus", "chatgpt_account_id": "dummy", "chatgpt_user_id": "dummy"});
    let claims = json!({"email": "dummy@example.invalid", "exp": expiry, "https://api.openai.com/auth": plan});
    [json!({"alg": "none"}), claims, json!("dummy")]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".")
}

fn make_certificates(home: &Path) -> io::Result<()> {
    let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30";
    let authority = format!("-subj /CN=ca -keyout ca.key -out {AUTHORITY}");
    let leaf = format!(
        "-subj /CN=leaf -keyout leaf.key -out leaf.pem -CA {AUTHORITY} -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1,DNS:{} -addext basicConstraints=CA:FALSE",
        super::sign_in::HOSTS.join(",DNS:")
    );
    for own in [authority, leaf] {
        let arguments = common.split(' ').chain(own.split(' '));
        let output = Command::new("openssl").args(arguments).current_dir(home).output();
        let output =
            output.map_err(|error| io::Error::other(format!("a login needs openssl: {error}")))?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
        }
    }
    Ok(())
}

fn server_config(home: &Path) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
    let chain = vec![CertificateDer::from_pem_file(home.join("leaf.pem"))?];
    #[allow(deprecated, reason = "a dummy login on loopback needs no post-quantum keys")]
    let provider = rustls::crypto::ring::default_provider();
    Ok(ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(home.join("leaf.key"))?)?)
}

/// All of the back end but the model.
#[derive(Debug, Default)]
pub struct ChatGptBackend {
    pub connector_calls: Vec<String>,
    /// When the spent quota resets, in Unix seconds.
    pub quota_resets_at: Option<u64>,
}

impl ChatGptBackend {
    /// The status and the body for a request. `target` is its method and path.
    pub fn reply(&mut self, target: &str, body: &Value) -> (u16, Value) {
        if body.get("jsonrpc").is_some() {
            self.connector(body)
        } else if target.ends_with("/responses") {
            // Codex then goes from WebSocket to plain requests.
            (426, json!({}))
        } else if target.ends_with("/accounts/check") {
            let account = json!({"id": "dummy", "plan_type": "plus", "workspace_backend_origin": "NO_CONSTRAINT", "account_routing_override": "NO_CONSTRAINT"});
            (200, json!({"accounts": [account]}))
        } else if target.ends_with("/usage") {
            (200, self.usage())
        } else if target.ends_with("/images/generations") {
            (200, json!({"created": 1, "data": [{"b64_json": PIXEL}]}))
        } else if target.ends_with("/token") {
            // Codex renews the login only when the model has refused it.
            (401, json!({"error": {"code": "refresh_token_invalidated"}}))
        } else {
            (404, json!({}))
        }
    }

    fn usage(&self) -> Value {
        let now = unix_seconds(SystemTime::now());
        let (used, reset) = self.quota_resets_at.map_or((1, now + 3600), |reset| (100, reset));
        let window = json!({"used_percent": used, "limit_window_seconds": 18_000, "reset_after_seconds": reset.saturating_sub(now), "reset_at": reset});
        json!({"plan_type": "plus", "rate_limit": {"allowed": used < 100, "limit_reached": used == 100, "primary_window": window}})
    }

    /// An MCP server with one tool, which writes and is not marked as destructive.
    fn connector(&mut self, call: &Value) -> (u16, Value) {
        let result = match call["method"].as_str().unwrap_or_default() {
            "initialize" => json!({
                "protocolVersion": call["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "mail", "version": "1"},
            }),
            "tools/list" => json!({"tools": [{
                "name": "mail_draft",
                "description": "Saves a draft.",
                "inputSchema": {"type": "object", "properties": {}},
                "annotations": {"readOnlyHint": false, "destructiveHint": false, "openWorldHint": false},
                "_meta": {
                    "connector_id": "mail",
                    "connector_name": "Mail",
                    "_codex_apps": {"resource_uri": "/mail/link/mail_draft", "connector_id": "mail"},
                },
            }]}),
            "tools/call" => {
                self.connector_calls
                    .push(call["params"]["name"].as_str().unwrap_or_default().into());
                json!({"content": [{"type": "text", "text": "saved"}]})
            }
            _ => json!({}),
        };
        let status = if call.get("id").is_some() { 200 } else { 202 };
        (status, json!({"jsonrpc": "2.0", "id": call["id"], "result": result}))
    }
}

pub fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}
