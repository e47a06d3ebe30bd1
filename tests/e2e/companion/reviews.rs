//! Reviews, and their findings as data.

use serde_json::{Value, json};
use turnwire::{ErrorKind, Family, Posture, Prompt, ReviewTarget};

use crate::support::{Lab, Transcript, assert_has, say};

cases! {
    PLANNERS: [
        each_target_is_shown_and_findings_are_data,
        a_review_edits_nothing_and_the_next_turn_may,
    ]
    DELEGATORS: [what_cannot_be_reviewed_is_said]
    CLAUDE: [a_patch_keeps_the_users_rules_and_runs_nothing]
    OPENCODE: [an_engine_with_no_schema_cannot_review]
}

impl Lab {
    /// The directive with which the model gives two findings.
    pub fn findings_script(&self) -> String {
        let finding = |title, priority, file: Value| {
            let place = json!({"absolute_file_path": file, "line_range": {"start": 2, "end": 3}});
            json!({"title": title, "body": "Because.", "priority": priority, "code_location": place})
        };
        let findings = [
            finding("Minor", 3, "draft.txt".into()),
            finding("[P1] Loses data", 1, json!(self.inside("src/a.txt"))),
        ];
        let review = json!({"findings": findings, "overall_explanation": "Needs work."});
        if self.family == Family::CLAUDE {
            format!("call: StructuredOutput {review}")
        } else {
            format!("say: {review}")
        }
    }

    fn last_request(&self) -> String {
        self.model().requests().last().unwrap().body().to_string()
    }
}

