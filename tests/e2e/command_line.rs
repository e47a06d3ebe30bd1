//! The program as scripts see it: streams, exit codes and files.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::{Lab, assert_has};

cases! {
    CODEX: [settings_under_which_nothing_ran_do_not_stick, the_answer_goes_to_stdout_and_progress_to_stderr]
    STAND_IN: [
        bad_usage_exits_2_with_the_cause_and_stores_nothing,
        a_closed_stdout_ends_quietly,
        continue_takes_only_a_session_of_the_named_engine,
        log_shows_a_transcript_from_any_point,
        a_long_list_of_sessions_is_cut_and_says_so,
        our_files_are_private_and_prompts_stay_out_of_logs,
        a_store_that_is_newer_or_not_ours_is_refused_untouched,
    ]
}

async fn the_answer_goes_to_stdout_and_progress_to_stderr(lab: &Lab) {
    // Codex 0.147 can lose what a command prints at once.
    let script = "run: sleep 1; printf '\\033[31mred\\n'\npatch: new.txt\nrun-escalated: touch ../made\nsay: a \x1b]0;title\x07 b";
    let run = lab.cli(&["run", "--posture", "ask", script]).await.exits(0);
    assert_eq!(run.stdout, "a ␛]0;title␇ b\n");
    ["new session s_", "\n  red\n", "\n  +hello\n", "answered by policy: decline"]
        .iter()
        .for_each(|part| assert_has(&run.stderr, part));
    assert!(!run.stderr.contains('\x1b') && !lab.outside("made").exists());
}

async fn continue_takes_only_a_session_of_the_named_engine(lab: &Lab) {
    let (id, _) = lab.begin(&[], "hello").await;
    let other = lab.cli(&["run", "--continue", "--engine", "claude", "hello"]).await.exits(2);
    assert_has(other.stderr, "no claude session to continue");
    lab.cli(&["run", "--continue", "--engine", "codex", "hello"]).await.exits(0);
    assert_eq!(lab.log(&id).await.statuses(), ["completed"; 2]);
}

async fn bad_usage_exits_2_with_the_cause_and_stores_nothing(lab: &Lab) {
    for (arguments, cause) in [
        (&["run"][..], "empty"),
        (&["serve", "--listen", "127.0.0.1:0", "--max-budget", "tokens=0"], "above 0"),
        (&["serve", "--listen", "::1"], "give HOST:PORT"),
        (&["run", "hi", "--posture", "wide"], "read-local"),
        (&["run", "hi", "--engine", "nope"], "there is: codex, claude, opencode"),
        (&["run", "hi", "--cwd", "nowhere"], "nowhere"),
        (&["run", "hi", "--attach", "missing.png"], "missing.png"),
        (&["run", "hi", "--attach", "."], "cannot read"),
        (&["run", "hi", "-c", "bare"], "`=`"),
        (&["run", "hi", "--limit", "idle=soon"], "idle"),
        (&["run", "hi", "--connect", "http://127.0.0.1:1"], "ws://"),
        (&["run", "hi", "--connect", "ws://user:secret@127.0.0.1:1"], "TURNWIRE_CONNECT_TOKEN"),
        (&["run", "hi", "--resume", "s_0"], "no session s_0"),
        (&["log", "../x"], "session id"),
        (&["forget", "s_0"], "no session"),
        (&["chat"], "needs a terminal"),
    ] {
        assert_has(lab.cli(arguments).await.exits(2).stderr, cause);
    }
    assert_has(lab.shell("yes | $0 run -").await.exits(2).stderr, "prompt_chars");
    assert_eq!(lab.cli(&["sessions", "--json"]).await.exits(0).stdout, "[]\n");
}

async fn a_closed_stdout_ends_quietly(lab: &Lab) {
    lab.set("TURNWIRE_RECORD_FRAMES", "");
    for flags in ["", "--json"] {
        let run = lab
            .shell(&format!("($0 run {flags} 'deltas 9000000000'; echo exit $? >&2) | head -c 5"))
            .await;
        assert!(run.stderr.ends_with("exit 0\n") && !run.stderr.contains("rror"), "{run:?}");
    }
    let session = lab.cli(&["sessions", "--json"]).await.json()[1]["id"].take();
    assert_eq!(lab.shell(&format!("$0 log {session} | head -n 1")).await.stderr, "");
}

