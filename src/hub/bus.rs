//! One connection to NATS, and the wait for a cluster to elect a leader.

use std::{fmt::Display, time::Duration};

use async_nats::{
    Client, Request, RequestErrorKind, Subscriber,
    connection::State,
    jetstream::{
        self, kv,
        message::{PublishMessage, StreamMessage},
        stream::{RawMessageErrorKind, Stream},
    },
};
use bytes::Bytes;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{Nats, layout};
use crate::{Error, ErrorKind, Result};

/// A stream with no leader does not answer, so this is also how soon a request is made again.
pub const REQUEST: Duration = Duration::from_secs(3);
/// An election takes NATS 2.9 up to 9 s, and may need a second round.
const PATIENCE: Duration = Duration::from_secs(30);
pub const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Bus {
    pub client: Client,
    pub jetstream: jetstream::Context,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Here,
    /// NATS has its connection, and it does not answer.
    Silent,
    Gone,
}

impl Bus {
    pub async fn connect(nats: Nats, inbox: String) -> Result<Self> {
        let client = nats.connect(inbox).await?;
        if !client.server_info().jetstream {
            return Err(Error::invalid(
                "this NATS server has no JetStream; start it with `nats-server -js`",
            ));
        }
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(REQUEST);
        Ok(Self { client, jetstream })
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Repeats a step that is safe to repeat. `what` completes "NATS did not ...".
    pub async fn patiently<T, E: Display, F: Future<Output = Result<T, E>>>(
        &self,
        what: &str,
        mut step: impl FnMut() -> F,
    ) -> Result<T> {
        let began = Instant::now();
        loop {
            let cause = match step().await {
                Ok(value) => return Ok(value),
                Err(error) => error.to_string(),
            };
            tracing::debug!("NATS did not {what}: {cause}");
            if began.elapsed() >= if self.is_connected() { PATIENCE } else { REQUEST } {
                tracing::warn!(error = cause, "NATS did not {what}");
                return Err(unavailable(what, cause));
            }
            sleep(PAUSE).await;
        }
    }

    /// JetStream stores it once, however often it is sent under this `id` within two minutes.
    pub async fn publish(&self, subject: &str, id: &str, record: &impl Serialize) -> Result<()> {
        let message = PublishMessage::build().payload(encode(record)).message_id(id);
        let send = || async {
            self.jetstream.send_publish(subject.to_owned(), message.clone()).await?.await
        };
        self.patiently("store a message", send).await.map(drop)
    }

    pub async fn subscribe(&self, subject: String) -> Result<Subscriber> {
        self.client.subscribe(subject).await.map_err(|error| unavailable("subscribe", error))
    }

    pub async fn stream(&self, name: &str) -> Result<Stream> {
        self.patiently("find a stream", || self.jetstream.get_stream(name)).await
    }

    /// The first message with this subject from a place on, or else the newest.
    pub async fn stored_message(
        &self,
        stream: &Stream,
        subject: &str,
        from: Option<u64>,
    ) -> Result<Option<StreamMessage>> {
        let get = || async {
            let request = stream.raw_message_builder();
            let request = match from {
                Some(place) => request.next_by_subject(subject).sequence(place),
                None => request.last_by_subject(subject),
            };
            match request.send().await {
                Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
                message => message.map(Some),
            }
        };
        self.patiently("give a stored message", get).await
    }

    pub async fn bucket(&self, name: &str) -> Result<kv::Store> {
        self.patiently("find a bucket", || self.jetstream.get_key_value(name)).await
    }

    pub async fn ping(&self, host: &str) -> Presence {
        self.ping_with(host, Bytes::new()).await.err().unwrap_or(Presence::Here)
    }

    /// Sends the host a ping with a payload, and gives its answer.
    pub async fn ping_with(&self, host: &str, message: Bytes) -> Result<Bytes, Presence> {
        let request = Request::new().payload(message).timeout(Some(REQUEST));
        match self.client.send_request(layout::calls(host), request).await {
            Ok(answer) => Ok(answer.payload),
            Err(error) if error.kind() == RequestErrorKind::NoResponders => Err(Presence::Gone),
            Err(_) => Err(Presence::Silent),
        }
    }
}

pub fn unavailable(what: &str, cause: impl Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("NATS did not {what}: {cause}"))
}

/// Our records hold nothing that JSON cannot.
pub fn encode(record: &impl Serialize) -> Bytes {
    serde_json::to_vec(record).unwrap_or_default().into()
}
