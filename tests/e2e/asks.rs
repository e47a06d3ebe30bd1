//! Approvals, questions and refusals, judged by what happens on disk.

use std::{fs, path::Path};

use serde_json::json;
use turnwire::{
    Answer, ApprovalPolicy, Ask, AskType, Decision, ErrorKind, Posture, Prompt, Session,
    SessionSpec,
};

use crate::support::{Lab, Transcript, assert_has, next_ask, say};

cases! {
    CODEX: [
        a_command_runs_only_if_accepted,
        a_file_changes_only_if_accepted,
        an_mcp_tool_runs_only_if_accepted,
        accepting_for_the_session_asks_once_and_saves_nothing,
        cancel_ends_the_turn,
        a_bad_or_second_answer_changes_nothing,
        every_question_is_asked_and_answered,
        a_policy_answers_unattended,
        what_cannot_be_answered_is_refused_and_the_turn_goes_on,
        what_the_caller_can_answer_is_parked_except_secrets,
    ]
}

fn spec(lab: &Lab) -> SessionSpec {
    lab.spec()
        .posture(Posture::Ask)
        .config("mcp_servers.kit", lab.mcp_server())
        .config("mcp_servers.kit.required", true)
        .config("features.default_mode_request_user_input", true)
        .config("features.request_permissions_tool", true)
}

pub async fn answered(
    session: &Session,
    prompt: &str,
    answer: impl Into<Answer>,
) -> (Ask, Transcript) {
    let turn = session.send(prompt).await.unwrap();
    let ask = next_ask(&mut turn.events()).await;
    assert_eq!(session.open_asks().await.unwrap(), std::slice::from_ref(&ask));
    session.answer(ask.id(), answer).await.unwrap();
    (ask, Transcript::of_turn(&turn).await)
}

async fn happens_only_if_accepted(lab: &Lab, prompt: &str, effect: &Path) -> Ask {
    let session = lab.session_of(spec(lab)).await;
    let (_, declined) = answered(&session, prompt, Answer::decline()).await;
    assert_eq!((declined.statuses(), effect.exists()), (vec!["completed"], false));
    let (ask, accepted) = answered(&session, prompt, Answer::accept()).await;
    assert_eq!((accepted.statuses(), effect.exists()), (vec!["completed"], true));
    assert_eq!(
        accepted.one("approval_resolved"),
        &json!({"id": ask.id(), "by": "user", "decision": "accept"})
    );
    assert_eq!(accepted.one("tool_call")["id"].as_str(), ask.tool_call.as_deref());
    ask
}

async fn a_command_runs_only_if_accepted(lab: &Lab) {
    let ask =
        happens_only_if_accepted(lab, "run-escalated: touch ../made", &lab.outside("made")).await;
    assert_eq!((ask.kind, ask.cwd.as_deref()), (AskType::Command, lab.workspace().to_str()));
    assert_has(ask.command.unwrap(), "touch ../made");
    assert!(!lab.codex_home().join("rules").exists());
}

async fn a_file_changes_only_if_accepted(lab: &Lab) {
    let file = lab.outside("patched");
    let ask = happens_only_if_accepted(lab, &format!("patch: {}", file.display()), &file).await;
    assert_eq!(ask.kind, AskType::FileChange);
    assert_eq!(
        ask.diff.unwrap(),
        format!("--- /dev/null\n+++ {}\n@@ -0,0 +1 @@\n+hello\n", file.display())
    );
}

async fn an_mcp_tool_runs_only_if_accepted(lab: &Lab) {
    assert_eq!(
        happens_only_if_accepted(lab, "mcp: kit.touch", &lab.outside("touched")).await.kind,
        AskType::Tool
    );
}

async fn accepting_for_the_session_asks_once_and_saves_nothing(lab: &Lab) {
    let settings = fs::read(lab.codex_home().join("config.toml")).unwrap();
    let session = lab.session_of(spec(lab)).await;
    answered(&session, "mcp: kit.touch", Decision::AcceptForSession).await;
    say(&session, "mcp: kit.touch").await;
    assert_eq!(fs::read_to_string(lab.outside("touched")).unwrap(), "touched\ntouched\n");
    assert_eq!(fs::read(lab.codex_home().join("config.toml")).unwrap(), settings);
}

async fn cancel_ends_the_turn(lab: &Lab) {
    let session = lab.session_of(spec(lab)).await;
    for prompt in ["run-escalated: touch ../touched\nhang", "mcp: kit.touch\nhang"] {
        assert_eq!(
            answered(&session, prompt, Decision::Cancel).await.1.statuses(),
            ["interrupted"]
        );
    }
    assert!(!lab.outside("touched").exists());
}

