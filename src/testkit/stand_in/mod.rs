//! A fake app-server with floods and faults. It rejects what codex would reject.

mod scenes;
mod strict;

use std::{
    collections::HashMap,
    io::{self, BufRead, Write},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
        mpsc,
    },
    thread,
};

use serde_json::{Value, json};

use self::scenes::Stage;
use super::model::{list, lock};

const VERSION: &str = "0.177.3";
const INVALID_REQUEST: i64 = -32600;
const OVERLOADED: i64 = -32001;

/// Acts as `codex` with these arguments, on stdio, as `turnwire-testkit app-server` does.
///
/// The text of a prompt picks what happens; any other text is echoed. Unless noted, the turn then
/// ends with the message `done`.
///
/// | Prompt | The stand-in |
/// |---|---|
/// | `deltas N` | streams one message as N deltas of five bytes, and ends with it |
/// | `output MIB` | runs a command that prints that much |
/// | `messages N` | sends N messages of twenty words, which its history does not keep |
/// | `items N`, `approvals N` | runs N commands; the second asks before each |
/// | `bigframe MIB` | sends one message of that size in one frame |
/// | `bigrequest MIB` | asks for an approval in a frame of that size |
/// | `deep N` | sends a frame nested N deep |
/// | `junk` | sends a stray line, invalid UTF-8, U+2028 and a lone surrogate |
/// | `unknown` | sends an unknown notification, item, status and request |
/// | `stderr MIB` | writes that much to stderr |
/// | `secret` | asks two questions, the second secret |
/// | `overload` | refuses the first `turn/start` with -32001 |
/// | `ignore` | neither runs nor answers the first `turn/start` |
/// | `unanswered` | runs the turn, and never answers `turn/start` |
/// | `early` | ends the turn before it answers `turn/start` |
/// | `withhold` | goes idle, and sends `turn/completed` only during the next turn |
/// | `wait`, `deaf` | does nothing until it is interrupted; the second, not even then |
/// | `freeze` | stops reading and writing for good |
/// | `die` | exits with status 3 in the middle of a line |
///
/// The variable `TURNWIRE_STAND_IN` spoils the start instead: `silent` never answers, `crash`
/// exits, `logged-out` needs a login, and `no-sandbox` cannot run a sandboxed command. Threads are
/// kept in the folder `stand-in` under `CODEX_HOME`, if that folder exists.
pub fn serve_stand_in(arguments: &[String]) -> io::Result<()> {
    let fault = std::env::var("TURNWIRE_STAND_IN").unwrap_or_default();
    // Like a codex that does not know them, it takes settings and does nothing with them.
    let arguments = match arguments {
        [command @ .., flag, _] if flag == "-c" => command,
        all => all,
    };
    match (arguments, fault.as_str()) {
        ([flag], _) if flag == "--version" => return writeln!(io::stdout(), "codex-cli {VERSION}"),
        ([_], "crash") => {
            return Err(io::Error::other("\x1b[31mthe stand-in was told to crash\x1b[0m"));
        }
        ([_], "silent") => {
            eprintln!("the stand-in was told to be silent");
            sleep_for_ever()
        }
        ([command], _) if command == "app-server" => {}
        _ => {
            return Err(io::Error::other(
                "the stand-in takes `app-server [-c SETTING]` or `--version`",
            ));
        }
    }
    let server = Arc::new(StandIn { fault, ..StandIn::default() });
    for line in io::stdin().lock().lines() {
        // Codex gives no reply to a line that does not parse.
        let Ok(frame) = serde_json::from_str::<Value>(&line?) else { continue };
        if server.is_frozen.load(Ordering::SeqCst) {
            sleep_for_ever();
        }
        match (frame.get("id"), frame["method"].as_str()) {
            (Some(id), Some(method)) => match server.call(id, method, &frame["params"]) {
                Ok(Some(result)) => send(&json!({"id": id, "result": result})),
                Ok(None) => {}
                Err((code, message)) => {
                    send(&json!({"id": id, "error": {"code": code, "message": message}}))
                }
            },
            (Some(id), None) => drop(
                lock(&server.waiting)
                    .remove(&id.to_string())
                    .map(|turn| turn.send(Some(frame.clone()))),
            ),
            (None, _) => {}
        }
    }
    if server.is_frozen.load(Ordering::SeqCst) {
        sleep_for_ever();
    }
    Ok(())
}

