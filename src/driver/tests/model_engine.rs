//! A model of codex as it was measured, which moves one small step at a time.

use std::collections::VecDeque;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

const THREAD: &str = "thread";

#[derive(Default)]
pub struct ModelEngine {
    /// Frames that we have not read yet.
    pub sent: VecDeque<Value>,
    /// Survives the process.
    pub history: Vec<Value>,
    /// The model's memory, which survives too, as the lines of codex's file.
    rollout: Vec<Value>,
    /// Prompts that a death took out of the memory again, perhaps after they were reported.
    pub forgotten: Vec<Value>,
    running: Option<ModelTurn>,
    serial: u32,
}

#[derive(Default)]
struct ModelTurn {
    id: String,
    is_started: bool,
    is_ours: bool,
    /// The ids of user messages that are not recorded yet. An interrupt or a death loses them.
    waiting: VecDeque<Value>,
    /// One that is in the memory and not yet in the history.
    unlisted: Option<Value>,
    message: Option<(String, String)>,
    request: Option<Value>,
}

impl ModelEngine {
    /// The prompts that the model remembers, in order.
    pub fn prompts(&self) -> Vec<&str> {
        self.rollout
            .iter()
            .filter_map(|line| line["payload"]["content"][0]["text"].as_str())
            .collect()
    }

    pub fn die(&mut self, random: &mut fastrand::Rng) {
        self.running.iter_mut().for_each(|turn| turn.unlisted = None);
        // The file lags behind the frames.
        for _ in 0..random.choice([0, 0, 1, 1, 2, 4]).unwrap() {
            self.lose_last_line();
        }
        self.end("interrupted");
        self.sent.clear();
    }

    fn lose_last_line(&mut self) {
        // A thread whose first turn is gone cannot be resumed, which is another test's matter.
        let can_lose = |turn: &&mut ModelTurn| turn.is_started && self.rollout.len() > 1;
        let Some(turn) = self.running.as_mut().filter(can_lose) else { return };
        let payload = &self.rollout.pop().unwrap()["payload"];
        match payload["type"].as_str() {
            Some("task_started") => {
                turn.is_started = false;
                self.history.pop();
            }
            Some("item_completed") => {
                self.history.last_mut().unwrap()["items"].as_array_mut().unwrap().pop();
            }
            _ => self.forgotten.extend(payload.pointer("/content/0/text").cloned()),
        }
    }

    pub fn read(&mut self, frame: &Value, random: &mut fastrand::Rng) {
        let (id, params) = (&frame["id"], &frame["params"]);
        let Some(method) = frame["method"].as_str() else { return self.answered(frame) };
        if id.is_null() {
            return;
        } else if random.u8(..30) == 0 {
            return self
                .sent
                .push_back(json!({"id": id, "error": {"code": -32001, "message": "overloaded"}}));
        }
        let outcome = self.call(method, params, random);
        self.sent.push_back(match outcome {
            Ok(result) => json!({"id": id, "result": result}),
            Err(message) => json!({"id": id, "error": {"code": -32600, "message": message}}),
        });
        match (method, &self.running) {
            ("thread/resume", Some(ModelTurn { request: Some(request), .. })) => {
                self.sent.push_back(request.clone())
            }
            ("turn/interrupt", Some(turn))
                if params["turnId"] == "" || params["turnId"] == turn.id =>
            {
                self.end("interrupted")
            }
            _ => {}
        }
    }

