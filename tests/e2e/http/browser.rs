//! The page, in headless Chromium and once in Firefox. The steps are in `tests/browser`.

use std::{path::Path, process::Stdio, time::Duration};

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{client::Api, repairs::serve_repairs, sessions::offer_npm};
use crate::{
    repair::project::{PYTHON, Project},
    support::{Lab, assert_has, processes::Signal, samples},
};

cases! {
    NEWEST: [
        a_person_chats_approves_and_reloads,
        a_person_raises_a_budget,
        a_person_repairs_a_build,
        a_person_rewinds_commits_and_merges,
        a_person_reads_while_it_streams,
        a_repair_outlives_its_tab_or_says_why_not,
        the_page_works_in_firefox,
        the_readmes_pictures,
    ]
    NEWEST_LOGGED_IN: [a_person_signs_an_engine_in_and_goes_on_with_its_conversation]
    CLAUDE: [a_person_picks_several_choices]
    STAND_IN: [
        long_transcripts_markdown_and_small_screens,
        a_person_watches_a_crowd,
        a_person_signs_in_and_the_server_hangs,
        npm_installs_an_engine,
    ]
}

/// Screenshots go to `target/tmp/screenshots`.
pub async fn browse(lab: &Lab, api: &Api, steps: &str) {
    browse_with_cues(lab, &api.address, steps, async |cue| panic!("no cue was expected: {cue}"))
        .await;
}

/// The steps wait while `act` does what they ask for. It gives the address of a new server, if it has started one.
pub async fn browse_with_cues(
    lab: &Lab,
    address: &str,
    steps: &str,
    mut act: impl AsyncFnMut(&str) -> Option<String>,
) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut node = lab.command("node");
    node.arg(root.join("tests/browser").join(steps))
        .env("URL", format!("http://{address}"))
        .env("NODE_PATH", root.join("target/web-tools/node_modules"))
        .env(
            "CHROMIUM",
            which::which("chromium").expect("the page's tests need `chromium` on PATH"),
        )
        .env("SCREENSHOTS", Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots"));
    let mut child = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut replies, mut cues) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let obey = async {
        while let Some(cue) = cues.next_line().await.unwrap() {
            let url =
                act(&cue).await.map(|address| format!("http://{address}")).unwrap_or_default();
            replies.write_all(format!("{url}\n").as_bytes()).await.unwrap();
        }
    };
    let both = async { tokio::join!(child.wait_with_output(), obey).0.unwrap() };
    let output = tokio::time::timeout(Duration::from_secs(400), both).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

async fn a_person_chats_approves_and_reloads(lab: &Lab) {
    lab.project(&PYTHON).await;
    lab.configure("features.default_mode_request_user_input = true\n").unwrap();
    let script = "plan\nrun: python3 -B -m unittest 2>&1 | tail -n 5\nrun: sed -i 's/a - b/a + b/' calc.py\n\
                  say: `add` **subtracted** its arguments. That is mended, so I would like to commit it.\n\
                  run-escalated: git commit -am 'Make add add'\nsay: Committed.";
    lab.model().when("Why do the tests fail", script);
    let api = lab.serve(&[]).await;
    browse(lab, &api, "chat.cjs").await;
    assert_has(lab.shell("git log -1").await.stdout, "Make add add");
    let last = lab.model().requests().pop().unwrap();
    assert_eq!(
        (
            last.media().len(),
            last.user_messages().iter().filter(|text| *text == "say: queued").count()
        ),
        (1, 1)
    );
    assert_has(last.body(), "dropped words");
    assert_eq!(last.body()["model"], "chosen");
    api.stop().await;
}

async fn a_person_raises_a_budget(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let rules = json!([{"decision": "accept", "command": ["touch"]}]);
    let session = super::unattended::create(
        &api,
        json!({"title": "Frugal", "budget": {"tokens": 30}, "rules": rules}),
    )
    .await;
    api.prompt(&session, "run-escalated: touch ../made").await.rest().await;
    api.prompt(&session, "say: it went on").await.until("notice").await;
    browse(lab, &api, "budget.cjs").await;
    assert_eq!(api.get(&session).await.is(200)["budget"], json!({"tokens": 60}));
    api.stop().await;
}

async fn a_person_picks_several_choices(lab: &Lab) {
    lab.model().when("Paint it", samples::several_colours());
    let api = lab.serve(&[]).await;
    let new = json!({"id": "paint", "engine": "claude", "cwd": ".", "posture": "ask"});
    api.post("/v1/sessions", new).await.is(201);
    api.post("/v1/sessions/paint/prompts", json!({"text": "Paint it"})).await.is(202);
    browse(lab, &api, "choices.cjs").await;
    assert!(lab.model_saw("red, blue, gold"));
    api.stop().await;
}

