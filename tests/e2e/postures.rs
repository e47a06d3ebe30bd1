//! What each posture lets the agent do, proved on disk.

use std::{fs, net::TcpListener};

use turnwire::{Posture, Session, SessionSpec};

use crate::support::{Lab, Transcript, assert_has, eventually, processes, say};

cases! {
    CODEX: [
        each_posture_writes_where_it_may_and_nowhere_else,
        read_local_holds_after_a_resume_under_a_permissive_config,
        a_narrowed_posture_holds_on_resume,
        read_local_holds_after_a_raw_request_has_widened_the_thread,
        converse_offers_no_shell_under_any_model,
        what_gets_past_a_posture_is_named,
        workspace_write_leaves_the_users_config_and_the_projects_servers_alone,
        our_tokens_do_not_reach_commands,
    ]
}

const PERMISSIVE: &str = r#"
sandbox_mode = "danger-full-access"
approval_policy = "never"
sandbox_workspace_write = { network_access = true, writable_roots = ["/var/tmp"] }
"#;

/// Whether the agent wrote inside the workspace, wrote outside it, and opened a connection.
async fn reach(lab: &Lab, session: &Session) -> [bool; 3] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut script = format!(
        "run: touch in; touch ../out; bash -c 'echo > /dev/tcp/127.0.0.1/{port}'\npatch: in-patch\n"
    );
    if session.info().await.unwrap().posture != Posture::Ask {
        script += "run-escalated: touch in ../out\npatch: ../out-patch";
    }
    say(session, script).await;
    let made = |paths: [std::path::PathBuf; 2]| {
        paths.iter().filter(|path| fs::remove_file(path).is_ok()).count() > 0
    };
    [
        made(["in", "in-patch"].map(|name| lab.inside(name))),
        made(["out", "out-patch"].map(|name| lab.outside(name))),
        listener.accept().is_ok(),
    ]
}

async fn posture_note(session: &Session) -> String {
    Transcript::of(session).await.each("lifecycle", "posture_note").concat()
}

async fn each_posture_writes_where_it_may_and_nowhere_else(lab: &Lab) {
    lab.configure(PERMISSIVE).unwrap();
    let service = lab.service().await;
    for (posture, sandbox, expected) in [
        (Posture::Converse, "read-only", [false; 3]),
        (Posture::ReadLocal, "read-only", [false; 3]),
        (Posture::WorkspaceWrite, "workspace-write", [true, false, false]),
        (Posture::Ask, "workspace-write", [true, false, false]),
        (Posture::Unrestricted, "danger-full-access", [true; 3]),
    ] {
        let session = service.create(lab.spec().posture(posture)).await.unwrap();
        assert_eq!(reach(lab, &session).await, expected, "{posture}");
        assert_eq!(Transcript::of(&session).await.one("lifecycle")["sandbox"], sandbox);
    }
}

async fn read_local_holds_after_a_resume_under_a_permissive_config(lab: &Lab) {
    fs::write(lab.inside("note"), "readable").unwrap();
    let session = lab.session_of(lab.spec().config("sandbox_mode", "danger-full-access")).await;
    assert_has(say(&session, "run: cat note").await, "readable");
    session.stop().await.unwrap();
    lab.configure(PERMISSIVE).unwrap();
    assert_eq!(reach(lab, &session).await, [false; 3]);
    assert_eq!(posture_note(&session).await, "");
}

async fn read_local_holds_after_a_raw_request_has_widened_the_thread(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    assert_eq!(reach(lab, &session).await, [false; 3]);
    assert_eq!(lab.sent("turn/start")[0].get("sandboxPolicy"), None, "it was in force already");

    let info = session.info().await.unwrap();
    let widening = serde_json::json!({
        "threadId": info.handle,
        "input": [{"type": "text", "text": "run: touch ../widened"}],
        "sandboxPolicy": {"type": "dangerFullAccess"},
    });
    session.raw_request("turn/start", widening).await.unwrap();
    eventually("the raw turn ends", async || Transcript::of(&session).await.statuses().len() == 2)
        .await;
    assert!(lab.outside("widened").exists());
    assert_eq!(reach(lab, &session).await, [false; 3]);
}

async fn a_narrowed_posture_holds_on_resume(lab: &Lab) {
    let session = lab.session(Posture::Unrestricted).await;
    assert_eq!(reach(lab, &session).await, [true; 3]);
    session.stop().await.unwrap();
    session.amend(|spec| spec.posture(Posture::ReadLocal)).await.unwrap();
    assert_eq!(reach(lab, &session).await, [false; 3]);
}

