//! Many sessions on few engines.

use std::fs;

use serde_json::Value;
use turnwire::{Answer, ErrorKind, Family, Posture, Session, SessionId, SessionSpec};

use crate::support::{
    Lab, Transcript, assert_has, eventually, in_time, next_ask, processes, say, until,
};

cases! {
    CODEX: [
        a_hundred_sessions_share_two_app_servers_and_stay_apart,
        stopping_one_ends_its_commands_alone_and_frees_it_at_once,
        idle_sessions_release_their_servers_and_a_drained_engine_exits,
        servers_started_together_on_a_fresh_home_all_live,
        many_releases_with_an_mcp_server_hold_up_no_prompt,
        a_start_that_is_refused_or_cut_short_leaves_no_engine,
    ]
    STAND_IN: [a_flood_an_ask_and_a_stalled_follower_hold_up_nobody_else]
}

async fn a_hundred_sessions_share_two_app_servers_and_stay_apart(lab: &Lab) {
    let service = lab.service().await;
    let mut turns = Vec::new();
    for n in 0..100 {
        let folder = lab.inside(&n.to_string());
        fs::create_dir(&folder).unwrap();
        let posture = if n % 2 == 0 { Posture::WorkspaceWrite } else { Posture::ReadLocal };
        let prompt =
            format!("run: echo {n} > own; touch ../{}/foreign\nsay: I am {n}", (n + 2) % 100);
        turns.push(
            service
                .start(SessionSpec::new(Family::CODEX, folder).posture(posture), prompt)
                .await
                .unwrap()
                .1,
        );
    }
    for (n, turn) in turns.iter().enumerate() {
        assert_eq!(Transcript::of_turn(turn).await.answer(), format!("I am {n}"));
    }
    assert_eq!((processes::engines(lab).len(), lab.sent("initialize").len()), (2, 2));
    for n in 0..100 {
        assert_eq!(
            fs::read_to_string(lab.inside(&format!("{n}/own"))).ok(),
            (n % 2 == 0).then(|| format!("{n}\n"))
        );
        assert!(!lab.inside(&format!("{n}/foreign")).exists());
    }
    assert!(lab.model().requests().iter().all(|request| request.user_messages().len() == 1));
}

async fn stopping_one_ends_its_commands_alone_and_frees_it_at_once(lab: &Lab) {
    let service = lab.service().await;
    let start = async |n| {
        let prompt = format!("run: setsid -f sleep 60{n}; sleep 70{n}\nhang");
        service.start(lab.spec().posture(Posture::Unrestricted), prompt).await.unwrap().0
    };
    let (stopped, neighbour) = (start(1).await, start(2).await);
    let running = || {
        ["sleep 601", "sleep 701", "sleep 602", "sleep 702"]
            .map(|command| processes::is_running(lab, command))
    };
    eventually("the commands run", async || running() == [true; 4]).await;
    assert_eq!(processes::engines(lab).len(), 1);

    stopped.stop().await.unwrap();
    assert_eq!(running(), [false, false, true, true]);
    assert_has(
        lab.cli(&["run", "--resume", stopped.id().as_str(), "recall"]).await.exits(0).stdout,
        "sleep 601",
    );
    assert_eq!((running(), lab.sent("thread/resume").len()), ([false, false, true, true], 1));
    assert_eq!(Transcript::of(&neighbour).await.statuses(), [""; 0]);
}

async fn idle_sessions_release_their_servers_and_a_drained_engine_exits(lab: &Lab) {
    let service = lab.service_with(&[("idle", "500ms")]).await;
    let (keeper, turn) =
        service.start(lab.spec().posture(Posture::Ask), "run-escalated: true").await.unwrap();
    let ask = next_ask(&mut turn.events()).await;
    let idle =
        service.create(lab.spec().config("mcp_servers.kit", lab.mcp_server())).await.unwrap();
    for releases in 1..=2 {
        assert_has(
            say(&idle, "mcp: kit.form\nrecall").await,
            if releases == 1 { "[]" } else { "kit.form" },
        );
        eventually("it is released", async || {
            Transcript::of(&idle).await.each("lifecycle", "reason") == vec!["idle"; releases]
        })
        .await;
        assert!(!processes::command_lines(lab).concat().contains(" mcp "));
    }
    assert_eq!(lab.sent("initialize").len(), 1);
    keeper.answer(ask.id(), Answer::decline()).await.unwrap();
    eventually("the engine exits", async || processes::command_lines(lab).is_empty()).await;
}

