//! What holds while nobody is listening: budgets, timeouts, the keeper's buffer, and the sandbox.

use std::{fs, time::Duration};

use serde_json::json;
use tokio::time::sleep;

use super::{GATE, assert_deltas_join, id_of};
use crate::support::{Lab, assert_has, eventually, processes};

cases! {
    OTHER_FAMILIES: [a_time_budget_and_an_asks_timeout_pass_on_every_engine]
    NEWEST: [
        a_budget_or_timeout_that_passed_takes_effect_on_return,
        a_visitor_obeys_the_daemons_ceiling,
        a_full_buffer_loses_nothing_of_the_real_codex,
        a_login_that_expired_meanwhile_holds_the_queue,
        nested_folders_still_take_turns,
        a_sandboxed_command_cannot_become_the_keepers_client,
    ]
    STAND_IN: [a_full_buffer_pauses_the_engine, large_frames_and_floods_pass_through_a_keeper]
}

async fn a_budget_or_timeout_that_passed_takes_effect_on_return(lab: &Lab) {
    let api = lab.serve(&["--keep", "10m", "--limit", "model_silence=5s"]).await;
    let (budget, pause) = (json!({"seconds": 6}), "stream: 30 0.05");
    let cases = [
        (json!({}), "run: sleep 600", "interrupted"),
        (json!({}), "run: true\nsay: ended in time", "completed"),
        (json!({"ask_timeout": "4s"}), "run-escalated: touch ran\nsay: declined", "completed"),
        (json!({}), "run-escalated: true\nsay: waiting is free", "completed"),
    ];
    let (mut sessions, mut followers) = (Vec::new(), Vec::new());
    for (settings, ..) in &cases {
        let session = lab.asking_session(&api, settings.clone()).await;
        api.prompt(&session, "hello").await.rest().await;
        sessions.push(session);
    }
    for (session, (_, script, _)) in sessions.iter().zip(&cases) {
        followers.push(
            api.prompt_with(
                session,
                json!({"text": format!("{pause}\n{script}"), "budget": budget}),
            )
            .await,
        );
    }
    for follower in &mut followers {
        follower.until("text_delta").await;
    }
    api.kill().await;
    sleep(Duration::from_secs(8)).await;

    let api = lab.serve(&["--keep", "10m", "--limit", "model_silence=5s"]).await;
    // They do not begin again.
    assert_eq!(api.transcript(&sessions[2]).await.one("approval_resolved")["timed_out"], true);
    let ask = api.transcript(&sessions[3]).await.one("approval_request").clone();
    api.answer(&sessions[3], &ask, json!({"decision": "accept"})).await.is(200);
    for (follower, (.., status)) in followers.into_iter().zip(cases) {
        let events = api.follow_again(&follower).await.rest().await;
        assert_eq!(events.statuses(), [status], "{events}");
        assert_eq!(events.one("turn_result")["code"] == "budget_spent", status == "interrupted");
    }
    assert!(!lab.inside("ran").exists() && !processes::is_running(lab, "sleep 600"));
    lab.end_keeping(api, &Vec::from_iter(sessions.iter().map(String::as_str))).await;
}

async fn a_time_budget_and_an_asks_timeout_pass_on_every_engine(lab: &Lab) {
    let api = lab.keeping().await;
    let (slow, asking) = (
        lab.asking_session(&api, json!({})).await,
        lab.asking_session(&api, json!({"ask_timeout": "8s"})).await,
    );
    for session in [&slow, &asking] {
        api.prompt(session, "hello").await.rest().await;
    }
    let mut asked = api.prompt(&asking, "run-escalated: touch ran\nsay: declined").await;
    asked.until("approval_request").await;
    let budgeted = json!({"text": "stream: 3 0.05\nhang", "budget": {"seconds": 8}});
    let mut working = api.prompt_with(&slow, budgeted).await;
    working.until("text_delta").await;
    api.kill().await;
    sleep(Duration::from_secs(9)).await;

    let api = lab.keeping().await;
    assert_eq!(api.transcript(&asking).await.one("approval_resolved")["timed_out"], true);
    assert_eq!(api.follow_again(&asked).await.rest().await.statuses(), ["completed"]);
    let events = api.follow_again(&working).await.rest().await;
    assert_eq!(events.one("turn_result")["code"], "budget_spent");
    assert!(!lab.inside("ran").exists());
    lab.end_keeping(api, &[&slow, &asking]).await;
}

