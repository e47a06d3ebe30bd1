//! What only many hosts and hubs can show. The tests of `http` run through a hub as well.

pub mod absence;
pub mod browser;
pub mod chaos;
pub mod finding;
pub mod loss;
pub mod names;
pub mod released;
pub mod security;
pub mod sessions;

use serde_json::{Value, json};

use crate::{
    http::client::{Api, text},
    support::{Finished, Lab, Transcript, finish},
};

impl Api {
    /// Makes a session that may ask, and gives its path.
    async fn session_on(&self, host: &str) -> String {
        let made = self
            .post("/v1/sessions", json!({"cwd": ".", "posture": "ask", "host": host}))
            .await
            .is(201);
        format!("/v1/sessions/{}", text(&made["id"]))
    }

    async fn send_prompt(&self, session: &str, prompt: Value) -> Value {
        self.post(&format!("{session}/prompts"), prompt).await.is(202)
    }

    async fn turn(&self, session: &str, accepted: &Value) -> Transcript {
        self.follow(&format!("{session}/events?turn={}", text(&accepted["turn"])))
            .await
            .rest()
            .await
    }
}

impl Lab {
    async fn cli_on(&self, host: &str, arguments: &[&str]) -> Finished {
        finish(self.on_host(host).args(arguments).spawn().unwrap()).await
    }

    /// What the host's own store has.
    pub async fn log_on(&self, host: &str, session: &str) -> Transcript {
        self.cli_on(host, &["log", "--json", id_of(session)]).await.exits(0).events()
    }
}

fn id_of(session: &str) -> &str {
    session.rsplit('/').next().unwrap()
}
