//! Finding sessions: by their words, their values and their outcome.

use std::time::Duration;

use serde_json::{Value, json};
use turnwire::{ErrorKind, Listing, Service, SessionInfo, SessionStatus, TurnStatus};

use crate::support::{Lab, assert_has, say};

cases! {
    NEWEST: [
        every_kind_of_text_is_found_in_any_script,
        forgetting_leaves_no_word_in_the_store,
        the_command_line_finds_renames_and_prunes,
    ]
    STAND_IN: [every_filter_and_order_agrees_with_a_plain_list]
}

async fn hits(service: &Service, typed: &str) -> Vec<String> {
    let found = service.sessions(Listing::newest(10).search(typed)).await.unwrap();
    found
        .into_iter()
        .map(|info| info.hit.unwrap())
        .map(|hit| format!("{}: {}", hit.kind, hit.snippet))
        .collect()
}

async fn every_kind_of_text_is_found_in_any_script(lab: &Lab) {
    let service = lab.service().await;
    let session = service.create(lab.unrestricted().title("Quarterly report")).await.unwrap();
    lab.model().when("Straße", "run: echo src/lib.rs --dry-run\nsay: Готово, cafe\u{301} 🚀");
    let prompt = "修复数据库连接 Straße ภาษาไทย हिन्दी مَرْحَبًا 한국어를 \"NEAR\" a*b OR";
    say(&session, prompt).await;
    for typed in
        ["数据", "连接 修复", "STRASSE", "ไทย", "हिन्दी", "مرحبا", "한국어", "\"near", "a*b", "OR"]
    {
        assert_eq!(hits(&service, typed).await, [format!("prompt: {prompt}")], "{typed}");
    }
    for typed in ["ГОТОВО", "café", "cafe", "🚀"] {
        assert_eq!(hits(&service, typed).await, ["answer: Готово, café 🚀"], "{typed}");
    }
    assert_has(&hits(&service, "--dry-run lib.rs").await[0], "command: ");
    assert_eq!(hits(&service, "quarterly").await, ["title: Quarterly report"]);
    for typed in
        ["据数", "quarter*", "text:report", "report OR nothing", "NOT", "\"", "*", "(", "\0"]
    {
        assert_eq!(hits(&service, typed).await, [""; 0], "{typed}");
    }
    session.rename("Yearly").await.unwrap();
    assert_eq!(
        (hits(&service, "quarterly").await.len(), hits(&service, "yearly").await.len()),
        (0, 1)
    );

    say(&session, format!("{} needle {}", "hay ".repeat(5000), "straw ".repeat(5000))).await;
    let snippet = hits(&service, "needle").await.remove(0);
    assert!(snippet.len() < 200 && snippet.contains("hay needle straw"), "{snippet}");
    let long = service.sessions(Listing::newest(1).search("a ".repeat(600))).await;
    assert_eq!(long.unwrap_err().kind(), ErrorKind::LimitExceeded);
}

async fn forgetting_leaves_no_word_in_the_store(lab: &Lab) {
    let service = lab.service().await;
    let kept = service.create(lab.spec()).await.unwrap();
    let gone = service
        .create(lab.spec().title("zzsecrettitle").meta("zzsecretkey", "zzsecretvalue"))
        .await
        .unwrap();
    for round in 0..5 {
        say(&kept, format!("say: shared kept{round}")).await;
        say(
            &gone,
            format!(
                "say: shared {}",
                String::from_iter((0..400).map(|n| format!("zzsecret{round}x{n} ")))
            ),
        )
        .await;
        assert_eq!(hits(&service, "shared").await.len(), 2);
    }
    gone.forget().await.unwrap();
    assert_eq!(
        (hits(&service, "shared").await, hits(&service, "zzsecret0x1").await.len()),
        (vec!["answer: shared kept4".into()], 0)
    );
    lab.shell("grep -rla zzsecret ../data").await.exits(1);
}

