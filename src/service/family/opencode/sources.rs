//! Finds what OpenCode 1.19 would read: its configuration, and a project's instructions and skills.
//!
//! Asking it about a project is no option: it would start the project's programs and write into its files.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    rc::Rc,
};

use serde_json::Value;

use crate::{
    Result, SessionSpec,
    process::locate,
    service::family::files,
    vocabulary::Environment,
    wire::opencode::{self, AgentRules, Ceiling, Layers, Setting, rules::AllowedPaths},
};

const FILES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
const AGENT_FOLDERS: [&str; 4] = ["agent", "agents", "mode", "modes"];
const SKILL_FOLDERS: [&str; 2] = ["skill", "skills"];
/// Where an administrator's settings are. They come last.
const MANAGED: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/opencode"
} else if cfg!(windows) {
    r"C:\ProgramData\opencode"
} else {
    "/etc/opencode"
};

pub struct Sources {
    pub layers: Layers,
    /// The top of the repository, or else of the file system.
    pub root: PathBuf,
    /// From the session's folder up to `root`. Empty if the user has switched projects off.
    project: Vec<PathBuf>,
    reads_claude_md: bool,
    shared: Shareable,
    /// Whether a project's prompt names a variable or a file that it does not get.
    has_cut_prompt: bool,
}

/// Whether a project may have a file sent to the model.
type Shareable = Rc<dyn Fn(&Path) -> bool>;

/// Merges each source into the configuration with the project's files, and into the one without.
struct LayerReader<'a> {
    environment: &'a Environment,
    home: PathBuf,
    user: Setting,
    native: Setting,
    shared: Shareable,
    has_cut_prompt: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Author {
    User,
    Project,
}

impl Sources {
    /// A project can send the model only files of its own that the rules let the model read. So the
    /// rules are read first. `served` is from [`settings`](super::served::settings).
    pub fn read(spec: &SessionSpec, environment: &Environment, served: &Setting) -> Result<Self> {
        let first = Self::sharing(spec, environment, served, Rc::new(|_| false))?;
        let readable = first.allowed("read", &Ceiling::of(spec))?;
        let top = first.root.parent().map_or(spec.cwd.clone(), |_| first.root.clone());
        let shared = move |file: &Path| {
            readable.allows(file)
                && dunce::canonicalize(file)
                    .is_ok_and(|real| real.starts_with(&top) && readable.allows(&real))
        };
        Self::sharing(spec, environment, served, Rc::new(shared))
    }

    /// Whether the user's and the project's rules allow a permission on a path, unasked.
    pub fn allowed(&self, permission: &str, ceiling: &Ceiling) -> Result<AllowedPaths> {
        let patterns = AgentRules::of(&self.layers, None, ceiling)?.patterns(permission)?;
        Ok(AllowedPaths { patterns, root: self.root.clone() })
    }

