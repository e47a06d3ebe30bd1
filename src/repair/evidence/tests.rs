//! What the excerpt keeps of logs whose failure is far from anything that marks it.

use super::excerpt::Excerpt;

/// Lines that differ in more than their numbers.
fn many(count: usize, line: &str) -> String {
    let word =
        |n: usize| String::from_iter(n.to_string().bytes().map(|digit| char::from(digit + 49)));
    String::from_iter((0..count).map(|n| line.replace("{}", &word(n)) + "\n"))
}

/// A job in which `output` is that of the step that failed.
fn job(output: &str) -> String {
    [
        "Complete job name: linux\n##[group]Run setup\n##[endgroup]\n",
        &many(400, "error: cannot cache {}, which is harmless"),
        "##[error]an annotation\n",
        &many(10, "set up {}"),
        "##[group]Run make check\n##[endgroup]\n",
        output,
        "##[error]Process completed with exit code 2.\nPost job cleanup.\n",
        &many(900, "error: cannot remove {}"),
    ]
    .concat()
}

#[test]
fn the_failure_is_found_wherever_it_is_in_the_step_that_failed() {
    let noises = [
        "--- PASS: TestParse{}Error (0.00s)",
        "tests/test_a.py::test_{}[ValueError: no] PASSED",
        "test {}_FAIL_fast ... ok",
        "12:00 ERROR pool: connection {} was reset",
        "> Task :{}:compileJava FROM-CACHE",
    ];
    let failures = [
        "    sum_test.go:9: got 3, want 4\n--- FAIL: TestSum (0.00s)",
        "FAILURE: Build failed with an exception.\n\n* What went wrong:\nExecution failed for task ':a:check'.\n> /a/build.gradle\n  Change these:\n    api(b)\n    api(c)\n    api(d)\n    api(e)\n    api(f)\n    api(g)\n    api(h)\n\n* Try:",
        "src/a.ts(3,1): error TS2322: Type 'string' is not assignable to type 'number'.",
        "[ERROR] Failures:\n[ERROR]   SumTest.adds:9 expected:<4> but was:<3>\n[ERROR] Tests run: 7, Failures: 1, Errors: 0, Skipped: 0",
        "==================\nWARNING: DATA RACE\nWrite at 0x00c000 by goroutine 7:\n  main.add()\n      /a/add.go:12 +0x3c",
        "not ok 12 adds\n  ---\n  expected: 4\n  actual: 3",
    ];
    for (noise, failure) in noises.iter().flat_map(|noise| failures.map(|other| (noise, other))) {
        for before in [0, 1000, 2000] {
            let output = [many(before, noise), format!("{failure}\n"), many(2000 - before, noise)];
            let Excerpt { text, failed_steps, .. } = Excerpt::of(&job(&output.concat()));
            assert!(text.contains(failure), "{failure}\nis not in\n{text}");
            assert!(text.contains("Run make check") && text.ends_with("exit code 2."), "{text}");
            assert_eq!(failed_steps, ["job linux, step Run make check"]);
        }
    }
}

#[test]
fn a_flood_of_errors_leaves_room_for_its_first_and_last_and_the_runners_count() {
    let output = [
        "a.py:1: error: the first\n".into(),
        many(900, "a.py:2: error: no attribute {}"),
        "Found 901 errors in 1 file\n".into(),
        many(900, "b.py:2: error: no name {}"),
        "b.py:3: error: the last\n".into(),
        many(900, "uploading {}"),
    ];
    let text = Excerpt::of(&output.concat()).text;
    assert!(
        ["the first", "Found 901", "the last"].iter().all(|part| text.contains(part)),
        "{text}"
    );
}

#[test]
fn each_failed_job_has_a_share() {
    let log = ["one", "two", "three"].map(|name| {
        let noise = many(3000, "compiling {}");
        format!("##[step]{name}\tTest\n{noise}the cause in {name}\n##[error]exit code 1\n")
    });
    let Excerpt { text, failed_steps, .. } = Excerpt::of(&log.concat());
    assert_eq!(
        (text.matches("the cause in").count(), &*failed_steps[2]),
        (3, "job three, step Test")
    );
}

#[test]
fn any_log_is_kept_whole_or_cut_to_the_limit() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..100 {
        let (longest, odds) = ([20, 200, 900][random.usize(..3)], random.u8(1..40));
        let count = random.usize(1..400);
        let line = |_| {
            let body: String = (0..random.usize(1..longest))
                .map(|_| ['a', 'é', '語'][random.usize(..3)])
                .collect();
            if random.u8(..odds) == 0 { format!("{body} error: x") } else { body }
        };
        let log = Vec::from_iter((0..count).map(line)).join("\n");
        let text = Excerpt::of(&log).text;
        assert!(text.chars().count() <= 12_000);
        assert!(text == log || text.contains("left out") || text.contains("[cut]"));
    }
}

#[test]
fn a_failure_is_the_same_at_another_time_and_line_but_not_with_other_values() {
    let signature = |place, value| {
        let log = format!(
            "thread 'a' ({place}) panicked at a.rs:{place}\nleft: {value}\ntook 0.{place}s"
        );
        Excerpt::of(&log).signature
    };
    assert_eq!(signature(1, 3), signature(2, 3));
    assert_ne!(signature(1, 3), signature(1, 4));
}

#[test]
fn a_cause_is_kept_above_sub_tests_and_before_what_gitlab_runs_afterwards() {
    let cause = "    sum_test.go:9: got 3, want 4\n";
    let noise = many(2000, "ERROR {} is slow");
    for log in [
        [&noise, cause, &many(30, "=== RUN   TestSum/{}"), "--- FAIL: TestSum (0.00s)\n", &noise]
            .concat(),
        [
            "Executing \"step_script\" stage of the job script\n",
            &many(900, "get {}"),
            cause,
            "Running after_script\n",
            &noise,
        ]
        .concat(),
    ] {
        assert!(Excerpt::of(&log).text.contains(cause.trim_end()));
    }
}
