//! Seeded random histories, held to a model of what the files and the memory must be.

use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt, time::Duration};

use turnwire::Family;

use crate::support::Lab;

cases! {
    EVERY_FAMILY: [files_and_memory_end_as_the_model_says]
}

const PATHS: [&str; 6] = ["notes.txt", "src/a.txt", "src/b.txt", "draft.txt", "new one", "src/new"];
const STEPS: usize = 24;

#[derive(Clone, Debug, PartialEq)]
enum Node {
    File(u32, Vec<u8>),
    Link(String),
}

type Files = BTreeMap<String, Node>;

#[derive(Clone)]
struct Turn {
    before: Files,
    after: Files,
    has_files: bool,
    is_remembered: bool,
    was_killed: bool,
}

/// What undoing a rewind needs.
struct Rewound {
    before: Files,
    after: Files,
    turns: Vec<Turn>,
    had_memory: bool,
}

struct Model<'a> {
    lab: &'a Lab,
    random: fastrand::Rng,
    session: String,
    files: Files,
    turns: Vec<Turn>,
    rewinds: Vec<Rewound>,
}

/// `TURNWIRE_E2E_SEEDS=N` runs that many histories.
async fn files_and_memory_end_as_the_model_says(lab: &Lab) {
    let seeds = std::env::var("TURNWIRE_E2E_SEEDS").map_or(1, |count| count.parse().unwrap());
    let first = lab.engine.to_string().bytes().map(u64::from).sum::<u64>();
    for seed in first..first + seeds {
        lab.dirty_project().await;
        let (files, session) = (on_disk(lab), lab.begin(&[], "mark1").await.0);
        let turn = Turn {
            before: files.clone(),
            after: files.clone(),
            has_files: true,
            is_remembered: true,
            was_killed: false,
        };
        let random = fastrand::Rng::with_seed(seed);
        let mut model =
            Model { lab, random, session, files, turns: vec![turn], rewinds: Vec::new() };
        for step in 0..STEPS {
            match model.random.u8(..10) {
                0..3 => model.turn(false).await,
                3 => model.turn(true).await,
                4 | 5 => drop(lab.sh(&model.edit()).await),
                6 | 7 => model.rewind().await,
                _ => model.undo().await,
            }
            assert_eq!(on_disk(lab), model.files, "seed {seed}, step {step}");
        }
        model.turn(false).await;
    }
}

fn on_disk(lab: &Lab) -> Files {
    let entries =
        ["", "src"].into_iter().flat_map(|folder| fs::read_dir(lab.inside(folder)).unwrap());
    let node = |entry: std::io::Result<fs::DirEntry>| {
        let (path, about) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?))).unwrap();
        let node = match fs::read_link(&path) {
            Ok(target) => Node::Link(target.to_str()?.into()),
            Err(_) => Node::File(about.permissions().mode() & 0o777, fs::read(&path).ok()?),
        };
        Some((path.strip_prefix(lab.workspace()).ok()?.to_str()?.into(), node))
    };
    entries.filter_map(node).collect()
}

