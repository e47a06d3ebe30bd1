//! Prints above the editor's prompt.

use std::time::{Duration, Instant};

use rustyline::ExternalPrinter;
use unicode_width::UnicodeWidthChar;

use super::markdown::{self, Markdown};
use crate::render::Piece;

/// How long part of a line of the answer waits for the rest.
const LINE_PATIENCE: Duration = Duration::from_millis(1500);
/// A longer line is broken even in code or between two marks.
const LONGEST_LINE: usize = 4096;

/// Only whole lines can go above the prompt, so an answer is shown as each line of it fills.
pub struct Printer {
    above_prompt: Box<dyn ExternalPrinter>,
    markdown: Markdown,
    unfinished: String,
    /// Whether the start of that line has been printed.
    continues: bool,
    printed_at: Instant,
}

impl Printer {
    pub fn new(above_prompt: Box<dyn ExternalPrinter>) -> Self {
        Self {
            above_prompt,
            markdown: Markdown::default(),
            unfinished: String::new(),
            continues: false,
            printed_at: Instant::now(),
        }
    }

    pub fn show(&mut self, piece: Piece) {
        match piece {
            Piece::Line(line) | Piece::Outcome(line) => self.line(&line),
            Piece::Answer(text) => self.answer(&text),
        }
    }

    /// A code block that a message left open ends with it.
    pub fn end_message(&mut self) {
        self.markdown = Markdown::default();
    }

    fn answer(&mut self, text: &str) {
        if self.unfinished.is_empty() {
            self.printed_at = Instant::now();
        }
        let (whole, width, is_plain) =
            (std::mem::take(&mut self.unfinished) + text, width(), is_plain());
        let (mut rest, mut lines) = (whole.as_str(), String::new());
        let mut is_overdue = self.printed_at.elapsed() > LINE_PATIENCE;
        while let Some((line, after)) =
            self.first_line(rest, width, std::mem::take(&mut is_overdue))
        {
            let styled = self.markdown.line(line, self.continues);
            lines.extend([if is_plain { line } else { &styled }, "\n"]);
            (self.continues, rest) = (!rest[line.len()..].starts_with('\n'), after);
        }
        self.unfinished = rest.to_owned();
        self.print(lines);
    }

    /// Splits off a line that has ended or is full. Code is left to the terminal to wrap, so that it can be copied.
    fn first_line<'a>(
        &self,
        text: &'a str,
        width: usize,
        is_overdue: bool,
    ) -> Option<(&'a str, &'a str)> {
        let end = text.floor_char_boundary(LONGEST_LINE);
        let line = text[..end].split('\n').next()?;
        let full = overflow(line, width);
        let is_code = self.markdown.is_in_code() || line.starts_with("```");
        if !is_code && (full.is_some() || is_overdue && line.len() == text.len()) {
            let spaces = line
                .match_indices(' ')
                .map(|(at, _)| at)
                .filter(|at| !line[..*at].trim().is_empty() && markdown::is_closed(&line[..*at]));
            if let Some(at) = best_break(spaces, full.unwrap_or(end)) {
                return Some((&text[..at], &text[at + 1..]));
            }
        }
        (line.len() < text.len())
            .then(|| (line, text[line.len()..].strip_prefix('\n').unwrap_or(&text[line.len()..])))
    }

    pub fn line(&mut self, line: &str) {
        self.print(if is_plain() {
            format!("{}\n", anstream::adapter::strip_str(line))
        } else {
            format!("{line}\n")
        });
    }

    fn print(&mut self, lines: String) {
        if !lines.is_empty() {
            self.printed_at = Instant::now();
            // This fails only once the terminal has gone, which ends the editor too.
            let _ = self.above_prompt.print(lines);
        }
    }
}

pub fn is_plain() -> bool {
    anstream::AutoStream::choice(&std::io::stdout()) == anstream::ColorChoice::Never
}

/// The terminal's, as it is now.
pub fn width() -> usize {
    #[cfg(unix)]
    if let Ok(size) = rustix::termios::tcgetwinsize(std::io::stdout())
        && size.ws_col > 0
    {
        return usize::from(size.ws_col).max(20);
    }
    80
}

/// Where the first character begins that does not fit in so many columns.
pub fn overflow(text: &str, mut columns: usize) -> Option<usize> {
    let does_not_fit = |(_, c): &(usize, char)| {
        columns.checked_sub(c.width().unwrap_or(1)).map(|left| columns = left).is_none()
    };
    text.char_indices().find(does_not_fit).map(|(at, _)| at)
}

/// The last space up to `full`, or else the first after it: a longer word is left to the terminal.
fn best_break(mut spaces: impl Iterator<Item = usize>, full: usize) -> Option<usize> {
    let first = spaces.next()?;
    spaces.take_while(|at| *at <= full).last().or(Some(first))
}

/// Breaks each line between words.
pub fn wrapped(text: &str, columns: usize) -> String {
    let mut lines = Vec::new();
    for mut rest in text.split('\n') {
        while let Some(full) = overflow(rest, columns) {
            let spaces = rest.match_indices(' ').map(|(at, _)| at);
            let Some(at) = best_break(spaces, full) else { break };
            lines.push(&rest[..at]);
            rest = &rest[at + 1..];
        }
        lines.push(rest);
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_is_broken_between_words() {
        assert_eq!(
            wrapped("one two three\n日本語 の /a/long/path end", 7),
            "one two\nthree\n日本語\nの\n/a/long/path\nend"
        );
    }
}
