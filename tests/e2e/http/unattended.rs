//! Budgets, rules, the feed and search over HTTP, within the server's policy.

use serde_json::{Value, json};

use super::client::{Api, text};
use crate::{
    support::{Lab, Transcript, assert_has, eventually},
    unattended::runaway,
};

cases! {
    NEWEST: [
        the_feed_resumes_across_a_restart_and_shows_only_what_is_allowed,
        no_budget_passes_the_ceiling,
        a_held_queue_goes_on_when_its_budget_is_raised,
        rules_titles_and_values_change_while_a_turn_runs,
        lists_filter_sort_and_search,
    ]
}

pub async fn create(api: &Api, mut new: Value) -> String {
    (new["cwd"], new["posture"]) = (json!("."), json!("ask"));
    format!("/v1/sessions/{}", text(&api.post("/v1/sessions", new).await.is(201)["id"]))
}

pub fn events_of<'a>(feed: &'a Transcript, session: &str) -> Vec<&'a Value> {
    feed.0
        .iter()
        .filter(|entry| entry["seq"].is_u64() && session.ends_with(&text(&entry["session"])))
        .collect()
}

async fn amend(api: &Api, session: &str, change: Value) -> super::client::Reply {
    api.send("PATCH", session, change.to_string()).await
}

async fn the_feed_resumes_across_a_restart_and_shows_only_what_is_allowed(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let early = create(&api, json!({})).await;
    let mut feed = api.follow("/v1/feed").await;
    let ours = create(&api, json!({"meta": {"bot": "a b"}})).await;
    api.prompt(&ours, "run: echo hi\nsay: one").await.rest().await;
    feed.until("tool_call").await;
    let (cursor, mut seen) = (feed.cursor.clone(), std::mem::take(&mut feed.seen));
    drop(feed);
    api.stop().await;

    let (hidden, _) = lab.begin(&["--cwd", "../tmp"], "say: HIDDEN").await;
    lab.cli(&["forget", &hidden]).await.exits(0);
    let api = lab.serve(&[]).await;
    let mut feed = api.with("last-event-id", &cursor).follow("/v1/feed?after=start").await;
    let (others, _) = lab.begin(&[], "say: of another process").await;
    while feed.until("turn_result").await["text"] != "of another process" {}
    api.send("DELETE", &early, "").await.is(204);
    feed.until("forgotten").await;
    seen.0.append(&mut feed.seen.0);
    assert_eq!(events_of(&seen, &ours), api.transcript(&ours).await.folded());
    assert!(
        !events_of(&seen, &others).is_empty()
            && early.ends_with(&text(&seen.0.last().unwrap()["session"]))
    );
    assert!(seen.0.iter().all(|entry| entry["session"] != hidden));
    assert!(
        seen.all("session").iter().any(|summary| summary["last_turn"]["status"] == "completed"
            && summary["host_online"].is_boolean())
    );

    let mut filtered =
        api.follow("/v1/feed?after=start&kinds=text,text_delta&meta=bot%3Da+b").await;
    api.prompt(&ours, "stream: 20 0.02").await.rest().await;
    while filtered.until("text").await["text"] == "one" {}
    assert!(
        filtered.seen.all("text_delta").len() > 1 && filtered.seen.all("text").len() == 2,
        "{}",
        filtered.seen
    );
    let mut with_hosts = api.follow("/v1/feed?hosts=true").await;
    assert_eq!(with_hosts.until("hosts").await["hosts"][0]["online"], true);
    for query in ["after=7", "after=99999.0.0", "after=h99999.0.0", "kinds=texts", "meta=bot"] {
        api.get(&format!("/v1/feed?{query}")).await.is(400);
    }
    api.with("authorization", "").get("/v1/feed").await.is(401);
    api.stop().await;
}

async fn no_budget_passes_the_ceiling(lab: &Lab) {
    let (made_before, _) = lab.begin(&["--posture", "ask"], "hello").await;
    let api =
        lab.serve(&["--max-budget", "tool_calls=2", "--max-session-budget", "tokens=1000"]).await;
    let greedy = json!({"cwd": ".", "budget": {"tokens": 1001}});
    api.post("/v1/sessions", greedy).await.refuses(
        403,
        "budget_not_allowed",
        "--max-session-budget tokens=1000",
    );
    let session = create(&api, json!({"budget": {"seconds": 600}})).await;
    assert_eq!(api.get(&session).await.is(200)["budget"], json!({"tokens": 1000, "seconds": 600}));
    amend(&api, &session, json!({"budget": {"tokens": 2000}})).await.is(403);
    let prompts = format!("{session}/prompts");
    api.post(&prompts, json!({"text": "a", "budget": {"tool_calls": 3}})).await.refuses(
        403,
        "budget_not_allowed",
        "--max-budget",
    );
    api.post(&prompts, json!({"text": "a", "budget": {"usd": -1}})).await.refuses(
        400,
        "invalid_input",
        "above 0",
    );
    for session in [session, format!("/v1/sessions/{}", &made_before[..9])] {
        assert_has(
            &api.prompt(&session, &runaway()).await.until("turn_result").await["error"],
            "tool_calls=2",
        );
        assert_eq!(api.get(&session).await.is(200)["last_turn"]["code"], "budget_spent");
    }
    api.stop().await;
}

