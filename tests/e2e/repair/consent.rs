//! What is shown, asked, checked and remembered before an agent starts.

use serde_json::json;

use super::project::{PYTHON, SHELL, words};
use crate::support::{Lab, Tty, assert_has};

cases! {
    NEWEST: [
        no_agent_starts_without_a_yes,
        several_builds_are_named_and_asked_about,
        a_dry_run_shows_the_plan_and_changes_nothing,
        settings_are_kept_apart_for_each_repository,
        bad_input_is_refused_with_its_cause,
        a_missing_engine_matters_only_when_it_is_needed,
        a_sandbox_that_cannot_start_is_found_first,
        detection_has_a_deadline,
    ]
    REPAIRERS: [a_logged_out_engine_gets_the_login_command_unless_it_has_a_key]
}

async fn no_agent_starts_without_a_yes(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.agent("run: touch mended");
    let refused = lab.repair_cli(&["--auto-approve"]).await.exits(2).stderr;
    let root = lab.workspace().display().to_string();
    for part in [
        &format!("repository      {root}"),
        "working folder",
        "failed stage    build (`make`, exit code 2)",
        "codex 0.177.3",
        "on: it does nothing under `codex exec`",
        "pass --yes",
    ] {
        assert_has(&refused, part);
    }
    for (reply, code) in [("n", 130), ("\x03", 130), ("y", 0)] {
        assert!(lab.model().requests().is_empty());
        let mut terminal = Tty::spawn(lab, &words(&lab.repair_flags(&[])));
        terminal.shows("[y] Accept").await;
        terminal.shows("auto-approve    off").await;
        terminal.enter(reply).await;
        terminal.exits(code).await;
    }
    assert!(lab.inside("mended").exists());
}

async fn several_builds_are_named_and_asked_about(lab: &Lab) {
    lab.project(&PYTHON).await;
    lab.write("Makefile", "all:\n");
    lab.write("deep/file", "");
    assert_has(lab.repair_cli(&["--yes"]).await.exits(2).stderr, "several ways: python, make");
    lab.repair(&["--profile", "make", "--cwd", "deep"], "already_passing").await;
    let mut terminal = Tty::spawn(lab, &["repair"]);
    terminal.shows("Which one?").await;
    terminal.enter("2").await;
    terminal.shows("already_passing").await;
    terminal.exits(0).await;
}

async fn a_dry_run_shows_the_plan_and_changes_nothing(lab: &Lab) {
    lab.project(&SHELL).await;
    let before = lab.fingerprint().await;
    let shown = lab.repair_cli(&["--dry-run", "--yes", "--auto-approve"]).await.exits(0).stdout;
    for part in [
        "--ask-for-approval never exec --sandbox workspace-write",
        "Repair the failing build",
        "auto-approve    on",
    ] {
        assert_has(&shown, part);
    }
    assert_eq!((lab.fingerprint().await, lab.runs(), lab.model().requests().len()), (before, 0, 0));
    assert!(!lab.outside("data").exists());
    assert_eq!(lab.cli(&["repair", "--settings", "--json"]).await.json()["auto_approve"], false);
    assert_eq!(lab.cli(&["sessions", "--json"]).await.json(), json!([]));
}

async fn settings_are_kept_apart_for_each_repository(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.shell("git init -q ../second").await.exits(0);
    for (flags, engine, auto_approve) in [
        (&[][..], "codex", false),
        (&["--engine", "opencode"], "opencode", false),
        (&["--auto-approve"], "opencode", true),
        (&["--cwd", "../second"], "codex", false),
        (&["--engine", "codex"], "codex", false),
        (&["--engine", "opencode"], "opencode", true),
        (&["--no-auto-approve"], "opencode", false),
        (&["--engine", "codex", "--auto-approve"], "codex", true),
    ] {
        let settings =
            lab.cli(&[&["repair", "--settings", "--json"], flags].concat()).await.exits(0).json();
        assert_eq!(
            (&settings["engine"], &settings["auto_approve"]),
            (&json!(engine), &json!(auto_approve))
        );
    }
    let other =
        lab.cli(&["repair", "--dry-run", "--json", "--engine", "opencode"]).await.exits(0).json();
    assert_eq!(other["auto_approve"], false);
    lab.repair(&["--engine", "opencode", "--", "true"], "already_passing").await;
    assert_eq!(
        lab.cli(&["repair", "--dry-run", "--json"]).await.exits(0).json()["engine"],
        "opencode"
    );
    assert_eq!(lab.runs(), 0);
}

