//! Reads a process's stderr: hands on each line, and keeps the tail for error messages.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinHandle,
    time::timeout,
};

use crate::plumbing::lock;

const TAIL_BYTES: usize = 4096;
/// Holds codex's record of the longest command that Linux starts, which is escaped twice. The rest of a
/// longer line is dropped.
const LINE_BYTES: usize = 1 << 20;
/// Past this much that is unread, the process has to wait. A line can be the only record of a command,
/// so none is dropped.
const WAITING_BYTES: usize = 8 << 20;
/// What a waiting line costs besides its text.
const LINE_OVERHEAD: usize = 64;
/// How long stderr may stay open after its process has ended. Only an escaped process holds it.
const SETTLE: Duration = Duration::from_millis(200);

type WaitingLine = (String, OwnedSemaphorePermit);

/// The lines as they come. Read them or drop this, or the process will stall.
pub struct StderrLines(mpsc::UnboundedReceiver<WaitingLine>);

pub struct StderrReader {
    tail: Arc<Mutex<VecDeque<u8>>>,
    task: JoinHandle<()>,
}

impl StderrLines {
    /// For an engine that is not our child.
    pub fn none() -> Self {
        Self(mpsc::unbounded_channel().1)
    }

    pub async fn next(&mut self) -> Option<String> {
        Some(self.0.recv().await?.0)
    }

    /// Those that have come so far.
    pub fn waiting(&mut self) -> impl Iterator<Item = String> {
        (0..self.0.len()).map_while(|_| Some(self.0.try_recv().ok()?.0))
    }
}

impl StderrReader {
    pub fn start(pipe: Option<impl AsyncRead + Unpin + Send + 'static>) -> (Self, StderrLines) {
        let (tail, (sender, lines)) = (Arc::default(), mpsc::unbounded_channel());
        let task = tokio::spawn(read(pipe, Arc::clone(&tail), sender));
        (Self { tail, task }, StderrLines(lines))
    }

    /// The end of stderr as plain text, for when the process has ended.
    pub async fn tail(&mut self) -> String {
        let _ = timeout(SETTLE, &mut self.task).await;
        self.task.abort();
        anstream::adapter::strip_str(&String::from_utf8_lossy(lock(&self.tail).make_contiguous()))
            .to_string()
            .trim()
            .to_owned()
    }
}

async fn read(
    pipe: Option<impl AsyncRead + Unpin>,
    tail: Arc<Mutex<VecDeque<u8>>>,
    lines: mpsc::UnboundedSender<WaitingLine>,
) {
    let Some(mut pipe) = pipe else { return };
    let room = Arc::new(Semaphore::new(WAITING_BYTES));
    let (mut buffer, mut line) = (vec![0; 16 << 10], Vec::new());
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        keep_tail(&mut lock(&tail), &buffer[..count]);
        for piece in buffer[..count].split_inclusive(|byte| *byte == b'\n') {
            line.extend(piece.iter().take(LINE_BYTES - line.len()));
            if piece.ends_with(b"\n") {
                let cost = (line.len() + LINE_OVERHEAD) as u32;
                let Ok(permit) = room.clone().acquire_many_owned(cost).await else { return };
                let _ = lines.send((String::from_utf8_lossy(&line).trim_end().into(), permit));
                line.clear();
            }
        }
    }
}

fn keep_tail(tail: &mut VecDeque<u8>, bytes: &[u8]) {
    tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
    tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    const LINES: usize = 20_000;

    fn more_than_may_wait() -> Option<Cursor<String>> {
        let text = String::from_iter((0..LINES).map(|number| format!("{number:>1000}\n")));
        assert!(text.len() > WAITING_BYTES);
        Some(Cursor::new(text))
    }

    #[tokio::test]
    async fn a_slow_listener_gets_every_line() {
        let (_reader, mut lines) = StderrReader::start(more_than_may_wait());
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert!(lines.0.len() * 1000 <= WAITING_BYTES);
        for number in 0..LINES {
            assert_eq!(lines.next().await.unwrap().trim(), number.to_string());
        }
        assert_eq!(lines.next().await, None);
    }

    #[tokio::test]
    async fn a_listener_that_leaves_stalls_nothing() {
        let (mut reader, lines) = StderrReader::start(more_than_may_wait());
        tokio::time::sleep(Duration::from_millis(100)).await;
        drop(lines);
        while !reader.task.is_finished() {
            tokio::task::yield_now().await;
        }
        assert!(reader.tail().await.ends_with("19999"));
    }
}
