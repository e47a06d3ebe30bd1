//! Floods, secrets, deadlines and cancelling.

use turnwire::{ErrorKind, Repair, payload::Verdict};

use super::project::{SHELL, words};
use crate::support::{
    Lab, assert_has, eventually,
    processes::{self, Signal},
    until,
};

cases! {
    REPAIRERS: [
        an_early_error_in_noise_reaches_the_model_and_a_token_does_not,
        ctrl_c_ends_the_agent_and_runs_nothing_more,
    ]
    CLAUDE: [ctrl_c_ends_the_agent_and_runs_nothing_more, after_our_death_the_tree_is_swept_and_undo_still_works]
    NEWEST: [
        a_build_that_never_ends_meets_its_deadline,
        an_agent_that_never_ends_meets_its_deadline,
        cancelling_the_build_starts_no_agent_and_frees_the_repository,
        after_our_death_the_tree_is_swept_and_undo_still_works,
    ]
}

async fn an_early_error_in_noise_reaches_the_model_and_a_token_does_not(lab: &Lab) {
    lab.project(&SHELL).await;
    let token = format!("ghp_{}", "a1B2".repeat(9));
    lab.set("DEPLOY_SECRET", "correct horse battery");
    let noise = |count| {
        String::from_iter((0..count).map(|n| format!("\x1b[32m 12%\r\x1b[1mCompiling\x1b[0m unit {n} of the workspace, with a long and tedious name for it\n")))
    };
    let error = format!(
        "fetching with {token}\n\x1b[31merror[E0425]\x1b[0m: cannot find `needle`\n  as correct horse battery\n"
    );
    lab.write(
        "../noise",
        [
            noise(300),
            error,
            "x".repeat(40_000),
            "\n".into(),
            noise(56_000),
            "the last line\n".into(),
        ]
        .concat(),
    );
    assert!(lab.read("../noise").len() > 5_000_000);
    // Codex 0.144 can end its turn before it reports the output of the last command.
    lab.agent("run: grep -a -m1 ghp_ $HOME/../noise\nrun: sleep 1\nsay: done");
    let events = lab.repair(&["--", "sh", "-c", "cat ../noise; exit 3"], "still_failing").await;

    let prompt = lab.prompt();
    for part in [
        "with [redacted]\nerror[E0425]: cannot find `needle`\n  as [redacted]",
        "lines left out",
        "the last line\n```",
        "exit code 3",
    ] {
        assert_has(&prompt, part);
    }
    assert!(prompt.chars().count() < 14_000 && !prompt.contains(['\x1b', '%']), "{prompt}");
    let outputs = events.each("tool_result", "output");
    assert_eq!(outputs.iter().flat_map(|output| output.lines()).map(str::len).max(), Some(16_000));
    assert!(outputs.contains(&"fetching with [redacted]\n"), "{events}");
    lab.shell("grep -rl -e a1B2a1B2 -e 'horse battery' ../data").await.exits(1);
}

async fn ctrl_c_ends_the_agent_and_runs_nothing_more(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.agent("run: touch mended; (setsid sleep 601 &); sleep 602");
    for (mode, signal) in [
        ("--attempts=2", Signal::Interrupt),
        ("--interactive", Signal::Interrupt),
        ("--attempts=1", Signal::Hangup),
    ] {
        let (runs, before) = (lab.runs(), lab.fingerprint().await);
        let mut repair = lab.spawn(&words(&lab.repair_flags(&["--yes", mode])));
        repair.until("repair_stage").await;
        eventually("the agent's command runs", async || processes::is_running(lab, "sleep 602"))
            .await;
        repair.signal(signal);
        let events = repair.exits(130).await;
        assert_eq!(processes::command_lines(lab), [""; 0]);
        assert_eq!(
            (events.one("repair_result")["verdict"].as_str(), events.changed()),
            (Some("cancelled"), vec!["mended"])
        );
        assert_eq!((events.statuses(), lab.runs() - runs), (vec!["interrupted"], 2));
        lab.cli(&["undo", events.session().as_str()]).await.exits(0);
        assert_eq!(lab.fingerprint().await, before);
    }
}

async fn a_build_that_never_ends_meets_its_deadline(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.agent("run: touch mended");
    let build = "test -e mended || { (setsid sleep 600 &); yes | tr -d '\\n'; }";
    let events = lab.repair(&["--limit", "build=2s", "--", "sh", "-c", build], "fixed").await;
    assert_has(
        events.each("tool_result", "output")[0],
        "[cut]\n[ended after 2s, the limit `build`]",
    );
    assert_has(lab.prompt(), "ended at its deadline");
}

async fn an_agent_that_never_ends_meets_its_deadline(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.agent("hang");
    for mode in ["--attempts=1", "--interactive"] {
        let events = lab.repair(&["--limit", "repair_agent=1s", mode], "still_failing").await;
        assert_has(&events.one("error")["message"], "the limit `repair_agent`");
    }
}

async fn cancelling_the_build_starts_no_agent_and_frees_the_repository(lab: &Lab) {
    lab.project(&SHELL).await;
    let service = lab.service().await;
    let slow = Repair::new(lab.workspace())
        .command(["sh", "-c", "echo begun; sleep 600"])
        .config("model_provider", "scripted");
    let at_once = service.repair(slow.clone()).await.unwrap();
    at_once.cancel().await.unwrap();
    assert_eq!(at_once.wait().await.unwrap().verdict, Verdict::Cancelled);

    let running = service.repair(slow.clone()).await.unwrap();
    until(&mut running.turn().events(), "tool_delta").await;
    assert_eq!(service.repair(slow).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(running.session().send("more").await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_has(lab.repair_cli(&["--yes"]).await.exits(2).stderr, "another repair is running");
    lab.cli(&["stop", running.id().as_str()]).await.exits(0);
    assert_eq!(running.wait().await.unwrap().verdict, Verdict::Cancelled);
    assert_eq!(processes::command_lines(lab), [""; 0]);

    let checked = service.repair(Repair::new(lab.workspace()).check_only()).await.unwrap();
    assert_eq!(checked.wait().await.unwrap().verdict, Verdict::StillFailing);
    assert!(lab.model().requests().is_empty());
}

async fn after_our_death_the_tree_is_swept_and_undo_still_works(lab: &Lab) {
    lab.project(&SHELL).await;
    let before = lab.fingerprint().await;
    lab.agent("run: echo lost > notes.txt; sleep 602");
    let mut repair = lab.spawn(&words(&lab.repair_flags(&["--yes"])));
    repair.until("repair_stage").await;
    eventually("the agent's command runs", async || processes::is_running(lab, "sleep 602")).await;
    let id = repair.kill().await.session();
    assert_has(
        lab.cli(&["undo", id.as_str()]).await.exits(2).stderr,
        "died while its agent was at work",
    );
    assert_eq!(processes::command_lines(lab), [""; 0]);
    let log = lab.log(id.as_str()).await;
    assert_eq!((log.statuses(), log.changed()), (vec!["lost"], vec!["notes.txt"]));
    let shown = lab.cli(&["log", id.as_str()]).await.stdout;
    for part in
        ["unverified (crashed): ", &format!("`turnwire undo {id} --force`"), "changed: notes.txt"]
    {
        assert_has(&shown, part);
    }
    lab.cli(&["undo", id.as_str(), "--force"]).await.exits(0);
    assert_eq!(lab.fingerprint().await, before);
}