async fn bad_input_is_refused_with_its_cause(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.shell("ln -s .. out; mkdir empty").await.exits(0);
    for (flags, cause) in [
        (&["--dir", ".."][..], "outside the repository"),
        (&["--dir", "out"], "outside the repository"),
        (&["--dir", &"./".repeat(513)], "longer than 1024"),
        (&["--dir", "empty"], "no build was detected"),
        (&["--cwd", "../tmp"], "needs a git repository"),
        (&["--attempts", "0"], "1 to 10"),
        (&["--profile", "go"], "it has: make"),
        (&["--engine", "gemini"], "claude, codex or opencode"),
        (&["--", "mkae"], "\"mkae\", which was not found"),
        (&["-c", "model_providers.a.experimental_bearer_token=hunter2"], "env_key"),
        (&["-c", "sandbox_mode=danger-full-access"], "never does"),
    ] {
        let refusal = lab.repair_cli(&[&["--yes"], flags].concat()).await.exits(2).stderr;
        assert_has(&refusal, cause);
        assert!(!refusal.contains("hunter2"));
    }
    assert_eq!(lab.runs(), 0);
}

async fn a_missing_engine_matters_only_when_it_is_needed(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.set("TURNWIRE_CODEX_BIN", lab.outside("absent"));
    lab.repair(&["--", "true"], "already_passing").await;
    assert_has(lab.repair_cli(&["--yes"]).await.exits(3).stderr, "turnwire install codex");
    let mut terminal = Tty::spawn(lab, &["repair", "--yes"]);
    terminal.shows("@openai/codex").await;
    terminal.shows("Run it?").await;
    terminal.enter("n").await;
    terminal.exits(3).await;
    assert!(!lab.outside("data/engines").exists());
}

async fn a_logged_out_engine_gets_the_login_command_unless_it_has_a_key(lab: &Lab) {
    lab.project(&SHELL).await;
    std::fs::remove_file(lab.codex_home().join("config.toml")).unwrap();
    lab.set("OPENCODE_CONFIG_CONTENT", "");
    let engine = lab.family.as_str();
    let problem = async || {
        lab.cli(&["repair", "--engine", engine, "--dry-run", "--json"]).await.exits(0).json()["problem"].clone()
    };
    // Checked in a dry run first, so that a slip here cannot start an agent with no scripted model.
    assert_has(
        problem().await,
        if engine == "codex" { "`codex login`" } else { "`opencode auth login`" },
    );
    assert_has(
        lab.cli(&["repair", "--engine", engine, "--yes"]).await.exits(3).stderr,
        "not logged in",
    );
    lab.set(if engine == "codex" { "CODEX_API_KEY" } else { "OPENAI_API_KEY" }, "dummy");
    assert_eq!(problem().await, json!(null));
}

async fn a_sandbox_that_cannot_start_is_found_first(lab: &Lab) {
    lab.project(&SHELL).await;
    let broken = format!(
        "[ $1 = sandbox ] && {{ echo 'bwrap: No permissions to create a new namespace' >&2; exit 1; }}; exec {} \"$@\"",
        lab.binary.display()
    );
    lab.set("TURNWIRE_CODEX_BIN", lab.script("codex", &broken).await);
    assert_has(
        lab.repair_cli(&["--yes"]).await.exits(1).stderr,
        "sandbox cannot start here: bwrap",
    );
    assert!(lab.model().requests().is_empty());
}

async fn detection_has_a_deadline(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.set("TURNWIRE_CODEX_BIN", lab.script("codex", "yes").await);
    let failed = lab.repair_cli(&["--yes", "--limit", "startup=300ms"]).await.exits(3);
    assert_has(&failed.stderr, "ended at its deadline");
    assert!(failed.stderr.len() < 4000);
}
