//! `kill -9` of us or of the real engine, at chosen moments.

use std::fs;

use turnwire::{Answer, ErrorKind, Posture, TurnStatus};

use crate::support::{
    Lab, Transcript, assert_has, eventually, next_ask,
    processes::{self, Signal},
    say, until,
};

cases! {
    CODEX: [
        our_death_mid_stream_keeps_the_text_and_the_queue,
        our_death_with_an_ask_parked_closes_it,
        our_death_leaves_no_process_once_the_store_is_opened,
        a_prompt_in_doubt_is_sent_only_if_codex_lacks_it,
        a_message_that_codex_reported_and_never_listed_is_not_taken_for_a_later_one,
        the_engines_death_ends_the_turn_and_its_commands,
        a_frozen_app_server_is_replaced_for_every_session_on_it,
        a_thread_left_archived_is_mended, a_first_save_that_codex_never_finished_does_not_block_the_session,
        sigterm_interrupts_and_keeps_the_queue,
    ]
}

async fn our_death_mid_stream_keeps_the_text_and_the_queue(lab: &Lab) {
    let mut owner = lab.spawn(&["run", "stream: 9000 0.02"]);
    owner.until("text_delta").await;
    let session = owner.session();
    for prompt in ["say: second", "say: third"] {
        let mut sender = lab.spawn(&["run", "--resume", &session, prompt]);
        sender.until("input").await;
        sender.kill().await;
    }
    let seen = owner.kill().await;

    let log = lab.log(&session).await;
    assert_eq!((log.statuses(), &log.one("text")["partial"]), (vec!["lost"], &true.into()));
    assert!(log.each("text", "text")[0].starts_with(&seen.each("text_delta", "text").concat()));
    assert_eq!(
        log.all("lifecycle")[1],
        &serde_json::json!({"phase": "stopped", "expected": false, "reason": "crash"})
    );
    assert!(log.0.last().unwrap()["seq"].as_u64() > Some(100_000), "seq did not jump");
    assert_eq!(lab.cli(&["sessions", "--json"]).await.exits(0).json()[0]["queued"], 2);

    assert_eq!(lab.cli(&["run", "--resume", &session]).await.exits(0).stdout, "second\nthird\n");
    assert_eq!(lab.history(), ["stream: 9000 0.02", "say: second", "say: third"]);
}

async fn our_death_with_an_ask_parked_closes_it(lab: &Lab) {
    let ask_for = |file: &str, more: &[&str]| {
        lab.spawn(
            &[&["run", "--approve", "ask", &format!("run-escalated: touch ../{file}")], more]
                .concat(),
        )
    };
    let mut owner = ask_for("old", &["--posture", "ask"]);
    let (old, session) = (owner.ask().await, owner.session());
    owner.kill().await;

    // Codex gives the new request the same id as the old one.
    let mut owner = ask_for("new", &["--resume", &session]);
    let new = owner.ask().await;
    assert_has(lab.cli(&["answer", &session, &old, "accept"]).await.exits(2).stderr, "no open ask");
    lab.cli(&["answer", &session, &new, "decline"]).await.exits(0);
    owner.exits(0).await;
    assert_eq!(lab.log(&session).await.each("approval_resolved", "by"), ["crash", "user"]);
    assert!(!lab.outside("old").exists() && !lab.outside("new").exists());
}

async fn our_death_leaves_no_process_once_the_store_is_opened(lab: &Lab) {
    let owner =
        lab.spawn(&["run", "--posture", "unrestricted", "run: setsid -f sleep 601; sleep 602"]);
    eventually("the commands run", async || {
        processes::is_running(lab, "sleep 601") && processes::is_running(lab, "sleep 602")
    })
    .await;
    processes::signal_engines(lab, Signal::Stop);
    owner.kill().await;
    lab.cli(&["sessions"]).await.exits(0);
    assert_eq!(processes::command_lines(lab), [""; 0]);
}

