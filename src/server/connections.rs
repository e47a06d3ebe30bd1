//! Accepts connections up to a limit, and speaks HTTP/1.1 on each.

use std::time::Duration;

use axum::{Router, middleware};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use super::problem::{Problem, log_refusal};

/// How long a connection may go without a request's headers, idle ones included.
const HEADERS: Duration = Duration::from_secs(15);
/// Connections past the limit that are told so. Any more are only closed.
const REFUSALS: usize = 64;
const REFUSAL_TIME: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Returns once `closed` is cancelled and every response is out. Dropping it cuts them all.
pub async fn accept(
    listener: TcpListener,
    router: Router,
    limit: usize,
    closed: &CancellationToken,
) {
    let message =
        format!("the server has {limit} connections open, which is its limit (--max-connections)");
    let busy = Problem::new(503, "too_many_connections", message);
    let refuser =
        Router::new().fallback(async move || busy).layer(middleware::from_fn(log_refusal));
    let (mut served, mut refused) = (JoinSet::new(), JoinSet::new());
    while let Some(accepted) = closed.run_until_cancelled(listener.accept()).await {
        while served.try_join_next().is_some() {}
        while refused.try_join_next().is_some() {}
        match accepted {
            Ok((socket, _)) if served.len() < limit => {
                served.spawn(converse(socket, router.clone(), true, closed.clone()));
            }
            Ok((socket, _)) if refused.len() < REFUSALS => {
                let refusal = converse(socket, refuser.clone(), false, closed.clone());
                refused.spawn(tokio::time::timeout(REFUSAL_TIME, refusal));
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(AFTER_FAILURE).await;
            }
        }
    }
    drop(listener);
    while served.join_next().await.is_some() {}
}

async fn converse(socket: TcpStream, router: Router, keep_alive: bool, closed: CancellationToken) {
    let _ = socket.set_nodelay(true);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADERS).keep_alive(keep_alive);
    let connection = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router));
    let mut connection = std::pin::pin!(connection);
    if closed.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        // A client that has gone is no failure of ours.
        let _ = connection.await;
    }
}
