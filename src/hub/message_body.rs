//! JSON of any size: in the message if it fits, else in the host's bucket of the object store.

use std::time::Duration;

use async_nats::jetstream::object_store::{GetErrorKind, ObjectStore};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};
use tokio::{io::AsyncReadExt, time::timeout};

use super::{bus::Bus, layout};
use crate::{Error, ErrorKind, Result};

/// A download that gives nothing for this long has lost its server.
const STALL: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageBody {
    Inline(Box<RawValue>),
    Object(String),
}

pub struct Objects<'a> {
    bus: &'a Bus,
    host: &'a str,
}

impl Bus {
    pub fn objects<'a>(&'a self, host: &'a str) -> Objects<'a> {
        Objects { bus: self, host }
    }
}

impl Objects<'_> {
    pub async fn pack(
        &self,
        name: String,
        content: &(impl Serialize + Sync),
    ) -> Result<MessageBody> {
        let json = to_raw_value(content).map_err(|error| Error::invalid(error.to_string()))?;
        // Leaves room for the record around it, and for base64 when it is read back.
        if json.get().len() <= self.bus.client.server_info().max_payload / 10 * 7 {
            return Ok(MessageBody::Inline(json));
        }
        let bucket = self.bucket().await?;
        let put = || async { bucket.put(name.as_str(), &mut json.get().as_bytes()).await };
        self.bus.patiently("store an object", put).await?;
        Ok(MessageBody::Object(name))
    }

    /// `NotFound` says that it is past the retention, and `Unsupported` that it is from a later release.
    pub async fn open<T: DeserializeOwned>(&self, body: &MessageBody) -> Result<T> {
        let content = match body {
            MessageBody::Inline(json) => serde_json::from_str(json.get()),
            MessageBody::Object(name) => {
                let bucket = self.bucket().await?;
                let bytes =
                    self.bus.patiently("give an object", || download(&bucket, name)).await?;
                let expired = || {
                    Error::new(ErrorKind::NotFound, "NATS no longer has its content (--retention)")
                };
                serde_json::from_slice(&bytes.ok_or_else(expired)?)
            }
        };
        // The parser's own message could quote a prompt.
        content.map_err(|_| {
            let message = format!(
                "a message to or from the host {} is unreadable: it is nested too deep, or from a later turnwire",
                self.host
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// What a failure leaves behind goes when its session is forgotten.
    pub async fn discard(&self, body: &MessageBody) {
        if let MessageBody::Object(name) = body
            && let Ok(bucket) = self.bucket().await
            && let Err(error) = bucket.delete(name).await
        {
            tracing::debug!("the object {name} was not deleted: {error}");
        }
    }

    pub async fn clear(&self, object_prefix: &str) -> Result<()> {
        let bucket = self.bucket().await?;
        let clear = || async {
            let all: Vec<_> = timeout(STALL, bucket.list().await?.try_collect()).await??;
            for object in all.iter().filter(|object| object.name.starts_with(object_prefix)) {
                bucket.delete(&object.name).await?;
            }
            Ok::<_, async_nats::Error>(())
        };
        self.bus.patiently("delete objects", clear).await
    }

    async fn bucket(&self) -> Result<ObjectStore> {
        let name = layout::objects(self.host);
        self.bus
            .patiently("find the object store", || self.bus.jetstream.get_object_store(&name))
            .await
    }
}

async fn download(bucket: &ObjectStore, name: &str) -> Result<Option<Vec<u8>>, async_nats::Error> {
    let mut object = match bucket.get(name).await {
        Err(error) if error.kind() == GetErrorKind::NotFound => return Ok(None),
        object => object?,
    };
    let mut bytes = Vec::new();
    while timeout(STALL, object.read_buf(&mut bytes)).await?? > 0 {}
    Ok(Some(bytes))
}
