//! What a turn changed, and what keeping that costs and touches.

use std::{fs, sync::mpsc::TryRecvError, time::Duration};

use turnwire::Posture;

use crate::support::{Lab, TURNWIRE, Transcript, assert_has, eventually};

cases! {
    EVERY_FAMILY: [a_diff_has_what_tools_and_commands_did_even_after_a_crash]
    NEWEST: [
        a_patch_makes_every_kind_of_change_again,
        the_repository_is_only_read_and_runs_nothing,
        bytes_that_git_converts_come_back_exactly,
        commits_and_switches_by_the_agent_are_seen_through,
        copies_are_shared_and_go_with_the_last_session,
        sessions_that_want_no_checkpoints_pay_nothing,
        a_full_disk_costs_the_turn_only_a_notice,
        what_goes_during_a_checkpoint_is_not_called_unreadable,
        a_sandboxed_session_covers_only_its_folders,
        a_new_repository_and_one_with_long_hashes_work,
    ]
}

async fn a_diff_has_what_tools_and_commands_did_even_after_a_crash(lab: &Lab) {
    lab.dirty_project().await;
    let (id, first) =
        lab.begin(&[], "patch: by-tool.txt\nrun: sed -i s/two/2/ notes.txt; rm draft.txt").await;
    assert_eq!(first.files(), ["added by-tool.txt", "deleted draft.txt", "modified notes.txt"]);
    let kinds = Vec::from_iter(
        first.0.iter().rev().map(|event| &event["kind"]).skip_while(|kind| *kind != "turn_result"),
    );
    assert_eq!(kinds[1], "diff");
    let diff = *first.all("diff").last().unwrap();
    assert_has(diff["diff"].as_str().unwrap(), " one\n-two\n+2\n three\n");
    assert_eq!([&diff["files"][2]["added"], &diff["files"][2]["removed"]], [1, 1]);
    assert_has(first.notice("not_covered"), "data/, main.o");

    lab.write("src/b.txt", "the user's\n");
    let quiet = lab.go_on(&id, "say: nothing").await;
    assert!(
        quiet.all("diff").is_empty() && !quiet.each("notice", "code").contains(&"not_covered"),
        "{quiet}"
    );

    lab.kill_turn(&id, "", "echo half > half.txt").await;
    let log = lab.log(&id).await;
    assert_eq!((log.files(), log.statuses()[2]), (vec!["added half.txt".to_owned()], "lost"));
    assert_has(log.notice("checkpoint_late"), "crash");
    let whole = lab.cli(&["diff", &id, "--stat"]).await.exits(0).stdout;
    assert!(whole.lines().count() == 4 && !whole.contains("src/"), "{whole}");
}

