//! `GET /v1/feed`: all sessions on one stream.

use std::convert::Infallible;

use axum::response::Response;
use futures::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::timeout;

use super::{
    app::App,
    bodies::FeedQuery,
    extract::{FeedHeaders, QueryWithMeta},
    openapi::{DescribeOutput, Operation},
    problem::Reply,
    replies::{Hosts, Summary},
    sse::{self, HEARTBEAT},
};
#[cfg(feature = "hub")]
pub(crate) use crate::vocabulary::SessionNews;
use crate::{Event, SessionId};

/// Messages in one write.
const BATCH: usize = 16;

/// One entry as the stream carries it.
pub struct FeedMessage(Vec<u8>);

impl FeedMessage {
    pub fn new(cursor: impl std::fmt::Display, entry: &impl Serialize) -> Self {
        let mut bytes = Vec::new();
        sse::write_message(&mut bytes, cursor, entry);
        Self(bytes)
    }

    /// It has no id, so the caller's cursor stays where it is.
    fn hosts(payload: Hosts) -> Self {
        let entry = serde_json::json!(HostsChanged { kind: "hosts", payload });
        Self(format!("data: {entry}\n\n").into_bytes())
    }
}

/// The data of each message of the feed.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum FeedData {
    Entry(FeedEntry),
    Hosts(HostsChanged),
}

/// The hosts as they stand now. It comes only with `hosts=true`, and has no id.
#[derive(Serialize, JsonSchema)]
struct HostsChanged {
    #[schemars(extend("enum" = ["hosts"]))]
    kind: &'static str,
    payload: Hosts,
}

/// What happened in a session. Its message's id is a cursor.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum FeedEntry {
    Event(Box<Event>),
    Session(Box<SessionChanged>),
    Forgotten(SessionForgotten),
}

/// A session's summary changed. It is given as it stands now, which may be later.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct SessionChanged {
    session: SessionId,
    #[schemars(extend("enum" = ["session"]))]
    kind: String,
    payload: Summary,
}

/// A session was forgotten.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct SessionForgotten {
    session: SessionId,
    #[schemars(extend("enum" = ["forgotten"]))]
    kind: String,
    payload: serde_json::Map<String, serde_json::Value>,
}

pub struct FeedStream;

impl DescribeOutput for FeedStream {
    fn describe(operation: &mut Operation) {
        operation.gives::<FeedData>("text/event-stream");
    }
}

pub async fn follow(
    app: App,
    (QueryWithMeta(query, meta), headers): (QueryWithMeta<FeedQuery>, FeedHeaders),
) -> Reply<Response> {
    let query = FeedQuery { after: headers.last_event_id.or(query.after), meta, ..query };
    let (start, messages) = app.backend.feed(query.filter()?, query.after).await?;
    let hosts = stream::iter((query.hosts == Some(true)).then(|| app.backend.hosts())).flatten();
    let messages = stream::select(messages, hosts.map_ok(FeedMessage::hosts));
    // After a failure the stream just ends: the caller's next request is told the cause.
    let messages = messages.take_while(|message| std::future::ready(message.is_ok()));
    let state = (messages.ready_chunks(BATCH), app.streams.token());
    let writes = stream::unfold(state, async |(mut batches, counted)| {
        let write = match timeout(HEARTBEAT, batches.next()).await {
            Ok(batch) => batch?.into_iter().flatten().flat_map(|message| message.0).collect(),
            Err(_) => b":\n\n".to_vec(),
        };
        Some((write, (batches, counted)))
    });
    // An id with no data is no entry. It lets a caller that is cut off before its first one resume.
    let first = stream::iter([format!(":\nid: {start}\n\n").into_bytes()]);
    Ok(sse::respond(first.chain(writes).map(Ok::<_, Infallible>)))
}
