//! The keeper's own side: holds the engine and what waits, and serves one client at a time.

use std::{
    collections::VecDeque,
    io,
    os::{fd::AsFd, unix::net},
    time::{Duration, SystemTime},
};

use tokio::{
    net::{
        UnixListener,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    admission::{self, Admitted},
    files::KeeperFiles,
    protocol::{FromKeeper, Inbound, Line, Outbound, ToKeeper, lines},
};
use crate::{
    Limits,
    process::{Launch, StderrLines, sweep::SURVEY_INTERVAL},
    transport::{ExitReport, Incoming, Stdio, Transport},
};

/// With this much waiting for the next client, the engine is not read, and so has to wait.
const WAITING_BYTES: usize = 1 << 20;
/// The same for what a client that is there has not been sent.
const UNSENT_BYTES: usize = 64 << 10;
/// What an output costs besides its body.
const OUTPUT_OVERHEAD: usize = 192;

struct Keeper {
    engine: Option<Stdio>,
    stderr: StderrLines,
    pid: Option<u32>,
    /// `None` until the engine is started.
    state: Option<Vec<u8>>,
    /// Each with the last step that it covers.
    notes: VecDeque<(u64, Vec<u8>)>,
    outputs: VecDeque<Output>,
    last_number: u64,
    /// How many of the outputs the client has been sent, and the cost of the others.
    sent: usize,
    waiting_bytes: usize,
    deadline: Instant,
}

struct Output {
    number: u64,
    head: FromKeeper,
    body: Box<[u8]>,
}

struct Client {
    reader: OwnedReadHalf,
    writer: OwnedWriteHalf,
    inbound: Inbound,
    outbound: Outbound,
    keep: Option<Duration>,
    /// `UpToDate` is to follow the outputs up to this one.
    behind_until: Option<u64>,
    /// It has gone, but what it sent before is still to be read.
    is_deaf: bool,
}

enum Happening {
    Told(io::Result<(ToKeeper, Vec<u8>)>),
    Flushed(io::Result<()>),
    Admitted(Admitted),
    /// Whether there may be more.
    Frames(bool),
    Logged(String),
    Timer,
}

pub fn run() -> io::Result<()> {
    let listener = net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let address = listener.local_addr()?;
    let socket = address.as_pathname().ok_or(io::ErrorKind::InvalidInput)?;
    let files = KeeperFiles { lock: socket.with_extension("") };
    // No signal to our parent's terminal or group may reach us.
    rustix::process::setsid()?;
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut keeper = Keeper {
            engine: None,
            stderr: StderrLines::none(),
            pid: None,
            state: None,
            notes: VecDeque::new(),
            outputs: VecDeque::new(),
            last_number: 0,
            sent: 0,
            waiting_bytes: 0,
            deadline: Instant::now(),
        };
        // The client learns from the end of its connection that all is over.
        let mut client = None;
        let outcome = keeper.serve(UnixListener::from_std(listener)?, &files, &mut client).await;
        keeper.stderr = StderrLines::none();
        if let Some(engine) = keeper.engine {
            engine.close().await;
        }
        files.remove();
        outcome
    })
}

