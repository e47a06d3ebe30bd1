//! What a fork remembers and shows, and which files it gets.

use crate::support::{Lab, assert_has};

cases! {
    REWINDERS: [a_fork_at_a_turn_remembers_up_to_it_and_has_its_files]
    FORKERS: [a_plain_fork_is_fixed_when_it_is_made, a_fork_into_a_worktree_works_there]
    CLAUDE: [a_conversation_that_cannot_be_found_is_not_emptied]
    OPENCODE: [a_fork_at_a_turn_is_refused_before_anything_is_made]
}

async fn fork(lab: &Lab, session: &str, flags: &[&str]) -> String {
    lab.cli(&[&["fork", session], flags].concat()).await.exits(0).stdout.trim().into()
}

async fn a_fork_at_a_turn_remembers_up_to_it_and_has_its_files(lab: &Lab) {
    lab.dirty_project().await;
    lab.sh("rm -r data main.o").await;
    let (id, _) = lab.begin(&[], "mark1\nrun: echo 1 > one").await;
    lab.go_on(&id, "mark2\nrun: echo 2 > two; rm notes.txt; chmod 600 src/b.txt").await;
    let second = lab.tree().await;
    lab.go_on(&id, "mark3\nrun: echo 3 >> two; git add -A; git commit -qm all").await;
    let third = lab.tree().await;

    let copy = fork(lab, &id, &["--at", "2", "--worktree"]).await;
    let (checkout, log, info) =
        (lab.checkout(&copy).await, lab.log(&copy).await, lab.info(&copy).await);
    assert_eq!(lab.tree_of(&checkout).await, second);
    assert_eq!(log.0[0]["payload"]["code"], "forked");
    assert_eq!(
        Vec::from_iter(log.each("input", "text").iter().map(|text| &text[..5])),
        ["mark1", "mark2"]
    );
    assert!(log.all("usage").is_empty() && info["title"] == "mark1" && info["parent"] == *id);
    lab.go_on(&copy, "mark4").await;
    assert_eq!(lab.remembered(), ["mark1", "mark2", "mark4"]);

    for (turn, marks) in
        [("1", "mark1 mark0"), ("2", "mark1 mark2 mark0"), ("last", "mark1 mark2 mark4 mark0")]
    {
        lab.go_on(&fork(lab, &copy, &["--at", turn]).await, "mark0").await;
        assert_eq!(lab.remembered().join(" "), marks);
    }

    // It can go back into what it inherited, and outlives its parent.
    lab.rewind(&id, &["3", "--memory-only"]).await.exits(0);
    let lost_branch = fork(lab, &id, &["--at", "3"]).await;
    lab.cli(&["forget", &id]).await.exits(0);
    lab.rewind(&copy, &["2"]).await.exits(0);
    lab.go_on(&copy, "mark5").await;
    assert!(lab.remembered() == ["mark1", "mark5"] && lab.history().concat().contains(&checkout));
    lab.sh(&format!("cd {checkout}; test -e notes.txt -a ! -e two")).await;
    assert_eq!(lab.tree().await, third);
    lab.go_on(&lost_branch, "mark6").await;
    assert_eq!(lab.remembered(), ["mark1", "mark2", "mark3", "mark6"]);
}

async fn a_plain_fork_is_fixed_when_it_is_made(lab: &Lab) {
    let (id, _) = lab.begin(&["--posture", "read-local"], "mark1\nsay: first").await;
    let copy = fork(lab, &id, &[]).await;
    let of_copy = fork(lab, &copy, &[]).await;
    lab.go_on(&id, "mark2").await;
    assert_eq!(lab.go_on(&copy, "mark3\nsay: own").await.answer(), "own");
    lab.go_on(&copy, "mark4").await;
    assert_eq!(lab.remembered(), ["mark1", "mark3", "mark4"]);
    lab.go_on(&of_copy, "mark5").await;
    assert_eq!(lab.remembered(), ["mark1", "mark5"]);
    lab.go_on(&id, "mark6").await;
    assert_eq!(lab.remembered(), ["mark1", "mark2", "mark6"]);
    assert_has(lab.cli(&["log", &of_copy]).await.exits(0).stdout, "first");
}

async fn a_fork_into_a_worktree_works_there(lab: &Lab) {
    lab.dirty_project().await;
    let (id, _) = lab.begin(&[], "mark1\nrun: echo 1 > one").await;
    let before = lab.tree().await;
    let copy = fork(lab, &id, &["--worktree"]).await;
    assert_has(lab.log(&copy).await.notice("forked"), "no copy of data/, main.o");
    let events = lab.go_on(&copy, "mark2\nrun: echo 2 >> one\npatch: two").await;
    let checkout = lab.checkout(&copy).await;
    assert_eq!(
        (events.files(), lab.tree().await),
        (vec!["modified one".into(), "added two".into()], before)
    );
    assert!(
        lab.remembered() == ["mark1", "mark2"]
            && lab.model_saw(&format!("now work in \\\"{checkout}"))
    );
    assert_eq!(lab.sh(&format!("cd {checkout}; cat one draft.txt")).await, "1\n2\nmine\n");
}

async fn a_fork_at_a_turn_is_refused_before_anything_is_made(lab: &Lab) {
    lab.clean_project().await;
    let (id, _) = lab.begin(&[], "say: one").await;
    assert_has(
        lab.cli(&["fork", &id, "--at", "1", "--worktree"]).await.exits(2).stderr,
        "does not support",
    );
    assert_eq!(lab.sh(r#"git branch | wc -l; "$0" sessions | wc -l"#).await, "1\n2\n");
}

async fn a_conversation_that_cannot_be_found_is_not_emptied(lab: &Lab) {
    let (id, _) = lab.begin(&["--posture", "read-local"], "mark1").await;
    lab.go_on(&id, "mark2").await;
    lab.set("CLAUDE_CONFIG_DIR", lab.outside("tmp"));
    for command in [&["fork", &id][..], &["rewind", &id, "2"]] {
        assert_has(lab.cli(command).await.exits(1).stderr, "CLAUDE_CONFIG_DIR");
    }
}
