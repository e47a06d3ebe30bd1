//! A model server on loopback, which does what the prompt says.

mod request;
mod response;
mod script;

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

pub use self::request::ModelRequest;
pub(super) use self::request::list;
use self::{request::Api, response::Response, script::ScriptStep};
use super::{
    account::{self, ChatGptBackend},
    sign_in::{self, SignIn},
};

const MAX_HEAD_BYTES: u64 = 64 << 10;
/// The first byte of a TLS handshake.
const TLS_RECORD: u8 = 0x16;

/// A model that follows directives, one on each line of the newest user message.
///
/// It speaks OpenAI's Responses and Chat Completions, Anthropic's Messages and Gemini's API, and calls
/// tools by the names of codex, OpenCode, Claude Code and Gemini CLI respectively. `permissions`, `plan`,
/// `search` and `js` are for codex alone.
///
/// | Directive | The model |
/// |---|---|
/// | `say: TEXT` | answers TEXT |
/// | `lines: ONE\|TWO` | answers in several lines |
/// | `comment: TEXT`, `part: TEXT` | says TEXT as commentary, or as a part of its answer |
/// | `stream: N [SECONDS]` | answers in N deltas, that far apart |
/// | `think` | gives a reasoning summary |
/// | `recall` | answers with the earlier user messages, as a JSON array |
/// | `run: COMMAND` | runs a shell command |
/// | `run-escalated: COMMAND` | asks to run it outside the sandbox |
/// | `patch: PATH` | creates a file |
/// | `ask`, `ask: secret` | asks two questions; the second may be secret |
/// | `permissions` | asks for network access |
/// | `plan` | updates its plan |
/// | `search: QUERY` | searches the web |
/// | `mcp: SERVER.TOOL` | calls an MCP tool |
/// | `call: TOOL JSON` | calls any function tool |
/// | `js: SOURCE` | calls the `exec` tool of models that work through JavaScript |
/// | `fail: STATUS [CODE [RESET]]` | gives an HTTP error, with a quota that resets in RESET seconds |
/// | `reject: STATUS [HEADER=VALUE]... BODY` | gives an HTTP error with exactly this body |
/// | `abort: CODE MESSAGE` | fails inside the stream |
/// | `reroute: MODEL` | tells codex that another model answers, and says nothing |
/// | `used: PERCENT` | says in its headers that this much of the plan's limit is used |
/// | `cut` | drops the stream |
/// | `hang` | sends nothing more |
///
/// A tool call ends one response, and the script goes on when its result arrives. A script that
/// ends on a call answers `result: OUTPUT`. A message with no directive is answered `ok`.
///
/// For a codex that is [logged in](super::Rig::logged_in) it acts as the default models do: it calls
/// tools from JavaScript, and marks a message before a call as commentary.
#[derive(Debug)]
pub struct ScriptedModel {
    address: SocketAddr,
    state: Arc<ModelState>,
}

#[derive(Debug, Default)]
struct ModelState {
    requests: Mutex<Vec<ModelRequest>>,
    refused: Mutex<Vec<String>>,
    cues: Mutex<Vec<(String, String)>>,
    /// Unlike a `OnceLock`, a mutex keeps the model unwind-safe.
    tls: Mutex<Option<Arc<rustls::ServerConfig>>>,
    backend: Mutex<ChatGptBackend>,
    /// With the TLS of its hosts.
    sign_in: Mutex<Option<(SignIn, Arc<rustls::ServerConfig>)>>,
    is_stopped: AtomicBool,
}

trait Client: Read + Write {}

impl<T: Read + Write> Client for T {}

impl ScriptedModel {
    /// Listens on a free port of 127.0.0.1 until it is dropped. It needs no async runtime.
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let model = Self { address: listener.local_addr()?, state: Arc::default() };
        let state = model.state.clone();
        thread::Builder::new().name("scripted-model".into()).spawn(move || {
            for client in listener
                .incoming()
                .take_while(|_| !state.is_stopped.load(Ordering::SeqCst))
                .flatten()
            {
                let state = state.clone();
                // An error here is the engine hanging up, as it does on an interrupt.
                thread::spawn(move || accept(client, &state));
            }
        })?;
        Ok(model)
    }

    /// Its address. A provider's `base_url` is this with `/v1` added.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Follows `script` for a message that contains `cue`, for prompts that the test does not write.
    /// The cue given last wins.
    pub fn when(&self, cue: impl Into<String>, script: impl Into<String>) {
        lock(&self.state.cues).push((cue.into(), script.into()));
    }

    /// The requests so far, oldest first.
    pub fn requests(&self) -> Vec<ModelRequest> {
        lock(&self.state.requests).clone()
    }

    /// The method and target of every other request, such as a proxy's `CONNECT`.
    pub fn refused(&self) -> Vec<String> {
        lock(&self.state.refused).clone()
    }

    /// The name of each tool that a logged-in codex has called on its ChatGPT connector.
    pub fn connector_calls(&self) -> Vec<String> {
        lock(&self.state.backend).connector_calls.clone()
    }

    /// Acts as the person who types codex's device code, in a rig that is [logged out](super::Rig::log_out).
    pub fn approve_login(&self) {
        lock(&self.state.sign_in).iter_mut().for_each(|(server, _)| server.is_approved = true);
    }

    pub(super) fn serve_sign_in(&self, tls: Arc<rustls::ServerConfig>) {
        *lock(&self.state.sign_in) = Some((SignIn::default(), tls));
    }

    pub(super) fn backend_tls(&self) -> Option<Arc<rustls::ServerConfig>> {
        lock(&self.state.tls).clone()
    }

    /// Also serves ChatGPT's back end, at [`backend_url`](Self::backend_url).
    pub(super) fn serve_backend(&self, tls: Arc<rustls::ServerConfig>) {
        lock(&self.state.tls).get_or_insert(tls);
    }

    pub(super) fn backend_url(&self) -> Option<String> {
        lock(&self.state.tls).as_ref().map(|_| format!("https://{}{}", self.address, account::PATH))
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, Ordering::SeqCst);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

