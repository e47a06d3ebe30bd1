//! The processes that one test has started, known by its scratch folder, and signalled by id.

pub use sysinfo::Signal;
use sysinfo::{
    Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind,
};

use super::Lab;

fn snapshot() -> System {
    let always = UpdateKind::Always;
    let wanted = ProcessRefreshKind::nothing()
        .without_tasks()
        .with_environ(always)
        .with_cmd(always)
        .with_cwd(always);
    let mut system = System::new();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
    system
}

/// Ids and command lines.
fn all(lab: &Lab) -> Vec<(u32, String)> {
    let home = format!("HOME={}", lab.root().join("home").display());
    let is_ours = |process: &&Process| {
        process.environ().iter().any(|entry| *entry == *home)
            || process.cwd().is_some_and(|cwd| cwd.starts_with(lab.root()))
    };
    let describe = |process: &Process| {
        (process.pid().as_u32(), process.cmd().join(" ".as_ref()).to_string_lossy().into())
    };
    snapshot()
        .processes()
        .values()
        .filter(|process| process.status() != ProcessStatus::Zombie)
        .filter(is_ours)
        .map(describe)
        .collect()
}

pub fn command_lines(lab: &Lab) -> Vec<String> {
    all(lab).into_iter().map(|process| process.1).collect()
}

pub fn ids(lab: &Lab) -> Vec<u32> {
    all(lab).into_iter().map(|process| process.0).collect()
}

pub fn is_suspended(id: u32) -> bool {
    snapshot()
        .process(Pid::from_u32(id))
        .is_some_and(|process| process.status() == ProcessStatus::Stop)
}

pub fn is_running(lab: &Lab, command_line: &str) -> bool {
    all(lab).iter().any(|process| process.1 == command_line)
}

pub fn engines(lab: &Lab) -> Vec<u32> {
    all(lab)
        .into_iter()
        .filter(|process| process.1.contains(" app-server") && !process.1.contains(" --listen "))
        .map(|process| process.0)
        .collect()
}

pub fn keepers(lab: &Lab) -> Vec<u32> {
    all(lab)
        .into_iter()
        .filter(|process| process.1.ends_with(" keeper"))
        .map(|process| process.0)
        .collect()
}

/// Says whether the process was there to get it.
pub fn signal(id: u32, signal: Signal) -> bool {
    let (mut system, id) = (System::new(), Pid::from_u32(id));
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[id]),
        true,
        ProcessRefreshKind::nothing(),
    );
    let process = system.process(id).filter(|process| process.status() != ProcessStatus::Zombie);
    process.and_then(|process| process.kill_with(signal)).unwrap_or(false)
}

/// Signals each of the test's app-servers, and says whether there was one.
pub fn signal_engines(lab: &Lab, which: Signal) -> bool {
    engines(lab).into_iter().filter(|id| signal(*id, which)).count() > 0
}

pub fn kill_all(lab: &Lab) {
    for (id, _) in all(lab) {
        signal(id, Signal::Kill);
    }
}
