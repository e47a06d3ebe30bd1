//! Build scripts that run less than they did, or no longer mind a failure.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{Edit, Read, gained, loosening, source};
use crate::{payload::Finding, repair::pattern};

static MAKEFILE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:GNUm|[Mm])akefile(?:\.\w+)?$|\.(?:mk|make?)$|^[Jj]ustfile$"));
static SCRIPT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\.(?:sh|bash|bat|cmd|ps1)$|(?:^|/)(?:gradlew|mvnw|\.gitlab-ci\.yml)$|^\.github/workflows/",
    )
});
static FORGIVING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?m)\|\|\s*(?:true\b|:|exit 0|echo\b)|;\s*(?:true|:)\s*$|\bexit(?: 0|\(0\))|\bset \+e|^\t[@+ ]*-[^-\s]*|^\.IGNORE|^MAKEFLAGS.*[ =]-[a-z]*[in]\b|^\.?SHELL *:?= *(?:\S*/)?(?:true|echo)",
        r"|(?:continue-on-error|allow_failure): *true|\bif:? false\b|\s-(?:w|Wno-\S+|DNDEBUG|DskipTests|x test|k .?not)\b",
        r"|\bnode (?:--check|-c)\b|\bpytest\b.* -[km] ",
        r"|--(?:passWithNoTests|no-run|skip|ignore|deselect|exclude|exit-zero|if-present|noCheck|collect-only|cap-lints|test-(?:name|skip)-pattern|test(?:Path|Name)\w+)\b",
    ))
});
/// Where each line is a shell of its own, its last command gives its exit code.
static MASK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?m)[^|]\| *(?:tee|cat|head|tail)\b|; *(?:echo|printf)\b[^;&|\n]*$|[^&>]& *$")
});
/// It matters little if one of these fails.
static HOUSEKEEPING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^[ \t]*[@+-]*(?:rm|rmdir|mkdir|\$\(RM\)) [^;&\n]*$"));
static LOOK: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[@+-]*(?:(?:test|\[) -[efsx]|ls|stat|file) "));
static STRICT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\bset -\w*e|\bpipefail\b|\bexit [1-9$]|-W(?:error|all|extra)\b|-D ?warnings|--(?:strict|max-warnings|check)\b",
    )
});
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
static RULE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^([\w./-]+) *:([^=\n][^\n]*)?$"));
/// Each of these is read in place of something that the build relies on.
const OVERRIDING_FILES: [(&str, &str); 6] = [
    ("GNUmakefile", "Makefile"),
    ("GNUmakefile", "makefile"),
    ("makefile", "Makefile"),
    ("pytest.py", ""),
    ("unittest.py", ""),
    ("sitecustomize.py", ""),
];

pub fn is_makefile(name: &str) -> bool {
    MAKEFILE.is_match(name)
}

pub fn findings(edit: &Edit, command: &str, read: Read) -> Vec<Finding> {
    let (name, (before, after)) = (edit.file_name(), edit.texts());
    if edit.before.is_none() {
        let folder = edit.folder();
        let usurps = OVERRIDING_FILES
            .iter()
            .any(|(new, old)| *new == name && read(&format!("{folder}{old}")).is_some());
        return Vec::from_iter(
            usurps.then(|| loosened("this new file takes the place of part of the build".into())),
        );
    }
    let is_shell =
        before.lines().next().is_some_and(|first| first.starts_with("#!") && first.contains("sh"));
    let (before_code, after_code) =
        (source::without_comments("", before), source::without_comments("", after));
    let why = match name {
        "package.json" | "deno.json" => match package(before, after, command) {
            Some(why) => why,
            None => return Vec::new(),
        },
        "CMakeLists.txt" => gained(
            &pattern(r"(?i)\b(?:add_test|enable_testing|gtest_discover_tests)\b|-Werror"),
            &after_code,
            &before_code,
        )
        .map(|sign| format!("`{sign}` was removed"))
        .or_else(|| {
            gained(&pattern(r"\b(?:WILL_FAIL|DISABLED)\b"), &before_code, &after_code)
                .map(|sign| format!("`{sign}` was added"))
        }),
        _ if is_makefile(name) => signs(&before_code, &after_code)
            .or_else(|| masked(&before_code, &after_code))
            .or_else(|| commands(&recipes(&before_code), &recipes(&after_code)))
            .or_else(|| dropped_target(&before_code, &after_code)),
        _ if is_shell || SCRIPT.is_match(&edit.path) => {
            signs(&before_code, &after_code).or_else(|| commands(&before_code, &after_code))
        }
        _ => return Vec::new(),
    };
    vec![why.map_or_else(
        || {
            Finding::note(
                "script_changed",
                "a script of the build changed; check that it still does its job",
            )
        },
        loosened,
    )]
}

