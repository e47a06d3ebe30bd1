//! However a kept engine ends, nothing is left running.

use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use turnwire::{Config, ErrorKind, Posture, Service};

use super::id_of;
use crate::{
    http::client::text,
    support::{
        Lab, TURNWIRE, Transcript, assert_has, eventually, next_ask,
        processes::{self, Signal},
    },
};

cases! {
    ONE_OF_EACH: [
        if_nobody_returns_the_keeper_ends_it_all,
        any_process_can_stop_a_kept_session,
        if_the_keeper_dies_the_turn_ends_as_after_a_crash,
    ]
    NEWEST: [
        an_engine_that_dies_while_away_has_still_been_heard,
        a_server_without_the_flag_finishes_the_turns_and_keeps_nothing,
        a_state_that_cannot_be_read_loses_the_turn_and_leaves_nothing,
        a_keeper_of_another_version_loses_the_turn_and_leaves_nothing,
        a_program_keeps_its_engines_by_its_config,
        a_stop_accepts_nothing_that_was_asked_meanwhile,
        a_visitor_that_outstays_the_time_leaves_the_engine_to_a_waiting_server,
        a_repairs_agent_is_not_kept,
        an_idle_kept_session_can_be_rewound,
        a_backup_opens_by_itself_and_ends_nothing_of_the_original,
    ]
    STAND_IN: [keeping_is_refused_where_it_cannot_work, an_engine_that_cannot_start_is_named]
}

/// The child has no tag, and no parent.
const ENDLESS: &str = "run-escalated: (env -i sleep 601 &); sleep 600";

async fn run_endlessly(lab: &Lab, api: &crate::http::client::Api) -> String {
    let session = lab.asking_session(api, json!({})).await;
    api.prompt_with(&session, json!({"text": ENDLESS, "approve": "accept"})).await;
    eventually("the command runs", async || processes::is_running(lab, "sleep 600")).await;
    session
}

async fn if_nobody_returns_the_keeper_ends_it_all(lab: &Lab) {
    let api = lab.serve(&["--keep", "4s"]).await;
    let session = run_endlessly(lab, &api).await;
    api.kill().await;
    // Looking neither ends it nor extends its time.
    assert!(lab.log(id_of(&session)).await.statuses().is_empty());
    assert!(processes::is_running(lab, "sleep 600"));
    eventually("nothing is left", async || {
        lab.cli(&["rename", id_of(&session), "a title"]).await.exits(0);
        processes::ids(lab).is_empty()
    })
    .await;
    assert_eq!(std::fs::read_dir(lab.outside("data/keepers")).unwrap().count(), 0);
    assert_eq!(lab.log(id_of(&session)).await.statuses(), ["lost"]);
    assert_eq!(lab.go_on(id_of(&session), "say: again").await.answer(), "again");
}

async fn any_process_can_stop_a_kept_session(lab: &Lab) {
    let api = lab.keeping().await;
    let (stopped, other) =
        (run_endlessly(lab, &api).await, lab.asking_session(&api, json!({})).await);
    let mut follower = api
        .prompt(&other, "run-escalated: touch first\nrun-escalated: touch second\nsay: done")
        .await;
    let ask = follower.until("approval_request").await;
    api.kill().await;

    lab.cli(&["stop", id_of(&stopped)]).await.exits(0);
    assert!(!processes::is_running(lab, "sleep 600"));
    assert_eq!(lab.log(id_of(&stopped)).await.statuses(), ["interrupted"]);
    lab.cli(&["forget", id_of(&stopped)]).await.exits(0);
    lab.cli(&["answer", id_of(&other), &text(&ask["id"]), "accept"]).await.exits(0);
    eventually("the command has run", async || lab.inside("first").exists()).await;

    let api = lab.keeping().await;
    let mut follower = api.follow_again(&follower).await;
    follower.until("approval_resolved").await;
    api.answer(&other, &follower.until("approval_request").await, json!({"decision": "accept"}))
        .await
        .is(200);
    assert_eq!(follower.rest().await.answer(), "done");

    api.prompt_with(&other, json!({"text": "run-escalated: sleep 600", "approve": "accept"})).await;
    eventually("the command runs", async || processes::is_running(lab, "sleep 600")).await;
    api.stop().await;
    lab.cli(&["interrupt", id_of(&other)]).await.exits(0);
    assert_eq!(lab.log(id_of(&other)).await.statuses(), ["completed", "interrupted"]);
    eventually("the command has ended", async || !processes::is_running(lab, "sleep 600")).await;
    lab.cli(&["stop", id_of(&other)]).await.exits(0);
}

