//! Runs `turnwire serve`, and calls it.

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

pub struct Server {
    child: Child,
    url: String,
    agent: Agent,
}

impl Server {
    pub fn start(mut command: Command) -> Result<Self> {
        command.args(["--listen", "127.0.0.1:0"]).env("TURNWIRE_TOKEN", TOKEN);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let url = BufReader::new(child.stdout.take().context("no pipe")?).lines().next();
        let agent = Agent::config_builder().proxy(None).build().new_agent();
        Ok(Self { child, url: url.context("the server did not start")?? + "/v1", agent })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn session(&self) -> Result<String> {
        self.post("sessions", json!({"cwd": "."}), "id")
    }

    /// Gives the turn's id.
    pub fn prompt(&self, session: &str, text: &str) -> Result<String> {
        self.post(&format!("sessions/{session}/prompts"), json!({"text": text}), "turn")
    }

    pub fn complete(&self, session: &str, text: &str) -> Result<()> {
        let turn = self.prompt(session, text)?;
        let last = self.follow(&format!("sessions/{session}/events?turn={turn}"))?.last();
        let last: Event = serde_json::from_str(&last.context("the turn has no events")?)?;
        let is_complete = matches!(last.payload(), Payload::TurnResult(result) if result.status == TurnStatus::Completed);
        ensure!(is_complete, "a turn ended with {:?}", last.payload());
        Ok(())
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

impl Drop for Server {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.pid() as i32), Signal::SIGTERM);
        let _ = self.child.wait();
    }
}
