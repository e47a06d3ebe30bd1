//! What an editor chooses for a session: its mode, and its MCP servers.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use turnwire::{EngineInfo, Posture, PostureInfo, SessionSpec};

#[derive(Deserialize)]
pub struct EditorsServer {
    pub name: String,
    command: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: Vec<Variable>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: String,
}

/// The key of `meta` that names the servers which came from an editor.
const EDITORS_SERVERS: &str = "editors_servers";

/// Replaces those that an editor gave before. Only codex takes servers for one session, and we do not
/// offer those that are not programs.
pub fn with_servers(
    mut spec: SessionSpec,
    meta: &BTreeMap<String, String>,
    servers: &[EditorsServer],
) -> SessionSpec {
    let (earlier, mut names) = (meta.get(EDITORS_SERVERS), Vec::new());
    for name in earlier.iter().flat_map(|names| names.split(' ')) {
        spec = spec.without_config(&format!("mcp_servers.{name}"));
    }
    for EditorsServer { name, command, args, env } in servers {
        let Some(command) = command else { continue };
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let env = Map::from_iter(
            env.iter().map(|Variable { name, value }| (name.clone(), value.as_str().into())),
        );
        spec = spec.config(
            format!("mcp_servers.{name}"),
            json!({"command": command, "args": args, "env": env}),
        );
        names.push(name);
    }
    if earlier.is_none() && names.is_empty() {
        spec
    } else {
        spec.meta(EDITORS_SERVERS, names.join(" "))
    }
}

pub fn modes(engine: &EngineInfo, current: Posture, ceiling: Posture) -> Value {
    let mode = |PostureInfo { posture, note, .. }: &PostureInfo| {
        let (name, meaning) = match posture {
            Posture::Converse => ("Talk", "It has no tools."),
            Posture::ReadLocal => ("Read", "It reads files, and changes nothing."),
            Posture::WorkspaceWrite => ("Write", "It edits the project, and never asks."),
            Posture::Ask => ("Ask", "It works in the project, and asks for more."),
            _ => ("Unrestricted", "It can do anything, unasked."),
        };
        json!({"id": posture, "name": name, "description": note.as_ref().map_or(meaning.into(), |note| format!("{meaning} {note}"))})
    };
    let offered =
        engine.postures.iter().filter(|offer| offer.posture <= ceiling || offer.posture == current);
    json!({"currentModeId": current, "availableModes": Vec::from_iter(offered.map(mode))})
}
