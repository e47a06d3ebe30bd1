//! Tells a change to what checks from a change to what is checked.

mod mixed;
pub mod paths;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::Path,
};

use super::{edit::Edit, test_units};
use crate::repair::build::profiles::MAKEFILES;

/// With the Makefiles, these say what else a build runs.
const BUILD_FILES: [&str; 6] =
    ["package.json", "deno.json", "pyproject.toml", "tox.ini", "justfile", "CMakeLists.txt"];

#[derive(Clone, Debug, PartialEq)]
pub struct ChangedCheck {
    /// The file with the agent's other changes and its checks as they were. `None` if all of it checks.
    pub unchanged: Option<String>,
    /// Whether the change is only new tests, or new data for them.
    pub only_adds: bool,
}

/// What is known of the build.
#[derive(Default)]
pub struct BuildFacts {
    pub command: String,
    /// The build's own files, and the scripts that the command names.
    pub files: String,
    /// Whether tests failed before the agent's changes.
    pub had_failing_tests: bool,
}

impl BuildFacts {
    /// Blocks.
    pub fn read(command: String, folder: &Path, had_failing_tests: bool) -> Self {
        let files = BUILD_FILES
            .into_iter()
            .chain(MAKEFILES.split(' '))
            .chain(command.split([' ', '\'', '"']))
            .map(|name| folder.join(name));
        let is_small = |file: &std::path::PathBuf| {
            file.metadata().is_ok_and(|about| about.is_file() && about.len() < 1 << 20)
        };
        Self {
            files: files.filter(is_small).flat_map(fs::read_to_string).collect(),
            command,
            had_failing_tests,
        }
    }
}

/// `None` if the edit leaves every check as it was. Of a conflict, that side counts.
pub fn in_side(edit: &Edit, theirs: bool, build: &BuildFacts) -> Option<ChangedCheck> {
    if !edit.had_conflict() || edit.after.is_none() {
        return in_edit(edit, build);
    }
    let side = edit.against_side(theirs);
    let check = in_edit(&side, build).filter(|_| side.before != side.after)?;
    Some(ChangedCheck { unchanged: check.unchanged.or(side.before), ..check })
}

fn in_edit(edit: &Edit, build: &BuildFacts) -> Option<ChangedCheck> {
    if paths::lists_dependencies(&edit.path) {
        return None;
    }
    let is_test = paths::is_test(&edit.path);
    let is_whole = is_test || paths::is_setting(&edit.path) || paths::is_script(edit, build);
    if is_whole && !mixed::is_build_list(edit) {
        return Some(ChangedCheck { unchanged: None, only_adds: is_test && only_adds_tests(edit) });
    }
    let unchanged = mixed::with_old_checks(edit)?;
    let rest = Edit { before: Some(unchanged.clone()), ..edit.clone() };
    Some(ChangedCheck {
        only_adds: only_adds_tests(&rest),
        unchanged: Some(unchanged)
            .filter(|text| edit.after.is_some() && edit.before.as_ref() != Some(text)),
    })
}

/// Whether each old test is as it was, and there are more tests.
pub fn only_adds_tests(edit: &Edit) -> bool {
    let (before, after) = edit.texts();
    if paths::steers_other_tests(&edit.path)
        || after.contains("func TestMain(") != before.contains("func TestMain(")
    {
        return false;
    } else if edit.before.is_none() {
        return paths::is_test(&edit.path);
    }
    let (old, new) = (test_units::of(&edit.path, before), test_units::of(&edit.path, after));
    let mut later = HashMap::<_, Vec<_>>::new();
    new.iter().for_each(|unit| later.entry(&unit.head).or_default().push(&unit.body));
    // What closes a group of tests comes after the new ones.
    let is_closing = |c: char| c.is_whitespace() || "});".contains(c);
    let is_kept = |unit: &test_units::Unit| {
        let bodies = later.get(&unit.head).map_or(&[][..], Vec::as_slice);
        if unit.name.is_empty() {
            // New tests may need further imports.
            let now = HashSet::<_>::from_iter(bodies.iter().flat_map(|body| body.lines()));
            let is_import =
                |line: &str| ["import", "require(", "use "].iter().any(|word| line.contains(word));
            return unit
                .body
                .lines()
                .all(|line| line.trim().is_empty() || is_import(line) || now.contains(line));
        }
        let mut rests = bodies
            .iter()
            .filter_map(|body| body.strip_prefix(unit.body.trim_end_matches(is_closing)));
        rests.any(|rest| rest.lines().next().unwrap_or_default().chars().all(is_closing))
    };
    new.len() > old.len() && old.iter().all(is_kept)
}
