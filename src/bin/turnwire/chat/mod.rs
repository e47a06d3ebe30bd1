//! `turnwire chat`.

mod editor;

use std::{
    collections::{HashSet, VecDeque},
    io::{self, IsTerminal},
    path::PathBuf,
    time::Instant,
};

use turnwire::{
    Attachment, Config, EngineInfo, Event, Events, Family, Mode, Payload, Prompt, Service, Session,
    TurnId,
};

use self::editor::{Printer, Typed};
use crate::{
    args,
    exit::{Exit, Failure, Outcome},
    files,
    form::{self, Form, LineOutcome},
    render::Renderer,
    signals::{self, Signal},
    terminal::{self, BAD, DIM, labelled, paint},
};

/// How far back a resumed transcript is shown.
const RECAP_EVENTS: usize = 60;
const HELP: &str = "\
Type at any time: a message waits for the turn before it.
  /steer TEXT    join the running turn instead
  /attach FILE   send a file with the next message
  /plan [TEXT]   get a plan for this or the next message, and no edit
  /model NAME    the model for later messages; no NAME goes back
  /effort LEVEL  the same for reasoning effort
  /interrupt     end the turn (Ctrl-C)
  /stop          end the turn, the queue and every command (Ctrl-C twice)
  /proceed       run a queue that is held or was left over
  /compact       have the engine summarize the conversation
  /quit          leave (Ctrl-D)";

struct Chat<'a> {
    service: &'a Service,
    args: args::ChatFlags,
    /// Made with the first message, so that a chat with none leaves nothing behind.
    session: Option<Session>,
    events: Option<Events>,
    printer: Printer,
    renderer: Renderer,
    forms: VecDeque<Form>,
    /// When the first of `forms` appeared.
    asked_at: Instant,
    unfinished: HashSet<TurnId>,
    attachments: Vec<Attachment>,
    model: Option<String>,
    effort: Option<String>,
    has_interrupted: bool,
}

pub async fn chat(service: &Service, args: args::ChatFlags) -> Outcome {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Failure::usage("chat needs a terminal; in a script, use `turnwire run`"));
    }
    let session = existing_session(service, &args).await?;
    let recap = match &session {
        Some(session) => recap(session).await?,
        None => VecDeque::new(),
    };
    let mut signals = signals::listen()?;
    let (mut typed, printer) = editor::open(Config::default_data_dir()?.join("history"))?;
    let mut chat = Chat {
        service,
        args,
        events: session.as_ref().map(|session| session.events(recap.back().map_or(0, Event::seq))),
        session,
        printer,
        renderer: Renderer::verbose(),
        forms: VecDeque::new(),
        asked_at: Instant::now(),
        unfinished: HashSet::new(),
        attachments: Vec::new(),
        model: None,
        effort: None,
        has_interrupted: false,
    };
    let mut outcome = chat.begin(recap).await;
    loop {
        if let Some(message) = outcome.err().and_then(|failure| failure.message) {
            chat.printer.line(&labelled(BAD, "error:", &message));
        }
        outcome = tokio::select! {
            input = typed.recv() => match input {
                Some(Typed::Line(line, began)) => chat.typed(&line, began).await,
                Some(Typed::CtrlC) => chat.ctrl_c().await,
                None => break,
            },
            event = next_event(&mut chat.events) => event.map(|event| chat.show(&event)).map_err(Failure::from),
            Some(Signal::Terminate) = signals.recv() => return Ok(Exit::Interrupted),
        };
    }
    if let Some(session) = chat.session {
        crate::run::mention_queue(&session).await;
        terminal::note(&paint(DIM, &format!("To go on: turnwire chat --resume {}", session.id())));
    }
    Ok(Exit::Done)
}

async fn existing_session(service: &Service, args: &args::ChatFlags) -> Outcome<Option<Session>> {
    match args.session.earlier(service).await? {
        Some(id) => Ok(Some(args.session.resume(service, &id).await?.0)),
        None => Ok(None),
    }
}

