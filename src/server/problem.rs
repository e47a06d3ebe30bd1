//! An error as the API reports it.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Error, ErrorKind};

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
        let body =
            json!({"error": {"code": self.code, "message": format!("{:.4000}", self.message)}});
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, [(header::CONTENT_TYPE, "application/json")], body.to_string())
            .into_response()
    }
}
