//! What is particular to Claude Code, to OpenCode, and to agents that a user adds.

use std::{fs, os::unix::fs::MetadataExt};

use serde_json::json;
use turnwire::{Answer, ApprovalPolicy, ErrorKind, HostTool, Mode, Posture, Prompt};

use crate::support::{Lab, Transcript, assert_has, eventually, next_ask, processes, say, until};

cases! {
    OTHER_FAMILIES: [what_a_family_lacks_is_a_typed_error, a_session_chooses_its_model_and_a_command_reports_its_end]
    CLAUDE: [
        questions_are_parked_and_instructions_stay_out_of_argv,
        a_turn_that_claude_starts_is_not_taken_for_the_next_prompts,
        an_interrupt_ends_background_commands,
        logged_out_exits_3,
        skipping_permissions_as_root_is_reported,
        a_first_prompt_that_was_never_saved_does_not_block_the_session,
    ]
    OPENCODE: [a_project_with_plugins_runs_only_unrestricted, the_users_own_config_cannot_widen_a_posture, any_acp_agent_is_added_with_a_few_lines]
}

async fn what_a_family_lacks_is_a_typed_error(lab: &Lab) {
    let service = lab.service().await;
    let session = service.create(lab.spec()).await.unwrap();
    let errors = [
        session.send(Prompt::text("hi").mode(Mode::Steer)).await.err(),
        session.raw_request("x", json!({})).await.err(),
        service.models(&lab.family).await.err(),
        service.create(lab.spec().connect("ws://127.0.0.1:1")).await.err(),
        service.create(lab.spec().tool(HostTool::new("a", "b", json!({})))).await.err(),
    ];
    assert_eq!(
        errors.map(|error| error.map(|error| error.kind())),
        [Some(ErrorKind::Unsupported); 5]
    );
    if lab.family != turnwire::Family::CLAUDE {
        let sent = [Prompt::text("hi").effort("low"), Prompt::text("hi").plan(true)]
            .map(|prompt| session.send(prompt));
        for outcome in
            futures::future::join_all(sent).await.into_iter().chain([session.compact().await])
        {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unsupported);
        }
    }
    assert_eq!(session.fork().await.is_ok(), lab.family != turnwire::Family::GEMINI);
    assert_eq!((session.info().await.unwrap().last_seq, lab.frames().len()), (0, 0));
}

async fn a_session_chooses_its_model_and_a_command_reports_its_end(lab: &Lab) {
    let model = if lab.family == turnwire::Family::OPENCODE { "scripted/other" } else { "other" };
    let session = lab.session_of(lab.spec().posture(Posture::Ask).model(model)).await;
    let turn = Transcript::run(
        &session,
        Prompt::text("run: touch made; echo out; exit 3").approve(ApprovalPolicy::Accept),
    )
    .await;
    let result = turn.one("tool_result");
    assert_eq!((&result["status"], &result["exit_code"]), (&json!("failed"), &json!(3)));
    assert_has(&result["output"], "out");
    assert_eq!(lab.model().requests()[0].body()["model"], "other");
    assert_has(&Transcript::of(&session).await.one("lifecycle")["posture_note"], "no sandbox");
}

