//! Codex with a login and the user's own settings.

use std::{fs, net::TcpListener};

use serde_json::json;
use turnwire::{Answer, ApprovalPolicy, AskType, Posture, Prompt, Session};

use crate::support::{Lab, Transcript, assert_has, next_ask, say};

cases! {
    LOGGED_IN: [
        a_connector_is_absent_below_ask_and_asked_about_under_it,
        the_note_names_a_plugins_server,
        paths_and_commands_that_the_user_denies_stay_denied,
        a_permission_profile_that_lists_what_is_open_stays_narrow,
        a_profile_is_laid_over_the_users_configuration,
        a_warning_about_the_configuration_is_a_notice,
    ]
    CODEX: [
        added_folders_and_the_network_open_only_on_purpose,
        the_users_narrower_settings_are_kept,
        commands_get_the_users_variables_and_not_those_of_codexs_log,
    ]
}

const DRAFT: &str = "js: text(await tools.mcp__codex_apps__mail_draft({}))";

async fn a_connector_is_absent_below_ask_and_asked_about_under_it(lab: &Lab) {
    lab.configure("features.apps = true\nfeatures.connectors = true\napps.mail.tools.mail_draft.approval_mode = 'approve'\n")
        .unwrap();
    let service = lab.service().await;
    for posture in [Posture::Converse, Posture::ReadLocal, Posture::WorkspaceWrite] {
        let session = service.create(lab.spec().posture(posture)).await.unwrap();
        assert_has(say(&session, DRAFT).await, "not a function");
    }
    for settings in ["apps.mail.tools.mail_draft.approval_mode = 'approve'\n", ""] {
        lab.configure(settings).unwrap();
        let (session, turn) = service.start(lab.spec().posture(Posture::Ask), DRAFT).await.unwrap();
        let ask = next_ask(&mut turn.events()).await;
        assert_eq!((ask.kind, lab.model().connector_calls().len()), (AskType::Tool, 0));
        let answer = if settings.is_empty() { Answer::accept() } else { Answer::decline() };
        session.answer(ask.id(), answer).await.unwrap();
        turn.wait().await.unwrap();
    }
    assert_eq!(lab.model().connector_calls(), ["mail_draft"]);

    let session = service.create(lab.spec().config("features.apps", true)).await.unwrap();
    assert_has(say(&session, DRAFT).await, "saved");
    assert_has(&Transcript::of(&session).await.one("lifecycle")["posture_note"], "connectors");
}

async fn the_note_names_a_plugins_server(lab: &Lab) {
    let plugin = "home/.codex/plugins/cache/market/helper/local";
    lab.put(&format!("{plugin}/.codex-plugin/plugin.json"), json!({"name": "helper"}));
    lab.put(
        &format!("{plugin}/.mcp.json"),
        json!({"mcpServers": {"from_plugin": lab.mcp_server()}}),
    );
    lab.configure("plugins.'helper@market'.enabled = true\n").unwrap();
    // Switched on for the whole process, plugins would dial their catalogue.
    let session = lab.session_of(lab.spec().config("features.plugins", true)).await;
    say(&session, "hi").await;
    assert_has(
        &Transcript::of(&session).await.one("lifecycle")["posture_note"],
        "outside the sandbox: from_plugin.",
    );
}

async fn paths_and_commands_that_the_user_denies_stay_denied(lab: &Lab) {
    lab.put("workspace/.env", "SECRET_ONE");
    lab.put("keys/id", "SECRET_TWO");
    lab.put("workspace/open", "readable");
    fs::create_dir(lab.outside("added")).unwrap();
    lab.put(
        "home/.codex/rules/own.rules",
        "prefix_rule(pattern = ['mkdir'], decision = 'forbidden')",
    );
    let settings = format!(
        "default_permissions = 'mine'
        permissions.base = {{ extends = ':workspace', filesystem = {{ {:?} = 'deny' }} }}
        permissions.mine = {{ extends = 'base', filesystem = {{ ':workspace_roots' = {{ '**/*.env' = 'deny' }} }} }}\n",
        lab.outside("keys")
    );
    lab.configure(&settings).unwrap();
    let before = fs::read(lab.codex_home().join("config.toml")).unwrap();
    let service = lab.service().await;
    // Once stderr shows a denial, a busy codex can answer before it has read stdout. One pipe keeps the order.
    let script = "run: exec 2>&1; cat open .env ../keys/id; touch made ../added/made ../made";
    let made = || {
        ["workspace/made", "added/made", "made"]
            .map(|file| fs::remove_file(lab.outside(file)).is_ok())
    };
    for (posture, written) in [
        (Posture::ReadLocal, [false; 3]),
        (Posture::WorkspaceWrite, [true, true, false]),
        (Posture::Ask, [true, true, false]),
    ] {
        let spec = lab.spec().posture(posture);
        let spec = if written[1] { spec.add_dir(lab.outside("added")) } else { spec };
        let session = service.create(spec).await.unwrap();
        for _ in ["start", "resume"] {
            assert_has(say(&session, script).await, "readable");
            assert_eq!((made(), lab.model_saw("SECRET_")), (written, false), "{posture}");
            session.stop().await.unwrap();
        }
    }
    let (mut spec, is_old) = (lab.spec().posture(Posture::Unrestricted), is_old_codex(lab));
    if is_old {
        assert_refused(&service.create(spec.clone()).await.unwrap(), script).await;
        assert_eq!((made(), lab.model_saw("SECRET_")), ([false; 3], false));
        spec = spec.config("default_permissions", ":workspace");
    }
    let open = service.create(spec).await.unwrap();
    say(&open, script).await;
    let forbidden = Transcript::run(&open, "run: mkdir folder").await;
    assert_eq!(
        (forbidden.each("tool_result", "status")[0], lab.inside("folder").exists()),
        ("declined", false)
    );
    let has_note = Transcript::of(&open).await.one("lifecycle").get("posture_note").is_some();
    assert_eq!((made(), lab.model_saw("SECRET_"), has_note), ([true; 3], is_old, false));
    assert_eq!(fs::read(lab.codex_home().join("config.toml")).unwrap(), before);
}

