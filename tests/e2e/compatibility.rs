//! What has been released stays: stores, flags, events and routes.
//!
//! A snapshot under `fixtures/surface` may gain something, and must lose nothing.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use turnwire::{Event, Payload};

use crate::{
    http::contract::DESCRIPTION,
    support::{Lab, Transcript, assert_has},
};

cases! {
    NEWEST: [a_store_of_format_1_opens_whole_and_runs_its_queued_prompt]
    STAND_IN: [
        help_is_as_released,
        events_are_as_released,
        the_api_is_as_released,
        completions_work_in_bash,
    ]
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

fn snapshot(name: &str, text: String) {
    insta::with_settings!({ snapshot_path => fixture("surface"), prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

async fn a_store_of_format_1_opens_whole_and_runs_its_queued_prompt(lab: &Lab) {
    fs::create_dir(lab.outside("data")).unwrap();
    fs::copy(fixture("format-1/store.sqlite"), lab.outside("data/store.sqlite")).unwrap();
    let read = |name: &str| fs::read_to_string(fixture("format-1").join(name)).unwrap();
    let (listed, released): (_, Vec<Value>) = (
        lab.cli(&["sessions", "--json"]).await.exits(0).json(),
        serde_json::from_str(&read("sessions.json")).unwrap(),
    );
    assert_eq!(listed.as_array().unwrap().len(), released.len());
    let mut logs = String::new();
    for (index, session) in released.iter().enumerate() {
        session
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| assert_eq!(listed[index][key], *value, "{key}"));
        logs += &lab.cli(&["log", "--json", session["id"].as_str().unwrap()]).await.exits(0).stdout;
    }
    assert_eq!(logs, read("log.jsonl"));

    assert_eq!(lab.cli(&["run", "--resume", "queued"]).await.exits(0).stdout, "it has waited\n");
    let request = lab.model().requests().remove(0);
    assert_eq!((request.media().len(), &request.body()["reasoning"]["effort"]), (1, &json!("low")));
    assert_has(request.body(), "Be terse.");
    assert_has(
        lab.cli(&["run", "--resume", "queued", "--key", "ticket-42", "other"])
            .await
            .exits(2)
            .stderr,
        "different prompt",
    );
}

async fn help_is_as_released(lab: &Lab) {
    let mut help = lab.cli(&["--help"]).await.exits(0).stdout;
    let listing =
        help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap().to_owned();
    for command in listing
        .lines()
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
    {
        help += &format!(
            "\n$ turnwire {command} --help\n{}",
            lab.cli(&[command, "--help"]).await.exits(0).stdout
        );
    }
    snapshot("help", help);
}

/// The fixture has every kind, key and word.
async fn events_are_as_released(_: &Lab) {
    let lines = fs::read_to_string(fixture("surface/events.jsonl")).unwrap();
    for (line, released) in lines.lines().zip(Transcript::parse(&lines).0) {
        let event: Event = serde_json::from_str(line).unwrap();
        assert!(*event.payload() != Payload::Unknown, "{line}");
        assert_eq!(json!(event.payload()), released["payload"]);
        assert_eq!(serde_json::to_string(&event).unwrap(), line);
    }
    let table = include_str!("../../docs/events.md")
        .split("\n\n")
        .find(|part| part.contains("| `lifecycle`"))
        .unwrap();
    let documented = table
        .lines()
        .skip(2)
        .flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    let kinds = Transcript::parse(&lines)
        .0
        .into_iter()
        .map(|event| event["kind"].as_str().unwrap().to_owned());
    assert_eq!(BTreeSet::from_iter(kinds), documented.map(String::from).collect());
}

/// One line for each operation and each component, without the prose.
async fn the_api_is_as_released(_: &Lab) {
    fn strip(part: &mut Value) {
        match part {
            Value::Object(table) => {
                table.retain(|key, value| {
                    !(value.is_string() && ["description", "summary"].contains(&key.as_str()))
                });
                table.values_mut().for_each(strip);
            }
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    let (mut description, mut lines) = (DESCRIPTION.clone(), String::new());
    strip(&mut description);
    for (group, members) in
        ["paths", "components"].iter().flat_map(|part| description[part].as_object().unwrap())
    {
        lines.extend(
            members
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, shape)| format!("{group} {name} {shape}\n")),
        );
    }
    snapshot("openapi", lines);
}

async fn completions_work_in_bash(lab: &Lab) {
    let complete = r#"source <("$0" completions bash); COMP_WORDS=(turnwire host --capa); COMP_CWORD=2; _turnwire turnwire --capa host; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        lab.shell(&format!("bash -c '{complete}' \"$0\"")).await.exits(0).stdout,
        "--capacity\n"
    );
}