async fn a_visitor_obeys_the_daemons_ceiling(lab: &Lab) {
    let api = lab.serve(&["--keep", "10m", "--max-session-budget", "tool_calls=2"]).await;
    let session = lab.asking_session(&api, json!({})).await;
    api.prompt(&session, "hello").await.rest().await;
    api.stop().await;

    let script = "run: true\nrun: true\nrun: true\nrun: sleep 600";
    let visit = lab.cli(&["run", "--resume", id_of(&session), "--json", script]).await;
    assert_eq!(visit.events().one("turn_result")["code"], "budget_spent");
    lab.end_keeping(lab.keeping().await, &[&session]).await;
}

fn bytes_written(process: u32) -> u64 {
    let counts = fs::read_to_string(format!("/proc/{process}/io")).unwrap();
    counts.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap().parse().unwrap()
}

/// Gives how much it has written by then.
async fn until_paused(engine: u32) -> u64 {
    let mut written = 0;
    eventually("the engine waits", async || {
        sleep(Duration::from_millis(700)).await;
        std::mem::replace(&mut written, bytes_written(engine)) == written
    })
    .await;
    written
}

async fn a_full_buffer_pauses_the_engine(lab: &Lab) {
    let mut api = lab.keeping().await;
    let session = lab.asking_session(&api, json!({})).await;
    let mut follower = api.prompt(&session, "deltas 400000").await;
    follower.until("text_delta").await;
    let engine = processes::engines(lab)[0];
    for _ in 0..3 {
        api.kill().await;
        let before = bytes_written(engine);
        assert!(until_paused(engine).await - before < 3 << 20);
        api = lab.keeping().await;
    }
    let events = api.follow_again(&follower).await.rest().await;
    assert_deltas_join(&events);
    assert!(bytes_written(engine) > 40 << 20);
    assert!(events.each("text_delta", "text").concat() == "word ".repeat(400_000));
    lab.end_keeping(api, &[&session]).await;
}

async fn a_full_buffer_loses_nothing_of_the_real_codex(lab: &Lab) {
    let api = lab.keeping().await;
    let session = lab.asking_session(&api, json!({})).await;
    let script = format!("run-escalated: {GATE}\nstream: 20000");
    let mut follower =
        api.prompt_with(&session, json!({"text": script, "approve": "accept"})).await;
    follower.until("approval_resolved").await;
    lab.until_at_gate().await;
    api.kill().await;
    lab.open_gate();
    eventually("the model streams", async || lab.calls() == 2).await;
    until_paused(processes::engines(lab)[0]).await;

    let api = lab.keeping().await;
    let events = api.follow_again(&follower).await.rest().await;
    assert_eq!(events.answer().split_whitespace().count(), 20_000);
    assert!(events.each("text_delta", "text").concat() == events.answer());
    lab.end_keeping(api, &[&session]).await;
}

async fn large_frames_and_floods_pass_through_a_keeper(lab: &Lab) {
    let api = lab.serve(&["--keep", "10m", "--limit", "frame_bytes=6000000"]).await;
    let session = lab.asking_session(&api, json!({})).await;
    for (script, kind, count) in [
        ("bigframe 4", "turn_result", 1),
        ("items 2000", "tool_result", 2000),
        ("approvals 100", "approval_resolved", 100),
        ("stderr 100", "turn_result", 1),
    ] {
        let events = api
            .prompt_with(&session, json!({"text": script, "approve": "accept"}))
            .await
            .rest()
            .await;
        assert_eq!(
            (events.statuses(), events.all(kind).len()),
            (vec!["completed"], count),
            "{script}"
        );
    }
    assert_has(api.prompt(&session, "bigframe 8").await.rest().await, "frame_bytes");
    lab.end_keeping(api, &[&session]).await;
}

