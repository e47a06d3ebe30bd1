//! Carries frames to and from an engine: over a child's stdio, through a keeper, or over a WebSocket.

mod endpoint;
pub mod keeper;
pub mod lines;
mod paced_stdout;
mod stdio;
#[cfg(feature = "websocket")]
mod websocket;

pub use endpoint::Endpoint;
pub use keeper::run_keeper;
pub use stdio::Stdio;
use tokio::sync::mpsc;
#[cfg(feature = "websocket")]
pub use websocket::WebSocket;

/// Frames that may wait for an engine that is not reading. More than this means it never will.
const WRITE_QUEUE: usize = 4096;

pub trait Transport: Send {
    /// Waits for more frames, and gives false when there will be none. Safe to cancel.
    fn fill(&mut self) -> impl Future<Output = bool> + Send;

    fn next_frame(&mut self) -> Option<Incoming<'_>>;

    /// Queues a frame without waiting, and gives false if the queue is full.
    fn write(&mut self, frame: String) -> bool;

    /// Notes the processes that the engine has started, if it is our child.
    fn survey(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Lets the engine finish in order first.
    fn close(self) -> impl Future<Output = ()> + Send;

    /// Ends the connection now, and says what became of the other side.
    fn abort(self) -> impl Future<Output = ExitReport> + Send;
}

#[derive(Debug, PartialEq)]
pub enum Incoming<'a> {
    Frame(&'a [u8]),
    /// The first bytes of a frame that was too long to keep.
    Oversized(&'a [u8]),
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct ExitReport {
    /// Completes "the engine ...".
    pub what_happened: String,
    pub kind: crate::ErrorKind,
    pub stderr: String,
    /// False when the engine gave up by itself, and so would again.
    pub transient: bool,
}

impl ExitReport {
    /// For an engine whose stderr we do not have.
    fn new(what_happened: String, transient: bool) -> Self {
        Self { what_happened, kind: crate::ErrorKind::Engine, stderr: String::new(), transient }
    }
}

/// A writer that has gone is not an error here: the reading side finds out why.
fn enqueue(queue: &mpsc::Sender<String>, frame: String) -> bool {
    !matches!(queue.try_send(frame), Err(mpsc::error::TrySendError::Full(_)))
}
