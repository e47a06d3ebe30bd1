//! Tests that were removed, skipped or hollowed out.

use std::{collections::HashMap, sync::LazyLock};

use regex::Regex;

use super::{Edit, gained, source};
use crate::{
    payload::Finding,
    repair::{named, pattern},
};

static TEST_FILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i:(^|/)(tests?|specs?|__tests__)/|(^|[/._-])(tests?|specs?)[._-][^/]*$|(^|/)(test[^/]*|conftest|check|verify)\.\w+$)|Tests?\.\w+$",
    )
});
/// The only files in which these languages' runners look.
static COLLECTED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(^|/)test[^/]*\.py$|_test\.(py|go)$"));

/// Extensions, and how a test begins there. The first group that matches is its name.
static DEFINITIONS: LazyLock<Vec<(&str, Regex)>> = LazyLock::new(|| {
    [
        ("rs", r"#\[(?:\w+::)*(?:test|rstest|test_case)\b[^\]]*\](?:\s*#\[[^\]]*\])*\s*(?:pub\s+)?(?:async\s+)?fn\s+(\w+)"),
        ("py", r"(?m)^[ \t]*(?:async )?def (test\w*)"),
        ("js jsx mjs cjs ts tsx mts", r#"(?:^|[^\w.]|\b(?:t|Deno)\.)x?(?:it|test)(?:\.\w+)*\(\s*(?:"([^"\n]*)"|'([^'\n]*)'|`([^`]*)`)"#),
        ("go", r"(?m)^func (Test\w+)"),
        ("java kt cs", r"(?:@(?:Parameterized)?Test\b|\[(?:Fact|Theory|Test|TestMethod)\b)[^{]*?(?:void|fun|Task) (\w+|`[^`]+`)"),
        ("c cc cpp", r"\bTEST(?:_F|_P|_CASE)?\(([^)]*)\)|\b(?:void|int) (test_\w+)\([^)]*\)\s*\{"),
    ].map(|(extensions, source)| (extensions, pattern(source))).into()
});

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
        r"(?:\b(?:assert(?:[A-Z_.]\w*)*|ASSERT\w*|Assert\.\w+|EXPECT_\w+|REQUIRE\w*|CHECK\w*|require\.\w+|t\.(?:Error|Fatal|Fail)\w*|pytest\.raises)!?\(|(?:^|[^.])\bexpect\(|\bassert |\b[eE]xit[ (]1)[^\n;]*",
    )
});
static TRIVIAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^\W?[\w.!]+[( ]\s*(?:true|True|1)\s*(?:\)|$|, *(?:true|True|1)\)|== *1\b *\)?$)|\bor True\b|\|\| *(?:true|1)\b|[( ](?:true|True|1) *(?:\|\||or )",
    )
});
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?m)(?:^|[{;:)])\s*return(?: 0| Ok\(\(\)\)| None)?\s*(?:[;}]|$)|\btry\s*[:{]|catch_unwind|\bsuppress\(|\bif\s*\(?(?:false|False|0)\b",
    )
});
static TEST_MODULE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\bmod \w*tests?\b|\bclass \w+\([\w., ]*TestCase|\bunittest\.main\(")
});

/// A test, or under an empty name the part of a test file that is in none.
struct Unit {
    name: String,
    body: String,
}

impl Unit {
    fn assertions(&self) -> Vec<String> {
        let lines = ASSERTION.find_iter(&self.body).map(|found| found.as_str().trim());
        lines.filter(|line| !TRIVIAL.is_match(line)).map(squeezed).collect()
    }

    /// All of it up to its last assertion, which a way out would have to come before.
    fn approach(&self) -> &str {
        &self.body[..ASSERTION.find_iter(&self.body).last().map_or(0, |last| last.start())]
    }
}

struct Suite<'a> {
    edit: &'a Edit,
    code: [String; 2],
    before: Vec<Unit>,
    after: Vec<Unit>,
}

pub fn findings(edits: &[Edit]) -> Vec<Finding> {
    let suites = Vec::from_iter(edits.iter().map(Suite::of));
    // A test or an assertion that turns up in any changed file has only moved.
    let (mut names, mut assertions) = (HashMap::<&str, i64>::new(), HashMap::<String, i64>::new());
    for suite in &suites {
        for (units, sign) in [(&suite.before, -1), (&suite.after, 1)] {
            for unit in units {
                *names.entry(&unit.name).or_default() += sign;
                unit.assertions()
                    .into_iter()
                    .for_each(|line| *assertions.entry(line).or_default() += sign);
            }
        }
    }
    let is_lost = |line: &String| assertions[line] < 0;
    let new_bodies = Vec::from_iter(
        suites
            .iter()
            .flat_map(|suite| &suite.after)
            .filter(|unit| names[&*unit.name] > 0)
            .map(|unit| squeezed(&unit.body)),
    );
    let is_renamed = |unit: &Unit| match unit.assertions() {
        own if own.is_empty() => new_bodies.contains(&squeezed(&unit.body)),
        own => !new_bodies.is_empty() && !own.iter().any(is_lost),
    };
    let mut findings = Vec::new();
    for suite in &suites {
        let is_gone =
            |unit: &&Unit| !unit.name.is_empty() && names[&*unit.name] < 0 && !is_renamed(unit);
        let removed = Vec::from_iter(
            suite.before.iter().filter(is_gone).map(|unit| format!("{:.80}", unit.name)),
        );
        let has_moved = || {
            edits.iter().any(|other| other.after == suite.edit.before && is_test_file(&other.path))
        };
        let is_familiar = |unit: &Unit| !unit.name.is_empty() && names[&*unit.name] <= 0;
        let own = match removed.is_empty() {
            false => vec![Finding::weakening(
                "test_removed",
                format!("these tests are gone: {}", named(&removed)),
            )],
            true if suite.edit.after.is_none() => Vec::from_iter(
                (suite.before.len() == 1 && !has_moved())
                    .then(|| Finding::weakening("test_removed", "this test file was deleted")),
            ),
            true if suite.edit.before.is_none()
                && !suite.after.iter().any(is_familiar)
                && suite.edit.file_name() != "conftest.py" =>
            {
                Vec::new()
            }
            true => suite.loosened(&is_lost, &suites),
        };
        findings.extend(own.into_iter().map(|finding| finding.at(&suite.edit.path)));
    }
    findings
}

