//! An engine that misbehaves: the stand-in's faults and floods.

use turnwire::{ApprovalPolicy, Posture, Prompt, Service};

use crate::support::{Lab, Running, Transcript, assert_has, eventually, processes, say, until};

cases! {
    STAND_IN: [
        damaged_frames_lose_nothing,
        unknown_shapes_end_nothing,
        a_failed_handshake_reports_stderr_and_leaves_the_session_usable,
        an_engine_that_dies_mid_line_keeps_its_text_and_is_replaced,
        a_flood_of_stderr_is_drained,
        an_overloaded_or_unanswered_call_runs_the_prompt_once,
        an_ending_that_is_early_or_withheld_counts_once,
        a_second_question_that_is_secret_refuses_both,
        an_engine_that_ignores_an_interrupt_is_released,
        a_frozen_engine_is_replaced,
        oversized_and_deep_frames_are_skipped_under_a_memory_cap,
        a_sleeping_follower_gets_the_whole_text_and_costs_no_memory,
        a_flood_of_output_keeps_its_head_and_tail,
        many_items_and_approvals_all_end,
        a_full_disk_is_an_error_and_the_session_recovers,
    ]
}

async fn run(service: &Service, lab: &Lab, prompt: &str) -> Transcript {
    Transcript::of_turn(&service.start(lab.spec(), prompt).await.unwrap().1).await
}

async fn damaged_frames_lose_nothing(lab: &Lab) {
    let turn = run(&lab.service().await, lab, "junk").await;
    assert_eq!(
        turn.each("text", "text"),
        ["a\u{fffd}\u{fffd}b", "a\u{2028}b", "a\u{fffd}b", "done"]
    );
    assert_has(turn.notice("frame_skipped"), "1 so far");
}

async fn unknown_shapes_end_nothing(lab: &Lab) {
    let turn = run(&lab.service().await, lab, "unknown").await;
    assert_eq!(turn.each("text", "text"), ["the unknown request got -32601", "done"]);
    assert_eq!(turn.each("tool_result", "status"), ["unknown"]);
    assert_eq!(turn.one("request_refused")["method"], "item/hologram/requestApproval");
}

async fn a_failed_handshake_reports_stderr_and_leaves_the_session_usable(lab: &Lab) {
    let session = lab.service_with(&[("startup", "2s")]).await.create(lab.spec()).await.unwrap();
    for (fault, cause, stderr) in [
        ("crash", "exit status: 1", ": the stand-in was told to crash"),
        ("silent", "`startup`", "told to be silent"),
    ] {
        session
            .amend(|spec| {
                spec.environment([
                    ("TURNWIRE_STAND_IN", fault.into()),
                    ("HOME", lab.root().join("home")),
                ])
            })
            .await
            .unwrap();
        let turn = Transcript::run(&session, "hi").await;
        assert_eq!((turn.statuses(), processes::command_lines(lab)), (vec!["failed"], vec![]));
        [cause, stderr]
            .iter()
            .for_each(|part| assert_has(turn.one("error")["message"].as_str().unwrap(), part));
    }
    session.amend(|spec| spec.environment(lab.environment())).await.unwrap();
    assert_eq!(say(&session, "hi").await, "hi");
}

async fn an_engine_that_dies_mid_line_keeps_its_text_and_is_replaced(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let (dying, next) = (session.send("die").await.unwrap(), session.send("next").await.unwrap());
    let turn = Transcript::of_turn(&dying).await;
    assert_eq!(
        (turn.statuses(), turn.each("text", "text")),
        (vec!["failed"], vec!["half an answer"])
    );
    ["exit status: 3", "told to die"]
        .iter()
        .for_each(|part| assert_has(&turn.one("turn_result")["error"], part));
    assert_eq!(Transcript::of_turn(&next).await.answer(), "next");
    assert_eq!((lab.sent("turn/start").len(), lab.sent("thread/resume").len()), (2, 1));
}

async fn a_flood_of_stderr_is_drained(lab: &Lab) {
    let turn = run(&lab.service().await, lab, "stderr 64").await;
    assert_eq!((turn.answer(), turn.0.len()), ("done", 5));
}

async fn an_overloaded_or_unanswered_call_runs_the_prompt_once(lab: &Lab) {
    let service = lab.service_with(&[("call", "2s")]).await;
    for (prompt, tries) in [("overload", 2), ("ignore", 2), ("unanswered", 1)] {
        let before = lab.sent("turn/start").len();
        assert_eq!(run(&service, lab, prompt).await.each("text", "text"), ["done"], "{prompt}");
        assert_eq!(lab.sent("turn/start").len() - before, tries, "{prompt}");
    }
}

async fn an_ending_that_is_early_or_withheld_counts_once(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    assert_eq!(
        (say(&session, "early").await, say(&session, "withhold").await),
        ("done".into(), "done".into())
    );
    // The withheld ending arrives in the middle of this turn.
    assert_eq!(say(&session, "the next").await, "the next");
    assert_eq!(Transcript::of(&session).await.all("text").len(), 3);
}

async fn a_second_question_that_is_secret_refuses_both(lab: &Lab) {
    let turn = run(&lab.service().await, lab, "secret").await;
    assert_eq!(
        (turn.answer(), turn.all("request_refused").len(), turn.all("approval_request").len()),
        ("done", 1, 0)
    );
}

