//! The row of Gemini CLI, and the policies and trust that hold it to a posture.
//!
//! One switch, the folder's trust, gives it both a project's instructions and the project's hooks,
//! servers and variables. So a folder that has any of the latter is not trusted, and we pass on its
//! instructions and its deny rules ourselves.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Ability, AcpAgent, FamilyRow,
    files::{self, LaunchFiles},
    posture_settings, relocate,
};
use crate::{
    Error, ErrorKind, Family, Posture, Result, SessionSpec,
    driver::protocol::Opening,
    process::{Launch, locate},
    service::launch::argument,
    vocabulary::Environment,
    wire::gemini::{
        self, policy,
        settings::{self, Settings},
    },
};

const FOLDER: &str = ".gemini";
const TRUST_VARIABLE: &str = "GEMINI_CLI_TRUST_WORKSPACE";
const SYSTEM_SETTINGS: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/GeminiCli/settings.json"
} else if cfg!(windows) {
    r"C:\ProgramData\gemini-cli\settings.json"
} else {
    "/etc/gemini-cli/settings.json"
};

pub fn row() -> FamilyRow {
    let tools_only = "Gemini CLI has no sandbox here: its policies only choose its tools, and in a trusted folder your own hooks and extensions still load.";
    let no_commands =
        "Gemini CLI has no sandbox here, so it may edit the workspace and run no command.";
    let asks_first = "Gemini CLI has no sandbox here. It asks before each edit and each command, except those \
                      that it takes for read-only, and an accepted command can do anything.";
    // No server has this name.
    let narrow = "--approval-mode default --allowed-mcp-server-names turnwire-none";
    // With no second process to relaunch it, it starts in half the time.
    // Only with `--debug` does it tell a command's exit code.
    let agent = AcpAgent::new("gemini", ["--acp", "--debug"])
        .env("GEMINI_CLI_NO_RELAUNCH", "true")
        .npm("@google/gemini-cli")
        .login("gemini");
    FamilyRow {
        home_variable: Some("GEMINI_CLI_HOME"),
        prepare: |launch, opening| Box::pin(async { prepare(launch, opening) }),
        abilities: &[Ability::AddDirs, Ability::Network, Ability::TokenBudget],
        postures: vec![
            posture_settings(Posture::Converse, narrow, Some(tools_only)),
            posture_settings(Posture::ReadLocal, narrow, Some(tools_only)),
            posture_settings(Posture::WorkspaceWrite, narrow, Some(no_commands)),
            posture_settings(Posture::Ask, "--approval-mode default", Some(asks_first)),
            posture_settings(Posture::Unrestricted, "--approval-mode yolo", None),
        ],
        is_enforced: true,
        ..FamilyRow::of_agent(Family::GEMINI, agent)
    }
}

