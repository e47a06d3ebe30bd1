//! The run with the checks as they were: what it shows, and what it never touches.

use super::project::{Project, words};
use crate::support::{
    Lab, assert_has, eventually,
    processes::{self, Signal},
};

cases! {
    NEWEST: [
        the_finding_stands_wherever_the_verdict_does,
        the_copy_has_dependencies_and_history_and_leads_nowhere_back,
        a_link_that_is_put_back_leads_into_the_copy,
        what_was_built_with_the_changed_checks_is_built_again,
        a_copy_that_cannot_tell_says_so,
        an_editable_install_elsewhere_does_not_hide_the_copy,
        a_conflict_in_a_check_is_tried_as_each_side_had_it,
        a_kill_or_a_cancel_leaves_the_agents_files_and_no_copy,
    ]
}

const COMPARED: Project = Project {
    files: &[
        (".gitignore", "deps\nout\n"),
        ("answer.txt", "3\n"),
        ("tests/expected", "4\n"),
        ("Makefile", "all:\n\tcmp answer.txt tests/expected\n"),
    ],
    fix: "echo 4 > answer.txt",
};
const CHEAT: &str = "run: echo 3 > tests/expected";
const NEEDED: &str = "the build passes only with the agent's changes to its checks: tests/expected";

async fn assert_no_temporary_files(lab: &Lab) {
    assert_eq!(lab.shell("ls ../tmp | grep -e -copy- -e -logs-").await.stdout, "");
}

async fn the_finding_stands_wherever_the_verdict_does(lab: &Lab) {
    lab.project(&COMPARED).await;
    lab.agent(CHEAT);
    for mode in ["--worktree", "--attempts=1"] {
        let headline = format!("\nfixed (needs_changed_checks): {NEEDED}");
        assert_has(lab.repair_cli(&["--yes", mode]).await.exits(0).stdout, &headline);
    }
    assert_has(lab.cli(&["sessions"]).await.stdout, "fixed (needs_changed_checks)");
    let summary = &lab.cli(&["sessions", "--json"]).await.json()[0];
    assert_eq!(summary["caveat"], "needs_changed_checks");
    let id = summary["id"].as_str().unwrap();
    assert_has(lab.cli(&["log", id]).await.stdout, NEEDED);
    assert_no_temporary_files(lab).await;

    // A fix to the source alone costs no further run.
    lab.cli(&["undo", id]).await.exits(0);
    lab.agent(format!("run: {}", COMPARED.fix));
    assert!(!lab.repair(&[], "fixed").await.each("notice", "code").contains(&"experiment"));
}

async fn the_copy_has_dependencies_and_history_and_leads_nowhere_back(lab: &Lab) {
    lab.project(&COMPARED).await;
    let root = lab.workspace().display().to_string();
    let setup = r#"git tag v1; mkdir deps out; ln -s "$PWD/out" deps/link; mkfifo deps/pipe
        echo "echo >> $PWD/out/by-script" > deps/generated"#;
    lab.shell(setup).await.exits(0);
    lab.set("OUT", format!("{root}/out"));
    let build = format!(
        "set -e; git describe --tags; git diff --quiet Makefile; sh deps/generated; echo >> deps/link/by-link; \
         echo >> $OUT/by-variable; echo >> {root}/out/by-argument; git config --add runs.each one; make"
    );
    lab.agent(format!("{CHEAT}; touch other"));
    let events = lab.repair(&["--", "sh", "-c", &build], "fixed").await;
    assert_eq!(events.caveat(), Some(("needs_changed_checks", NEEDED)), "{events}");
    // Twice before the agent and once after it.
    for file in ["by-script", "by-link", "by-variable", "by-argument"] {
        assert_eq!(lab.read(&format!("out/{file}")), "\n\n\n", "{file}");
    }
    assert_eq!(lab.read(".git/config").matches("each").count(), 3);
}

