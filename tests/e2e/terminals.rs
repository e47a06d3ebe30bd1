//! `run` and `chat` on a terminal.

use std::fs;

use crate::support::{Lab, Tty, assert_has, eventually, processes, samples};

cases! {
    NEWEST: [
        what_was_typed_before_an_ask_does_not_answer_it,
        run_spins_prompts_for_each_ask_and_passes_no_escape_code,
        ctrl_c_interrupts_run,
        chat_queues_answers_attaches_and_continues,
    ]
    CLAUDE: [a_question_takes_several_choices]
    NEWEST_LOGGED_IN: [a_question_is_answered_while_the_turn_goes_on]
    STAND_IN: [closing_the_terminal_interrupts_the_turn, a_second_ctrl_c_stops_run]
}

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const UP: &str = "\x1b[A";

async fn run_spins_prompts_for_each_ask_and_passes_no_escape_code(lab: &Lab) {
    let script = "run: printf '\\033]0;one\\007'; until [ -e go ]; do sleep 0.1; done\nrun-escalated: touch ../made # \x1b[8mtwo\nask";
    let mut tty = Tty::spawn(
        lab,
        &["run", "--posture", "ask", "-c", "features.default_mode_request_user_input=true", script],
    );
    tty.shows(" 1s").await;
    fs::write(lab.inside("go"), "").unwrap();
    tty.shows("[y] Accept").await;
    tty.enter("maybe").await;
    tty.shows_times("[y] Accept", 2).await;
    assert!(!lab.outside("made").exists());
    tty.enter("y").await;
    tty.shows("[2] blue").await;
    tty.enter("2").await;
    tty.shows("[1] alpha").await;
    tty.enter("my own").await;
    tty.exits(0).await;
    ["␛[8mtwo", r#"["blue"]"#, r#"["my own"]"#]
        .iter()
        .for_each(|part| assert_has(tty.screen().replace('\n', ""), part));
    assert!(
        lab.outside("made").exists() && !tty.raw.contains("\x1b]") && !tty.raw.contains("\x1b[8m")
    );
}

async fn a_question_takes_several_choices(lab: &Lab) {
    let mut tty = Tty::spawn(
        lab,
        &["run", "--engine", "claude", "--posture", "ask", &samples::several_colours()],
    );
    tty.shows("one or more numbers").await;
    tty.enter("1, 4").await;
    tty.shows_times("one or more numbers", 2).await;
    tty.enter("1, 3").await;
    tty.exits(0).await;
    assert!(lab.model_saw("red, blue"));
}

async fn a_question_is_answered_while_the_turn_goes_on(lab: &Lab) {
    let question = r#"{"questions": [{"title": "Which colour?", "options": ["green", "blue"]}]}"#;
    lab.model().when(r#"My answer to "Which colour?": blue"#, "say: Blue it is.");
    lab.model()
        .when("Paint it", format!("call: request_user_input_async {question}\nstream: 9000 0.2"));
    for arguments in [&["run", "Paint it"][..], &["chat"]] {
        let mut tty = Tty::spawn(lab, arguments);
        if arguments == ["chat"] {
            tty.shows("/help").await;
            tty.enter("Paint it").await;
        }
        tty.shows("[2] blue").await;
        tty.enter("2").await;
        tty.shows("Blue it is.").await;
        tty.press(CTRL_D).await;
        tty.exits(0).await;
    }
}

async fn ctrl_c_interrupts_run(lab: &Lab) {
    let mut tty = Tty::spawn(lab, &["run", "say: starting\nrun: sleep 601"]);
    eventually("the command runs", async || processes::is_running(lab, "sleep 601")).await;
    tty.press(CTRL_C).await;
    tty.exits(130).await;
    ["starting", "turn interrupted"].iter().for_each(|part| assert_has(tty.screen(), part));
}

async fn a_second_ctrl_c_stops_run(lab: &Lab) {
    let mut tty = Tty::spawn(lab, &["run", "--limit", "interrupt=1h", "deaf"]);
    tty.shows("new session").await;
    tty.press(CTRL_C).await;
    tty.shows("again to stop").await;
    tty.press(CTRL_C).await;
    tty.exits(130).await;
}

async fn chat_queues_answers_attaches_and_continues(lab: &Lab) {
    fs::write(lab.inside("My Photo.PNG"), samples::PNG).unwrap();
    let mut tty = Tty::spawn(lab, &["chat", "--posture", "ask"]);
    tty.shows("/help").await;
    tty.enter("run-escalated: touch ../made").await;
    tty.shows("[y] Accept").await;
    tty.enter("stream: 3").await;
    tty.shows("queued").await;
    tty.enter("y").await;
    tty.shows("0 1 2").await;
    assert!(lab.outside("made").exists());

    tty.enter("/attach 'My Photo.PNG'").await;
    tty.shows("goes with the next message").await;
    tty.enter("stream: 9000 0.01").await;
    tty.shows("30 31 32").await;
    tty.press(CTRL_C).await;
    tty.shows("turn interrupted").await;
    assert_eq!(lab.model().requests().pop().unwrap().media().len(), 1);
    tty.enter("recall").await;
    tty.shows(r#"["run-escalated"#).await;
    tty.press(CTRL_D).await;
    tty.exits(0).await;

    let mut tty = Tty::spawn(lab, &["chat", "--continue"]);
    tty.shows("/help").await;
    assert_has(tty.screen(), "› stream: 3\n");
    tty.enter(UP).await;
    tty.shows(r#""recall"]"#).await;
    tty.press("say: fir st\rsay: sec ond\r").await;
    tty.shows("\nsec ond").await;
    tty.enter("/quit").await;
    tty.exits(0).await;
    assert_eq!(lab.history().len(), 7);
}

async fn what_was_typed_before_an_ask_does_not_answer_it(lab: &Lab) {
    let script = "call: exec_command {\"cmd\": \"until [ -e go ]; do sleep 0.1; done\"}";
    for command in ["run", "chat"] {
        let _ = fs::remove_file(lab.inside("go"));
        let prompt = format!("{script}\nrun-escalated: touch ../made\nsay: over");
        let mut tty = Tty::spawn(
            lab,
            &[command, "--posture", "ask", &prompt][..if command == "run" { 4 } else { 3 }],
        );
        if command == "chat" {
            tty.shows("/help").await;
            tty.enter(&format!("\x1b[200~{prompt}\x1b[201~")).await;
        }
        tty.shows("$ until").await;
        tty.press("accept").await;
        tty.shows("accept").await;
        fs::write(lab.inside("go"), "").unwrap();
        tty.shows("[y] Accept").await;
        tty.enter("").await;
        tty.shows_times("[y] Accept", 2).await;
        tty.enter("n").await;
        tty.shows("\nover").await;
        tty.press(CTRL_D).await;
        tty.exits(0).await;
        assert!(!lab.outside("made").exists());
    }
}

async fn closing_the_terminal_interrupts_the_turn(lab: &Lab) {
    let mut tty = Tty::spawn(lab, &["run", "wait"]);
    tty.shows("new session").await;
    eventually("it is sent", async || !lab.sent("turn/start").is_empty()).await;
    tty.hang_up().await;
    let session = lab.cli(&["sessions", "--json"]).await.json()[0]["id"].take();
    assert_eq!(lab.log(session.as_str().unwrap()).await.statuses(), ["interrupted"]);
}
