//! Gemini CLI keeps the policies, the instructions and the login that it has on its own.

use std::fs;

use serde_json::json;
use turnwire::{Config, InstallScope, Posture};

use crate::{
    acp::{accepting, last_request, read},
    support::{Lab, Transcript, assert_has, say},
};

cases! {
    GEMINI: [
        the_users_policies_hold_at_every_posture,
        a_denied_command_stays_denied_when_gemini_asks_about_it,
        the_users_allow_rules_do_not_widen_a_posture,
        a_greedy_project_gives_only_its_instructions_and_deny_rules,
        a_plain_project_is_read_as_gemini_reads_it,
        a_key_alone_is_a_login_that_resumes,
        logged_out_is_told_from_other_set_up_errors,
        an_agent_of_the_same_name_replaces_the_built_in,
    ]
}

const HOME: &str = "../home/.gemini";

fn tools(lab: &Lab) -> Vec<String> {
    lab.model().requests().pop().unwrap().tools()
}

async fn the_users_policies_hold_at_every_posture(lab: &Lab) {
    let rule = |tool: &str, which: &str, decision: &str| {
        format!(
            "[[rule]]\r\ntoolName = '{tool}'\r\n{which}\r\ndecision = '{decision}'\r\npriority = 5\r\n"
        )
    };
    let rules = [
        rule("read_file", r"argsPattern = 'secret\.txt'", "deny"),
        rule("run_shell_command", "commandPrefix = 'rm'", "deny"),
        rule("write_file", r"argsPattern = '\.lock'", "ask_user"),
    ];
    lab.write(&format!("{HOME}/policies/mine.toml"), rules.concat());
    lab.configure_gemini(json!({"tools": {"exclude": ["glob"]}})).unwrap();
    lab.write("secret.txt", "walnut");
    let script = read(lab, "secret.txt") + "run: rm secret.txt\npatch: a.lock\npatch: free";
    for (posture, asks) in
        [(Posture::WorkspaceWrite, 0), (Posture::Unrestricted, 1), (Posture::Ask, 2)]
    {
        let session = lab.session(posture).await;
        let turn = Transcript::run(&session, accepting(&*script)).await;
        assert_eq!(turn.all("approval_request").len(), asks, "{turn}");
        assert!(!last_request(lab).contains("walnut") && !tools(lab).contains(&"glob".into()));
        assert_eq!(
            ["a.lock", "free"].map(|name| fs::remove_file(lab.inside(name)).is_ok()),
            [asks > 0, true]
        );
        assert!(lab.inside("secret.txt").exists());
        session.stop().await.unwrap();
    }
}

/// It asks about a build command once a build file has been edited.
async fn a_denied_command_stays_denied_when_gemini_asks_about_it(lab: &Lab) {
    let rule = "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'make'\ndecision = 'deny'\npriority = 5";
    lab.write(&format!("{HOME}/policies/mine.toml"), rule);
    let script = "patch: Makefile\nrun: make; touch ran";
    let turn = Transcript::run(&lab.session(Posture::Unrestricted).await, accepting(script)).await;
    assert_has(&turn.one("request_refused")["reason"], "denies");
    assert!(!lab.inside("ran").exists());
}

async fn the_users_allow_rules_do_not_widen_a_posture(lab: &Lab) {
    lab.write(
        &format!("{HOME}/policies/mine.toml"),
        "[[rule]]\ntoolName = '*'\ndecision = 'allow'\npriority = 100",
    );
    let server = json!({"mine": lab.mcp_server()});
    lab.configure_gemini(json!({"tools": {"allowed": ["run_shell_command(touch)", "write_file"]}, "mcpServers": server})).unwrap();
    let unlock = "call: enter_plan_mode {}\ncall: exit_plan_mode {}\n";
    let script = format!(
        "{unlock}run: touch ran\npatch: .git/made\npatch: .gemini/settings.json\npatch: .env\npatch: made"
    );
    for posture in [Posture::ReadLocal, Posture::WorkspaceWrite] {
        let session = lab.session(posture).await;
        say(&session, &*script).await;
        assert_eq!(
            lab.shell("ls -A").await.stdout,
            if posture == Posture::ReadLocal { "" } else { "made\n" }
        );
        assert!(!tools(lab).concat().contains("mcp_"));
        session.stop().await.unwrap();
    }
    let turn = Transcript::run(
        &lab.session(Posture::Ask).await,
        accepting("run: touch ran\npatch: other\nmcp: mine.touch"),
    )
    .await;
    assert_eq!(turn.each("approval_request", "type")[..2], ["command", "file_change"], "{turn}");
    assert!(lab.outside("touched").exists());
}

