//! Commands that show no tag are ended too. On macOS that is every program of Apple's; here `env -i` makes one.

use turnwire::{ApprovalPolicy, Posture, Prompt};

use crate::support::{Lab, Transcript, eventually, processes};

cases! {
    EVERY_FAMILY: [what_a_command_leaves_in_its_group_ends_with_the_session]
    CODEX: [on_a_shared_engine_only_the_stopped_sessions_group_ends, a_shell_that_shows_no_tag_is_followed_too]
    STAND_IN: [what_a_build_leaves_in_its_group_ends_and_our_own_session_is_left_alone]
}

/// The `sleep` has no tag, and no parent once the inner shell has gone. It ignores a hang-up.
fn orphan(seconds: u32) -> String {
    format!("env -i sh -c 'trap \"\" HUP; sleep {seconds} >/dev/null 2>&1 &'")
}

async fn what_a_command_leaves_in_its_group_ends_with_the_session(lab: &Lab) {
    let session = lab.session(Posture::Ask).await;
    let prompt = format!("run-escalated: {}; sleep 3; touch noted; tail -f /dev/null", orphan(601));
    session.send(Prompt::text(prompt).approve(ApprovalPolicy::Accept)).await.unwrap();
    eventually("the command has run a while", async || lab.inside("noted").exists()).await;
    assert!(processes::is_running(lab, "sleep 601"));
    session.stop().await.unwrap();
    assert!(!processes::is_running(lab, "sleep 601"));
}

async fn on_a_shared_engine_only_the_stopped_sessions_group_ends(lab: &Lab) {
    let (service, mut sessions) = (lab.service().await, Vec::new());
    for seconds in [601, 602] {
        let session = service.create(lab.spec().posture(Posture::Unrestricted)).await.unwrap();
        let prompt =
            format!("run: setsid -w bash -c $'{}; sleep 3'", orphan(seconds).replace('\'', "\\'"));
        assert_eq!(Transcript::run(&session, prompt).await.statuses(), ["completed"]);
        sessions.push(session);
    }
    let running =
        || [601, 602].map(|seconds| processes::is_running(lab, &format!("sleep {seconds}")));
    assert_eq!(running(), [true, true]);
    sessions[0].stop().await.unwrap();
    assert_eq!(running(), [false, true]);
    sessions[1].stop().await.unwrap();
    assert_eq!(running(), [false, false]);
}

async fn a_shell_that_shows_no_tag_is_followed_too(lab: &Lab) {
    let script = lab.script("hidden", &format!("{}; sleep 3", orphan(601))).await;
    let prompt = format!("run: exec env -i setsid -w {}", script.display());
    let session = lab.session(Posture::Unrestricted).await;
    assert_eq!(Transcript::run(&session, prompt).await.statuses(), ["completed"]);
    assert!(processes::is_running(lab, "sleep 601"));
    session.stop().await.unwrap();
    assert!(!processes::is_running(lab, "sleep 601"));
}

async fn what_a_build_leaves_in_its_group_ends_and_our_own_session_is_left_alone(lab: &Lab) {
    lab.project(&crate::repair::project::SHELL).await;
    let build = lab.script("build", &orphan(601)).await;
    let variables =
        lab.environment().into_iter().map(|(name, value)| format!("{name}='{}'", value.display()));
    // As when an agent of another turnwire runs us: our session's leader is hidden, and its parent has a tag.
    let repair = format!(
        "{} {} repair --yes -- {}",
        Vec::from_iter(variables).join(" "),
        crate::support::TURNWIRE,
        build.display()
    );
    let shell = lab.script("shell", &format!("{repair} && echo survived")).await;
    lab.set("TURNWIRE_TAG_outer", "1");
    let finished = lab.shell(&format!("env -i setsid -w {}; true", shell.display())).await;
    assert!(finished.stdout.ends_with("survived\n"), "{finished:?}");
    assert!(!processes::is_running(lab, "sleep 601"));
}