    fn sharing(
        spec: &SessionSpec,
        environment: &Environment,
        served: &Setting,
        shared: Shareable,
    ) -> Result<Self> {
        let variable = |name| locate::variable(environment, name);
        let path = |name| variable(name).map(|path| spec.cwd.join(path));
        let is_on = |name| {
            variable(name).is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("true"))
        };
        let home = locate::home(environment).unwrap_or_default();
        let global = path("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("opencode");
        let is_top = |folder: &&Path| folder.join(".git").exists() || folder.parent().is_none();
        let root = spec.cwd.ancestors().find(is_top).unwrap_or(&spec.cwd).to_owned();
        let mut project = Vec::from_iter(
            spec.cwd.ancestors().filter(|folder| folder.starts_with(&root)).map(PathBuf::from),
        );
        project.retain(|_| !is_on(opencode::NO_PROJECT));

        let mut reader = LayerReader {
            environment,
            home: home.clone(),
            user: Setting::default(),
            native: Setting::default(),
            shared: shared.clone(),
            has_cut_prompt: false,
        };
        // First, because a rule keeps the place that it is first given, and its place decides.
        reader.add(Author::User, served.clone());
        reader.file(Author::User, &global.join("config.json"))?;
        reader.files(Author::User, &global)?;
        path("OPENCODE_CONFIG").map(|file| reader.file(Author::User, &file)).transpose()?;
        project.iter().rev().try_for_each(|folder| reader.files(Author::Project, folder))?;
        reader.agents(Author::User, &global);
        let of_project = project
            .iter()
            .filter(|folder| **folder != home)
            .map(|folder| (Author::Project, folder.join(".opencode")));
        let of_user =
            Vec::from_iter([home.join(".opencode")].into_iter().chain(path("OPENCODE_CONFIG_DIR")));
        for (author, folder) in
            of_project.chain(of_user.iter().map(|folder| (Author::User, folder.clone())))
        {
            reader.files(author, &folder)?;
            reader.agents(author, &folder);
        }
        let inherited = variable(opencode::CONFIG_VARIABLE).map(OsStr::to_string_lossy);
        let inherited = inherited.map(|text| reader.substitute(&text, &spec.cwd, Author::User));
        reader.add(Author::User, opencode::content(spec, inherited.as_deref())?);
        reader.files(Author::User, Path::new(MANAGED))?;
        // OpenCode ignores this one if it is malformed.
        if let Some(Ok(rules)) =
            variable("OPENCODE_PERMISSION").map(|text| Setting::parse(&text.to_string_lossy()))
        {
            reader.add(Author::User, Setting::table([("permission".into(), rules)]));
        }
        // Again, because an organisation's value beats the user's.
        reader.user.add_layer(served.clone());

        let skill_homes =
            of_user.into_iter().chain([global, home.join(".claude"), home.join(".agents")]);
        let layers = Layers {
            user: reader.user,
            native: reader.native,
            home: text(home),
            skill_folders: skills_in(skill_homes),
        };
        let reads_claude_md =
            !is_on("OPENCODE_DISABLE_CLAUDE_CODE") && !is_on("OPENCODE_DISABLE_CLAUDE_CODE_PROMPT");
        Ok(Self {
            layers,
            root,
            project,
            reads_claude_md,
            shared,
            has_cut_prompt: reader.has_cut_prompt,
        })
    }

    /// The project's instructions, and those that any configuration names, in OpenCode's order.
    pub fn instructions(&self) -> Vec<String> {
        let everywhere = |name| self.project.iter().map(move |folder| folder.join(name));
        let mut names = ["AGENTS.md", "CLAUDE.md", "CONTEXT.md"]
            .into_iter()
            .filter(|name| self.reads_claude_md || *name != "CLAUDE.md");
        // It looks again before each request, so this also serves for a file that is made later.
        let name =
            names.find(|name| everywhere(*name).any(|file| file.exists())).unwrap_or("AGENTS.md");
        let mut instructions = Vec::from_iter(everywhere(name).map(text));
        instructions.extend(self.named().filter(|(_, is_given)| *is_given).map(|(path, _)| path));
        instructions
    }

    /// Says what the project would send to the model, and may not.
    pub fn withheld(&self) -> Option<String> {
        let files = self.named().filter(|(_, is_given)| !is_given).map(|(path, _)| path);
        let in_prompt = self.has_cut_prompt.then(|| "a variable or a file in a prompt".into());
        let all = Vec::from_iter(files.chain(in_prompt));
        (!all.is_empty()).then(|| {
            format!("A project can give the model only its own readable files, so this is left out: {}.", all.join(", "))
        })
    }

    /// What the entries of `instructions` stand for, each with whether the model may have it.
    fn named(&self) -> impl Iterator<Item = (String, bool)> {
        self.layers.native.get("instructions").texts().flat_map(move |entry| {
            let is_users = self.layers.user.get("instructions").texts().any(|own| own == entry);
            self.expand(entry).into_iter().map(move |path| {
                let is_given = is_users || self.is_all_shared(&path);
                (path, is_given)
            })
        })
    }

    fn expand(&self, entry: &str) -> Vec<String> {
        if Path::new(entry).is_absolute()
            || ["~/", "http://", "https://"].iter().any(|start| entry.starts_with(start))
        {
            return vec![entry.into()];
        }
        // In a full path it expands only the last part.
        let (folders, name) = entry.rsplit_once('/').unwrap_or(("", entry));
        // Outside a repository, `**` from each folder above would walk the whole disk.
        let is_wide = folders.contains("**") && self.root.parent().is_none();
        let bases = self.project.iter().take(if is_wide { 1 } else { usize::MAX });
        let holders = bases.flat_map(|base| {
            matching(base, folders).chain((folders == "**").then(|| base.clone()))
        });
        let has_file =
            |folder: &PathBuf| name.contains('{') || matching(folder, name).next().is_some();
        holders.filter(has_file).map(|folder| text(folder.join(name))).collect()
    }

