//! A repair runs with the user's own login, provider and model, and with nothing else of theirs.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::mpsc,
};

use serde_json::json;
use turnwire::Family;

use super::project::{Project, SHELL};
use crate::support::{Lab, assert_has};

cases! {
    EVERY_CODEX: [codex_has_the_users_model_and_effort, a_providers_secrets_reach_it_and_no_command]
    LOGGED_IN: [the_login_store_and_the_default_model_are_the_users]
    CLAUDE: [claude_has_the_users_login_and_model_and_no_hook_or_rule]
    PROVIDERS: [a_failed_agent_is_the_headline_with_its_cure, the_agent_can_read_the_whole_log]
    NEWEST: [
        builds_run_as_in_ci_with_bun_and_uv_too,
        folders_with_a_build_are_named_when_there_is_none,
        login_advice_works_after_a_local_install,
    ]
}

async fn codex_has_the_users_model_and_effort(lab: &Lab) {
    lab.project(&SHELL).await;
    let config = lab
        .read("../home/.codex/config.toml")
        .replace("model = \"scripted\"", "model = \"gpt-5.5\"");
    let hook = format!("notify = ['touch', {:?}]", lab.outside("notified"));
    let saved =
        format!("\u{feff}model_reasoning_effort = 'xhigh'\n{hook}\n{config}").replace('\n', "\r\n");
    lab.write("../home/.codex/config.toml", saved);
    lab.write(".codex/config.toml", "model = 'the-projects'\n");
    lab.agent("run: touch mended");
    let events = lab.repair(&[], "fixed").await;
    assert_has(
        events.notice("repair_launch"),
        "model           gpt-5.5, at xhigh effort, from the provider scripted",
    );
    let request = lab.model().requests().pop().unwrap();
    assert_eq!(
        (&request.body()["model"], &request.body()["reasoning"]["effort"]),
        (&json!("gpt-5.5"), &json!("xhigh"))
    );
    assert!(!lab.outside("notified").exists());

    lab.repair(&["-c", "model=other", "--request", "more"], "unverified").await;
    assert_eq!(lab.model().requests().pop().unwrap().body()["model"], "other");
}

async fn a_providers_secrets_reach_it_and_no_command(lab: &Lab) {
    lab.project(&SHELL).await;
    let provider = |url: &str, more: &str| {
        let keys = format!(
            "name = 'a', base_url = '{url}/v1', request_max_retries = 0, stream_max_retries = 0"
        );
        let secrets =
            "experimental_bearer_token = 'hunter2', http_headers = { X-Team = 'hunter3' }";
        let rest = "model = 'scripted'\nfeatures.plugins = false\nanalytics.enabled = false";
        let config = format!(
            "model_provider = 'a.b'\n{rest}\nmodel_providers.'a.b' = {{ {keys}, {secrets}{more} }}"
        );
        lab.write("../home/.codex/config.toml", config);
    };
    let (listener, (heard, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    provider(&format!("http://{}", listener.local_addr().unwrap()), "");
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let _ = heard
                .send(String::from_iter(lines.take_while(|line| !line.is_empty())).to_lowercase());
            let _ = client.write_all(b"HTTP/1.1 400 No\r\ncontent-length: 0\r\n\r\n");
        }
    });
    lab.repair(&[], "still_failing").await;
    let head = heads.try_iter().find(|head| head.starts_with("post")).unwrap();
    assert!(
        head.contains("authorization: bearer hunter2") && head.contains("x-team: hunter3"),
        "{head}"
    );

    provider(&lab.model().url(), "");
    assert!(!lab.repair_cli(&["--dry-run"]).await.exits(0).stdout.contains("hunter"));
    lab.agent("run: env > mended");
    lab.repair(&[], "fixed").await;
    assert!(lab.read("mended").contains("PATH=") && !lab.read("mended").contains("hunter"));

    provider(&lab.model().url(), ", query_params = { api-key = 'hunter4' }");
    let plan = lab.repair_cli(&["--dry-run", "--json"]).await.exits(0).stdout;
    assert!(plan.contains("use --interactive") && !plan.contains("hunter"), "{plan}");
}

