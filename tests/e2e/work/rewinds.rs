//! Going back, and what is refused on the way.

use serde_json::json;
use turnwire::{Posture, Rewind, WhichTurn};

use crate::support::{Lab, TURNWIRE, Transcript, assert_has, eventually, processes, say};

cases! {
    REWINDERS: [files_and_memory_go_back_and_come_again, a_prompt_that_overflows_can_be_taken_back]
    ACP: [the_files_alone_go_back_and_the_agent_is_told]
    EVERY_CODEX: [a_rewind_reaches_before_a_compaction, a_turn_that_codex_never_saved_can_be_rewound]
    NEWEST: [
        later_edits_are_named_and_never_lost,
        what_has_no_copy_is_moved_back_or_kept,
        moves_over_several_turns_lose_nothing,
        edits_long_after_a_crash_are_the_users,
        a_kill_half_way_is_finished_on_recovery,
        a_rewind_ends_background_commands_unless_it_is_refused,
        no_link_is_written_through,
        turns_are_named_by_number_id_or_prefix,
    ]
}

async fn files_and_memory_go_back_and_come_again(lab: &Lab) {
    lab.dirty_project().await;
    let start = lab.tree().await;
    let (id, _) = lab.begin(&[], "mark1\npatch: one.txt").await;
    let first = lab.tree().await;
    let second =
        lab.go_on(&id, "mark2\nrun: rm -r src; mkdir -p deep/er; echo 2 > deep/er/two").await;
    lab.go_on(&id, "mark3\nrun: echo 3 >> deep/er/two").await;
    let (third, before) = (lab.tree().await, lab.log(&id).await);

    let printed = lab.rewind(&id, &["2"]).await.exits(0).stdout;
    assert_eq!(printed, "restored src/a.txt\nrestored src/b.txt\nremoved deep/er/two\n");
    let log = lab.log(&id).await;
    assert_eq!(
        (lab.tree().await, log.folded()[..before.folded().len()].to_vec()),
        (first.clone(), before.folded())
    );
    let rewound = log.one("rewound");
    assert_eq!(
        json!([rewound["to"], rewound["files"], rewound["memory"]]),
        json!([second.0[0]["turn"], true, true])
    );

    lab.rewind(&id, &["--undo"]).await.exits(0);
    assert_has(lab.rewind(&id, &["--undo"]).await.exits(2).stderr, "no rewind");
    lab.go_on(&id, "mark4").await;
    assert_eq!(
        (lab.tree().await, lab.remembered().join(" ")),
        (third, "mark1 mark2 mark3 mark4".into())
    );

    lab.rewind(&id, &["2"]).await.exits(0);
    lab.go_on(&id, "mark5").await;
    lab.go_on(&id, "mark6").await;
    assert_eq!((lab.tree().await, lab.remembered().join(" ")), (first, "mark1 mark5 mark6".into()));
    assert_has(lab.rewind(&id, &["--undo"]).await.exits(2).stderr, "turns have run since");

    lab.rewind(&id, &["last"]).await.exits(0);
    lab.rewind(&id, &["last"]).await.exits(0);
    lab.go_on(&id, "mark7").await;
    assert_eq!(lab.remembered(), ["mark1", "mark7"]);
    lab.rewind(&id, &["1"]).await.exits(0);
    lab.go_on(&id, "mark8").await;
    assert_eq!((lab.tree().await, lab.remembered().join(" ")), (start, "mark8".into()));
}

async fn a_prompt_that_overflows_can_be_taken_back(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    say(&session, "mark1").await;
    let refusal = r#"reject: 400 {"error": {"type": "exceed_context_size_error", "message": "prompt is too long"}}"#;
    assert_eq!(Transcript::run(&session, format!("mark2\n{refusal}")).await.statuses(), ["failed"]);
    session.rewind(Rewind::to(WhichTurn::Last)).await.unwrap();
    say(&session, "mark3").await;
    assert_eq!(lab.remembered(), ["mark1", "mark3"]);
}

