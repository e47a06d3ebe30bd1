//! What the stand-in does in one turn.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Write},
    sync::{Arc, atomic::Ordering, mpsc},
};

use serde_json::{Value, json};

use super::{StandIn, line, lock, send, sleep_for_ever, write};

const MIB: usize = 1 << 20;
const WORD: &str = "word ";
const LINE: &str = "compiling one more unit of the build...........................\n";
/// Marks where raw bytes go into a frame.
const HOLE: &str = "@@";

type Signals = (mpsc::Sender<Option<Value>>, mpsc::Receiver<Option<Value>>);

pub struct Stage {
    server: Arc<StandIn>,
    thread: String,
    turn: String,
    signals: Signals,
    items: u64,
}

struct Interrupted;

type Scene<T = ()> = Result<T, Interrupted>;

impl Stage {
    pub fn new(server: Arc<StandIn>, thread: &str, turn: String, signals: Signals) -> Self {
        Self { server, thread: thread.into(), turn, signals, items: 0 }
    }

    pub fn play(mut self, text: &str, message: Value, late_ending: Option<Value>) {
        let turn = json!({"id": self.turn, "status": "inProgress", "items": [message]});
        self.server.record(&self.thread, |thread| thread.history.push(turn));
        self.notify(
            "turn/started",
            json!({"turn": {"id": self.turn, "status": "inProgress", "items": []}}),
        );
        self.notify("item/started", json!({"item": message}));
        self.notify("item/completed", json!({"item": message}));
        late_ending.iter().for_each(send);

        let status = if self.scene(text).is_ok() { "completed" } else { "interrupted" };
        let ending = self.frame(
            "turn/completed",
            json!({"turn": {"id": self.turn, "status": status, "items": []}}),
        );
        self.server.record(&self.thread, |thread| {
            if let Some(turn) = thread.history.last_mut() {
                turn["status"] = status.into();
            }
            (thread.running, thread.withheld) =
                (None, (text == "withhold").then(|| ending.clone()));
        });
        self.notify("thread/status/changed", json!({"status": {"type": "idle"}}));
        if text != "withhold" {
            send(&ending);
        }
    }

    fn scene(&mut self, text: &str) -> Scene {
        let (name, size) = text.split_once(' ').unwrap_or((text, "1"));
        let Ok(size) = size.parse::<usize>() else { return self.say(text) };
        match name {
            "deltas" => return self.deltas(size),
            "output" => self.output(size)?,
            "messages" => {
                (0..size).for_each(|number| drop(self.say_unrecorded(&prose(&self.turn, number))))
            }
            "items" => (0..size).try_for_each(|_| self.command(false))?,
            "approvals" => (0..size).try_for_each(|_| self.command(true))?,
            "bigframe" => {
                let id = self.begin_message();
                self.end_message(&id, &LINE.repeat(size * MIB / LINE.len()));
            }
            "bigrequest" => drop(self.ask(
                "item/commandExecution/requestApproval",
                json!({"command": "x".repeat(size * MIB)}),
            )?),
            "deep" => {
                let item = json!({"type": "mcpToolCall", "id": "deep", "arguments": HOLE});
                let frame = self.frame("item/started", json!({"item": item})).to_string() + "\n";
                write(frame.replace("\"@@\"", &("[".repeat(size) + &"]".repeat(size))).as_bytes());
            }
            "junk" => self.junk(),
            "unknown" => self.unknown()?,
            "stderr" => (0..size).for_each(|_| {
                drop(io::stderr().write_all(LINE.repeat(MIB / LINE.len()).as_bytes()))
            }),
            "secret" => {
                let question = |id: &str, secret: bool| json!({"id": id, "header": id, "question": id, "isSecret": secret});
                self.ask(
                    "item/tool/requestUserInput",
                    json!({"questions": [question("user", false), question("pin", true)]}),
                )?;
            }
            "wait" => return self.signals.1.recv().map_or(Ok(()), |_| Err(Interrupted)),
            "deaf" => sleep_for_ever(),
            "freeze" => {
                self.server.is_frozen.store(true, Ordering::SeqCst);
                sleep_for_ever()
            }
            "die" => self.die(),
            "overload" | "ignore" | "unanswered" | "early" | "withhold" => {}
            _ => return self.say(text),
        }
        self.say("done")
    }

    fn deltas(&mut self, count: usize) -> Scene {
        let id = self.begin_message();
        self.flood(
            &self.frame("item/agentMessage/delta", json!({"itemId": id, "delta": WORD})),
            count,
        )?;
        self.end_message(&id, &WORD.repeat(count));
        Ok(())
    }

    fn output(&mut self, mebibytes: usize) -> Scene {
        let (item, chunk) = (self.begin_command(), LINE.repeat(64));
        let delta = self.frame(
            "item/commandExecution/outputDelta",
            json!({"itemId": item["id"], "delta": chunk}),
        );
        self.flood(&delta, mebibytes * MIB / chunk.len())?;
        self.end_command(item, "completed", &chunk);
        Ok(())
    }

    fn flood(&self, frame: &Value, count: usize) -> Scene {
        let line = line(frame);
        let per_block = (256 << 10) / line.len() + 1;
        let block = line.repeat(per_block);
        for sent in (0..count).step_by(per_block) {
            self.check_interrupt()?;
            write(&block.as_bytes()[..line.len() * per_block.min(count - sent)]);
        }
        Ok(())
    }