async fn a_bad_or_second_answer_changes_nothing(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    let turn = session.send("run-escalated: echo ran >> ../log").await.unwrap();
    let ask = next_ask(&mut turn.events()).await;
    let written =
        || lab.frames().iter().filter(|frame| frame.1 && frame.2.contains("\"result\"")).count();

    let error = session.answer(ask.id(), Answer::tool_output("x")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert_has(error, "takes a decision alone");
    assert_eq!(
        session.answer(&"a_0".parse().unwrap(), Answer::accept()).await.unwrap_err().kind(),
        ErrorKind::AskClosed
    );
    assert_eq!((session.open_asks().await.unwrap().len(), written()), (1, 0));

    let (first, second) = tokio::join!(
        session.answer(ask.id(), Answer::accept()),
        session.answer(ask.id(), Answer::accept())
    );
    assert_eq!(
        Vec::from_iter(
            [first, second].into_iter().filter_map(Result::err).map(|error| error.kind())
        ),
        [ErrorKind::AskClosed]
    );
    turn.wait().await.unwrap();
    let last_seq = session.info().await.unwrap().last_seq;
    assert_eq!(
        session.answer(ask.id(), Answer::decline()).await.unwrap_err().kind(),
        ErrorKind::AskClosed
    );
    assert_eq!((session.info().await.unwrap().last_seq, written()), (last_seq, 1));
    assert_eq!(fs::read_to_string(lab.outside("log")).unwrap(), "ran\n");
}

async fn every_question_is_asked_and_answered(lab: &Lab) {
    let session = lab.session_of(spec(lab)).await;
    let (ask, turn) =
        answered(&session, "ask", Answer::questions([("colour", "green"), ("name", "Ada Λ")]))
            .await;
    assert_eq!(
        Vec::from_iter(ask.questions.iter().map(|question| &question.id)),
        ["colour", "name"]
    );
    assert_eq!((&*ask.questions[0].options[1].label, ask.questions[1].free_text), ("blue", true));
    assert_has(turn.answer(), r#""colour":{"answers":["green"]}"#);
    assert_has(turn.answer(), r#""name":{"answers":["Ada Λ"]}"#);
}

async fn a_policy_answers_unattended(lab: &Lab) {
    let session = lab.session_of(spec(lab)).await;
    let script = || Prompt::text("run-escalated: touch ../made\nask");
    let declined = Transcript::run(&session, script().approve(ApprovalPolicy::Decline)).await;
    assert_eq!(
        (declined.each("approval_resolved", "decision"), lab.outside("made").exists()),
        (vec!["decline"; 2], false)
    );
    let accepted = Transcript::run(&session, script().approve(ApprovalPolicy::Accept)).await;
    assert_eq!(
        (accepted.each("approval_resolved", "decision"), lab.outside("made").exists()),
        (vec!["accept", "decline"], true)
    );
    assert_eq!(accepted.each("approval_resolved", "by"), ["policy"; 2]);
}

async fn what_cannot_be_answered_is_refused_and_the_turn_goes_on(lab: &Lab) {
    let session = lab.session_of(spec(lab)).await;
    for (prompt, method, model_reads) in [
        ("mcp: kit.form", "mcpServer/elicitation/request", "decline"),
        ("mcp: kit.url", "mcpServer/elicitation/request", "decline"),
        ("permissions", "item/permissions/requestApproval", r#""network":null"#),
        ("ask: secret", "item/tool/requestUserInput", r#"{"answers":{}}"#),
    ] {
        let turn = Transcript::run(&session, prompt).await;
        assert_eq!(
            (&turn.one("request_refused")["method"], turn.all("approval_request").len()),
            (&json!(method), 0)
        );
        assert_has(turn.answer(), model_reads);
    }
}

async fn what_the_caller_can_answer_is_parked_except_secrets(lab: &Lab) {
    let declared = [AskType::Form, AskType::Url, AskType::Permissions, AskType::Question];
    let session =
        lab.session_of(declared.into_iter().fold(spec(lab), SessionSpec::can_answer)).await;
    let (form, turn) =
        answered(&session, "mcp: kit.form", Answer::form(json!({"name": "Ada"}))).await;
    assert_eq!(form.input.unwrap()["required"], json!(["name"]));
    assert_has(turn.answer(), "Ada");
    let (url, turn) = answered(&session, "mcp: kit.url", Answer::accept()).await;
    assert_eq!(url.url.as_deref(), Some("https://example.invalid/"));
    assert_has(turn.answer(), "accept");
    assert_has(
        answered(&session, "permissions", Answer::accept()).await.1.answer(),
        r#""enabled":true"#,
    );
    assert_has(
        &Transcript::run(&session, "ask: secret").await.one("request_refused")["reason"],
        "secret",
    );
}
