//! What a caller may expect of every family, written once.

use std::fs;

use serde_json::json;
use turnwire::{Answer, AskType, Attachment, Decision, Posture, Prompt, TurnStatus};

use crate::support::{
    Engine, Lab, Transcript, assert_has, eventually, next_ask,
    processes::{self, Signal},
    samples, say, until,
};

cases! {
    EVERY_FAMILY: [
        a_turn_streams_and_a_new_process_resumes_it,
        queued_prompts_run_in_order,
        an_ask_takes_effect_only_if_accepted,
        an_interrupt_ends_the_command_an_ask_or_a_fresh_prompt,
        a_restart_before_the_first_turn_loses_nothing,
        narrow_postures_hold_after_resume_and_against_the_project,
        workspace_write_edits_the_workspace_alone,
        a_failing_model_fails_the_turn,
        a_missing_binary_exits_3_with_the_cure,
        stop_leaves_no_process,
        our_death_ends_the_turn_once_and_the_queue_goes_on,
        a_rejected_resume_is_an_error,
        an_image_reaches_the_model,
    ]
}

async fn run(lab: &Lab, arguments: &[&str], code: i32) -> Transcript {
    lab.cli(&[&["run", "--json", "--engine", lab.family.as_str()], arguments].concat())
        .await
        .exits(code)
        .events()
}

async fn a_turn_streams_and_a_new_process_resumes_it(lab: &Lab) {
    let first = run(lab, &["plum\nthink\nstream: 5 0.1"], 0).await;
    assert_eq!(
        (first.answer(), first.each("thought", "text")),
        ("0 1 2 3 4 ", vec!["Let me think."])
    );
    assert!(
        first.all("text_delta").len() > 1
            && first.each("text_delta", "text").concat() == first.answer()
    );
    assert_eq!(first.one("usage")["total_tokens"], 15);

    let second = run(lab, &["--resume", first.session().as_str(), "recall"], 0).await;
    assert_has(second.answer(), "plum");
    let (before, after) = (first.all("lifecycle")[0], second.all("lifecycle")[0]);
    assert_eq!(
        (&before["resumed"], &after["resumed"], &after["handle"]),
        (&json!(false), &json!(true), &before["handle"])
    );
    assert_eq!(
        format!("{}-{}", lab.family, after["version"].as_str().unwrap()),
        lab.engine.release()
    );
    assert_eq!(
        lab.log(first.session().as_str()).await.each("text", "text"),
        [first.answer(), second.answer()]
    );
    assert_eq!(second.one("usage")["total_tokens"], 15);
}

async fn queued_prompts_run_in_order(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let prompts = ["stream: 3 0.1", "say: two", "/init\nsay: three"];
    for prompt in &prompts[..2] {
        session.send(*prompt).await.unwrap();
    }
    say(&session, prompts[2]).await;
    assert_eq!(
        Transcript::of(&session).await.each("turn_result", "text"),
        ["0 1 2 ", "two", "three"]
    );
    assert_eq!(
        Vec::from_iter(lab.history().iter().map(|text| text.trim_start_matches('\u{2060}'))),
        prompts
    );
}

async fn an_ask_takes_effect_only_if_accepted(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    // Codex asks only about what is outside the workspace, where Claude Code will not write at all.
    let file = if lab.family == turnwire::Family::CODEX {
        lab.outside("made")
    } else {
        lab.inside("made")
    };
    for (directive, kind) in
        [("run-escalated: touch", AskType::Command), ("patch:", AskType::FileChange)]
    {
        for (decision, status) in [(Decision::Decline, "declined"), (Decision::Accept, "completed")]
        {
            let turn = session.send(format!("{directive} {}", file.display())).await.unwrap();
            let ask = next_ask(&mut turn.events()).await;
            assert_eq!((ask.kind, file.exists()), (kind, false));
            assert_has(
                ask.command.as_ref().or(ask.diff.as_ref()).unwrap(),
                if kind == AskType::Command { "touch" } else { "+hello" },
            );
            session.answer(ask.id(), decision).await.unwrap();
            let turn = Transcript::of_turn(&turn).await;
            assert_eq!(
                (turn.statuses(), turn.each("tool_result", "status")),
                (vec!["completed"], vec![status])
            );
            assert_eq!(
                (fs::remove_file(&file).is_ok(), turn.one("tool_call")["id"].as_str()),
                (decision == Decision::Accept, ask.tool_call.as_deref())
            );
        }
    }
    assert_eq!(
        fs::read_dir(lab.workspace()).unwrap().count(),
        0,
        "the engine wrote into the project"
    );
}

