//! Finds and ends all the processes of an engine or a session.
//!
//! Engines put each command in a process group or session of its own, so no one signal reaches them
//! all. Instead, what we start carries a random tag in its environment. A tree is the tagged
//! processes, their descendants, and the groups and sessions that any of those has made. Nothing is
//! ever matched by name.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::{Arc, atomic::Ordering},
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

use sysinfo::{Pid, Signal};

use super::process_table::{Process, ProcessTable, TAG_PREFIX};
use crate::Error;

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

#[derive(Debug, PartialEq)]
pub enum SweepFailure {
    /// There are no descriptors to spare, so a later sweep may work.
    CannotLook,
    /// The ids of the first few.
    Survivors(Vec<String>),
    Unfinished,
}

impl fmt::Display for SweepFailure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::CannotLook => out.write_str(
                "commands may still be running, because this process has too many files open to look for them; \
                 raise `ulimit -n`, or stop the session again later",
            ),
            Self::Survivors(ids) => write!(out, "these processes could not be ended: {}", ids.join(", ")),
            Self::Unfinished => out.write_str("the sweep of processes did not finish"),
        }
    }
}

impl From<SweepFailure> for Error {
    fn from(failure: SweepFailure) -> Self {
        Self::engine(failure.to_string())
    }
}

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

    /// Gives the members `patience` to exit by themselves, then ends them and waits. A failure is logged.
    pub async fn end(&mut self, patience: Duration) -> Result<(), SweepFailure> {
        let outcome = self.off_thread(move |tree| tree.end_blocking(patience)).await;
        outcome
            .unwrap_or(Err(SweepFailure::Unfinished))
            .inspect_err(|error| tracing::error!(error = error.to_string(), "sweep failed"))
    }

    async fn off_thread<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Self) -> T + Send + 'static,
    ) -> Option<T> {
        let mut tree = self.clone();
        let outcome;
        (outcome, *self) =
            tokio::task::spawn_blocking(move || (work(&mut tree), tree)).await.ok()?;
        Some(outcome)
    }

    pub fn end_blocking(&mut self, patience: Duration) -> Result<(), SweepFailure> {
        let began = Instant::now();
        let mut asked = HashSet::new();
        // A process in the middle of `exec` shows no environment, so one empty look after a kill
        // proves nothing.
        let mut was_empty = true;
        let mut table = ProcessTable::complete();
        loop {
            let members = self.members(&table);
            let waited = began.elapsed();
            let is_empty = members.is_empty() && table.is_reliable;
            if is_empty && was_empty {
                return Ok(());
            } else if waited > patience + GIVE_UP_AFTER && !table.is_reliable {
                return Err(SweepFailure::CannotLook);
            } else if waited > patience + GIVE_UP_AFTER && !is_empty {
                let ids = members.iter().take(20).map(|member| member.id.to_string());
                return Err(SweepFailure::Survivors(ids.collect()));
            }
            was_empty = is_empty;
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
        if !table.is_reliable {
            return Vec::new();
        }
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
        let (mut members, mut others): (Vec<_>, Vec<_>) =
            table.processes.iter().map(Arc::as_ref).partition(is_root);
        let mut next = 0;
        while let Some(&member) = members.get(next) {
            let belongs = |other: &mut &Process| {
                let is_child =
                    other.parent == Some(member.id) && other.start_time >= member.start_time;
                is_child || other.is_in(member.id) || self.is_shell_of(other, member, table)
            };
            members.extend(others.extract_if(.., belongs));
            next += 1;
        }
        members.iter().for_each(|member| member.is_member.store(true, Ordering::Relaxed));
        self.known = members.iter().map(|process| (process.id, process.start_time)).collect();
        let leaders = members.iter().filter(|member| member.is_in(member.id));
        let groups = self.groups.keys().copied().chain(leaders.map(|leader| leader.id));
        self.groups = groups.map(|group| (group, table.taken_at)).collect();
        members
    }

    /// Whether `leader` is the shell of the command that `member` is part of, and hides its own tags. On
    /// macOS every command has such a shell.
    fn is_shell_of(&self, leader: &Process, member: &Process, table: &ProcessTable) -> bool {
        // The engine has all the tags of its commands but the session's. An agent that runs this very
        // turnwire has only some of them.
        let is_its_engine = |parent: &Process| {
            !parent.tags.is_empty()
                && member.tags.iter().all(|tag| *tag == *self.marker || parent.tags.contains(tag))
        };
        member.group == Some(leader.id)
            && !leader.shows_environment
            && member.tags.iter().any(|tag| *tag == *self.marker)
            && table
                .processes
                .iter()
                .any(|parent| Some(parent.id) == leader.parent && is_its_engine(parent))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// Each process is its id, parent, group and tags. One with no tags shows no environment.
    fn members(marker: &str, processes: &[(u32, u32, u32, &str)]) -> Vec<u32> {
        let process = |&(id, parent, group, tags): &(u32, u32, u32, &str)| Process {
            id: Pid::from_u32(id),
            parent: Some(Pid::from_u32(parent)),
            group: Some(Pid::from_u32(group)),
            session: None,
            start_time: 0,
            shows_environment: !tags.is_empty(),
            tags: tags.split_whitespace().map(|tag| format!("{tag}=1").into()).collect(),
            is_member: false.into(),
        };
        let table = ProcessTable::of(processes.iter().map(process).collect());
        let mut ids = Vec::from_iter(
            ProcessTree::tagged(marker).members(&table).iter().map(|member| member.id.as_u32()),
        );
        ids.sort();
        ids
    }

    #[test]
    fn a_hidden_shell_is_a_member_only_if_our_own_engine_started_it() {
        let engine = (10, 1, 10, "owner engine");
        let command = [
            engine,
            (20, 10, 20, ""),
            (21, 20, 20, "owner engine session"),
            (22, 1, 20, ""),
            (30, 10, 30, ""),
        ];
        assert_eq!(members("session", &command), [20, 21, 22]);

        // Here the shell is another turnwire's command, and has started us.
        let nested = [
            (10, 1, 10, "outer"),
            (20, 10, 20, ""),
            (21, 20, 20, ""),
            (22, 1, 20, "outer owner npm"),
            (23, 22, 20, ""),
        ];
        assert_eq!(members("npm", &nested), [22, 23]);
    }
}
