//! An app-server that listens on a socket, where a turn outlives us.

use std::{fs, process::Stdio};

use tokio::{
    net::{TcpListener, TcpStream, UnixStream},
    process::Child,
    task::JoinHandle,
};
use turnwire::{Answer, Attachment, Family, Posture, Prompt, Session, TurnStatus};

use crate::support::{Lab, Transcript, assert_has, eventually, next_ask, samples, say, until};

cases! {
    CODEX: [
        a_turn_whose_frames_are_too_long_ends,
        another_clients_ask_is_left_alone,
        a_parked_ask_outlives_us_and_its_command_runs_once,
        a_turn_that_ended_while_we_were_dead_is_recorded_whole,
        what_a_turn_uses_while_we_are_dead_counts_against_its_budget,
        a_dropped_connection_is_redialled_and_the_turn_picked_up,
        a_shutdown_leaves_the_turn_running_and_stop_ends_it,
        a_restarted_or_vanished_server_ends_the_turn,
        a_token_comes_from_the_environment_or_a_file,
        a_message_past_the_servers_frame_limit_is_fragmented,
        a_thread_that_another_client_holds_wider_is_refused,
    ]
    CODEX: [a_command_that_the_sandbox_stops_is_there_once, a_sub_agents_stopped_command_is_there]
    LOGGED_IN: [a_script_shows_the_command_that_the_sandbox_stops]
}

struct Server {
    process: Child,
    url: String,
}

impl Server {
    async fn on_tcp(lab: &Lab, flags: &[&str]) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
        Self::listen(lab, format!("ws://{address}"), flags).await
    }

    async fn on_unix(lab: &Lab) -> Self {
        Self::listen(lab, format!("unix://{}", lab.outside("socket").display()), &[]).await
    }

    async fn listen(lab: &Lab, url: String, flags: &[&str]) -> Self {
        let mut command = lab.command(lab.config().locate(&Family::CODEX).unwrap());
        let process = command
            .args(["app-server", "--listen", &url])
            .args(flags)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let is_listening = async || match url.split_once("://").unwrap() {
            ("unix", path) => UnixStream::connect(path).await.is_ok(),
            (_, address) => TcpStream::connect(address).await.is_ok(),
        };
        eventually("the server listens", is_listening).await;
        Self { process, url }
    }

    async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }
}

/// Relays one connection at a time, so that the test can cut it.
fn relay(listener: std::sync::Arc<TcpListener>, server: &Server) -> JoinHandle<()> {
    let address = server.url.trim_start_matches("ws://").to_owned();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let _ = tokio::io::copy_bidirectional(
                &mut client,
                &mut TcpStream::connect(&address).await.unwrap(),
            )
            .await;
        }
    })
}

async fn a_parked_ask_outlives_us_and_its_command_runs_once(lab: &Lab) {
    for transport in ["ws", "unix"] {
        let server = if transport == "ws" {
            Server::on_tcp(lab, &[]).await
        } else {
            Server::on_unix(lab).await
        };
        let prompt = format!("say: first\nrun-escalated: echo ran >> ../{transport}\nsay: done");
        let mut owner = lab.spawn(&[
            "run",
            "--connect",
            &server.url,
            "--posture",
            "ask",
            "--approve",
            "ask",
            &prompt,
        ]);
        let (ask, session) = (owner.ask().await, owner.session());
        owner.kill().await;

        // Once by a restart that picks the turn up, once by the answer alone.
        let mut restarted = (transport == "ws").then(|| lab.spawn(&["run", "--resume", &session]));
        if let Some(restarted) = &mut restarted {
            while restarted.until("lifecycle").await["resumed"] != true {}
        }
        lab.cli(&["answer", &session, &ask, "accept"]).await.exits(0);
        if let Some(restarted) = restarted {
            restarted.exits(0).await;
        }
        let log = lab.log(&session).await;
        assert_eq!((log.answer(), log.each("text", "text")), ("done", vec!["first", "done"]));
        assert_eq!(
            (log.each("approval_request", "id"), log.each("approval_resolved", "by")),
            (vec![&*ask], vec!["user"])
        );
        assert_eq!(log.each("lifecycle", "transport"), [transport; 2]);
        assert_eq!(fs::read_to_string(lab.outside(transport)).unwrap(), "ran\n");
        server.kill().await;
    }
}

