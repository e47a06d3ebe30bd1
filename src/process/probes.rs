//! Cheap questions to the system, which spare a sweep from reading every process.

use std::{collections::HashMap, fs};

use sysinfo::Pid;

/// The inode of each process's folder in `/proc`. A process that is given a used id gets a new one.
pub type Inodes = HashMap<Pid, u64>;

#[cfg(unix)]
pub fn group_and_session(process: Pid) -> [Option<Pid>; 2] {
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
pub fn group_and_session(_: Pid) -> [Option<Pid>; 2] {
    [None; 2]
}

#[cfg(unix)]
pub fn is_another_users(process: Pid) -> bool {
    use rustix::{io::Errno, process};

    process::Pid::from_raw(process.as_u32() as i32)
        .is_some_and(|process| process::test_kill_process(process) == Err(Errno::PERM))
}

#[cfg(not(unix))]
pub fn is_another_users(_: Pid) -> bool {
    false
}

/// The other processes that are in a group. The rest are the kernel's threads, which are often most of
/// what Linux lists, and processes from outside our namespace. All that we start gets a group.
#[cfg(target_os = "linux")]
pub fn ids_worth_reading() -> Option<Inodes> {
    use std::os::unix::fs::DirEntryExt;

    let entries: Vec<_> = fs::read_dir("/proc").ok()?.collect::<Result<_, _>>().ok()?;
    let has_no_group = |id: u32| {
        nix::unistd::getpgid(Some(nix::unistd::Pid::from_raw(id as i32)))
            .is_ok_and(|group| group.as_raw() == 0)
    };
    let me = std::process::id();
    let worth_reading = |entry: &fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        (id != me && !has_no_group(id)).then(|| (Pid::from_u32(id), entry.ino()))
    };
    Some(entries.iter().filter_map(worth_reading).collect())
}

#[cfg(not(target_os = "linux"))]
pub fn ids_worth_reading() -> Option<Inodes> {
    None
}

/// Whether there are descriptors to spare. Only Linux needs any to list processes.
pub fn can_open_files() -> bool {
    !cfg!(target_os = "linux")
        || [(); 8].map(|()| fs::File::open("/proc")).iter().all(Result::is_ok)
}

/// The id that Linux gave out last. While that stands, nothing has been started.
pub fn newest_id() -> Option<String> {
    fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().last().map(String::from)
}
