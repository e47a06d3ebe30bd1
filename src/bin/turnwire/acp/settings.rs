//! What an editor chooses for a session: its mode, and its MCP servers.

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

/// Only codex takes servers for one session. We do not offer those that are not programs.
pub fn with_servers(spec: SessionSpec, servers: &[EditorsServer]) -> SessionSpec {
    servers.iter().fold(spec, |spec, EditorsServer { name, command, args, env }| {
        let Some(command) = command else { return spec };
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let env = Map::from_iter(
            env.iter().map(|Variable { name, value }| (name.clone(), value.as_str().into())),
        );
        spec.config(
            format!("mcp_servers.{name}"),
            json!({"command": command, "args": args, "env": env}),
        )
    })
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