async fn many_releases_with_an_mcp_server_hold_up_no_prompt(lab: &Lab) {
    lab.configure(&lab.mcp_toml("kit")).unwrap();
    let (service, mut sessions) = (lab.service().await, Vec::new());
    for number in 0..22 {
        sessions.push(service.create(lab.spec().posture(Posture::Ask)).await.unwrap());
        say(&sessions[number], format!("say: I am {number}")).await;
    }
    let [_stays, resumed, stopped @ ..] = &sessions[..] else { unreachable!() };
    resumed.stop().await.unwrap();

    let stops = futures::future::try_join_all(stopped.iter().map(Session::stop));
    let (stops, answer) = tokio::join!(stops, say(resumed, "recall"));
    stops.unwrap();
    assert_has(answer, "I am 1");
    // A resume waits behind every archive that codex has been sent.
    let mut archive = None;
    for (_, is_ours, frame) in lab.frames() {
        let frame: Value = serde_json::from_str(&frame).unwrap();
        if frame["method"] == "thread/archive" {
            assert_eq!(archive.replace(frame["id"].clone()), None, "two archives at once");
        } else if !is_ours {
            archive.take_if(|id| *id == frame["id"]);
        }
    }
    assert_has(say(&stopped[19], "recall").await, "I am 21");
    crate::asks::answered(&stopped[19], "mcp: kit.touch", turnwire::Decision::Accept).await;
    assert!(lab.outside("touched").exists(), "the resumed thread has no MCP server");
    assert_eq!(lab.sent("initialize").len(), 1);
}

async fn servers_started_together_on_a_fresh_home_all_live(lab: &Lab) {
    let programs = Vec::from_iter((0..4).map(|_| lab.spawn(&["run", "say: up"])));
    let service = lab.service_with(&[("threads_per_engine", "1")]).await;
    let mut turns = Vec::new();
    for _ in 0..3 {
        turns.push(service.start(lab.spec(), "say: up").await.unwrap().1);
    }
    for program in programs {
        assert_eq!(program.exits(0).await.answer(), "up");
    }
    for turn in turns {
        assert_eq!(Transcript::of_turn(&turn).await.answer(), "up");
    }
    assert_eq!(lab.sent("initialize").len(), 7);
}

async fn a_start_that_is_refused_or_cut_short_leaves_no_engine(lab: &Lab) {
    let service = lab.service().await;
    let named = || lab.spec().id("taken".parse::<SessionId>().unwrap());
    service.create(named()).await.unwrap();
    for _ in 0..3 {
        let refusal = service.start(named(), "say: never").await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Conflict);
    }
    eventually("the engine is let go", async || {
        service.stats().await.unwrap().engine_processes == 0 && processes::engines(lab).is_empty()
    })
    .await;
    assert!(lab.sent("thread/start").is_empty());

    service.start(lab.spec(), "hang:").await.unwrap();
    in_time("shutting down", service.shutdown()).await;
    assert!(processes::engines(lab).is_empty());
}

async fn a_flood_an_ask_and_a_stalled_follower_hold_up_nobody_else(lab: &Lab) {
    let service = lab.open(turnwire::testkit::Rig::config(lab)).await;
    let (flooded, flood) = service.start(lab.spec(), "output 10000000").await.unwrap();
    let mut stalled = flooded.events(0);
    until(&mut stalled, "tool_delta").await;
    let (_, parked) = service.start(lab.spec(), "approvals 1").await.unwrap();
    next_ask(&mut parked.events()).await;

    // The flood would last for days, so these can only end beside it.
    let quiet = service.create(lab.spec()).await.unwrap();
    for _ in 0..5 {
        assert_eq!(say(&quiet, "hello").await, "hello");
    }
    assert_eq!(processes::engines(lab).len(), 1);
    flooded.stop().await.unwrap();
    assert_eq!(Transcript::of_turn(&flood).await.statuses(), ["interrupted"]);
    assert_eq!(say(&quiet, "still here").await, "still here");
}