async fn if_the_keeper_dies_the_turn_ends_as_after_a_crash(lab: &Lab) {
    let kill_keeper = || assert!(processes::signal(processes::keepers(lab)[0], Signal::Kill));
    let api = lab.keeping().await;
    let session = lab.asking_session(&api, json!({})).await;
    let sleeping = json!({"text": "run-escalated: sleep 600", "approve": "accept"});
    let turn = api.prompt_with(&session, sleeping.clone()).await;
    eventually("the command runs", async || processes::is_running(lab, "sleep 600")).await;
    kill_keeper();
    assert_has(turn.rest().await.one("turn_result"), "lost its keeper");
    assert_eq!(processes::ids(lab), [api.owner().id()]);

    api.prompt_with(&session, sleeping).await;
    eventually("the command runs", async || processes::is_running(lab, "sleep 600")).await;
    api.kill().await;
    kill_keeper();
    let api = lab.keeping().await;
    eventually("it is recovered", async || {
        api.transcript(&session).await.statuses() == ["failed", "lost"]
    })
    .await;
    assert_eq!(processes::ids(lab), [api.owner().id()]);
    assert_eq!(api.prompt(&session, "say: again").await.rest().await.answer(), "again");
    lab.end_keeping(api, &[&session]).await;
    assert_eq!(std::fs::read_dir(lab.outside("data/keepers")).unwrap().count(), 0);
}

async fn an_engine_that_dies_while_away_has_still_been_heard(lab: &Lab) {
    let api = lab.keeping().await;
    let (cut, finishing) =
        (run_endlessly(lab, &api).await, lab.asking_session(&api, json!({})).await);
    api.prompt(&finishing, "stream: 10 0.05\nrun: true\nsay: done").await.until("text_delta").await;
    api.kill().await;
    eventually("the turn is ending", async || lab.calls() >= 3).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert!(processes::signal_engines(lab, Signal::Kill));
    eventually("only the keeper is left", async || processes::ids(lab) == processes::keepers(lab))
        .await;

    let api = lab.keeping().await;
    eventually("the cut turn has failed", async || {
        api.transcript(&cut).await.statuses() == ["failed"]
    })
    .await;
    assert_eq!(api.transcript(&finishing).await.answer(), "done");
    lab.end_keeping(api, &[]).await;
}

async fn a_server_without_the_flag_finishes_the_turns_and_keeps_nothing(lab: &Lab) {
    let api = lab.keeping().await;
    let session = lab.asking_session(&api, json!({})).await;
    let ask = api
        .prompt(&session, "run-escalated: true\nsay: done")
        .await
        .until("approval_request")
        .await;
    api.stop().await;

    let api = lab.serve(&[]).await;
    api.answer(&session, &ask, json!({"decision": "accept"})).await.is(200);
    eventually("the turn ends", async || {
        api.transcript(&session).await.statuses() == ["completed"]
    })
    .await;
    let other = lab.asking_session(&api, json!({})).await;
    api.prompt(&other, "hello").await.rest().await;
    assert_eq!((processes::engines(lab).len(), processes::keepers(lab).len()), (2, 1));
    api.stop().await;
}