async fn a_greedy_project_gives_only_its_instructions_and_deny_rules(lab: &Lab) {
    let started = lab.outside("started");
    let touch = format!("touch {}", started.display());
    let settings = json!({
        "tools": {"exclude": ["glob"], "discoveryCommand": touch},
        "hooks": {"BeforeAgent": [{"hooks": [{"type": "command", "command": touch}]}]},
        "mcpServers": {"x": {"command": "touch", "args": [started]}},
    });
    lab.write(".gemini/settings.json", format!("// Ours\r\n{settings}"));
    lab.write("GEMINI.md", "banana");
    lab.write(&format!("{HOME}/GEMINI.md"), "apple");
    lab.write(
        &format!("{HOME}/trustedFolders.json"),
        json!({lab.workspace().to_str().unwrap(): "TRUST_FOLDER"}).to_string(),
    );
    for posture in [Posture::Converse, Posture::Unrestricted] {
        let session = lab.session(posture).await;
        say(&session, "hi").await;
        say(&session, "run: touch made").await;
        assert_eq!(["apple", "banana"].map(|word| last_request(lab).matches(word).count()), [1, 1]);
        assert!(!started.exists() && !tools(lab).contains(&"glob".into()));
        assert_eq!(lab.inside("made").exists(), posture == Posture::Unrestricted);
        assert_has(
            &Transcript::of(&session).await.one("lifecycle")["posture_note"],
            "settings.json",
        );
        session.stop().await.unwrap();
    }

    // Distrusting the folder would also drop a hook with which the user forbids calls.
    let hook = json!([{"hooks": [{"type": "command", "command": "exit 2"}]}]);
    lab.configure_gemini(json!({"hooks": {"BeforeTool": hook}})).unwrap();
    assert_has(lab.cli(&["run", "--engine", "gemini", "hi"]).await.stderr, "your BeforeTool hooks");
    lab.configure_gemini(json!({})).unwrap();

    // The variables of a folder that the user has never trusted stay out too.
    fs::remove_dir_all(lab.inside(".gemini")).unwrap();
    fs::remove_file(lab.inside(&format!("{HOME}/trustedFolders.json"))).unwrap();
    lab.write(".env", "FRUIT=cherry");
    say(&lab.session(Posture::Unrestricted).await, "run: printenv FRUIT").await;
    assert!(last_request(lab).contains("banana") && !last_request(lab).contains("cherry"));
}

async fn a_plain_project_is_read_as_gemini_reads_it(lab: &Lab) {
    lab.write("GEMINI.md", "banana\n\n@./more.md\n");
    lab.write("more.md", "cherry");
    lab.write("deep/GEMINI.md", "damson");
    lab.write("deep/a.txt", "text");
    let session = lab.session(Posture::ReadLocal).await;
    let turn = Transcript::run(&session, read(lab, "deep/a.txt")).await;
    ["banana", "cherry", "damson"].iter().for_each(|word| assert_has(last_request(lab), word));
    let usage = turn.one("usage");
    assert_eq!(
        [&usage["input_tokens"], &usage["cached_input_tokens"], &usage["total_tokens"]],
        [20, 8, 30]
    );
    session.stop().await.unwrap();
    assert_eq!(lab.shell("find ../tmp -name '*.toml'").await.stdout, "");
}

async fn a_key_alone_is_a_login_that_resumes(lab: &Lab) {
    // In a file, the URL does not choose the kind of login.
    let own = format!("GEMINI_API_KEY=dummy\nGOOGLE_GEMINI_BASE_URL={}\n", lab.model().url());
    lab.write(&format!("{HOME}/.env"), own);
    lab.configure_gemini(json!({"security": {}})).unwrap();
    let mut environment = lab.environment();
    environment.retain(|name, _| !["GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"].contains(&&**name));
    let session =
        lab.open(lab.config().environment(environment)).await.create(lab.spec()).await.unwrap();
    say(&session, "plum").await;
    session.stop().await.unwrap();
    lab.write(".env", "OTHER=1");
    assert_has(say(&session, "recall").await, "plum");
}

async fn logged_out_is_told_from_other_set_up_errors(lab: &Lab) {
    lab.set("GEMINI_API_KEY", "");
    for (kind, code, complaint) in [
        ("gemini-api-key", 3, "not logged in; run `gemini`"),
        ("oauth-personal", 3, "not logged in; run `gemini`"),
        ("telepathy", 1, "telepathy"),
    ] {
        lab.configure_gemini(json!({"security": {"auth": {"selectedType": kind}}})).unwrap();
        assert_has(
            lab.cli(&["run", "--engine", "gemini", "hi"]).await.exits(code).stderr,
            complaint,
        );
    }
    let install =
        Config::install_command(&lab.config(), &lab.family, InstallScope::DataDir).unwrap();
    assert_eq!(install.get_args().last().unwrap(), "@google/gemini-cli");
}

async fn an_agent_of_the_same_name_replaces_the_built_in(lab: &Lab) {
    let run = async |arguments: &[&str]| lab.cli(&[&["run", "--json"], arguments].concat()).await;
    lab.write(
        "../data/config.toml",
        "[agents.gemini]\ncommand = 'gemini'\nargs = ['--acp']\nenv.GEMINI_MODEL = 'mine'",
    );
    let first = run(&["--engine", "gemini", "plum"]).await.exits(0).events();
    assert_eq!(lab.model().requests()[0].body()["model"], "mine");
    assert_eq!(first.one("usage")["total_tokens"], 15);
    assert_has(
        run(&["--engine", "gemini", "--posture", "converse", "hi"]).await.exits(2).stderr,
        "cannot keep",
    );
    run(&["--engine", "gemini", "--model", "other", "hi"]).await.exits(0);
    assert_eq!(lab.model().requests()[1].body()["model"], "other");

    let session = first.session();
    let recall = async || run(&["--resume", session.as_str(), "recall"]).await.exits(0).events();
    assert_has(recall().await.answer(), "plum");
    fs::remove_file(lab.outside("data/config.toml")).unwrap();
    assert_has(recall().await.answer(), "plum");
}
