//! What a kept turn does while its daemon is away, and what the next one makes of that.

use std::{fs, time::Duration};

use serde_json::json;
use tokio::time::sleep;

use super::{GATE, assert_deltas_join, id_of, shape};
use crate::{
    http::client::text,
    support::{
        Lab, Transcript, assert_has, eventually,
        processes::{self, Signal},
    },
};

cases! {
    EVERY_FAMILY: [a_turn_reads_the_same_through_kills_and_hand_overs]
    ONE_OF_EACH: [an_answer_that_was_stored_is_sent_by_the_next_server, edits_made_while_away_have_their_diff]
    CODEX: [a_queue_a_steer_and_a_sub_agent_go_on]
    NEWEST: [a_host_hands_over_too, a_later_edit_of_the_users_is_not_rewound_unasked]
    CLAUDE: [a_background_sub_agent_and_the_turn_that_it_starts_go_on]
    OPENCODE: [the_files_of_a_launch_last_as_long_as_its_engine]
}

async fn a_turn_reads_the_same_through_kills_and_hand_overs(lab: &Lab) {
    lab.dirty_project().await;
    let script = format!(
        "think\nstream: 30 0.05\nrun-escalated: {GATE}; echo out; echo new > made\nsay: done"
    );
    let mut shapes = Vec::new();
    for signal in [None, Some(Signal::Kill), Some(Signal::Term)] {
        let mut api = lab.keeping().await;
        let session = lab.asking_session(&api, json!({})).await;
        let mut follower = api.prompt(&session, &script).await;
        let (turn, mut seen) =
            (follower.next().await.unwrap()["turn"].clone(), Transcript::default());
        let (mut ask, requests) = (json!(null), lab.calls());
        for stage in ["streaming", "parked", "running"] {
            match stage {
                "streaming" => {
                    drop([follower.until("text_delta").await, follower.until("text_delta").await])
                }
                "parked" => ask = follower.until("approval_request").await,
                _ => {
                    api.answer(&session, &ask, json!({"decision": "accept"})).await.is(200);
                    lab.until_at_gate().await;
                }
            }
            let staying = match signal {
                None => Some(api),
                Some(signal) => {
                    api.signal(signal);
                    api.owner_exited().await;
                    None
                }
            };
            if stage == "running" {
                lab.open_gate();
                eventually("the model has the command's result", async || {
                    lab.calls() >= requests + 2
                })
                .await;
                sleep(Duration::from_millis(500)).await;
            }
            api = match staying {
                Some(api) => api,
                None => lab.keeping().await,
            };
            seen.0.append(&mut follower.seen.0);
            let after = &seen.0.last().unwrap()["seq"];
            follower =
                api.follow(&format!("{session}/events?turn={}&after={after}", text(&turn))).await;
        }
        seen.0.append(&mut follower.rest().await.0);
        assert_deltas_join(&seen);
        assert_eq!(seen.answer(), "done");
        assert_eq!(lab.read("data/reached"), "once\n");
        assert_eq!(lab.calls(), requests + 2);
        let stored = api.transcript(&session).await;
        assert!(stored.0.last().unwrap()["seq"].as_u64() < Some(1000), "the numbers have jumped");
        shapes.push(shape(&stored.0));
        // The engine is still the session's.
        assert_has(api.prompt(&session, "recall").await.rest().await.answer(), "stream: 30");
        assert_eq!(api.transcript(&session).await.all("lifecycle").len(), 1);
        lab.end_keeping(api, &[&session]).await;
        lab.sh("rm made data/gate data/reached").await;
    }
    assert_eq!(shapes[1], shapes[0]);
    assert_eq!(shapes[2], shapes[0]);
}