impl Keeper {
    async fn serve(
        &mut self,
        listener: UnixListener,
        files: &KeeperFiles,
        client: &mut Option<Client>,
    ) -> io::Result<()> {
        let starter = admission::examine(listener.accept().await?.0, files).await?;
        *client = Some(Client::new(starter));
        let (admit, mut admitted) = mpsc::channel(1);
        tokio::spawn(admission::run(listener, files.clone(), admit));
        let mut next_survey = Instant::now();
        loop {
            client.as_mut().map(|client| self.feed(client)).transpose()?;
            let is_alone = client.is_none();
            let has_room = self.waiting_bytes < if is_alone { WAITING_BYTES } else { UNSENT_BYTES };
            // The client comes first, so that all which it sent before it died is in before the next one is.
            let happening = tokio::select! {
                biased;
                happening = exchange(client) => happening,
                Some(next) = admitted.recv() => Happening::Admitted(next),
                () = sleep_until(self.deadline.min(next_survey)), if is_alone => Happening::Timer,
                has_more = fill(&mut self.engine), if has_room => Happening::Frames(has_more),
                Some(line) = self.stderr.next(), if has_room => Happening::Logged(line),
            };
            match happening {
                Happening::Told(Ok((ToKeeper::End, _))) => return Ok(()),
                Happening::Told(Ok((message, body))) => {
                    let is_start = matches!(message, ToKeeper::Start { .. });
                    self.obey(message, body).await;
                    if let Some(client) = client.as_mut().filter(|_| is_start) {
                        client.behind_until = Some(0);
                    }
                }
                Happening::Told(Err(_)) if self.state.is_none() => return Ok(()),
                Happening::Told(Err(_)) => {
                    if let Some(keep) = client.take().and_then(|client| client.keep) {
                        self.wait_for(keep);
                    }
                    self.sent = 0;
                    self.waiting_bytes = self.outputs.iter().map(Output::cost).sum();
                }
                Happening::Flushed(outcome) => {
                    client.iter_mut().for_each(|client| client.is_deaf = outcome.is_err())
                }
                Happening::Admitted(next) if is_alone => *client = Some(self.welcome(next)?),
                Happening::Admitted(mut next) => {
                    // It will try again, so the engine must outlast the client that is in its way.
                    next.keep.into_iter().for_each(|keep| self.wait_for(keep));
                    let mut refusal = Outbound::default();
                    refusal.push(&FromKeeper::Busy, &[])?;
                    let _ = refusal.flush(&mut next.socket).await;
                }
                Happening::Frames(true) => self.read(None),
                Happening::Frames(false) => self.abort().await,
                Happening::Logged(line) => self.read(Some(line)),
                Happening::Timer if self.deadline <= Instant::now() => return Ok(()),
                // A client does this itself.
                Happening::Timer => {
                    if let Some(engine) = &mut self.engine {
                        engine.survey().await;
                    }
                    next_survey = Instant::now() + SURVEY_INTERVAL;
                }
            }
        }
    }

    fn wait_for(&mut self, keep: Duration) {
        self.deadline = Instant::now() + keep.min(Limits::NEVER);
    }

    fn welcome(&self, admitted: Admitted) -> io::Result<Client> {
        let mut client = Client { behind_until: Some(self.last_number), ..Client::new(admitted) };
        let notes = Vec::from_iter(self.notes.iter().map(|(_, notes)| &notes[..]));
        client
            .outbound
            .push(&FromKeeper::Attached, &[self.state.as_deref().unwrap_or_default()])?;
        client.outbound.push(&FromKeeper::Notes, &notes)?;
        Ok(client)
    }

    /// Gives the client its next outputs.
    fn feed(&mut self, client: &mut Client) -> io::Result<()> {
        while !client.outbound.is_full() {
            let next = self.outputs.get(self.sent);
            if client
                .behind_until
                .take_if(|last| next.is_none_or(|next| next.number > *last))
                .is_some()
            {
                client.outbound.push(&FromKeeper::UpToDate { pid: self.pid }, &[])?;
            }
            let Some(next) = next else { break };
            client.outbound.push(&next.head, &[&next.body])?;
            (self.sent, self.waiting_bytes) = (self.sent + 1, self.waiting_bytes - next.cost());
        }
        Ok(())
    }

