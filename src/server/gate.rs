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
    time::{Instant, timeout, timeout_at},
};

use super::{
    Listen,
    problem::{Problem, Reply},
};

/// What bodies have past this size counts against one allowance of memory.
const LARGE_BODY: usize = 1 << 20;
/// That allowance, in bodies of the largest size.
const LARGE_BODIES: usize = 4;
/// How long a body waits for some of the allowance.
const MEMORY_PATIENCE: Duration = Duration::from_secs(5);
/// How long a body may stall, and how far it may fall behind [`SLOWEST_RATE`].
const SILENCE: Duration = Duration::from_secs(30);
/// In bytes a second.
const SLOWEST_RATE: usize = 16 << 10;
const DISCARDING: Duration = Duration::from_secs(5);
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
         manifest-src 'self'; worker-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
         trusted-types worker",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub struct Gate {
    listen: Listen,
    /// The only requests that need no token, by method and path.
    public: Vec<(Method, String)>,
    /// One permit is one byte.
    body_memory: Semaphore,
}

pub async fn guard(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let (size, mut chunks) = (body.size_hint().lower(), body.into_data_stream());
    let mut response = match gate.admit(&head, size, &mut chunks).await {
        Ok((bytes, _memory)) => next.run(Request::from_parts(head, Body::from(bytes))).await,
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
        let bytes = listen.max_body.saturating_mul(LARGE_BODIES).min(Semaphore::MAX_PERMITS);
        Self { listen, public, body_memory: Semaphore::new(bytes) }
    }

    async fn admit(
        &self,
        head: &Parts,
        size: u64,
        chunks: &mut BodyDataStream,
    ) -> Reply<(Vec<u8>, Vec<SemaphorePermit<'_>>)> {
        let text =
            |name| head.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let host = text(header::HOST).unwrap_or_default();
        self.check_host(&host)?;
        if let Some(origin) = text(header::ORIGIN) {
            self.check_origin(&origin, &host)?;
        }
        let asked = if head.method == Method::HEAD { &Method::GET } else { &head.method };
        if self.public.iter().any(|(method, path)| method == asked && path == head.uri.path()) {
            return Ok(Default::default());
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
        let too_slow = |_| {
            let message =
                format!("the body stopped coming, or came at under {SLOWEST_RATE} bytes a second");
            Problem::new(408, "timeout", message)
        };
        let (mut bytes, mut memory, began) = (Vec::new(), Vec::new(), Instant::now());
        loop {
            let earned = began + Duration::from_secs((bytes.len() / SLOWEST_RATE) as u64);
            let next = timeout_at(earned.min(Instant::now()) + SILENCE, chunks.next());
            let Some(chunk) = next.await.map_err(too_slow)? else { return Ok((bytes, memory)) };
            let chunk = chunk
                .map_err(|error| Problem::invalid(format!("cannot read the body: {error}")))?;
            if bytes.len() + chunk.len() > limit {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
            while bytes.len() > (memory.len() + 1) * LARGE_BODY {
                memory.push(self.take_memory().await?);
            }
        }
    }

    /// A body takes memory only as it arrives, so a slow one holds up no other.
    async fn take_memory(&self) -> Reply<SemaphorePermit<'_>> {
        match timeout(MEMORY_PATIENCE, self.body_memory.acquire_many(LARGE_BODY as u32)).await {
            Ok(Ok(permit)) => Ok(permit),
            _ => Err(Problem::new(
                503,
                "unavailable",
                "the server is reading too many large bodies; try again",
            )),
        }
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