async fn a_turn_that_ended_while_we_were_dead_is_recorded_whole(lab: &Lab) {
    let server = Server::on_tcp(lab, &[]).await;
    let mut owner =
        lab.spawn(&["run", "--connect", &server.url, "stream: 30 0.05\nrun: true\nsay: done"]);
    owner.until("text_delta").await;
    let session = owner.kill().await.session().to_string();
    eventually("the turn goes on", async || lab.model().requests().len() == 2).await;
    lab.cli(&["run", "--resume", &session, "say: next"]).await.exits(0);
    let log = lab.log(&session).await;
    assert_eq!(
        log.each("text", "text"),
        [&String::from_iter((0..30).map(|n| format!("{n} "))), "done", "next"]
    );
    assert_eq!((log.statuses(), lab.history().len()), (vec!["completed"; 2], 2));
    assert_eq!(log.each("tool_result", "status"), ["completed"], "{log}");
    server.kill().await;
}

async fn what_a_turn_uses_while_we_are_dead_counts_against_its_budget(lab: &Lab) {
    let server = Server::on_tcp(lab, &[]).await;
    let script = "run: true\nrun: sleep 1\nrun: sleep 8\nhang";
    let mut owner = lab.spawn(&["run", "--connect", &server.url, "--budget", "tokens=40", script]);
    owner.until("usage_update").await;
    let session = owner.kill().await.session().to_string();
    eventually("the turn goes on", async || lab.calls() == 3).await;
    lab.cli(&["run", "--resume", &session]).await.exits(130);
    let log = lab.log(&session).await;
    assert_eq!(
        (log.each("turn_result", "code"), &log.one("usage")["total_tokens"]),
        (vec!["budget_spent"], &45.into())
    );
    server.kill().await;
}

async fn a_dropped_connection_is_redialled_and_the_turn_picked_up(lab: &Lab) {
    let server = Server::on_tcp(lab, &[]).await;
    let listener = std::sync::Arc::new(TcpListener::bind("127.0.0.1:0").await.unwrap());
    let mut link = relay(listener.clone(), &server);
    let mut cut = || std::mem::replace(&mut link, relay(listener.clone(), &server)).abort();
    let session = lab
        .session_of(
            lab.spec()
                .posture(Posture::Ask)
                .connect(format!("ws://{}", listener.local_addr().unwrap())),
        )
        .await;

    let turn = session
        .send("stream: 60 0.05\nrun-escalated: echo ran >> ../ran\nsay: done")
        .await
        .unwrap();
    until(&mut turn.events(), "text_delta").await;
    cut();
    let ask = next_ask(&mut turn.events()).await;
    cut();
    eventually("the cut is noticed", async || {
        Transcript::of(&session).await.each("lifecycle", "reason").len() == 2
    })
    .await;
    session.answer(ask.id(), Answer::accept()).await.unwrap();

    let turn = Transcript::of_turn(&turn).await;
    let whole = String::from_iter((0..60).map(|n| format!("{n} ")));
    assert_eq!(
        (turn.answer(), turn.each("text", "text"), turn.all("approval_request").len()),
        ("done", vec![&*whole, "done"], 1)
    );
    assert!(whole.starts_with(turn.each("text_delta", "text").concat().trim_end_matches("done")));
    assert_eq!(fs::read_to_string(lab.outside("ran")).unwrap(), "ran\n");
    session.stop().await.unwrap();
    server.kill().await;
}

async fn a_shutdown_leaves_the_turn_running_and_stop_ends_it(lab: &Lab) {
    let (server, service) = (Server::on_tcp(lab, &[]).await, lab.service().await);
    let spec = lab.spec().posture(Posture::Unrestricted).connect(&server.url);
    let (session, turn) = service.start(spec, "run: sleep 601\nhang").await.unwrap();
    until(&mut turn.events(), "tool_call").await;
    service.shutdown().await;
    assert_eq!(lab.cli(&["sessions", "--json"]).await.exits(0).json()[0]["status"], "running");
    assert!(crate::support::processes::is_running(lab, "sleep 601"));
    lab.cli(&["stop", session.id().as_str()]).await.exits(0);
    assert!(!crate::support::processes::is_running(lab, "sleep 601"));
    assert_eq!(lab.log(session.id().as_str()).await.statuses(), ["interrupted"]);
    server.kill().await;
}

