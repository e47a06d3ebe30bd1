//! Signing in, and the plan's limits.

use serde_json::json;
use turnwire::{AccountStatus, ErrorKind, Family, LoginFlow, Posture};

use crate::{
    http::client::text,
    support::{
        Lab, Transcript, Tty, assert_has, eventually,
        processes::{self, Signal},
        say,
    },
};

cases! {
    LOGGED_IN: [a_device_login_lifts_the_holds_of_another_process]
    NEWEST_LOGGED_IN: [a_new_login_reaches_a_session_whose_engine_is_running, a_browser_login_can_be_dropped_and_begun_again, a_killed_login_leaves_no_process]
    CLAUDE: [claudes_login_takes_the_pages_code, a_server_takes_the_code_and_keeps_none_of_it]
    SUBSCRIBERS: [an_event_tells_when_a_limit_changes]
    OPENCODE: [a_login_that_is_a_dialogue_runs_in_the_terminal]
    NEWEST: [a_provider_without_a_login_says_so]
}

impl Lab {
    pub fn without_login(&self) {
        self.log_out().unwrap();
        self.unset("ANTHROPIC_API_KEY");
        self.set("NODE_EXTRA_CA_CERTS", self.codex_home().join("ca.pem"));
    }

    /// Nothing that we store or record has the login's secrets.
    pub async fn assert_keeps_no_secret(&self) {
        let found = self
            .shell(
                "cd ..; grep -rlsa -e dummy-grant -e dummy-refresh -e sk-ant-oat data frames nats*",
            )
            .await;
        assert_eq!(found.stdout, "");
        assert_has(self.sh("grep -rl dummy-refresh ../home").await, ".json");
    }
}

async fn a_device_login_lifts_the_holds_of_another_process(lab: &Lab) {
    lab.without_login();
    assert_has(lab.cli(&["account"]).await.exits(3).stdout, "run `turnwire login codex`");
    // This one keeps an app-server running that has no login.
    let url = format!("{}/v1", lab.model().url());
    let own = lab
        .spec()
        .config("model_provider", "own")
        .config("model_providers.own", json!({"name": "own", "base_url": url}));
    let service = lab.service().await;
    assert_eq!(say(&service.create(own).await.unwrap(), "say: mine").await, "mine");
    let session = service.create(lab.spec()).await.unwrap();
    processes::signal_engines(lab, Signal::Stop);
    let (first, held) =
        (session.send("say: one").await.unwrap(), session.send("say: two").await.unwrap());
    processes::signal_engines(lab, Signal::Continue);
    assert_eq!(Transcript::of_turn(&first).await.one("turn_result")["code"], "logged_out");
    assert_eq!(session.info().await.unwrap().held.unwrap().code, "logged_out");

    let mut login = lab.spawn(&["login", "--device"]);
    let link = login.next().await.unwrap();
    assert_eq!(
        link,
        json!({"url": "https://auth.openai.com/codex/device", "code": "ABCD-12345", "gives_code": false})
    );
    assert!(held.result().await.unwrap().is_none());
    lab.model().approve_login();
    let account = login.next().await.unwrap();
    login.exits(0).await;
    assert_eq!(
        (&account["plan"], &account["email"]),
        (&json!("plus"), &json!("dummy@example.invalid"))
    );
    assert_eq!(Transcript::of_turn(&held).await.answer(), "two");
    assert_has(
        lab.cli(&["account"]).await.exits(0).stdout,
        "codex/primary (5h): 1% used, resets at 20",
    );
    lab.assert_keeps_no_secret().await;
}

async fn a_new_login_reaches_a_session_whose_engine_is_running(lab: &Lab) {
    let service = lab.service().await;
    let (session, refused) = service.start(lab.spec(), "run: sleep 0.5\nfail: 401").await.unwrap();
    let held = session.send("say: later").await.unwrap();
    assert_eq!(refused.wait().await.unwrap().code.as_deref(), Some("unauthorized"));
    let before = processes::engines(lab);

    lab.without_login();
    let login = service.login(&lab.family, LoginFlow::Device).await.unwrap();
    assert_eq!(login.enter_code("a#b").await.unwrap_err().kind(), ErrorKind::InvalidInput);
    lab.model().approve_login();
    login.wait().await.unwrap();
    assert_eq!(Transcript::of_turn(&held).await.answer(), "later");
    assert!(processes::engines(lab).iter().all(|engine| !before.contains(engine)));
}

async fn a_browser_login_can_be_dropped_and_begun_again(lab: &Lab) {
    lab.without_login();
    let service = lab.service().await;
    drop(service.login(&lab.family, LoginFlow::Browser).await.unwrap());
    eventually("the login has gone", async || processes::ids(lab).is_empty()).await;

    let login = service.login(&lab.family, LoginFlow::Browser).await.unwrap();
    let query = login.link().url.split_once('?').unwrap().1;
    let field =
        |name| form_urlencoded::parse(query.as_bytes()).find(|pair| pair.0 == name).unwrap().1;
    // What the browser is sent to once the person has signed in.
    let callback = format!("{}?code=dummy-grant&state={}", field("redirect_uri"), field("state"));
    lab.sh(&format!("curl --noproxy '*' -sL -o /dev/null '{callback}'")).await;
    login.wait().await.unwrap();
    assert_eq!(service.account(&lab.family).await.unwrap().status, AccountStatus::LoggedIn);
}

