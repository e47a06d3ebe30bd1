//! Reads the parts of a request, with a [`Problem`] for whatever does not fit.

use std::convert::Infallible;

use axum::{
    extract::{self, FromRequest, FromRequestParts, Request},
    http::request::Parts,
};
use serde::de::DeserializeOwned;

use super::problem::{Problem, Reply};

pub struct Path<T>(pub T);
pub struct Query<T>(pub T);
/// A JSON body, whatever its `Content-Type`. No body counts as `{}`.
pub struct Json<T>(pub T);
/// The secret of a repair's owner, from the header `Turnwire-Owner`.
pub struct OwnerSecret(pub Option<String>);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        // What cannot be an id names nothing.
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|error| Problem::new(404, "not_found", error.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|error| Problem::invalid(error.body_text()))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for OwnerSecret {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(
            parts
                .headers
                .get("turnwire-owner")
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into()),
        ))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Reply<Self> {
        // The gate has read it, within the limit.
        let bytes = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap_or_default();
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(Problem::invalid("the body is not UTF-8"));
        }
        let text = if text.trim().is_empty() { "{}" } else { &text };
        if !text.trim_start().starts_with('{') {
            return Err(Problem::invalid("the body is not a JSON object"));
        }
        let unfit = |error: &dyn std::fmt::Display| {
            Problem::invalid(format!("the body does not fit: {error}"))
        };
        let mut json = serde_json::Deserializer::from_str(text);
        let value = serde_path_to_error::deserialize(&mut json).map_err(|error| unfit(&error))?;
        json.end().map(|()| Self(value)).map_err(|error| unfit(&error))
    }
}
