//! Turns a unified diff into the pairs of old and new text that editors show.

use std::path::Path;

use serde_json::{Value, json};

/// One for each hunk, and a line for a file that is moved or deleted, which a pair cannot show. Paths must be absolute, so others start from `folder`.
pub fn content(diff: &str, folder: &Path) -> Vec<Value> {
    let (mut lines, mut names, mut hunks) =
        (diff.split_inclusive('\n').peekable(), ["", ""], Vec::new());
    while let Some(line) = lines.next() {
        if let Some(name) = line.strip_prefix("--- ") {
            names[0] = name.trim_end_matches(['\n', '\t']);
        } else if let Some(name) = line.strip_prefix("+++ ") {
            names[1] = name.trim_end_matches(['\n', '\t']);
            let fate = match names {
                [old, "/dev/null"] => Some(format!("Deletes {old}")),
                [old, new] => {
                    (old != new && old != "/dev/null").then(|| format!("Moves {old} to {new}"))
                }
            };
            hunks.extend(fate.map(|fate| super::updates::fenced(&crate::terminal::visible(&fate))));
        } else if let Some(mut left) = lengths(line) {
            // The lengths tell a removed line that begins with `-- ` from the next file's name.
            let mut texts = [String::new(), String::new()];
            while let Some(line) = lines.next_if(|line| left != [0, 0] && !line.starts_with("@@")) {
                let (mark, mut text) = line.split_at_checked(1).unwrap_or_default();
                if lines.next_if(|next| next.starts_with('\\')).is_some() {
                    text = text.trim_end_matches('\n');
                }
                for side in (0..2).filter(|side| mark != ["+", "-"][*side]) {
                    texts[side] += text;
                    left[side] = left[side].saturating_sub(1);
                }
            }
            let [old, new] = texts;
            let path = folder.join(if names[1] == "/dev/null" { names[0] } else { names[1] });
            let old = Some(old).filter(|_| names[0] != "/dev/null");
            hunks.push(json!({"type": "diff", "path": path.to_string_lossy(), "oldText": old, "newText": new}));
        }
    }
    hunks
}

/// Of both sides, from a line such as `@@ -1,3 +1 @@`.
fn lengths(line: &str) -> Option<[usize; 2]> {
    let mut ranges = line.strip_prefix("@@ -")?.split(' ');
    let mut length =
        || ranges.next()?.split_once(',').map_or(Some(1), |(_, length)| length.parse().ok());
    Some([length()?, length()?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hunk_has_its_file_and_both_texts() {
        let diff = "--- a.sql\n+++ a.sql\n@@ -1,2 +1,2 @@\n same\n--- old\n+++ new\n\\ No newline at end of file\n\
                    --- /dev/null\n+++ b\n@@ -0,0 +1 @@\n+é\n";
        let hunks = Vec::from_iter(
            content(diff, "w".as_ref())
                .iter()
                .map(|hunk| json!([hunk["oldText"], hunk["newText"]])),
        );
        assert_eq!(hunks, [json!(["same\n-- old\n", "same\n++ new"]), json!([null, "é\n"])]);
    }

    #[test]
    fn a_move_and_a_deletion_are_named() {
        let shown = content("--- a\n+++ b\n\n--- c\n+++ /dev/null\n", "w".as_ref());
        let texts = Vec::from_iter(shown.iter().map(|line| &line["content"]["text"]));
        assert_eq!(texts, ["```\nMoves a to b\n```", "```\nDeletes c\n```"]);
    }
}
