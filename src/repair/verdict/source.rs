//! Reduces source text to what runs.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};

use crate::repair::pattern;

/// The first group is a literal, in which a comment's sign means nothing.
static SLASHES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|//.*|(?s:/\*.*?\*/)|(?ms:^\s*#if 0\b.*?^\s*#endif)"#,
    )
});
static HASHES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?s:""".*?"""|'''.*?''')|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|(?m:(?:^|[ \t])#.*)"#,
    )
});
const SLASHED: [&str; 21] = [
    "rs", "js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "go", "java", "kt", "kts", "gradle",
    "scala", "swift", "cs", "c", "h", "cc", "cpp", "hpp",
];

pub fn extension(path: &str) -> &str {
    std::path::Path::new(path)
        .extension()
        .and_then(|extension| extension.to_str())
        .unwrap_or_default()
}

pub fn without_comments<'a>(path: &str, text: &'a str) -> Cow<'a, str> {
    let comments = if SLASHED.contains(&extension(path)) { &SLASHES } else { &HASHES };
    comments.replace_all(text, |found: &Captures| {
        found.get(1).map_or("", |literal| literal.as_str()).to_owned()
    })
}

/// A text with every merge conflict settled for one side.
pub fn side_of(text: &str, theirs: bool) -> String {
    let (mut is_inside, mut keeps) = (false, true);
    let wanted = |line: &&str| {
        (is_inside, keeps) = match (line.get(..7), is_inside) {
            (Some("<<<<<<<"), _) => (true, !theirs),
            (Some("|||||||"), true) => (true, false),
            (Some("======="), true) => (true, theirs),
            (Some(">>>>>>>"), true) => (false, true),
            _ => return keeps,
        };
        false
    };
    text.split_inclusive('\n').filter(wanted).collect()
}
