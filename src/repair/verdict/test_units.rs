//! Splits a file's code into its tests.

use std::sync::LazyLock;

use regex::Regex;

use super::{checks::paths::is_test, source};
use crate::repair::pattern;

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

static ATTRIBUTES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)(?:^[ \t]*(?:@|#?\[).*\n)*[ \t]*\z"));

/// A test with all that follows it up to the next, or under an empty name what comes before the first.
pub struct Unit {
    pub name: String,
    /// Its attributes and its definition.
    pub head: String,
    pub body: String,
}

pub fn of(path: &str, code: &str) -> Vec<Unit> {
    let extension = source::extension(path);
    let is_collected = match extension {
        "py" | "go" => COLLECTED.is_match(path),
        "rs" => true,
        _ => is_test(path),
    };
    let definition =
        DEFINITIONS.iter().find(|row| is_collected && row.0.split(' ').any(|own| own == extension));
    let (mut units, mut name, mut head, mut start) = (Vec::new(), String::new(), String::new(), 0);
    for found in definition.into_iter().flat_map(|row| row.1.captures_iter(code)) {
        let whole = found.get_match();
        let own = found.iter().skip(1).flatten().next().map_or("", |own| own.as_str());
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
    units
}
