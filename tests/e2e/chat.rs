//! What `chat` has besides a conversation: its commands, completion, colours and status.

use turnwire::Family;

use turnwire::Posture;

use crate::support::{Lab, Tty, assert_has, eventually};

cases! {
    PLANNERS: [a_person_edits_reviews_rewinds_and_forks, tab_completes_commands_files_and_skills]
    CURRENT_USERS: [the_empty_line_has_the_model_the_tokens_and_the_context]
    NEWEST: [
        markdown_is_coloured_and_wrapped_at_any_width,
        an_adopted_conversation_is_shown_at_once,
        a_key_between_two_lines_is_not_lost,
        a_refused_message_says_what_went_with_it,
        proceed_says_why_nothing_happens,
        what_others_do_to_its_session_is_said,
        a_rewind_names_its_prompt_and_a_diff_spares_binary_content,
        a_choice_is_shown_and_taken_back_and_an_ask_is_not_left_unsaid,
    ]
}

async fn chat(lab: &Lab, flags: &[&str]) -> Tty {
    let mut tty = Tty::spawn(lab, &[&["chat", "--engine", lab.family.as_str()], flags].concat());
    tty.shows("/help").await;
    tty
}

async fn leave(mut tty: Tty) {
    tty.press("\x04").await;
    tty.exits(0).await;
}

async fn until_idle(lab: &Lab) {
    let is_idle = async || lab.cli(&["sessions", "--json"]).await.json()[0]["status"] == "idle";
    eventually("the turn has ended", is_idle).await;
}

