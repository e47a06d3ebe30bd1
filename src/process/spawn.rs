//! Starts an engine, keeps the tail of its stderr, and ends it with all that it started.

use std::{
    collections::VecDeque,
    io,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tokio::{
    io::AsyncReadExt,
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    sync::mpsc,
    task::JoinHandle,
    time::timeout,
};

use super::sweep::ProcessTree;
use crate::vocabulary::Environment;

const STDERR_TAIL_BYTES: usize = 4096;
/// Lines of stderr that may wait to be read. Further ones are dropped, and so is the rest of a long one.
const STDERR_LINES: usize = 1024;
/// Holds codex's record of the longest command that Linux starts, which is escaped twice.
const STDERR_LINE_BYTES: usize = 1 << 20;
#[cfg(windows)]
const CREATE_NO_WINDOW: u32 = 0x0800_0000;
const REAP_DEADLINE: Duration = Duration::from_secs(2);

/// How to start an engine. Sessions with equal launches can share one.
#[derive(Clone, PartialEq)]
pub struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub environment: Environment,
    /// `None` for an engine that serves many folders, and must load the configuration of none.
    pub folder: Option<PathBuf>,
}

impl Launch {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env_clear().envs(&self.environment);
        command
            .current_dir(self.folder.as_deref().unwrap_or(std::path::MAIN_SEPARATOR_STR.as_ref()));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        // In a group of its own, it does not get the terminal's Ctrl-C before we do, and a sweep of its
        // group cannot reach whoever started us.
        #[cfg(unix)]
        command.process_group(0);
        command
    }
}

pub struct Child {
    process: Box<dyn ChildWrapper>,
    pid: Option<u32>,
    /// When it was reaped. From then on its id can go to another process.
    reaped_at: Option<SystemTime>,
    pub tree: ProcessTree,
    stderr: Arc<Mutex<VecDeque<u8>>>,
    stderr_reader: JoinHandle<()>,
    stderr_lines: Option<mpsc::Receiver<String>>,
}

impl Child {
    /// `own_tag` marks this process and its descendants; `owner_tag` all that this service starts.
    pub fn spawn(
        launch: &Launch,
        own_tag: &str,
        owner_tag: &str,
    ) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let mut child = Self::start(launch.command(), own_tag, owner_tag)?;
        let pipes = child.process.stdin().take().zip(child.process.stdout().take());
        let (stdin, stdout) = pipes.ok_or_else(|| io::Error::other("its pipes were not opened"))?;
        Ok((child, stdin, stdout))
    }

    /// The same with no input, and with stdout and stderr on one pipe, which keeps their order.
    #[cfg(feature = "repair")]
    pub fn spawn_merged(
        launch: &Launch,
        own_tag: &str,
        owner_tag: &str,
    ) -> io::Result<(Self, ChildStdout)> {
        let (mut command, (reader, writer)) = (launch.command(), io::pipe()?);
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        #[cfg(unix)]
        let reader = std::os::fd::OwnedFd::from(reader);
        #[cfg(windows)]
        let reader = std::os::windows::io::OwnedHandle::from(reader);
        Ok((Self::start(command, own_tag, owner_tag)?, ChildStdout::from_std(reader.into())?))
    }

    fn start(mut command: Command, own_tag: &str, owner_tag: &str) -> io::Result<Self> {
        command.env(own_tag, "1").env(owner_tag, "1");
        let mut command = CommandWrap::from(command);
        command.wrap(KillOnDrop);
        #[cfg(windows)]
        command
            .wrap(process_wrap::tokio::CreationFlags(CREATE_NO_WINDOW))
            .wrap(process_wrap::tokio::JobObject);
        let mut process = command.spawn()?;
        let stderr = Arc::default();
        let (sender, lines) = mpsc::channel(STDERR_LINES);
        let stderr_reader =
            tokio::spawn(drain(process.stderr().take(), Arc::clone(&stderr), sender));
        let tree = ProcessTree::tagged(own_tag);
        Ok(Self {
            pid: process.id(),
            reaped_at: None,
            process,
            tree,
            stderr,
            stderr_reader,
            stderr_lines: Some(lines),
        })
    }

    /// The lines of stderr as they come, for the first who asks.
    pub fn take_stderr_lines(&mut self) -> mpsc::Receiver<String> {
        self.stderr_lines.take().unwrap_or_else(|| mpsc::channel(1).1)
    }

    pub fn pid(&self) -> Option<u32> {
        self.pid
    }

    pub async fn exited(&mut self) -> Option<ExitStatus> {
        let status = self.process.wait().await.ok();
        self.reaped_at.get_or_insert_with(SystemTime::now);
        status
    }

    /// Ends the process if it still runs, and everything that it left. Gives the tail of stderr.
    pub async fn end(mut self) -> String {
        if !matches!(self.process.try_wait(), Ok(Some(_))) {
            self.tree.survey().await;
        }
        if let Some(pid) = self.pid {
            self.tree.add_group(pid, self.reaped_at.unwrap_or_else(SystemTime::now));
        }
        // This fails only if the process is already gone.
        let _ = self.process.start_kill();
        let _ = timeout(REAP_DEADLINE, self.process.wait()).await;
        let _ = self.tree.end(Duration::ZERO).await;
        let _ = timeout(Duration::from_millis(200), &mut self.stderr_reader).await;
        self.stderr_reader.abort();
        let mut tail = self.stderr.lock().unwrap_or_else(PoisonError::into_inner);
        anstream::adapter::strip_str(&String::from_utf8_lossy(tail.make_contiguous()))
            .to_string()
            .trim()
            .to_owned()
    }
}

/// A panic skips [`Child::end`], and dropping the process alone would leave its descendants.
impl Drop for Child {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.tree.end_blocking(Duration::ZERO);
        }
    }
}

/// An unread stderr pipe stalls codex after a few hundred lines.
async fn drain(
    pipe: Option<ChildStderr>,
    tail: Arc<Mutex<VecDeque<u8>>>,
    lines: mpsc::Sender<String>,
) {
    let Some(mut pipe) = pipe else { return };
    let (mut buffer, mut line) = (vec![0; 16 << 10], Vec::new());
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        for piece in buffer[..count].split_inclusive(|byte| *byte == b'\n') {
            line.extend(piece.iter().take(STDERR_LINE_BYTES - line.len()));
            if piece.ends_with(b"\n") {
                let _ = lines.try_send(String::from_utf8_lossy(&line).trim_end().into());
                line.clear();
            }
        }
        let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
        tail.extend(&buffer[count.saturating_sub(STDERR_TAIL_BYTES)..count]);
        let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
        tail.drain(..excess);
    }
}
