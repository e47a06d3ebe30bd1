//! The promises that every test is held to, whatever it is about.

use std::{
    collections::{HashMap, HashSet},
    process::Command,
    sync::{Arc, LazyLock, Mutex},
};

use serde_json::Value;
use turnwire::{Config, Listing, Service, wire::codex::Schema};

use super::{Engine, Lab, Transcript};

/// Every prompt that left the queue, and every ask, has ended exactly once.
pub async fn transcripts(lab: &Lab) {
    let entries = std::fs::read_dir(lab.root()).unwrap().map(|entry| entry.unwrap().path());
    for folder in
        entries.filter(|folder| folder.join("host.lock").exists() && !folder.ends_with("data"))
    {
        audit(Config::new(folder).environment(lab.environment())).await;
    }
    audit(lab.config()).await;
}

async fn audit(config: Config) {
    let service = Service::open(config).await.unwrap();
    for info in service.sessions(Listing::newest(usize::MAX)).await.unwrap() {
        let transcript = Transcript::of(&service.session(&info.id).await.unwrap()).await;
        let (mut open, mut ended) = (HashSet::new(), HashSet::new());
        let mut is_live = false;
        for event in &transcript.0 {
            let (kind, payload) = (event["kind"].as_str().unwrap(), &event["payload"]);
            let turn = format!("turn {}", event["turn"]);
            let (ask, item) = (
                format!("ask {}", payload["id"]),
                format!("item {} {}", event["agent"], payload["id"]),
            );
            let holds = match kind {
                "input" => open.insert(turn),
                "turn_start" => {
                    open.insert(turn.clone());
                    !ended.contains(&turn) && ended.insert(format!("start of {turn}"))
                }
                "turn_result" => {
                    open.remove(&turn);
                    ended.insert(turn)
                }
                "approval_request" => !ended.contains(&ask) && open.insert(ask),
                "approval_resolved" => open.remove(&ask) && ended.insert(ask),
                "tool_call" => open.insert(item),
                "tool_result" => open.remove(&item) && ended.insert(item),
                "text" | "thought" => ended.insert(item),
                "text_delta" | "tool_delta" => !ended.contains(&item),
                "lifecycle" => {
                    std::mem::replace(&mut is_live, payload["phase"] == "started") != is_live
                }
                _ => true,
            };
            assert!(holds, "this event is out of place: {event}\n{transcript}");
        }
        assert!(
            !is_live && open.len() as u64 == info.queued,
            "these never ended: {open:?}\n{transcript}"
        );
        assert!(transcript.0.is_sorted_by(|a, b| a["seq"].as_u64() < b["seq"].as_u64()));
    }
    service.shutdown().await;
}

/// Every frame that we sent fits the schema of the codex that got it.
pub fn frames(lab: &Lab) {
    if !matches!(lab.engine, Engine::Codex(_) | Engine::LoggedIn(_) | Engine::LocalModel)
        || lab.sends_bad_frames.get()
    {
        return;
    }
    let schema = schema(lab);
    let mut requests = HashMap::new();
    for (connection, is_ours, text) in lab.frames() {
        // A kill can cut the last line of the record.
        let Ok(frame) = serde_json::from_str::<Value>(&text) else { continue };
        let request = (connection, frame["id"].to_string());
        let fit = match (is_ours, frame["method"].as_str()) {
            (true, Some(method)) => schema.check_call(method, &frame["params"]),
            (true, None) => schema
                .check_answer(requests.get(&request).map_or("", String::as_str), &frame["result"]),
            (false, Some(method)) if frame.get("id").is_some() => {
                requests.insert(request, method.to_owned());
                Ok(())
            }
            (false, _) => Ok(()),
        };
        assert_eq!(fit, Ok(()), "{text:.2000}");
    }
}

/// The schema that this codex generates.
pub fn schema(lab: &Lab) -> Arc<Schema> {
    static SCHEMAS: LazyLock<Mutex<HashMap<String, Arc<Schema>>>> = LazyLock::new(Mutex::default);
    let generate = || {
        let folder = lab.outside("schema");
        let mut codex = Command::new(&lab.binary);
        let output = codex
            .env_clear()
            .envs(turnwire::testkit::Rig::environment(lab))
            .args(Schema::ARGUMENTS)
            .arg(&folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        Arc::new(
            Schema::parse(&std::fs::read_to_string(folder.join(Schema::FILE_NAME)).unwrap())
                .unwrap(),
        )
    };
    SCHEMAS.lock().unwrap().entry(lab.engine.release()).or_insert_with(generate).clone()
}