#[derive(Default)]
struct StandIn {
    fault: String,
    is_initialized: AtomicBool,
    is_frozen: AtomicBool,
    threads: Mutex<HashMap<String, StandInThread>>,
    requests: AtomicU64,
    /// The turn that waits for the answer to each of our requests. `None` interrupts it.
    waiting: Mutex<HashMap<String, mpsc::Sender<Option<Value>>>>,
}

#[derive(Default)]
struct StandInThread {
    /// Its turns as `thread/turns/list` gives them, oldest first.
    history: Vec<Value>,
    running: Option<(String, mpsc::Sender<Option<Value>>)>,
    has_misbehaved: bool,
    withheld: Option<Value>,
}

type MethodResult = Result<Option<Value>, (i64, String)>;

fn invalid(message: impl Into<String>) -> (i64, String) {
    (INVALID_REQUEST, message.into())
}

impl StandIn {
    fn call(self: &Arc<Self>, id: &Value, method: &str, params: &Value) -> MethodResult {
        strict::check(method, params).map_err(|why| invalid(format!("Invalid request: {why}")))?;
        let was_initialized =
            self.is_initialized.fetch_or(method == "initialize", Ordering::SeqCst);
        let thread = params["threadId"].as_str().unwrap_or_default();
        Ok(Some(match (method, was_initialized) {
            ("initialize", true) => return Err(invalid("Already initialized")),
            ("initialize", false) => json!({"userAgent": format!("client/{VERSION} (stand-in)")}),
            (_, false) => return Err(invalid("Not initialized")),
            ("account/read", _) => {
                json!({"account": null, "requiresOpenaiAuth": self.fault == "logged-out"})
            }
            ("config/read", _) => json!({"config": {}, "origins": {}, "layers": []}),
            ("model/list" | "thread/loaded/list" | "skills/list" | "mcpServerStatus/list", _) => {
                json!({"data": [], "nextCursor": null})
            }
            ("command/exec", _) if self.fault == "no-sandbox" => {
                json!({"exitCode": 1, "stdout": "", "stderr": "bwrap: No permissions to create a new namespace"})
            }
            ("command/exec", _) => json!({"exitCode": 0, "stdout": "", "stderr": ""}),
            ("thread/start", _) => self.open(uuid::Uuid::new_v4().to_string(), Vec::new(), params),
            ("thread/resume", _) => {
                let loaded = lock(&self.threads).get(thread).map(|thread| thread.history.clone());
                let saved =
                    || serde_json::from_slice(&std::fs::read(history_file(thread)?).ok()?).ok();
                let history = loaded.or_else(saved).filter(|history| !history.is_empty());
                self.open(
                    thread.into(),
                    history.ok_or_else(|| {
                        invalid(format!("no rollout found for thread id {thread}"))
                    })?,
                    params,
                )
            }
            ("turn/start", _) => return self.start_turn(id, thread, params),
            _ => self.call_on_thread(
                method,
                lock(&self.threads).get(thread).ok_or_else(|| invalid("thread not found"))?,
                params,
            )?,
        }))
    }

    fn call_on_thread(
        &self,
        method: &str,
        thread: &StandInThread,
        params: &Value,
    ) -> Result<Value, (i64, String)> {
        match (method, &thread.running) {
            ("thread/turns/list", _) => Ok(
                json!({"data": Value::from_iter(thread.history.iter().rev().cloned()), "nextCursor": null}),
            ),
            ("turn/steer", _) => Err(invalid("the active turn cannot be steered")),
            ("turn/interrupt", Some((turn, signals)))
                if params["turnId"] == *turn || params["turnId"] == "" =>
            {
                let _ = signals.send(None);
                Ok(json!({}))
            }
            ("turn/interrupt", _) if params["turnId"] != "" => {
                Err(invalid("no active turn to interrupt"))
            }
            _ => Ok(json!({})),
        }
    }

