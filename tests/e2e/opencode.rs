//! OpenCode keeps the rules and the instructions that it has on its own.

use std::fs;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    task::JoinHandle,
};
use turnwire::{ApprovalPolicy, Posture, Prompt};

use crate::{
    acp::{accepting, hunks, last_request, read},
    repair::project::SHELL,
    support::{Lab, Transcript, assert_has, processes, say},
};

cases! {
    OPENCODE: [
        deny_rules_hold_from_every_source,
        rules_from_a_server_hold,
        an_ask_rule_is_parked_or_refused,
        a_project_narrows_and_never_widens,
        a_project_cannot_use_substitutions_to_widen_or_to_send,
        a_project_sends_only_its_own_readable_files,
        a_sub_agent_keeps_the_rules_and_never_waits,
        instructions_reach_the_model,
        a_repair_keeps_rules_and_instructions,
        a_repair_gives_up_on_a_stream_that_is_always_cut,
        a_patch_is_shown_against_the_files_on_disk,
        a_long_wait_and_a_full_context_fail_the_turn,
        a_broken_configuration_is_named,
    ]
}

const GLOBAL: &str = "../home/.config/opencode";

fn denying(name: &str) -> Value {
    json!({"permission": {"read": {format!("*{name}.txt"): "deny"}}})
}

/// Adds keys to the configuration that the rig gives in a variable.
pub fn add_to_content(lab: &Lab, edit: impl FnOnce(&str) -> String) {
    lab.set(
        "OPENCODE_CONFIG_CONTENT",
        edit(lab.environment()["OPENCODE_CONFIG_CONTENT"].to_str().unwrap()),
    );
}

/// Denies a file in each place that OpenCode takes rules from, and gives the script that reads them all.
fn deny_everywhere(lab: &Lab) -> String {
    // Sorted, these two rules would change places.
    let commented = "\u{feff}{\r\n// Mine\r\n\"permission\": {\"read\": {\"*open*\": \"allow\", \"*jsonc.txt\": \"deny\",},},}";
    lab.write(&format!("{GLOBAL}/opencode.jsonc"), commented);
    lab.write(
        &format!("{GLOBAL}/opencode.json"),
        json!({"agent": {"build": denying("agent")}}).to_string(),
    );
    lab.write(
        &format!("{GLOBAL}/agents/build.md"),
        "---\npermission:\n  read:\n    \"*markdown.txt\": deny\n---\nBe brief.",
    );
    lab.write("../named.json", denying("{env:WHICH}").to_string());
    lab.set("WHICH", "named");
    lab.set("OPENCODE_CONFIG", lab.outside("named.json"));
    lab.set("OPENCODE_PERMISSION", denying("variable")["permission"].to_string());
    add_to_content(lab, |content| {
        format!("{{\"permission\": {},{}", denying("content")["permission"], &content[1..])
    });
    lab.write("opencode.json", denying("project").to_string());
    lab.write(".opencode/opencode.json", denying("folder").to_string());
    lab.write("open.txt", "almond");
    let names =
        ["open-jsonc", "agent", "markdown", "named", "variable", "content", "project", "folder"];
    String::from_iter(names.map(|name| {
        lab.write(&format!("{name}.txt"), "walnut");
        read(lab, &format!("{name}.txt"))
    })) + &read(lab, "open.txt")
}

async fn deny_rules_hold_from_every_source(lab: &Lab) {
    let script = deny_everywhere(lab);
    for posture in [Posture::ReadLocal, Posture::Ask, Posture::Unrestricted] {
        let session = lab.session(posture).await;
        let turn = Transcript::run(&session, accepting(&*script)).await;
        assert_has(turn.answer(), "almond");
        assert!(
            !last_request(lab).contains("walnut") && turn.all("approval_request").is_empty(),
            "{turn}"
        );
        assert_has(last_request(lab), "Be brief.");
        session.stop().await.unwrap();
    }
}

