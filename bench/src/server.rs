//! Runs `turnwire serve` or `turnwire hub`, and calls it.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};
use turnwire::{Event, Payload, TurnStatus};
use ureq::Agent;

const TOKEN: &str = "a-token-for-the-benchmark";

/// A program that is asked to stop when this is dropped.
pub struct Daemon(pub Child);

impl Daemon {
    /// Waits for its first line, and gives that too.
    pub fn start(mut command: Command) -> Result<(Self, String)> {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let line = BufReader::new(child.stdout.take().context("no pipe")?).lines().next();
        Ok((Self(child), line.context("it did not start")??))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.pid() as i32), Signal::SIGTERM);
        let _ = self.0.wait();
    }
}

pub struct Server {
    daemon: Daemon,
    url: String,
    agent: Agent,
}

impl Server {
    pub fn start(mut command: Command) -> Result<Self> {
        command.args(["--listen", "127.0.0.1:0"]).env("TURNWIRE_TOKEN", TOKEN);
        let (daemon, url) = Daemon::start(command)?;
        let agent = Agent::config_builder().proxy(None).build().new_agent();
        Ok(Self { daemon, url: url + "/v1", agent })
    }

    pub fn pid(&self) -> u32 {
        self.daemon.pid()
    }

    pub fn session(&self) -> Result<String> {
        self.post("sessions", json!({"cwd": "."}), "id")
    }

    /// Gives the turn's id.
    pub fn prompt(&self, session: &str, text: &str) -> Result<String> {
        self.post(&format!("sessions/{session}/prompts"), json!({"text": text}), "turn")
    }

    /// Gives the number of the turn's events.
    pub fn complete(&self, session: &str, text: &str) -> Result<usize> {
        let turn = self.prompt(session, text)?;
        let events = self.follow(&format!("sessions/{session}/events?turn={turn}"))?;
        let (index, last) = events.enumerate().last().context("the turn has no events")?;
        let last: Event = serde_json::from_str(&last)?;
        let is_complete = matches!(last.payload(), Payload::TurnResult(result) if result.status == TurnStatus::Completed);
        ensure!(is_complete, "a turn ended with {:?}", last.payload());
        Ok(index + 1)
    }

    /// The JSON of each event of a stream.
    pub fn follow(&self, path: &str) -> Result<impl Iterator<Item = String> + use<>> {
        let request =
            self.agent.get(format!("{}/{path}", self.url)).header("accept", "text/event-stream");
        let body = request.header("authorization", format!("Bearer {TOKEN}")).call()?.into_body();
        let lines =
            BufReader::with_capacity(64 << 10, body.into_reader()).lines().map_while(Result::ok);
        Ok(lines.filter_map(|line| line.strip_prefix("data: ").map(String::from)))
    }

    fn post(&self, path: &str, body: Value, key: &str) -> Result<String> {
        let request = self.agent.post(format!("{}/{path}", self.url));
        let reply =
            request.header("authorization", format!("Bearer {TOKEN}")).send(body.to_string())?;
        let reply: Value = serde_json::from_reader(reply.into_body().into_reader())?;
        Ok(reply[key].as_str().context("the reply has no id")?.into())
    }
}
