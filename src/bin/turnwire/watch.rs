//! Shows turns until they end, and gets their asks answered.

use std::{collections::VecDeque, time::Duration};

use tokio::{sync::mpsc, time::MissedTickBehavior};
use turnwire::{
    Answer, ApprovalPolicy, Ask, AskType, ErrorKind, Event, Payload, Session, Turn, TurnResult,
};

use crate::{
    exit::Outcome,
    form::{Form, LineOutcome},
    screen::Screen,
    stdin,
    terminal::{self, BAD, DIM, labelled, paint},
};

const SPINNER_INTERVAL: Duration = Duration::from_millis(100);
const PAGE: usize = 256;

pub struct Watcher {
    session: Session,
    screen: Screen,
    policy: ApprovalPolicy,
    turns: Vec<Turn>,
    cursor: u64,
    forms: VecDeque<Form>,
    /// Started at the first ask, so that a turn with none leaves stdin alone.
    typed: Option<mpsc::Receiver<String>>,
}

impl Watcher {
    pub fn new(session: Session, screen: Screen, policy: ApprovalPolicy) -> Self {
        Self {
            session,
            screen,
            policy,
            turns: Vec::new(),
            cursor: 0,
            forms: VecDeque::new(),
            typed: None,
        }
    }

    /// Shows the events of these turns and of the session itself, until the turns have ended and the session
    /// is `released`. Gives the turns' results.
    pub async fn watch(
        &mut self,
        turns: Vec<Turn>,
        released: impl Future<Output = ()>,
    ) -> Outcome<Vec<TurnResult>> {
        let Some(cursor) = turns.iter().map(Turn::cursor).min() else { return Ok(Vec::new()) };
        // An older ask may be what our turns are waiting behind.
        for ask in self.session.open_asks().await? {
            self.asked(&ask, false).await?;
        }
        (self.turns, self.cursor) = (turns, cursor);
        let mut events = self.session.events(cursor);
        let mut results = Vec::new();
        let mut ticks = tokio::time::interval(SPINNER_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut released = std::pin::pin!(released);
        loop {
            let event = match futures::FutureExt::now_or_never(events.next()) {
                Some(event) => event,
                None => {
                    self.screen.flush()?;
                    tokio::select! {
                        event = events.next() => event,
                        () = &mut released, if results.len() >= self.turns.len() => None,
                        line = next_line(&mut self.typed) => {
                            self.typed_line(line).await?;
                            continue;
                        }
                        _ = ticks.tick(), if self.screen.has_spinner() && self.forms.is_empty() => {
                            self.screen.tick();
                            continue;
                        }
                    }
                }
            };
            let Some(event) = event else { break };
            let event = event.inspect_err(|_| self.screen.clear_spinner())?;
            results.extend(self.handle(&event).await?);
        }
        self.screen.clear_spinner();
        self.screen.flush()?;
        Ok(results)
    }

    /// Shows what has been recorded since the turns ended.
    pub async fn show_the_rest(&mut self) -> Outcome<()> {
        loop {
            let page = self.session.transcript(self.cursor, PAGE).await?;
            let Some(last) = page.last() else { return Ok(self.screen.flush()?) };
            self.cursor = last.seq();
            for event in page.iter().filter(|event| concerns(&self.turns, event)) {
                self.screen.show(event)?;
            }
        }
    }

    async fn handle(&mut self, event: &Event) -> Outcome<Option<TurnResult>> {
        self.cursor = event.seq();
        let is_ours = concerns(&self.turns, event);
        if is_ours {
            self.screen.show(event)?;
        }
        // Most events need no decoding on their way to `--json`.
        let may_end_form = event.kind() == "approval_resolved" && !self.forms.is_empty();
        if !may_end_form && !matches!(event.kind(), "approval_request" | "turn_result") {
            return Ok(None);
        }
        match event.payload() {
            Payload::ApprovalRequest(ask) => self.asked(ask, is_ours).await?,
            Payload::ApprovalResolved(end) => {
                let was_shown = self.forms.front().is_some_and(|form| *form.ask.id() == end.id);
                self.forms.retain(|form| *form.ask.id() != end.id);
                if was_shown && !self.forms.is_empty() {
                    self.begin_form()?;
                }
            }
            Payload::TurnResult(result) if is_ours => return Ok(Some(result.clone())),
            _ => {}
        }
        Ok(None)
    }

    async fn asked(&mut self, ask: &Ask, is_ours: bool) -> Outcome<()> {
        if is_ours && self.policy != ApprovalPolicy::Ask && ask.kind == AskType::HostTool {
            return self
                .answer(
                    ask,
                    Answer::tool_error("The program that provides this tool is not running."),
                )
                .await;
        }
        if is_ours && ask.kind == AskType::Repair && !terminal::is_interactive() {
            return self.answer(ask, Answer::decline()).await;
        }
        if is_ours && self.policy != ApprovalPolicy::Ask
            || !self.session.open_asks().await?.contains(ask)
        {
            return Ok(());
        }
        if is_ours && terminal::is_interactive() {
            self.forms.push_back(Form::new(ask.clone()));
            return if self.forms.len() == 1 { self.begin_form() } else { Ok(()) };
        }
        let (session, id) = (self.session.id(), ask.id());
        Ok(self.screen.line(&paint(
            DIM,
            &format!("  waiting for: turnwire answer {session} {id} DECISION"),
        ))?)
    }

    fn begin_form(&mut self) -> Outcome<()> {
        terminal::discard_type_ahead();
        while self.typed.get_or_insert_with(stdin::lines).try_recv().is_ok() {}
        self.prompt()
    }

    fn prompt(&mut self) -> Outcome<()> {
        Ok(self.forms.front().map_or(Ok(()), |form| self.screen.line(&form.prompt()))?)
    }

    async fn typed_line(&mut self, line: Option<String>) -> Outcome<()> {
        if line.is_none() {
            self.typed = None;
        }
        let Some(form) = self.forms.front_mut() else { return Ok(()) };
        // Ctrl-D is a no.
        match line.map_or(LineOutcome::Done(Answer::decline()), |line| form.feed(&line)) {
            LineOutcome::Done(answer) => {
                let ask = form.ask.clone();
                self.answer(&ask, answer).await
            }
            LineOutcome::More | LineOutcome::Unrelated => self.prompt(),
        }
    }

    async fn answer(&mut self, ask: &Ask, answer: Answer) -> Outcome<()> {
        match self.session.answer(ask.id(), answer).await {
            Err(error)
                if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::LimitExceeded) =>
            {
                self.screen.line(&labelled(BAD, "error:", &error.to_string()))?;
                self.prompt()
            }
            Err(error) if error.kind() != ErrorKind::AskClosed => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn concerns(turns: &[Turn], event: &Event) -> bool {
    event.turn().is_none_or(|id| turns.iter().any(|turn| turn.id() == id))
}

async fn next_line(typed: &mut Option<mpsc::Receiver<String>>) -> Option<String> {
    match typed {
        Some(lines) => lines.recv().await,
        None => std::future::pending().await,
    }
}