async fn a_held_queue_goes_on_when_its_budget_is_raised(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let session = create(&api, json!({"budget": {"tokens": 10}})).await;
    assert_eq!(api.prompt(&session, "say: one").await.rest().await.answer(), "one");
    assert_eq!(api.prompt(&session, "say: two").await.until("notice").await["code"], "queue_held");
    api.kill().await;
    let api = lab.serve(&[]).await;
    api.post(&format!("{session}/proceed"), json!({})).await.is(200);
    assert_eq!(
        (&api.get(&session).await.is(200)["held"]["code"], lab.calls()),
        (&json!("budget_spent"), 1)
    );
    amend(&api, &session, json!({"budget": {"tokens": 100}})).await.is(200);
    eventually("it has run", async || {
        api.get(&session).await.is(200)["usage"]["total_tokens"] == 30
    })
    .await;
    api.stop().await;
}

async fn rules_titles_and_values_change_while_a_turn_runs(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let session =
        create(&api, json!({"title": "First", "meta": {"a": "1", "b": "2"}, "ask_timeout": "1h"}))
            .await;
    let mut turn =
        api.prompt(&session, "run-escalated: mkdir ../no\nrun-escalated: touch ../made").await;
    let ask = turn.until("approval_request").await;
    let rules = json!([{"decision": "accept", "command": ["touch"]}]);
    let changed = amend(
        &api,
        &session,
        json!({"title": "Second", "meta": {"a": null, "c": "3"}, "rules": rules, "ask_timeout": 0}),
    )
    .await
    .is(200);
    assert_eq!(
        json!([changed["title"], changed["meta"], changed["rules"]]),
        json!(["Second", {"b": "2", "c": "3"}, rules])
    );
    amend(&api, &session, json!({"model": "other"})).await.is(409);
    amend(&api, &session, json!({"title": "x".repeat(2000)})).await.is(413);
    api.answer(&session, &ask, json!({"decision": "accept", "message": "x"})).await.is(400);
    api.answer(&session, &ask, json!({"decision": "decline", "message": "NOT_THAT"})).await.is(200);
    assert_eq!(turn.rest().await.all("approval_resolved")[1]["rule"], rules[0]);
    assert!(lab.outside("made").exists() && lab.model_saw("NOT_THAT"));
    api.stop().await;
}

pub async fn listed(api: &Api, query: &str) -> Vec<String> {
    let (mut ids, mut after) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("/v1/sessions?limit=1&{query}{after}")).await.is(200);
        ids.extend(page["sessions"].as_array().unwrap().iter().map(|info| text(&info["id"])));
        match page["next"].as_str() {
            Some(next) => after = format!("&after={next}"),
            None => return ids,
        }
    }
}

async fn lists_filter_sort_and_search(lab: &Lab) {
    lab.begin(&["--cwd", "../tmp"], "say: walrus").await;
    let api = lab.serve(&[]).await;
    for (id, team, prompt) in
        [("a", "x", "say: a walrus"), ("b", "x", "fail: 400"), ("c", "y", "say: the Walrus")]
    {
        let session = create(&api, json!({"id": id, "meta": {"team": team, "all": "yes"}})).await;
        api.prompt(&session, prompt).await.rest().await;
    }
    amend(&api, "/v1/sessions/a", json!({"title": "海象"})).await.is(200);
    for (query, ids) in [
        ("q=walrus", "c a"),
        ("q=walrus&order=updated", "a c"),
        ("q=%E6%B5%B7%E8%B1%A1", "a"),
        ("q=walrus&meta=team=y", "c"),
        ("meta=team=x&meta=all=yes", "b a"),
        ("status=failed", "b"),
        ("status=idle&order=updated", "a c b"),
        ("status=running", ""),
    ] {
        assert_eq!(listed(&api, query).await.join(" "), ids, "{query}");
    }
    assert_eq!(
        api.get("/v1/sessions?q=the").await.is(200)["sessions"][0]["hit"]["snippet"],
        "the Walrus"
    );
    for status in ["lazy", "merged"] {
        let reply = api.get(&format!("/v1/sessions?status={status}")).await;
        reply.refuses(400, "invalid_input", "is not a status");
    }
    api.get(&format!("/v1/sessions?q={}", "a".repeat(2000))).await.is(413);
    api.send("DELETE", "/v1/sessions/c", "").await.is(204);
    assert_eq!(listed(&api, "q=walrus").await, ["a"]);
    api.stop().await;
}
