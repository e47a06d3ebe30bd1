//! Chooses what the model sees of a log: the first errors with their context, and the tail.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::LazyLock,
};

use regex::Regex;

use crate::repair::pattern;

const EXCERPT_CHARS: usize = 4_000;
/// The part of it that the errors may take.
const ERROR_CHARS: usize = 2_600;
const LINE_CHARS: usize = 500;
const LINES_BEFORE: usize = 2;
const LINES_AFTER: usize = 8;
/// What a line that marks a cut can cost.
const GAP_CHARS: usize = 44;

static DIAGNOSTIC: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"(?i:(?:^|[ \t:\]])(?:error|fatal)(?:\[[a-z0-9]+\]| [a-z]+[0-9]+)?: )",
        r"[A-Za-z](?:Error|Exception)(?: \[[A-Z_]+\])?(?::|$)",
        r"(?-u:\b)(?:ERROR|FAIL|FAILED|FATAL)(?-u:\b)",
        r"panicked at|^panic: |^Traceback |^ *not ok |^E   |^e: |^npm (?:ERR!|error)|##\[error\]",
        r": \*\*\* |undefined reference|Segmentation fault|Assertion .* failed|: (?:command )?not found$",
        r"^[^ ]+\.go:[0-9]+:[0-9]+: |^ *[✖✕●×] ",
    ];
    pattern(&forms.join("|"))
});
static VARYING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"/(?:tmp|T)/[^/\s]+|0x[0-9a-f]+|[0-9.]+ ?m?s(?-u:\b)|duration_ms:? [0-9.]+|\([0-9]+\)|:[0-9]+|line [0-9]+|[0-9T_.-]{16,}",
    )
});

pub fn is_diagnostic(line: &str) -> bool {
    DIAGNOSTIC.is_match(line)
}

#[derive(Default)]
pub struct Excerpt {
    lines: u64,
    /// The first errors and their context, by line number.
    errors: BTreeMap<u64, String>,
    error_chars: usize,
    /// Each of those errors without its numbers, so that one repeated in a flood is kept once.
    kinds: Vec<String>,
    context_left: usize,
    tail: VecDeque<String>,
    tail_chars: usize,
}

impl Excerpt {
    pub fn push(&mut self, line: &str) {
        if line.is_empty() && self.tail.back().is_none_or(String::is_empty) {
            return;
        }
        self.lines += 1;
        let found = DIAGNOSTIC.find(line);
        let line = shortened(line, found.map_or(0, |found| found.start()));
        if found.is_some()
            && self.error_chars + cost(&line) + GAP_CHARS <= ERROR_CHARS
            && self.is_new_kind(&line)
        {
            self.error_chars += GAP_CHARS * usize::from(self.context_left == 0);
            self.keep(self.lines, line.clone());
            let before: Vec<_> = self.tail.iter().rev().take(LINES_BEFORE).cloned().collect();
            (1..self.lines).rev().zip(before).for_each(|(number, line)| self.keep(number, line));
            self.context_left = LINES_AFTER;
        } else if self.context_left > 0 {
            self.context_left -= 1;
            self.keep(self.lines, line.clone());
        }
        self.tail_chars += cost(&line);
        self.tail.push_back(line);
        while self.tail_chars > EXCERPT_CHARS {
            self.tail_chars -= self.tail.pop_front().map_or(0, |line| cost(&line));
        }
    }

    fn is_new_kind(&mut self, line: &str) -> bool {
        let kind = line.replace(|c: char| c.is_ascii_digit(), "");
        let is_new = !self.kinds.contains(&kind);
        self.kinds.extend(is_new.then_some(kind));
        is_new
    }

    fn keep(&mut self, number: u64, line: String) {
        if self.error_chars + cost(&line) + GAP_CHARS <= ERROR_CHARS
            && !self.errors.contains_key(&number)
        {
            let follows_a_cut =
                number > 1 && number == self.lines && !self.errors.contains_key(&(number - 1));
            self.error_chars += cost(&line) + GAP_CHARS * usize::from(follows_a_cut);
            self.errors.insert(number, line);
        }
    }

