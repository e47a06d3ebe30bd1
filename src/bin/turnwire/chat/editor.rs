//! The line editor, on a thread of its own.

use std::{cell::Cell, path::PathBuf, time::Instant};

use rustyline::{
    ColorMode, CompletionType, Config, Context, Editor, Helper,
    completion::{Completer, Pair},
    error::ReadlineError,
    highlight::Highlighter,
    hint::{Hint, Hinter},
    history::FileHistory,
    validate::{ValidationContext, ValidationResult, Validator},
};
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
};

use super::{
    completion::Place,
    printer::{self, Printer},
};
use crate::{
    exit::{Exit, Failure, Outcome},
    terminal::{DIM, paint, visible},
};

const PROMPT: &str = "› ";
const HISTORY_LINES: usize = 1000;
/// While the editor waits for the rest of an escape sequence, nothing can be printed.
const ESCAPE_MILLIS: u16 = 100;

pub enum Typed {
    /// A line, and when its first key was pressed.
    Line(String, Instant),
    CtrlC,
}

/// What the editor shows and completes from.
#[derive(Clone)]
pub struct View {
    pub place: Place,
    pub status: String,
}

struct Assistant {
    view: watch::Receiver<View>,
    runtime: Handle,
    line_begun: Cell<Option<Instant>>,
}

/// Holds the place of the status in the empty line, and cannot be accepted into it.
struct StatusPlace;

impl Hint for StatusPlace {
    fn display(&self) -> &str {
        " "
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Hinter for Assistant {
    type Hint = StatusPlace;

    /// The editor asks after every change.
    fn hint(&self, line: &str, _: usize, _: &Context<'_>) -> Option<StatusPlace> {
        self.line_begun
            .set((!line.is_empty()).then(|| self.line_begun.get().unwrap_or_else(Instant::now)));
        line.is_empty().then_some(StatusPlace)
    }
}

impl Highlighter for Assistant {
    /// Unlike the hint itself, this is asked for again after each line that is printed.
    fn highlight_hint<'h>(&self, _: &'h str) -> std::borrow::Cow<'h, str> {
        let mut status =
            format!(" {}", visible(&self.view.borrow().status)).replace(['\n', '\t'], " ");
        status.truncate(printer::overflow(&status, printer::width() - 3).unwrap_or(status.len()));
        if printer::is_plain() { status.into() } else { paint(DIM, &status).into() }
    }
}

impl Completer for Assistant {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let place = self.view.borrow().place.clone();
        let (start, words) = self.runtime.block_on(place.complete(&line[..at]));
        let words =
            words.into_iter().filter(|word| visible(word) == **word && !word.contains('\n'));
        Ok((
            start,
            words.map(|word| Pair { replacement: format!("{word} "), display: word }).collect(),
        ))
    }
}

impl Validator for Assistant {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        Ok(if context.input().ends_with(" \\") {
            ValidationResult::Incomplete
        } else {
            ValidationResult::Valid(None)
        })
    }
}

impl Helper for Assistant {}

/// Turns the terminal's own line editing off until it is dropped. The editor does so only while it reads a
/// line, and a Ctrl-D that the terminal takes between two lines is lost.
#[cfg(unix)]
pub struct SingleKeys(rustix::termios::Termios);

#[cfg(unix)]
impl SingleKeys {
    pub fn begin() -> std::io::Result<Self> {
        use rustix::termios::{self, LocalModes, OptionalActions};
        let original = termios::tcgetattr(std::io::stdin())?;
        let mut modes = original.clone();
        modes.local_modes -= LocalModes::ICANON;
        termios::tcsetattr(std::io::stdin(), OptionalActions::Now, &modes)?;
        Ok(Self(original))
    }
}

#[cfg(unix)]
impl Drop for SingleKeys {
    fn drop(&mut self) {
        use rustix::termios::{self, OptionalActions};
        // This fails only once the terminal has gone.
        let _ = termios::tcsetattr(std::io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// The lines end when the user quits.
pub fn open(
    history: PathBuf,
    view: watch::Receiver<View>,
) -> Outcome<(mpsc::Receiver<Typed>, Printer)> {
    let failed = |error: ReadlineError| {
        Failure::new(Exit::Failed, format!("the line editor cannot start: {error}"))
    };
    let config = Config::builder()
        .max_history_size(HISTORY_LINES)
        .map_err(failed)?
        .auto_add_history(true)
        .color_mode(ColorMode::Forced)
        .completion_type(CompletionType::List)
        .completion_show_all_if_ambiguous(true)
        .keyseq_timeout(Some(ESCAPE_MILLIS))
        .build();
    let mut editor: Editor<Assistant, FileHistory> = Editor::with_config(config).map_err(failed)?;
    editor.set_helper(Some(Assistant {
        view,
        runtime: Handle::current(),
        line_begun: Cell::default(),
    }));
    let printer = Printer::new(Box::new(editor.create_external_printer().map_err(failed)?));
    // There is none at first, and chat works without it.
    let _ = editor.load_history(&history);

    let (sender, lines) = mpsc::channel(16);
    std::thread::spawn(move || {
        loop {
            let typed = match editor.readline(PROMPT) {
                Ok(line) if matches!(line.split_whitespace().next(), Some("/quit" | "/exit")) => {
                    return;
                }
                Ok(line) => Typed::Line(
                    line,
                    editor
                        .helper()
                        .and_then(|helper| helper.line_begun.take())
                        .unwrap_or_else(Instant::now),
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
    Ok((lines, printer))
}
