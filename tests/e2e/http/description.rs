//! The OpenAPI description is true of the server, and its copy in the repository is fresh.

use std::{collections::BTreeSet, env, fs};

use serde_json::Value;

use super::{
    client::text,
    contract::{self, DESCRIPTION},
};
use crate::support::{Lab, Transcript};

cases! {
    STAND_IN: [
        the_file_is_what_the_types_describe,
        each_kind_of_event_fits_its_own_member_of_the_union,
        every_path_needs_the_token_but_those_that_are_public,
    ]
}

async fn the_file_is_what_the_types_describe(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let served = api.get("/openapi.json").await.is(200);
    api.stop().await;
    if env::var_os("TURNWIRE_WRITE_OPENAPI").is_some() {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/src/server/openapi.json");
        return fs::write(file, served.to_string()).unwrap();
    }
    assert!(served == *DESCRIPTION, "src/server/openapi.json is stale; run scripts/generate-api");
}

async fn each_kind_of_event_fits_its_own_member_of_the_union(_: &Lab) {
    let events = Transcript::parse(include_str!("../../../fixtures/surface/events.jsonl")).0;
    for event in &events {
        assert_eq!(contract::check_event(event), Ok(()));
        let mut other = event.clone();
        other["kind"] = if event["kind"] == "diff" { "plan" } else { "diff" }.into();
        assert!(contract::check_event(&other).is_err(), "{other}");
    }
    let described = &DESCRIPTION["components"]["schemas"]["Event"]["discriminator"]["mapping"];
    assert_eq!(
        BTreeSet::from_iter(described.as_object().unwrap().keys().cloned()),
        events.iter().map(|event| text(&event["kind"])).collect(),
    );
}

async fn every_path_needs_the_token_but_those_that_are_public(lab: &Lab) {
    let api = lab.serve(&[]).await;
    let stranger = api.with("authorization", "");
    let mut public = Vec::new();
    for (path, methods) in DESCRIPTION["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let reply =
                stranger.send(&method.to_uppercase(), &path.replace(['{', '}'], ""), "").await;
            assert_eq!(
                reply.status == 401,
                operation["security"] == Value::Null,
                "{method} {path}"
            );
            public.extend((reply.status != 401).then_some(path));
        }
    }
    assert_eq!(public, ["/healthz", "/openapi.json"]);
    for (method, path) in [("GET", "/v2/sessions"), ("GET", "/other.js"), ("POST", "/healthz")] {
        stranger.send(method, path, "").await.refuses(401, "unauthorized", "Bearer");
    }
    for (method, path) in [("GET", "/"), ("GET", "/app.js"), ("HEAD", "/")] {
        stranger.send(method, path, "").await.is(200);
    }
    api.stop().await;
}
