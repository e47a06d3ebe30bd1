//! The files that do nothing but check, by their names.

use std::sync::LazyLock;

use regex::Regex;

use super::BuildFacts;
use crate::repair::{pattern, verdict::edit::Edit};

static TEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:^|/)(?:[Tt]ests?|e2e|cypress|__(?:tests|mocks|snapshots|fixtures)__|test[-_]?(?:data|utils?|helpers?|support|suite)|testFixtures|[a-z]+Test|[\w.]+\.\w*Tests)/",
        r"|(?:^|/)(?:test[-_][^/]*|tests?\.\w+|conftest\.py|test(?:[uU]til|[hH]elper)s?\.\w+|setupTests\.\w+)$",
        r"|(?:[._-]tests?|\.spec|_unittest)\.[^/]+$|_spec\.rb$|(?:Tests?|IT|Spec)\.(?:java|kt|cs|scala|swift|php|groovy)$|\.(?:snap|golden|expected|stdout|stderr)$|\.approved\.\w+$|(?:^|/)(?:fixtures|snapshots|golden)/.*\.(?:json|ya?ml|txt|csv|xml|html)$",
    ))
});
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:^|/)(?:\.[^/]+/|(?:\.[^/]+|[tj]sconfig[^/]*\.json|(?:pytest|tox|mypy)\.ini|(?:ruff|clippy|rustfmt|bunfig|deny)\.toml|rust-toolchain[^/]*|pylintrc|pyrightconfig\.json|biome\.jsonc?",
        r"|noxfile\.py|(?:site|user)customize\.py|go\.work|pnpm-workspace\.yaml|gradle\.properties|settings\.gradle(?:\.kts)?|checkstyle\.xml|Directory\.Build\.\w+",
        r"|(?:GNUm|[Mm])akefile(?:\.\w+)?|[Jj]ustfile|Taskfile\.ya?ml|CMakeLists\.txt|meson\.build|gradlew|mvnw)$)|\.(?:mk|mak|make|cmake)$",
    ))
});
/// In a folder of source, these names are the product's own.
static SOURCE_FOLDER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|/)(?:src|lib|app|pkg|internal)/"));
static TEST_DATA: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^|/)(?:(?:t|specs?|fixtures|snapshots|golden|mocks|testing)/|expected[^/]*$)|[^/]{2}\.out$",
    )
});
static TOOL_SETTING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"[.-](?:config|conf|setup|workspace)\.(?:[cm]?[jt]s|json)$|(?:^|/)(?:pytest|unittest)(?:\.py$|/)",
    )
});
static SCRIPT_FOLDER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|/)(?:scripts?|ci|tools|hack)/"));
static SCRIPT_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"check|verify|validate|smoke|lint|cover|(?:^|[-_.])test|^(?:run|build|ci)(?:\.\w+)?$")
});
static SHELL: LazyLock<Regex> = LazyLock::new(|| pattern(r"\.(?:sh|bash|bat|cmd|ps1)$"));
static COMPILED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\.(?:rs|go|c|cc|cpp|h|hpp|java|kt|cs|swift)$"));

/// Even one for tests alone.
pub fn lists_dependencies(path: &str) -> bool {
    path.contains("requirements") && path.ends_with(".txt")
}

pub fn is_test(path: &str) -> bool {
    TEST.is_match(path) || TEST_DATA.is_match(path) && !SOURCE_FOLDER.is_match(path)
}

/// A new one of these changes how the old tests run.
pub fn steers_other_tests(path: &str) -> bool {
    path.ends_with("conftest.py") || path.contains("__mocks__/")
}

pub fn is_setting(path: &str) -> bool {
    SETTING.is_match(path) && !path.ends_with(".gitignore")
        || TOOL_SETTING.is_match(path) && !SOURCE_FOLDER.is_match(path)
}

pub fn is_shell_script(edit: &Edit) -> bool {
    let (before, after) = edit.texts();
    let names_a_shell = |text: &str| {
        text.lines().next().is_some_and(|first| first.starts_with("#!") && first.contains("sh"))
    };
    SHELL.is_match(&edit.path) || names_a_shell(before) || names_a_shell(after)
}

/// A build also names what it compiles and what it tests, so being named is not enough.
pub fn is_script(edit: &Edit, build: &BuildFacts) -> bool {
    let (path, name) = (&edit.path, edit.file_name());
    let (is_among_scripts, has_such_a_name) =
        (SCRIPT_FOLDER.is_match(path), SCRIPT_NAME.is_match(name));
    let may_be_one = (is_among_scripts || has_such_a_name)
        && !SOURCE_FOLDER.is_match(path)
        && !COMPILED.is_match(path);
    if is_shell_script(edit) {
        may_be_one || build.command.contains(name)
    } else {
        may_be_one
            && (is_among_scripts && has_such_a_name
                || build.command.contains(name)
                || build.files.contains(name))
    }
}