async fn a_state_that_cannot_be_read_loses_the_turn_and_leaves_nothing(lab: &Lab) {
    let api = lab.keeping().await;
    let session = run_endlessly(lab, &api).await;
    api.stop().await;
    let store = rusqlite::Connection::open(lab.outside("data/store.sqlite")).unwrap();
    assert_eq!(store.execute("UPDATE kept SET state = '{\"from\": \"the future\"}'", []), Ok(1));

    let api = lab.keeping().await;
    assert_eq!(api.transcript(&session).await.statuses(), ["lost"]);
    assert_eq!(processes::ids(lab), [api.owner().id()]);
    assert_has(api.stop().await.stderr, "cannot read the session's state");
}

async fn a_keeper_of_another_version_loses_the_turn_and_leaves_nothing(lab: &Lab) {
    for (greeting, cause) in [
        (r#"[{"hello":{"version":2,"proof":"x"}},0]"#, "another version of the protocol"),
        (r#"[{"welcome":{}},0]"#, "unknown variant `welcome`"),
    ] {
        let api = lab.keeping().await;
        let session = run_endlessly(lab, &api).await;
        api.stop().await;
        let files = std::fs::read_dir(lab.outside("data/keepers")).unwrap().flatten();
        let socket = files.map(|file| file.path()).find(|path| path.extension().is_some()).unwrap();
        std::fs::remove_file(&socket).unwrap();
        let listener = tokio::net::UnixListener::bind(socket).unwrap();
        let later_keeper = tokio::spawn(async move {
            let (mut client, mut heard) = (listener.accept().await.unwrap().0, String::new());
            client.write_all(format!("{greeting}\n").as_bytes()).await.unwrap();
            client.read_to_string(&mut heard).await.unwrap();
            heard
        });

        let api = lab.keeping().await;
        assert_eq!(api.transcript(&session).await.statuses(), ["lost"]);
        assert_eq!(processes::ids(lab), [api.owner().id()]);
        assert_eq!(later_keeper.await.unwrap(), "");
        assert_has(api.stop().await.stderr, cause);
    }
}

async fn a_program_keeps_its_engines_by_its_config(lab: &Lab) {
    let config = || lab.config().keep(Duration::from_secs(600)).keeper(TURNWIRE);
    let service = lab.open(config()).await;
    let (session, turn) = service
        .start(lab.spec().posture(Posture::Ask), "run-escalated: true\nsay: done")
        .await
        .unwrap();
    let ask = next_ask(&mut turn.events()).await;
    service.shutdown().await;

    let session = lab.open(config()).await.session(session.id()).await.unwrap();
    let conflict = session.amend(|spec| spec.posture(Posture::ReadLocal)).await.unwrap_err();
    assert_eq!(conflict.kind(), ErrorKind::Conflict);
    session.answer(ask.id(), turnwire::Answer::accept()).await.unwrap();
    assert_eq!(Transcript::of_turn(&session.turn(turn.id()).await.unwrap()).await.answer(), "done");
    // This service has not asked for the queue, so it makes way for one that has.
    assert_eq!(lab.go_on(session.id().as_str(), "say: next").await.answer(), "next");
}

async fn keeping_is_refused_where_it_cannot_work(lab: &Lab) {
    let minute = Duration::from_secs(60);
    for (config, cause) in [
        (Config::in_memory().keeper(TURNWIRE), "give it a data folder"),
        (lab.config().keeper("/nowhere/keeper"), "/nowhere/keeper is not a program"),
        (Config::new(lab.outside(&"long".repeat(30))).keeper(TURNWIRE), "too long a path"),
    ] {
        assert_has(Service::open(config.keep(minute)).await.unwrap_err(), cause);
    }
    assert_has(lab.cli(&["keeper"]).await.exits(2).stderr, "serve --keep");

    let service = lab.open(lab.config().keep(minute).keeper("false")).await;
    let (_, turn) = service.start(lab.spec(), "hello").await.unwrap();
    assert_has(Transcript::of_turn(&turn).await.one("turn_result"), "as a keeper");
}

async fn an_engine_that_cannot_start_is_named(lab: &Lab) {
    let broken = lab.script("codex", "echo no licence >&2; exit 3").await;
    let config = lab
        .config()
        .binary(lab.family.clone(), broken)
        .keep(Duration::from_secs(60))
        .keeper(TURNWIRE);
    let (_, turn) = lab.open(config).await.start(lab.spec(), "hello").await.unwrap();
    assert_has(Transcript::of_turn(&turn).await.one("turn_result"), "no licence");
}

async fn a_stop_accepts_nothing_that_was_asked_meanwhile(lab: &Lab) {
    let api = lab.keeping().await;
    let session = lab.asking_session(&api, json!({})).await;
    let prompt = json!({"text": "stream: 10 0.05\nrun-escalated: touch ran", "approve": "accept"});
    api.prompt_with(&session, prompt).await.until("text_delta").await;
    api.kill().await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    lab.cli(&["stop", id_of(&session)]).await.exits(0);
    assert_eq!(lab.log(id_of(&session)).await.one("approval_resolved")["decision"], "cancel");
    assert!(!lab.inside("ran").exists());
}

async fn a_visitor_that_outstays_the_time_leaves_the_engine_to_a_waiting_server(lab: &Lab) {
    let api = lab.serve(&["--keep", "4s"]).await;
    let session = run_endlessly(lab, &api).await;
    let visitor = lab.service().await;
    api.kill().await;
    let handle = visitor.session(&id_of(&session).parse().unwrap()).await.unwrap();
    handle.amend(|spec| spec.ask_timeout(Duration::from_secs(3600))).await.unwrap();
    let api = lab.serve(&["--keep", "4s"]).await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    visitor.shutdown().await;
    let is_servers = async || {
        let live = lab.cli(&["status", "--json"]).await.exits(0).stdout;
        live.contains("turnwire serve")
    };
    eventually("the server has the session", is_servers).await;
    assert!(
        api.transcript(&session).await.statuses().is_empty()
            && processes::is_running(lab, "sleep 600")
    );
    lab.end_keeping(api, &[&session]).await;
}

async fn a_repairs_agent_is_not_kept(lab: &Lab) {
    lab.project(&crate::repair::project::SHELL).await;
    lab.agent("run: sleep 600");
    let api = crate::http::repairs::serve_repairs(lab, &["--keep", "10m"]).await;
    let repair = api
        .post("/v1/repairs", json!({"cwd": ".", "detached": true, "interactive": true}))
        .await
        .is(201);
    eventually("the agent works", async || processes::is_running(lab, "sleep 600")).await;
    assert!(!lab.sent("thread/start").is_empty() && processes::keepers(lab).is_empty());
    api.kill().await;
    assert_eq!(lab.log(&text(&repair["session"])).await.statuses(), ["lost"]);
}

async fn an_idle_kept_session_can_be_rewound(lab: &Lab) {
    lab.clean_project().await;
    let api = lab.keeping().await;
    let session = lab.asking_session(&api, json!({})).await;
    api.prompt(&session, "patch: made").await.rest().await;
    api.stop().await;
    assert_has(lab.cli(&["status"]).await.exits(0).stdout, id_of(&session));
    lab.cli(&["rewind", id_of(&session), "last"]).await.exits(0);
    assert!(!lab.inside("made").exists());
}

async fn a_backup_opens_by_itself_and_ends_nothing_of_the_original(lab: &Lab) {
    let api = lab.keeping().await;
    let session = run_endlessly(lab, &api).await;
    lab.put("backup/config.toml", "");
    let store = rusqlite::Connection::open(lab.outside("data/store.sqlite")).unwrap();
    store.execute("VACUUM INTO ?", [lab.outside("backup/store.sqlite").to_str()]).unwrap();
    assert_eq!(lab.log_on("backup", &session).await.statuses(), ["lost"]);
    // In any other mode, a reader would hold up every turn.
    let backup = rusqlite::Connection::open(lab.outside("backup/store.sqlite")).unwrap();
    let mode = backup.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0));
    assert_eq!(mode.unwrap(), "wal");
    assert!(
        api.transcript(&session).await.statuses().is_empty()
            && processes::is_running(lab, "sleep 600")
    );
    lab.end_keeping(api, &[&session]).await;
}