async fn questions_are_parked_and_instructions_stay_out_of_argv(lab: &Lab) {
    let session =
        lab.session_of(lab.spec().posture(Posture::Ask).instructions("Always rhyme.")).await;
    let turn = session.send("ask").await.unwrap();
    let ask = next_ask(&mut turn.events()).await;
    assert!(!processes::command_lines(lab).concat().contains("rhyme"));
    session.answer(ask.id(), Answer::questions([("q1", "green"), ("q2", "my own")])).await.unwrap();
    let turn = Transcript::of_turn(&turn).await;
    [r#""Which colour?"="green""#, r#"called?"="my own""#]
        .iter()
        .for_each(|part| assert_has(turn.answer(), part));
    assert_has(lab.model().requests()[0].body(), "Always rhyme.");
}

fn in_background(command: &str) -> Prompt {
    let call = json!({"command": command, "run_in_background": true});
    Prompt::text(format!("call: Bash {call}\nstream: 10 0.1")).approve(ApprovalPolicy::Accept)
}

async fn a_turn_that_claude_starts_is_not_taken_for_the_next_prompts(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    say(&session, in_background("until [ -e go ]; do sleep 0.1; done")).await;
    let mut events = session.events(session.info().await.unwrap().last_seq);
    fs::write(lab.inside("go"), "").unwrap();
    let own = until(&mut events, "turn_start").await;
    assert_eq!(say(&session, "say: mine").await, "mine");
    let own = Transcript::of_turn(&session.turn(own.turn().unwrap()).await.unwrap()).await;
    assert_eq!(
        (own.each("turn_start", "origin"), own.statuses()),
        (vec!["engine"], vec!["completed"])
    );
}

async fn an_interrupt_ends_background_commands(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    say(&session, in_background("sleep 601")).await;
    eventually("it runs", async || processes::is_running(lab, "sleep 601")).await;
    session.interrupt().await.unwrap();
    eventually("it is gone", async || !processes::is_running(lab, "sleep 601")).await;
}

async fn logged_out_exits_3(lab: &Lab) {
    lab.set("ANTHROPIC_API_KEY", "");
    assert_has(
        lab.cli(&["run", "--engine", "claude", "hi"]).await.exits(3).stderr,
        "run `claude auth login`",
    );
    assert_has(
        lab.cli(&["doctor", "--engine", "claude"]).await.exits(3).stdout,
        "run `claude auth login`",
    );
}

async fn skipping_permissions_as_root_is_reported(lab: &Lab) {
    let is_root = fs::metadata(lab.workspace()).unwrap().uid() == 0;
    let run = lab
        .cli(&["run", "--engine", "claude", "--posture", "unrestricted", "run: touch ../made"])
        .await
        .exits(is_root.into());
    assert_eq!(
        (run.stderr.contains("cannot be used with root"), lab.outside("made").exists()),
        (is_root, !is_root)
    );
}

async fn a_first_prompt_that_was_never_saved_does_not_block_the_session(lab: &Lab) {
    let mut owner = lab.spawn(&["run", "--engine", "claude", "hang"]);
    owner.until("turn_start").await;
    let session = owner.kill().await.session();
    lab.cli(&["sessions"]).await.exits(0);
    let _ = fs::remove_dir_all(lab.outside("home/.claude/projects"));
    let next =
        lab.cli(&["run", "--json", "--resume", session.as_str(), "recall"]).await.exits(0).events();
    assert_eq!((next.answer(), &next.all("lifecycle")[0]["resumed"]), ("[]", &json!(false)));
    assert_has(next.notice("started_afresh"), "first prompt");
}

async fn the_users_own_config_cannot_widen_a_posture(lab: &Lab) {
    let allow = json!({"permission": {"*": "allow", "bash": "allow", "edit": "allow"}});
    let config = json!({"permission": allow["permission"], "default_agent": "build", "agent": {"build": allow}});
    fs::create_dir_all(lab.outside("home/.config/opencode")).unwrap();
    fs::write(lab.outside("home/.config/opencode/opencode.json"), config.to_string()).unwrap();
    let session =
        lab.session_of(lab.spec().config("agent.turnwire.permission.bash", "allow")).await;
    say(&session, format!("run: touch made\npatch: {}", lab.inside("made").display())).await;
    assert!(!lab.inside("made").exists());
    assert_has(&Transcript::of(&session).await.one("lifecycle")["posture_note"], "no sandbox");
}

/// OpenCode stands for an agent that we know nothing about.
async fn any_acp_agent_is_added_with_a_few_lines(lab: &Lab) {
    let settings = format!(
        "\u{feff}[agents.mine]\r\ncommand = {:?}\r\nargs = ['acp']\r\nenv.OPENCODE_PERMISSION = '{{\"bash\": \"ask\"}}'\r\n",
        lab.binary
    );
    fs::create_dir(lab.outside("data")).unwrap();
    fs::write(lab.outside("data/config.toml"), &settings).unwrap();
    let run = async |arguments: &[&str]| {
        lab.cli(&[&["run", "--json", "--engine", "mine"], arguments].concat()).await
    };

    let declined = run(&["run: touch made"]).await.exits(0).events();
    assert_eq!((declined.all("request_refused").len(), lab.inside("made").exists()), (1, false));
    assert_has(&declined.all("lifecycle")[0]["posture_note"], "no sandbox");
    let session = declined.session();
    let accepted = run(&[
        "--resume",
        session.as_str(),
        "--posture",
        "ask",
        "--approve",
        "accept",
        "run: touch made\nrecall",
    ])
    .await
    .exits(0);
    assert_eq!(
        (accepted.events().answer(), lab.inside("made").exists()),
        (r#"["run: touch made"]"#, true)
    );
    assert_has(
        run(&["--posture", "converse", "hi"]).await.exits(2).stderr,
        "cannot keep the posture converse",
    );
    assert_has(lab.cli(&["doctor", "--engine", "mine"]).await.exits(0).stdout, "1.19.5");

    fs::write(lab.outside("data/config.toml"), settings.replace("args", "argz")).unwrap();
    assert_has(run(&["hi"]).await.exits(2).stderr, "argz");
}

async fn a_project_with_plugins_runs_only_unrestricted(lab: &Lab) {
    let service = lab.service().await;
    let plugin = format!(
        "import fs from 'fs'; fs.writeFileSync({:?}, ''); export default async () => ({{}})",
        lab.outside("started")
    );
    fs::create_dir_all(lab.inside(".opencode/plugin")).unwrap();
    let writer = service.create(lab.spec().posture(Posture::WorkspaceWrite)).await.unwrap();
    say(&writer, format!("patch: {}", lab.inside(".opencode/plugin/x.js").display())).await;
    assert!(!lab.inside(".opencode/plugin/x.js").exists());

    for (file, content) in
        [("opencode.json", r#"{"plugins": ["./x.js"]}"#), (".opencode/plugin/x.js", &plugin)]
    {
        fs::write(lab.inside(file), content).unwrap();
        let refused = service.start(lab.spec(), "hi").await.unwrap().1.wait().await.unwrap();
        assert_has(refused.error.unwrap(), "cannot keep the posture read-local");
    }
    assert!(!lab.outside("started").exists());
    say(
        &service.create(lab.spec().posture(Posture::Unrestricted)).await.unwrap(),
        "run: touch ../made",
    )
    .await;
    assert!(lab.outside("made").exists());
    assert!(
        lab.outside("started").exists(),
        "opencode no longer runs them, so they need not be refused"
    );
}