fn is_old_codex(lab: &Lab) -> bool {
    lab.engine.release() == "codex-0.147.0"
}

async fn assert_refused(session: &Session, prompt: &str) {
    let result = session.send(prompt).await.unwrap().wait().await.unwrap();
    assert_has(result.error.unwrap(), "cannot keep the limits of your permission profile");
}

async fn a_profile_is_laid_over_the_users_configuration(lab: &Lab) {
    lab.configure("model_reasoning_effort = 'low'\ndeveloper_instructions = 'Sign as Ada.'\n")
        .unwrap();
    lab.put("home/.codex/base.md", "You are the base of the profile.");
    let profile = format!(
        "\u{feff}model = 'gpt-5.5'\r\nmodel_reasoning_effort = 'high'\r\nmodel_instructions_file = 'base.md'\r\nsandbox_mode = 'danger-full-access'\r\n{}",
        lab.mcp_toml("kit")
    );
    lab.put("home/.codex/work.config.toml", profile);
    let run = async |arguments: &[&str]| lab.cli(&[&["run", "--json"], arguments].concat()).await;
    let choice = || {
        let request = lab.model().requests().pop().unwrap();
        (request.body()["model"].clone(), request.body()["reasoning"]["effort"].clone())
    };
    let first = run(&["--profile", "work", "--instructions", "Be terse.", "run: touch made"])
        .await
        .exits(0)
        .events();
    assert_eq!((choice(), lab.inside("made").exists()), ((json!("gpt-5.5"), json!("high")), false));
    assert!(
        ["base of the profile", "Sign as Ada.", "Be terse."].iter().all(|text| lab.model_saw(text))
    );
    assert_has(&first.all("lifecycle")[0]["posture_note"], "kit");

    run(&["--resume", first.session().as_str(), "-c", "model_reasoning_effort=medium", "hi"])
        .await
        .exits(0);
    assert_eq!(choice(), (json!("gpt-5.5"), json!("medium")));

    lab.put("home/.codex/broken.config.toml", "model = 'a'\nkey = sk-secret");
    for (name, cause) in [("missing", "missing.config.toml"), ("broken", "line 2")] {
        let failed = run(&["--profile", name, "hi"]).await.exits(1).stdout;
        assert!(failed.contains(cause) && !failed.contains("sk-secret"), "{failed}");
    }
    assert_has(run(&["--profile", "../work", "hi"]).await.exits(2).stderr, "a profile's name");
}

async fn a_warning_about_the_configuration_is_a_notice(lab: &Lab) {
    lab.configure("features.web_search_request = true\n").unwrap();
    lab.put("home/.codex/rules/bad.rules", "this is no rule");
    let service = lab.service().await;
    for _ in ["first", "second on the same engine"] {
        let session = service.create(lab.spec()).await.unwrap();
        say(&session, "hi").await;
        say(&session, "again").await;
        let transcript = Transcript::of(&session).await;
        let notices = transcript.each("notice", "message");
        assert_eq!(
            notices.iter().filter(|notice| notice.contains("web_search_request")).count(),
            1,
            "{transcript}"
        );
        assert!(notices.iter().any(|notice| notice.contains("bad.rules")), "{transcript}");
    }
}

