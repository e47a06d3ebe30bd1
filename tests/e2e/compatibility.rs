//! What has been released stays, as far as the fixtures show. `released` checks against a build of it.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use turnwire::{Config, Event, Payload};

use crate::{
    repair::project::SHELL,
    support::{Lab, TURNWIRE, Transcript, assert_has, finish},
};

cases! {
    NEWEST: [
        a_store_of_format_1_opens_whole_and_runs_its_queued_prompt,
        a_store_of_format_2_opens_whole_and_runs_its_queued_prompt,
    ]
    STAND_IN: [
        a_repairs_copies_of_format_1_are_restored,
        help_is_as_reviewed,
        events_are_as_released,
        completions_work_in_bash,
    ]
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// Makes a copy of the fixture the lab's data folder, and checks that it lists and logs what its release did.
async fn open_whole(lab: &Lab, format: &str, parts: &str) {
    let (kept, data) = (fixture(format), lab.outside("data"));
    lab.shell(&format!("mkdir {data:?} && cd {kept:?} && cp -R {parts} {data:?}")).await.exits(0);
    let read = |name: &str| fs::read_to_string(kept.join(name)).unwrap();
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
}

async fn a_store_of_format_1_opens_whole_and_runs_its_queued_prompt(lab: &Lab) {
    open_whole(lab, "format-1", "store.sqlite").await;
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

async fn a_store_of_format_2_opens_whole_and_runs_its_queued_prompt(lab: &Lab) {
    const EDITED: &str = "s_7cc5195d2a1ebe902e47";
    const QUEUED: &str = "s_23ef19d0338ca2d36e3d";

    open_whole(lab, "format-2", "store.sqlite checkpoints").await;
    // The project was not kept, so the session moves to another repository.
    lab.project(&SHELL).await;
    let service = lab.open(Config::new(lab.outside("data"))).await;
    let edited = service.session(&EDITED.parse().unwrap()).await.unwrap();
    edited.amend(|spec| spec.cwd(lab.inside(""))).await.unwrap();
    let edits = fs::read_to_string(fixture("format-2/edits.diff")).unwrap();
    assert_eq!(lab.cli(&["diff", EDITED]).await.exits(0).stdout, edits);
    for filter in [["--search", "walrus"], ["--meta", "team=web"]] {
        let found = lab.cli(&[&["sessions", "--json"], &filter[..]].concat()).await.exits(0).json();
        let ids = Vec::from_iter(found.as_array().unwrap().iter().map(|session| &session["id"]));
        assert!(ids.contains(&&json!(EDITED)) && !ids.contains(&&json!(QUEUED)), "{found}");
    }

    assert_has(lab.cli(&["mcp-servers", QUEUED]).await.exits(2).stderr, "has queued prompts");
    assert_eq!(lab.cli(&["run", "--resume", QUEUED]).await.exits(0).stdout, "it has waited\n");
    assert_has(lab.model().requests()[0].body(), "Be terse.");
    let reused = lab.cli(&["run", "--resume", QUEUED, "--key", "ticket-42", "other"]).await;
    assert_has(reused.exits(2).stderr, "different prompt");
}

/// The first attempt makes every kind of change. The second is killed, and leaves its snapshot.
pub const HALF_DONE_AGENT: &str = "if [ -e first ]; then echo more >> notes.txt; rm drafts/a; touch second; sleep ${PAUSE:-600}; \
    else echo two > notes.txt; chmod +x notes.txt; rm link .env; touch first; fi";

/// The project of `fixtures/format-1/repair`, and its fingerprint.
pub async fn half_done_project(lab: &Lab) -> String {
    lab.project(&SHELL).await;
    let more = "mkdir -m 700 drafts; echo a > drafts/a; echo .env > .gitignore; echo A=1 > .env; ln -s notes.txt link";
    lab.shell(&format!("{more}; chmod 644 notes.txt Makefile drafts/a .gitignore .env"))
        .await
        .exits(0);
    lab.fingerprint().await
}

async fn a_repairs_copies_of_format_1_are_restored(lab: &Lab) {
    let before = half_done_project(lab).await;
    let id = lab.repair(&["--", "true"], "already_passing").await.session();
    let (kept, folder) = (fixture("format-1/repair"), lab.outside(&format!("data/repairs/{id}")));
    let replay = format!(
        "PAUSE=0; for _ in 1 2; do {HALF_DONE_AGENT}; done; mkdir -p {folder:?}; cp -R {kept:?}/. {folder:?}"
    );
    lab.shell(&replay).await.exits(0);
    let restored = lab.cli(&["undo", "--force", id.as_str()]).await.exits(0).stdout;
    assert_eq!((restored.lines().count(), lab.fingerprint().await), (6, before));
}

pub async fn help_pages(lab: &Lab, program: &Path) -> String {
    let page = async |words: &[&str]| {
        finish(lab.command(program).args(words).spawn().unwrap()).await.exits(0).stdout
    };
    let mut help = page(&["--help"]).await;
    let listing =
        help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap().to_owned();
    for command in listing
        .lines()
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
    {
        help += &format!("\n$ turnwire {command} --help\n{}", page(&[command, "--help"]).await);
    }
    help
}

async fn help_is_as_reviewed(lab: &Lab) {
    let help = help_pages(lab, TURNWIRE.as_ref()).await;
    insta::with_settings!({ snapshot_path => fixture("surface"), prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!("help", help);
    });
}

/// The fixture has every kind, key and word.
async fn events_are_as_released(_: &Lab) {
    let lines = fs::read_to_string(fixture("surface/events.jsonl")).unwrap();
    for (line, released) in lines.lines().zip(Transcript::parse(&lines).0) {
        let event: Event = serde_json::from_str(line).unwrap();
        assert!(*event.payload() != Payload::Unknown, "{line}");
        let mut payload = released["payload"].clone();
        // The one key that was added and is always there.
        if event.kind() == "diff" && payload["files"].is_null() {
            payload["files"] = json!([]);
        }
        assert_eq!(json!(event.payload()), payload);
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

async fn completions_work_in_bash(lab: &Lab) {
    let complete = r#"source <("$0" completions bash); COMP_WORDS=(turnwire host --capa); COMP_CWORD=2; _turnwire turnwire --capa host; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        lab.shell(&format!("bash -c '{complete}' \"$0\"")).await.exits(0).stdout,
        "--capacity\n"
    );
}
