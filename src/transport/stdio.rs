//! One frame a line, over the pipes of a child process.

use std::{io, process::ExitStatus, time::Duration};

use tokio::{
    io::AsyncWriteExt,
    process::ChildStdin,
    sync::mpsc,
    time::{Instant, timeout, timeout_at},
};

use super::{
    ExitReport, Incoming, Transport, WRITE_QUEUE, enqueue, lines::Lines, paced_stdout::PacedStdout,
};
use crate::process::{Child, Launch, StderrLines};

/// Codex 0.177 can take 2.1 s to exit once its stdin is closed.
const EXIT_GRACE: Duration = Duration::from_secs(3);
/// How long the exit and the end of stdout may be apart. A stray child can hold the pipe open.
const SETTLE: Duration = Duration::from_millis(300);

pub struct Stdio {
    child: Child,
    stdout: PacedStdout,
    lines: Lines,
    queue: mpsc::Sender<String>,
    exited_at: Option<Instant>,
}

impl Stdio {
    pub fn spawn(
        launch: &Launch,
        own_tag: &str,
        owner_tag: &str,
        frame_limit: usize,
    ) -> io::Result<(Self, StderrLines)> {
        let (child, stdin, stdout, stderr) = Child::spawn(launch, own_tag, owner_tag)?;
        let (queue, frames) = mpsc::channel(WRITE_QUEUE);
        tokio::spawn(write_all(stdin, frames));
        let stdout = PacedStdout::new(stdout);
        Ok((Self { child, stdout, lines: Lines::new(frame_limit), queue, exited_at: None }, stderr))
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.pid()
    }
}

impl Transport for Stdio {
    async fn fill(&mut self) -> bool {
        if self.exited_at.is_none() {
            tokio::select! {
                biased;
                read = self.stdout.read_into(&mut self.lines) => return matches!(read, Ok(1..)),
                _ = self.child.exited() => {}
            }
        }
        self.stdout.expect_more();
        let deadline = *self.exited_at.get_or_insert_with(Instant::now) + SETTLE;
        matches!(timeout_at(deadline, self.stdout.read_into(&mut self.lines)).await, Ok(Ok(1..)))
    }

    fn next_frame(&mut self) -> Option<Incoming<'_>> {
        self.lines.next()
    }

    fn write(&mut self, frame: String) -> bool {
        self.stdout.expect_more();
        enqueue(&self.queue, frame)
    }

    async fn survey(&mut self) {
        self.child.tree.survey_cheaply().await;
    }

    async fn close(self) {
        let Self { mut child, mut stdout, queue, .. } = self;
        child.tree.survey().await;
        drop(queue);
        let discard = async {
            let _ = stdout.discard().await;
            std::future::pending::<()>().await;
        };
        tokio::select! {
            _ = timeout(EXIT_GRACE, child.exited()) => {}
            () = discard => {}
        }
        child.end().await;
    }

    async fn abort(mut self) -> ExitReport {
        let status = timeout(SETTLE, self.child.exited()).await.ok().flatten();
        ExitReport {
            what_happened: status
                .map_or("closed its output".into(), |status| format!("ended ({status})")),
            kind: crate::ErrorKind::Engine,
            stderr: self.child.end().await,
            transient: status.as_ref().is_some_and(was_killed),
        }
    }
}

fn was_killed(status: &ExitStatus) -> bool {
    status.code().is_none()
}

async fn write_all(mut stdin: ChildStdin, mut frames: mpsc::Receiver<String>) {
    while let Some(mut frame) = frames.recv().await {
        frame.push('\n');
        if stdin.write_all(frame.as_bytes()).await.is_err() {
            return;
        }
    }
}
