//! The row of Claude Code, and its command line.

use std::collections::BTreeMap;

use super::{Ability, IMAGES, Login, Protocol, Row, stance, words};
use crate::{
    Family, Posture, Result, driver::protocol::Opening, process::Launch, service::launch::argument,
};

/// `--restricted` and `--setting-sources user` each keep a project's hooks from starting, and
/// `--strict-mcp-config` its MCP servers. Claude Code remembers none of the flags on resume.
pub fn row() -> Row {
    let no_commands =
        "Claude Code has no sandbox here, so it may edit the workspace and run no command.";
    let asks_first = "Claude Code has no sandbox here. It asks before each edit and each command, except those \
                      that it takes for read-only, and an accepted command can do anything.";
    Row {
        family: Family::CLAUDE,
        binary: "claude".into(),
        home_variable: Some("CLAUDE_CONFIG_DIR"),
        npm_package: Some("@anthropic-ai/claude-code".into()),
        arguments: words(
            "--print --verbose --input-format stream-json --output-format stream-json --include-partial-messages \
             --permission-prompt-tool stdio --disable-slash-commands --strict-mcp-config",
        ),
        environment: BTreeMap::new(),
        protocol: Protocol::StreamJson,
        prepare,
        media: [&IMAGES[..], &["application/pdf"]].concat(),
        abilities: &[Ability::Instructions],
        postures: vec![
            stance(Posture::Converse, "--restricted --tools=", None),
            stance(Posture::ReadLocal, "--restricted --tools=Read,Glob,Grep", None),
            stance(
                Posture::WorkspaceWrite,
                "--restricted --tools=Read,Glob,Grep,Edit,Write --permission-mode acceptEdits",
                Some(no_commands),
            ),
            stance(
                Posture::Ask,
                "--restricted --tools=Read,Glob,Grep,Edit,Write,Bash,AskUserQuestion",
                Some(asks_first),
            ),
            stance(
                Posture::Unrestricted,
                "--setting-sources user --permission-mode bypassPermissions",
                None,
            ),
        ],
        is_enforced: true,
        login: Login { check: words("auth status"), command: Some("claude auth login".into()) },
    }
}

fn prepare(launch: &mut Launch, opening: &mut Opening) -> Result<()> {
    let memory = &opening.memory;
    // An engine that was never given a prompt has saved nothing to resume.
    match memory.handle.as_ref().filter(|_| memory.used || memory.last_taken.is_some()) {
        Some(handle) => launch.arguments.extend(["--resume".into(), argument("handle", handle)?]),
        None => {
            let handle = opening.fresh_handle.insert(uuid::Uuid::new_v4().to_string());
            launch.arguments.extend(["--session-id".into(), handle.clone()]);
        }
    }
    if let Some(model) = &opening.spec.model {
        launch.arguments.extend(["--model".into(), argument("model", model)?]);
    }
    Ok(())
}
