//! Turns events into text for people.

use std::{
    collections::{HashMap, HashSet},
    time::SystemTime,
};

use turnwire::{
    Ask, AskType, Decision, Event, Payload, TurnId, TurnResult, TurnStatus,
    payload::{
        Delta, FileDiff, Input, Lifecycle, Phase, ResolvedBy, StepStatus, Text, ToolCall,
        ToolResult, ToolStatus,
    },
};

use crate::{
    report,
    terminal::{ACCENT, BAD, BOLD, DIM, GOOD, WARN, labelled, paint, visible},
    work::{self, one_line},
};

/// Lines shown of one tool's output as it comes, and of what is left when it ends.
const LIVE_LINES: usize = 20;
const LAST_LINES: usize = 10;
const LINE_CHARS: usize = 400;
/// The percentage from which a limit of the plan is worth a line.
const NEARLY_SPENT: u32 = 90;

pub enum Piece {
    /// More of the agent's answer, which may stop in the middle of a line.
    Answer(String),
    /// A styled line about anything else.
    Line(String),
    /// A styled line of a repair's diff or verdict.
    Outcome(String),
}

#[derive(Default)]
pub struct Renderer {
    /// Whether to show prompts and how each session opened, as a log does.
    pub is_verbose: bool,
    /// Whether a message waits until it is known to be the answer, and not commentary.
    pub waits_for_phase: bool,
    /// Whether advice names chat's commands.
    is_chat: bool,
    /// The prompts whose turns have not ended. One that had to wait is kept, to be shown where it begins.
    unfinished: HashMap<TurnId, Option<Input>>,
    /// The start of each prompt, to say how far a rewind went.
    openings: HashMap<TurnId, String>,
    /// An engine repeats these whenever it starts.
    warnings: HashSet<String>,
    /// Whether a piece of this turn's answer has been shown whole, and nothing since.
    follows_answer: bool,
    /// Bytes shown of each message.
    messages: HashMap<String, usize>,
    outputs: HashMap<String, Shown>,
    /// The files of the turn's newest diff.
    changed: Vec<FileDiff>,
    last_error: Option<String>,
    has_started: bool,
    is_repair: bool,
    began: Option<SystemTime>,
    pieces: Vec<Piece>,
}

#[derive(Default)]
struct Shown {
    text: String,
    unfinished_line: String,
    is_full: bool,
}

impl Renderer {
    pub fn verbose() -> Self {
        Self { is_verbose: true, ..Self::default() }
    }

    pub fn for_chat() -> Self {
        Self { is_chat: true, ..Self::default() }
    }

    pub fn for_repair() -> Self {
        Self { is_repair: true, ..Self::default() }
    }