async fn a_killed_login_leaves_no_process(lab: &Lab) {
    lab.without_login();
    let kill_a_login = async || {
        let mut login = lab.spawn(&["login", "--device"]);
        login.next().await.unwrap();
        login.kill().await;
    };
    kill_a_login().await;
    assert_eq!(processes::ids(lab).len(), 1);
    let _service = lab.service().await;
    assert!(processes::ids(lab).is_empty());

    kill_a_login().await;
    eventually("the login has gone", async || processes::ids(lab).is_empty()).await;
    eventually("only the living have a lock", async || {
        lab.sh("ls ../data/owners").await.lines().count() == 1
    })
    .await;
}

async fn claudes_login_takes_the_pages_code(lab: &Lab) {
    lab.without_login();
    assert_has(
        lab.cli(&["login", "claude"]).await.exits(2).stderr,
        "before it gave the page's code",
    );
    let refused = lab.cli_with_stdin(&["login", "claude"], b"wrong#state\n").await.exits(3);
    assert_has(refused.stderr, "the login failed");
    let login =
        lab.cli_with_stdin(&["login", "claude"], b"half\n dummy-grant#state\r\n").await.exits(0);
    assert_has(login.stderr, "with the # in its middle");
    for part in [
        "https://claude.ai/oauth/authorize?",
        "dummy@example.invalid · plan max",
        "its other traffic is switched off",
    ] {
        assert_has(&login.stdout, part);
    }

    lab.unset("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC");
    lab.unset("ANTHROPIC_BASE_URL");
    for name in ["DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER"] {
        lab.set(name, "1");
    }
    let account = lab.cli(&["account", "--engine", "claude", "--json"]).await.exits(0).json();
    let limit = json!({"id": "five_hour", "used_percent": 12, "window_minutes": 300, "resets_at": "2099-01-01T09:00:00Z"});
    assert_eq!(account["limits"], json!([limit]), "{account}");
    lab.assert_keeps_no_secret().await;
}

async fn a_server_takes_the_code_and_keeps_none_of_it(lab: &Lab) {
    lab.without_login();
    lab.set("RUST_LOG", "trace");
    let (api, path) = (lab.serve(&[]).await, "/v1/engines/claude/login");
    assert_eq!(api.post(path, json!({})).await.is(201)["link"]["gives_code"], true);
    let login =
        api.post(&format!("{path}/code"), json!({"code": "dummy-grant#state"})).await.is(200);
    assert_eq!(login, json!({"status": "succeeded"}));
    let made = api.post("/v1/sessions", json!({"engine": "claude", "cwd": "."})).await.is(201);
    let turn = api.prompt(&format!("/v1/sessions/{}", text(&made["id"])), "say: in").await;
    assert_eq!(turn.rest().await.answer(), "in");
    assert!(!api.stop().await.stderr.contains("dummy-grant"));
    lab.assert_keeps_no_secret().await;
}

async fn an_event_tells_when_a_limit_changes(lab: &Lab) {
    lab.unset("ANTHROPIC_API_KEY");
    lab.set("CLAUDE_CODE_OAUTH_TOKEN", "dummy");
    let session = lab.session(Posture::ReadLocal).await;
    for percent in [7, 7, 40] {
        say(&session, format!("used: {percent}\nsay: ok")).await;
    }
    let transcript = Transcript::of(&session).await;
    let told =
        Vec::from_iter(transcript.all("rate_limits").into_iter().map(|event| &event["limits"][0]));
    assert_eq!(Vec::from_iter(told.iter().map(|limit| &limit["used_percent"])), [7, 40]);
    assert_eq!(told[1]["window_minutes"], 300);
    assert!(
        humantime::parse_rfc3339(&text(&told[1]["resets_at"])).unwrap()
            > std::time::SystemTime::now()
    );
}

async fn a_login_that_is_a_dialogue_runs_in_the_terminal(lab: &Lab) {
    let refused = lab.cli(&["login", "opencode"]).await.exits(2);
    assert_has(refused.stderr, "run `opencode auth login` in a terminal");
    // The real one fetches its list of providers.
    let dialogue =
        r#"[ "$*" = 'auth login' ] && [ -t 0 ] && echo Which? && read -r key && [ "$key" = mine ]"#;
    lab.set("TURNWIRE_OPENCODE_BIN", lab.script("opencode", dialogue).await);
    for (typed, code) in [("mine", 0), ("other", 3)] {
        let mut tty = Tty::spawn(lab, &["login", "opencode"]);
        tty.shows("Which?").await;
        tty.enter(typed).await;
        tty.exits(code).await;
    }
}

async fn a_provider_without_a_login_says_so(lab: &Lab) {
    let service = lab.service().await;
    assert_eq!(service.account(&lab.family).await.unwrap().status, AccountStatus::NotNeeded);
    assert_eq!(service.account(&Family::GEMINI).await.unwrap_err().kind(), ErrorKind::Unsupported);
}