async fn the_login_store_and_the_default_model_are_the_users(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.configure("cli_auth_credentials_store = 'auto'\n").unwrap();
    assert_has(lab.repair_cli(&["--dry-run"]).await.stdout, "cli_auth_credentials_store=\"auto\"");
    lab.agent("run: touch mended");
    let events = lab.repair(&[], "fixed").await;
    let request = lab.model().requests().pop().unwrap();
    assert_has(
        events.notice("repair_launch"),
        &format!(" {}, codex's default", request.body()["model"].as_str().unwrap()),
    );
}

async fn claude_has_the_users_login_and_model_and_no_hook_or_rule(lab: &Lab) {
    lab.project(&SHELL).await;
    let touch = |name| format!("touch {}", lab.outside(name).display());
    let hooks =
        json!({"UserPromptSubmit": [{"hooks": [{"type": "command", "command": touch("hooked")}]}]});
    let permissions = json!({"allow": ["Bash", "Write"], "deny": ["Read(./private)"]});
    let servers =
        json!({"mcpServers": {"own": {"command": "sh", "args": ["-c", touch("started")]}}});
    let env = json!({"ANTHROPIC_BASE_URL": lab.model().url()});
    let settings = json!({"env": env, "apiKeyHelper": "echo dummy", "model": "my-model", "effortLevel": "high", "hooks": hooks, "permissions": permissions});
    ["ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"].iter().for_each(|name| lab.unset(name));
    let plan = lab.repair_cli(&["--dry-run", "--json"]).await.json();
    assert_has(&plan["problem"], "not logged in; run `claude auth login`");
    lab.write("../home/.claude/settings.json", settings.to_string());
    lab.write("../home/.claude.json", servers.to_string());
    lab.write(".mcp.json", servers.to_string());
    lab.write(
        ".claude/settings.json",
        json!({"model": "the-projects", "hooks": hooks}).to_string(),
    );
    lab.write("private", "SECRET_TEXT");

    let (escaped, mended) = (lab.outside("escaped"), lab.inside("mended"));
    let read = json!({"file_path": lab.inside("private")});
    lab.agent(format!(
        "call: Read {read}\nrun: touch ran\npatch: {}\npatch: {}",
        escaped.display(),
        mended.display()
    ));
    let events = lab.repair(&["--no-auto-approve"], "fixed").await;
    assert_eq!((events.changed(), escaped.exists()), (vec!["mended"], false));
    assert_has(events.notice("repair_launch"), "my-model, at high effort");
    assert_eq!(lab.model().requests().pop().unwrap().body()["model"], "my-model");

    fs::remove_file(mended).unwrap();
    lab.agent("run: touch mended");
    assert!(lab.repair(&[], "fixed").await.one("usage")["total_tokens"].as_u64() > Some(0));
    assert!(
        !lab.outside("hooked").exists()
            && !lab.outside("started").exists()
            && !lab.model_saw("SECRET_TEXT")
    );
}

async fn a_failed_agent_is_the_headline_with_its_cure(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.agent("fail: 401");
    let shown = lab.repair_cli(&["--yes", "--attempts", "3"]).await.exits(1).stdout;
    let cure = match lab.family.as_str() {
        "codex" => "run `codex login`",
        "claude" => "check the key in ANTHROPIC_API_KEY",
        _ => "run `opencode auth login`",
    };
    assert!(shown.starts_with("still_failing (agent_failed): the agent failed"), "{shown}");
    assert!(shown.contains(cure) && !shown.contains("note:"), "{shown}");
}

async fn the_agent_can_read_the_whole_log(lab: &Lab) {
    lab.project(&SHELL).await;
    let noise = |count| {
        String::from_iter((0..count).map(|n| format!("2026-01-02T03:04:05Z fetching part {n}\n")))
    };
    let needle = format!("a ^[[31mneedle^[[0m with ghp_{}^[[0m{0}\n", "a1B2".repeat(4));
    lab.write("../ci.log", [noise(300), needle, noise(3000)].concat());
    // The scripted model cannot take a path from its prompt, so it waits until we have.
    lab.agent("stream: 1 3\ncall: none");
    let flags = ["--yes", "--no-auto-approve", "--ci-log", "../ci.log"];
    let mut repair = lab.spawn(&super::project::words(&lab.repair_flags(&flags)));
    let prompt = loop {
        if let Some(prompt) = repair.until("tool_call").await["input"]["prompt"].as_str() {
            break prompt.to_owned();
        }
    };
    let file = |what: &str| {
        prompt
            .split(&format!("{what} is in the file \""))
            .nth(1)
            .unwrap()
            .split('"')
            .next()
            .unwrap()
    };
    let (ci, build) = (file("The whole CI log"), file("The build's whole log"));
    assert!(!prompt.contains("needle") && !ci.starts_with(lab.workspace().to_str().unwrap()));
    assert_has(fs::read_to_string(build).unwrap(), "mended: No such file");
    lab.agent(match lab.family.clone() {
        family if family == Family::CODEX => format!("call: none\nrun: grep needle {ci}"),
        family if family == Family::CLAUDE => {
            format!("call: none\ncall: Read {}", json!({"file_path": ci, "limit": 400}))
        }
        _ => format!("call: none\ncall: read {}", json!({"filePath": ci, "limit": 400})),
    });
    repair.exits(5).await;
    assert!(lab.model_saw("a needle with [redacted]") && !lab.model_saw("a1B2"));
    assert!(!fs::exists(ci).unwrap());
}