impl Model<'_> {
    /// Makes a change in the model, and gives the command that makes it on disk.
    fn edit(&mut self) -> String {
        let [path, other] = [(); 2].map(|()| self.random.choice(PATHS).unwrap());
        let number = self.random.u16(..);
        match (self.random.u8(..6), self.files.get_mut(path)) {
            (0, Some(Node::File(_, bytes))) => {
                bytes.extend(format!("{number}\r\n").bytes());
                format!("printf '{number}\\r\\n' >> '{path}'")
            }
            (1, Some(Node::File(mode, _))) => {
                *mode = self.random.choice([0o600, 0o644, 0o755]).unwrap();
                format!("chmod {mode:o} '{path}'")
            }
            (2, Some(_)) => {
                self.files.remove(path);
                format!("rm '{path}'")
            }
            (3, Some(_)) if path != other => {
                let node = self.files.remove(path).unwrap();
                self.files.insert(other.into(), node);
                format!("mv '{path}' '{other}'")
            }
            (4, _) => {
                self.files.insert(path.into(), Node::Link(number.to_string()));
                format!("ln -sf {number} '{path}'")
            }
            _ => {
                self.files.insert(path.into(), Node::File(0o640, format!("{number}\0").into()));
                format!("rm -f '{path}'; printf '{number}\\0' > '{path}'; chmod 640 '{path}'")
            }
        }
    }

    async fn turn(&mut self, was_killed: bool) {
        let (lab, before, number) = (self.lab, self.files.clone(), self.turns.len() + 1);
        let script =
            lab.script(&format!("edit{number}"), &[self.edit(), self.edit()].join("\n")).await;
        let mut prompt = format!("mark{number}");
        if self.random.bool() {
            self.files.insert(format!("tool{number}"), Node::File(0o644, b"hello\n".into()));
            prompt += &format!("\npatch: tool{number}");
        }
        let events = if was_killed {
            lab.kill_turn(&self.session, &prompt, script.to_str().unwrap()).await;
            let mut log = lab.log(&self.session).await;
            let turn =
                log.0.iter().rfind(|event| event["kind"] == "input").unwrap()["turn"].clone();
            log.0.retain(|event| event["turn"] == turn);
            log
        } else {
            lab.go_on(&self.session, &format!("{prompt}\nrun: {}", script.display())).await
        };
        assert_eq!(events.files().is_empty(), before == self.files, "{events}");
        self.turns.push(Turn {
            before,
            after: self.files.clone(),
            has_files: true,
            is_remembered: true,
            was_killed,
        });

        // An engine may not have saved a turn that was killed.
        let mut remembered = lab.remembered();
        let marks = || (1..).zip(&self.turns).map(|(number, turn)| (format!("mark{number}"), turn));
        remembered.retain(|mark| {
            !marks().any(|(other, turn)| other == *mark && turn.was_killed && turn.is_remembered)
        });
        let expected = marks().filter(|(_, turn)| turn.is_remembered && !turn.was_killed);
        assert_eq!(remembered, Vec::from_iter(expected.map(|(mark, _)| mark)));
    }

    async fn rewind(&mut self) {
        let can_forget = [Family::CODEX, Family::CLAUDE].contains(&self.lab.family);
        let (files, memory) = match self.random.u8(..4) {
            0 if can_forget => (false, true),
            1 | 2 if can_forget => (true, true),
            _ => (true, false),
        };
        let first = self.random.usize(self.turns.len().saturating_sub(4)..self.turns.len());
        let (number, force) = ((first + 1).to_string(), self.random.bool());
        let flags = [
            (!files, "--memory-only"),
            (!memory, "--files-only"),
            (force, "--force"),
            (true, &number),
        ];
        let flags = Vec::from_iter(flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1));

        let (mut after, mut is_edited) = (self.files.clone(), false);
        let turns =
            Vec::from_iter(self.turns[first..].iter().filter(|turn| files && turn.has_files));
        for path in turns.iter().flat_map(|turn| turn.before.keys().chain(turn.after.keys())) {
            let changes = turns.iter().map(|turn| (turn.before.get(path), turn.after.get(path)));
            let changes = Vec::from_iter(changes.filter(|change| change.0 != change.1));
            let Some(((wanted, _), (_, left))) = changes.first().zip(changes.last()) else {
                continue;
            };
            if wanted != left && *wanted != self.files.get(path) {
                is_edited |= *left != self.files.get(path)
                    || changes.windows(2).any(|pair| pair[0].1 != pair[1].0);
                set(&mut after, path, *wanted);
            }
        }
        let stands =
            files && self.turns[first].has_files || memory && self.turns[first].is_remembered;
        if !stands || is_edited && !force {
            self.lab.rewind(&self.session, &flags).await.exits(2);
        } else if self.carry_out(&flags).await {
            let before = std::mem::replace(&mut self.files, after.clone());
            self.rewinds.push(Rewound {
                before,
                after,
                turns: self.turns.clone(),
                had_memory: memory,
            });
            for turn in &mut self.turns[first..] {
                turn.has_files &= !files;
                turn.is_remembered &= !memory;
            }
        }
    }

    async fn undo(&mut self) {
        let Some(rewound) = self.rewinds.last() else {
            return drop(self.lab.rewind(&self.session, &["--undo"]).await.exits(2));
        };
        let (mut after, mut is_refused) =
            (self.files.clone(), rewound.had_memory && rewound.turns.len() < self.turns.len());
        for path in rewound.before.keys().chain(rewound.after.keys()) {
            let (wanted, left, now) =
                (rewound.before.get(path), rewound.after.get(path), self.files.get(path));
            if wanted != left {
                is_refused |= ![wanted, left, None].contains(&now);
                set(&mut after, path, wanted);
            }
        }
        if is_refused {
            self.lab.rewind(&self.session, &["--undo"]).await.exits(2);
        } else if self.carry_out(&["--undo"]).await {
            let turns = self.rewinds.pop().unwrap().turns;
            self.turns.splice(..turns.len(), turns);
            self.files = after;
        }
    }

    /// It may be killed at any moment. Then the transcript says whether it happened, wholly.
    async fn carry_out(&mut self, flags: &[&str]) -> bool {
        if self.random.u8(..3) > 0 {
            self.lab.rewind(&self.session, flags).await.exits(0);
            return true;
        }
        let count = async || self.lab.log(&self.session).await.all("rewound").len();
        let (earlier, running) =
            (count().await, self.lab.spawn(&[&["rewind", &self.session], flags].concat()));
        // A generator of its own, since how far it gets is a matter of timing anyway.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(5..60))).await;
        running.kill().await;
        count().await > earlier
    }
}

fn set(files: &mut Files, path: &str, node: Option<&Node>) {
    match node {
        Some(node) => files.insert(path.into(), node.clone()),
        None => files.remove(path),
    };
}
