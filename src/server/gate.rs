//! Decides whether a request is let in, and reads its body within the limit.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    body::{Body, BodyDataStream, HttpBody},
    extract::{Request, State},
    http::{HeaderName, HeaderValue, Method, Uri, header, request::Parts, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::{
    Listen,
    problem::{Problem, Reply},
};

/// Only a few bodies past this size are in memory at once.
const LARGE_BODY: usize = 1 << 20;
const LARGE_BODIES: usize = 4;
/// How long a body may stall.
const SILENCE: Duration = Duration::from_secs(30);
const DISCARDING: Duration = Duration::from_secs(5);
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
         trusted-types 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub struct Gate {
    listen: Listen,
    /// The only requests that need no token, by method and path.
    public: Vec<(Method, String)>,
    large_bodies: Semaphore,
}

pub async fn guard(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let (size, mut chunks) = (body.size_hint().lower(), body.into_data_stream());
    let mut response = match gate.admit(&head, size, &mut chunks).await {
        Ok((bytes, _place)) => next.run(Request::from_parts(head, Body::from(bytes))).await,
        Err(problem) => {
            // Closing on a client that is still sending would reset it before it reads why.
            if !head.headers.contains_key(header::EXPECT) {
                tokio::spawn(timeout(DISCARDING, async move {
                    while let Some(Ok(_)) = chunks.next().await {}
                }));
            }
            problem.into_response()
        }
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl Gate {
    pub fn new(listen: Listen, public: Vec<(Method, String)>) -> Self {
        Self { listen, public, large_bodies: Semaphore::new(LARGE_BODIES) }
    }

    async fn admit(
        &self,
        head: &Parts,
        size: u64,
        chunks: &mut BodyDataStream,
    ) -> Reply<(Vec<u8>, Option<SemaphorePermit<'_>>)> {
        let text =
            |name| head.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let host = text(header::HOST).unwrap_or_default();
        self.check_host(&host)?;
        text(header::ORIGIN).map(|origin| self.check_origin(&origin, &host)).transpose()?;
        let asked = if head.method == Method::HEAD { &Method::GET } else { &head.method };
        if self.public.iter().any(|(method, path)| method == asked && path == head.uri.path()) {
            return Ok((Vec::new(), None));
        }
        self.check_token(text(header::AUTHORIZATION).as_deref())?;

        let limit = self.listen.max_body;
        let too_large = || {
            Problem::new(
                413,
                "body_too_large",
                format!("the body is too large; the limit is {limit} bytes (--max-body)"),
            )
        };
        if size > limit as u64 {
            return Err(too_large());
        }
        let stalled = |_| Problem::new(408, "timeout", "the body stopped coming");
        let (mut bytes, mut place) = (Vec::new(), None);
        while let Some(chunk) = timeout(SILENCE, chunks.next()).await.map_err(stalled)? {
            let chunk = chunk
                .map_err(|error| Problem::invalid(format!("cannot read the body: {error}")))?;
            if bytes.len() + chunk.len() > limit {
                return Err(too_large());
            } else if bytes.len() > LARGE_BODY && place.is_none() {
                place = self.large_bodies.acquire().await.ok();
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, place))
    }

    /// A web page can point a name of its own at us, but not an address.
    fn check_host(&self, host: &str) -> Reply<()> {
        let authority = host.parse::<Authority>().ok();
        let name = authority.as_ref().map_or("", Authority::host);
        let is_ours = match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => address.is_loopback() || !self.listen.address.ip().is_loopback(),
            Err(_) => name.eq_ignore_ascii_case("localhost"),
        };
        if is_ours || self.is_named(name) {
            return Ok(());
        }
        Err(Problem::forbidden(
            "host_not_allowed",
            format!(
                "the Host {host:?} is not this server's; the operator can add it with --allow-host"
            ),
        ))
    }

    fn check_origin(&self, origin: &str, host: &str) -> Reply<()> {
        let uri = origin.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some());
        match uri.as_ref().and_then(Uri::authority) {
            Some(site)
                if site.as_str().eq_ignore_ascii_case(host) || self.is_named(site.host()) =>
            {
                Ok(())
            }
            _ => Err(Problem::forbidden(
                "origin_not_allowed",
                format!("a page from the Origin {origin:?} may not use this server"),
            )),
        }
    }

    fn is_named(&self, host: &str) -> bool {
        self.listen.names.iter().any(|name| {
            name.parse::<Authority>().is_ok_and(|name| name.host().eq_ignore_ascii_case(host))
        })
    }

    fn check_token(&self, authorization: Option<&str>) -> Reply<()> {
        let bearer = authorization
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        match bearer {
            Some((_, token)) if is_same_secret(token.trim(), &self.listen.token) => Ok(()),
            Some(_) => Err(Problem::new(401, "unauthorized", "the bearer token is wrong")),
            None => Err(Problem::new(
                401,
                "unauthorized",
                "send the token in the header `Authorization: Bearer TOKEN`",
            )),
        }
    }
}

pub fn is_same_secret(given: &str, known: &str) -> bool {
    constant_time_eq::constant_time_eq(given.as_bytes(), known.as_bytes())
}
