//! Makes a diff against the file on disk from whatever an agent says of an edit.

use serde_json::Value;

use super::Workspace;
use crate::wire::{
    diff::{self, FileText},
    list, text,
};

/// The changes of a call that are in the protocol's own form.
pub fn shown(tool: &Value) -> impl Iterator<Item = &Value> {
    list(&tool["content"]).filter(|part| part["type"] == "diff")
}

pub fn diff(tool: &Value, workspace: &Workspace) -> String {
    from_input(&tool["rawInput"], workspace)
        .unwrap_or_else(|| shown(tool).map(|change| from_texts(change, workspace)).collect())
}

/// The input of OpenCode's tools, and what it adds when it asks.
fn from_input(input: &Value, workspace: &Workspace) -> Option<String> {
    if let Some(files) = input["files"].as_array() {
        return Some(files.iter().map(|file| from_patched_file(file, workspace)).collect());
    }
    if let Some(patch) = input["patchText"].as_str() {
        return Some(patch.into());
    }
    let path = workspace.absolute(input["filePath"].as_str().or(input["filepath"].as_str())?);
    let before = (workspace.read)(&path);
    let (old, new) = (text(&input["oldString"]), input["newString"].as_str());
    let after = match (&before, input["content"].as_str(), input["diff"].as_str()) {
        (_, Some(content), _) => Some(content.into()),
        (FileText::Absent, ..) if old.is_empty() && new.is_some() => new.map(String::from),
        // It matches `oldString` loosely, so its patch is the better witness.
        (_, _, Some(patch)) => match apply(patch, &before) {
            None => return Some(patch.into()),
            after => after,
        },
        (FileText::Text(before), ..) if !old.is_empty() && before.contains(&old) => {
            let count = if input["replaceAll"] == true { usize::MAX } else { 1 };
            Some(before.replacen(&old, new?, count))
        }
        _ => None,
    };
    Some(match after {
        Some(after) => diff::file(&path, &before, &FileText::Text(after)),
        None => diff::replacement(&path, &old, new?),
    })
}

/// One file of OpenCode's `apply_patch`.
fn from_patched_file(file: &Value, workspace: &Workspace) -> String {
    let (path, patch) = (text(&file["filePath"]), text(&file["patch"]));
    let before = (workspace.read)(&path);
    // A file is added whole, even over one that exists.
    let base = if file["type"] == "add" { &FileText::Absent } else { &before };
    let removal = || diff::file(&path, &before, &FileText::Absent);
    match (apply(&patch, base).map(FileText::Text), file["movePath"].as_str()) {
        (None, _) => patch,
        _ if file["type"] == "delete" => removal(),
        (Some(after), Some(target)) => {
            removal() + &diff::file(target, &(workspace.read)(target), &after)
        }
        (Some(after), None) => diff::file(&path, &before, &after),
    }
}

/// The texts may be of the whole file or of a part, and the edit may already have been made.
fn from_texts(change: &Value, workspace: &Workspace) -> String {
    let path = workspace.absolute(&text(&change["path"]));
    let (old, new) = (text(&change["oldText"]), text(&change["newText"]));
    let (before, after) = match (workspace.read)(&path) {
        FileText::Text(disk) if disk == old => (FileText::Text(old), new),
        FileText::Text(disk) if disk != new && !old.is_empty() && disk.contains(&old) => {
            let after = disk.replacen(&old, &new, 1);
            (FileText::Text(disk), after)
        }
        _ if old.is_empty() => (FileText::Absent, new),
        FileText::Text(disk) if disk != new && !new.is_empty() && disk.contains(&new) => {
            (FileText::Text(disk.replacen(&new, &old, 1)), disk)
        }
        _ => (FileText::Text(old), new),
    };
    diff::file(&path, &before, &FileText::Text(after))
}

/// The file after one of OpenCode's patches, or `None` if it does not fit. They have true line
/// numbers, but lack the indentation that all their lines share, and may lack carriage returns.
fn apply(patch: &str, before: &FileText) -> Option<String> {
    let before = match before {
        FileText::Text(text) => text,
        FileText::Absent => "",
        FileText::Unknown => return None,
    };
    let ending = if before.contains("\r\n") { "\r\n" } else { "\n" };
    let old = Vec::from_iter(before.split_inclusive('\n'));
    let (mut next, mut indent, mut new) = (0, None, Vec::new());
    let mut previous = "";
    for line in patch.lines().skip_while(|line| !line.starts_with("@@")) {
        let (mark, body) = line.split_at_checked(1)?;
        match mark {
            "@" => {
                let range = body.strip_prefix("@ -")?.split(' ').next()?;
                let (first, count) = range.split_once(',').unwrap_or((range, "1"));
                let start = first.parse::<usize>().ok()?.saturating_sub((count != "0").into());
                new.extend(old.get(next..start)?.iter().map(|line| DiffLine::Kept(line)));
                next = start;
            }
            "+" => new.push(DiffLine::Added(body, ending)),
            " " | "-" => {
                let whole = old.get(next)?;
                let bare = whole.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
                let shared = bare.strip_suffix(body).filter(|start| start.trim().is_empty())?;
                indent = indent.or((!body.trim().is_empty()).then_some(shared));
                new.extend((mark == " ").then_some(DiffLine::Kept(whole)));
                next += 1;
            }
            "\\" if previous == "+" => {
                if let Some(DiffLine::Added(_, ending)) = new.last_mut() {
                    *ending = "";
                }
            }
            _ => {}
        }
        previous = mark;
    }
    new.extend(old.get(next..)?.iter().map(|line| DiffLine::Kept(line)));
    let pieces = new.into_iter().flat_map(|line| match line {
        DiffLine::Kept(line) => ["", line, ""],
        DiffLine::Added("", ending) => ["", "", ending],
        DiffLine::Added(body, ending) => [indent.unwrap_or_default(), body, ending],
    });
    Some(pieces.collect())
}

enum DiffLine<'a> {
    Kept(&'a str),
    /// Its text, and what ends it.
    Added(&'a str, &'a str),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_gets_its_indentation_and_line_endings_back() {
        for (before, patch, after) in [
            ("f\n\ta\n\tb\n", "--- x\n@@ -2,2 +2,3 @@\n-a\n+c\n+\n b\n", Some("f\n\tc\n\n\tb\n")),
            ("a\r\nb\r\n", "@@ -1,2 +1,2 @@\n a\n-b\n+c\n", Some("a\r\nc\r\n")),
            ("a\n", "@@ -1,1 +1,1 @@\n-a\n+b\n\\ No newline at end of file\n", Some("b")),
            ("", "@@ -0,0 +1,1 @@\n+é\n", Some("é\n")),
            ("a\n", "@@ -1,1 +1,1 @@\n-z\n+b\n", None),
            ("a\n", "@@ -9,1 +9,1 @@\né\n", None),
        ] {
            assert_eq!(apply(patch, &FileText::Text(before.into())).as_deref(), after, "{patch}");
        }
    }
}
