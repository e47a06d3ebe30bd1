//! The row of OpenCode, and the environment that holds it to a posture.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use super::{Ability, AcpAgent, IMAGES, Login, Row, stance, words};
use crate::{
    Error, ErrorKind, Family, Posture, Result, SessionSpec,
    driver::protocol::Opening,
    process::{Launch, locate},
    wire::opencode,
};

pub fn row() -> Row {
    let tools_only = "OpenCode's permissions are no sandbox: they only choose its tools, and your own plugins and MCP servers still start.";
    let no_commands =
        "OpenCode's permissions are no sandbox, so it may edit the workspace and run no command.";
    let asks_first = "OpenCode's permissions are no sandbox. It asks before each edit and each command, and an accepted command can do anything.";
    let agent = AcpAgent::new("opencode", ["acp"]).npm("opencode-ai").login("opencode auth login");
    let row = Row::of_agent(Family::OPENCODE, agent);
    Row {
        prepare,
        media: IMAGES.into(),
        abilities: &[Ability::Configuration],
        postures: vec![
            stance(Posture::Converse, "", Some(tools_only)),
            stance(Posture::ReadLocal, "", Some(tools_only)),
            stance(Posture::WorkspaceWrite, "", Some(no_commands)),
            stance(Posture::Ask, "", Some(asks_first)),
            stance(Posture::Unrestricted, "", None),
        ],
        is_enforced: true,
        login: Login { check: words("auth list"), ..row.login },
        ..row
    }
}

fn prepare(launch: &mut Launch, opening: &mut Opening) -> Result<()> {
    let spec = &opening.spec;
    if spec.posture != Posture::Unrestricted {
        refuse_project_plugins(
            spec,
            locate::home(&launch.environment).as_deref(),
            "use `unrestricted` if you trust them",
        )?;
    }
    let inherited = locate::variable(&launch.environment, opencode::CONFIG_VARIABLE)
        .map(OsStr::to_string_lossy);
    let variables =
        opencode::environment(spec, opencode::permissions(spec.posture), inherited.as_deref())?;
    launch
        .environment
        .extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    opening.terms.mode = Some(opencode::AGENT.into());
    Ok(())
}

/// A plugin is code that no permission applies to. Those in the user's home are the user's own.
pub fn refuse_project_plugins(
    spec: &SessionSpec,
    home: Option<&Path>,
    otherwise: &str,
) -> Result<()> {
    for folder in spec.cwd.ancestors().filter(|folder| Some(*folder) != home) {
        let has_entries =
            |path: &PathBuf| fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some());
        let names_plugins = |path: &PathBuf| {
            path.is_file()
                && fs::read(path)
                    .is_ok_and(|bytes| opencode::may_name_plugins(&String::from_utf8_lossy(&bytes)))
        };
        let in_folder =
            opencode::PLUGIN_FOLDERS.iter().map(|name| folder.join(name)).find(has_entries);
        if let Some(path) = in_folder.or_else(|| {
            opencode::CONFIG_FILES.iter().map(|name| folder.join(name)).find(names_plugins)
        }) {
            let message = format!(
                "opencode would run the project's plugins from {}, so it cannot keep the posture {}; move them away, or {otherwise}",
                path.display(),
                spec.posture
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    }
    Ok(())
}