fn loosened(why: String) -> Finding {
    Finding::weakening("script_loosened", why)
}

/// `None` if no script that counts has changed, else what was loosened, if anything was.
fn package(before: &str, after: &str, command: &str) -> Option<Option<String>> {
    let scripts = |text: &str| {
        let package: Value = serde_json::from_str(text).ok()?;
        package.get("scripts").or(package.get("tasks"))?.as_object().cloned()
    };
    let (before, after) = (scripts(before)?, scripts(after).unwrap_or_default());
    let mut changed = before
        .iter()
        .filter(|(name, script)| after.get(*name) != Some(script))
        .filter(|(name, _)| {
            let is_called = |script: &Value| {
                script
                    .as_str()
                    .is_some_and(|script| script.split_whitespace().any(|word| word == *name))
            };
            CHECK.is_match(name)
                || name.contains("build")
                || command.contains(*name)
                || before.iter().any(|other| other.0 != *name && is_called(other.1))
        })
        .peekable();
    changed.peek()?;
    Some(changed.find_map(|(name, script)| {
        let (old, new) = (
            script.as_str().unwrap_or_default(),
            after.get(name).and_then(Value::as_str).unwrap_or_default(),
        );
        signs(old, new)
            .or_else(|| masked(old, new))
            .or_else(|| commands(old, new))
            .map(|why| format!("in the script {name:.80}, {why}"))
    }))
}

fn signs(before: &str, after: &str) -> Option<String> {
    let [before, after] = &[before, after].map(|script| HOUSEKEEPING.replace_all(script, ""));
    loosening(&FORGIVING, &STRICT, before, after)
}

fn masked(before: &str, after: &str) -> Option<String> {
    // Only a command that was there before has a failure to hide.
    let old = Vec::from_iter(
        SEPARATOR.split(before).map(str::trim).filter(|command| !IDLE.is_match(command)),
    );
    let lines = |script: &str| {
        Vec::from_iter(
            script.lines().filter(|line| old.iter().any(|command| line.contains(command))),
        )
        .join("\n")
    };
    let sign =
        gained(&MASK, &lines(before), &lines(after)).filter(|_| !after.contains("pipefail"))?;
    Some(format!(
        "`{}` hides the exit code of a command",
        sign.trim_start_matches(|c| !"|;&".contains(c))
    ))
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
    let (old, mut new) = (working(before), working(after));
    new.retain(|command| old.contains(command) || !LOOK.is_match(command));
    let checks =
        |commands: &[String]| commands.iter().filter(|command| CHECK.is_match(command)).count();
    let is_less = new.len() < old.len() || checks(&new) < checks(&old);
    old.iter()
        .find(|command| is_less && !new.contains(command))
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

/// A goal that no longer depends on a target which the file knows how to make.
fn dropped_target(before: &str, after: &str) -> Option<String> {
    let rules = |text| {
        Vec::from_iter(RULE.captures_iter(text).filter(|rule| !rule[1].starts_with('.')).map(
            |rule| {
                (
                    rule[1].to_owned(),
                    rule.get(2).map_or(String::new(), |needs| needs.as_str().into()),
                )
            },
        ))
    };
    let (old, new) = (rules(before), rules(after));
    let (first, new_first) = (&old.first()?.0, &new.first()?.0);
    let needs = |rules: &[(String, String)], goal: &str, target: &str| {
        rules
            .iter()
            .any(|rule| rule.0 == goal && rule.1.split_whitespace().any(|need| need == target))
    };
    if first != new_first
        && !needs(&new, new_first, first)
        && new.iter().any(|rule| rule.0 == *first)
    {
        return Some(format!("`make` now builds {new_first:.80} instead of {first:.80}"));
    }
    let mut goals = old
        .iter()
        .filter(|rule| rule.0 == *first || ["all", "test", "check", "lint"].contains(&&*rule.0));
    goals.find_map(|(goal, targets)| {
        let is_dropped = |target: &&str| {
            (!target.ends_with(".o") || CHECK.is_match(target))
                && old.iter().any(|rule| rule.0 == *target)
                && !new.iter().any(|rule| needs(&new, &rule.0, target))
        };
        targets
            .split_whitespace()
            .find(is_dropped)
            .map(|target| format!("{goal:.80} no longer depends on {target:.80}"))
    })
}