    fn open(&self, id: String, mut history: Vec<Value>, params: &Value) -> Value {
        let mut threads = lock(&self.threads);
        history
            .iter_mut()
            .filter(|turn| turn["status"] == "inProgress")
            .for_each(|turn| turn["status"] = "interrupted".into());
        let thread = threads
            .entry(id.clone())
            .or_insert(StandInThread { history, ..StandInThread::default() });
        let status = if thread.running.is_some() { "active" } else { "idle" };
        let sandbox = match params["sandbox"].as_str() {
            Some("workspace-write") => "workspaceWrite",
            Some("danger-full-access") => "dangerFullAccess",
            _ => "readOnly",
        };
        json!({
            "thread": {"id": id, "status": {"type": status}}, "model": "stand-in", "sandbox": {"type": sandbox},
            "approvalPolicy": params["approvalPolicy"].as_str().unwrap_or("never"), "cwd": params["cwd"].as_str().unwrap_or("/"),
        })
    }

    fn start_turn(
        self: &Arc<Self>,
        request: &Value,
        thread_id: &str,
        params: &Value,
    ) -> MethodResult {
        let texts: Vec<_> =
            list(&params["input"]).iter().filter_map(|part| part["text"].as_str()).collect();
        let text = texts.join("\n");
        let mut threads = lock(&self.threads);
        let thread = threads.get_mut(thread_id).ok_or_else(|| invalid("thread not found"))?;
        if let Some((running, _)) = &thread.running {
            // Codex folds the message into the running turn.
            return Ok(Some(json!({"turn": {"id": running, "status": "inProgress", "items": []}})));
        }
        if matches!(text.as_str(), "overload" | "ignore")
            && !std::mem::replace(&mut thread.has_misbehaved, true)
        {
            return if text == "ignore" {
                Ok(None)
            } else {
                Err((OVERLOADED, "Server overloaded; retry later.".into()))
            };
        }
        let (turn, (sender, signals)) = (uuid::Uuid::new_v4().to_string(), mpsc::channel());
        thread.running = Some((turn.clone(), sender.clone()));
        let late_ending = thread.withheld.take();
        drop(threads);

        let reply = json!({"id": request, "result": {"turn": {"id": turn, "status": "inProgress", "items": []}}});
        let message = json!({"type": "userMessage", "id": turn, "clientId": params["clientUserMessageId"], "content": params["input"]});
        let stage = Stage::new(self.clone(), thread_id, turn, (sender, signals));
        thread::spawn(move || {
            if !matches!(text.as_str(), "early" | "unanswered") {
                send(&reply);
            }
            stage.play(&text, message, late_ending);
            if text == "early" {
                send(&reply);
            }
        });
        Ok(None)
    }

    /// Changes a thread, and saves its history.
    fn record(&self, id: &str, change: impl FnOnce(&mut StandInThread)) {
        if let Some(thread) = lock(&self.threads).get_mut(id) {
            change(thread);
            history_file(id)
                .map(|file| std::fs::write(file, Value::from(thread.history.clone()).to_string()));
        }
    }
}

fn history_file(thread: &str) -> Option<std::path::PathBuf> {
    let folder = std::path::Path::new(&std::env::var_os("CODEX_HOME")?).join("stand-in");
    folder.is_dir().then(|| folder.join(thread))
}

fn send(frame: &Value) {
    write(line(frame).as_bytes());
}

/// With its members in codex's order.
fn line(frame: &Value) -> String {
    let names = ["method", "id", "params", "result", "error", "emittedAtMs"];
    let members = names.iter().filter_map(|name| Some(format!("\"{name}\":{}", frame.get(name)?)));
    format!("{{{}}}\n", Vec::from_iter(members).join(","))
}

fn write(bytes: &[u8]) {
    let mut stdout = io::stdout().lock();
    if stdout.write_all(bytes).and_then(|()| stdout.flush()).is_err() {
        std::process::exit(0);
    }
}

fn sleep_for_ever() -> ! {
    loop {
        thread::park();
    }
}
