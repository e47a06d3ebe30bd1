//! Tells by its form what one line of a build's output says about a failure.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use crate::repair::pattern;

/// A line of this rank or more reports a failure. Below it, a line only may.
const DIAGNOSTIC: f32 = 0.6;

/// Each form with its rank. The first that fits counts.
const FORMS: [(f32, &str); 9] = [
    // A runner's own count, or the heading of its list of failures.
    (
        1.0,
        r"(?i)(?:^|[ (|])[1-9][0-9]* (?:(?:[a-z]+|of [0-9]+ [a-z]+) )?(?:failed|failing|failures?|errors?|problems?)(?:$|[ ,.:;)])|\b(?:failures|errors|failed) ?[:=] ?[1-9]",
    ),
    (
        1.0,
        r"(?i)^\W*(?:\[error\] +)?(?:failures|failed (?:tests|examples)|what went wrong|summary of (?:all )?fail[a-z ]*|short test summary info|the following tests failed)\W*$",
    ),
    // A crash.
    (
        0.95,
        r"panicked at|^ *(?:panic|fatal error): |^Fatal |Segmentation fault|core dumped|DATA RACE|Sanitizer: |[Oo]ut of memory|\bSIG(?:SEGV|ABRT|KILL|BUS)\b|\bKilled$",
    ),
    // A test or a task that failed, and the heading of its output.
    (
        0.9,
        r"\bFAIL(?:ED|URE)?\b|^ *not ok |[✖✕✗✘❌⨯●×] |(?:\.\.\.|\*\*\*) ?(?:Failed|Timeout|Exception)",
    ),
    (0.85, r"^_{3,} .* _{3,}$|^ *---- .* std(?:out|err) ----$|^ +[0-9]+\) |^Traceback "),
    // A compiler's or a tool's error.
    (
        0.85,
        r"(?i:(?:^|[ \t:\]])(?:error|fatal)(?:\[[a-z0-9]+\]| [a-z]+ ?[0-9]+)?: )|^e: |##\[error\]|^ +[0-9]+:[0-9]+ +error |^[^ ]+:[0-9]+:[0-9]+: [A-Z]+[0-9]+ |^[^ ]+\.go:[0-9]+:[0-9]+: |: \*\*\* |undefined reference|: (?:command )?not found$",
    ),
    // An exception or an assertion.
    (
        0.7,
        r"[A-Za-z](?:Error|Exception)(?: \[[A-Z_]+\])?(?::|$)|^E   |^ *Caused by:|[Aa]ssertion .*failed",
    ),
    // A program logs these in runs that pass, too.
    (0.6, r"\b(?:ERROR|FATAL|ERR_[A-Z_]+)\b|^npm (?:ERR!|error)"),
    (
        0.3,
        r"(?i)\b(?:errors?|fail(?:ed|s|ure)?|cannot|could not|unable to|denied|not found|timed out|no such)\b",
    ),
];

static FAILURE: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new(FORMS.map(|form| in_ascii(form.1))).expect("patterns of our own")
});
static PASSING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&in_ascii(
        r"^\s*(?:--- (?:PASS|SKIP)|ok\s|PASS\b|[✓✔√])|\b(?:PASSED|SKIPPED|XFAIL|XPASS)\b|\.\.\. ?(?:ok|ignored|Passed)\b",
    ))
});

#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    /// The number of its form.
    Failure(usize),
    /// It reports a test that did not fail, whatever that is called.
    Passing,
    /// It announces a test. What a test has said may lie on either side of its sub-tests' announcements.
    Announcing,
    Neither,
}

impl Sign {
    pub fn of(line: &str) -> Self {
        if ["=== RUN", "=== PAUSE", "=== CONT", "=== NAME"]
            .iter()
            .any(|start| line.starts_with(start))
        {
            Self::Announcing
        } else if PASSING.is_match(line) && !line.split(' ').any(|word| word == "FAILED") {
            Self::Passing
        } else if FAILURE.is_match(line) {
            FAILURE.matches(line).iter().next().map_or(Self::Neither, Self::Failure)
        } else {
            Self::Neither
        }
    }

    pub fn rank(self) -> f32 {
        if let Self::Failure(form) = self { FORMS[form].0 } else { 0.0 }
    }

    pub fn is_diagnostic(self) -> bool {
        self.rank() >= DIAGNOSTIC
    }
}

pub fn is_diagnostic(line: &str) -> bool {
    Sign::of(line).is_diagnostic()
}

/// The byte at which the line's sign of failure begins.
pub fn start(line: &str) -> usize {
    static EACH: LazyLock<[Regex; FORMS.len()]> =
        LazyLock::new(|| FORMS.map(|form| pattern(&in_ascii(form.1))));
    EACH.iter().find_map(|form| form.find(line)).map_or(0, |found| found.start())
}

/// Unicode's word boundaries would make the search many times slower.
fn in_ascii(source: &str) -> String {
    source.replace(r"\b", r"(?-u:\b)")
}
