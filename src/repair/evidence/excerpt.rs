//! Chooses what the prompt shows of a log: its weightiest lines, in their order.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::LazyLock,
};

use regex::Regex;

use super::{
    clues::{self, is_diagnostic},
    steps::{self, Role},
    weights,
};
use crate::repair::pattern;

const EXCERPT_CHARS: usize = 12_000;
const LINE_CHARS: usize = 500;
/// What a line that marks a cut can cost.
const GAP_CHARS: usize = 36;
/// Of a log with more lines, only this many are weighed: the first half and the last.
const WEIGHED_LINES: usize = 1_000_000;
/// How much of a failure is compared with another.
const SIGNED_ERRORS: usize = 20;
const SIGNED_LINES: usize = 8;

static VARYING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"/(?:tmp|T)/[^/\s]+|0x[0-9a-f]+|[0-9.]+ ?m?s(?-u:\b)|duration_ms:? [0-9.]+|\([0-9]+\)|:[0-9]+|line [0-9]+|[0-9T_.-]{16,}",
    )
});

pub struct Excerpt {
    pub text: String,
    /// The names of the CI steps that failed.
    pub failed_steps: Vec<String>,
    /// The same for two runs that fail in the same way, whatever their times and line numbers.
    pub signature: BTreeSet<String>,
}

impl Excerpt {
    /// `log` is clean already.
    pub fn of(log: &str) -> Self {
        let count = log.lines().count();
        let is_weighed =
            |number: usize| number < WEIGHED_LINES / 2 || number + WEIGHED_LINES / 2 >= count;
        let (numbers, lines): (Vec<_>, Vec<_>) =
            log.lines().enumerate().filter(|(number, _)| is_weighed(*number)).unzip();
        let steps = steps::split(&lines);
        let weights = weights::of(&lines, &steps);
        let mut order =
            Vec::from_iter((0..lines.len()).rev().filter(|index| weights[*index] > 0.0));
        order.sort_by(|one, other| weights[*other].total_cmp(&weights[*one]));
        let chosen = order.into_iter().map(|index| (numbers[index], lines[index]));
        let failed = steps.into_iter().filter(|step| step.role == Role::Failed);
        Self {
            text: joined(&fitting(chosen, log.len() > EXCERPT_CHARS)).trim_end().into(),
            failed_steps: failed.map(|step| step.name).filter(|name| !name.is_empty()).collect(),
            signature: signature(&lines),
        }
    }
}

/// Takes numbered lines until there is no room.
fn fitting<'a>(
    lines: impl Iterator<Item = (usize, &'a str)>,
    skips_repeats: bool,
) -> BTreeMap<usize, Cow<'a, str>> {
    let (mut kept, mut seen, mut room) = (BTreeMap::new(), HashSet::new(), EXCERPT_CHARS);
    for (number, line) in lines {
        if skips_repeats && line.len() > 2 * GAP_CHARS && !seen.insert(line.trim()) {
            continue;
        }
        // Each run of lines has a mark before it. A line begins a run, lengthens one, or joins two.
        let is_kept = |other: Option<usize>| other.is_some_and(|other| kept.contains_key(&other));
        let neighbours =
            usize::from(is_kept(number.checked_sub(1))) + usize::from(is_kept(Some(number + 1)));
        let line = shortened(line);
        match (room + neighbours * GAP_CHARS).checked_sub(line.chars().count() + 1 + GAP_CHARS) {
            Some(left) => room = left,
            None => break,
        }
        kept.insert(number, line);
    }
    kept
}

fn joined(lines: &BTreeMap<usize, Cow<str>>) -> String {
    let (mut text, mut next) = (String::new(), 0);
    for (number, line) in lines {
        if *number > next {
            text += &format!("[... {} lines left out ...]\n", number - next);
        }
        text.extend([line, "\n"]);
        next = number + 1;
    }
    text
}

/// A long line is cut around its sign of failure.
fn shortened(line: &str) -> Cow<'_, str> {
    if line.len() <= LINE_CHARS || line.chars().count() <= LINE_CHARS {
        return line.into();
    }
    let rest = &line[line.floor_char_boundary(clues::start(line).saturating_sub(LINE_CHARS / 3))..];
    let opening = if rest.len() < line.len() { "[cut] " } else { "" };
    let closing = if rest.chars().count() > LINE_CHARS { " [cut]" } else { "" };
    format!("{opening}{rest:.LINE_CHARS$}{closing}").into()
}

/// The first errors with what follows each, or else the last lines.
fn signature(lines: &[&str]) -> BTreeSet<String> {
    let errors = (0..lines.len()).filter(|index| is_diagnostic(lines[*index]));
    let mut starts = Vec::from_iter(errors.take(SIGNED_ERRORS));
    if starts.is_empty() {
        starts.push(lines.len().saturating_sub(SIGNED_LINES));
    }
    let signed = starts.into_iter().flat_map(|start| lines[start..].iter().take(SIGNED_LINES));
    signed.map(|line| VARYING.replace_all(line, "").into()).collect()
}
