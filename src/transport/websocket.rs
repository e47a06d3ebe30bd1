//! One frame a text message, over TCP, TLS or a Unix socket.

use std::time::Duration;

use futures::{
    SinkExt, StreamExt,
    stream::{BoxStream, SplitSink},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc,
    task::JoinHandle,
    time::timeout,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Bytes, Message,
        client::IntoClientRequest,
        http::{HeaderValue, header::AUTHORIZATION},
        protocol::{
            WebSocketConfig,
            frame::{
                Frame,
                coding::{Data, OpCode},
            },
        },
    },
};

use super::{Endpoint, ExitReport, Incoming, Transport, WRITE_QUEUE, enqueue};
use crate::ErrorKind;

/// Codex closes the connection on a frame over 16 MiB, and takes 64 MiB in fragments.
const FRAGMENT: usize = 4 << 20;
const CLOSE_GRACE: Duration = Duration::from_secs(2);

pub struct WebSocket {
    messages: BoxStream<'static, tungstenite::Result<Message>>,
    /// The newest message, and whether it is still to be handed out.
    current: (Bytes, bool),
    queue: mpsc::Sender<String>,
    writer: JoinHandle<()>,
    failure: Option<String>,
}

impl WebSocket {
    pub async fn connect(endpoint: &Endpoint, frame_limit: usize) -> Result<Self, ExitReport> {
        Self::dial(endpoint, frame_limit).await.map_err(|error| not_reached(endpoint, &error))
    }

    async fn dial(endpoint: &Endpoint, frame_limit: usize) -> tungstenite::Result<Self> {
        let socket_path = endpoint.url.strip_prefix("unix://");
        let mut request = socket_path
            .map_or(endpoint.url.as_str(), |_| "ws://localhost/")
            .into_client_request()?;
        if let Some(token) = &endpoint.token {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))?;
            value.set_sensitive(true);
            request.headers_mut().insert(AUTHORIZATION, value);
        }
        let config = WebSocketConfig::default()
            .max_message_size(Some(frame_limit))
            .max_frame_size(Some(frame_limit));
        #[cfg(unix)]
        if let Some(path) = socket_path {
            let socket = tokio::net::UnixStream::connect(path).await?;
            return Ok(Self::over(
                tokio_tungstenite::client_async_with_config(request, socket, Some(config)).await?.0,
            ));
        }
        Ok(Self::over(
            tokio_tungstenite::connect_async_with_config(request, Some(config), true).await?.0,
        ))
    }

    fn over<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        socket: WebSocketStream<S>,
    ) -> Self {
        let (sink, messages) = socket.split();
        let (queue, frames) = mpsc::channel(WRITE_QUEUE);
        let writer = tokio::spawn(async move { drop(write_all(sink, frames).await) });
        Self {
            messages: messages.boxed(),
            current: (Bytes::new(), false),
            queue,
            writer,
            failure: None,
        }
    }
}

impl Transport for WebSocket {
    async fn fill(&mut self) -> bool {
        match self.messages.next().await {
            Some(Ok(Message::Close(_))) | None => return false,
            Some(Ok(message)) => {
                self.current =
                    (message.clone().into_data(), message.is_text() || message.is_binary())
            }
            Some(Err(error)) => self.failure = Some(error.to_string()),
        }
        self.failure.is_none()
    }

    fn next_frame(&mut self) -> Option<Incoming<'_>> {
        std::mem::take(&mut self.current.1).then(|| Incoming::Frame(&self.current.0))
    }

    fn write(&mut self, frame: String) -> bool {
        enqueue(&self.queue, frame)
    }

    async fn close(self) {
        let Self { mut messages, queue, writer, .. } = self;
        drop(queue);
        // The server's own close says that it has read all that we wrote.
        let _ =
            timeout(CLOSE_GRACE, async { while let Some(Ok(_)) = messages.next().await {} }).await;
        writer.abort();
    }

    async fn abort(self) -> ExitReport {
        self.writer.abort();
        let what_happened = self
            .failure
            .map_or("closed the connection".into(), |why| format!("was disconnected: {why}"));
        ExitReport::new(what_happened, true)
    }
}

fn not_reached(endpoint: &Endpoint, error: &tungstenite::Error) -> ExitReport {
    let what_happened = format!("could not be reached at {}: {error}", endpoint.url);
    match error {
        tungstenite::Error::Http(reply) if matches!(reply.status().as_u16(), 401 | 403) => {
            let hint = "; check TURNWIRE_CONNECT_TOKEN or the token file";
            ExitReport {
                kind: ErrorKind::LoggedOut,
                ..ExitReport::new(what_happened + hint, false)
            }
        }
        _ => ExitReport::new(what_happened, true),
    }
}

async fn write_all<S: AsyncRead + AsyncWrite + Unpin>(
    mut sink: SplitSink<WebSocketStream<S>, Message>,
    mut frames: mpsc::Receiver<String>,
) -> tungstenite::Result<()> {
    while let Some(frame) = frames.recv().await {
        let mut rest = Bytes::from(frame);
        let mut kind = Data::Text;
        while !rest.is_empty() {
            let fragment = rest.split_to(rest.len().min(FRAGMENT));
            sink.send(Message::Frame(Frame::message(
                fragment,
                OpCode::Data(kind),
                rest.is_empty(),
            )))
            .await?;
            kind = Data::Continue;
        }
    }
    sink.close().await
}