async fn an_answer_that_was_stored_is_sent_by_the_next_server(lab: &Lab) {
    let api = lab.keeping().await;
    let session = lab.asking_session(&api, json!({})).await;
    let mut follower = api.prompt(&session, "run-escalated: echo once >> ran\nsay: done").await;
    let ask = text(&follower.until("approval_request").await["id"]);
    // While we have the lock, the server cannot be stopped inside a transaction.
    let store = rusqlite::Connection::open(lab.outside("data/store.sqlite")).unwrap();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    api.signal(Signal::Stop);
    eventually("it is suspended", async || processes::is_suspended(api.owner().id())).await;
    store.execute_batch("ROLLBACK").unwrap();
    let answering = lab
        .command(crate::support::TURNWIRE)
        .args(["answer", id_of(&session), &ask, "accept"])
        .spawn();
    let posted =
        || store.query_row("SELECT count(*) FROM inbox", [], |row| row.get::<_, i64>(0)).unwrap();
    eventually("the answer is stored", async || posted() == 1).await;
    answering.unwrap().kill().await.unwrap();
    api.kill().await;

    let api = lab.keeping().await;
    let events = api.follow_again(&follower).await.rest().await;
    assert_eq!((events.answer(), &events.one("approval_resolved")["by"]), ("done", &json!("user")));
    assert_eq!(lab.read("ran"), "once\n");
    lab.end_keeping(api, &[&session]).await;
}

async fn edits_made_while_away_have_their_diff(lab: &Lab) {
    lab.dirty_project().await;
    let api = lab.keeping().await;
    let session = lab.asking_session(&api, json!({"posture": "workspace-write"})).await;
    let file = lab.inside("notes.txt").display().to_string();
    let read = match lab.family.as_str() {
        "claude" => format!("call: Read {}\n", json!({"file_path": file})),
        "opencode" => format!("call: read {}\n", json!({"filePath": file})),
        _ => String::new(),
    };
    let mut follower =
        api.prompt(&session, &format!("{read}stream: 20 0.05\npatch: {file}\nsay: done")).await;
    follower.until("text_delta").await;
    api.kill().await;
    sleep(Duration::from_secs(2)).await;

    let api = lab.keeping().await;
    let events = api.follow_again(&follower).await.rest().await;
    assert_eq!((events.answer(), &*lab.read("notes.txt")), ("done", "hello\n"));
    assert_has(&events.all("tool_call").last().unwrap()["input"]["diff"], "-three");
    assert_has(events.each("diff", "diff").last().unwrap(), "-three\n+hello");
    lab.end_keeping(api, &[&session]).await;
    lab.cli(&["rewind", id_of(&session), "last", "--files-only"]).await.exits(0);
    assert_eq!(lab.read("notes.txt"), "one\ntwo\nthree\n");
}

async fn a_later_edit_of_the_users_is_not_rewound_unasked(lab: &Lab) {
    lab.dirty_project().await;
    let api = lab.keeping().await;
    let session = lab.asking_session(&api, json!({"posture": "workspace-write"})).await;
    let mut follower = api.prompt(&session, "stream: 10 0.05\npatch: made\nsay: done").await;
    follower.until("text_delta").await;
    api.stop().await;
    eventually("the turn is ending", async || lab.calls() == 2).await;
    sleep(Duration::from_secs(12)).await;
    lab.write("notes.txt", "mine\n");

    let api = lab.keeping().await;
    let events = api.follow_again(&follower).await.rest().await;
    events.notice("checkpoint_late");
    lab.end_keeping(api, &[&session]).await;
    let refused = lab.cli(&["rewind", id_of(&session), "last"]).await;
    assert_has(refused.stderr, "notes.txt");
    assert_eq!(lab.read("notes.txt"), "mine\n");
}

