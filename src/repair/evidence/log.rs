//! Turns a program's raw output into clean lines, in bounded memory.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;

use super::{
    clues::is_diagnostic,
    redact::{MARK, Redactor},
};
use crate::repair::pattern;

/// Of a longer log, the start and the end are kept.
pub const LOG_BYTES: usize = 64 << 20;
const LINE_CHARS: usize = 16_000;
const CUT: &str = " [cut]";
/// Enough for a whole line of any script with its colours, and for a secret that spans the cut.
const RAW_LINE_BYTES: usize = 8 * LINE_CHARS;
/// A key that never ends must not hide the rest of the log.
const LONGEST_KEY_LINES: u32 = 200;

/// The job and step that `gh` puts first, then the times and marks of CI services.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"(?:[0-9]{4}-[0-9]{2}-[0-9]{2}[T ])?[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?(?:Z|[+-][0-9:]{4,5})?";
    pattern(&format!(r"^(?:([^\t]+)\t([^\t]+)\t)?(?:\[{time}\]|{time})(?: [0-9]{{2}}[OE][ +]| |$)"))
});

/// `gh` spells out the escape that begins a colour. In `grep '^[[:digit:]]'` those characters are text.
static SPELLED_ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:\^\[|␛)(?:\[[0-9;:]*[mK]|\[\??[0-9][0-9;]*[A-JHhl]|\(B)"));

pub struct Line {
    pub text: String,
    /// The CI job and step that printed it, where the log says so.
    pub origin: Option<(String, String)>,
}

pub struct Cleaner {
    redactor: Redactor,
    raw: Vec<u8>,
    is_cut: bool,
    /// A carriage return was last, so the line is either over or about to be drawn again.
    has_returned: bool,
    key_lines_left: u32,
}

impl Cleaner {
    pub fn new(redactor: Redactor) -> Self {
        Self { redactor, raw: Vec::new(), is_cut: false, has_returned: false, key_lines_left: 0 }
    }

    pub fn feed(&mut self, mut bytes: &[u8], take: &mut impl FnMut(Line)) {
        while !bytes.is_empty() {
            let end = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
            if end > 0 && std::mem::take(&mut self.has_returned) {
                // Of the earlier drawings of a line, only a diagnostic is worth keeping.
                self.end_line(&mut |line| {
                    if is_diagnostic(&line.text) {
                        take(line)
                    }
                });
            }
            let room = RAW_LINE_BYTES - self.raw.len();
            self.raw.extend_from_slice(&bytes[..end.min(room)]);
            self.is_cut |= end > room;
            self.has_returned = bytes.get(end) == Some(&b'\r');
            if bytes.get(end) == Some(&b'\n') {
                self.end_line(take);
            }
            bytes = bytes.get(end + 1..).unwrap_or_default();
        }
    }

    pub fn finish(&mut self, take: &mut impl FnMut(Line)) {
        if !self.raw.is_empty() {
            self.end_line(take);
        }
    }

    fn end_line(&mut self, take: &mut impl FnMut(Line)) {
        let raw = String::from_utf8_lossy(&self.raw);
        let mut text =
            anstream::adapter::strip_str(&SPELLED_ESCAPE.replace_all(&raw, "")).to_string();
        text.retain(|c| c == '\t' || !c.is_control() && c != '\u{feff}');
        self.raw.clear();
        let mut origin = None;
        while let Some(prefix) = PREFIX.captures(&text) {
            origin = origin.or(prefix.get(1).map(|job| (job.as_str().into(), prefix[2].into())));
            let length = prefix[0].len();
            text.drain(..length);
            // A line of nothing but times would otherwise take quadratic time.
            if text.len() > LINE_CHARS {
                break;
            }
        }
        self.redactor.in_place(&mut text);
        self.hide_key(&mut text);
        text.truncate(text.trim_end().len());
        if std::mem::take(&mut self.is_cut) {
            text += CUT;
        }
        if let Cow::Owned(shorter) = capped(&text) {
            text = shorter;
        }
        take(Line { text, origin });
    }

    fn hide_key(&mut self, text: &mut String) {
        if text.contains("PRIVATE KEY") && text.contains("-----") {
            let is_open = text.trim_end().ends_with("-----") && !text.contains("-----END");
            self.key_lines_left = if is_open { LONGEST_KEY_LINES } else { 0 };
        } else if self.key_lines_left > 0 && !is_diagnostic(text) {
            self.key_lines_left -= 1;
            *text = MARK.into();
        }
    }
}

pub fn capped(line: &str) -> Cow<'_, str> {
    if line.len() > LINE_CHARS && line.chars().count() > LINE_CHARS {
        format!("{line:.*}{CUT}", LINE_CHARS - CUT.len()).into()
    } else {
        line.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cleaned(raw: &[u8], chunk: usize) -> Vec<String> {
        let (mut cleaner, mut lines) = (Cleaner::new(Redactor::default()), Vec::new());
        let mut take = |line: Line| lines.push(line.text);
        raw.chunks(chunk).for_each(|bytes| cleaner.feed(bytes, &mut take));
        cleaner.finish(&mut take);
        lines
    }

    #[test]
    fn colours_redraws_times_and_keys_go_however_the_bytes_arrive() {
        let raw = "\u{feff}\x1b[1;31mrød\x1b[0m\r\n 10%\r 50%\rdone\r\r\nerror: kept\rnext\n\
                   job\tstep\t2026-01-02T03:04:05.1234567Z [12:00:01]   indented\nghp_\x1b[1maaaabbbbccccdddd1\n\
                   -----BEGIN RSA PRIVATE KEY-----\nMIIEow\n-----END RSA PRIVATE KEY-----\nlast";
        let expected = [
            "rød",
            "done",
            "error: kept",
            "next",
            "  indented",
            MARK,
            "-----BEGIN RSA PRIVATE KEY-----",
            MARK,
            "-----END RSA PRIVATE KEY-----",
            "last",
        ];
        (1..40).for_each(|chunk| assert_eq!(cleaned(raw.as_bytes(), chunk), expected));
    }

    #[test]
    fn a_colour_that_gh_spelled_out_goes_and_splits_no_secret() {
        let raw = "^[[1m^[[38;5;9merror^[[0m: ghp_aaaabbbb^[[mccccdddd1\n^[[2K^[[?25hgrep '^[[:digit:]]\\|^[[a-z]'";
        assert_eq!(
            cleaned(raw.as_bytes(), 7),
            [&format!("error: {MARK}"), "grep '^[[:digit:]]\\|^[[a-z]'"]
        );
    }

    #[test]
    fn a_long_line_is_cut_after_its_secret_is_taken_out() {
        let raw =
            format!("{} ghp_{}{}\nnext", "é".repeat(15_975), "a".repeat(36), " x".repeat(200_000));
        let lines = cleaned(raw.as_bytes(), 4096);
        assert_eq!(
            (lines[0].chars().count(), lines[0].contains("ghp_"), &*lines[1]),
            (LINE_CHARS, false, "next")
        );
    }
}
