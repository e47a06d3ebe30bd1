//! The line editor, on a thread of its own, and printing above its prompt.

use std::{
    cell::Cell,
    path::PathBuf,
    time::{Duration, Instant},
};

use rustyline::{
    Config, Context, Editor, ExternalPrinter, Helper, completion::Completer, error::ReadlineError,
    highlight::Highlighter, hint::Hinter, history::FileHistory, validate::Validator,
};
use tokio::sync::mpsc;

use crate::{
    exit::{Exit, Failure, Outcome},
    render::Piece,
};

const PROMPT: &str = "› ";
const HISTORY_LINES: usize = 1000;
/// While the editor waits for the rest of an escape sequence, nothing can be printed.
const ESCAPE_MILLIS: u16 = 100;
/// How long part of a line of the answer waits for the rest.
const LINE_PATIENCE: Duration = Duration::from_millis(1500);

pub enum Typed {
    /// A line, and when its first key was pressed.
    Line(String, Instant),
    CtrlC,
}

/// Notes when a line was begun. The editor asks for a hint after every change.
#[derive(Default)]
struct Stopwatch(Cell<Option<Instant>>);

impl Hinter for Stopwatch {
    type Hint = String;

    fn hint(&self, line: &str, _: usize, _: &Context<'_>) -> Option<String> {
        self.0.set((!line.is_empty()).then(|| self.0.get().unwrap_or_else(Instant::now)));
        None
    }
}

impl Completer for Stopwatch {
    type Candidate = String;
}
impl Highlighter for Stopwatch {}
impl Validator for Stopwatch {}
impl Helper for Stopwatch {}

/// The lines end when the user quits, with the terminal back as it was.
pub fn open(history: PathBuf) -> Outcome<(mpsc::Receiver<Typed>, Printer)> {
    let failed = |error: ReadlineError| {
        Failure::new(Exit::Failed, format!("the line editor cannot start: {error}"))
    };
    let config = Config::builder()
        .max_history_size(HISTORY_LINES)
        .map_err(failed)?
        .auto_add_history(true)
        .keyseq_timeout(Some(ESCAPE_MILLIS))
        .build();
    let mut editor: Editor<Stopwatch, FileHistory> = Editor::with_config(config).map_err(failed)?;
    editor.set_helper(Some(Stopwatch::default()));
    let above_prompt = Box::new(editor.create_external_printer().map_err(failed)?);
    let width = editor.dimensions().map_or(80, |(columns, _)| usize::from(columns)).max(20);
    // There is none at first, and chat works without it.
    let _ = editor.load_history(&history);

    let (sender, lines) = mpsc::channel(16);
    std::thread::spawn(move || {
        loop {
            let typed = match editor.readline(PROMPT) {
                Ok(line) if matches!(line.trim(), "/quit" | "/exit") => return,
                Ok(line) => Typed::Line(
                    line,
                    editor.helper().and_then(|watch| watch.0.take()).unwrap_or_else(Instant::now),
                ),
                Err(ReadlineError::Interrupted) => Typed::CtrlC,
                Err(_) => return,
            };
            let _ = editor.append_history(&history);
            if sender.blocking_send(typed).is_err() {
                return;
            }
        }
    });
    Ok((
        lines,
        Printer { above_prompt, width, unfinished: String::new(), printed_at: Instant::now() },
    ))
}

/// Only whole lines can go above the prompt, so an answer is shown as each line of it fills.
pub struct Printer {
    above_prompt: Box<dyn ExternalPrinter>,
    width: usize,
    unfinished: String,
    printed_at: Instant,
}

impl Printer {
    pub fn show(&mut self, piece: Piece) {
        match piece {
            Piece::Line(line) | Piece::Outcome(line) => self.line(&line),
            Piece::Answer(text) => {
                if self.unfinished.is_empty() {
                    self.printed_at = Instant::now();
                }
                self.unfinished += &text;
                let mut lines = String::new();
                let mut rest = self.unfinished.as_str();
                while let Some((line, after)) = first_line(rest, self.width) {
                    lines.extend([line, "\n"]);
                    rest = after;
                }
                if let Some((words, after)) = rest
                    .rsplit_once(' ')
                    .filter(|_| lines.is_empty() && self.printed_at.elapsed() > LINE_PATIENCE)
                {
                    lines.extend([words, "\n"]);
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
            self.printed_at = Instant::now();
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
