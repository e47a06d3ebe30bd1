//! Locks, suspensions and races, which must cost no turn and no change.

use std::{fs, process::Stdio, time::Duration};

use rusqlite::Connection;
use serde_json::json;
use tokio::time::sleep;
use turnwire::{ErrorKind, Listing, Mode, Posture, Prompt, SessionSpec, TurnStatus};

use crate::support::{
    Lab, TURNWIRE, Transcript, assert_has, eventually, in_time,
    processes::{self, Signal},
    until,
};

cases! {
    NEWEST: [
        while_another_process_has_the_write_lock_reads_go_on_and_turns_wait,
        a_sweep_that_cannot_look_fails_the_stop,
    ]
    EVERY_FAMILY: [sleep_is_not_silence]
    CODEX: [a_steering_prompt_that_codex_has_is_not_withdrawn_and_nothing_else_is_touched]
    STAND_IN: [
        ctrl_z_never_lands_inside_a_transaction,
        amendments_at_once_all_apply,
        a_deleted_data_folder_takes_no_more_work,
    ]
}

async fn while_another_process_has_the_write_lock_reads_go_on_and_turns_wait(lab: &Lab) {
    let service = lab.service_with(&[("model_silence", "15s"), ("liveness", "10s")]).await;
    let (session, turn) = service.start(lab.spec(), "stream: 200 0.02").await.unwrap();
    let (_, next) =
        (until(&mut turn.events(), "text_delta").await, session.send("say: next").await.unwrap());
    let other = Connection::open(lab.outside("data/store.sqlite")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();

    // The lock is held until a write has given up, which the session's own commit must outlast.
    let write = async {
        sleep(Duration::from_secs(2)).await;
        session.send("refused").await.unwrap_err()
    };
    let mut answered = 0;
    let reads = async {
        loop {
            assert_eq!(service.sessions(Listing::newest(9)).await.unwrap().len(), 1);
            assert!(
                turn.result().await.unwrap().is_none()
                    && !session.transcript(0, 9).await.unwrap().is_empty()
            );
            sleep(Duration::from_millis(100)).await;
            answered += 1;
        }
    };
    let refusal = tokio::select! {
        error = in_time("the write to give up", write) => error,
        () = reads => unreachable!(),
    };
    assert_has(refusal, "another process keeps it locked");
    assert!(answered > 20, "reads waited for the lock");
    other.execute_batch("ROLLBACK").unwrap();

    let events = Transcript::of_turn(&turn).await;
    assert_eq!((events.statuses(), events.all("error").len()), (vec!["completed"], 0), "{events}");
    assert_eq!(Transcript::of_turn(&next).await.answer(), "next");
}

async fn sleep_is_not_silence(lab: &Lab) {
    let mut run = lab.spawn(&[
        "run",
        "--engine",
        lab.family.as_str(),
        "--limit",
        "model_silence=8s,liveness=8s",
        "stream: 30 0.1",
    ]);
    run.until("text_delta").await;
    let everything = processes::ids(lab);
    everything.iter().for_each(|id| _ = processes::signal(*id, Signal::Stop));
    sleep(Duration::from_secs(10)).await;
    // We wake first, so there is nothing to read yet.
    run.signal(Signal::Continue);
    sleep(Duration::from_millis(300)).await;
    everything.iter().for_each(|id| _ = processes::signal(*id, Signal::Continue));
    assert_eq!(run.exits(0).await.all("error").len(), 0);
}

async fn ctrl_z_never_lands_inside_a_transaction(lab: &Lab) {
    let mut command = lab.command(TURNWIRE);
    // The system ignores Ctrl-Z in a group that no shell could resume.
    command
        .args(["run", "--posture", "ask", "--approve", "accept", "approvals 1000000"])
        .process_group(0);
    let mut run = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let id = run.id().unwrap();
    eventually("it is at work", async || lab.sent("turn/start").len() == 1).await;
    let other = Connection::open(lab.outside("data/store.sqlite")).unwrap();
    other.busy_timeout(Duration::ZERO).unwrap();
    for _ in 0..30 {
        lab.shell(&format!("kill -TSTP {id}")).await.exits(0);
        eventually("it is suspended", async || processes::is_suspended(id)).await;
        other.execute_batch("BEGIN IMMEDIATE; ROLLBACK").unwrap();
        processes::signal(id, Signal::Continue);
        sleep(Duration::from_millis(30)).await;
    }
    processes::signal(id, Signal::Term);
    assert_eq!(in_time("its exit", run.wait()).await.unwrap().code(), Some(130));
}

async fn a_sweep_that_cannot_look_fails_the_stop(lab: &Lab) {
    let mut run =
        lab.spawn(&["run", "--posture", "unrestricted", "run: setsid -f sleep 601; sleep 602"]);
    run.until("tool_call").await;
    eventually("the command runs", async || processes::is_running(lab, "sleep 602")).await;
    lab.shell(&format!("prlimit --pid {} --nofile=3:3", run.id())).await.exits(0);
    let session = run.session();
    assert_has(lab.cli(&["stop", &session]).await.exits(1).stderr, "too many files open");
    run.exits(130).await;
    assert!(processes::is_running(lab, "sleep 601"));
    lab.cli(&["stop", &session]).await.exits(0);
}

async fn a_steering_prompt_that_codex_has_is_not_withdrawn_and_nothing_else_is_touched(lab: &Lab) {
    let session = lab.session(Posture::Unrestricted).await;
    let turn =
        session.send("run: until [ -e go ]; do sleep 0.1; done; touch finished").await.unwrap();
    until(&mut turn.events(), "tool_call").await;
    let steer = session.send(Prompt::text("say: steered").mode(Mode::Steer)).await.unwrap();
    eventually("codex has it", async || lab.sent("turn/steer").len() == 1).await;
    let error = steer.interrupt().await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Conflict && error.to_string().contains("too late"),
        "{error}"
    );

    fs::write(lab.inside("go"), "").unwrap();
    assert_eq!(Transcript::of_turn(&turn).await.answer(), "steered");
    assert_eq!(steer.wait().await.unwrap().status, TurnStatus::Merged);
    assert!(lab.inside("finished").exists() && lab.sent("turn/interrupt").is_empty());
    assert_eq!(steer.interrupt().await.unwrap_err().kind(), ErrorKind::Conflict);
}

