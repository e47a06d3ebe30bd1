//! `turnwire run`.

use std::io::{self, IsTerminal};

use futures::StreamExt;
use serde_json::Value;
use tokio::sync::mpsc;
use turnwire::{
    ApprovalPolicy, Family, Limits, Mode, Prompt, Service, Session, SessionInfo, Turn, TurnResult,
};

use crate::{
    args::RunFlags,
    exit::{Exit, Failure, Outcome},
    files,
    screen::{Layout, Screen},
    signals::{self, Signal},
    spec,
    terminal::{self, DIM, WARN, labelled, paint},
    watch::Watcher,
};

pub async fn run(service: &Service, args: RunFlags) -> Outcome {
    let default_policy =
        if terminal::is_interactive() || args.session.unattended.ask_timeout.is_some() {
            ApprovalPolicy::Ask
        } else {
            ApprovalPolicy::Decline
        };
    let mut policy = args.approve.unwrap_or(default_policy);
    let schema =
        args.output_schema.as_ref().map(|path| files::json(path, service.limits())).transpose()?;
    let prompt =
        prompt(&args, schema.clone(), service.limits())?.map(|prompt| prompt.approve(policy));
    let signals = signals::listen()?;
    let (session, before, turns) = match (&args.session.earlier(service).await?, prompt) {
        (None, None) => return Err(Failure::usage("give a prompt, or - to read one from stdin")),
        (None, Some(prompt)) => {
            let (session, turn) =
                service.start(args.session.new_spec(service.limits())?, prompt).await?;
            if args.session.worktree {
                crate::work::say_where(&session).await?;
            }
            (session, None, Ok(vec![turn]))
        }
        (Some(id), prompt) => {
            let (session, before) = args.session.resume(service, id).await?;
            let turns = match prompt {
                Some(prompt) => session.send(prompt).await.map(|turn| vec![turn]),
                None => {
                    // Each queued prompt has its own policy, and what that parks must be shown.
                    policy = ApprovalPolicy::Ask;
                    session.proceed().await
                }
            };
            (session, before, turns)
        }
    };
    if turns.is_err() {
        spec::restore(&session, before.clone()).await;
    }
    let turns = turns?;
    let Some(first) = turns.first().cloned() else {
        terminal::note(&paint(DIM, "nothing is queued"));
        return Ok(Exit::Done);
    };
    let layout = match (args.json, &schema) {
        (true, _) => Layout::Json,
        (false, Some(_)) => Layout::LastMessage,
        (false, None) => Layout::Streamed,
    };
    let mut screen = Screen::new(layout);
    if session.info().await?.engine != Family::CODEX {
        screen.wait_for_phases();
    }
    let results = see_through(
        service,
        &session,
        turns,
        Watcher::new(session.clone(), screen, policy),
        signals,
    )
    .await?;
    if before.is_some() && exit(&results) != Exit::Done && !has_started(&first).await {
        spec::restore(&session, before).await;
    }
    if let Some((schema, answer)) =
        schema.as_ref().zip(results.first().and_then(|result| result.text.as_ref()))
    {
        warn_unless_it_fits(schema, answer);
    }
    Ok(exit(&results))
}

/// Shows the turns and their sub-agents to the end, then leaves the session to whoever else has work in it.
pub async fn see_through(
    service: &Service,
    session: &Session,
    turns: Vec<Turn>,
    mut watcher: Watcher,
    signals: mpsc::Receiver<Signal>,
) -> Outcome<Vec<TurnResult>> {
    let released = session.release_after_sub_agents();
    tokio::spawn(obey(signals, service.clone(), session.clone(), turns.clone()));
    let results = watcher.watch(turns.clone(), released).await;
    if results.as_ref().is_err_and(|failure| failure.message.is_none()) {
        for turn in turns.iter().rev() {
            interrupt(turn).await?;
        }
        session.release().await;
    } else if results.is_err() {
        mention_queue(session).await;
        return results;
    }
    let results = results?;
    watcher.show_the_rest().await?;
    Ok(results)
}

/// Prompts outlive the program that queued them, so a plain retry would add a second one.
pub async fn mention_queue(session: &Session) {
    if let Ok(info @ SessionInfo { queued: 1.., .. }) = session.info().await {
        terminal::note(&paint(
            DIM,
            &format!("{} still queued; `turnwire stop {}` cancels them", info.queued, info.id),
        ));
    }
}

