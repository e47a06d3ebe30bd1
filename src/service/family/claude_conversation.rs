//! Reads the file in which Claude Code keeps a conversation.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::Path,
};

use serde::Deserialize;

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
    let mut projects = fs::read_dir(folder.join("projects")).into_iter().flatten().flatten();
    let file = projects
        .find_map(|project| File::open(project.path().join(format!("{handle}.jsonl"))).ok());
    let lines = file
        .into_iter()
        .flat_map(|file| BufReader::new(file).split(b'\n').map_while(io::Result::ok));
    lines
        .filter_map(|line| serde_json::from_slice::<Entry>(&line).ok())
        .filter(|entry| !entry.is_sidechain)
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