async fn amendments_at_once_all_apply(lab: &Lab) {
    let session = lab.session_of(lab.spec().posture(Posture::Ask).config("kept", 0)).await;
    let elsewhere = lab.service().await.session(session.id()).await.unwrap();
    let (first, second) = (lab.inside("a"), lab.inside("b"));
    [&first, &second].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
    // Each has read the spec before either writes it.
    let both = std::sync::Barrier::new(2);
    let amend = |session: &turnwire::Session,
                 change: &(dyn Fn(SessionSpec) -> SessionSpec + Sync)| {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let change = |spec| {
            both.wait();
            change(spec)
        };
        runtime.block_on(session.amend(change)).unwrap();
    };
    std::thread::scope(|scope| {
        scope.spawn(|| amend(&session, &|spec| spec.model("other").config("a", 1).add_dir(&first)));
        scope.spawn(|| {
            amend(&elsewhere, &|spec| spec.network(true).config("b", 2).add_dir(&second))
        });
    });
    let info = session.info().await.unwrap();
    assert_eq!(
        (info.model.as_deref(), info.network, info.add_dirs),
        (Some("other"), true, vec![first, second])
    );
    Transcript::run(&session, "hello").await;
    let config = &lab.sent("thread/start")[0]["config"];
    assert_eq!(json!([config["kept"], config["a"], config["b"]]), json!([0, 1, 2]));
}

async fn a_deleted_data_folder_takes_no_more_work(lab: &Lab) {
    let service = lab.service().await;
    let (session, turn) = service.start(lab.spec(), "wait").await.unwrap();
    until(&mut turn.events(), "turn_start").await;
    fs::remove_dir_all(lab.outside("data")).unwrap();
    for is_replaced in [false, true] {
        if is_replaced {
            lab.cli(&["sessions"]).await.exits(0);
        }
        assert_has(session.send("hello").await.unwrap_err(), "has been deleted or replaced");
        assert_has(service.create(lab.spec()).await.unwrap_err(), "has been deleted or replaced");
    }
    session.stop().await.unwrap();
    assert_eq!(turn.wait().await.unwrap().status, TurnStatus::Interrupted);
}
