//! The least that a client can do: it parses each line once, borrowing, and stores nothing.

use std::{
    borrow::Cow,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Tally;

pub struct Client {
    child: Child,
    stdout: BufReader<ChildStdout>,
    line: String,
    threads: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Frame<'a> {
    id: Option<u64>,
    method: &'a str,
    #[serde(borrow)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Params<'a> {
    #[serde(borrow)]
    delta: Cow<'a, str>,
    #[serde(borrow)]
    item: Item<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Item<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    text: Cow<'a, str>,
}

impl Client {
    /// Starts an app-server, and opens a thread in the command's folder.
    pub fn start(mut codex: Command) -> Result<Self> {
        codex.arg("app-server").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = codex.spawn()?;
        let stdout = BufReader::with_capacity(64 << 10, child.stdout.take().context("no pipe")?);
        let mut client = Self { child, stdout, line: String::new(), threads: Vec::new() };
        client.call("initialize", json!({"clientInfo": {"name": "raw", "version": "0"}}))?;
        client.write(json!({"method": "initialized"}))?;
        client.add_thread().map(|()| client)
    }

    pub fn add_thread(&mut self) -> Result<()> {
        let mut started = self.call("thread/start", json!({"sandbox": "read-only"}))?;
        self.threads.push(started["thread"]["id"].take());
        Ok(())
    }

    /// Lets the app-server exit by itself, as it must to leave its databases in order.
    pub fn close(mut self) -> Result<()> {
        self.child.stdin = None;
        std::io::copy(&mut self.stdout, &mut std::io::sink())?;
        Ok(self.child.wait().map(drop)?)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Runs one turn on each thread at once, and accepts all that it asks.
    pub fn turn(&mut self, prompt: &str, mut on_text: impl FnMut()) -> Result<Tally> {
        for (id, thread) in self.threads.clone().into_iter().enumerate() {
            let params = json!({"threadId": thread, "input": [{"type": "text", "text": prompt}]});
            self.write(json!({"id": id, "method": "turn/start", "params": params}))?;
        }
        let (mut tally, mut running) = (Tally::default(), self.threads.len());
        loop {
            let Frame { id, method, params } = serde_json::from_str(self.read()?)?;
            match (method, params.item.r#type) {
                ("item/agentMessage/delta", _) => {
                    tally.text_delta_bytes += params.delta.len() as u64;
                    on_text();
                }
                ("item/commandExecution/outputDelta", _) => {
                    tally.output_delta_bytes += params.delta.len() as u64
                }
                ("item/completed", "agentMessage") => {
                    tally.message_bytes += params.item.text.len() as u64
                }
                ("item/completed", "commandExecution") => tally.commands += 1,
                ("item/commandExecution/requestApproval", _) => {
                    tally.approvals += 1;
                    self.write(json!({"id": id, "result": {"decision": "accept"}}))?;
                }
                ("turn/completed", _) if running == 1 => return Ok(tally),
                ("turn/completed", _) => running -= 1,
                _ => {}
            }
        }
    }

    fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.write(json!({"id": 0, "method": method, "params": params}))?;
        loop {
            let mut frame: Value = serde_json::from_str(self.read()?)?;
            if let Some(result) = frame.get_mut("result") {
                return Ok(result.take());
            } else if let Some(error) = frame.get("error") {
                bail!("{method} failed: {error}");
            }
        }
    }

    fn read(&mut self) -> Result<&str> {
        self.line.clear();
        ensure!(self.stdout.read_line(&mut self.line)? > 0, "the app-server has ended");
        Ok(&self.line)
    }

    fn write(&mut self, frame: Value) -> Result<()> {
        let stdin = self.child.stdin.as_mut().context("no pipe")?;
        Ok(stdin.write_all(format!("{frame}\n").as_bytes())?)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
