//! Finds and ends all the processes of an engine or a session.
//!
//! Engines put each command in a process group or session of its own, so no one signal reaches them
//! all. Instead, what we start carries a random tag in its environment. A tree is the tagged
//! processes, their descendants, and the groups and sessions that any of those has made. Nothing is
//! ever matched by name.

use std::{
    collections::{HashMap, HashSet},
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

use sysinfo::{Pid, Signal};

use super::process_table::{Process, ProcessTable, TAG_PREFIX};

/// How often a tree is noted while a command runs.
pub const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// A group's id is free again once the group is empty. The system does not go through all other ids
/// within this time, so a process that started by then is in the same group as the one we saw.
const ID_REUSE: Duration = Duration::from_secs(5);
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
    /// The groups and sessions that members have made, and when each was last known to be ours.
    groups: HashMap<Pid, SystemTime>,
    last_survey: Option<Instant>,
}

impl ProcessTree {
    pub fn tagged(variable: &str) -> Self {
        Self {
            marker: format!("{variable}=1"),
            known: HashSet::new(),
            groups: HashMap::new(),
            last_survey: None,
        }
    }

    /// Adds the group of a process that we started, and whose id was still its own at `time`.
    pub fn add_group(&mut self, leader: u32, time: SystemTime) {
        self.groups.insert(Pid::from_u32(leader), time);
    }

    /// Notes the members now, so that one with a cleared environment is found after its parent dies.
    pub async fn survey(&mut self) {
        self.off_thread(|tree| drop(tree.members(&ProcessTable::complete()))).await;
    }

    /// The same, but it may miss the newest. Many trees then share one look at the machine.
    pub async fn survey_cheaply(&mut self) {
        self.off_thread(|tree| {
            let table = ProcessTable::recent();
            if tree.last_survey.replace(table.began) != Some(table.began) {
                tree.members(&table);
            }
        })
        .await;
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
        self.groups.retain(|group, seen| {
            let latest =
                (*seen + ID_REUSE).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            table
                .processes
                .iter()
                .any(|process| process.is_in(*group) && process.start_time <= latest.as_secs())
        });
        let is_root = |process: &&Process| {
            self.known.contains(&(process.id, process.start_time))
                || process.tags.iter().any(|entry| *entry == *self.marker)
                || [process.group, process.session]
                    .iter()
                    .flatten()
                    .any(|group| self.groups.contains_key(group))
        };
        let (mut members, mut others): (Vec<_>, Vec<_>) = table.processes.iter().partition(is_root);
        let mut next = 0;
        while let Some(&member) = members.get(next) {
            let belongs = |other: &mut &Process| {
                let is_child =
                    other.parent == Some(member.id) && other.start_time >= member.start_time;
                is_child
                    || other.is_in(member.id)
                    || member.group == Some(other.id) && is_hidden_command(other, table)
            };
            members.extend(others.extract_if(.., belongs));
            next += 1;
        }
        self.known = members.iter().map(|process| (process.id, process.start_time)).collect();
        let leaders = members.iter().filter(|member| member.is_in(member.id));
        let groups = self.groups.keys().copied().chain(leaders.map(|leader| leader.id));
        self.groups = groups.map(|group| (group, table.taken_at)).collect();
        members
    }
}

/// Whether an engine of ours started it, and it does not show for which session. On macOS the shell
/// of every command is such a process. Ask this of a member's group leader only: the leader of its
/// session may be the shell that started us.
fn is_hidden_command(process: &Process, table: &ProcessTable) -> bool {
    !process.shows_environment
        && table
            .processes
            .iter()
            .any(|parent| Some(parent.id) == process.parent && !parent.tags.is_empty())
}
