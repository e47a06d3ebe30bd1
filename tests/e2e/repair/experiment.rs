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
        what_was_built_with_the_changed_checks_is_built_again,
        a_copy_that_cannot_tell_says_so,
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
    let setup = r#"git tag v1; mkdir -p deps/env/bin out; ln -s "$PWD/out" deps/link; mkfifo deps/pipe
        touch deps/env/pyvenv.cfg; echo "echo >> $PWD/out/by-script" > deps/env/bin/pip"#;
    lab.shell(setup).await.exits(0);
    lab.set("OUT", format!("{root}/out"));
    let build = format!(
        "set -e; git describe --tags; git diff --quiet Makefile; sh deps/env/bin/pip; echo >> deps/link/by-link; \
         echo >> $OUT/by-variable; echo >> {root}/out/by-argument; git config --add runs.each one; make"
    );
    lab.agent(CHEAT);
    let events = lab.repair(&["--", "sh", "-c", &build], "fixed").await;
    assert_eq!(events.caveat(), Some(("needs_changed_checks", NEEDED)), "{events}");
    // Twice before the agent and once after it.
    for file in ["by-script", "by-link", "by-variable", "by-argument"] {
        assert_eq!(lab.read(&format!("out/{file}")), "\n\n\n", "{file}");
    }
    assert_eq!(lab.read(".git/config").matches("each").count(), 3);
}

async fn what_was_built_with_the_changed_checks_is_built_again(lab: &Lab) {
    lab.project(&COMPARED).await;
    lab.write("Makefile", "out: answer.txt\n\tgrep 4 answer.txt\n\ttouch out\n");
    lab.agent("run: sed -i 's/grep 4/grep ./' Makefile");
    assert_has(lab.repair(&[], "fixed").await.caveat().unwrap().1, "checks: Makefile");
}

async fn a_copy_that_cannot_tell_says_so(lab: &Lab) {
    lab.project(&COMPARED).await;
    lab.write("../beside", "");
    lab.agent(CHEAT);
    for (flags, why) in [
        (&["--", "sh", "-c", "cat ../beside && make"][..], "fails either way"),
        (&["--limit", "experiment_bytes=10"], "the limit experiment_bytes is 10"),
    ] {
        let events = lab.repair(flags, "fixed").await;
        let (code, message) = events.caveat().unwrap();
        assert_eq!(code, "changed_checks_untried");
        assert_has(message, why);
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
