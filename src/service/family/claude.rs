//! The row of Claude Code, and its command line.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::{Map, Value, json};

use super::{
    Ability, FamilyRow, ForkPoint, IMAGES, LoginCommands, PostureSettings, Protocol,
    claude_conversation::{entries, entry_before},
    files::LaunchFiles,
    posture_settings, words,
};
use crate::{
    Error, Family, Posture, Result, SessionSpec,
    driver::{
        memory::Memory,
        protocol::{NextTurn, Opening},
    },
    process::{Launch, locate},
    service::launch::argument,
    vocabulary::Environment,
};

const HOME_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
/// Either would switch off the hook that holds it to a posture.
const HOOKLESS_MODES: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];
/// It takes `/compact` away too.
const NO_COMMANDS: &str = "--disable-slash-commands";
const NO_SERVERS: &str = "--strict-mcp-config";
const WEB_TOOLS: &str = "WebFetch,WebSearch";

/// With `--ignore-persisted-trust`, Claude Code takes a project's instructions and its deny and ask
/// rules, and nothing that allows or starts anything. Of the flags, a resume remembers only the model.
pub fn row() -> FamilyRow {
    let no_commands =
        "Claude Code has no sandbox here, so it may edit the workspace and run no command.";
    let asks_first = "Claude Code has no sandbox here. It asks before each edit and each command, except those \
                      that it takes for read-only, and an accepted command can do anything.";
    let narrow = |posture, mode: &str, note| -> PostureSettings {
        posture_settings(
            posture,
            &format!("{NO_COMMANDS} {NO_SERVERS} --permission-mode {mode}"),
            note,
        )
    };
    FamilyRow {
        family: Family::CLAUDE,
        binary: "claude".into(),
        home_variable: Some(HOME_VARIABLE),
        npm_package: Some("@anthropic-ai/claude-code".into()),
        arguments: words(
            "--print --verbose --input-format stream-json --output-format stream-json --include-partial-messages \
             --forward-subagent-text --permission-prompt-tool stdio --ignore-persisted-trust",
        ),
        // Otherwise `@path` in a prompt sends that file to the model, with no tool and no frame.
        environment: BTreeMap::from([("CLAUDE_CODE_DISABLE_FILE_MENTIONS".into(), "1".into())]),
        protocol: Protocol::StreamJson,
        prepare: |launch, opening| Box::pin(async { prepare(launch, opening) }),
        pin,
        media: [&IMAGES[..], &["application/pdf"]].concat(),
        abilities: &[
            Ability::Fork,
            Ability::Rewind,
            Ability::Instructions,
            Ability::AddDirs,
            Ability::Network,
            Ability::TokenBudget,
            Ability::UsdBudget,
            Ability::TurnOptions,
            Ability::Compact,
            Ability::Plan,
            Ability::Review,
            Ability::Skills,
            Ability::McpServers,
            Ability::Threads,
            Ability::Account,
            Ability::Login,
        ],
        postures: vec![
            narrow(Posture::Converse, "manual", None),
            narrow(Posture::ReadLocal, "manual", None),
            narrow(Posture::WorkspaceWrite, "acceptEdits", Some(no_commands)),
            posture_settings(Posture::Ask, "--permission-mode manual", Some(asks_first)),
            posture_settings(Posture::Unrestricted, "--permission-mode bypassPermissions", None),
        ],
        is_enforced: true,
        login: LoginCommands { check: Vec::new(), command: Some("claude auth login".into()) },
    }
}

