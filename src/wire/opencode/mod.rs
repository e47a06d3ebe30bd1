//! OpenCode's settings, which go in through its environment.

mod agent;
pub mod history;
pub mod log;
mod pattern;
pub mod rules;
mod setting;

use serde_json::Value;

pub use self::{
    agent::{AgentRules, Ceiling, Layers, default_agent},
    setting::{Setting, substitute},
};
use crate::{Error, Posture, Result, SessionSpec};

/// An agent of our own. The permissions of a built-in one can be widened by any configuration file.
pub const AGENT: &str = "turnwire";
pub const CONFIG_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
pub const NO_PROJECT: &str = "OPENCODE_DISABLE_PROJECT_CONFIG";

/// OpenCode 1.19 runs the plugins in these folders and files of a project, even with the project's
/// configuration switched off and with `--pure`.
pub const PLUGIN_FOLDERS: [&str; 2] = [".opencode/plugin", ".opencode/plugins"];
pub const CONFIG_FILES: [&str; 4] =
    ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"];

/// Errs on the side of yes: a key can also be spelled with escapes.
pub fn may_name_plugins(config: &str) -> bool {
    ["\"plugin", "\\u006", "\\u007"].iter().any(|sign| config.contains(sign))
}

/// What our agent takes over from the one that OpenCode would have used. A project has a say in these.
const MANNER: [&str; 5] = ["temperature", "top_p", "steps", "maxSteps", "variant"];
/// Those of its agents that a model can start, besides the user's.
const SUB_AGENTS: [&str; 4] = ["build", "plan", "general", "explore"];
/// Linux starts no program with a longer one.
const LONGEST_VARIABLE: usize = 127 << 10;
const TOOLLESS_AGENTS: [&str; 3] = ["title", "summary", "compaction"];

/// What OpenCode no longer finds once the project's configuration is switched off.
pub struct ProjectFiles {
    /// Paths and URLs.
    pub instructions: Vec<String>,
    pub skill_folders: Vec<String>,
    /// Holds the default agent's own prompt, if it has one.
    pub prompt_file: Option<String>,
}

/// The configuration that a session is given directly. `inherited` is the value that
/// [`CONFIG_VARIABLE`] already has.
pub fn content(spec: &SessionSpec, inherited: Option<&str>) -> Result<Setting> {
    let mut config = Setting::parse(inherited.unwrap_or("{}"))
        .map_err(|error| Error::invalid(format!("{CONFIG_VARIABLE} is not JSON: {error}")))?;
    for (key, value) in &spec.config {
        *config.at(key.split('.')) = Setting::of(value.clone());
    }
    Ok(config)
}

/// The variables for a session, whose own [`content`] is `config`.
pub fn environment(
    spec: &SessionSpec,
    mut config: Setting,
    layers: &Layers,
    ceiling: &Ceiling,
    found: ProjectFiles,
) -> Result<Vec<(&'static str, String)>> {
    let [own, native] =
        [&layers.user, &layers.native].map(|config| config.get("agent").get(default_agent(config)));
    let taken = MANNER.map(|key| (key.to_owned(), native.get(key).inert())).into_iter();
    let taken = taken.chain([("options".into(), own.get("options").clone())]);
    let mut agent = Setting::table(taken.filter(|(_, value)| !value.is_null()));
    *agent.at(["mode"]) = Setting::of("primary");
    *agent.at(["permission"]) = AgentRules::of(layers, None, ceiling)?.table(ceiling)?.inert();
    if let Some(file) = found.prompt_file {
        *agent.at(["prompt"]) = Setting::of(format!("{{file:{file}}}"));
    }
    *config.at(["agent", AGENT]) = agent;
    // Over ACP it would not use an agent's own model.
    if !own.get("model").is_null() && !spec.config.contains_key("model") {
        *config.at(["model"]) = own.get("model").clone();
    }

    let [instructions, project_skills] =
        [&found.instructions, &found.skill_folders].map(|paths| Setting::of(&paths[..]).inert());
    let instructions = instructions.texts().chain(config.get("instructions").texts());
    let skill_folders =
        layers.user.get("skills").get("paths").texts().chain(project_skills.texts());
    let mut ours: Vec<(_, Value)> = vec![
        ("default_agent", AGENT.into()),
        ("instructions", Value::from_iter(instructions)),
        // A title would cost each session one more request to the model.
        ("agent.title.disable", true.into()),
    ];
    if !found.skill_folders.is_empty() {
        ours.push(("skills.paths", Value::from_iter(skill_folders)));
    }
    if spec.posture == Posture::Unrestricted {
        hold_sub_agents(&mut config, layers, &ceiling.unattended())?;
    } else {
        // Both run the project's own programs, unasked.
        ours.extend([("formatter", false.into()), ("lsp", false.into())]);
    }
    if spec.posture == Posture::WorkspaceWrite {
        ours.push(("experimental.continue_loop_on_deny", true.into()));
    }
    for (key, value) in ours {
        *config.at(key.split('.')) = Setting::of(value);
    }

    let config = config.to_json();
    if config.len() > LONGEST_VARIABLE {
        return Err(Error::invalid(
            "OpenCode's permission rules and instruction paths do not fit in a variable; use fewer",
        ));
    }
    let fixed = log::VARIABLES.into_iter().chain([(NO_PROJECT, "1")]);
    Ok(fixed.map(|(name, value)| (name, value.into())).chain([(CONFIG_VARIABLE, config)]).collect())
}

fn hold_sub_agents(config: &mut Setting, layers: &Layers, ceiling: &Ceiling) -> Result<()> {
    let named = layers.user.get("agent").entries().map(|(name, _)| name);
    let names = std::collections::BTreeSet::from_iter(named.chain(SUB_AGENTS));
    for name in names.into_iter().filter(|name| *name != AGENT && !TOOLLESS_AGENTS.contains(name)) {
        *config.at(["agent", name, "permission"]) =
            AgentRules::of(layers, Some(name), ceiling)?.table(ceiling)?.inert();
    }
    Ok(())
}