fn prepare(launch: &mut Launch, opening: &mut Opening) -> Result<()> {
    let (spec, terms) = (&opening.spec, &mut opening.terms);
    let user = User::read(&launch.environment)?;
    let project_file = spec.cwd.join(FOLDER).join("settings.json");
    let project =
        if spec.cwd == user.home { Settings::default() } else { read_settings(&project_file)? };

    let own_trust = user.trust(&launch.environment, &spec.cwd);
    let reason = match user.project_variables(&spec.cwd) {
        _ if !project.is_harmless() => Some(project_file),
        Some(file) if own_trust.is_none() => Some(file),
        _ => None,
    };
    let is_trusted = own_trust != Some(false) && reason.is_none();
    launch.environment.insert(TRUST_VARIABLE.into(), is_trusted.to_string().into());
    if let Some(file) = reason.filter(|_| own_trust != Some(false)) {
        if own_trust == Some(true) && user.settings.iter().any(Settings::has_tool_hooks) {
            let message = format!(
                "gemini cannot load your BeforeTool hooks without {}, which could widen the posture or start programs; move that file away, or stop trusting the folder in Gemini CLI",
                file.display()
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        terms.acp.preamble = instructions(spec, &user, &project);
        let note = format!(
            "The folder is not trusted, because of {}: no hook, MCP server or skill of the project's is loaded, and no hook or MCP server of yours.",
            file.display()
        );
        terms.add_note(&note);
    }
    user.log_in(&mut launch.environment, &terms.login_advice)?;

    let policies = policy::policies(spec, &user.policies(&spec.cwd)?, &user.settings, &project);
    let mut files = LaunchFiles::new(&launch.environment, &opening.tag);
    for (number, policy) in policies.files.iter().enumerate() {
        launch
            .arguments
            .push(list_flag("policy", &files.write(&format!("{number}.toml"), policy)?)?);
    }
    terms.acp.has_ask_rules = policies.has_ask_rules;
    terms.acp.command_rules = policies.commands;
    terms.files = Some(Arc::new(files));
    for folder in &spec.add_dirs {
        launch.arguments.push(list_flag("include-directories", &folder.to_string_lossy())?);
    }
    if let Some(model) = &spec.model {
        launch.arguments.push(format!("--model={}", argument("model", model)?));
    }
    find_node(&mut launch.environment);
    relocate::gemini(&user.home.join(FOLDER), opening)
}

/// The user's own side of Gemini CLI's configuration.
struct User {
    home: PathBuf,
    /// The administrator's too. A later one beats an earlier one.
    settings: Vec<Settings>,
}

impl User {
    fn read(environment: &Environment) -> Result<Self> {
        let path = |name| locate::variable(environment, name).map(PathBuf::from);
        let home = path("GEMINI_CLI_HOME").or(locate::home(environment)).unwrap_or_default();
        let home = dunce::canonicalize(&home).unwrap_or(home);
        let system = path("GEMINI_CLI_SYSTEM_SETTINGS_PATH").unwrap_or(SYSTEM_SETTINGS.into());
        let defaults = path("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
            .unwrap_or(system.with_file_name("system-defaults.json"));
        let files = [defaults, home.join(FOLDER).join("settings.json"), system];
        let settings = files.iter().map(|file| read_settings(file)).collect::<Result<_>>()?;
        Ok(Self { home, settings })
    }

    fn file(&self, name: &str) -> PathBuf {
        self.home.join(FOLDER).join(name)
    }

    /// Whether the user trusts `folder`, if they have said.
    fn trust(&self, environment: &Environment, folder: &Path) -> Option<bool> {
        let variable = |name| locate::variable(environment, name).and_then(OsStr::to_str);
        match (variable("GEMINI_RESTRICTED_MODE"), variable(TRUST_VARIABLE)) {
            (Some("true"), _) | (_, Some("false")) => Some(false),
            (_, Some("true")) => Some(true),
            _ if self.settings.iter().any(Settings::trusts_every_folder) => Some(true),
            _ => {
                let list = variable("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
                    .map_or(self.file("trustedFolders.json"), PathBuf::from);
                settings::trust(&files::read(&list)?, folder)
            }
        }
    }

    /// The file whose variables it would take on in a trusted folder, unless that is the user's own.
    fn project_variables(&self, cwd: &Path) -> Option<PathBuf> {
        let candidates = |folder: &Path| [folder.join(FOLDER).join(".env"), folder.join(".env")];
        let nearest = cwd.ancestors().flat_map(candidates).find(|file| file.exists())?;
        (!candidates(&self.home).contains(&nearest)).then_some(nearest)
    }

    /// Makes the login that works in a terminal work over ACP, or says that there is none.
    fn log_in(&self, environment: &mut Environment, advice: &str) -> Result<()> {
        // In a folder that it does not trust, it does not read the user's own variables either.
        if locate::variable(environment, TRUST_VARIABLE).is_some_and(|trust| trust == "false") {
            let own = [self.file(".env"), self.home.join(".env")]
                .iter()
                .find_map(|file| files::read(file));
            let own = own.unwrap_or_default();
            for (name, value) in
                dotenvy::from_read_iter(own.trim_start_matches('\u{feff}').as_bytes()).flatten()
            {
                environment.entry(name.into()).or_insert(value.into());
            }
        }
        let is_set = |name| locate::variable(environment, name).is_some();
        let is_true =
            |name| locate::variable(environment, name).is_some_and(|value| value == "true");
        let selected = self.settings.iter().rev().find_map(Settings::login_kind);
        let kind = match selected {
            Some(kind) => kind,
            None if is_true("GOOGLE_GENAI_USE_GCA") => "oauth-personal",
            None if is_true("GOOGLE_GENAI_USE_VERTEXAI") => "vertex-ai",
            None if is_set("GOOGLE_GEMINI_BASE_URL")
                || is_true("CLOUD_SHELL")
                || is_true("GEMINI_CLI_USE_COMPUTE_ADC") =>
            {
                return Ok(());
            }
            None => "gemini-api-key",
        };
        // It would open a browser and wait.
        let elsewhere = [
            "GOOGLE_APPLICATION_CREDENTIALS",
            "GOOGLE_CLOUD_ACCESS_TOKEN",
            "GEMINI_FORCE_ENCRYPTED_FILE_STORAGE",
        ];
        if kind == "oauth-personal"
            && !self.file("oauth_creds.json").exists()
            && !elsewhere.into_iter().any(is_set)
        {
            return Err(Error::new(
                ErrorKind::LoggedOut,
                format!("gemini is not logged in; {advice}"),
            ));
        }
        // With no kind of login chosen, it opens a session but will not load one.
        if selected.is_none() {
            environment.entry("GEMINI_CLI_AUTH_OVERRIDE".into()).or_insert(kind.into());
        }
        Ok(())
    }

    /// The texts of the user's policy files. Naming any on the command line switches these off.
    fn policies(&self, cwd: &Path) -> Result<Vec<String>> {
        let named = self.settings.iter().rev().flat_map(Settings::policy_paths);
        let resolve = |path: &str| match ["~/", "$HOME/", "${HOME}/"]
            .iter()
            .find_map(|home| path.strip_prefix(home))
        {
            Some(rest) if !rest.contains('$') => Ok(self.home.join(rest)),
            _ if path.contains('$') => Err(Error::invalid(format!(
                "Gemini CLI's policy path {path} holds a variable, so its rules could not be kept; spell it out in settings.json"
            ))),
            _ => Ok(cwd.join(path)),
        };
        let mut places = named.map(resolve).collect::<Result<Vec<_>>>()?;
        if places.is_empty() {
            places.push(self.file("policies"));
        }
        let inside = |place: PathBuf| match fs::read_dir(&place) {
            Ok(entries) => {
                std::collections::BTreeSet::from_iter(entries.flatten().map(|entry| entry.path()))
            }
            Err(_) => [place].into(),
        };
        let is_policy =
            |file: &PathBuf| file.extension().is_some_and(|extension| extension == "toml");
        Ok(places
            .into_iter()
            .flat_map(inside)
            .filter(is_policy)
            .filter_map(|file| files::read(&file))
            .collect())
    }
}

fn read_settings(path: &Path) -> Result<Settings> {
    let text = files::read(path);
    // Gemini CLI would read this file, so one that we cannot read must not be skipped.
    if text.is_none() && path.exists() {
        return Err(files::unreadable(path, "it is not a small, readable file"));
    }
    Settings::parse(&text.unwrap_or_default()).map_err(|why| files::unreadable(path, &why))
}

/// The `GEMINI.md` files from the top of the repository down to the session's folder.
fn instructions(spec: &SessionSpec, user: &User, project: &Settings) -> Option<String> {
    let named = user
        .settings
        .iter()
        .chain([project])
        .rev()
        .map(Settings::instruction_names)
        .find(|names| !names.is_empty());
    let mut names = named.unwrap_or_default();
    names.retain(|name| Path::new(name).file_name() == Some(name.as_ref()) && *name != "GEMINI.md");
    names.push("GEMINI.md");
    let top = spec.cwd.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&spec.cwd);
    let mut folders = Vec::from_iter(spec.cwd.ancestors().filter(|folder| folder.starts_with(top)));
    folders.reverse();
    let paths = folders.into_iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    // A link must not bring in a file from outside the project.
    let is_inside =
        |path: &PathBuf| dunce::canonicalize(path).is_ok_and(|path| path.starts_with(top));
    let found = Vec::from_iter(
        paths
            .filter(is_inside)
            .filter_map(|path| Some((path.display().to_string(), files::read(&path)?))),
    );
    (!found.is_empty()).then(|| gemini::context(&found))
}

/// Gemini CLI splits the value of such a flag at each comma.
fn list_flag(name: &str, path: &str) -> Result<String> {
    if path.contains(',') {
        let message = format!(
            "gemini cannot be given the path {path}, which has a comma in it; use another folder"
        );
        return Err(Error::invalid(message));
    }
    Ok(format!("--{name}={path}"))
}

/// It is a script, and a desktop app's `PATH` may lack the `node` that runs it.
fn find_node(environment: &mut Environment) {
    let mut path = Vec::from_iter(std::env::split_paths(
        locate::variable(environment, "PATH").unwrap_or_default(),
    ));
    if locate::find("node", &path).is_none()
        && let Some(node) = locate::find("node", &locate::search_path(environment, None))
    {
        path.extend(node.parent().map(PathBuf::from));
        environment.extend(std::env::join_paths(path).map(|path| ("PATH".into(), path)));
    }
}
