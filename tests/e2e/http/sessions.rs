//! All that a session can do, through the routes.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{client::text, contract::DESCRIPTION};
use crate::support::{Lab, assert_has, eventually, processes, samples::PNG};

cases! {
    CODEX: [the_curl_script_of_the_manual_works_across_a_restart]
    NEWEST: [
        asks_of_every_kind_are_listed_and_answered_once,
        prompts_take_attachments_keys_and_steering,
        a_turns_options_a_form_and_an_adopted_thread_reach_the_engine,
        a_session_is_amended_forked_compacted_and_forgotten,
        the_python_example_gets_an_approval_answered,
    ]
    STAND_IN: [
        lists_are_paged_even_while_they_shrink,
        every_described_operation_is_routed,
        bad_input_is_named_and_stores_nothing,
        a_missing_engine_is_installed_only_by_the_command_that_was_shown,
    ]
}

async fn the_curl_script_of_the_manual_works_across_a_restart(lab: &Lab) {
    let manual = include_str!("../../../docs/http.md").split_once("## With curl").unwrap().1;
    let blocks = Vec::from_iter(
        manual.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0),
    );
    lab.model().when("date.txt", "run-escalated: date > ../date.txt\nsay: written");
    lab.model().when("did I ask", "recall");
    let mut printed = Vec::new();
    for block in &blocks[1..3] {
        let server = lab.serve(&[]).await;
        lab.set("URL", format!("http://{}", server.address));
        printed.push(lab.shell(&format!("set -e\n{}{block}", blocks[0])).await.exits(0).stdout);
        server.stop().await;
    }
    assert!(lab.outside("date.txt").exists());
    assert_has(&printed[0], r#""status":"completed","text":"written""#);
    let transcript = lab.log("tour").await;
    assert!(transcript.all("lifecycle").iter().any(|lifecycle| lifecycle["resumed"] == true));
    assert_has(printed[1].split_once("turn_result").unwrap().1, "date.txt");
}

