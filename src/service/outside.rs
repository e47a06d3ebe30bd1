//! Answers what the state machines ask about this machine, and gives the same answers again in a replay.

use std::{
    cell::RefCell,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{driver::boundary::Outside, wire::diff::FileText};

/// A larger file is not read for a diff.
const LARGEST_FILE: u64 = 8 << 20;

pub const OUTSIDE: Outside = Outside {
    resolve: |path| answer(format_args!("resolve {}", path.display()), || resolve(path)),
    read: |file, may_open| {
        answer(format_args!("read {may_open} {}", file.display()), || read(file, may_open))
    },
    unix_seconds: || {
        answer(format_args!("time"), || {
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
        })
    },
};

/// By question.
pub type Answers = Map<String, Value>;

thread_local! {
    static ANSWERS: RefCell<Option<Answers>> = const { RefCell::new(None) };
}

/// Runs `work`, which gets the `known` answers again. Gives those and the new ones.
pub fn with_answers(known: Answers, work: impl FnOnce()) -> Answers {
    /// After a panic, the next task on this thread must not get them.
    struct Forget;
    impl Drop for Forget {
        fn drop(&mut self) {
            ANSWERS.take();
        }
    }
    let _forget = Forget;
    ANSWERS.set(Some(known));
    work();
    ANSWERS.take().unwrap_or_default()
}

fn answer<T: Serialize + DeserializeOwned>(
    question: std::fmt::Arguments,
    look: impl FnOnce() -> T,
) -> T {
    ANSWERS.with_borrow_mut(|answers| {
        let Some(answers) = answers else { return look() };
        let question = question.to_string();
        answers.get(&question).and_then(|known| T::deserialize(known).ok()).unwrap_or_else(|| {
            let found = look();
            answers.extend(serde_json::to_value(&found).ok().map(|found| (question, found)));
            found
        })
    })
}

fn read(file: &Path, may_open: bool) -> FileText {
    match fs::metadata(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => FileText::Absent,
        Ok(about) if may_open && about.is_file() && about.len() <= LARGEST_FILE => {
            fs::read_to_string(file).map_or(FileText::Unknown, FileText::Text)
        }
        _ => FileText::Unknown,
    }
}

fn resolve(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    Some(dunce::canonicalize(existing).ok()?.join(path.strip_prefix(existing).ok()?))
}
