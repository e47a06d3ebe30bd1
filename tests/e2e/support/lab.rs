//! One test's engine, scratch folders and model, and the checks that end every test.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ffi::OsString,
    fmt, fs,
    ops::Deref,
    path::{Path, PathBuf},
    pin::Pin,
};

use serde_json::{Value, json};
use tokio::sync::OnceCell;
use turnwire::{Config, Family, Limits, Posture, Service, Session, SessionSpec, testkit::Rig};

use super::{NatsServer, audit, in_time, processes};

pub const TESTKIT: &str = env!("CARGO_BIN_EXE_turnwire-testkit");

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Codex(&'static str),
    /// Codex with a dummy login, and so with its default model and a connector.
    LoggedIn(&'static str),
    Claude,
    OpenCode,
    Gemini,
    /// Codex, to be pointed at a real model on this machine.
    LocalModel,
    StandIn,
    /// The user's own codex and login, which the test finds by itself.
    Account,
}

impl Engine {
    /// `FAMILY-VERSION`, which names its folder under `target/engines`.
    pub fn release(self) -> String {
        match self {
            Self::Codex(version) | Self::LoggedIn(version) => format!("codex-{version}"),
            Self::LocalModel => "codex-0.177.3".into(),
            Self::Claude => "claude-2.1.358".into(),
            Self::OpenCode => "opencode-1.19.5".into(),
            Self::Gemini => "gemini-0.72.0".into(),
            Self::StandIn => "stand-in".into(),
            Self::Account => "account".into(),
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let login = if matches!(self, Self::LoggedIn(_)) { "-logged-in" } else { "" };
        write!(f, "{}{login}", self.release())
    }
}

pub struct Lab {
    rig: Rig,
    pub engine: Engine,
    pub family: Family,
    pub binary: PathBuf,
    /// Set by a test that sends a frame which codex is meant to refuse.
    pub sends_bad_frames: Cell<bool>,
    /// Whether [`serve`](Self::serve) starts a hub and a host.
    pub is_hub: bool,
    nats: OnceCell<NatsServer>,
    variables: RefCell<BTreeMap<String, OsString>>,
    services: RefCell<Vec<Service>>,
}

impl Deref for Lab {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Lab {
    /// Runs a test, then holds it to the promises that apply to all of them.
    pub fn conduct(
        engine: Engine,
        is_hub: bool,
        test: for<'a> fn(&'a Lab) -> Pin<Box<dyn Future<Output = ()> + 'a>>,
    ) {
        let lab = Self::new(engine, is_hub);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(async {
            test(&lab).await;
            for service in lab.services.take() {
                in_time("the shutdown", service.shutdown()).await;
            }
            assert_eq!(processes::command_lines(&lab), [""; 0], "processes were left running");
            audit::transcripts(&lab).await;
            audit::frames(&lab);
            assert_eq!(lab.model().refused(), [""; 0], "the engine tried to reach something else");
        });
    }

    fn new(engine: Engine, is_hub: bool) -> Self {
        let family = match engine {
            Engine::Claude => Family::CLAUDE,
            Engine::OpenCode => Family::OPENCODE,
            Engine::Gemini => Family::GEMINI,
            _ => Family::CODEX,
        };
        let binary = match engine {
            Engine::StandIn | Engine::Account => TESTKIT.into(),
            _ => Path::new(env!("CARGO_MANIFEST_DIR"))
                .join(format!("target/engines/{}/node_modules/.bin/{family}", engine.release())),
        };
        assert!(binary.exists(), "{} is missing; scripts/test installs it", binary.display());
        // Not under /tmp, where every writable posture may write, and not inside this repository.
        let mut rig = Rig::new_in("/var/tmp", family.clone(), &binary).unwrap();
        if matches!(engine, Engine::LoggedIn(_)) {
            rig = rig.logged_in().unwrap();
        }
        fs::create_dir(rig.codex_home().join("stand-in")).unwrap();
        let mut variables = rig.environment();
        variables.insert("TURNWIRE_RECORD_FRAMES".into(), rig.root().join("frames").into());
        let lab = Self {
            rig,
            engine,
            family,
            binary,
            sends_bad_frames: Cell::new(false),
            is_hub,
            nats: OnceCell::new(),
            variables: variables.into(),
            services: RefCell::default(),
        };
        lab.configure("").unwrap();
        lab
    }

    /// As the rig's, and it keeps codex out of `/tmp` unless `extra` has the whole table. Sandboxes make and remove
    /// mount points there, and take turns at it only if they share a `TMPDIR`, which labs do not.
    pub fn configure(&self, extra: &str) -> std::io::Result<()> {
        if extra.contains("sandbox_workspace_write = ") {
            return self.rig.configure(extra);
        }
        self.rig.configure(&format!("sandbox_workspace_write.exclude_slash_tmp = true\n{extra}"))
    }

    /// One server, which lasts as long as the test.
    pub async fn nats(&self) -> &NatsServer {
        self.nats.get_or_init(|| NatsServer::start(self, "nats", "")).await
    }

    /// Sets a variable for what is started from now on.
    pub fn set(&self, name: &str, value: impl Into<OsString>) {
        self.variables.borrow_mut().insert(name.into(), value.into());
    }

    pub fn unset(&self, name: &str) {
        self.variables.borrow_mut().remove(name);
    }

    pub fn environment(&self) -> BTreeMap<String, OsString> {
        self.variables.borrow().clone()
    }

    pub fn config(&self) -> Config {
        self.rig.config().environment(self.environment()).record_frames(self.root().join("frames"))
    }

    pub async fn open(&self, config: Config) -> Service {
        let service = Service::open(config).await.unwrap();
        self.services.borrow_mut().push(service.clone());
        service
    }

    pub async fn service(&self) -> Service {
        self.open(self.config()).await
    }

    pub async fn service_with(&self, settings: &[(&str, &str)]) -> Service {
        let mut limits = Limits::default();
        settings.iter().for_each(|(name, value)| limits.set(name, value).unwrap());
        self.open(self.config().limits(limits)).await
    }

    pub async fn session(&self, posture: Posture) -> Session {
        self.session_of(self.spec().posture(posture)).await
    }

    pub async fn session_of(&self, spec: SessionSpec) -> Session {
        self.service().await.create(spec).await.unwrap()
    }

    /// A path that is in neither the workspace nor the temporary folder.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn inside(&self, name: &str) -> PathBuf {
        self.workspace().join(name)
    }

    /// Writes a file, and the folders that it is in. `path` starts at the lab's root.
    pub fn put(&self, path: &str, content: impl ToString) {
        let file = self.outside(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content.to_string()).unwrap();
    }

    /// Whether any request to the model has held this text.
    pub fn model_saw(&self, text: &str) -> bool {
        self.model().requests().iter().any(|request| request.body().to_string().contains(text))
    }

    /// The settings of an MCP server whose tool `touch` appends to the file `outside("touched")`.
    pub fn mcp_server(&self) -> Value {
        json!({"command": TESTKIT, "args": ["mcp", self.outside("touched")]})
    }

    /// The same, as lines of a `config.toml`.
    pub fn mcp_toml(&self, name: &str) -> String {
        let server = self.mcp_server();
        format!(
            "mcp_servers.{name} = {{ command = {}, args = {} }}\n",
            server["command"], server["args"]
        )
    }

    /// The user messages that the model saw last.
    pub fn history(&self) -> Vec<String> {
        self.model().requests().last().expect("the model was never asked").user_messages()
    }

    /// Each recorded frame as its connection, whether it is ours, and its text.
    pub fn frames(&self) -> Vec<(String, bool, String)> {
        let recorded = fs::read(self.root().join("frames")).unwrap_or_default();
        let split = |line: &str| {
            let (connection, rest) = line.split_once(' ')?;
            Some((connection.into(), rest.starts_with('>'), rest.get(2..)?.into()))
        };
        String::from_utf8_lossy(&recorded).lines().filter_map(split).collect()
    }

    /// The params of each call to `method` that we have sent.
    pub fn sent(&self, method: &str) -> Vec<Value> {
        let ours = self
            .frames()
            .into_iter()
            .filter(|frame| frame.1)
            .map(|frame| serde_json::from_str::<Value>(&frame.2).unwrap());
        ours.filter(|frame| frame["method"] == method)
            .map(|frame| frame["params"].clone())
            .collect()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.nats.take();
        if std::thread::panicking() {
            processes::kill_all(self);
            let kept = Path::new(env!("CARGO_TARGET_TMPDIR"))
                .join(self.root().file_name().unwrap_or_default());
            if std::process::Command::new("cp")
                .arg("-R")
                .args([self.root(), &kept])
                .status()
                .is_ok()
            {
                eprintln!("its frames, store and home are kept in {}", kept.display());
            }
        }
    }
}