async fn an_engine_that_ignores_an_interrupt_is_released(lab: &Lab) {
    let (session, turn) =
        lab.service_with(&[("interrupt", "1s")]).await.start(lab.spec(), "deaf").await.unwrap();
    until(&mut turn.events(), "turn_start").await;
    session.interrupt().await.unwrap();
    let turn = Transcript::of_turn(&turn).await;
    assert_eq!(turn.statuses(), ["interrupted"]);
    assert_has(&turn.one("error")["message"], "`interrupt`");
    assert_eq!(say(&session, "next").await, "next");
}

async fn a_frozen_engine_is_replaced(lab: &Lab) {
    let (session, turn) =
        lab.service_with(&[("liveness", "2s")]).await.start(lab.spec(), "freeze").await.unwrap();
    assert_has(turn.wait().await.unwrap().error.unwrap(), "frozen");
    assert_eq!(say(&session, "next").await, "next");
}

async fn oversized_and_deep_frames_are_skipped_under_a_memory_cap(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    // The cap is a soft limit, which this lifts again for the stand-in.
    let uncapped = format!("ulimit -S -d unlimited; exec {} \"$@\"", lab.binary.display());
    lab.set("TURNWIRE_CODEX_BIN", lab.script("uncapped", &uncapped).await);
    for (prompt, why) in [
        ("bigframe 160", "frame_bytes"),
        ("bigrequest 160", "frame_bytes"),
        ("deep 100000", "nested"),
    ] {
        let flags = format!("--json --limit frame_bytes=4000000 --resume {}", session.id());
        let line = format!("ulimit -S -d 65536; exec $0 run {flags} '{prompt}'");
        let turn = lab.shell(&line).await.exits(0).events();
        assert_has(turn.notice("frame_skipped"), why);
        assert_eq!(turn.answer(), "done");
    }
}

/// The most memory that the process has had, in KiB.
/// In kB, without the program's own code, which is large in a debug build.
fn peak_memory(program: &Running) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", program.id())).unwrap();
    let size = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap()
    };
    size("VmHWM:") - size("RssFile:")
}

async fn a_sleeping_follower_gets_the_whole_text_and_costs_no_memory(lab: &Lab) {
    lab.set("TURNWIRE_RECORD_FRAMES", "");
    let session = lab.session(Posture::ReadLocal).await;
    let mut follower = lab.spawn(&["log", session.id().as_str(), "--follow"]);
    // Nobody reads this one's output either, and its turn ends all the same.
    let runner = lab.spawn(&["run", "--resume", session.id().as_str(), "deltas 300000"]);
    eventually("the turn ends", async || {
        Transcript::of(&session).await.statuses() == ["completed"]
    })
    .await;
    if cfg!(target_os = "linux") {
        // The frames alone are 50 MB.
        let peaks = [&follower, &runner].map(peak_memory);
        assert!(peaks.iter().all(|peak| *peak < 20 << 10), "{peaks:?} kB");
    }
    assert_eq!(follower.until("text").await["text"], "word ".repeat(300_000));
    follower.kill().await;
    assert_eq!(runner.exits(0).await.answer().len(), 1_500_000);
}

async fn a_flood_of_output_keeps_its_head_and_tail(lab: &Lab) {
    let turn = run(&lab.service().await, lab, "output 16").await;
    let mut heard = 0;
    for delta in turn.all("tool_delta") {
        let length = delta["text"].as_str().unwrap().len() as u64;
        heard += delta["skipped"].as_u64().unwrap_or(0);
        assert!(length <= 32 << 10 && delta["offset"] == heard);
        heard += length;
    }
    let output = turn.each("tool_result", "output")[0];
    assert!(heard == 16 << 20 && (1_000_000..=1 << 20).contains(&output.len()));
    assert_has(output, "bytes left out");
}

async fn many_items_and_approvals_all_end(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    assert_eq!(
        Transcript::run(&session, "items 3000").await.each("tool_result", "status"),
        ["completed"; 3000]
    );
    let approvals =
        Transcript::run(&session, Prompt::text("approvals 200").approve(ApprovalPolicy::Accept))
            .await;
    assert_eq!(approvals.each("tool_result", "status"), ["completed"; 200]);
}

async fn a_full_disk_is_an_error_and_the_session_recovers(lab: &Lab) {
    lab.set("TURNWIRE_RECORD_FRAMES", "");
    let session = lab.cli(&["run", "--json", "first"]).await.exits(0).events().session();
    // Past this size a write fails, as on a full disk.
    let cramped = |arguments: &str| {
        format!("trap '' XFSZ; ulimit -f 1000; {arguments} | $0 run --resume {session} -")
    };
    let mid_turn = lab.shell(&cramped("echo bigframe 4")).await.exits(1);
    assert_has(mid_turn.stderr, "the store failed");
    let at_the_door = lab.shell(&cramped("head -c 1000000 /dev/zero | tr '\\0' x")).await.exits(1);
    assert_has(at_the_door.stderr, "the store failed");
    assert_eq!(processes::command_lines(lab), [""; 0]);

    assert_eq!(
        lab.cli(&["run", "--resume", session.as_str(), "roomy"]).await.exits(0).stdout,
        "roomy\n"
    );
    assert_eq!(lab.log(session.as_str()).await.statuses(), ["completed", "lost", "completed"]);
}
