//! Where a turn is shown: as JSON Lines, or with the answer on stdout and progress on stderr.

use std::{
    io::{self, BufWriter, IsTerminal, Write},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use turnwire::{Event, Payload};

use crate::{
    render::{Piece, Renderer},
    report, terminal,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Json,
    /// The answer on stdout as it comes, the rest on stderr.
    Streamed,
    /// The same, but stdout gets the turn's answer once it is whole.
    LastMessage,
    /// The diff and the verdict on stdout, the rest on stderr.
    Repair,
    /// Everything on stdout.
    Transcript,
}

pub struct Screen {
    layout: Layout,
    renderer: Renderer,
    stdout: BufWriter<io::Stdout>,
    is_mid_line: bool,
    shares_terminal: bool,
    began: Instant,
    /// When a repair should be over.
    finish: Option<Instant>,
    spinner: Option<ProgressBar>,
}

impl Screen {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            renderer: match layout {
                Layout::Transcript => Renderer::verbose(),
                Layout::Repair => Renderer::for_repair(),
                _ => Renderer::default(),
            },
            finish: None,
            stdout: BufWriter::with_capacity(64 << 10, io::stdout()),
            is_mid_line: false,
            shares_terminal: io::stdout().is_terminal() || layout == Layout::Transcript,
            began: Instant::now(),
            spinner: None,
        }
    }

    /// For an engine that tells commentary from the answer only when a message is over. A person sees
    /// both as they come, and a program that reads stdout gets the answer alone.
    pub fn wait_for_phases(&mut self) {
        self.renderer.waits_for_phase = !self.shares_terminal;
    }

    pub fn show(&mut self, event: &Event) -> io::Result<()> {
        if self.layout == Layout::Json {
            return terminal::write_json(&mut self.stdout, event);
        }
        for piece in self.renderer.render(event) {
            match piece {
                Piece::Answer(_) if self.layout == Layout::LastMessage => {}
                Piece::Answer(text) if self.layout == Layout::Repair => {
                    self.line(text.trim_end())?
                }
                Piece::Answer(text) => self.answer(&text)?,
                Piece::Outcome(line) => {
                    self.clear_spinner();
                    self.flush()?;
                    terminal::print(&line)?;
                }
                Piece::Line(line) => self.line(&line)?,
            }
        }
        match event.payload() {
            Payload::RepairStage(stage) => {
                self.finish = stage
                    .estimate_ms
                    .and_then(|millis| Instant::now().checked_add(Duration::from_millis(millis)));
                Ok(())
            }
            Payload::TurnResult(result) if self.layout == Layout::LastMessage => result
                .text
                .iter()
                .try_for_each(|text| self.answer(&format!("{}\n", terminal::visible(text)))),
            _ => Ok(()),
        }
    }

    fn answer(&mut self, text: &str) -> io::Result<()> {
        self.clear_spinner();
        if !text.is_empty() {
            self.is_mid_line = self.shares_terminal && !text.ends_with('\n');
        }
        self.stdout.write_all(text.as_bytes())
    }

    pub fn line(&mut self, line: &str) -> io::Result<()> {
        self.answer(if self.is_mid_line { "\n" } else { "" })?;
        self.flush()?;
        if self.layout == Layout::Transcript {
            return terminal::print(line);
        }
        terminal::note(line);
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }

    pub fn has_spinner(&self) -> bool {
        matches!(self.layout, Layout::Streamed | Layout::LastMessage | Layout::Repair)
            && io::stderr().is_terminal()
    }

    /// Turns the spinner, unless it would be drawn over half a line of the answer.
    pub fn tick(&mut self) {
        if !self.is_mid_line {
            let estimate = self
                .finish
                .map(|finish| report::finish(finish.saturating_duration_since(Instant::now())));
            let style = || {
                ProgressStyle::with_template("{spinner:.cyan} {elapsed:.dim} {msg:.dim}")
                    .unwrap_or(ProgressStyle::default_spinner())
            };
            self.spinner
                .get_or_insert_with(|| {
                    ProgressBar::new_spinner()
                        .with_style(style())
                        .with_elapsed(self.began.elapsed())
                })
                .set_message(estimate.unwrap_or_default());
        }
    }

    pub fn clear_spinner(&mut self) {
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
    }
}