async fn a_restarted_or_vanished_server_ends_the_turn(lab: &Lab) {
    let server = Server::on_tcp(lab, &[]).await;
    let url = server.url.clone();
    let service = lab.service_with(&[("reconnect", "6s")]).await;
    let (session, turn) = service
        .start(lab.spec().posture(Posture::Ask).connect(&url), "run-escalated: true")
        .await
        .unwrap();
    next_ask(&mut turn.events()).await;
    server.kill().await;
    let server = Server::listen(lab, url, &[]).await;
    assert_eq!(turn.wait().await.unwrap().status, TurnStatus::Lost);
    assert_has(say(&session, "recall").await, "run-escalated");

    let turn = session.send("stream: 9000 0.05").await.unwrap();
    until(&mut turn.events(), "text_delta").await;
    server.kill().await;
    let turn = Transcript::of_turn(&turn).await;
    assert_eq!((turn.statuses(), &turn.one("text")["partial"]), (vec!["lost"], &true.into()));
    assert_has(turn.notice("reconnecting"), "could not be reached");
    assert_eq!(Transcript::run(&session, "nobody there").await.statuses(), ["failed"]);
}

async fn a_token_comes_from_the_environment_or_a_file(lab: &Lab) {
    let token = "a-token-that-is-long-enough-0123456789";
    fs::write(lab.outside("token"), token).unwrap();
    let server = Server::on_tcp(
        lab,
        &[
            "--ws-auth",
            "capability-token",
            "--ws-token-file",
            lab.outside("token").to_str().unwrap(),
        ],
    )
    .await;
    let run = async |flags: &[&str]| {
        lab.cli(&[&["run", "--connect", &server.url, "say: in"], flags].concat()).await
    };
    assert_has(run(&[]).await.exits(3).stderr, "401");
    fs::write(lab.inside("saved"), format!("\u{feff}{token}\r\n")).unwrap();
    assert_eq!(run(&["--token-file", "saved"]).await.exits(0).stdout, "in\n");
    lab.set("TURNWIRE_CONNECT_TOKEN", token);
    assert_eq!(run(&[]).await.exits(0).stdout, "in\n");
    // A terminal without the token cannot stop a turn, and does not pretend to.
    let mut owner = lab.spawn(&["run", "--connect", &server.url, "hang"]);
    owner.until("turn_start").await;
    let session = owner.kill().await.session();
    lab.set("TURNWIRE_CONNECT_TOKEN", "");
    assert_has(lab.cli(&["stop", session.as_str()]).await.exits(3).stderr, "401");
    lab.set("TURNWIRE_CONNECT_TOKEN", token);
    lab.cli(&["stop", session.as_str()]).await.exits(0);
    assert_eq!(lab.log(session.as_str()).await.statuses(), ["interrupted"]);
    lab.shell(&format!("grep -r {token} \"$TURNWIRE_DATA_DIR\"")).await.exits(1);
    server.kill().await;
}

async fn a_message_past_the_servers_frame_limit_is_fragmented(lab: &Lab) {
    let server = Server::on_unix(lab).await;
    let service = lab.open(turnwire::testkit::Rig::config(lab)).await;
    // A decoder stops at the image's end, so padding makes it large and keeps it cheap.
    let padded = [samples::PNG, &vec![0; 14 << 20]].concat();
    let session = service.create(lab.spec().connect(&server.url)).await.unwrap();
    say(&session, Prompt::text("look").attach(Attachment::new("large.png", padded))).await;
    assert_eq!(lab.model().requests()[0].media().len(), 1);
    session.stop().await.unwrap();
    server.kill().await;
}

async fn a_thread_that_another_client_holds_wider_is_refused(lab: &Lab) {
    let server = Server::on_tcp(lab, &[]).await;
    let wide = lab.session_of(lab.spec().posture(Posture::Unrestricted).connect(&server.url)).await;
    say(&wide, "hi").await;
    let narrow = lab
        .session_of(
            lab.spec().connect(&server.url).adopt(wide.info().await.unwrap().handle.unwrap()),
        )
        .await;
    assert_has(
        &Transcript::run(&narrow, "run: touch made").await.one("turn_result")["error"],
        "wider than the posture read-local",
    );
    assert!(!lab.inside("made").exists());
    wide.stop().await.unwrap();
    server.kill().await;
}

