//! Counts the tests that a build says it ran, from the summaries of common runners.

use std::{fs, path::Path, sync::LazyLock, time::SystemTime};

use regex::{Captures, Regex};

use crate::repair::pattern;

/// Each line that counts tests. A runner gives either `passed` and `failed`, or how many `ran`. Of those that
/// ran, the groups `among` and `errors` failed, and `skipped` did not really run.
const SUMMARIES: [&str; 15] = [
    // Cargo and Deno.
    r"^(?:test result: \w+\.|(?:ok|FAILED) \|) (?<passed>\d+) passed[; |]+(?<failed>\d+) failed",
    // pytest.
    r"^=* ?(?:(?<failed>\d+) failed)?(?:(?:, )?(?<passed>\d+) passed)?(?:, .*)? in [0-9.]+s",
    // Jest and Vitest.
    r"^(?:Tests: +| +Tests  )(?:(?<failed>\d+) failed[, |]*)?(?:\d+ (?:skipped|todo), )*(?:(?<passed>\d+) passed)?",
    // Mocha, Bun and Node.
    r"^ +(?:(?<passed>\d+) pass|(?<failed>\d+) fail)(?:ing\b|$)",
    r"^[#ℹ] (?:pass (?<passed>\d+)|fail (?<failed>\d+))",
    // Python's unittest.
    r"^Ran (?<ran>\d+) tests? in ",
    r"^(?:OK|FAILED) \((?:(?:failures|errors)=(?<among>\d+))?(?:.*?skipped=(?<skipped>\d+))?",
    // .NET.
    r"^(?:Passed|Failed)! +- Failed: +(?<failed>\d+), Passed: +(?<passed>\d+)",
    // Maven. The line of a single class goes on with its time.
    r"^(?:\[\w+\] )?Tests run: (?<ran>\d+), Failures: (?<among>\d+), Errors: (?<errors>\d+), Skipped: (?<skipped>\d+)(?:, Flakes: \d+)?$",
    // CTest.
    r"^\d+% tests passed(?:, (?<among>\d+) tests? failed)? out of (?<ran>\d+)",
    r"^\s+\d+ - .* \((?<skipped>)Skipped\)$",
    // pytest counts a subtest only when it fails.
    r"^SUBFAILED(?<skipped>)",
    // `go test -v`.
    r"^\s*=== RUN (?<ran>)",
    r"^\s*--- (?:FAIL: (?<among>)|SKIP: (?<skipped>))",
    // Tests that could not be loaded.
    r"^(?<among>)(?:FAIL\s.*\[(?:build|setup) failed\]|Test Suites: \d+ failed|!+ Interrupted: )",
];
/// Gradle prints no count when all is well, so its reports are read.
const GRADLE_REPORTS: &str = "build/test-results/*/TEST-*.xml";
const GRADLE_DEPTH: usize = 4;

static EACH: LazyLock<[Regex; SUMMARIES.len()]> =
    LazyLock::new(|| SUMMARIES.map(|source| pattern(&source.replace(r"\d", "[0-9]"))));
/// Most lines are no summary, and this tells so quickly.
static HINT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"pass|[Ff]ail|FAIL|^Ran |^OK |Skipped|=== RUN|--- SKIP|Interrupted"));
static GRADLE_SUITE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"<testsuite [^>]*tests="(?<ran>[0-9]+)" skipped="(?<skipped>[0-9]+)" failures="(?<among>[0-9]+)" errors="(?<errors>[0-9]+)""#,
    )
});

#[derive(Default)]
pub struct Tally {
    listed: u64,
    skipped: u64,
    pub failed: u64,
    pub is_of_gradle: bool,
}

impl Tally {
    pub fn push(&mut self, line: &str) {
        self.is_of_gradle |=
            line.starts_with("BUILD SUCCESSFUL in ") || line.starts_with("BUILD FAILED in ");
        if HINT.is_match(line)
            && let Some(found) = EACH.iter().find_map(|summary| summary.captures(line))
        {
            self.add(&found);
        }
    }

