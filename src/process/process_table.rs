//! Who runs on this machine, as far as a sweep needs to know. One look serves many sweeps.

use std::{
    ffi::OsString,
    fs,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use crate::plumbing::lock;

pub const TAG_PREFIX: &str = "TURNWIRE_TAG_";
/// Process ids wrap around, so after longer than this an unchanged newest id proves nothing.
const LONGEST_REUSE: Duration = Duration::from_millis(50);
const RECENT: Duration = Duration::from_millis(200);

static LATEST: Mutex<Option<Arc<ProcessTable>>> = Mutex::new(None);

pub struct ProcessTable {
    pub began: Instant,
    pub taken_at: SystemTime,
    newest_id: Option<String>,
    /// False if it may lack processes, as when we have run out of file descriptors.
    pub is_reliable: bool,
    /// The living processes that could be in a tree, except this one.
    pub processes: Vec<Process>,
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
}

impl ProcessTable {
    #[cfg(all(test, unix))]
    pub fn of(processes: Vec<Process>) -> Self {
        Self {
            began: Instant::now(),
            taken_at: SystemTime::now(),
            newest_id: None,
            is_reliable: true,
            processes,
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
        let last =
            latest.take().filter(|last| last.began > asked || last.is_reliable && will_do(last));
        latest.insert(last.unwrap_or_else(|| Arc::new(Self::take()))).clone()
    }

    fn take() -> Self {
        // Otherwise it keeps a file open for each process, up to half of our limit.
        sysinfo::set_open_files_limit(0);
        let could_read = can_open_files();
        let (began, newest_id, mut system) = (Instant::now(), newest_id(), System::new());
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
        let ids = ids_worth_reading();
        let which = ids.as_deref().map_or(ProcessesToUpdate::All, ProcessesToUpdate::Some);
        system.refresh_processes_specifics(which, true, wanted);
        // It skips, without a word, what it cannot read.
        let is_reliable = could_read
            && can_open_files()
            && system.process(Pid::from_u32(std::process::id())).is_some();
        let is_tag =
            |entry: &&OsString| entry.as_encoded_bytes().starts_with(TAG_PREFIX.as_bytes());
        let processes = system
            .processes()
            .values()
            .filter(|process| {
                !matches!(process.status(), ProcessStatus::Zombie | ProcessStatus::Dead)
            })
            .filter(|process| process.pid().as_u32() != std::process::id())
            .map(|process| {
                let [group, session] = group_and_session(process.pid());
                Process {
                    id: process.pid(),
                    parent: process.parent(),
                    group,
                    session,
                    start_time: process.start_time(),
                    shows_environment: !process.environ().is_empty(),
                    tags: process.environ().iter().filter(is_tag).cloned().collect(),
                }
            });
        Self {
            began,
            taken_at: SystemTime::now(),
            newest_id,
            is_reliable,
            processes: processes.collect(),
        }
    }
}

impl Process {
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

#[cfg(unix)]
fn group_and_session(process: Pid) -> [Option<Pid>; 2] {
    use nix::unistd::{self, getpgid, getsid};

    let process = Some(unistd::Pid::from_raw(process.as_u32() as i32));
    // An id of 0 stands for the caller, and for a group in another namespace.
    let is_real = |id: &unistd::Pid| id.as_raw() > 0;
    [getpgid, getsid].map(|find| {
        let group = find(Some(process.filter(is_real)?)).ok().filter(is_real)?;
        Some(Pid::from_u32(group.as_raw() as u32))
    })
}

#[cfg(not(unix))]
fn group_and_session(_: Pid) -> [Option<Pid>; 2] {
    [None; 2]
}

/// This process, and those that are in a group. The rest are the kernel's threads, which are often most of
/// what Linux lists, and processes from outside our namespace. All that we start gets a group.
#[cfg(target_os = "linux")]
fn ids_worth_reading() -> Option<Vec<Pid>> {
    let names = fs::read_dir("/proc").ok()?.map(|entry| entry.map(|entry| entry.file_name()));
    let names: Vec<_> = names.collect::<Result<_, _>>().ok()?;
    let has_no_group = |id: &u32| {
        nix::unistd::getpgid(Some(nix::unistd::Pid::from_raw(*id as i32)))
            .is_ok_and(|group| group.as_raw() == 0)
    };
    let ids = names.iter().filter_map(|name| name.to_str()?.parse().ok());
    Some(
        ids.filter(|id| *id == std::process::id() || !has_no_group(id))
            .map(Pid::from_u32)
            .collect(),
    )
}

#[cfg(not(target_os = "linux"))]
fn ids_worth_reading() -> Option<Vec<Pid>> {
    None
}

/// Whether there are descriptors to spare. Only Linux needs any to list processes.
fn can_open_files() -> bool {
    !cfg!(target_os = "linux")
        || [(); 8].map(|()| fs::File::open("/proc")).iter().all(Result::is_ok)
}

/// The id that Linux gave out last. While that stands, nothing has been started.
fn newest_id() -> Option<String> {
    fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().last().map(String::from)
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
}