async fn a_patch_makes_every_kind_of_change_again(lab: &Lab) {
    lab.dirty_project().await;
    lab.sh(r"seq 100 > long; seq 200 300 > moved; printf 'a\nb\n' > ends; printf 'caf\351\n' > latin; head -c 3000 /dev/urandom > image
             echo x > script; echo x2 > to-link; ln -s long link; echo y > to-folder; mkdir was-folder; echo z > was-folder/z; : > empty
             printf 'a\rb\nc' > lone; echo p > private; git add long ends image script; git commit -qm more long ends image script
             cp -a . ../before")
        .await;
    let script = lab.script("change", r#"set -e; mv moved 'new name'; mv long longer; echo 101 >> longer; printf 'a\r\nb\r\n' > ends
        printf 'th\351\n' > latin; head -c 100 /dev/urandom >> image; chmod +x script; rm to-link; ln -s script to-link; ln -sf ends link
        rm to-folder empty; mkdir to-folder; echo inner > to-folder/in; rm -r was-folder; echo file > was-folder; : > blank
        printf 'a\rB\nc' > lone; printf '\0new' > 'b in'; echo 1 > 'tab	"é"'; echo 2 > "$(printf 'line\n+++ b')"; echo 3 > "$(printf 'not\377utf')"
        echo 4 > ':(top)*'; echo KEY=teal > .env; chmod 600 private"#).await;
    let (id, events) = lab.begin(&[], &format!("run: {}", script.display())).await;
    let shown = events.one("diff")["diff"].as_str().unwrap();
    for part in [
        "rename from moved\nrename to new name\n",
        "rename from long\nrename to longer\n",
        "old mode 100644\nnew mode 100755\n",
        "# private: its mode changed from 644 to 600\n",
        "# ends: only its line ends changed, to CRLF\n",
        "Binary files a/image and b/image differ\n",
        "# .env: modified; git ignores it",
    ] {
        assert_has(shown, part);
    }
    assert!(!shown.contains("teal") && !shown.contains("mauve"), "{shown}");

    // A patch has no ignored file, and no mode but a program's.
    let after = lab.tree().await;
    lab.sh(&format!(r#""$0" diff {id} > ../patch; "$0" diff {id} --turn 1 | cmp - ../patch; cp -a ../before ../again; cd ../again
                       git apply ../patch; echo KEY=teal > .env; chmod 600 private"#))
        .await;
    assert_eq!(lab.tree_of("../again").await, after);
    lab.sh("cd ../again; git apply -R ../patch; cmp image ../before/image").await;

    lab.rewind(&id, &["1"]).await.exits(0);
    assert_eq!(lab.tree().await, lab.tree_of("../before").await);
    lab.rewind(&id, &["--undo"]).await.exits(0);
    assert_eq!(lab.tree().await, after);
}

async fn the_repository_is_only_read_and_runs_nothing(lab: &Lab) {
    lab.dirty_project().await;
    lab.set_traps().await;
    let git = "touch src/b.txt; find .git -printf '%p %T@ %C@ %s\\n' | sort";
    let before = lab.sh(git).await;
    let (id, events) =
        lab.begin(&["--posture", "workspace-write"], "run: echo more >> notes.txt").await;
    assert_eq!(events.files(), ["modified notes.txt"]);
    lab.cli(&["diff", &id]).await.exits(0);
    lab.rewind(&id, &["last"]).await.exits(0);
    lab.cli(&["forget", &id]).await.exits(0);
    assert_eq!((lab.sh(git).await, lab.sprung()), (before, String::new()));
}

async fn bytes_that_git_converts_come_back_exactly(lab: &Lab) {
    lab.clean_project().await;
    // The first conversion is by a setting that is gone by now, and the second keeps the size.
    lab.sh(r"printf 'a\r\nb\nc\r\n' > mixed; echo secret > rot; echo 'rot filter=rot' > .gitattributes; chmod 640 src/b.txt; sleep 1.1
             git config filter.rot.clean 'tr a-z n-za-m'; git -c core.autocrlf=input add . 2>/dev/null; git commit -qm converted; git gc -q
             test -z $(git status --porcelain)")
        .await;
    let before = lab.tree().await;
    let (id, _) = lab.begin(&[], "run: rm mixed rot src/b.txt").await;
    lab.rewind(&id, &["1"]).await.exits(0);
    assert_eq!(lab.tree().await, before);
}

async fn commits_and_switches_by_the_agent_are_seen_through(lab: &Lab) {
    lab.dirty_project().await;
    lab.sh("git init -q inner; echo i > inner/i; printf '\\0' > forced.o; git add -f forced.o")
        .await;
    let before = lab.tree().await;
    let work = "git switch -qc other; echo new > notes.txt; git rm -q src/b.txt; echo j >> inner/i; echo 1 >> forced.o; git commit -qam all";
    let (id, events) = lab.begin(&[], &format!("run: {work}")).await;
    assert_eq!(
        events.files(),
        ["modified forced.o", "modified inner/i", "modified notes.txt", "deleted src/b.txt"]
    );
    // What a rewind needs does not depend on the repository's objects.
    lab.sh("rm -rf .git; git init -q").await;
    lab.rewind(&id, &["1"]).await.exits(0);
    assert_eq!(lab.tree().await, before);
}

async fn copies_are_shared_and_go_with_the_last_session(lab: &Lab) {
    lab.clean_project().await;
    lab.sh("head -c 3000000 /dev/urandom > tracked; git add tracked; git commit -qm large
            head -c 2000000 /dev/urandom > untracked; echo marzipan >> untracked")
        .await;
    let kilobytes = async || {
        lab.sh("du -sk ../data/checkpoints | cut -f1").await.trim().parse::<u32>().unwrap()
    };
    let (first, _) = lab.begin(&[], "run: touch one").await;
    lab.go_on(&first, "run: touch two").await;
    let (second, _) = lab.begin(&[], "run: cp untracked copy; rm untracked").await;
    assert!((1950..2200).contains(&kilobytes().await));

    lab.cli(&["forget", &first]).await.exits(0);
    lab.rewind(&second, &["1"]).await.exits(0);
    lab.sh("grep -q marzipan untracked").await;
    lab.cli(&["forget", &second]).await.exits(0);
    assert_eq!(lab.sh("find ../data/checkpoints -type f ! -name lock").await, "");
}

async fn sessions_that_want_no_checkpoints_pay_nothing(lab: &Lab) {
    lab.dirty_project().await;
    let (reader, _) = lab.begin(&["--posture", "read-local"], "say: hello").await;
    let (id, events) = lab.begin(&["--no-checkpoints"], "patch: made.txt").await;
    assert!(!lab.outside("data/checkpoints").exists());
    // This one is codex's own.
    assert_eq!(events.files(), ["added made.txt"]);
    assert_eq!(lab.cli(&["diff", &reader]).await.exits(0).stdout, "");
    assert_has(lab.cli(&["diff", &id]).await.exits(2).stderr, "switched off");
    assert_has(lab.rewind(&id, &["1"]).await.exits(2).stderr, "--memory-only");
    lab.rewind(&id, &["1", "--memory-only"]).await.exits(0);

    let (_, events) = lab.begin(&["--limit", "checkpoint_bytes=1"], "run: touch more").await;
    assert_has(events.notice("checkpoint_failed"), "checkpoint_bytes");
    let (_, events) = lab.begin(&[], "run: mkfifo src/.gitignore; touch src/new").await;
    assert_has(events.notice("checkpoint_failed"), "src/.gitignore is not a file");
}

async fn what_goes_during_a_checkpoint_is_not_called_unreadable(lab: &Lab) {
    lab.sh("git init -q").await;
    let (session, root) = (lab.session(Posture::WorkspaceWrite).await, lab.workspace());
    let (stop, stopped) = std::sync::mpsc::channel::<()>();
    let churn = std::thread::spawn(move || {
        for number in (0..).take_while(|_| stopped.try_recv() == Err(TryRecvError::Empty)) {
            let (folder, file) = (root.join(format!("d{number}")), root.join(format!("f{number}")));
            fs::create_dir(&folder).and(fs::write(&file, "")).unwrap();
            std::thread::sleep(Duration::from_millis(1));
            fs::remove_dir(folder).and(fs::remove_file(file)).unwrap();
        }
    });
    for _ in 0..5 {
        let turn = Transcript::run(&session, "hello").await;
        assert!(!turn.each("notice", "code").contains(&"not_covered"), "{turn}");
    }
    drop(stop);
    churn.join().unwrap();
}

async fn a_full_disk_costs_the_turn_only_a_notice(lab: &Lab) {
    if !cfg!(target_os = "linux") {
        return;
    }
    lab.dirty_project().await;
    lab.sh("for n in 1 2 3; do head -c 7000000 /dev/urandom > large$n; done").await;
    // The small disk exists only for this script's processes.
    let script = format!(
        r#"set -e
        mkdir ../disk; mount -t tmpfs -o size=20m tmpfs ../disk; export TURNWIRE_DATA_DIR=$PWD/../disk/data
        '{TURNWIRE}' run --json --posture unrestricted 'run: touch made' > ../events
        test -z "$(find ../disk/data/checkpoints -type f -size +100k)"
        code=0; '{TURNWIRE}' {} --yes -- cat mended 2> ../complaint || code=$?
        test $code = 1; grep -q 'disk is full' ../complaint; test ! -e mended
        test -z "$(find ../disk/data/checkpoints -type f -size +100k)"
        '{TURNWIRE}' sessions"#,
        shlex::try_join(lab.repair_flags(&[]).iter().map(String::as_str)).unwrap()
    );
    lab.model().when("Repair", "run: touch mended");
    let script = lab.script("full-disk", &script).await;
    lab.sh(&format!("unshare --map-root-user --mount {}", script.display())).await;
    let events = Transcript::parse(&lab.read("../events"));
    assert_has(events.notice("checkpoint_failed"), "disk is full");
    assert!(events.statuses() == ["completed"] && lab.inside("made").exists());
}

async fn a_sandboxed_session_covers_only_its_folders(lab: &Lab) {
    lab.dirty_project().await;
    lab.put("added/a", "");
    let spec = lab
        .spec()
        .cwd(lab.inside("src"))
        .posture(Posture::WorkspaceWrite)
        .add_dir(lab.outside("added"));
    let session = lab.session_of(spec).await;
    let turn =
        session.send("run: echo 1 > c.txt; until [ -e ../go ]; do sleep 0.05; done").await.unwrap();
    eventually("the agent is at work", async || lab.inside("src/c.txt").exists()).await;
    let so_far = session.diff().await.unwrap();
    assert_eq!(Vec::from_iter(so_far.files.iter().map(|file| &file.path)), ["src/c.txt"]);
    assert_has(
        session.rewind(turnwire::Rewind::to(turn.id())).await.unwrap_err(),
        "work under way",
    );
    lab.write("go", "");
    let events = Transcript::of_turn(&turn).await;
    assert_eq!(events.files(), ["added src/c.txt"]);
    assert_has(events.notice("not_covered"), "/added");
}

async fn a_new_repository_and_one_with_long_hashes_work(lab: &Lab) {
    lab.clean_project().await;
    lab.sh("rm -rf .git; git init -q --object-format=sha256").await;
    let before = lab.tree().await;
    let (id, events) =
        lab.begin(&[], "run: printf '\\0' >> notes.txt; git add .; git commit -qm first").await;
    assert_eq!(events.files(), ["modified notes.txt"]);
    lab.go_on(&id, "run: rm src/a.txt").await;
    lab.sh(&format!(r#""$0" diff {id} | git apply -R --check"#)).await;
    lab.rewind(&id, &["1"]).await.exits(0);
    assert_eq!(lab.tree().await, before);
}