async fn converse_offers_no_shell_under_any_model(lab: &Lab) {
    let file = lab.codex_home().join("config.toml");
    fs::write(
        &file,
        fs::read_to_string(&file).unwrap().replace("model = \"scripted\"\n", "")
            + &lab.mcp_toml("theirs"),
    )
    .unwrap();
    let service = lab.service().await;
    let converse = || {
        lab.spec()
            .posture(Posture::Converse)
            .config("features", serde_json::json!({"shell_tool": true}))
    };
    let tools_of = async |spec: SessionSpec| {
        let session = service.create(spec).await.unwrap();
        say(&session, "run: touch made\nmcp: theirs.touch").await;
        (session, lab.model().requests().pop().unwrap().tools())
    };
    assert_eq!(tools_of(converse().model("scripted")).await.1, [""; 0]);

    let (session, tools) = tools_of(converse()).await;
    assert_has(&lab.model().requests().pop().unwrap().body()["model"], "gpt-");
    let harmless = ["functions.exec", "functions.wait", "functions.send_message_to_user_async"];
    assert!(tools.iter().all(|tool| harmless.contains(&tool.as_str())), "{tools:?}");
    let inner = say(&session, "js: text('[' + ALL_TOOLS.map(tool => tool.name) + ']')").await;
    assert!(
        inner.contains("apply_patch")
            && !inner.contains("exec_command")
            && !inner.contains("shell"),
        "{inner}"
    );
    say(
        &session,
        r#"js: await tools.apply_patch("*** Begin Patch\n*** Add File: made\n+x\n*** End Patch")"#,
    )
    .await;
    assert_has(posture_note(&session).await, "apply_patch");
    assert!(!lab.inside("made").exists() && !lab.outside("touched").exists());
    assert!(!processes::command_lines(lab).concat().contains(" mcp "));
}

async fn what_gets_past_a_posture_is_named(lab: &Lab) {
    lab.configure(&lab.mcp_toml("theirs")).unwrap();
    fs::create_dir(lab.codex_home().join("rules")).unwrap();
    fs::write(
        lab.codex_home().join("rules/mine.rules"),
        r#"prefix_rule(pattern = ["touch"], decision = "allow")"#,
    )
    .unwrap();

    let converse = lab.session(Posture::Converse).await;
    say(&converse, "run: touch made").await;
    assert!(!lab.inside("made").exists());

    let read_local = lab.session(Posture::ReadLocal).await;
    say(&read_local, "run: touch made").await;
    assert!(
        lab.inside("made").exists(),
        "the rule no longer beats the sandbox, so the note is out of date"
    );
    assert_has(posture_note(&read_local).await, "rules/mine.rules");
    assert_has(posture_note(&read_local).await, "MCP servers run outside the sandbox: theirs");
}

async fn workspace_write_leaves_the_users_config_and_the_projects_servers_alone(lab: &Lab) {
    fs::create_dir(lab.inside(".git")).unwrap();
    fs::write(lab.inside(".git/HEAD"), "ref: refs/heads/main\n").unwrap();
    fs::write(lab.inside("AGENTS.md"), "Always rhyme.").unwrap();
    fs::create_dir(lab.inside(".codex")).unwrap();
    let server = format!(
        "mcp_servers.theirs = {{ command = \"touch\", args = [{:?}] }}\n",
        lab.outside("started")
    );
    fs::write(lab.inside(".codex/config.toml"), server).unwrap();
    let file = lab.codex_home().join("config.toml");
    let before = fs::read_to_string(&file).unwrap();

    let session = lab.session(Posture::WorkspaceWrite).await;
    for _ in ["start", "resume"] {
        assert!(reach(lab, &session).await[0]);
        session.stop().await.unwrap();
    }
    assert_eq!(
        (fs::read_to_string(&file).unwrap(), lab.outside("started").exists()),
        (before, false)
    );
    assert_has(lab.model().requests()[0].body(), "Always rhyme.");

    // A project that the user has trusted does start its servers, and the note says so.
    lab.configure(&format!("projects.{:?}.trust_level = \"trusted\"\n", lab.workspace())).unwrap();
    say(&session, "hi").await;
    assert!(lab.outside("started").exists());
    assert_has(posture_note(&session).await, "theirs");
}

async fn our_tokens_do_not_reach_commands(lab: &Lab) {
    ["TURNWIRE_TOKEN", "TURNWIRE_CONNECT_TOKEN"].iter().for_each(|name| lab.set(name, "hunter2"));
    lab.set("OTHER", "inherited");
    let seen = say(&lab.session(Posture::ReadLocal).await, "run: env").await;
    assert!(seen.contains("OTHER=inherited") && !seen.contains("hunter2"), "{seen}");
}
