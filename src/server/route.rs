//! One route: its handler and its description, both made from the types that it reads and gives.

use axum::{
    extract::{FromRequest, Request},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{MethodFilter, MethodRouter, on},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    app::{App, State},
    backend::ApiCall,
    openapi::{DescribeInput, DescribeOutput, Operation},
    problem::Reply,
};

pub struct Route {
    pub head: Head,
    pub handler: MethodRouter<App>,
    pub describe: fn(&mut Operation),
}

/// A route without its handler.
#[derive(Clone)]
pub struct Head {
    pub method: Method,
    filter: MethodFilter,
    pub path: &'static str,
    /// Generated clients name their functions by it, so it never changes.
    pub id: &'static str,
    pub summary: &'static str,
    /// Of a success.
    pub status: StatusCode,
    pub needs_token: bool,
}

macro_rules! methods {
    ($($name:ident $method:ident),*) => {$(
        pub fn $name(path: &'static str, id: &'static str, summary: &'static str) -> Head {
            let (method, filter) = (Method::$method, MethodFilter::$method);
            Head { method, filter, path, id, summary, status: StatusCode::OK, needs_token: true }
        }
    )*};
}

methods!(get GET, post POST, patch PATCH, delete DELETE);

impl Head {
    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// Turns the request into a call on the backend, whose reply is an `O`.
    pub fn calls<O, I, M>(self, call: impl Fn(I) -> ApiCall + Copy + Send + Sync + 'static) -> Route
    where
        O: JsonSchema,
        I: FromRequest<App, M> + DescribeInput + Send + 'static,
        M: 'static,
    {
        let status = self.status;
        self.handled_by::<O, I, M, _>(move |app, input| async move {
            let body = app.call(call(input)).await?;
            Ok(if body.is_null() {
                status.into_response()
            } else {
                (status, json(&body)).into_response()
            })
        })
    }

    /// Needs no token, so it is given neither the request nor the backend.
    pub fn public<O: JsonSchema>(self, respond: fn(is_draining: bool) -> Reply<Response>) -> Route {
        let head = Self { needs_token: false, ..self };
        head.handled_by::<O, (), _, _>(move |app, ()| async move { respond(app.is_draining()) })
    }

    /// For a response that is more than the reply to one call.
    pub fn handled_by<O, I, M, F>(
        self,
        handler: impl Fn(App, I) -> F + Copy + Send + Sync + 'static,
    ) -> Route
    where
        O: DescribeOutput,
        I: FromRequest<App, M> + DescribeInput + Send + 'static,
        M: 'static,
        F: Future<Output = Reply<Response>> + Send + 'static,
    {
        let handler = on(self.filter, move |app: State, request: Request| async move {
            let input =
                I::from_request(request, &app).await.map_err(IntoResponse::into_response)?;
            handler(app.0, input).await.map_err(IntoResponse::into_response)
        });
        let describe = |operation: &mut Operation| {
            I::describe(operation);
            O::describe(operation);
        };
        Route { head: self, handler, describe }
    }
}

pub fn json(body: &impl Serialize) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], serde_json::to_vec(body).unwrap_or_default())
        .into_response()
}
