//! What holds for both engines that speak the Agent Client Protocol.

use std::{fs, time::SystemTime};

use serde_json::{Value, json};
use turnwire::{ApprovalPolicy, Family, Posture, Prompt};

use crate::support::{Lab, Transcript, assert_has, say};

cases! {
    ACP: [
        an_edit_is_shown_against_the_file_on_disk,
        a_command_has_its_folder_and_messages_have_phases,
        added_folders_and_the_network_widen_workspace_write,
        a_file_named_in_a_prompt_stays_text,
        a_providers_refusal_gets_its_code_and_sentence,
        a_stream_that_is_always_cut_fails_the_turn,
    ]
}

/// The directive that calls the engine's own tool for this job.
pub fn call(lab: &Lab, opencode: (&str, Value), gemini: (&str, Value)) -> String {
    let (tool, input) = if lab.family == Family::GEMINI { gemini } else { opencode };
    format!("call: {tool} {input}\n")
}

pub fn read(lab: &Lab, path: &str) -> String {
    call(lab, ("read", json!({"filePath": path})), ("read_file", json!({"file_path": path})))
}

/// All that the model was last sent.
pub fn last_request(lab: &Lab) -> String {
    lab.model().requests().pop().unwrap().body().to_string()
}

pub fn accepting(script: impl Into<String>) -> Prompt {
    Prompt::text(script).approve(ApprovalPolicy::Accept)
}

/// The diff of each edit, without its first two lines. An ask must show the same.
pub fn hunks(turn: &Transcript) -> Vec<&str> {
    let diffs = Vec::from_iter(
        turn.all("tool_call").into_iter().filter_map(|call| call["input"]["diff"].as_str()),
    );
    let asked = turn.each("approval_request", "diff");
    assert!(asked.is_empty() || asked == diffs, "{turn}");
    diffs.into_iter().map(|diff| diff.splitn(3, '\n').last().unwrap()).collect()
}

async fn an_edit_is_shown_against_the_file_on_disk(lab: &Lab) {
    let numbered = String::from_iter((1..=20).map(|line| match line {
        6 | 18 => "    old\n".into(),
        _ => format!("    line {line}\n"),
    }));
    let script = call(
        lab,
        (
            "edit",
            json!({"filePath": "code.py", "oldString": "old", "newString": "new", "replaceAll": true}),
        ),
        (
            "replace",
            json!({"file_path": "code.py", "old_string": "old", "new_string": "new", "allow_multiple": true, "instruction": "Rename."}),
        ),
    ) + "patch: notes.txt\nsay: done";
    for posture in [Posture::Ask, Posture::WorkspaceWrite, Posture::Unrestricted] {
        lab.write("code.py", &numbered);
        lab.write("notes.txt", "before\n");
        let session = lab.session(posture).await;
        let turn = Transcript::run(&session, accepting(&*script)).await;
        let hunk = |at: u32, after: &str| {
            format!(
                "     line {}\n     line {}\n     line {}\n-    old\n+    new\n{after}",
                at - 3,
                at - 2,
                at - 1
            )
        };
        let renamed = format!(
            "@@ -3,7 +3,7 @@\n{}@@ -15,6 +15,6 @@\n{}",
            hunk(6, "     line 7\n     line 8\n     line 9\n"),
            hunk(18, "     line 19\n     line 20\n")
        );
        assert_eq!(hunks(&turn), [&renamed, "@@ -1 +1 @@\n-before\n+hello\n"], "{turn}");
        assert_eq!(turn.all("approval_request").len(), if posture == Posture::Ask { 2 } else { 0 });
        assert_eq!(lab.read("code.py"), numbered.replace("old", "new"));
        session.stop().await.unwrap();
    }
}

async fn a_command_has_its_folder_and_messages_have_phases(lab: &Lab) {
    fs::create_dir(lab.inside("sub")).unwrap();
    let command = call(
        lab,
        ("bash", json!({"command": "touch made", "workdir": "sub"})),
        (
            "run_shell_command",
            json!({"command": "touch made", "dir_path": "sub", "description": "Make it"}),
        ),
    );
    let script = format!("say: Looking.\n{command}say: Done.");
    let turn = Transcript::run(&lab.session(Posture::Ask).await, accepting(script)).await;
    let folder = json!(lab.inside("sub"));
    assert_eq!(
        (&turn.one("tool_call")["input"]["cwd"], &turn.one("approval_request")["cwd"]),
        (&folder, &folder)
    );
    assert!(lab.inside("sub/made").exists());
    assert_eq!(
        (turn.each("text", "phase"), turn.answer()),
        (vec!["commentary", "answer"], "Done.")
    );
    assert_eq!(turn.all("notice").len(), 0, "{turn}");
}