async fn the_python_example_gets_an_approval_answered(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/client.py");
    let run = format!(
        "echo y | python3 '{example}' http://{} 'run-escalated: touch ../made'",
        api.address
    );
    assert_has(lab.shell(&run).await.exits(0).stdout, r#""status": "completed""#);
    assert!(lab.outside("made").exists());
    api.stop().await;
}

async fn asks_of_every_kind_are_listed_and_answered_once(lab: &Lab) {
    lab.configure("features.default_mode_request_user_input = true\n").unwrap();
    let api = lab.serve(&[]).await;
    let tool =
        json!({"name": "lookup", "description": "Looks up.", "input_schema": {"type": "object"}});
    let made = api
        .post("/v1/sessions", json!({"cwd": lab.workspace(), "posture": "ask", "tools": [tool]}))
        .await
        .is(201);
    let session = format!("/v1/sessions/{}", text(&made["id"]));
    let mut turn = api.prompt(&session, "run-escalated: touch ../made\nask\ncall: lookup {}").await;

    let command = turn.until("approval_request").await;
    let shown = api.get(&session).await.is(200);
    assert_eq!((&shown["status"], &shown["asks"]), (&json!("waiting"), &json!([command])));
    let listed = &api.get("/v1/approvals").await.is(200)["approvals"][0];
    assert_eq!((&listed["id"], &listed["session"]), (&command["id"], &made["id"]));
    let metrics = api.get("/metrics").await.text;
    for gauge in
        ["sessions 1", "open_asks 1", "running_turns 1", "queued_prompts 0", "engine_processes 1"]
    {
        assert_has(&metrics, &format!("\nturnwire_{gauge}\n"));
    }
    api.answer(&session, &command, json!({"decision": "maybe"})).await.refuses(
        400,
        "invalid_input",
        "maybe",
    );
    api.answer(&session, &command, json!({})).await.refuses(400, "invalid_input", "`decision`");
    api.answer(&session, &command, json!({"decision": "accept"})).await.is(200);
    api.answer(&session, &command, json!({"decision": "decline"})).await.refuses(
        409,
        "ask_closed",
        "",
    );

    let questions = turn.until("approval_request").await;
    api.answer(&session, &questions, json!({"answers": {"colour": "green", "name": ["Ada"]}}))
        .await
        .is(200);
    api.answer(&session, &turn.until("approval_request").await, json!({"content": "a marzipan"}))
        .await
        .is(200);
    assert_has(turn.rest().await.answer(), "a marzipan");
    assert!(lab.outside("made").exists());
    assert_has(lab.model().requests().last().unwrap().body(), "Ada");
    assert_has(api.get("/metrics").await.text, "turnwire_turns_total{status=\"completed\"} 1\n");
    api.stop().await;
}

async fn prompts_take_attachments_keys_and_steering(lab: &Lab) {
    let api = lab.serve(&["--limit", "queued_prompts=3"]).await;
    let session = api.session("ask").await;
    let prompts = format!("{session}/prompts");
    let first = json!({"text": "run-escalated: true", "key": "k", "attachments": [{"name": "a.png", "data": BASE64_STANDARD.encode(PNG)}]});
    let mut turn = api.prompt_with(&session, first.clone()).await;
    let ask = turn.until("approval_request").await;
    assert_eq!(api.post(&prompts, first).await.is(202)["turn"], turn.seen.0[0]["turn"]);
    api.post(&prompts, json!({"text": "other", "key": "k"})).await.refuses(409, "conflict", "key");
    assert_eq!(lab.model().requests()[0].media().len(), 1);

    let steer = api.prompt_with(&session, json!({"text": "say: steered", "mode": "steer"})).await;
    api.post(&prompts, json!({"text": "never", "id": "withdrawn"})).await.is(202);
    api.post(&prompts, json!({"text": "too many"})).await.refuses(
        429,
        "queue_full",
        "queued_prompts",
    );
    api.post(&format!("{session}/turns/withdrawn/interrupt"), json!({})).await.is(200);
    assert_eq!(
        api.get(&format!("{session}/turns/withdrawn")).await.is(200)["result"]["status"],
        "cancelled"
    );
    api.answer(&session, &ask, json!({"decision": "accept"})).await.is(200);
    assert_eq!(
        (turn.rest().await.answer(), steer.rest().await.statuses()),
        ("steered", vec!["merged"])
    );

    for command in ["interrupt", "stop"] {
        let turn = api.prompt(&session, "run: sleep 600").await;
        eventually("the command runs", async || processes::is_running(lab, "sleep 600")).await;
        api.send("POST", &format!("{session}/{command}"), "").await.is(200);
        assert_eq!(turn.rest().await.statuses(), ["interrupted"]);
        eventually("the command is gone", async || !processes::is_running(lab, "sleep 600")).await;
    }
    api.stop().await;
}

async fn a_turns_options_a_form_and_an_adopted_thread_reach_the_engine(lab: &Lab) {
    lab.configure(&lab.mcp_toml("kit")).unwrap();
    let api = lab.serve(&[]).await;
    let create = async |new| {
        format!("/v1/sessions/{}", text(&api.post("/v1/sessions", new).await.is(201)["id"]))
    };
    let first = create(
        json!({"cwd": ".", "posture": "ask", "can_answer": ["form"], "instructions": "Be terse."}),
    )
    .await;
    let schema = json!({"type": "object"});
    let prompt = json!({"text": "mcp: kit.form", "model": "other", "effort": "low", "output_schema": schema});
    let mut turn = api.prompt_with(&first, prompt).await;
    let form = turn.until("approval_request").await;
    api.answer(&first, &form, json!({"content": {"name": "Ada"}})).await.is(200);
    assert_has(turn.rest().await.answer(), "Ada");
    let request = lab.model().requests().remove(0);
    let body = request.body();
    assert_eq!(
        (&body["model"], &body["reasoning"]["effort"], &body["text"]["format"]["schema"]),
        (&json!("other"), &json!("low"), &schema)
    );
    assert_has(body, "Be terse.");

    api.post(&format!("{first}/stop"), json!({})).await.is(200);
    let second =
        create(json!({"cwd": ".", "adopt": api.get(&first).await.is(200)["handle"]})).await;
    assert_has(api.prompt(&second, "recall").await.rest().await.answer(), "kit.form");
    api.stop().await;
}

async fn a_session_is_amended_forked_compacted_and_forgotten(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let session = api.session("read-local").await;
    api.prompt(&session, "marzipan").await.rest().await;
    let change = json!({"posture": "workspace-write", "config": {"model_reasoning_effort": "low"}})
        .to_string();
    api.send("PATCH", &session, &*change).await.refuses(409, "conflict", "running");
    api.post(&format!("{session}/release"), json!({})).await.is(202);
    eventually("it is released", async || {
        api.send("PATCH", &session, &*change).await.status == 200
    })
    .await;

    api.send("PATCH", &session, r#"{"model": null}"#).await.refuses(400, "invalid_input", "model");

    let fork = api.post(&format!("{session}/fork"), json!({})).await.is(201);
    let fork = format!("/v1/sessions/{}", text(&fork["id"]));
    assert_has(
        api.prompt(&fork, "run: touch made\nrecall").await.rest().await.answer(),
        "marzipan",
    );
    assert!(lab.inside("made").exists());
    assert_eq!(lab.model().requests().last().unwrap().body()["reasoning"]["effort"], "low");
    let compaction = text(&api.post(&format!("{fork}/compact"), json!({})).await.is(202)["turn"]);
    assert_eq!(
        api.follow(&format!("{fork}/events?turn={compaction}")).await.rest().await.statuses(),
        ["completed"]
    );
    assert_eq!(api.post(&format!("{fork}/proceed"), json!({})).await.is(200)["turns"], json!([]));
    assert!(api.get("/v1/engines/codex/models").await.is(200)["models"][0].is_object());

    let follower = api.follow(&format!("{fork}/events")).await;
    api.send("DELETE", &fork, "").await.is(204);
    follower.rest().await;
    api.get(&fork).await.refuses(404, "not_found", "no session");
    api.get(&format!("{fork}/events")).await.refuses(404, "not_found", "no session");
    api.stop().await;
}

async fn lists_are_paged_even_while_they_shrink(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let mut made = Vec::new();
    for _ in 0..5 {
        let session = api.session("ask").await;
        api.prompt(&session, "approvals 1").await.until("approval_request").await;
        made.insert(0, session);
    }
    let walk =
        async |list: &str,
               visit: &dyn Fn(&Value) -> (String, &'static str, String, &'static str)| {
            let (mut after, mut seen) = (String::new(), Vec::new());
            loop {
                let page = api.get(&format!("/v1/{list}?limit=2{after}")).await.is(200);
                assert!(page[list].as_array().unwrap().len() <= 2);
                for entry in page[list].as_array().unwrap() {
                    let (session, method, path, body) = visit(entry);
                    assert!(api.send(method, &format!("{session}{path}"), body).await.status < 300);
                    seen.push(session);
                }
                let Some(next) = page["next"].as_str() else { return seen };
                after = format!("&after={next}");
            }
        };
    let path = |id: &Value| format!("/v1/sessions/{}", text(id));
    let decline = |ask: &Value| {
        (
            path(&ask["session"]),
            "POST",
            format!("/approvals/{}", text(&ask["id"])),
            r#"{"decision":"decline"}"#,
        )
    };
    assert_eq!(walk("approvals", &decline).await, made);
    assert_eq!(
        walk("sessions", &|session| (path(&session["id"]), "DELETE", String::new(), "")).await,
        made
    );
    assert_eq!(api.get("/v1/sessions").await.is(200), json!({"sessions": [], "next": null}));
    api.stop().await;
}

async fn every_described_operation_is_routed(lab: &Lab) {
    let api = lab.serve(&[]).await;
    assert_eq!(api.with("authorization", "").get("/openapi.json").await.is(200), *DESCRIPTION);
    assert_eq!(api.get("/v1/hosts").await.is(200)["hosts"][0]["allow"], json!([lab.workspace()]));
    for (path, route) in DESCRIPTION["paths"].as_object().unwrap() {
        for (method, operation) in route.as_object().unwrap() {
            let (method, path) = (method.to_uppercase(), path.replace(['{', '}'], ""));
            // With a good cursor, the feed would never end.
            let path = path.replace("/feed", "/feed?after=bad");
            let reply = api.send(&method, &path, "").await;
            assert!(reply.status != 405 && !reply.text.contains("no route"), "{method} {path}");
            let is_open =
                api.with("authorization", "").send(&method, &path, "").await.status != 401;
            assert_eq!(is_open, operation["security"] == json!([]), "{method} {path}");
        }
    }
    api.post("/v1/sessions/a/raw", json!({})).await.refuses(404, "not_found", "no route");
    api.send("PUT", "/v1/sessions", "").await.refuses(405, "method_not_allowed", "PUT");
    api.stop().await;
}

async fn bad_input_is_named_and_stores_nothing(lab: &Lab) {
    let api = lab.serve(&["--limit", "prompt_chars=20"]).await;
    let session = api.session("ask").await;
    let (prompts, deep) =
        (format!("{session}/prompts"), format!(r#"{{"output_schema":{}"#, "[".repeat(100_000)));
    for (body, cause) in [
        (&b"{\"text\": "[..], "EOF"),
        (b"[]", "not a JSON object"),
        (b"{} {}", "trailing"),
        (b"{\"text\": 1}", "text: invalid type"),
        (b"{\"text\": \"caf\xe9\"}", "UTF-8"),
        (b"{\"txet\": \"a\"}", "unknown field `txet`"),
        (b"{\"attachments\": [{\"name\": \"a\", \"data\": \"!\"}]}", "base64"),
        (b"", "empty"),
        (deep.as_bytes(), "recursion"),
    ] {
        api.send("POST", &prompts, body).await.refuses(400, "invalid_input", cause);
    }
    api.post(&prompts, json!({"text": "a".repeat(21)})).await.refuses(
        413,
        "limit_exceeded",
        "prompt_chars",
    );
    for query in ["after=-1", "limit=0", "before=x", "before=1&after=1", "token=a"] {
        api.get(&format!("{session}/events?{query}")).await.refuses(
            400,
            "invalid_input",
            query.split('=').next().unwrap(),
        );
    }
    api.get("/v1/sessions?after=x").await.refuses(400, "invalid_input", "`next`");
    api.get("/v1/sessions/%FF").await.refuses(404, "not_found", "");
    api.post("/v1/sessions", json!({"cwd": ".", "engine": "other"})).await.refuses(
        400,
        "unsupported",
        "codex",
    );
    api.post("/v1/sessions", json!({"cwd": "absent"})).await.refuses(
        400,
        "invalid_input",
        "absent",
    );
    api.post("/v1/sessions", json!({"cwd": ".", "host": "far"})).await.refuses(
        404,
        "not_found",
        "far",
    );
    assert!(api.transcript(&session).await.0.is_empty());

    api.send("POST", &prompts, "\u{feff}{\"text\":\r\n\"as saved\"}\r\n").await.is(202);
    assert_eq!(
        api.follow(&format!("{session}/events")).await.until("text").await["text"],
        "as saved"
    );
    api.stop().await;
}

/// An `npm` that installs a program called `opencode`, which is logged out.
pub async fn offer_npm(lab: &Lab) {
    let install = r#"[ "$1 $2 $4" = "install --prefix opencode-ai" ] || exit 9
bin="$3/node_modules/.bin"; mkdir -p "$bin"
printf '#!/bin/sh\ntest $1 = auth && echo " 0 credentials" || echo 1.19.5' > "$bin/opencode"; chmod +x "$bin/opencode""#;
    lab.script("npm", install).await;
    lab.set("PATH", format!("{}:{}", lab.outside("bin").display(), std::env::var("PATH").unwrap()));
    // Never one that this machine happens to have.
    lab.set("TURNWIRE_OPENCODE_BIN", lab.outside("data/engines/node_modules/.bin/opencode"));
}

async fn a_missing_engine_is_installed_only_by_the_command_that_was_shown(lab: &Lab) {
    offer_npm(lab).await;
    let api = lab.serve(&[]).await;
    let opencode = async || api.get("/v1/engines").await.is(200)["engines"][2].take();
    let install = "/v1/engines/opencode/install";
    api.post(install, json!({"command": "npm install other"})).await.refuses(
        409,
        "conflict",
        "opencode-ai",
    );
    assert_eq!(opencode().await["installed"], false);
    api.post(install, json!({"command": opencode().await["install_command"]})).await.is(200);
    assert_eq!(opencode().await["installed"], true);
    api.stop().await;
}