    pub fn text(&self) -> String {
        let mut kept = self.errors.clone();
        let is_whole = self.tail.len() as u64 == self.lines;
        let mut room = if is_whole {
            usize::MAX
        } else {
            EXCERPT_CHARS.saturating_sub(joined(&kept).chars().count() + 2 * GAP_CHARS)
        };
        for (number, line) in (1..=self.lines).rev().zip(self.tail.iter().rev()) {
            let Some(left) =
                room.checked_sub(if kept.contains_key(&number) { 0 } else { cost(line) })
            else {
                break;
            };
            room = left;
            kept.insert(number, line.clone());
        }
        joined(&kept).trim_end().into()
    }

    /// The same for two runs that fail in the same way, whatever their times and line numbers.
    pub fn signature(&self) -> Vec<String> {
        let lines: Vec<_> = if self.errors.is_empty() {
            self.tail.iter().rev().take(LINES_AFTER).collect()
        } else {
            self.errors.values().collect()
        };
        let mut lines: Vec<_> =
            lines.into_iter().map(|line| VARYING.replace_all(line, "").into_owned()).collect();
        lines.sort();
        lines
    }
}

fn joined(lines: &BTreeMap<u64, String>) -> String {
    let (mut text, mut last) = (String::new(), 0);
    for (number, line) in lines {
        if number - last > 1 {
            text += &format!("[... {} lines left out ...]\n", number - last - 1);
        }
        text.extend([line, "\n"]);
        last = *number;
    }
    text
}

fn cost(line: &str) -> usize {
    line.chars().count() + 1
}

/// A long line is cut around the byte `anchor`.
fn shortened(line: &str, anchor: usize) -> String {
    if line.len() <= LINE_CHARS || line.chars().count() <= LINE_CHARS {
        return line.into();
    }
    let rest = &line[line.floor_char_boundary(anchor.saturating_sub(LINE_CHARS / 3))..];
    let (opening, closing) = (
        if rest.len() < line.len() { "[cut] " } else { "" },
        if rest.chars().count() > LINE_CHARS { " [cut]" } else { "" },
    );
    format!("{opening}{rest:.LINE_CHARS$}{closing}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Excerpt {
        let mut excerpt = Excerpt::default();
        lines.into_iter().for_each(|line| excerpt.push(line.as_ref()));
        excerpt
    }

    #[test]
    fn the_first_error_and_the_tail_survive_noise_that_only_looks_like_errors() {
        let noise = |what: &'static str| (0..3000).map(move |n| format!("{what} {n}"));
        let log = noise("Compiling thiserror: 0 errors, test error_handling ok")
            .chain(noise("ERROR cache miss"))
            .chain(["src/a.c:3:1: error: the cause".into(), "  its context".into()])
            .chain(noise("cleaning up"));
        let text = of(log).text();
        assert!(
            text.contains("error: the cause\n  its context") && text.ends_with("cleaning up 2999"),
            "{text}"
        );
        assert!(text.starts_with("[... 2998 lines left out ...]"));
    }

    #[test]
    fn any_log_is_kept_whole_or_cut_to_the_limit() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..300 {
            let (longest, odds) = ([20, 200, 900][random.usize(..3)], random.u8(1..40));
            let line = |_| {
                let body: String = (0..random.usize(1..longest))
                    .map(|_| ['a', 'é', '語'][random.usize(..3)])
                    .collect();
                if random.u8(..odds) == 0 { format!("{body} error: x") } else { body }
            };
            let log: Vec<_> =
                (0..fastrand::Rng::with_seed(odds.into()).usize(1..400)).map(line).collect();
            let text = of(&log).text();
            assert!(text.chars().count() <= EXCERPT_CHARS);
            assert!(text == log.join("\n") || text.contains("left out") || text.contains("[cut]"));
        }
    }

    #[test]
    fn a_failure_is_the_same_at_another_time_and_line_but_not_with_other_values() {
        let signature = |place, value| {
            of([
                format!("thread 'a' ({place}) panicked at a.rs:{place}"),
                format!("left: {value}"),
                format!("took 0.{place}s"),
            ])
            .signature()
        };
        assert_eq!(signature(1, 3), signature(2, 3));
        assert_ne!(signature(1, 3), signature(1, 4));
    }
}
