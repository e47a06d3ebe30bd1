//! OpenCode's settings, which go in through its environment.

use serde_json::{Value, json};

use super::descend;
use crate::{Error, Posture, Result, SessionSpec};

/// An agent of our own. The permissions of a built-in one can be widened by any configuration file.
pub const AGENT: &str = "turnwire";
pub const CONFIG_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";

/// OpenCode 1.19 runs the plugins in these folders and files of a project, even with the project's
/// configuration switched off and with `--pure`.
pub const PLUGIN_FOLDERS: [&str; 2] = [".opencode/plugin", ".opencode/plugins"];
pub const CONFIG_FILES: [&str; 4] =
    ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"];

/// Errs on the side of yes: a key can also be spelled with escapes.
pub fn may_name_plugins(config: &str) -> bool {
    ["\"plugin", "\\u006", "\\u007"].iter().any(|sign| config.contains(sign))
}

/// The variables for a session. `inherited` is the value that [`CONFIG_VARIABLE`] already has.
pub fn environment(
    spec: &SessionSpec,
    permissions: Value,
    inherited: Option<&str>,
) -> Result<Vec<(&'static str, String)>> {
    let mut config: Value = serde_json::from_str(inherited.unwrap_or("{}")).map_err(|error| {
        Error::invalid(format!("{CONFIG_VARIABLE} is not JSON at column {}", error.column()))
    })?;

    let mut ours = vec![
        ("default_agent", AGENT.into()),
        ("agent.turnwire", json!({"mode": "primary", "permission": permissions})),
        // A title would cost each session one more request to the model.
        ("agent.title.disable", true.into()),
    ];
    if spec.posture != Posture::Unrestricted {
        // Both run the project's own programs, unasked.
        ours.extend([("formatter", false.into()), ("lsp", false.into())]);
    }
    if spec.posture == Posture::WorkspaceWrite {
        ours.push(("experimental.continue_loop_on_deny", true.into()));
    }
    for (key, value) in
        spec.config.iter().map(|(key, value)| (key.as_str(), value.clone())).chain(ours)
    {
        *descend(&mut config, key.split('.')) = value;
    }
    Ok(vec![
        (CONFIG_VARIABLE, config.to_string()),
        ("OPENCODE_PERMISSION", permissions.to_string()),
        ("OPENCODE_DISABLE_PROJECT_CONFIG", "1".into()),
    ])
}

/// The last rule that matches wins, and `*` sorts first. ACP carries neither a question nor a
/// sub-agent's request, so those would wait for ever.
pub fn permissions(posture: Posture) -> Value {
    let reading = |rest: &str| json!({"*": rest, "read": "allow", "glob": "allow", "grep": "allow", "question": "deny", "task": "deny"});
    match posture {
        Posture::Converse => json!({"*": "deny"}),
        Posture::ReadLocal => reading("deny"),
        Posture::WorkspaceWrite => {
            let mut permissions = reading("deny");
            // Its own boundary is the whole repository, and it follows links, so we judge each path.
            permissions["edit"] = "ask".into();
            permissions
        }
        Posture::Ask => reading("ask"),
        Posture::Unrestricted => json!({"*": "allow", "question": "deny"}),
    }
}
