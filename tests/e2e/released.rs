//! Both promises, against a build of the last release: what it stored opens, and what used it works.

use std::{collections::BTreeSet, fs, path::PathBuf, time::Duration};

use rusqlite::Connection;
use serde_json::json;

use crate::{
    compatibility::{HALF_DONE_AGENT, half_done_project, help_pages},
    http::{
        client::{Api, TOKEN},
        server::Daemon,
    },
    repair::project::{SHELL, words},
    support::{Lab, assert_has, eventually, released},
};

cases! {
    NEWEST: [
        its_store_opens_whole_and_its_sessions_go_on,
        its_repairs_can_be_undone_even_after_a_kill,
        its_repairs_lose_nothing_when_undone,
        its_sessions_can_be_rewound,
        its_auto_approve_stays_with_its_provider,
        its_python_client_works,
    ]
    STAND_IN: [
        its_store_is_left_alone_while_it_runs,
        a_kill_during_the_upgrade_leaves_its_store_as_it_was,
        a_huge_prompt_that_it_took_fails_alone,
        help_has_lost_nothing,
    ]
}

fn store(lab: &Lab) -> Connection {
    Connection::open(lab.outside("data/store.sqlite")).unwrap()
}

fn format(lab: &Lab) -> i32 {
    store(lab).pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

async fn its_store_opens_whole_and_its_sessions_go_on(lab: &Lab) {
    fs::write(lab.inside("notes.txt"), "attached").unwrap();
    let keyed = ["run", "--json", "--key", "ticket-42", "--attach", "notes.txt", "say: first"];
    let first = lab
        .released_cli(&[&keyed[..], &["--can-answer", "form,url"]].concat())
        .await
        .exits(0)
        .events();
    let asking = [
        "run",
        "--json",
        "--posture",
        "ask",
        "--approve",
        "accept",
        "run-escalated: touch ../made",
    ];
    let ids = [first.session(), lab.released_cli(&asking).await.exits(0).events().session()];
    let listed = lab.released_cli(&["sessions", "--json"]).await.exits(0).json();
    let mut logs = Vec::new();
    for id in &ids {
        logs.push(lab.released_cli(&["log", "--json", id.as_str()]).await.exits(0));
    }
    assert_eq!(format(lab), 1);

    let mut upgraded = lab.cli(&["sessions", "--json"]).await.exits(0).json();
    for (info, tokens) in upgraded.as_array_mut().unwrap().iter_mut().zip([30, 15]) {
        let [usage, turn, _] = ["usage", "last_turn", "meta"]
            .map(|key| info.as_object_mut().unwrap().remove(key).unwrap());
        assert_eq!(
            (&usage["total_tokens"], &turn["status"]),
            (&json!(tokens), &json!("completed"))
        );
    }
    assert_eq!(upgraded, listed);
    let found = lab.cli(&["sessions", "--json", "--search", "touch made"]).await.exits(0).json();
    assert_eq!((found.as_array().unwrap().len(), &found[0]["id"]), (1, &json!(ids[1])));
    let mut feed = lab.spawn(&["feed", "--after", "start", "--kinds", "turn_result"]);
    for id in &ids {
        assert_eq!(feed.next().await.unwrap()["session"], json!(id));
    }
    feed.kill().await;
    assert_eq!(format(lab), 2);
    let mut tokens = 0;
    for (id, log) in ids.iter().zip(logs) {
        assert_eq!(lab.cli(&["log", "--json", id.as_str()]).await.exits(0).stdout, log.stdout);
        tokens += log.events().one("usage")["total_tokens"].as_u64().unwrap();
    }
    assert_eq!(lab.service().await.stats().await.unwrap().tokens.total_tokens, tokens);

    let requests = lab.model().requests().len();
    let retry =
        lab.cli(&[&keyed[..], &["--can-answer", "url,form,url"]].concat()).await.exits(0).events();
    assert_eq!((retry.session(), lab.model().requests().len()), (first.session(), requests));
    assert_has(lab.cli(&keyed).await.exits(2).stderr, "other settings");
    assert_has(
        lab.cli(&["run", "--resume", ids[0].as_str(), "recall"]).await.exits(0).stdout,
        "say: first",
    );
    assert_has(lab.released_cli(&["sessions"]).await.exits(1).stderr, "upgrade turnwire");
}

async fn serve(lab: &Lab) -> (Daemon, Api) {
    lab.set("TURNWIRE_TOKEN", TOKEN);
    let mut serve = lab.command(released());
    serve.args(["serve", "--listen", "127.0.0.1:0"]);
    let (old, url) = Daemon::start(serve).await;
    let mut api = Api::at(&url);
    api.is_current = false;
    (old, api)
}

async fn a_huge_prompt_that_it_took_fails_alone(lab: &Lab) {
    let (old, api) = serve(lab).await;
    let tools = json!([{"name": "t", "description": "marzipan", "input_schema": {}}]);
    api.post("/v1/sessions", json!({"id": "s", "cwd": ".", "tools": tools})).await.is(201);
    api.prompt("/v1/sessions/s", "wait").await.until("turn_start").await;
    let huge = json!({"text": "a", "output_schema": {"title": "x".repeat(2 << 20)}});
    for prompt in [huge, json!({"id": "last", "text": "hello"})] {
        api.post("/v1/sessions/s/prompts", prompt).await.is(202);
    }
    old.kill().await;

    let api = lab.serve(&[]).await;
    assert_eq!(api.follow("/v1/sessions/s/events?turn=last").await.rest().await.answer(), "hello");
    assert_has(api.transcript("/v1/sessions/s").await.all("turn_result")[1], "json_bytes");
    let spec: String =
        store(lab).query_row("SELECT spec FROM specs", [], |row| row.get(0)).unwrap();
    assert_has(spec, "marzipan");
    api.stop().await;
}

async fn its_store_is_left_alone_while_it_runs(lab: &Lab) {
    let (old, api) = serve(lab).await;
    let session = api.session("ask").await;
    for command in [&["sessions"][..], &["serve", "--listen", "127.0.0.1:0"]] {
        assert_has(
            lab.cli(command).await.exits(1).stderr,
            &format!("stop process {}, then", old.id()),
        );
    }
    assert_eq!(format(lab), 1);
    assert_eq!(api.prompt(&session, "hello").await.rest().await.answer(), "hello");

    // What a killed process leaves does not count as a living one.
    api.prompt(&session, "wait").await.until("turn_start").await;
    old.kill().await;
    assert_eq!(
        lab.log(session.rsplit('/').next().unwrap()).await.statuses(),
        ["completed", "lost"]
    );
}

async fn a_kill_during_the_upgrade_leaves_its_store_as_it_was(lab: &Lab) {
    const EVENTS: u64 = 300_000;
    let id = lab.released_cli(&["run", "--json", "hello"]).await.exits(0).events().session();
    let log = lab.released_cli(&["log", "--json", id.as_str()]).await.exits(0).stdout;
    // They belong to no session, and only make the upgrade take long enough to be hit.
    let padding = format!(
        r#"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {EVENTS})
           INSERT INTO events SELECT i, 0, 'usage', NULL, NULL, NULL, '{{"reasoning_output_tokens": 1}}' FROM n"#
    );
    let db = store(lab);
    db.execute_batch(&padding).unwrap();
    db.busy_timeout(Duration::ZERO).unwrap();
    let tables = || {
        db.query_row("SELECT group_concat(sql) FROM sqlite_schema", [], |row| {
            row.get::<_, String>(0)
        })
        .unwrap()
    };
    let before = tables();

    let upgrading = lab.spawn(&["sessions"]);
    eventually("the upgrade has begun", async || {
        db.execute_batch("BEGIN IMMEDIATE; ROLLBACK").is_err()
    })
    .await;
    upgrading.kill().await;
    db.busy_timeout(Duration::from_secs(10)).unwrap();
    assert_eq!((format(lab), tables()), (1, before));
    assert_eq!(lab.released_cli(&["log", "--json", id.as_str()]).await.exits(0).stdout, log);

    let read = async || lab.cli(&["log", "--json", id.as_str()]).await.exits(0).stdout;
    assert_eq!(tokio::join!(read(), read()), (log.clone(), log));
    assert_eq!(lab.service().await.stats().await.unwrap().tokens.reasoning_output_tokens, EVENTS);
}

async fn its_repairs_can_be_undone_even_after_a_kill(lab: &Lab) {
    let before = half_done_project(lab).await;
    lab.agent(format!("run: {HALF_DONE_AGENT}"));
    let mut repair = lab
        .command(released())
        .args(words(&lab.configured_repair_flags(&[
            "--yes",
            "--attempts",
            "2",
            "--",
            "sh",
            "-c",
            "cat notes.txt; false",
        ])))
        .spawn()
        .unwrap();
    eventually("the second attempt has begun", async || lab.inside("second").exists()).await;
    repair.kill().await.unwrap();
    let id =
        fs::read_dir(lab.outside("data/repairs")).unwrap().next().unwrap().unwrap().file_name();
    lab.cli(&["undo", "--force", id.to_str().unwrap()]).await.exits(0);
    assert_eq!(lab.fingerprint().await, before);
}

async fn its_repairs_lose_nothing_when_undone(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.sh(
        "echo data/ > .gitignore; mkdir data; echo rows > data/rows; head -c 70M /dev/zero > dump",
    )
    .await;
    let flags = lab.configured_repair_flags(&["--yes", "--json"]);
    let repair =
        async || lab.released_cli(&words(&flags)).await.exits(0).events().session().to_string();
    lab.agent("run: touch mended");
    let undone = repair().await;
    lab.released_cli(&["undo", &undone]).await.exits(0);
    let older = repair().await;
    lab.sh("rm mended").await;
    lab.agent("run: mv data data.bak; mv dump moved; mkdir new; touch mended new/a");
    let newer = repair().await;

    assert_has(lab.cli(&["undo", &undone]).await.exits(0).stderr, "nothing to restore");
    assert_has(lab.cli(&["undo", &older]).await.exits(2).stderr, &newer);
    lab.cli(&["undo", &newer, "--force"]).await.exits(0);
    lab.sh("test -s data.bak/rows -a -s moved -a ! -e mended -a ! -e new").await;
    lab.rewind(&newer, &["--undo"]).await.exits(0);
    lab.sh("test -e mended -a -e new/a").await;
}

async fn its_sessions_can_be_rewound(lab: &Lab) {
    let id =
        lab.released_cli(&["run", "--json", "mark1"]).await.exits(0).events().session().to_string();
    for number in 2..7 {
        lab.released_cli(&["run", "--resume", &id, &format!("mark{number}")]).await.exits(0);
    }
    assert_has(lab.rewind(&id, &["2"]).await.exits(2).stderr, "an earlier release");
    lab.rewind(&id, &["3"]).await.exits(0);
    lab.go_on(&id, "mark7").await;
    assert_eq!(lab.remembered(), ["mark1", "mark2", "mark7"]);
}

async fn its_python_client_works(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let client =
        PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("target/released/source/examples/client.py");
    let run = format!(
        "echo y | python3 {client:?} http://{} 'run-escalated: touch ../made'",
        api.address
    );
    assert_has(lab.shell(&run).await.exits(0).stdout, r#""status": "completed""#);
    assert!(lab.outside("made").exists());
    api.stop().await;
}

async fn help_has_lost_nothing(lab: &Lab) {
    let (old, new) = (
        help_pages(lab, &released()).await,
        help_pages(lab, crate::support::TURNWIRE.as_ref()).await,
    );
    assert_eq!(Vec::from_iter(promises(&old).difference(&promises(&new))), [""; 0]);
    for (from, to) in [
        ("--attach <FILE>", "--attachment <FILE>"),
        ("-y, --yes", "    --yes"),
        ("[default: 1]", "[default: 2]"),
        ("[PROMPT]", "<PROMPT>"),
    ] {
        assert!(!promises(&old).is_subset(&promises(&new.replace(from, to))), "{from}");
    }
}

/// What a script can rely on, for each command: its usage, and each flag with its value, default and variable.
fn promises(help: &str) -> BTreeSet<String> {
    let promise = regex::Regex::new(r"(?m)^Usage: .*|^ +(-\w, )?--[\w-]+( <[^>]+>)?|^  TURNWIRE_\w+|\[(default|env|aliases): [^ \]]+\]").unwrap();
    let mut promises = BTreeSet::new();
    for page in help.split("\n$ ") {
        let (command, mut flag) = (page.lines().next().unwrap(), "");
        for found in promise.find_iter(page).map(|found| found.as_str().trim()) {
            flag = if found.starts_with('[') { flag } else { found };
            promises.insert(format!("{command}: {flag} {found}"));
        }
    }
    promises
}

async fn its_auto_approve_stays_with_its_provider(lab: &Lab) {
    lab.clean_project().await;
    let switch_on = ["repair", "--settings", "--engine", "opencode", "--auto-approve"];
    lab.released_cli(&switch_on).await.exits(0);
    for (flags, is_on) in [(&[][..], true), (&["--engine", "claude"], false)] {
        let settings = lab.cli(&[&["repair", "--settings", "--json"], flags].concat()).await;
        assert_eq!(settings.exits(0).json()["auto_approve"], is_on);
    }
}
