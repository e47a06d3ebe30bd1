//! What a keeper and its client say to each other. Either may be of an earlier release than the other.
//!
//! A message is a line of JSON, `[HEAD, BYTES]`, and then a body of that many bytes.

use std::{
    io,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::transport::ExitReport;

pub const VERSION: u32 = 1;
const CHUNK: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromKeeper {
    /// The client must create the file of this name beside the socket.
    Hello {
        version: u32,
        proof: String,
    },
    /// It has another client.
    Busy,
    /// The body is the saved state. The notes and the outputs since follow, and then `UpToDate`.
    Attached,
    Notes,
    /// The body is [`Line`]s. Only the last output has an `exit`.
    Output {
        number: u64,
        at: SystemTime,
        exit: Option<ExitReport>,
    },
    /// Also the reply to `Start`.
    UpToDate {
        pid: Option<u32>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToKeeper {
    /// `keep` is how long to wait for another client after this one. With none, the deadline stays as it is.
    Attach { keep: Option<Duration> },
    /// The body is the first state. The engine gets the keeper's environment.
    Start {
        program: PathBuf,
        arguments: Vec<String>,
        folder: Option<PathBuf>,
        tag: String,
        frame_bytes: usize,
    },
    /// The body is the notes of the steps up to `through`, and then a line for each frame that they write.
    /// So a frame is written if and only if its step is noted.
    Steps { through: u64, note_bytes: usize },
    /// The body is a state that makes the steps and the outputs up to these needless.
    Save { step: u64, output: u64 },
    /// Ends the engine now. Its last output follows.
    Abort,
    /// Ends the engine in order, and then the keeper.
    End,
}

/// One thing that an engine has said.
#[derive(Clone, Copy)]
pub enum Line<'a> {
    Frame(&'a [u8]),
    /// The first bytes of a frame that was too long to keep.
    Oversized(&'a [u8]),
    Stderr(&'a [u8]),
}

impl<'a> Line<'a> {
    pub fn append_to(self, body: &mut Vec<u8>) {
        let (mark, text) = match self {
            Self::Frame(text) => (b'<', text),
            Self::Oversized(text) => (b'+', text),
            Self::Stderr(text) => (b'!', text),
        };
        body.reserve(text.len() + 2);
        body.push(mark);
        body.extend_from_slice(text);
        body.push(b'\n');
    }

    pub fn all(body: &'a [u8]) -> impl Iterator<Item = Self> {
        lines(body).filter_map(|line| match line.split_first()? {
            (b'<', text) => Some(Self::Frame(text)),
            (b'+', text) => Some(Self::Oversized(text)),
            (b'!', text) => Some(Self::Stderr(text)),
            _ => None,
        })
    }
}

pub fn lines(body: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', body)
        .map(move |end| &body[std::mem::replace(&mut start, end + 1)..end])
}

#[derive(Default)]
pub struct Inbound {
    buffer: Vec<u8>,
    start: usize,
}

impl Inbound {
    /// Safe to cancel.
    pub async fn next<T: DeserializeOwned>(
        &mut self,
        socket: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<(T, Vec<u8>)> {
        loop {
            if let Some(message) = self.waiting()? {
                return Ok(message);
            }
            self.buffer.drain(..std::mem::take(&mut self.start));
            if self.buffer.len() < CHUNK {
                // Gives back the room that one large message took.
                self.buffer.shrink_to(2 * CHUNK);
            }
            self.buffer.reserve(CHUNK);
            if socket.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    fn waiting<T: DeserializeOwned>(&mut self) -> io::Result<Option<(T, Vec<u8>)>> {
        let rest = &self.buffer[self.start..];
        let Some(line) = lines(rest).next() else { return Ok(None) };
        let (head, bytes): (T, usize) = serde_json::from_slice(line)?;
        let Some(body) = rest[line.len() + 1..].get(..bytes) else { return Ok(None) };
        self.start += line.len() + 1 + bytes;
        Ok(Some((head, body.into())))
    }
}

#[derive(Default)]
pub struct Outbound {
    buffer: Vec<u8>,
    written: usize,
}

impl Outbound {
    pub fn push(&mut self, head: &impl Serialize, body: &[&[u8]]) -> io::Result<()> {
        let bytes: usize = body.iter().map(|part| part.len()).sum();
        self.buffer.extend(serde_json::to_vec(&(head, bytes))?);
        self.buffer.push(b'\n');
        body.iter().for_each(|part| self.buffer.extend_from_slice(part));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= CHUNK
    }

    /// Safe to cancel.
    pub async fn flush(&mut self, socket: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        while self.written < self.buffer.len() {
            match socket.write(&self.buffer[self.written..]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => self.written += count,
            }
        }
        self.written = 0;
        self.buffer.clear();
        self.buffer.shrink_to(2 * CHUNK);
        Ok(())
    }
}
