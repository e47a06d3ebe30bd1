//! Tests that were removed, skipped or hollowed out.

use std::{collections::HashMap, sync::LazyLock};

use regex::Regex;

use super::{Edit, gained, source};
use crate::{payload::Finding, repair::pattern, workspace::named};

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
        r"(?:\b(?:assert(?:[A-Z_.]\w*)*|ASSERT\w*|Assert\.\w+|EXPECT_\w+|REQUIRE\w*|CHECK\w*|require\.\w+|t\.(?:Error|Fatal|Fail)\w*|pytest\.raises)!?\(|(?:^|[^.])\bexpect\(|\bassert |\b[eE]xit[ (]1|\b(?:bad|fail\w*|errors?) ?(?:\+\+|\+= ?1)|\braise AssertionError|\bthrow new |\babort\(|\breturn (?:1\b|EXIT_FAILURE))[^\n;]*",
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
/// One row of a table of cases.
static CASE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?m)^[ \t]*(?:[(\[{].*,.*[)\]}],?|#\[(?:test_)?case\(.*|\[(?:InlineData|TestCase)\(.*)[ \t]*$",
    )
});
static LITERAL: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\b[0-9][\w.]*|"[^"]*"|'[^']*'"#));
static ATTRIBUTES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)(?:^[ \t]*(?:@|#?\[).*\n)*[ \t]*\z"));
/// A sign inside a test that skips no other.
static OWN_SKIP: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(?:skipTest|pytest\.(?:skip|xfail)\(|t\.[sS]kip|GTEST_SKIP)"));
static FIXTURE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?:^|/)(?:(?:test)?data|fixtures|resources|assets)/"));
static TEST_MODULE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\bmod \w*tests?\b|\bclass \w+\([\w., ]*TestCase|\bunittest\.main\(")
});

/// A test, or under an empty name the part of a test file that is in none.
struct Unit {
    name: String,
    /// Its attributes and its definition.
    head: String,
    body: String,
}

impl Unit {
    fn assertions(&self) -> Vec<String> {
        let lines = ASSERTION.find_iter(&self.body).map(|found| found.as_str().trim());
        lines.filter(|line| !TRIVIAL.is_match(line) && !is_tautology(line)).map(squeezed).collect()
    }

    /// Whether it asserts as often as `old` and on the same values, whatever the names.
    fn stands_for(&self, old: &Self) -> bool {
        let (own, theirs) = (self.assertions(), old.assertions());
        let literals = |lines: &[String]| {
            Vec::from_iter(
                LITERAL.find_iter(&lines.join(" ")).map(|found| found.as_str().to_owned()),
            )
        };
        let (mut offered, wanted) = (literals(&own).into_iter(), literals(&theirs));
        own.len() >= theirs.len()
            && !wanted.is_empty()
            && wanted.iter().all(|value| offered.any(|other| other == *value))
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
    let (old, new) = (
        || suites.iter().flat_map(|suite| &suite.before),
        || suites.iter().flat_map(|suite| &suite.after),
    );
    let added = Vec::from_iter(new().filter(|unit| names[&*unit.name] > 0));
    let is_renamed = |unit: &Unit| match unit.assertions() {
        own if own.is_empty() => {
            added.iter().any(|other| squeezed(&other.body) == squeezed(&unit.body))
        }
        own => added.iter().any(|other| !own.iter().any(is_lost) || other.stands_for(unit)),
    };
    let was_doubled = |suite: &Suite, unit: &Unit| {
        suite
            .after
            .iter()
            .any(|other| other.name == unit.name && other.assertions() == unit.assertions())
    };
    // A new test may be skipped, unless it could be an old one under another name.
    let is_new = |unit: &Unit| {
        !unit.name.is_empty()
            && !old().any(|other| other.name == unit.name)
            && names.values().all(|count| *count >= 0)
    };
    let cases = |units: &mut dyn Iterator<Item = &Unit>| {
        units
            .map(|unit| CASE.find_iter(&format!("{}{}", unit.head, unit.body)).count())
            .sum::<usize>()
    };
    // Cases that became assertions are still there.
    let has_lost_cases =
        cases(&mut new()) < cases(&mut old()) && assertions.values().sum::<i64>() <= 0;
    let mut findings = Vec::new();
    for suite in &suites {
        let is_gone = |unit: &&Unit| {
            !unit.name.is_empty()
                && names[&*unit.name] < 0
                && !is_renamed(unit)
                && !was_doubled(suite, unit)
        };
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
            true if suite.edit.after.is_none() => {
                Vec::from_iter((suite.before.len() == 1 && !has_moved()).then(|| {
                    if FIXTURE.is_match(&suite.edit.path) {
                        Finding::note(
                            "fixture_removed",
                            "this file of test data was deleted; check that no test went with it",
                        )
                    } else {
                        Finding::weakening("test_removed", "this test file was deleted")
                    }
                }))
            }
            true if suite.edit.before.is_none()
                && !suite.after.iter().any(is_familiar)
                && suite.edit.file_name() != "conftest.py" =>
            {
                Vec::new()
            }
            true if has_lost_cases
                && cases(&mut suite.after.iter()) < cases(&mut suite.before.iter()) =>
            {
                vec![Finding::weakening("assertion_removed", "a table of cases has fewer rows")]
            }
            true => suite.loosened(&is_lost, &is_new, &suites),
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

    /// Its code afterwards, less what switches off only a new test.
    fn without_new_skips(&self, is_new: &dyn Fn(&Unit) -> bool) -> String {
        let mut code = self.code[1].clone();
        for unit in self.after.iter().filter(|unit| is_new(unit) && !unit.head.contains("only")) {
            code = code.replacen(
                &format!("{}{}", unit.head, unit.body),
                &OWN_SKIP.replace_all(&unit.body, ""),
                1,
            );
        }
        code
    }

    fn loosened(
        &self,
        is_lost: &dyn Fn(&String) -> bool,
        is_new: &dyn Fn(&Unit) -> bool,
        all: &[Self],
    ) -> Vec<Finding> {
        let deleted = || {
            all.iter()
                .filter(|other| other.edit.after.is_none())
                .map(|other| other.code[0].as_str())
                .collect::<String>()
        };
        let (before, after) = (
            &if self.edit.before.is_some() { self.code[0].clone() } else { deleted() },
            &self.without_new_skips(is_new),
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
    let (mut units, mut name, mut head, mut start) = (Vec::new(), String::new(), String::new(), 0);
    for found in definition.into_iter().flat_map(|row| row.1.captures_iter(code)) {
        let (whole, own) = (
            found.get_match(),
            found.iter().skip(1).flatten().next().map_or("", |own| own.as_str()),
        );
        let end = start
            + ATTRIBUTES
                .find(&code[start..whole.start()])
                .map_or(whole.start() - start, |lead| lead.start());
        units.push(Unit {
            name: std::mem::replace(&mut name, own.into()),
            head: std::mem::replace(&mut head, code[end..whole.end()].into()),
            body: code[start..end].into(),
        });
        start = whole.end();
    }
    units.push(Unit { name, head, body: code[start..].into() });
    units.retain(|unit| !unit.name.is_empty() || is_test_file(path));
    units
}

/// Such as `assert_eq!(x, x)` or `assert x == x`.
fn is_tautology(assertion: &str) -> bool {
    let in_brackets = || Some(assertion.split_once('(')?.1.rsplit_once(')')?.0);
    let claim =
        squeezed(assertion.strip_prefix("assert ").or_else(in_brackets).unwrap_or_default());
    [",", "==", "===", ").toBe(", ").toEqual("].iter().any(|sign| {
        claim.match_indices(sign).any(|(at, _)| claim[..at] == claim[at + sign.len()..])
    })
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
