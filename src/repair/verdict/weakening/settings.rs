//! Lint and test settings that were loosened, in their own files or in the source.

use std::{collections::HashSet, sync::LazyLock};

use regex::Regex;

use super::{Edit, gained, loosening, source};
use crate::{
    payload::Finding,
    repair::{
        pattern,
        verdict::checks::{BuildFacts, only_adds_tests},
    },
};

static SILENCER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"#!?\[(?:allow|expect)\([^)\n]*\)|eslint-disable|biome-ignore|deno-lint-ignore|@ts-(?:ignore|nocheck|expect-error)|# ?(?:(?:ruff|flake8): )?noqa|# ?(?:type|pyright|mypy): ?ignore|pylint: ?disable",
        r"|\bas any[);,\]]|pragma: no cover|(?:istanbul|[cv]8) ignore|// ?nolint|NOLINT|@SuppressWarnings|#pragma .*(?:ignored|disable)|shellcheck disable|//go:build ignore|//[/!] ?```(?:ignore|no_run|text)",
    ))
});
static ENFORCER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^\s*#!?\[(?:deny|forbid)\(|// ?@ts-check"));

/// Files that hold nothing but the settings of checks.
static OWN_FILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:\.coveragerc|\.eslintrc.*|eslint\.config\..*|\.flake8|\.?ruff\.toml|\.?mypy\.ini|\.?pylintrc|\.golangci\..*|\.?clippy\.toml|pytest\.ini|tsconfig.*\.json|(?:jest|vitest)\.config\..*|\.mocharc.*|biome\.jsonc?)$",
    )
});
static SHARED_FILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^|/)(?:Cargo\.toml|\.cargo/config(?:\.toml)?|pyproject\.toml|setup\.cfg|tox\.ini|package\.json|\.npmrc|deno\.jsonc?|pom\.xml)$|\.(?:gradle(?:\.kts)?|[cf]sproj|props)$",
    )
});
static LENIENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r#"(?m)^\s*(?:test|doctest|autotests|harness|debug-assertions|overflow-checks) *= *false|= *"allow"|^\s*(?:required-features|default-members|runner|script-shell|python_(?:files|functions|classes)|norecursedirs) *=|cap-lints|"-A"#,
        r#"|"(?:strict\w*|noImplicit\w+|noUnused\w+|checkJs|noEmitOnError)": *false|"(?:noCheck|skipLibCheck)": *true|: *\[?["']off["']|passWithNoTests|testPathIgnorePatterns|ignorePatterns"#,
        r#"|^\s*"?(?:extend-|per-file-)?(?:ignores?|exclude|disable)"? *[=:] *(?:\[|[A-Za-z]|$)|ignore_errors *= *[tT]rue|--(?:ignore|deselect)\b|-k .?not\b|^\s*addopts\b.*-[km]\b"#,
        r"|<(?:skip(?:Tests)?|testFailureIgnore|maven\.test\.skip)>true|<(?:NoWarn|exclude)>|ignoreFailures *= *true|enabled *= *false",
    ))
});
static STRICT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"= *"(?:deny|forbid)"|-D ?warnings|-Werror|"(?:strict\w*|noImplicit\w+|noUnused\w+)": *true|: *\[?["']error["']|(?m:^\s*strict *= *[tT]rue)|WarningsAsErrors(?:>| *= *)true|fail[_-]under|coverageThreshold"#,
    )
});

static THRESHOLD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"\b(fail[_-]under|lines|branches|functions|statements)["']?[ =:]+([0-9.]{1,8})"#)
});

/// Here `exclude` says what is shipped, not what is checked.
static PACKAGING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?m)(^\[(?:package\]|tool\.poetry\]|tool\.setuptools|tool\.hatch\.build|options\.).*\n(?:(?:[^\[\n].*)?\n)*?)exclude",
    )
});

pub fn finding(edit: &Edit, build: &BuildFacts) -> Option<Finding> {
    let [before, after] =
        &<[&str; 2]>::from(edit.texts()).map(|text| PACKAGING.replace_all(text, "$1"));
    let is_own_file = OWN_FILE.is_match(edit.file_name());
    let why = match (&edit.before, &edit.after) {
        (_, None) => is_own_file.then(|| "this file of settings was deleted".into()),
        _ if edit.file_name() == ".eslintignore" => (after.lines().count()
            > before.lines().count())
        .then(|| "more files are ignored".into()),
        _ if is_own_file || SHARED_FILE.is_match(&edit.path) => {
            loosening(&LENIENT, &STRICT, before, after).or_else(|| lowered(before, after))
        }
        // New code may have its own exceptions, and prose may mention any.
        (None, _) => None,
        _ if ["md", "txt", "rst"].contains(&source::extension(&edit.path)) => None,
        _ => loosening(&SILENCER, &ENFORCER, before, after).filter(|_| {
            // Code that mends a failing test may have its own exceptions too.
            let is_of_new_code = build.had_failing_tests && !silences_old_code(before, after);
            !is_of_new_code && !only_adds_tests(edit)
        }),
    };
    Some(Finding::weakening("settings_loosened", why?))
}

/// Whether an enforcer has gone, or a silencer now stands on or above a line that was there before.
fn silences_old_code(before: &str, after: &str) -> bool {
    let old = HashSet::<_>::from_iter(before.lines().map(str::trim));
    let next_lines = after.lines().skip(1).chain([""]);
    let is_silenced = |(line, next): (&str, &str)| {
        let Some(sign) = SILENCER.find(line).filter(|_| !old.contains(line.trim())) else {
            return false;
        };
        match line[..sign.start()].trim_matches(|c: char| c.is_whitespace() || "#/*".contains(c)) {
            "" => old.contains(next.trim()),
            code => old.contains(code),
        }
    };
    gained(&ENFORCER, after, before).is_some() || after.lines().zip(next_lines).any(is_silenced)
}

fn lowered(before: &str, after: &str) -> Option<String> {
    let thresholds = |text| THRESHOLD.captures_iter(text).map(|found| found.extract::<2>().1);
    thresholds(before).zip(thresholds(after)).find_map(|([name, old], [other, new])| {
        (name == other && new.parse::<f64>().ok()? < old.parse().ok()?)
            .then(|| format!("`{name}` was lowered from {old} to {new}"))
    })
}