fn accept(mut client: TcpStream, state: &ModelState) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut first = [0];
    client.peek(&mut first)?;
    let Some(tls) = lock(&state.tls).clone().filter(|_| first == [TLS_RECORD]) else {
        return serve(&mut client, state);
    };
    within_tls(&mut client, tls, |client| serve(client, state))
}

fn within_tls(
    mut client: &mut dyn Client,
    tls: Arc<rustls::ServerConfig>,
    work: impl FnOnce(&mut dyn Client) -> io::Result<()>,
) -> io::Result<()> {
    let mut connection = rustls::ServerConnection::new(tls).map_err(io::Error::other)?;
    work(&mut rustls::Stream::new(&mut connection, &mut client))?;
    connection.send_close_notify();
    rustls::Stream::new(&mut connection, &mut client).flush()
}

fn serve_sign_in(client: &mut dyn Client, state: &ModelState) -> io::Result<()> {
    let (target, body) = read_request(client)?;
    let reply = lock(&state.sign_in)
        .as_ref()
        .map(|(server, _)| server.reply(&target, &String::from_utf8_lossy(&body)));
    reply.map_or(Ok(()), |(status, reply)| response::whole(client, status, "", &reply.to_string()))
}

fn serve(client: &mut dyn Client, state: &ModelState) -> io::Result<()> {
    let (target, body) = read_request(client)?;
    let is_sign_in = sign_in::HOSTS.iter().any(|host| target == format!("CONNECT {host}:443"));
    let tls = lock(&state.sign_in).as_ref().map(|(_, tls)| tls.clone());
    if let Some(tls) = tls.filter(|_| is_sign_in) {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        return within_tls(client, tls, |client| serve_sign_in(client, state));
    }
    let (body, is_logged_in) = (serde_json::from_slice(&body).ok(), target.contains(account::PATH));
    match (Api::of(&target), body) {
        (Some(api), Some(mut body)) => {
            if let (Api::Gemini, serde_json::Value::Object(fields)) = (api, &mut body) {
                let model =
                    target.split_once("/models/").and_then(|(_, rest)| rest.split(':').next());
                fields.insert("model".into(), model.into());
            }
            let request = ModelRequest { api, body: Arc::new(body), is_logged_in };
            lock(&state.requests).push(request.clone());
            let steps = script::remaining(&request, &lock(&state.cues));
            if let Some(ScriptStep::Fail { resets_at, .. }) = steps.first() {
                lock(&state.backend).quota_resets_at = *resets_at;
            }
            Response::new(client, &request).play(steps)
        }
        (None, Some(_)) if let Some(reply) = response::side_reply(&target) => {
            response::whole(client, 200, "", &reply.to_string())
        }
        (_, body) if is_logged_in => {
            let (status, reply) = lock(&state.backend).reply(&target, &body.unwrap_or_default());
            response::whole(client, status, "", &reply.to_string())
        }
        _ => {
            lock(&state.refused).push(target);
            response::refuse(client, 404, "not_found", None)
        }
    }
}

fn read_request(client: &mut dyn Client) -> io::Result<(String, Vec<u8>)> {
    let mut reader = BufReader::new(client).take(MAX_HEAD_BYTES);
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && reader.read_until(b'\n', &mut head)? > 0 {}
    let mut headers = [httparse::EMPTY_HEADER; 96];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).map_err(io::Error::other)?;
    let length =
        request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    reader.set_limit(
        length.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok()).unwrap_or(0),
    );
    let mut body = Vec::new();
    reader.read_to_end(&mut body)?;
    let (method, path) = request.method.zip(request.path).ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((format!("{method} {path}"), body))
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
