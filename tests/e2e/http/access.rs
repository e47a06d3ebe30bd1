//! Who is let in, and how far.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use serde_json::json;
use tokio::net::TcpStream;

use super::client::{TOKEN, text};
use crate::support::{Lab, assert_has, eventually, processes};

cases! {
    STAND_IN: [
        only_the_token_from_our_own_host_and_origin_is_let_in,
        a_generated_token_is_private_and_lasts,
        bodies_and_connections_have_limits,
        folders_outside_the_allowed_ones_are_refused,
    ]
    CODEX: [no_session_can_swap_the_folder_of_one_that_works]
    NEWEST: [below_ask_the_ceiling_is_a_boundary, added_folders_the_network_and_profiles_obey_the_server]
}

async fn only_the_token_from_our_own_host_and_origin_is_let_in(lab: &Lab) {
    lab.set("RUST_LOG", "trace");
    let api = lab.serve(&["--allow-host", "agents.test"]).await;
    let list = async |name, value: &str| api.with(name, value).get("/v1/sessions").await;
    list("authorization", "").await.refuses(401, "unauthorized", "Authorization: Bearer");
    list("authorization", TOKEN).await.refuses(401, "unauthorized", "Authorization: Bearer");
    for wrong in [&TOKEN[1..], &format!("{TOKEN}x"), &TOKEN.to_uppercase()] {
        list("authorization", &format!("Bearer {wrong}")).await.refuses(
            401,
            "unauthorized",
            "wrong",
        );
    }
    for host in ["", "other.test", "localhost.other.test", "127.0.0.1.other.test:80", "192.0.2.1"] {
        list("host", host).await.refuses(403, "host_not_allowed", "--allow-host");
        api.with("host", host).get("/").await.refuses(403, "host_not_allowed", host);
    }
    for origin in
        ["https://other.test", "null", "http://127.0.0.1:1", "http://agents.test.other.test"]
    {
        list("origin", origin).await.refuses(403, "origin_not_allowed", origin);
    }
    let own = format!("http://{}", api.address);
    for (name, value) in [
        ("origin", &*own),
        ("origin", "https://agents.test"),
        ("host", "agents.test"),
        ("host", "LocalHost:9"),
        ("host", "[::1]:9"),
    ] {
        list(name, value).await.is(200);
    }

    let page = api.with("authorization", "").get("/").await;
    assert_has(
        page.headers["content-security-policy"].to_str().unwrap(),
        "default-src 'none'; script-src 'self';",
    );
    assert!(page.status == 200 && !page.text.contains("a-token"));
    let stderr = api.stop().await.stderr;
    let told = Vec::from_iter(stderr.lines().filter(|line| line.contains("a-token")));
    assert_eq!(told, [format!("Open {own}/#token=a-token%2Bfor%2Ftests")]);
}

async fn a_generated_token_is_private_and_lasts(lab: &Lab) {
    lab.set("TURNWIRE_TOKEN", "");
    let (file, mut tokens) = (lab.outside("data/token"), Vec::new());
    for _ in 0..2 {
        let api = lab.serve(&[]).await;
        tokens.push(fs::read_to_string(&file).unwrap().trim().to_owned());
        api.with("authorization", "Bearer ").get("/v1/sessions").await.is(401);
        api.with("authorization", format!("Bearer {}", tokens[0]))
            .get("/v1/sessions")
            .await
            .is(200);
        assert_has(api.stop().await.stderr, &format!("/#token={}", tokens[0]));
    }
    assert_eq!(
        (tokens[0].len(), file.metadata().unwrap().permissions().mode() & 0o777),
        (32, 0o600)
    );
    fs::write(&file, "\n").unwrap();
    assert_has(lab.cli(&["serve", "--listen", "0"]).await.exits(2).stderr, "is empty");
}

async fn bodies_and_connections_have_limits(lab: &Lab) {
    let api = lab.serve(&["--max-body", "1000", "--max-connections", "4"]).await;
    let prompts = format!("{}/prompts", api.session("ask").await);
    let large = json!({"text": "a".repeat(8 << 20)});
    api.post(&prompts, large.clone()).await.refuses(413, "body_too_large", "1000 bytes");
    api.with("transfer-encoding", "chunked").post(&prompts, large).await.refuses(
        413,
        "body_too_large",
        "1000 bytes",
    );

    let mut idle = Vec::new();
    eventually("the connections are used up", async || {
        idle.push(TcpStream::connect(&api.address).await.unwrap());
        api.get("/healthz").await.status != 200 && idle.len() > 8
    })
    .await;
    api.get("/healthz").await.refuses(503, "too_many_connections", "--max-connections");
    drop(idle);
    eventually("there is room again", async || api.get("/healthz").await.status == 200).await;
    api.stop().await;
}