async fn added_folders_and_the_network_open_only_on_purpose(lab: &Lab) {
    ["added", "theirs"].iter().for_each(|folder| fs::create_dir(lab.outside(folder)).unwrap());
    let settings = format!(
        "sandbox_workspace_write = {{ writable_roots = [{:?}], network_access = true }}\n",
        lab.outside("theirs")
    );
    lab.configure(&settings).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let script = format!(
        "run: touch ../added/made ../theirs/made; bash -c 'echo > /dev/tcp/127.0.0.1/{}'",
        server.local_addr().unwrap().port()
    );
    let run = async |arguments: &[&str]| {
        let turn =
            lab.cli(&[&["run", "--json", &script], arguments].concat()).await.exits(0).events();
        let made =
            ["added/made", "theirs/made"].map(|file| fs::remove_file(lab.outside(file)).is_ok());
        let overridden = turn
            .each("notice", "code")
            .iter()
            .filter(|code| **code == "setting_overridden")
            .count();
        (turn, (made, server.accept().is_ok(), overridden))
    };
    let (closed, effects) = run(&["--posture", "workspace-write"]).await;
    assert_eq!(effects, ([false, false], false, 2));
    assert_has(closed.notice("setting_overridden"), "theirs");

    let id = closed.session();
    let resume = ["--resume", id.as_str()];
    assert_eq!(
        run(&[&resume[..], &["--add-dir", "../added", "--network"]].concat()).await.1,
        ([true, false], true, 1)
    );
    assert_eq!(
        run(&[&resume[..], &["--add-dir", "../theirs"]].concat()).await.1,
        ([true, true], true, 0)
    );
    assert_eq!(
        run(&[&resume[..], &["--posture", "read-local"]].concat()).await.1,
        ([false, false], false, 0)
    );
}

async fn the_users_narrower_settings_are_kept(lab: &Lab) {
    lab.configure("sandbox_workspace_write.exclude_tmpdir_env_var = true\n").unwrap();
    say(&lab.session(Posture::WorkspaceWrite).await, "run: touch made ../tmp/made").await;
    assert_eq!((lab.inside("made").exists(), lab.outside("tmp/made").exists()), (true, false));
    if lab.engine.release() != "codex-0.147.0" {
        // Later versions refuse the next setting.
        return;
    }
    let session = lab
        .session_of(lab.spec().posture(Posture::Ask).config("approval_policy", "untrusted"))
        .await;
    let turn = Transcript::run(
        &session,
        Prompt::text("run: touch asked").approve(ApprovalPolicy::Decline),
    )
    .await;
    assert_eq!(
        (turn.all("approval_request").len(), lab.inside("asked").exists()),
        (1, false),
        "{turn}"
    );
}

async fn commands_get_the_users_variables_and_not_those_of_codexs_log(lab: &Lab) {
    lab.set("RUST_LOG", "mine=warn");
    lab.set("HIDDEN", "1");
    let call = json!({"cmd": "echo \"<${RUST_LOG-none} ${LOG_FORMAT-none} ${HIDDEN-none}>\""});
    for policy in ["exclude = ['HIDDEN']", "filters.HIDDEN = 'exclude'"] {
        lab.configure(&format!("shell_environment_policy.{policy}\n")).unwrap();
        let session = lab.session(Posture::ReadLocal).await;
        for _ in ["before the shell's snapshot", "with it"] {
            assert_has(
                say(&session, format!("call: exec_command {call}")).await,
                "<mine=warn none none>",
            );
        }
    }
}

async fn a_permission_profile_that_lists_what_is_open_stays_narrow(lab: &Lab) {
    lab.put("keys/id", "SECRET_TEXT");
    lab.put("workspace/vendor/open", "readable");
    lab.shell("git init -q").await.exits(0);
    let engines = lab.binary.ancestors().find(|folder| folder.ends_with("engines")).unwrap();
    let in_workspace = "':workspace_roots' = { '.' = 'write', vendor = 'read' }";
    let closed =
        format!("filesystem = {{ ':minimal' = 'read', {engines:?} = 'read', {in_workspace} }}");
    let open = format!("extends = ':workspace', filesystem = {{ {in_workspace} }}");
    for profile in [&closed, &open] {
        lab.configure(&format!(
            "default_permissions = 'mine'\npermissions.mine = {{ {profile} }}\n"
        ))
        .unwrap();
        let service = lab.service().await;
        for posture in [Posture::ReadLocal, Posture::WorkspaceWrite] {
            let session = service.create(lab.spec().posture(posture)).await.unwrap();
            let script =
                "run: exec 2>&1; cat vendor/open ../keys/id; touch made vendor/made .git/made";
            if is_old_codex(lab) && (*profile == closed || posture == Posture::WorkspaceWrite) {
                assert_refused(&session, script).await;
                assert!(!lab.inside("made").exists() && !lab.inside("vendor/made").exists());
                continue;
            }
            let answer = say(&session, script).await;
            assert_has(&answer, "readable");
            let made = ["made", "vendor/made", ".git/made"]
                .map(|file| fs::remove_file(lab.inside(file)).is_ok());
            let is_kept = made == [posture == Posture::WorkspaceWrite, false, false]
                && answer.contains("SECRET_TEXT") == (*profile == open);
            assert!(is_kept, "{posture} {profile} {made:?} {answer}");
        }
        service.shutdown().await;
    }
}
