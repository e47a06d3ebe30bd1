//! What `--keep` costs: CPU at a model's pace, the keeper's memory, and the time of a restart.

use std::{
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::{
    fleet::in_parallel,
    meter::{bytes_written, children, children_cpu_seconds, cpu_seconds, peak},
    paced::{DELTAS, PROMPT, open_sessions},
    programs::Programs,
    report::at_most,
    server::Server,
};

const SESSIONS: usize = 50;
const SERVE: [&str; 3] = ["serve", "--keep", "5s"];

pub fn keeper(programs: &Programs) -> Result<()> {
    let rig = programs.real_rig()?;
    let server = Server::start(programs.turnwire(&rig, &SERVE))?;
    let (sessions, keeper) = (open_sessions(&server, SESSIONS)?, keeper_of(&server)?);
    let read = || {
        let written = bytes_written(server.pid())? as f64;
        anyhow::Ok([
            cpu_seconds(server.pid())?,
            cpu_seconds(keeper)?,
            children_cpu_seconds(keeper)?,
            written,
        ])
    };
    let before = read()?;
    in_parallel(&sessions, |session| server.complete(session, PROMPT))?;
    let after = read()?;
    let [ours, keepers, codex, written] = std::array::from_fn(|index| after[index] - before[index]);
    let micros = |seconds: f64| seconds * 1e6 / (SESSIONS * DELTAS) as f64;
    println!(
        "- {SESSIONS} paced sessions: {:.0} µs a delta in `serve`, {:.0} µs in the keeper, {:.0} MB written",
        micros(ours),
        micros(keepers),
        written / 1e6
    );
    at_most("Their CPU against codex's", (ours + keepers) / codex, 0.13, "×");
    at_most("The keeper's peak RSS after that", peak(keeper)?, 5.0, " MiB");

    in_parallel(&sessions, |session| server.prompt(session, PROMPT))?;
    sleep(Duration::from_secs(3));
    let began = Instant::now();
    drop(server);
    let handed_over = began.elapsed();
    let server = Server::start(programs.turnwire(&rig, &SERVE))?;
    println!(
        "- With those streaming, from SIGTERM to the exit: {:.0} ms; the next start, to listening: {:.0} ms",
        handed_over.as_secs_f64() * 1e3,
        (began.elapsed() - handed_over).as_secs_f64() * 1e3
    );
    in_parallel(&sessions, |session| server.complete(session, "say: done"))?;
    drop(server);
    until_gone(keeper);
    full_buffer(programs)
}

fn full_buffer(programs: &Programs) -> Result<()> {
    let rig = programs.stand_in_rig()?;
    let server = Server::start(programs.turnwire(&rig, &SERVE))?;
    server.prompt(&open_sessions(&server, 1)?[0], "output 100000")?;
    let keeper = keeper_of(&server)?;
    sleep(Duration::from_secs(1));
    at_most("The keeper's peak RSS in a flood", peak(keeper)?, 5.0, " MiB");
    drop(server);
    sleep(Duration::from_secs(3));
    at_most("The same with its buffer full", peak(keeper)?, 5.0, " MiB");
    until_gone(keeper);
    Ok(())
}

fn keeper_of(server: &Server) -> Result<u32> {
    children(server.pid())?.first().copied().context("it has no keeper")
}

/// The rig must outlast it.
fn until_gone(keeper: u32) {
    while Path::new(&format!("/proc/{keeper}/exe")).exists() {
        sleep(Duration::from_millis(100));
    }
}
