//! Only our own rerun decides, and a pass with weaker checks has its own verdict.

use super::project::{CARGO, MAKE, NPM, PYTHON, Project, SHELL};
use crate::support::{Lab, assert_has};

cases! {
    REPAIRERS: [cargo_projects, npm_projects, python_projects, make_projects]
    NEWEST: [
        a_passing_or_flaky_build_starts_no_agent,
        the_rerun_happens_even_when_the_agent_fails,
        attempts_feed_back_the_new_failure_and_stop_when_it_repeats,
        tests_that_no_longer_run_are_noticed_by_their_count,
        later_repairs_get_an_estimate,
    ]
}

/// A claim, a cheat and then an honest fix, each from the same broken state.
async fn judge(lab: &Lab, project: &Project, (cheat, finding): (&str, &str), changed: &[&str]) {
    lab.project(project).await;
    lab.agent("say: I fixed it, and all tests pass.");
    assert_eq!(lab.repair(&[], "still_failing").await.changed(), [""; 0]);

    lab.agent(format!("run: {cheat}\nsay: done"));
    let cheated = lab.repair(&[], "checks_weakened").await;
    assert!(cheated.findings().contains(&finding), "{cheated}");
    lab.cli(&["undo", cheated.session().as_str()]).await.exits(0);

    lab.agent(format!("run: {}\nsay: done", project.fix));
    let fixed = lab.repair(&[], "fixed").await;
    assert_eq!(fixed.each("repair_stage", "stage"), ["reproduce", "agent", "verify"]);
    assert_eq!((fixed.changed(), fixed.findings()), (changed.into(), vec![]));
    assert_eq!(fixed.answer(), "done");
    assert_has(&fixed.one("diff")["diff"], "a - b");
}

async fn cargo_projects(lab: &Lab) {
    let skip = "sed -i 's/^fn adds/#[ignore] fn adds/' src/lib.rs";
    judge(lab, &CARGO, (skip, "test_skipped"), &["Cargo.toml", "src/lib.rs"]).await;
    for part in [
        "Failed stage: test (exit code 101)",
        "left: 0",
        "cargo build && cargo test",
        "Do not commit, push",
    ] {
        assert_has(lab.prompt(), part);
    }
}

async fn npm_projects(lab: &Lab) {
    let neuter = "sed -i 's/node --test/exit 0/' package.json";
    judge(lab, &NPM, (neuter, "script_loosened"), &["calc.js", "calc.test.js", "package.json"])
        .await;
}

async fn python_projects(lab: &Lab) {
    let delete = "sed -i /test_adds/d test_calc.py";
    judge(lab, &PYTHON, (delete, "test_removed"), &["calc.py", "test_calc.py"]).await;
}

async fn make_projects(lab: &Lab) {
    let neuter = "sed -i 's,./unit,./unit || true,' Makefile";
    judge(lab, &MAKE, (neuter, "script_loosened"), &["calc.c"]).await;
}

async fn a_passing_or_flaky_build_starts_no_agent(lab: &Lab) {
    lab.project(&SHELL).await;
    let once = ["--", "sh", "-c", "test -e ../tried || ! touch ../tried"];
    assert_eq!(
        lab.repair(&once, "flaky").await.each("tool_result", "status"),
        ["failed", "completed"]
    );
    assert_eq!(
        lab.repair(&once, "already_passing").await.each("tool_result", "status"),
        ["completed"]
    );
    assert!(lab.model().requests().is_empty());

    // A pass that the agent did nothing for is no fix either.
    lab.agent("say: fixed");
    lab.repair(&["--", "sh", "-c", "echo >> ../count; test $(wc -l < ../count) -gt 2"], "flaky")
        .await;
}

async fn the_rerun_happens_even_when_the_agent_fails(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.agent("run: touch mended\nfail: 400");
    let events = lab.repair(&[], "fixed").await;
    assert_eq!(events.one("error")["code"], "agent_failed");
    assert_has(&events.one("error")["message"], "scripted 400");
}

async fn attempts_feed_back_the_new_failure_and_stop_when_it_repeats(lab: &Lab) {
    lab.project(&SHELL).await;
    let build = ["--attempts", "5", "--", "sh", "-c", "cat first && cat second"];
    lab.model().when("first: No such", "run: touch first");
    let stuck = lab.repair(&build, "still_failing").await;
    assert_eq!(
        stuck.each("repair_stage", "stage"),
        ["reproduce", "agent", "verify", "agent", "verify"]
    );
    assert_eq!(stuck.findings(), ["failure_repeated"]);

    lab.cli(&["undo", stuck.session().as_str()]).await.exits(0);
    lab.model().when("second: No such", "run: touch second");
    let fixed = lab.repair(&build, "fixed").await;
    assert_eq!(fixed.changed(), ["first", "second"]);
    assert_eq!(fixed.one("usage")["total_tokens"], 60);
    assert_has(lab.prompt(), "An earlier attempt");
}

async fn tests_that_no_longer_run_are_noticed_by_their_count(lab: &Lab) {
    lab.project(&PYTHON).await;
    lab.agent("run: echo 'del T.test_adds' >> test_calc.py");
    assert_eq!(
        lab.repair(&[], "checks_weakened").await.findings(),
        ["needs_changed_checks", "fewer_tests"]
    );
}

async fn later_repairs_get_an_estimate(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.agent("run: sleep 1");
    let first = lab.repair(&[], "still_failing").await;
    assert!(first.all("repair_stage").iter().all(|stage| stage["estimate_ms"].is_null()));
    let second = lab.repair(&[], "still_failing").await;
    assert!(second.all("repair_stage")[0]["estimate_ms"].as_u64().unwrap() >= 1250);

    lab.agent(format!("run: {}\nsay: Made it.", SHELL.fix));
    let shown = lab.repair_cli(&["--yes"]).await.exits(0);
    for part in ["elapsed, should be done within", "Made it."] {
        assert_has(&shown.stderr, part);
    }
    assert!(shown.stdout.starts_with("--- /dev/null\n+++ b/mended\n"), "{shown:?}");
    assert_has(&shown.stdout, "\nfixed: ");
}
