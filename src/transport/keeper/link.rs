//! The client's side of a keeper.

use std::{
    fs::File,
    io,
    path::Path,
    time::{Duration, SystemTime},
};

use tokio::time::timeout;

use super::{
    files::{KeeperFiles, Socket},
    protocol::{FromKeeper, Inbound, Outbound, ToKeeper, VERSION, lines},
};
use crate::{
    process::{Launch, sweep::ProcessTree},
    transport::ExitReport,
};

/// Longer than a keeper takes to end its engine, which is the most that it ever waits for.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct KeeperLink {
    files: KeeperFiles,
    socket: Socket,
    inbound: Inbound,
    outbound: Outbound,
    /// The engine's, the keeper's among them.
    tree: ProcessTree,
    pub pid: Option<u32>,
    /// What has not been sent yet.
    notes: Vec<u8>,
    frames: Vec<u8>,
    last_step: u64,
    exit: Option<ExitReport>,
}

/// What one read of the engine gave.
pub struct Output {
    pub number: u64,
    pub at: SystemTime,
    pub lines: Vec<u8>,
}

/// All that a keeper holds.
#[derive(Default)]
pub struct Backlog {
    pub state: Vec<u8>,
    notes: Vec<u8>,
    pub outputs: Vec<Output>,
}

impl Backlog {
    pub fn notes(&self) -> impl Iterator<Item = &[u8]> {
        lines(&self.notes)
    }
}

impl KeeperLink {
    /// Starts a keeper, which starts the engine. `tag` marks both.
    pub async fn start(
        files: KeeperFiles,
        (keeper, keep): (&Path, Duration),
        (launch, tag): (&Launch, &str),
        frame_bytes: usize,
        state: &str,
    ) -> io::Result<Self> {
        let start = async {
            let socket = files.spawn(keeper, launch, tag)?;
            let mut link = Self::greet(socket, files.clone(), tag, Some(keep)).await?;
            let Launch { program, arguments, folder, .. } = launch.clone();
            let start =
                ToKeeper::Start { program, arguments, folder, tag: tag.into(), frame_bytes };
            link.outbound.push(&start, &[state.as_bytes()])?;
            link.outbound.flush(&mut link.socket).await?;
            link.backlog().await?.ok_or(io::ErrorKind::ResourceBusy)?;
            Ok(link)
        };
        let outcome = in_time(start).await;
        if outcome.is_err() {
            Self::end(&files, &mut ProcessTree::tagged(tag), Duration::ZERO).await;
        }
        outcome
    }

