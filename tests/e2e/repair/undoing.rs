//! The agent's diff alone, and putting its files back.

use super::project::{SHELL, words};
use crate::support::{Lab, assert_has, eventually};

cases! {
    REPAIRERS: [undo_restores_a_dirty_tree_byte_for_byte, a_repair_in_a_worktree_leaves_the_checkout_alone]
    NEWEST: [
        undo_refuses_to_overwrite_later_edits,
        undo_restores_all_or_nothing,
        ignore_rules_hide_nothing_that_the_agent_did,
        undo_moves_back_what_has_no_copy,
        what_undo_removes_is_named_and_can_come_back,
        an_older_repair_leaves_a_newer_ones_fix_alone,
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

async fn undo_moves_back_what_has_no_copy(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.sh(
        "echo data/ > .gitignore; mkdir data; echo rows > data/rows; head -c 70M /dev/zero > dump",
    )
    .await;
    let before = lab.fingerprint().await;
    lab.agent("run: mv data data.bak; mv dump moved; touch mended");
    let events = lab.repair(&[], "fixed").await;
    assert_eq!(events.files(), ["renamed data.bak", "added mended", "renamed moved"]);
    let printed = lab.cli(&["undo", events.session().as_str()]).await.exits(0).stdout;
    assert_eq!(
        (&*printed, lab.fingerprint().await),
        ("restored data\nrestored dump\nremoved mended\n", before)
    );
}

async fn what_undo_removes_is_named_and_can_come_back(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.agent("run: touch mended; until [ -e thesis ]; do sleep 0.05; done");
    let user = async {
        eventually("the agent is at work", async || lab.inside("mended").exists()).await;
        lab.write("thesis", "chapter one\n");
    };
    let id = tokio::join!(lab.repair(&[], "fixed"), user).0.session().to_string();
    let repaired = lab.fingerprint().await;
    let undone = lab.cli(&["undo", &id]).await.exits(0);
    assert_eq!(undone.stdout, "removed mended\nremoved thesis\n");
    assert_has(undone.stderr, &format!("turnwire rewind {id} --undo"));
    lab.rewind(&id, &["--undo"]).await.exits(0);
    assert_eq!(lab.fingerprint().await, repaired);
    assert_eq!(lab.cli(&["undo", &id]).await.exits(0).stdout, undone.stdout);
}

async fn an_older_repair_leaves_a_newer_ones_fix_alone(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.agent("run: touch mended");
    let repair = async || lab.repair(&[], "fixed").await.session().to_string();
    let undone = repair().await;
    lab.cli(&["undo", &undone]).await.exits(0);
    let older = repair().await;
    lab.sh("rm mended").await;
    let newer = repair().await;

    assert_has(lab.cli(&["undo", &undone]).await.exits(0).stderr, "nothing to restore");
    assert_has(
        lab.cli(&["undo", &older]).await.exits(2).stderr,
        &format!("mended changed after the repair, in {newer}"),
    );
    assert!(lab.inside("mended").exists());
    lab.cli(&["undo", &older, "--force"]).await.exits(0);
    assert_has(lab.log(&newer).await.notice("undone"), &older);
}

async fn a_repair_in_a_worktree_leaves_the_checkout_alone(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.write("Makefile", "all:\n\t@cat uncommitted mended\n");
    lab.write("uncommitted", "");
    let meeting = lab.outside("tmp");
    let wait = format!("cd {meeting:?}; touch begun; until [ -e go ]; do sleep 0.05; done");
    lab.agent(format!("run: echo fix > mended; {}", lab.script("wait", &wait).await.display()));
    let repair = lab.spawn(&words(&lab.repair_flags(&["--yes", "--worktree"])));
    eventually("the agent is at work", async || meeting.join("begun").exists()).await;
    lab.sh("echo more >> notes.txt; git commit -qm meanwhile notes.txt; touch ../tmp/go").await;
    let events = repair.exits(0).await;
    assert_eq!((events.changed(), events.findings()), (vec!["mended"], Vec::new()));
    assert!(!lab.inside("mended").exists());
    assert_eq!(lab.info(events.session().as_str()).await["cwd"], lab.workspace().to_str().unwrap());
    lab.sh(&format!(r#""$0" diff {} | git apply; make"#, events.session())).await;
}
