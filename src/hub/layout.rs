//! The subjects, streams and buckets. Every subject that a host needs has the host's name in it.

use std::time::Duration;

use async_nats::jetstream::{
    ErrorCode,
    context::GetStreamErrorKind,
    stream::{Config, DiscardPolicy, Republish, RetentionPolicy},
};

use super::bus::Bus;
use crate::{Error, Result, SessionId};

pub const COMMANDS: &str = "turnwire-commands";
pub const EVENTS: &str = "turnwire-events";
pub const HOSTS: &str = "turnwire-hosts";
pub const SESSIONS: &str = "turnwire-sessions";
/// Where the stream of events repeats each batch that it has stored.
pub const ALL_STORED: &str = "turnwire.stored.>";
pub const HUB_INBOX: &str = "turnwire.hub";

const LONGEST_NAME: usize = 64;
/// JetStream's default. It may not be longer than the retention.
pub const DEDUPLICATION: Duration = Duration::from_secs(120);

pub fn check_name(host: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if (1..=LONGEST_NAME).contains(&host.len()) && host.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(Error::invalid(format!("a host's name is 1 to {LONGEST_NAME} letters, digits, `_` or `-`")))
}

pub fn host_inbox(host: &str) -> String {
    format!("turnwire.inbox.{host}")
}

/// For calls that change nothing, and are not stored.
pub fn calls(host: &str) -> String {
    format!("turnwire.call.{host}")
}

pub fn commands(host: &str, rest: &str) -> String {
    format!("turnwire.command.{host}.{rest}")
}

pub fn events(host: &str, rest: &str) -> String {
    format!("turnwire.event.{host}.{rest}")
}

/// The bucket of the object store.
pub fn objects(host: &str) -> String {
    format!("turnwire-{host}")
}

/// A session on its host. The number tells it from a forgotten one with the same id.
#[derive(Clone)]
pub struct Address {
    pub host: String,
    pub id: SessionId,
    pub number: u64,
}

impl Address {
    pub fn from_key(key: &str) -> Option<Self> {
        let (id, rest) = key.split_once('.')?;
        let (host, number) = rest.split_once('.')?;
        Some(Self { host: host.into(), id: id.parse().ok()?, number: number.parse().ok()? })
    }

    /// In the bucket of sessions.
    pub fn key(&self) -> String {
        format!("{}.{}.{}", self.id, self.host, self.number)
    }

    pub fn events(&self, epoch: &str) -> String {
        events(&self.host, &format!("{}.{}.{epoch}", self.id, self.number))
    }

    /// The subject on which the stream repeats each batch of this session that it has stored. A stream that
    /// release 0.1 made repeats only the headers.
    pub fn stored(&self, epoch: &str) -> String {
        format!("turnwire.stored.{}.{}.{}.{epoch}", self.host, self.id, self.number)
    }

    /// What the names of its objects begin with.
    pub fn object_prefix(&self) -> String {
        format!("{}/{}/", self.id, self.number)
    }
}

/// `None` leaves a setting as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Storage {
    pub replicas: Option<usize>,
    /// Of events and objects. Zero is for ever.
    pub retention: Option<Duration>,
}

/// Makes what all hosts share, and applies the settings.
pub async fn prepare(bus: &Bus, storage: Storage) -> Result<()> {
    let lasting = Storage { retention: None, ..storage };
    for bucket in [HOSTS, SESSIONS] {
        let config = bucket_stream(format!("KV_{bucket}"), vec![format!("$KV.{bucket}.>")]);
        ensure(bus, Config { max_messages_per_subject: 1, deny_delete: true, ..config }, lasting)
            .await?;
    }
    let stream = |name: &str, subject| Config {
        name: name.into(),
        subjects: vec![subject],
        duplicate_window: DEDUPLICATION,
        ..Config::default()
    };
    let queue =
        Config { retention: RetentionPolicy::WorkQueue, ..stream(COMMANDS, commands("*", ">")) };
    ensure(bus, queue, lasting).await?;
    let (source, destination) = ("turnwire.event.>".to_owned(), ALL_STORED.into());
    let log = stream(EVENTS, source.clone());
    let republish = Some(Republish { source, destination, headers_only: false });
    ensure(bus, Config { republish, ..log }, storage).await
}

/// Makes a host's bucket of objects, with the settings that events have.
pub async fn prepare_objects(bus: &Bus, host: &str) -> Result<()> {
    let events = bus.stream(EVENTS).await?.cached_info().config.clone();
    let storage = Storage { replicas: Some(events.num_replicas), retention: Some(events.max_age) };
    let bucket = objects(host);
    let subjects = ["C", "M"].map(|part| format!("$O.{bucket}.{part}.>"));
    ensure(bus, bucket_stream(format!("OBJ_{bucket}"), subjects.into()), storage).await
}

/// The stream behind a bucket. The client's own settings would allow direct reads, which a lagging replica
/// may answer.
fn bucket_stream(name: String, subjects: Vec<String>) -> Config {
    Config { name, subjects, allow_rollup: true, discard: DiscardPolicy::New, ..Config::default() }
}

async fn ensure(bus: &Bus, config: Config, storage: Storage) -> Result<()> {
    let with_settings = |config: &Config| Config {
        num_replicas: storage.replicas.unwrap_or(config.num_replicas),
        max_age: storage.retention.unwrap_or(config.max_age),
        ..config.clone()
    };
    let is_missing = |kind| matches!(kind, GetStreamErrorKind::JetStream(error) if error.error_code() == ErrorCode::STREAM_NOT_FOUND);
    let step = || async {
        match bus.jetstream.get_stream(&config.name).await {
            Ok(stream) => {
                let found = &stream.cached_info().config;
                if with_settings(found) != *found {
                    bus.jetstream.update_stream(with_settings(found)).await?;
                }
            }
            Err(error) if is_missing(error.kind()) => {
                // NATS does not answer a request that it forbids.
                bus.jetstream.create_stream(with_settings(&config)).await.map_err(|error| {
                    format!("{error}; if this user may not create streams, start a hub first")
                })?;
            }
            Err(error) => return Err(error.into()),
        }
        Ok::<_, async_nats::Error>(())
    };
    bus.patiently(&format!("set up the stream {}", config.name), step).await
}
