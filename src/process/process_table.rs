//! Who runs on this machine, as far as a sweep needs to know. One look serves many sweeps.

use std::{
    collections::HashSet,
    ffi::OsString,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::probes::{
    Inodes, can_open_files, group_and_session, ids_worth_reading, is_another_users, newest_id,
};
use crate::plumbing::lock;

pub const TAG_PREFIX: &str = "TURNWIRE_TAG_";
/// Process ids wrap around, so after longer than this an unchanged newest id proves nothing.
const LONGEST_REUSE: Duration = Duration::from_millis(50);
const RECENT: Duration = Duration::from_millis(200);
/// A younger process may be between `fork` and `exec`, and show no tag yet.
const SETTLED: Duration = Duration::from_secs(2);

static LATEST: Mutex<Option<Arc<ProcessTable>>> = Mutex::new(None);

pub struct ProcessTable {
    pub began: Instant,
    pub taken_at: SystemTime,
    newest_id: Option<String>,
    inodes: Inodes,
    /// False if it may lack processes, as when we have run out of file descriptors.
    pub is_reliable: bool,
    /// The living processes that could be in a tree, except this one.
    pub processes: Vec<Arc<Process>>,
}

pub struct Process {
    pub id: Pid,
    pub parent: Option<Pid>,
    /// Each has the id of the process that made it. Windows has neither.
    pub group: Option<Pid>,
    pub session: Option<Pid>,
    /// In Unix seconds.
    pub start_time: u64,
    /// False for Apple's own programs on macOS, and after `env -i`.
    pub shows_environment: bool,
    /// The entries of its environment that are tags.
    pub tags: Vec<OsString>,
    /// Set by a tree that finds it to be a member.
    pub is_member: AtomicBool,
}

impl ProcessTable {
    #[cfg(all(test, unix))]
    pub fn of(processes: Vec<Process>) -> Self {
        Self {
            began: Instant::now(),
            taken_at: SystemTime::now(),
            newest_id: None,
            inodes: ids_worth_reading().unwrap_or_default(),
            is_reliable: true,
            processes: processes.into_iter().map(Arc::new).collect(),
        }
    }

    /// Takes this process's first look now, on another thread. It is the slow one, and a sweep would wait for it.
    pub fn prepare() {
        if cfg!(target_os = "linux") && LATEST.try_lock().is_ok_and(|latest| latest.is_none()) {
            tokio::task::spawn_blocking(Self::recent);
        }
    }

    /// One that lacks no process. It may list some that have just ended.
    pub fn complete() -> Arc<Self> {
        Self::reusing(|last| {
            last.began.elapsed() < LONGEST_REUSE
                && last.newest_id.is_some()
                && last.newest_id == newest_id()
        })
    }

    /// One that may lack the processes of the last [`RECENT`].
    pub fn recent() -> Arc<Self> {
        Self::reusing(|last| last.began.elapsed() < RECENT)
    }

    /// One that begins after this call does.
    pub fn fresh() -> Arc<Self> {
        Self::reusing(|_| false)
    }

    fn reusing(will_do: impl FnOnce(&Self) -> bool) -> Arc<Self> {
        let asked = Instant::now();
        let mut latest = lock(&LATEST);
        let table = match latest.take() {
            Some(last) if last.began > asked || last.is_reliable && will_do(&last) => last,
            last => Arc::new(Self::take(last.as_deref())),
        };
        latest.insert(table).clone()
    }

    fn take(last: Option<&Self>) -> Self {
        // Otherwise it keeps a file open for each process, up to half of our limit.
        sysinfo::set_open_files_limit(0);
        let could_read = can_open_files();
        let (began, newest_id, mut system) = (Instant::now(), newest_id(), System::new());
        let (me, inodes) = (Pid::from_u32(std::process::id()), ids_worth_reading());
        let mut processes =
            last.zip(inodes.as_ref()).map_or(Vec::new(), |(last, inodes)| last.bystanders(inodes));
        let unread = HashSet::<_>::from_iter(processes.iter().map(|process| process.id));
        let ids = inodes.as_ref().map(|inodes| {
            Vec::from_iter(inodes.keys().copied().filter(|id| !unread.contains(id)).chain([me]))
        });
        let which = ids.as_deref().map_or(ProcessesToUpdate::All, ProcessesToUpdate::Some);
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
        system.refresh_processes_specifics(which, true, wanted);
        // It skips, without a word, what it cannot read.
        let is_reliable = could_read && can_open_files() && system.process(me).is_some();
        let living = system.processes().values().filter(|process| {
            process.pid() != me
                && !matches!(process.status(), ProcessStatus::Zombie | ProcessStatus::Dead)
        });
        processes.extend(living.map(Process::of).map(Arc::new));
        let inodes = inodes.unwrap_or_default();
        Self { began, taken_at: SystemTime::now(), newest_id, inodes, is_reliable, processes }
    }

    /// The processes that a look which lists `inodes` need not read again. A desktop has hundreds of them.
    fn bystanders(&self, inodes: &Inodes) -> Vec<Arc<Process>> {
        let read_at = self.taken_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let is_bystander = |process: &&Arc<Process>| {
            process.tags.is_empty()
                && !process.is_member.load(Ordering::Relaxed)
                && process.start_time < read_at.saturating_sub(SETTLED).as_secs()
                && inodes
                    .get(&process.id)
                    .is_some_and(|now| self.inodes.get(&process.id) == Some(now))
                && group_and_session(process.id) == [process.group, process.session]
                && (process.shows_environment || is_another_users(process.id))
        };
        let (bystanders, others): (Vec<_>, Vec<_>) = self.processes.iter().partition(is_bystander);
        // The child of any other may have a new parent.
        let others = HashSet::<_>::from_iter(others.iter().map(|other| Some(other.id)));
        let unchanged = bystanders.into_iter().filter(|process| !others.contains(&process.parent));
        unchanged.cloned().collect()
    }
}

impl Process {
    fn of(process: &sysinfo::Process) -> Self {
        let [group, session] = group_and_session(process.pid());
        let is_tag =
            |entry: &&OsString| entry.as_encoded_bytes().starts_with(TAG_PREFIX.as_bytes());
        Self {
            id: process.pid(),
            parent: process.parent(),
            group,
            session,
            start_time: process.start_time(),
            shows_environment: !process.environ().is_empty(),
            tags: process.environ().iter().filter(is_tag).cloned().collect(),
            is_member: AtomicBool::new(false),
        }
    }

    /// `group` may be a session too.
    pub fn is_in(&self, group: Pid) -> bool {
        [self.group, self.session].contains(&Some(group))
    }

    /// Runs `act` on it, unless it has ended or its id has gone to another.
    pub fn if_still_there(&self, act: impl FnOnce(&sysinfo::Process)) {
        let (mut system, wanted) = (System::new(), ProcessRefreshKind::nothing().without_tasks());
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[self.id]), true, wanted);
        system.process(self.id).filter(|found| found.start_time() == self.start_time).map(act);
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_process_started_right_after_one_look_is_in_the_next() {
        for _ in 0..20 {
            ProcessTable::complete();
            let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
            let table = ProcessTable::complete();
            child.kill().and_then(|()| child.wait()).unwrap();
            assert!(table.processes.iter().any(|process| process.id.as_u32() == child.id()));
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn only_an_old_process_that_no_tree_can_want_goes_unread() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let (id, parent) = (Pid::from_u32(child.id()), Pid::from_u32(u32::MAX >> 1));
        let [group, session] = group_and_session(id);
        let old = move || Process {
            id,
            parent: Some(parent),
            group,
            session,
            start_time: 0,
            shows_environment: true,
            tags: Vec::new(),
            is_member: false.into(),
        };
        let is_unread = |last: &ProcessTable| {
            let table = ProcessTable::take(Some(last));
            let found = table.processes.iter().filter(|process| process.id == id);
            Vec::from_iter(found.map(|process| process.parent == Some(parent)))
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let changes = [
            vec![Process { tags: vec!["TURNWIRE_TAG_a=1".into()], ..old() }],
            vec![Process { is_member: true.into(), ..old() }],
            vec![Process { start_time: now + 60, ..old() }],
            vec![Process { group: None, ..old() }],
            vec![Process { shows_environment: false, ..old() }],
            // Its parent has ended.
            vec![old(), Process { id: parent, ..old() }],
        ];
        let changed = changes.map(|processes| is_unread(&ProcessTable::of(processes)));
        let (same, mut another) = (ProcessTable::of(vec![old()]), ProcessTable::of(vec![old()]));
        another.inodes.insert(id, 0);
        let (unchanged, with_a_used_id) = (is_unread(&same), is_unread(&another));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(changed, [[false]; 6]);
        assert_eq!(
            (unchanged, with_a_used_id, is_unread(&same)),
            (vec![true], vec![false], vec![])
        );
    }
}
