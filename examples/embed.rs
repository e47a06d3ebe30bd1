//! Embeds a session: streams one turn, and decides its approvals.
//!
//! Run it with `cargo run --example embed -- "fix the build"`. Its test needs no account:
//! `TEST_CODEX=path/to/codex cargo test --example embed`.

use std::{collections::HashMap, error::Error, io::Write};

use turnwire::{
    Answer, AskType, Config, Family, Payload, Posture, Service, SessionSpec, TurnStatus,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let prompt = std::env::args().nth(1).ok_or("give a prompt")?;
    // Keep the store outside the folder that the agent may write in.
    let service = Service::open(Config::new(Config::default_data_dir()?)).await?;
    let outcome =
        converse(&service, SessionSpec::new(Family::CODEX, "."), &prompt, &mut std::io::stdout())
            .await;
    service.shutdown().await;
    outcome
}

/// Lets the agent leave its sandbox for `git status`, and for nothing else.
async fn converse(
    service: &Service,
    spec: SessionSpec,
    prompt: &str,
    out: &mut impl Write,
) -> Result<(), Box<dyn Error>> {
    let (session, turn) = service.start(spec.posture(Posture::Ask), prompt).await?;
    let (mut events, mut shown) = (turn.events(), HashMap::new());
    while let Some(event) = events.next().await {
        match event?.payload() {
            Payload::TextDelta(delta) => {
                *shown.entry(delta.id.clone()).or_insert(0) += delta.text.len();
                write!(out, "{}", delta.text)?;
            }
            // A message may come with only some of its deltas, or none.
            Payload::Text(message) => {
                let rest = message.text.get(shown.remove(&message.id).unwrap_or(0)..);
                writeln!(out, "{}", rest.unwrap_or_default())?;
            }
            Payload::ApprovalRequest(ask) if session.awaits_answer(ask).await? => {
                let words = ask.command.as_deref().and_then(|command| command.split_once(' '));
                let is_status = words.is_some_and(|(shell, rest)| {
                    shell.starts_with("/bin/")
                        && ["-c 'git status'", "-lc 'git status'"].contains(&rest)
                });
                let answer = if ask.kind == AskType::Command && is_status {
                    Answer::accept()
                } else {
                    Answer::decline()
                };
                session.answer(ask.id(), answer).await?;
            }
            _ => {}
        }
        out.flush()?;
    }
    // A turn that fails is a result, not an error.
    let result = turn.wait().await?;
    match result.status {
        TurnStatus::Completed => Ok(()),
        status => Err(format!("{status}: {}", result.error.unwrap_or_default()).into()),
    }
}

#[tokio::test]
async fn only_git_status_leaves_the_sandbox() -> Result<(), Box<dyn Error>> {
    let rig = turnwire::testkit::Rig::new(Family::CODEX, std::env::var("TEST_CODEX")?)?;
    let (service, mut out) = (Service::open(rig.config()).await?, Vec::new());
    let script = "run-escalated: touch made\nrun-escalated: git status\nsay: done";
    converse(&service, rig.spec(), script, &mut out).await?;
    assert!(converse(&service, rig.spec(), "fail: 400", &mut out).await.is_err());
    service.shutdown().await;

    assert_eq!(out, b"done\n");
    assert!(!rig.workspace().join("made").exists());
    assert!(rig.model().requests()[2].body().to_string().contains("not a git repository"));
    Ok(())
}