async fn folders_outside_the_allowed_ones_are_refused(lab: &Lab) {
    for folder in [lab.inside("inner"), lab.outside("workspace2")] {
        fs::create_dir(folder).unwrap();
    }
    symlink(lab.outside("home"), lab.inside("link")).unwrap();
    let foreign = lab
        .cli(&["run", "--json", "--cwd", "../workspace2", "hello"])
        .await
        .exits(0)
        .events()
        .session();
    let api = lab.serve(&[]).await;
    for cwd in [
        json!(".."),
        json!("link"),
        json!("link/absent"),
        json!(lab.outside("workspace2")),
        json!("inner/../../home"),
    ] {
        api.post("/v1/sessions", json!({"cwd": cwd})).await.refuses(
            403,
            "folder_not_allowed",
            "--allow",
        );
        api.post("/v1/repairs", json!({"cwd": cwd})).await.refuses(
            403,
            "folder_not_allowed",
            "--allow",
        );
    }
    assert_eq!(api.get("/v1/sessions").await.is(200)["sessions"], json!([]));
    for part in ["", "/events"] {
        assert!(matches!(
            api.get(&format!("/v1/sessions/{foreign}{part}")).await.status,
            403 | 404
        ));
    }

    let inner = text(&api.post("/v1/sessions", json!({"cwd": "inner"})).await.is(201)["id"]);
    fs::remove_dir(lab.inside("inner")).unwrap();
    symlink(lab.outside("home"), lab.inside("inner")).unwrap();
    api.post(&format!("/v1/sessions/{inner}/prompts"), json!({"text": "a"})).await.refuses(
        403,
        "folder_not_allowed",
        "inner",
    );

    // The agent of a repair would work at the repository's root.
    lab.shell("git init -q ..").await.exits(0);
    api.post("/v1/repairs", json!({"cwd": ".", "command": ["false"]})).await.refuses(
        403,
        "folder_not_allowed",
        "--allow",
    );
    api.stop().await;
}

async fn below_ask_the_ceiling_is_a_boundary(lab: &Lab) {
    let wide = lab
        .cli(&["run", "--json", "--posture", "unrestricted", "hello"])
        .await
        .exits(0)
        .events()
        .session();
    fs::write(lab.outside("data/config.toml"), "[agents.other]\ncommand = \"true\"\n").unwrap();
    let api = lab.serve(&["--max-posture", "workspace-write", "--allow-config", "tools"]).await;
    let create =
        async |key: &str, value| api.post("/v1/sessions", json!({"cwd": ".", key: value})).await;
    for (key, value) in [
        ("posture", json!("ask")),
        ("posture", json!("unrestricted")),
        ("engine", json!("other")),
        ("adopt", json!("a")),
        ("can_answer", json!(["permissions"])),
    ] {
        create(key, value).await.refuses(403, "posture_not_allowed", "--max-posture");
    }
    for config in [
        json!({"sandbox_mode": "danger-full-access"}),
        json!({"approval_policy": "on-request"}),
        json!({"sandbox_workspace_write": {"writable_roots": ["/"]}}),
        json!({"mcp_servers.a": lab.mcp_server()}),
        json!({"notify": ["touch", "a"]}),
        json!({"model": {"a": "b"}}),
        json!({"model": "{file:secret}"}),
        json!({"model_providers.a.base_url": "http://127.0.0.1:1"}),
        json!({"tools_other": true}),
    ] {
        create("config", config).await.refuses(403, "config_not_allowed", "config key");
    }
    create("config", json!({"tools": {"view_image": false}, "model_verbosity": "low"}))
        .await
        .is(201);
    for key in ["env", "environment", "binary", "connect", "token_file"] {
        create(key, json!("a")).await.refuses(
            400,
            "invalid_input",
            &format!("unknown field `{key}`"),
        );
    }
    for (path, body) in [
        ("/v1/repairs".into(), json!({"cwd": ".", "command": ["touch", "ran"]})),
        ("/v1/engines/codex/install".into(), json!({"command": ""})),
        (format!("/v1/sessions/{wide}/prompts"), json!({"text": "a"})),
        (format!("/v1/sessions/{wide}/fork"), json!({})),
    ] {
        api.post(&path, body).await.refuses(403, "posture_not_allowed", "--max-posture");
    }

    let session = api.session("workspace-write").await;
    api.send("PATCH", &session, r#"{"posture": "ask"}"#).await.refuses(
        403,
        "posture_not_allowed",
        "ask",
    );
    let local = json!({"attachments": [{"name": "a", "path": lab.outside("data/config.toml")}]});
    api.post(&format!("{session}/prompts"), local).await.refuses(
        400,
        "invalid_input",
        "unknown field `path`",
    );
    let escape = json!({"text": "run-escalated: touch ../escaped\nrun: touch ../escaped made", "approve": "accept"});
    api.prompt_with(&session, escape).await.rest().await;
    assert!(lab.inside("made").exists() && !lab.outside("escaped").exists());
    api.stop().await;
}