impl<'a> Suite<'a> {
    fn of(edit: &'a Edit) -> Self {
        let code = <[&str; 2]>::from(edit.texts())
            .map(|text| source::without_comments(&edit.path, text).into_owned());
        let units = |side: &Option<String>, code| {
            if side.is_some() { units(&edit.path, code) } else { Vec::new() }
        };
        Self {
            edit,
            before: units(&edit.before, &code[0]),
            after: units(&edit.after, &code[1]),
            code,
        }
    }

    fn loosened(&self, is_lost: &dyn Fn(&String) -> bool, all: &[Self]) -> Vec<Finding> {
        let deleted = || {
            all.iter()
                .filter(|other| other.edit.after.is_none())
                .map(|other| other.code[0].as_str())
                .collect::<String>()
        };
        let (before, after) = (
            &if self.edit.before.is_some() { self.code[0].clone() } else { deleted() },
            &self.code[1],
        );
        let skip = gained(&SKIP, before, after).or_else(|| {
            gained(&SKIP_IN_TESTS, before, after).filter(|_| is_test_file(&self.edit.path))
        });
        let mut findings = Vec::from_iter(skip.map(|sign| {
            Finding::weakening("test_skipped", format!("`{}` was added", squeezed_lines(&sign)))
        }));
        if self.edit.before.is_some()
            && let Some(sign) = gained(&TEST_MODULE, after, before)
            && !all
                .iter()
                .any(|other| gained(&TEST_MODULE, &other.code[0], &other.code[1]).is_some())
        {
            findings.push(Finding::weakening(
                "test_removed",
                format!("`{sign}` is gone, so its tests do not run"),
            ));
        }
        let mut later: HashMap<&str, Vec<&Unit>> = HashMap::new();
        self.after.iter().rev().for_each(|unit| later.entry(&unit.name).or_default().push(unit));
        for old in &self.before {
            let Some(new) = later.get_mut(&*old.name).and_then(Vec::pop) else { continue };
            let place = if old.name.is_empty() {
                "this file".into()
            } else {
                format!("the test {:.80}", old.name)
            };
            let has_lost = old.assertions().iter().any(is_lost);
            findings.extend(match gained(&ESCAPE, old.approach(), new.approach()) {
                _ if has_lost && new.assertions().len() < old.assertions().len() => {
                    Some(Finding::weakening("assertion_removed", format!("{place} asserts less")))
                }
                Some(sign) => Some(Finding::weakening(
                    "test_skipped",
                    format!(
                        "`{}` was added to {place}",
                        sign.trim_start_matches(['{', ';', ':', ')']).trim()
                    ),
                )),
                None => has_lost.then(|| {
                    Finding::note(
                        "assertion_changed",
                        format!("{place} expects something else; check that it is right"),
                    )
                }),
            });
        }
        findings
    }
}

fn units(path: &str, code: &str) -> Vec<Unit> {
    let extension = source::extension(path);
    let is_collected = match extension {
        "py" | "go" => COLLECTED.is_match(path),
        "rs" => true,
        _ => is_test_file(path),
    };
    let definition =
        DEFINITIONS.iter().find(|row| is_collected && row.0.split(' ').any(|own| own == extension));
    let (mut units, mut name, mut start) = (Vec::new(), String::new(), 0);
    for found in definition.into_iter().flat_map(|row| row.1.captures_iter(code)) {
        let (whole, own) = (
            found.get_match(),
            found.iter().skip(1).flatten().next().map_or("", |own| own.as_str()),
        );
        units.push(Unit {
            name: std::mem::replace(&mut name, own.into()),
            body: code[start..whole.start()].into(),
        });
        start = whole.end();
    }
    units.push(Unit { name, body: code[start..].into() });
    units.retain(|unit| !unit.name.is_empty() || is_test_file(path));
    units
}

fn is_test_file(path: &str) -> bool {
    TEST_FILE.is_match(path)
        && !["md", "log", "pyc", "o", "bak", "orig", "disabled", "skip", "old"]
            .contains(&source::extension(path))
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect()
}

fn squeezed_lines(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
