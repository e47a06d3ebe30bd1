//! Repairs, which belong to the client that started them.

use std::time::Duration;

use serde_json::{Value, json};

use super::{client::text, server::Serving};
use crate::{
    repair::project::{SHELL, words},
    support::{Lab, assert_has, eventually, processes},
};

cases! {
    NEWEST: [
        a_repair_is_planned_run_and_undone,
        only_the_owner_ends_a_repair,
        a_repair_ends_with_its_owner_unless_it_is_detached,
    ]
}

/// A server whose repairs reach the scripted model.
pub async fn serve_repairs(lab: &Lab, more: &[&str]) -> Serving {
    let flags = lab.configured_repair_flags(more);
    let flags = words(&flags[1..])
        .into_iter()
        .map(|flag| if flag == "-c" { "--repair-config" } else { flag });
    lab.serve(&Vec::from_iter(flags)).await
}

fn events(repair: &Value) -> String {
    format!("/v1/sessions/{}/events?turn={}", text(&repair["session"]), text(&repair["turn"]))
}

async fn a_repair_is_planned_run_and_undone(lab: &Lab) {
    lab.project(&SHELL).await;
    // Its last message is longer than a page of events.
    lab.agent(format!("run: touch mended\nsay: {}", "a".repeat(600_000)));
    let api = lab.serve(&[]).await;
    let repository = api.get("/v1/repository?cwd=.").await.is(200);
    assert_eq!(
        (&repository["profiles"][0]["name"], &repository["auto_approve"]),
        (&json!("make"), &json!(false))
    );
    api.send("PATCH", "/v1/repository", r#"{"cwd": ".", "auto_approve": true}"#).await.is(200);
    let provider = json!({"name": "scripted", "base_url": format!("{}/v1", lab.model().url())});
    let config = json!({"model": "scripted", "model_provider": "scripted", "model_providers.scripted": provider, "features.plugins": false, "analytics.enabled": false});
    let new = json!({"id": "mine", "cwd": ".", "config": config, "ci_log": "error: no café"});
    let plan = api.post("/v1/repair-plans", new.clone()).await.is(200);
    assert_eq!(
        (&plan["auto_approve"], &plan["problem"], lab.runs()),
        (&json!(true), &json!(null), 0)
    );
    api.post("/v1/repairs", json!({"cwd": ".", "config": {"sandbox_mode": "a"}})).await.refuses(
        403,
        "config_not_allowed",
        "sandbox_mode",
    );

    let check = api.post("/v1/repairs", json!({"cwd": ".", "check_only": true})).await.is(201);
    assert_eq!(
        api.follow(&events(&check)).await.rest().await.one("repair_result")["verdict"],
        "still_failing"
    );
    assert!(lab.model().requests().is_empty());

    let repair = api.post("/v1/repairs", new.clone()).await.is(201);
    api.post("/v1/repairs", new.clone()).await.refuses(409, "conflict", "mine");
    api.follow(&events(&repair)).await.rest().await;
    assert_eq!(api.get("/v1/repairs/mine").await.is(200)["result"]["verdict"], "fixed");
    assert_has(lab.prompt(), "no café");
    api.post("/v1/repairs", new).await.refuses(409, "conflict", "mine");
    assert_eq!(
        api.send("POST", "/v1/repairs/mine/undo", "").await.is(200)["restored"],
        json!(["mended"])
    );
    assert!(!lab.inside("mended").exists());
    api.stop().await;
}

async fn only_the_owner_ends_a_repair(lab: &Lab) {
    lab.project(&SHELL).await;
    lab.agent("run: touch mended; sleep 600\nhang");
    let api = serve_repairs(lab, &[]).await;
    let repair = api.post("/v1/repairs", json!({"cwd": ".", "id": "mine"})).await.is(201);
    let follower = api.follow(&events(&repair)).await;
    eventually("the agent's command runs", async || processes::is_running(lab, "sleep 600")).await;
    for path in ["/v1/repairs/mine/cancel", "/v1/sessions/mine/stop", "/v1/sessions/mine/interrupt"]
    {
        for body in [json!({}), json!({"owner": "guess"})] {
            api.post(path, body).await.refuses(403, "not_owner", "`owner`");
        }
    }
    api.send("DELETE", "/v1/sessions/mine", "").await.refuses(403, "not_owner", "`owner`");
    api.post("/v1/repairs/mine/undo", json!({})).await.refuses(409, "conflict", "has not ended");
    assert!(processes::is_running(lab, "sleep 600"));

    let cancelled =
        api.post("/v1/repairs/mine/cancel", json!({"owner": repair["owner"]})).await.is(200);
    assert!(!processes::is_running(lab, "sleep 600"));
    assert_eq!(
        (&cancelled["result"]["verdict"], &cancelled["result"]["changed"]),
        (&json!("cancelled"), &json!(["mended"]))
    );
    let transcript = follower.rest().await;
    assert_eq!((transcript.statuses(), lab.runs()), (vec!["interrupted"], 2));
    assert!(!json!(transcript.0).to_string().contains(&text(&repair["owner"])));
    api.stop().await;
}

async fn a_repair_ends_with_its_owner_unless_it_is_detached(lab: &Lab) {
    const GRACE: Duration = Duration::from_secs(2);
    lab.project(&SHELL).await;
    lab.agent("run: sleep 600\nhang");
    let api = serve_repairs(lab, &["--owner-grace", "2s"]).await;
    let is_at_work = async || processes::is_running(lab, "sleep 600");
    for shows_secret in [false, true] {
        let (runs, repair) =
            (lab.runs(), api.post("/v1/repairs", json!({"cwd": "."})).await.is(201));
        let owner = api.with(
            "turnwire-owner",
            if shows_secret { text(&repair["owner"]) } else { String::new() },
        );
        // As a reload does.
        drop(owner.follow(&events(&repair)).await);
        let following = owner.follow(&events(&repair)).await;
        eventually("the agent's command runs", is_at_work).await;
        tokio::time::sleep(2 * GRACE).await;
        assert!(is_at_work().await);

        let onlooker = if shows_secret { Some(api.follow(&events(&repair)).await) } else { None };
        drop(following);
        eventually("the agent is gone", async || !is_at_work().await).await;
        let verdict =
            api.follow(&events(&repair)).await.rest().await.one("repair_result")["verdict"].clone();
        assert_eq!((verdict, lab.runs() - runs), (json!("cancelled"), 2));
        drop(onlooker);
    }

    api.post("/v1/repairs", json!({"cwd": ".", "detached": true})).await.is(201);
    eventually("the agent's command runs", is_at_work).await;
    tokio::time::sleep(2 * GRACE).await;
    assert!(is_at_work().await);
    api.stop().await;
}
