//! The engines' own conversations: listing and adopting them.

use serde_json::{Value, json};
use turnwire::{Family, ThreadListing};

use crate::{
    http::client::text,
    support::{Engine, Lab, assert_has, say},
};

cases! {
    HISTORIANS: [a_conversation_is_found_and_adopted_with_its_turns]
    NEWEST: [a_long_list_and_a_long_history_are_read_in_pages]
    CLAUDE: [claudes_titles_branches_and_damaged_files]
    PROVIDERS: [a_history_that_is_missing_is_a_notice]
}

impl Lab {
    /// Runs the engine's own command line in `folder`, as its user would.
    pub async fn use_engine(&self, folder: &str, prompt: &str) {
        let arguments = match self.family.as_str() {
            "codex" => "exec --skip-git-repo-check",
            "claude" => "--allowedTools=Bash --print",
            _ => "run",
        };
        self.put("prompt", prompt);
        let (binary, prompt) = (self.binary.display(), self.outside("prompt"));
        self.sh(&format!(
            "mkdir -p {folder}; cd {folder}; {binary} {arguments} < {}",
            prompt.display()
        ))
        .await;
    }

    async fn threads(&self, flags: &[&str]) -> Vec<Value> {
        let arguments = [&["threads", "--json", "--engine", self.family.as_str()], flags].concat();
        serde_json::from_value(self.cli(&arguments).await.exits(0).json()).unwrap()
    }
}

async fn a_conversation_is_found_and_adopted_with_its_turns(lab: &Lab) {
    assert_eq!(lab.threads(&[]).await.len(), 0);
    lab.dirty_project().await;
    lab.use_engine(".", "Mend the Überlauf\nrun: echo printed\nsay: mended").await;
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    lab.use_engine("../elsewhere", "Another matter").await;

    let all = lab.threads(&[]).await;
    assert_eq!(
        Vec::from_iter(all.iter().map(|thread| &thread["cwd"])),
        [&json!(lab.outside("elsewhere")), &json!(lab.workspace())]
    );
    assert_eq!(lab.threads(&["--search", "üBERLAUF mend"]).await, all[1..]);
    assert_eq!(lab.threads(&["--cwd", "../elsewhere"]).await, all[..1]);
    assert_eq!(lab.threads(&["--search", "' OR 1=1 %"]).await.len(), 0);

    let (handle, engine) = (text(&all[1]["handle"]), lab.family.as_str());
    let adopted = lab
        .cli(&["run", "--json", "--engine", engine, "--adopt", &handle, "recall"])
        .await
        .exits(0)
        .events();
    assert_has(adopted.answer(), "Überlauf");
    let session = adopted.session().to_string();
    let log = lab.log(&session).await;
    assert_eq!(log.each("turn_result", "text"), ["mended", adopted.answer()]);
    assert_eq!(
        Vec::from_iter(log.all("input").iter().map(|input| input["adopted"] == true)),
        [true, false]
    );
    // Its history has no commands.
    if lab.engine != Engine::Codex("0.147.0") {
        assert_has(log.each("tool_call", "title").concat(), "echo printed");
        assert_has(log.each("tool_result", "output").concat(), "printed");
    }
    assert_eq!(log.all("usage").len(), 1);
    assert_eq!(lab.info(&session).await["title"], "Mend the Überlauf");
    assert_has(lab.cli(&["sessions", "--search", "mended"]).await.stdout, &session);
    assert_eq!(lab.threads(&["--search", "überlauf"]).await[0]["session"], session);

    assert_has(lab.rewind(&session, &["1"]).await.exits(2).stderr, "adopted");
    let fork = lab.cli(&["fork", &session]).await.exits(0).stdout;
    assert_eq!(lab.log(fork.trim()).await.statuses(), ["completed"; 2]);
    assert_eq!(lab.go_on(&session, "say: on").await.answer(), "on");
}

async fn a_long_list_and_a_long_history_are_read_in_pages(lab: &Lab) {
    let service = lab.service().await;
    let long = service.create(lab.spec()).await.unwrap();
    for number in 0..45 {
        say(&long, format!("say: {number}")).await;
    }
    let handle = long.info().await.unwrap().handle.unwrap();
    long.forget().await.unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    for number in 0..105 {
        say(&service.create(lab.spec()).await.unwrap(), format!("short {number}")).await;
    }
    let listed = async |listing| service.threads(&Family::CODEX, listing).await.unwrap();
    assert_eq!(listed(ThreadListing::newest(usize::MAX)).await.len(), 106);
    assert_eq!(listed(ThreadListing::newest(5).search("say")).await[0].handle, handle);
    let adopted = service.create(lab.spec().adopt(handle)).await.unwrap();
    let answers = Vec::from_iter((0..45).map(|number| number.to_string()));
    assert_eq!(lab.log(adopted.id().as_str()).await.each("turn_result", "text"), answers);
}

async fn claudes_titles_branches_and_damaged_files(lab: &Lab) {
    let entry = |uuid: &str, parent: Option<&str>, kind: &str, content: Value| json!({"uuid": uuid, "parentUuid": parent, "type": kind, "cwd": lab.workspace(), "message": {"content": content}});
    let call =
        json!([{"type": "tool_use", "id": "c", "name": "Bash", "input": {"command": "sleep 9"}}]);
    let lines = [
        entry("0", None, "user", "<command-name>/clear</command-name>".into()),
        entry("1", Some("0"), "user", "first".into()),
        entry("2", Some("1"), "user", "rewound".into()),
        entry("3", Some("1"), "user", "last".into()),
        entry("4", Some("3"), "assistant", call),
        entry(
            "5",
            Some("4"),
            "user",
            json!([{"type": "text", "text": "[Request interrupted by user]"}]),
        ),
        json!({"type": "custom-title", "customTitle": "My \u{1b}[2J name"}),
    ];
    lab.put(
        "home/.claude/projects/p/one.jsonl",
        lines.map(|line| line.to_string()).join("\r\n") + "\n{\"cut",
    );
    lab.put("home/.claude/projects/p/empty.jsonl", "");
    let listed = lab.cli(&["threads", "--engine", "claude"]).await.exits(0).stdout;
    assert_eq!(listed.lines().count(), 1);
    assert_has(listed, "My ␛[2J name");
    let session = lab.session_of(lab.spec().adopt("one")).await;
    let log = lab.log(session.id().as_str()).await;
    assert_eq!(log.each("input", "text"), ["first", "last"]);
    assert_eq!(
        (log.statuses(), log.each("tool_result", "status")),
        (vec!["completed", "interrupted"], vec!["interrupted"])
    );
}

async fn a_history_that_is_missing_is_a_notice(lab: &Lab) {
    let session = lab.session_of(lab.spec().adopt("01a2cf8a-1c0a-7551-8dd9-72feb6c195b0")).await;
    assert_has(
        lab.log(session.id().as_str()).await.notice("history_incomplete"),
        "not in this transcript",
    );
}
