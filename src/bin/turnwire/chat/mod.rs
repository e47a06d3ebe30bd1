//! `turnwire chat`.

mod commands;
mod completion;
mod editor;
mod markdown;
mod printer;
mod status;

use std::{
    collections::{HashSet, VecDeque},
    io::{self, IsTerminal},
    time::Instant,
};

use tokio::sync::watch;
use turnwire::{
    Attachment, Config, Event, Events, Mode, Payload, Posture, Prompt, Service, Session, TurnId,
};

use self::{
    completion::Place,
    editor::{Typed, View},
    printer::Printer,
    status::Status,
};
use crate::{
    args,
    exit::{Exit, Failure, Outcome},
    form::{self, Form, LineOutcome},
    render::Renderer,
    signals::{self, Signal},
    terminal::{self, BAD, DIM, WARN, labelled, paint},
};

/// How far back a resumed transcript is shown.
const RECAP_EVENTS: usize = 60;

struct Chat<'a> {
    service: &'a Service,
    args: args::ChatFlags,
    /// Made with the first message, so that a chat with none leaves nothing behind.
    session: Option<Session>,
    events: Option<Events>,
    printer: Printer,
    renderer: Renderer,
    view: watch::Sender<View>,
    status: Status,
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
    let (flags, spec) = (&args.session, args.session.new_spec(service.limits())?);
    let session = match flags.earlier(service).await? {
        Some(id) => Some(flags.resume(service, &id).await?.0),
        // Its earlier turns are to be seen before anything is typed.
        None if flags.adopt.is_some() => Some(service.create(spec.clone()).await?),
        None => None,
    };
    let status = Status::new(
        flags.family(),
        flags.posture.unwrap_or(Posture::ReadLocal),
        flags.model.clone(),
    );
    let place = Place {
        service: service.clone(),
        spec,
        folder: std::path::absolute(flags.folder())?,
        session: None,
    };
    let (view, mut signals) =
        (watch::Sender::new(View { place, status: status.line(None) }), signals::listen()?);
    #[cfg(unix)]
    let _single_keys = editor::SingleKeys::begin()?;
    let (mut typed, printer) =
        editor::open(Config::default_data_dir()?.join("history"), view.subscribe())?;
    let mut chat = Chat {
        service,
        args,
        session: None,
        events: None,
        printer,
        renderer: Renderer::for_chat(),
        view,
        status,
        forms: VecDeque::new(),
        asked_at: Instant::now(),
        unfinished: HashSet::new(),
        attachments: Vec::new(),
        model: None,
        effort: None,
        has_interrupted: false,
    };
    let mut outcome =
        if let Some(session) = session { chat.enter(session, RECAP_EVENTS).await } else { Ok(()) };
    chat.hint("Type a message, or /help. Ctrl-C interrupts, Ctrl-D leaves.");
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
            event = next_event(&mut chat.events) => match event {
                Ok(event) => chat.show(&event).await,
                Err(error) => Err(error.into()),
            },
            Some(signal) = signals.recv() => match signal {
                // Between two lines, Ctrl-C comes as a signal.
                Signal::Interrupt => chat.ctrl_c().await,
                Signal::Terminate => return Ok(Exit::Interrupted),
            },
        };
    }
    mention_interrupted(service).await;
    if let Some(session) = chat.session {
        crate::run::mention_queue(&session).await;
        terminal::note(&paint(DIM, &format!("To go on: turnwire chat --resume {}", session.id())));
    }
    Ok(Exit::Done)
}

