//! Reads and describes the parts of a request, with a [`Problem`] for whatever does not fit.

use std::convert::Infallible;

use axum::{
    extract::{self, FromRequest, FromRequestParts, Request},
    http::{Uri, request::Parts},
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{
    bodies::Keys,
    body_size,
    connections::PastLimit,
    openapi::{DescribeInput, Operation},
    problem::{Problem, Reply},
};

pub struct Path<T>(pub T);
pub struct Query<T>(pub T);
/// A query, and apart from it the values of `meta`, which may come more than once.
pub struct QueryWithMeta<T>(pub T, pub Option<Vec<String>>);
/// A JSON body, whatever its `Content-Type`. No body counts as `{}`.
pub struct Json<T>(pub T);
/// The same, but described as a body that may be left out.
pub struct OptionalJson<T>(pub T);
/// The secret of a repair's owner, from the header `Turnwire-Owner`.
pub struct OwnerSecret(pub Option<String>);

/// The headers that ask for a stream of events, and say where to resume it.
pub struct StreamHeaders {
    pub wants_stream: bool,
    pub last_event_id: Option<u64>,
}

pub struct FeedHeaders {
    pub last_event_id: Option<String>,
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        // What cannot be an id names nothing.
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| Problem::not_found(error.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        query(&parts.uri).map(Self)
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for QueryWithMeta<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let (meta, rest): (Vec<_>, Vec<_>) = parts
            .uri
            .query()
            .unwrap_or_default()
            .split('&')
            .partition(|pair| pair.starts_with("meta="));
        let rest = format!("/?{}", rest.join("&"))
            .parse()
            .map_err(|_| Problem::invalid("the query is malformed"))?;
        let meta = meta.into_iter().flat_map(|pair| form_urlencoded::parse(pair.as_bytes()));
        let meta = Vec::from_iter(meta.map(|(_, value)| value.into_owned()));
        Ok(Self(query(&rest)?, (!meta.is_empty()).then_some(meta)))
    }
}

fn query<T: DeserializeOwned>(uri: &Uri) -> Reply<T> {
    let query = extract::Query::try_from_uri(uri);
    query.map(|query| query.0).map_err(|error| Problem::invalid(error.body_text()))
}

impl<S: Send + Sync> FromRequestParts<S> for FeedHeaders {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        match parts.extensions.get() {
            Some(PastLimit(busy)) => Err(busy.clone()),
            None => Ok(Self {
                last_event_id: header(parts, "last-event-id").filter(|id| !id.is_empty()),
            }),
        }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for OwnerSecret {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(header(parts, "turnwire-owner")))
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
        body_size::check(text)?;
        let unfit = |error: &dyn std::fmt::Display| {
            Problem::invalid(format!("the body does not fit: {error}"))
        };
        let mut json = serde_json::Deserializer::from_str(text);
        let value = serde_path_to_error::deserialize(&mut json).map_err(|error| unfit(&error))?;
        json.end().map(|()| Self(value)).map_err(|error| unfit(&error))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for OptionalJson<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Reply<Self> {
        Json::from_request(request, state).await.map(|json| Self(json.0))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for StreamHeaders {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let wants_stream =
            header(parts, "accept").is_some_and(|accepted| accepted.contains("text/event-stream"));
        if let Some(PastLimit(busy)) = parts.extensions.get().filter(|_| wants_stream) {
            return Err(busy.clone());
        }
        let id = header(parts, "last-event-id").filter(|id| wants_stream && !id.is_empty());
        let last_event_id = id
            .map(|id| id.parse())
            .transpose()
            .map_err(|_| Problem::invalid("Last-Event-ID takes the `seq` of an event"))?;
        Ok(Self { wants_stream, last_event_id })
    }
}

fn header(parts: &Parts, name: &str) -> Option<String> {
    parts.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into())
}

impl<T: JsonSchema> DescribeInput for Path<T> {
    fn describe(operation: &mut Operation) {
        operation.path::<T>();
    }
}

impl<T: JsonSchema + Keys> DescribeInput for Query<T> {
    fn describe(operation: &mut Operation) {
        operation.query::<T>();
    }
}

impl<T: JsonSchema> DescribeInput for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.body::<T>(true);
    }
}

impl<T: JsonSchema> DescribeInput for OptionalJson<T> {
    fn describe(operation: &mut Operation) {
        operation.body::<T>(false);
    }
}

impl DescribeInput for OwnerSecret {
    fn describe(operation: &mut Operation) {
        operation.header::<String>("Turnwire-Owner", "The secret of a running repair.");
    }
}

impl DescribeInput for StreamHeaders {
    fn describe(operation: &mut Operation) {
        operation.header::<u64>("Last-Event-ID", "For a stream. It is used in place of `after`.");
    }
}

impl<T: JsonSchema + Keys> DescribeInput for QueryWithMeta<T> {
    fn describe(operation: &mut Operation) {
        operation.query::<T>();
    }
}

impl DescribeInput for FeedHeaders {
    fn describe(operation: &mut Operation) {
        operation.header::<String>("Last-Event-ID", "It is used in place of `after`.");
    }
}