fn prepare(launch: &mut Launch, opening: &mut Opening) -> Result<()> {
    let (spec, memory, files) = (&opening.spec, &opening.memory, Files::of(&launch.environment));
    let arguments = &mut launch.arguments;
    // An engine that was never given a prompt has saved nothing to resume.
    let is_saved = |handle: &&String| match memory.fork_of {
        Some(_) => entries(&files.folder, handle).next().is_some(),
        None => memory.used || memory.last_taken.is_some(),
    };
    match memory.handle.as_ref().filter(is_saved) {
        Some(handle) => {
            arguments.extend(["--resume".into(), argument("handle", handle)?]);
            let first_folder = || entries(&files.folder, handle).find_map(|entry| entry.cwd);
            opening.terms.began_in = memory.is_newly_adopted().then(first_folder).flatten();
        }
        None => {
            let handle = opening.fresh_handle.insert(uuid::Uuid::new_v4().to_string());
            arguments.extend(["--session-id".into(), handle.clone()]);
            if let Some((source, last)) = memory.fork_of.as_ref().zip(memory.fork_point.as_ref()) {
                arguments.extend([
                    "--fork-session".into(),
                    "--resume".into(),
                    argument("handle", source)?,
                ]);
                arguments.push(format!("--resume-session-at={last}"));
            }
        }
    }
    let NextTurn { options, is_compaction } = &opening.next_turn;
    let usual = || {
        let [model, _] = users_choice(&launch.environment);
        model.unwrap_or("default".into())
    };
    if let Some(model) =
        options.model.clone().or(spec.model.clone()).or_else(|| memory.had_other_model.then(usual))
    {
        arguments.extend(["--model".into(), argument("model", &model)?]);
    }
    if let Some(effort) = &options.effort {
        arguments.extend(["--effort".into(), argument("level of effort", effort)?]);
        // It would beat the flag.
        launch.environment.remove(OsStr::new("CLAUDE_CODE_EFFORT_LEVEL"));
    }
    if options.plan {
        arguments.extend(words("--permission-mode plan"));
        opening.terms.plans_folder = spec.posture.can_write().then(|| files.folder.join("plans"));
    }
    arguments.retain(|argument| !(*is_compaction && argument == NO_COMMANDS));
    if spec.instructions.is_some() {
        // Otherwise a resume keeps the instructions that the conversation began with.
        arguments.extend(words("--system-prompt-snapshot off"));
    }
    let exit = if options.plan { ",ExitPlanMode" } else { "" };
    arguments.extend(
        tools(spec).map(|tools| format!("--tools={}", (tools + exit).trim_start_matches(','))),
    );
    arguments.extend(spec.network.then(|| format!("--allowedTools={WEB_TOOLS}")));
    arguments.extend(spec.add_dirs.iter().map(|folder| format!("--add-dir={}", folder.display())));
    arguments.push(format!("--settings={}", settings(spec)));
    if spec.posture != Posture::Unrestricted {
        launch.environment.retain(|name, _| !HOOKLESS_MODES.iter().any(|mode| name == mode));
    }
    if spec.is_repair {
        arguments.extend(words(&format!("{NO_COMMANDS} {NO_SERVERS} --no-session-persistence")));
    } else if spec.posture.can_ask() {
        let servers = files.users_servers(&spec.cwd);
        if !servers.is_empty() {
            // Their settings may hold keys, which stay out of argv.
            let mut written = LaunchFiles::new(&launch.environment, &opening.tag);
            let file = written.write("mcp.json", &json!({"mcpServers": servers}).to_string())?;
            arguments.push(format!("--mcp-config={file}"));
            opening.terms.files = Some(Arc::new(written));
        }
    }
    Ok(())
}

fn pin(
    environment: &Environment,
    memory: &Memory,
    without: &[String],
) -> Result<Option<ForkPoint>> {
    let folder = home(environment);
    let is_saved = |handle: &String| entries(&folder, handle).next().is_some();
    if memory.used && !memory.handle.iter().chain(&memory.fork_of).any(is_saved) {
        return Err(Error::engine(format!(
            "Claude Code's file of this conversation is not in {}; set {HOME_VARIABLE} as it was for the session",
            folder.display()
        )));
    }
    let last = memory.handle.as_ref().and_then(|handle| entry_before(&folder, handle, without));
    Ok(last.map(|last| ForkPoint(Some(last))))
}

