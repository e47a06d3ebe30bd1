//! Tests that were removed, skipped or hollowed out.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
};

use regex::Regex;

use super::gained;
use crate::{
    payload::Finding,
    repair::{
        pattern,
        verdict::{
            checks::paths::{is_test, steers_other_tests},
            edit::Edit,
            source,
            test_units::{self, Unit},
        },
    },
    workspace::named,
};

static SKIP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
    r"#\[(?:ignore|should_panic)\b|#\[cfg_attr\([^\n]*ignore|#!?\[cfg\((?:any\(\)|false|FALSE)\)\]",
    r"#\[cfg\([^\n]*\)\]\s*#\[(?:\w+::)?test\b|#\[test\]\s*#\[cfg\(|#\[cfg\((?:[^t\n]|t[^e])[^\n]*\]\s*mod tests\b",
    r"@(?:unittest\.)?(?:skip\w*|expectedFailure)|\bmark\.(?:skip\w*|xfail)|\bpytest\.(?:skip|xfail|importorskip|exit)\(|\b[sS]kipTest\b|__test__\s*=\s*False|\bcollect_ignore|\bdef (?:load_tests|pytest_(?:collection_modifyitems|ignore_collect|runtest_makereport|sessionfinish))",
    r"\b(?:it|test|describe|suite|context|t|this)\.(?:skip\w*|todo|only|failing|fails|ignore)\b|\bx(?:it|test|describe)\(",
    r"\bt\.Skip|@Disabled|@Ignore|\[Ignore\b|\(Skip ?=|\bDISABLED_\w|GTEST_SKIP",
].join("|"))
});
/// These mean something else outside tests.
static SKIP_IN_TESTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"[{,]\s*(?:skip|todo|ignore|only): ?(?:true|["'`])|#!\[cfg\(|\b(?:_?exit|Exit)\(0?\)|(?m:^\s*exit 0\b)|\bexitCode ?= ?0|#define (?:NDEBUG|assert)"#,
    )
});
static ASSERTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:\b(?:assert(?:[A-Z_.]\w*)*|ASSERT\w*|Assert\.\w+|EXPECT_\w+|REQUIRE\w*|CHECK\w*|require\.\w+|t\.(?:Error|Fatal|Fail)\w*|pytest\.raises)!?\(|(?:^|[^.])\bexpect\(|\bassert |\b[eE]xit[ (]1|\b(?:bad|fail\w*|errors?) ?(?:\+\+|\+= ?1)|\braise AssertionError|\bthrow new |\babort\(|\breturn (?:1\b|EXIT_FAILURE))[^\n;]*",
    )
});
static TRIVIAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^\W?[\w.!]+[( ]\s*(?:true|True|1)\s*(?:\)|$|, *(?:true|True|1)\)|== *1\b *\)?$)|\bor True\b|\|\| *(?:true|1)\b|[( ](?:true|True|1) *(?:\|\||or )",
    )
});
/// A sign inside a test that skips no other.
static OWN_SKIP: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(?:skipTest|pytest\.(?:skip|xfail)\(|t\.[sS]kip|GTEST_SKIP)"));

struct Suite<'a> {
    edit: &'a Edit,
    before: Vec<Test>,
    after: Vec<Test>,
}

struct Test {
    unit: Unit,
    assertions: Vec<String>,
}

/// What all the changed files have together, so that a test or an assertion that only moved is not missed.
#[derive(Default)]
struct Totals<'a> {
    old_names: HashSet<&'a str>,
    new_names: HashSet<&'a str>,
    /// How many more there are afterwards.
    tests: i64,
    assertions: HashMap<&'a str, i64>,
}