    pub fn render(&mut self, event: &Event) -> Vec<Piece> {
        let is_own = event.agent().is_none();
        let elapsed =
            event.ts().duration_since(*self.began.get_or_insert(event.ts())).unwrap_or_default();
        match event.payload() {
            Payload::Lifecycle(lifecycle) => self.lifecycle(event, lifecycle),
            Payload::Input(input) if let Some(turn) = event.turn() => self.input(turn, input),
            Payload::TurnStart(_) => self.prompt_that_waited(event),
            Payload::TextDelta(delta) if is_own => self.text_delta(delta),
            Payload::Text(text) if is_own => self.text(text),
            Payload::Text(text) => self.line(paint(DIM, &text.text)),
            Payload::Thought(thought) => self.line(paint(DIM.italic(), &thought.text)),
            Payload::ToolCall(call) => self.tool_call(call),
            Payload::ToolDelta(delta) => self.tool_delta(delta),
            Payload::ToolResult(result) => self.tool_result(result),
            Payload::Plan(plan) => plan.steps.iter().for_each(|step| {
                self.line(match step.status {
                    StepStatus::Completed => labelled(GOOD, "[x]", &step.step),
                    StepStatus::InProgress => labelled(ACCENT, "[>]", &step.step),
                    _ => labelled(DIM, "[ ]", &step.step),
                });
            }),
            Payload::ProposedPlan(_) => {
                self.line(paint(DIM, "that is its plan; nothing is edited until the next prompt"))
            }
            Payload::ApprovalRequest(ask) => self.ask(ask),
            Payload::ApprovalResolved(end) => self.line(paint(
                DIM,
                &match end.by {
                    ResolvedBy::User if !end.answers.is_empty() => format!(
                        "  answered: {}",
                        end.answers
                            .values()
                            .map(|given| given.join(", "))
                            .collect::<Vec<_>>()
                            .join("; ")
                    ),
                    ResolvedBy::User if end.decision == Decision::AcceptForSession => {
                        "  answered: accept_for_session, which covers exactly this command, file or tool".into()
                    }
                    ResolvedBy::User => format!("  answered: {}", end.decision),
                    ResolvedBy::Policy if let Some(rule) = &end.rule => {
                        format!("  answered by the rule: {:.200}", rule.to_string())
                    }
                    ResolvedBy::Policy if end.timed_out => {
                        "  declined: nobody answered in time".into()
                    }
                    ResolvedBy::Policy => format!("  answered by policy: {}", end.decision),
                    ResolvedBy::TurnEnd => "  closed unanswered, as its turn ended".into(),
                    by => format!("  closed unanswered ({by})"),
                },
            )),
            Payload::RequestRefused(refusal) => self.line(labelled(
                WARN,
                "refused:",
                &format!("{}: {}", refusal.method, refusal.reason),
            )),
            Payload::Usage(usage) if self.is_verbose => {
                let (input, output) = (usage.input_tokens, usage.output_tokens);
                let mut line = if (input, output) == (0, 0) {
                    format!("{} tokens", usage.total_tokens)
                } else {
                    format!("{input} tokens in, {output} out")
                };
                line.extend(usage.cost_usd.map(|cost| format!(", ${:.4}", f64::from(cost))));
                self.line(paint(DIM, &(line + if usage.partial { " (partial)" } else { "" })));
            }
            Payload::RateLimits(news) => {
                for limit in news.limits.iter().filter(|limit| limit.used_percent >= NEARLY_SPENT) {
                    self.line(labelled(WARN, "limit:", &crate::inquiry::limit_line(limit)));
                }
            }
            Payload::Notice(notice) if notice.code == "queue_held" => {
                let resume = format!("turnwire run --resume {}", event.session());
                let way_on = match notice.message.contains("budget") {
                    true => resume + " --session-budget LIMITS",
                    false if self.is_chat => "/proceed".into(),
                    false => resume,
                };
                self.line(labelled(WARN, "note:", &format!("{}: `{way_on}`", notice.message)));
            }
            Payload::Notice(notice)
                if notice.code == "engine_warning" && !self.warnings.insert(notice.message.clone()) => {}
            Payload::Notice(notice) if notice.code == "repair_launch" => {
                self.facts(&notice.message)
            }
            Payload::Notice(notice) if notice.code == "experiment" => {
                self.line(labelled(BOLD, "Trying the checks:", &notice.message))
            }
            Payload::RepairStage(stage) => {
                self.is_repair = true;
                self.line(report::stage(stage, elapsed));
            }
            Payload::Diff(diff) if self.is_repair => {
                self.pieces.extend(diff.diff.lines().map(diff_line).map(Piece::Outcome))
            }
            Payload::Diff(diff) if is_own => self.changed.clone_from(&diff.files),
            Payload::Rewound(rewound) => {
                self.line(labelled(ACCENT, "↶", &work::headline(rewound)));
                if let Some(opening) = self.openings.get(&rewound.to) {
                    self.line(labelled(DIM, "  which was:", opening));
                }
                self.file_lines(work::outcome_lines(&rewound.paths));
            }
            Payload::RepairResult(result) => {
                self.pieces.extend(report::result(result, elapsed).into_iter().map(Piece::Outcome))
            }
            Payload::Notice(notice) => self.line(labelled(WARN, "note:", &notice.message)),
            Payload::Error(error) => self.error(&error.message),
            Payload::TurnResult(result) => {
                self.prompt_that_waited(event);
                self.unfinished.retain(|turn, _| Some(turn) != event.turn());
                self.result(event, result)
            }
            _ => {}
        }
        let tagged = |piece| match piece {
            Piece::Line(line) if !is_own => {
                Piece::Line(format!("{} {line}", paint(DIM, "[sub-agent]")))
            }
            piece => piece,
        };
        self.pieces.drain(..).map(tagged).collect()
    }

    fn line(&mut self, line: String) {
        self.pieces.push(Piece::Line(line));
    }

    fn input(&mut self, turn: &TurnId, input: &Input) {
        let opening = format!("{:.60}", one_line(&input.text));
        let waits = !self.unfinished.is_empty();
        if self.is_verbose && waits {
            self.line(labelled(DIM, "sent meanwhile:", &opening));
        } else if self.is_verbose {
            self.prompt(turn, input);
        }
        self.unfinished.insert(turn.clone(), waits.then(|| input.clone()));
        self.openings.insert(turn.clone(), opening);
    }

