//! What a process costs, by itself and without its children. It needs Linux.

use std::{
    fs,
    io::read_to_string,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::wait::{Id, WaitPidFlag, WaitStatus, waitid},
    time::clock_getcpuclockid,
    unistd::Pid,
};

pub const MIB: f64 = (1 << 20) as f64;

pub struct Cost {
    pub cpu_seconds: f64,
    pub peak_mib: f64,
    pub stdout: String,
}

pub fn cost(mut command: Command) -> Result<Cost> {
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let (pid, pipe) = (child.id(), child.stdout.take().context("no pipe")?);
    let reader = thread::spawn(|| read_to_string(pipe));
    // Reaping would add the children's figures, and an ended process shows no memory.
    let unreaped = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    let mut peak_mib = 0.0;
    while waitid(Id::Pid(Pid::from_raw(pid as i32)), unreaped)? == WaitStatus::StillAlive {
        peak_mib = peak(pid).unwrap_or(peak_mib);
        thread::sleep(Duration::from_millis(2));
    }
    let cpu_seconds = cpu_seconds(pid)?;
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok(Cost { cpu_seconds, peak_mib, stdout: reader.join().ok().context("the reader failed")?? })
}

/// Gives its stdout too.
pub fn wall_seconds(mut command: Command) -> Result<(f64, String)> {
    let began = Instant::now();
    let output = command.output()?;
    let seconds = began.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok((seconds, String::from_utf8(output.stdout)?))
}

pub fn cpu_seconds(pid: u32) -> Result<f64> {
    Ok(Duration::from(clock_getcpuclockid(Pid::from_raw(pid as i32))?.now()?).as_secs_f64())
}

pub fn peak(pid: u32) -> Result<f64> {
    mebibytes(pid, "status", "VmHWM:")
}

pub fn pss(pid: u32) -> Result<f64> {
    mebibytes(pid, "smaps_rollup", "Pss:")
}

/// With all its descendants.
pub fn tree_pss(pid: u32) -> Result<f64> {
    // A child may end meanwhile.
    Ok(pss(pid)?
        + children(pid)?.into_iter().map(|child| tree_pss(child).unwrap_or(0.0)).sum::<f64>())
}

/// Of its children that are running now.
pub fn children_cpu_seconds(pid: u32) -> Result<f64> {
    children(pid)?.into_iter().map(cpu_seconds).sum()
}

/// What it has caused to be written to storage.
pub fn bytes_written(pid: u32) -> Result<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/io"))?;
    Ok(text
        .lines()
        .find_map(|line| line.strip_prefix("write_bytes: "))
        .context("no count")?
        .parse()?)
}

pub fn children(pid: u32) -> Result<Vec<u32>> {
    let mut children = Vec::new();
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        // A thread may end meanwhile.
        let listed = fs::read_to_string(task?.path().join("children")).unwrap_or_default();
        children.extend(listed.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
    }
    Ok(children)
}

fn mebibytes(pid: u32, file: &str, label: &str) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(label)).context("it has ended")?;
    Ok(value.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