/// This process also runs what the page or another terminal sends to its sessions.
async fn mention_interrupted(service: &Service) {
    for live in service.live_sessions().await.unwrap_or_default() {
        if live.turn.is_some() && live.owner.is_some_and(|owner| owner.pid == std::process::id()) {
            let news = format!("leaving interrupts the turn that is running in {}", live.session);
            terminal::note(&labelled(WARN, "note:", &news));
        }
    }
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
    /// Goes to a session, and shows so many of its last events.
    async fn enter(&mut self, session: Session, recap: usize) -> Outcome<()> {
        let (info, last) =
            (session.info().await?, session.transcript_before(u64::MAX, RECAP_EVENTS).await?);
        if let Some(left) =
            self.session.replace(session.clone()).filter(|left| *left.id() != info.id)
        {
            self.let_go(&left);
        }
        if info.engine != self.status.engine {
            (self.model, self.effort) = (None, None);
        }
        (self.status, self.renderer) =
            (Status::new(info.engine, info.posture, info.model), Renderer::for_chat());
        self.renderer.is_verbose = true;
        self.status.usage = info.usage;
        last.iter().for_each(|event| self.status.hear(event));
        self.view.send_modify(|view| {
            (view.place.session, view.place.folder) = (Some(session.clone()), info.cwd)
        });
        self.refresh();
        for event in &last[last.len().saturating_sub(recap)..] {
            // A notice before the first turn is about the session itself.
            if !matches!(event.kind(), "usage" | "lifecycle" | "notice")
                || event.seq() == 1 && event.kind() == "notice"
            {
                self.render(event);
            }
        }
        self.renderer.is_verbose = false;
        self.events = Some(session.events(last.last().map_or(0, Event::seq)));
        (self.forms, self.asked_at) =
            (session.open_asks().await?.into_iter().map(Form::new).collect(), Instant::now());
        self.unfinished = session.proceed().await?.iter().map(|turn| turn.id().clone()).collect();
        self.prompt_for_ask();
        Ok(())
    }

    /// The next message starts a session with the engine, folder and posture of this one.
    fn begin_another(&mut self) {
        if let Some(left) = self.session.take() {
            self.let_go(&left);
            self.hint(&format!("`/sessions {}` goes back", left.id()));
        }
        let (engine, posture) = (self.status.engine.clone(), self.status.posture);
        let flags = &mut self.args.session;
        (flags.engine, flags.posture) = (Some(engine.to_string()), Some(posture));
        (flags.cwd, flags.adopt, flags.branch) =
            (Some(self.view.borrow().place.folder.clone()), None, None);
        self.status = Status::new(engine, posture, flags.model.clone());
        (self.events, self.renderer) = (None, Renderer::for_chat());
        self.forms.clear();
        self.unfinished.clear();
        self.view.send_modify(|view| view.place.session = None);
        self.hint("the next message begins a new session");
    }

    /// It finishes its turns.
    fn let_go(&mut self, left: &Session) {
        drop(left.release());
        if !self.unfinished.is_empty() {
            let doing =
                if self.forms.is_empty() { "works on" } else { "still waits for an answer" };
            self.hint(&format!("{} {doing}, until you leave the chat", left.id()));
        }
    }

    /// The page or another terminal may have changed the posture, and no event tells of that.
    async fn read_session(&mut self) {
        let Some(session) = &self.session else { return };
        // One that has been forgotten must not keep a person from going to another.
        let Ok(info) = session.info().await else { return };
        self.status.usage = info.usage;
        if std::mem::replace(&mut self.status.posture, info.posture) != info.posture {
            let news = format!("the posture was changed elsewhere, to {}", info.posture);
            self.printer.line(&labelled(WARN, "note:", &news));
        }
        self.refresh();
    }

    fn place(&self) -> Place {
        self.view.borrow().place.clone()
    }

    /// It shows with the next line that is printed.
    fn refresh(&self) {
        let mark = if self.args.plan { "plan · " } else { "" };
        self.view.send_modify(|view| {
            view.status = mark.to_owned() + &self.status.line(self.model.as_deref())
        });
    }

    fn render(&mut self, event: &Event) {
        self.renderer.render(event).into_iter().for_each(|piece| self.printer.show(piece));
        if event.kind() == "text" && event.agent().is_none() {
            self.printer.end_message();
        }
    }

    async fn show(&mut self, event: &Event) -> Outcome<()> {
        if matches!(event.kind(), "lifecycle" | "usage_update" | "usage" | "rewound") {
            self.status.hear(event);
            self.read_session().await;
        }
        self.render(event);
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
                self.hint("");
            }
            _ => {}
        }
        if self.forms.front().map(|form| form.ask.id()) != shown.as_ref() {
            self.asked_at = Instant::now();
            self.prompt_for_ask();
        }
        Ok(())
    }

    fn prompt_for_ask(&mut self) {
        if let Some(form) = self.forms.front() {
            self.printer.line(&form.prompt());
        }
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

    /// A word such as `$name` invokes the skill of that name, if there is one.
    async fn send(&mut self, text: &str, mode: Mode) -> Outcome<()> {
        let named = text.split_whitespace().filter_map(|word| word.strip_prefix('$'));
        let named = HashSet::<_>::from_iter(
            named.map(|name| name.trim_end_matches(|c: char| !c.is_alphanumeric())),
        );
        let known = if named.is_empty() {
            Vec::new()
        } else {
            self.place().skills().await.unwrap_or_default()
        };
        let skills =
            known.into_iter().map(|skill| skill.name).filter(|name| named.contains(name.as_str()));
        let plans = mode == Mode::Queue && std::mem::take(&mut self.args.plan);
        let extras = [
            (plans, "/plan"),
            (!self.attachments.is_empty(), "/attach"),
            (!self.args.skill.is_empty(), "--skill"),
        ];
        let prompt =
            skills.chain(self.args.skill.drain(..)).fold(Prompt::text(text), Prompt::skill);
        let outcome = self.submit(prompt.plan(plans), mode).await;
        // They are not kept, since one of them may be the reason.
        for (_, extra) in extras.iter().filter(|(was_set, _)| *was_set && outcome.is_err()) {
            self.hint(&format!("{extra} does not carry over to your next message"));
        }
        outcome
    }

    async fn submit(&mut self, prompt: Prompt, mode: Mode) -> Outcome<()> {
        let mut prompt = self
            .attachments
            .drain(..)
            .fold(prompt, Prompt::attach)
            .mode(mode)
            .approve(self.args.approve);
        if mode == Mode::Queue {
            prompt = self.args.session.with_budget(prompt);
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
                self.view.send_modify(|view| view.place.session = Some(session.clone()));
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
        self.refresh();
        self.printer.line(&paint(DIM, &printer::wrapped(text, printer::width())));
    }
}