    fn prompt_that_waited(&mut self, event: &Event) {
        if let Some(turn) = event.turn().filter(|_| self.is_verbose || self.is_chat)
            && let Some(input) = self.unfinished.get_mut(turn).and_then(Option::take)
        {
            self.prompt(turn, &input);
        }
    }

    fn prompt(&mut self, turn: &TurnId, input: &Input) {
        if self.is_verbose {
            self.line(paint(DIM, &format!("turn {turn}")));
        }
        self.line(labelled(BOLD, "›", &input.text));
        for file in &input.attachments {
            self.line(paint(DIM, &format!("  + {} ({})", file.name, file.media_type)));
        }
    }

    fn lifecycle(&mut self, event: &Event, lifecycle: &Lifecycle) {
        match lifecycle {
            Lifecycle::Started(_) if self.is_repair => {
                self.line(paint(DIM, &format!("repair {}", event.session())))
            }
            Lifecycle::Started(started) if self.is_verbose || !self.has_started => {
                self.has_started = true;
                let verb = if started.resumed { "resumed" } else { "new" };
                let (session, engine, version, posture) =
                    (event.session(), &started.engine, &started.version, started.posture);
                self.line(paint(
                    DIM,
                    &format!("{verb} session {session} · {engine} {version} · {posture}"),
                ));
                if let Some(note) = &started.posture_note {
                    self.line(labelled(WARN, "posture:", note));
                }
            }
            Lifecycle::Stopped { reason, .. } if self.is_verbose => {
                self.line(paint(DIM, &format!("engine released ({reason})")))
            }
            _ => {}
        }
    }

    fn text_delta(&mut self, delta: &Delta) {
        let is_answer = delta.phase.map_or(!self.waits_for_phase, |phase| phase == Phase::Answer);
        // After a gap, the final event has the rest.
        if is_answer
            && self.messages.get(&delta.id).map_or(0, |shown| *shown as u64) == delta.offset
        {
            *self.messages.entry(delta.id.clone()).or_default() += delta.text.len();
            self.answer(&delta.text);
        }
    }

    fn text(&mut self, text: &Text) {
        let shown = self.messages.remove(&text.id);
        if text.phase == Some(Phase::Commentary) && shown.is_none() {
            return self.line(paint(DIM, &text.text));
        }
        let rest = text.text.get(shown.unwrap_or(0)..).unwrap_or_default();
        let newline = if text.text.ends_with('\n') { "" } else { "\n" };
        self.answer(&format!("{rest}{newline}"));
        self.follows_answer = text.phase == Some(Phase::Answer) && !text.text.ends_with("\n\n");
    }

    /// An empty line parts the pieces of an answer, as in a turn's result.
    fn answer(&mut self, text: &str) {
        let gap = if std::mem::take(&mut self.follows_answer) { "\n" } else { "" };
        self.pieces.push(Piece::Answer(format!("{gap}{}", visible(text))));
    }

    fn tool_call(&mut self, call: &ToolCall) {
        self.line(match call.tool.as_str() {
            "command" => labelled(ACCENT, "$", &script(&call.title)),
            _ => labelled(ACCENT, "•", &call.title),
        });
        for line in call.input["diff"].as_str().unwrap_or_default().lines() {
            self.line(format!("  {}", diff_line(line)));
        }
    }

    fn file_lines(&mut self, lines: Vec<String>) {
        lines.iter().take(LIVE_LINES).for_each(|line| self.line(paint(DIM, &format!("  {line}"))));
        if lines.len() > LIVE_LINES {
            self.line(paint(DIM, &format!("  … {} more files", lines.len() - LIVE_LINES)));
        }
    }

    fn facts(&mut self, facts: &str) {
        facts.lines().for_each(|fact| self.line(format!("  {}", visible(fact))));
    }

    fn tool_delta(&mut self, delta: &Delta) {
        let shown = self.outputs.entry(delta.id.clone()).or_default();
        shown.is_full |= delta.skipped > 0 || shown.unfinished_line.len() > LINE_CHARS * LIVE_LINES;
        for part in delta.text.split_inclusive('\n') {
            shown.is_full |= shown.text.lines().count() >= LIVE_LINES;
            if shown.is_full {
                return;
            }
            shown.unfinished_line += part;
            if part.ends_with('\n') {
                self.pieces.push(Piece::Line(output_line(&shown.unfinished_line)));
                shown.text += &std::mem::take(&mut shown.unfinished_line);
            }
        }
    }

