//! Accepts connections up to a limit, and speaks HTTP/1.1 on each.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{Extension, Router, middleware};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::TcpListener,
    task::{self, AbortHandle, JoinSet},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    problem::{Problem, log_refusal},
    watched_socket::{BlockedSince, WatchedSocket},
};
use crate::plumbing::lock;

/// How long a connection may go without a request's headers, idle ones included.
const HEADERS: Duration = Duration::from_secs(15);
/// Connections past the limit that get one answer. Any more are only closed.
const EXTRA_CONNECTIONS: usize = 32;
const EXTRA_HEADERS: Duration = Duration::from_secs(2);
/// Longer than a `stop` can take.
const EXTRA_TIME: Duration = Duration::from_secs(100);
/// At the limit, a peer that has read nothing for this long loses its place.
const STALLED: Duration = Duration::from_secs(5);
/// For the store, for engines' pipes and for sweeps.
const RESERVED_DESCRIPTORS: usize = 96;
const AFTER_FAILURE: Duration = Duration::from_millis(100);

/// On a request whose connection is past the limit. It may not open a stream, and gets this instead.
#[derive(Clone)]
pub struct PastLimit(pub Problem);

/// The connections within the limit.
#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    blocked_since: HashMap<task::Id, (AbortHandle, BlockedSince)>,
}

/// Returns once `closed` is cancelled and every response is out. Dropping it cuts them all.
pub async fn accept(
    listener: TcpListener,
    router: Router,
    wanted: usize,
    streams: &TaskTracker,
    closed: &CancellationToken,
) {
    let limit = within_descriptors(wanted);
    let setting = if limit < wanted { "ulimit -n" } else { "--max-connections" };
    let message =
        format!("the server has {limit} connections open, which is its limit ({setting})");
    let busy = Problem::new(503, "too_many_connections", message);
    let short_calls = router.clone().layer(Extension(PastLimit(busy.clone())));
    let refuser =
        Router::new().fallback(async move || busy).layer(middleware::from_fn(log_refusal));
    let (mut served, mut extra) = (Connections::default(), JoinSet::new());
    while let Some(accepted) = closed.run_until_cancelled(listener.accept()).await {
        let socket = match accepted {
            Ok((socket, _)) => WatchedSocket { socket, blocked_since: Arc::default() },
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(AFTER_FAILURE).await;
                continue;
            }
        };
        while extra.try_join_next().is_some() {}
        if served.make_room(limit) {
            let since = socket.blocked_since.clone();
            let task =
                served.tasks.spawn(converse(socket, router.clone(), Place::Within, closed.clone()));
            served.blocked_since.insert(task.id(), (task, since));
        } else if extra.len() < EXTRA_CONNECTIONS {
            // Followers stay for hours, and must not keep a `stop` or a health check out.
            let router = if 2 * streams.len() >= limit { &short_calls } else { &refuser };
            extra.spawn(tokio::time::timeout(
                EXTRA_TIME,
                converse(socket, router.clone(), Place::Extra, closed.clone()),
            ));
        }
    }
    drop(listener);
    while served.tasks.join_next().await.is_some() {}
}

impl Connections {
    /// Gives whether there is room for one more, after cutting off a stalled one if need be.
    fn make_room(&mut self, limit: usize) -> bool {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.blocked_since.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
        }
        if self.blocked_since.len() >= limit
            && let Some((_, (task, _))) = self
                .blocked_since
                .extract_if(|_, (_, since)| {
                    lock(since).is_some_and(|since| since.elapsed() > STALLED)
                })
                .next()
        {
            task.abort();
        }
        self.blocked_since.len() < limit
    }
}

#[derive(PartialEq)]
enum Place {
    Within,
    Extra,
}

async fn converse(socket: WatchedSocket, router: Router, place: Place, closed: CancellationToken) {
    let _ = socket.socket.set_nodelay(true);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(if place == Place::Within { HEADERS } else { EXTRA_HEADERS })
        .keep_alive(place == Place::Within);
    let connection = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router));
    let mut connection = std::pin::pin!(connection);
    if closed.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        // A client that has gone is no failure of ours.
        let _ = connection.await;
    }
}

/// Lowers the limit on connections if it would let them take every file descriptor.
fn within_descriptors(wanted: usize) -> usize {
    #[cfg(unix)]
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    let descriptors = None::<u64>;
    let descriptors = descriptors.map_or(usize::MAX, |count| count as usize);
    let limit =
        descriptors.saturating_sub(RESERVED_DESCRIPTORS + EXTRA_CONNECTIONS).max(descriptors / 8);
    if limit < wanted {
        tracing::warn!(
            limit,
            "fewer connections are allowed than --max-connections says; raise `ulimit -n`"
        );
    }
    limit.min(wanted)
}
