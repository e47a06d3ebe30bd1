//! Puts the routes and the page behind the gate, and gives the handlers their backend.

use std::sync::Arc;

use axum::{
    Router, extract,
    http::{Method, Uri},
    middleware,
    routing::post,
};
use serde_json::Value;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Listen,
    backend::{ApiCall, Backend},
    gate::{self, Gate},
    markdown,
    needs::Effect,
    page,
    problem::{Problem, Reply, log_refusal},
    route::Route,
    routes,
};

pub type State = extract::State<App>;

#[derive(Clone)]
pub struct App {
    pub backend: Arc<dyn Backend>,
    /// Counts the streams that are open.
    pub streams: TaskTracker,
    draining: CancellationToken,
}

pub fn router(
    backend: Arc<dyn Backend>,
    listen: Listen,
    draining: CancellationToken,
    streams: TaskTracker,
) -> Router {
    let (mut router, mut public) = (Router::new(), Vec::new());
    for (path, file) in page::files() {
        router = router.route(&path, file);
        public.push((Method::GET, path));
    }
    router = router.route("/page/markdown", post(markdown::parse_all));
    for Route { head, handler, .. } in routes::all() {
        router = router.route(head.path, handler);
        if !head.needs_token {
            public.push((head.method, head.path.into()));
        }
    }
    let unknown = async |uri: Uri| {
        Problem::not_found(format!("there is no route {}; /openapi.json lists them", uri.path()))
    };
    let misused = async |method: Method, uri: Uri| {
        Problem::new(405, "method_not_allowed", format!("{} does not take {method}", uri.path()))
    };
    router
        .fallback(unknown)
        .method_not_allowed_fallback(misused)
        .layer(middleware::from_fn_with_state(Arc::new(Gate::new(listen, public)), gate::guard))
        .layer(middleware::from_fn(log_refusal))
        .with_state(App { backend, streams, draining })
}

impl App {
    pub async fn call(&self, call: ApiCall) -> Reply<Value> {
        if self.is_draining() && matches!(call.needs().effect, Effect::RunsTurn | Effect::Creates) {
            return Err(shutting_down());
        }
        // In a task of its own, so that a client that hangs up does not leave the call half done.
        let backend = self.backend.clone();
        let answer = tokio::spawn(async move { backend.call_or_fail(call).await });
        answer.await.map_err(|_| shutting_down())?
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }
}

pub fn shutting_down() -> Problem {
    Problem::new(503, "shut_down", "the server is shutting down, and takes no new work")
}