async fn a_prompt_in_doubt_is_sent_only_if_codex_lacks_it(lab: &Lab) {
    let session =
        lab.cli(&["run", "--json", "first"]).await.exits(0).events().session().to_string();
    let mut history = vec!["first".to_owned()];
    // Codex may die just before it writes a message into its memory, or between that and its list.
    for (prompt, arrives, lines_kept, status) in [
        ("never arrived", false, None, "completed"),
        ("listed", true, None, "lost"),
        ("not yet remembered", true, Some(0), "completed"),
        ("remembered but not listed", true, Some(1), "lost"),
        ("remembered during an early abort", true, Some(1), "lost"),
        ("never arrived, after that", false, None, "completed"),
    ] {
        // The command waits for a file that exists only when the prompt is tried again.
        let script = format!("{prompt}\nrun: until [ -e go ]; do sleep 0.1; done");
        let run = ["run", "--resume", &session, "--key", prompt, &script];
        let _ = fs::remove_file(lab.inside("go"));
        die_in_doubt(lab, &run, arrives).await;
        lines_kept.inspect(|kept| cut_rollout(lab, prompt, *kept));

        fs::write(lab.inside("go"), "").unwrap();
        assert_eq!(
            lab.spawn(&run).exits(i32::from(status == "lost")).await.statuses(),
            [status],
            "{prompt}"
        );
        history.push(script);
    }
    assert_eq!(lab.history(), history);
}

async fn a_message_that_codex_reported_and_never_listed_is_not_taken_for_a_later_one(lab: &Lab) {
    let id = lab.cli(&["run", "--json", "first"]).await.exits(0).events().session();
    let session = id.to_string();
    let mut history = vec!["first".to_owned()];
    for next in ["prompt", "steer", "prompt of a fork"] {
        let (reported, later) = (format!("before a {next}"), format!("say: the {next}"));
        let script = format!("{reported}\nstream: 9000 0.02");
        let mut owner = lab.spawn(&["run", "--resume", &session, &script]);
        owner.until("text_delta").await;
        if next == "steer" {
            processes::signal_engines(lab, Signal::Stop);
            let sender =
                lab.spawn(&["run", "--resume", &session, "--steer", "--key", next, &later]);
            eventually("it is in doubt", async || !lab.sent("turn/steer").is_empty()).await;
            sender.kill().await;
        }
        owner.kill().await;
        lab.cli(&["sessions"]).await.exits(0);
        cut_rollout(lab, &reported, 1);

        let mut target = session.clone();
        if next.ends_with("fork") {
            let service = lab.service().await;
            let fork = service.session(&id).await.unwrap().fork().await;
            target = fork.unwrap().id().to_string();
            service.shutdown().await;
        }
        let run = ["run", "--resume", &target, "--key", next, &later];
        if next != "steer" {
            die_in_doubt(lab, &run, false).await;
        }
        assert_eq!(lab.spawn(&run).exits(0).await.statuses(), ["completed"], "{next}");
        history.extend([script, later]);
    }
    assert_eq!(lab.history(), history);
}

/// Kills a run that does not know its prompt's fate, since a filter hides the turn from it.
async fn die_in_doubt(lab: &Lab, run: &[&str], arrives: bool) {
    let codex = lab.config().locate(&turnwire::Family::CODEX).unwrap();
    let swallowed = if arrives { "nothing" } else { "turn/start" };
    let filter = "grep --line-buffered -v";
    let muffled =
        format!("{filter} {swallowed} | {} \"$@\" | {filter} -e turn/ -e item/", codex.display());
    lab.set("TURNWIRE_CODEX_BIN", lab.script("muffled", &muffled).await);
    let sent = lab.sent("turn/start").len();
    let owner = lab.spawn(run);
    let has_arrived = || lab.history().last().map(String::as_str) == run.last().copied();
    eventually("it is in doubt", async || {
        lab.sent("turn/start").len() > sent && arrives == has_arrived()
    })
    .await;
    owner.kill().await;
    lab.cli(&["sessions"]).await.exits(0);
    lab.set("TURNWIRE_CODEX_BIN", &codex);
}

