//! Plays the servers that codex and Claude Code sign in to. The engines reach it as their proxy.

use serde_json::{Value, json};

use super::account;

pub const HOSTS: [&str; 3] = ["auth.openai.com", "platform.claude.com", "api.anthropic.com"];
const DEVICE_CODE: &str = "ABCD-12345";
/// What both engines must show to be given a login.
const GRANT: &str = "dummy-grant";

#[derive(Debug, Default)]
pub struct SignIn {
    /// Whether the person has typed codex's code.
    pub is_approved: bool,
}

impl SignIn {
    /// The status and the body for a request. `target` is its method and path.
    pub fn reply(&self, target: &str, body: &str) -> (u16, Value) {
        let path = target.split([' ', '?']).nth(1).unwrap_or_default();
        let reply = match path {
            "/api/accounts/deviceauth/usercode" => {
                json!({"device_auth_id": "dummy", "user_code": DEVICE_CODE, "interval": "1"})
            }
            "/api/accounts/deviceauth/token" if !self.is_approved => return (403, json!({})),
            "/api/accounts/deviceauth/token" => {
                json!({"authorization_code": GRANT, "code_challenge": "dummy", "code_verifier": "dummy"})
            }
            "/oauth/token" | "/v1/oauth/token" if !body.contains(GRANT) => {
                return (400, json!({"error": "invalid_grant"}));
            }
            "/oauth/token" => {
                json!({"id_token": account::token(), "access_token": account::token(), "refresh_token": "dummy-refresh"})
            }
            "/v1/oauth/token" => json!({
                "access_token": "sk-ant-oat01-dummy",
                "refresh_token": "dummy-refresh",
                "expires_in": 86_400,
                "scope": "user:inference user:profile",
            }),
            "/api/oauth/profile" => json!({
                "account": {"uuid": "dummy", "email": "dummy@example.invalid"},
                "organization": {"uuid": "dummy", "organization_type": "claude_max"},
            }),
            "/api/oauth/usage" => {
                json!({"five_hour": {"utilization": 12.0, "resets_at": "2099-01-01T09:00:00.123+00:00"}})
            }
            _ => return (404, json!({})),
        };
        (200, reply)
    }
}
