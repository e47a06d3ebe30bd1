//! Diffs, rewinds, forks and worktrees over HTTP, within the server's policy.

use futures::future::join_all;
use serde_json::{Value, json};

use super::client::{Api, text};
use crate::{support::Lab, work::files_of};

cases! {
    NEWEST: [a_prompt_can_ask_for_a_plan,
        a_turn_is_shown_rewound_and_forked,
        eight_sessions_work_at_once_and_land_as_eight_branches,
        worktrees_obey_the_ceiling_and_the_allowed_folders,
    ]
}

async fn create(api: &Api, mut new: Value) -> (String, Value) {
    (new["cwd"], new["posture"]) = (json!("."), json!("workspace-write"));
    let made = api.post("/v1/sessions", new).await.is(201);
    (format!("/v1/sessions/{}", text(&made["id"])), made)
}

async fn a_turn_is_shown_rewound_and_forked(lab: &Lab) {
    lab.dirty_project().await;
    let api = lab.serve(&[]).await;
    let (session, _) = create(&api, json!({})).await;
    for prompt in ["mark1\nrun: touch one", "mark2\nrun: echo 2 > two"] {
        api.prompt(&session, prompt).await.rest().await;
    }
    assert_eq!(
        files_of(&api.get(&format!("{session}/diff")).await.is(200)),
        ["added one", "added two"]
    );
    assert_eq!(
        files_of(&api.get(&format!("{session}/diff?turn=last")).await.is(200)),
        ["added two"]
    );
    api.get(&format!("{session}/diff?turn=9")).await.refuses(404, "not_found", "it has 2");

    let fork =
        api.post(&format!("{session}/fork"), json!({"at": 1, "worktree": true})).await.is(201);
    let copy = format!("/v1/sessions/{}", text(&fork["id"]));
    assert_eq!(api.transcript(&copy).await.files(), ["added one"]);
    api.prompt(&copy, "mark3").await.rest().await;
    assert_eq!(lab.remembered(), ["mark1", "mark3"]);

    let rewind = format!("{session}/rewind");
    api.post(&rewind, json!({})).await.refuses(400, "invalid_input", "`turn` or `undo`");
    lab.write("two", "mine\n");
    api.post(&rewind, json!({"turn": "2"})).await.refuses(409, "conflict", "two changed");
    assert_eq!(
        api.post(&rewind, json!({"turn": 2, "force": true})).await.is(200)["removed"],
        json!(["two"])
    );
    assert_eq!(api.post(&rewind, json!({"undo": true})).await.is(200)["undone"], true);
    assert_eq!(
        (lab.read("two"), api.transcript(&session).await.all("rewound").len()),
        ("mine\n".into(), 2)
    );

    let (unwatched, _) = create(&api, json!({"checkpoints": false})).await;
    assert!(api.prompt(&unwatched, "run: touch three").await.rest().await.files().is_empty());
    api.stop().await;
}

async fn eight_sessions_work_at_once_and_land_as_eight_branches(lab: &Lab) {
    lab.clean_project().await;
    let api = lab.serve(&["--max-posture", "workspace-write"]).await;
    let meeting = lab.outside("tmp/meeting");
    std::fs::create_dir(&meeting).unwrap();
    let ticket = async |number: u8| {
        let (session, made) =
            create(&api, json!({"worktree": {"branch": format!("ticket-{number}")}})).await;
        assert_eq!(made["cwd"], json!(lab.workspace()));
        // None ends until all eight are at work.
        let wait = format!(
            "cd {meeting:?}; touch {number}; until [ $(ls | wc -l) = 8 ]; do sleep 0.1; done"
        );
        let events = api
            .prompt(&session, &format!("run: echo {number} > file{number}; {wait}"))
            .await
            .rest()
            .await;
        assert_eq!(events.files(), [format!("added file{number}")]);
        let landing =
            api.post(&format!("{session}/commit"), json!({"message": "Ticket"})).await.is(200);
        assert_eq!(landing["files"], json!([format!("file{number}")]));
        session
    };
    let sessions = join_all((1..=8).map(ticket)).await;
    let branches = lab.sh("for n in $(seq 8); do git diff --name-only main ticket-$n; done; git status --porcelain").await;
    assert_eq!(branches, String::from_iter((1..=8).map(|number| format!("file{number}\n"))));

    join_all(
        sessions
            .iter()
            .map(async |session| api.post(&format!("{session}/merge"), json!({})).await.is(200)),
    )
    .await;
    join_all(sessions.iter().map(async |session| api.send("DELETE", session, "").await.is(204)))
        .await;
    let landed = lab
        .sh("cat file? | tr -d '\\n'; git branch; git status --porcelain; git fsck --no-dangling")
        .await;
    assert_eq!(landed, "12345678* main\n");
    api.stop().await;
}

async fn worktrees_obey_the_ceiling_and_the_allowed_folders(lab: &Lab) {
    lab.clean_project().await;
    let (set_up, _) =
        lab.begin(&["--worktree", "--setup", "true", "--posture", "read-local"], "hello").await;
    let (wide, _) = lab.begin(&["--worktree"], "run: touch made").await;
    let api = lab.serve(&["--max-posture", "workspace-write"]).await;
    let new = json!({"cwd": ".", "worktree": {"setup": "touch ../sprung"}});
    api.post("/v1/sessions", new).await.refuses(403, "posture_not_allowed", "set-up");
    api.post(&format!("/v1/sessions/{set_up}/fork"), json!({})).await.refuses(
        403,
        "posture_not_allowed",
        "set-up",
    );
    api.post(&format!("/v1/sessions/{wide}/commit"), json!({})).await.refuses(
        403,
        "posture_not_allowed",
        "unrestricted",
    );
    api.stop().await;

    let api = lab.serve(&["--allow", "src"]).await;
    api.post("/v1/sessions", json!({"cwd": ".", "worktree": {}})).await.is(403);
    let (inner, _) = create(&api, json!({})).await;
    api.post(&format!("{inner}/fork"), json!({"worktree": true})).await.is(403);
    assert_eq!(lab.sh("git branch | wc -l").await, "3\n");
    api.stop().await;

    let api = lab.serve(&["--max-posture", "workspace-write"]).await;
    let (outer, _) = create(&api, json!({})).await;
    api.prompt(&outer, "run: git clone -q . planted").await.rest().await;
    let new = json!({"cwd": "planted", "worktree": {}});
    api.post("/v1/sessions", new.clone()).await.refuses(403, "folder_not_allowed", "could rewrite");
    api.stop().await;
    let api = lab.serve(&["--max-posture", "workspace-write"]).await;
    api.post("/v1/sessions", new).await.refuses(403, "folder_not_allowed", "could rewrite");
    api.stop().await;
}

async fn a_prompt_can_ask_for_a_plan(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let session = api.session("workspace-write").await;
    let script = "patch: made\nlines: <proposed_plan>|Wait.|</proposed_plan>";
    let events =
        api.prompt_with(&session, json!({"text": script, "plan": true})).await.rest().await;
    assert_eq!(events.one("proposed_plan")["text"], "Wait.\n");
    assert!(!lab.inside("made").exists());
    api.stop().await;
}
