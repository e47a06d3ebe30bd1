//! What a session is: its engine, folder, posture and settings.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    AskType, Budget, Checkout, Family, Limits, Oversight, Rule, SessionId, Worktree,
    payload::is_default,
};

pub(crate) type Environment = BTreeMap<OsString, OsString>;

/// Describes a session. All of it but the environment is stored, and sent again on every resume.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct SessionSpec {
    #[serde(skip)]
    pub(crate) id: Option<SessionId>,
    pub(crate) family: Family,
    pub(crate) cwd: PathBuf,
    pub(crate) posture: Posture,
    pub(crate) model: Option<String>,
    pub(crate) instructions: Option<String>,
    pub(crate) config: BTreeMap<String, Value>,
    pub(crate) tools: Vec<HostTool>,
    pub(crate) answerable: Vec<AskType>,
    pub(crate) connect: Option<String>,
    pub(crate) token_file: Option<PathBuf>,
    pub(crate) has_own_environment: bool,
    pub(crate) is_repair: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) add_dirs: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) network: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) profile: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) skips_checkpoints: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) worktree: Option<Worktree>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) checkout: Option<Checkout>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) oversight: Oversight,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) title: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) meta: BTreeMap<String, String>,
    #[serde(skip)]
    pub(crate) environment: Option<Environment>,
    #[serde(skip)]
    pub(crate) adopt: Option<String>,
}

impl SessionSpec {
    /// A session of `family` working in `cwd`, with the posture [`Posture::ReadLocal`].
    pub fn new(family: Family, cwd: impl AsRef<Path>) -> Self {
        Self {
            id: None,
            family,
            cwd: cwd.as_ref().into(),
            posture: Posture::ReadLocal,
            model: None,
            instructions: None,
            config: BTreeMap::new(),
            tools: Vec::new(),
            answerable: Vec::new(),
            connect: None,
            token_file: None,
            has_own_environment: false,
            is_repair: false,
            add_dirs: Vec::new(),
            network: false,
            profile: None,
            skips_checkpoints: false,
            worktree: None,
            checkout: None,
            oversight: Oversight::default(),
            title: None,
            meta: BTreeMap::new(),
            environment: None,
            adopt: None,
        }
    }

    /// Without the settings that can change while the session runs.
    pub(crate) fn fixed_part(&self) -> Self {
        Self { oversight: Oversight::default(), title: None, meta: BTreeMap::new(), ..self.clone() }
    }

    /// Compares the fixed settings that are stored, in whatever order they were given.
    pub(crate) fn means_the_same(&self, other: &Self) -> bool {
        let normalized = |spec: &Self| {
            let mut spec = Self {
                id: None,
                environment: None,
                adopt: None,
                checkout: None,
                ..spec.fixed_part()
            };
            spec.tools.sort_by(|a, b| a.name.cmp(&b.name));
            spec.answerable.sort_by_key(|kind| kind.as_str());
            spec.answerable.dedup();
            spec
        };
        normalized(self) == normalized(other)
    }

    /// Takes each stored setting in which `after` differs from `before`, and keeps the others.
    pub(crate) fn with_changes(mut self, before: &Self, after: Self) -> Self {
        // With no `..`, a setting that is added cannot be overlooked here.
        macro_rules! take_changed {
            ($($name:ident)*; $($other:tt)*) => {
                let Self { $($name,)* $($other)* } = after;
                $(if $name != before.$name {
                    self.$name = $name;
                })*
            };
        }
        take_changed!(
            family cwd posture model instructions tools connect token_file has_own_environment is_repair network profile
            skips_checkpoints title;
            config, meta, oversight, answerable, add_dirs, worktree: _, checkout: _, id: _, environment: _, adopt: _
        );
        change_map(&mut self.config, &before.config, config);
        change_map(&mut self.meta, &before.meta, meta);
        let Oversight { budget, rules, ask_timeout } = oversight;
        if budget != before.oversight.budget {
            self.oversight.budget = budget;
        }
        if ask_timeout != before.oversight.ask_timeout {
            self.oversight.ask_timeout = ask_timeout;
        }
        change_list(&mut self.oversight.rules, &before.oversight.rules, rules);
        change_list(&mut self.answerable, &before.answerable, answerable);
        change_list(&mut self.add_dirs, &before.add_dirs, add_dirs);
        self.add_dirs.sort();
        self
    }