    fn command(&mut self, needs_approval: bool) -> Scene {
        self.check_interrupt()?;
        let item = self.begin_command();
        let params = json!({"itemId": item["id"], "command": item["command"], "cwd": item["cwd"]});
        if needs_approval
            && self.ask("item/commandExecution/requestApproval", params)?["result"]["decision"]
                != "accept"
        {
            self.end_command(item, "declined", "")
        } else {
            self.end_command(item, "completed", LINE)
        }
        Ok(())
    }

    fn junk(&mut self) {
        write(b"warning: this line is not JSON\n");
        for damaged in [&b"a\xff\xfeb"[..], "a\u{2028}b".as_bytes(), br"a\ud83db"] {
            let item = json!({"type": "agentMessage", "id": self.begin_message(), "text": HOLE});
            let frame = self.frame("item/completed", json!({"item": item})).to_string() + "\n";
            let (before, after) = frame.split_once(HOLE).unwrap_or_default();
            write(&[before.as_bytes(), damaged, after.as_bytes()].concat());
        }
    }

    fn unknown(&mut self) -> Scene {
        self.notify("item/hologram/flickered", json!({}));
        for method in ["item/started", "item/completed"] {
            self.notify(
                method,
                json!({"item": {"type": "hologram", "id": "h", "status": {"depth": 3}}}),
            );
        }
        let item = self.begin_command();
        self.end_command(item, "teleported", "");
        let code = self.ask("item/hologram/requestApproval", json!({}))?["error"]["code"].take();
        self.say(&format!("the unknown request got {code}"))
    }

    fn die(&mut self) -> ! {
        let id = self.begin_message();
        let delta = |text: &str| {
            self.frame("item/agentMessage/delta", json!({"itemId": id, "delta": text}))
        };
        send(&delta("half an "));
        send(&delta("answer"));
        write(&delta("never finished").to_string().as_bytes()[..60]);
        eprintln!("fatal: the stand-in was told to die");
        std::process::exit(3)
    }

    fn say(&mut self, text: &str) -> Scene {
        let item = self.say_unrecorded(text);
        self.server.record(&self.thread, |thread| {
            if let Some(items) =
                thread.history.last_mut().and_then(|turn| turn["items"].as_array_mut())
            {
                items.push(item);
            }
        });
        Ok(())
    }

    /// For floods: recording a message writes the thread's whole history.
    fn say_unrecorded(&mut self, text: &str) -> Value {
        let id = self.begin_message();
        self.notify("item/agentMessage/delta", json!({"itemId": id, "delta": text}));
        self.end_message(&id, text)
    }

    fn begin_message(&mut self) -> String {
        let id = self.item_id();
        self.notify(
            "item/started",
            json!({"item": {"type": "agentMessage", "id": id, "text": ""}}),
        );
        id
    }

    fn end_message(&self, id: &str, text: &str) -> Value {
        let item = json!({"type": "agentMessage", "id": id, "text": text});
        self.notify("item/completed", json!({"item": item}));
        item
    }

    fn begin_command(&mut self) -> Value {
        let item = json!({
            "type": "commandExecution", "id": self.item_id(), "command": "make", "cwd": "/", "status": "inProgress",
            "commandActions": [{"type": "unknown", "command": "make"}], "source": "agent",
            "processId": null, "aggregatedOutput": null, "exitCode": null, "durationMs": null,
        });
        self.notify("item/started", json!({"item": item}));
        item
    }

    fn end_command(&self, mut item: Value, status: &str, output: &str) {
        (item["status"], item["aggregatedOutput"]) = (status.into(), output.into());
        item["exitCode"] = (status == "completed").then_some(0).into();
        self.notify("item/completed", json!({"item": item}));
    }

    fn item_id(&mut self) -> String {
        self.items += 1;
        format!("{:.8}_{}", self.turn, self.items)
    }

    /// Sends a request, and gives the whole frame that answers it.
    fn ask(&self, method: &str, params: Value) -> Scene<Value> {
        let id = self.server.requests.fetch_add(1, Ordering::SeqCst);
        lock(&self.server.waiting).insert(id.to_string(), self.signals.0.clone());
        let mut frame = self.frame(method, params);
        frame["id"] = id.into();
        send(&frame);
        let answer = self.signals.1.recv().ok().flatten();
        self.notify("serverRequest/resolved", json!({"requestId": id}));
        answer.ok_or(Interrupted)
    }

    fn check_interrupt(&self) -> Scene {
        self.signals.1.try_recv().map_or(Ok(()), |_| Err(Interrupted))
    }

    fn notify(&self, method: &str, params: Value) {
        send(&self.frame(method, params));
    }

    fn frame(&self, method: &str, mut params: Value) -> Value {
        (params["threadId"], params["turnId"]) =
            (self.thread.clone().into(), self.turn.clone().into());
        let mut frame = json!({"method": method, "emittedAtMs": 1_800_000_000_000_u64});
        frame["params"] = params;
        frame
    }
}

/// Twenty words from `w1` to `w99999`, each about as frequent as the word of that rank in a language.
fn prose(turn: &str, message: usize) -> String {
    let word = |place: usize| {
        let mut hasher = DefaultHasher::new();
        (turn, message, place).hash(&mut hasher);
        format!("w{:.0} ", 1e5_f64.powf(hasher.finish() as f64 / u64::MAX as f64).floor())
    };
    (0..20).map(word).collect()
}
