//! Makes the command that opens one session's engine, by its family's way of resuming.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use super::family::{Resume, Row, Settings};
use crate::{
    Error, ErrorKind, Posture, Result, SessionSpec,
    driver::protocol::Opening,
    process::{Launch, locate},
    wire::opencode,
};

/// Completes `shared`, the launch that any session of this family would have.
pub fn for_session(
    mut shared: Launch,
    row: &Row,
    spec: &SessionSpec,
    opening: &mut Opening,
) -> Result<Launch> {
    let memory = &opening.memory;
    match row.resume {
        Resume::Thread => return Ok(shared),
        Resume::Load => {}
        // An engine that was never given a prompt has saved nothing to resume.
        Resume::Argv { first, again } => {
            match memory.handle.as_ref().filter(|_| memory.used || memory.last_taken.is_some()) {
                Some(handle) => {
                    shared.arguments.extend([again.into(), argument("handle", handle)?])
                }
                None => shared.arguments.extend([
                    first.into(),
                    opening.fresh_handle.insert(uuid::Uuid::new_v4().to_string()).clone(),
                ]),
            }
        }
    }
    shared.arguments.extend_from_slice(&row.stance(spec.posture)?.arguments);
    let mut variables =
        vec![(opening.tag.as_str(), "1".into()), ("PWD", spec.cwd.to_string_lossy().into())];
    match (&row.settings, &spec.model) {
        (Settings::ModelFlag(flag), Some(model)) => {
            shared.arguments.extend([flag.to_string(), argument("model", model)?])
        }
        (Settings::OpenCodeEnvironment, _) => {
            if spec.posture != Posture::Unrestricted {
                refuse_project_plugins(
                    spec,
                    locate::home(&shared.environment).as_deref(),
                    "use `unrestricted` if you trust them",
                )?;
            }
            let inherited = locate::variable(&shared.environment, opencode::CONFIG_VARIABLE)
                .map(OsStr::to_string_lossy);
            variables.extend(opencode::environment(
                spec,
                opencode::permissions(spec.posture),
                inherited.as_deref(),
            )?);
        }
        _ => {}
    }
    // With the session's tag in its environment, no other session's launch equals this one.
    shared
        .environment
        .extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    Ok(Launch { folder: Some(spec.cwd.clone()), ..shared })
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

/// A value that cannot be taken for a flag.
pub fn argument(what: &str, value: &str) -> Result<String> {
    if value.is_empty() || value.starts_with('-') || value.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "a {what} cannot be empty, begin with `-` or hold control characters"
        )));
    }
    Ok(value.into())
}
