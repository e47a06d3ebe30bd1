//! Skills, finding files, and how MCP servers stand.

use serde_json::json;
use turnwire::{Family, McpStatus, Posture, Prompt, Worktree, wire::codex::UserInput};

use crate::support::{Lab, Transcript, assert_has, eventually, say};

cases! {
    PLANNERS: [a_skill_is_listed_and_reaches_the_model, mcp_servers_say_how_they_stand]
    CODEX: [codex_takes_a_mention]
    CLAUDE: [a_skill_file_may_be_saved_in_any_way]
    STAND_IN: [files_are_found_by_a_part_of_their_paths]
}

impl Lab {
    /// `root` is `workspace` or `home`.
    pub fn add_skill(&self, root: &str, name: &str) {
        let folder = if self.family == Family::CLAUDE { ".claude" } else { ".agents" };
        let file =
            format!("---\nname: {name}\ndescription: About {name}\n---\nThe body of {name}.\n");
        self.put(&format!("{root}/{folder}/skills/{name}/SKILL.md"), file);
    }
}

async fn a_skill_is_listed_and_reaches_the_model(lab: &Lab) {
    lab.clean_project().await;
    lab.add_skill("workspace", "greet");
    lab.add_skill("home", "mine");
    lab.sh("git add .; git commit -qm skill").await;
    let engine = lab.family.as_str();
    let listed = lab.cli(&["skills", "--json", "--engine", engine]).await.exits(0).json();
    assert_eq!(
        (&listed[0]["name"], &listed[0]["description"]),
        (&json!("greet"), &json!("About greet"))
    );
    assert_has(&listed, "About mine");

    assert_has(
        lab.cli(&["run", "--engine", engine, "--skill", "gret"]).await.exits(2).stderr,
        "this folder has: greet",
    );
    assert_eq!(lab.cli(&["sessions", "--json"]).await.json(), json!([]));
    lab.cli(&["run", "--engine", engine, "hello"]).await.exits(0);
    assert!(!lab.model_saw("The body of"));
    let events =
        lab.cli(&["run", "--json", "--engine", engine, "--skill", "mine"]).await.exits(0).events();
    assert_eq!(events.one("input")["skills"], json!(["mine"]));
    assert!(lab.model_saw("The body of mine.") && !lab.model_saw("The body of greet."));

    let (service, spec) = (
        lab.service().await,
        lab.spec().posture(Posture::WorkspaceWrite).worktree(Worktree::new()),
    );
    service.start(spec.clone(), Prompt::text("hi").skill("gret")).await.unwrap_err();
    assert_eq!(lab.sh("git worktree list").await.lines().count(), 1);
    let prompt = Prompt::text("say: hi").skill("greet").key("once");
    let (_, turn) = service.start(spec.clone(), prompt.clone()).await.unwrap();
    assert_eq!(Transcript::of_turn(&turn).await.statuses(), ["completed"]);
    assert!(lab.model_saw("The body of greet."));
    assert_eq!(service.start(spec, prompt).await.unwrap().1.id(), turn.id());
}

async fn a_skill_file_may_be_saved_in_any_way(lab: &Lab) {
    for (name, file) in [
        ("colon", "---\ndescription: Use when: asked\n---\nBody"),
        ("folded", "---\ndescription: >\n  Use when:\n  asked\n---\nBody"),
        ("hidden", "---\nuser-invocable: false\n---\nBody"),
        ("key", "not a skill"),
        ("windows", "\u{feff}---\r\ndescription: \"Use when: asked\"\r\n---\r\nBody"),
    ] {
        lab.put(&format!("workspace/.claude/skills/{name}/SKILL.md"), file);
    }
    let skills = lab.service().await.skills(lab.spec()).await.unwrap();
    assert_eq!(
        Vec::from_iter(skills.iter().map(|skill| &skill.name)),
        ["colon", "folded", "windows"]
    );
    assert!(skills.iter().all(|skill| skill.description == "Use when: asked"), "{skills:?}");
}

async fn mcp_servers_say_how_they_stand(lab: &Lab) {
    lab.configure(
        &(lab.mcp_toml("good")
            + "features.apps = false\nmcp_servers.bad = { command = \"false\" }"),
    )
    .unwrap();
    lab.put(
        "home/.claude.json",
        json!({"mcpServers": {"good": lab.mcp_server(), "bad": {"command": "false"}}}),
    );
    let session = lab.session(Posture::Ask).await;
    let mut servers = session.mcp_servers().await.unwrap();
    servers.sort_by_key(|server| server.name.clone());
    assert_eq!(
        Vec::from_iter(servers.iter().map(|server| server.status)),
        [McpStatus::Failed, McpStatus::Connected]
    );
    assert!(servers[1].tools.contains(&"touch".into()));
    assert_eq!(say(&session, "say: after").await, "after");
    session.release().await;
    assert_has(lab.cli(&["mcp-servers", session.id().as_str()]).await.exits(0).stdout, "connected");

    let narrow = lab.session(Posture::Converse).await.mcp_servers().await.unwrap();
    assert!(narrow.iter().all(|server| server.tools.is_empty()), "{narrow:?}");
}

async fn files_are_found_by_a_part_of_their_paths(lab: &Lab) {
    let find = async |arguments: &[&str]| {
        lab.cli(&[&["files", "--json"], arguments].concat()).await.exits(0).json()
    };
    let make_files = || {
        for file in [
            "src/Render.rs",
            "docs/surrender.md",
            "render/notes",
            "r/e/n/d/e/r",
            "node_modules/render",
            "data/render",
            "gone/render",
        ] {
            lab.put(&format!("workspace/{file}"), "");
        }
    };
    make_files();
    assert_eq!(find(&["RENDER"]).await.as_array().unwrap().len(), 6);
    lab.dirty_project().await;
    make_files();
    lab.sh("git add gone; rm -r gone node_modules").await;
    assert_eq!(
        find(&["RENDER"]).await,
        json!(["render/notes", "src/Render.rs", "docs/surrender.md", "r/e/n/d/e/r"])
    );
    assert_eq!(find(&["", "--cwd", "src"]).await, json!(["a.txt", "b.txt", "Render.rs"]));
    assert_eq!(find(&[".env"]).await, json!([]));
}

async fn codex_takes_a_mention(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    say(&session, "hi").await;
    let input = [
        UserInput::Text { text: "say: mentioned".into() },
        UserInput::Mention { name: "notes".into(), path: "app://notes".into() },
    ];
    let params = json!({"threadId": session.info().await.unwrap().handle, "input": input});
    session.raw_request("turn/start", params).await.unwrap();
    eventually("the raw turn ends", async || Transcript::of(&session).await.statuses().len() == 2)
        .await;
    assert_eq!(Transcript::of(&session).await.each("turn_result", "text"), ["ok", "mentioned"]);
}
