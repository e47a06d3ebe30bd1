//! Starts an engine, and ends it with all that it started.

use std::{
    io,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::{Duration, SystemTime},
};

use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tokio::{
    process::{ChildStdin, ChildStdout, Command},
    time::timeout,
};

use super::{
    stderr::{StderrLines, StderrReader},
    sweep::ProcessTree,
};
use crate::vocabulary::Environment;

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
    stderr: StderrReader,
}

impl Child {
    /// `own_tag` marks this process and its descendants; `owner_tag` all that this service starts.
    pub fn spawn(
        launch: &Launch,
        own_tag: &str,
        owner_tag: &str,
    ) -> io::Result<(Self, ChildStdin, ChildStdout, StderrLines)> {
        let (mut child, stderr) = Self::start(launch.command(), own_tag, owner_tag)?;
        let pipes = child.process.stdin().take().zip(child.process.stdout().take());
        let (stdin, stdout) = pipes.ok_or_else(|| io::Error::other("its pipes were not opened"))?;
        Ok((child, stdin, stdout, stderr))
    }

    /// The same with no input, and with stdout and stderr on one pipe, which keeps their order.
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
        Ok((Self::start(command, own_tag, owner_tag)?.0, ChildStdout::from_std(reader.into())?))
    }

    fn start(
        mut command: Command,
        own_tag: &str,
        owner_tag: &str,
    ) -> io::Result<(Self, StderrLines)> {
        command.env(own_tag, "1").env(owner_tag, "1");
        let mut command = CommandWrap::from(command);
        command.wrap(KillOnDrop);
        #[cfg(windows)]
        command
            .wrap(process_wrap::tokio::CreationFlags(CREATE_NO_WINDOW))
            .wrap(process_wrap::tokio::JobObject);
        let mut process = command.spawn()?;
        let (stderr, lines) = StderrReader::start(process.stderr().take());
        let tree = ProcessTree::tagged(own_tag);
        Ok((Self { pid: process.id(), reaped_at: None, process, tree, stderr }, lines))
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
        self.stderr.tail().await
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
