//! The row of OpenCode, and the environment that holds it to a posture.

mod command;
pub mod served;
mod sources;

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use self::command::printed;
pub use self::sources::Sources;
use super::{
    Ability, AcpAgent, FamilyRow, IMAGES, LaunchFiles, LoginCommands, posture_settings, relocate,
    words,
};
use crate::{
    Error, ErrorKind, Family, Posture, Result, SessionSpec,
    driver::protocol::Opening,
    plumbing::random,
    process::{Launch, locate},
    vocabulary::Environment,
    wire::opencode::{self, Ceiling, ProjectFiles, Setting},
};

pub fn row() -> FamilyRow {
    let tools_only = "OpenCode's permissions are no sandbox: they only choose its tools, and your own plugins and MCP servers still start.";
    let no_commands =
        "OpenCode's permissions are no sandbox, so it may edit the workspace and run no command.";
    let asks_first = "OpenCode's permissions are no sandbox. It asks before each edit and each command, and an accepted command can do anything.";
    let agent = AcpAgent::new("opencode", ["acp"]).npm("opencode-ai").login("opencode auth login");
    let row = FamilyRow::of_agent(Family::OPENCODE, agent);
    FamilyRow {
        prepare: |launch, opening| Box::pin(prepare(launch, opening)),
        media: IMAGES.into(),
        abilities: &[
            Ability::Threads,
            Ability::Fork,
            Ability::Configuration,
            Ability::Instructions,
            Ability::AddDirs,
            Ability::Network,
        ],
        postures: vec![
            posture_settings(Posture::Converse, "", Some(tools_only)),
            posture_settings(Posture::ReadLocal, "", Some(tools_only)),
            posture_settings(Posture::WorkspaceWrite, "", Some(no_commands)),
            posture_settings(Posture::Ask, "", Some(asks_first)),
            posture_settings(Posture::Unrestricted, "", None),
        ],
        is_enforced: true,
        login: LoginCommands { check: words("auth list"), ..row.login },
        ..row
    }
}

async fn prepare(launch: &mut Launch, opening: &mut Opening) -> Result<()> {
    let served = served::settings(launch, &opening.tag).await?;
    confine(launch, opening, &served)?;
    relocate::opencode(launch, opening).await
}

/// Whether the model may read a file, for a session that has not been launched. `launch` is `None` if the
/// program is missing.
pub async fn readable_files(
    spec: &SessionSpec,
    environment: &Environment,
    launch: Option<Launch>,
) -> Result<opencode::rules::AllowedPaths> {
    let served = match launch {
        Some(launch) => served::settings(&launch, &random()).await?,
        None => Setting::default(),
    };
    Sources::read(spec, environment, &served)?.allowed("read", &Ceiling::of(spec))
}

fn confine(launch: &mut Launch, opening: &mut Opening, served: &Setting) -> Result<()> {
    let spec = &opening.spec;
    if spec.posture != Posture::Unrestricted {
        refuse_project_plugins(
            spec,
            locate::home(&launch.environment).as_deref(),
            "use `unrestricted` if you trust them",
        )?;
    }
    let sources = Sources::read(spec, &launch.environment, served)?;
    let mut ceiling = Ceiling::of(spec);
    if spec.posture != Posture::Converse {
        ceiling = ceiling.with_skills(&sources.layers);
    }
    let terms = &mut opening.terms;
    if let Some(boundary) = &mut terms.boundary {
        if spec.posture == Posture::Unrestricted {
            // We make it ask about every edit, and accept those that its rules allow.
            boundary.editable = Some(sources.allowed("edit", &ceiling)?);
            terms.acp.has_ask_rules = true;
        }
        // An edit that nobody is asked about must not bring a file that may not be read into the transcript.
        if spec.posture != Posture::Ask {
            boundary.readable = Some(sources.allowed("read", &ceiling)?);
        }
    }
    if let Some(withheld) = sources.withheld() {
        terms.add_note(&withheld);
    }
    terms.mode = Some(opencode::AGENT.into());
    terms.files = Some(Arc::new(configure(launch, spec, sources, &ceiling, &opening.tag)?));
    Ok(())
}

/// Sets the variables of a launch. It needs the files that come back for as long as it runs.
pub fn configure(
    launch: &mut Launch,
    spec: &SessionSpec,
    sources: Sources,
    ceiling: &Ceiling,
    tag: &str,
) -> Result<LaunchFiles> {
    let mut files = LaunchFiles::new(&launch.environment, tag);
    let native = &sources.layers.native;
    let prompt = native.get("agent").get(opencode::default_agent(native)).get("prompt").as_str();
    let mut found = ProjectFiles {
        instructions: sources.instructions(),
        skill_folders: sources.project_skills(),
        prompt_file: prompt.map(|prompt| files.write("prompt.md", prompt)).transpose()?,
    };
    let added = spec
        .add_dirs
        .iter()
        .map(|folder| format!("You may also read and edit in {}", folder.display()));
    let own = Vec::from_iter(spec.instructions.iter().cloned().chain(added));
    if !own.is_empty() {
        found.instructions.push(files.write("instructions.md", &own.join("\n\n"))?);
    }
    let inherited = locate::variable(&launch.environment, opencode::CONFIG_VARIABLE);
    let content = opencode::content(spec, inherited.map(OsStr::to_string_lossy).as_deref())?;
    for (name, value) in opencode::environment(spec, content, &sources.layers, ceiling, found)? {
        launch.environment.insert(name.into(), value.into());
    }
    Ok(files)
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
