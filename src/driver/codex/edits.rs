//! Gives a patch that overwrites a file its true diff.
//!
//! The disk tells, if we read it before codex writes. Otherwise the call is held back until the turn's
//! diff, which follows it at once.

use serde::{Deserialize, Serialize};

use super::{link::Link, thread::tool_activity};
use crate::{
    driver::boundary::Boundary,
    wire::{
        codex::{edit, item::Tool},
        diff::FileText,
    },
};

#[derive(Serialize, Deserialize)]
pub struct Edits {
    boundary: Option<Boundary>,
    held: Option<Held>,
    /// Codex's last diff of the running turn.
    turn_diff: String,
}

#[derive(Serialize, Deserialize)]
struct Held {
    tool: Box<Tool>,
    is_complete: bool,
}

impl Edits {
    pub fn new(boundary: Option<Boundary>) -> Self {
        Self { boundary, held: None, turn_diff: String::new() }
    }

    /// Gives the item back, unless it is held.
    pub fn item(
        &mut self,
        link: &mut Link,
        is_own: bool,
        mut tool: Box<Tool>,
        is_complete: bool,
    ) -> Option<Box<Tool>> {
        if let Some(held) = self.held.as_mut().filter(|held| held.tool.call.id == tool.call.id) {
            (held.tool.result, held.is_complete) = (tool.result, is_complete);
            return None;
        } else if tool.changes.is_empty() || is_complete {
            return Some(tool);
        }
        let mut is_in_doubt = false;
        let diff = edit::unified(&tool.changes, |change| {
            let found = self.read(&change.path);
            let is_too_late = change.may_have_written(&found);
            is_in_doubt |= is_too_late;
            if is_too_late { FileText::Unknown } else { found }
        });
        tool.call.input["diff"] = diff.into();
        if !(is_in_doubt && is_own) {
            return Some(tool);
        }
        self.flush(link);
        self.held = Some(Held { tool, is_complete: false });
        None
    }

    /// Codex asks about this item, so it has written nothing yet.
    pub fn asked(&mut self, link: &mut Link, item: Option<&str>) {
        if let Some(mut held) = self.held.take_if(|held| item == Some(&held.tool.call.id)) {
            held.tool.call.input["diff"] =
                edit::unified(&held.tool.changes, |change| self.read(&change.path)).into();
            held.report(link);
        }
    }

    pub fn turn_diff(&mut self, link: &mut Link, turn_diff: &str) {
        if let Some(mut held) = self.held.take_if(|held| held.is_complete) {
            let overwritten = |change: &edit::FileChange| {
                change.overwritten(&self.turn_diff, turn_diff).unwrap_or(FileText::Unknown)
            };
            held.tool.call.input["diff"] = edit::unified(&held.tool.changes, overwritten).into();
            held.report(link);
        }
        turn_diff.clone_into(&mut self.turn_diff);
    }

    /// Reports what is held as it stands, because no diff is going to follow.
    pub fn flush(&mut self, link: &mut Link) {
        self.held.take().into_iter().for_each(|held| held.report(link));
    }

    pub fn turn_ended(&mut self, link: &mut Link) {
        self.flush(link);
        self.turn_diff.clear();
    }

    fn read(&self, path: &str) -> FileText {
        self.boundary.as_ref().map_or(FileText::Unknown, |boundary| boundary.read(path))
    }
}

impl Held {
    fn report(self, link: &mut Link) {
        link.activity(None, tool_activity(*self.tool, self.is_complete));
    }
}
