//! Requests, merge conflicts and CI failures, which always start an agent.

use super::project::SHELL;
use crate::support::{Lab, assert_has};

cases! {
    NEWEST: [
        a_request_is_fixed_only_if_a_check_failed_and_then_passes,
        a_long_request_is_cut_and_a_blank_one_starts_nothing,
        conflicts_are_named_up_to_forty_and_checked_for_markers,
        a_ci_run_is_fetched_named_and_left_unverified,
        an_empty_or_failed_fetch_is_an_error,
        saved_ci_logs_give_the_same_excerpt,
    ]
}

async fn a_request_is_fixed_only_if_a_check_failed_and_then_passes(lab: &Lab) {
    lab.project(&SHELL).await;
    for (command, verdict, finding) in [
        ("touch other", "unverified", &["build_still_fails"][..]),
        ("touch mended", "fixed", &[]),
        ("touch third", "unverified", &["passed_before"]),
        ("rm mended", "still_failing", &["build_broken"]),
    ] {
        lab.agent(format!("run: {command}"));
        assert_eq!(lab.repair(&["--request", "  Tidy up. "], verdict).await.findings(), finding);
        assert_has(lab.prompt(), "\n\nTidy up.\n\n");
    }
    lab.shell("rm Makefile").await.exits(0);
    lab.agent("run: touch fourth");
    assert_eq!(
        lab.repair(&["--request", "Tidy up."], "unverified").await.findings(),
        ["no_local_check"]
    );
}

async fn a_long_request_is_cut_and_a_blank_one_starts_nothing(lab: &Lab) {
    lab.project(&SHELL).await;
    assert_has(lab.repair_cli(&["--yes", "--request", " \n\t"]).await.exits(2).stderr, "blank");
    assert_eq!((lab.runs(), lab.model().requests().len()), (0, 0));
    let events = lab.repair(&["--request", &"é".repeat(9000)], "unverified").await;
    assert_has(events.notice("request_cut"), "from 9000 to 8000");
    assert_eq!(lab.prompt().matches('é').count(), 8000);
}

async fn conflicts_are_named_up_to_forty_and_checked_for_markers(lab: &Lab) {
    lab.project(&SHELL).await;
    assert_has(
        lab.repair_cli(&["--conflicts"]).await.exits(2).stderr,
        "no unresolved merge conflict",
    );
    let side = |name| {
        format!(
            "for n in $(seq 10 54); do echo {name} > part$n; done; git add .; git commit -qm {name}"
        )
    };
    lab.shell(&format!(
        "git checkout -qb other; {}; git checkout -q main; {}; git merge other",
        side("theirs"),
        side("ours")
    ))
    .await
    .exits(1);
    let flags = ["--conflicts", "--", "sh", "-c", "! grep '<<<' part10"];

    lab.agent("run: sed -i '/^[<=>]/d' part[1-4]* part5[0-3]");
    let partly = lab.repair(&flags, "still_failing").await;
    assert_eq!(partly.caveat(), Some(("markers_left", "conflict markers remain in part54")));
    assert_has(lab.prompt(), "part49\n```\nThere are 5 more");

    lab.cli(&["undo", partly.session().as_str()]).await.exits(0);
    lab.agent("run: sed -i '/^[<=>]/d' part*");
    let whole = lab.repair(&flags, "fixed").await;
    assert_eq!(whole.changed().len(), 45);
    assert_has(whole.one("repair_result"), "`git add` the files, then run `git merge --continue`");

    // A binary file's conflict has no markers either.
    lab.cli(&["undo", whole.session().as_str()]).await.exits(0);
    lab.write("part54", b"\0");
    assert_eq!(lab.repair(&flags, "unverified").await.findings(), ["conflict_untouched"]);
}

const CI_LINES: [&str; 4] = [
    "##[group]Run make",
    "  compiling",
    "main.c:3:1: error: no café",
    "##[error]Process completed with exit code 2.",
];

async fn a_ci_run_is_fetched_named_and_left_unverified(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.write(
        "../log",
        CI_LINES
            .map(|line| format!("linux (stable)\tBuild it\t2026-01-02T03:04:05.1234567Z {line}\n"))
            .concat(),
    );
    lab.script("gh", r#"test "$*" = "run view 77 --log-failed" && cat ../log"#).await;
    lab.agent("run: touch mended");
    assert_eq!(lab.repair(&["--ci-run", "77"], "fixed").await.findings(), ["cloud_unverified"]);
    assert_has(lab.prompt(), "CI run 77; job linux (stable), step Build it");
    assert_has(lab.prompt(), &CI_LINES.join("\n"));
    lab.repair(&["--ci-run", "77"], "unverified").await;
}

async fn an_empty_or_failed_fetch_is_an_error(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.script("gh", r#"test "$3" = 1 || { echo "HTTP 410: gone" >&2; exit 1; }"#).await;
    lab.write("../blank", "\u{feff}\r\n\r\n");
    lab.write("../logs.zip", b"PK\x03\x04\x14\0\0\0");
    for (flags, cause) in [
        (["--ci-run", "1"], "no output of a failed step"),
        (["--ci-run", "2"], "HTTP 410: gone"),
        (["--ci-run", "1;x"], "is a number"),
        (["--ci-log", "../blank"], "no output of a failed step"),
        (["--ci-log", "../logs.zip"], "unpack it"),
        (["--ci-log", "../absent"], "cannot read ../absent"),
    ] {
        assert_has(lab.repair_cli(&[&flags[..], &["--yes"]].concat()).await.exits(2).stderr, cause);
    }
    assert_eq!((lab.runs(), lab.model().requests().len()), (0, 0));
}

async fn saved_ci_logs_give_the_same_excerpt(lab: &Lab) {
    lab.project(&SHELL).await;
    let with =
        |before: &str, after: &str| CI_LINES.map(|line| format!("{before}{line}{after}")).concat();
    let windows = format!("\u{feff}{}", with("2026-01-02T03:04:05.1234567Z ", "\r\n"));
    let mut prompts = Vec::new();
    for log in [
        with("", "\n").into_bytes(),
        with("[03:04:05] \x1b[31m", "\x1b[0m\n").into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
    ] {
        lab.write("../ci.log", log);
        prompts.push(
            lab.repair_cli(&["--ci-log", "../ci.log", "--dry-run", "--json"]).await.exits(0).json()
                ["prompt"]
                .clone(),
        );
    }
    prompts.dedup();
    assert_eq!(prompts.len(), 1, "{prompts:#?}");
    assert_has(
        prompts[0].as_str().unwrap(),
        &format!("step Run make\n```\n\nIts output:\n```text\n{}```", with("", "\n")),
    );
}
