//! The changes of a `fileChange` item, as a diff against the files that were there.
//!
//! A patch may "add" a file that exists. Codex then shows only the new content.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::wire::diff::{self, FileText};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileChange {
    pub path: String,
    kind: Value,
    /// Hunks with no header for an update, and the bare content for an add or a delete.
    diff: String,
}

/// `overwritten` gives what was at the path of a file that is added.
pub fn unified(
    changes: &[FileChange],
    mut overwritten: impl FnMut(&FileChange) -> FileText,
) -> String {
    let one = |change: &FileChange| {
        let FileChange { path, kind, diff } = change;
        match kind["type"].as_str() {
            Some("add") => diff::file(path, &overwritten(change), &change.content()),
            Some("delete") => diff::file(path, &change.content(), &FileText::Absent),
            _ => {
                let target = kind["move_path"].as_str().unwrap_or(path);
                format!("--- {path}\n+++ {target}\n{}\n", diff.trim_end_matches('\n'))
            }
        }
    };
    changes.iter().map(one).collect()
}

impl FileChange {
    /// Its own, and where it is moved to.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        [self.path.as_str()].into_iter().chain(self.kind["move_path"].as_str())
    }

    fn content(&self) -> FileText {
        FileText::Text(self.diff.clone())
    }

    /// Whether `found` at the path of an added file may be codex's own work, whole or in part.
    pub fn may_have_written(&self, found: &FileText) -> bool {
        match found {
            FileText::Absent => false,
            FileText::Text(text) => self.diff.starts_with(text),
            FileText::Unknown => true,
        }
    }

    /// What an added file replaced, from the turn's diff before and after the change.
    pub fn overwritten(&self, earlier_diff: &str, later_diff: &str) -> Option<FileText> {
        let (earlier, later) = (self.section(earlier_diff), self.section(later_diff)?);
        let at_turn_start = apply(later, &self.diff, '+')?;
        Some(match earlier {
            Some(earlier) if earlier.contains("\n+++ /dev/null\n") => FileText::Absent,
            Some(earlier) => FileText::Text(apply(earlier, &at_turn_start, '-')?),
            None if later.contains("\n--- /dev/null\n") => FileText::Absent,
            None => FileText::Text(at_turn_start),
        })
    }

    /// This file's part of a turn's diff, whose paths start at the repository.
    fn section<'a>(&self, turn_diff: &'a str) -> Option<&'a str> {
        let name_length = |section: &str| {
            let name = section.lines().next()?.rsplit_once(" b/")?.1;
            std::path::Path::new(&self.path).ends_with(name).then_some(name.len())
        };
        let sections = turn_diff.split("\ndiff --git ");
        sections
            .filter_map(|section| Some((name_length(section)?, section)))
            .max()
            .map(|(_, section)| section)
    }
}

/// The other side of `text`, which is the side whose lines have `mark`. `None` if it is not.
fn apply(section: &str, text: &str, mark: char) -> Option<String> {
    let (lines, mut used, mut other) =
        (Vec::from_iter(text.split_inclusive('\n')), 0, String::new());
    let mut was_kept = false;
    for line in section.split_terminator('\n').skip_while(|line| !line.starts_with("@@")) {
        let (sign, content) = (line.chars().next()?, line.get(1..)?);
        match sign {
            '@' => {
                let range = line.split(' ').find_map(|word| word.strip_prefix(mark))?;
                let (first, count) = range.split_once(',').unwrap_or((range, "1"));
                let skipped =
                    first.parse::<usize>().ok()?.checked_sub(usize::from(count != "0"))?;
                other.extend(lines.get(used..skipped)?.iter().copied());
                used = skipped;
            }
            '\\' if was_kept => drop(other.pop()),
            '\\' => {}
            _ => {
                if sign == mark || sign == ' ' {
                    lines.get(used).filter(|own| own.trim_end_matches('\n') == content)?;
                    used += 1;
                }
                was_kept = sign != mark;
                other.extend([content, "\n"].into_iter().filter(|_| was_kept));
            }
        }
    }
    other.extend(lines.get(used..)?.iter().copied());
    Some(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_overwritten_is_found_from_the_turns_diffs() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = || {
            let lines = String::from_iter(
                (0..random.usize(1..40))
                    .map(|n| if random.u8(..9) == 0 { "x\r\n".into() } else { format!("{n}\n") }),
            );
            lines + if random.bool() { "end" } else { "" }
        };
        let turn_diff = |from: &str, to: &str| {
            let other = "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n";
            format!(
                "{other}diff --git a/d/f b/d/f\n--- a/d/f\n+++ b/d/f\n{}",
                diff::hunks(from, to)
            )
        };
        for _ in 0..300 {
            let (start, middle, end) = (text(), text(), text());
            let change =
                FileChange { path: "/w/d/f".into(), diff: end.clone(), ..FileChange::default() };
            let later = turn_diff(&start, &end);
            assert_eq!(
                change.overwritten(&turn_diff(&start, &middle), &later),
                Some(FileText::Text(middle))
            );
            assert_eq!(change.overwritten("", &later), Some(FileText::Text(start)));
        }
    }
}
