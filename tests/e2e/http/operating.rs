//! What an operator can see: the log, `status` and `/metrics`.

use serde_json::{Value, json};

use super::client::{TOKEN, text};
use crate::support::{
    Lab, assert_has, eventually,
    processes::{self, Signal},
};

cases! {
    NEWEST: [
        the_log_follows_sessions_and_turns_and_holds_no_text_or_token,
        status_says_who_waits_for_what,
        a_hold_shows_in_the_log_and_in_status,
        metrics_count_tokens_and_times,
    ]
    STAND_IN: [the_log_is_on_by_default_and_a_reader_that_stalls_holds_nothing_up]
}

async fn the_log_follows_sessions_and_turns_and_holds_no_text_or_token(lab: &Lab) {
    lab.set("RUST_LOG", "turnwire=trace");
    let api = lab.serve(&["--log", "json"]).await;
    let session = api.session("ask").await;
    let mut turn = api.prompt(&session, "run-escalated: echo marzipan\nsay: marzipan").await;
    let ask = turn.until("approval_request").await;
    api.answer(&session, &ask, json!({"decision": "accept"})).await.is(200);
    let turn_id = turn.rest().await.0[0]["turn"].clone();
    api.prompt(&session, r#"reject: 400 {"error": {"message": "marzipan"}}"#).await.rest().await;
    api.with("authorization", "Bearer marzipan").get("/v1/sessions?after=marzipan").await.is(401);
    api.post("/v1/sessions", json!({"cwd": ".", "posture": "marzipan"})).await.is(400);
    api.post("/v1/sessions", json!({"cwd": ".", "config": {"marzipan": 1}})).await.is(403);
    let engines = processes::engines(lab);
    let mut last = api.prompt(&session, "hang").await;
    eventually("the model has the prompt", async || lab.history().last().unwrap() == "hang").await;
    processes::signal_engines(lab, Signal::Kill);
    last.until("turn_result").await;

    let log = api.stop().await.stderr;
    assert!(!log.contains("marzipan") && !log.contains(&TOKEN[..7]), "{log}");
    let lines =
        Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    let line = |message: &str| {
        lines
            .iter()
            .find(|line| line["message"] == message)
            .unwrap_or_else(|| panic!("no {message:?} in {log}"))
    };
    let spans = json!([{"name": "session", "id": session.rsplit('/').next()}, {"name": "turn", "id": turn_id}]);
    for message in ["prompt sent", "turn started", "ask opened", "ask closed", "turn ended"] {
        assert_eq!(line(message)["spans"], spans, "{message}");
    }
    for message in
        ["session claimed", "conversation opened", "conversation closed", "session released"]
    {
        assert_eq!(line(message)["spans"], json!([spans[0]]), "{message}");
    }
    let pid = &line("engine started")["pid"];
    assert!(engines.iter().any(|engine| pid == engine), "{log}");
    assert_eq!((&line("engine in use")["pid"], &line("engine lost")["pid"]), (pid, pid));
    assert_eq!(
        (&line("turn ended")["status"], &line("ask opened")["ask"]),
        (&json!("completed"), &ask["id"])
    );
    let forbidden = lines.iter().filter(|line| line["code"] == "config_not_allowed");
    assert_eq!(
        forbidden.count(),
        if lab.is_hub { 2 } else { 1 },
        "a host logs what it refuses too"
    );
    let refused = lines.iter().find(|line| line["code"] == "unauthorized").expect(&log);
    assert_eq!((&refused["status"], &refused["route"]), (&json!(401), &json!("/v1/sessions")));
}

async fn the_log_is_on_by_default_and_a_reader_that_stalls_holds_nothing_up(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let session = api.session("ask").await;
    // Two lines an approval are more than the pipe and the queue hold, and nobody reads them yet.
    let prompt = json!({"text": "approvals 2500", "approve": "accept"});
    let turn = text(&api.post(&format!("{session}/prompts"), prompt).await.is(202)["turn"]);
    let result =
        async || api.get(&format!("{session}/turns/{turn}")).await.is(200)["result"].take();
    eventually("the turn has ended", async || !result().await.is_null()).await;
    assert_eq!(result().await["status"], "completed");
    let id = session.rsplit('/').next().unwrap();
    assert_has(
        api.stop().await.stderr,
        &format!("INFO session{{id={id}}}:turn{{id={turn}}}: turn started"),
    );
}

async fn waits_for(lab: &Lab, what: &str) -> Value {
    let status = async || lab.cli(&["status", "--json"]).await.exits(0).json()[0].take();
    eventually(what, async || status().await["waiting_for"] == what).await;
    status().await
}

async fn status_says_who_waits_for_what(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let session = api.session("ask").await;
    assert_has(lab.cli(&["status"]).await.exits(0).stderr, "No session");
    let mut turn = api.prompt(&session, "run-escalated: sleep 600").await;
    let ask = turn.until("approval_request").await;
    let asking = waits_for(lab, "answer").await;
    let name = if lab.is_hub { "turnwire host" } else { "turnwire serve" };
    assert_eq!(asking["owner"], json!({"name": name, "pid": api.owner().id()}));
    assert_eq!((&asking["item"], &asking["turn"]), (&ask["id"], &turn.seen.0[0]["turn"]));
    assert!(
        processes::engines(lab).iter().any(|engine| asking["engine_pid"] == *engine),
        "{asking}"
    );
    let table = lab.cli(&["status"]).await.exits(0).stdout;
    assert_has(
        &table,
        &format!(
            "{name} (pid {})  codex (pid {})  answer {}",
            api.owner().id(),
            asking["engine_pid"],
            text(&ask["id"])
        ),
    );

    api.post(&format!("{session}/prompts"), json!({"text": "hang"})).await.is(202);
    let queued = waits_for(lab, "answer").await;
    assert_eq!((&queued["since"], &queued["queued"]), (&asking["since"], &json!(1)));
    api.answer(&session, &ask, json!({"decision": "accept"})).await.is(200);
    let running = waits_for(lab, "tool").await;
    assert_eq!(running["item"], turn.seen.one("tool_call")["id"]);
    assert!(text(&running["since"]) > text(&asking["since"]));
    for next in ["model", "prompt"] {
        api.post(&format!("{session}/interrupt"), json!({})).await.is(200);
        waits_for(lab, next).await;
    }

    api.prompt(&session, "hang").await.until("turn_start").await;
    api.post(&format!("{session}/prompts"), json!({"text": "later"})).await.is(202);
    api.kill().await;
    let left = waits_for(lab, "owner").await;
    assert_eq!((&left["owner"], &left["engine_pid"]), (&Value::Null, &Value::Null));
    lab.cli(&["stop", &text(&left["session"])]).await.exits(0);
    assert_eq!(lab.cli(&["status", "--json"]).await.exits(0).json(), json!([]));
}

async fn a_hold_shows_in_the_log_and_in_status(lab: &Lab) {
    let api = lab.serve(&["--log", "text"]).await;
    let session = api.session("ask").await;
    for prompt in ["stream: 5 0.2", "fail: 401", "say: next"] {
        api.post(&format!("{session}/prompts"), json!({"text": prompt})).await.is(202);
    }
    waits_for(lab, "hold").await;
    api.post(&format!("{session}/proceed"), json!({})).await.is(200);
    waits_for(lab, "prompt").await;
    let log = api.stop().await.stderr;
    assert_has(log.split_once(r#"queue held code="logged_out""#).expect(&log).1, "hold lifted");
}

async fn metrics_count_tokens_and_times(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let session = api.session("ask").await;
    let mut used = [0; 2];
    for prompt in ["say: quick", "stream: 3 0.6"] {
        let turn = api.prompt(&session, prompt).await.rest().await;
        for (sum, key) in used.iter_mut().zip(["input_tokens", "output_tokens"]) {
            *sum += turn.one("usage")[key].as_u64().unwrap();
        }
    }
    api.send("DELETE", &session, "").await.is(204);
    let metrics = api.get("/metrics").await.text;
    let value = |name: &str| {
        let line = metrics.lines().find_map(|line| line.strip_prefix(&format!("turnwire_{name} ")));
        line.unwrap_or_else(|| panic!("no {name} in {metrics}")).parse::<f64>().unwrap()
    };
    let tokens =
        ["input", "output"].map(|kind| value(&format!("tokens_total{{kind=\"{kind}\"}}")) as u64);
    assert!(tokens == used && used[0] > 0, "{metrics}");
    let turns = ["count", "bucket{le=\"3600\"}", "bucket{le=\"+Inf\"}"];
    assert_eq!(turns.map(|part| value(&format!("turn_duration_seconds_{part}"))), [2.0; 3]);
    assert!(
        value("turn_duration_seconds_sum") > 1.0
            && value("turn_duration_seconds_bucket{le=\"1\"}") < 2.0
    );
    assert!(
        value("commit_duration_seconds_count") > 4.0 && value("commit_duration_seconds_sum") > 0.0
    );
    api.stop().await;
}