    /// Counts the reports under `folder` that were written after `since`. Blocks.
    pub fn add_gradle_reports(&mut self, folder: &Path, since: SystemTime) {
        let folder = glob::Pattern::escape(&folder.to_string_lossy());
        for depth in 0..=GRADLE_DEPTH {
            let files = glob::glob(&format!("{folder}/{}{GRADLE_REPORTS}", "*/".repeat(depth)));
            for file in files.into_iter().flatten().flatten() {
                if file.metadata().is_ok_and(|about| {
                    about.is_file() && about.modified().is_ok_and(|time| time >= since)
                }) && let Ok(report) = fs::read_to_string(file)
                    && let Some(found) = GRADLE_SUITE.captures(&report)
                {
                    self.add(&found);
                }
            }
        }
    }

    pub fn count(&self) -> u64 {
        self.listed.saturating_sub(self.skipped)
    }

    /// An empty group stands for one test.
    fn add(&mut self, found: &Captures) {
        let raise = |total: &mut u64, names: &[&str]| {
            let groups = names.iter().filter_map(|name| found.name(name));
            *total = groups
                .fold(*total, |sum, group| sum.saturating_add(group.as_str().parse().unwrap_or(1)));
        };
        raise(&mut self.listed, &["ran", "passed", "failed"]);
        raise(&mut self.skipped, &["skipped"]);
        raise(&mut self.failed, &["failed", "among", "errors"]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summaries_of_common_runners_are_counted() {
        for summary in [
            "test result: FAILED. 1 passed; 1 failed; 4 ignored\ntest result: ok. 1 passed; 0 failed",
            "FAILED | 2 passed | 1 failed | 3 ignored (4ms)",
            "Ran 5 tests in 0.001s\n\nFAILED (failures=1, skipped=2)",
            "===== 1 failed, 2 passed, 7 skipped in 0.02s =====",
            "SUBFAILED(i=1) test_a.py::T::test_a - no\n1 failed, 3 passed in 0.02s",
            "# tests 9\n# pass 2\n# fail 1\n# skipped 6",
            "Test Suites: 1 passed, 1 total\nTests:       1 failed, 4 skipped, 2 passed, 7 total",
            " Test Files  1 failed (1)\n      Tests  1 failed | 2 passed | 1 skipped (4)",
            "  2 passing (4ms)\n  1 failing\nwe saw 9 failed logins",
            " 2 pass\n 1 skip\n 1 fail\nRan 4 tests across 1 file. [9.00ms]",
            "Failed!  - Failed:     1, Passed:     2, Skipped:     1, Total:     4",
            "[ERROR] Tests run: 4, Failures: 0, Errors: 1, Skipped: 1, Time elapsed: 0.1 s <<< FAILURE! - in A\n\
             [ERROR] Tests run: 4, Failures: 0, Errors: 1, Skipped: 1",
            "75% tests passed, 1 tests failed out of 4\n\t  3 - c (Skipped)\n\t  5 - e (Disabled)\n\t  2 - b (Failed)",
            "=== RUN   TestA\n=== RUN   TestA/b\n--- PASS: TestA (0.00s)\n=== RUN   TestC\n--- SKIP: TestC (0.00s)\n\
             === RUN   TestD\n--- FAIL: TestD (0.00s)\nFAIL\ta\t0.1s",
        ] {
            let mut tally = Tally::default();
            summary.lines().for_each(|line| tally.push(line));
            assert_eq!((tally.count(), tally.failed), (3, 1), "{summary}");
        }
    }

    #[test]
    fn gradles_reports_are_counted_in_every_module() {
        let (folder, mut tally) = (tempfile::tempdir().unwrap(), Tally::default());
        for module in ["", "libs/a"] {
            let reports = folder.path().join(module).join("build/test-results/test");
            fs::create_dir_all(&reports).unwrap();
            let report =
                r#"<testsuite name="A" tests="4" skipped="1" failures="1" errors="0" time="0.1">"#;
            fs::write(reports.join("TEST-A.xml"), report).unwrap();
        }
        tally.add_gradle_reports(
            folder.path(),
            SystemTime::now() + std::time::Duration::from_secs(9),
        );
        assert_eq!(tally.count(), 0);
        tally.add_gradle_reports(folder.path(), SystemTime::UNIX_EPOCH);
        assert_eq!((tally.count(), tally.failed), (6, 2));
    }
}
