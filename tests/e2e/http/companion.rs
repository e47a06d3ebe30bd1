//! Logins, an engine's own conversations, reviews, skills and files, over HTTP.

use serde_json::json;

use super::client::text;
use crate::support::{Lab, assert_has, eventually};

cases! {
    NEWEST_LOGGED_IN: [a_headless_host_signs_in]
    NEWEST: [threads_skills_files_and_reviews, a_narrow_server_shows_no_account_or_thread]
}

async fn a_headless_host_signs_in(lab: &Lab) {
    lab.without_login();
    let (api, path) = (lab.serve(&[]).await, "/v1/engines/codex/login");
    assert_eq!(api.get("/v1/engines/codex/account").await.is(200)["status"], "logged_out");
    api.get(path).await.refuses(404, "not_found", "no login");
    api.post(path, json!({"flow": "device"})).await.is(201);
    assert_has(api.send("DELETE", path, "").await.is(200), "cancelled");
    api.post(path, json!({"flow": "device"})).await.is(201);
    assert_eq!(
        api.post(path, json!({"flow": "device"})).await.is(201)["link"]["code"],
        "ABCD-12345"
    );
    let refusal =
        api.post(&format!("{path}/code"), json!({"code": "dummy-grant#state"})).await.is(400);
    assert_has(refusal, if lab.is_hub { "not sent through NATS" } else { "takes no code" });

    lab.model().approve_login();
    eventually("it succeeds", async || api.get(path).await.is(200)["status"] == "succeeded").await;
    let account = api.get("/v1/engines/codex/account").await.is(200);
    assert_eq!(
        (&account["plan"], &account["limits"][0]["used_percent"]),
        (&json!("plus"), &json!(1))
    );
    let turn = api.prompt(&api.session("read-local").await, "used: 9\nsay: in").await.rest().await;
    assert_eq!(turn.one("rate_limits")["limits"][0]["used_percent"], 9);
    api.stop().await;
    lab.assert_keeps_no_secret().await;
}

async fn threads_skills_files_and_reviews(lab: &Lab) {
    lab.dirty_project().await;
    lab.add_skill("workspace", "greet");
    lab.configure(&lab.mcp_toml("good")).unwrap();
    lab.use_engine(".", "say: earlier").await;
    lab.use_engine("../elsewhere", "say: private").await;
    let api = lab.serve(&[]).await;
    let threads = api.get("/v1/engines/codex/threads?q=say").await.is(200)["threads"].take();
    assert_eq!(threads.as_array().unwrap().len(), 1);
    for path in ["engines/codex/threads", "engines/codex/skills", "files"] {
        api.get(&format!("/v1/{path}?cwd=../elsewhere")).await.is(403);
    }
    let made = api
        .post("/v1/sessions", json!({"cwd": ".", "posture": "ask", "adopt": threads[0]["handle"]}))
        .await
        .is(201);
    let session = format!("/v1/sessions/{}", text(&made["id"]));
    assert_eq!(api.transcript(&session).await.answer(), "earlier");

    for path in ["/v1/engines/codex/skills?cwd=.".into(), format!("{session}/skills")] {
        assert_eq!(api.get(&path).await.is(200)["skills"][0]["name"], "greet");
    }
    for path in ["/v1/files?cwd=.&q=draft".into(), format!("{session}/files?q=draft&limit=1")] {
        assert_eq!(api.get(&path).await.is(200)["files"], json!(["draft.txt"]));
    }
    assert_eq!(
        api.get(&format!("{session}/mcp-servers")).await.is(200)["servers"][0]["status"],
        "connected"
    );
    api.prompt_with(&session, json!({"skills": ["greet"]})).await.rest().await;
    assert!(lab.model_saw("The body of greet."));
    for target in [json!("uncommitted"), json!({"commit": "HEAD"})] {
        let review = api
            .prompt_with(&session, json!({"text": lab.findings_script(), "review": target}))
            .await;
        assert_eq!(review.rest().await.one("review")["findings"][0]["file"], "src/a.txt");
    }
    api.stop().await;
}

async fn a_narrow_server_shows_no_account_or_thread(lab: &Lab) {
    let api = lab.serve(&["--max-posture", "converse"]).await;
    for path in
        ["engines/codex/account", "engines/codex/login", "engines/codex/threads", "files?cwd=."]
    {
        api.get(&format!("/v1/{path}")).await.is(403);
    }
    api.post("/v1/engines/codex/login", json!({})).await.is(403);
    api.stop().await;
}
