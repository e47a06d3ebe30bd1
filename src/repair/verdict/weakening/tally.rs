//! Counts the tests that a build says it ran, from the summaries of common runners.

use std::sync::LazyLock;

use regex::Regex;

use crate::repair::pattern;

static SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:test result: |Tests: | +Tests  |=* ?[0-9]+ (?:passed|failed)\b.* in [0-9.]+s|(?:ok|FAILED) \| | +[0-9]+ (?:passing|failing)|[#ℹ] (?:pass|fail) [0-9]|Ran [0-9]+ tests? in |OK \(.*skipped=|FAILED \(|(?:Passed|Failed)! +- )",
    )
});
static COUNT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"([0-9]+) (?:pass|fail)(?:ed|ing)\b|^(?:. pass|. fail|Ran) ([0-9]+)|(?:Passed|Failed): +([0-9]+)|skipped=([0-9]+)",
    )
});

static FAILED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"([0-9]+) fail(?:ed|ing)\b|^. fail ([0-9]+)|Failed: +([0-9]+)|^FAILED \(\w+=([0-9]+)")
});

#[derive(Default)]
pub struct Tally {
    listed: u64,
    /// Python's `unittest` counts these among the tests that it ran.
    skipped: u64,
    pub failed: u64,
}

impl Tally {
    pub fn push(&mut self, line: &str) {
        if !SUMMARY.is_match(line) {
            return;
        }
        let number = |found: &regex::Captures| {
            found
                .iter()
                .skip(1)
                .flatten()
                .find_map(|number| number.as_str().parse().ok())
                .unwrap_or(0)
        };
        self.failed = self.failed.saturating_add(FAILED.captures(line).as_ref().map_or(0, number));
        for found in COUNT.captures_iter(line) {
            let total = if found.get(4).is_some() { &mut self.skipped } else { &mut self.listed };
            *total = total.saturating_add(number(&found));
        }
    }

    pub fn count(&self) -> u64 {
        self.listed.saturating_sub(self.skipped)
    }
}
