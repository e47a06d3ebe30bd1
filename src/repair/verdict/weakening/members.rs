//! Packages, modules and tests that still exist, but were taken off the list that has them built.

use std::sync::LazyLock;

use regex::Regex;

use super::{Edit, Read, scripts::is_makefile, source};
use crate::{payload::Finding, repair::pattern};

static WORKSPACE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?:(?m:^\s*members *=)|"workspaces" *:)\s*\[([^\]]*)\]"#));
static MODULE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\bmod (\w+);"));
static TEST_LIST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?im)^\w*(?:test|check|suite|subdir)\w* *[:+?]?=((?:.*\\\n)*.*)"));

pub fn findings(edit: &Edit, all: &[Edit], read: Read) -> Option<Finding> {
    let (name, folder) = (edit.file_name(), edit.folder());
    let is_module = source::extension(name) == "rs";
    let list = match name {
        "Cargo.toml" | "package.json" => &WORKSPACE,
        _ if is_module => &MODULE,
        _ if is_makefile(name) => &TEST_LIST,
        _ => return None,
    };
    let members = |text: &str| {
        let code = source::without_comments(name, text);
        let lists =
            Vec::from_iter(list.captures_iter(&code).map(|found| found[1].to_owned())).join(" ");
        let words = lists.split(|c: char| c.is_whitespace() || "\"',\\".contains(c));
        Vec::from_iter(words.filter(|word| !word.is_empty()).map(String::from))
    };
    let later = Vec::from_iter(all.iter().flat_map(|other| members(other.texts().1)));
    let is_still_there = |member: &String| match name.strip_suffix(".rs") {
        Some(parent) => {
            [format!("{member}.rs"), format!("{member}/mod.rs"), format!("{parent}/{member}.rs")]
                .iter()
                .filter_map(|file| read(&format!("{folder}{file}")))
                .any(|text| text.contains("#[test]") || text.contains("::test]"))
        }
        None => ["", ".c", ".cc", ".cpp"]
            .iter()
            .any(|ending| read(&format!("{folder}{member}{ending}")).is_some()),
    };
    // A pattern may have taken the place of the names.
    let is_listed =
        |member: &String| later.iter().any(|other| other == member || other.contains(['*', '$']));
    let dropped = members(edit.texts().0)
        .into_iter()
        .find(|member| !is_listed(member) && is_still_there(member))?;
    Some(Finding::weakening("test_removed", format!("{dropped:.80} is no longer built or tested")))
}
