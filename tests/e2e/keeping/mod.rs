//! `--keep`: turns that outlive the daemon.

pub mod chaos;
pub mod endings;
pub mod limits;
pub mod turns;

use serde_json::{Value, json};

use crate::{
    http::{
        client::{Api, text},
        server::Serving,
    },
    support::{Lab, Transcript, eventually, processes},
};

/// A command that waits until the gate is opened. Its files are in a folder that git ignores.
const GATE: &str =
    "mkdir -p data; echo once >> data/reached; until test -e data/gate; do sleep 0.05; done";

impl Lab {
    pub async fn keeping(&self) -> Serving {
        self.serve(&["--keep", "10m"]).await
    }

    /// Makes a session on the lab's engine, and gives its path.
    pub async fn asking_session(&self, api: &Api, mut settings: Value) -> String {
        (settings["engine"], settings["cwd"]) = (self.family.as_str().into(), ".".into());
        settings.as_object_mut().unwrap().entry("posture").or_insert("ask".into());
        format!("/v1/sessions/{}", text(&api.post("/v1/sessions", settings).await.is(201)["id"]))
    }

    pub async fn until_at_gate(&self) {
        eventually("the command is at the gate", async || self.inside("data/reached").exists())
            .await;
    }

    pub fn open_gate(&self) {
        self.write("data/gate", "");
    }

    /// Stops the sessions and then the server, which has nothing left to hand over.
    pub async fn end_keeping(&self, api: Serving, sessions: &[&str]) {
        for session in sessions {
            api.post(&format!("{session}/stop"), json!({})).await.is(200);
        }
        eventually("the keepers have gone", async || processes::keepers(self).is_empty()).await;
        api.stop().await;
    }
}

pub fn id_of(session: &str) -> &str {
    session.rsplit('/').next().unwrap()
}

/// The events but for deltas, without what differs between any two runs.
pub fn shape<'a>(events: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let line = |event: &Value| {
        let mut payload = event["payload"].clone();
        for key in ["id", "handle", "tool_call", "key"] {
            payload.as_object_mut().unwrap().remove(key);
        }
        format!("{} {payload}", text(&event["kind"]))
    };
    let mut lines = Vec::from_iter(
        events.into_iter().filter(|event| !text(&event["kind"]).ends_with("_delta")).map(line),
    );
    // Claude Code counts a response before or after it asks about its tool, as chance has it.
    lines.sort_by_key(|line| line.starts_with("usage_update"));
    lines
}

/// Each delta begins where the one before it ended.
#[track_caller]
pub fn assert_deltas_join(events: &Transcript) {
    let mut ends = std::collections::HashMap::new();
    for delta in events.all("text_delta").into_iter().chain(events.all("tool_delta")) {
        let (offset, skipped) =
            (delta["offset"].as_u64().unwrap(), delta["skipped"].as_u64().unwrap_or(0));
        let before = ends.insert(text(&delta["id"]), offset + text(&delta["text"]).len() as u64);
        assert!(
            before.is_none_or(|end| end + skipped == offset),
            "{delta} follows {before:?}\n{events}"
        );
    }
}
