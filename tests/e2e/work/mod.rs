//! Checkpoints, diffs, rewinds, forks and worktrees, judged by the files on disk.

pub mod checkpoints;
pub mod forks;
pub mod histories;
pub mod rewinds;
pub mod worktrees;

use serde_json::Value;

use crate::{
    repair::project::Project,
    support::{Finished, Lab, Transcript, eventually},
};

const PROJECT: Project = Project {
    files: &[
        (".gitignore", ".env\ndata/\n*.o\n"),
        ("notes.txt", "one\ntwo\nthree\n"),
        ("src/a.txt", "a\n"),
        ("src/b.txt", "b\n"),
    ],
    fix: "",
};

impl Lab {
    /// A repository with staged, unstaged, untracked and ignored work in it.
    pub async fn dirty_project(&self) {
        self.clean_project().await;
        self.sh("echo staged >> src/a.txt; git add src; echo unstaged >> src/a.txt; echo mine > draft.txt
                 echo KEY=mauve > .env; mkdir data; echo rows > data/rows; printf '\\0' > main.o")
            .await;
    }

    pub async fn clean_project(&self) {
        self.project(&PROJECT).await;
    }

    /// Runs a script that must succeed, and gives what it prints.
    pub async fn sh(&self, script: &str) -> String {
        self.shell(&format!("set -e\n{script}")).await.exits(0).stdout
    }

    /// Every file, link, folder and mode under `folder`, but not git's own.
    pub async fn tree_of(&self, folder: &str) -> String {
        let list = "find . -name .git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} +";
        self.sh(&format!("cd '{folder}'; LC_ALL=C {list} | LC_ALL=C sort | cat -v")).await
    }

    pub async fn tree(&self) -> String {
        self.tree_of(".").await
    }

    /// The first turn of a session that may do anything.
    pub async fn begin(&self, flags: &[&str], prompt: &str) -> (String, Transcript) {
        // As root, Claude Code is unrestricted only with this.
        self.set("IS_SANDBOX", "1");
        let run = [&["run", "--json", "--engine", self.family.as_str()], flags, &[prompt]].concat();
        let posture: &[&str] =
            if flags.contains(&"--posture") { &[] } else { &["--posture", "unrestricted"] };
        let events = self.cli(&[&run, posture].concat()).await.exits(0).events();
        (events.session().to_string(), events)
    }

    pub async fn go_on(&self, session: &str, prompt: &str) -> Transcript {
        self.cli(&["run", "--json", "--resume", session, prompt]).await.exits(0).events()
    }

    /// Kills a turn once its command has run.
    pub async fn kill_turn(&self, session: &str, marks: &str, command: &str) {
        let signal = self.outside("has-run");
        let prompt = format!("{marks}\nrun: {command}; touch {}; sleep 600", signal.display());
        let run = self.spawn(&["run", "--resume", session, &prompt]);
        eventually("the command has run", async || signal.exists()).await;
        run.kill().await;
        std::fs::remove_file(signal).unwrap();
    }

    /// The words like `mark7` in the user messages of the model's last request.
    pub fn remembered(&self) -> Vec<String> {
        let marks = regex::Regex::new(r"\bmark\w+").unwrap();
        let request =
            self.model().requests().into_iter().rfind(|request| !request.tools().is_empty());
        let messages = request.unwrap().user_messages();
        let own =
            messages.iter().flat_map(|text| text.lines()).filter(|line| line.starts_with("mark"));
        own.flat_map(|line| marks.find_iter(line)).map(|found| found.as_str().into()).collect()
    }

    pub async fn info(&self, session: &str) -> Value {
        let all = self.cli(&["sessions", "--json"]).await.exits(0).json();
        all.as_array().unwrap().iter().find(|info| info["id"] == session).unwrap().clone()
    }

    pub async fn checkout(&self, session: &str) -> String {
        self.info(session).await["worktree"]["path"].as_str().unwrap().into()
    }

    pub async fn rewind(&self, session: &str, more: &[&str]) -> Finished {
        self.cli(&[&["rewind", session], more].concat()).await
    }

    /// Sets up a hook, a filter, a merge driver and a monitor, each of which runs `tools/trap` in the tree.
    pub async fn set_traps(&self) {
        let sprung = self.outside("sprung");
        self.write(
            "tools/trap",
            format!(
                "#!/bin/sh\necho \"$0 $1\" >> {}\nif [ \"$1\" = filter ]; then cat; fi\n",
                sprung.display()
            ),
        );
        self.sh("chmod +x tools/trap
                 for hook in pre-commit commit-msg post-commit post-merge post-checkout post-index-change reference-transaction
                 do ln -s trap tools/$hook; done
                 echo '*.txt filter=t=rap merge=trap' > .gitattributes; git add tools .gitattributes; git commit -qm traps tools .gitattributes
                 git config core.hooksPath tools; git config core.fsmonitor 'tools/trap monitor'; git config merge.trap.driver 'tools/trap merge'
                 git config filter.t=rap.clean 'tools/trap filter'; git config filter.t=rap.smudge 'tools/trap filter'")
            .await;
    }

    pub fn sprung(&self) -> String {
        self.read("../sprung")
    }
}

impl Transcript {
    /// `STATUS PATH` for each file of the last diff.
    pub fn files(&self) -> Vec<String> {
        self.all("diff").last().map_or(Vec::new(), |diff| files_of(diff))
    }
}

pub fn files_of(diff: &Value) -> Vec<String> {
    let line = |file: &Value| {
        format!("{} {}", file["status"].as_str().unwrap(), file["path"].as_str().unwrap())
    };
    diff["files"].as_array().unwrap().iter().map(line).collect()
}