    fn tool_result(&mut self, result: &ToolResult) {
        let shown = self.outputs.remove(&result.id).unwrap_or_default().text;
        // Codex streams all but a command's first output, so some may come before what was shown.
        let (before, after) = result.output.split_once(&shown).unwrap_or(("", &result.output));
        let unseen: Vec<_> = before.lines().chain(after.lines()).collect();
        let hidden = unseen.len().saturating_sub(LAST_LINES);
        if hidden > 0 {
            self.line(paint(DIM, &format!("  … {hidden} more lines")));
        }
        unseen[hidden..].iter().for_each(|line| self.line(output_line(line)));
        match (result.status, result.exit_code) {
            (ToolStatus::Completed, _) => {}
            (ToolStatus::Failed, Some(code)) => {
                self.line(paint(BAD, &format!("  exit code {code}")))
            }
            (status, _) => self.line(paint(BAD, &format!("  {status}"))),
        }
    }

    fn ask(&mut self, ask: &Ask) {
        if !ask.questions.is_empty() {
            let questions: Vec<_> = ask
                .questions
                .iter()
                .map(|question| format!("{} ({})", question.question, question.id))
                .collect();
            return self.line(labelled(WARN.bold(), "?", &questions.join("  ")));
        }
        if ask.kind == AskType::Repair {
            self.facts(ask.reason.as_deref().unwrap_or_default());
            return self.line(labelled(WARN.bold(), "?", &ask.title));
        }
        self.line(labelled(WARN.bold(), "?", &ask.title));
        let input = ask.input.as_ref().map(ToString::to_string);
        for (label, detail) in [
            ("command", &ask.script.clone().or(ask.command.clone())),
            ("in", &ask.cwd),
            ("page", &ask.url),
            ("with", &input),
            ("because", &ask.reason),
        ] {
            if let Some(detail) = detail {
                self.line(labelled(DIM, &format!("  {label}:"), detail));
            }
        }
    }

    fn error(&mut self, message: &str) {
        if self.last_error.replace(message.into()).as_deref() != Some(message) {
            self.line(labelled(BAD, "error:", message));
        }
    }

    fn result(&mut self, event: &Event, result: &TurnResult) {
        if result.status != TurnStatus::Merged {
            let changed = std::mem::take(&mut self.changed);
            self.file_lines(changed.iter().map(work::file_line).collect());
        }
        if let Some(error) = &result.error {
            self.error(error);
        }
        (self.last_error, self.follows_answer) = (None, false);
        if result.code.as_deref() == Some("context_full") && !self.is_repair {
            let way = format!(
                "on codex and Claude Code, `turnwire rewind {} last` takes this turn back",
                event.session()
            );
            self.line(labelled(WARN, "note:", &way));
        }
        if let Some(time) = &result.resets_at {
            self.line(labelled(WARN, "note:", &format!("the limit resets at {time}")));
        }
        match result.status {
            TurnStatus::Completed => {}
            _ if self.is_repair && result.status != TurnStatus::Lost => {}
            TurnStatus::Merged => self.line(paint(DIM, "joined the running turn")),
            status => self.line(paint(WARN, &format!("turn {status}"))),
        }
    }
}

/// A command without the system's shell around it. Any other shell may be the agent's own, and is shown.
pub fn script(command: &str) -> String {
    let is_systems = |shell: &str| {
        let (folder, name) = shell.rsplit_once('/').unwrap_or_default();
        ["/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin"].contains(&folder)
            && ["sh", "bash", "zsh", "dash"].contains(&name)
    };
    match shlex::split(command).as_deref() {
        Some([shell, flag, script]) if is_systems(shell) && (flag == "-c" || flag == "-lc") => {
            script.clone()
        }
        _ => command.into(),
    }
}

pub fn diff_line(line: &str) -> String {
    let style = match line.as_bytes() {
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => BOLD,
        [b'+', ..] => GOOD,
        [b'-', ..] => BAD,
        _ => DIM,
    };
    paint(style, line)
}

/// A patch in colour, without the encoded content of binary files.
pub fn patch_lines(patch: &str) -> impl Iterator<Item = String> {
    let mut is_encoded = false;
    patch.split_terminator('\n').filter_map(move |line| {
        is_encoded &= !line.starts_with("diff --git ") && !line.starts_with("# ");
        if line == "GIT binary patch" {
            is_encoded = true;
            return Some(diff_line("(binary content)"));
        }
        (!is_encoded).then(|| diff_line(line))
    })
}

/// A command's colours and redraws are noise here, so they are dropped instead of shown.
fn output_line(line: &str) -> String {
    let last_draw = line.trim_end().rsplit('\r').next().unwrap_or_default();
    paint(DIM, &format!("  {:.LINE_CHARS$}", anstream::adapter::strip_str(last_draw).to_string()))
}