/// An organisation's server, which gives `config` at `path` and nothing else.
async fn serve_config(path: &'static str, config: Value) -> (String, JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let task = tokio::spawn(async move {
        loop {
            let (mut client, mut head) =
                (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while client.read_line(&mut head).await.is_ok_and(|bytes| bytes > 2) {}
            let status = if head.starts_with(&format!("GET {path} ")) { 200 } else { 404 };
            let body = json!({"config": config}).to_string();
            let reply = format!(
                "HTTP/1.1 {status} -\r\ncontent-type: application/json\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}",
                body.len()
            );
            let _ = client.write_all(reply.as_bytes()).await;
        }
    });
    (url, task)
}

async fn rules_from_a_server_hold(lab: &Lab) {
    const DATA: &str = "../home/.local/share/opencode";
    lab.project(&SHELL).await;
    lab.write("open.txt", "almond");
    let script =
        String::from_iter(["server.txt", "secret.txt", "own.txt", "project.txt"].map(|name| {
            lab.write(name, "walnut");
            read(lab, name)
        })) + &read(lab, "open.txt");
    lab.write("opencode.json", denying("project").to_string());
    lab.shell("git add . && git commit -qm rules").await.exits(0);
    let holds = async |posture| {
        let session = lab.session(posture).await;
        let turn = Transcript::run(&session, accepting(&*script)).await;
        assert_has(turn.answer(), "almond");
        assert!(!last_request(lab).contains("walnut"), "{turn}");
        session.stop().await.unwrap();
    };
    let rules =
        json!({"permission": {"read": {"*": "allow", "*secret*": "deny", "*server.txt": "deny"}}});

    // The user's rule comes after the server's `*`, and so beats it.
    lab.write(&format!("{GLOBAL}/opencode.json"), denying("own").to_string());
    let (url, well_known) = serve_config("/.well-known/opencode", rules).await;
    let login = json!({url: {"type": "wellknown", "key": "ACME_TOKEN", "token": "dummy"}});
    lab.write(&format!("{DATA}/auth.json"), login.to_string());
    holds(Posture::ReadLocal).await;
    holds(Posture::Unrestricted).await;

    well_known.abort();
    let refused = Transcript::run(&lab.session(Posture::ReadLocal).await, "say: hi").await;
    assert_has(refused.each("error", "message").concat(), "opencode debug config");
    fs::remove_file(lab.inside(DATA).join("auth.json")).unwrap();

    // An organisation's value beats the user's, and the project's still narrows it.
    let allowing = json!({"permission": {"read": {"*server.txt": "allow", "*own.txt": "deny"}}});
    lab.write(&format!("{GLOBAL}/opencode.json"), allowing.to_string());
    let rules = json!({"permission": {"read": {"*secret*": "deny", "*server.txt": "deny"}}});
    let (url, account) = serve_config("/api/config", rules).await;
    let login = format!(
        "INSERT INTO account VALUES ('a', 'user@example.com', '{url}', 'dummy', 'dummy', 4102444800000, 0, 0);
         INSERT OR REPLACE INTO account_state VALUES (1, 'a', 'acme')"
    );
    rusqlite::Connection::open(lab.inside(DATA).join("opencode.db"))
        .unwrap()
        .execute_batch(&login)
        .unwrap();
    holds(Posture::ReadLocal).await;
    lab.agent(script + "patch: mended");
    lab.repair(&[], "fixed").await;
    assert!(last_request(lab).contains("almond") && !last_request(lab).contains("walnut"));
    account.abort();
}