async fn log_shows_a_transcript_from_any_point(lab: &Lab) {
    let session =
        lab.cli(&["run", "--json", "items 1"]).await.exits(0).events().session().to_string();
    let whole = lab.log(&session).await;
    let rest = lab
        .cli(&["log", &session, "--json", "--after", &whole.0[2]["seq"].to_string()])
        .await
        .exits(0)
        .events();
    assert_eq!(rest.0, whole.0[3..]);
    assert_eq!(
        lab.cli(&["log", &session, "--json", "--after", &u64::MAX.to_string()])
            .await
            .exits(0)
            .stdout,
        ""
    );
    let shown = lab.cli(&["log", &session]).await.exits(0).stdout;
    ["› items 1\n", "$ make\n  compiling", "\ndone\n"]
        .iter()
        .for_each(|part| assert_has(&shown, part));
    assert_has(lab.cli(&["sessions"]).await.exits(0).stdout, "items 1");
}

async fn our_files_are_private_and_prompts_stay_out_of_logs(lab: &Lab) {
    lab.set("RUST_LOG", "trace");
    let _open = lab.service().await;
    assert!(!lab.cli_with_stdin(&["run"], b"hunter2").await.exits(0).stderr.contains("hunter2"));
    let mut paths = vec![lab.root().join("data"), lab.root().join("frames")];
    while let Some(path) = paths.pop() {
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            if path.is_dir() { 0o700 } else { 0o600 },
            "{path:?}"
        );
        paths.extend(fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path()));
    }
    assert_eq!(fs::read_dir(lab.workspace()).unwrap().count(), 0);
}

async fn a_store_that_is_newer_or_not_ours_is_refused_untouched(lab: &Lab) {
    lab.set("TURNWIRE_DATA_DIR", lab.outside("other"));
    lab.cli(&["sessions"]).await.exits(0);
    let file = lab.outside("other/store.sqlite");
    let ours = fs::read(&file).unwrap();
    // SQLite's header has the format at byte 60 and the application at byte 68.
    for (at, cause) in [(63, "format 9"), (71, "another program's"), (0, "not a database")] {
        let mut changed = ours.clone();
        changed[at] = 9;
        fs::write(&file, &changed).unwrap();
        assert_has(lab.cli(&["run", "hi"]).await.exits(1).stderr, cause);
        assert_eq!(fs::read(&file).unwrap(), changed);
    }
}

async fn settings_under_which_nothing_ran_do_not_stick(lab: &Lab) {
    let session = lab
        .cli(&["run", "--json", "--key", "k", "hi"])
        .await
        .exits(0)
        .events()
        .session()
        .to_string();
    assert_has(
        lab.cli(&["run", "--key", "k", "--posture", "ask", "hi"]).await.exits(2).stderr,
        "other settings",
    );
    lab.cli(&["run", "--resume", &session, "--posture", "unrestricted", ""]).await.exits(2);
    assert_has(
        lab.cli(&["run", "--resume", &session, "-c", "model=3", "hi"]).await.exits(1).stderr,
        "earlier settings",
    );
    lab.cli(&["run", "--resume", &session, "run: touch made"]).await.exits(0);
    assert!(!lab.inside("made").exists());
}

async fn a_long_list_of_sessions_is_cut_and_says_so(lab: &Lab) {
    let service = lab.service().await;
    for _ in 0..101 {
        service.create(lab.spec()).await.unwrap();
    }
    let (cut, all) =
        (lab.cli(&["sessions", "--json"]).await, lab.cli(&["sessions", "--json", "--all"]).await);
    assert_eq!(cut.json().as_array().unwrap()[..], all.json().as_array().unwrap()[..100]);
    assert!(all.json()[100].is_object() && all.stderr.is_empty());
    assert_has(cut.stderr, "--all");
}
