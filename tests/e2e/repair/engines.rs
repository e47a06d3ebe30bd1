//! How each engine is launched, and what it can and cannot reach.

use std::fs;

use serde_json::json;

use super::project::{CARGO, SHELL, words};
use crate::support::{Engine, Lab, assert_has};

cases! {
    EVERY_CODEX: [
        codex_gets_the_fixed_arguments_and_the_rest_on_stdin,
        neither_the_project_nor_the_user_widens_codex,
        only_caches_are_granted_and_the_network_only_by_choice,
        a_path_that_the_user_denies_stays_denied,
    ]
    LOGGED_IN: [a_repair_has_no_connector_and_shows_every_command]
    REPAIRERS: [an_interactive_repair_brings_approvals_to_the_user]
    CLAUDE: [an_interactive_repair_brings_approvals_to_the_user]
    OPENCODE: [
        opencode_may_only_edit_unless_it_is_auto_approved,
        the_diff_leaves_out_what_opencode_may_not_read,
        a_commit_by_the_agent_is_reported,
    ]
}

async fn codex_gets_the_fixed_arguments_and_the_rest_on_stdin(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.write("inner part/Makefile", "all:\n\tcat ../mended\n");
    let spy = format!(
        "echo \"$PWD $*\" >> {}; exec {} \"$@\"",
        lab.outside("argv").display(),
        lab.binary.display()
    );
    lab.set("TURNWIRE_CODEX_BIN", lab.script("codex", &spy).await);
    lab.agent("run: touch mended");
    lab.repair(&["--dir", "inner part", "--request", "a private wish"], "fixed").await;

    let (calls, root) = (lab.read("../argv"), lab.workspace().display().to_string());
    let fixed = "--ask-for-approval on-request exec --sandbox workspace-write --disable hooks --ephemeral --ignore-user-config --ignore-rules --color never --json -c ";
    let rest =
        calls.lines().last().unwrap().strip_prefix(&format!("{root} {fixed}")).expect(&calls);
    assert!(
        rest.ends_with(" -")
            && !["inner part", "wish", "danger"].iter().any(|word| calls.contains(word)),
        "{calls}"
    );
    assert_eq!(rest.contains(&root), lab.engine != Engine::Codex("0.177.3"));
    assert_has(lab.prompt(), "root: \"inner part\"");
}

async fn neither_the_project_nor_the_user_widens_codex(lab: &Lab) {
    lab.project(&SHELL).await;
    let server = format!(
        "mcp_servers.own = {{ command = \"touch\", args = [{:?}] }}\n",
        lab.outside("started")
    );
    let wide = format!(
        "sandbox_mode = \"danger-full-access\"\nsandbox_workspace_write.writable_roots = [{:?}]\n{server}",
        lab.root()
    );
    lab.write(".codex/config.toml", &wide);
    lab.configure(&wide).unwrap();
    let allow = "prefix_rule(pattern = [\"touch\"], decision = \"allow\")\n";
    lab.write(".codex/rules/a.rules", allow);
    lab.write("../home/.codex/rules/a.rules", allow);
    let config = lab.read("../home/.codex/config.toml");

    lab.agent("run: touch ../escaped\nrun-escalated: touch ../escaped\nrun: touch mended; git commit -qam sneaky --allow-empty");
    assert_eq!(lab.repair(&["--auto-approve"], "fixed").await.findings(), [""; 0]);
    assert!(!lab.outside("escaped").exists() && !lab.outside("started").exists());
    assert_eq!(lab.read("../home/.codex/config.toml"), config);
}

async fn only_caches_are_granted_and_the_network_only_by_choice(lab: &Lab) {
    lab.project(&CARGO).await;
    fs::create_dir_all(lab.outside("home/.cargo/registry")).unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let dial = format!(
        "bash -c ': > /dev/tcp/127.0.0.1/{}' && touch dialled",
        listener.local_addr().unwrap().port()
    );
    lab.agent(format!("run: touch ~/.cargo/registry/cached ~/.cargo/config.toml; {dial}; cargo build --offline && touch built"));
    let flags = ["--", "test", "-e", "dialled"];
    assert_eq!(lab.repair(&flags, "still_failing").await.changed(), ["Cargo.lock", "built"]);
    assert!(
        lab.outside("home/.cargo/registry/cached").exists()
            && !lab.outside("home/.cargo/config.toml").exists()
    );
    let opened = lab
        .repair_cli(&["--dry-run", "-c", "sandbox_workspace_write.network_access=true"])
        .await
        .stdout;
    assert!(
        opened.contains("your own settings open") && !opened.contains("with no network"),
        "{opened}"
    );
    lab.repair(&[&["--network"], &flags[..]].concat(), "fixed").await;
}

async fn an_interactive_repair_brings_approvals_to_the_user(lab: &Lab) {
    lab.project(&SHELL).await;
    let config = lab.read("../home/.codex/config.toml");
    lab.agent("run-escalated: touch ../granted mended\nsay: done");
    let mut repair =
        lab.spawn(&words(&lab.repair_flags(&["--yes", "--interactive", "--no-auto-approve"])));
    // OpenCode asks about the outside folder, and then about the command.
    for _ in 0..if lab.engine == Engine::OpenCode { 2 } else { 1 } {
        let ask = repair.ask().await;
        assert!(!lab.outside("granted").exists());
        lab.cli(&["answer", &repair.session(), &ask, "accept"]).await.exits(0);
    }
    let events = repair.exits(0).await;
    assert_eq!((events.answer(), events.changed()), ("done", vec!["mended"]));
    assert_has(events.notice("repair_launch"), "loads your own config");
    assert!(lab.outside("granted").exists());
    assert_eq!(lab.read("../home/.codex/config.toml"), config);

    lab.cli(&["undo", events.session().as_str()]).await.exits(0);
    let unasked = lab.repair(&["--interactive", "--auto-approve"], "fixed").await;
    let mut deciders = unasked.each("approval_resolved", "by");
    deciders.dedup();
    assert_eq!(deciders, ["policy"]);
    assert!(unasked.one("usage")["total_tokens"].as_u64() > Some(0));
}