/// `None` for all of them.
fn tools(spec: &SessionSpec) -> Option<String> {
    let (reading, editing) = ("Read,Glob,Grep", "Read,Glob,Grep,Edit,Write,NotebookEdit");
    Some(match spec.posture {
        Posture::Converse => String::new(),
        Posture::ReadLocal => reading.into(),
        Posture::WorkspaceWrite if spec.network => format!("{editing},{WEB_TOOLS}"),
        Posture::WorkspaceWrite => editing.into(),
        Posture::Ask if spec.is_repair => format!("{editing},Bash,TaskStop"),
        Posture::Ask => {
            format!("{editing},{WEB_TOOLS},Bash,TaskStop,AskUserQuestion,Agent,Skill,ToolSearch")
        }
        Posture::Unrestricted => return None,
    })
}

/// Keeps off the project's MCP servers that the user's settings approve by name or all at once, and
/// the commands that would run unasked: in Claude Code's own sandbox, or as a skill is loaded.
fn settings(spec: &SessionSpec) -> Value {
    let of_project =
        spec.cwd.ancestors().flat_map(|folder| servers(&read_json(&folder.join(".mcp.json"))));
    let names = Vec::from_iter(of_project.map(|(name, _)| name));
    let mut settings = json!({
        "enableAllProjectMcpServers": false,
        "disabledMcpjsonServers": names,
        "sandbox": {"autoAllowBashIfSandboxed": false},
    });
    if spec.posture != Posture::Unrestricted {
        settings["disableSkillShellExecution"] = true.into();
        settings["env"] = Value::from_iter(HOOKLESS_MODES.map(|mode| (mode, "0")));
    }
    if spec.is_repair {
        // That leaves the hook which holds it to its posture.
        settings["disableAllHooks"] = true.into();
    }
    settings
}

/// The model and the effort that the user has chosen.
pub fn users_choice(environment: &Environment) -> [Option<String>; 2] {
    let settings = read_json(&home(environment).join("settings.json"));
    [("ANTHROPIC_MODEL", "model"), ("CLAUDE_CODE_EFFORT_LEVEL", "effortLevel")].map(
        |(variable, key)| {
            let inherited = || locate::variable(environment, variable)?.to_str();
            settings["env"][variable]
                .as_str()
                .or_else(inherited)
                .or(settings[key].as_str())
                .map(String::from)
        },
    )
}

pub fn home(environment: &Environment) -> PathBuf {
    Files::of(environment).folder
}

/// Where Claude Code keeps the user's things.
struct Files {
    folder: PathBuf,
    state: PathBuf,
}

impl Files {
    fn of(environment: &Environment) -> Self {
        let (moved, home) = (
            locate::variable(environment, HOME_VARIABLE),
            locate::home(environment).unwrap_or_default(),
        );
        Self {
            folder: moved.map_or(home.join(".claude"), PathBuf::from),
            state: moved.map_or(home, PathBuf::from).join(".claude.json"),
        }
    }

    /// The servers that the user has added for every project, which Claude Code does not start in a
    /// folder that it does not trust. One that the user has added for this project takes a name's place.
    fn users_servers(&self, cwd: &Path) -> Map<String, Value> {
        let state = read_json(&self.state);
        let projects = Vec::from_iter(
            cwd.ancestors().map(|folder| &state["projects"][&*folder.to_string_lossy()]),
        );
        let is_replaced = |name: &String| {
            projects.iter().any(|project| {
                let is_off = project["disabledMcpServers"]
                    .as_array()
                    .is_some_and(|off| off.contains(&name.as_str().into()));
                is_off || project["mcpServers"].get(name).is_some()
            })
        };
        servers(&state)
            .into_iter()
            .filter(|(name, server)| server["command"].is_string() && !is_replaced(name))
            .collect()
    }
}

fn servers(file: &Value) -> Map<String, Value> {
    file["mcpServers"].as_object().cloned().unwrap_or_default()
}

/// `null` for a file that is missing or that Claude Code could not read either.
fn read_json(file: &Path) -> Value {
    let bytes = file.is_file().then(|| fs::read(file).ok()).flatten().unwrap_or_default();
    serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0).unwrap_or_default()
}
