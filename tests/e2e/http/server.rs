//! Runs `turnwire serve`, or a hub and its hosts.

use std::ops::Deref;

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::client::{Api, TOKEN};
use crate::support::{
    Finished, Lab, TURNWIRE, finish, in_time,
    processes::{self, Signal},
};

const HUB_FLAGS: [&str; 4] = ["--listen", "--allow-host", "--max-body", "--max-connections"];

/// A program that has said that it is ready.
pub struct Daemon(Child);

pub struct Serving {
    pub api: Api,
    pub server: Daemon,
    /// The one host behind a hub that stands in for `serve`.
    host: Option<Daemon>,
}

impl Deref for Serving {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Lab {
    /// A server on a free port of loopback, with the workspace allowed.
    pub async fn serve(&self, flags: &[&str]) -> Serving {
        if !self.is_hub {
            return self.listening(&["serve"], flags).await;
        }
        let (url, (hub_flags, host_flags)): (_, (Vec<_>, Vec<_>)) = (
            self.nats().await.url(),
            flags.chunks(2).partition(|flag| HUB_FLAGS.contains(&flag[0])),
        );
        let log = flags.chunks(2).filter(|flag| flag[0] == "--log");
        let hub = self.hub(&url, &Vec::from_iter(hub_flags.into_iter().chain(log)).concat()).await;
        let mut host = self.command(TURNWIRE);
        host.args(["host", "--nats", &url, "--name", "local"]).args(host_flags.concat());
        Serving { host: Some(Daemon::start(host).await.0), ..hub }
    }

    pub async fn hub(&self, url: &str, flags: &[&str]) -> Serving {
        self.listening(&["hub", "--nats", url], flags).await
    }

    /// Its data folder is `outside(name)`.
    pub async fn host(&self, url: &str, name: &str, flags: &[&str]) -> Daemon {
        let mut host = self.on_host(name);
        host.args(["host", "--nats", url, "--name", name]).args(flags);
        Daemon::start(host).await.0
    }

    /// The program, with the data folder of that host.
    pub fn on_host(&self, name: &str) -> Command {
        let mut command = self.command(TURNWIRE);
        command.env("TURNWIRE_DATA_DIR", self.outside(name));
        command
    }

    async fn listening(&self, arguments: &[&str], flags: &[&str]) -> Serving {
        if !self.environment().contains_key("TURNWIRE_TOKEN") {
            self.set("TURNWIRE_TOKEN", TOKEN);
        }
        let listen =
            if flags.contains(&"--listen") { &[][..] } else { &["--listen", "127.0.0.1:0"] };
        let mut command = self.command(TURNWIRE);
        command.args(arguments).args(listen).args(flags);
        let (server, url) = Daemon::start(command).await;
        Serving { api: Api::at(&url), server, host: None }
    }
}

impl Daemon {
    /// Gives its first line too.
    pub async fn start(mut command: Command) -> (Self, String) {
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        match in_time("its first line", lines.next_line()).await.unwrap() {
            Some(line) => (Self(child), line),
            None => panic!("it did not start: {:?}", finish(child).await),
        }
    }

    pub fn id(&self) -> u32 {
        self.0.id().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        assert!(processes::signal(self.id(), signal));
    }

    pub async fn exited(self) -> Finished {
        finish(self.0).await
    }

    pub async fn stop(self) -> Finished {
        self.signal(Signal::Term);
        self.exited().await.exits(0)
    }

    pub async fn kill(mut self) {
        self.0.kill().await.unwrap();
    }
}

impl Serving {
    /// The program that runs the sessions.
    pub fn owner(&self) -> &Daemon {
        self.host.as_ref().unwrap_or(&self.server)
    }

    pub fn signal(&self, signal: Signal) {
        self.owner().signal(signal);
    }

    pub async fn is_draining(&self) -> bool {
        match self.host {
            Some(_) => self.get("/v1/hosts").await.is(200)["hosts"][0]["draining"] == true,
            None => self.get("/healthz").await.status == 503,
        }
    }

    pub async fn exited(self) -> Finished {
        let Some(host) = self.host else { return self.server.exited().await.exits(0) };
        let stderr = host.exited().await.exits(0).stderr;
        let hub = self.server.stop().await;
        Finished { stderr: stderr + &hub.stderr, ..hub }
    }

    /// With whatever status. It is for `serve` alone.
    pub async fn owner_exited(self) {
        self.server.exited().await;
    }

    pub async fn stop(self) -> Finished {
        self.signal(Signal::Term);
        self.exited().await
    }

    pub async fn kill(self) {
        for daemon in self.host.into_iter().chain([self.server]) {
            daemon.kill().await;
        }
    }
}