async fn the_files_alone_go_back_and_the_agent_is_told(lab: &Lab) {
    lab.dirty_project().await;
    let before = lab.tree().await;
    let (id, _) = lab.begin(&[], "mark1\nrun: echo 1 >> notes.txt").await;
    let after = lab.tree().await;
    assert_has(lab.rewind(&id, &["1"]).await.exits(2).stderr, "--files-only");
    assert_eq!(lab.tree().await, after);
    lab.rewind(&id, &["1", "--files-only"]).await.exits(0);
    lab.go_on(&id, "mark2").await;
    lab.go_on(&id, "mark3").await;
    assert_eq!((lab.tree().await, lab.remembered().len()), (before, 3));
    let told = lab.history().iter().filter(|text| text.contains(r#"turns: "notes.txt""#)).count();
    assert_eq!(told, 1);
}

async fn a_rewind_reaches_before_a_compaction(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    say(&session, "mark1\nsay: quince").await;
    let second = session.send("mark2").await.unwrap();
    session.compact().await.unwrap().wait().await.unwrap();
    say(&session, "mark3").await;
    session.rewind(Rewind::to(second.id())).await.unwrap();
    let usage = Transcript::run(&session, "mark4").await.one("usage").clone();
    assert_eq!(lab.remembered(), ["mark1", "mark4"]);
    assert_eq!(usage, *Transcript::of(&session).await.all("usage")[0]);
}

async fn a_turn_that_codex_never_saved_can_be_rewound(lab: &Lab) {
    let (id, _) = lab.begin(&["--posture", "read-local"], "mark1").await;
    lab.go_on(&id, "mark2").await;
    let store = rusqlite::Connection::open(lab.outside("data/store.sqlite")).unwrap();
    let unknown =
        "UPDATE work SET engine_turn = '01a2c530-25f6-7d10-a11c-ea7912491ec4' WHERE number = 2";
    assert_eq!(store.execute(unknown, []), Ok(1));
    lab.rewind(&id, &["2"]).await.exits(0);
    lab.go_on(&id, "mark3").await;
    assert_eq!(lab.remembered(), ["mark1", "mark3"]);
}

async fn later_edits_are_named_and_never_lost(lab: &Lab) {
    lab.dirty_project().await;
    let (id, _) = lab.begin(&[], "run: echo 1 >> notes.txt; echo 1 >> src/b.txt").await;
    lab.write("src/b.txt", "between\n");
    lab.go_on(&id, "run: echo 2 >> src/b.txt").await;
    lab.write("notes.txt", "later\n");
    lab.write("draft.txt", "unrelated\n");
    let edited = lab.tree().await;
    assert_has(lab.rewind(&id, &["1"]).await.exits(2).stderr, "notes.txt, src/b.txt changed after");
    assert!(lab.tree().await == edited && lab.log(&id).await.all("rewound").is_empty());

    lab.rewind(&id, &["1", "--force"]).await.exits(0);
    assert_eq!(
        ["notes.txt", "src/b.txt", "draft.txt"].map(|name| lab.read(name)),
        ["one\ntwo\nthree\n", "b\n", "unrelated\n"]
    );
    let session = lab.service().await.session(&id.parse().unwrap()).await.unwrap();
    assert_has(session.rewind(Rewind::undo().memory_only()).await.unwrap_err(), "undo all of it");
    lab.write("notes.txt", "later still\n");
    assert_has(
        lab.rewind(&id, &["--undo"]).await.exits(2).stderr,
        "notes.txt changed after the rewind",
    );
    lab.sh("mv notes.txt ../aside").await;
    lab.rewind(&id, &["--undo"]).await.exits(0);
    assert_eq!(lab.tree().await, edited);
}

async fn what_has_no_copy_is_moved_back_or_kept(lab: &Lab) {
    lab.dirty_project().await;
    lab.set("TURNWIRE_LIMITS", "checkpoint_file_bytes=1000");
    lab.sh("seq 1000 > large; seq 2000 > other; echo only > data/only; sleep 0.1").await;
    let before = lab.tree().await;
    let (id, events) = lab
        .begin(&[], "run: mv data data.bak; mkdir data; mv large notes.txt; seq 3000 > made")
        .await;
    assert_has(events.notice("not_covered"), "data/, large, main.o, other");
    let moved = lab.tree().await;
    lab.rewind(&id, &["1"]).await.exits(0);
    assert_eq!(lab.tree().await, before);
    lab.rewind(&id, &["--undo"]).await.exits(0);
    assert_eq!(lab.tree().await, moved);
    lab.rewind(&id, &["1", "--force"]).await.exits(0);

    // A checkpoint in the middle of the turn sees the file that was moved in, too.
    lab.script("look", &format!("{TURNWIRE} diff {id} --stat")).await;
    let events = lab
        .go_on(&id, "run: mv data/only .; echo 1 >> other; rm main.o; mv draft.txt d; echo 1 >> d; ../bin/look")
        .await;
    assert_has(events.notice("no_copy"), "main.o went");
    assert_has(lab.rewind(&id, &["last"]).await.exits(2).stderr, "other could not be copied");
    let printed = lab.rewind(&id, &["last", "--force"]).await.exits(0).stdout;
    assert_eq!(
        (&*printed, &*lab.read("only")),
        ("restored draft.txt\nremoved d\nkept only\nkept other\n", "only\n")
    );
}

async fn moves_over_several_turns_lose_nothing(lab: &Lab) {
    lab.dirty_project().await;
    lab.sh("echo x > data/x; echo y > data/y; sleep 0.1").await;
    let before = lab.tree().await;
    let (id, _) = lab.begin(&[], "run: mv data first").await;
    lab.go_on(&id, "run: mv first second").await;
    assert!(!lab.cli(&["diff", &id]).await.exits(0).stdout.contains("rows"));
    lab.rewind(&id, &["1"]).await.exits(0);
    assert_eq!(lab.tree().await, before);

    lab.go_on(&id, "run: mv data/x x; mv data/y notes.txt").await;
    lab.go_on(&id, "run: mv x further").await;
    assert_has(lab.rewind(&id, &["3"]).await.exits(2).stderr, "now at notes.txt was moved there");
    lab.sh("mv notes.txt data/y").await;
    assert_eq!(lab.rewind(&id, &["3"]).await.exits(0).stdout, "restored notes.txt\nkept further\n");
    lab.sh("mv further data/x").await;
    assert_eq!(lab.tree().await, before);
}

async fn edits_long_after_a_crash_are_the_users(lab: &Lab) {
    lab.dirty_project().await;
    let (id, _) = lab.begin(&[], "hello").await;
    lab.kill_turn(&id, "", "true").await;
    let store = rusqlite::Connection::open(lab.outside("data/store.sqlite")).unwrap();
    store.execute("UPDATE events SET ts = ts - 60000", []).unwrap();
    lab.write("thesis", "a minute later\n");
    assert_has(lab.rewind(&id, &["last"]).await.exits(2).stderr, "thesis changed after");
}

async fn a_kill_half_way_is_finished_on_recovery(lab: &Lab) {
    lab.dirty_project().await;
    lab.sh("mkdir many; cd many; seq 1000 4000 | xargs touch").await;
    let (id, _) = lab.begin(&[], "mark1").await;
    let before = lab.tree().await;
    lab.go_on(&id, "mark2\nrun: rm -r many").await;
    let rewinding = lab.spawn(&["rewind", &id, "2"]);
    while !lab.inside("many/1000").exists() {
        tokio::task::yield_now().await;
    }
    rewinding.kill().await;
    assert!(!lab.inside("many/4000").exists(), "the kill came too late");
    lab.write("many/3999", "written since\n");

    lab.cli(&["sessions"]).await.exits(0);
    assert_eq!(lab.read("many/3999"), "written since\n");
    lab.write("many/3999", "");
    assert_eq!(
        (lab.tree().await, &lab.log(&id).await.one("rewound")["kept"]),
        (before, &json!(["many/3999"]))
    );
    lab.go_on(&id, "mark3").await;
    assert_eq!(lab.remembered(), ["mark1", "mark3"]);
}

async fn a_rewind_ends_background_commands_unless_it_is_refused(lab: &Lab) {
    lab.dirty_project().await;
    let session = lab.session(Posture::Unrestricted).await;
    say(&session, "run: echo 1 > made; setsid sleep 601 >/dev/null 2>&1 &").await;
    eventually("it runs", async || processes::is_running(lab, "sleep 601")).await;
    lab.write("made", "mine\n");
    // Another process has the session.
    lab.rewind(session.id().as_str(), &["1"]).await.exits(2);
    assert!(processes::is_running(lab, "sleep 601"));
    lab.rewind(session.id().as_str(), &["1", "--force"]).await.exits(0);
    assert!(!processes::is_running(lab, "sleep 601") && !lab.inside("made").exists());
    say(&session, "mark2").await;
    assert!(!lab.history().iter().any(|text| text.contains("sleep 601")));
}

async fn no_link_is_written_through(lab: &Lab) {
    lab.dirty_project().await;
    lab.put("elsewhere/b.txt", "not ours\n");
    let before = lab.tree().await;
    let (id, _) = lab.begin(&[], "run: rm -r src; ln -s ../elsewhere src").await;
    lab.rewind(&id, &["1"]).await.exits(0);
    assert_eq!(lab.tree().await, before);

    lab.go_on(&id, "run: echo 1 > src/b.txt").await;
    lab.sh("mv src ../moved; ln -s ../elsewhere src").await;
    assert_has(
        lab.rewind(&id, &["last", "--force"]).await.exits(2).stderr,
        "in the way of src/b.txt",
    );
    assert_eq!(lab.sh("cat ../elsewhere/*").await, "not ours\n");
}

async fn turns_are_named_by_number_id_or_prefix(lab: &Lab) {
    lab.clean_project().await;
    let (id, first) = lab.begin(&[], "run: touch one").await;
    lab.go_on(&id, "run: touch two").await;
    let turn = first.0[0]["turn"].as_str().unwrap();
    for (name, file) in [("1", "one"), (turn, "one"), (&turn[..12], "one"), ("last", "two")] {
        assert_eq!(
            lab.cli(&["diff", &id, "--stat", "--turn", name]).await.exits(0).stdout,
            format!("added    {file}\n")
        );
    }
    for (name, complaint) in
        [("0", "it has 2"), ("3", "it has 2"), ("t_", "give more"), ("x", "no turn x")]
    {
        assert_has(lab.rewind(&id, &[name]).await.exits(2).stderr, complaint);
    }
    lab.rewind(&id, &["2"]).await.exits(0);
    assert_has(lab.rewind(&id, &["2"]).await.exits(2).stderr, "taken back already");
}