    /// Where its engine works: its `cwd`, or the same place in its worktree.
    pub(crate) fn working_folder(&self) -> &Path {
        self.checkout.as_ref().map_or(&self.cwd, |checkout| &checkout.folder)
    }

    /// Gives the session an id of the caller's own.
    pub fn id(mut self, id: SessionId) -> Self {
        self.id = Some(id);
        self
    }

    /// Sets the folder to work in. For [`Session::amend`](crate::Session::amend), after the folder has moved.
    pub fn cwd(mut self, cwd: impl AsRef<Path>) -> Self {
        self.cwd = cwd.as_ref().into();
        self
    }

    /// Sets how much of the machine the agent may touch.
    pub fn posture(mut self, posture: Posture) -> Self {
        self.posture = posture;
        self
    }

    /// Lets a posture that can write also write in this folder.
    pub fn add_dir(mut self, folder: impl AsRef<Path>) -> Self {
        if !self.add_dirs.iter().any(|other| other == folder.as_ref()) {
            self.add_dirs.push(folder.as_ref().into());
        }
        self
    }

    /// Opens the network to a posture that can write: to codex's commands, and to the web tools of an
    /// engine with no sandbox.
    pub fn network(mut self, is_open: bool) -> Self {
        self.network = is_open;
        self
    }

    /// Uses the codex profile that is in the file `NAME.config.toml` of codex's home.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.profile = Some(name.into());
        self
    }

    /// Switches the checkpoints before and after each turn, which a posture that can write has by
    /// default. Without them there is no true diff, and the files cannot be rewound.
    pub fn checkpoints(mut self, is_on: bool) -> Self {
        self.skips_checkpoints = !is_on;
        self
    }

    /// Works in a checkout and on a branch of its own. Its `cwd` stays the project's.
    pub fn worktree(mut self, worktree: Worktree) -> Self {
        self.worktree = Some(worktree);
        self
    }

    /// Limits what all its turns use together. Once that is spent, a running turn is interrupted and the
    /// queue is held, until [`Session::amend`](crate::Session::amend) raises it.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.oversight.budget = budget;
        self
    }

    /// Adds a rule, which answers the asks that it matches before a prompt's policy or a person does.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.oversight.add_rule(rule);
        self
    }

    /// Replaces all its rules.
    pub fn rules(mut self, rules: impl IntoIterator<Item = Rule>) -> Self {
        self.oversight.rules = rules.into_iter().collect();
        self
    }

    /// Declines each ask that nobody answers within this time. Zero, the default, waits for ever.
    pub fn ask_timeout(mut self, time: Duration) -> Self {
        self.oversight.ask_timeout = (!time.is_zero()).then_some(time.min(Limits::NEVER));
        self
    }

    /// Names it. By default its title is the start of its first prompt.
    pub fn title(mut self, title: impl AsRef<str>) -> Self {
        self.title = Some(title.as_ref().trim().into());
        self
    }

    /// Keeps a value of the caller's own with it, by which lists and the feed can filter. An empty value
    /// removes the key.
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.insert(key.into(), value.into());
        self.meta.retain(|_, value| !value.is_empty());
        self
    }

    /// Chooses the model. By default the engine's own configuration does.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.model = Some(model.into());
        self
    }

    /// Adds developer instructions to the engine's own.
    pub fn instructions(mut self, text: impl Into<String>) -> Self {
        self.instructions = Some(text.into());
        self
    }

    /// Sets one key of the engine's configuration for this session, such as
    /// `model_reasoning_effort`. The value is stored, so keep secrets in the environment.
    pub fn config(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.config.insert(key.into(), value.into());
        self
    }

    /// Takes back a key that [`config`](Self::config) has set.
    pub fn without_config(mut self, key: &str) -> Self {
        self.config.remove(key);
        self
    }

    /// Offers the model a tool that the host program runs. Each call is parked as an ask of type
    /// [`AskType::HostTool`].
    pub fn tool(mut self, tool: HostTool) -> Self {
        self.tools.retain(|other| other.name != tool.name);
        self.tools.push(tool);
        self
    }

    /// Declares that the caller can answer a [`Form`](AskType::Form), a [`Url`](AskType::Url) or
    /// [`Permissions`](AskType::Permissions), so that it is parked instead of refused.
    pub fn can_answer(mut self, kind: AskType) -> Self {
        if !self.answerable.contains(&kind) {
            self.answerable.push(kind);
        }
        self
    }

    /// Uses an app-server that is already listening at `ws://`, `wss://` or `unix://`. Its turns
    /// outlive this process. A bearer token is read from `TURNWIRE_CONNECT_TOKEN`.
    pub fn connect(mut self, url: impl Into<String>) -> Self {
        self.connect = Some(url.into());
        self
    }

    /// Reads the token for [`connect`](Self::connect) from a file instead.
    pub fn token_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.token_file = Some(path.into());
        self
    }

    /// Replaces the engine's whole environment. The values are never stored: after a restart, give
    /// them again through [`Session::amend`](crate::Session::amend).
    pub fn environment<K, V>(mut self, variables: impl IntoIterator<Item = (K, V)>) -> Self
    where
        K: Into<OsString>,
        V: Into<OsString>,
    {
        self.environment = Some(variables.into_iter().map(|(k, v)| (k.into(), v.into())).collect());
        self.has_own_environment = true;
        self
    }

    /// Continues a conversation that was begun in the engine itself, by the engine's id for it.
    pub fn adopt(mut self, handle: impl Into<String>) -> Self {
        self.adopt = Some(handle.into());
        self
    }
}

