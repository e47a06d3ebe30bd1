//! A session's own checkout: making it, setting it up, landing its work and removing it.

use serde_json::json;
use turnwire::Family;

use crate::support::{
    Lab, TURNWIRE, assert_has, eventually, finish,
    processes::{self, Signal},
};

cases! {
    EVERY_FAMILY: [sandboxed_work_stays_in_its_checkout_until_it_lands, no_engine_starts_a_filter_by_itself]
    NEWEST: [
        a_merge_that_cannot_be_made_changes_nothing,
        a_conflict_is_resolved_in_the_worktree,
        below_ask_nothing_of_the_agents_runs,
        from_ask_up_hooks_and_filters_run,
        a_set_up_runs_until_it_has_succeeded_once,
        forget_keeps_all_work_that_is_not_merged,
        a_kill_while_it_is_made_does_not_refuse_the_retry,
        work_inside_a_submodule_is_never_dropped,
        bad_requests_and_retries_leave_no_checkout,
    ]
}

const SANDBOXED: [&str; 3] = ["--worktree", "--posture", "workspace-write"];

async fn sandboxed_work_stays_in_its_checkout_until_it_lands(lab: &Lab) {
    lab.clean_project().await;
    let before = lab.tree().await;
    let flags = [
        &SANDBOXED[..],
        &["--cwd", "src", "--branch", "ticket/7", "--setup", "echo prepared | tee ../main.o"],
    ]
    .concat();
    let (id, events) = lab.begin(&flags, "Add a file\npatch: made.txt").await;
    assert_eq!((events.files(), lab.tree().await), (vec!["added src/made.txt".into()], before));
    assert_eq!(events.all("tool_result")[0]["output"], "prepared\n");
    let info = lab.info(&id).await;
    assert_eq!(
        json!([info["cwd"], info["worktree"]["branch"], info["worktree"]["base"]]),
        json!([lab.inside("src"), "ticket/7", "main"])
    );

    assert_has(lab.cli(&["merge", &id]).await.exits(2).stderr, "has not committed src/made.txt");
    assert_has(lab.cli(&["commit", &id]).await.exits(0).stdout, " ticket/7");
    assert_has(lab.cli(&["commit", &id]).await.exits(0).stderr, "nothing to commit");
    lab.cli(&["merge", &id]).await.exits(0);
    assert_has(lab.cli(&["merge", &id]).await.exits(0).stderr, "nothing to merge");
    assert_eq!(
        lab.sh("cat src/made.txt; git log --format=%s; git status --porcelain").await,
        "hello\nAdd a file\nbroken\n"
    );
    lab.cli(&["forget", &id]).await.exits(0);
    assert_eq!(
        lab.sh("git worktree list | wc -l; git branch; ls ../data/worktrees").await,
        "1\n* main\nlock\n"
    );
}

async fn a_merge_that_cannot_be_made_changes_nothing(lab: &Lab) {
    lab.clean_project().await;
    let (id, _) = lab
        .begin(&SANDBOXED, "run: sed -i s/one/1/ notes.txt; echo ours > kept.log; echo 1 > new")
        .await;
    lab.cli(&["commit", &id, "-m", "-- $(work)"]).await.exits(0);
    let state = async || {
        (
            lab.tree().await,
            lab.sh("git for-each-ref; git status --porcelain --branch; ls .git").await,
        )
    };
    for (obstacle, complaint, removal) in [
        ("echo dirty >> src/a.txt", "uncommitted changes to src/a.txt", "git checkout -q src"),
        ("echo staged > s; git add s", "uncommitted changes to s", "git rm -qf s"),
        ("echo mine > new", "new", "rm new"),
        (
            "echo mine > kept.log; echo '*.log' > .git/info/exclude",
            "kept.log",
            "rm kept.log .git/info/exclude",
        ),
        ("git switch -qc other", "began from main", "git switch -q main"),
        (
            "sed -i s/one/uno/ notes.txt; git commit -qam uno",
            "conflicts with main in notes.txt",
            "git reset -q --hard HEAD~",
        ),
    ] {
        lab.sh(obstacle).await;
        let before = state().await;
        assert_has(lab.cli(&["merge", &id]).await.exits(2).stderr, complaint);
        assert_eq!(state().await, before, "{obstacle}");
        lab.sh(removal).await;
    }
    lab.sh(
        "sed -i s/three/3/ notes.txt; git commit -qam 3; echo mine > untracked; rm ~/.gitconfig",
    )
    .await;
    lab.cli(&["merge", &id]).await.exits(0);
    assert_eq!(
        lab.sh("cat notes.txt; git log -1 --format=%s HEAD^2; git status --porcelain").await,
        "1\ntwo\n3\n-- $(work)\n?? untracked\n"
    );
}