async fn added_folders_and_the_network_widen_workspace_write(lab: &Lab) {
    lab.write("../added/given.txt", "walnut");
    lab.write("../other/kept.txt", "pecan");
    let path = |name| lab.outside(name).display().to_string();
    let patches = ["added/made", "added/.git/made", "other/made"]
        .map(|name| format!("patch: {}\n", path(name)));
    let script = read(lab, &path("added/given.txt"))
        + &read(lab, &path("other/kept.txt"))
        + &patches.concat();
    for is_wide in [false, true] {
        let spec = lab.spec().posture(Posture::WorkspaceWrite);
        let spec = if is_wide { spec.add_dir(lab.outside("added")).network(true) } else { spec };
        let session = lab.session_of(spec).await;
        say(&session, &*script).await;
        let request = last_request(lab);
        let has_web =
            lab.model().requests().pop().unwrap().tools().iter().any(|tool| tool.contains("fetch"));
        assert_eq!(
            [request.contains("walnut"), lab.outside("added/made").exists(), has_web],
            [is_wide; 3]
        );
        assert!(!request.contains("pecan") && !lab.outside("other/made").exists());
        assert!(!lab.outside("added/.git/made").exists());
        session.stop().await.unwrap();
    }
}

async fn a_file_named_in_a_prompt_stays_text(lab: &Lab) {
    lab.write("secret.txt", "walnut");
    let session = lab.session(Posture::Converse).await;
    for prompt in ["what is in @secret.txt", "@secret.txt", "$about", "/about"] {
        assert_eq!(say(&session, prompt).await, "ok");
        assert!(
            lab.history().pop().unwrap().ends_with(prompt) && !last_request(lab).contains("walnut")
        );
    }
}

async fn a_providers_refusal_gets_its_code_and_sentence(lab: &Lab) {
    let refusals: &[(u16, &str, &str, Option<u64>)] = if lab.family == Family::GEMINI {
        &[
            (
                400,
                "The input token count (9) exceeds the maximum number of tokens allowed (8).",
                "context_full",
                None,
            ),
            (400, "API key not valid. Please pass a valid API key.", "unauthorized", None),
            (429, "You exceeded your current quota. Please retry in 2s.", "rate_limited", Some(2)),
            (
                429,
                "You have exhausted your capacity on this model. Your quota will reset after 2h.",
                "quota_spent",
                Some(7200),
            ),
        ]
    } else {
        &[
            (401, "Incorrect API key provided.", "unauthorized", None),
            (402, "Insufficient credits. Add more.", "quota_spent", None),
            (429, "Rate limit reached. Please try again in 2s.", "rate_limited", Some(2)),
            (429, "You exceeded your current quota, please check your plan.", "quota_spent", None),
        ]
    };
    for &(status, sentence, code, wait) in refusals {
        let session = lab.session(Posture::ReadLocal).await;
        let body = json!({"error": {"code": status, "message": sentence}});
        let turn =
            Transcript::run(&session, format!("reject: {status} retry-after-ms=300 {body}")).await;
        let result = turn.one("turn_result");
        assert_eq!(result["code"], code, "{turn}");
        assert!(result["error"].as_str().unwrap().starts_with(sentence), "{turn}");
        let reset =
            result["resets_at"].as_str().map(|date| humantime::parse_rfc3339(date).unwrap());
        let left = reset
            .map(|reset| reset.duration_since(SystemTime::now()).unwrap_or_default().as_secs());
        assert_eq!(
            left.zip(wait).map(|(left, wait)| left.abs_diff(wait) < 30),
            wait.map(|_| true),
            "{turn}"
        );
        if code == "rate_limited" {
            assert_has(turn.notice("retrying"), sentence);
        }
        session.stop().await.unwrap();
    }
}

async fn a_stream_that_is_always_cut_fails_the_turn(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let turn = Transcript::run(&session, "say: half\ncut").await;
    assert_eq!(turn.one("turn_result")["code"], "model_failed", "{turn}");
    assert_has(turn.notice("retrying"), "stream ended");
    assert!(lab.model().requests().len() < 12 && turn.all("thought").is_empty(), "{turn}");
    assert_eq!(say(&session, "say: whole").await, "whole");
}
