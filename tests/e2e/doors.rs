//! `turnwire acp` and `turnwire mcp`, driven by the protocols' official clients and by real engines.

use std::{path::Path, time::Duration};

use serde_json::{Value, json};
use turnwire::{Family, Posture, testkit::Rig};

use crate::support::{Engine, Lab, TURNWIRE, Transcript, assert_has, say};

cases! {
    CURRENT_USERS: [an_editor_works_with_each_engine, an_editor_dies_and_loads_its_session]
    NEWEST: [
        an_ask_is_answered_elsewhere_and_its_card_ends,
        an_editors_commands_servers_questions_and_mistakes,
        an_editor_shares_its_sessions_with_others,
        a_client_is_held_to_its_bounds,
        a_client_meets_a_long_answer_a_sub_agent_and_a_hold,
        only_a_person_or_a_rule_answers_an_agents_ask,
        codex_hands_a_task_to_claude_code,
    ]
    PROVIDERS: [a_client_hands_work_to_each_engine]
    DELEGATORS: [agents_nest_only_as_deeply_as_allowed]
    STAND_IN: [an_editor_has_many_sessions_and_a_long_one, bad_frames_and_flags_are_refused]
}

async fn play(lab: &Lab, script: &str, scene: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut node = lab.command("node");
    node.arg(root.join("tests/doors").join(script)).arg(scene);
    node.env("NODE_PATH", root.join("target/web-tools/node_modules"))
        .env("IMAGE", root.join("fixtures/green.png"));
    node.envs([("TURNWIRE", TURNWIRE), ("ENGINE", lab.family.as_str())]);
    let output =
        tokio::time::timeout(Duration::from_secs(200), node.output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{:.5000}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(output.stdout, b"played\n");
}

async fn an_editor_works_with_each_engine(lab: &Lab) {
    lab.dirty_project().await;
    play(lab, "acp.cjs", "work").await;
    assert!(lab.model().requests().iter().any(|request| !request.media().is_empty()));
}

async fn an_editor_dies_and_loads_its_session(lab: &Lab) {
    play(lab, "acp.cjs", "return").await;
}

async fn an_ask_is_answered_elsewhere_and_its_card_ends(lab: &Lab) {
    let api = lab.serve(&[]).await;
    lab.set("URL", format!("http://{}", api.address));
    play(lab, "acp.cjs", "elsewhere").await;
    api.stop().await;
}

async fn an_editors_commands_servers_questions_and_mistakes(lab: &Lab) {
    lab.add_skill("workspace", "greet");
    lab.set("SERVER", lab.mcp_server().to_string());
    play(lab, "acp.cjs", "extras").await;
    assert!(
        ["The body of greet.", "look at /my file /unsaved", "unsaved words"]
            .iter()
            .all(|text| lab.model_saw(text))
    );
    assert!(lab.outside("touched").exists());
}

async fn an_editor_shares_its_sessions_with_others(lab: &Lab) {
    lab.dirty_project().await;
    lab.set("SERVER", lab.mcp_server().to_string());
    play(lab, "acp.cjs", "shared").await;
    assert!(!lab.model_saw("mcp__kit") && lab.model_saw("say: wider"));
}

async fn a_client_meets_a_long_answer_a_sub_agent_and_a_hold(lab: &Lab) {
    play(lab, "mcp.cjs", "overrun").await;
}

async fn an_editor_has_many_sessions_and_a_long_one(lab: &Lab) {
    play(lab, "acp.cjs", "many").await;
}

async fn bad_frames_and_flags_are_refused(lab: &Lab) {
    let frames = b"{\"cut\n\xff\n\r\n[]\n{\"id\":9,\"result\":1}\n{\"id\":\"a\",\"method\":\"session/prompt\"}\r\n{\"id\":1,\"method\":\"initialize\"}\n";
    let replies = lab.cli_with_stdin(&["acp"], frames).await.exits(0).events().0;
    let codes = Vec::from_iter(replies.iter().map(|reply| reply["error"]["code"].as_i64()));
    assert_eq!(codes, [Some(-32700), Some(-32700), Some(-32602), None]);
    for door in ["acp", "mcp"] {
        lab.cli(&[door]).await.exits(0);
        assert_has(lab.cli(&[door, "--continue"]).await.exits(2).stderr, "the client chooses");
        let too_wide = [door, "--posture", "ask", "--max-posture", "converse"];
        assert_has(lab.cli(&too_wide).await.exits(2).stderr, "needs --max-posture ask");
    }
}

async fn a_client_hands_work_to_each_engine(lab: &Lab) {
    lab.dirty_project().await;
    play(lab, "mcp.cjs", "work").await;
}

async fn a_client_is_held_to_its_bounds(lab: &Lab) {
    play(lab, "mcp.cjs", "bounds").await;
}

async fn only_a_person_or_a_rule_answers_an_agents_ask(lab: &Lab) {
    play(lab, "mcp.cjs", "asks").await;
}

/// The settings that the manual gives, with the rig's variables.
fn add_server(
    lab: &Lab,
    flags: &[&str],
    variables: impl IntoIterator<Item = (String, std::ffi::OsString)>,
) {
    let variables =
        Vec::from_iter(variables.into_iter().map(|(name, value)| (name, json!(value.to_str()))));
    let (arguments, pairs) = (
        json!([&["mcp"], flags].concat()),
        variables.iter().map(|(name, value)| format!("{name} = {value}")),
    );
    let server = format!(
        "[mcp_servers.turnwire]\ncommand = {TURNWIRE:?}\nargs = {arguments}\ndefault_tools_approval_mode = \"approve\"\nenv = {{ {} }}",
        Vec::from_iter(pairs).join(", ")
    );
    lab.configure(&server).unwrap();
    let server =
        json!({"command": TURNWIRE, "args": arguments, "env": Value::from_iter(variables)});
    lab.put("home/.claude.json", json!({"mcpServers": {"turnwire": server}}));
}

async fn codex_hands_a_task_to_claude_code(lab: &Lab) {
    let binary = format!(
        "{}/target/engines/{}/node_modules/.bin/claude",
        env!("CARGO_MANIFEST_DIR"),
        Engine::Claude.release()
    );
    let claude = Rig::new_in("/var/tmp", Family::CLAUDE, binary).unwrap();
    let mut variables = claude.environment();
    variables.insert("TURNWIRE_DATA_DIR".into(), lab.outside("data").into());
    add_server(lab, &[], variables);
    lab.write("riddle", "the answer is mauve\n");
    let task = json!({"engine": "claude", "prompt": format!("call: Read {}", json!({"file_path": lab.inside("riddle")}))});

    let printed = lab
        .command(&lab.binary)
        .args(["exec", "--skip-git-repo-check", &format!("call: mcp__turnwire.start_agent {task}")])
        .output()
        .await
        .unwrap();
    assert_has(String::from_utf8_lossy(&printed.stdout), "the answer is mauve");
    assert_eq!((claude.model().requests().len(), claude.model().refused().len()), (2, 0));
    let started = lab.cli(&["sessions", "--json", "--meta", "started_by=mcp"]).await.json();
    assert_eq!(
        (&started[0]["engine"], &started[0]["posture"]),
        (&json!("claude"), &json!("read-local"))
    );
    crate::support::eventually("all have gone", async || {
        crate::support::processes::ids(lab).is_empty()
    })
    .await;
}

async fn agents_nest_only_as_deeply_as_allowed(lab: &Lab) {
    lab.set("IS_SANDBOX", "1");
    let tool = if lab.family == Family::CLAUDE {
        "mcp__turnwire__start_agent"
    } else {
        "mcp__turnwire.start_agent"
    };
    // Each agent would hand the task on for ever.
    lab.model().when("Pass it on", format!("call: {tool} {}", json!({"prompt": "Pass it on"})));
    for (depth, in_all) in [("1", 1), ("2", 3)] {
        let flags = [
            "--engine",
            lab.family.as_str(),
            "--max-posture",
            "unrestricted",
            "--posture",
            "unrestricted",
            "--max-depth",
            depth,
        ];
        add_server(lab, &flags, lab.environment());
        let session = lab.session(Posture::Unrestricted).await;
        assert_has(say(&session, "Pass it on").await, "nested as deeply as --max-depth allows");
        session.stop().await.unwrap();
        let started = lab.cli(&["sessions", "--json", "--meta", "started_by=mcp"]).await.json();
        assert_eq!(started.as_array().unwrap().len(), in_all, "{}", Transcript::of(&session).await);
    }
}