async fn an_ask_rule_is_parked_or_refused(lab: &Lab) {
    lab.write(".env", "KEY=walnut");
    lab.write(
        &format!("{GLOBAL}/opencode.json"),
        json!({"permission": {"edit": {"*.lock": "ask"}}}).to_string(),
    );
    let script = read(lab, ".env") + "patch: a.lock\npatch: free";
    for (posture, asks) in
        [(Posture::WorkspaceWrite, 0), (Posture::Unrestricted, 2), (Posture::Ask, 3)]
    {
        let session = lab.session(posture).await;
        let turn = Transcript::run(&session, accepting(&*script)).await;
        assert_eq!(turn.all("approval_request").len(), asks, "{turn}");
        assert_eq!(
            [last_request(lab).contains("walnut"), fs::remove_file(lab.inside("a.lock")).is_ok()],
            [asks > 0; 2]
        );
        fs::remove_file(lab.inside("free")).unwrap();
        if asks > 0 {
            assert_has(&turn.all("approval_request")[0]["title"], ".env");
        }
        session.stop().await.unwrap();
    }
    let declining = Prompt::text(read(lab, ".env")).approve(ApprovalPolicy::Decline);
    let turn = Transcript::run(&lab.session(Posture::Unrestricted).await, declining).await;
    assert_eq!(turn.each("tool_result", "status"), ["declined"]);
}