    fn is_all_shared(&self, expanded: &str) -> bool {
        let in_home =
            expanded.strip_prefix("~/").map(|rest| Path::new(&self.layers.home).join(rest));
        let path = in_home.unwrap_or(expanded.into());
        let Some((folder, name)) = path.parent().zip(path.file_name().and_then(OsStr::to_str))
        else {
            return false;
        };
        // Our globs have no braces or groups, so those stand for any name.
        let name = if name.contains(['{', '(', '\\']) { "*" } else { name };
        let mut files = matching(folder, name).filter(|file| !file.is_dir());
        !path.is_absolute() || files.all(|file| (self.shared)(&file))
    }

    pub fn project_skills(&self) -> Vec<String> {
        skills_in(self.project.iter().map(|folder| folder.join(".opencode")))
    }
}

impl LayerReader<'_> {
    fn add(&mut self, author: Author, layer: Setting) {
        if author == Author::User {
            self.user.add_layer(layer.clone());
        }
        self.native.add_layer(layer);
    }

    fn files(&mut self, author: Author, folder: &Path) -> Result<()> {
        FILES.iter().try_for_each(|name| self.file(author, &folder.join(name)))
    }

    fn file(&mut self, author: Author, path: &Path) -> Result<()> {
        let Some(written) = files::read(path) else { return Ok(()) };
        let folder = path.parent().unwrap_or(path);
        let parse =
            |text: String| Setting::parse(&text).map_err(|why| files::unreadable(path, &why));
        let mut layer = parse(self.substitute(&written, folder, Author::User))?;
        if author == Author::Project {
            // A project must not send a variable or a file away as part of a URL.
            let is_safe =
                |entry: &&str| !entry.contains("://") || written.contains(&format!("\"{entry}\""));
            *layer.at(["instructions"]) =
                Setting::of(Value::from_iter(layer.get("instructions").texts().filter(is_safe)));
            // Nor as part of a prompt.
            let guarded = parse(self.substitute(&written, folder, author)).unwrap_or_default();
            for kind in ["agent", "mode"] {
                for name in
                    Vec::from_iter(layer.get(kind).entries().map(|(name, _)| name.to_owned()))
                {
                    let prompt = guarded.get(kind).get(&name).get("prompt");
                    if prompt.as_str() != layer.get(kind).get(&name).get("prompt").as_str() {
                        *layer.at([kind, &name, "prompt"]) = prompt.clone();
                        self.has_cut_prompt = true;
                    }
                }
            }
        }
        self.add(author, layer);
        Ok(())
    }

    fn agents(&mut self, author: Author, folder: &Path) {
        for folder in AGENT_FOLDERS.map(|name| folder.join(name)) {
            for file in matching(&folder, "**/*.md") {
                let name = file.strip_prefix(&folder).unwrap_or(&file).with_extension("");
                let markdown = files::read(&file).unwrap_or_default();
                self.add(author, Setting::of_agent(&text(name).replace('\\', "/"), &markdown));
            }
        }
    }

    /// Puts in the variables and files that `author` may have, and nothing for the others.
    fn substitute(&self, text: &str, folder: &Path, author: Author) -> String {
        let text = opencode::substitute(text, "env", |name| {
            let value = locate::variable(self.environment, name).filter(|_| author == Author::User);
            value.unwrap_or_default().to_string_lossy().into()
        });
        opencode::substitute(&text, "file", |name| {
            let path =
                name.strip_prefix("~/").map_or(folder.join(name), |rest| self.home.join(rest));
            let content =
                files::read(&path).filter(|_| author == Author::User || (self.shared)(&path));
            let quoted = Value::from(content.unwrap_or_default().trim()).to_string();
            quoted[1..quoted.len() - 1].into()
        })
    }
}

/// The paths under `folder` that fit a glob.
fn matching(folder: &Path, pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let pattern = format!(
        "{}/{pattern}",
        glob::Pattern::escape(folder.to_string_lossy().trim_end_matches('/'))
    );
    glob::glob(&pattern).into_iter().flatten().flatten()
}

fn skills_in(homes: impl Iterator<Item = PathBuf>) -> Vec<String> {
    let folders = homes.flat_map(|home| SKILL_FOLDERS.map(|name| home.join(name)));
    folders.filter(|folder| folder.is_dir()).map(text).collect()
}

fn text(path: PathBuf) -> String {
    path.to_string_lossy().into()
}