fn change_map<T: PartialEq>(
    map: &mut BTreeMap<String, T>,
    before: &BTreeMap<String, T>,
    after: BTreeMap<String, T>,
) {
    map.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
    map.extend(after.into_iter().filter(|(key, value)| before.get(key) != Some(value)));
}

fn change_list<T: PartialEq>(list: &mut Vec<T>, before: &[T], after: Vec<T>) {
    list.retain(|item| after.contains(item) || !before.contains(item));
    let added = Vec::from_iter(
        after.into_iter().filter(|item| !before.contains(item) && !list.contains(item)),
    );
    list.extend(added);
}

/// Leaves out the configuration and the environment, which may hold secrets.
impl fmt::Debug for SessionSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionSpec")
            .field("family", &self.family)
            .field("cwd", &self.cwd)
            .field("posture", &self.posture)
            .finish_non_exhaustive()
    }
}

words! {
    /// How much of the machine a session may touch. A wider one is greater.
    #[derive(PartialOrd, Ord)]
    Posture, "a posture" {
        /// Talk, and nothing else.
        Converse = "converse",
        /// Read files.
        ReadLocal = "read-local",
        /// Edit and run inside the workspace and the temporary folder, with no network.
        WorkspaceWrite = "workspace-write",
        /// The same, and ask for more.
        Ask = "ask",
        /// Anything.
        Unrestricted = "unrestricted",
    }
}

impl Posture {
    pub(crate) fn can_write(self) -> bool {
        !matches!(self, Self::Converse | Self::ReadLocal)
    }

    /// Whether an engine's request goes to a person. Below that it is refused.
    pub(crate) fn can_ask(self) -> bool {
        matches!(self, Self::Ask | Self::Unrestricted)
    }
}

/// A tool that the host program provides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostTool {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) input_schema: Value,
}

impl HostTool {
    /// The model is shown the JSON Schema `input_schema`. Its arguments are not checked against it.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
    ) -> Self {
        Self { name: name.into(), description: description.into(), input_schema }
    }
}