/// Leaves codex's file as it would be if codex had died `kept` lines into recording `prompt`.
fn cut_rollout(lab: &Lab, prompt: &str, kept: usize) {
    let entries = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut file = lab.codex_home().join("sessions");
    while file.is_dir() {
        file = entries(file).next().unwrap();
    }
    let text = fs::read_to_string(&file).unwrap();
    let lines = Vec::from_iter(text.split_inclusive('\n'));
    let first = lines.iter().position(|line| line.contains(prompt)).unwrap();
    let mut lines = lines[..first + kept].to_vec();
    // A turn that is aborted before its context is written still records its prompt.
    if prompt.ends_with("early abort") {
        let context = lines.iter().rposition(|line| line.contains(r#""type":"turn_context""#));
        lines.drain(context.unwrap()..first);
    }
    fs::write(file, lines.concat()).unwrap();
    // Codex 0.177 builds this index again from the file.
    for index in
        entries(lab.codex_home()).filter(|path| path.to_string_lossy().contains("thread_history"))
    {
        fs::remove_file(index).unwrap();
    }
}

async fn the_engines_death_ends_the_turn_and_its_commands(lab: &Lab) {
    let service = lab.service().await;
    let (busy, command) = service
        .start(lab.spec().posture(Posture::Unrestricted), "run: sleep 601; true")
        .await
        .unwrap();
    let queued = busy.send("recall").await.unwrap();
    let (parked, asking) = service
        .start(lab.spec().posture(Posture::Ask), "run-escalated: touch ../made")
        .await
        .unwrap();
    let ask = next_ask(&mut asking.events()).await;
    eventually("the command runs", async || processes::is_running(lab, "sleep 601")).await;
    assert!(processes::signal_engines(lab, Signal::Kill));

    assert_has(command.wait().await.unwrap().error.unwrap(), "SIGKILL");
    assert!(!processes::is_running(lab, "sleep 601"));
    let asking = Transcript::of_turn(&asking).await;
    assert_eq!(
        (asking.statuses(), asking.each("approval_resolved", "by")),
        (vec!["failed"], vec!["crash"])
    );
    assert_eq!(
        parked.answer(ask.id(), Answer::accept()).await.unwrap_err().kind(),
        ErrorKind::AskClosed
    );
    assert_has(Transcript::of_turn(&queued).await.answer(), "sleep 601");
}

async fn a_frozen_app_server_is_replaced_for_every_session_on_it(lab: &Lab) {
    let service = lab.service_with(&[("liveness", "4s")]).await;
    let (streaming, turn) = service.start(lab.spec(), "stream: 9000 0.05").await.unwrap();
    let idle = service.create(lab.spec()).await.unwrap();
    say(&idle, "before").await;
    until(&mut turn.events(), "text_delta").await;
    assert!(processes::signal_engines(lab, Signal::Stop));

    // This prompt goes into the frozen process, so it is in doubt, and is found absent.
    assert_eq!(say(&idle, "recall").await, r#"["before"]"#);
    let result = turn.wait().await.unwrap();
    assert_eq!(result.status, TurnStatus::Failed);
    assert_has(result.error.unwrap(), "`liveness`");
    assert_has(say(&streaming, "recall").await, "stream: 9000");
}

async fn a_thread_left_archived_is_mended(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    say(&session, "before").await;
    let thread = serde_json::json!({"threadId": session.info().await.unwrap().handle});
    session.stop().await.unwrap();
    let other = lab.session(Posture::ReadLocal).await;
    other.raw_request("thread/archive", thread).await.unwrap();
    assert_eq!(say(&session, "recall").await, r#"["before"]"#);
}

async fn sigterm_interrupts_and_keeps_the_queue(lab: &Lab) {
    let mut owner = lab.spawn(&["run", "--posture", "unrestricted", "run: sleep 601"]);
    owner.until("tool_call").await;
    let session = owner.session();
    let mut sender = lab.spawn(&["run", "--resume", &session, "say: queued"]);
    sender.until("input").await;
    owner.signal(Signal::Term);
    assert_eq!(owner.exits(130).await.statuses(), ["interrupted"]);
    assert_eq!(sender.exits(0).await.answer(), "queued");
}

async fn a_first_save_that_codex_never_finished_does_not_block_the_session(lab: &Lab) {
    for (first, bytes_saved, code) in [("hang", 0, 0), ("hang", 50, 0), ("say: kept", 0, 1)] {
        let mut owner = lab.spawn(&["run", first]);
        owner.until(if code == 0 { "turn_start" } else { "turn_result" }).await;
        let handle = owner.seen.all("lifecycle")[0]["handle"].as_str().unwrap().to_owned();
        let find = format!("find ../home/.codex -name 'rollout*{handle}*'");
        eventually("codex has a file", async || !lab.shell(&find).await.stdout.is_empty()).await;
        let session = owner.kill().await.session();
        lab.cli(&["sessions"]).await.exits(0);
        lab.shell(&format!("{find} -exec truncate -s {bytes_saved} {{}} +")).await.exits(0);
        // A thread in which the model has answered is never replaced.
        lab.cli(&["stop", session.as_str()]).await.exits(0);
        lab.cli(&["run", "--resume", session.as_str(), "say: on"]).await.exits(code);
    }
}