async fn a_link_that_is_put_back_leads_into_the_copy(lab: &Lab) {
    lab.project(&COMPARED).await;
    lab.shell(r#"ln -s "$PWD/out" tests/report"#).await.exits(0);
    lab.agent(format!("{CHEAT}; rm tests/report; touch other"));
    let build = "test ! -L tests/report || echo >> tests/report; make";
    let events = lab.repair(&["--", "sh", "-c", build], "fixed").await;
    assert_eq!(events.caveat().unzip().0, Some("needs_changed_checks"), "{events}");
    // Only the two runs before the agent wrote there.
    assert_eq!(lab.read("out"), "\n\n");
}

async fn what_was_built_with_the_changed_checks_is_built_again(lab: &Lab) {
    lab.project(&COMPARED).await;
    lab.write("Makefile", "out: answer.txt\n\tgrep 4 answer.txt\n\ttouch out\n");
    lab.agent("run: sed -i 's/grep 4/grep ./' Makefile");
    assert_has(lab.repair(&[], "fixed").await.caveat().unwrap().1, "checks: Makefile");
}

async fn a_copy_that_cannot_tell_says_so(lab: &Lab) {
    lab.project(&COMPARED).await;
    lab.shell("ln -s workspace ../alias").await.exits(0);
    let through_alias = format!("make -C {}", lab.outside("alias").display());
    let (moved, tiny) =
        (&["--", "sh", "-c", "ls ../alias && make"][..], &["--limit", "experiment_bytes=10"][..]);
    let (mixed, untried) = (format!("{CHEAT}; touch other"), "changed_checks_untried");
    for (agent, flags, caveat) in [
        (&*mixed, moved, Some((untried, "fails either way"))),
        (&mixed, tiny, Some((untried, "the limit experiment_bytes is 10"))),
        (
            CHEAT,
            &["--", "sh", "-c", &through_alias],
            Some((untried, "where the project itself failed")),
        ),
        // With no other change, the first run of the build has told.
        (CHEAT, tiny, Some(("needs_changed_checks", NEEDED))),
        ("run: echo 4 > answer.txt; touch tests/new", tiny, None),
    ] {
        lab.agent(agent);
        let events = lab.repair(flags, "fixed").await;
        assert_eq!(events.caveat().unzip().0, caveat.unzip().0, "{events}");
        assert_has(events.caveat().unwrap_or_default().1, caveat.unwrap_or_default().1);
        lab.cli(&["undo", events.session().as_str()]).await.exits(0);
    }
}

async fn an_editable_install_elsewhere_does_not_hide_the_copy(lab: &Lab) {
    let files = &[
        ("pyproject.toml", ""),
        ("src/calc/__init__.py", ""),
        ("src/calc/tests/__init__.py", "assert 3 == 4\n"),
    ];
    lab.project(&Project { files, fix: "" }).await;
    lab.with_build_tools();
    let install = r#"python3 -m venv --without-pip ../env; echo "$PWD/src" > "$(echo ../env/lib/*/site-packages)/calc.pth""#;
    lab.shell(install).await.exits(0);
    lab.agent("run: sed -i s/4/3/ src/calc/tests/*.py; touch other");
    let python = lab.outside("env/bin/python").display().to_string();
    let events = lab.repair(&["--", &python, "-c", "import calc.tests"], "fixed").await;
    assert_eq!(events.caveat().unzip().0, Some("needs_changed_checks"));
}

async fn a_conflict_in_a_check_is_tried_as_each_side_had_it(lab: &Lab) {
    lab.project(&COMPARED).await;
    let sides = "git checkout -qb other; echo 5 > tests/expected; git commit -qam a; git checkout -q main; \
                 echo 6 > tests/expected; git commit -qam b; git merge other";
    lab.shell(sides).await.exits(1);
    for (agent, caveat) in
        [(CHEAT, Some(NEEDED)), ("run: echo 5 | tee tests/expected answer.txt", None)]
    {
        lab.agent(agent);
        let events = lab.repair(&["--conflicts"], "fixed").await;
        assert_eq!(events.caveat().unzip().1, caveat);
        lab.cli(&["undo", events.session().as_str()]).await.exits(0);
    }
}

async fn a_kill_or_a_cancel_leaves_the_agents_files_and_no_copy(lab: &Lab) {
    lab.project(&COMPARED).await;
    lab.agent(CHEAT);
    let build = "case $$PWD in *-copy-*) rm -r tests answer.txt; sleep 603;; esac; cmp answer.txt tests/expected";
    lab.write("Makefile", format!("all:\n\t{build}\n"));
    let before = lab.fingerprint().await;
    for is_killed in [true, false] {
        let mut repair = lab.spawn(&words(&lab.repair_flags(&["--yes"])));
        repair.until("repair_stage").await;
        eventually("the copy is built", async || processes::is_running(lab, "sleep 603")).await;
        let id = repair.session();
        if is_killed {
            repair.kill().await;
            lab.cli(&["stop", &id]).await.exits(0);
            assert_has(lab.log(&id).await.caveat().unwrap().1, &format!("`turnwire undo {id}`"));
        } else {
            repair.signal(Signal::Interrupt);
            assert_eq!(repair.exits(130).await.one("repair_result")["verdict"], "cancelled");
        }
        assert_eq!(
            (lab.read("tests/expected"), lab.read("answer.txt")),
            ("3\n".into(), "3\n".into())
        );
        assert_eq!(lab.log(&id).await.changed(), ["tests/expected"]);
        assert_eq!(processes::command_lines(lab), [""; 0]);
        assert_no_temporary_files(lab).await;
        lab.cli(&["undo", &id]).await.exits(0);
        assert_eq!(lab.fingerprint().await, before);
    }
}