async fn a_person_rewinds_commits_and_merges(lab: &Lab) {
    lab.clean_project().await;
    let api = lab.serve(&[]).await;
    browse(lab, &api, "work.cjs").await;
    assert!(lab.model_saw(r#"\"kept\", line 3: \"return a + b\"\nWhy a plus?"#));
    assert_eq!(lab.sh("git show --format=%s --name-only").await, "From the page\n\nkept\n");
    api.stop().await;
}

async fn a_person_repairs_a_build(lab: &Lab) {
    lab.project(&PYTHON).await;
    lab.write("test_noise.py", "print(*range(6000), sep='\\n', flush=True)\n");
    offer_npm(lab).await;
    lab.script("gh", r#"test "$3" = 77 && echo "error: only in CI""#).await;
    lab.agent(format!(
        "run: while ! test -e go; do sleep 0.1; done; rm go; {}\nsay: It subtracted.",
        PYTHON.fix
    ));
    lab.model().when("Make it green.", "run: sed -i 's/, 4)/, 0)/' test_calc.py");
    let before = lab.read("calc.py");
    let api = serve_repairs(lab, &[]).await;
    browse(lab, &api, "repair.cjs").await;
    assert_eq!(lab.read("calc.py"), before);
    let prompts =
        Vec::from_iter(lab.model().requests().iter().flat_map(|request| request.user_messages()))
            .concat();
    for part in ["Make it add.", "```text\ndisputed\n", "error: only in CI"] {
        assert_has(&prompts, part);
    }
    api.stop().await;
}

async fn long_transcripts_markdown_and_small_screens(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let session = api.session("ask").await;
    assert!(api.prompt(&session, "items 25000").await.rest().await.0.len() > 50_000);
    browse(lab, &api, "transcript.cjs").await;
    api.stop().await;
}

async fn a_person_reads_while_it_streams(lab: &Lab) {
    let api = lab.serve(&[]).await;
    browse(lab, &api, "streaming.cjs").await;
    api.stop().await;
}

async fn a_repair_outlives_its_tab_or_says_why_not(lab: &Lab) {
    lab.clean_project().await;
    lab.agent("run: touch edited; sleep 300");
    let mut api = Some(serve_repairs(lab, &["--owner-grace", "3s"]).await);
    let address = api.as_ref().unwrap().address.clone();
    browse_with_cues(lab, &address, "owners.cjs", async |_| {
        api.take()?.kill().await;
        Some(api.insert(serve_repairs(lab, &[]).await).address.clone())
    })
    .await;
    api.unwrap().stop().await;
}

async fn the_page_works_in_firefox(lab: &Lab) {
    lab.dirty_project().await;
    lab.set("FIREFOX", which::which("firefox-esr").expect("this test needs `firefox-esr` on PATH"));
    let api = lab.serve(&[]).await;
    browse(lab, &api, "smoke.cjs").await;
    assert_eq!(lab.read("made"), "text\n");
    api.stop().await;
}

async fn a_person_signs_an_engine_in_and_goes_on_with_its_conversation(lab: &Lab) {
    lab.dirty_project().await;
    lab.add_skill("workspace", "greet");
    lab.use_engine(".", "say: from its own terminal").await;
    lab.model().when("Review the", lab.findings_script());
    lab.without_login();
    let api = lab.serve(&[]).await;
    browse_with_cues(lab, &api.address, "engines.cjs", async |_| {
        lab.model().approve_login();
        None
    })
    .await;
    assert!(lab.outside("ruled").exists() && !lab.inside("unmade").exists());
    assert!(lab.model_saw("The body of greet.") && lab.model_saw(r#""effort":"high""#));
    api.stop().await;
    lab.assert_keeps_no_secret().await;
}

async fn a_person_watches_a_crowd(lab: &Lab) {
    let api = lab.serve(&[]).await;
    browse(lab, &api, "overview.cjs").await;
    api.stop().await;
}

async fn a_person_signs_in_and_the_server_hangs(lab: &Lab) {
    let api = lab.serve(&[]).await;
    browse_with_cues(lab, &api.address, "sign-in.cjs", async |cue| {
        api.server.signal(if cue == "suspend the server" {
            Signal::Stop
        } else {
            Signal::Continue
        });
        None
    })
    .await;
    api.stop().await;
}

async fn npm_installs_an_engine(lab: &Lab) {
    // Never one that this machine happens to have.
    lab.set("TURNWIRE_OPENCODE_BIN", lab.outside("data/engines/node_modules/.bin/opencode"));
    let api = lab.serve(&[]).await;
    browse(lab, &api, "install.cjs").await;
    api.stop().await;
}

async fn the_readmes_pictures(lab: &Lab) {
    const RETRY: &str = "import time\n\n\ndef retry(call, attempts=3):\n    \"\"\"Calls again after a network error.\"\"\"\n    \
        for attempt in range(attempts):\n        try:\n            return call()\n        except OSError:\n            \
        if attempt == attempts - 1:\n                raise\n            time.sleep(1)\n";
    let files = &[
        ("retry.py", RETRY),
        ("usage.md", "# Retries\n\nA call is tried 3 times, a second apart.\n"),
    ];
    lab.project(&Project { files, fix: "" }).await;
    let api = lab.serve(&[]).await;
    let back_off = "run: sed -i 's/attempts=3/attempts=5/; s/sleep(1)/sleep(2**attempt)/' retry.py; \
        sed -i 's/3 times, a second apart/5 times, with a pause that doubles/' usage.md\nsay: The pause now doubles.";
    let mut sessions = Vec::new();
    for (task, script, last_event) in [
        ("Explain how errors are retried", "say: An OSError is retried twice.", "turn_result"),
        ("Back off between retries", back_off, "turn_result"),
        (
            "Add type hints",
            r#"reject: 400 {"error": {"message": "The request is too long."}}"#,
            "turn_result",
        ),
        ("Find out why the upload test is slow", "run: sleep 600", "tool_call"),
        ("Add tests for the retries", "run-escalated: pip install pytest", "approval_request"),
    ] {
        lab.model().when(task, script);
        let session = super::unattended::create(&api, json!({"posture": "ask"})).await;
        api.prompt(&session, task).await.until(last_event).await;
        sessions.push(session);
    }
    browse(lab, &api, "pictures.cjs").await;
    for session in sessions {
        api.post(&format!("{session}/stop"), json!({})).await.is(200);
    }
    api.stop().await;
}