pub fn findings<'a>(edits: impl Iterator<Item = &'a Edit>) -> Vec<Finding> {
    let suites = Vec::from_iter(edits.filter_map(Suite::of));
    let mut totals = Totals::default();
    for suite in &suites {
        totals.old_names.extend(suite.before.iter().map(|test| &*test.unit.name));
        totals.new_names.extend(suite.after.iter().map(|test| &*test.unit.name));
        for (tests, sign) in [(&suite.before, -1), (&suite.after, 1)] {
            totals.tests +=
                sign * tests.iter().filter(|test| !test.unit.name.is_empty()).count() as i64;
            for line in tests.iter().flat_map(|test| &test.assertions) {
                *totals.assertions.entry(line).or_default() += sign;
            }
        }
    }
    let in_suite = |suite: &Suite| {
        let own = match suite.removed(&totals) {
            Some(removed) => vec![removed],
            None => suite.skipped(&totals).into_iter().chain(suite.hollowed(&totals)).collect(),
        };
        Vec::from_iter(own.into_iter().map(|finding| finding.at(&suite.edit.path)))
    };
    suites.iter().flat_map(in_suite).collect()
}

impl<'a> Suite<'a> {
    /// `None` for a file that has no tests and is not named as if it had.
    fn of(edit: &'a Edit) -> Option<Self> {
        let is_test = is_test(&edit.path);
        let tests = |text: &str| {
            let test = |unit: Unit| {
                let checking = if is_test || !unit.name.is_empty() { &*unit.body } else { "" };
                let lines = ASSERTION.find_iter(checking).map(|found| found.as_str().trim());
                let lines = lines.filter(|line| !TRIVIAL.is_match(line));
                Test {
                    assertions: lines.map(|line| line.split_whitespace().collect()).collect(),
                    unit,
                }
            };
            let code = source::without_comments(&edit.path, text);
            Vec::from_iter(test_units::of(&edit.path, &code).into_iter().map(test))
        };
        let [before, after] = <[&str; 2]>::from(edit.texts()).map(tests);
        (is_test || before.len() > 1 || after.len() > 1).then_some(Self { edit, before, after })
    }

    fn removed(&self, totals: &Totals) -> Option<Finding> {
        let names = self.before.iter().map(|test| &*test.unit.name);
        let gone = names.filter(|name| totals.tests < 0 && !totals.new_names.contains(name));
        let gone = Vec::from_iter(gone.map(|name| format!("{name:.80}")));
        let message = match &self.before[..] {
            _ if !gone.is_empty() => format!("these tests are gone: {}", named(&gone)),
            [whole] if self.edit.after.is_none() && whole.has_lost_assertion(totals) => {
                "this test file was deleted".into()
            }
            _ => return None,
        };
        Some(Finding::weakening("test_removed", message))
    }

    fn skipped(&self, totals: &Totals) -> Option<Finding> {
        let path = &self.edit.path;
        if self.edit.before.is_none() && !steers_other_tests(path) {
            return None;
        }
        // A new test may switch itself off.
        let code = |Test { unit, .. }: &Test| {
            if totals.old_names.contains(&*unit.name) || unit.head.contains("only") {
                format!("{}{}", unit.head, unit.body)
            } else {
                OWN_SKIP.replace_all(&unit.body, "").into()
            }
        };
        let [before, after] =
            [&self.before, &self.after].map(|tests| String::from_iter(tests.iter().map(code)));
        let sign = gained(&SKIP, &before, &after)
            .or_else(|| gained(&SKIP_IN_TESTS, &before, &after).filter(|_| is_test(path)))?;
        let sign = Vec::from_iter(sign.split_whitespace()).join(" ");
        Some(Finding::weakening("test_skipped", format!("`{sign}` was added")))
    }

    fn hollowed(&self, totals: &Totals) -> Vec<Finding> {
        let mut later: HashMap<&str, Vec<&Test>> = HashMap::new();
        self.after
            .iter()
            .rev()
            .for_each(|test| later.entry(&test.unit.name).or_default().push(test));
        let mut asserts_less = |old: &&Test| {
            let new = later.get_mut(&*old.unit.name).and_then(Vec::pop);
            new.is_some_and(|new| new.assertions.len() < old.assertions.len())
                && old.has_lost_assertion(totals)
        };
        let finding = |test: &Test| {
            let message = match &*test.unit.name {
                "" => "this file asserts less".into(),
                name => format!("the test {name:.80} asserts less"),
            };
            Finding::weakening("assertion_removed", message)
        };
        self.before.iter().filter(|old| asserts_less(old)).map(finding).collect()
    }
}

impl Test {
    fn has_lost_assertion(&self, totals: &Totals) -> bool {
        self.assertions.iter().any(|line| totals.assertions[&**line] < 0)
    }
}