async fn each_target_is_shown_and_findings_are_data(lab: &Lab) {
    lab.clean_project().await;
    let commits = lab
        .sh("git branch trunk; echo committed-line >> src/a.txt; git -c user.name=a -c user.email=a@b commit -qam two
             echo unstaged-line >> src/a.txt; echo new > 'new file.txt'; git rev-parse HEAD~ HEAD")
        .await;
    let (first, second) = commits.trim().split_once('\n').unwrap();
    let (before, script) = (lab.tree().await, lab.findings_script());
    for (flags, ends, lines) in [
        (&[][..], second.into(), [false, true]),
        (&["--base", "trunk"], first.into(), [true, true]),
        (&["--commit", "HEAD"], format!("{first} {second}"), [true, false]),
    ] {
        let arguments =
            [&["review", "--json", "--engine", lab.family.as_str(), &script], flags].concat();
        let events = lab.cli(&arguments).await.exits(0).events();
        let finding = json!({"file": "src/a.txt", "start_line": 2, "end_line": 3, "priority": 1, "title": "Loses data", "body": "Because."});
        assert_eq!(
            (&events.one("review")["findings"][0], &events.one("review")["summary"]),
            (&finding, &json!("Needs work."))
        );
        assert_has(
            events.answer(),
            "**[P1] Loses data**\n`src/a.txt:2-3`\nBecause.\n\n**[P3] Minor**",
        );
        assert!(events.all("text_delta").is_empty() && events.one("usage")["total_tokens"] != 0);
        let request = lab.last_request();
        assert_eq!(request.contains("so read them: [\\\""), lines[1]);
        if lab.family == Family::CLAUDE {
            assert_eq!(
                ["+committed-line", "+unstaged-line"].map(|line| request.contains(line)),
                lines
            );
        } else {
            assert_has(request, &format!("`git diff {ends} -- .`"));
        }
    }
    let printed =
        lab.cli(&["review", "--engine", lab.family.as_str(), &script]).await.exits(0).stdout;
    assert!(
        printed.starts_with("**[P1] Loses data**") && printed.ends_with("Needs work.\n"),
        "{printed}"
    );
    assert_eq!(lab.tree().await, before);
}

async fn a_review_edits_nothing_and_the_next_turn_may(lab: &Lab) {
    lab.dirty_project().await;
    lab.set("IS_SANDBOX", "1");
    let session = lab.session(Posture::Unrestricted).await;
    say(&session, "hello").await;
    let script = format!("patch: edited\nrun: touch ran\n{}", lab.findings_script());
    let review = || Prompt::text(&script).review(ReviewTarget::Uncommitted).key("once");
    let turn = session.send(review()).await.unwrap();
    assert_eq!(
        Transcript::of_turn(&turn).await.one("review")["findings"].as_array().unwrap().len(),
        2
    );
    assert!(!lab.inside("edited").exists() && !lab.inside("ran").exists());

    assert_eq!(say(&session, "patch: mended\nsay: plain").await, "plain");
    assert!(lab.inside("mended").exists());
    assert_has(lab.last_request(), "Loses data");
    assert_eq!(session.send(review()).await.unwrap().id(), turn.id());
}

async fn what_cannot_be_reviewed_is_said(lab: &Lab) {
    let review = async |flags: &[&str]| {
        lab.cli(&[&["review", "--engine", lab.family.as_str()], flags].concat()).await
    };
    assert_has(review(&[]).await.exits(2).stderr, "needs a git repository");
    lab.clean_project().await;
    for name in ["--base=nowhere", "--commit=--output=made"] {
        assert_has(review(&[name]).await.exits(2).stderr, "has no branch or commit");
    }
    assert_has(
        review(&[]).await.exits(2).stderr,
        "there is nothing to review in the uncommitted changes",
    );
    assert_eq!(lab.cli(&["sessions", "--json"]).await.json(), json!([]));
    let (session, prompt) =
        (lab.session(Posture::ReadLocal).await, Prompt::text("").review(ReviewTarget::Uncommitted));
    assert_has(session.send(prompt.clone()).await.unwrap_err(), "nothing to review");
    // With a key it might be a retry, so only its turn can tell.
    let result = session.send(prompt.key("k")).await.unwrap().wait().await.unwrap();
    assert_has(result.error.unwrap(), "nothing to review");
    assert_eq!(lab.calls(), 0);
    let talking = lab.session(Posture::Converse).await;
    assert_has(
        talking.send(Prompt::text("").review(ReviewTarget::Uncommitted)).await.unwrap_err(),
        "use read-local",
    );

    // The first commit has no parent, and this model ignores the schema.
    let events = review(&["--commit", "HEAD", "--json", "say: Looks fine."]).await.events();
    assert!(events.all("review").is_empty());
    assert_has(events.notice("review_unreadable"), "did not give its findings as data");
}

async fn a_patch_keeps_the_users_rules_and_runs_nothing(lab: &Lab) {
    lab.clean_project().await;
    lab.sh("mkdir secrets; echo old-secret > secrets/key; echo a > big; echo a > token.pem; git add .
            git -c user.name=a -c user.email=a@b commit -qm more
            echo new-secret | tee secrets/key > token.pem; seq 200000 > big; echo visible >> src/a.txt").await;
    lab.put(
        "home/.claude/settings.json",
        json!({"permissions": {"deny": ["Read(./secrets/**)"], "ask": ["Read(*.pem)"]}}),
    );
    lab.set_traps().await;
    let events = lab
        .cli(&["review", "--json", "--engine", "claude", &lab.findings_script()])
        .await
        .exits(0)
        .events();
    assert_eq!(events.each("notice", "code"), ["review_incomplete"; 2]);
    assert!(lab.model_saw("+visible") && !lab.model_saw("-secret") && !lab.model_saw("199999"));
    assert!(
        lab.model_saw(&format!("no room here, so read them: [\\\"{}", lab.inside("big").display()))
    );
    assert_eq!(lab.sprung(), "");
}

async fn an_engine_with_no_schema_cannot_review(lab: &Lab) {
    lab.dirty_project().await;
    let refusal = lab
        .service()
        .await
        .start(lab.spec(), Prompt::text("").review(ReviewTarget::Uncommitted))
        .await;
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Unsupported);
}
