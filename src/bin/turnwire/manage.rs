//! The commands that look at or act on sessions from outside a turn.

use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use turnwire::{Answer, ApprovalPolicy, Ask, AskId, Decision, Family, Listing, Service, Session};

use crate::{
    args::Manage,
    exit::{Exit, Failure, Outcome},
    form, run,
    screen::{Layout, Screen},
    signals, status,
    terminal::{self, BOLD, DIM, paint, visible},
    watch::Watcher,
};

const PAGE: usize = 256;

pub async fn manage(service: &Service, command: Manage) -> Outcome {
    match command {
        Manage::Sessions { cwd, all, json } => sessions(service, cwd, all, json).await?,
        Manage::Status { json } => status::status(service, json).await?,
        Manage::Log { session, after, follow, json } => {
            log(&service.session(&session).await?, after, follow, json).await?
        }
        Manage::Answer { session, ask, words } => {
            answer(&service.session(&session).await?, &ask, &words).await?
        }
        Manage::Interrupt { session } => {
            let session = service.session(&session).await?;
            patiently(session.interrupt()).await?;
            session.release().await;
        }
        Manage::Stop { session } => patiently(service.session(&session).await?.stop()).await?,
        Manage::Compact { session } => {
            let (session, signals) = (service.session(&session).await?, signals::listen()?);
            let watcher = Watcher::new(
                session.clone(),
                Screen::new(Layout::Streamed),
                ApprovalPolicy::Decline,
            );
            let turns = vec![session.compact().await?];
            return Ok(run::exit(
                &run::see_through(service, &session, turns, watcher, signals).await?,
            ));
        }
        Manage::Forget { session } => match service.session(&session).await {
            Ok(session) => {
                crate::work::say_what_is_left(&patiently(session.forget_and_report()).await?)
            }
            // An earlier `forget` of it may have been cut short.
            Err(error) => service.erase_forgotten().await.and(Err(error))?,
        },
        Manage::Models { engine, json } => models(service, &Family::new(engine), json).await?,
    }
    Ok(Exit::Done)
}

/// Says what a long wait is for.
async fn patiently<T>(request: impl Future<Output = T>) -> T {
    tokio::pin!(request);
    if let Ok(done) = tokio::time::timeout(Duration::from_secs(5), &mut request).await {
        return done;
    }
    terminal::note(&paint(
        DIM,
        "waiting for the process that runs this session, which may be suspended; the request is stored",
    ));
    request.await
}

async fn sessions(service: &Service, cwd: Option<PathBuf>, all: bool, json: bool) -> Outcome<()> {
    const NEWEST: usize = 100;
    let listing = Listing::newest(if all { usize::MAX } else { NEWEST + 1 });
    let listing = match &cwd {
        Some(cwd) => listing.in_folder(cwd),
        None => listing,
    };
    let mut sessions = service.sessions(listing).await?;
    if !all && sessions.len() > NEWEST {
        sessions.truncate(NEWEST);
        terminal::note(&format!("These are the newest {NEWEST}; --all lists the rest too."));
    }
    if json {
        return Ok(terminal::print_json(&sessions)?);
    } else if sessions.is_empty() {
        terminal::note("There are no sessions. `turnwire run` starts one.");
        return Ok(());
    }
    let width = sessions.iter().map(|session| session.id.as_str().len()).max().unwrap_or(0);
    terminal::print(&paint(
        BOLD,
        &format!(
            "{:width$}  {:7}  {:>7}  {:15}  PROMPT AND FOLDER",
            "SESSION", "STATUS", "UPDATED", "POSTURE"
        ),
    ))?;
    for session in sessions {
        let (id, status, posture, age) =
            (&session.id, session.status, session.posture, age(session.updated));
        let folder = paint(DIM, &session.cwd.display().to_string());
        terminal::print(&format!(
            "{id:width$}  {status:7}  {age:>7}  {posture:15}  {:.48}  {folder}",
            visible(&session.title)
        ))?;
    }
    Ok(())
}

pub fn age(time: SystemTime) -> String {
    let seconds = time.elapsed().unwrap_or_default().as_secs();
    let (size, unit) = [(86_400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|unit| seconds >= unit.0)
        .unwrap_or((1, 's'));
    format!("{}{unit} ago", seconds / size)
}

async fn log(session: &Session, mut after: u64, follow: bool, json: bool) -> Outcome<()> {
    let mut screen = Screen::new(if json { Layout::Json } else { Layout::Transcript });
    while let page @ [.., last] = &session.transcript(after, PAGE).await?[..] {
        page.iter().try_for_each(|event| screen.show(event))?;
        after = last.seq();
    }
    if !json {
        for ask in session.open_asks().await? {
            screen.line(&paint(
                DIM,
                &format!("waiting for: turnwire answer {} {} DECISION", session.id(), ask.id()),
            ))?;
        }
    }
    screen.flush()?;
    let mut events = session.events(after);
    while follow && let Some(event) = events.next().await {
        screen.show(&event?)?;
        screen.flush()?;
    }
    Ok(())
}

async fn answer(session: &Session, id: &AskId, words: &[String]) -> Outcome<()> {
    let answer = match session.open_asks().await?.iter().find(|ask| ask.id() == id) {
        Some(ask) => parse_answer(ask, words)?,
        // The library says that it is closed.
        None => Answer::decline(),
    };
    let mut events = session.events(session.info().await?.last_seq);
    patiently(session.answer(id, answer)).await?;
    // If nobody else was running the session, we picked its turn up from a remote engine. So
    // record it to its end, or until it needs a person again.
    let next_ask = async {
        while events
            .next()
            .await
            .is_some_and(|event| event.is_ok_and(|event| event.kind() != "approval_request"))
        {
        }
    };
    tokio::select! {
        () = session.release() => {}
        () = next_ask => {}
    }
    Ok(())
}

fn parse_answer(ask: &Ask, words: &[String]) -> Outcome<Answer> {
    let line = words.join(" ");
    if ask.questions.is_empty() {
        return form::decide(ask, &line).map_or_else(|| Ok(line.parse::<Decision>()?.into()), Ok);
    }
    let pairs: Option<Vec<_>> = words.iter().map(|word| word.split_once('=')).collect();
    match (line.parse::<Decision>(), pairs, &ask.questions[..]) {
        (Ok(decision), ..) => Ok(decision.into()),
        (_, Some(pairs), _) => Ok(Answer::questions(pairs)),
        (_, None, [only]) => Ok(Answer::questions([(&only.id, line)])),
        (_, None, questions) => {
            let wanted: Vec<_> =
                questions.iter().map(|question| format!("{}=TEXT", question.id)).collect();
            Err(Failure::usage(format!("answer each question: {}", wanted.join(" "))))
        }
    }
}

async fn models(service: &Service, family: &Family, json: bool) -> Outcome<()> {
    let models = service.models(family).await?;
    if json {
        return Ok(terminal::print_json(&models)?);
    }
    for model in models {
        let default = if model.is_default { " (default)" } else { "" };
        terminal::print(&format!(
            "{:32}{}",
            visible(&(model.id + default)),
            paint(DIM, &model.efforts.join(", "))
        ))?;
    }
    Ok(())
}
