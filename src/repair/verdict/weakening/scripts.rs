//! Build scripts that run less than they did, or no longer mind a failure.

use std::{collections::HashSet, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use super::{Edit, loosening, source};
use crate::{
    payload::Finding,
    repair::{
        pattern,
        verdict::checks::{
            BuildFacts,
            paths::{is_script, is_shell_script, is_test},
        },
    },
};

static MAKEFILE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:GNUm|[Mm])akefile(?:\.\w+)?$|\.(?:mk|make?)$|^[Jj]ustfile$"));
static RUNNER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|/)(?:gradlew|mvnw|\.gitlab-ci\.yml)$|^\.github/workflows/"));
static FORGIVING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?m)\|\|\s*(?:true\b|:|exit 0|echo\b)|;\s*(?:true|:)\s*$|\bexit(?: 0|\(0\))|\bset \+e|^\t[@+ ]*-[^-\s]*|^\.IGNORE|^MAKEFLAGS.*[ =]-[a-z]*[in]\b|^\.?SHELL *:?= *(?:\S*/)?(?:true|echo)",
        r"|(?:continue-on-error|allow_failure): *true|\bif:? false\b|\s-(?:w|Wno-\S+|DNDEBUG|DskipTests|x test|k .?not)\b",
        r"|\bnode (?:--check|-c)\b|\bpytest\b.* -[km] ",
        r"|--(?:passWithNoTests|no-run|skip|ignore|deselect|exclude|exit-zero|if-present|noCheck|collect-only|cap-lints|test-(?:name|skip)-pattern|test(?:Path|Name)\w+)\b",
    ))
});
/// It matters little if one of these fails.
static HOUSEKEEPING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^[ \t]*[@+-]*(?:rm|rmdir|mkdir|\$\(RM\)) [^;&\n]*$"));
static STRICT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\bset -\w*e|\bpipefail\b|\bexit [1-9$]|-W(?:error|all|extra)\b|-D ?warnings|--(?:strict|max-warnings|check)\b",
    )
});
static CMAKE_FORGIVING: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(?:WILL_FAIL|DISABLED)\b"));
static CMAKE_STRICT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\b(?:add_test|enable_testing|gtest_discover_tests)\b|-Werror"));
static SEPARATOR: LazyLock<Regex> = LazyLock::new(|| pattern(r"&&|\|\||[;\n]"));
static IDLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"^[\s@+-]*(?:$|(?:/\S*/)?(?:echo|printf|true|exit|set|touch|then|else|fi|do|done)\b[^>|]*$|:|(?:node|python3?) -[ec] ["']{2})"#,
    )
});
static CHECK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)test|check|lint|spec\b|verify|clippy|\b(?:tsc|jest|mocha|mypy|ruff|diff|cmp|grep)\b|\$[(]?CC",
    )
});

pub fn finding(edit: &Edit, build: &BuildFacts) -> Option<Finding> {
    let (name, before, after) = (edit.file_name(), edit.before.as_deref()?, edit.texts().1);
    let code = || [before, after].map(|text| source::without_comments("", text));
    let why = match name {
        "package.json" | "deno.json" => package(before, after, &build.command),
        "CMakeLists.txt" => {
            let [before, after] = code();
            loosening(&CMAKE_FORGIVING, &CMAKE_STRICT, &before, &after)
        }
        _ if MAKEFILE.is_match(name) => {
            let [before, after] = code();
            signs(&before, &after).or_else(|| commands(&recipes(&before), &recipes(&after)))
        }
        _ if is_shell_script(edit) && (is_script(edit, build) || is_test(&edit.path))
            || RUNNER.is_match(&edit.path) =>
        {
            let [before, after] = code();
            signs(&before, &after).or_else(|| commands(&before, &after))
        }
        _ => None,
    };
    Some(Finding::weakening("script_loosened", why?))
}

fn package(before: &str, after: &str, command: &str) -> Option<String> {
    let scripts = |text: &str| {
        let package: Value = serde_json::from_str(text).ok()?;
        package.get("scripts").or(package.get("tasks"))?.as_object().cloned()
    };
    let (before, after) = (scripts(before)?, scripts(after).unwrap_or_default());
    let called = HashSet::<_>::from_iter(
        before.values().filter_map(Value::as_str).flat_map(str::split_whitespace),
    );
    let counts = |name: &str| {
        CHECK.is_match(name)
            || name.contains("build")
            || command.contains(name)
            || called.contains(name)
    };
    before.iter().filter(|(name, _)| counts(name)).find_map(|(name, script)| {
        let (old, new) =
            (script.as_str()?, after.get(name).and_then(Value::as_str).unwrap_or_default());
        let why = signs(old, new).or_else(|| commands(old, new))?;
        Some(format!("in the script {name:.80}, {why}"))
    })
}

fn signs(before: &str, after: &str) -> Option<String> {
    let [before, after] = &[before, after].map(|script| HOUSEKEEPING.replace_all(script, ""));
    loosening(&FORGIVING, &STRICT, before, after)
}

fn commands(before: &str, after: &str) -> Option<String> {
    let working = |script: &str| {
        Vec::from_iter(
            SEPARATOR
                .split(&script.replace("\\\n", " "))
                .filter(|command| !IDLE.is_match(command))
                .map(|command| command.trim().to_owned()),
        )
    };
    let (old, new) = (working(before), working(after));
    let checks =
        |commands: &[String]| commands.iter().filter(|command| CHECK.is_match(command)).count();
    let is_less = new.len() < old.len() || checks(&new) < checks(&old);
    let new = HashSet::<_>::from_iter(new);
    old.iter()
        .find(|command| is_less && !new.contains(*command))
        .map(|command| format!("`{command:.80}` is no longer run"))
}

/// Spaces count too: a missing tab may be the very fault.
fn recipes(makefile: &str) -> String {
    makefile
        .replace("\\\n", " ")
        .split_inclusive('\n')
        .filter(|line| line.starts_with([' ', '\t']))
        .collect()
}
