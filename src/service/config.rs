//! Where the service keeps its data, and how it finds and installs engines.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fmt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use etcetera::BaseStrategy;

use super::family::{self, AcpAgent, FamilyRow};
use crate::{
    Budget, Error, ErrorKind, Family, Limits, Price, Result,
    driver::session::Ceilings,
    process::{Launch, locate},
    vocabulary::Environment,
};

pub(crate) const CONNECT_TOKEN: &str = "TURNWIRE_CONNECT_TOKEN";
/// Ours alone: an engine's commands could read them.
const WITHHELD: [&str; 3] = ["TURNWIRE_TOKEN", "TURNWIRE_NATS", CONNECT_TOKEN];

/// The settings of a [`Service`](crate::Service).
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) limits: Limits,
    pub(crate) environment: Environment,
    pub(crate) frame_log: Option<PathBuf>,
    pub(crate) owner_name: String,
    pub(crate) families: Vec<Arc<FamilyRow>>,
    pub(crate) prices: Arc<BTreeMap<String, Price>>,
    pub(crate) ceilings: Ceilings,
    pub(crate) keep: Option<Duration>,
    keeper: Option<PathBuf>,
    binaries: BTreeMap<Family, PathBuf>,
    /// Where engines are installed.
    engines_dir: Option<PathBuf>,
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
        let data_dir = std::path::absolute(data_dir).unwrap_or(data_dir.into());
        Self {
            engines_dir: Some(data_dir.join("engines")),
            data_dir: Some(data_dir),
            ..Self::in_memory()
        }
    }

    /// Keeps sessions in memory if the data folder has no store yet. Its engines are still found.
    pub fn without_new_store(mut self) -> Self {
        self.data_dir.take_if(|folder| !folder.join(crate::store::FILE_NAME).exists());
        self
    }

    /// Keeps sessions in memory, until the service is dropped.
    pub fn in_memory() -> Self {
        Self {
            data_dir: None,
            limits: Limits::default(),
            environment: std::env::vars_os().collect(),
            frame_log: None,
            owner_name: program_name().unwrap_or_default(),
            families: family::built_in(),
            prices: Arc::default(),
            ceilings: Ceilings::default(),
            keep: None,
            keeper: None,
            binaries: BTreeMap::new(),
            engines_dir: None,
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

    /// Gives the price of a model, by the engine's name for it. Codex and Gemini CLI report no cost without one.
    pub fn price(mut self, model: impl Into<String>, price: Price) -> Self {
        Arc::make_mut(&mut self.prices).insert(model.into(), price);
        self
    }

    /// Holds every turn that this service takes or runs to this budget, whatever its own. Repairs are exempt.
    pub fn max_budget(mut self, ceiling: Budget) -> Self {
        self.ceilings.turn = ceiling;
        self
    }

    /// The same for every session, while this service runs it.
    pub fn max_session_budget(mut self, ceiling: Budget) -> Self {
        self.ceilings.session = ceiling;
        self
    }

    /// The ceilings on a turn's budget, and on a session's.
    #[cfg(feature = "server")]
    pub(crate) fn max_budgets(&self) -> (Budget, Budget) {
        (self.ceilings.turn, self.ceilings.session)
    }

    /// Has each local engine held by a keeper process, so that its turns outlive this one.
    ///
    /// They go on when this process dies or [shuts down](crate::Service::shutdown), and the next service with
    /// this setting takes them over. If none comes within `time`, the keeper ends the engine and its commands.
    /// It needs Unix, a data folder and a [`keeper`](Self::keeper).
    pub fn keep(mut self, time: Duration) -> Self {
        self.keep = Some(time);
        self
    }

    /// Names the program that [`keep`](Self::keep) starts for each engine. The default is `turnwire-keeper` on `PATH`.
    ///
    /// It gets the one argument `keeper`. Your own program will do, if it then calls [`run_keeper`](crate::run_keeper).
    pub fn keeper(mut self, program: impl Into<PathBuf>) -> Self {
        self.keeper = Some(program.into());
        self
    }

    /// The time that was given to [`keep`](Self::keep).
    #[cfg(feature = "server")]
    pub(crate) fn keeps_for(&self) -> Option<Duration> {
        self.keep
    }

    pub(crate) fn locate_keeper(&self) -> Result<PathBuf> {
        let name = self.keeper.as_deref().unwrap_or("turnwire-keeper".as_ref());
        locate::find(name, &self.search_path()).ok_or_else(|| {
            Error::invalid(format!(
                "engines cannot be kept: {} is not a program that can be run; install turnwire, or name one with `Config::keeper`",
                name.display()
            ))
        })
    }

    /// Uses this program for `family`, instead of searching for it.
    pub fn binary(mut self, family: Family, program: impl Into<PathBuf>) -> Self {
        self.binaries.insert(family, program.into());
        self
    }

    /// Adds a family for an agent that speaks the Agent Client Protocol, or replaces one.
    pub fn agent(mut self, family: Family, agent: AcpAgent) -> Self {
        self.families.retain(|row| row.family != family);
        self.families.push(Arc::new(FamilyRow::of_agent(family, agent)));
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

    /// What [`Service::live_sessions`](crate::Service::live_sessions) calls this process. The default
    /// is the name of its program.
    pub fn owner_name(mut self, name: impl Into<String>) -> Self {
        self.owner_name = name.into();
        self
    }

    /// The program that would be run for `family`.
    ///
    /// It is the one given to [`binary`](Self::binary) or named by a variable such as
    /// `TURNWIRE_CODEX_BIN`; else the first on `PATH`, in the data folder, or in the usual places
    /// for npm's global packages. npm's launcher is traded for the native program behind it.
    pub fn locate(&self, family: &Family) -> Result<PathBuf> {
        let row = self.row(family)?;
        let named = self.named_binary(row);
        let missing = |what: String| {
            Error::new(ErrorKind::EngineMissing, format!("{what}; {}", row.install_advice()))
        };
        let found = locate::find(named.unwrap_or(row.binary.as_ref()), &self.search_path())
            .ok_or_else(|| match named {
                Some(named) => {
                    missing(format!("{} is not a program that can be run", named.display()))
                }
                None => missing(format!("{family} is not installed")),
            })?;
        match row
            .npm_package
            .as_ref()
            .and_then(|package| locate::behind_launcher(&found, package, &row.binary))
        {
            None if locate::is_batch_file(&found) => {
                Err(missing(format!("{} would need a shell", found.display())))
            }
            native => Ok(native.unwrap_or(found)),
        }
    }

    /// What to tell people to do when an engine is logged out, such as "run `codex login`".
    pub fn login_advice(&self, family: &Family) -> Result<String> {
        self.row(family).map(|row| self.advice_to_log_in(row))
    }

    pub(crate) fn advice_to_log_in(&self, row: &FamilyRow) -> String {
        let command = self.login_command(row);
        command.map_or("log in with its own command".into(), |command| format!("run `{command}`"))
    }

    /// It has the program's whole path if we found that where a terminal would not, as in the data folder.
    pub(crate) fn login_command(&self, row: &FamilyRow) -> Option<String> {
        let command = row.login.command.as_ref()?;
        let with_path = || {
            if self.named_binary(row).is_some() {
                return None;
            }
            let rest = command
                .strip_prefix(&row.binary)
                .filter(|rest| rest.is_empty() || rest.starts_with(' '))?;
            let found = locate::find(&row.binary, &self.search_path())?;
            let path = locate::variable(&self.environment, "PATH").unwrap_or_default();
            let is_on_path =
                std::env::split_paths(path).any(|folder| found.parent() == Some(&folder));
            let program = shlex::try_quote(found.to_str().filter(|_| !is_on_path)?).ok()?;
            Some(format!("{program}{rest}"))
        };
        Some(with_path().unwrap_or_else(|| command.clone()))
    }

    /// The command that installs an engine from npm. It uses no shell; show it, ask, and run it.
    pub fn install_command(&self, family: &Family, scope: InstallScope) -> Result<Command> {
        let unknown =
            || Error::new(ErrorKind::Unsupported, format!("no npm package is known for {family}"));
        let package = super::launch::argument(
            "package",
            self.row(family)?.npm_package.as_ref().ok_or_else(unknown)?,
        )?;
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
        match (scope, &self.engines_dir) {
            (InstallScope::Global, _) => command.arg("--global"),
            (InstallScope::DataDir, Some(folder)) => command.arg("--prefix").arg(folder),
            (InstallScope::DataDir, None) => {
                return Err(Error::invalid("a service in memory has no data folder to install in"));
            }
        };
        command.arg(package);
        Ok(command)
    }

    pub(crate) fn row(&self, family: &Family) -> Result<&Arc<FamilyRow>> {
        self.families.iter().find(|row| row.family == *family).ok_or_else(|| {
            let known: Vec<_> = self.families.iter().map(|row| row.family.as_str()).collect();
            Error::new(
                ErrorKind::Unsupported,
                format!("there is no engine {:?}; there is: {}", family.as_str(), known.join(", ")),
            )
        })
    }

    pub(crate) fn named_binary(&self, row: &FamilyRow) -> Option<&OsStr> {
        let chosen = self.binaries.get(&row.family).map(|program| program.as_os_str());
        chosen.or_else(|| locate::variable(&self.environment, &row.binary_variable()))
    }

    pub(crate) fn search_path(&self) -> Vec<PathBuf> {
        locate::search_path(
            &self.environment,
            self.engines_dir.as_ref().map(|folder| folder.join("node_modules").join(".bin")),
        )
    }

    /// The launch that all of a family's sessions have in common.
    pub(crate) fn launch(&self, row: &FamilyRow, own: Option<&Environment>) -> Result<Launch> {
        let mut environment = self.launch_environment(own);
        environment.extend(row.environment.iter().map(|(name, value)| (name.into(), value.into())));
        // The engine runs in another folder than we do.
        if let Some(home) = row.home_variable.and_then(|name| environment.get_mut(OsStr::new(name)))
            && let Ok(absolute) = std::path::absolute(&*home)
        {
            *home = absolute.into();
        }
        Ok(Launch {
            program: self.locate(&row.family)?,
            arguments: row.arguments.clone(),
            environment,
            folder: None,
        })
    }

    pub(crate) fn launch_environment(&self, own: Option<&Environment>) -> Environment {
        let mut environment = own.unwrap_or(&self.environment).clone();
        environment
            .retain(|name, _| !WITHHELD.iter().any(|withheld| name.eq_ignore_ascii_case(withheld)));
        environment
    }
}

fn program_name() -> Option<String> {
    Some(std::env::current_exe().ok()?.file_stem()?.to_string_lossy().into())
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
