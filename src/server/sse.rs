//! A session's events: a page of them, or a stream that follows.

use std::{convert::Infallible, fmt::Display, time::Duration};

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures::{FutureExt, Stream, StreamExt, stream};
use serde::Serialize;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    app::App,
    backend::{Act, ApiCall, Cursor, Following},
    bodies::{EventPage, page_length},
    extract::{OwnerSecret, Path, Query, StreamHeaders},
    openapi::{DescribeOutput, Operation},
    problem::{Problem, Reply},
    replies::{Attendance, Events},
    route::json,
};
use crate::{Event, SessionId, TurnId};

const PAGE: usize = 500;
/// Keeps proxies from closing a quiet stream, and lets both ends notice a dead one.
pub const HEARTBEAT: Duration = Duration::from_secs(15);
const WRITE_BYTES: usize = 64 << 10;

pub struct PageOrStream;

impl DescribeOutput for PageOrStream {
    fn describe(operation: &mut Operation) {
        /// Each message's id is the `seq` of an Event, and its data is that Event.
        #[derive(schemars::JsonSchema)]
        #[expect(dead_code, reason = "only its schema is used")]
        struct EventStream(String);

        operation.gives::<Events>("application/json");
        operation.gives::<EventStream>("text/event-stream");
    }
}

pub async fn events(
    app: App,
    (Path(id), Query(page), headers, OwnerSecret(owner)): (
        Path<SessionId>,
        Query<EventPage>,
        StreamHeaders,
        OwnerSecret,
    ),
) -> Reply<Response> {
    let attend = ApiCall::Session { id: id.clone(), owner, act: Act::Attend };
    let again = attendance(&app, &attend).await?;
    if !headers.wants_stream {
        return read_page(&app, id, page).await;
    } else if page.before.is_some() {
        return Err(Problem::invalid("a stream goes forwards, so it takes no `before`"));
    }
    let after = headers.last_event_id.or(page.after).unwrap_or(0);
    let start = match &page.turn {
        // From the turn's own start, its result is met even by a caller that is past it.
        Some(turn) => {
            let call =
                ApiCall::Session { id: id.clone(), owner: None, act: Act::Turn(turn.clone()) };
            app.backend.call(call).await?["after"].as_u64().unwrap_or(0)
        }
        None => after,
    };
    let follower = SseFollower {
        feed: Some(app.backend.follow(id, start).await?),
        after,
        turn: page.turn,
        next_beat: Instant::now(),
        attend: again.map(|_| attend),
        _counted: app.streams.token(),
        app,
    };
    let writes = stream::unfold(follower, async |mut follower| {
        Some((Ok::<_, Infallible>(follower.next_write().await?), follower))
    });
    Ok(respond(writes))
}

pub fn respond(
    writes: impl Stream<Item = Result<Vec<u8>, Infallible>> + Send + 'static,
) -> Response {
    let headers =
        [(header::CONTENT_TYPE.as_str(), "text/event-stream"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(writes)).into_response()
}

pub fn write_message(write: &mut Vec<u8>, id: impl Display, data: &impl Serialize) {
    write.extend(format!("id: {id}\ndata: ").bytes());
    // Writing to memory cannot fail, and JSON as we store it has no line break.
    let _ = serde_json::to_writer(&mut *write, data);
    write.extend(b"\n\n");
}

async fn read_page(app: &App, id: SessionId, page: EventPage) -> Reply<Response> {
    let cursor = match (page.after, page.before.as_deref()) {
        _ if page.turn.is_some() => {
            return Err(Problem::invalid(
                "`turn` is for a stream; send `Accept: text/event-stream`",
            ));
        }
        (after, None) => Cursor::After(after.unwrap_or(0)),
        (None, Some("end")) => Cursor::Before(u64::MAX),
        (None, Some(seq)) => Cursor::Before(
            seq.parse()
                .map_err(|_| Problem::invalid("`before` takes the `seq` of an event, or `end`"))?,
        ),
        _ => return Err(Problem::invalid("give `after` or `before`, not both")),
    };
    Ok(json(&Events {
        events: app.backend.events(id, cursor, page_length(page.limit, PAGE)?).await?,
    }))
}

/// Says that the caller follows, and gives how soon a repair wants to hear that again.
async fn attendance(app: &App, attend: &ApiCall) -> Reply<Option<Duration>> {
    let reply = serde_json::from_value(app.backend.call(attend.clone()).await?).ok();
    Ok(reply.and_then(|Attendance { again_ms }| again_ms).map(Duration::from_millis))
}

struct SseFollower {
    app: App,
    /// `None` once the stream is over.
    feed: Option<Following>,
    after: u64,
    turn: Option<TurnId>,
    next_beat: Instant,
    attend: Option<ApiCall>,
    _counted: TaskTrackerToken,
}

impl SseFollower {
    async fn next_write(&mut self) -> Option<Vec<u8>> {
        let mut write = Vec::new();
        while write.is_empty() {
            let feed = self.feed.as_mut()?;
            let mut next = tokio::select! {
                biased;
                () = sleep_until(self.next_beat) => return Some(self.beat().await),
                event = feed.next() => Some(event),
            };
            while let Some(event) = next {
                self.append(event, &mut write);
                next = self
                    .feed
                    .as_mut()
                    .filter(|_| write.len() < WRITE_BYTES)
                    .and_then(|feed| feed.next().now_or_never());
            }
        }
        Some(write)
    }

    async fn beat(&mut self) -> Vec<u8> {
        let mut pause = HEARTBEAT;
        if let Some(attend) = &self.attend {
            match attendance(&self.app, attend).await {
                Ok(Some(again)) => pause = pause.min(again),
                Ok(None) => self.attend = None,
                Err(_) => pause = Duration::from_secs(1),
            }
        }
        self.next_beat = Instant::now() + pause;
        b":\n\n".into()
    }

    /// After a failure the stream just ends: the caller's next request is told the cause.
    fn append(&mut self, event: Option<Reply<Event>>, write: &mut Vec<u8>) {
        let Some(Ok(event)) = event else { return self.feed = None };
        if self.turn.is_some() && event.turn() != self.turn.as_ref() {
            return;
        } else if self.turn.is_some() && event.kind() == "turn_result" {
            self.feed = None;
        }
        if event.seq() > self.after {
            write_message(write, event.seq(), &event);
        }
    }
}
