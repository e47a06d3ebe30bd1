//! Writes to the terminal so that other people's text stays text.

use std::{
    borrow::Cow,
    io::{self, IsTerminal, Write},
};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

pub const DIM: Style = Style::new().dimmed();
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();

/// Whether a person can be asked.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Shows control and direction characters instead of obeying them. Nothing is dropped, because what
/// a person approves must be all there is.
pub fn visible(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control() && c != '\n' && c != '\t'
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut shown = String::new();
    for c in text.chars() {
        match c {
            // Unicode has a picture for each ASCII control.
            '\0'..='\x1f' if is_unsafe(c) => shown.extend(char::from_u32(0x2400 + c as u32)),
            _ if is_unsafe(c) => shown.extend(c.escape_unicode()),
            _ => shown.push(c),
        }
    }
    shown.into()
}

pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", visible(text))
}

pub fn labelled(style: Style, label: &str, text: &str) -> String {
    format!("{} {}", paint(style, label), visible(text))
}

/// Each row as a line, with its cells padded to the widest of their columns.
pub fn columns<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        String::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")))
    };
    rows.iter().map(line).collect()
}

/// One line on stdout. Our own styles are dropped where they are not wanted.
pub fn print(line: &str) -> io::Result<()> {
    writeln!(anstream::stdout(), "{line}")
}

/// One line on stderr. There is nobody to tell if that fails.
pub fn note(line: &str) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    write_json(&mut stdout, value).and_then(|()| stdout.flush())
}

/// One line of JSON. It also escapes the controls and line separators that JSON allows bare, which
/// a terminal would obey and some readers would split on.
pub fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, Inert))?;
    out.write_all(b"\n")
}

struct Inert;

impl serde_json::ser::Formatter for Inert {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut rest = text;
        if !text.is_ascii() {
            let is_active = |c: &char| matches!(c, '\u{80}'..='\u{9f}' | '\u{2028}' | '\u{2029}');
            while let Some((at, found)) = rest.char_indices().find(|(_, c)| is_active(c)) {
                write!(out, "{}\\u{:04x}", &rest[..at], u32::from(found))?;
                rest = &rest[at + found.len_utf8()..];
            }
        }
        out.write_all(rest.as_bytes())
    }

    /// In JSON, such characters can only be inside strings.
    fn write_raw_fragment<W: Write + ?Sized>(&mut self, out: &mut W, json: &str) -> io::Result<()> {
        self.write_string_fragment(out, json)
    }
}

/// Drops what has been typed and not read, so that it cannot answer a question not yet shown.
pub fn discard_type_ahead() {
    #[cfg(unix)]
    let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
}

pub fn confirm(question: &str) -> io::Result<bool> {
    Ok(matches!(ask(&format!("{question} [y/N]"))?.as_str(), "y" | "yes"))
}

/// The reply, trimmed and in lower case.
pub fn ask(question: &str) -> io::Result<String> {
    write!(io::stderr(), "{question} ")?;
    let mut reply = String::new();
    io::stdin().read_line(&mut reply)?;
    Ok(reply.trim().to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_shown_and_nothing_is_hidden() {
        assert_eq!(
            visible("ls\x1b]0;; rm -rf x\x07\r\u{9b}\u{202e}é\n"),
            "ls␛]0;; rm -rf x␇␍\\u{9b}\\u{202e}é\n"
        );
    }

    #[test]
    fn json_has_no_bare_control_or_separator_and_means_the_same() {
        let (text, mut line) = ("é\u{9b}2J\u{2028}\x1b", Vec::new());
        write_json(&mut line, &text).unwrap();
        assert_eq!(line, "\"é\\u009b2J\\u2028\\u001b\"\n".as_bytes());
        assert_eq!(serde_json::from_slice::<String>(&line).unwrap(), text);
        let mut stored = Vec::new();
        write_json(&mut stored, &serde_json::value::to_raw_value(text).unwrap()).unwrap();
        assert_eq!(stored, line);
    }
}
