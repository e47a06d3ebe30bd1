//! Finding, installing and checking an engine, and the demo.

use std::{fs, os::unix::fs::symlink, process::Stdio};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{Lab, TESTKIT, Tty, assert_has};

cases! {
    CODEX: [
        the_demo_shows_a_stream_an_approval_and_a_resume,
        logged_out_exits_3_and_says_to_log_in,
        codex_is_found_with_a_bare_path_and_runs_without_node,
        doctor_passes_a_good_setup_and_warns_of_rules,
        doctor_notices_a_schema_that_our_frames_do_not_fit,
    ]
    NEWEST: [the_scripted_model_runs_as_a_program_as_the_docs_say]
    STAND_IN: [
        a_missing_engine_exits_3_with_the_cure,
        install_runs_npm_only_after_a_yes,
        doctor_finds_a_sandbox_that_cannot_start,
        doctor_lists_each_path_that_it_tried_once,
    ]
}

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    report[0]["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

async fn the_demo_shows_a_stream_an_approval_and_a_resume(lab: &Lab) {
    let demo = lab.cli(&["demo"]).await.exits(0);
    for part in
        ["the model is scripted", "0 1 2 3", "approved.txt exists", "[\"The codeword is marzipan."]
    {
        assert_has(&demo.stdout, part);
    }
    assert_has(&demo.stdout, "run `turnwire login`");
    assert_has(demo.stderr, "resumed session");
    assert_eq!(fs::read_dir(lab.outside("tmp")).unwrap().count(), 0);
    assert!(lab.model().requests().is_empty() && !lab.outside("data").exists());
}

async fn logged_out_exits_3_and_says_to_log_in(lab: &Lab) {
    fs::write(
        lab.codex_home().join("config.toml"),
        "features.plugins = false\nanalytics.enabled = false\n",
    )
    .unwrap();
    assert_has(lab.cli(&["run", "hi"]).await.exits(3).stderr, "run `codex login`");
    assert_eq!(lab.sent("thread/start").len(), 0);
    assert_has(
        &check(&lab.cli(&["doctor", "--json"]).await.exits(3).json(), "login")["cure"],
        "codex login",
    );
}

async fn codex_is_found_with_a_bare_path_and_runs_without_node(lab: &Lab) {
    fs::create_dir_all(lab.outside("home/.npm-global/bin")).unwrap();
    symlink(&lab.binary, lab.outside("home/.npm-global/bin/codex")).unwrap();
    lab.set("PATH", lab.outside("bin"));
    lab.set("TURNWIRE_CODEX_BIN", "");
    assert_eq!(lab.cli(&["run", "say: found"]).await.exits(0).stdout, "found\n");
    assert_has(&lab.cli(&["doctor", "--json"]).await.json()[0]["path"], "/vendor/");
}

async fn doctor_passes_a_good_setup_and_warns_of_rules(lab: &Lab) {
    let report = lab.cli(&["doctor", "--json"]).await.exits(0).json();
    assert_eq!(format!("codex-{}", report[0]["version"].as_str().unwrap()), lab.engine.to_string());
    for name in ["binary", "login", "sandbox", "rules", "schema"] {
        assert_eq!(check(&report, name)["status"], "ok");
    }
    fs::create_dir(lab.codex_home().join("rules")).unwrap();
    fs::write(lab.codex_home().join("rules/mine.rules"), r#"prefix_rule(pattern = ["touch"])"#)
        .unwrap();
    let shown = lab.cli(&["doctor"]).await.exits(0).stdout;
    ["warning rules", "mine.rules", "remove the rules"]
        .iter()
        .for_each(|part| assert_has(&shown, part));
}

async fn doctor_notices_a_schema_that_our_frames_do_not_fit(lab: &Lab) {
    let codex = lab.binary.display();
    let drifted = r#"f="$5/codex_app_server_protocol.schemas.json"; sed s/excludeTurns/omitTurns/ "$f" > "$f.new"; mv "$f.new" "$f""#;
    lab.script(
        "codex",
        &format!("[ -z \"$5\" ] && exec {codex} \"$@\"; {codex} \"$@\"; {drifted}"),
    )
    .await;
    lab.set("TURNWIRE_CODEX_BIN", lab.outside("bin/codex"));
    let report = lab.cli(&["doctor", "--json"]).await.exits(1).json();
    assert_has(&check(&report, "schema")["detail"], "thread/resume has no param excludeTurns");
}

async fn the_scripted_model_runs_as_a_program_as_the_docs_say(lab: &Lab) {
    let arguments = ["model", "--when", "weather", "say: sunny", "--when", "time", "say: noon"];
    let mut model = lab.command(TESTKIT).args(arguments).stdin(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(model.stdout.take().unwrap()).lines();
    let url = lines.next_line().await.unwrap().unwrap();
    let block = include_str!("../../docs/testing.md").split("```toml").nth(1).unwrap();
    let config = block.split("```").next().unwrap().replace("URL", &url);
    fs::write(lab.codex_home().join("config.toml"), config).unwrap();

    for (prompt, answer) in [("what time is it?", "noon\n"), ("say: as told", "as told\n")] {
        assert_eq!(lab.cli(&["run", prompt]).await.exits(0).stdout, answer);
    }
    assert!(model.wait().await.unwrap().success());
    let incomplete = lab.command(TESTKIT).args(&arguments[..3]).output().await.unwrap();
    assert_eq!(incomplete.status.code(), Some(2));
}

async fn a_missing_engine_exits_3_with_the_cure(lab: &Lab) {
    lab.set("PATH", lab.outside("bin"));
    lab.set("TURNWIRE_CODEX_BIN", lab.outside("nothing"));
    let run = lab.cli(&["run", "--json", "hi"]).await.exits(3).events();
    assert_has(&run.one("error")["message"], "turnwire install codex");
    assert_has(lab.cli(&["demo"]).await.exits(3).stderr, "demo --yes");
    assert_eq!(
        lab.cli(&["doctor", "--json"]).await.exits(3).json()[0]["tried"][0].as_str(),
        lab.outside("nothing").to_str()
    );
    lab.set("TURNWIRE_CODEX_BIN", TESTKIT);
    assert_eq!(
        lab.cli(&["run", "--resume", run.session().as_str(), "hi"]).await.exits(0).stdout,
        "hi\n"
    );
}

async fn doctor_lists_each_path_that_it_tried_once(lab: &Lab) {
    let (first, second) = (lab.outside("bin"), lab.outside("more"));
    lab.set("PATH", std::env::join_paths([&first, &second, &first, &first.join("")]).unwrap());
    lab.put("data/config.toml", "[agents.mine]\ncommand = 'no-such-agent'");
    let report = lab.cli(&["doctor", "--engine", "mine", "--json"]).await.exits(3).json();
    let tried =
        Vec::from_iter(report[0]["tried"].as_array().unwrap().iter().flat_map(Value::as_str));
    for folder in [first, second] {
        let path = folder.join("no-such-agent");
        assert_eq!(
            tried.iter().filter(|tried| path.as_os_str() == **tried).count(),
            1,
            "{tried:?}"
        );
    }
}

async fn install_runs_npm_only_after_a_yes(lab: &Lab) {
    let calls = lab.outside("npm-calls");
    lab.script("npm", &format!("printf '[%s]' \"$@\" >> {}", calls.display())).await;
    lab.set("PATH", lab.outside("bin"));
    lab.set("TURNWIRE_DATA_DIR", lab.outside("my $(data); dir"));
    assert_has(
        lab.cli(&["install", "codex"]).await.exits(2).stderr,
        "npm install --global @openai/codex",
    );
    for (reply, code) in [("", 2), ("n", 2), ("y", 0)] {
        assert!(!calls.exists());
        let mut tty = Tty::spawn(lab, &["install", "codex"]);
        tty.shows("[y/N]").await;
        tty.enter(reply).await;
        tty.exits(code).await;
    }
    assert_has(
        lab.cli(&["install", "codex", "--local", "--yes"]).await.exits(0).stderr,
        "codex login",
    );
    lab.set("TURNWIRE_GEMINI_BIN", TESTKIT);
    lab.cli(&["install", "gemini", "--yes"]).await.exits(0);
    let local = format!(
        "[install][--prefix][{}/engines][@openai/codex]",
        lab.outside("my $(data); dir").display()
    );
    assert_eq!(
        fs::read_to_string(calls).unwrap(),
        format!("[install][--global][@openai/codex]{local}[install][--global][@google/gemini-cli]")
    );
}

async fn doctor_finds_a_sandbox_that_cannot_start(lab: &Lab) {
    lab.set("TURNWIRE_STAND_IN", "no-sandbox");
    let report = lab.cli(&["doctor", "--json"]).await.exits(1).json();
    assert_has(&check(&report, "sandbox")["detail"], "No permissions");
    assert_has(&check(&report, "sandbox")["cure"], "user namespaces");
}