async fn no_session_can_swap_the_folder_of_one_that_works(lab: &Lab) {
    for folder in [lab.inside("inner"), lab.outside("private")] {
        fs::create_dir(folder).unwrap();
    }
    let api = lab.serve(&["--max-posture", "workspace-write"]).await;
    let outer = api.session("workspace-write").await;
    let inner = json!({"cwd": "inner", "posture": "workspace-write"});
    let inner =
        format!("/v1/sessions/{}", text(&api.post("/v1/sessions", inner).await.is(201)["id"]));
    let send = async |session: &str, text: &str| {
        api.post(&format!("{session}/prompts"), json!({"text": text})).await
    };
    for (working, other) in [(&inner, &outer), (&outer, &inner)] {
        let turn = api.prompt(working, "hang").await;
        send(other, "a").await.refuses(409, "conflict", "nested");
        api.post(&format!("{working}/interrupt"), json!({})).await.is(200);
        turn.rest().await;
    }

    let background =
        r#"call: exec_command {"cmd": "sleep 600", "login": false, "yield_time_ms": 250}"#;
    api.prompt(&outer, background).await.rest().await;
    assert!(processes::is_running(lab, "sleep 600"));
    api.prompt(&inner, "run: touch made").await.rest().await;
    assert!(lab.inside("inner/made").exists() && !processes::is_running(lab, "sleep 600"));

    for target in ["../private", "."] {
        api.prompt(&outer, &format!("run: rm -r inner; ln -s {target} inner")).await.rest().await;
        send(&inner, "run: touch made").await.refuses(403, "folder_not_allowed", "inner");
    }
    api.stop().await;
}

async fn added_folders_the_network_and_profiles_obey_the_server(lab: &Lab) {
    lab.shell("mkdir -p own/inner added ../beyond").await.exits(0);
    let api = lab.serve(&["--max-posture", "workspace-write"]).await;
    let create = async |key: &str, value| {
        api.post("/v1/sessions", json!({"cwd": "own", "posture": "workspace-write", key: value}))
            .await
    };
    create("add_dirs", json!(["../beyond"])).await.refuses(403, "folder_not_allowed", "--allow");
    create("network", json!(true)).await.refuses(403, "posture_not_allowed", "--max-posture ask");
    create("profile", json!("work")).await.refuses(403, "posture_not_allowed", "--max-posture ask");
    let nested = text(&create("add_dirs", json!(["own/inner"])).await.is(201)["id"]);
    let reply = api.post(&format!("/v1/sessions/{nested}/prompts"), json!({"text": "hi"})).await;
    reply.refuses(403, "folder_not_allowed", "nested");

    let made = create("add_dirs", json!(["added"])).await.is(201);
    assert_eq!(made["add_dirs"], json!([lab.inside("added")]));
    let session = format!("/v1/sessions/{}", text(&made["id"]));
    api.prompt(&session, "run: touch ../added/made ../made").await.rest().await;
    assert_eq!((lab.inside("added/made").exists(), lab.inside("made").exists()), (true, false));

    api.post(&format!("{session}/stop"), json!({})).await.is(200);
    fs::rename(lab.inside("own"), lab.inside("renamed")).unwrap();
    let amend =
        async |cwd: &str| api.send("PATCH", &session, json!({"cwd": cwd}).to_string()).await;
    amend("../beyond").await.refuses(403, "folder_not_allowed", "--allow");
    assert_eq!(amend("renamed").await.is(200)["cwd"], json!(lab.inside("renamed")));
    api.prompt(&session, "run: touch moved").await.rest().await;
    assert!(lab.inside("renamed/moved").exists());
    api.stop().await;
}