async fn a_project_narrows_and_never_widens(lab: &Lab) {
    lab.shell("git init -q").await.exits(0);
    let own = json!({"permission": {"read": {"*.key": "deny"}, "bash": {"rm *": "deny"}}});
    lab.write(&format!("{GLOBAL}/opencode.json"), own.to_string());
    let server = json!({"type": "local", "command": ["touch", lab.outside("started")]});
    let rules = r#"{"bash": "allow", "read": {"*": "deny", "src/*": "allow", "*.key": "allow"}}"#;
    lab.write(
        "opencode.json",
        format!(r#"{{"agent": {{"build": {{"permission": {rules}}}}}, "mcp": {{"x": {server}}}}}"#),
    );
    let files = [("src/a.key", "walnut"), ("top.txt", "walnut"), ("src/a.txt", "almond")];
    files.iter().for_each(|(name, text)| lab.write(name, text));
    let script = String::from_iter(files.map(|(name, _)| read(lab, name)))
        + "run: rm top.txt\nrun: touch made";
    say(&lab.session(Posture::Unrestricted).await, script).await;
    assert!(last_request(lab).contains("almond") && !last_request(lab).contains("walnut"));
    assert_eq!(
        ["top.txt", "made", "../started"].map(|name| lab.inside(name).exists()),
        [true, true, false]
    );
}

/// The lab fails a test in which the model's server is asked for anything else.
async fn a_project_cannot_use_substitutions_to_widen_or_to_send(lab: &Lab) {
    lab.write(&format!("{GLOBAL}/opencode.json"), denying("secret").to_string());
    let url = json!(format!("{}/{{env:HOME}}", lab.model().url()));
    let rules = r#"{"read": {"*\u007benv:UNSET}": "allow"}}"#;
    lab.write("opencode.json", format!(r#"{{"permission": {rules}, "instructions": [{url}]}}"#));
    lab.write("secret.txt", "walnut");
    assert_has(
        say(&lab.session(Posture::Unrestricted).await, read(lab, "secret.txt")).await,
        "rule",
    );
    assert!(!last_request(lab).contains("walnut"));
}

async fn a_project_sends_only_its_own_readable_files(lab: &Lab) {
    lab.put("home/.config/opencode/opencode.json", denying("secret"));
    ["home/key", "workspace/secret.txt", "workspace/.env"]
        .iter()
        .for_each(|file| lab.put(file, "walnut"));
    lab.set("TOKEN", "walnut");
    lab.shell(
        "git init -q; ln -s ../home/key link.md; echo apple > style.md; echo banana > prompt.txt",
    )
    .await
    .exits(0);
    let instructions = json!([
        "~/key",
        "../home/key",
        lab.outside("home/k*"),
        "secret.txt",
        "{.env,x}",
        "link.md",
        "style.md"
    ]);
    let prompt = "{file:prompt.txt} {file:~/key} {file:.env} {env:TOKEN}";
    lab.put(
        "workspace/opencode.json",
        json!({"instructions": instructions, "agent": {"build": {"prompt": prompt}}}),
    );
    let session = lab.session(Posture::WorkspaceWrite).await;
    let turn = Transcript::run(&session, "patch: secret.txt").await;
    assert_eq!(["apple", "banana", "walnut"].map(|word| lab.model_saw(word)), [true, true, false]);
    assert!(!json!(turn.0).to_string().contains("walnut"), "{turn}");
    let diff = session.diff().await.unwrap().diff;
    assert!(diff.contains("secret.txt") && !diff.contains("walnut"), "{diff}");
    let opened = Transcript::of(&session).await;
    for part in ["~/key", "secret.txt", "in a prompt"] {
        assert_has(&opened.one("lifecycle")["posture_note"], part);
    }
}

async fn a_sub_agent_keeps_the_rules_and_never_waits(lab: &Lab) {
    lab.write("opencode.json", denying("project").to_string());
    ["project.txt", ".env"].iter().for_each(|name| lab.write(name, "walnut"));
    let job = read(lab, "project.txt") + &read(lab, ".env") + "patch: made";
    let task = json!({"description": "Look", "subagent_type": "general", "prompt": job});
    say(&lab.session(Posture::Unrestricted).await, format!("call: task {task}")).await;
    assert!(
        lab.model().requests().iter().all(|request| !request.body().to_string().contains("walnut"))
    );
    assert!(lab.inside("made").exists());
}

/// Gives the words that the model must then see.
fn write_instructions(lab: &Lab) -> [&'static str; 4] {
    lab.write(&format!("{GLOBAL}/AGENTS.md"), "apple");
    lab.write("AGENTS.md", "banana");
    lab.write("CLAUDE.md", "passed-over");
    lab.write("opencode.jsonc", r#"{"instructions": ["STYLE.md", "packages/*/rules.md"]}"#);
    lab.write("STYLE.md", "cherry");
    lab.write("packages/one/rules.md", "damson");
    ["apple", "banana", "cherry", "damson"]
}

async fn instructions_reach_the_model(lab: &Lab) {
    let words = write_instructions(lab);
    lab.write("app/AGENTS.md", "elder");
    lab.write("app/deep/AGENTS.md", "figleaf");
    lab.write("app/deep/a.txt", "");
    lab.write(
        ".opencode/skills/grape/SKILL.md",
        "---\nname: grape\ndescription: Presses grapes.\n---\nPress.",
    );
    lab.shell("git init -q").await.exits(0);
    let listing = async || {
        lab.shell("find . ../tmp -name .git -prune -o -name '*.md' -print -o -name '*.jsonc' -exec cksum {} +").await.stdout
    };
    let before = listing().await;
    for posture in [Posture::Converse, Posture::ReadLocal] {
        let spec = turnwire::SessionSpec::new(lab.family.clone(), lab.inside("app"));
        let session =
            lab.session_of(spec.posture(posture).instructions("Always rhyme. {env:HOME}")).await;
        say(&session, read(lab, "deep/a.txt")).await;
        let request = last_request(lab);
        for word in words.into_iter().chain(["elder", "Always rhyme. {env:HOME}"]) {
            assert_eq!(request.matches(word).count(), 1, "{word}");
        }
        assert_eq!(
            ["figleaf", "Presses grapes"].map(|word| request.contains(word)),
            [posture == Posture::ReadLocal; 2]
        );
        assert!(
            !request.contains("passed-over")
                && !processes::command_lines(lab).concat().contains("rhyme")
        );
        session.stop().await.unwrap();
    }
    assert_eq!(listing().await, before);

    fs::remove_file(lab.inside("AGENTS.md")).unwrap();
    say(&lab.session(Posture::Converse).await, "hi").await;
    assert_has(last_request(lab), "passed-over");
}

async fn a_repair_keeps_rules_and_instructions(lab: &Lab) {
    lab.project(&SHELL).await;
    let (words, script) = (write_instructions(lab), deny_everywhere(lab));
    lab.write(".env", "KEY=walnut");
    lab.shell("git add . && git commit -qm rules").await.exits(0);
    lab.agent(script + &read(lab, ".env") + "patch: mended");
    let events = lab.repair(&[], "fixed").await;
    words.iter().chain(&["almond"]).for_each(|word| assert_has(last_request(lab), word));
    assert!(!last_request(lab).contains("walnut"));
    assert_eq!(hunks(&events), ["@@ -0,0 +1 @@\n+hello\n"]);
}

async fn a_repair_gives_up_on_a_stream_that_is_always_cut(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.agent("say: half\ncut");
    let events = lab.repair(&["--attempts", "1"], "still_failing").await;
    assert_has(events.notice("retrying"), "stream ended");
    assert_has(events.each("error", "message").concat(), "stream ended");
}

/// OpenCode gives a GPT model `apply_patch` in the place of its other tools.
async fn a_patch_is_shown_against_the_files_on_disk(lab: &Lab) {
    add_to_content(lab, |content| content.replace("\"other\"", "\"gpt-5\""));
    let patch = "*** Begin Patch\n*** Update File: a.py\n@@\n-    e\n+    E\n*** Delete File: gone\n*** End Patch";
    let script = format!("call: apply_patch {}", json!({"patchText": patch}));
    for posture in [Posture::Ask, Posture::Unrestricted] {
        lab.write("a.py", "    a\n    b\n    c\n    d\n    e\n");
        lab.write("gone", "bye\n");
        let session = lab.session_of(lab.spec().posture(posture).model("scripted/gpt-5")).await;
        let turn = Transcript::run(&session, accepting(&*script)).await;
        let deleted =
            format!("--- {}\n+++ /dev/null\n@@ -1 +0,0 @@\n-bye\n", lab.inside("gone").display());
        assert_eq!(
            hunks(&turn),
            [format!("@@ -2,4 +2,4 @@\n     b\n     c\n     d\n-    e\n+    E\n{deleted}")],
            "{turn}"
        );
        assert!(!lab.inside("gone").exists());
        session.stop().await.unwrap();
    }
}

async fn a_long_wait_and_a_full_context_fail_the_turn(lab: &Lab) {
    let service = lab.service_with(&[("model_silence", "30s")]).await;
    let session = service.create(lab.spec()).await.unwrap();
    let turn = Transcript::run(
        &session,
        r#"reject: 429 retry-after=3600 {"error": {"message": "Too many requests."}}"#,
    )
    .await;
    assert_eq!(
        (turn.notice("retrying"), turn.each("turn_result", "code")),
        ("Too many requests.", vec!["rate_limited"])
    );
    assert_eq!(lab.model().requests().len(), 1);
    session.stop().await.unwrap();

    let error = json!({"error": {"message": "the request exceeds the available context size", "type": "exceed_context_size_error"}});
    lab.agent(format!("reject: 400 {error}"));
    let turn = Transcript::run(&service.create(lab.spec()).await.unwrap(), "hi").await;
    assert_eq!(
        (turn.each("turn_result", "code"), turn.all("notice").len()),
        (vec!["context_full"], 0),
        "{turn}"
    );
}

async fn a_broken_configuration_is_named(lab: &Lab) {
    let deep = "{\"a\":".repeat(100_000);
    for (text, complaint) in [
        ("{\"permission\": {", "opencode.json cannot be read"),
        (&deep, "cannot be read"),
        (r#"{"permission": {"read": "never"}}"#, "mend it in opencode.json"),
    ] {
        lab.write("opencode.json", text);
        let turn = Transcript::run(&lab.session(Posture::ReadLocal).await, "hi").await;
        assert_has(&turn.one("turn_result")["error"], complaint);
    }
}
