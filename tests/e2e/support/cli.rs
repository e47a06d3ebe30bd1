//! Runs the `turnwire` program.

use std::{path::PathBuf, process::Stdio};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::{
    Lab, Transcript, in_time,
    processes::{self, Signal},
};

pub const TURNWIRE: &str = env!("CARGO_BIN_EXE_turnwire");

/// The last release's program.
pub fn released() -> PathBuf {
    let program = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("target/released/debug/turnwire");
    assert!(program.exists(), "{} is missing; scripts/released builds it", program.display());
    program
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "stdout:\n{:.3000}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn events(&self) -> Transcript {
        Transcript::parse(&self.stdout)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl Lab {
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(self.environment())
            .current_dir(self.workspace())
            .kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub async fn cli(&self, arguments: &[&str]) -> Finished {
        finish(self.command(TURNWIRE).args(arguments).spawn().unwrap()).await
    }

    pub async fn released_cli(&self, arguments: &[&str]) -> Finished {
        finish(self.command(released()).args(arguments).spawn().unwrap()).await
    }

    pub async fn cli_with_stdin(&self, arguments: &[&str], input: &[u8]) -> Finished {
        let mut child =
            self.command(TURNWIRE).args(arguments).stdin(Stdio::piped()).spawn().unwrap();
        // It may refuse the input before it has read all of it.
        let _ = child.stdin.take().unwrap().write_all(input).await;
        finish(child).await
    }

    /// Runs a line of `sh`, in which `$0` is the program.
    pub async fn shell(&self, line: &str) -> Finished {
        finish(self.command("sh").args(["-c", line, TURNWIRE]).spawn().unwrap()).await
    }

    /// Makes a shell script in the folder `outside("bin")`.
    pub async fn script(&self, name: &str, body: &str) -> PathBuf {
        std::fs::create_dir_all(self.outside("bin")).unwrap();
        let file = self.outside("bin").join(name);
        // Written by another process: a file that we held open for writing could not be run yet.
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0"; chmod +x "$0""#;
        let mut shell = self.command("/bin/sh");
        shell
            .env("PATH", std::env::var_os("PATH").unwrap())
            .args(["-c", write])
            .arg(&file)
            .arg(body);
        assert!(shell.status().await.unwrap().success());
        file
    }

    /// Starts the program with `--json`.
    pub fn spawn(&self, arguments: &[&str]) -> Running {
        let mut child = self.command(TURNWIRE).args(arguments).arg("--json").spawn().unwrap();
        Running {
            lines: BufReader::new(child.stdout.take().unwrap()).lines(),
            child,
            seen: Transcript::default(),
        }
    }

    pub async fn log(&self, session: &str) -> Transcript {
        self.cli(&["log", session, "--json"]).await.exits(0).events()
    }
}

pub async fn finish(child: Child) -> Finished {
    let output = in_time("the program to exit", child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        code: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

pub struct Running {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    pub seen: Transcript,
}

impl Running {
    pub async fn next(&mut self) -> Option<Value> {
        let line = tokio::time::timeout(super::PATIENCE, self.lines.next_line()).await;
        let line = line
            .unwrap_or_else(|_| panic!("gave up waiting for an event after:\n{}", self.seen))
            .unwrap()?;
        // A kill can cut the last line.
        let event: Value = serde_json::from_str(&line).ok()?;
        self.seen.0.push(event.clone());
        Some(event)
    }

    /// The payload of the next event of this kind.
    pub async fn until(&mut self, kind: &str) -> Value {
        while let Some(mut event) = self.next().await {
            if event["kind"] == kind {
                return event["payload"].take();
            }
        }
        panic!("the program ended with no {kind}:\n{}", self.seen)
    }

    /// The id of the next ask.
    pub async fn ask(&mut self) -> String {
        self.until("approval_request").await["id"].as_str().unwrap().into()
    }

    pub fn session(&self) -> String {
        self.seen.session().to_string()
    }

    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn signal(&self, signal: Signal) -> bool {
        processes::signal(self.id(), signal)
    }

    pub async fn kill(mut self) -> Transcript {
        self.child.kill().await.unwrap();
        self.seen
    }

    pub async fn exits(mut self, code: i32) -> Transcript {
        while self.next().await.is_some() {}
        let finished = finish(self.child).await;
        assert_eq!(finished.code, Some(code), "{}\n{}", self.seen, finished.stderr);
        self.seen
    }
}
