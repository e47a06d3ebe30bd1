//! The line editor, on a thread of its own, and printing above its prompt.

use std::path::PathBuf;

use rustyline::{Config, DefaultEditor, ExternalPrinter, error::ReadlineError};
use tokio::sync::mpsc;

use crate::{
    exit::{Exit, Failure, Outcome},
    render::Piece,
};

const PROMPT: &str = "› ";
const HISTORY_LINES: usize = 1000;

pub enum Typed {
    Line(String),
    CtrlC,
}

/// The lines end when the user quits, with the terminal back as it was.
pub fn open(history: PathBuf) -> Outcome<(mpsc::Receiver<Typed>, Printer)> {
    let failed = |error: ReadlineError| {
        Failure::new(Exit::Failed, format!("the line editor cannot start: {error}"))
    };
    let config = Config::builder()
        .max_history_size(HISTORY_LINES)
        .map_err(failed)?
        .auto_add_history(true)
        .build();
    let mut editor = DefaultEditor::with_config(config).map_err(failed)?;
    let above_prompt = Box::new(editor.create_external_printer().map_err(failed)?);
    let width = editor.dimensions().map_or(80, |(columns, _)| usize::from(columns)).max(20);
    // There is none at first, and chat works without it.
    let _ = editor.load_history(&history);

    let (sender, lines) = mpsc::channel(16);
    std::thread::spawn(move || {
        loop {
            let typed = match editor.readline(PROMPT) {
                Ok(line) if matches!(line.trim(), "/quit" | "/exit") => return,
                Ok(line) => Typed::Line(line),
                Err(ReadlineError::Interrupted) => Typed::CtrlC,
                Err(_) => return,
            };
            let _ = editor.append_history(&history);
            if sender.blocking_send(typed).is_err() {
                return;
            }
        }
    });
    Ok((lines, Printer { above_prompt, width, unfinished: String::new() }))
}

/// Only whole lines can go above the prompt, so an answer is shown as each line of it fills.
pub struct Printer {
    above_prompt: Box<dyn ExternalPrinter>,
    width: usize,
    unfinished: String,
}

impl Printer {
    pub fn show(&mut self, piece: Piece) {
        match piece {
            Piece::Line(line) => self.line(&line),
            Piece::Answer(text) => {
                self.unfinished += &text;
                let mut lines = String::new();
                let mut rest = self.unfinished.as_str();
                while let Some((line, after)) = first_line(rest, self.width) {
                    lines.extend([line, "\n"]);
                    rest = after;
                }
                self.unfinished = rest.to_owned();
                self.print(lines);
            }
        }
    }

    pub fn line(&mut self, line: &str) {
        let is_plain =
            anstream::AutoStream::choice(&std::io::stdout()) == anstream::ColorChoice::Never;
        self.print(if is_plain {
            format!("{}\n", anstream::adapter::strip_str(line))
        } else {
            format!("{line}\n")
        });
    }

    fn print(&mut self, lines: String) {
        if !lines.is_empty() {
            // This fails only once the terminal has gone, which ends the editor too.
            let _ = self.above_prompt.print(lines);
        }
    }
}

/// Splits off a line that has ended or is full, at a space if there is one.
fn first_line(text: &str, width: usize) -> Option<(&str, &str)> {
    let full = text.char_indices().nth(width).map(|(at, _)| at);
    let window = &text[..full.unwrap_or(text.len())];
    match (window.find('\n').or(full.and(window.rfind(' '))), full) {
        (Some(at), _) => Some((&text[..at], &text[at + 1..])),
        (None, full) => full.map(|at| text.split_at(at)),
    }
}
