//! Unified diffs for engines that give only the text before and after.

/// One hunk that replaces all of `old`. Its line numbers count from the start of `old`.
pub fn replacement(path: &str, old: &str, new: &str) -> String {
    between(path, path, old, new)
}

pub fn between(old_path: &str, new_path: &str, old: &str, new: &str) -> String {
    let range = |text: &str| format!("{},{}", u8::from(!text.is_empty()), text.lines().count());
    let mut diff =
        format!("--- {old_path}\n+++ {new_path}\n@@ -{} +{} @@\n", range(old), range(new));
    for (mark, text) in [("-", old), ("+", new)] {
        diff.extend(text.lines().flat_map(|line| [mark, line, "\n"]));
    }
    diff
}