async fn a_queue_a_steer_and_a_sub_agent_go_on(lab: &Lab) {
    let api = lab.keeping().await;
    let session = lab.asking_session(&api, json!({})).await;
    let spawn = json!({"message": "stream: 40 0.05\nrun-escalated: echo once >> by-agent\nsay: agent done"});
    let script = format!("call: spawn_agent {spawn}\nrun-escalated: {GATE}\nsay: first");
    let mut first = api.prompt_with(&session, json!({"text": script, "approve": "accept"})).await;
    first.until("text_delta").await;
    lab.until_at_gate().await;
    let prompts = format!("{session}/prompts");
    let queued = api.post(&prompts, json!({"text": "say: later"})).await.is(202);
    api.post(&prompts, json!({"text": "say: steered", "mode": "steer", "approve": "accept"}))
        .await
        .is(202);
    api.kill().await;

    let api = lab.keeping().await;
    eventually("the sub-agent's command has run", async || lab.inside("by-agent").exists()).await;
    lab.open_gate();
    let last =
        api.follow(&format!("{session}/events?turn={}", text(&queued["turn"]))).await.rest().await;
    assert_eq!((last.answer(), &*lab.read("by-agent")), ("later", "once\n"));
    let all = api.transcript(&session).await;
    assert_eq!(all.statuses()[..2], ["merged", "completed"], "{all}");
    assert_eq!(all.all("lifecycle").len(), 1);
    lab.end_keeping(api, &[&session]).await;
}

async fn a_host_hands_over_too(lab: &Lab) {
    let url = lab.nats().await.url();
    let (hub, host) =
        (lab.hub(&url, &[]).await, lab.host(&url, "a", &["--keep", "10m", "--drain", "1h"]).await);
    let session = lab.asking_session(&hub, json!({})).await;
    let mut follower = hub.prompt(&session, "run-escalated: echo once >> ran\nsay: done").await;
    let ask = follower.until("approval_request").await;
    host.stop().await;
    assert_eq!(processes::engines(lab).len(), 1);

    let host = lab.host(&url, "a", &["--keep", "10m"]).await;
    let accept =
        async || hub.answer(&session, &ask, json!({"decision": "accept"})).await.status == 200;
    eventually("the hub has the host again", accept).await;
    assert_eq!((follower.rest().await.answer(), &*lab.read("ran")), ("done", "once\n"));
    lab.end_keeping(hub, &[&session]).await;
    host.stop().await;
}

async fn the_files_of_a_launch_last_as_long_as_its_engine(lab: &Lab) {
    fs::create_dir_all(lab.outside("launch")).unwrap();
    lab.set("TMPDIR", lab.outside("launch"));
    let files = || {
        glob::glob(&format!("{}/turnwire_tag_*", lab.outside("launch").display())).unwrap().count()
    };
    let api = lab.keeping().await;
    let session = lab.asking_session(&api, json!({"instructions": "Always mention mauve."})).await;
    api.prompt(&session, "hello").await.rest().await;
    api.stop().await;
    assert_eq!(files(), 1);

    let api = lab.keeping().await;
    api.prompt(&session, "again").await.rest().await;
    assert_has(lab.model().requests().last().unwrap().body(), "Always mention mauve.");
    lab.end_keeping(api, &[&session]).await;
    assert_eq!(files(), 0);
}

async fn a_background_sub_agent_and_the_turn_that_it_starts_go_on(lab: &Lab) {
    lab.put(
        "home/.claude/agents/behind.md",
        "---\nname: behind\ndescription: Works behind\nbackground: true\n---\nWork.",
    );
    let mut api = lab.keeping().await;
    let session = lab.asking_session(&api, json!({})).await;
    let agent = json!({"description": "d", "prompt": "stream: 50 0.1", "subagent_type": "behind", "run_in_background": true});
    let mut events = api.follow(&format!("{session}/events")).await;
    api.prompt(&session, &format!("call: Agent {agent}\nstream: 20 0.1")).await;
    for (kind, count) in [("turn_result", 1), ("turn_start", 2)] {
        while events.seen.all(kind).len() < count {
            events.next().await.unwrap();
        }
        api.stop().await;
        api = lab.keeping().await;
        events = api.follow(&format!("{session}/events")).await;
    }
    events.until("turn_result").await;
    events.until("turn_result").await;
    assert_eq!(events.seen.statuses(), ["completed"; 2]);
    lab.end_keeping(api, &[&session]).await;
}
