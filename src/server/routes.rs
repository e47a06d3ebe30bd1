//! The routes, each of which turns a request into a call on the backend.

use std::sync::Arc;

use axum::{
    Router, extract,
    http::{Method, StatusCode, Uri, header},
    middleware,
    response::{IntoResponse, Response},
    routing::{MethodRouter, delete, get, post},
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    Listen,
    backend::{Act, ApiCall, Backend},
    bodies::{Folder, Ownership, Repository, Undoing},
    extract::{Json, OwnerSecret, Path, Query},
    gate::{self, Gate},
    metrics, page,
    problem::{Problem, Reply},
    sse,
};
use crate::SessionId;

pub type State = extract::State<App>;

#[derive(Clone)]
pub struct App {
    pub backend: Arc<dyn Backend>,
    draining: CancellationToken,
}

pub fn router(backend: Arc<dyn Backend>, listen: Listen, draining: CancellationToken) -> Router {
    let unknown = async |uri: Uri| {
        Problem::new(
            404,
            "not_found",
            format!("there is no route {}; /openapi.json lists them", uri.path()),
        )
    };
    let misused = async |method: Method, uri: Uri| {
        Problem::new(405, "method_not_allowed", format!("{} does not take {method}", uri.path()))
    };
    page::routes()
        .merge(overview())
        .merge(sessions())
        .merge(repairs())
        .fallback(unknown)
        .method_not_allowed_fallback(misused)
        .layer(middleware::from_fn_with_state(Arc::new(Gate::new(listen)), gate::guard))
        .with_state(App { backend, draining })
}

#[rustfmt::skip]
fn overview() -> Router<App> {
    Router::new()
        .route("/healthz", get(async |app: State| app.require_open().map(|()| to_json(&json!({"status": "ok"})))))
        .route("/metrics", get(metrics::serve))
        .route("/v1/hosts", get(async |app: State| app.reply(ApiCall::Hosts).await))
        .route("/v1/hosts/{name}", delete(async |app: State, Path(name)| app.reply(ApiCall::ForgetHost(name)).await))
        .route("/v1/engines", get(async |app: State, Query(place)| app.reply(ApiCall::Engines(place)).await))
        .route("/v1/engines/{engine}/models", get(async |app: State, Path(engine), Query(place)| {
            app.reply(ApiCall::Models(engine, place)).await
        }))
        .route("/v1/engines/{engine}/install", post(async |app: State, Path(engine), Json(consent)| {
            app.reply(ApiCall::Install(engine, consent)).await
        }))
        .route("/v1/approvals", get(async |app: State, Query(page)| app.reply(ApiCall::Approvals(page)).await))
}

#[rustfmt::skip]
fn sessions() -> Router<App> {
    Router::new()
        .route("/v1/sessions", get(async |app: State, Query(page)| app.reply(ApiCall::Sessions(page)).await)
            .post(async |app: State, Json(new)| app.reply(ApiCall::Create(new)).await))
        .route("/v1/sessions/{id}", get(async |app: State, Path(id)| app.act(id, None, Act::Show).await)
            .patch(async |app: State, Path(id), Json(change)| app.act(id, None, Act::Amend(change)).await)
            .delete(async |app: State, Path(id), OwnerSecret(owner)| app.act(id, owner, Act::Forget).await))
        .route("/v1/sessions/{id}/prompts", post(async |app: State, Path(id), Json(prompt)| {
            app.act(id, None, Act::Prompt(prompt)).await
        }))
        .route("/v1/sessions/{id}/events", get(sse::events))
        .route("/v1/sessions/{id}/approvals/{ask}", post(async |app: State, Path((id, ask)), OwnerSecret(owner), Json(answer)| {
            app.act(id, owner, Act::Answer(ask, answer)).await
        }))
        .route("/v1/sessions/{id}/turns/{turn}", get(async |app: State, Path((id, turn))| {
            app.act(id, None, Act::Turn(turn)).await
        }))
        .route("/v1/sessions/{id}/turns/{turn}/interrupt", post(async |app: State, Path((id, turn)), OwnerSecret(owner)| {
            app.act(id, owner, Act::Interrupt(Some(turn))).await
        }))
        .route("/v1/sessions/{id}/interrupt", command(Act::Interrupt(None)))
        .route("/v1/sessions/{id}/stop", command(Act::Stop))
        .route("/v1/sessions/{id}/fork", command(Act::Fork))
        .route("/v1/sessions/{id}/compact", command(Act::Compact))
        .route("/v1/sessions/{id}/proceed", command(Act::Proceed))
        .route("/v1/sessions/{id}/release", command(Act::Release))
}

#[rustfmt::skip]
fn repairs() -> Router<App> {
    Router::new()
        .route("/v1/repository", get(async |app: State, Query(Folder { cwd, host })| {
            app.reply(ApiCall::Repository(Repository { cwd, host, engine: None, auto_approve: None })).await
        }).patch(async |app: State, Json(change)| app.reply(ApiCall::Repository(change)).await))
        .route("/v1/repair-plans", post(async |app: State, Json(new)| app.reply(ApiCall::Plan(new)).await))
        .route("/v1/repairs", post(async |app: State, Json(new)| app.reply(ApiCall::Repair(new)).await))
        .route("/v1/repairs/{id}", get(async |app: State, Path(id), OwnerSecret(owner)| app.act(id, owner, Act::Verdict).await))
        .route("/v1/repairs/{id}/cancel", command(Act::Cancel))
        .route("/v1/repairs/{id}/undo", post(async |app: State, Path(id), Json(Undoing { force, owner })| {
            app.act(id, owner, Act::Undo { force }).await
        }))
}

fn command(act: Act) -> MethodRouter<App> {
    post(async move |app: State, Path(id), OwnerSecret(header), Json(Ownership { owner })| {
        app.act(id, owner.or(header), act).await
    })
}

impl App {
    async fn act(&self, id: SessionId, owner: Option<String>, act: Act) -> Reply<Response> {
        self.reply(ApiCall::Session { id, owner, act }).await
    }

    async fn reply(&self, call: ApiCall) -> Reply<Response> {
        if call.is_new_work() {
            self.require_open()?;
        }
        let status = match call {
            ApiCall::Create(_) | ApiCall::Repair(_) | ApiCall::Session { act: Act::Fork, .. } => {
                StatusCode::CREATED
            }
            ApiCall::Session { act: Act::Prompt(_) | Act::Compact | Act::Release, .. } => {
                StatusCode::ACCEPTED
            }
            _ => StatusCode::OK,
        };
        // A client that hangs up must not leave, say, a repair without its watcher.
        let backend = self.backend.clone();
        let body = tokio::spawn(async move { backend.call(call).await })
            .await
            .map_err(|_| closing())??;
        Ok(match body {
            Value::Null => StatusCode::NO_CONTENT.into_response(),
            body => (status, to_json(&body)).into_response(),
        })
    }

    fn require_open(&self) -> Reply<()> {
        if self.draining.is_cancelled() { Err(closing()) } else { Ok(()) }
    }
}

fn closing() -> Problem {
    Problem::new(503, "shut_down", "the server is shutting down, and takes no new work")
}

pub fn to_json(body: &impl Serialize) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], serde_json::to_vec(body).unwrap_or_default())
        .into_response()
}
