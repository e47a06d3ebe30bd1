//! Colours an answer one line at a time, as it streams.

use std::ops::Range;

use anstyle::Style;
use pulldown_cmark::{Event, Parser, Tag};

use crate::{
    render::diff_line,
    terminal::{ACCENT, BOLD, DIM, paint},
};

#[derive(Default)]
pub struct Markdown {
    /// The fence of the code block that is open, and whether that is a diff.
    block: Option<(String, bool)>,
}

impl Markdown {
    pub fn is_in_code(&self) -> bool {
        self.block.is_some()
    }

    /// `continues` if this is the rest of a line that was too long.
    pub fn line(&mut self, line: &str, continues: bool) -> String {
        let start = line.trim_start();
        match &self.block {
            Some((fence, _))
                if start.starts_with(fence)
                    && start.trim_start_matches(['`', '~']).trim().is_empty() =>
            {
                self.block = None;
                return paint(DIM, line);
            }
            Some((_, true)) => return diff_line(line),
            Some(_) => return paint(ACCENT, line),
            None if continues => return inline(line, Style::new()),
            None => {}
        }
        let (indent, (mark, rest)) = (
            &line[..line.len() - start.len()],
            start.split_once([' ', '\t']).unwrap_or((start, "")),
        );
        match Parser::new(start).next() {
            Some(Event::Start(Tag::CodeBlock(_))) => {
                let language = start.trim_start_matches(['`', '~']);
                self.block = Some((
                    start[..start.len() - language.len()].into(),
                    ["diff", "patch"].contains(&language.trim()),
                ));
                paint(DIM, line)
            }
            Some(Event::Start(Tag::Heading { .. })) => inline(rest, BOLD.underline()),
            Some(Event::Start(Tag::List(first))) => {
                let mark = if first.is_some() { mark } else { "•" };
                format!("{indent}{} {}", paint(ACCENT, mark), inline(rest, Style::new()))
            }
            Some(Event::Start(Tag::BlockQuote(_))) => {
                format!("{indent}{}{}", paint(DIM, "│"), inline(&start[1..], DIM))
            }
            Some(Event::Rule) => paint(DIM, line),
            _ => inline(line, Style::new()),
        }
    }
}

/// Whether a line can be broken after this text without parting a pair of marks.
pub fn is_closed(text: &str) -> bool {
    let prose = String::from_iter(text.split('`').step_by(2)).replace("/**", "").replace("**/", "");
    text.matches('`').count().is_multiple_of(2) && prose.matches("**").count().is_multiple_of(2)
}

/// Only the marks of code and of emphasis go. Links keep their addresses, and the stars of `src/**/*.rs` and
/// the underscores of `__init__` stay.
fn inline(text: &str, usual: Style) -> String {
    // After a word, nothing can be taken for the start of a block.
    const LEAD: &str = "a ";
    let source = format!("{LEAD}{text}");
    let (mut styles, mut hidden) = (Vec::<(Range<usize>, Style)>::new(), Vec::new());
    for (event, span) in Parser::new(&source).into_offset_iter() {
        let is_emphasis = || {
            let is_word = |c: char| c.is_alphanumeric() || "`[(\"'".contains(c);
            source[..span.start].ends_with([' ', '('])
                && source[span.clone()].starts_with('*')
                && source[span.clone()].trim_start_matches('*').starts_with(is_word)
        };
        let (style, mark) = match event {
            Event::Code(_) => {
                (ACCENT, source[span.clone()].bytes().take_while(|byte| *byte == b'`').count())
            }
            Event::Start(Tag::Strong) if is_emphasis() => (BOLD, 2),
            Event::Start(Tag::Emphasis) if is_emphasis() => (usual.italic(), 1),
            Event::Start(Tag::Link { .. }) => (usual.underline(), 0),
            _ => continue,
        };
        hidden.extend([span.start..span.start + mark, span.end - mark..span.end]);
        styles.push((span, style));
    }
    let edges = hidden.iter().flat_map(|span| [span.start, span.end]);
    let edges = Vec::from_iter(std::collections::BTreeSet::from_iter(
        edges.chain([LEAD.len(), source.len()]),
    ));
    let piece = |edges: &[usize]| {
        let style = styles
            .iter()
            .rfind(|(span, _)| span.contains(&edges[0]))
            .map_or(usual, |(_, style)| *style);
        (!hidden.iter().any(|span| span.contains(&edges[0])))
            .then(|| paint(style, &source[edges[0]..edges[1]]))
    };
    edges.windows(2).filter_map(piece).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_go_and_nothing_else_does() {
        let mut markdown = Markdown::default();
        for (line, shown) in [
            ("## A **big** `é`", Some("A big é")),
            ("  * one *two*", Some("  • one two")),
            ("src/**/*.rs and tests/**/*.py, *.rs or x*, __name__ and 2 * 3 * 4", None),
            ("[main.rs](/path/main.rs:42) and \\* <b>", None),
            ("````sh", None),
            ("# **not** a heading", None),
            ("```", None),
            ("````", None),
            ("> **said**", Some("│ said")),
        ] {
            assert_eq!(
                anstream::adapter::strip_str(&markdown.line(line, false)).to_string(),
                shown.unwrap_or(line)
            );
        }
    }

    #[test]
    fn no_line_panics() {
        let (mut random, mut markdown) = (fastrand::Rng::with_seed(1), Markdown::default());
        let parts = [
            "*", "**", "`", "```", "#", " ", "\t", "é", "> ", "- ", "1.", "[", "](", ")", "_",
            "\\", "\u{a0}",
        ];
        for _ in 0..20_000 {
            let line = String::from_iter(
                (0..random.usize(..9)).map(|_| parts[random.usize(..parts.len())]),
            );
            let shown = markdown.line(&line, random.bool());
            assert!(
                shown.matches('é').count() == line.matches('é').count(),
                "{line:?} gave {shown:?}"
            );
        }
    }
}