    /// `None` if it has another client, or is on its way out. After an error it is of no use to us.
    pub async fn attach(
        files: KeeperFiles,
        tag: &str,
        keep: Option<Duration>,
    ) -> io::Result<Option<(Self, Backlog)>> {
        let attach = async {
            let mut link = Self::greet(files.connect().await?, files, tag, keep).await?;
            Ok(link.backlog().await?.map(|backlog| (link, backlog)))
        };
        match in_time(attach).await {
            Err(error)
                if !matches!(
                    error.kind(),
                    io::ErrorKind::TimedOut | io::ErrorKind::InvalidData
                ) =>
            {
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// Ends a keeper that we are not the client of, or what a dead one has left.
    pub async fn end(files: &KeeperFiles, tree: &mut ProcessTree, patience: Duration) {
        // A failure is logged.
        let _ = tree.end(patience).await;
        files.remove();
    }

    async fn greet(
        mut socket: Socket,
        files: KeeperFiles,
        tag: &str,
        keep: Option<Duration>,
    ) -> io::Result<Self> {
        let (mut inbound, mut outbound) = (Inbound::default(), Outbound::default());
        let (FromKeeper::Hello { version: VERSION, proof }, _) = inbound.next(&mut socket).await?
        else {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "it speaks another version of the protocol",
            ));
        };
        File::create_new(files.lock.with_file_name(proof))?;
        outbound.push(&ToKeeper::Attach { keep }, &[])?;
        outbound.flush(&mut socket).await?;
        let (tree, notes, frames) = (ProcessTree::tagged(tag), Vec::new(), Vec::new());
        Ok(Self {
            files,
            socket,
            inbound,
            outbound,
            tree,
            pid: None,
            notes,
            frames,
            last_step: 0,
            exit: None,
        })
    }

    async fn backlog(&mut self) -> io::Result<Option<Backlog>> {
        let mut backlog = Backlog::default();
        loop {
            match self.inbound.next(&mut self.socket).await? {
                (FromKeeper::Attached, state) => backlog.state = state,
                (FromKeeper::Notes, notes) => backlog.notes = notes,
                (FromKeeper::Output { number, at, exit }, lines) => {
                    self.exit = exit;
                    backlog.outputs.push(Output { number, at, lines });
                }
                (FromKeeper::UpToDate { pid }, _) => {
                    self.pid = pid;
                    return Ok(Some(backlog));
                }
                (FromKeeper::Busy | FromKeeper::Hello { .. }, _) => return Ok(None),
            }
        }
    }

    /// `None` when there will be no more. Safe to cancel.
    pub async fn next(&mut self) -> Option<Output> {
        if self.exit.is_some() {
            return None;
        }
        let Ok((FromKeeper::Output { number, at, exit }, lines)) =
            self.inbound.next(&mut self.socket).await
        else {
            return None;
        };
        self.exit = exit;
        Some(Output { number, at, lines })
    }

    /// Neither this nor a frame reaches the keeper before [`flush`](Self::flush).
    pub fn note(&mut self, step: u64, note: &str) {
        self.last_step = step;
        self.notes.extend([note.as_bytes(), b"\n"].concat());
    }

    pub fn write(&mut self, frame: &str) {
        self.frames.extend_from_slice(frame.as_bytes());
        self.frames.push(b'\n');
    }

    pub fn has_frames(&self) -> bool {
        !self.frames.is_empty()
    }

    /// Once it has returned, the keeper gets those even if we die.
    pub async fn flush(&mut self) -> io::Result<()> {
        let (notes, frames) = (std::mem::take(&mut self.notes), std::mem::take(&mut self.frames));
        if !notes.is_empty() {
            self.outbound.push(
                &ToKeeper::Steps { through: self.last_step, note_bytes: notes.len() },
                &[&notes, &frames],
            )?;
        }
        in_time(self.outbound.flush(&mut self.socket)).await
    }

    pub async fn save(&mut self, step: u64, output: u64, state: &str) -> io::Result<()> {
        self.outbound.push(&ToKeeper::Save { step, output }, &[state.as_bytes()])?;
        self.flush().await
    }

    pub async fn survey(&mut self) {
        self.tree.survey_cheaply().await;
    }

    /// Lets the engine finish in order, and returns when the keeper has gone too.
    pub async fn close(mut self) {
        self.tree.survey().await;
        let _ = in_time(async {
            self.outbound.push(&ToKeeper::End, &[])?;
            self.outbound.flush(&mut self.socket).await?;
            tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await
        })
        .await;
        Self::end(&self.files, &mut self.tree, Duration::ZERO).await;
    }

    /// Ends the engine now, and says what became of it.
    pub async fn abort(mut self) -> ExitReport {
        let _ = in_time(async {
            self.outbound.push(&ToKeeper::Abort, &[])?;
            self.outbound.flush(&mut self.socket).await?;
            while self.next().await.is_some() {}
            Ok(())
        })
        .await;
        match self.exit.take() {
            Some(exit) => {
                self.close().await;
                exit
            }
            None => {
                Self::end(&self.files, &mut self.tree, Duration::ZERO).await;
                ExitReport::new("lost its keeper".into(), true)
            }
        }
    }
}

async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(PATIENCE, work).await?
}
