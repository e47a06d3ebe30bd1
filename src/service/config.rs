//! Where the service keeps its data, and how it finds and installs engines.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fmt,
    path::{Path, PathBuf},
    process::Command,
};

use etcetera::BaseStrategy;

use super::family::Row;
use crate::{
    Error, ErrorKind, Family, Limits, Result,
    process::{Launch, locate},
    vocabulary::Environment,
};

pub(super) const CONNECT_TOKEN: &str = "TURNWIRE_CONNECT_TOKEN";
/// Ours alone: an engine's commands could read them.
const WITHHELD: [&str; 2] = ["TURNWIRE_TOKEN", CONNECT_TOKEN];

/// The settings of a [`Service`](crate::Service).
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(super) data_dir: Option<PathBuf>,
    pub(super) limits: Limits,
    pub(super) environment: Environment,
    pub(super) frame_log: Option<PathBuf>,
    binaries: BTreeMap<Family, PathBuf>,
}

/// Where [`Config::install_command`] puts an engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InstallScope {
    /// With npm's other global packages, where a terminal finds it too.
    Global,
    /// In the data folder, which needs no privileges.
    DataDir,
}

impl Config {
    /// Keeps sessions in `data_dir`, which is made if it is missing. Any number of processes may
    /// share one.
    pub fn new(data_dir: impl AsRef<Path>) -> Self {
        let data_dir = data_dir.as_ref();
        Self {
            data_dir: Some(std::path::absolute(data_dir).unwrap_or(data_dir.into())),
            ..Self::in_memory()
        }
    }

    /// Keeps sessions in memory, until the service is dropped.
    pub fn in_memory() -> Self {
        Self {
            data_dir: None,
            limits: Limits::default(),
            environment: std::env::vars_os().collect(),
            frame_log: None,
            binaries: BTreeMap::new(),
        }
    }

    /// The command line's data folder: `TURNWIRE_DATA_DIR`, else `turnwire` in the user's data folder.
    pub fn default_data_dir() -> Result<PathBuf> {
        if let Some(folder) =
            std::env::var_os("TURNWIRE_DATA_DIR").filter(|folder| !folder.is_empty())
        {
            return Ok(folder.into());
        }
        let folders = etcetera::choose_base_strategy()
            .map_err(|_| Error::invalid("there is no home folder; set TURNWIRE_DATA_DIR"))?;
        Ok(folders.data_dir().join("turnwire"))
    }

    /// Sets the bounds and deadlines.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits.clamped();
        self
    }

    /// Uses this program for `family`, instead of searching for it.
    pub fn binary(mut self, family: Family, program: impl Into<PathBuf>) -> Self {
        self.binaries.insert(family, program.into());
        self
    }

    /// Uses these variables in place of this process's own, both to find engines and to run them.
    pub fn environment<K, V>(mut self, variables: impl IntoIterator<Item = (K, V)>) -> Self
    where
        K: Into<OsString>,
        V: Into<OsString>,
    {
        self.environment = variables.into_iter().map(|(k, v)| (k.into(), v.into())).collect();
        self
    }

    /// Appends every frame to this file, as `CONNECTION > FRAME` for ours and `CONNECTION < FRAME`
    /// for the engine's. It will hold prompts, answers and configuration.
    pub fn record_frames(mut self, file: impl Into<PathBuf>) -> Self {
        self.frame_log = Some(file.into());
        self
    }

    /// The program that would be run for `family`.
    ///
    /// It is the one given to [`binary`](Self::binary) or named by a variable such as
    /// `TURNWIRE_CODEX_BIN`; else the first on `PATH`, in the data folder, or in the usual places
    /// for npm's global packages. npm's launcher is traded for the native program behind it.
    pub fn locate(&self, family: &Family) -> Result<PathBuf> {
        let row = Row::of(family)?;
        let named = self.named_binary(family, row);
        let missing = |what: String| {
            let (name, variable) = (row.name, row.binary_variable);
            Error::new(
                ErrorKind::EngineMissing,
                format!("{what}; run `turnwire install {name}`, or set {variable} to its path"),
            )
        };
        let found = locate::find(named.unwrap_or(row.binary.as_ref()), &self.search_path())
            .ok_or_else(|| match named {
                Some(named) => {
                    missing(format!("{} is not a program that can be run", named.display()))
                }
                None => missing(format!("{} is not installed", row.name)),
            })?;
        match locate::behind_launcher(&found, row.npm_package, row.binary) {
            None if locate::is_batch_file(&found) => {
                Err(missing(format!("{} would need a shell", found.display())))
            }
            native => Ok(native.unwrap_or(found)),
        }
    }

    /// The command that installs an engine from npm. It uses no shell; show it, ask, and run it.
    pub fn install_command(&self, family: &Family, scope: InstallScope) -> Result<Command> {
        let row = Row::of(family)?;
        let folders = self.search_path();
        let missing = || {
            Error::new(
                ErrorKind::EngineMissing,
                format!("installing {family} needs npm, which is not on PATH"),
            )
        };
        let npm = locate::find("npm", &folders).ok_or_else(missing)?;
        let mut command = Command::new(&npm);
        if locate::is_batch_file(&npm) {
            command = Command::new(locate::find("node", &folders).ok_or_else(missing)?);
            command.arg(npm.with_file_name("node_modules").join("npm/bin/npm-cli.js"));
        }
        command.env_clear().envs(self.launch_environment(None)).arg("install");
        match (scope, self.engines_dir()) {
            (InstallScope::Global, _) => command.arg("--global"),
            (InstallScope::DataDir, Some(folder)) => command.arg("--prefix").arg(folder),
            (InstallScope::DataDir, None) => {
                return Err(Error::invalid("a service in memory has no data folder to install in"));
            }
        };
        command.arg(row.npm_package);
        Ok(command)
    }

    pub(super) fn named_binary(&self, family: &Family, row: &Row) -> Option<&OsStr> {
        let chosen = self.binaries.get(family).map(|program| program.as_os_str());
        chosen.or_else(|| locate::variable(&self.environment, row.binary_variable))
    }

    pub(super) fn search_path(&self) -> Vec<PathBuf> {
        locate::search_path(
            &self.environment,
            self.engines_dir().map(|folder| folder.join("node_modules").join(".bin")),
        )
    }

    pub(super) fn launch(&self, family: &Family, own: Option<&Environment>) -> Result<Launch> {
        let row = Row::of(family)?;
        let mut environment = self.launch_environment(own);
        // The engine runs in another folder than we do.
        if let Some(home) = environment.get_mut(OsStr::new(row.home_variable))
            && let Ok(absolute) = std::path::absolute(&*home)
        {
            *home = absolute.into();
        }
        let arguments = row.arguments.iter().map(|argument| argument.to_string()).collect();
        Ok(Launch { program: self.locate(family)?, arguments, environment })
    }

    fn launch_environment(&self, own: Option<&Environment>) -> Environment {
        let mut environment = own.unwrap_or(&self.environment).clone();
        environment
            .retain(|name, _| !WITHHELD.iter().any(|withheld| name.eq_ignore_ascii_case(withheld)));
        environment
    }

    fn engines_dir(&self) -> Option<PathBuf> {
        self.data_dir.as_ref().map(|folder| folder.join("engines"))
    }
}

/// Leaves out the environment.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("data_dir", &self.data_dir)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
