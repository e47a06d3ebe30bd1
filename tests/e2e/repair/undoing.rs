//! The agent's diff alone, and putting its files back.

use super::project::SHELL;
use crate::support::{Lab, assert_has};

cases! {
    REPAIRERS: [undo_restores_a_dirty_tree_byte_for_byte]
    NEWEST: [undo_refuses_to_overwrite_later_edits]
}

async fn undo_restores_a_dirty_tree_byte_for_byte(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.write(".gitattributes", "* text=auto\n");
    lab.write(".gitignore", ".env\n");
    lab.write(".env", "COLOUR=mauve\n");
    lab.write("drafts/é dra'ft.txt", "untracked\r\nwork");
    lab.write("picture", b"\0\xff\r\n");
    lab.write("untouched", "mine\n");
    lab.shell("echo staged >> notes.txt; git add notes.txt; echo unstaged >> notes.txt; chmod 640 notes.txt; ln -s picture link").await.exits(0);
    let before = lab.fingerprint().await;

    lab.agent("run: sed -i s/one/two/ notes.txt; chmod +x notes.txt; rm -r drafts link .env; echo x >> picture; mkdir -p link/a; touch link/a/b mended");
    let events = lab.repair(&[], "fixed").await;
    assert_eq!(
        events.changed(),
        [".env", "drafts/é dra'ft.txt", "link", "link/a/b", "mended", "notes.txt", "picture"]
    );
    let diff = events.one("diff")["diff"].as_str().unwrap();
    assert_has(diff, "-one\n+two\n staged\n unstaged\n");
    assert!(!diff.contains("mine") && !diff.contains("mauve"), "{diff}");

    let id = events.session();
    assert_eq!(lab.cli(&["undo", id.as_str()]).await.exits(0).stdout.lines().count(), 7);
    assert_eq!(lab.fingerprint().await, before);
    assert_has(lab.cli(&["undo", id.as_str()]).await.exits(0).stderr, "nothing to restore");
    assert_has(lab.log(id.as_str()).await.notice("undone"), "notes.txt");
    lab.cli(&["forget", id.as_str()]).await.exits(0);
    lab.shell("grep -rl mauve ../data").await.exits(1);
}

async fn undo_refuses_to_overwrite_later_edits(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.agent("run: echo agent > notes.txt; touch mended");
    let id = lab.repair(&[], "fixed").await.session();
    lab.write("notes.txt", "later\n");
    lab.write("unrelated", "later\n");
    let before = lab.fingerprint().await;
    assert_has(
        lab.cli(&["undo", id.as_str()]).await.exits(2).stderr,
        "notes.txt changed after the repair",
    );
    assert_eq!(lab.fingerprint().await, before);
    lab.cli(&["undo", id.as_str(), "--force"]).await.exits(0);
    assert_eq!(
        (&*lab.read("notes.txt"), &*lab.read("unrelated"), lab.inside("mended").exists()),
        ("one\n", "later\n", false)
    );
}
