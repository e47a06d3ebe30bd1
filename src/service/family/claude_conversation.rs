//! Reads the files in which Claude Code keeps its conversations.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    EngineThread, Family, plumbing::children, vocabulary::PastTurn, wire::claude::history,
};

const TAIL_BYTES: u64 = 64 << 10;

/// One line of it. Those with a `uuid` form the conversation.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    uuid: String,
    parent_uuid: Option<String>,
    #[serde(default)]
    is_sidechain: bool,
    pub cwd: Option<String>,
}

/// `folder` is Claude Code's home. There are none until a conversation has had a prompt.
pub fn entries(folder: &Path, handle: &str) -> impl Iterator<Item = Entry> + use<> {
    open(folder, handle).into_iter().flat_map(lines::<Entry>).filter(|entry| !entry.is_sidechain)
}

pub fn past_turns(folder: &Path, handle: &str) -> Option<Vec<PastTurn>> {
    Some(history::past_turns(lines(open(folder, handle)?)))
}

/// Newest first. Each file is read only when its turn comes.
pub fn threads(engine: Family, folder: &Path) -> impl Iterator<Item = EngineThread> + use<> {
    let dated = |file: PathBuf| {
        Some((file.metadata().ok().filter(|about| about.is_file())?.modified().ok()?, file))
    };
    let files = children(&folder.join("projects")).flat_map(|project| children(&project));
    let mut files = Vec::from_iter(
        files.filter(|file| file.extension().is_some_and(|end| end == "jsonl")).filter_map(dated),
    );
    files.sort();
    files.into_iter().rev().filter_map(move |(updated, path)| {
        let mut file = File::open(&path).ok()?;
        let first =
            |entry: Value| Some((history::prompt(&entry)?, PathBuf::from(entry["cwd"].as_str()?)));
        let (prompt, cwd) = lines(&file).find_map(first)?;
        // Claude Code repeats the title near the end.
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
        let (tail, handle) = (Vec::from_iter(lines(file)), path.file_stem()?.to_str()?.into());
        let title = history::title(&tail).unwrap_or_default();
        Some(EngineThread::new(engine.clone(), handle, [title, &prompt], cwd, updated))
    })
}

fn open(folder: &Path, handle: &str) -> Option<File> {
    // A handle is a name, and no path.
    let name = Some(format!("{handle}.jsonl")).filter(|name| !name.contains(['/', '\\']))?;
    children(&folder.join("projects")).find_map(|project| File::open(project.join(&name)).ok())
}

fn lines<T: DeserializeOwned>(file: impl Read) -> impl Iterator<Item = T> {
    BufReader::new(file)
        .split(b'\n')
        .map_while(io::Result::ok)
        .filter_map(|line| serde_json::from_slice(&line).ok())
}

/// The entry just before the first of these prompts that it has, or else its last.
pub fn entry_before(folder: &Path, handle: &str, prompts: &[String]) -> Option<String> {
    let mut last = None;
    for entry in entries(folder, handle) {
        if prompts.contains(&entry.uuid) {
            return entry.parent_uuid;
        }
        last = Some(entry.uuid);
    }
    last
}
