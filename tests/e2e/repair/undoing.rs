//! The agent's diff alone, and putting its files back.

use super::project::SHELL;
use crate::support::{Lab, assert_has};

cases! {
    REPAIRERS: [undo_restores_a_dirty_tree_byte_for_byte]
    NEWEST: [
        undo_refuses_to_overwrite_later_edits,
        undo_restores_all_or_nothing,
        ignore_rules_hide_nothing_that_the_agent_did,
    ]
}

async fn undo_restores_a_dirty_tree_byte_for_byte(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.write(".gitattributes", "* text=auto\n");
    lab.write(".gitignore", ".env\n");
    lab.write(".env", "COLOUR=mauve\n");
    lab.write("drafts/é dra'ft.txt", "untracked\r\nwork");
    lab.write("picture", b"\0\xff\r\n");
    lab.write("untouched", "mine\n");
    lab.shell("echo staged >> notes.txt; git add notes.txt; echo unstaged >> notes.txt; chmod 640 notes.txt; chmod 700 drafts; ln -s picture link").await.exits(0);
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

async fn undo_restores_all_or_nothing(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.write("build.out", "");
    let before = lab.fingerprint().await;
    lab.agent(
        "run: rm notes.txt; mkdir -p notes.txt/empty; touch notes.txt/a mended; date > build.out",
    );
    let id = lab
        .repair(
            &[
                "--",
                "sh",
                "-c",
                ": > build.out; cat mended && echo more | tee build.out notes.txt/a",
            ],
            "fixed",
        )
        .await
        .session();
    lab.write("notes.txt/mine", "later\n");
    let blocked = lab.fingerprint().await;
    assert_has(
        lab.cli(&["undo", id.as_str(), "--force"]).await.exits(2).stderr,
        "in the way of notes.txt",
    );
    assert_eq!(lab.fingerprint().await, blocked);

    // What our own rerun wrote is nobody's later edit.
    lab.shell("rm notes.txt/mine").await.exits(0);
    lab.cli(&["undo", id.as_str()]).await.exits(0);
    assert_eq!(lab.fingerprint().await, before);
}

async fn ignore_rules_hide_nothing_that_the_agent_did(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.write(".gitignore", ".env\n*.db\n");
    for name in ["util/__pycache__/a", "dev.db", ".venv/lib/a"] {
        lab.write(name, b"\0");
    }
    lab.agent("run: touch .env util/new.py; mkdir out; touch out/a; echo patched > mended; printf 'mended\\nout\\n' >> .gitignore; rm dev.db");
    let events = lab.repair(&[], "fixed").await;
    assert_eq!(events.changed(), [".env", ".gitignore", "mended", "util/new.py"]);
    assert_eq!(events.findings(), ["ignored_removed", "newly_ignored"]);
    assert_has(events.one("diff"), "+patched");
    lab.cli(&["undo", events.session().as_str()]).await.exits(0);
    assert!(!lab.inside("mended").exists() && !lab.inside("util/new.py").exists());

    lab.agent("run: touch .venv/lib/dependency");
    let installed = lab.repair(&["--", "cat", ".venv/lib/dependency"], "fixed").await;
    assert_eq!(installed.findings(), ["dependencies_changed"]);
}