async fn the_command_line_finds_renames_and_prunes(lab: &Lab) {
    let (old, _) =
        lab.begin(&["--title", "Old one", "--meta", "ticket=7"], "say: the walrus").await;
    let failed =
        lab.cli(&["run", "--json", "fail: 400"]).await.exits(1).events().session().to_string();
    let ids = async |flags: &[&str]| {
        let listed = lab.cli(&[&["sessions", "--json"], flags].concat()).await.exits(0).json();
        Value::from_iter(listed.as_array().unwrap().iter().map(|info| info["id"].clone()))
    };
    assert_eq!(
        (ids(&["--status", "failed"]).await, ids(&["--meta", "ticket=7"]).await),
        (json!([failed]), json!([old]))
    );
    assert_has(
        lab.cli(&["sessions", "--search", "WALRUS"]).await.exits(0).stdout,
        "\n    answer: the walrus",
    );
    assert_has(lab.cli(&["log", "s_"]).await.exits(2).stderr, "several sessions begin with s_");

    let own =
        lab.service().await.create(lab.spec().id("ticket-12".parse().unwrap())).await.unwrap();
    assert_has(
        lab.cli(&["forget", "ticket-1"]).await.exits(2).stderr,
        "there is no session ticket-1",
    );
    own.forget().await.unwrap();

    lab.cli(&["rename", &old, "Not the last to work"]).await.exits(0);
    let continued = lab.cli(&["run", "--json", "--continue", "hello"]).await.exits(0).events();
    assert_eq!(continued.session().as_str(), failed);

    tokio::time::sleep(Duration::from_secs(1)).await;
    let renamed = std::time::Instant::now();
    lab.cli(&["rename", &old[..10], "New name"]).await.exits(0);
    assert_eq!(ids(&["--order", "updated"]).await, json!([old, failed]));
    assert_eq!(lab.cli(&["prune", "--older-than", "1h"]).await.exits(0).stdout, "");
    let age = format!("{}ms", renamed.elapsed().as_millis() + 500);
    assert_eq!(
        lab.cli(&["prune", "--older-than", &age]).await.exits(0).stdout,
        format!("{failed}\n")
    );
    assert_eq!(lab.info(&old).await["title"], "New name");
}

async fn every_filter_and_order_agrees_with_a_plain_list(lab: &Lab) {
    let (service, mut random) = (lab.service().await, fastrand::Rng::with_seed(18));
    let mut sessions = Vec::new();
    for number in 0..600 {
        let spec = lab.spec().title(format!("all word{} rare{}", random.u8(..2), random.u8(..40)));
        let session = service.create(spec.meta("half", random.u8(..2).to_string())).await.unwrap();
        if number % 100 == 0 {
            say(&session, "hello").await;
        }
        sessions.push(session);
    }
    random.shuffle(&mut sessions);
    for session in &sessions[..200] {
        session.amend(|spec| spec.meta("touched", "yes")).await.unwrap();
    }
    let all = service.sessions(Listing::newest(usize::MAX)).await.unwrap();
    let (page, has) = (Listing::newest(70), |info: &SessionInfo, word| {
        info.title.split(' ').any(|other| other == word)
    });
    type Fits<'a> = &'a dyn Fn(&SessionInfo) -> bool;
    let filters: [(Listing, Fits); 6] = [
        (page.clone(), &|_| true),
        (page.clone().search("all").status(SessionStatus::Idle), &|_| true),
        (page.clone().search("rare7"), &|info| has(info, "rare7")),
        (page.clone().search("word1").meta("half", "0"), &|info| {
            has(info, "word1") && info.meta["half"] == "0"
        }),
        (page.clone().meta("touched", "yes").meta("half", "1"), &|info| {
            info.meta.len() == 2 && info.meta["half"] == "1"
        }),
        (page.status(TurnStatus::Completed), &|info| info.last_turn.is_some()),
    ];
    for ((listing, fits), is_by_update) in
        filters.iter().flat_map(|filter| [(filter, false), (filter, true)])
    {
        let mut wanted = Vec::from_iter(all.iter().filter(|info| fits(info)));
        wanted.sort_by_key(|info| {
            std::cmp::Reverse((is_by_update.then_some(info.updated), info.number))
        });
        let (mut found, mut next) =
            (Vec::new(), if is_by_update { listing.clone().by_update() } else { listing.clone() });
        while let page @ [.., last] = &service.sessions(next.clone()).await.unwrap()[..] {
            found.extend(page.iter().map(|info| info.number));
            next = if is_by_update {
                next.updated_before(last.updated, last.number)
            } else {
                next.before(last.number)
            };
        }
        assert!(!found.is_empty());
        assert_eq!(found, Vec::from_iter(wanted.iter().map(|info| info.number)), "{next:?}");
    }
}
