//! JSON-RPC with the editor, on stdio.
//!
//! The protocol's own crate switches on `preserve_order` in `serde_json`. That would reorder the keys of all JSON
//! that we, and any program that embeds us, write.

use std::{
    collections::HashMap,
    io::{self, Write},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use turnwire::{ErrorKind, SessionId};

use crate::exit::Failure;

/// Holds a prompt with all the attachments that the default limits allow.
const LONGEST_FRAME: usize = 64 << 20;

pub type Reply<T = Value> = Result<T, Refusal>;

pub struct Refusal {
    code: i64,
    message: String,
}

impl Refusal {
    pub fn invalid(message: impl ToString) -> Self {
        Self { code: -32602, message: message.to_string() }
    }

    pub fn failed(message: impl ToString) -> Self {
        Self { code: -32603, message: message.to_string() }
    }

    pub fn no_method(method: &str) -> Self {
        Self { code: -32601, message: format!("there is no method {method}") }
    }
}

impl From<turnwire::Error> for Refusal {
    fn from(error: turnwire::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self { code: -32002, message: error.to_string() },
            ErrorKind::InvalidInput | ErrorKind::LimitExceeded | ErrorKind::Unsupported => {
                Self::invalid(error)
            }
            _ => Self::failed(error),
        }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::invalid(failure.message.unwrap_or_default())
    }
}

/// A request, or with no `id` a notification.
pub struct Call {
    pub id: Option<Value>,
    pub method: String,
    pub params: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Frame {
    id: Option<Value>,
    method: Option<String>,
    params: Value,
    result: Value,
}

#[derive(Clone)]
pub struct Editor {
    frames: mpsc::Sender<Outgoing>,
    waiting: Arc<Mutex<HashMap<u64, oneshot::Sender<Value>>>>,
    last_id: Arc<AtomicU64>,
}

enum Outgoing {
    Frame(Value),
    Flush(oneshot::Sender<()>),
}

impl Editor {
    /// The calls end when the editor has gone.
    pub fn connect() -> (Self, mpsc::Receiver<Call>) {
        let ((frames, mut outgoing), (sender, calls)) = (mpsc::channel(64), mpsc::channel(64));
        std::thread::spawn(move || {
            while let Some(next) = outgoing.blocking_recv() {
                match next {
                    Outgoing::Frame(mut frame) => {
                        frame["jsonrpc"] = "2.0".into();
                        writeln!(io::stdout(), "{frame}")?;
                    }
                    Outgoing::Flush(done) => drop(done),
                }
            }
            io::Result::Ok(())
        });
        let editor = Self { frames, waiting: Arc::default(), last_id: Arc::default() };
        tokio::spawn(editor.clone().read(sender));
        (editor, calls)
    }

    async fn read(self, calls: mpsc::Sender<Call>) {
        let (mut chunks, mut line) = (crate::stdin::chunks(), Vec::new());
        while let Some(chunk) = chunks.recv().await {
            if line.len() <= LONGEST_FRAME {
                line.extend(&chunk);
            }
            if !chunk.ends_with(b"\n") {
                continue;
            }
            let line = std::mem::take(&mut line);
            match serde_json::from_slice(&line) {
                Ok(Frame { id, method: Some(method), params, .. }) => {
                    drop(calls.send(Call { id, method, params }).await)
                }
                Ok(Frame { id, result, .. }) => {
                    let waiting = id.and_then(|id| self.waiting().remove(&id.as_u64()?));
                    waiting.map(|waiting| waiting.send(result));
                }
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(error) => {
                    let why = if line.len() > LONGEST_FRAME {
                        "it is longer than 64 MiB".into()
                    } else {
                        error.to_string()
                    };
                    self.reply(
                        Value::Null,
                        Err(Refusal {
                            code: -32700,
                            message: format!("a frame is unreadable: {why}"),
                        }),
                    )
                    .await;
                }
            }
        }
    }

    pub async fn reply(&self, id: Value, reply: Reply) {
        self.send(match reply {
            Ok(result) => json!({"id": id, "result": result}),
            Err(Refusal { code, message }) => {
                json!({"id": id, "error": {"code": code, "message": format!("{message:.4000}")}})
            }
        })
        .await;
    }

    /// Shows something in a session.
    pub async fn update(&self, session: &SessionId, update: Value) {
        self.notify("session/update", json!({"sessionId": session, "update": update})).await;
    }

    async fn notify(&self, method: &str, params: Value) {
        self.send(json!({"method": method, "params": params})).await;
    }

    /// The result, which is `null` after an error. If `withdrawn` comes first, the editor is told to drop the request.
    pub async fn request(
        &self,
        method: &str,
        params: Value,
        withdrawn: impl Future<Output = ()>,
    ) -> Value {
        let (id, (sender, result)) =
            (self.last_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.waiting().insert(id, sender);
        self.send(json!({"id": id, "method": method, "params": params})).await;
        tokio::select! {
            result = result => return result.unwrap_or_default(),
            () = withdrawn => self.waiting().remove(&id),
        };
        self.notify("$/cancel_request", json!({"requestId": id})).await;
        Value::Null
    }

    /// Returns when all that was sent has been written.
    pub async fn flush(&self) {
        let (done, written) = oneshot::channel();
        let _ = self.frames.send(Outgoing::Flush(done)).await;
        let _ = written.await;
    }

    /// An editor that has gone misses nothing: it loads the session again.
    async fn send(&self, frame: Value) {
        let _ = self.frames.send(Outgoing::Frame(frame)).await;
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<u64, oneshot::Sender<Value>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
