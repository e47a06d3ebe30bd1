//! `forget` leaves nothing of a session, or says what is left.

use std::fs;

use rusqlite::Connection;

use crate::support::{Lab, TURNWIRE, assert_has};

cases! {
    NEWEST: [forget_leaves_nothing_that_a_command_streamed]
    STAND_IN: [
        forget_works_on_a_full_disk_and_after_it_was_cut_short,
        a_forget_that_was_cut_short_is_finished_by_the_next,
        a_full_disk_costs_only_the_index_of_words,
        a_reader_that_keeps_old_pages_fails_forget_until_it_has_finished,
        a_session_stays_while_its_copies_cannot_be_deleted,
    ]
}

/// Leaves what a kill does just after the first commit of `forget`.
fn cut_forget_short(lab: &Lab, session: &str) {
    let store = Connection::open(lab.outside("data").join("store.sqlite")).unwrap();
    store
        .execute("INSERT INTO forgetting SELECT key FROM sessions WHERE id = ?", [session])
        .unwrap();
    store.execute("UPDATE sessions SET id = NULL, title = '' WHERE id = ?", [session]).unwrap();
}

async fn session_of(lab: &Lab, prompt: &str) -> String {
    lab.cli(&["run", "--json", prompt]).await.exits(0).events().session().as_str().into()
}

async fn forget_leaves_nothing_that_a_command_streamed(lab: &Lab) {
    let prompt = "run: for n in $(seq 40); do seq -f 'marked%g' $n 200; sleep 0.05; done";
    let search = format!("grep -rqa marked {}", lab.outside("data").display());
    lab.cli(&["run", "say: another session"]).await.exits(0);
    for is_killed in [false, true] {
        let mut run = lab.spawn(&["run", "--posture", "unrestricted", prompt]);
        for _ in 0..3 {
            run.until("tool_delta").await;
        }
        let session = run.session();
        if is_killed {
            run.kill().await
        } else {
            run.exits(0).await
        };
        lab.shell(&search).await.exits(0);
        lab.cli(&["forget", &session]).await.exits(0);
        lab.shell(&search).await.exits(1);
    }
}

async fn forget_works_on_a_full_disk_and_after_it_was_cut_short(lab: &Lab) {
    if !cfg!(target_os = "linux") {
        return;
    }
    let (large, kept) = (session_of(lab, "items 20000").await, session_of(lab, "hello").await);
    let data = lab.outside("data").display().to_string();
    for exit_code in [0, 2] {
        // The small disk exists only for this script's processes.
        let script = format!(
            r#"set -e
            mkdir -p disk; mount -t tmpfs -o size=40m tmpfs disk; cp -R '{data}' disk/data
            turnwire() {{ TURNWIRE_DATA_DIR=$PWD/disk/data '{TURNWIRE}' "$@"; }}
            turnwire log {kept} --json >before
            test $(du -k disk/data/store.sqlite | cut -f1) -gt 5000
            cat /dev/zero >disk/filler || true
            turnwire sessions >/dev/null
            cat /dev/zero >>disk/filler || true
            code=0; turnwire forget {large} || code=$?
            test $code = {exit_code}
            test $(du -k disk/data/store.sqlite | cut -f1) -lt 500
            turnwire log {kept} --json | cmp - before
            test -s disk/data/reserve"#
        );
        let script = lab.script("full-disk", &script).await;
        lab.shell(&format!("unshare --map-root-user --mount {}", script.display())).await.exits(0);
        cut_forget_short(lab, &large);
    }
}

async fn a_full_disk_costs_only_the_index_of_words(lab: &Lab) {
    if !cfg!(target_os = "linux") {
        return;
    }
    // One message has a word on every page of the index.
    let words = String::from_iter((1..100_000).step_by(7).map(|rank| format!("w{rank} ")));
    let gone = session_of(lab, &format!("marked {words}")).await;
    let kept = session_of(lab, "messages 20000").await;
    lab.cli(&["sessions", "--search", "w1"]).await.exits(0);
    let script = format!(
        r#"set -e
        mkdir disk; mount -t tmpfs -o size=40m tmpfs disk; cp -R ../data disk/data
        export TURNWIRE_DATA_DIR=$PWD/disk/data
        cat /dev/zero >disk/filler || true
        '{TURNWIRE}' forget {gone}
        rm disk/filler
        '{TURNWIRE}' sessions --search w1
        '{TURNWIRE}' sessions --search marked"#
    );
    let script = lab.script("full-disk", &script).await;
    let shown =
        lab.shell(&format!("unshare --map-root-user --mount {}", script.display())).await.exits(0);
    assert!(shown.stdout.contains(&kept) && !shown.stdout.contains(&gone), "{shown:?}");
}

async fn a_forget_that_was_cut_short_is_finished_by_the_next(lab: &Lab) {
    let session = session_of(lab, "marked").await;
    cut_forget_short(lab, &session);
    let search = format!("grep -rqa marked {}", lab.outside("data").display());
    lab.shell(&search).await.exits(0);
    assert_has(lab.cli(&["forget", &session]).await.exits(2).stderr, "there is no session");
    lab.shell(&search).await.exits(1);
}

async fn a_reader_that_keeps_old_pages_fails_forget_until_it_has_finished(lab: &Lab) {
    let session = session_of(lab, "marked").await;
    let reader = Connection::open(lab.outside("data").join("store.sqlite")).unwrap();
    reader.execute_batch("BEGIN; SELECT count(*) FROM events").unwrap();
    assert_has(lab.cli(&["forget", &session]).await.exits(1).stderr, "another process is reading");
    let search = format!("grep -rqa marked {}", lab.outside("data").display());
    lab.shell(&search).await.exits(0);

    // It stays open, or its closing would empty the log.
    reader.execute_batch("COMMIT").unwrap();
    lab.cli(&["forget", &session]).await.exits(2);
    lab.shell(&search).await.exits(1);
}

async fn a_session_stays_while_its_copies_cannot_be_deleted(lab: &Lab) {
    let session = session_of(lab, "hello").await;
    let repairs = lab.outside("data").join("repairs");
    fs::create_dir_all(&repairs).unwrap();
    // Not even root can delete a file as a folder.
    fs::write(repairs.join(&session), "").unwrap();
    assert_has(lab.cli(&["forget", &session]).await.exits(1).stderr, "cannot delete");
    fs::remove_file(repairs.join(&session)).unwrap();
    lab.cli(&["forget", &session]).await.exits(0);
}