    fn call(
        &mut self,
        method: &str,
        params: &Value,
        random: &mut fastrand::Rng,
    ) -> Result<Value, &'static str> {
        let fresh = self.fresh("turn");
        Ok(match (method, &mut self.running) {
            ("thread/resume", None) if self.history.is_empty() => return Err("no rollout found"),
            ("thread/start" | "thread/resume", running) => {
                let status = if running.is_some() { "active" } else { "idle" };
                json!({"thread": {"id": THREAD, "path": "/rollout", "status": {"type": status}}, "model": "m", "sandbox": {"type": "readOnly"}})
            }
            ("fs/readFile", _) => {
                let file = String::from_iter(self.rollout.iter().map(|line| format!("{line}\n")));
                json!({"dataBase64": BASE64_STANDARD.encode(file)})
            }
            ("command/exec", _) => json!({"exitCode": 0, "stdout": "{}\n", "stderr": ""}),
            ("thread/turns/list", _) => {
                let skipped = params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
                let page = Vec::from_iter(self.history.iter().rev().skip(skipped).take(2));
                json!({"data": page, "nextCursor": (skipped + 2 < self.history.len()).then(|| (skipped + 2).to_string())})
            }
            ("turn/start", Some(turn)) => {
                assert!(
                    !turn.is_ours,
                    "turn/start was sent to a thread that is busy with our own prompt"
                );
                turn.waiting.push_back(params["clientUserMessageId"].clone());
                // Codex 0.177 names the running turn, and 0.147 one that never starts.
                json!({"turn": {"id": if random.bool() { &turn.id } else { &fresh }}})
            }
            ("turn/start", None) => {
                let waiting = [params["clientUserMessageId"].clone()].into();
                self.running = Some(ModelTurn {
                    id: fresh.clone(),
                    is_ours: true,
                    waiting,
                    ..ModelTurn::default()
                });
                json!({"turn": {"id": fresh}})
            }
            ("turn/steer", Some(turn)) if params["expectedTurnId"] == turn.id => {
                turn.waiting.push_back(params["clientUserMessageId"].clone());
                json!({})
            }
            ("turn/steer", _) => return Err("no active turn"),
            ("thread/archive", _) => {
                self.end("interrupted");
                json!({})
            }
            _ => json!({}),
        })
    }

    fn answered(&mut self, frame: &Value) {
        if self
            .running
            .as_mut()
            .and_then(|turn| turn.request.take_if(|request| request["id"] == frame["id"]))
            .is_some()
        {
            self.notify("serverRequest/resolved", json!({"requestId": frame["id"]}));
        }
    }

    pub fn start_own_turn(&mut self) {
        if self.running.is_none() && !self.history.is_empty() {
            self.running = Some(ModelTurn { id: self.fresh("turn"), ..ModelTurn::default() });
        }
    }

    /// One step of the running turn. Says whether it could take one.
    pub fn work(&mut self, random: &mut fastrand::Rng) -> bool {
        let (item, request_id) = (self.fresh("item"), self.serial);
        let Some(turn) = self.running.as_mut().filter(|turn| turn.request.is_none()) else {
            return false;
        };
        let id = turn.id.clone();
        if !std::mem::replace(&mut turn.is_started, true) {
            self.history.push(json!({"id": id, "status": "inProgress", "items": []}));
            self.rollout.push(
                json!({"type": "event_msg", "payload": {"type": "task_started", "turn_id": id}}),
            );
            // Codex leaves this out of a turn that is aborted early.
            let context = json!({"type": "turn_context", "payload": {"turn_id": id}});
            self.rollout.extend(random.bool().then_some(context));
            self.notify("turn/started", json!({"turn": {"id": id}}));
        } else if let Some((message, text)) = turn.message.take() {
            if random.bool() {
                turn.message = Some((message.clone(), format!("{text}{item} ")));
                self.notify(
                    "item/agentMessage/delta",
                    json!({"itemId": message, "delta": format!("{item} ")}),
                );
            } else {
                self.complete(json!({"type": "agentMessage", "id": message, "text": text}));
            }
        } else if turn.unlisted.is_none()
            && let Some(client_id) = turn.waiting.pop_front()
        {
            let message =
                json!({"role": "user", "content": [{"text": turn.unlisted.insert(client_id)}]});
            self.rollout.push(json!({"type": "response_item", "payload": message}));
        } else if let Some(client_id) = turn.unlisted.take() {
            self.complete(json!({"type": "userMessage", "id": item, "clientId": client_id}));
        } else {
            match random.u8(..8) {
                0..3 => {
                    turn.message = Some((item.clone(), String::new()));
                    self.notify(
                        "item/started",
                        json!({"item": {"type": "agentMessage", "id": item}}),
                    );
                }
                3..5 => {
                    let params = json!({"threadId": THREAD, "turnId": id, "itemId": item});
                    let request = json!({"method": "item/commandExecution/requestApproval", "id": request_id, "params": params});
                    self.sent.push_back(turn.request.insert(request).clone());
                }
                ending => {
                    self.end(if ending == 5 { "failed" } else { "completed" });
                    // Now and then the ending is withheld.
                    self.sent.pop_back_if(|_| random.u8(..8) == 0);
                }
            }
        }
        true
    }

    fn complete(&mut self, item: Value) {
        self.rollout.push(json!({"type": "event_msg", "payload": {"type": "item_completed"}}));
        let turn = self.history.last_mut().unwrap();
        turn["items"].as_array_mut().unwrap().push(item.clone());
        let params = json!({"turnId": turn["id"], "item": item});
        self.notify("item/completed", params);
    }

    fn end(&mut self, status: &str) {
        if let Some(client_id) = self.running.as_mut().and_then(|turn| turn.unlisted.take()) {
            self.complete(json!({"type": "userMessage", "id": "last", "clientId": client_id}));
        }
        let Some(turn) = self.running.take() else { return };
        if turn.is_started {
            self.history.last_mut().unwrap()["status"] = status.into();
        }
        self.notify("thread/status/changed", json!({"status": {"type": "idle"}}));
        self.notify("turn/completed", json!({"turn": {"id": turn.id, "status": status}}));
    }

    fn notify(&mut self, method: &str, mut params: Value) {
        params["threadId"] = THREAD.into();
        self.sent.push_back(json!({"method": method, "params": params}));
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}{}", self.serial)
    }
}
