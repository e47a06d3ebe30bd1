//! A client of the API, which holds every response to the OpenAPI description.

use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::contract;
use crate::support::{Transcript, assert_has, in_time};

pub const TOKEN: &str = "a-token+for/tests";

#[derive(Clone)]
pub struct Api {
    pub address: String,
    headers: Vec<(&'static str, String)>,
    /// False for the last release's server, whose replies lack the keys that have been added.
    pub is_current: bool,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: hyper::HeaderMap,
    pub text: String,
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    /// It must be this error, with `cause` in its message.
    #[track_caller]
    pub fn refuses(self, status: u16, code: &str, cause: &str) {
        let error = &self.is(status)["error"];
        assert_eq!(error["code"], code, "{error}");
        assert_has(text(&error["message"]), cause);
    }
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string")).into()
}

impl Api {
    pub fn at(url: &str) -> Self {
        let address = url.strip_prefix("http://").unwrap().to_owned();
        Self {
            headers: vec![("host", address.clone()), ("authorization", format!("Bearer {TOKEN}"))],
            address,
            is_current: true,
        }
    }

    /// The same with one header changed, or with an empty value, left out.
    pub fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let mut api = self.clone();
        api.headers.retain(|header| header.0 != name);
        api.headers.extend(Some((name, value.to_string())).filter(|header| !header.1.is_empty()));
        api
    }

    async fn open(&self, method: &str, path: &str, body: Vec<u8>) -> Option<Response<Incoming>> {
        let socket = TokioIo::new(TcpStream::connect(&self.address).await.ok()?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.ok()?;
        tokio::spawn(connection);
        let request = self
            .headers
            .iter()
            .fold(Request::builder().method(method).uri(path), |request, (name, value)| {
                request.header(*name, value)
            });
        in_time(path, sender.send_request(request.body(Full::new(Bytes::from(body))).unwrap()))
            .await
            .ok()
    }

    pub async fn send(&self, method: &str, path: &str, body: impl Into<Vec<u8>>) -> Reply {
        self.try_send(method, path, body).await.expect("the connection failed")
    }

    /// `None` if the connection fails.
    pub async fn try_send(
        &self,
        method: &str,
        path: &str,
        body: impl Into<Vec<u8>>,
    ) -> Option<Reply> {
        let body = body.into();
        let (head, response) = self.open(method, path, body.clone()).await?.into_parts();
        let text =
            String::from_utf8(in_time(path, response.collect()).await.ok()?.to_bytes().into())
                .unwrap();
        let reply = Reply { status: head.status.as_u16(), headers: head.headers, text };
        if self.is_current {
            contract::check(method, path, &body, &reply);
        }
        Some(reply)
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "").await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, body.to_string()).await
    }

    /// Makes a session in the first allowed folder, and gives its path.
    pub async fn session(&self, posture: &str) -> String {
        let made = self
            .post("/v1/sessions", json!({"engine": "codex", "cwd": ".", "posture": posture}))
            .await
            .is(201);
        format!("/v1/sessions/{}", text(&made["id"]))
    }

    /// Sends a prompt, and follows its turn.
    pub async fn prompt(&self, session: &str, prompt: &str) -> Stream {
        self.prompt_with(session, json!({"text": prompt})).await
    }

    pub async fn prompt_with(&self, session: &str, prompt: Value) -> Stream {
        let turn = text(&self.post(&format!("{session}/prompts"), prompt).await.is(202)["turn"]);
        self.follow(&format!("{session}/events?turn={turn}")).await
    }

    pub async fn answer(&self, session: &str, ask: &Value, answer: Value) -> Reply {
        self.post(&format!("{session}/approvals/{}", text(&ask["id"])), answer).await
    }

    /// Follows, from its start, the turn that `earlier` was following.
    pub async fn follow_again(&self, earlier: &Stream) -> Stream {
        let first = &earlier.seen.0[0];
        self.follow(&format!(
            "/v1/sessions/{}/events?turn={}",
            text(&first["session"]),
            text(&first["turn"])
        ))
        .await
    }

    pub async fn follow(&self, path: &str) -> Stream {
        let response =
            self.with("accept", "text/event-stream").open("GET", path, Vec::new()).await.unwrap();
        assert_eq!(
            (response.status().as_u16(), &response.headers()["content-type"]),
            (200, &"text/event-stream".parse().unwrap())
        );
        Stream {
            body: response.into_body(),
            unread: Vec::new(),
            seen: Transcript::default(),
            cursor: String::new(),
            is_feed: path.starts_with("/v1/feed"),
        }
    }

    pub async fn transcript(&self, session: &str) -> Transcript {
        let mut events: Vec<Value> = Vec::new();
        loop {
            let after = events.last().map_or(json!(0), |last| last["seq"].clone());
            match &self.get(&format!("{session}/events?after={after}")).await.is(200)["events"]
                .as_array()
                .unwrap()[..]
            {
                [] => return Transcript(events),
                page => events.extend_from_slice(page),
            }
        }
    }
}

pub struct Stream {
    body: Incoming,
    unread: Vec<u8>,
    is_feed: bool,
    pub seen: Transcript,
    /// The id of the last entry.
    pub cursor: String,
}

impl Stream {
    pub async fn next(&mut self) -> Option<Value> {
        in_time("an event", self.read()).await
    }

    async fn read(&mut self) -> Option<Value> {
        let mut searched = 0;
        loop {
            let Some(end) = memchr::memmem::find(&self.unread[searched..], b"\n\n") else {
                searched = self.unread.len().saturating_sub(1);
                self.unread.extend(self.body.frame().await?.ok()?.into_data().unwrap());
                continue;
            };
            let message = String::from_utf8(
                self.unread.drain(..std::mem::take(&mut searched) + end + 2).collect(),
            )
            .unwrap();
            if let Some(data) = message.strip_prefix("data: ") {
                let entry: Value = serde_json::from_str(data).unwrap();
                assert_eq!(entry["kind"], "hosts", "no other entry is without an id");
                assert_eq!(contract::check_feed_entry(&entry), Ok(()));
                return Some(entry);
            } else if !message.starts_with(':') {
                let (id, data) = message.split_once("\ndata: ").unwrap();
                let event: Value = serde_json::from_str(data).unwrap();
                self.cursor = id.strip_prefix("id: ").unwrap().into();
                if self.is_feed {
                    assert_eq!(contract::check_feed_entry(&event), Ok(()));
                } else {
                    assert_eq!(self.cursor, event["seq"].to_string());
                    assert_eq!(contract::check_event(&event), Ok(()));
                }
                self.seen.0.push(event.clone());
                return Some(event);
            }
        }
    }

    /// The payload of the next event of this kind.
    pub async fn until(&mut self, kind: &str) -> Value {
        while let Some(mut event) = self.next().await {
            if event["kind"] == kind {
                return event["payload"].take();
            }
        }
        panic!("the stream ended with no {kind}:\n{}", self.seen)
    }

    pub async fn rest(mut self) -> Transcript {
        while self.next().await.is_some() {}
        self.seen
    }
}