/// Asks to be the client, as the protocol says, and prints what it is told.
const CLIENT: &str = r#"
import glob, json, os, socket, sys
path = glob.glob(sys.argv[1] + "/*.sock")[0]
keeper = socket.socket(socket.AF_UNIX)
keeper.connect(path)
lines = keeper.makefile("rb")
hello = json.loads(lines.readline())[0]["hello"]
try:
    open(os.path.join(sys.argv[1], hello["proof"]), "x")
except OSError:
    print("no proof")
keeper.sendall(b'[{"attach":{"keep":null}},0]\n')
print("told:", lines.readline().decode())
"#;

async fn a_sandboxed_command_cannot_become_the_keepers_client(lab: &Lab) {
    use std::os::unix::fs::PermissionsExt;

    lab.put("client.py", CLIENT);
    let client = format!(
        "python3 {} {}",
        lab.outside("client.py").display(),
        lab.outside("data/keepers").display()
    );
    let api = lab.keeping().await;
    let session =
        lab.asking_session(&api, json!({"posture": "workspace-write", "network": true})).await;
    let script = format!(
        "run: touch began; until test -e go; do sleep 0.05; done; {client} > draft 2>&1; mv draft told"
    );
    api.prompt(&session, &script).await;
    eventually("the command runs", async || lab.inside("began").exists()).await;
    assert_has(lab.sh(&client).await, r#"told: ["busy""#);
    api.kill().await;
    lab.write("go", "");
    eventually("the command has tried", async || lab.inside("told").exists()).await;
    assert_eq!(lab.read("told"), "no proof\ntold: \n");
    assert_has(lab.sh(&client).await, r#"told: ["attached""#);
    assert_eq!(lab.outside("data/keepers").metadata().unwrap().permissions().mode() & 0o777, 0o700);

    lab.end_keeping(lab.keeping().await, &[&session]).await;
}

async fn a_login_that_expired_meanwhile_holds_the_queue(lab: &Lab) {
    let api = lab.keeping().await;
    let session = lab.asking_session(&api, json!({})).await;
    api.prompt(&session, &format!("run: {GATE}\nfail: 401")).await;
    let queued = api.prompt(&session, "say: later").await;
    lab.until_at_gate().await;
    api.kill().await;
    drop(queued);
    lab.open_gate();
    eventually("the model refuses", async || lab.calls() > 1).await;
    sleep(Duration::from_secs(3)).await;

    let api = lab.keeping().await;
    eventually("the queue is held", async || !api.get(&session).await.is(200)["held"].is_null())
        .await;
    assert!(!lab.model_saw("say: later"));
    lab.end_keeping(api, &[&session]).await;
}

async fn nested_folders_still_take_turns(lab: &Lab) {
    let flags = ["--keep", "10m", "--max-posture", "workspace-write"];
    let api = lab.serve(&flags).await;
    lab.write("inner/file", "");
    let outer = api.session("workspace-write").await;
    api.prompt(&outer, "hello").await.rest().await;
    api.stop().await;

    let api = lab.serve(&flags).await;
    let made = api
        .post("/v1/sessions", json!({"cwd": "inner", "posture": "workspace-write"}))
        .await
        .is(201);
    let inner = format!("/v1/sessions/{}", made["id"].as_str().unwrap());
    api.prompt(&inner, "hello").await.rest().await;
    assert_eq!(api.transcript(&outer).await.each("lifecycle", "reason"), ["release"]);
    lab.end_keeping(api, &[&inner]).await;
}