async fn a_person_edits_reviews_rewinds_and_forks(lab: &Lab) {
    lab.dirty_project().await;
    lab.model()
        .when("Make it", format!("patch: {}\nsay: It is made.", lab.inside("made").display()));
    lab.model().when("Review the", lab.findings_script());
    let mut tty = chat(lab, &[]).await;
    tty.enter("say: mark").await;
    tty.shows("\nmark").await;
    until_idle(lab).await;
    tty.enter("/posture workspace-write").await;
    tty.shows("the posture is now workspace-write").await;
    tty.enter("Make it").await;
    tty.shows("added    made").await;
    tty.enter("/diff").await;
    tty.shows("+++ b/made").await;
    assert_has(&tty.raw, "\x1b[32m+hello");
    tty.enter("/review").await;
    tty.shows("[P1] Loses data\nsrc/a.txt:2-3").await;
    until_idle(lab).await;
    tty.enter("/rewind 2").await;
    tty.shows("removed made").await;
    assert!(!lab.inside("made").exists());
    tty.enter("/rewind undo").await;
    tty.shows("undid the rewind").await;
    assert!(lab.inside("made").exists());

    let parent =
        lab.cli(&["sessions", "--json"]).await.json()[0]["id"].as_str().unwrap().to_owned();
    tty.enter("/fork 1").await;
    tty.shows("this is now the fork").await;
    tty.enter("recall").await;
    tty.shows(r#"["say: mark"]"#).await;
    tty.enter("/sessions").await;
    tty.shows(&format!("  {parent}  say: mark")).await;
    tty.enter(&format!("/sessions {parent:.8}")).await;
    tty.shows(&format!("\nsession {parent}")).await;
    tty.enter("/status").await;
    tty.shows(&format!("session  {parent} · idle")).await;
    tty.shows(if lab.engine == crate::support::Engine::Codex("0.147.0") {
        "needs no login"
    } else {
        "logged in"
    })
    .await;
    leave(tty).await;
}

async fn a_choice_is_shown_and_taken_back_and_an_ask_is_not_left_unsaid(lab: &Lab) {
    let mut tty = chat(lab, &["--posture", "ask"]).await;
    for (typed, shown) in [
        ("/effort bogus", "later messages use bogus, which no listed model has; there is: "),
        ("/effort low", "later messages use low"),
        ("/effort", "later messages use low; there is: "),
        ("/effort default", "later messages use the session's own"),
        ("/plan", "plan · "),
        ("/plan off", "gets no plan"),
        ("say: mark", "\nmark"),
        ("run-escalated: touch made", "Accept"),
        ("/fork 1", "still waits for an answer"),
    ] {
        tty.enter(typed).await;
        tty.shows(shown).await;
    }
    leave(tty).await;
    let mut tty = Tty::spawn(lab, &["chat", "--adopt", "nope"]);
    tty.shows("the earlier turns are not in this transcript").await;
    leave(tty).await;
}

async fn a_refused_message_says_what_went_with_it(lab: &Lab) {
    let mut tty = chat(lab, &["--plan", "--skill", "absent"]).await;
    tty.enter("hello").await;
    for shown in ["/plan does not carry over", "--skill does not carry over", "error:"] {
        tty.shows(shown).await;
    }
    tty.enter("say: mark").await;
    tty.shows("\nmark").await;
    leave(tty).await;
}

async fn proceed_says_why_nothing_happens(lab: &Lab) {
    let mut tty = chat(lab, &["--session-budget", "tokens=1"]).await;
    for (typed, shown) in
        [("say: mark", "\nmark"), ("/stop", "tokens"), ("/proceed", "nothing is queued")]
    {
        tty.enter(typed).await;
        tty.shows(shown).await;
    }
    for (count, typed) in (1..).zip(["say: held", "/proceed"]) {
        tty.enter(typed).await;
        tty.shows_times("the queue is held", count).await;
    }
    leave(tty).await;
}

async fn what_others_do_to_its_session_is_said(lab: &Lab) {
    let (id, _) = lab.begin(&["--posture", "read-local"], "say: first").await;
    let mut tty = chat(lab, &["--continue"]).await;
    let session = lab.service().await.session(&id.parse().unwrap()).await.unwrap();
    session.stop().await.unwrap();
    session.amend(|spec| spec.posture(Posture::WorkspaceWrite)).await.unwrap();
    tty.enter("run: touch begun; until [ -e go ]; do sleep 0.05; done \\\rsay: waited").await;
    tty.shows("the posture was changed elsewhere, to workspace-write").await;
    eventually("the chat runs the turn", async || lab.inside("begun").exists()).await;
    session.send("say: walrus\nhang").await.unwrap();
    tty.shows("hang").await;
    lab.write("go", "");
    eventually("the next turn has begun", async || lab.model_saw("walrus")).await;
    tty.shows_times("working…", 2).await;
    tty.press("\x04").await;
    tty.shows(&format!("leaving interrupts the turn that is running in {id}")).await;
    tty.exits(0).await;

    let log = lab.cli(&["log", &id]).await.exits(0).stdout;
    let places =
        ["sent meanwhile: say: walrus", "\nwaited", "› say: walrus"].map(|part| log.find(part));
    assert!(places[0].is_some() && places.is_sorted(), "{log}");
}

async fn a_rewind_names_its_prompt_and_a_diff_spares_binary_content(lab: &Lab) {
    lab.dirty_project().await;
    let mut tty = chat(lab, &["--posture", "workspace-write"]).await;
    tty.enter("run: head -c 200000 /dev/urandom > logo.png; echo last > z").await;
    tty.shows("added    z").await;
    until_idle(lab).await;
    for (typed, shown) in [
        ("/diff", "(binary content)\ndiff --git a/z b/z"),
        ("/rewind 1 2", "give one turn"),
        ("/rewind", "which was: run: head -c"),
        ("/new", "begins a new session"),
        ("recall", "\n[]"),
    ] {
        tty.enter(typed).await;
        tty.shows(shown).await;
    }
    leave(tty).await;
    let sessions = lab.cli(&["sessions", "--json"]).await.json();
    assert_eq!([&sessions[0]["posture"], &sessions[1]["posture"]], ["workspace-write"; 2]);
}

async fn tab_completes_commands_files_and_skills(lab: &Lab) {
    lab.dirty_project().await;
    lab.add_skill("workspace", "greet");
    let mut tty = chat(lab, &[]).await;
    tty.press("/re\t").await;
    tty.shows("/rewind").await;
    tty.press("\x15/pos\tr\t\r").await;
    tty.shows("the posture is now read-local").await;
    tty.press("use $gre\t").await;
    tty.shows("$greet").await;
    tty.press("on @drft\t").await;
    tty.shows("@draft.txt").await;
    lab.write("my file", "");
    tty.press("@\"my f\t").await;
    tty.shows("@\"my file\"").await;
    tty.press("in $HOME \\\rsay: sent\r").await;
    tty.shows("\nsent").await;
    assert!(
        lab.model_saw(r#"use $greet on @draft.txt @\"my file\" in $HOME\nsay: sent"#)
            && lab.model_saw("The body of greet.")
    );
    leave(tty).await;
}

async fn the_empty_line_has_the_model_the_tokens_and_the_context(lab: &Lab) {
    let mut tty = chat(lab, &[]).await;
    tty.shows(&format!("›  {} · read-local", lab.family)).await;
    tty.enter("hello").await;
    tty.shows(" · 15 tokens").await;
    let (screen, asked) =
        (tty.screen(), lab.model().requests().pop().unwrap().body()["model"].clone());
    let line = screen.lines().last().unwrap();
    // It has `auto`, and chooses for each prompt.
    if lab.family != Family::GEMINI {
        assert_has(line, asked.as_str().unwrap());
    }
    // It knows no window for the scripted model, and then tells nothing.
    if lab.family != Family::OPENCODE {
        assert_has(line, " · context ");
    }
    leave(tty).await;
}

async fn markdown_is_coloured_and_wrapped_at_any_width(lab: &Lab) {
    let long = "let long_line = call(first_argument, second_argument);";
    let answer = format!(
        "## Title|- See `src/**/*.rs`, and **two words** which wrap 日本語 - here|```diff|+new|```|```|{long}|```|end"
    );
    lab.model().when("Explain", format!("run: echo 'it is' | cat\nlines: {answer}"));
    let mut tty = chat(lab, &[]).await;
    tty.enter("Explain").await;
    tty.shows("\nend").await;
    assert_has(tty.screen(), "$ echo 'it is' | cat\n");
    assert_has(tty.screen(), "Title\n• See src/**/*.rs, and two words which wrap 日本語 - here\n");
    for styled in ["\x1b[1mtwo words", "\x1b[36msrc/", "\x1b[32m+new"] {
        assert_has(&tty.raw, styled);
    }

    tty.resize(32);
    tty.enter("Explain").await;
    tty.shows("• See src/**/*.rs, and\ntwo words which wrap 日本語\n- here\n").await;
    tty.shows("read-local · 60").await;
    tty.press("\x04").await;
    tty.exits(0).await;
    assert_eq!(tty.raw.matches(long).count(), 2);
}

async fn an_adopted_conversation_is_shown_at_once(lab: &Lab) {
    lab.use_engine(".", "say: earlier").await;
    let handle =
        lab.cli(&["threads", "--json"]).await.json()[0]["handle"].as_str().unwrap().to_owned();
    let tty = chat(lab, &["--adopt", &handle]).await;
    assert_has(tty.screen(), "› say: earlier\nearlier\n");
    leave(tty).await;
}

async fn a_key_between_two_lines_is_not_lost(lab: &Lab) {
    let mut tty = chat(lab, &[]).await;
    tty.enter("/model other").await;
    tty.shows("later messages use other").await;
    // The editor waits for this lock to save a line, before it reads the next.
    let history = std::fs::File::open(lab.root().join("data/history")).unwrap();
    history.lock().unwrap();
    tty.enter("/help").await;
    tty.has_read_lines(2).await;
    tty.press("\x03").await;
    tty.shows("Nothing is running").await;
    tty.press("\x04").await;
    tty.shows("^D").await;
    drop(history);
    tty.exits(0).await;
}