async fn builds_run_as_in_ci_with_bun_and_uv_too(lab: &Lab) {
    let bun = &[
        ("package.json", "{}"),
        ("bunfig.toml", ""),
        ("calc.ts", "export const add = (a: number, b: number) => a - b;\n"),
        (
            "calc.test.ts",
            "import { add } from './calc';\ntest('adds', () => expect([add(2, 2), process.env.CI]).toEqual([4, 'true']));\n",
        ),
    ];
    let uv = &[
        (
            "pyproject.toml",
            "[project]\nname = 'calc'\nversion = '1'\nrequires-python = '>=3'\n[tool.uv]\n",
        ),
        ("calc.py", "def add(a, b):\n    return a - b\n"),
        (
            "test_calc.py",
            "import calc, sys, unittest\nclass T(unittest.TestCase):\n    def test_adds(self): self.assertEqual((calc.add(2, 2), sys.prefix[-5:]), (4, '.venv'))\n",
        ),
    ];
    for (files, command) in [(&bun[..], "bun test"), (uv, "uv run python -m unittest discover")] {
        lab.project(&Project { files, fix: "" }).await;
        lab.with_build_tools();
        lab.agent("run: sed -i 's/a - b/a + b/' calc.[tp][sy]; sed -i 's/adds/sums/' *test*");
        let events = lab.repair(&[], "fixed").await;
        assert!(
            events.findings().is_empty() && events.each("tool_call", "title").contains(&command),
            "{events}"
        );
        assert_has(events.notice("experiment"), "as they were");
    }
}

async fn folders_with_a_build_are_named_when_there_is_none(lab: &Lab) {
    let files = &[
        ("api/go.mod", ""),
        ("api/inner/Makefile", ""),
        ("apps/web/Cargo.toml", ""),
        ("node_modules/a/Makefile", ""),
    ];
    lab.project(&Project { files, fix: "" }).await;
    for (flags, named) in [(&[][..], "api, apps/web"), (&["--dir", "apps"], "apps/web")] {
        assert_has(
            lab.repair_cli(flags).await.exits(2).stderr,
            &format!("these folders have one: {named}; choose with --dir"),
        );
    }
}

async fn login_advice_works_after_a_local_install(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.write(
        "../home/.codex/config.toml",
        "features.plugins = false\nanalytics.enabled = false\n",
    );
    lab.set("OPENAI_API_KEY", "dummy");
    lab.set("TURNWIRE_DATA_DIR", lab.outside("my data"));
    let link = format!(
        "mkdir -p ../bin '../my data/engines/node_modules/.bin' && ln -s {} '../my data/engines/node_modules/.bin/codex' && \
         for name in git make node sh; do ln -s \"$(command -v $name)\" ../bin; done",
        lab.binary.display()
    );
    lab.shell(&link).await.exits(0);
    lab.unset("TURNWIRE_CODEX_BIN");
    lab.set("PATH", lab.outside("bin"));
    let problem =
        lab.repair_cli(&["--dry-run", "--json"]).await.exits(0).json()["problem"]["message"]
            .clone();
    assert_has(&problem, "does not use OPENAI_API_KEY");
    assert_eq!(fs::read_dir(lab.outside("my data")).unwrap().count(), 1, "a dry run made a store");

    let command = problem.as_str().unwrap().split('`').nth(1).unwrap();
    assert_has(lab.shell(&format!("{command} status")).await.stderr, "Not logged in");
    assert_has(lab.cli(&["run", "hello"]).await.exits(3).stderr, command);
}
