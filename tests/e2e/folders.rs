//! Sessions whose folders are added to, moved, or not the conversation's own.

use std::fs;

use serde_json::json;

use crate::support::{Lab, Transcript, assert_has};

cases! {
    EVERY_FAMILY: [
        an_added_folder_is_writable_until_it_is_swapped_for_a_link,
        a_session_follows_its_renamed_folder,
        an_adopted_conversation_says_where_it_works,
    ]
}

async fn run(lab: &Lab, arguments: &[&str], code: i32) -> Transcript {
    let common = ["run", "--json", "--engine", lab.family.as_str()];
    lab.cli(&[&common, arguments].concat()).await.exits(code).events()
}

async fn an_added_folder_is_writable_until_it_is_swapped_for_a_link(lab: &Lab) {
    lab.shell("mkdir '../added one' ../other").await.exits(0);
    let files = ["added one/made", "other/made"].map(|file| lab.outside(file));
    let script = String::from_iter(files.iter().map(|file| format!("patch: {}\n", file.display())));
    let first =
        run(lab, &["--posture", "workspace-write", "--add-dir", "../added one", &script], 0).await;
    assert_eq!(files.each_ref().map(|file| file.exists()), [true, false], "{first}");

    lab.shell("rm -r '../added one' && ln -s other '../added one'").await.exits(0);
    run(lab, &["--resume", first.session().as_str(), &script], 0).await;
    assert!(!files[1].exists());

    for (flags, cause) in [
        (&["--add-dir", ".."][..], "read-local cannot"),
        (&["--posture", "ask", "--add-dir", "nowhere"], "nowhere"),
    ] {
        let arguments = [&["run", "--engine", lab.family.as_str(), "hi"], flags].concat();
        assert_has(lab.cli(&arguments).await.exits(2).stderr, cause);
    }
}

async fn a_session_follows_its_renamed_folder(lab: &Lab) {
    lab.shell("git init -q ../old").await.exits(0);
    let id = run(lab, &["--cwd", "../old", "--posture", "ask", "plum"], 0).await.session();
    let resume = ["run", "--resume", id.as_str()];
    assert_has(
        lab.cli(&[&resume[..], &["--cwd", ".", "hi"]].concat()).await.exits(2).stderr,
        "still there",
    );

    fs::rename(lab.outside("old"), lab.outside("new")).unwrap();
    assert_has(
        lab.cli(&[&resume[..], &["hi"]].concat()).await.exits(1).stderr,
        "resume with --cwd",
    );
    let moved = run(
        lab,
        &[
            "--resume",
            id.as_str(),
            "--cwd",
            "../new",
            "--approve",
            "accept",
            "run: touch made\nrecall",
        ],
        0,
    )
    .await;
    assert_has(moved.answer(), "plum");
    assert!(lab.outside("new/made").exists() && !lab.outside("old").exists(), "{moved}");
    assert_eq!(
        lab.cli(&["sessions", "--cwd", "../new", "--json"]).await.json()[0]["id"],
        json!(id)
    );
}

async fn an_adopted_conversation_says_where_it_works(lab: &Lab) {
    lab.shell("git init -q ../own").await.exits(0);
    let first = run(lab, &["--cwd", "../own", "plum"], 0).await;
    let handle = first.each("lifecycle", "handle")[0];
    let at_home = run(lab, &["--adopt", handle, "--cwd", "../own", "hi"], 0).await;
    assert!(!at_home.each("notice", "code").contains(&"adopted_elsewhere"), "{at_home}");

    let away = run(
        lab,
        &["--adopt", handle, "--posture", "ask", "--approve", "accept", "run: touch made\nrecall"],
        0,
    )
    .await;
    assert_has(away.answer(), "plum");
    assert_has(
        away.notice("adopted_elsewhere"),
        &format!("not in {}", lab.outside("own").display()),
    );
    assert_eq!((lab.inside("made").exists(), lab.outside("own/made").exists()), (true, false));
}