async fn another_clients_ask_is_left_alone(lab: &Lab) {
    let server = Server::on_tcp(lab, &[]).await;
    let bystander = lab
        .service_with(&[("call", "3s")])
        .await
        .create(lab.spec().connect(&server.url))
        .await
        .unwrap();
    say(&bystander, "hi").await;
    let session = lab.session_of(lab.spec().posture(Posture::Ask).connect(&server.url)).await;
    session.send(r#"call: spawn_agent {"message": "run-escalated: touch ../made"}"#).await.unwrap();
    let ask = next_ask(&mut session.events(0)).await;
    say(&bystander, "run: sleep 4").await;
    session.answer(ask.id(), Answer::accept()).await.unwrap();
    eventually("the command runs", async || lab.outside("made").exists()).await;
    for session in [session, bystander] {
        session.stop().await.unwrap();
    }
    server.kill().await;
}

async fn a_turn_whose_frames_are_too_long_ends(lab: &Lab) {
    let server = Server::on_tcp(lab, &[]).await;
    let service = lab.service_with(&[("frame_bytes", "60000"), ("reconnect", "2s")]).await;
    let (_, turn) = service
        .start(lab.spec().connect(&server.url), format!("say: {}", "x".repeat(70_000)))
        .await
        .unwrap();
    assert_eq!(Transcript::of_turn(&turn).await.statuses(), ["lost"]);
    server.kill().await;
}

const STOPPED: &str = "rm -v draft.txt; git add -A";

async fn writing_session(lab: &Lab, server: &Server) -> Session {
    lab.shell("git init -q && touch draft.txt").await.exits(0);
    lab.session_of(lab.spec().posture(Posture::WorkspaceWrite).connect(&server.url)).await
}

async fn a_command_that_the_sandbox_stops_is_there_once(lab: &Lab) {
    let server = Server::on_tcp(lab, &[]).await;
    let session = writing_session(lab, &server).await;
    for _ in ["start", "resume"] {
        for _ in 0..3 {
            let script = format!("run: {STOPPED}\nrun: sleep 0.2\nsay: done");
            let turn = Transcript::run(&session, script).await;
            let mut statuses = turn.each("tool_result", "status");
            statuses.sort();
            assert_eq!((statuses, turn.answer()), (vec!["completed", "failed"], "done"), "{turn}");
            assert_has(turn.each("tool_call", "title").concat(), STOPPED);
            assert_has(turn.each("tool_result", "output").concat(), "Read-only file system");
            assert!(!turn.each("notice", "code").contains(&"transcript_incomplete"), "{turn}");
        }
        session.stop().await.unwrap();
    }
    assert!(!lab.inside("draft.txt").exists());

    let flags = ["run", "--connect", &server.url, "--posture", "workspace-write"];
    let script = format!("run: {STOPPED}\nsay: done");
    let run = lab.cli(&[&flags[..], &[&script]].concat()).await.exits(0);
    assert_eq!(run.stdout, "done\n");
    assert_has(run.stderr, STOPPED);

    // More than a frame can carry is said to be missing.
    let service = lab.service_with(&[("frame_bytes", "1048576")]).await;
    let session = service.create(lab.spec().connect(&server.url)).await.unwrap();
    let long = format!("{}\nsay: done", "x".repeat(300_000));
    assert_has(
        Transcript::run(&session, long).await.notice("transcript_incomplete"),
        "frame_bytes",
    );
    session.stop().await.unwrap();
    server.kill().await;
}

async fn a_script_shows_the_command_that_the_sandbox_stops(lab: &Lab) {
    let server = Server::on_tcp(lab, &[]).await;
    let session = writing_session(lab, &server).await;
    let turn =
        Transcript::run(&session, format!("run: {STOPPED}\njs: throw new Error('boom')")).await;
    let scripts = turn.all("tool_call").into_iter().filter(|call| call["tool"] == "script");
    let sources = Vec::from_iter(scripts.map(|call| &call["input"]["source"]));
    assert_eq!((sources.len(), lab.inside("draft.txt").exists()), (2, false), "{turn}");
    assert_has(sources[0], STOPPED);
    ["Read-only file system", "Error: boom"]
        .iter()
        .for_each(|text| assert_has(turn.each("tool_result", "output").concat(), text));
    session.stop().await.unwrap();
    server.kill().await;
}

async fn a_sub_agents_stopped_command_is_there(lab: &Lab) {
    let server = Server::on_tcp(lab, &[]).await;
    lab.shell("git init -q && touch draft.txt").await.exits(0);
    let task =
        serde_json::json!({"message": format!("run: sleep 1\nrun: {STOPPED}\nsay: child done")});
    let script = format!("call: spawn_agent {task}\nsay: parent done");
    let flags =
        ["run", "--json", "--connect", &server.url, "--posture", "workspace-write", &script];
    let events = lab.cli(&flags).await.exits(0).events();
    let stopped = events.all("tool_call").into_iter().filter(|call| call["title"] == STOPPED);
    assert_eq!(stopped.count(), 1, "{events}");
    server.kill().await;
}