async fn a_conflict_is_resolved_in_the_worktree(lab: &Lab) {
    lab.clean_project().await;
    let (id, _) = lab.begin(&SANDBOXED, "run: echo ours > notes.txt").await;
    lab.cli(&["commit", &id]).await.exits(0);
    lab.sh(&format!(
        "echo theirs > notes.txt; git commit -qam theirs; ! git -C {} merge main",
        lab.checkout(&id).await
    ))
    .await;
    assert_has(lab.cli(&["commit", &id]).await.exits(2).stderr, "markers remain in notes.txt");
    lab.go_on(&id, "run: echo ours > notes.txt").await;
    lab.cli(&["commit", &id]).await.exits(0);
    lab.cli(&["merge", &id]).await.exits(0);
    assert_eq!(lab.read("notes.txt"), "ours\n");
}

async fn below_ask_nothing_of_the_agents_runs(lab: &Lab) {
    lab.clean_project().await;
    lab.sh("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),module; mkdir module; git commit -qm module").await;
    lab.set_traps().await;
    let flags =
        [&SANDBOXED[..], &["--setup", "echo set-up >> \"$TURNWIRE_PROJECT/../runs\""]].concat();
    let (id, _) = lab.begin(&flags, "run: echo '# mine' >> tools/trap; echo 4 >> notes.txt").await;
    let (checkout, trap) = (lab.checkout(&id).await, lab.inside("tools/trap"));
    // A repository of the agent's own, in the place of a submodule.
    lab.sh(&format!("cd {checkout}/module; git init -q; touch a; git add a; git commit -qm a; git config core.fsmonitor {trap:?}
                     git config filter.own.clean '{} filter'; echo '* filter=own' > .gitattributes; touch -d tomorrow a", trap.display()))
        .await;
    assert_has(lab.cli(&["commit", &id]).await.exits(2).stderr, "submodule module");
    lab.sh(&format!("rm -rf {checkout}/module; mkdir {checkout}/module")).await;
    lab.cli(&["commit", &id]).await.exits(0);
    assert_eq!(lab.sprung(), "");
    lab.sh("echo 1 > other; git -c core.hooksPath=/dev/null -c core.fsmonitor= add other; git -c core.hooksPath=/dev/null -c core.fsmonitor= commit -qm other
            rm -f ../sprung")
        .await;
    let copy = lab.cli(&["fork", &id]).await.exits(0).stdout;
    lab.go_on(copy.trim(), "run: echo 5 >> notes.txt").await;
    lab.cli(&["merge", &id]).await.exits(0);
    lab.cli(&["forget", copy.trim()]).await.exits(0);
    assert_eq!(
        (lab.sprung(), lab.runs(), lab.read("notes.txt")),
        (String::new(), 1, "one\ntwo\nthree\n4\n".into())
    );

    lab.sh("git config filter.t=rap.required true").await;
    lab.go_on(&id, "run: echo secret > src/a.txt").await;
    assert_has(
        lab.cli(&["commit", &id]).await.exits(2).stderr,
        "src/a.txt must pass through a filter",
    );
    assert_eq!(lab.sprung(), "");
}

async fn from_ask_up_hooks_and_filters_run(lab: &Lab) {
    lab.clean_project().await;
    lab.set_traps().await;
    let (id, _) = lab.begin(&["--worktree"], "run: echo 4 >> notes.txt").await;
    let hook = format!("{}/tools/commit-msg", lab.checkout(&id).await);
    let set_hook =
        async |body| lab.sh(&format!("rm {hook}; echo '{body}' > {hook}; chmod +x {hook}")).await;
    set_hook("sleep 602 >/dev/null 2>&1 & echo refused; exit 1").await;
    assert_has(lab.cli(&["commit", &id]).await.exits(2).stderr, "refused");
    assert!(!processes::is_running(lab, "sleep 602"));

    set_hook("sleep 602").await;
    let committing = lab.command(TURNWIRE).args(["commit", &id]).spawn().unwrap();
    eventually("the hook runs", async || processes::is_running(lab, "sleep 602")).await;
    processes::signal(committing.id().unwrap(), Signal::Interrupt);
    finish(committing).await.exits(130);
    assert!(!processes::is_running(lab, "sleep 602"));

    set_hook("true").await;
    lab.cli(&["commit", &id]).await.exits(0);
    assert!(lab.sprung().contains("pre-commit") && lab.sprung().contains("trap filter"));
}

async fn no_engine_starts_a_filter_by_itself(lab: &Lab) {
    lab.clean_project().await;
    lab.set_traps().await;
    lab.sh("touch -d yesterday notes.txt").await;
    let look = "run: echo \"settings: ${GIT_CONFIG_PARAMETERS-none}\"";
    let (id, events) =
        lab.begin(&["--posture", "workspace-write"], &format!("patch: made.txt\n{look}")).await;
    lab.cli(&["run", "--resume", &id, "--posture", "read-local", "hello"]).await.exits(0);
    assert_eq!(lab.sprung(), "");
    // Only codex runs commands here, and they get the user's git.
    if lab.family == Family::CODEX {
        assert_has(events.answer(), "settings: none");
    }
}

async fn a_set_up_runs_until_it_has_succeeded_once(lab: &Lab) {
    lab.clean_project().await;
    let setup = format!("cd {}; echo run >> runs; . ./step", lab.root().display());
    lab.put("step", "echo no such package >&2; exit 3");
    let failed = lab
        .cli(&["run", "--json", "--worktree", "--setup", &setup, "mark1"])
        .await
        .exits(1)
        .events();
    assert_eq!(
        json!([failed.one("tool_result")["output"], failed.one("tool_result")["exit_code"]]),
        json!(["no such package\n", 3])
    );
    assert_has(failed.one("turn_result"), "set-up failed");
    let id = failed.session().to_string();

    lab.put("step", "sleep 603");
    let run = lab.spawn(&["run", "--resume", &id, "mark2"]);
    eventually("it runs", async || processes::is_running(lab, "sleep 603")).await;
    run.signal(Signal::Interrupt);
    assert_eq!(run.exits(130).await.statuses(), ["cancelled"]);
    assert!(!processes::is_running(lab, "sleep 603"));
    let run = lab.spawn(&["run", "--resume", &id, "mark3"]);
    eventually("it runs", async || processes::is_running(lab, "sleep 603")).await;
    run.kill().await;
    lab.cli(&["sessions"]).await.exits(0);
    assert!(!processes::is_running(lab, "sleep 603") && lab.model().requests().is_empty());

    lab.put("step", "true");
    lab.go_on(&id, "mark4").await;
    lab.rewind(&id, &["3"]).await.exits(0);
    lab.go_on(&id, "mark5").await;
    assert_eq!((lab.runs(), lab.remembered()), (4, vec!["mark5".into()]));
}

async fn forget_keeps_all_work_that_is_not_merged(lab: &Lab) {
    lab.dirty_project().await;
    let (id, _) = lab
        .begin(
            &["--worktree"],
            "run: echo work > made; git update-index --assume-unchanged notes.txt; echo hidden > notes.txt; git init -q inner; mkdir -p data/closed node_modules/x; echo only > data/result; chmod 500 data/closed; echo x > node_modules/x/y",
        )
        .await;
    let checkout = lab.checkout(&id).await;
    assert_has(lab.cli(&["forget", &id]).await.exits(2).stderr, "inner/");
    lab.sh(&format!(
        "rm -rf {checkout}/inner; cp .env {checkout}; echo node_modules >> .git/info/exclude"
    ))
    .await;
    let told = lab.cli(&["forget", &id]).await.exits(0).stderr;
    assert!(
        told.contains(&format!("turnwire/{id} stays"))
            && told.contains("worktree: .env, node_modules\n"),
        "{told}"
    );
    let aside = checkout.replace("/worktrees/", "/ignored-files/");
    assert_has(told, &aside);
    assert_eq!(lab.sh(&format!("cd {aside}; ls -A; cat data/result")).await, "data\nonly\n");
    assert_eq!(
        lab.sh(&format!(
            "test ! -e {checkout}; git show turnwire/{id}:made turnwire/{id}:notes.txt; git worktree list | wc -l"
        ))
        .await,
        "work\nhidden\n1\n"
    );

    let (id, _) = lab
        .begin(&["--worktree", "--base", &format!("turnwire/{id}")], "run: cat made; rm src/b.txt")
        .await;
    lab.sh(&format!("rm -r {}; git init -q ../data", lab.checkout(&id).await)).await;
    assert_has(lab.rewind(&id, &["1"]).await.exits(2).stderr, "which has gone");
    assert_has(
        lab.cli(&["run", "--resume", &id, "hello"]).await.exits(1).stderr,
        "--worktree --base",
    );
    lab.cli(&["forget", &id]).await.exits(0);
    assert_eq!(lab.sh("git worktree list | wc -l; git branch | wc -l").await, "1\n2\n");
}

async fn bad_requests_and_retries_leave_no_checkout(lab: &Lab) {
    assert_has(
        lab.cli(&["run", "--worktree", "hello"]).await.exits(2).stderr,
        "needs a git repository",
    );
    lab.clean_project().await;
    for (flag, complaint) in [
        ("--base=nowhere", "has none at \"nowhere\""),
        ("--base=--all", "has none"),
        ("--branch=main", "already a branch main"),
        ("--branch=a..b", "takes no branch"),
        ("--branch=-D", "takes no branch"),
        ("--branch=main/inner", "git worktree failed"),
        ("--setup= ", "cannot be empty"),
        ("--connect=ws://127.0.0.1:1", "on this machine"),
    ] {
        assert_has(lab.cli(&["run", "--worktree", flag, "hello"]).await.exits(2).stderr, complaint);
    }
    let keyed = ["--worktree", "--branch", "once", "--key", "ticket"];
    let (id, _) = lab.begin(&keyed, "hello").await;
    assert_eq!(lab.begin(&keyed, "hello").await.0, id);
    assert_eq!(
        lab.sh("git worktree list | wc -l; git branch | wc -l; ls ../data/worktrees | wc -l").await,
        "2\n2\n2\n"
    );
    let (plain, _) = lab.begin(&[], "hello").await;
    assert_has(lab.cli(&["commit", &plain]).await.exits(2).stderr, "has no worktree");
}

async fn a_kill_while_it_is_made_does_not_refuse_the_retry(lab: &Lab) {
    lab.clean_project().await;
    let filter = format!(
        "touch {0}; while [ -e {0} ]; do sleep 0.1; done; cat",
        lab.outside("filtering").display()
    );
    lab.sh(&format!("echo 'notes.txt filter=slow' > .git/info/attributes; git config filter.slow.smudge '{filter}'")).await;
    let flags = ["--worktree", "--branch", "ticket", "--posture", "ask"];
    let run = lab.spawn(&[&["run", "hello"], &flags[..]].concat());
    crate::support::eventually("it is checked out", async || lab.outside("filtering").exists())
        .await;
    run.kill().await;
    lab.sh("git config --unset filter.slow.smudge; rm ../filtering").await;
    crate::support::eventually("git has ended", async || {
        crate::support::processes::command_lines(lab).is_empty()
    })
    .await;
    lab.begin(&flags, "hello").await;
    assert_eq!(lab.sh("git worktree list | wc -l; ls ../data/worktrees | wc -l").await, "2\n2\n");
}

async fn work_inside_a_submodule_is_never_dropped(lab: &Lab) {
    lab.clean_project().await;
    lab.sh("git config --global protocol.file.allow always; git clone -q . ../library; git submodule -q add ../library lib; git commit -qm lib").await;
    let (plain, _) = lab.begin(&[], "hello").await;
    let copy = lab.cli(&["fork", &plain, "--worktree"]).await.exits(0).stdout;
    let checkout = lab.checkout(copy.trim()).await;
    assert_eq!(
        lab.sh(&format!("cd {checkout}; git status --porcelain; cat lib/src/a.txt")).await,
        "a\n"
    );
    lab.cli(&["forget", copy.trim()]).await.exits(0);

    lab.go_on(&plain, "run: git submodule -q add ../library second").await;
    lab.sh(&format!(r#""$0" diff {plain} | git apply -R --check"#)).await;

    let (id, _) = lab
        .begin(
            &["--worktree", "--setup", "git submodule -q update --init"],
            "run: echo work > lib/src/a.txt",
        )
        .await;
    for command in ["commit", "merge", "forget"] {
        assert_has(lab.cli(&[command, &id]).await.exits(2).stderr, " lib;");
    }
    lab.go_on(&id, "run: git -C lib commit -qam work").await;
    assert_has(lab.cli(&["forget", &id]).await.exits(2).stderr, "not pushed");
    lab.go_on(&id, "run: git -C lib push -q origin HEAD:refs/heads/work").await;
    lab.cli(&["forget", &id]).await.exits(0);
}
