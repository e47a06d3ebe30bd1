//! Records the frames that the driver's own tests replay.
//!
//! `TURNWIRE_RECORD_FIXTURES=1 scripts/test recordings` writes them under `fixtures/frames`.

use std::{fs, path::Path};

use turnwire::{Answer, Posture, TurnStatus};

use crate::support::{Lab, in_time};

cases! {
    CODEX: [tools, asks, interrupt, retry]
}

async fn tools(lab: &Lab) {
    let script = "think\nsearch: rust\nplan\nrun: sleep 0.3; echo out; sleep 0.1; exit 3\npatch: a.txt\nstream: 5";
    record(lab, "tools", script, TurnStatus::Completed).await;
}

async fn asks(lab: &Lab) {
    let script = "run-escalated: true\npatch: ../b.txt\nask\nask: secret\npermissions\nmcp: kit.touch\nmcp: kit.form\nsay: done";
    record(lab, "asks", script, TurnStatus::Completed).await;
}

async fn interrupt(lab: &Lab) {
    record(lab, "interrupt", "stream: 9000 0.3", TurnStatus::Interrupted).await;
}

async fn retry(lab: &Lab) {
    record(lab, "retry", "say: part\ncut", TurnStatus::Failed).await;
}

/// Accepts each approval and declines each question, as the replay does.
async fn record(lab: &Lab, name: &str, script: &str, status: TurnStatus) {
    let features = "features.default_mode_request_user_input = true\nfeatures.request_permissions_tool = true\n";
    lab.configure(&format!(
        "{features}{}",
        if name == "asks" { lab.mcp_toml("kit") } else { String::new() }
    ))
    .unwrap();
    let session = lab.session(Posture::Ask).await;
    let turn = session
        .send(turnwire::Prompt::text(script).id("t_recorded".parse().unwrap()))
        .await
        .unwrap();
    let mut events = turn.events();
    while let Some(event) = in_time("an event", events.next()).await {
        match event.unwrap().payload() {
            turnwire::Payload::ApprovalRequest(ask) => {
                let answer =
                    if ask.questions.is_empty() { Answer::accept() } else { Answer::decline() };
                session.answer(ask.id(), answer).await.unwrap();
            }
            turnwire::Payload::TextDelta(_) if status == TurnStatus::Interrupted => {
                turn.interrupt().await.unwrap()
            }
            _ => {}
        }
    }
    assert_eq!(turn.wait().await.unwrap().status, status);
    if std::env::var_os("TURNWIRE_RECORD_FIXTURES").is_some() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/frames");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{name}-{}.txt", lab.engine)), scrubbed(lab)).unwrap();
    }
}

/// The frames, with nothing of this machine left in them.
fn scrubbed(lab: &Lab) -> String {
    let mut text = String::new();
    for (_, is_ours, line) in lab.frames() {
        let mut frame: serde_json::Value = serde_json::from_str(&line).unwrap();
        if let Some(agent) = frame.pointer_mut("/result/userAgent") {
            *agent = agent.as_str().unwrap().split(' ').next().into();
        }
        if let Some(config) =
            frame.pointer_mut("/result/config").and_then(|config| config.as_object_mut())
        {
            config.retain(|key, _| key == "mcp_servers" || key == "model_provider");
            frame["result"]["origins"] = serde_json::json!({});
        }
        text += &format!("{} {frame}\n", if is_ours { '>' } else { '<' });
    }
    let tag = text.split("TURNWIRE_TAG_").nth(1).unwrap().split('"').next().unwrap().to_owned();
    text.replace(&format!("_{tag}"), "")
        .replace(crate::support::TESTKIT, "turnwire-testkit")
        .replace(lab.root().to_str().unwrap(), "/scratch")
        .replace(&lab.model().url(), "http://127.0.0.1:8080")
}
