//! `turnwire demo`: the real codex, a scripted model and a scratch folder.

use turnwire::{
    ApprovalPolicy, Config, Family, InstallScope, Posture, Prompt, Service, Session, TurnStatus,
    testkit::Rig,
};

use crate::{
    args::DemoFlags,
    exit::{Exit, Failure, Outcome},
    install,
    screen::{Layout, Screen},
    signals,
    terminal::{self, BOLD, DIM, GOOD, labelled, paint},
    watch::Watcher,
};

const CODEWORD: &str = "marzipan";
const FILE: &str = "approved.txt";

pub async fn demo(config: &Config, args: &DemoFlags) -> Outcome {
    if let Err(missing) = config.locate(&Family::CODEX) {
        terminal::note(&terminal::visible(&missing.to_string()));
        if !args.yes && !terminal::is_interactive() {
            return Err(Failure::new(
                Exit::NoEngine,
                "`turnwire demo --yes` installs it in the data folder",
            ));
        }
        install::with_consent(config, &Family::CODEX, InstallScope::DataDir, args.yes)?;
    }
    let rig = Rig::new(Family::CODEX, config.locate(&Family::CODEX)?)?;
    // A model that codex knows draws no warning. The scripted one answers to any name.
    let spec = rig.spec().posture(Posture::Ask).model("gpt-5.5");
    terminal::print(
        "This is the real codex, but the model is scripted: it only obeys directives such as `say:`.",
    )?;
    terminal::print(
        "No account is used, nothing leaves this machine, and the scratch folder is deleted afterwards.",
    )?;

    let mut signals = signals::listen()?;
    let mut service = Service::open(rig.config()).await?;
    let tour = async {
        let session = service.create(spec).await?;
        before_restart(&rig, &session).await?;
        heading("3. A restart")?;
        service.shutdown().await;
        service = Service::open(rig.config()).await?;
        let session = service.session(session.id()).await?;
        let events = session.transcript(0, usize::MAX).await?.len();
        terminal::print(&format!(
            "Codex has exited. The store was opened again, and still has all {events} events."
        ))?;
        after_restart(&session).await
    };
    let outcome = tokio::select! {
        outcome = tour => outcome,
        _ = signals.recv() => Ok(Exit::Interrupted),
    };
    service.shutdown().await;
    if matches!(outcome, Ok(Exit::Done)) {
        terminal::print(&paint(
            DIM,
            "\nFor a real model, run `turnwire login`, then `turnwire chat`.",
        ))?;
    }
    outcome
}

async fn before_restart(rig: &Rig, session: &Session) -> Outcome<()> {
    heading("1. A streamed answer")?;
    turn(session, &format!("The codeword is {CODEWORD}.\nstream: 24 0.04")).await?;
    heading("2. An approval")?;
    turn(session, &format!("run-escalated: echo hello > {FILE}\nsay: Done.")).await?;
    let exists = if rig.workspace().join(FILE).exists() { "exists" } else { "does not exist" };
    Ok(terminal::print(&format!("On disk, {FILE} {exists}."))?)
}

async fn after_restart(session: &Session) -> Outcome {
    heading("4. The resumed memory")?;
    if !turn(session, "recall").await?.contains(CODEWORD) {
        return Err(Failure::new(Exit::Failed, "the model did not see the earlier messages"));
    }
    terminal::print(&paint(
        GOOD,
        &format!(
            "A new codex process gave the model the earlier messages, with the codeword {CODEWORD}."
        ),
    ))?;
    Ok(Exit::Done)
}

async fn turn(session: &Session, text: &str) -> Outcome<String> {
    text.lines().try_for_each(|line| terminal::print(&labelled(BOLD, "›", line)))?;
    let policy =
        if terminal::is_interactive() { ApprovalPolicy::Ask } else { ApprovalPolicy::Accept };
    let turn = session.send(Prompt::text(text).approve(policy)).await?;
    match Watcher::new(session.clone(), Screen::new(Layout::Streamed), policy)
        .watch(vec![turn], std::future::ready(()))
        .await?
        .pop()
    {
        Some(result)
            if matches!(result.status, TurnStatus::Completed | TurnStatus::Interrupted) =>
        {
            Ok(result.text.unwrap_or_default())
        }
        _ => {
            Err(Failure::new(Exit::Failed, "the demo cannot go on; `turnwire doctor` may tell why"))
        }
    }
}

fn heading(text: &str) -> std::io::Result<()> {
    terminal::print(&format!("\n{}", paint(BOLD, text)))
}