async fn has_started(turn: &Turn) -> bool {
    turn.events().any(async |event| event.is_ok_and(|event| event.kind() == "turn_start")).await
}

pub fn exit(results: &[TurnResult]) -> Exit {
    results.iter().map(Exit::from).find(|exit| *exit != Exit::Done).unwrap_or(Exit::Done)
}

/// A steering prompt that has joined a turn leaves that turn running, and this says so.
async fn interrupt(turn: &Turn) -> turnwire::Result<()> {
    match turn.interrupt().await {
        Err(error) if error.kind() == turnwire::ErrorKind::Conflict => {
            terminal::note(&paint(DIM, &error.to_string()));
            Ok(())
        }
        outcome => outcome,
    }
}

async fn obey(
    mut signals: mpsc::Receiver<Signal>,
    service: Service,
    session: Session,
    turns: Vec<Turn>,
) {
    let mut presses = 0;
    while let Some(signal) = signals.recv().await {
        presses += 1;
        let (service, session, turns) = (service.clone(), session.clone(), turns.clone());
        // A failure to post is the store's, which the turn's own events report.
        match (signal, presses) {
            (Signal::Terminate, ..=2) => {
                drop(tokio::spawn(async move { service.shutdown().await }))
            }
            (_, 1) => {
                terminal::note(&paint(DIM, " interrupting; press Ctrl-C again to stop"));
                tokio::spawn(async move {
                    match &turns[..] {
                        [turn] if turn.result().await?.is_none() => interrupt(turn).await,
                        // Only its sub-agents are left, and leaving ends them.
                        [_] => {
                            session.release().await;
                            Ok(())
                        }
                        _ => session.interrupt().await,
                    }
                });
            }
            (_, 2) => drop(tokio::spawn(async move { session.stop().await })),
            // The next process to open the store cleans up.
            _ => std::process::exit(Exit::Interrupted as i32),
        }
    }
}

fn prompt(args: &RunFlags, schema: Option<Value>, limits: &Limits) -> Outcome<Option<Prompt>> {
    let text = match args.prompt.as_deref() {
        Some("-") => files::prompt_from_stdin(limits)?,
        Some(text) => text.into(),
        None if !args.attach.is_empty() || !args.skill.is_empty() => String::new(),
        None if args.session.resume.is_none()
            && !args.session.continue_last
            && !io::stdin().is_terminal() =>
        {
            files::prompt_from_stdin(limits)?
        }
        None if args.key.is_some()
            || args.steer
            || args.plan
            || args.effort.is_some()
            || schema.is_some()
            || args.session.unattended.budget.is_some() =>
        {
            return Err(Failure::usage(
                "--key, --steer, --plan, --effort, --output-schema and --budget need a prompt",
            ));
        }
        None => return Ok(None),
    };
    let mut prompt =
        Prompt::text(text).mode(if args.steer { Mode::Steer } else { Mode::Queue }).plan(args.plan);
    prompt = args.skill.iter().fold(prompt, Prompt::skill);
    if let Some(review) = args.review.clone() {
        prompt = prompt.review(review);
    }
    for path in &args.attach {
        prompt = prompt.attach(files::attachment(path, limits)?);
    }
    if let Some(key) = &args.key {
        prompt = prompt.key(key);
    }
    if let Some(effort) = &args.effort {
        prompt = prompt.effort(effort);
    }
    if let Some(schema) = schema {
        prompt = prompt.output_schema(schema);
    }
    Ok(Some(args.session.with_budget(prompt)))
}

/// Codex passes the schema on and checks nothing, and not every provider enforces it.
fn warn_unless_it_fits(schema: &Value, answer: &str) {
    let misfit = match (serde_json::from_str(answer), jsonschema::validator_for(schema)) {
        (Err(error), _) => Some(error.to_string()),
        (Ok(answer), Ok(validator)) => {
            validator.validate(&answer).err().map(|error| error.to_string())
        }
        (Ok(_), Err(_)) => None,
    };
    if let Some(why) = misfit {
        terminal::note(&labelled(
            WARN,
            "note:",
            &format!("the answer does not fit the schema: {why}"),
        ));
    }
}
