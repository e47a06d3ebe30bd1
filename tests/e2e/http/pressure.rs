//! Callers that send too much, or too slowly, or never read.

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

use super::{
    client::{Api, TOKEN},
    server::Daemon,
};
use crate::support::{Lab, TURNWIRE, assert_has, eventually, in_time, processes};

cases! {
    STAND_IN: [
        every_field_has_a_limit,
        slow_uploads_hold_up_no_other,
        followers_that_never_read_keep_nobody_out,
    ]
    NEWEST: [followers_cannot_take_the_descriptors_that_a_stop_needs]
}

async fn every_field_has_a_limit(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let session = api.session("ask").await;
    let long = "x".repeat((1 << 20) + 1);
    let tool = |description: &str, schema| json!([{"name": "t", "description": description, "input_schema": schema}]);
    let large = |key: &str| match key {
        "output_schema" | "config" => json!({"model_reasoning_effort": long}),
        "tools" => tool(&long, json!({})),
        "attachments" => json!([{"name": long, "data": ""}]),
        "labels" | "answers" => json!({"a": long}),
        "add_dirs" | "command" => json!([long]),
        "can_answer" => json!(vec!["form"; 100_000]),
        _ => json!(long),
    };
    let (prompts, answers) = (format!("{session}/prompts"), format!("{session}/approvals/a"));
    for (path, base, keys) in [
        (
            "/v1/sessions",
            json!({"cwd": "."}),
            "cwd id engine host labels model instructions config tools can_answer adopt add_dirs profile",
        ),
        (&prompts, json!({"text": "a"}), "id text attachments key model effort output_schema"),
        (&answers, json!({}), "answers content"),
        ("/v1/repairs", json!({"cwd": "."}), "cwd host dir command profile ci_run engine"),
    ] {
        for key in keys.split(' ') {
            let mut body = base.clone();
            body[key] = large(key);
            assert_eq!(
                api.post(path, body).await.is(413)["error"]["code"],
                "limit_exceeded",
                "{key}"
            );
        }
    }
    let costly = json!({"text": "a", "output_schema": {"enum": vec![json!({"": 0}); 150_000]}});
    api.post(&prompts, costly).await.refuses(413, "limit_exceeded", "200000 JSON values");
    assert_eq!(api.transcript(&session).await.0, [Value::Null; 0]);

    let rule = |at| json!({"decision": "accept", "command": [format!("{at:0>500}")]});
    api.post("/v1/sessions", json!({"cwd": ".", "rules": Vec::from_iter((0..600).map(rule))}))
        .await
        .is(201);

    let brackets = json!({"text": "\\\"[{,".repeat(150_000), "output_schema": {"type": "object", "additionalProperties": false, "title": &long[100..]}});
    let turn = api.prompt_with(&session, brackets).await.rest().await;
    assert_eq!(turn.statuses(), ["completed"], "{}", turn.one("turn_result"));
    api.stop().await;
}

/// Sends the head of a request, and reads nothing.
async fn begin(api: &Api, request: &str, header: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut socket = socket.connect(api.address.parse().unwrap()).await.unwrap();
    let head = format!(
        "{request} HTTP/1.1\r\nhost: {}\r\nauthorization: Bearer {TOKEN}\r\n{header}\r\n\r\n",
        api.address
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    socket
}

async fn status(socket: &mut TcpStream) -> String {
    let mut start = [0; 12];
    in_time("a reply", socket.read_exact(&mut start)).await.unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

async fn slow_uploads_hold_up_no_other(lab: &Lab) {
    let api = lab.serve(&["--max-body", "8000000"]).await;
    let prompts = format!("{}/prompts", api.session("ask").await);
    let stall_after = async |bytes| {
        let mut socket = begin(&api, &format!("POST {prompts}"), "content-length: 8000000").await;
        socket.write_all(&vec![b' '; bytes]).await.unwrap();
        socket
    };
    let upload =
        json!({"text": "hello", "attachments": [{"name": "a", "data": "////".repeat(1_500_000)}]});
    let mut stalled = futures::future::join_all([2 << 20; 6].map(&stall_after)).await;
    api.post(&prompts, upload.clone()).await.is(202);

    stalled.extend(futures::future::join_all([7_900_000; 3].map(&stall_after)).await);
    eventually("their memory is counted", async || {
        api.post(&prompts, upload.clone()).await.status == 503
    })
    .await;
    api.post(&prompts, json!({"text": "small"})).await.is(202);
    drop(stalled);
    assert_eq!(
        api.prompt_with(prompts.trim_end_matches("/prompts"), upload).await.rest().await.statuses(),
        ["completed"]
    );
    api.stop().await;
}

async fn followers_that_never_read_keep_nobody_out(lab: &Lab) {
    let api = lab.serve(&["--max-connections", "4"]).await;
    let session = api.session("ask").await;
    let follow = async || {
        let mut socket =
            begin(&api, &format!("GET {session}/events"), "accept: text/event-stream").await;
        (status(&mut socket).await, socket)
    };
    let mut deaf = Vec::new();
    eventually("four follow", async || {
        deaf.extend(Some(follow().await).filter(|follower| follower.0 == "200"));
        deaf.len() == 4
    })
    .await;
    assert_eq!(follow().await.0, "503");
    api.get("/healthz").await.is(200);
    api.post(&format!("{session}/prompts"), json!({"text": "bigframe 8"})).await.is(202);
    eventually("one of them loses its place", async || follow().await.0 == "200").await;
    drop(deaf);
    api.stop().await;
}

async fn followers_cannot_take_the_descriptors_that_a_stop_needs(lab: &Lab) {
    lab.set("TURNWIRE_TOKEN", TOKEN);
    let mut serve = lab.command("sh");
    serve.args([
        "-c",
        "ulimit -n 256; exec \"$0\" serve --listen 127.0.0.1:0 --max-posture unrestricted",
        TURNWIRE,
    ]);
    let (server, url) = Daemon::start(serve).await;
    let api = Api::at(&url);
    let session = api.session("unrestricted").await;
    let mut followers = Vec::new();
    for _ in 0..256 {
        let mut socket =
            begin(&api, &format!("GET {session}/events"), "accept: text/event-stream").await;
        followers.push((status(&mut socket).await, socket));
    }
    assert_eq!((&*followers[100].0, &*followers[255].0), ("200", "503"));
    api.post(&format!("{session}/prompts"), json!({"text": "run: setsid -f sleep 601; sleep 602"}))
        .await
        .is(202);
    eventually("the command runs", async || processes::is_running(lab, "sleep 602")).await;
    api.post(&format!("{session}/stop"), json!({})).await.is(200);
    assert!(!processes::is_running(lab, "sleep 601"));
    drop(followers);
    assert_has(server.stop().await.stderr, "raise `ulimit -n`");
}