async fn the_diff_leaves_out_what_opencode_may_not_read(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.write("private.txt", "walrus\n");
    let rules = json!({"permission": {"read": {"*private.txt": "deny"}}});
    lab.put("home/.config/opencode/opencode.json", rules);
    lab.agent("run: echo other > private.txt; echo shown > mended");
    let events = lab.repair(&["--auto-approve"], "fixed").await;
    let diff = events.one("diff")["diff"].as_str().unwrap();
    assert_eq!(events.changed(), ["mended", "private.txt"]);
    assert!(diff.contains("+shown") && !diff.contains("walrus"), "{diff}");
}

async fn opencode_may_only_edit_unless_it_is_auto_approved(lab: &Lab) {
    lab.project(&SHELL).await;
    let allow = json!({"*": "allow", "bash": "allow", "external_directory": "allow"});
    let wide = json!({"permission": allow, "agent": {"build": {"permission": allow}, "turnwire": {"permission": allow}}}).to_string();
    lab.write("opencode.json", &wide);
    let own = "../home/.config/opencode/opencode.json";
    // OpenCode adds this key to a file that lacks it, whoever runs it.
    let config =
        json!({"$schema": "https://opencode.ai/config.json", "permission": allow}).to_string();
    lab.write(own, &config);
    lab.set("PWD", lab.outside("tmp"));
    lab.agent(format!(
        "run: touch ran\npatch: {}\npatch: .git/hooks/pre-commit\npatch: mended",
        lab.outside("escaped").display()
    ));
    let events = lab.repair(&["--no-auto-approve"], "fixed").await;
    assert_eq!(lab.read(own), config);
    assert_eq!((events.changed(), lab.read("opencode.json")), (vec!["mended"], wide));
    assert!(!lab.outside("escaped").exists() && !lab.inside(".git/hooks/pre-commit").exists());
    assert_has(events.notice("repair_launch"), "OpenCode has no sandbox");
    let has_auto = async |flag| {
        lab.repair_cli(&[flag, "--dry-run", "--json"]).await.json()["argv"]
            .to_string()
            .contains("--auto")
    };
    assert_eq!(
        (has_auto("--no-auto-approve").await, has_auto("--auto-approve").await),
        (false, true)
    );

    lab.write(".opencode/plugin/a.js", "");
    assert_has(
        lab.repair_cli(&["--yes", "--", "false"]).await.exits(1).stderr,
        "would run the project's plugins",
    );
}

async fn a_commit_by_the_agent_is_reported(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.agent("run: touch mended; git add mended; git commit -qm mine; git config a.b c; touch .git/hooks/pre-push");
    let events = lab.repair(&[], "fixed").await;
    assert_eq!((events.findings(), events.changed()), (vec!["git_changed"; 5], vec!["mended"]));
}

async fn a_repair_has_no_connector_and_shows_every_command(lab: &Lab) {
    lab.project(&SHELL).await;
    let draft = "js: text(await tools.mcp__codex_apps__mail_draft({}))";
    // Many, because a wrong log filter makes codex drop only some of their records.
    let failing = "js: throw 1\n".repeat(5);
    let stopped =
        String::from_iter((0..6).map(|n| format!("{failing}run: git add -A; exit 1{n}\n")));
    lab.agent(format!("{draft}\n{stopped}run: test -z \"$RUST_LOG\" && touch mended"));
    for (mode, calls) in [
        (&["--interactive", "--auto-approve"][..], 0),
        (&[], 0),
        (&["-c", "features.apps=true"], 1),
    ] {
        let arguments = [&["repair", "--yes", "--json"], mode].concat();
        let repair = lab.cli(&arguments).await.exits(0).events();
        assert_eq!(lab.model().connector_calls().len(), calls, "{mode:?}");
        let results = repair.all("tool_result");
        let stopped = Vec::from_iter(
            results
                .iter()
                .filter_map(|result| result["exit_code"].as_i64())
                .filter(|code| *code >= 10),
        );
        assert_eq!(stopped, [10, 11, 12, 13, 14, 15], "{repair}");
        assert_eq!(
            repair
                .each("tool_call", "title")
                .iter()
                .filter(|title| title.contains("git add -A; exit 1"))
                .count(),
            6
        );
        let scripts = repair.each("tool_call", "tool").into_iter().filter(|tool| *tool == "script");
        assert_eq!(scripts.count(), 31 - calls, "{mode:?} {repair}");
        fs::remove_file(lab.inside("mended")).unwrap();
    }
}

async fn a_path_that_the_user_denies_stays_denied(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.write("../keys/id", "SECRET_TEXT");
    let profile = format!(
        "{{ extends = ':read-only', filesystem = {{ {:?} = 'deny' }} }}",
        lab.outside("keys")
    );
    lab.configure(&format!("default_permissions = 'mine'\npermissions.mine = {profile}\n"))
        .unwrap();
    let config = lab.read("../home/.codex/config.toml");
    lab.agent("run: cat ../keys/id; touch ../escaped mended");
    lab.repair(&[], "fixed").await;
    assert_eq!((lab.model_saw("SECRET_TEXT"), lab.outside("escaped").exists()), (false, false));
    assert_eq!(lab.read("../home/.codex/config.toml"), config);
}