    async fn obey(&mut self, message: ToKeeper, mut body: Vec<u8>) {
        match message {
            ToKeeper::Start { program, arguments, folder, tag, frame_bytes }
                if self.state.is_none() =>
            {
                self.state = Some(body);
                let launch = Launch {
                    program,
                    arguments,
                    environment: std::env::vars_os().collect(),
                    folder,
                };
                match Stdio::spawn(&launch, &tag, &tag, frame_bytes) {
                    Ok((engine, stderr)) => {
                        (self.pid, self.engine, self.stderr) = (engine.pid(), Some(engine), stderr)
                    }
                    Err(error) => {
                        let what_happened = format!(
                            "could not be started as {}: {error}",
                            launch.program.display()
                        );
                        self.keep(Vec::new(), Some(ExitReport::new(what_happened, false)));
                    }
                }
            }
            ToKeeper::Steps { through, note_bytes } => {
                let frames = body.split_off(note_bytes.min(body.len()));
                body.shrink_to_fit();
                self.notes.push_back((through, body));
                let is_deaf = |engine: &mut Stdio| {
                    !lines(&frames).all(|frame| engine.write(String::from_utf8_lossy(frame).into()))
                };
                if self.engine.as_mut().is_some_and(is_deaf) {
                    self.abort().await;
                }
            }
            ToKeeper::Save { step, output } => {
                self.state = Some(body);
                self.notes.retain(|(through, _)| *through > step);
                // No state says that the engine has ended.
                let is_needless =
                    |oldest: &mut Output| oldest.number <= output && !oldest.body.is_empty();
                while self.sent > 0 && self.outputs.pop_front_if(is_needless).is_some() {
                    self.sent -= 1;
                }
            }
            ToKeeper::Abort => self.abort().await,
            ToKeeper::Attach { .. } | ToKeeper::Start { .. } | ToKeeper::End => {}
        }
    }

    /// What was logged before some frames is heard before them.
    fn read(&mut self, logged: Option<String>) {
        let mut body = Vec::new();
        for line in logged.into_iter().chain(self.stderr.waiting()) {
            Line::Stderr(line.as_bytes()).append_to(&mut body);
        }
        while let Some(incoming) = self.engine.as_mut().and_then(Stdio::next_frame) {
            match incoming {
                Incoming::Frame(frame) => Line::Frame(frame).append_to(&mut body),
                Incoming::Oversized(start) => Line::Oversized(start).append_to(&mut body),
            }
        }
        if !body.is_empty() {
            self.keep(body, None);
        }
    }

    async fn abort(&mut self) {
        self.stderr = StderrLines::none();
        if let Some(engine) = self.engine.take() {
            let exit = engine.abort().await;
            self.keep(Vec::new(), Some(exit));
        }
    }

    fn keep(&mut self, body: Vec<u8>, exit: Option<ExitReport>) {
        self.last_number += 1;
        let number = self.last_number;
        let output = Output {
            number,
            head: FromKeeper::Output { number, at: SystemTime::now(), exit },
            // A copy of just its size leaves no gaps in the heap.
            body: body[..].into(),
        };
        self.waiting_bytes += output.cost();
        self.outputs.push_back(output);
    }
}

impl Client {
    fn new(Admitted { socket, inbound, keep }: Admitted) -> Self {
        let (reader, writer) = socket.into_split();
        Self {
            reader,
            writer,
            inbound,
            outbound: Outbound::default(),
            keep,
            behind_until: None,
            is_deaf: false,
        }
    }
}

impl Output {
    fn cost(&self) -> usize {
        self.body.len() + OUTPUT_OVERHEAD
    }
}

async fn exchange(client: &mut Option<Client>) -> Happening {
    let Some(Client { reader, writer, inbound, outbound, is_deaf, .. }) = client else {
        return std::future::pending().await;
    };
    tokio::select! {
        biased;
        message = inbound.next(reader) => Happening::Told(message),
        outcome = outbound.flush(writer), if !*is_deaf && !outbound.is_empty() => Happening::Flushed(outcome),
    }
}

async fn fill(engine: &mut Option<Stdio>) -> bool {
    match engine {
        Some(engine) => engine.fill().await,
        None => std::future::pending().await,
    }
}
