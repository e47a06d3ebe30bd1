//! Ends a tree of processes that no process group holds together.
//!
//! Engines put each command in a group or session of its own. So what we start carries a random
//! tag in its environment, and a tree is the tagged processes with all their descendants. Nothing
//! is ever matched by name.

use std::{
    collections::HashSet,
    thread::sleep,
    time::{Duration, Instant},
};

use sysinfo::{Pid, Signal};

use super::process_table::{Process, ProcessTable, TAG_PREFIX};

const POLL: Duration = Duration::from_millis(15);
/// Between the request to terminate and the kill.
const TERMINATE_GRACE: Duration = Duration::from_millis(300);
/// A process in uninterruptible sleep outlasts any kill.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

/// The variable for a tag. Each tag has its own name, so that nested uses add up.
pub fn tag_variable(random: &str) -> String {
    format!("{TAG_PREFIX}{random}")
}

#[derive(Clone)]
pub struct ProcessTree {
    marker: String,
    /// Ids with start times, so that a reused id is not taken for one of ours.
    known: HashSet<(Pid, u64)>,
}

impl ProcessTree {
    pub fn tagged(variable: &str) -> Self {
        Self { marker: format!("{variable}=1"), known: HashSet::new() }
    }

    /// Notes the members now, so that one with a cleared environment is found after its parent dies.
    pub async fn survey(&mut self) {
        self.off_thread(|tree| drop(tree.members(&ProcessTable::complete()))).await;
    }

    /// Gives the members `patience` to exit by themselves, then ends them and waits.
    pub async fn end(&mut self, patience: Duration) {
        self.off_thread(move |tree| tree.end_blocking(patience)).await;
    }

    async fn off_thread(&mut self, work: impl FnOnce(&mut Self) + Send + 'static) {
        let mut tree = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            work(&mut tree);
            tree
        });
        if let Ok(tree) = task.await {
            *self = tree;
        }
    }

    fn end_blocking(&mut self, patience: Duration) {
        let began = Instant::now();
        let mut asked = HashSet::new();
        // A process in the middle of `exec` shows no environment, so one empty look after a kill
        // proves nothing.
        let mut was_empty = true;
        let mut table = ProcessTable::complete();
        loop {
            let members = self.members(&table);
            let waited = began.elapsed();
            if members.is_empty() && was_empty {
                return;
            } else if waited > patience + GIVE_UP_AFTER {
                return tracing::warn!(count = members.len(), "some processes could not be ended");
            }
            was_empty = members.is_empty();
            for member in members {
                if waited >= patience + TERMINATE_GRACE {
                    member.if_still_there(|process| _ = process.kill());
                } else if waited >= patience && asked.insert(member.id) {
                    member.if_still_there(|process| {
                        process.kill_with(Signal::Term).unwrap_or_else(|| process.kill());
                    });
                }
            }
            sleep(POLL);
            table = ProcessTable::fresh();
        }
    }

    fn members<'a>(&mut self, table: &'a ProcessTable) -> Vec<&'a Process> {
        let is_root = |process: &&Process| {
            self.known.contains(&(process.id, process.start_time))
                || process.tags.iter().any(|entry| *entry == *self.marker)
        };
        let (mut members, mut others): (Vec<_>, Vec<_>) = table.processes.iter().partition(is_root);
        let mut next = 0;
        while let Some(&parent) = members.get(next) {
            let is_child = |process: &mut &Process| {
                process.parent == Some(parent.id) && process.start_time >= parent.start_time
            };
            members.extend(others.extract_if(.., is_child));
            next += 1;
        }
        self.known = members.iter().map(|process| (process.id, process.start_time)).collect();
        members
    }
}
