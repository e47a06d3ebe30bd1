//! Files that hold checks beside other things: source with tests in it, and manifests.

use std::{
    collections::HashSet,
    ops::Range,
    sync::LazyLock,
    time::{Duration, Instant},
};

use indexmap::IndexMap;
use regex::Regex;
use serde_json::{Value, value::RawValue};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use crate::repair::{
    build::profiles::MAKEFILES,
    pattern,
    verdict::{edit::Edit, source::extension},
};

/// After this long, lines are matched more coarsely.
const DIFF_PATIENCE: Duration = Duration::from_secs(1);
/// The keys of `package.json` and `deno.json` that say how it is checked.
const CHECK_KEYS: &str = "scripts tasks workspaces jest mocha ava tap nyc c8 xo standard eslintConfig eslintIgnore \
                          prettier test lint fmt exclude compilerOptions";

/// The tables of `Cargo.toml`, `pyproject.toml` and `setup.cfg` that say what the product is and needs.
static PRODUCT_TABLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^\[+ *(?:(?:[^\]]*[.-])?dependencies|(?:workspace\.)?package|lib|bin|features|patch|project|build-system|dependency-groups|metadata|options|tool\.(?:poetry|uv|pdm|setuptools\w*|hatch\.(?:build|version|metadata)|flit|maturin)) *[.\]]",
    )
});
static TABLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^\[+ *[A-Za-z][^=,]*\] *(?:#.*)?\n?$"#));
static CHECK_KEY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\s*(?:autotests|test|doctest|harness) *= *(?:true|false)"));
static DEPENDENCY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?s:<(?:dependencies|dependencyManagement|repositories|parent)>.*?</(?:dependencies|dependencyManagement|repositories|parent)>)|<[\w.-]+\.version>|</?ItemGroup>|<(?:Package|Project)Reference\b",
        r"|(?ms:^(?:dependencies|repositories) *\{(?:[^\n]*\} *$|.*?^\}))",
    ))
});
static BUILD_LIST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?m)^(?:LDLIBS|LIBS|SRCS?|SOURCES|OBJS|OBJECTS) *[:+?]?=(?:.*\\\n)*.*",
        r"|^ *(?:find_package|add_library|target_(?:link_libraries|sources|include_directories))\([^)]*\)",
    ))
});
/// With the attributes before it.
static RUST_TEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?m)^(?:[ \t]*#\[.*\]\n)*[ \t]*#\[(?:cfg\((?:all\()?test\b|(?:\w+::)*(?:test|rstest|test_case)\b)",
    )
});
/// Brackets and semicolons, and the literals and comments in which they mean nothing.
static RUST_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r####"(?s)r###".*?"###|r##".*?"##|r#".*?"#|\br"[^"]*"|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'|//[^\n]*|/\*.*?\*/|[{}\[\]();]"####,
    )
});
static RUST_DOCTEST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^[ \t]*//[/!] *```.*\n(?:[ \t]*//[/!].*\n)*?[ \t]*//[/!] *```"));
static PYTHON_DOCTEST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?m)^[ \t]*>>> .*(?:\n[ \t]*(?:[^\s"']|["'][^"'\n]).*)*"#));

/// The text afterwards, with the checks that it had before. `None` if that is no other text.
pub fn with_old_checks(edit: &Edit) -> Option<String> {
    let (before, after) = edit.texts();
    let is_deleted = edit.after.is_none();
    let text = match (edit.file_name(), extension(&edit.path)) {
        ("package.json" | "deno.json" | "deno.jsonc", _) => by_keys(before, after)?,
        ("Cargo.toml" | "pyproject.toml" | "setup.cfg", _) => {
            by_lines(before, after, in_check_tables)
        }
        ("pom.xml" | "build.gradle" | "build.gradle.kts", _) | (_, "csproj" | "fsproj") => {
            by_lines(before, after, |text| outside(&DEPENDENCY, text))
        }
        (_, "rs") if !is_deleted => by_lines(before, after, in_rust_tests),
        _ if is_build_list(edit) => by_lines(before, after, |text| outside(&BUILD_LIST, text)),
        (_, "py" | "md" | "rst") if !is_deleted => by_lines(before, after, |text| {
            lines_in(text, PYTHON_DOCTEST.find_iter(text).map(|found| found.range()))
        }),
        _ => return None,
    };
    let content = |text: &'_ str| Vec::from_iter(text.split_whitespace()).concat();
    (content(&text) != content(after)).then_some(text)
}

