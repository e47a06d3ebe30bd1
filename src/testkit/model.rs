//! A server of the OpenAI Responses API on loopback, which does what the prompt says.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};

use super::script::{self, Step};

const MAX_HEAD_BYTES: u64 = 64 << 10;

/// A model that follows directives, one on each line of the newest user message.
///
/// | Directive | The model |
/// |---|---|
/// | `say: TEXT` | answers TEXT |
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
/// | `cut` | drops the stream |
/// | `hang` | sends nothing more |
///
/// A tool call ends one response, and the script goes on when its result arrives. A script that
/// ends on a call answers `result: OUTPUT`. A message with no directive is answered `ok`.
#[derive(Debug)]
pub struct ScriptedModel {
    address: SocketAddr,
    state: Arc<State>,
}

#[derive(Debug, Default)]
struct State {
    requests: Mutex<Vec<ModelRequest>>,
    refused: Mutex<Vec<String>>,
    is_stopped: AtomicBool,
}

/// What the model was sent.
#[derive(Clone, Debug)]
pub struct ModelRequest(Arc<Value>);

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
                thread::spawn(move || serve(&client, &state));
            }
        })?;
        Ok(model)
    }

    /// Its address. A provider's `base_url` is this with `/v1` added.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The requests so far, oldest first.
    pub fn requests(&self) -> Vec<ModelRequest> {
        lock(&self.state.requests).clone()
    }

    /// The method and target of every other request, such as a proxy's `CONNECT`.
    pub fn refused(&self) -> Vec<String> {
        lock(&self.state.refused).clone()
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, Ordering::SeqCst);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

impl ModelRequest {
    /// The whole JSON body.
    pub fn body(&self) -> &Value {
        &self.0
    }

    /// The text of each user message, without those that codex adds itself.
    pub fn user_messages(&self) -> Vec<String> {
        script::items(&self.0).iter().filter_map(script::typed_text).collect()
    }

    /// The `data:` URL of each image and piece of audio.
    pub fn media(&self) -> Vec<&str> {
        let parts = script::items(&self.0).iter().flat_map(|item| script::list(&item["content"]));
        parts.filter_map(|part| part["image_url"].as_str().or(part["audio_url"].as_str())).collect()
    }

    /// The names of the tools on offer, as `NAMESPACE.NAME` where they have one.
    pub fn tools(&self) -> Vec<String> {
        script::tool_names(&self.0)
    }
}

fn serve(client: &TcpStream, state: &State) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (target, body) = read_request(client)?;
    let mut response = Response { client };
    let Some(body) = serde_json::from_slice(&body)
        .ok()
        .filter(|_| target.starts_with("POST /") && target.ends_with("/responses"))
    else {
        lock(&state.refused).push(target);
        return response.refuse(404, "not_found", None);
    };
    let request = ModelRequest(Arc::new(body));
    lock(&state.requests).push(request.clone());
    response.play(script::remaining(request.body()))
}

fn read_request(client: &TcpStream) -> io::Result<(String, Vec<u8>)> {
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

struct Response<'a> {
    client: &'a TcpStream,
}

impl Response<'_> {
    fn play(&mut self, steps: Vec<Step>) -> io::Result<()> {
        if let Some(Step::Fail { status, code, reset }) = steps.first() {
            return self.refuse(*status, code, *reset);
        }
        self.client.write_all(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n",
        )?;
        let id = script::fresh_id("resp");
        self.emit("created", json!({"response": {"id": id}}))?;
        for step in steps {
            match step {
                Step::Say(text) => self.message([text].into_iter(), Duration::ZERO)?,
                Step::Stream(count, pause) => {
                    self.message((0..count).map(|n| format!("{n} ")), pause)?
                }
                Step::Think => self.think()?,
                Step::Search(query) => {
                    let action = json!({"type": "search", "query": query});
                    let item = json!({"type": "web_search_call", "id": script::fresh_id("ws"), "status": "completed", "action": action});
                    self.emit("output_item.added", json!({"item": item}))?;
                    self.emit("output_item.done", json!({"item": item}))?;
                }
                Step::Call(item) => {
                    self.emit("output_item.done", json!({"item": item}))?;
                    break;
                }
                Step::Hang => return self.client.read(&mut [0]).map(drop),
                Step::Cut | Step::Fail { .. } => return Ok(()),
            }
        }
        let usage = json!({"input_tokens": 10, "output_tokens": 5, "total_tokens": 15});
        self.emit("completed", json!({"response": {"id": id, "usage": usage}}))
    }

    fn message(&mut self, chunks: impl Iterator<Item = String>, pause: Duration) -> io::Result<()> {
        let mut item = json!({"type": "message", "role": "assistant", "id": script::fresh_id("msg"), "content": []});
        self.emit("output_item.added", json!({"item": item}))?;
        let mut whole = String::new();
        for chunk in chunks {
            whole += &chunk;
            self.emit("output_text.delta", json!({"delta": chunk}))?;
            thread::sleep(pause);
        }
        item["content"] = json!([{"type": "output_text", "text": whole}]);
        self.emit("output_item.done", json!({"item": item}))
    }

    fn think(&mut self) -> io::Result<()> {
        let (id, text) = (script::fresh_id("rs"), "Let me think.");
        let item =
            |summary: Value| json!({"item": {"type": "reasoning", "id": id, "summary": summary}});
        self.emit("output_item.added", item(json!([])))?;
        self.emit("reasoning_summary_part.added", json!({"summary_index": 0}))?;
        self.emit("reasoning_summary_text.delta", json!({"summary_index": 0, "delta": text}))?;
        self.emit("output_item.done", item(json!([{"type": "summary_text", "text": text}])))
    }

    fn emit(&mut self, kind: &str, mut event: Value) -> io::Result<()> {
        event["type"] = format!("response.{kind}").into();
        self.client.write_all(format!("event: response.{kind}\ndata: {event}\n\n").as_bytes())
    }

    fn refuse(&mut self, status: u16, code: &str, reset: Option<u64>) -> io::Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let resets_at = reset.map(|seconds| now.saturating_add(seconds));
        let quota = resets_at.map_or(String::new(), |at| {
            format!("x-codex-primary-used-percent: 100\r\nx-codex-primary-reset-at: {at}\r\n")
        });
        let body = json!({"error": {"message": format!("scripted {status}"), "type": code, "code": code, "resets_at": resets_at}});
        let head = format!(
            "HTTP/1.1 {status} Scripted\r\nContent-Type: application/json\r\n{quota}Connection: close\r\n\r\n"
        );
        self.client.write_all(format!("{head}{body}").as_bytes())
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
