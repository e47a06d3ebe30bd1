//! Plays a script as the event stream of each API.

use std::{io, thread, time::Duration};

use serde_json::{Value, json};

use super::{Client, ModelRequest, request::Api, script::ScriptStep};

const THOUGHT: &str = "Let me think.";

pub struct Response<'a> {
    client: &'a mut dyn Client,
    api: Api,
    has_phases: bool,
    /// The number of the content block being sent.
    block: u32,
}

impl<'a> Response<'a> {
    pub fn new(client: &'a mut dyn Client, request: &ModelRequest) -> Self {
        Self { client, api: request.api, has_phases: request.is_logged_in, block: 0 }
    }

    pub fn play(&mut self, steps: Vec<ScriptStep>) -> io::Result<()> {
        match steps.first() {
            Some(ScriptStep::Fail { status, code, resets_at }) => {
                return refuse(self.client, *status, code, *resets_at);
            }
            Some(ScriptStep::Reject { status, headers, body }) => {
                return whole(self.client, *status, headers, body);
            }
            _ => {}
        }
        let phase =
            if steps.iter().any(ScriptStep::is_call) { "commentary" } else { "final_answer" };
        let phase = self.has_phases.then_some(phase);
        let limits = String::from_iter(steps.first().and_then(limit_headers));
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n{limits}Connection: close\r\n\r\n"
        );
        self.client.write_all(head.as_bytes())?;
        let (id, usage) =
            (fresh_id("resp"), json!({"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}));
        match self.api {
            Api::Responses => self.emit("response.created", json!({"response": {"id": id}}))?,
            Api::Messages => {
                let message = json!({"id": id, "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage});
                self.emit("message_start", json!({"message": message}))?;
            }
            Api::Chat | Api::Gemini => {}
        }
        let mut has_called = false;
        for step in steps {
            has_called = step.is_call();
            match step {
                ScriptStep::Say(text) => self.message(phase, [text].into_iter(), Duration::ZERO)?,
                ScriptStep::SayAs(phase, text) => {
                    self.message(Some(phase), [text].into_iter(), Duration::ZERO)?
                }
                ScriptStep::Stream(count, pause) => {
                    self.message(phase, (0..count).map(|n| format!("{n} ")), pause)?
                }
                ScriptStep::Used(_) => {}
                ScriptStep::Think => self.think()?,
                ScriptStep::Search(query) => self.search(&query)?,
                ScriptStep::Call { tool, arguments } => self.call(&tool, &arguments.to_string())?,
                ScriptStep::JavaScript(source) => {
                    self.item("done", &json!({"type": "custom_tool_call", "call_id": fresh_id("call"), "name": "exec", "input": source}))?;
                }
                ScriptStep::Hang => return self.client.read(&mut [0]).map(drop),
                ScriptStep::Abort { code, message } => {
                    let error = json!({"type": code, "code": code, "message": message});
                    return match self.api {
                        Api::Responses => self.emit(
                            "response.failed",
                            json!({"response": {"id": id, "error": error}}),
                        ),
                        _ => self.emit("error", json!({"error": error})),
                    };
                }
                ScriptStep::Cut | ScriptStep::Fail { .. } | ScriptStep::Reject { .. } => {
                    return Ok(());
                }
            }
            if has_called {
                break;
            }
        }
        match self.api {
            Api::Responses => {
                self.emit("response.completed", json!({"response": {"id": id, "usage": usage}}))
            }
            Api::Messages => {
                self.emit("message_delta", json!({"delta": {"stop_reason": if has_called { "tool_use" } else { "end_turn" }}, "usage": usage}))?;
                self.emit("message_stop", json!({}))
            }
            Api::Gemini => {
                let candidate = json!({"content": {"role": "model", "parts": [{"text": ""}]}, "finishReason": "STOP"});
                let usage = json!({"promptTokenCount": 10, "cachedContentTokenCount": 4, "candidatesTokenCount": 5, "totalTokenCount": 15});
                self.data(&json!({"candidates": [candidate], "usageMetadata": usage}))
            }
            Api::Chat => {
                let choice = json!({"index": 0, "delta": {}, "finish_reason": if has_called { "tool_calls" } else { "stop" }});
                self.data(&json!({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}))
            }
        }
    }

    fn message(
        &mut self,
        phase: Option<&str>,
        chunks: impl Iterator<Item = String>,
        pause: Duration,
    ) -> io::Result<()> {
        let mut chunks = chunks.enumerate().map(|(number, chunk)| {
            thread::sleep(if number > 0 { pause } else { Duration::ZERO });
            chunk
        });
        match self.api {
            Api::Messages => self.content(
                json!({"type": "text", "text": ""}),
                chunks.map(|text| json!({"type": "text_delta", "text": text})),
            ),
            Api::Gemini => chunks.try_for_each(|text| self.part(json!({"text": text}))),
            Api::Chat => chunks.try_for_each(|text| self.choice(json!({"content": text}))),
            Api::Responses => {
                let mut item = json!({"type": "message", "role": "assistant", "id": fresh_id("msg"), "content": []});
                if let Some(phase) = phase {
                    item["phase"] = phase.into();
                }
                self.item("added", &item)?;
                let mut whole = String::new();
                for chunk in chunks {
                    whole += &chunk;
                    self.emit("response.output_text.delta", json!({"delta": chunk}))?;
                }
                item["content"] = json!([{"type": "output_text", "text": whole}]);
                self.item("done", &item)
            }
        }
    }

    fn think(&mut self) -> io::Result<()> {
        match self.api {
            Api::Messages => {
                let deltas = [
                    json!({"type": "thinking_delta", "thinking": THOUGHT}),
                    json!({"type": "signature_delta", "signature": "c2lnbmVk"}),
                ];
                self.content(
                    json!({"type": "thinking", "thinking": "", "signature": ""}),
                    deltas.into_iter(),
                )
            }
            Api::Gemini => self.part(json!({"thought": true, "text": THOUGHT})),
            Api::Chat => self.choice(json!({"reasoning_content": THOUGHT})),
            Api::Responses => {
                let mut item = json!({"type": "reasoning", "id": fresh_id("rs"), "summary": []});
                self.item("added", &item)?;
                self.emit("response.reasoning_summary_part.added", json!({"summary_index": 0}))?;
                self.emit(
                    "response.reasoning_summary_text.delta",
                    json!({"summary_index": 0, "delta": THOUGHT}),
                )?;
                item["summary"] = json!([{"type": "summary_text", "text": THOUGHT}]);
                self.item("done", &item)
            }
        }
    }

    fn search(&mut self, query: &str) -> io::Result<()> {
        let item = json!({"type": "web_search_call", "id": fresh_id("ws"), "status": "completed", "action": {"type": "search", "query": query}});
        self.item("added", &item).and_then(|()| self.item("done", &item))
    }

    fn call(&mut self, tool: &str, arguments: &str) -> io::Result<()> {
        let id = fresh_id("call");
        match self.api {
            Api::Messages => {
                let input = json!({"type": "input_json_delta", "partial_json": arguments});
                self.content(json!({"type": "tool_use", "id": id, "name": tool, "input": {}}), [input].into_iter())
            }
            Api::Gemini => {
                let arguments: Value = serde_json::from_str(arguments)?;
                self.part(json!({"functionCall": {"name": tool, "args": arguments}}))
            }
            Api::Chat => self.choice(json!({"tool_calls": [{"index": 0, "id": id, "type": "function", "function": {"name": tool, "arguments": arguments}}]})),
            Api::Responses => {
                let mut item = json!({"type": "function_call", "call_id": id, "name": tool, "arguments": arguments});
                if let Some((namespace, name)) = tool.rsplit_once('.') {
                    (item["namespace"], item["name"]) = (namespace.into(), name.into());
                }
                self.item("done", &item)
            }
        }
    }

    fn item(&mut self, stage: &str, item: &Value) -> io::Result<()> {
        self.emit(&format!("response.output_item.{stage}"), json!({"item": item}))
    }

    fn content(&mut self, block: Value, mut deltas: impl Iterator<Item = Value>) -> io::Result<()> {
        let index = self.block;
        self.block += 1;
        self.emit("content_block_start", json!({"index": index, "content_block": block}))?;
        deltas.try_for_each(|delta| {
            self.emit("content_block_delta", json!({"index": index, "delta": delta}))
        })?;
        self.emit("content_block_stop", json!({"index": index}))
    }

    fn choice(&mut self, delta: Value) -> io::Result<()> {
        self.data(&json!({"choices": [{"index": 0, "delta": delta}]}))
    }

    fn part(&mut self, part: Value) -> io::Result<()> {
        self.data(&json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]}))
    }

    fn emit(&mut self, kind: &str, mut event: Value) -> io::Result<()> {
        event["type"] = kind.into();
        self.client.write_all(format!("event: {kind}\ndata: {event}\n\n").as_bytes())
    }

    fn data(&mut self, event: &Value) -> io::Result<()> {
        self.client.write_all(format!("data: {event}\n\n").as_bytes())
    }
}

/// Gemini CLI also asks for a count of tokens, and which model suits a prompt.
pub fn side_reply(target: &str) -> Option<Value> {
    if target.contains(":countTokens") {
        return Some(json!({"totalTokens": 10}));
    }
    let choice = json!({"reasoning": "", "model_choice": "flash", "complexity_reasoning": "", "complexity_score": 1});
    let content = json!({"role": "model", "parts": [{"text": choice.to_string()}]});
    target
        .contains(":generateContent")
        .then(|| json!({"candidates": [{"content": content, "finishReason": "STOP"}]}))
}

pub fn refuse(
    client: &mut dyn Client,
    status: u16,
    code: &str,
    resets_at: Option<u64>,
) -> io::Result<()> {
    let quota = resets_at.map_or(String::new(), |at| {
        format!("x-codex-primary-used-percent: 100\r\nx-codex-primary-reset-at: {at}\r\n")
    });
    let body = json!({"type": "error", "error": {"message": format!("scripted {status}"), "type": code, "code": code, "resets_at": resets_at}});
    whole(client, status, &quota, &body.to_string())
}

/// A reply that is not a stream. Each of `headers` ends in CRLF.
pub fn whole(client: &mut dyn Client, status: u16, headers: &str, body: &str) -> io::Result<()> {
    let head = format!(
        "HTTP/1.1 {status} Scripted\r\nContent-Type: application/json\r\n{headers}Connection: close\r\n\r\n"
    );
    client.write_all(format!("{head}{body}").as_bytes())
}

fn fresh_id(prefix: &str) -> String {
    format!("{prefix}_{:08x}", uuid::Uuid::new_v4().as_fields().0)
}

/// Those of both makers.
fn limit_headers(step: &ScriptStep) -> Option<String> {
    let reset = crate::testkit::account::unix_seconds(std::time::SystemTime::now()) + 3600;
    let ScriptStep::Used(percent) = step else { return None };
    let (codex, claude, share) =
        ("x-codex-primary", "anthropic-ratelimit-unified", f64::from(*percent) / 100.0);
    Some(format!(
        "{codex}-used-percent: {percent}\r\n{codex}-window-minutes: 300\r\n{codex}-reset-at: {reset}\r\n\
         {claude}-status: allowed\r\n{claude}-representative-claim: five_hour\r\n{claude}-reset: {reset}\r\n\
         {claude}-5h-utilization: {share}\r\n{claude}-5h-reset: {reset}\r\n"
    ))
}