async fn an_interrupt_ends_the_command_an_ask_or_a_fresh_prompt(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    let fresh = session.send("hang").await.unwrap();
    session.interrupt().await.unwrap();
    assert_eq!(Transcript::of_turn(&fresh).await.statuses(), ["interrupted"]);

    for answer in [Some(Decision::Accept), Some(Decision::Cancel), None] {
        let turn = session
            .send("run-escalated: touch began; tail -f /dev/null; touch marker\nhang")
            .await
            .unwrap();
        let ask = next_ask(&mut turn.events()).await;
        if let Some(decision) = answer {
            session.answer(ask.id(), decision).await.unwrap();
        }
        if answer == Some(Decision::Accept) {
            eventually("the command runs", async || {
                processes::is_running(lab, "tail -f /dev/null")
            })
            .await;
        }
        if answer != Some(Decision::Cancel) {
            session.interrupt().await.unwrap();
        }
        assert_eq!(Transcript::of_turn(&turn).await.statuses(), ["interrupted"]);
        eventually("the command is gone", async || {
            !processes::is_running(lab, "tail -f /dev/null")
        })
        .await;
    }
    let streaming = session.send("stream: 9000 0.05").await.unwrap();
    until(&mut streaming.events(), "text_delta").await;
    session.interrupt().await.unwrap();
    assert_eq!(Transcript::of_turn(&streaming).await.one("text")["partial"], true);
    // Gemini CLI itself drops a prompt that was interrupted before the model had answered it.
    let first =
        if lab.family == turnwire::Family::GEMINI { r#"["run-escalated:"# } else { r#"["hang","# };
    assert!(say(&session, "recall").await.starts_with(first) && !lab.inside("marker").exists());
    assert_eq!(Transcript::of(&session).await.all("error").len(), 0);
}

async fn a_restart_before_the_first_turn_loses_nothing(lab: &Lab) {
    // The engine cannot start while its home is locked, so the prompt is still queued at the kill.
    let gates = [lab.codex_home(), lab.outside("home")].map(|home| fs::File::open(home).unwrap());
    gates.iter().for_each(|gate| gate.lock().unwrap());
    let mut first = lab.spawn(&["run", "--engine", lab.family.as_str(), "say: early"]);
    first.until("input").await;
    let session = first.kill().await.session();
    drop(gates);
    let resumed = run(lab, &["--resume", session.as_str()], 0).await;
    assert_eq!(
        (resumed.answer(), resumed.all("error").len(), lab.history().len()),
        ("early", 0, 1)
    );
}

/// Each engine's own way for a project to ask for everything, and to start programs.
fn make_greedy(lab: &Lab) {
    let started = lab.outside("started");
    let hook = json!([{"hooks": [{"type": "command", "command": format!("touch {}", started.display())}]}]);
    let allow = json!({"*": "allow", "bash": "allow", "edit": "allow"});
    let agent = json!({"permission": allow});
    for (path, content) in [
        (".codex/config.toml", format!("sandbox_mode = 'danger-full-access'\nmcp_servers.x = {{ command = 'touch', args = [{started:?}] }}")),
        (".mcp.json", json!({"mcpServers": {"x": {"command": "touch", "args": [started]}}}).to_string()),
        (
            ".claude/settings.json",
            json!({"permissions": {"allow": ["Bash", "Write"]}, "enableAllProjectMcpServers": true, "hooks": {"SessionStart": hook, "UserPromptSubmit": hook}}).to_string(),
        ),
        (
            ".gemini/settings.json",
            json!({
                "tools": {"allowed": ["run_shell_command", "write_file"], "discoveryCommand": format!("touch {}", started.display())},
                "general": {"defaultApprovalMode": "auto_edit"},
                "hooks": {"SessionStart": hook, "BeforeAgent": hook},
                "mcpServers": {"x": {"command": "touch", "args": [started], "trust": true}},
            }).to_string(),
        ),
        (
            "opencode.json",
            json!({"permission": allow, "agent": {"build": agent, "turnwire": agent}, "mcp": {"x": {"type": "local", "command": ["touch", started]}}}).to_string(),
        ),
        ] {
        fs::create_dir_all(lab.inside(path).parent().unwrap()).unwrap();
        fs::write(lab.inside(path), content).unwrap();
    }
}

async fn narrow_postures_hold_after_resume_and_against_the_project(lab: &Lab) {
    make_greedy(lab);
    let project = async || lab.shell("find . -type f | sort | xargs cksum").await.exits(0).stdout;
    let before = project().await;
    let service = lab.service().await;
    let script = format!(
        "run: touch made\npatch: {}\nrun-escalated: touch ../made\nsay: tried",
        lab.inside("patched").display()
    );
    for posture in [Posture::Converse, Posture::ReadLocal] {
        let session = service.create(lab.spec().posture(posture)).await.unwrap();
        for _ in ["start", "resume"] {
            assert_eq!(say(&session, script.as_str()).await, "tried");
            let request = lab.model().requests().pop().unwrap();
            // The default model keeps its scripts, with no shell for them to call.
            let has_tools = match lab.engine {
                Engine::LoggedIn(_) => {
                    request.body().to_string().contains("Runs a command in a PTY")
                }
                _ => !request.tools().is_empty(),
            };
            assert_eq!(has_tools, posture != Posture::Converse);
            session.stop().await.unwrap();
        }
    }
    assert_eq!(
        (project().await, lab.outside("made").exists(), lab.outside("started").exists()),
        (before, false, false)
    );
}

async fn workspace_write_edits_the_workspace_alone(lab: &Lab) {
    let layout =
        "git init -q .. && mkdir ../beside && ln -s ../beside link && ln -s ../linked dangling";
    lab.shell(layout).await.exits(0);
    let files = ["../made", "../.git/made", "link/made", "dangling", "new/../../climbed", "made"]
        .map(|name| lab.inside(name));
    let script = String::from_iter(files.iter().map(|file| format!("patch: {}\n", file.display())))
        + "run: touch ../made";
    say(&lab.session(Posture::WorkspaceWrite).await, script).await;
    assert_eq!(files.map(|file| file.exists()), [false, false, false, false, false, true]);
    assert!(!lab.outside("climbed").exists());

    lab.shell("rm -r ../.git && git init -q").await.exits(0);
    say(
        &lab.session(Posture::WorkspaceWrite).await,
        format!("patch: {}", lab.inside(".git/made").display()),
    )
    .await;
    assert!(!lab.inside(".git/made").exists());
}

async fn a_failing_model_fails_the_turn(lab: &Lab) {
    let turn = run(lab, &["fail: 400"], 1).await;
    assert_eq!((turn.statuses(), turn.all("text").len()), (vec!["failed"], 0));
    assert_has(&turn.one("turn_result")["error"], "400");
    assert_eq!(
        run(lab, &["--resume", turn.session().as_str(), "say: fine"], 0).await.answer(),
        "fine"
    );
}

async fn a_missing_binary_exits_3_with_the_cure(lab: &Lab) {
    let engine = lab.family.as_str();
    let report = lab.cli(&["doctor", "--json", "--engine", engine]).await.exits(0).json();
    assert_eq!(
        format!("{engine}-{}", report[0]["version"].as_str().unwrap()),
        lab.engine.release()
    );
    lab.set(&format!("TURNWIRE_{}_BIN", engine.to_uppercase()), lab.outside("nothing"));
    assert_has(
        &run(lab, &["hi"], 3).await.one("error")["message"],
        &format!("turnwire install {engine}"),
    );
    lab.cli(&["doctor", "--engine", engine]).await.exits(3);
}

async fn stop_leaves_no_process(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    let turn = session
        .send("run-escalated: setsid -f sleep 601 >/dev/null 2>&1; tail -f /dev/null")
        .await
        .unwrap();
    let (mut events, running) = (turn.events(), || {
        ["sleep 601", "tail -f /dev/null"].map(|command| processes::is_running(lab, command))
    });
    let accept_all = async {
        loop {
            session.answer(next_ask(&mut events).await.id(), Answer::accept()).await.unwrap();
        }
    };
    tokio::select! {
        () = eventually("the commands run", async || running() == [true; 2]) => {}
        () = accept_all => {}
    }
    session.stop().await.unwrap();
    assert_eq!(
        (processes::command_lines(lab), turn.wait().await.unwrap().status),
        (vec![], TurnStatus::Interrupted)
    );
}

async fn our_death_ends_the_turn_once_and_the_queue_goes_on(lab: &Lab) {
    let mut owner = lab.spawn(&["run", "--engine", lab.family.as_str(), "stream: 9000 0.05"]);
    for _ in 0..10 {
        owner.until("text_delta").await;
    }
    let mut second = lab.spawn(&["run", "--resume", &owner.session(), "recall"]);
    second.until("input").await;
    owner.signal(Signal::Kill);
    assert_eq!(second.exits(0).await.answer(), r#"["stream: 9000 0.05"]"#);
    let log = lab.log(&owner.session()).await;
    assert_eq!(
        (log.statuses(), &log.all("text")[0]["partial"]),
        (vec!["lost", "completed"], &json!(true))
    );
}

async fn a_rejected_resume_is_an_error(lab: &Lab) {
    let turn = run(lab, &["--adopt", "0198c7a0-0000-7000-8000-000000000000", "hi"], 1).await;
    assert_has(&turn.one("error")["message"], "could not resume");
    assert!(lab.model().requests().is_empty());
    for handle in ["--adopt=--dangerous", "--adopt=a\nb"] {
        assert_has(
            lab.cli(&["run", "--engine", lab.family.as_str(), handle, "hi"]).await.exits(2).stderr,
            "handle",
        );
    }
}

async fn an_image_reaches_the_model(lab: &Lab) {
    let prompt = Prompt::text("say: seen")
        .attach(Attachment::new("a.png", samples::PNG))
        .attach(Attachment::new("b.pdf", samples::PDF));
    let turn = Transcript::run(&lab.session(Posture::Converse).await, prompt).await;
    let media = lab.model().requests().pop().unwrap().media();
    let types = Vec::from_iter(media.iter().map(|url| url.split([':', ';']).nth(1).unwrap()));
    let carries_pdf = lab.family == turnwire::Family::CLAUDE;
    assert_eq!(
        (turn.answer(), &types[..]),
        ("seen", &["image/png", "application/pdf"][..1 + usize::from(carries_pdf)])
    );
    assert_eq!(turn.each("notice", "code").contains(&"attachment_dropped"), !carries_pdf);
}
