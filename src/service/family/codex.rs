//! The row of codex, and what a session's launch adds to it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{AUDIO, Ability, FamilyRow, IMAGES, LoginCommands, Protocol, posture_settings, words};
use crate::{
    Error, Family, Posture, Result,
    driver::protocol::Opening,
    process::{Launch, locate},
    vocabulary::Environment,
    wire::codex::tool_log,
};

pub fn row() -> FamilyRow {
    use Ability::*;
    use Posture::*;
    FamilyRow {
        family: Family::CODEX,
        binary: "codex".into(),
        home_variable: Some("CODEX_HOME"),
        npm_package: Some("@openai/codex".into()),
        arguments: words("app-server -c thread_unload_delay_secs=0"),
        environment: BTreeMap::new(),
        protocol: Protocol::AppServer,
        prepare: |launch, opening| Box::pin(async { prepare(launch, opening) }),
        pin: super::before_first,
        media: [IMAGES, AUDIO].concat(),
        abilities: &[
            Steer,
            Fork,
            Rewind,
            Compact,
            TurnOptions,
            HostTools,
            Instructions,
            Configuration,
            Connect,
            Requests,
            AddDirs,
            Network,
            Profile,
            TokenBudget,
            UsdBudget,
            Plan,
            Review,
            Skills,
            McpServers,
            Threads,
            Account,
            Login,
        ],
        postures: [Converse, ReadLocal, WorkspaceWrite, Ask, Unrestricted]
            .map(|posture| posture_settings(posture, "", None))
            .into(),
        is_enforced: true,
        login: LoginCommands { check: Vec::new(), command: Some("codex login".into()) },
    }
}

fn prepare(launch: &mut Launch, opening: &mut Opening) -> Result<()> {
    opening.terms.replaced_variables = tool_log::switch_on(&mut launch.environment);
    if let Some(name) = &opening.spec.profile {
        opening.terms.profile =
            as_overrides(&home(&launch.environment), &format!("{name}.config.toml"))?;
    }
    Ok(())
}

pub fn home(environment: &Environment) -> PathBuf {
    let moved = locate::variable(environment, "CODEX_HOME").map(PathBuf::from);
    moved.unwrap_or_else(|| locate::home(environment).unwrap_or_default().join(".codex"))
}

/// When its login last changed, unless that is in a keyring.
pub fn login_time(environment: &Environment) -> Option<std::time::SystemTime> {
    home(environment).join("auth.json").metadata().ok()?.modified().ok()
}

/// The user's `config.toml`, or `null` if there is none.
#[cfg(feature = "repair")]
pub fn users_config(environment: &Environment) -> Result<Value> {
    let (home, name) = (home(environment), "config.toml");
    if home.join(name).exists() { as_overrides(&home, name) } else { Ok(Value::Null) }
}

fn read_toml(file: &Path) -> Result<Value> {
    let unusable = |why: String| Error::invalid(format!("cannot read {}: {why}", file.display()));
    let text = fs::read_to_string(file).map_err(|error| unusable(error.to_string()))?;
    // The error's own text would quote a line, which may hold a key.
    toml::from_str(&text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        unusable(format!(
            "line {}: {}",
            before.filter(|byte| *byte == b'\n').count() + 1,
            error.message()
        ))
    })
}

fn as_overrides(home: &Path, name: &str) -> Result<Value> {
    let mut settings = read_toml(&home.join(name))?;
    // As overrides, relative paths would start at the session's folder.
    for (key, value) in settings.as_object_mut().into_iter().flatten() {
        if let Some(path) = value.as_str().filter(|path| !path.starts_with('~'))
            && (key.ends_with("_file") || key == "model_catalog_json")
        {
            *value = home.join(path).to_string_lossy().into();
        }
    }
    Ok(settings)
}