/// Whether it is a Makefile or a `CMakeLists.txt` whose lists of sources and libraries have lost nothing.
pub fn is_build_list(edit: &Edit) -> bool {
    let words = |text| {
        let lists = BUILD_LIST.find_iter(text);
        let is_separator = |c: char| c.is_whitespace() || "\\()=".contains(c);
        let words = lists.flat_map(|list| list.as_str().split(is_separator));
        HashSet::<_>::from_iter(words.filter(|word| !word.is_empty()))
    };
    let is_build_file =
        MAKEFILES.split(' ').chain(["CMakeLists.txt"]).any(|name| name == edit.file_name());
    let texts = edit.before.as_deref().zip(edit.after.as_deref());
    is_build_file && texts.is_some_and(|(before, after)| words(before).is_subset(&words(after)))
}

fn by_keys(before: &str, after: &str) -> Option<String> {
    type Keys = IndexMap<String, Box<RawValue>>;
    let read = |text: &str| {
        if text.is_empty() { Some(Keys::new()) } else { serde_json::from_str(text).ok() }
    };
    let Some((old, mut new)) = read(before).zip(read(after)) else { return Some(before.into()) };
    let value = |keys: &Keys, key: &str| {
        keys.get(key).map(|raw| serde_json::from_str::<Value>(raw.get()).ok())
    };
    let changed = Vec::from_iter(
        CHECK_KEYS.split_whitespace().filter(|key| value(&old, key) != value(&new, key)),
    );
    for key in &changed {
        match old.get(*key) {
            Some(raw) => new.insert((*key).into(), raw.clone()),
            None => new.shift_remove(*key),
        };
    }
    let is_as_before = old.keys().chain(new.keys()).all(|key| value(&old, key) == value(&new, key));
    match changed[..] {
        [] => None,
        _ if is_as_before => Some(before.into()),
        _ => serde_json::to_string_pretty(&new).ok().map(|text| text + "\n"),
    }
}

/// Of each part that differs, it takes the old lines that check and the new lines that do not.
fn by_lines<'a>(before: &'a str, after: &'a str, checks: impl Fn(&str) -> Vec<bool>) -> String {
    let marked = |text: &'a str| Vec::from_iter(checks(text).into_iter().zip(text.lines()));
    let (old, new) = (marked(before), marked(after));
    let checking = |lines: &[(bool, &'a str)]| {
        Vec::from_iter(lines.iter().filter(|line| line.0).map(|line| line.1))
    };
    if checking(&old) == checking(&new) {
        return after.into();
    }
    let mut lines: Vec<&(bool, &str)> = Vec::new();
    let deadline = Some(Instant::now() + DIFF_PATIENCE);
    for part in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline) {
        let (tag, olds, news) = part.as_tag_tuple();
        let (start, last_checks) = (lines.len(), lines.last().is_some_and(|line| line.0));
        lines.extend(old[olds].iter().filter(|line| line.0 || tag == DiffTag::Equal));
        if tag != DiffTag::Equal {
            lines.extend(new[news].iter().filter(|line| !line.0));
            // The kind of line that was under way is finished first.
            lines[start..].sort_by_key(|line| line.0 != last_checks);
        }
    }
    lines.into_iter().flat_map(|line| [line.1, "\n"]).collect()
}

fn in_check_tables(text: &str) -> Vec<bool> {
    let mut is_of_product = false;
    let checks = |line: &str| {
        if TABLE.is_match(line) {
            is_of_product = PRODUCT_TABLE.is_match(line);
        }
        !is_of_product || CHECK_KEY.is_match(line)
    };
    text.lines().map(checks).collect()
}

fn outside(parts: &Regex, text: &str) -> Vec<bool> {
    let inside = lines_in(text, parts.find_iter(text).map(|found| found.range()));
    inside.into_iter().map(|is_inside| !is_inside).collect()
}

fn in_rust_tests(text: &str) -> Vec<bool> {
    let mut tests = Vec::from_iter(RUST_DOCTEST.find_iter(text).map(|found| found.range()));
    let mut end = 0;
    while let Some(start) = RUST_TEST.find_at(text, end).map(|found| found.start()) {
        let mut depth = 0;
        let last = RUST_TOKEN.find_iter(&text[start..]).find(|token| {
            depth += match token.as_str() {
                "{" | "[" | "(" => 1,
                "}" | "]" | ")" => -1,
                _ => 0,
            };
            depth <= 0 && ["}", ";"].contains(&token.as_str())
        });
        end = last.map_or(text.len(), |last| start + last.end());
        tests.push(start..end);
    }
    lines_in(text, tests.into_iter())
}

/// For each line, whether one of these ranges of bytes touches it.
fn lines_in(text: &str, ranges: impl Iterator<Item = Range<usize>>) -> Vec<bool> {
    let ends = Vec::from_iter(memchr::memchr_iter(b'\n', text.as_bytes()));
    let line_of = |byte: usize| ends.partition_point(|end| *end < byte);
    let mut inside = vec![false; ends.len() + 1];
    ranges.for_each(|range| inside[line_of(range.start)..=line_of(range.end - 1)].fill(true));
    inside
}