async fn recap(session: &Session) -> Outcome<VecDeque<Event>> {
    let mut recap = VecDeque::new();
    while let page @ [_, ..] =
        &session.transcript(recap.back().map_or(0, Event::seq), 1024).await?[..]
    {
        recap.extend(page.iter().cloned());
        recap.drain(..recap.len().saturating_sub(RECAP_EVENTS));
    }
    Ok(recap)
}

async fn next_event(events: &mut Option<Events>) -> turnwire::Result<Event> {
    if let Some(events) = events
        && let Some(event) = events.next().await
    {
        return event;
    }
    std::future::pending().await
}

impl Chat<'_> {
    async fn begin(&mut self, recap: VecDeque<Event>) -> Outcome<()> {
        for event in
            recap.iter().filter(|event| !matches!(event.kind(), "usage" | "lifecycle" | "notice"))
        {
            self.renderer.render(event).into_iter().for_each(|piece| self.printer.show(piece));
        }
        self.renderer.is_verbose = false;
        self.hint("Type a message, or /help. Ctrl-C interrupts, Ctrl-D leaves.");
        if let Some(session) = &self.session {
            self.forms = session.open_asks().await?.into_iter().map(Form::new).collect();
            self.unfinished =
                session.proceed().await?.iter().map(|turn| turn.id().clone()).collect();
            self.prompt_for_ask();
        }
        Ok(())
    }

    fn show(&mut self, event: &Event) {
        self.renderer.render(event).into_iter().for_each(|piece| self.printer.show(piece));
        let shown = self.forms.front().map(|form| form.ask.id().clone());
        match (event.payload(), event.turn()) {
            (Payload::ApprovalRequest(ask), _)
                if !ask.automatic && !self.forms.iter().any(|form| form.ask.id() == ask.id()) =>
            {
                self.forms.push_back(Form::new((**ask).clone()));
            }
            (Payload::ApprovalResolved(end), _) => {
                self.forms.retain(|form| *form.ask.id() != end.id)
            }
            // One that we do not know yet was typed in another terminal.
            (Payload::Input(input), Some(turn)) if self.unfinished.insert(turn.clone()) => {
                self.printer.line(&labelled(DIM, "›", &input.text));
            }
            (Payload::TurnStart(_), Some(turn)) => {
                self.unfinished.insert(turn.clone());
                self.hint("working…");
            }
            (Payload::TurnResult(_), Some(turn)) => {
                self.unfinished.remove(turn);
                self.has_interrupted = false;
            }
            _ => {}
        }
        if self.forms.front().map(|form| form.ask.id()) != shown.as_ref() {
            self.asked_at = Instant::now();
            self.prompt_for_ask();
        }
    }

    fn prompt_for_ask(&mut self) {
        if let Some(form) = self.forms.front() {
            self.printer.line(&form.prompt());
        }
    }

    async fn typed(&mut self, line: &str, began: Instant) -> Outcome<()> {
        let (word, rest) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
        let argument = Some(rest.trim().to_owned()).filter(|rest| !rest.is_empty());
        match word {
            "/help" => self.hint(HELP),
            "/steer" => self.send(rest, Mode::Steer).await?,
            "/attach" => {
                let path = typed_path(&argument.ok_or(Failure::usage("/attach needs a file"))?);
                self.attachments.push(files::attachment(&path, self.service.limits())?);
                self.hint(&format!("{} goes with the next message", path.display()));
            }
            "/plan" => {
                self.require("plan", "plan mode").await?;
                self.args.plan = true;
                match argument {
                    Some(text) => self.send(&text, Mode::Queue).await?,
                    None => self.hint("the next message gets a plan"),
                }
            }
            "/model" | "/effort" => {
                self.require(
                    "turn_options",
                    "another model or effort in a session; start one with --model",
                )
                .await?;
                self.hint(&format!(
                    "later messages use {}",
                    argument.as_deref().unwrap_or("the session's own")
                ));
                *(if word == "/model" { &mut self.model } else { &mut self.effort }) = argument;
            }
            "/interrupt" => self.session()?.interrupt().await?,
            "/stop" => self.session()?.stop().await?,
            "/proceed" => drop(self.session()?.proceed().await?),
            "/compact" => drop(self.session()?.compact().await?),
            _ if word.strip_prefix('/').is_some_and(|name| {
                name.chars().all(char::is_alphabetic) && !PathBuf::from(word).exists()
            }) =>
            {
                return Err(Failure::usage(format!(
                    "there is no command {word}; /help lists them"
                )));
            }
            _ => self.answer_or_send(line, began).await?,
        }
        Ok(())
    }

    /// A line that was begun before the open ask appeared never answers it.
    async fn answer_or_send(&mut self, line: &str, began: Instant) -> Outcome<()> {
        if let Some(form) = self.forms.front().filter(|_| began < self.asked_at) {
            if form::is_decision(line) {
                self.printer.line(&format!(
                    "{}\n{}",
                    paint(DIM, "That was typed before this ask appeared."),
                    form.prompt()
                ))
            } else {
                self.send(line, Mode::Queue).await?
            }
            return Ok(());
        }
        match self.forms.front_mut().map(|form| (form.feed(line), form.ask.id().clone())) {
            Some((LineOutcome::Done(answer), ask)) => {
                return Ok(self.session()?.answer(&ask, answer).await?);
            }
            Some((LineOutcome::More, _)) => {}
            _ if line.trim().is_empty() && self.attachments.is_empty() => {}
            _ => self.send(line, Mode::Queue).await?,
        }
        self.prompt_for_ask();
        Ok(())
    }

    async fn send(&mut self, text: &str, mode: Mode) -> Outcome<()> {
        let mut prompt = self
            .attachments
            .drain(..)
            .fold(Prompt::text(text), Prompt::attach)
            .mode(mode)
            .approve(self.args.approve);
        if mode == Mode::Queue {
            prompt = self.args.session.unattended.budget.into_iter().fold(prompt, Prompt::budget);
            prompt = prompt.plan(std::mem::take(&mut self.args.plan));
            if let Some(model) = &self.model {
                prompt = prompt.model(model);
            }
            if let Some(effort) = &self.effort {
                prompt = prompt.effort(effort);
            }
        }
        let turn = match &self.session {
            Some(session) => session.send(prompt).await?,
            None => {
                let (session, turn) = self
                    .service
                    .start(self.args.session.new_spec(self.service.limits())?, prompt)
                    .await?;
                if let Some(place) = crate::work::place(&session).await? {
                    self.printer.line(&place);
                }
                (self.events, self.session) = (Some(session.events(0)), Some(session));
                turn
            }
        };
        if mode == Mode::Queue && !self.unfinished.is_empty() {
            self.hint("queued");
        }
        self.unfinished.insert(turn.id().clone());
        Ok(())
    }

    /// A setting that the engine lacks would have each later message refused.
    async fn require(&self, ability: &str, what: &str) -> Outcome<()> {
        let engine = match &self.session {
            Some(session) => session.info().await?.engine,
            None => self.args.session.engine.as_ref().map_or(Family::CODEX, Family::new),
        };
        let has_it = |info: &EngineInfo| {
            info.engine == engine && info.abilities.iter().any(|other| other == ability)
        };
        let refusal = || Failure::usage(format!("{engine} does not support {what}"));
        self.service.engines().iter().any(has_it).then_some(()).ok_or_else(refusal)
    }

    async fn ctrl_c(&mut self) -> Outcome<()> {
        if self.unfinished.is_empty() {
            self.hint("Nothing is running. Ctrl-D leaves.");
        } else if std::mem::replace(&mut self.has_interrupted, true) {
            self.session()?.stop().await?;
        } else {
            self.session()?.interrupt().await?;
        }
        Ok(())
    }

    fn session(&self) -> Outcome<&Session> {
        self.session.as_ref().ok_or(Failure::usage("there is no session until the first message"))
    }

    fn hint(&mut self, text: &str) {
        self.printer.line(&paint(DIM, text));
    }
}

/// A path as typed, or as a terminal quotes one that is dropped on it.
fn typed_path(text: &str) -> PathBuf {
    let path = match shlex::split(text).as_deref() {
        Some([unquoted]) if !PathBuf::from(text).exists() => PathBuf::from(unquoted),
        _ => PathBuf::from(text),
    };
    path.strip_prefix("~")
        .ok()
        .zip(std::env::home_dir())
        .map_or(path.clone(), |(rest, home)| home.join(rest))
}
