//! An error as the API reports and logs it.

use axum::{
    Extension,
    extract::{MatchedPath, Request},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};

use super::{replies::Failure, route::json};
use crate::{Error, ErrorKind, payload::Message};

pub type Reply<T> = Result<T, Problem>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    pub status: u16,
    pub code: String,
    pub message: String,
}

impl Problem {
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: code.into(), message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Error::invalid(message).into()
    }

    pub fn forbidden(code: &str, message: impl Into<String>) -> Self {
        Self::new(403, code, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(404, "not_found", message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(409, "conflict", message)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let status = match error.kind() {
            InvalidInput | Unsupported => 400,
            NotFound => 404,
            Conflict | AskClosed | ThreadInUse => 409,
            LimitExceeded => 413,
            EngineMissing | LoggedOut => 424,
            QueueFull => 429,
            Store => 500,
            Engine => 502,
            ShutDown | Unavailable => 503,
            Timeout => 504,
        };
        Self::new(status, error.kind().as_str(), error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        // A message may quote input of any length.
        let error = Message::new(&self.code, format!("{:.4000}", self.message));
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, Extension(ProblemCode(self.code)), json(&Failure { error }))
            .into_response()
    }
}

/// Marks a response as a refusal, for [`log_refusal`].
#[derive(Clone)]
struct ProblemCode(String);

/// Logs the route's pattern and the code. The path, the query and the message are left out, because
/// each may hold a secret or quote a prompt.
pub async fn log_refusal(request: Request, next: Next) -> Response {
    let (method, route) =
        (request.method().clone(), request.extensions().get::<MatchedPath>().cloned());
    let response = next.run(request).await;
    if let Some(ProblemCode(code)) = response.extensions().get() {
        // A client can send any word as the method.
        let method = &*format!("{:.10}", method.as_str());
        log_refused(
            Some(method),
            route.as_ref().map(MatchedPath::as_str),
            response.status().as_u16(),
            code,
        );
    }
    response
}

/// A host has neither a method nor a route to give.
pub fn log_refused(method: Option<&str>, route: Option<&str>, status: u16, code: &str) {
    if matches!(status, 401 | 403 | 500..) {
        tracing::warn!(method, route, status, code, "request refused");
    } else {
        tracing::info!(method, route, status, code, "request refused");
    }
}
