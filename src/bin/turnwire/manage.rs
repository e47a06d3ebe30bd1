//! The commands that look at or act on sessions from outside a turn.

use std::time::Duration;

use turnwire::{Answer, ApprovalPolicy, Ask, AskId, Decision, Family, Service, Session};

use crate::{
    args::Manage,
    exit::{Exit, Failure, Outcome},
    feed, form, listing, run,
    screen::{Layout, Screen},
    select, signals, status,
    terminal::{self, DIM, paint, visible},
    watch::Watcher,
};

const PAGE: usize = 256;

pub async fn manage(service: &Service, command: Manage) -> Outcome {
    match command {
        Manage::Sessions(flags) => listing::sessions(service, flags).await?,
        Manage::Feed(flags) => feed::follow(service, flags).await?,
        Manage::Rename { session, title } => {
            select::session(service, &session).await?.rename(&title).await?
        }
        Manage::Prune { older_than } => return prune(service, older_than).await,
        Manage::Status { json } => status::status(service, json).await?,
        Manage::Log { session, after, follow, json } => {
            log(&select::session_to_read(service, &session).await?, after, follow, json).await?
        }
        Manage::Answer { session, ask, words, message } => {
            answer(&select::session(service, &session).await?, &ask, &words, message).await?
        }
        Manage::Interrupt { session } => {
            let session = select::session(service, &session).await?;
            patiently(session.interrupt()).await?;
            session.release().await;
        }
        Manage::Stop { session } => {
            patiently(select::session(service, &session).await?.stop()).await?
        }
        Manage::Compact { session } => {
            let (session, signals) =
                (select::session(service, &session).await?, signals::listen()?);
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
        Manage::Forget { session } => match select::session(service, &session).await {
            Ok(session) => {
                let why = "still stopping or erasing this session; it may be large, or the process that runs it may be suspended";
                crate::work::say_what_is_left(
                    &explain_if_slow(session.forget_and_report(), why).await?,
                )
            }
            // An earlier `forget` of it may have been cut short.
            Err(error) => service.erase_forgotten().await.and(Err(error))?,
        },
        Manage::Models { engine, json } => models(service, &Family::new(engine), json).await?,
    }
    Ok(Exit::Done)
}

async fn prune(service: &Service, older_than: Duration) -> Outcome {
    let (mut forgotten, mut exit) = (0, Exit::Done);
    for (id, outcome) in service.prune(older_than).await? {
        match outcome {
            Ok(left) => {
                terminal::print(id.as_str())?;
                crate::work::say_what_is_left(&left);
                forgotten += 1;
            }
            Err(error) => {
                exit = Failure::new(Exit::Failed, format!("session {id} stays: {error}")).report()
            }
        }
    }
    terminal::note(&paint(DIM, &format!("sessions forgotten: {forgotten}")));
    Ok(exit)
}

/// Waits for a request that the session's owner carries out.
async fn patiently<T>(request: impl Future<Output = T>) -> T {
    let why = "waiting for the process that runs this session, which may be suspended; the request is stored";
    explain_if_slow(request, why).await
}

async fn explain_if_slow<T>(request: impl Future<Output = T>, why: &str) -> T {
    tokio::pin!(request);
    if let Ok(done) = tokio::time::timeout(Duration::from_secs(5), &mut request).await {
        return done;
    }
    terminal::note(&paint(DIM, why));
    request.await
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

async fn answer(
    session: &Session,
    id: &AskId,
    words: &[String],
    message: Option<String>,
) -> Outcome<()> {
    let answer = match session.open_asks().await?.iter().find(|ask| ask.id() == id) {
        Some(ask) if let Some(message) = message => {
            if parse_answer(ask, words)? != Answer::decline() {
                return Err(Failure::usage("--message goes with the decision decline"));
            }
            Answer::decline_with(message)
        }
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
